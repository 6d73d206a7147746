"""Operators on codes. A node holds ratios of scales, and TFLite derives those from the labels of its tensors."""

from collections import defaultdict
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from weebill.backends.tflite import tensors
from weebill.backends.tflite.emitter import Emitter, own_label, writes
from weebill.backends.tflite.reading_back import computes
from weebill.backends.tflite.tensors import constant, fixed_label, label, label_of
from weebill.formats.terms import Term
from weebill.formats.tflite.file import Operator
from weebill.formats.tflite.quantization import RANGES, code_range
from weebill.formats.tflite.tensors import TfliteTensor
from weebill.ir import ops
from weebill.ir.graph import Node, Quantization, Value
from weebill.ir.ops.dtypes import BYTES, FLOAT32, INT16, INT32, QUANTIZED, every_code, limits
from weebill.ir.ops.requantization import Requantization, fixed_point
from weebill.passes.integer.match import one_scale
from weebill.passes.match import made_by, mapped

ONNX_ROUNDING = "it rounds as ONNX does"
OTHER_MULTIPLIER = "no float32 scales give its multiplier"

_CURVES = "HARD_SWISH", "RELU", "RELU6", "RELU_N1_TO_1", "ABS", "EXP", "ELU", "GELU", "RSQRT"
_OF_INT16 = "RELU", "RELU6", "ABS", "EXP", "RSQRT"


class Result(NamedTuple):
    """How an operator in `dtype` ends as a Requantization does."""

    rule: Requantization
    dtype: np.dtype
    label: Quantization

    @classmethod
    def of(cls, y: Value, rule: Requantization, dtype: np.dtype) -> "Result":
        own = label(given.scale if (given := own_label(y)) else 1, rule.zero)
        return cls(rule, dtype, tensors.in_type(own, rule.dtype, dtype) if INT16 not in (rule.dtype, dtype) else own)

    @property
    def _fused(self) -> int | None:
        own = tensors.tensor("", self.rule.dtype, (), label(self.label.scale, self.rule.zero))
        wanted = self.rule.low, self.rule.high
        return next((kind for kind, bounds in RANGES.items() if code_range(own, bounds) == wanted), None)

    @property
    def keywords(self) -> dict[str, Any]:
        return {"dtype": self.dtype, "label": self.label, "FusedActivationFunction": self._fused or 0}

    def finish(self, e: Emitter, y: TfliteTensor, can_fuse: bool = True) -> TfliteTensor:
        y = e.in_type(y, self.rule.dtype)
        return y if can_fuse and self._fused is not None else clamped_codes(e, y, self.rule.low, self.rule.high)

    def check(self, e: Emitter, rounding: str, *multipliers: tuple[Any, Any]) -> None:
        """Notes whether the last operator, which rounds so, has other multipliers than those that are wanted."""
        if self.rule.rounding != rounding:
            e.note_inexact(ONNX_ROUNDING if self.rule.rounding == "float" else f"its rounding is {self.rule.rounding}")
        elif any(np.any(np.array(fixed_point(a)).T != np.array(fixed_point(b)).T) for a, b in multipliers):
            e.note_inexact(OTHER_MULTIPLIER)


def clamped_codes(e: Emitter, x: TfliteTensor, low: float, high: float) -> TfliteTensor:
    lowest, highest = limits(x.dtype)
    for kind, code, matters in (("MAXIMUM", low, low > lowest), ("MINIMUM", high, high < highest)):
        x = e.emit(kind, [x, constant(code, x.dtype, label_of(x))]) if matters else x
    return x


def has_one_label(inputs: list[Value]) -> bool:
    zero = inputs[2]
    return bool(one_scale(inputs)) and zero.dtype in QUANTIZED and (zero.dtype != INT16 or zero.scalar == 0)


@writes(ops.Quantize)
def quantize(e: Emitter, node: Node, op: ops.Quantize, x: Value, scale: Value, zero: Value) -> TfliteTensor | Value:
    if has_one_label(node.inputs):
        y = e.emit("QUANTIZE", [e.get(x)], dtype=zero.dtype, label=label(scale.scalar, zero.scalar))
        if op.ties == "even":
            e.operators[-1].is_qdq = True
            e.note_inexact(ONNX_ROUNDING)
        return y
    steps = Term(e.b, x) if scale.scalar == 1 else Term(e.b, x) / scale
    rounded = steps.map("round") if op.ties == "even" else (abs(steps) + 0.49999997).map("floor") * steps.map("sign")
    return (rounded + Term(e.b, zero).cast(FLOAT32)).clip(*limits(zero.dtype)).cast(zero.dtype).value


@writes(ops.Dequantize)
def dequantize(e: Emitter, node: Node, op: ops.Dequantize, x: Value, scale: Value, zero: Value) -> TfliteTensor | Value:
    if has_one_label(node.inputs):
        return e.emit("DEQUANTIZE", [e.relabelled(e.get(x), label(scale.scalar, zero.scalar))], dtype=FLOAT32)
    return ((Term(e.b, x).cast(FLOAT32) - Term(e.b, zero).cast(FLOAT32)) * scale).value


@writes(ops.Table)
def table(e: Emitter, node: Node, op: ops.Table, x: Value) -> TfliteTensor:
    y, codes = node.output, every_code(x.dtype)
    low, high = int(op.entries.min()), int(op.entries.max())
    is_clamp = y.dtype == x.dtype and (op.entries == codes.clip(low, high)).all()
    if found := recognized(e, y):
        return found
    if is_clamp:
        return clamped_codes(e, e.codes(x), low, high)
    places = e.built((Term(e.b, x).cast(INT32) + -int(codes.min())).value)  # tflite-micro cannot subtract int32
    entries = constant(op.entries[np.argsort(codes)], y.dtype, own_label(y))
    return e.reshape(e.emit("GATHER", [entries, e.reshape(places, places.shape or [1])], y.shape or [1]), y.shape)


