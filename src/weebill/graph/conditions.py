"""What shapes must satisfy. A rule that free dimensions leave undecided is checked when the sizes are known."""

from dataclasses import dataclass

from weebill.errors import Error
from weebill.graph import dims
from weebill.graph.dims import Dim, Expr, Shape


@dataclass(frozen=True)
class Condition:
    """`left == right` if `equal`, else `left >= right`, for the sake of the source node `node`."""

    left: Dim
    right: Dim
    equal: bool
    node: str


class Conditions:
    """Raises an Error for a rule that is false, and collects those that may be."""

    def __init__(self) -> None:
        self.node = ""
        self.undecided: dict[tuple[Dim, bool], Condition] = {}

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

    def broadcast(self, *shapes: Shape) -> Shape:
        """NumPy's rule, except that a free dimension is never taken for a 1 that stretches."""
        rank = max(map(len, shapes))
        result: list[Dim] = [1] * rank
        for shape in shapes:
            for axis, dim in enumerate(shape, rank - len(shape)):
                if dim != 1:
                    result[axis] = dim if result[axis] == 1 else self.same(result[axis], dim, "broadcast sizes")
        return tuple(result)
