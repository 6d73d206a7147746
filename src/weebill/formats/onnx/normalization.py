"""Normalization layers, as reductions and arithmetic."""

from onnx import TensorProto

from weebill.formats.layers import local_response, moments, root_mean_square, standardized
from weebill.formats.onnx.files import working_type
from weebill.formats.onnx.registry import OnnxNode, converts
from weebill.formats.terms import Term
from weebill.ir.graph import Value, dims
from weebill.ir.ops.builder import Builder
from weebill.ir.ops.dtypes import FLOAT64


def _by_channel(b: Builder, parameter: Value, x: Value) -> Term:
    """A vector along the channels. Before opset 9 it may have the spatial axes too."""
    shape = (1, *parameter.shape, *[1] * (x.rank - 1 - parameter.rank))
    return Term(b, parameter).cast(x.dtype).reshape(shape[-x.rank :])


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
        mean, _, variance = moments(x, [0, *range(2, n[0].rank)])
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
    _, centred, variance = moments(Term(b, n[0]), n.get("axes") or range(n[0].rank))
    return (centred / (variance.map("sqrt") + n.get("epsilon", 1e-9))).value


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
    mean, centred, variance = moments(_stashed(b, n), _trailing_axes(b, n))
    inverse = 1 / (variance + n.get("epsilon")).map("sqrt")
    y = (centred * inverse).cast(n[0].dtype) * n[1]
    statistics = [part.cast(working_type(n.get("stash_type"))).value for part in (mean, inverse)]
    return [(y + n[2] if n.optional(2) else y).value, *statistics]


@converts("RMSNormalization", "SimplifiedLayerNormalization")
def _rms_normalization(b: Builder, n: OnnxNode) -> Value:
    x = _stashed(b, n)
    y = x * (1 / root_mean_square(x, _trailing_axes(b, n), n.get("epsilon", 1e-5)))
    return (y.cast(n[1].dtype) * n[1]).value


@converts("LpNormalization")
def _lp_normalization(b: Builder, n: OnnxNode) -> Value:
    x, axes = Term(b, n[0]), [n.get("axis")]
    b.check.require(n.get("p") in (1, 2), "p must be 1 or 2")
    norm = abs(x).reduce("sum", axes) if n.get("p") == 1 else (x * x).reduce("sum", axes).map("sqrt")
    return (x / norm.where(norm > 0, 1)).value


@converts("LRN")
def _local_response_normalization(b: Builder, n: OnnxNode) -> Value:
    x, size = Term(b, b.move_axis(n[0], 1, -1)), n.get("size")
    y = local_response(x, ((size - 1) // 2, size // 2), n.get("alpha"), n.get("beta"), n.get("bias"))
    return b.move_axis(y.value, -1, 1)
