"""The ONNX reader and writer. One module a family of operators; importing it fills the registry."""

from weebill.formats.onnx import (  # noqa: F401
    casts,
    control,
    convolution,
    elementwise,
    encoders,
    fourier,
    fused,
    indexing,
    linear,
    movement,
    normalization,
    pooling,
    quantized,
    recurrent,
    reduction,
    resize,
    sampling,
    selection,
    sequences,
    shapes,
    squeezing,
)
from weebill.formats.onnx.functions import INLINED
from weebill.formats.onnx.reader import read
from weebill.formats.onnx.registry import CONVERTERS
from weebill.formats.onnx.writer import save, write

OPERATORS: tuple[str, ...] = tuple(sorted({*CONVERTERS, *INLINED}))

__all__ = ["OPERATORS", "read", "save", "write"]
