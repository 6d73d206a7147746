"""If and Loop. An ONNX subgraph takes no arguments, but reads the tensors around it by name."""

from collections.abc import Sequence

import onnx
from onnx import helper

from weebill.formats.onnx.writer.emitter import Emitter, described, writes
from weebill.formats.onnx.writer.tensors import padded
from weebill.ir import ops
from weebill.ir.graph import Graph, Node, Value


def _inside(e: Emitter, graph: Graph, arguments: Sequence[str]) -> tuple[Emitter, list[str]]:
    """The emitter that holds a subgraph's nodes, and the names of its results."""
    inner = Emitter(e.file, e)
    for x, name in zip(graph.inputs, arguments, strict=True):
        inner.put(x, name)
    inner.write(graph.nodes)
    return inner, [inner.emit("Identity", inner.get(y)) for y in graph.results]


def _described(names: Sequence[str], values: Sequence[Value]) -> list[onnx.ValueInfoProto]:
    return [described(*pair) for pair in zip(names, values, strict=True)]


@writes(ops.If)
def _if(e: Emitter, node: Node, op: ops.If) -> None:
    condition, *arguments = map(e.get, node.inputs)
    branches = {}
    for name, graph in (("then_branch", op.then), ("else_branch", op.otherwise)):
        inner, results = _inside(e, graph, arguments)
        branches[name] = helper.make_graph(inner.nodes, name, [], _described(results, graph.results))
    for y, name in zip(node.outputs, e.emit_many("If", len(node.outputs), condition, **branches), strict=True):
        e.put(y, name)


@writes(ops.Loop)
def _loop(e: Emitter, node: Node, op: ops.Loop) -> None:
    """One more carried value counts the trips."""
    trips, go, *rest = map(e.get, node.inputs)
    trip, going, *carried, made = (e.file.fresh(f"{e.source}/input") for _ in range(op.carried + 3))
    inner, results = _inside(e, op.body, [trip, *carried, *rest[op.carried :]])
    counter, split = op.body.inputs[0], 1 + op.carried
    inputs = _described([trip, going, *carried, made], [counter, node.inputs[1], *op.body.inputs[1:split], counter])
    outputs = _described(results, op.body.results)
    outputs.insert(split, described(inner.emit("Add", made, inner.scalar(1)), counter))
    body = helper.make_graph(inner.nodes, "body", inputs, outputs)

    names = e.emit_many("Loop", len(node.outputs), trips, go, *rest[: op.carried], e.scalar(0), body=body)
    e.put(node.outputs[-1], names.pop(op.carried))
    for index, (y, name) in enumerate(zip(node.outputs[:-1], names, strict=True)):
        e.put(y, name if index < op.carried else padded(e, name, op.capacity, y.rank)[0])
