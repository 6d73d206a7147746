"""Which of a graph's nodes are needed, and in what order. Files edited by tools are often out of order."""

import graphlib
from collections.abc import Iterable, Sequence

import onnx

from weebill.support.errors import Error


def needed_nodes(nodes: Sequence[onnx.NodeProto], outputs: Iterable[str]) -> list[onnx.NodeProto]:
    """The nodes that the outputs depend on, in the file's order if they can run in it."""
    makers: dict[str, int] = {}
    for index, node in enumerate(nodes):
        check_text([node.name, node.op_type, *node.output, *names_read(node)])
        for name in filter(None, node.output):
            if makers.setdefault(name, index) != index:
                raise Error(f"tensor {name!r} is the output of two nodes")
    sources: dict[int, set[int]] = {}
    pending = [makers[name] for name in outputs if name in makers]
    while pending:
        if (index := pending.pop()) not in sources:
            sources[index] = {makers[name] for name in names_read(nodes[index]) if name in makers}
            pending += sources[index]
    order = sorted(sources)
    if any(source >= index for index in order for source in sources[index]):
        try:
            order = list(graphlib.TopologicalSorter(sources).static_order())
        except graphlib.CycleError as error:
            raise Error(f"node {node_name(nodes[error.args[1][0]])!r} depends on its own output") from error
    return [nodes[index] for index in order]


def check_text(names: Iterable[str | bytes]) -> None:
    """Protobuf gives bytes for a string that is not UTF-8."""
    for name in names:
        if isinstance(name, bytes):
            raise Error(f"the model is damaged: the name {name!r} is not UTF-8")


def node_name(node: onnx.NodeProto) -> str:
    return node.name or next(filter(None, node.output), node.op_type)


def names_read(node: onnx.NodeProto) -> set[str]:
    """The node's inputs, and what its subgraphs take from around it."""
    names = set(node.input)
    for graph in (attribute.g for attribute in node.attribute if attribute.HasField("g")):
        own = {item.name for item in (*graph.input, *graph.initializer)}
        own.update(tensor.values.name for tensor in graph.sparse_initializer)
        own.update(name for inner in graph.node for name in inner.output)
        names |= {item.name for item in graph.output}.union(*map(names_read, graph.node)) - own
    return names
