"""Functions of floats and of plain integers. One that TFLite lacks is a formula of those that it has."""

import itertools
import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from weebill.backends.tflite.emitter import Emitter, own_label, writes
from weebill.backends.tflite.fusion import CLAMPS
from weebill.backends.tflite.integers import clamped_codes, recognized
from weebill.backends.tflite.movement import MAX_RANK
from weebill.backends.tflite.tensors import constant, label_of
from weebill.formats.terms import Term
from weebill.formats.tflite.tensors import TfliteTensor
from weebill.ir import ops
from weebill.ir.functions import FUNCTIONS
from weebill.ir.graph import Node, Value
from weebill.ir.ops.dtypes import BOOL, FLOAT16, FLOAT32, INT32, INT64, QUANTIZED, UINT32
from weebill.passes.match import affine_behind, clamp_behind, mapped
from weebill.support.errors import UnsupportedError

_CLAMP_KINDS = {bounds: kind for kind, bounds in CLAMPS.items()}
_SAME_NAMES = "add", "sub", "mul", "neg", "equal", "less", "less_equal"
_ON_NUMBERS = {name: name.upper() for name in _SAME_NAMES}
_ON_NUMBERS |= {"min": "MINIMUM", "max": "MAXIMUM", "mod": "FLOOR_MOD", "where": "SELECT_V2"}
_OF_FLOATS = "div", "abs", "sign", "sqrt", "floor", "ceil", "round", "exp", "tanh", "gelu", "hard_swish", "log"
_KINDS: dict[np.dtype, dict[str, str]] = {
    FLOAT32: _ON_NUMBERS
    | {name: name.upper() for name in (*_OF_FLOATS, "sin", "cos", "pow", "atan2")}
    | {"sigmoid": "LOGISTIC"},
    INT32: _ON_NUMBERS | {"div": "DIV", "pow": "POW", "xor": "BITWISE_XOR", "shift_right": "RIGHT_SHIFT"},
    INT64: _ON_NUMBERS,
    BOOL: {"and": "LOGICAL_AND", "min": "LOGICAL_AND", "or": "LOGICAL_OR", "max": "LOGICAL_OR"}
    | {"xor": "NOT_EQUAL", "equal": "EQUAL", "where": "SELECT_V2"},
}


def _erf(x: Term) -> Term:
    """Abramowitz and Stegun's 7.1.26, which errs by less than 1.5e-7."""
    t = 1 / (abs(x) * 0.3275911 + 1)
    series = t * 1.061405429
    for coefficient in (-1.453152027, 1.421413741, -0.284496736, 0.254829592):
        series = (series + coefficient) * t
    return (1 - series * (-(x * x)).map("exp")) * x.map("sign")


def _remainder(a: Term, b: Term) -> Term:
    size = abs(a).map("mod", abs(b))
    return (a < 0).choose(-size, size)


def _shift_left(a: Term, b: Term) -> Term:
    if b.value.data is None:
        raise UnsupportedError("a shift by a computed number of bits")
    return a * np.left_shift(np.ones((), a.value.dtype), b.value.data)


_FORMULAS: dict[str, Callable[..., Term]] = {
    "silu": lambda x: x * x.map("sigmoid"),
    "softplus": lambda x: x.map("max", 0) + ((-abs(x)).map("exp") + 1).map("log"),
    "erf": _erf,
    "tan": lambda x: x.map("sin") / x.map("cos"),
    "asin": lambda x: x.map("atan2", ((1 - x) * (1 + x)).map("sqrt")),
    "acos": lambda x: ((1 - x) * (1 + x)).map("sqrt").map("atan2", x),
    "atan": lambda x: x.map("atan2", 1),
    "sinh": lambda x: x.map("tanh") * x.map("cosh"),
    "cosh": lambda x: (x.map("exp") + (-x).map("exp")) * 0.5,
    "asinh": lambda x: (abs(x) + (x * x + 1).map("sqrt")).map("log") * x.map("sign"),
    "acosh": lambda x: (x + (x - 1).map("sqrt") * (x + 1).map("sqrt")).map("log"),
    "atanh": lambda x: ((1 + x) / (1 - x)).map("log") * 0.5,
    "prelu": lambda x, slope: x.map("max", 0) + x.map("min", 0) * slope,
    "abs": lambda x: x.map("max", -x),
    "sign": lambda x: x.clip(-1, 1),
    "fmod": _remainder,
    "shift_left": _shift_left,
}


def broadcast(
    e: Emitter, kind: str, inputs: Sequence[TfliteTensor], shape: Sequence[Any], **result: Any
) -> TfliteTensor:
    """An elementwise operator. `result` is as for `Emitter.emit`."""
    whole = shape
    if len(shape) > MAX_RANK:
        shapes = np.array([(1,) * (len(shape) - len(x.shape)) + x.shape for x in inputs])
        long = [axis for axis, size in enumerate(shape) if size != 1]
        runs = [list(run) for _, run in itertools.groupby(long, lambda axis: (shapes[:, axis] == 1).tolist())]
        if len(runs) > MAX_RANK:
            return broadcast(e, kind, [stretched(e, x, shape) for x in inputs], shape, **result)
        inputs = [e.reshape(x, [own[run].prod() for run in runs]) for x, own in zip(inputs, shapes, strict=True)]
        shape = [math.prod(shape[axis] for axis in run) for run in runs]
    return e.reshape(e.emit(kind, inputs, shape, **result), whole)


