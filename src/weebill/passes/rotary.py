"""Rotary position embedding becomes one elementwise step on views, with tables that all layers share.

Exporters write `x * cos + turned * sin`, where `turned` is put together from slices of x, some of them negated.
"""

from typing import NamedTuple

import numpy as np

from weebill.formats.attention import rotated
from weebill.ir.graph import Graph, Node, Value, dims
from weebill.ir.ops import Cast, Concat, Map, MatMul, Reshape, Slice
from weebill.ir.ops.dtypes import FLOAT32
from weebill.passes.attention.factors import Axis, Factor, Labelled, arranged, can_arrange, new_axis
from weebill.passes.match import MAX_DEPTH, made_by, mapped
from weebill.passes.rewrite import Rewriter, rewrite
from weebill.support.limits import MAX_RANK

MAX_WIDTH = 4096  # of a head, or of all heads if they are one axis
MAX_PARTS = 4


class Columns(NamedTuple):
    """A value's last axes hold these columns of `source`, counted from 1 and negative if they are negated."""

    source: Value
    numbers: np.ndarray


def fuse_rotary_positions(graph: Graph) -> Graph:
    return rewrite(graph, [_rotation])


def _rotation(b: Rewriter, node: Node, op: Map, *inputs: Value) -> Value | None:
    y = node.output
    if op.function != "add" or y.dtype != FLOAT32 or not 0 < y.rank < MAX_RANK:
        return None
    products = [product.inputs for x in node.inputs if (product := mapped(x, "mul")) and x.shape == y.shape]
    width = y.shape[-1]
    if len(products) < 2 or not isinstance(width, int) or width % 2 or not 0 < width <= MAX_WIDTH:
        return None
    for straight, crossed in (products, products[::-1]):
        for x, cos in (straight, straight[::-1]):
            for turned, sin in (crossed, crossed[::-1]):
                if (flip := made_by(turned, Slice)) and (flip.x, flip.op.step, flip.op.count) == (x, -1, 2):
                    return _with_new_tables(b, y, (x, cos), (turned, sin))
                if x.shape == turned.shape == y.shape and (pairing := _pairing(x, turned)):
                    return _rebuilt(b, y, x, cos, sin, *pairing)
    return None


def _with_new_tables(b: Rewriter, y: Value, *products: tuple[Value, Value]) -> Value:
    """For a rotation that a reader has built from views already."""
    whole = Labelled(y, tuple(map(new_axis, y.shape)))
    terms = (b.map("mul", b.new(x), _table(b, whole.operand(table), whole.axes, MAX_DEPTH)) for x, table in products)
    return b.map("add", *terms)


def _pairing(x: Value, turned: Value) -> tuple[bool, np.ndarray] | None:
    """Whether the partners are neighbours rather than half a row apart, and the sign of each."""
    plain, moved = (_columns(value, x.shape[:-1], MAX_DEPTH) for value in (x, turned))
    if plain.source is not moved.source:
        return None
    for interleaved, shape in ((False, (2, -1)), (True, (-1, 2))):
        signs = moved.numbers.reshape(shape) / np.flip(plain.numbers.reshape(shape), int(interleaved))
        if (abs(signs) == 1).all():
            return interleaved, signs
    return None


def _columns(value: Value, rows: dims.Shape, depth: int) -> Columns:
    node, first = value.producer, len(rows)
    shape = list(map(dims.as_int, value.shape[first:]))
    itself = Columns(value, np.arange(1, np.prod(shape, dtype=int) + 1).reshape(shape))
    if not node or not depth or not (isinstance(node.op, Reshape | Slice | Concat) or mapped(value, "neg")):
        return itself
    if len(node.inputs) > MAX_PARTS or (node.op.free_dims and not isinstance(node.op, Reshape)):
        return itself
    for x in node.inputs:
        if x.shape[:first] != rows or dims.bounds(dims.product(x.shape[first:]))[1] > MAX_WIDTH:
            return itself
        if not dims.is_static(x.shape[first:]):
            return itself
    sources, numbers = zip(*(_columns(x, rows, depth - 1) for x in node.inputs), strict=True)
    if len(set(sources)) > 1 or (isinstance(node.op, Slice | Concat) and node.op.axis < first):
        return itself
    if isinstance(node.op, Reshape):
        return Columns(sources[0], numbers[0].reshape(shape))
    moved = node.op.evaluate(*(part.reshape((1,) * first + part.shape) for part in numbers))
    return Columns(sources[0], moved.reshape(shape))


def _rebuilt(b: Rewriter, y: Value, x: Value, cos: Value, sin: Value, interleaved: bool, signs: np.ndarray) -> Value:
    pair = tuple(Factor(size) for size in signs.shape)
    leading = tuple(map(new_axis, y.shape[:-1]))
    whole = Labelled(y, (*leading, tuple(factor for factor in pair if factor.size != 1)))
    axes = (*leading, *((factor,) for factor in pair))
    cosines, sines = (_table(b, whole.operand(table), axes, MAX_DEPTH) for table in (cos, sin))
    return rotated(b, b.new(x), cosines, b.map("mul", sines, signs), interleaved)


def _table(b: Rewriter, x: Labelled, axes: tuple[Axis, ...], depth: int) -> Value:
    """Computed again in this order of axes, and only once for both partners where they share an angle."""
    node = x.value.producer
    if not node or not depth:
        return arranged(b, x, axes)
    if (source := x.before_view()) and can_arrange(*axes):
        return _table(b, source, axes, depth - 1)
    is_outer_product = isinstance(node.op, MatMul) and node.inputs[0].shape[-1] == 1 and x.value.dtype == FLOAT32
    if not is_outer_product and not mapped(x.value, "cos", "sin", "mul") and not isinstance(node.op, Cast):
        return arranged(b, x, axes)
    operands = (_table(b, x.operand(operand), axes, depth - 1) for operand in node.inputs)
    return b.redo(node, Map("mul") if is_outer_product else node.op, *operands)
