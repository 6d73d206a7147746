"""The graph's operators, one module a family: shape rule, NumPy meaning and layout rule."""

from weebill.ops.control import Custom, If, Loop, Unknown
from weebill.ops.elementwise import Cast, Map, Table
from weebill.ops.image import FitImage
from weebill.ops.indexing import Gather, Scatter
from weebill.ops.linear import Conv, ConvTranspose, MatMul
from weebill.ops.movement import Concat, Dims, Expand, Iota, Pad, Reshape, Slice, Squeeze, Transpose
from weebill.ops.pooling import AveragePool, MaxPool
from weebill.ops.quantized import Dequantize, Quantize, QuantizedArithmetic
from weebill.ops.quantized_softmax import QuantizedSoftmax
from weebill.ops.reduction import CumulativeSum, Reduce, Softmax
from weebill.ops.requantization import Requantization
from weebill.ops.resize import Resize
from weebill.ops.selection import NonMaxSuppression, NonZero, TopK, Trim
from weebill.ops.window import Window

__all__ = [
    "AveragePool",
    "Cast",
    "Concat",
    "Conv",
    "ConvTranspose",
    "CumulativeSum",
    "Custom",
    "Dequantize",
    "Dims",
    "Expand",
    "FitImage",
    "Gather",
    "If",
    "Iota",
    "Loop",
    "Map",
    "MatMul",
    "MaxPool",
    "NonMaxSuppression",
    "NonZero",
    "Pad",
    "Quantize",
    "QuantizedArithmetic",
    "QuantizedSoftmax",
    "Reduce",
    "Requantization",
    "Reshape",
    "Resize",
    "Scatter",
    "Slice",
    "Softmax",
    "Squeeze",
    "Table",
    "TopK",
    "Transpose",
    "Trim",
    "Unknown",
    "Window",
]
