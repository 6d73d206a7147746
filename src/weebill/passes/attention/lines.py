"""Integer formulas as sums of terms, a normal form in which two spellings of one bound are equal."""

from collections import defaultdict
from typing import NamedTuple

from weebill.ir.graph import Dim
from weebill.ir.ops.dtypes import INT32, INT64
from weebill.passes.attention.formulas import Call, Formula, Number, Position, call, cast, dtype_of, index

MAX_TERM = 2**63 - 2**33  # so that adding an index to a limit of int64 does not overflow


class Line(NamedTuple):
    """The sum of `offset` and of each term times its slope. No slope is 0."""

    slopes: dict[Formula, Dim]
    offset: Dim = 0

    def plus(self, other: "Line", times: Dim = 1) -> "Line":
        slopes: defaultdict[Formula, Dim] = defaultdict(int, self.slopes)
        for term, slope in other.slopes.items():
            slopes[term] += slope * times
        return Line({term: slope for term, slope in slopes.items() if slope != 0}, self.offset + other.offset * times)

    @property
    def formula(self) -> Formula:
        total: Formula = index(self.offset)
        for term, slope in self.slopes.items():
            number = cast(term, INT64)
            if not isinstance(term, Position):
                number = call("min", call("max", number, index(-MAX_TERM)), index(MAX_TERM))
            total = call("add", call("mul", number, index(slope)), total)
        return total


def as_line(formula: Formula) -> Line:
    if isinstance(formula, Number):
        return Line({}, formula.value)
    whole = Line({formula: 1})
    if not isinstance(formula, Call) or formula.function not in ("cast", "neg", "add", "sub", "mul"):
        return whole
    if formula.function == "cast" and not all(map(is_index, formula.operands)):
        return whole
    first, *others = map(as_line, formula.operands)
    if not others:
        return Line({}).plus(first, -1 if formula.function == "neg" else 1)
    if formula.function != "mul":
        return first.plus(others[0], 1 if formula.function == "add" else -1)
    varying, fixed = (first, others[0]) if first.slopes else (others[0], first)
    return whole if fixed.slopes else Line({}).plus(varying, fixed.offset)


def is_index(formula: Formula) -> bool:
    return dtype_of(formula) in (INT32, INT64)
