"""Arithmetic, casts, and the steps between floats and their codes."""

import math
from collections.abc import Callable

import numpy as np

from weebill.formats.onnx.writer.emitter import Emitter, Order, element_code, natural, writes
from weebill.formats.terms import Term
from weebill.ir import ops
from weebill.ir.functions import FUNCTIONS
from weebill.ir.graph import Node, Value, dims
from weebill.ir.ops.dtypes import BOOL, BYTES, FLOAT32, INT16, INT32, INT64, UINT16, UINT32, limits

_LOGIC = ("and", "or", "xor")


def _atan2(y: Term, x: Term) -> Term:
    half_turn = (y * 0 - math.pi).where(y < 0, math.pi)
    angle = (y / x).map("atan").where(~x.map("equal", 0), y.map("sign") * (math.pi / 2))
    return (angle + half_turn).where(x < 0, angle)


def _power_of_two(exponent: Term) -> Term:
    return (exponent.cast(INT64) * 0 + 2).map("pow", exponent.cast(INT64))


def _shift_right(x: Term, amount: Term) -> Term:
    wide, divisor = x.cast(INT64), _power_of_two(amount)
    return ((wide - wide % divisor) / divisor).cast(x.value.dtype)


def _shift_left(x: Term, amount: Term) -> Term:
    return (x.cast(INT64) * _power_of_two(amount)).cast(x.value.dtype)


def _multiply_q31(x: Term, multiplier: Term, shift: Term) -> Term:
    right = (shift * -1).map("max", 0).cast(INT64)
    product = _shift_left(x, shift.map("max", 0)).cast(INT32).cast(INT64) * multiplier.cast(INT64) + (1 << 30)
    high = ((product - product % (1 << 31)) / (1 << 31)).map("min", 2**31 - 1)
    nudge = _power_of_two(right) / 2 - ((high < 0) & (right > 0)).cast(INT64)
    return _shift_right(high + nudge, right).cast(x.value.dtype)


_FORMULAS: dict[str, Callable[..., Term]] = {
    "silu": lambda x: x * x.map("sigmoid"),
    "gelu": lambda x: x * 0.5 * ((x * math.sqrt(0.5)).map("erf") + 1),
    "atan2": _atan2,
    "shift_left": _shift_left,
    "shift_right": _shift_right,
    "multiply_q31": _multiply_q31,
}


def shared_order(e: Emitter, inputs: list[Value], y: Value) -> Order:
    """The order of an input, if possible of one as large as the result, that is already transposed."""
    orders = [e.order(x) for x in sorted(inputs, key=lambda x: x.shape != y.shape) if x.rank == y.rank]
    return next((order for order in orders if order != natural(y)), natural(y))


def _write(e: Emitter, y: Value, kind: str, inputs: list[Value], *extra: str, **attributes: object) -> None:
    order = shared_order(e, inputs, y)
    e.put(y, e.emit(kind, *(e.get(x, order) for x in inputs), *extra, **attributes), order)


@writes(ops.Map)
def _map(e: Emitter, node: Node, op: ops.Map) -> Value | None:
    function, inputs, dtype = op.function, node.inputs, node.inputs[-1].dtype
    if function in _FORMULAS:
        return _FORMULAS[function](*(Term(e.b, x) for x in inputs)).value
    if (dtype.itemsize < 4 or dtype == UINT32) and not (dtype == BOOL and function in _LOGIC):
        # Runtimes have few kernels for these types.
        wide = INT64 if dtype == UINT32 else INT32
        widened = [x if function == "where" and not index else e.b.cast(x, wide) for index, x in enumerate(inputs)]
        return e.b.cast(e.b.add(op, *widened), node.output.dtype)
    if function == "prelu" and inputs[0].shape != node.output.shape:
        return e.b.add(op, e.b.expand(inputs[0], node.output.shape), inputs[1])
    if dtype.kind == "f" and function == "mod":
        x, divisor = (Term(e.b, x) for x in inputs)
        rest = x.map("fmod", divisor)
        return (rest + divisor).where(rest * divisor < 0, rest).value
    if dtype != FLOAT32 or not _write_activation(e, node, function):
        kind = FUNCTIONS[function].onnx or function.capitalize()
        kind = f"Bitwise{kind}" if function in _LOGIC and dtype != BOOL else kind
        e.needs(18 if kind.startswith("Bitwise") else FUNCTIONS[function].opset)
        _write(e, node.output, kind, inputs, **({"fmod": 1} if function == "fmod" else {}))
    return None


