"""What the NPU's instructions do to memory."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.lib.stride_tricks import as_strided

from weebill.backends.npu import lanes
from weebill.backends.npu.isa import DTYPES, Argument, Axis, LaneStep, MatMul, MemoryView, Move, Space, Vector


class Memory:
    def __init__(self, sizes: Mapping[Space, int]) -> None:
        self.spaces = {space: np.zeros(size, np.uint8) for space, size in sizes.items()}

    def __getitem__(self, view: MemoryView) -> np.ndarray:
        return np.ndarray(view.shape, DTYPES[view.element], self.spaces[view.space].data, view.address, view.strides)

    def __setitem__(self, view: MemoryView, values: Any) -> None:
        np.copyto(self[view], values, "unsafe")


def _windows(x: np.ndarray, window: tuple[Axis, ...], counts: tuple[int, ...], fill: int) -> np.ndarray:
    """[pixels, taps, channels]"""
    spans = [axis.positions(count) for axis, count in zip(window, counts, strict=True)]
    padded = np.full((*map(len, spans), x.shape[-1]), np.array(fill).astype(x.dtype))
    inside = x[tuple(slice(max(span.start, 0), max(span.stop, 0)) for span in spans)]
    corner = [max(-span.start, 0) for span in spans]
    padded[tuple(slice(at, at + size) for at, size in zip(corner, inside.shape, strict=False))] = inside
    shape, strides = list(counts), list(padded.strides[:-1])
    for index, axis in enumerate(window):
        if axis.listed:
            shape[index] = max(axis.listed) - min(axis.listed) + 1
        else:
            strides[index] *= axis.stride
    shape += [axis.taps for axis in window]
    strides += [stride * axis.dilation for stride, axis in zip(padded.strides, window, strict=False)]
    seen = as_strided(padded, (*shape, x.shape[-1]), (*strides, padded.strides[-1]))
    for index, axis in enumerate(window):
        if axis.listed:
            seen = seen[(slice(None),) * index + (np.array(axis.listed) - spans[index].start,)]
    return seen.reshape(int(np.prod(counts)), -1, x.shape[-1])


def _weights(stored: np.ndarray, bits: int, rows: int, zero: int, dtype: type) -> np.ndarray:
    if bits == 4:
        signed = stored.view(np.int8)
        stored = np.stack([signed << 4 >> 4, signed >> 4], 1).reshape(-1, stored.shape[1])[:rows]
    return stored.astype(dtype) - zero


def transfer(work: Move, memory: Memory) -> None:
    for source, target in zip(work.sources, work.targets, strict=True):
        memory[target] = memory[source]


def multiply(work: MatMul, memory: Memory) -> None:
    """float64 holds every sum exactly, and has a fast matrix product."""
    centred = memory[work.input].astype(np.float64) - work.input_zero
    seen = _windows(centred, work.window, work.sums.shape[:-1], 0)
    rows = seen.reshape(len(seen), -1)
    weights = _weights(memory[work.weights], work.bits, rows.shape[1], work.weight_zero, np.float64)
    sums = (rows @ weights).astype(np.int64).reshape(work.sums.shape)
    memory[work.sums] = sums + memory[work.sums] if work.accumulate else sums


def run_loop(work: Vector, steps: tuple[LaneStep, ...], memory: Memory) -> None:
    """`steps` are those of `pipeline.dataflow`."""
    results: list[np.ndarray] = []
    last_uses = {a.value: number for number, step in enumerate(steps) for a in step.arguments if a.kind == "r"}

    def fetch(argument: Argument, letter: str) -> Any:
        if argument.kind == "r":
            value: Any = results[argument.value]
        elif argument.kind in "sh":
            value = memory[work.inputs[argument.value]]
            value = value[(0,) * (value.ndim - 1)] if argument.kind == "h" else value
        else:
            value = lanes.float_of(argument) if argument.kind == "f" else argument.value
        return np.asarray(value, {"i": np.int64, "c": np.int64, "f": np.float32}.get(letter))

    for number, step in enumerate(steps):
        operation = lanes.OPERATIONS[step.operation]
        arguments = list(map(fetch, step.arguments, operation.takes))
        if operation.name == "store":
            memory[work.output] = arguments[0]
        elif operation.meaning:
            results.append(operation.meaning(*arguments))
        elif operation.takes[0] == "w":
            results.append(_under_window(work, operation.name, *arguments).reshape(work.output.shape))
        else:
            results.append(arguments[0][arguments[1] & 255] if operation.name == "lookup" else arguments[0])
        for argument in step.arguments:
            if argument.kind == "r" and last_uses[argument.value] == number:
                results[argument.value] = np.empty(0)


def _under_window(work: Vector, name: str, x: np.ndarray, number: np.ndarray, *more: np.ndarray) -> np.ndarray:
    counts = work.output.shape[:-1]
    if name == "dot":
        seen = _windows(x.astype(np.int32) - int(number), work.window, counts, 0)
        weights = _weights(more[0], int(more[2]), seen.shape[1], int(more[1]), np.int32)
        return np.einsum("ptc,tc->pc", seen, weights)
    if name == "sum":
        return _windows(x.astype(np.int64) - number, work.window, counts, 0).sum(1)
    seen = _windows(x, work.window, counts, int(number))
    if name == "tap":
        return seen[:, more[0]]
    return seen.max(1) if name == "highest" else seen.min(1)
