"""The ONNX reader and writer. One module a family of operators; importing it fills the registry."""

from weebill.formats import register_operators
from weebill.formats.onnx.functions import INLINED
from weebill.formats.onnx.reader import read
from weebill.formats.onnx.registry import CONVERTERS
from weebill.formats.onnx.writer import save, write

register_operators(__name__)
OPERATORS: tuple[str, ...] = tuple(sorted({*CONVERTERS, *INLINED}))

__all__ = ["OPERATORS", "read", "save", "write"]
