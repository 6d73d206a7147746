"""Small pieces of graph that several families of layers need."""

from collections.abc import Sequence

import numpy as np

from weebill.formats.terms import Term
from weebill.ir.graph import Value
from weebill.ir.ops.builder import Builder
from weebill.ir.ops.dtypes import INT64
from weebill.support.errors import Error


def at_rank(b: Builder, x: Value, rank: int) -> Value:
    """ncnn reads a missing outer axis as one of size 1."""
    if x.rank > rank:
        raise Error(f"expected an input of rank {rank}, but its shape is {list(x.shape)}")
    return b.with_rank(x, rank)


def channels_last(b: Builder, x: Value) -> Value:
    return b.move_axis(x, 0, -1)


def channels_first(b: Builder, x: Value) -> Value:
    return b.move_axis(x, -1, 0)


def per_channel(b: Builder, vector: Value | np.ndarray, rank: int) -> Value:
    """A vector that broadcasts along the first axis."""
    value = vector if isinstance(vector, Value) else b.constant(vector)
    return b.reshape(value, () if value.scalar is not None else (-1, *[1] * (rank - 1)))


def chunks(b: Builder, x: Value, axis: int, parts: int) -> list[Value]:
    size = x.shape[b.axis(axis, x.rank)] // parts
    return [b.slice(x, axis, index * size, size) for index in range(parts)]


def stack(b: Builder, parts: Sequence[Value], axis: int) -> Value:
    """Along a new axis. The parts broadcast against each other."""
    shape = b.check.broadcast(*(part.shape for part in parts))
    return b.concat([b.with_new_axis(b.expand(part, shape), axis) for part in parts], axis)


def take_clamped(b: Builder, x: Value, axis: int, index: Value) -> Value:
    """At the nearest indices within the axis."""
    return Term(b, x).take(axis, Term(b, index).cast(INT64).clip(0, x.shape[axis] - 1)).value
