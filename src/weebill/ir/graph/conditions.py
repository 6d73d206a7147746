"""What shapes must satisfy. A rule that free dimensions leave undecided is checked when the sizes are known."""

import functools
from collections.abc import Callable
from dataclasses import dataclass

from weebill.ir.graph import dims
from weebill.ir.graph.dims import Dim, Expr, Shape
from weebill.support.errors import Error

_TELLING_SIZES = (2, 7680)  # one below any clamp, and a multiple of any stride
_MAX_STRETCHED_TEXT = 400  # longer formulas are held to be equal, so that broadcasting cannot grow them without end


@dataclass(frozen=True)
class Condition:
    """`left == right` if `equal`, else `left >= right`, for the sake of the source node `node`."""

    left: Dim
    right: Dim
    equal: bool
    node: str
    broadcasts: tuple[Dim, ...] = ()  # for the message: the two sizes that must be equal, unless one of them is 1


class Conditions:
    """Raises an Error for a rule that is false, and collects those that may be."""

    def __init__(self) -> None:
        self.node = ""
        self.undecided: dict[tuple[Dim, bool], Condition] = {}
        self._parts: dict[Dim, frozenset[Dim]] = {}  # the free sizes that were broadcast to give each of these

    def require(self, holds: object, rule: str) -> None:
        if not holds:
            raise Error(rule)

    def same(self, a: Dim, b: Dim, what: str = "sizes") -> Dim:
        """The simpler of two sizes that must be equal."""
        if a != b:
            low, high = dims.bounds(a - b)
            self.require(low <= 0 <= high, f"{what} must be equal, but are {a} and {b}")
            self.undecided.setdefault((a - b, True), Condition(a, b, True, self.node))
        return min(a, b, key=lambda dim: (isinstance(dim, Expr), len(str(dim))))

    def at_least(self, a: Dim, b: Dim, what: str) -> None:
        low, high = dims.bounds(a - b)
        self.require(high >= 0, f"{what} must be at least {b}, but is {a}")
        if low < 0:
            self.undecided.setdefault((a - b, False), Condition(a, b, False, self.node))

    def restate(self, node: str, left: Dim, right: Dim, equal: bool) -> None:
        """A condition that an earlier reading found."""
        self.node = node
        if equal:
            self.same(left, right, f"for node {node!r}, sizes")
        else:
            self.at_least(left, right, f"for node {node!r}, a size")

    def are_same(self, a: Dim, b: Dim) -> bool:
        """Whether they are equal, or have been required to be."""
        return a == b or (a - b, True) in self.undecided or (b - a, True) in self.undecided

    def same_or_one(self, a: Dim, b: Dim, either: bool = False) -> None:
        """Requires that `a` is `b` or 1. With `either`, `b` may be 1 instead."""
        clash = dims.differs(a, b) * dims.differs(a, 1) * (dims.differs(b, 1) if either else 1)
        if clash != 0 and a not in self._parts.get(b, ()):
            self.undecided.setdefault((clash, True), Condition(clash, 0, True, self.node, (a, b)))

    def may_stretch(self, a: Dim, b: Dim) -> bool:
        """Whether a free size can be 1 beside another size.

        Two formulas of the same sizes that differ only by rounding or clamping, as on a U-Net's skips, are meant to be
        equal. So are a slice's length and the length that was asked for, as where attention cuts its mask to the keys.
        Holding them to that lets their tensors fuse.
        """
        low, high = dims.bounds(a)
        if not isinstance(a, Expr) or not low <= 1 <= high or self.are_same(a, b):
            return False
        if len(str(a)) + len(str(b)) > _MAX_STRETCHED_TEXT:
            return False
        if _is_cut_to(a, b) or _is_cut_to(b, a):
            return False
        if dims.symbols(a) != dims.symbols(b):
            return True
        samples = ({atom.text: size for atom in dims.symbols(a)} for size in _TELLING_SIZES)
        return dims.bounds(b)[1] > 1 and all(dims.substitute(a - b, sample) != 0 for sample in samples)

    def broadcast(self, *shapes: Shape) -> Shape:
        """NumPy's rule. `Builder.stretched` brings the tensors to the result's free sizes."""
        return _by_axis(shapes, self._broadcast_sizes)

    def common_shape(self, *shapes: Shape) -> Shape:
        """The rule of the graph's own operators, where only a fixed 1 stretches."""
        return _by_axis(shapes, lambda a, b: self.same(a, b, "broadcast sizes"))

    def _broadcast_sizes(self, a: Dim, b: Dim) -> Dim:
        parts_of_a, parts_of_b = (self._parts.get(size, frozenset([size])) for size in (a, b))
        if parts_of_a <= parts_of_b or parts_of_b <= parts_of_a:
            return b if parts_of_a <= parts_of_b else a
        stretches = self.may_stretch(a, b), self.may_stretch(b, a)
        if not any(stretches):
            return self.same(a, b, "broadcast sizes")
        if not all(stretches):
            short, full = (a, b) if stretches[0] else (b, a)
            self.same_or_one(short, full)
            return full
        self.same_or_one(a, b, either=True)
        # The largest, unless one is 0. It is built from the parts, so that a chain of sums does not nest.
        parts = sorted(parts_of_a | parts_of_b, key=str)
        result = functools.reduce(dims.maximum, parts) * functools.reduce(dims.minimum, [1, *parts])
        self._parts.setdefault(result, frozenset(parts))
        return result


def _is_cut_to(length: Dim, wanted: Dim, clamps: int = 3) -> bool:
    """Whether it is `wanted` wherever the sliced axis is long enough."""
    if length == wanted or not isinstance(wanted, Expr) or not clamps:
        return length == wanted
    for monomial, coefficient in dims.terms_of(length):
        if len(monomial) == 1 and (clamp := monomial[0]).kind in ("min", "max"):
            rest = length - Expr(((monomial, coefficient),))
            for kept, limit in (clamp.arguments, clamp.arguments[::-1]):
                is_end = limit == 0 if clamp.kind == "max" else dims.bounds(limit)[1] > 1
                if is_end and _is_cut_to(rest + coefficient * kept, wanted, clamps - 1):
                    return True
            return False
    return False


def _by_axis(shapes: tuple[Shape, ...], combine: Callable[[Dim, Dim], Dim]) -> Shape:
    rank = max(map(len, shapes))
    result: list[Dim] = [1] * rank
    for shape in shapes:
        for axis, size in enumerate(shape, rank - len(shape)):
            if size != 1:
                result[axis] = size if result[axis] == 1 else combine(result[axis], size)
    return tuple(result)
