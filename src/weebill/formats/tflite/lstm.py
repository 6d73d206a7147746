"""Long short-term memory, in floats and in integers."""

import math
from dataclasses import replace
from typing import NamedTuple

import numpy as np
from tflite import ActivationFunctionType as Activation

from weebill.formats.layers import standardized
from weebill.formats.terms import Term
from weebill.formats.tflite import curves
from weebill.formats.tflite.layers import centred_weights, check_accumulator, multipliers
from weebill.formats.tflite.operation import OperatorCall, converts
from weebill.formats.tflite.quantization import activated, real, requantization
from weebill.formats.tflite.recurrent import Cell, along_time, both_ways, dense
from weebill.ir.graph import Value
from weebill.ir.ops import Conv, QuantizedArithmetic, Requantization
from weebill.ir.ops.dtypes import INT16, INT32, INT64
from weebill.support.errors import UnsupportedError

INPUT, FORGET, CANDIDATE, OUTPUT = range(4)  # the order of the gates among the operator's inputs
GATE_SCALE = 2.0**-12  # of an integer gate before its activation
UNIT_SCALE = 2.0**-15  # and after it


class Places(NamedTuple):
    """Where one direction's tensors are among the operator's inputs."""

    first: int
    hidden: int
    norms: int | None

    def weights(self, gate: int) -> int:
        return self.first + gate

    def recurrent(self, gate: int) -> int:
        return self.first + 4 + gate

    def peephole(self, gate: int) -> int:
        return self.first + 8 + min(gate, 2)

    def bias(self, gate: int) -> int:
        return self.first + 11 + gate

    @property
    def projection(self) -> int:
        return self.first + 15

    @property
    def states(self) -> tuple[int, int]:
        return self.hidden, self.hidden + 1


@converts("UNIDIRECTIONAL_SEQUENCE_LSTM", "LSTM")
def lstm(op: OperatorCall) -> Value:
    if op.options["KernelType"] or op.options["DiagonalRecurrentTensors"]:
        raise UnsupportedError("the basic kernel, or diagonal recurrent weights")
    places = Places(first=1, hidden=18, norms=20)
    return along_time(op, (_integer_cell if op.tensor(0).is_quantized else _float_cell)(op, places))


@converts("BIDIRECTIONAL_SEQUENCE_LSTM")
def bidirectional_lstm(op: OperatorCall) -> list[Value]:
    return both_ways(op, _float_cell(op, Places(1, 35, None)), _float_cell(op, Places(18, 37, None)), auxiliary=39)


def _clipped(x: Term, limit: float) -> Term:
    return x.clip(-limit, limit) if limit > 0 else x


def _float_cell(op: OperatorCall, at: Places) -> Cell:
    # Without weights of its own, the input gate is the complement of the forget gate.
    gates = [gate for gate in range(4) if gate != INPUT or op.has(at.weights(INPUT))]
    weights, recurrent, bias = (
        op.b.concat([real(op, place(gate)).value for gate in gates], 0) for place in (at.weights, at.recurrent, at.bias)
    )
    norms = at.norms if at.norms and op.has(at.norms + FORGET) else None
    units = weights.shape[0] // len(gates)

    def step(x: Term, states: list[Term]) -> list[Term]:
        hidden, cell = states
        sums = x + dense(hidden, recurrent)

        def before_activation(gate: int, seen: Term) -> Term:
            y = sums.slice(1, gates.index(gate) * units, units)
            if gate != CANDIDATE and op.has(at.peephole(gate)):
                y += seen * real(op, at.peephole(gate))
            if norms:
                y = standardized(y, [-1], 1e-8) * real(op, norms + gate) + real(op, at.bias(gate))
            return y

        forget = before_activation(FORGET, cell).map("sigmoid")
        admit = before_activation(INPUT, cell).map("sigmoid") if INPUT in gates else 1 - forget
        candidate = activated(op, before_activation(CANDIDATE, cell))
        cell = _clipped(forget * cell + admit * candidate, op.options["CellClip"])
        hidden = before_activation(OUTPUT, cell).map("sigmoid") * activated(op, cell)
        if op.has(at.projection):
            offset = real(op, at.projection + 1).value if op.has(at.projection + 1) else None
            hidden = _clipped(dense(hidden, real(op, at.projection).value, offset), op.options["ProjClip"])
        return [hidden, cell]

    return Cell(lambda x: dense(x, weights, None if norms else bias), step, at.states)


