"""RNN, GRU and LSTM over [steps, features]. The inputs of all steps are multiplied at once, before the loop."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from weebill.formats.ncnn.layer import NcnnLayer, operator, quotient
from weebill.formats.ncnn.linear import Matrix
from weebill.formats.ncnn.tensors import stack
from weebill.formats.terms import Term
from weebill.ir.graph import Value
from weebill.ir.ops import subgraphs
from weebill.ir.ops.builder import Builder
from weebill.ir.ops.dtypes import FLOAT32

PARAMETERS: dict[str, Any] = {
    "num_output": (0, 0),
    "weight_data_size": (1, 0),
    "direction": (2, 0),
    "int8_scale_term": (8, 0),
}


class Direction(NamedTuple):
    of_input: Matrix
    of_state: Matrix
    bias: np.ndarray  # a row for each gate; a GRU's last row belongs to the state's part of the candidate
    projection: Matrix | None


def _times(x: Term, matrix: Matrix, bias: np.ndarray | None = None) -> Term:
    return x.like(matrix.apply(x.b, x.value, bias))


def _rnn_step(weights: Direction, fed: Term, hidden: Term) -> list[Term]:
    return [(fed + _times(hidden, weights.of_state)).map("tanh")]


def _gru_step(weights: Direction, fed: Term, hidden: Term) -> list[Term]:
    size = weights.bias.shape[1]
    recalled = _times(hidden, weights.of_state, np.pad(weights.bias[3], (2 * size, 0)))
    gates = (fed.slice(0, 0, 2 * size) + recalled.slice(0, 0, 2 * size)).map("sigmoid")
    reset, update = gates.slice(0, 0, size), gates.slice(0, size, size)
    kept = reset * recalled.slice(0, 2 * size, size)
    candidate = (fed.slice(0, 2 * size, size) + kept).map("tanh")
    return [candidate + update * (hidden - candidate)]


def _lstm_step(weights: Direction, fed: Term, hidden: Term, cell: Term) -> list[Term]:
    size, sums = weights.bias.shape[1], fed + _times(hidden, weights.of_state)
    gates = sums.slice(0, 0, 3 * size).map("sigmoid")
    admit, forget, emit = (gates.slice(0, index * size, size) for index in range(3))
    candidate = sums.slice(0, 3 * size, size).map("tanh")
    cell = forget * cell + admit * candidate
    hidden = emit * cell.map("tanh")
    return [_times(hidden, weights.projection) if weights.projection else hidden, cell]


class CellKind(NamedTuple):
    gates: int
    biases: int
    states: int
    step: Callable[..., list[Term]]  # from the weights, the input's share and each state, to the new states


CELLS = {
    "RNN": CellKind(1, 1, 1, _rnn_step),
    "GRU": CellKind(3, 4, 1, _gru_step),
    "LSTM": CellKind(4, 4, 2, _lstm_step),
}


def _hidden_size(p: Any) -> int:
    return getattr(p, "hidden_size", p.num_output)


def _features(p: Any, cell: CellKind) -> int:
    directions = 2 if p.direction == 2 else 1
    return quotient(p.weight_data_size, directions * cell.gates * _hidden_size(p), "weight_data_size")


def _directions(layer: NcnnLayer, cell: CellKind, count: int) -> list[Direction]:
    p, weights, size = layer.p, layer.weights, _hidden_size(layer.p)
    of_input = weights.tagged(count, cell.gates * size, _features(p, cell))
    bias = weights.tagged(count, cell.biases, size)
    of_state = weights.tagged(count, cell.gates * size, p.num_output)
    projection = weights.tagged(count, p.num_output, size) if size != p.num_output else None
    scales: Any = weights.raw(2, count, cell.gates * size) if p.int8_scale_term else [[None] * count] * 2
    return [
        Direction(
            Matrix(of_input[index], scales[0][index]),
            Matrix(of_state[index], scales[1][index]),
            bias[index],
            None if projection is None else Matrix(projection[index]),
        )
        for index in range(count)
    ]


def _sweep(b: Builder, cell: CellKind, weights: Direction, x: Value, initial: list[Value]) -> list[Value]:
    """The last states, and then the output of every step."""
    fed = weights.of_input.apply(b, x, weights.bias[: cell.gates].reshape(-1))

    def step(inner: Builder, trip: Value, state: list[Value]) -> list[Value]:
        new = cell.step(weights, Term(inner, trip).look_up(fed), *(Term(inner, old) for old in state))
        return [y.value for y in (*new, new[0])]

    return subgraphs.scan(b, x.shape[0], initial, step)


def recurrent(b: Builder, layer: NcnnLayer) -> list[Value]:
    """Further inputs and outputs are the states, with a row for each direction."""
    cell, backwards = CELLS[layer.kind], layer.choice("direction", [[False], [True], [False, True]])
    directions = _directions(layer, cell, len(backwards))
    x = b.reshape(layer.x, b.with_rank(layer.x, 2).shape[-2:])
    shapes = [(len(directions), size) for size in (layer.p.num_output, _hidden_size(layer.p))[: cell.states]]
    if len(layer.inputs) > 1:
        states = [b.reshape(layer.input(index), shape) for index, shape in enumerate(shapes, 1)]
    else:
        states = [b.constant(np.zeros(shape, FLOAT32)) for shape in shapes]
    outputs, finals = [], []
    for index, (weights, reverse) in enumerate(zip(directions, backwards, strict=True)):
        initial = [b.select(state, 0, index) for state in states]
        *final, y = _sweep(b, cell, weights, b.flip(x, 0) if reverse else x, initial)
        outputs.append(b.flip(y, 0) if reverse else y)
        finals.append(final)
    last = [stack(b, rows, 0) for rows in zip(*finals, strict=True)]
    if len(layer.inputs) > 1:
        last = [b.reshape(state, given.shape) for state, given in zip(last, layer.inputs[1:], strict=False)]
    return [b.concat(outputs, 1), *last]


def _register(kind: str, **parameters: Any) -> None:
    operator(kind, expects=lambda p: ["length", _features(p, CELLS[kind])], **PARAMETERS, **parameters)(recurrent)


_register("RNN")
_register("GRU")
_register("LSTM", hidden_size=(3, "num_output"))
