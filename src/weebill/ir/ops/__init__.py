"""The graph's operators, one module a family: shape rule, NumPy meaning and layout rule."""

# ruff: noqa: F401
from weebill.ir.ops.attention import Attention
from weebill.ir.ops.blocks import BlockDense, BlockGather, BlockWeights
from weebill.ir.ops.control import Custom, If, Loop, Opaque, Unknown
from weebill.ir.ops.dynamic_dense import DynamicDense
from weebill.ir.ops.elementwise import Cast, Elementwise, Map, Table
from weebill.ir.ops.image import FitImage
from weebill.ir.ops.indexing import Gather, Scatter
from weebill.ir.ops.integer_features import IntegerFeatures
from weebill.ir.ops.integer_spectrum import AutoScale, BandEnergies, FilterBank, IntegerFft
from weebill.ir.ops.linear import Conv, Convolution, ConvTranspose, MatMul
from weebill.ir.ops.masks import Masks
from weebill.ir.ops.movement import Concat, Dims, Expand, Iota, Pad, Reshape, Slice, Squeeze, Transpose
from weebill.ir.ops.pooling import AveragePool, MaxPool, Pool
from weebill.ir.ops.quantized import Dequantize, Quantize, QuantizedArithmetic
from weebill.ir.ops.quantized_softmax import QuantizedSoftmax
from weebill.ir.ops.random import Random
from weebill.ir.ops.reduction import CumulativeSum, Reduce, Softmax, Standardize
from weebill.ir.ops.requantization import Requantization
from weebill.ir.ops.resize import Resize
from weebill.ir.ops.selection import NonMaxSuppression, NonZero, Repeat, TopK, Trim, WithLength
from weebill.ir.ops.spectra import Fourier, Frames
from weebill.ir.ops.window import Window
