"""Compares two graphs in everything but the made-up names of constants."""

import dataclasses

import numpy as np

from weebill.ir.graph import Graph


def assert_same_graph(a, b):
    for left, right in zip(_facts(a), _facts(b), strict=True):
        assert left == right, f"{left} != {right}"


def _facts(graph):
    defined = [*graph.inputs, *(state.current for state in graph.states), *(y for n in graph.nodes for y in n.outputs)]
    places = {value: index for index, value in enumerate(defined)}

    def use(value):
        if value.data is None:
            return places[value]
        return "#" in value.name or value.name, _plain(value.data), value.quantization

    yield from ((value.name, value.type, value.quantization) for value in defined)
    yield from ((n.name, n.absorbed, _plain(n.op), list(map(use, n.inputs))) for n in graph.nodes)
    yield from ((name, use(value)) for name, value in graph.outputs.items())
    yield from ((use(state.next), _plain(state.initial)) for state in graph.states)
    yield graph.conditions, graph.metadata


def _plain(item):
    if isinstance(item, Graph):
        return list(_facts(item))
    if isinstance(item, np.ndarray | np.generic):
        return item.dtype, item.shape, item.tobytes()
    if dataclasses.is_dataclass(item):
        return type(item), [_plain(getattr(item, field.name)) for field in dataclasses.fields(item)]
    return item
