"""Writes each node as the operators from which Vela gets its very bytes, or says why there are none."""

import itertools
from collections.abc import Callable
from typing import Any, TypeVar

import numpy as np
from tflite import ActivationFunctionType, Padding

from weebill.backends.ethos import scales
from weebill.backends.ethos.rewrites import for_vela
from weebill.backends.ethos.rewrites.averages import summed_image
from weebill.backends.ethos.rewrites.movement import is_plain_enlargement
from weebill.backends.ethos.rewrites.windows import is_image
from weebill.backends.ethos.shapes import around, as_image, can_read_slice, own_pads, sizes, unshaped, users
from weebill.backends.ethos.vela_file import CODES, VelaFile, held_type, signed
from weebill.backends.tflite.tensors import as_bytes, constant, label, scaled
from weebill.formats.tflite.fixed_point import round_away, softmax_powers
from weebill.formats.tflite.quantization import RANGES
from weebill.formats.tflite.tensors import TfliteTensor as Tensor
from weebill.ir import ops
from weebill.ir.graph import Graph, Node, Op, Quantization, Shape, Value, dims
from weebill.ir.ops.dtypes import BYTES, INT8, INT16, INT32, INT64, UINT8, holds_all, limits
from weebill.passes.integer.operators import MAX_SOFTMAX_ROW
from weebill.support.errors import UnsupportedError

NO_OPERATION = "the NPU has no such operation"
_NO_MULTIPLIER = "Vela cannot be given its multiplier exactly"
_MAX_AVERAGED = 1 << 15  # int16 codes, above which the NPU's reciprocal is too coarse

Found = TypeVar("Found")
Rule = Callable[..., Tensor | None]
_RULES: dict[type[Op], Rule] = {}


def write(graph: Graph) -> VelaFile:
    """Raises UnsupportedError, with the reason, if a node cannot be the NPU's."""
    file = VelaFile(for_vela(graph))
    for node in file.graph.nodes:
        if not isinstance(node.op, ops.Reshape) and node.output.dtype != INT32:  # that is within a rescaling
            _require(type(node.op) in _RULES, NO_OPERATION)
            file.source = node.name
            if result := _RULES[type(node.op)](file, node, node.op, *node.inputs):
                file.held[node.output] = result
    return file


def _writes(rule: Rule) -> Rule:
    kinds = rule.__annotations__["op"]
    _RULES.update(dict.fromkeys(getattr(kinds, "__args__", [kinds]), rule))
    return rule


def _require(found: Found | None, reason: str) -> Found:
    if not found:
        raise UnsupportedError(reason)
    return found


def _label(dtype: np.dtype, scale: float, zero: int) -> Quantization:
    low, high = limits(dtype)
    _require(low <= zero <= high and (dtype != INT16 or zero == 0), f"the NPU's {dtype} has no zero point of {zero}")
    return label(scale, signed(zero, dtype))


def _rule_of(op: ops.Conv | ops.MatMul | ops.QuantizedArithmetic, rounding: str = "double") -> ops.Requantization:
    rule = _require(op.requantization, "its sums stay in int32")
    _require(
        rule.rounding == rounding,
        f"the NPU rounds otherwise than {'ONNX' if rule.rounding == 'float' else 'its source'}",
    )
    return rule


def _requantized(
    file: VelaFile,
    kind: str,
    inputs: list[Tensor],
    shape: Shape,
    rule: ops.Requantization,
    scale: float,
    **options: Any,
) -> Tensor:
    """With the fused activation that has the rule's limits, or else with a clamp after it."""
    own = _label(rule.dtype, scale, rule.zero)
    for activation, bounds in RANGES.items():
        codes = round_away(np.array(bounds, np.float32) / np.float32(scale)) + rule.zero
        if np.clip(codes, *limits(rule.dtype)).tolist() == [rule.low, rule.high]:
            return file.add(kind, inputs, rule.dtype, shape, own, FusedActivationFunction=activation, **options)
    options["FusedActivationFunction"] = ActivationFunctionType.NONE
    return _clamped(file, file.add(kind, inputs, rule.dtype, shape, own, **options), rule.dtype, rule.low, rule.high)


def _clamped(file: VelaFile, x: Tensor, dtype: np.dtype, low: int, high: int) -> Tensor:
    if dtype in BYTES and (low, high) != limits(dtype):
        return file.look_up(x, CODES.clip(*signed([low, high], dtype)))
    for kind, bound, limit in zip(("MAXIMUM", "MINIMUM"), (low, high), limits(dtype), strict=True):
        if bound != limit:
            x = file.move(kind, [x, constant([bound], dtype, x.quantization)], x.shape)
    return x


