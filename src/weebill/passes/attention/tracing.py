"""Reads the nodes that build a mask as a formula, and finds its comparisons of a key's index with a bound."""

from collections.abc import Hashable

import numpy as np

from weebill.ir.graph import Dim, dims
from weebill.ir.ops import Cast, Expand, Gather, Iota, Map
from weebill.ir.ops.dtypes import BOOL, INT32, INT64
from weebill.passes.attention.factors import Axis, Labelled, finest, new_axis, size_of, through_windows
from weebill.passes.attention.formulas import (
    TRUE,
    Before,
    Formula,
    Number,
    Position,
    call,
    cast,
    dtype_of,
    factors_of,
    index,
    negated,
    parts,
)
from weebill.passes.attention.lines import MAX_TERM, Line, as_line, is_index
from weebill.passes.axes import long_axes
from weebill.passes.match import Match, made_by
from weebill.passes.rewrite import Rewriter

MAX_DEPTH, MAX_PARTS = 48, 256  # they keep the pass linear; past them, a part of a mask is taken as it is


class Tracer:
    """For the masks of one attention, whose keys lie along `keys`."""

    def __init__(self, b: Rewriter, keys: Axis = ()) -> None:
        self._b, self._keys = b, keys
        self._positions: dict[Axis, Position] = {}
        self._traced: dict[Labelled, Formula] = {}
        self._bounds: dict[Hashable, Labelled] = {}
        self._comparisons: dict[Hashable, Before] = {}

    @property
    def key(self) -> Position:
        return self.position(self._keys)

    def position(self, axis: Axis) -> Position:
        if (axis := finest(axis)) not in self._positions:
            self._positions[axis] = Position(Labelled(self._b.add(Iota(size_of(axis))), (axis,)))
        return self._positions[axis]

    def trace(self, x: Labelled, depth: int = MAX_DEPTH) -> Formula:
        """It stays a tensor unless its formula says more about it."""
        if x not in self._traced:
            formula = self._opened(x, depth - 1) if depth else x
            every = list(parts(formula))
            is_telling = any(isinstance(part, Position) or dtype_of(part) == BOOL for part in every)
            is_smaller = isinstance(formula, Number) or factors_of(formula) < set(x.factors)
            self._traced[x] = formula if (is_telling or is_smaller) and len(every) <= MAX_PARTS else x
        return self._traced[x]

    def _opened(self, x: Labelled, depth: int) -> Formula:
        value, node = x.value, x.value.producer
        if value.data is not None:
            return self._by_values(x, value.data)
        if value.symbolic is not None:
            return cast(index(value.symbolic.item()), value.dtype) if value.symbolic.size == 1 and is_index(x) else x
        if not node:
            return x
        if source := x.before_view() or x.before_slice() or self._before_free_expansion(x):
            return self.trace(source, depth)
        if isinstance(node.op, Iota):
            return self._counting(x, 0, 0)
        if gather := made_by(value, Gather):
            return self._checked_position(x, gather, depth) or x
        if not isinstance(node.op, Map | Cast):
            return x
        operands = [self.trace(x.operand(operand), depth) for operand in node.inputs]
        if isinstance(node.op, Cast):
            return cast(operands[0], node.op.dtype)
        return self._comparison(node.op.function, operands) or call(node.op.function, *operands)

    def _before_free_expansion(self, x: Labelled) -> Labelled | None:
        """A free size may be stretched too. Only that part of the Expand stays."""
        if not (expand := made_by(x.value, Expand)):
            return None
        shape = [1 if size == 1 else full for size, full in zip(expand.x.shape, x.value.shape, strict=True)]
        return x.operand(self._b.expand(self._b.new(expand.x), shape)) if tuple(shape) != x.value.shape else None

    def _checked_position(self, x: Labelled, gather: Match[Gather], depth: int) -> Formula | None:
        """Readers check an index by looking it up in a list of all indices."""
        table, indices = gather.inputs
        if table.rank != 1 or table.dtype != INT64:
            return None
        axis = new_axis(table.shape[0])
        if self.trace(Labelled(table, (axis,)), depth) != (self.position(axis) if axis else index(0)):
            return None
        picked = cast(self.trace(Labelled(indices, x.axes), depth), INT64)
        count = size_of(picked.indices.factors) if isinstance(picked, Position) else 1 if picked == index(0) else None
        return picked if count is not None and dims.bounds(table.shape[0] - count)[0] >= 0 else None

    def _counting(self, x: Labelled, axis: int, first: Dim) -> Formula:
        """For a tensor that counts up from `first` along this axis."""
        factors, start = through_windows(x.axes[axis])
        return cast(Line({self.position(factors): 1} if factors else {}, first + start).formula, x.value.dtype)

    def _by_values(self, x: Labelled, data: np.ndarray) -> Formula:
        """A constant may be one number, a run of indices, or a band with one number inside and one outside."""
        if not data.size:
            return x
        low, high = data.min(), data.max()
        if low == high:
            return Number(low.item(), data.dtype)
        if len(long := long_axes(data.shape)) == 1:
            counts_up = data.dtype in (INT32, INT64) and (np.diff(data.reshape(-1)) == 1).all()
            return self._counting(x, long[0], int(low)) if counts_up else x
        axis = next((i for i in long if through_windows(x.axes[i])[0] == finest(self._keys) != ()), None)
        if axis is None or not ((data == low) | (data == high)).all():
            return x
        # Either number may be the band's. One that needs only an end comes first.
        bands = [(band, a, b) for a, b in ((high, low), (low, high)) if (band := _band(data == a, axis))]
        if not bands:
            return x
        (first, end), inside, outside = min(bands, key=lambda band: bool(band[0][0].any()))
        holds = self._before_constants(x, axis, end) if (end < data.shape[axis]).any() else TRUE
        holds = call("and", holds, negated(self._before_constants(x, axis, first))) if first.any() else holds
        return call("where", holds, Number(inside.item(), data.dtype), Number(outside.item(), data.dtype))

    def _before_constants(self, x: Labelled, axis: int, bounds: np.ndarray) -> Formula:
        axes = tuple(() if other == axis else factors for other, factors in enumerate(x.axes))
        bound = self._bounds.setdefault((bounds.tobytes(), axes), Labelled(self._b.constant(bounds, INT64), axes))
        return self._before(as_line(self.trace(bound)).plus(Line({}, through_windows(x.axes[axis])[1]), -1))

    def _before(self, bound: Line) -> Before:
        identity = frozenset(bound.slopes.items()), bound.offset
        return self._comparisons.setdefault(identity, Before(self.key, bound.formula))

    def _comparison(self, function: str, operands: list[Formula]) -> Formula | None:
        if function not in ("less", "less_equal") or not is_index(operands[0]) or not self._keys:
            return None
        # It holds where this is positive.
        margin = as_line(operands[1]).plus(as_line(operands[0]), -1).plus(Line({}, int(function == "less_equal")))
        if max(map(abs, dims.bounds(margin.offset))) > MAX_TERM:
            return None
        slope = margin.slopes.pop(self.key, 0)
        if slope not in (1, -1) or any(not factors_of(term).isdisjoint(finest(self._keys)) for term in margin.slopes):
            return None
        return self._before(margin) if slope == -1 else negated(self._before(Line({}, 1).plus(margin, -1)))


def _band(inside: np.ndarray, axis: int) -> tuple[np.ndarray, np.ndarray] | None:
    """Where each row's run of True starts and ends, if no row has two."""
    first = inside.argmax(axis, keepdims=True)
    count = inside.sum(axis, keepdims=True)
    end = inside.shape[axis] - np.flip(inside, axis).argmax(axis, keepdims=True)
    return (first, first + count) if ((count == 0) | (end - first == count)).all() else None