def _to_int16(scale: np.ndarray | float, limit: int | None = None) -> Requantization:
    low, high = (-32768, 32767) if limit is None else (-limit, limit)
    return Requantization("double", np.asarray(scale, np.float64), 0, low, high, INT16)


def _product(a: Term, c: Term, finish: Requantization) -> Term:
    return Term(a.b, a.b.add(QuantizedArithmetic("mul", (0, 0), finish), a.value, c.value))


def _saturating_sum(a: Term, c: Term, limit: int | None = None) -> Term:
    exact = QuantizedArithmetic("add", (0, 0), _to_int16(0.5, limit), scales=(0.5, 0.5), left_shift=2)
    return Term(a.b, a.b.add(exact, a.value, c.value))


def _integer_gates(op: OperatorCall, x: Term, source: int, weights: list[int], biases: list[int]) -> Term:
    """One product for all the gates, each with its own scale. Input `source` says how `x` is quantized."""
    b, tensor, dtype = x.b, op.tensor(source), INT64 if x.value.dtype == INT16 else INT32
    matrix = b.concat([centred_weights(b, op[index], op.tensor(index)) for index in weights], 0)
    bias = b.concat([op[index] for index in biases], 0) if biases else b.expand(b.constant(0, dtype), matrix.shape[:1])
    scales = np.empty((len(weights), op.tensor(weights[0]).shape[0]))
    for row, index in zip(scales, weights, strict=True):
        row[:] = multipliers(tensor, op.tensor(index), GATE_SCALE)
    finish = replace(_to_int16(scales.ravel()), rounding="wide" if bias.dtype == INT64 else "double")
    y = dense(x, matrix, bias, Conv(input_zero=tensor.zero, requantization=finish))
    check_accumulator(x.value, tensor.zero, matrix, bias)
    return y


def _integer_cell(op: OperatorCall, at: Places) -> Cell:
    extras = at.peephole(FORGET), at.projection, (at.norms or 0) + FORGET
    if any(map(op.has, extras)) or not op.has(at.weights(INPUT)):
        raise UnsupportedError("an integer LSTM with peepholes, a projection, layer normalization or coupled gates")
    if op.options["FusedActivationFunction"] != Activation.TANH:
        raise UnsupportedError("an integer LSTM whose activation is not tanh")
    gates = INPUT, FORGET, OUTPUT, CANDIDATE  # the three logistic gates side by side
    weights, recurrent, biases = (list(map(place, gates)) for place in (at.weights, at.recurrent, at.bias))
    units, hidden_tensor = op[at.weights(FORGET)].shape[0], op.tensor(at.hidden)
    cell_scale, clip = op.tensor(at.hidden + 1).scale, op.options["CellClip"]
    limit = int(min(clip / cell_scale, 32767)) if clip > 0 else None
    to_hidden = requantization(UNIT_SCALE**2 / hidden_tensor.scale, hidden_tensor)

    def step(x: Term, states: list[Term]) -> list[Term]:
        hidden, cell = states
        sums = _saturating_sum(x, _integer_gates(op, hidden, at.hidden, recurrent, []))
        opened = curves.logistic(sums.slice(1, 0, 3 * units).cast(INT32), GATE_SCALE).cast(INT16)
        admit, forget, emit = (opened.slice(1, index * units, units) for index in range(3))
        candidate = curves.tanh(sums.slice(1, 3 * units, units).cast(INT32), GATE_SCALE).cast(INT16)
        kept = _product(forget, cell, _to_int16(UNIT_SCALE))
        cell = _saturating_sum(kept, _product(admit, candidate, _to_int16(UNIT_SCALE**2 / cell_scale)), limit)
        squashed = curves.tanh(cell.cast(INT32), 2.0 ** round(math.log2(cell_scale))).cast(INT16)
        return [_product(squashed, emit, to_hidden), cell]

    return Cell(lambda x: _integer_gates(op, x, 0, weights, biases), step, at.states)
