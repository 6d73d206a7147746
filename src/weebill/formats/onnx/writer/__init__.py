"""The ONNX writer. One module a family of operators; importing it fills the registry."""

from weebill.formats.onnx.writer import (  # noqa: F401
    attention,
    blocks,
    control,
    elementwise,
    integers,
    spectra,
    tensors,
    windows,
)
from weebill.formats.onnx.writer.model import save, write

__all__ = ["save", "write"]
