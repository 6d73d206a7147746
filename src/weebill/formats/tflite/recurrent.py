"""Running a cell along time; plain recurrent layers; SVDF."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

from weebill.formats.terms import Term
from weebill.formats.tflite.layers import centred_weights
from weebill.formats.tflite.operation import OperatorCall, converts
from weebill.formats.tflite.quantization import activated, narrowed, real, requantization
from weebill.ir.graph import Value
from weebill.ir.ops import Conv, Gather, subgraphs
from weebill.ir.ops.builder import Builder
from weebill.ir.ops.dtypes import FLOAT32, INT32
from weebill.support.errors import UnsupportedError


class Cell(NamedTuple):
    """`project` does the input's share for all steps at once. `step` maps one step of that, and the states, to the
    new states, of which the first is the output. `states` are the operator's inputs that hold them."""

    project: Callable[[Term], Term]
    step: Callable[[Term, list[Term]], list[Term]]
    states: Sequence[int]


def dense(x: Term, weights: Value, bias: Value | None = None, layer: Conv | None = None) -> Term:
    b = x.b
    bias = bias or b.expand(b.constant(0, FLOAT32 if weights.dtype == FLOAT32 else INT32), weights.shape[:1])
    return Term(b, b.add(layer or Conv(), x.value, weights, bias))


def _keep(op: OperatorCall, index: int, value: Value) -> None:
    if op.tensor(index).is_variable:
        op.scope.assign(op.tensor(index), value)


def along_time(op: OperatorCall, cell: Cell, backward: bool = False) -> Value:
    """Runs a cell over the first input. An input of rank 2 is one step."""
    b, x = op.b, op[0]
    b.check.require(x.rank in (2, 3), "its input must have rank 2 or 3")
    time_axis = 0 if x.rank == 2 or op.options["TimeMajor"] else 1
    projected = b.with_rank(cell.project(op.term(0)).value, 3)
    length, batch = projected.shape[time_axis], projected.shape[1 - time_axis]
    initial = [
        b.reshape(op[index], (op[index].shape[0] if op[index].rank == 2 else batch, -1)) for index in cell.states
    ]
    batch = b.check.same(batch, initial[0].shape[0], "the input's batch and the state's")

    def step(inner: Builder, now: Value, states: list[Value]) -> list[Value]:
        current = Term(inner, now).reshape([batch, projected.shape[2]])
        updated = [y.value for y in cell.step(current, [Term(inner, state) for state in states])]
        return [*updated, updated[0]]

    def in_order(y: Value) -> Value:
        return b.flip(y, 0) if backward else y

    if length == 1:
        *final, outputs = step(b, projected, initial)
    else:
        steps = in_order(b.move_axis(projected, time_axis, 0))
        *final, outputs = subgraphs.scan(
            b, length, initial, lambda inner, trip, states: step(inner, inner.add(Gather(0), steps, trip), states)
        )
        outputs = b.move_axis(in_order(outputs), 0, time_axis)
    for index, value in zip(cell.states, final, strict=True):
        _keep(op, index, value)
    return b.reshape(outputs, (*x.shape[:-1], outputs.shape[-1]))


def both_ways(op: OperatorCall, forward: Cell, backward: Cell, auxiliary: int) -> list[Value]:
    if op.has(auxiliary):
        raise UnsupportedError("an auxiliary input")
    outputs = [along_time(op, forward), along_time(op, backward, backward=True)]
    return [op.b.concat(outputs, -1)] if op.options["MergeOutputs"] else outputs


def _rnn_cell(op: OperatorCall, first: int) -> Cell:
    weights, recurrent, bias = (real(op, first + offset).value for offset in range(3))
    return Cell(
        project=lambda x: dense(x, weights, bias),
        step=lambda x, states: [activated(op, x + dense(states[0], recurrent))],
        states=[first + 3],
    )


@converts("RNN", "UNIDIRECTIONAL_SEQUENCE_RNN")
def rnn(op: OperatorCall) -> Value:
    return along_time(op, _rnn_cell(op, 1))


@converts("BIDIRECTIONAL_SEQUENCE_RNN")
def bidirectional_rnn(op: OperatorCall) -> list[Value]:
    return both_ways(op, _rnn_cell(op, 1), _rnn_cell(op, 5), auxiliary=9)


@converts("SVDF")
def svdf(op: OperatorCall) -> Term:
    """(x, feature weights, time weights, bias, memory): each filter weighs its last few features."""
    b, (filters, length), source, memory = op.b, op[2].shape, op.tensor(0), op.tensor(4)
    if source.is_quantized:
        finish = requantization(source.scale * op.tensor(1).scale / memory.scale, memory)
        layer = Conv(input_zero=source.zero, requantization=finish)
        features = dense(op.term(0), centred_weights(b, op[1], op.tensor(1)), layer=layer)
    else:
        features = dense(op.term(0), real(op, 1).value)
    older = op.term(4).reshape([-1, filters, length]).slice(2, 1, length - 1).value
    batch = older.shape[0]
    window = Term(b, b.concat([older, features.reshape([batch, filters, 1]).value], 2))
    _keep(op, 4, window.value)
    if source.is_quantized:
        weighed = (window.cast(INT32) - memory.zero) * op.term(2).cast(INT32)
    else:
        weighed = window * real(op, 2)
    units = filters // op.options["Rank"]
    total = weighed.reshape([batch, units, -1]).reduce("sum").reshape([batch, units])
    total = total + op[3] if op.has(3) else total
    if not source.is_quantized:
        return activated(op, total)
    # The integer kernels leave the activation to the output's range.
    return narrowed(total.rescaled(memory.scale * op.tensor(2).scale / op.output.scale, reach=2**31), op.output)
