"""The ONNX reader. One module a family of operators; importing it fills the registry."""

from weebill.formats.onnx import (
    convolution,
    elementwise,
    indexing,
    linear,
    movement,
    normalization,
    pooling,
    quantized,
    reduction,
    resize,
    shapes,
)
from weebill.formats.onnx.functions import INLINED
from weebill.formats.onnx.reader import read
from weebill.formats.onnx.registry import CONVERTERS

_FAMILIES = (
    convolution,
    elementwise,
    indexing,
    linear,
    movement,
    normalization,
    pooling,
    quantized,
    reduction,
    resize,
    shapes,
)

OPERATORS: tuple[str, ...] = tuple(sorted({*CONVERTERS, *INLINED}))

__all__ = ["OPERATORS", "read"]
