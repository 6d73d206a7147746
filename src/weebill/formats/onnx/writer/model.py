"""Writes a whole ONNX model: its inputs and outputs, its versions and its metadata."""

from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

import onnx
from onnx import helper

from weebill.formats.onnx.writer.emitter import Emitter, File, described
from weebill.ir.graph import Graph
from weebill.support.errors import UnsupportedError
from weebill.support.files import write_atomically

OLDEST_OPSET = 13  # the first with a scale for each channel; vendors' tools lag behind the newest
MAX_BYTES = 2**31 - 2**20


def write(graph: Graph) -> onnx.ModelProto:
    """Channels-first ONNX in the oldest opset that can hold the graph. It is standard, but for weights in blocks."""
    if graph.states:
        raise UnsupportedError("cannot write a model that keeps state between runs as ONNX")
    emitter = _emitted(graph, OLDEST_OPSET)
    if emitter.file.needed_opset > OLDEST_OPSET:
        emitter = _emitted(graph, emitter.file.needed_opset)
    nodes = _needed(emitter.nodes, graph.outputs)
    used = {name for node in _walk(nodes) for name in node.input}
    initializers = [tensor for tensor in emitter.file.initializers if tensor.name in used]
    if sum(len(tensor.raw_data) for tensor in initializers) > MAX_BYTES:
        raise UnsupportedError("cannot write the model as ONNX: its weights are over the format's limit of 2 GB")
    inputs, outputs = [described(x.name, x) for x in graph.inputs], [described(*y) for y in graph.outputs.items()]
    opsets = [helper.make_opsetid("", emitter.file.opset)]
    model = helper.make_model(
        helper.make_graph(nodes, "main", inputs, outputs, initializers),
        opset_imports=opsets + [helper.make_opsetid(domain, 1) for domain in {n.domain for n in _walk(nodes)} - {""}],
        ir_version=helper.find_min_ir_version_for(opsets),
        producer_name="weebill",
    )
    helper.set_model_props(model, graph.metadata)
    return model


def save(graph: Graph, path: Path) -> None:
    write_atomically(path, write(graph).SerializeToString())


def _emitted(graph: Graph, opset: int) -> Emitter:
    e = Emitter(File(opset, {*graph.outputs, *(x.name for x in graph.inputs)}))
    for x in graph.inputs:
        e.put(x, x.name)
    e.write(graph.nodes)
    tensors = {name: e.emit("Squeeze", e.get(y)) if y.is_squeezed else e.get(y) for name, y in graph.outputs.items()}
    made, renamed = {name for node in e.nodes for name in node.output}, dict[str, str]()
    for name, tensor in tensors.items():
        if tensor in made and tensor not in renamed:
            renamed[tensor] = name
        elif tensor != name:
            e.nodes.append(helper.make_node("Identity", [tensor], [name], e.file.fresh(f"{name}/Identity")))
    for node in _walk(e.nodes):
        for names in (node.input, node.output):
            names[:] = [renamed.get(name, name) for name in names]
    return e


def _walk(nodes: Iterable[onnx.NodeProto]) -> Iterator[onnx.NodeProto]:
    for node in nodes:
        yield node
        for attribute in node.attribute:
            yield from _walk(attribute.g.node)


def _needed(nodes: Sequence[onnx.NodeProto], outputs: Iterable[str]) -> list[onnx.NodeProto]:
    wanted, kept = set(outputs), []
    for node in reversed(nodes):
        if not wanted.isdisjoint(node.output):
            wanted.update(name for inner in _walk([node]) for name in inner.input)
            kept.append(node)
    return kept[::-1]