def stretched(e: Emitter, x: TfliteTensor, shape: Sequence[int]) -> TfliteTensor:
    return x if x.shape == tuple(shape) else e.emit("BROADCAST_TO", [x, constant(shape)], shape)


@writes(ops.Map)
def function(e: Emitter, node: Node, op: ops.Map, *inputs: Value) -> TfliteTensor | Value:
    y, name, dtype = node.output, op.function, inputs[-1].dtype
    if found := _activation(e, name, y, *inputs):
        return found
    if name in _KINDS.get(dtype, ()):
        operands = list(map(e.get, inputs))
        if name == "shift_right":  # a count outside the word leaves only the sign, where TFLite's is undefined
            count = Term(e.b, inputs[1])
            operands[1] = e.built((count < 0).choose(31, count.map("min", 31)).value)
        if name == "atan2":  # which does not broadcast
            operands = [stretched(e, x, np.array(y.shape).tolist()) for x in operands]
        result = broadcast(e, _KINDS[dtype][name], operands, y.shape, dtype=y.dtype)
        return _with_hidden_rows(e, result, operands) if (name, dtype) == ("add", FLOAT32) else result
    if dtype in (FLOAT32, INT32, INT64) and name in _FORMULAS:
        return _FORMULAS[name](*(Term(e.b, x) for x in inputs)).value
    if name == "multiply_q31" and dtype == INT32 and inputs[1].data is not None and inputs[2].data is not None:
        ratio = np.ldexp(inputs[1].data.astype(np.float64), inputs[2].data - 31)
        result = e.built((Term(e.b, inputs[0]).cast(FLOAT32) * ratio).map("round").cast(INT32).value)
        e.note_inexact("it scales its integers in floats")
        return result
    if dtype.itemsize < 4 or dtype == UINT32:
        wider = FLOAT32 if dtype == FLOAT16 else INT64 if dtype == UINT32 else INT32
        widened = (x if name == "where" and x is inputs[0] else e.b.cast(x, wider) for x in inputs)
        if wider.kind in FUNCTIONS[name].kinds:
            return e.b.cast(e.b.add(op, *widened), y.dtype)
    raise UnsupportedError("fixed-point arithmetic" if name == "multiply_q31" else f"{name} of {dtype}")


def _with_hidden_rows(e: Emitter, total: TfliteTensor, terms: list[TfliteTensor]) -> TfliteTensor:
    """TFLite's ADD clamps -inf to the lowest float. A softmax shows that where a mask hides a whole row."""
    for mask in terms:
        if mask.data is not None and mask.shape and np.isneginf(mask.data).all(-1).any():
            hidden = constant(np.isneginf(mask.data), BOOL)
            total = broadcast(e, "SELECT_V2", [hidden, mask, total], total.shape, dtype=FLOAT32)
    return total


def _activation(e: Emitter, name: str, y: Value, *inputs: Value) -> TfliteTensor | None:
    if name in ("min", "max") and (clamp := clamp_behind(y)).nodes:
        if y.dtype == FLOAT32 and (kind := _CLAMP_KINDS.get((clamp.low, clamp.high))):
            return e.emit(kind, [e.get(clamp.x)])
        if y.dtype in QUANTIZED and (codes := e.get(clamp.x)).has_scale:
            return clamped_codes(e, codes, clamp.low, clamp.high)
    if name in ("min", "max") and y.dtype in QUANTIZED:
        a, b = map(e.get, inputs)
        if label := label_of(a) or label_of(b):
            return broadcast(e, _ON_NUMBERS[name], [e.relabelled(a, label), e.relabelled(b, label)], y.shape)
    if name == "where" and y.dtype == FLOAT32 and (source := _elu_input(*inputs)):
        return e.emit("ELU", [e.get(source)])
    if name == "prelu" and y.dtype == FLOAT32 and inputs[0].shape == y.shape:
        x, slope = inputs
        if (data := e.data(slope)) is not None and data.size == 1:
            return e.emit("LEAKY_RELU", [e.get(x)], Alpha=data.item())
        if x.rank <= MAX_RANK:
            shape = slope.shape[1:] if slope.rank > 1 and slope.shape[0] == 1 else slope.shape
            return e.emit("PRELU", [e.get(x), e.reshape(e.get(slope), shape)])
    return None


def _elu_input(condition: Value, *choices: Value) -> Value | None:
    """If the choice is x above 0, and exp(x) - 1 below."""
    if not (less := mapped(condition, "less")):
        return None
    for (zero, x), (above, below) in ((less.inputs, choices), (less.inputs[::-1], choices[::-1])):
        step = affine_behind(below) if zero.scalar == 0 and above is x and x.shape == condition.shape else None
        if step and below.shape == x.shape and (step.factor == 1).all() and (step.offset == -1).all():
            return x if (power := mapped(step.x, "exp")) and power.x is x else None
    return None


@writes(ops.Cast)
def cast(e: Emitter, node: Node, op: ops.Cast, x: Value) -> TfliteTensor:
    y = node.output
    if x.dtype == INT32 and y.dtype in QUANTIZED and (found := recognized(e, y)):
        return found
    source = e.get(x)
    if x.dtype.kind == "f" and y.dtype.kind in "iu" and y.dtype not in (INT32, INT64):  # so that it wraps
        source = e.cast(source, INT64 if y.dtype == UINT32 else INT32)
    return e.cast(source, y.dtype, own_label(y))