@_writes
def _table(file: VelaFile, node: Node, op: ops.Table, x: Value) -> Tensor | None:
    """It takes or gives the bytes of uint8 at once, where those are an input or an output."""
    y, root = node.output, unshaped(x)
    takes_bytes = x.dtype == UINT8 and root not in file.held
    entries = op.entries if x.dtype == UINT8 and not takes_bytes else op.entries[CODES.view(UINT8)]
    codes = file.read_bytes(x) if takes_bytes else file.read(x, shape=file.shape(x))
    if y.dtype != UINT8 or y not in file.graph.results:
        return file.look_up(codes, signed(entries, y.dtype))
    file.unsigned[y] = file.look_up(codes, entries)
    return None


@_writes
def _softmax(file: VelaFile, node: Node, op: ops.QuantizedSoftmax, x: Value) -> Tensor:
    _require(op.dtype in BYTES, "the NPU rounds a softmax into int16 otherwise")
    _require(sizes(x.shape)[-1] <= MAX_SOFTMAX_ROW, "its sum could overflow on the NPU")
    codes = file.read(x, shape=x.shape if x.rank <= 4 else as_image(x.shape))
    scale = codes.scale
    betas = (float(np.float32(step / 256 / scale)) for step in itertools.count(8))
    beta = file.placeholder(op.powers[::-1], betas, lambda beta: softmax_powers(beta * scale)[::-1])
    return file.add("SOFTMAX", [codes], op.dtype, codes.shape, label(1 / 256, -128), Beta=beta)


def _window(node: Node, op: ops.Window) -> dict[str, int]:
    _require(len(op.strides) == 2, "the NPU's windows have two axes")
    padding = Padding.SAME if own_pads(node, op) is None else Padding.VALID
    return {"Padding": padding, "StrideH": op.strides[0], "StrideW": op.strides[1]}


@_writes
def _convolution(file: VelaFile, node: Node, op: ops.Conv, x: Value, weights: Value, bias: Value) -> Tensor:
    if weights.data is None or bias.data is None:
        raise UnsupportedError("its weights are computed")
    rule, options = _rule_of(op, "wide" if x.dtype == INT16 else "double"), _window(node, op)
    before, by_channel, after = _require(scales.of_convolution(x, node.output, rule), _NO_MULTIPLIER)
    image = file.read(x, _label(x.dtype, before, op.input_zero))
    if (pads := own_pads(node, op)) and np.any(pads):  # Vela folds it into the convolution
        shape = np.add(image.shape, np.sum(pads := [(0, 0), *pads, (0, 0)], 1)).tolist()
        image = file.move("PAD", [image, constant(pads)], shape)
    is_depthwise = 1 < op.groups == weights.shape[0] == x.shape[-1]
    options |= {"DilationHFactor": op.dilations[0], "DilationWFactor": op.dilations[1]}
    options |= {"DepthMultiplier": 1} if is_depthwise else {}
    _require(holds_all(INT32, bias.data >> 8 * (x.dtype == INT16)), "its bias is too large for the NPU")
    biases = scaled(bias.data.astype(INT64 if x.dtype == INT16 else INT32), before * by_channel)
    # The NPU multiplies by 9 bits, which is a byte less a zero point.
    (codes, zero), axis = _require(as_bytes(weights.data), "its weights need more than 8 bits"), 3 * is_depthwise
    inputs = [image, scaled(codes.swapaxes(0, axis), by_channel, axis, zero), biases]
    kind = "DEPTHWISE_CONV_2D" if is_depthwise else "CONV_2D"
    return _requantized(file, kind, inputs, node.output.shape, rule, after, **options)


@_writes
def _pool(file: VelaFile, node: Node, op: ops.MaxPool | ops.AveragePool, x: Value) -> Tensor:
    options = _window(node, op) | {"FilterHeight": op.kernel[0], "FilterWidth": op.kernel[-1]}
    _require(all(d == 1 for d, taps in zip(op.dilations, op.kernel, strict=True) if taps > 1), "it is dilated")
    if isinstance(op, ops.AveragePool):
        _require(not op.requantization and not op.input_zero, "the NPU rounds otherwise than ONNX")
        _require(own_pads(node, op) == [(0, 0)] * 2, "the NPU rounds the average of a padded window otherwise")
        _require(x.dtype != INT16 or np.prod(op.kernel) < _MAX_AVERAGED, "the NPU rounds so large an average otherwise")
    kind = "MAX_POOL_2D" if isinstance(op, ops.MaxPool) else "AVERAGE_POOL_2D"
    return file.move(kind, [file.read(x)], node.output.shape, **options)


