"""Rebuilds a float graph in integers, node by node."""

import math
from collections.abc import Collection, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from weebill.formats.terms import Term
from weebill.ir import ops
from weebill.ir.functions import FUNCTIONS
from weebill.ir.graph import Graph, Node, Quantization, Value, dims
from weebill.ir.ops.builder import Builder
from weebill.ir.ops.dtypes import BOOL, FLOAT32, INT8, INT16, INT32, limits, reach
from weebill.passes.match import clamp_behind, op_of
from weebill.quantizer.ranges import Format
from weebill.quantizer.recurrent import curves
from weebill.quantizer.recurrent.fixed_point import NARROW, WIDE, Fixed, exponent_for
from weebill.quantizer.recurrent.formats import Formats, power_of_two_format
from weebill.quantizer.recurrent.layers import Matrices, Sums
from weebill.quantizer.recurrent.loops import trips_of
from weebill.quantizer.recurrent.structure import function_of, moved_inputs
from weebill.quantizer.structure import is_layer

_GUARDED = 4 * NARROW  # terms keep two bits more than their narrow sum
_SMOOTH = {"exp", "sin", "cos", "atan", "asinh", "sinh", "cosh"}
_EXPONENTIAL_WIDTH = 16  # exp(-16) is lost beside 1
_MAX_DEGREE = 4


class Bytes(NamedTuple):
    codes: Value
    format: Format


Number = Fixed | Bytes


