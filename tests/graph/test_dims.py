"""Random symbolic sizes against the same arithmetic on plain integers."""

import math
import operator
import random
from fractions import Fraction

import pytest

from weebill.ir.graph import dims
from weebill.support.errors import Error

H, W = dims.symbol("h"), dims.symbol("w")
COUNT = dims.count("found", 300)
POINTS = [
    {"h": h, "w": w, "found": found}
    for h, w, found in [(1, 1, 0), (2, 7, 1), (3, 3, 300), (32, 5, 17), (223, 640, 2), (dims.MAX_SIZE, 1, 299)]
]
# Each as it is on dimensions, and on numbers.
BINARY = [(f, f) for f in (operator.add, operator.sub, operator.mul)] + [(dims.minimum, min), (dims.maximum, max)]
DIVIDING = [(f, f) for f in (operator.floordiv, operator.floordiv, operator.mod)]
DIVIDING.append((dims.ceil_divide, lambda a, b: (a + b - 1) // b))


def random_dim(rng, depth):
    """A dimension, and its value at each of POINTS."""
    if depth == 0:
        leaf = rng.choice([H, H, W, COUNT, rng.randint(-9, 9), rng.randint(1, 64)])
        return leaf, [point.get(str(leaf), leaf) for point in POINTS]
    a, left = random_dim(rng, depth - 1)
    b, right = random_dim(rng, rng.randrange(depth))
    divides = rng.random() < 0.45
    if divides and (0 in right or rng.random() < 0.7):
        b = rng.choice([2, 2, 3, 4, 6, 32, -2])
        right = [b] * len(POINTS)
    symbolic, plain = rng.choice(DIVIDING if divides else BINARY)
    return symbolic(a, b), list(map(plain, left, right))


def random_dims(seed):
    rng = random.Random(seed)
    return [random_dim(rng, rng.randint(1, 4)) for _ in range(300)]


@pytest.mark.parametrize("seed", range(4))
def test_values_and_bounds(seed):
    for dim, values in random_dims(seed):
        assert [dims.substitute(dim, point) for point in POINTS] == values, dim
        low, high = dims.bounds(dim)
        assert low - abs(low) * 1e-12 <= min(values) and max(values) <= high + abs(high) * 1e-12, dim


def test_substituting_in_steps():
    for dim, values in random_dims(4):
        partial = dims.substitute(dim, {"h": dims.symbol("half") + W})
        assert {atom.text for atom in dims.symbols(partial)} <= {"half", "w", "found"}
        assert dims.substitute(partial, POINTS[3] | {"half": 27}) == values[3], dim


def test_an_exact_quotient_is_found_and_is_exact():
    found = [dim for dim, _ in random_dims(5)]
    for a, b in zip(found[::2], found[1::2], strict=True):
        quotient = dims.exact_quotient(a, b)
        assert quotient is None or quotient * b == a
        assert b == 0 or dims.exact_quotient(a * b, b) == a


def test_scaling_by_a_fraction():
    for (dim, values), scale in zip(random_dims(6), [0.5, 0.7, 1.5, 1 / 3, 2.0] * 60, strict=True):
        ratio = Fraction(scale).limit_denominator(10)
        scaled = dims.floor(dim * dims.fraction(scale))
        assert [dims.substitute(scaled, point) for point in POINTS] == [math.floor(x * ratio) for x in values], dim


@pytest.mark.parametrize(
    ("a", "b"),
    [
        ((H + W) * (H - W), H * H - W * W),
        (H // 2 // 2, H // 4),
        (((H - 1) // 2 + 1 - 1) // 2 + 1, dims.ceil_divide(H, 4)),
        ((4 * H + 2) // 8, H // 2),
        (32 * H * W // (4 * W), 8 * H),
        (dims.minimum(H, W), dims.minimum(W, H)),
        (dims.maximum(H, 0), H),
        (dims.minimum(COUNT, 300), COUNT),
        (H - H, 0),
    ],
)
def test_equal_sizes_have_one_form(a, b):
    assert a == b and hash(a) == hash(b)


def test_a_free_size_where_a_number_is_needed():
    with pytest.raises(Error, match="pin the input's shape"):
        dims.as_int(H + 1)
