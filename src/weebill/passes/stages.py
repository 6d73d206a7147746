"""Cuts a graph into stages that an NPU and the CPU run in turn."""

from collections.abc import Callable, Collection, Iterable

from weebill.ir.graph import Graph, Node, Value


def operator_name(node: Node) -> str:
    return f"{type(node.op).__name__} {getattr(node.op, 'function', '')}".strip()


def stage_numbers(nodes: Iterable[Node], on_cpu: Collection[Node]) -> dict[Node, int]:
    """Each node's earliest stage, which is even for the NPU. That makes as few as the dependencies allow."""
    numbers: dict[Node, int] = {}
    for node in nodes:
        number = max((numbers[x.producer] for x in node.inputs if x.producer in numbers), default=0)
        numbers[node] = number + (number + (node in on_cpu)) % 2
    return numbers


def connected_regions(
    graph: Graph, on_cpu: Collection[Node], links: Callable[[Value], bool]
) -> list[tuple[set[Node], bool]]:
    """The sets of NPU nodes that the chosen tensors connect, each with whether one connects it to the CPU."""
    neighbours: dict[Node, list[Node]] = {node: [] for node in graph.nodes}
    for node in graph.nodes:
        for x in node.inputs:
            if x.producer and x.producer in neighbours and links(x):
                neighbours[node].append(x.producer)
                neighbours[x.producer].append(node)
    regions, seen = [], set(on_cpu)
    for node in graph.nodes:
        region, pending = set(), [node]
        while pending:
            if (member := pending.pop()) not in seen:
                seen.add(member)
                region.add(member)
                pending += neighbours[member]
        regions.append((region, any(other in on_cpu for member in region for other in neighbours[member])))
    return regions
