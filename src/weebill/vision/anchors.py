"""Reads a detector's head without building it.

A head has a row for each of thousands of anchors, and few of them matter. So each anchor's best score is taken from
as early a tensor as can give it, and the nodes that decode boxes are repeated on the chosen rows alone.
Both give exactly what the whole head would.
"""

from collections.abc import Iterator
from dataclasses import replace
from functools import reduce

import numpy as np

from weebill.formats.terms import positions
from weebill.ir import ops
from weebill.ir.graph import Node, Value, dims
from weebill.ir.ops.builder import Builder
from weebill.ir.ops.movement import with_size
from weebill.vision.extension import Extension

MAX_DEPTH = 64  # nodes; what lies further up is computed whole


def largest(b: Extension, x: Value, start: int, count: int, depth: int = MAX_DEPTH) -> Value:
    """The maximum over a range of the last axis, which stays with size 1."""
    node, last = x.producer if depth else None, x.rank - 1

    def above(source: Value, start: int = start, count: int = count) -> Value:
        return largest(b, source, start, count, depth - 1)

    if node and node.inputs and node.inputs[0].rank:
        op, (source, *others) = node.op, node.inputs
        if _never_falls(node) or (isinstance(op, ops.Transpose) and op.order[last] == last):
            return b.add(op, above(source), *others)
        if isinstance(op, ops.Reshape) and source.shape[-1] == x.shape[-1]:
            return b.reshape(above(source), with_size(x.shape, last, 1))
        if isinstance(op, ops.Slice) and (op.axis, op.step) == (last, 1) and isinstance(op.start, int):
            return above(source, op.start + start)
        if isinstance(op, ops.Concat) and op.axis != last:
            return b.add(op, *map(above, node.inputs))
        if isinstance(op, ops.Concat) and dims.is_static(part.shape[last] for part in node.inputs):
            maxima = [above(*piece) for piece in pieces_of_range(node.inputs, last, start, count)]
            return reduce(lambda best, other: b.map("max", best, other), maxima)
    columns = b.slice(x, last, start, count)
    return columns if count == 1 else b.reduce("max", columns, [last])


def pieces_of_range(parts: list[Value], axis: int, start: int, count: int) -> Iterator[tuple[Value, int, int]]:
    """Each part of a Concat that a range of its result meets, with the start and the count within that part."""
    for part in parts:
        width = dims.as_int(part.shape[axis])
        low, high = max(start, 0), min(start + count, width)
        if low < high:
            yield part, low, high - low
        start -= width


def _never_falls(node: Node) -> bool:
    op, (x, *numbers) = node.op, node.inputs
    if isinstance(op, ops.Quantize | ops.Dequantize):
        return all(number.scalar is not None for number in numbers) and numbers[0].scalar > 0
    if isinstance(op, ops.Table):
        return op.never_falls(x.dtype)
    return (isinstance(op, ops.Cast) and op.dtype.kind == "f") or (isinstance(op, ops.Map) and op.function == "sigmoid")


