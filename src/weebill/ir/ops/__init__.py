"""The graph's operators, one module a family: shape rule, NumPy meaning and layout rule."""

from weebill.ir.ops.control import Custom, If, Loop, Unknown
from weebill.ir.ops.elementwise import Cast, Map, Table
from weebill.ir.ops.image import FitImage
from weebill.ir.ops.indexing import Gather, Scatter
from weebill.ir.ops.linear import Conv, ConvTranspose, MatMul
from weebill.ir.ops.movement import Concat, Dims, Expand, Iota, Pad, Reshape, Slice, Squeeze, Transpose
from weebill.ir.ops.pooling import AveragePool, MaxPool
from weebill.ir.ops.quantized import Dequantize, Quantize, QuantizedArithmetic
from weebill.ir.ops.quantized_softmax import QuantizedSoftmax
from weebill.ir.ops.reduction import CumulativeSum, Reduce, Softmax
from weebill.ir.ops.requantization import Requantization
from weebill.ir.ops.resize import Resize
from weebill.ir.ops.selection import NonMaxSuppression, NonZero, TopK, Trim
from weebill.ir.ops.window import Window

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
