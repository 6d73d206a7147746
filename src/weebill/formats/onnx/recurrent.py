"""LSTM, GRU and RNN. The inputs of all steps are projected at once, so a step has only its recurrent product."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import NamedTuple

from weebill.formats.onnx.constants import is_constant, known
from weebill.formats.onnx.elementwise import FORMULAS
from weebill.formats.onnx.indexing import reverse_sequences
from weebill.formats.onnx.linear import dense
from weebill.formats.onnx.quantized import dequantize, quantize_by_range
from weebill.formats.onnx.registry import OnnxNode, converts
from weebill.formats.terms import Term
from weebill.ir.graph import Value, dims
from weebill.ir.ops import subgraphs
from weebill.ir.ops.builder import Builder
from weebill.ir.ops.dtypes import INT64
from weebill.support.errors import UnsupportedError

Activation = Callable[[Term], Term]

# Each activation, with the defaults of the parameters that it takes.
_ACTIVATIONS: dict[str, dict[str, float]] = {
    "Affine": {"alpha": 1, "beta": 0},
    "Elu": {"alpha": 1},
    "HardSigmoid": {"alpha": 0.2, "beta": 0.5},
    "LeakyRelu": {"alpha": 0.01},
    "Relu": {},
    "ScaledTanh": {"alpha": 1, "beta": 1},
    "Sigmoid": {},
    "Softplus": {},
    "Softsign": {},
    "Tanh": {},
    "ThresholdedRelu": {"alpha": 1},
}
_FORMULAS = FORMULAS | {
    "Affine": lambda x, n: x * n.get("alpha") + n.get("beta"),
    "ScaledTanh": lambda x, n: (x * n.get("beta")).map("tanh") * n.get("alpha"),
}


@dataclass
class Direction:
    """One direction of a layer."""

    n: OnnxNode
    hidden: int
    weights: Value  # the recurrent ones
    bias: Value | None  # the part that could not join the inputs' bias
    peepholes: Value | None
    activations: list[Activation]

    def gates(self, x: Term, first: int, count: int = 1, axis: int = -1) -> Term:
        return Term(x.b, x.b.slice(x.value, axis, first * self.hidden, count * self.hidden))

    def product(self, h: Term, first: int, count: int) -> Term:
        weights = self.gates(h.like(self.weights), first, count, axis=0)
        return h.like(dense(h.b, _operand(h.b, self.n, h.value), weights.value, self.bias))

    def activate(self, index: int, x: Term) -> Term:
        limit = self.n.get("clip", None)
        return self.activations[index](x if limit is None else x.clip(-limit, limit))


def _operand(b: Builder, n: OnnxNode, x: Value) -> Value:
    """What a product sees of its input."""
    if not n.get("rounds_inputs", False):
        return x
    codes, scale, zero = quantize_by_range(b, x)
    return dequantize(b, codes, scale, zero)


def _rnn_step(cell: Direction, x: Term, state: list[Term]) -> list[Term]:
    return [cell.activate(0, cell.product(state[0], 0, 1) + x)]


def _gru_step(cell: Direction, x: Term, state: list[Term]) -> list[Term]:
    """The gates are update, reset and candidate."""
    (h,), resets_product = state, cell.n.get("linear_before_reset", 0)
    recurrent = cell.product(h, 0, 3 if resets_product else 2)
    gates = cell.activate(0, cell.gates(recurrent, 0, 2) + cell.gates(x, 0, 2))
    update, reset = cell.gates(gates, 0), cell.gates(gates, 1)
    recalled = reset * cell.gates(recurrent, 2) if resets_product else cell.product(reset * h, 2, 1)
    candidate = cell.activate(1, recalled + cell.gates(x, 2))
    return [(h - candidate) * update + candidate]


def _lstm_step(cell: Direction, x: Term, state: list[Term]) -> list[Term]:
    """The gates are input, output, forget and candidate."""
    h, c = state
    sums = cell.product(h, 0, 4) + x
    if cell.peepholes is None:
        gates = cell.activate(0, cell.gates(sums, 0, 3))

    def gate(index: int, seen: Term) -> Term:
        if cell.peepholes is None:
            return cell.gates(gates, index)
        return cell.activate(0, cell.gates(sums, index) + cell.gates(x.like(cell.peepholes), index) * seen)

    admit = gate(0, c)
    keep = 1 - admit if cell.n.get("input_forget", 0) else gate(2, c)
    c = keep * c + admit * cell.activate(1, cell.gates(sums, 3))
    return [gate(1, c) * cell.activations[2](c), c]


class RecurrentKind(NamedTuple):
    gates: int
    states: int
    activations: tuple[str, ...]
    step: Callable[[Direction, Term, list[Term]], list[Term]]


_LAYERS = {
    "GRU": RecurrentKind(3, 1, ("Sigmoid", "Tanh"), _gru_step),
    "LSTM": RecurrentKind(4, 2, ("Sigmoid", "Tanh", "Tanh"), _lstm_step),
    "RNN": RecurrentKind(1, 1, ("Tanh",), _rnn_step),
}


@converts(*_LAYERS)
def _recurrent(b: Builder, n: OnnxNode) -> list[Value]:
    layer, batch_first = _LAYERS[n.kind], n.get("layout", 0)
    backwards = {"forward": [False], "reverse": [True], "bidirectional": [False, True]}
    directions = backwards[n.choice("direction", backwards)]
    b.check.require(n[0].rank == n[1].rank == n[2].rank == 3, "the input and the weights must have rank 3")
    x, hidden = b.move_axis(n[0], batch_first, 0), dims.as_int(n[2].shape[2])
    expected = (len(directions), layer.gates * n.get("hidden_size", hidden))
    b.check.require(n[1].shape[:2] == n[2].shape[:2] == expected, f"the weights' shapes must start with {expected}")
    activations, count = _activations(n, layer.activations * len(directions)), len(layer.activations)
    zeros = b.expand(b.constant(0, x.dtype), (x.shape[1], hidden))
    lengths, results = _lengths(b, n, x), []
    for index, backward in enumerate(directions):
        input_bias, recurrent_bias = _biases(b, n, index)
        peepholes = b.select(n[7], 0, index) if n.optional(7) else None
        cell = Direction(n, hidden, b.select(n[2], 0, index), recurrent_bias, peepholes, activations[index * count :])
        given = [n.optional(5 + state) for state in range(layer.states)]
        for state in filter(None, given):
            b.check.same(state.shape[1 - batch_first], x.shape[1], "the batches of the input and of a state")
        initial = [b.expand(b.select(state, batch_first, index), zeros.shape) if state else zeros for state in given]
        projected = dense(b, _operand(b, n, x), b.select(n[1], 0, index), input_bias)
        *final, y = _run(b, cell, _ordered(b, projected, lengths, backward), initial, lengths)
        results.append([_ordered(b, y, lengths, backward), *final])
    # The directions' axis comes before the batch's; with the batch first, it comes just before the last.
    stacked = [b.concat([b.with_new_axis(y, -3) for y in parts], -3) for parts in zip(*results, strict=True)]
    return [b.move_axis(y, -2, 0) for y in stacked] if batch_first else stacked


@converts("com.microsoft.DynamicQuantizeLSTM")
def _dynamic_quantize_lstm(b: Builder, n: OnnxNode) -> list[Value]:
    """Its weights are bytes, transposed, with a scale for each direction or for each output of each."""

    def weights(index: int, scale: int) -> Value:
        parameters = [b.reshape(n[each], (n[index].shape[0], 1, -1)) for each in (scale, scale + 1)]
        return b.constant(known(b.move_axis(dequantize(b, n[index], parameters[0], parameters[1]), 1, 2)))

    if not all(is_constant(n[index]) for index in (1, 2, 8, 9, 10, 11)):
        raise UnsupportedError("its weights must be constant: freeze them with --constant (constants=)")
    attributes = {"direction": "forward", **n.attributes, "rounds_inputs": True}
    inputs = [n[0], weights(1, 8), weights(2, 10), *n.inputs[3:8]]
    return _recurrent(b, replace(n, kind="LSTM", inputs=inputs, attributes=attributes))


def _activations(n: OnnxNode, defaults: tuple[str, ...]) -> list[Activation]:
    """The alphas and betas go, in order, to the activations that take one."""
    given = {name: iter(n.get(f"activation_{name}", ())) for name in ("alpha", "beta")}
    spellings = {name.lower(): name for name in _ACTIVATIONS}

    def activation(written: str) -> Activation:
        if (name := spellings.get(written.lower())) is None:
            raise UnsupportedError(f'activation "{written}" (supported: {", ".join(_ACTIVATIONS)})')
        parameters = {key: next(given[key], default) for key, default in _ACTIVATIONS[name].items()}
        call = OnnxNode(name, n.opset, [], parameters, 1, [])
        return lambda x: _FORMULAS[name](x, call) if name in _FORMULAS else x.map(name.lower())

    return [activation(name) for name in n.get("activations", defaults)]


def _biases(b: Builder, n: OnnxNode, direction: int) -> tuple[Value | None, Value | None]:
    if not n.optional(3):
        return None, None
    pair = b.reshape(b.select(n[3], 0, direction), (2, n[1].shape[1]))
    if n.get("linear_before_reset", 0):
        return b.select(pair, 0, 0), b.select(pair, 0, 1)
    return b.reduce("sum", pair, [0], keep=False), None


def _lengths(b: Builder, n: OnnxNode, x: Value) -> Value | None:
    """None if every sequence is known to be full."""
    if not n.optional(4) or (n.decided(4) and set(n.sizes("sequence_lens", 4)) == {x.shape[0]}):
        return None
    return b.cast(n[4], INT64)


def _ordered(b: Builder, x: Value, lengths: Value | None, backward: bool) -> Value:
    if not backward:
        return x
    return reverse_sequences(b, x, lengths) if lengths else b.flip(x, 0)


def _run(b: Builder, cell: Direction, projected: Value, initial: list[Value], lengths: Value | None) -> list[Value]:
    """The last states, and the output of every step."""
    column = lengths and b.reshape(lengths, (-1, 1))

    def advance(x: Term, time: Value, carried: list[Value]) -> list[Value]:
        old = [x.like(state) for state in carried]
        new = _LAYERS[cell.n.kind].step(cell, x, old)
        if not column:
            return [state.value for state in (*new, new[0])]
        running = x.like(time) < column
        return [state.where(running, other).value for state, other in zip((*new, new[0]), (*old, 0), strict=True)]

    def step(inner: Builder, time: Value, carried: list[Value]) -> list[Value]:
        return advance(Term(inner, projected).take(0, Term(inner, time)), time, carried)

    if projected.shape[0] == 1:  # a streaming model needs no loop
        *final, y = advance(Term(b, projected).select(0, 0), b.constant(0, INT64), initial)
        y = b.with_rank(y, 3)
    else:
        *final, y = subgraphs.scan(b, projected.shape[0], initial, step)
    return [*(Term(b, state).where(Term(b, column) > 0, 0).value if column else state for state in final), y]
