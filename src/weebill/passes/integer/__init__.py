"""Passes that turn float operators between Dequantize and Quantize into integer ones, and make tables."""
