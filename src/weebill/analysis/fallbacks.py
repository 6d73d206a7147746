"""Finds the places where a quantized model computes in floats."""

from dataclasses import dataclass

from weebill.ir import ops
from weebill.ir.graph import Graph, Node

_CONVERSIONS = (ops.Quantize, ops.Dequantize)
_ON_CODES = (*_CONVERSIONS, ops.Table, ops.QuantizedArithmetic, ops.QuantizedSoftmax)


@dataclass
class FloatFallback:
    """Nodes that hand floats to one another."""

    sources: list[str]
    operators: list[str]


def operator_name(node: Node) -> str:
    return node.op.function if isinstance(node.op, ops.Map) else type(node.op).__name__


def is_quantized(graph: Graph) -> bool:
    return any(
        isinstance(node.op, _ON_CODES)
        or node.op.attributes.get("requantization") is not None
        or (isinstance(node.op, ops.Conv | ops.ConvTranspose | ops.MatMul) and node.inputs[0].dtype.kind != "f")
        for node in graph.walk()
    )


def find_fallbacks(optimized: Graph) -> list[FloatFallback]:
    """Quantizing a float input and dequantizing a float output do not count: the model's interface asks for them."""
    fallbacks = []
    for region in _float_regions(optimized):
        shown = [node for node in region if not node.op.moves_only and not isinstance(node.op, _CONVERSIONS)]
        if not shown and {type(node.op) for node in region}.issuperset(_CONVERSIONS):
            shown = region
        if shown:
            sources = dict.fromkeys(name for node in shown for name in (node.name, *node.absorbed))
            fallbacks.append(FloatFallback(list(sources), list(dict.fromkeys(map(operator_name, shown)))))
    return fallbacks


def _float_regions(graph: Graph) -> list[list[Node]]:
    leaders: dict[Node, Node] = {}

    def leader(node: Node) -> Node:
        while leaders[node] is not node:
            leaders[node] = leaders[leaders[node]]
            node = leaders[node]
        return node

    for node in graph.walk():
        floats = [x for x in (*node.inputs, *node.outputs) if x.dtype.kind == "f" and x.data is None]
        if floats and not node.op.subgraphs:
            leaders[node] = node
            for value in floats:
                if value.producer in leaders:
                    leaders[leader(value.producer)] = node
    regions: dict[Node, list[Node]] = {}
    for node in leaders:
        regions.setdefault(leader(node), []).append(node)
    return list(regions.values())
