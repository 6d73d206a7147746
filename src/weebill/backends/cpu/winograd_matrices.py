"""Winograd's F(tile, 3) in whole numbers: `divisor * y = output @ ((weights @ g) * (input @ d))` in one dimension."""

from dataclasses import dataclass

Matrix = tuple[tuple[int, ...], ...]


@dataclass(frozen=True)
class Transforms:
    input: Matrix
    weights: Matrix
    output: Matrix
    divisor: int


# The points are 0, +-1, +-2 and infinity. For tile 4, the last row of weights gives a factor of 4 to the output's
# last column, so that 8-bit weights fit int16 after the transform.
TRANSFORMS = {
    2: Transforms(
        input=((1, 0, -1, 0), (0, 1, 1, 0), (0, -1, 1, 0), (0, -1, 0, 1)),
        weights=((2, 0, 0), (1, 1, 1), (1, -1, 1), (0, 0, 2)),
        output=((1, 1, 1, 0), (0, 1, -1, 1)),
        divisor=2,
    ),
    4: Transforms(
        input=(
            (4, 0, -5, 0, 1, 0),
            (0, -4, -4, 1, 1, 0),
            (0, 4, -4, -1, 1, 0),
            (0, -2, -1, 2, 1, 0),
            (0, 2, -1, -2, 1, 0),
            (0, 4, 0, -5, 0, 1),
        ),
        weights=((6, 0, 0), (-4, -4, -4), (-4, 4, -4), (1, 2, 4), (1, -2, 4), (0, 0, 6)),
        output=((1, 1, 1, 1, 1, 0), (0, 1, -1, 2, -2, 0), (0, 1, 1, 4, 4, 0), (0, 1, -1, 8, -8, 4)),
        divisor=24,
    ),
}
