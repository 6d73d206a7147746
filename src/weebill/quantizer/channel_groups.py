"""Finds the channels that can be scaled together without changing what a graph computes.

A factor passes through a ReLU, a pooling, a sum or a concatenation, from the layers that give a channel to those that
read it. So it can follow a whole residual stream.
"""

from collections import defaultdict
from collections.abc import Collection
from dataclasses import dataclass, field

import numpy as np

from weebill.ir import ops
from weebill.ir.graph import Graph, Node, Value, dims
from weebill.ir.ops.dtypes import FLOAT32
from weebill.passes.axes import axis_before_reshape, typical_count
from weebill.quantizer.structure import operands


@dataclass
class ChannelGroup:
    """Tensors that share channels. Each has the index of its channels' factors, of which there are `size`."""

    size: int
    indices: dict[Value, np.ndarray]
    is_fixed: np.ndarray  # by factor: something else than a layer needs the channel as it is
    sources: list[Value] = field(default_factory=list)  # where the factors are applied
    readers: list[Node] = field(default_factory=list)  # the layers that undo them


def channel_groups(graph: Graph, layers: Collection[Node]) -> list[ChannelGroup]:
    """Those that some of the `layers` read."""
    numbers: dict[Value, np.ndarray] = {}
    equal: list[tuple[np.ndarray, np.ndarray]] = []
    fixed, sources, count = list(graph.results), [], 0
    for node in graph.nodes:
        carried = _carried(node)
        if not all(x in numbers for x in carried):
            carried = []
        if node not in layers:
            fixed += [x for index, x in enumerate(node.inputs) if x not in carried or _repeats_factor(node, index)]
        if carried:
            numbers[node.output] = _numbers_after(node, [numbers[x] for x in carried], equal)
            continue
        for y in filter(_has_channels, node.outputs):
            numbers[y] = np.arange(count, count := count + typical_count(y.shape[-1:]))
            sources.append(y)
    factors = _components(count, equal)
    groups = _components(count, [*equal, *((own[1:], own[:-1]) for own in numbers.values())])
    is_fixed = np.zeros(count, bool)
    members: defaultdict[int, list[Value]] = defaultdict(list)
    for x in fixed:
        is_fixed[factors[numbers.get(x, [])]] = True
    for x, own in numbers.items():
        members[groups[own[0]]].append(x)
    found = {}
    for key, values in members.items():
        used = np.unique(np.concatenate([factors[numbers[x]] for x in values]))
        found[key] = ChannelGroup(
            len(used), {x: used.searchsorted(factors[numbers[x]]) for x in values}, is_fixed[used]
        )
    for y in sources:
        found[groups[numbers[y][0]]].sources.append(y)
    for layer in layers:
        if layer.inputs[0] in numbers:
            found[groups[numbers[layer.inputs[0]][0]]].readers.append(layer)
    return [group for group in found.values() if group.readers and not group.is_fixed.all()]


def _has_channels(x: Value) -> bool:
    return x.dtype == FLOAT32 and x.rank > 0 and isinstance(x.shape[-1], int) and x.shape[-1] > 0


def _repeats_factor(node: Node, index: int) -> bool:
    """As in a square."""
    return (
        isinstance(node.op, ops.Map)
        and node.op.function in ("mul", "prelu")
        and node.inputs[index] in node.inputs[:index]
    )


def _carried(node: Node) -> list[Value]:
    """The inputs whose channels' factors the output takes on."""
    op, inputs = node.op, operands(node)
    if not inputs or len(node.outputs) != 1 or not all(map(_has_channels, (inputs[0], node.output))):
        return []
    x, y = inputs[0], node.output
    adds_nothing = all(c.scalar == 0 for c in node.inputs if c.data is not None and c.dtype == FLOAT32)
    if isinstance(op, ops.Concat):
        return inputs if len(inputs) == len(node.inputs) else []
    if isinstance(op, ops.Slice):
        return [x] if op.axis < x.rank - 1 or isinstance(op.start, int) else []
    if isinstance(op, ops.Map) and op.function in ("mul", "prelu"):
        scaled = max(inputs, key=lambda x: typical_count(x.shape)) if op.function == "mul" else node.inputs[0]
        return [scaled] if scaled.shape[-1:] == y.shape[-1:] else []
    if any(x.shape[-1:] != y.shape[-1:] for x in inputs):
        return []
    if isinstance(op, ops.Map):
        return inputs if op.function in ("add", "sub", "max", "min") and adds_nothing else []
    keeps_channels = (
        isinstance(op, ops.MaxPool | ops.AveragePool | ops.Resize)
        or (isinstance(op, ops.Pad) and adds_nothing and len(inputs) == 1 and op.pads[-1] == (0, 0))
        or (isinstance(op, ops.Reduce) and op.function in ("mean", "sum", "max") and x.rank - 1 not in op.axes)
        or (isinstance(op, ops.Transpose) and op.order[-1] == x.rank - 1)
        or (isinstance(op, ops.Reshape) and axis_before_reshape(x.shape, y.shape, y.rank - 1) == x.rank - 1)
    )
    return [x] if keeps_channels else []


def _numbers_after(node: Node, parts: list[np.ndarray], equal: list[tuple[np.ndarray, np.ndarray]]) -> np.ndarray:
    op, y = node.op, node.output
    if isinstance(op, ops.Concat) and op.axis == y.rank - 1:
        return np.concatenate(parts)
    if isinstance(op, ops.Slice) and op.axis == y.rank - 1:
        return parts[0][dims.as_int(op.start) + op.step * np.arange(typical_count(y.shape[-1:]))]
    equal += [(parts[0], other) for other in parts[1:]]
    return parts[0]


def _components(count: int, links: list[tuple[np.ndarray, np.ndarray]]) -> np.ndarray:
    """For each number, the least that it is linked to."""
    least = np.arange(count)
    left, right = (np.concatenate([least[:0], *(link[side] for link in links)]) for side in (0, 1))
    while (least[left] != least[right]).any():
        np.minimum.at(least, np.maximum(least[left], least[right]), np.minimum(least[left], least[right]))
        while (least[least] != least).any():
            least = least[least]
    return least