def _write_activation(e: Emitter, node: Node, function: str) -> bool:
    """The forms that other tools fuse into a convolution."""
    x, y, number = node.inputs[0], node.output, node.inputs[-1].scalar
    if number is None or x.shape != y.shape or function not in ("max", "min", "prelu") or math.isnan(number):
        return False
    if function == "prelu":
        _write(e, y, "LeakyRelu", [x], alpha=number)
    elif function == "max" and number == 0:
        _write(e, y, "Relu", [x])
    else:
        low, high = (number, np.inf) if function == "max" else (-np.inf, number)
        before = x.producer
        if function == "min" and before and isinstance(before.op, ops.Map) and before.op.function == "max":
            floor = before.inputs[1].scalar
            if floor is not None and floor <= high and before.inputs[0].shape == y.shape:
                x, low = before.inputs[0], floor
        _write(e, y, "Clip", [x], e.constant(low, FLOAT32), e.constant(high, FLOAT32))
    return True


@writes(ops.Cast)
def _cast(e: Emitter, node: Node, op: ops.Cast) -> None:
    _write(e, node.output, "Cast", node.inputs, to=element_code(op.dtype))


@writes(ops.Table)
def _table(e: Emitter, node: Node, op: ops.Table) -> None:
    """An int8 index that is negative counts from the end, as the entries do."""
    order = e.order(node.inputs[0])
    indices = e.emit("Cast", e.get(node.inputs[0], order), to=element_code(INT32))
    e.put(node.output, e.emit("Gather", e.constant(op.entries), indices), order)


def _linear(e: Emitter, kind: str, node: Node) -> Callable[[Order], str] | None:
    """What writes a QuantizeLinear or a DequantizeLinear, unless its numbers vary along more than one axis."""
    x, scale, zero = node.inputs
    axes = {axis for numbers in (scale, zero) for axis, size in enumerate(numbers.shape) if size != 1}
    is_plain_sum = kind == "DequantizeLinear" and zero.dtype == INT32 and zero.data is not None and not zero.data.any()
    if len(axes) > 1 or x.shape != node.output.shape or not (zero.dtype in (*BYTES, INT16, UINT16) or is_plain_sum):
        return None
    e.needs(21 if zero.dtype.itemsize == 2 else 0)
    source, shape = e.source, [x.shape[axis] for axis in axes]

    def flat(numbers: Value) -> str:
        if numbers.data is not None and all(isinstance(size, int) for size in shape):
            return e.constant(np.broadcast_to(numbers.data.reshape(-1 if axes else ()), np.array(shape, int)))
        reshaped = e.emit("Reshape", e.get(numbers), e.sizes([-1] * len(shape)))
        return e.emit("Expand", reshaped, e.sizes(shape)) if shape else reshaped

    def make(order: Order) -> str:
        reader, e.source = e.source, source
        attributes = {"axis": order.index(min(axes))} if axes else {}
        name = e.emit(kind, e.get(x, order), flat(scale), flat(zero), **attributes)
        e.source = reader
        return name

    return make


def _as_matrix(e: Emitter, node: Node) -> Value | None:
    """Numbers for each row of a tensor vary along several axes, but along only one of a matrix."""
    x, scale, zero = node.inputs
    if x.rank < 3 or not scale.shape == zero.shape == (*x.shape[:-1], 1):
        return None
    rows = dims.product(x.shape[:-1])
    return e.b.reshape(e.b.add(node.op, *(e.b.reshape(y, (rows, y.shape[-1])) for y in node.inputs)), x.shape)


@writes(ops.Quantize)
def _quantize(e: Emitter, node: Node, op: ops.Quantize) -> Value | None:
    if op.ties == "even" and (make := _linear(e, "QuantizeLinear", node)):
        order = e.order(node.inputs[0])
        e.put(node.output, make(order), order)
        return None
    if codes := _as_matrix(e, node):
        return codes
    x, scale, zero = (Term(e.b, value) for value in node.inputs)
    steps = x / scale
    rounded = steps.map("round")
    if op.ties == "away":
        rounded = (steps + steps.map("sign") * 0.5).where(abs(steps - rounded).map("equal", 0.5), rounded)
    return (rounded + zero.cast(FLOAT32)).clip(*limits(node.output.dtype)).cast(node.output.dtype).value


@writes(ops.Dequantize)
def _dequantize(e: Emitter, node: Node, op: ops.Dequantize) -> Value | None:
    """It comes after any Transpose, right before its reader, where other tools look for it."""
    if make := _linear(e, "DequantizeLinear", node):
        e.defer(node.output, e.order(node.inputs[0]), make)
        return None
    if real := _as_matrix(e, node):
        return real
    x, scale, zero = (Term(e.b, value) for value in node.inputs)
    return ((x.cast(FLOAT32) - zero.cast(FLOAT32)) * scale).value
