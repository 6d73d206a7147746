"""Normalization layers, as reductions and arithmetic."""

from collections.abc import Sequence

from onnx import TensorProto

from weebill.formats.onnx.files import working_type
from weebill.formats.onnx.pooling import channels_last
from weebill.formats.onnx.registry import OnnxNode, converts
from weebill.formats.terms import Term
from weebill.ir.graph import Value, dims
from weebill.ir.ops import AveragePool
from weebill.ir.ops.builder import Builder
from weebill.ir.ops.dtypes import FLOAT64


def _by_channel(b: Builder, parameter: Value, x: Value) -> Term:
    """A vector along the channels. Before opset 9 it may have the spatial axes too."""
    return (
        Term(b, parameter).cast(x.dtype).reshape((1, *parameter.shape, *[1] * (x.rank - 1 - parameter.rank))[-x.rank :])
    )


def _moments(x: Term, axes: Sequence[int]) -> tuple[Term, Term, Term]:
    """The mean, the differences from it, and the variance."""
    mean = x.reduce("mean", axes)
    centred = x - mean
    return mean, centred, (centred * centred).reduce("mean", axes)


def standardized(x: Term, axes: Sequence[int], epsilon: float) -> Term:
    _, centred, variance = _moments(x, axes)
    return centred / (variance + epsilon).map("sqrt")


def _stashed(b: Builder, n: OnnxNode) -> Term:
    """The input, in a type at least as wide as the one that the node asks for its statistics in."""
    return Term(b, b.cast(n[0], FLOAT64) if n.get("stash_type", 0) == TensorProto.DOUBLE else n[0])


@converts("BatchNormalization")
def _batch_normalization(b: Builder, n: OnnxNode) -> list[Value]:
    x = Term(b, n[0])
    scale, bias, mean, variance = (_by_channel(b, n[index], n[0]) for index in range(1, 5))
    running = []
    if n.get("training_mode", 0):
        stored, momentum = (mean, variance), n.get("momentum")
        mean, _, variance = _moments(x, [0, *range(2, n[0].rank)])
        for old, new in zip(stored, (mean, variance), strict=True):
            running.append((old * momentum + new * (1 - momentum)).cast(n[3].dtype).reshape(n[3].shape).value)
    factor = scale / (variance + n.get("epsilon")).map("sqrt")
    return [(x * factor + (bias - mean * factor)).value, *running]


@converts("InstanceNormalization")
def _instance_normalization(b: Builder, n: OnnxNode) -> Value:
    y = standardized(Term(b, n[0]), range(2, n[0].rank), n.get("epsilon"))
    return (y * _by_channel(b, n[1], n[0]) + _by_channel(b, n[2], n[0])).value


@converts("MeanVarianceNormalization")
def _mean_variance_normalization(b: Builder, n: OnnxNode) -> Value:
    """ONNX's own function subtracts the squared mean from the mean square, which cancels in float32."""
    _, centred, variance = _moments(Term(b, n[0]), n.get("axes"))
    return (centred / (variance.map("sqrt") + 1e-9)).value


@converts("GroupNormalization")
def _group_normalization(b: Builder, n: OnnxNode) -> Value:
    """Before opset 21, the scale and the bias have an element for each group, not each channel."""
    x, groups = n[0], n.get("num_groups")
    grouped = _stashed(b, n).reshape((x.shape[0], groups, x.shape[1] // groups, dims.product(x.shape[2:])))
    scale, bias = (Term(b, n[index]).reshape((1, groups, -1, 1)) for index in (1, 2))
    return (standardized(grouped, [2, 3], n.get("epsilon")).cast(x.dtype) * scale + bias).reshape(x.shape).value


def _trailing_axes(b: Builder, n: OnnxNode) -> range:
    return range(b.axis(n.get("axis", -1), n[0].rank), n[0].rank)


@converts("LayerNormalization")
def _layer_normalization(b: Builder, n: OnnxNode) -> list[Value]:
    mean, centred, variance = _moments(_stashed(b, n), _trailing_axes(b, n))
    inverse = 1 / (variance + n.get("epsilon")).map("sqrt")
    y = (centred * inverse).cast(n[0].dtype) * n[1]
    statistics = [part.cast(working_type(n.get("stash_type"))).value for part in (mean, inverse)]
    return [(y + n[2] if n.optional(2) else y).value, *statistics]


@converts("RMSNormalization", "SimplifiedLayerNormalization")
def _rms_normalization(b: Builder, n: OnnxNode) -> Value:
    x = _stashed(b, n)
    y = x * inverse_root_mean_square(x, _trailing_axes(b, n), n.get("epsilon", 1e-5))
    return (y.cast(n[1].dtype) * n[1]).value


def inverse_root_mean_square(x: Term, axes: Sequence[int], epsilon: float) -> Term:
    return 1 / ((x * x).reduce("mean", axes) + epsilon).map("sqrt")


@converts("LpNormalization")
def _lp_normalization(b: Builder, n: OnnxNode) -> Value:
    x, axes = Term(b, n[0]), [n.get("axis")]
    b.check.require(n.get("p") in (1, 2), "p must be 1 or 2")
    norm = abs(x).reduce("sum", axes) if n.get("p") == 1 else (x * x).reduce("sum", axes).map("sqrt")
    return (x / norm.where(norm > 0, 1)).value


@converts("LRN")
def _local_response_normalization(b: Builder, n: OnnxNode) -> Value:
    x, size = Term(b, b.move_axis(n[0], 1, -1)), n.get("size")
    shape, pads = x.value.shape, (((size - 1) // 2, size // 2),)
    squares = (x * x).reshape((dims.product(shape[:-1]), shape[-1], 1))
    mean = Term(b, channels_last(b, AveragePool((1,), (1,), pads, (size,), pads), squares.value)).reshape(shape)
    return b.move_axis((x * (mean * n.get("alpha") + n.get("bias")).map("pow", -n.get("beta"))).value, -1, 1)