def _broadcast_shapes(file: VelaFile, a: Value, b: Value, y: Value) -> list[Shape]:
    if a.shape == b.shape:
        return [file.shape(a)] * 3
    _require(y.rank <= 4 or not (a.rank and b.rank), "it broadcasts over more than four axes")
    return [as_image(x.shape) if y.rank > 4 else (1,) * (4 - x.rank) + x.shape for x in (a, b, y)]


@_writes
def _arithmetic(file: VelaFile, node: Node, op: ops.QuantizedArithmetic, a: Value, b: Value) -> Tensor:
    rule, shapes = _rule_of(op), _broadcast_shapes(file, a, b, node.output)
    _require(held_type(a.dtype) == held_type(b.dtype), "it mixes bytes and int16")
    if op.function == "mul":
        found = _require(scales.of_product(a, b, op), _NO_MULTIPLIER), 1.0, 1.0
    else:
        found = _require(scales.of_sum(node.output, op, a.dtype), _NO_MULTIPLIER)
    terms = zip((a, b), found, op.zeros, shapes, strict=False)
    inputs = [file.read(x, _label(x.dtype, scale, zero), shape) for x, scale, zero, shape in terms]
    return _requantized(file, op.function.upper(), inputs, shapes[2], rule, found[2])


@_writes
def _extreme(file: VelaFile, node: Node, op: ops.Map, *inputs: Value) -> Tensor:
    kind = _require({"max": "MAXIMUM", "min": "MINIMUM"}.get(op.function), NO_OPERATION)
    a, b = sorted(inputs, key=lambda x: x.data is not None)
    *shapes, shape = _broadcast_shapes(file, a, b, node.output)
    shared = file.label(a)
    return file.move(kind, [file.read(x, shared, own) for x, own in zip((a, b), shapes, strict=True)], shape)


@_writes
def _reduce(file: VelaFile, node: Node, op: ops.Reduce, x: Value) -> Tensor:
    """A pooling for each run of axes, and for a minimum of the complements. Vela's own forms lose slices and shapes."""
    _require(op.function == "max" or (op.function == "min" and x.dtype in BYTES), NO_OPERATION)
    codes, shape = file.read(x, shape=file.shape(x)), sizes(x.shape)
    codes = codes if op.function == "max" else file.look_up(codes, ~CODES)
    for is_reduced, run in itertools.groupby(range(x.rank), op.axes.__contains__):
        if is_reduced:
            axes = list(run)
            codes = file.row_maxima(codes, around(tuple(shape), axes[0], axes[-1]))
            shape[axes[0] : axes[-1] + 1] = [1] * len(axes)
    return codes if op.function == "max" else file.look_up(codes, ~CODES)


@_writes
def _mean(file: VelaFile, node: Node, op: ops.Cast, _: Value) -> Tensor:
    found = _require(scales.rescaling_behind(node.output), NO_OPERATION)
    if (zero := found.input_zero) is None:
        raise UnsupportedError("its offset is no zero point")
    image, axes = _require(summed_image(found) if found.axes else None, NO_OPERATION)
    before, after = _require(scales.of_mean(node.output, found), _NO_MULTIPLIER)
    inputs = [file.read(found.x, _label(found.x.dtype, before, zero), image), constant(axes)]
    shape = tuple(1 if axis in axes else size for axis, size in enumerate(image))
    y = file.add("MEAN", inputs, op.dtype, shape, _label(op.dtype, after, found.zero), KeepDims=True)
    return _clamped(file, y, op.dtype, found.low, found.high)


@_writes
def _matrix_product(file: VelaFile, node: Node, op: ops.MatMul, a: Value, b: Value) -> Tensor:
    rule = _rule_of(op)
    _require({a.dtype, b.dtype, rule.dtype} <= {*BYTES}, "the NPU multiplies computed matrices only in bytes")
    _require(a.shape[:-2] == b.shape[:-2], "it broadcasts a matrix")
    before, after = _require(scales.of_quotient(rule.scale.item()) if rule.scale.size == 1 else None, _NO_MULTIPLIER)
    factors = zip((a, b), (before, 1.0), op.zeros, strict=True)
    inputs = [file.read(x, _label(x.dtype, scale, zero), as_image(x.shape)) for x, scale, zero in factors]
    y = file.add("BATCH_MATMUL", inputs, INT8, as_image(node.output.shape), _label(rule.dtype, after, rule.zero))
    # A U55 cannot write it straight into a concatenation, but Vela would have it try.
    return _clamped(file, file.copy(y), rule.dtype, rule.low, rule.high)