class AnchorRows:
    """Takes the rows at `index` from tensors whose leading axes, flattened, are the anchors.

    `b` builds a loop's body, and `outer` the graph around it, which gets all that does not depend on `index`.
    """

    def __init__(self, outer: Builder, b: Builder, index: Value) -> None:
        self.outer, self.b, self.index = outer, b, index
        self._taken: dict[tuple[Value, int], Value] = {}
        self._levels: dict[tuple[int, ...], tuple[list[AnchorRows], Value]] = {}

    def of(self, x: Value, lead: int, depth: int = MAX_DEPTH) -> Value:
        """[rows, the axes after the first `lead`]"""
        if (x, lead) not in self._taken:
            redone = self._redo(x.producer, lead, depth - 1) if x.producer and depth else None
            flat = dims.product(x.shape[:lead]), *x.shape[lead:]
            self._taken[x, lead] = redone or self._gathered(self.outer.reshape(x, flat))
        return self._taken[x, lead]

    def _gathered(self, x: Value) -> Value:
        """A constant such as the anchors' places has few different values, and is stored as a byte for each."""
        b = self.b
        if x.data is not None and x.dtype == np.float32:
            bits, codes = np.unique(x.data.view(np.uint32), return_inverse=True)
            if len(bits) <= 256 < x.data.size:
                rows = b.add(ops.Gather(0), self.outer.constant(codes.reshape(x.data.shape), np.uint8), self.index)
                return b.add(ops.Gather(0), self.outer.constant(bits.view(np.float32)), b.cast(rows, np.int32))
        return b.add(ops.Gather(0), x, self.index)

    def _redo(self, node: Node, lead: int, depth: int) -> Value | None:
        b, op, y = self.b, node.op, node.output
        if isinstance(op, ops.Elementwise):
            return b.add(op, *(self._operand(x, y, lead, depth) for x in node.inputs))
        if isinstance(op, ops.Slice | ops.Concat | ops.Softmax | ops.QuantizedSoftmax) and op.axis >= lead:
            return b.add(replace(op, axis=op.axis - lead + 1), *(self.of(x, lead, depth) for x in node.inputs))
        if isinstance(op, ops.Concat) and dims.product(y.shape[: op.axis]) == 1:
            return self._from_levels(node.inputs, lead, depth)
        if isinstance(op, ops.Reshape):
            (x,), anchors = node.inputs, dims.product(y.shape[:lead])
            before = next((n for n in range(1, x.rank + 1) if dims.product(x.shape[:n]) == anchors), None)
            return b.reshape(self.of(x, before, depth), (*self.index.shape, *y.shape[lead:])) if before else None
        if isinstance(op, ops.Transpose) and max(op.order[:lead]) < lead and dims.is_static(y.shape):
            index = self._before_transpose(node.inputs[0], op.order[:lead])
            rows = AnchorRows(self.outer, b, index).of(node.inputs[0], lead, depth)
            return b.transpose(rows, [0, *(axis - lead + 1 for axis in op.order[lead:])])
        # The weighted sum that turns a distribution into a distance, as opposed to a layer of the network.
        if isinstance(op, ops.Conv) and node.inputs[1].rank == 2 and lead < y.rank - 1:
            return b.add(op, self.of(node.inputs[0], lead, depth), *node.inputs[1:])
        return None

    def _operand(self, x: Value, y: Value, lead: int, depth: int) -> Value:
        if dims.product(x.shape[:lead]) == 1:
            return self.outer.reshape(x, (1, *x.shape[lead:])) if x.rank else x
        return self.of(self.outer.expand(x, (*y.shape[:lead], *x.shape[lead:])), lead, depth)

    def _from_levels(self, levels: list[Value], lead: int, depth: int) -> Value | None:
        """Each level gives a row for every index, and those of the level that holds the index are taken."""
        sizes = [dims.product(level.shape[:lead]) for level in levels]
        if not dims.is_static(sizes) or 0 in sizes:
            return None
        counts = tuple(map(dims.as_int, sizes))
        if counts not in self._levels:
            self._levels[counts] = self._split(counts)
        parts, chosen = self._levels[counts]
        rows = [part.of(level, lead, depth) for part, level in zip(parts, levels, strict=True)]
        return self.b.add(ops.Gather(0), self.b.concat(rows, 0), chosen)

    def _split(self, counts: tuple[int, ...]) -> tuple[list["AnchorRows"], Value]:
        """A reader for each level, and each index's place among all the rows that they give."""
        b, index, parts, start = self.b, self.index, [], 0
        chosen, step = (
            positions(b, index.shape[0], dtype=index.dtype).value,
            b.cast(b.size(index.shape[0]), index.dtype),
        )
        for count in counts:
            parts.append(AnchorRows(self.outer, b, b.clip(b.map("sub", index, start), 0, count - 1)))
            if start:
                chosen = b.map("where", b.map("less", index, start), chosen, b.map("add", chosen, step))
            start += count
        return parts, chosen

    def _before_transpose(self, x: Value, order: tuple[int, ...]) -> Value:
        b, terms, step = self.b, [], 1
        for axis in reversed(order):
            size, stride = dims.as_int(x.shape[axis]), dims.as_int(dims.product(x.shape[axis + 1 : len(order)]))
            terms.append(b.map("mul", b.map("mod", b.map("div", self.index, step), size), stride))
            step *= size
        return reduce(lambda total, term: b.map("add", total, term), terms)
