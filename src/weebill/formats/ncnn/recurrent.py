"""RNN, GRU and LSTM over [steps, features]. The inputs of all steps are multiplied at once, before the loop."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from weebill.formats.ncnn.layer import NcnnLayer, operator, quotient
from weebill.formats.ncnn.linear import Matrix
from weebill.formats.ncnn.tensors import split, stack
from weebill.ir.graph import Value
from weebill.ir.ops import Gather, subgraphs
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


def _rnn_step(b: Builder, weights: Direction, fed: Value, state: list[Value]) -> list[Value]:
    return [b.map("tanh", b.map("add", fed, weights.of_state.apply(b, state[0])))]


def _gru_step(b: Builder, weights: Direction, fed: Value, state: list[Value]) -> list[Value]:
    (hidden,) = state
    size = weights.bias.shape[1]
    recalled = weights.of_state.apply(b, hidden, np.pad(weights.bias[3], (2 * size, 0)))
    gates = b.map("add", b.slice(fed, 0, 0, 2 * size), b.slice(recalled, 0, 0, 2 * size))
    reset, update = split(b, b.map("sigmoid", gates), 0, 2)
    kept = b.map("mul", reset, b.slice(recalled, 0, 2 * size, size))
    candidate = b.map("tanh", b.map("add", b.slice(fed, 0, 2 * size, size), kept))
    return [b.map("add", candidate, b.map("mul", update, b.map("sub", hidden, candidate)))]


def _lstm_step(b: Builder, weights: Direction, fed: Value, state: list[Value]) -> list[Value]:
    hidden, cell = state
    size = weights.bias.shape[1]
    gates = b.map("add", fed, weights.of_state.apply(b, hidden))
    admit, forget, emit = split(b, b.map("sigmoid", b.slice(gates, 0, 0, 3 * size)), 0, 3)
    candidate = b.map("tanh", b.slice(gates, 0, 3 * size, size))
    cell = b.map("add", b.map("mul", forget, cell), b.map("mul", admit, candidate))
    hidden = b.map("mul", emit, b.map("tanh", cell))
    return [weights.projection.apply(b, hidden) if weights.projection else hidden, cell]


class CellKind(NamedTuple):
    gates: int
    biases: int
    states: int
    step: Callable[[Builder, Direction, Value, list[Value]], list[Value]]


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
        state = cell.step(inner, weights, inner.add(Gather(0), fed, trip), state)
        return [*state, state[0]]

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
