"""Branches and loops, whose graphs become subgraphs."""

from collections.abc import Sequence

import numpy as np

from weebill.backends.tflite import tensors
from weebill.backends.tflite.emitter import Emitter, own_label, writes
from weebill.backends.tflite.tensors import constant, label_of
from weebill.formats.tflite.tensors import TfliteTensor
from weebill.ir import ops
from weebill.ir.graph import Node, Value
from weebill.ir.ops.dtypes import BOOL, INT32, INT64


def _like(x: TfliteTensor) -> TfliteTensor:
    return tensors.tensor(x.name, x.dtype, x.shape, label_of(x))


def _inner(e: Emitter, inputs: Sequence[TfliteTensor]) -> Emitter:
    inner = Emitter(e.file, e.node)
    inner.inputs = list(map(_like, inputs))
    return inner


def _arguments(e: Emitter, values: Sequence[Value], given: Sequence[TfliteTensor]) -> list[TfliteTensor | np.ndarray]:
    """A constant stays one, and each other value takes the next tensor."""
    rest = iter(given)
    return [next(rest) if (data := e.data(x)) is None else data for x in values]


def _subgraph(inner: Emitter, results: Sequence[TfliteTensor], like: Sequence[TfliteTensor]) -> int:
    labelled = [inner.reshape(y, model.shape, label_of(model)) for y, model in zip(results, like, strict=True)]
    outputs = inner.own_outputs(labelled)
    return inner.file.add(inner.inputs, inner.operators, outputs)


@writes(ops.If)
def branch(e: Emitter, node: Node, op: ops.If, condition: Value, *values: Value) -> list[TfliteTensor]:
    inputs = [e.get(x) for x in values if e.data(x) is None]
    outputs = [tensors.tensor(y.name, y.dtype, y.shape, own_label(y)) for y in node.outputs]
    indices = {}
    for name, graph in (("Then", op.then), ("Else", op.otherwise)):
        inner = _inner(e, inputs)
        results = inner.write_graph(graph, _arguments(e, values, inner.inputs))
        indices[f"{name}SubgraphIndex"] = _subgraph(inner, results, outputs)
    e.operator("IF", [e.get(condition), *inputs], outputs, **indices)
    return outputs


@writes(ops.Loop)
def loop(e: Emitter, node: Node, op: ops.Loop, trips: Value, go: Value, *values: Value) -> list[TfliteTensor]:
    """WHILE carries the trip, the condition, the limit, the carried values, the stacked ones and the arguments."""
    limit = e.built(e.b.cast(e.b.map("min", trips, 2**31 - 1), INT32))
    stacks = [constant(np.zeros(np.array(y.shape)), y.dtype, own_label(y)) for y in node.outputs[op.carried : -1]]
    arguments = [e.get(x) for x in values[op.carried :] if e.data(x) is None]
    inputs = [constant(0), e.get(go), limit, *map(e.get, values[: op.carried]), *stacks, *arguments]
    first_stack, first_argument = 3 + op.carried, len(inputs) - len(arguments)

    test = _inner(e, inputs)
    goes_on = test.emit("LOGICAL_AND", [test.emit("LESS", test.inputs[0:3:2], dtype=BOOL), test.inputs[1]])
    test_index = _subgraph(test, [goes_on], [goes_on])

    body = _inner(e, inputs)
    trip, passed = body.inputs[0], body.inputs[first_argument:]
    given = [body.cast(trip, INT64), *body.inputs[3:first_stack], *_arguments(e, values[op.carried :], passed)]
    again, *results = body.write_graph(op.body, given)
    grown = []
    for stack, row in zip(body.inputs[first_stack:first_argument], results[op.carried :], strict=True):
        start = body.emit("MUL", [constant([1] + [0] * len(row.shape)), trip])
        grown.append(
            body.emit("DYNAMIC_UPDATE_SLICE", [stack, body.reshape(row, (1, *row.shape), label_of(stack)), start])
        )
    next_trip = body.emit("ADD", [trip, constant(1)])
    changed = [next_trip, again, *results[: op.carried], *grown]
    models = [*inputs[:2], *inputs[3:first_argument]]
    labelled = [body.reshape(y, model.shape, label_of(model)) for y, model in zip(changed, models, strict=True)]
    next_trip, again, *rest = body.own_outputs(labelled)
    body_index = e.file.add(body.inputs, body.operators, [next_trip, again, body.inputs[2], *rest, *passed])

    outputs = list(map(_like, inputs))
    e.operator("WHILE", inputs, outputs, CondSubgraphIndex=test_index, BodySubgraphIndex=body_index)
    return [*outputs[3:first_argument], e.cast(outputs[0], INT64)]
