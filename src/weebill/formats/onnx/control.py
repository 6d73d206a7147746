"""If, Loop and Scan."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from typing import NamedTuple

from weebill.formats.movement import pad_or_crop
from weebill.formats.onnx.registry import GraphAttribute, OnnxNode, converts
from weebill.formats.onnx.sequences import is_sequence
from weebill.formats.terms import Term
from weebill.ir.graph import Dim, Value, dims
from weebill.ir.ops import subgraphs
from weebill.ir.ops.builder import Builder
from weebill.ir.ops.dtypes import INT64
from weebill.ir.ops.subgraphs import has_inner_size, inner_counts
from weebill.support.errors import Error, LimitError, UnsupportedError
from weebill.support.limits import MAX_UNROLLED_TRIPS, OPEN_LOOP_CAPACITY


class Branch(NamedTuple):
    """A branch of an If, built but not yet closed."""

    b: Builder
    results: list[Value]

    def adopt(self, b: Builder) -> list[Value]:
        b.graph.nodes += self.b.graph.nodes
        return self.results


@converts("If")
def _if(b: Builder, n: OnnxNode) -> list[Value]:
    graphs: list[GraphAttribute] = [n.get("then_branch"), n.get("else_branch")]
    if n[0].scalar is not None:
        return graphs[not n[0].scalar].build(b, [])
    condition = b.reshape(n[0], ())
    sides = _build_sides(b, graphs, condition)
    if condition.symbolic is not None and _squeezes(*sides):
        # PyTorch's squeeze of a free axis. A rank cannot depend on a size, and the author expected that one to be 1.
        b.check.same(condition.symbolic.item(), 1, "its condition and 1")
        return sides[0].adopt(b)
    if any(has_inner_size(*side) for side in sides):
        then, otherwise = (functools.partial(graph.build, arguments=[]) for graph in graphs)
        return subgraphs.branch(b, condition, then, otherwise)
    count, uneven = len(sides[0].results), _even_out(sides)
    results = list(subgraphs.branch(b, condition, sides[0].adopt, sides[1].adopt))
    lengths: dict[int, Dim] = {}
    for output, axis, slot in uneven:
        if slot in lengths:
            results[output] = b.slice(results[output], axis, 0, lengths[slot])
        else:
            results[output] = b.trim(results[output], axis, results[count + slot])
            lengths[slot] = results[output].shape[axis]
    return results[:count]


def _squeezes(then: Branch, otherwise: Branch) -> bool:
    return [y.rank + 1 for y in then.results] == [y.rank for y in otherwise.results]


def _build_sides(b: Builder, graphs: list[GraphAttribute], condition: Value) -> list[Branch]:
    """A branch may be meant for other shapes than these. That is an error only in a run that takes it."""
    sides: list[Branch | None] = []
    source = b.source
    for graph in graphs:
        inner, conditions = Builder(b), dict(b.check.undecided)
        try:
            sides.append(Branch(inner, graph.build(inner, [])))
        except Error as error:
            if isinstance(error, UnsupportedError | LimitError) or None in sides:
                raise
            b.check.undecided, b.source = conditions, source
            sides.append(None)
    valid = next(side for side in sides if side)
    return [side or _failing_side(b, condition, valid) for side in sides]


def _failing_side(b: Builder, condition: Value, like: Branch) -> Branch:
    inner, capacities = Builder(b), inner_counts(like.b)
    out_of_range = Term(inner, condition).cast(INT64) + 1
    failure = out_of_range.like([0]).take(0, out_of_range)
    shapes = [[dims.substitute(size, capacities) for size in y.shape] for y in like.results]
    results = [inner.expand(failure.cast(y.dtype).value, shape) for y, shape in zip(like.results, shapes, strict=True)]
    return Branch(inner, results)


def _even_out(sides: list[Branch]) -> list[tuple[int, int, int]]:
    """Pad the branches' results to common shapes, and append the sizes that differed as more results.

    Gives the output, the axis and the number of the appended size, for each axis that must be trimmed again.
    """
    then, otherwise = sides
    then.b.check.require(len(then.results) == len(otherwise.results), "both branches must give as many outputs")
    capacities = inner_counts(then.b) | inner_counts(otherwise.b)
    slots: dict[tuple[Dim, Dim], int] = {}
    uneven = []
    for output, (first, second) in enumerate(zip(then.results, otherwise.results, strict=True)):
        if first.rank != second.rank or is_sequence(first) or is_sequence(second):
            raise UnsupportedError(
                "branches that give sequences or different ranks: pin the shapes or freeze the inputs that decide it"
            )
        shape = []
        for axis, pair in enumerate(zip(first.shape, second.shape, strict=True)):
            shape.append(dims.maximum(*(dims.substitute(size, capacities) for size in pair)))
            if pair[0] != pair[1]:
                uneven.append((output, axis, slots.setdefault(pair, len(slots))))
        for side, y in zip(sides, (first, second), strict=True):
            pads = [(0, full - size) for full, size in zip(shape, y.shape, strict=True)]
            side.results[output] = side.b.reshape(pad_or_crop(side.b, y, pads), shape)
    for pair in slots:
        for side, size in zip(sides, pair, strict=True):
            side.results.append(side.b.size(size))
    return uneven


class _ChangingShapeError(UnsupportedError):
    pass


def _check_steady(b: Builder, carried: Sequence[Value], results: Sequence[Value]) -> None:
    """A loop's buffers are planned once, so each trip must give the same shapes."""
    b.check.require(len(results) >= len(carried), f"its body must give the {len(carried)} values that it carries")
    counts = inner_counts(b)
    changes = any(is_sequence(y) or any(dims.substitute(size, counts) != size for size in y.shape) for y in results)
    changes = changes or has_inner_size(b, results)
    for x, y in zip(carried, results, strict=False):
        gaps = [dims.bounds_unless_empty(before - after) for before, after in zip(x.shape, y.shape, strict=False)]
        changes = changes or x.rank != y.rank or any(low > 0 or high < 0 for low, high in gaps)
    if changes:
        raise _ChangingShapeError(
            f"shapes that change from trip to trip, unless there are at most {MAX_UNROLLED_TRIPS} "
            "trips and their number is constant"
        )