@_writes
def _resize(file: VelaFile, node: Node, op: ops.Resize, x: Value) -> Tensor:
    _require(is_plain_enlargement(op, x), "the NPU resizes to the same bytes only by some whole factors")
    return file.move("RESIZE_NEAREST_NEIGHBOR", [file.read(x), constant(op.sizes)], node.output.shape)


def _along(axis: int, values: list[Value]) -> tuple[int, list[Shape]]:
    """The axis and the shapes, with no more than the NPU's four axes."""
    if values[0].rank <= 4:
        return axis, [x.shape for x in values]
    return 2, [around(x.shape, axis, axis) for x in values]


@_writes
def _concat(file: VelaFile, node: Node, op: ops.Concat, *parts: Value) -> Tensor:
    axis, (*shapes, shape) = _along(op.axis, [*parts, node.output])
    shared = file.label(min(parts, key=lambda x: x.data is not None))
    inputs = [file.read(x, shared, own) for x, own in zip(parts, shapes, strict=True)]
    return file.move("CONCATENATION", inputs, shape, Axis=axis)


@_writes
def _slice(file: VelaFile, node: Node, op: ops.Slice, x: Value) -> Tensor:
    _require(op.step == 1 or op.count == 1, "it runs backwards")
    axis, (whole, shape) = _along(op.axis, [x, node.output])
    starts = (np.arange(len(shape)) == axis) * dims.as_int(op.start)
    part = file.move("SLICE", [file.read(x, shape=whole), constant(starts), constant(shape)], shape)
    return (
        part
        if all(_reads_in_place(user, node.output) for user in users(file.readers, node.output))
        else file.copy(part)
    )


def _reads_in_place(user: Node | None, part: Value) -> bool:
    """Vela folds a slice into its readers, and those that it then rearranges or cuts up read other bytes."""
    if not user or isinstance(user.op, ops.Concat | ops.Slice | ops.Table | ops.Transpose):
        return True
    if isinstance(user.op, ops.Conv | ops.Pool):
        return is_image(user, user.op) and can_read_slice(user, user.op)
    is_read_once = [unshaped(x) for x in user.inputs].count(part) == 1
    return isinstance(user.op, ops.QuantizedArithmetic | ops.Map) and is_read_once


@_writes
def _pad(file: VelaFile, node: Node, op: ops.Pad, x: Value, fill: Value) -> Tensor:
    _require(fill.data is not None, "its padding is computed")
    outer = max(x.rank - 4, 0)
    _require(not outer or set(op.pads[: outer + 1]) == {(0, 0)}, "it pads more than four axes")
    whole, shape = ((dims.product(y.shape[: outer + 1]), *y.shape[outer + 1 :]) for y in (x, node.output))
    # Vela would fold padding by the zero point into a convolution, which would then take this tensor's scale.
    own = file.label(x)
    is_zero = own.zero == signed(fill.scalar, x.dtype)
    codes = file.read(x, label(own.scale, own.zero ^ int(is_zero and x.dtype in BYTES)), whole)
    y = file.move("PADV2", [codes, constant(op.pads[outer:]), file.read(fill, codes.quantization)], shape)
    return file.copy(y) if is_zero and x.dtype == INT16 else y  # which has no other zero point


@_writes
def _transpose(file: VelaFile, node: Node, op: ops.Transpose, x: Value) -> Tensor:
    """Beyond four axes, those that stay together become one. Vela limits each axis, so fewer are left as they are."""
    moving = [axis for axis in range(x.rank) if x.shape[axis] != 1]
    order = [moving.index(axis) for axis in op.order if axis in moving]
    starts = sorted(axis for before, axis in zip([-2, *order], order, strict=False) if axis != before + 1)
    _require(len(starts) > 1, "it changes nothing")
    if x.rank <= 4:
        return file.move("TRANSPOSE", [file.read(x), constant(op.order)], node.output.shape)
    whole = [1] * (4 - len(starts)) + np.multiply.reduceat(sizes(tuple(x.shape[a] for a in moving)), starts).tolist()
    extra = len(whole) - len(starts)
    merged = [*range(extra), *(extra + starts.index(axis) for axis in order if axis in starts)]
    inputs = [file.read(x, shape=tuple(whole)), constant(merged)]
    return file.move("TRANSPOSE", inputs, tuple(whole[axis] for axis in merged))
