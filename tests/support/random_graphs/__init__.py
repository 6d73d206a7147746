"""Seeded random ONNX graphs, which check the whole compiler and the runtime against onnxruntime."""
