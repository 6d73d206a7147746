"""Splits a bias into a range of keys for each row, a bias inside the range, and one outside it.

The formula's only parts that vary with both the row and the key are comparisons. Putting true and false in their
place leaves the two biases, and its truth table says how the comparisons' bounds combine.
"""

import functools
import itertools
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from weebill.ir.ops.dtypes import BOOL, INT32, limits
from weebill.passes.attention.factors import Axis, Labelled
from weebill.passes.attention.formulas import (
    FALSE,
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
    parts,
    substituted,
)

MAX_COMPARISONS = 5
NO_END = index(int(limits(INT32)[1]))

Truths = tuple[bool, ...]


class Ranged(NamedTuple):
    """The masking inputs of Attention, in their order."""

    visible: Formula
    first: Formula
    end: Formula
    hidden: Formula


def as_ranges(bias: Formula, key: Position, rows: Axis) -> Ranged | None:
    keys = key.indices.factors

    def is_quadratic(formula: Formula) -> bool:
        return not factors_of(formula).isdisjoint(rows) and not factors_of(formula).isdisjoint(keys)

    def row_flag_as_range(part: Formula) -> Formula | None:
        """A row that is padding sees no key."""
        factors = factors_of(part)
        if dtype_of(part) != BOOL or factors.isdisjoint(rows) or not factors.isdisjoint(keys):
            return None
        return Before(key, call("where", part, NO_END, index(0)))

    plain = _split(bias)
    if not is_quadratic(plain.visible if plain else bias):
        return plain
    flagged = _split(substituted(bias, row_flag_as_range))
    return flagged if flagged and not is_quadratic(flagged.visible) else plain


def _split(bias: Formula) -> Ranged | None:
    comparisons = list(dict.fromkeys(part for part in parts(bias) if isinstance(part, Before)))
    if not 0 < len(comparisons) <= MAX_COMPARISONS:
        return None
    table: dict[Truths, Formula] = {}
    for truths in itertools.product((False, True), repeat=len(comparisons)):
        known: dict[Formula, Formula] = {
            x: TRUE if truth else FALSE for x, truth in zip(comparisons, truths, strict=True)
        }
        table[truths] = substituted(bias, known.get)
    if len(biases := list(dict.fromkeys(table.values()))) != 2:
        return None
    hidden, visible = sorted(biases, key=_at_best)
    seen = {truths for truths, formula in table.items() if formula == visible}
    # A comparison gives an end if its holding never hides a key. Any other must give a start.
    everyone = range(len(comparisons))
    ends = [i for i in everyone if all((*truths[:i], True, *truths[i + 1 :]) in seen for truths in seen)]
    starts = [i for i in everyone if i not in ends]
    before = _least({frozenset(i for i in ends if truths[i]) for truths in seen})
    past = _least({frozenset(i for i in starts if not truths[i]) for truths in seen})
    for truths in table:
        is_before = any(all(truths[i] for i in way) for way in before)
        is_past = any(not any(truths[i] for i in way) for way in past)
        if (is_before and is_past) != (truths in seen):
            return None
    bounds = [comparison.bound for comparison in comparisons]
    first = _combined("min", [_combined("max", [bounds[i] for i in way] or [index(0)]) for way in past])
    end = _combined("max", [_combined("min", [bounds[i] for i in way] or [NO_END]) for way in before])
    return Ranged(visible, _narrowed(first), _narrowed(end), hidden)


def _at_best(bias: Formula) -> float:
    """A guess at its largest value. Only speed depends on it."""

    def with_tensors_of(number: int) -> float:
        result = substituted(
            bias, lambda x: cast(index(number), dtype_of(x)) if isinstance(x, Labelled | Position) else None
        )
        return result.value if isinstance(result, Number) and isinstance(result.value, float) else 0.0

    return max(map(with_tensors_of, (0, 1)))


def _least(sets: set[frozenset[int]]) -> Iterable[list[int]]:
    return sorted(sorted(one) for one in sets if not any(other < one for other in sets))


def _combined(function: str, operands: Sequence[Formula]) -> Formula:
    return functools.reduce(functools.partial(call, function), operands)


def _narrowed(bound: Formula) -> Formula:
    return cast(call("min", call("max", bound, index(0)), NO_END), INT32)
