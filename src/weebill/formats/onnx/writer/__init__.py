"""The ONNX writer. One module a family of operators; importing it fills the registry."""

from weebill.formats.onnx.writer import attention, blocks, control, elementwise, integers, tensors, windows  # noqa: F401
from weebill.formats.onnx.writer.model import save, write

__all__ = ["save", "write"]
