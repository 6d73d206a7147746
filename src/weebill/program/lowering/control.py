"""Lowers If and Loop to Blocks in the one list of operations, and calls of the application's functions."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace

import numpy as np

from weebill.ir import ops
from weebill.ir.functions import Opcode
from weebill.ir.graph import Graph, Node, dims
from weebill.ir.ops.dtypes import BOOL, INT64
from weebill.program import operations
from weebill.program.fields import MAX_LIST
from weebill.program.lowering.context import Lowering, lowers
from weebill.program.lowering.elementwise_program import encode
from weebill.program.operations import Block, ElementwiseProgram, Operation
from weebill.program.tables import Place
from weebill.program.views import Buffer, View, simplified
from weebill.support.errors import UnsupportedError
from weebill.support.limits import MAX_NESTING

_RESULT = MAX_LIST  # the first temporary of an elementwise program


def _step(opcode: Opcode, *slots: int, constant: int = 0) -> tuple[int, ...]:
    return encode(opcode, _RESULT, slots, (constant,), INT64)


_NEGATED = _step(Opcode.FILL) + _step(Opcode.EQUAL, 0, _RESULT)
_INCREMENTED = _step(Opcode.FILL, constant=1) + _step(Opcode.ADD, 0, _RESULT)


def _may_start(trips_ahead: int) -> tuple[int, ...]:
    """From (trip, trips, go): `trip + trips_ahead < trips and go`."""
    trip = _step(Opcode.FILL, constant=trips_ahead) + _step(Opcode.ADD, 0, _RESULT)
    return trip + _step(Opcode.LESS, _RESULT, 1) + _step(Opcode.WHERE, _RESULT, 2, _RESULT)


def _compute(lowering: Lowering, target: View, code: tuple[int, ...], *operands: View) -> View:
    output, *inputs = simplified(target, *operands)
    program = ElementwiseProgram(integer=True, code=code, operands=tuple(inputs))
    lowering.emit(operations.Elementwise(output=output, program=program))
    return target


@contextmanager
def _block(lowering: Lowering, condition: View, repeats: bool = False) -> Iterator[Lowering]:
    """Gives what to emit the block's operations with."""
    body = Lowering(Graph(), lowering.options, [])
    body.sources = lowering.sources
    yield body
    if _nesting(body.operations) >= MAX_NESTING:
        raise UnsupportedError(f"control flow is nested more than {MAX_NESTING} deep")
    lowering.emit(Block(condition=condition, length=len(body.operations), repeats=repeats))
    lowering.operations += body.operations


def _nesting(body: list[Operation]) -> int:
    blocks = [(index, index + op.length) for index, op in enumerate(body) if isinstance(op, Block)]
    return max((sum(first <= index <= last for first, last in blocks) for index, _ in blocks), default=0)


def _call(lowering: Lowering, graph: Graph, arguments: Sequence[View], targets: Sequence[View] = ()) -> list[View]:
    """Results whose `targets` are state are computed there if they can be."""
    homes = {y: view for y, view in zip(graph.results, targets, strict=False) if view.buffer.place == Place.STATE}
    inner = Lowering(graph, lowering.options, lowering.operations, homes)
    inner.views.update((x, view.broadcast(x.shape)) for x, view in zip(graph.inputs, arguments, strict=True))
    inner.run()
    return [inner.view(y) for y in graph.results]


def _zeros(lowering: Lowering, dtype: np.dtype, shape: Sequence[dims.Dim]) -> View:
    view = View.new(dtype, shape)
    lowering.copy(view, View.of(np.zeros((), dtype)))
    return view


@lowers(ops.If)
def _if(lowering: Lowering, node: Node, op: ops.If) -> list[View]:
    condition, *arguments = map(lowering.view, node.inputs)
    opposite = _compute(lowering, View.new(BOOL, ()), _NEGATED, condition)
    homes = (lowering.homes.get(y) for y in node.outputs)
    results = [
        home if home and home.buffer.place == Place.STATE else View.new(*y.type)
        for y, home in zip(node.outputs, homes, strict=True)
    ]
    for taken, graph in ((condition, op.then), (opposite, op.otherwise)):
        with _block(lowering, taken) as branch:
            branch.assign(results, _call(branch, graph, arguments, results))
    return results


