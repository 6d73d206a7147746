"""The samples of a model with state are steps, and each sequence of them starts from reset state."""

from collections.abc import Iterable, Iterator, Mapping

import numpy as np

from weebill.ir.graph import Shape, dims

Feed = dict[str, np.ndarray]


class FirstStep(Feed):
    """A feed before which the state is reset."""


def sequence(steps: Iterable[Feed]) -> Iterator[Feed]:
    for index, feed in enumerate(steps):
        yield feed if index else FirstStep(feed)


def in_place_of(feed: Feed, arrays: Mapping[str, np.ndarray]) -> Feed:
    """Other arrays, at the same place in a sequence."""
    return type(feed)(arrays)


def separated(steps: Iterable[Feed]) -> list[list[Feed]]:
    sequences: list[list[Feed]] = []
    for feed in steps:
        if isinstance(feed, FirstStep) or not sequences:
            sequences.append([FirstStep(feed)])
        else:
            sequences[-1].append(feed)
    return sequences


def with_time_axis(array: np.ndarray, shape: Shape) -> np.ndarray | None:
    """[sequences, steps, *shape], from an array that may lack any axis of size 1."""
    if array.ndim == len(shape) + 2:
        sizes = zip(array.shape[2:], shape, strict=True)
        if all(size == wanted or not isinstance(wanted, int) for size, wanted in sizes):
            return array
    for stack in (array[None, None], array[None], array) if dims.is_static(shape) else ():
        if stack.ndim >= 2 and [size for size in stack.shape[2:] if size != 1] == [size for size in shape if size != 1]:
            return stack.reshape(*stack.shape[:2], *map(dims.as_int, shape))
    return None