class Conversion:
    """The `fine` layers get weights in int16 where they can. A node with no integer form stays in float."""

    def __init__(self, formats: Formats, matrices: Matrices, fine: Collection[Node]) -> None:
        self._formats, self._matrices, self._fine = formats, matrices, fine
        self._b = Builder()
        self._numbers: dict[Value, Number] = {}  # of the float values
        self._others: dict[Value, Value] = {}
        self._sums: dict[Value, Sums] = {}
        self.input_types: dict[Node, np.dtype] = {}  # of the layers
        source = formats.groups.graph
        for x in source.inputs:
            self._take(x, formats.of_end(x) if x.dtype == FLOAT32 else None)
        self.graph = self._whole(source)

    def _whole(self, source: Graph) -> Graph:
        b, formats = self._b, self._formats
        inputs, states = list(b.graph.inputs), []
        for state in source.states:
            own = formats.of(state.current) if state.current.dtype == FLOAT32 else None
            initial = _rounded(state.initial, own) if own else state.initial
            states.append(replace(state, current=self._take(state.current, own), initial=initial))
        self._convert(source)
        outputs = {name: self._result(y, formats.of_end(y)) for name, y in source.outputs.items()}
        states = [
            replace(state, next=self._result(old.next, formats.of(old.current)))
            for state, old in zip(states, source.states, strict=True)
        ]
        graph = replace(source, inputs=inputs, nodes=b.graph.nodes, outputs=outputs, states=states)
        graph.remove_dead_nodes()
        return graph

    def _take(self, x: Value, given: Format | None) -> Value:
        """An input of the graph that is being built."""
        codes = self._b.input(x.name, given.dtype if given else x.dtype, x.shape)
        if given:
            codes.quantization, self._numbers[x] = _description(given), self._number(codes, given)
        else:
            codes.quantization, self._others[x] = x.quantization, codes
        return codes

    def _result(self, y: Value, wanted: Format) -> Value:
        self._b.source = y.producer.name if y.producer else y.name
        codes = self._stored(y, wanted)
        if y.dtype == FLOAT32:
            codes.quantization = _description(wanted)
        return codes

    def _convert(self, graph: Graph) -> None:
        for node in graph.nodes:
            self._b.source = node.name
            if trips_of(node):
                self._loop(node, op_of(node, ops.Loop))
            elif moved_inputs(node):
                self._move(node)
            elif len(node.outputs) == 1 and node.output.dtype == FLOAT32 and (exact := self._arithmetic(node)):
                self._keep(node.output, exact)
            elif function_of(node) in ("equal", "less", "less_equal") and node.inputs[0].dtype == FLOAT32:
                left, right = self._aligned(node.inputs)
                self._others[node.output] = left.map(op_of(node, ops.Map).function, right).value
            elif function_of(node) in ("argmax", "argmin") and (x := node.inputs[0]).dtype == FLOAT32:
                self._others[node.output] = self._b.add(node.op, self._stored(x, self._formats.of(x)))
            else:
                self._leave(node)
            for y in node.outputs:
                self._name(y)

    def _name(self, y: Value) -> None:
        """After the source's tensor, so that the two can be compared."""
        number = self._numbers.get(y)
        codes = self._others[y] if number is None else number.codes if isinstance(number, Bytes) else number.codes.value
        if codes.producer and codes.quantization is None and number is not None:
            codes.name, codes.quantization = y.name, _description(_format_of(number))

    def _loop(self, node: Node, op: ops.Loop) -> None:
        formats, outer = self._formats, self._b
        inner_formats = [formats.of(x) if x.dtype == FLOAT32 else None for x in op.body.inputs]
        given = [self._stored(x, own) for x, own in zip(node.inputs[1:], inner_formats, strict=True)]
        trips, self._b = self._stored(node.inputs[0], None), Builder(outer)
        for x, own in zip(op.body.inputs, inner_formats, strict=True):
            self._take(x, own)
        self._convert(op.body)
        # A carried value that nothing reads afterwards has the format of the body's input all the same.
        ends = [*op.body.inputs[1 : 1 + op.carried], *node.outputs[op.carried :]]
        wanted = [formats.of(y) if y.dtype == FLOAT32 else None for y in ends]
        pairs = zip(op.body.outputs.items(), [None, *wanted], strict=False)
        body = self._b.finish({name: self._stored(y, own) for (name, y), own in pairs})
        self._b, body.conditions, outer.source = outer, [], node.name
        for y, codes, own in zip(
            node.outputs, outer.add_many(replace(op, body=body), trips, *given), wanted, strict=True
        ):
            if own:
                self._numbers[y] = self._number(codes, own)
            else:
                self._others[y] = codes

    def _move(self, node: Node) -> None:
        sources = moved_inputs(node)
        own = self._formats.of(node.output)
        if isinstance(node.op, ops.MaxPool | ops.AveragePool) and own.dtype == INT32:
            own = power_of_two_format(self._formats.narrow_reach(sources[0]))
        y = self._number(self._b.add(node.op, *(self._stored(x, own) for x in node.inputs)), own)
        before = self._numbers.get(sources[0])
        if len(sources) == 1 and isinstance(y, Fixed) and isinstance(before, Fixed) and before.exponent == y.exponent:
            y = replace(y, bound=min(y.bound, before.bound))
        self._numbers[node.output] = y

    def _leave(self, node: Node) -> None:
        """As it is, which for a node that has floats means between a Dequantize and a Quantize."""
        b = self._b

        def real(x: Value) -> Value:
            if x not in self._numbers:
                return self._stored(x, None)
            own = self._formats.of(x)
            return b.add(ops.Dequantize(), self._stored(x, own), b.constant(own.scale), b.constant(own.zero, own.dtype))

        for y, result in zip(node.outputs, b.add_many(node.op, *map(real, node.inputs)), strict=True):
            if y.dtype == FLOAT32:
                own = self._formats.of(y)
                codes = b.add(ops.Quantize(), result, b.constant(own.scale), b.constant(own.zero, own.dtype))
                self._numbers[y] = self._number(codes, own, is_clipped=False)
            else:
                self._others[y] = result

    def _keep(self, y: Value, exact: Fixed) -> None:
        """A result that only the next elementwise step reads stays in registers, and need not be narrowed."""
        formats = self._formats
        readers, own = set(formats.groups.readers.get(y, ())), formats.of(y)
        is_alone = len(formats.groups.members[formats.groups.of(y)]) == 1
        if len(readers) == 1 and all(reader and isinstance(reader.op, ops.Map) for reader in readers):
            self._numbers[y] = exact if exact.bound < 2**31 else exact.fitted(WIDE, formats.reach(y))
        elif own.dtype == INT8:
            clamp = clamp_behind(y)
            is_direct = all(
                len(formats.groups.readers[x]) == 1 for step in clamp.nodes for x in step.inputs if x.producer
            )
            fused = self._sums[clamp.x].as_bytes(self._b, own, clamp) if clamp.x in self._sums and is_direct else None
            self._numbers[y] = Bytes(fused or _as_bytes(exact, own), own)
        else:
            limit = _limit(own)
            fitted = exact.fitted(limit, formats.reach(y)) if is_alone and None not in readers else None
            fitted = fitted or exact.at(_exponent(own), limit)
            self._numbers[y] = replace(fitted, codes=fitted.codes.cast(own.dtype))

    def _number(self, codes: Value, given: Format, is_clipped: bool = True) -> Number:
        if given.dtype == INT8:
            return Bytes(codes, given)
        if given.dtype == INT32 and not is_clipped:
            codes = self._b.clip(codes, -WIDE, WIDE)
        return Fixed(Term(self._b, codes), _exponent(given), WIDE if given.dtype == INT32 else NARROW + 1)

    def _stored(self, x: Value, wanted: Format | None) -> Value:
        """Only floats are converted."""
        if x.dtype != FLOAT32 or wanted is None:
            return self._others.get(x, x)
        if x.data is not None:
            return self._b.constant(_rounded(x.data, wanted))
        if isinstance(number := self._numbers[x], Bytes) and number.format == wanted:
            return number.codes
        if wanted.dtype == INT8:
            return _as_bytes(self._fixed(x), wanted)
        return self._fixed(x).at(_exponent(wanted), _limit(wanted)).stored(wanted.dtype)

    def _fixed(self, x: Value, limit: int = WIDE) -> Fixed:
        """A constant gets codes up to `limit`."""
        if x.data is not None:
            return Fixed.constant(self._b, np.nan_to_num(x.data), limit)
        if isinstance(number := self._numbers[x], Fixed):
            return number
        centred = Term(self._b, number.codes).cast(INT32) - number.format.zero
        return Fixed(centred, 0, reach(INT8, number.format.zero)) * Fixed.constant(self._b, float(number.format.scale))

    def _narrow(self, x: Value) -> Fixed:
        return self._fixed(x, NARROW).fitted(NARROW, math.inf if x.data is not None else self._formats.narrow_reach(x))

    def _finest(self, y: Value) -> int:
        return exponent_for(self._formats.reach(y), WIDE if self._formats.is_wide(y) else _GUARDED)

    def _terms(self, values: Sequence[Value], finest: int) -> list[Fixed]:
        """A constant is rounded no finer than is needed beside the others, and may saturate far beyond the result."""
        return [
            self._fixed(x) if x.data is None else Fixed.constant(self._b, np.nan_to_num(x.data), 4 * WIDE, finest)
            for x in values
        ]

    def _aligned(self, values: Sequence[Value]) -> tuple[Term, Term]:
        finest = min(self._fixed(x).exponent for x in values if x.data is None)
        first, second = self._terms(values, finest)
        left, right = first.aligned(second, finest)
        return left.with_room(right.bound), right.with_room(left.bound)

    def _arithmetic(self, node: Node) -> Fixed | None:
        op, y, (x, *others) = node.op, node.output, node.inputs or [node.output]
        if is_layer(node):
            return self._layer(node)
        if isinstance(op, ops.Cast) and x.dtype.kind != "f":
            whole = Term(self._b, self._stored(x, None)).cast(INT32)
            bound = 1 if x.dtype == BOOL else min(reach(x.dtype, 0), WIDE)
            return Fixed(whole.clip(-WIDE, WIDE) if bound == WIDE else whole, 0, bound)
        if isinstance(op, ops.Reduce) and op.function in ("sum", "mean") and dims.is_static(x.shape):
            count = dims.as_int(dims.product(x.shape[axis] for axis in op.axes))
            total = self._fixed(x).summed(op.axes, count)
            return total if op.function == "sum" else total.fitted(2**45) * Fixed.constant(self._b, 1 / count, 2**16)
        if not isinstance(op, ops.Map):
            return None
        if op.function in ("add", "sub", "min", "max"):
            finest = self._finest(y)
            if op.function in ("min", "max") and not self._formats.is_wide(y):
                finest = max(finest, min(self._fixed(z).exponent for z in node.inputs if z.data is None))
            left, right = self._terms(node.inputs, finest)
            return left.combined(op.function, right, finest)
        if op.function == "where":
            left, right = (term.at(self._finest(y)) for term in self._terms(others, self._finest(y)))
            bound, condition = max(left.bound, right.bound), Term(self._b, self._stored(x, None))
            return Fixed(condition.choose(left.with_room(bound), right.with_room(bound)), left.exponent, bound)
        if op.function == "mul":
            return self._factor(x, y) * self._factor(others[0], y)
        if op.function == "div":
            return self._narrow(x) / self._fixed(others[0])
        if op.function == "prelu":
            narrow = self._factor(x, y)
            leak = narrow.mapped("min", 0) * self._fixed(others[0], NARROW)
            return narrow.mapped("max", 0).combined("add", leak, self._finest(y))
        return self._of_one(op.function, x, y, others[0].scalar if others else None)

    def _factor(self, x: Value, product: Value) -> Fixed:
        """Narrow factors have a product that fits 32 bits."""
        if x.data is not None:
            return self._fixed(x, 2**24 if self._formats.is_wide(product) else NARROW)
        return self._fixed(x) if self._formats.is_wide(x) else self._narrow(x)

    def _of_one(self, function: str, source: Value, y: Value, degree: float | None) -> Fixed | None:
        x, formats = self._fixed(source), self._formats
        low, high = formats.observations.ends.get(source, (0, 0))
        if function in ("neg", "abs"):
            return x.mapped(function)
        if function == "sign":
            return Fixed(x.mapped("sign").codes, 0, 1)
        if function in curves.SATURATING:
            return curves.interpolated(x, *curves.SATURATING[function])
        if function == "softplus":
            bend = curves.interpolated(x, lambda at: np.log1p(np.exp(-np.abs(at))), _EXPONENTIAL_WIDTH)
            return x.mapped("max", 0).combined("add", bend, self._finest(y))
        if function in _SMOOTH:
            most = formats.narrow_reach(y)
            width = max(_EXPONENTIAL_WIDTH, 2 * high) if function == "exp" else formats.narrow_reach(source) / 2
            with np.errstate(over="ignore"):
                return curves.interpolated(x, lambda at: FUNCTIONS[function].evaluate(at).clip(-most, most), width)
        if function == "log":
            return curves.logarithm(x, low)
        degree = 0.5 if function == "sqrt" else degree if function == "pow" and low >= 0 else None
        return curves.power(x, degree, low, formats.reach(y)) if degree and abs(degree) <= _MAX_DEGREE else None

    def _layer(self, layer: Node) -> Fixed:
        formats, x, y = self._formats, layer.inputs[0], layer.output
        own = formats.of(y)
        finest = self._finest(y) if own.dtype == INT8 else _exponent(own)
        if isinstance(number := self._numbers[x], Bytes):
            self._sums[y] = self._products(layer, number.codes, number.format)
            return self._sums[y].fixed(self._b, finest)
        if number.bound <= NARROW + 1 or not formats.needs_both_halves(x):
            narrow = self._narrow(x)
            self._sums[y] = self._products(layer, narrow.stored(INT16), _format_of(narrow)._replace(dtype=INT16))
            return self._sums[y].fixed(self._b, finest)
        # The upper and the lower half of each code are multiplied apart.
        codes, bits = number.fitted(WIDE - 1, formats.reach(x)), NARROW.bit_length()
        halves = (codes.with_room(0) >> bits, codes.exponent + bits), (codes.with_room(0) & NARROW, codes.exponent)
        upper, lower = (
            self._products(layer, half.cast(INT16).value, Format(np.float32(2.0**exponent), 0, INT16), not index)
            for index, (half, exponent) in enumerate(halves)
        )
        return upper.fixed(self._b, finest).combined("add", lower.fixed(self._b, finest), finest)

    def _products(self, layer: Node, x: Value, given: Format, has_bias: bool = True) -> Sums:
        self.input_types[layer] = given.dtype
        return Sums(layer, x, given, self._matrices.rounded(layer, given, layer in self._fine), has_bias)


def _exponent(given: Format) -> int:
    return round(math.log2(given.scale))


def _limit(given: Format) -> int:
    return WIDE if given.dtype == INT32 else NARROW


def _format_of(number: Number) -> Format:
    if isinstance(number, Bytes):
        return number.format
    return Format(np.float32(2.0**number.exponent), 0, number.codes.value.dtype)


def _description(given: Format) -> Quantization:
    return Quantization(float(given.scale), given.zero)


def _rounded(real: np.ndarray, wanted: Format) -> np.ndarray:
    low, high = (-WIDE, WIDE) if wanted.dtype == INT32 else limits(wanted.dtype)
    steps = np.rint(np.nan_to_num(real).astype(np.float64) / float(wanted.scale))
    return np.asarray((steps + wanted.zero).clip(low, high)).astype(wanted.dtype)


def _as_bytes(x: Fixed, wanted: Format) -> Value:
    limit = 2**20
    x = x.at(exponent_for(256 * float(wanted.scale), limit), limit)
    steps = x.codes.cast(INT32).times_q31(round(2.0 ** (x.exponent + 31) / float(wanted.scale)))
    return (steps + wanted.zero).clip(*limits(INT8)).cast(INT8).value