@lowers(ops.Loop)
def _loop(lowering: Lowering, node: Node, op: ops.Loop) -> list[View]:
    """Whatever passes from trip to trip is first written before the block, which keeps it alive all through."""
    trips, go, *rest = map(lowering.view, node.inputs)
    carried = [View.new(*y.type) for y in node.outputs[: op.carried]]
    lowering.assign(carried, rest[: op.carried])
    stacked = [_zeros(lowering, *y.type) for y in node.outputs[op.carried : -1]]
    trip = _zeros(lowering, INT64, ())
    running = _compute(lowering, View.new(BOOL, ()), _may_start(0), trip, trips, go)
    with _block(lowering, running, repeats=True) as body:
        go, *results = _call(body, op.body, [trip, *carried, *rest[op.carried :]])
        for stack, item in zip(stacked, results[op.carried :], strict=True):
            width = dims.product(item.shape)
            updates, output = body.shaped(item, 1, width), stack.as_shape(op.capacity, width)
            if width != 0:
                body.emit(operations.Scatter(indices=trip.as_shape(1), updates=updates, output=output))
        only_counts = op.body.results[0].scalar == 1
        if not only_counts:
            _compute(body, running, _may_start(1), trip, trips, go)
        body.assign(carried, results[: op.carried])
        _update_in_place(body.operations, carried)
        _compute(body, trip, _INCREMENTED, trip)
        if only_counts:
            _compute(body, running, _step(Opcode.LESS, 0, 1), trip, trips)
    return [*carried, *stacked, trip]


def _update_in_place(body: list[Operation], carried: list[View]) -> None:
    """Computes a carried value over its old one, and drops the copy, where nothing needs the old one any more."""
    buffers = {view.buffer for view in carried}
    for whole in (simplified(view)[0] for view in carried):
        at = next((i for i, op in enumerate(body) if isinstance(op, operations.Copy) and op.output == whole), None)
        if at is None or not isinstance(copy := body[at], operations.Copy):
            continue
        new, old, others = copy.input.buffer, whole.buffer, body[:at] + body[at + 1 :]
        if new in buffers or new.size != old.size or replace(copy.input, buffer=old) != whole:
            continue
        writes = [i for i, op in enumerate(others) if any(view.buffer is new and out for view, out in op.tensors())]
        if not writes or any(view.buffer is old for op in others[writes[0] + 1 :] for view, _ in op.tensors()):
            continue
        if _may_overwrite(others[writes[0]], old):
            body[:] = others
            for operation in body:
                _move(operation, new, old)


def _may_overwrite(operation: Operation, buffer: Buffer) -> bool:
    """An elementwise program reads each element just before it writes the same one."""
    read = {view for view, _ in operation.tensors() if view.buffer is buffer}
    if isinstance(operation, operations.Elementwise):
        read.discard(replace(operation.output, buffer=buffer))
    return not read


def _move(operation: Operation, source: Buffer, target: Buffer) -> None:
    operation.replace_tensors(lambda view: replace(view, buffer=target) if view.buffer is source else view)


@lowers(ops.Custom)
def _custom(lowering: Lowering, node: Node, op: ops.Custom) -> list[View]:
    if max(len(node.inputs), len(node.outputs)) > MAX_LIST:
        raise UnsupportedError(f"a custom function has at most {MAX_LIST} inputs and {MAX_LIST} outputs")
    inputs = tuple(view if view.is_dense else lowering.copied(view) for view in map(lowering.view, node.inputs))
    outputs = [View.new(*y.type) for y in node.outputs]
    lowering.emit(operations.Custom(name=op.kind, options=op.options, inputs=inputs, outputs=tuple(outputs)))
    return outputs
