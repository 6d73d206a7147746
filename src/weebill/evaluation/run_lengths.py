"""Masks as COCO's run lengths. Its C code trusts them, so those of a file are checked here first."""

import warnings
from collections.abc import Iterable
from typing import Any

import numpy as np
from pycocotools import mask as rle

RunLengths = dict[str, Any]


def encoded(mask: np.ndarray) -> RunLengths:
    return rle.encode(np.asfortranarray(mask, np.uint8))


def decoded(mask: RunLengths) -> np.ndarray:
    with warnings.catch_warnings(action="ignore", category=DeprecationWarning):  # of its own use of NumPy
        return rle.decode(mask)


def filled(polygons: Iterable[np.ndarray], size: tuple[int, int]) -> RunLengths:
    """Each polygon is x, y, x, y, ... One of fewer than three points covers nothing."""
    kept = [points.tolist() for points in polygons if len(points) >= 6]
    return rle.merge(rle.frPyObjects(kept, *size)) if kept else encoded(np.zeros(size))


def run_lengths_of(stored: Any, size: tuple[int, int]) -> RunLengths:
    """From a file, with its counts as a list or as compressed text. A bad one raises ValueError or TypeError."""
    counts = _expanded(stored["counts"]) if isinstance(stored["counts"], str) else list(map(int, stored["counts"]))
    if tuple(stored["size"]) != size or sum(counts) != size[0] * size[1] or min(counts) < 0:
        raise ValueError(f"its run lengths are not those of a mask of {size[1]}x{size[0]}")
    return rle.frPyObjects({"size": list(size), "counts": counts}, *size)


def _expanded(text: str) -> list[int]:
    """Signed LEB128 with five bits to a letter. From the fourth on, a count is relative to the last but one."""
    counts: list[int] = []
    value = shift = 0
    for letter in text:
        bits = ord(letter) - ord("0")
        value, shift = value | (bits & 0x1F) << shift, shift + 5
        if shift > 40:
            raise ValueError("its run lengths are damaged")
        if not bits & 0x20:
            value -= (bits & 0x10) << (shift - 4)
            counts.append(value + (counts[-2] if len(counts) > 2 else 0))
            value = shift = 0
    return counts
