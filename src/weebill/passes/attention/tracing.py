"""Reads the nodes that build a mask as a formula, and finds its comparisons of a key's index with a bound."""

from collections.abc import Hashable

import numpy as np

from weebill.ir.graph import Dim
from weebill.ir.ops import Cast, Expand, Iota, Map
from weebill.ir.ops.dtypes import BOOL, INT32, INT64
from weebill.passes.attention.factors import Axis, Labelled, finest, size_of, through_windows
from weebill.passes.attention.formulas import (
    TRUE,
    Before,
    Call,
    Formula,
    Key,
    Number,
    call,
    cast,
    dtype_of,
    factors_of,
    index,
    negated,
    parts,
)
from weebill.passes.match import made_by
from weebill.passes.rewrite import Rewriter

MAX_DEPTH, MAX_PARTS = 48, 256  # they keep the pass linear; past them, a part of a mask is taken as it is


class Tracer:
    """For the masks of one attention, whose keys lie along `keys`."""

    def __init__(self, b: Rewriter, keys: Axis) -> None:
        self._b, self._keys = b, keys
        self.key = Key(Labelled(b.add(Iota(size_of(keys))), (keys,)))
        self._traced: dict[Labelled, Formula] = {}
        self._bounds: dict[Hashable, Labelled] = {}

    def trace(self, x: Labelled, depth: int = MAX_DEPTH) -> Formula:
        if x not in self._traced:
            formula = self._opened(x, depth - 1) if depth else x
            every = list(parts(formula))
            tells_more = isinstance(formula, Number) or self.key in every or factors_of(formula) < set(x.factors)
            is_from_bool = any(dtype_of(part) == BOOL for part in every)
            self._traced[x] = formula if (tells_more or is_from_bool) and len(every) <= MAX_PARTS else x
        return self._traced[x]

    def _opened(self, x: Labelled, depth: int) -> Formula:
        node = x.value.producer
        if x.value.data is not None:
            return self._by_values(x, x.value.data)
        if not node or x.value.symbolic is not None:
            return x
        if source := x.before_view() or x.before_slice() or self._before_free_expansion(x):
            return self.trace(source, depth)
        if isinstance(node.op, Iota):
            return self._key_plus(x, 0, 0)
        if not isinstance(node.op, Map | Cast):
            return x
        operands = [self.trace(x.operand(operand), depth) for operand in node.inputs]
        if isinstance(node.op, Cast):
            return cast(operands[0], node.op.dtype)
        return self._comparison(node.op.function, operands) or call(node.op.function, *operands)

    def _before_free_expansion(self, x: Labelled) -> Labelled | None:
        """A free size may be stretched too. Only that part of the Expand stays."""
        if not (expand := made_by(x.value, Expand)) or 1 not in expand.x.shape:
            return None
        shape = [1 if size == 1 else full for size, full in zip(expand.x.shape, x.value.shape, strict=True)]
        if tuple(shape) == x.value.shape:
            return None
        return x.operand(self._b.expand(self._b.new(expand.x), shape))

    def _key_axis(self, x: Labelled) -> int | None:
        return next((i for i, axis in enumerate(x.axes) if through_windows(axis)[0] == finest(self._keys)), None)

    def _key_plus(self, x: Labelled, axis: int, first: Dim) -> Formula:
        """For a tensor that counts up from `first` along this axis."""
        if axis != self._key_axis(x):
            return x
        return cast(call("add", self.key, index(first + through_windows(x.axes[axis])[1])), x.value.dtype)

    def _by_values(self, x: Labelled, data: np.ndarray) -> Formula:
        """A constant may be one number, the keys' indices, or a band that has one number inside and one outside."""
        if not data.size:
            return x
        low, high = data.min(), data.max()
        if low == high:
            return Number(low.item(), data.dtype)
        if (axis := self._key_axis(x)) is None:
            return x
        if data.size == data.shape[axis]:
            counts_up = data.dtype in (INT32, INT64) and (np.diff(data.reshape(-1)) == 1).all()
            return self._key_plus(x, axis, int(low)) if counts_up else x
        if not ((data == low) | (data == high)).all():
            return x
        # Either number may be the band's. One that needs only an end comes first.
        bands = [(band, a, b) for a, b in ((high, low), (low, high)) if (band := _band(data == a, axis))]
        if not bands:
            return x
        (first, end), inside, outside = min(bands, key=lambda band: bool(band[0][0].any()))
        holds: Formula = self._before(x, axis, end) if (end < data.shape[axis]).any() else TRUE
        holds = call("and", holds, negated(self._before(x, axis, first))) if first.any() else holds
        return call("where", holds, Number(inside.item(), data.dtype), Number(outside.item(), data.dtype))

    def _before(self, x: Labelled, axis: int, bounds: np.ndarray) -> Before:
        axes = tuple(() if other == axis else factors for other, factors in enumerate(x.axes))
        bound = self._bounds.setdefault((bounds.tobytes(), axes), Labelled(self._b.constant(bounds, INT64), axes))
        return Before(self.key, call("sub", bound, index(through_windows(x.axes[axis])[1])))

    def _comparison(self, function: str, operands: list[Formula]) -> Formula | None:
        if function not in ("less", "less_equal") or dtype_of(operands[0]) not in (INT32, INT64):
            return None
        left, right = map(self._line, operands)
        if not left or not right or abs(left[0] - right[0]) != 1:
            return None
        if left[0] > right[0]:
            return Before(self.key, call("add", call("sub", right[1], left[1]), index(int(function == "less_equal"))))
        return negated(Before(self.key, call("add", call("sub", left[1], right[1]), index(int(function == "less")))))

    def _line(self, formula: Formula) -> tuple[int, Formula] | None:
        """(slope, offset), if it is `slope * key + offset`."""
        if formula == self.key:
            return 1, index(0)
        if factors_of(formula).isdisjoint(finest(self._keys)):
            return 0, cast(formula, INT64)
        if not isinstance(formula, Call) or formula.dtype not in (INT32, INT64):
            return None
        lines = [line for operand in formula.operands if (line := self._line(operand))]
        if len(lines) < len(formula.operands) or formula.function not in ("cast", "neg", "add", "sub"):
            return None
        slopes, offsets = zip(*lines, strict=True)
        if formula.function == "cast":
            return lines[0]
        slope = sum(slopes[:-1]) + (slopes[-1] if formula.function == "add" else -slopes[-1])
        return slope, call(formula.function, *offsets)


def _band(inside: np.ndarray, axis: int) -> tuple[np.ndarray, np.ndarray] | None:
    """Where each row's run of True starts and ends, if no row has two."""
    first = inside.argmax(axis, keepdims=True)
    count = inside.sum(axis, keepdims=True)
    end = inside.shape[axis] - np.flip(inside, axis).argmax(axis, keepdims=True)
    return (first, first + count) if ((count == 0) | (end - first == count)).all() else None
