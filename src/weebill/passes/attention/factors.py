"""Follows axes back through Reshape, Transpose, Expand and Slice, as the letters of an einsum would.

Each axis is labelled with the factors that it is a product of, such as batch times heads.
"""

from __future__ import annotations

import itertools
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from weebill.ir.graph import Dim, Shape, Value, dims
from weebill.ir.ops import Concat, Expand, Reshape, Slice, Transpose
from weebill.ir.ops.movement import inverse, permute, with_size
from weebill.passes.axes import reshape_groups
from weebill.passes.rewrite import Rewriter
from weebill.passes.views import transposed
from weebill.support.limits import MAX_RANK


@dataclass(eq=False)
class Factor:
    size: Dim
    parts: Axis = ()  # once a Reshape has been found to split it
    window: tuple[Axis, Dim] | None = None  # if it is only read through a Slice: the slice's axis, and its start


Axis = tuple[Factor, ...]


def new_axis(size: Dim) -> Axis:
    return () if size == 1 else (Factor(size),)


def finest(axis: Iterable[Factor]) -> Axis:
    return tuple(part for factor in axis for part in (finest(factor.parts) if factor.parts else [factor]))


def through_windows(axis: Axis) -> tuple[Axis, Dim]:
    """The factors that are read of an axis, and the index of their first element."""
    start: Dim = 0
    while len(axis) == 1 and (window := axis[0].window):
        axis, start = window[0], start + window[1]
    return finest(axis), start


def size_of(axis: Iterable[Factor]) -> Dim:
    return dims.product(factor.size for factor in axis)


@dataclass(frozen=True)
class Labelled:
    """A value of the old graph. It is broadcast along any factor that it lacks, and any free axis that is 1."""

    value: Value
    axes: tuple[Axis, ...]

    @property
    def factors(self) -> Axis:
        """In the order of its elements."""
        return tuple(factor for axis in self.axes for factor in through_windows(axis)[0])

    def operand(self, x: Value) -> Labelled:
        """An input of the elementwise node behind this value."""
        return Labelled(x, tuple(() if size == 1 else axis for size, axis in zip(x.shape, self.axes, strict=False)))

    def before_view(self) -> Labelled | None:
        """The input of the Reshape, Transpose or Expand behind it, or of a Concat that only repeats."""
        node = self.value.producer
        if node and isinstance(node.op, Concat) and len(set(node.inputs)) == 1:
            x, axis = node.inputs[0], node.op.axis
            split = _regrouped([self.axes[axis]], [len(node.inputs), x.shape[axis]])
            return Labelled(x, (*self.axes[:axis], split[1], *self.axes[axis + 1 :])) if split else None
        if not node or not isinstance(node.op, Reshape | Transpose | Expand):
            return None
        (x,) = node.inputs
        if isinstance(node.op, Transpose):
            return Labelled(x, permute(self.axes, inverse(node.op.order)))
        if isinstance(node.op, Expand):
            return self.operand(x) if self._stretches_only_ones(x.shape) else None
        axes: list[Axis] = [()] * x.rank
        for group in reshape_groups(x.shape, self.value.shape):
            sizes = [x.shape[axis] for axis in group.before]
            if (regrouped := _regrouped([self.axes[axis] for axis in group.after], sizes)) is None:
                return None
            for axis, factors in zip(group.before, regrouped, strict=True):
                axes[axis] = factors
        return Labelled(x, tuple(axes))

    def before_slice(self) -> Labelled | None:
        node = self.value.producer
        if not node or not isinstance(op := node.op, Slice) or op.step != 1:
            return None
        size = node.inputs[0].shape[op.axis]
        whole = Factor(size, window=(self.axes[op.axis], _unclamped(op.start, size)))
        return Labelled(node.inputs[0], (*self.axes[: op.axis], (whole,), *self.axes[op.axis + 1 :]))

    def _stretches_only_ones(self, before: Shape) -> bool:
        return all(size in (1, full) for size, full in zip(before, self.value.shape, strict=True))


def _unclamped(start: Dim, size: Dim) -> Dim:
    """A slice that has any element starts before the end of its axis."""
    arguments = (x for monomial, _ in dims.terms_of(start) for atom in monomial for x in atom.arguments)
    return next((x for x in arguments if dims.minimum(x, size) == start), start)


def _regrouped(axes: list[Axis], sizes: list[Dim]) -> list[Axis] | None:
    """The same factors, in axes of these sizes."""
    if len(axes) == len(sizes) == 1:
        return axes
    waiting = list(finest(factor for axis in axes for factor in axis))
    if any(factor.window for factor in waiting) or 0 in sizes:
        return None
    result = []
    for left in sizes:
        taken = []
        while left != 1:
            if not waiting:
                return None
            factor = waiting.pop(0)
            if (rest := dims.exact_quotient(left, factor.size)) is not None:
                taken.append(factor)
                left = rest
            elif (rest := dims.exact_quotient(factor.size, left)) is not None:
                factor.parts = Factor(left), Factor(rest)
                waiting[:0] = factor.parts
            else:
                return None
        result.append(tuple(taken))
    return None if waiting else result


def can_arrange(*axes: Axis) -> bool:
    return sum(len(finest(axis)) for axis in axes) <= MAX_RANK


def arranged(b: Rewriter, x: Labelled, groups: Sequence[Axis]) -> Value:
    """The new value, with an axis for each group. It has size 1 where `x` has none of the group's factors."""
    y, present = b.new(x.value), x.factors
    sizes: dict[Factor, Dim] = {}
    for index, axis in enumerate(x.axes):
        factors, start = through_windows(axis)
        if factors != finest(axis):
            y = b.slice(y, index, start, size_of(factors))
        elif b.check.may_stretch(y.shape[index], size_of(factors)):
            y = b.expand(y, with_size(y.shape, index, size_of(factors)))
        # A whole axis keeps its own spelling of a size that the graph's conditions make equal.
        sizes |= {factor: y.shape[index] if len(factors) == 1 else factor.size for factor in factors}
    groups = [finest(group) if set(finest(group)) & set(present) else () for group in groups]
    runs = [run for group in groups for run in _runs(group, present)]
    lengths = {run: dims.product(sizes.get(factor, factor.size) for factor in run) for run in runs}
    wanted = [run for run in runs if run[0] in present]
    held = sorted(wanted, key=lambda run: present.index(run[0]))
    if held != wanted:
        y = transposed(b, b.reshape(y, [lengths[run] for run in held]), list(map(held.index, wanted)))
    if wanted != runs:
        y = b.expand(b.reshape(y, [lengths[run] if run in held else 1 for run in runs]), list(lengths.values()))
    return b.reshape(y, [dims.product(sizes.get(factor, factor.size) for factor in group) for group in groups])


def _runs(group: Axis, present: Axis) -> list[Axis]:
    """The group, cut wherever a tensor with the `present` factors does not have the next one next."""
    following = dict(itertools.pairwise(present))
    runs: list[Axis] = []
    for last, factor in zip((None, *group), group, strict=False):
        joins = last and (following.get(last) is factor or (last not in present and factor not in present))
        runs.append((*runs.pop(), factor) if joins else (factor,))
    return runs


def takes_copy(factors: Axis, groups: Sequence[Axis]) -> bool:
    """Whether a dense tensor has no view with an axis for each group."""
    return any(len(_runs(group, factors)) > 1 for group in groups)