@converts("Loop")
def _loop(b: Builder, n: OnnxNode) -> list[Value]:
    initial = [n[index] for index in range(2, len(n.inputs))]
    limit = n.sizes("M", 0)[0] if n.optional(0) and n.decided(0) else None
    if isinstance(limit, int) and limit >= dims.MAX_SIZE:  # how exporters write a while loop
        limit = None
    try:
        if any(map(is_sequence, initial)):
            raise _ChangingShapeError(
                f"a sequence, unless it has a constant number of trips, at most {MAX_UNROLLED_TRIPS}"
            )
        return _rolled(b, n, initial, limit)
    except _ChangingShapeError:
        if not isinstance(limit, int) or not 0 < limit <= MAX_UNROLLED_TRIPS:
            raise
        return _unrolled(b, n, initial, limit)


def _rolled(b: Builder, n: OnnxNode, initial: list[Value], limit: Dim | None) -> list[Value]:
    always = b.constant(True)
    conditions = [b.reshape(n.optional(1) or always, ())]

    def body(inner: Builder, trip: Value, carried: list[Value]) -> list[Value]:
        go, *results = n.get("body").build(inner, [trip, always, *carried])
        _check_steady(inner, carried, results)
        conditions.append(inner.reshape(go, ()))
        return [conditions[-1], *results]

    trips = b.reshape(n.optional(0) or b.constant(dims.MAX_SIZE, INT64), ())
    capacity = OPEN_LOOP_CAPACITY if limit is None else dims.maximum(limit, 0)
    *results, made = subgraphs.loop(b, trips, conditions[0], initial, body, capacity)
    if limit is None or not all(condition.scalar for condition in conditions):
        length = None
        for index in range(len(initial), len(results)):
            results[index] = b.slice(results[index], 0, 0, length) if length else b.trim(results[index], 0, made)
            length = results[index].shape[0]
    return results


def _unrolled(b: Builder, n: OnnxNode, carried: list[Value], trips: int) -> list[Value]:
    go, rows = n.optional(1) or b.constant(True), []
    for trip in range(trips):
        if go.scalar is None:
            raise UnsupportedError("shapes that change from trip to trip, with a condition that depends on the data")
        if go.scalar:
            go, *results = n.get("body").build(b, [b.constant(trip, INT64), go, *carried])
            carried = results[: len(carried)]
            rows.append([b.with_rank(y, y.rank + 1) for y in results[len(carried) :]])
    return [*carried, *(b.concat(column, 0) for column in zip(*rows, strict=True))]


@converts("Scan")
def _scan(b: Builder, n: OnnxNode) -> list[Value]:
    if n.opset >= 9:
        return _scan_sequences(b, n, n.all)
    if n.optional(0):
        raise UnsupportedError("sequence_lens (supported: sequences of one length)")
    batched = [n[index] for index in range(1, len(n.inputs))]

    def one_of_batch(inner: Builder, trip: Value, _: list[Value]) -> list[Value]:
        return _scan_sequences(inner, n, [Term(inner, x).take(0, Term(inner, trip)).value for x in batched])

    return subgraphs.scan(b, batched[0].shape[0], [], one_of_batch)


def _scan_sequences(b: Builder, n: OnnxNode, inputs: list[Value]) -> list[Value]:
    count = n.get("num_scan_inputs")
    b.check.require(0 < count <= len(inputs), f"num_scan_inputs must be from 1 to {len(inputs)}")
    initial, sequences = inputs[:-count], inputs[-count:]
    axes = n.get("scan_input_axes", [0] * count)
    backwards = n.get("scan_input_directions", n.get("directions", [0] * count))
    for index, (axis, backward) in enumerate(zip(axes, backwards, strict=True)):
        x = b.move_axis(sequences[index], axis, 0)
        sequences[index] = b.flip(x, 0) if backward else x

    def step(inner: Builder, trip: Value, carried: list[Value]) -> list[Value]:
        items = [Term(inner, x).take(0, Term(inner, trip)).value for x in sequences]
        results = n.get("body").build(inner, [*carried, *items])
        _check_steady(inner, carried, results)
        return results

    results = subgraphs.scan(b, functools.reduce(b.check.same, (x.shape[0] for x in sequences)), initial, step)
    stacked = results[len(initial) :]
    axes, backwards = (n.get(name, [0] * len(stacked)) for name in ("scan_output_axes", "scan_output_directions"))
    for index, (y, axis, backward) in enumerate(zip(stacked, axes, backwards, strict=True), len(initial)):
        results[index] = b.move_axis(b.flip(y, 0) if backward else y, 0, axis)
    return results