def recognized(e: Emitter, y: Value) -> TfliteTensor | None:
    """The operator that the reader turns into the table, or the arithmetic in wider integers, that gives `y`."""
    nodes, sources = _region(y)
    if not (result := own_label(y)) or not sources or any(x not in e.held for x in sources):
        return None
    labels = [own_label(x) or label_of(e.held[x]) for x in sources]
    if not labels[0] or None in labels:
        return None
    stand_ins = {tensors.tensor(x.name, x.dtype, x.shape, own): x for x, own in zip(sources, labels, strict=True)}
    for kind, constants, options in _guesses(y, result, nodes, sources, labels[0]):
        output = tensors.tensor(y.name, y.dtype, y.shape, result)
        if computes(Operator(kind, [*stand_ins, *constants], [output], defaultdict(int, options)), stand_ins, y):
            return e.emit(kind, [*map(e.get, sources), *constants], y.shape, y.dtype, result, **options)
    return None


def _region(y: Value) -> tuple[list[Node], list[Value]]:
    """The nodes that lead from other codes to these through wider integers, and those other codes."""
    assert y.producer
    nodes, sources, waiting = {y.producer: None}, dict[Value, None](), list(y.producer.inputs)
    while waiting:
        x = waiting.pop()
        is_inner = x.dtype not in QUANTIZED or (made_by(x, ops.Reduce) and not x.quantization)
        if x.data is not None or x.producer in nodes:
            continue
        if not is_inner:
            sources[x] = None
        elif x.producer and x.dtype.kind != "f" and isinstance(x.producer.op, _INNER):
            nodes[x.producer] = None
            waiting += x.producer.inputs
        else:
            return [], []
    return list(nodes), list(sources)[::-1]


_INNER = ops.Map | ops.Cast | ops.Reduce | ops.Reshape | ops.Gather

_Guess = tuple[str, list[TfliteTensor], dict[str, Any]]


def _guesses(
    y: Value, result: Quantization, nodes: list[Node], sources: list[Value], given: Quantization
) -> Iterator[_Guess]:
    x = sources[0]
    if len(sources) > 1:
        yield "SQUARED_DIFFERENCE", [], {}
        return
    if x.shape == y.shape:
        yield "QUANTIZE", [], {}
    if x.dtype != y.dtype:
        return
    sums = [node.op for node in nodes if isinstance(node.op, ops.Reduce) and node.op.function == "sum"]
    if sums and (axes := sorted({axis for op in sums for axis in op.axes}))[-1] < x.rank:
        yield from ((kind, [constant(axes)], {"KeepDims": x.rank == y.rank}) for kind in ("MEAN", "SUM"))
    if x.shape != y.shape:
        return
    kinds = ("SOFTMAX",) if sums else ("LOGISTIC", "TANH")
    yield from ((kind, [], {"Beta": 1.0}) for kind in kinds if result == fixed_label(kind, y.dtype))
    if sums:
        yield from ((kind, [], {}) for kind in ("LOG_SOFTMAX", "L2_NORMALIZATION") if y.dtype in BYTES)
        return
    yield from ((kind, [], {}) for kind in (_OF_INT16 if y.dtype == INT16 else _CURVES))
    if y.dtype in BYTES:
        yield "GELU", [], {"Approximate": True}
    yield from _leaks(x, nodes, given, result)


def _leaks(x: Value, nodes: list[Node], given: Quantization, result: Quantization) -> Iterator[_Guess]:
    """The slopes of LEAKY_RELU and PRELU, from a table's entries or from the multipliers."""
    if isinstance(op := nodes[0].op, ops.Table):
        slopes = _table_slopes(op.entries, x.dtype, given, result)
    else:
        products = [node.inputs for node in nodes if mapped(node.output, "multiply_q31")]
        ratios = [m.scalar * 2.0 ** (s.scalar - 31) for _, m, s in products if None not in (m.scalar, s.scalar)]
        slopes = [sign * ratio * result.scale / given.scale for ratio in (*ratios, 1) for sign in (1, -1)]
    for slope in slopes:
        yield "LEAKY_RELU", [], {"Alpha": float(np.float32(slope))}
    factors = [node.inputs[1].data for node in nodes if mapped(node.output, "mul")]
    if x.dtype in BYTES and factors and factors[0] is not None and (fitted := tensors.as_bytes(factors[0], x.dtype)):
        codes = fitted[0][0] if fitted[0].ndim > 1 and len(fitted[0]) == 1 else fitted[0]
        for scale in (slope for slope in slopes if slope > 0):
            yield "PRELU", [constant(codes, x.dtype, label(scale, fitted[1]))], {}


def _table_slopes(entries: np.ndarray, dtype: np.dtype, given: Quantization, result: Quantization) -> list[float]:
    """Round numbers first. The rounding is double, so the entries bound the slope only roughly."""
    steps, leaks = every_code(dtype).astype(int) - given.zero, entries.astype(int) - result.zero
    usable = (steps < 0) & ~np.isin(entries, limits(entries.dtype))
    if not usable.any():
        return [0.01]
    farthest = steps[usable].argmin()
    step = steps[usable][farthest] * given.scale / result.scale
    centre = leaks[usable][farthest] / step
    near = [centre + offset / step for offset in np.linspace(-0.75, 0.75, 49)]
    return list(dict.fromkeys([*(round(centre, digits) for digits in (1, 2, 3)), *near]))
