"""Tiled layers as transfers, matrix products and vector programs, in the order of their loops and with no waits."""

import itertools
import math
from collections.abc import Iterator, Sequence

import numpy as np

from weebill.backends.npu.compiler.layers import NpuLayer, Operand
from weebill.backends.npu.compiler.tensors import Sizes
from weebill.backends.npu.compiler.tiling import Tiling
from weebill.backends.npu.hardware import Hardware
from weebill.backends.npu.isa import (
    ELEMENTS,
    MAX_INSTRUCTIONS,
    Axis,
    Load,
    Loop,
    MatMul,
    MemoryView,
    Store,
    Vector,
    Work,
)
from weebill.backends.npu.machine.costs import cost_of
from weebill.support.errors import Error

Box = tuple[Sizes, Sizes]  # a corner and a shape


class Constants:
    """The part of DRAM that the stream brings with it."""

    def __init__(self, address: int, hardware: Hardware) -> None:
        self.address, self.contents, self._hardware = address, bytearray(), hardware
        self._offsets: dict[bytes, int] = {}

    def add(self, array: np.ndarray) -> MemoryView:
        """Aligned, and stored once."""
        data = array.tobytes()
        if data not in self._offsets:
            self._offsets[data] = len(self.contents)
            self.contents += data.ljust(self._hardware.aligned(len(data)), b"\0")
        return MemoryView.dense("dram", ELEMENTS[array.dtype], self.address + self._offsets[data], array.shape)


class Ring:
    """Hands out addresses in a circle, so that what it reuses has been idle the longest."""

    def __init__(self, turns: bool) -> None:
        self._turns, self.next = turns, 0

    def take(self, size: int, room: range, held: range = range(0)) -> int:
        """There must be space after what is `held`."""
        start = self.next if self._turns and room.start <= self.next <= room.stop - size else room.start
        if held and held.start - size < start < held.stop:
            start = held.stop
        self.next = start + size
        return start


class PrimitiveEmitter:
    def __init__(self, hardware: Hardware, constants: Constants, overlaps: bool) -> None:
        self.hardware, self.constants = hardware, constants
        self.works: list[Work] = []
        self.loops: dict[Loop, int] = {}
        self.sram, self.accumulators = Ring(overlaps), Ring(overlaps)

    def layer(self, layer: NpuLayer, loops: Sequence[Loop], tiling: Tiling, room: range) -> None:
        pieces = math.prod(-(-size // length) for size, length in zip(layer.shape, tiling.inner, strict=True))
        if len(self.works) + 2 * pieces * -(-layer.depth // tiling.depth) > MAX_INSTRUCTIONS // 4:
            raise Error(
                f"by layer {layer.name!r}, the stream would pass its limit of {MAX_INSTRUCTIONS:,} instructions: "
                "the tiles are too small for this model, so raise sram.kib or accumulators.kib"
            )
        _LayerEmitter(self, layer, loops, tiling, room).run()


def _boxes(box: Box, tile: Sizes, channels_outside: bool = False) -> Iterator[Box]:
    starts = [range(first, first + size, length) for first, size, length in zip(*box, tile, strict=True)]
    corners = itertools.product(*starts)
    for corner in sorted(corners, key=lambda corner: corner[-1]) if channels_outside else corners:
        yield corner, tuple(min(axis.step, axis.stop - at) for axis, at in zip(starts, corner, strict=True))


def _packed(matrix: np.ndarray, bits: int) -> np.ndarray:
    if bits == 8:
        return matrix
    rows = np.pad(matrix, ((0, len(matrix) % 2), (0, 0))).view(np.uint8)
    return rows[0::2] & 15 | rows[1::2] << 4


class _LayerEmitter:
    def __init__(
        self, emitter: PrimitiveEmitter, layer: NpuLayer, loops: Sequence[Loop], tiling: Tiling, room: range
    ) -> None:
        self._emitter, self._layer, self._loops, self._tiling = emitter, layer, loops, tiling
        self._label = layer.label, layer.strip
        self._blocks: dict[tuple[Loop, Sizes], int] = {}
        self._matrices: dict[MemoryView, MemoryView] = {}  # for each box of constant weights, where it lies repacked
        self._held: dict[Operand, tuple[Sizes, MemoryView]] = {}  # the corner of each operand's box, and where it is
        self._slots: dict[Operand, dict[object, int]] = {}  # addresses by what they hold, the least recent first
        address = start = emitter.sram.take(tiling.sram_bytes, room)
        for operand, (count, size) in tiling.slots.items():
            if operand is not tiling.streamed:
                self._slots[operand] = {slot: address + slot * size for slot in range(count)}
                address += count * size
        self._room, self._fixed = room, range(start, address)
        if tiling.streamed:
            self._slots[tiling.streamed], emitter.sram.next = {None: 0}, address

    def run(self) -> None:
        layer, tiling, works = self._layer, self._tiling, self._emitter.works
        sums = None
        for tile in _boxes(((0,) * len(layer.shape), layer.shape), tiling.tile, tiling.channels_outside):
            for first in range(0, layer.depth, tiling.depth):
                depth = range(first, min(first + tiling.depth, layer.depth))
                is_last = depth.stop == layer.depth
                stores = self._fetch(tile, depth, is_last)
                for inner in _boxes(tile, tiling.inner, channels_outside=True):
                    if layer.on_array:
                        sums = self._multiply(inner, depth, sums if first else None)
                    if is_last:
                        self._run_passes(inner, depth, sums)
                works += stores

    def _box(self, operand: Operand, tile: Box, depth: range) -> tuple[Sizes, Sizes, tuple[Axis, ...]]:
        """The part of the operand that a tile needs, and for an input the window within it."""
        layer, (corner, shape) = self._layer, tile
        if operand.role == "table":
            return (0,), (256,), ()
        if operand.role == "weights":
            lone = (1,) * (len(shape) - 1)
            return (*corner[:-1], 0, depth.start, corner[-1]), (*lone, layer.taps, len(depth), shape[-1]), ()
        if operand.role != "input":
            return corner, shape, ()
        parts = list(map(Axis.part, layer.window, corner, shape, operand.tensor.shape))
        channels = depth if layer.on_array else range(corner[-1], corner[-1] + shape[-1])
        spans = [*(span for span, _ in parts), channels]
        return tuple(span.start for span in spans), tuple(map(len, spans)), tuple(window for _, window in parts)

    def _fetch(self, tile: Box, depth: range, is_last: bool) -> list[Store]:
        """Loads what is not on chip, and gives the store that must follow. Constants have a chain of their own, which
        need not wait for the layer before."""
        chains: dict[bool, list[tuple[MemoryView, MemoryView]]] = {True: [], False: []}
        stores = []
        for operand in self._layer.operands:
            if is_last or operand.role in ("input", "weights"):
                corner, shape, _ = self._box(operand, tile, depth)
                view, transfer = self._place(operand, corner, shape)
                self._held[operand] = corner, view
                if transfer and operand.role == "result":
                    stores.append(Store(*self._label, transfer[1:], transfer[:1]))
                elif transfer:
                    chains[operand.tensor.buffer.data is not None].append(transfer)
        for chain in filter(None, chains.values()):
            self._emitter.works.append(Load(*self._label, *zip(*chain, strict=True)))
        return stores

    def _place(
        self, operand: Operand, corner: Sizes, shape: Sizes
    ) -> tuple[MemoryView, tuple[MemoryView, MemoryView] | None]:
        """The box in SRAM, and the two ends of its transfer if it needs one. Weights come as a matrix."""
        tensor, is_weights = operand.tensor, operand.role == "weights"
        view = tensor.view.box(corner, shape)
        if is_weights and tensor.buffer.data is None:
            view = view._replace(shape=shape[-2:], strides=view.strides[-2:])
        if operand not in self._slots:
            return view, None
        # A slot holds each element once, in DRAM's order.
        axes = [axis for axis, size in enumerate(view.shape) if size > 1 and view.strides[axis]]
        axes.sort(key=lambda axis: -abs(view.strides[axis]))
        far = view._replace(shape=tuple(view.shape[a] for a in axes), strides=tuple(view.strides[a] for a in axes))
        slots = self._slots[operand]
        is_new = far not in slots
        address = slots[far] = slots.pop(next(iter(slots)) if is_new else far)
        if is_weights and tensor.buffer.data is not None:
            if not is_new:
                return self._matrices[far]._replace(space="sram", address=address), None
            if far not in self._matrices:
                self._matrices[far] = self._repacked(tensor.array()[tuple(map(slice, corner, np.add(corner, shape)))])
            matrix = self._matrices[far]
            if operand is self._tiling.streamed:
                size = self._emitter.hardware.aligned(matrix.size)
                address = slots[far] = self._emitter.sram.take(size, self._room, self._fixed)
            near = matrix._replace(space="sram", address=address)
            return near, (matrix, near)
        near = MemoryView.dense("sram", far.element, address, far.shape)
        strides = dict(zip(axes, near.strides, strict=True))
        view = near._replace(shape=view.shape, strides=tuple(strides.get(a, 0) for a in range(len(view.shape))))
        if is_new and (data := tensor.buffer.data) is not None:
            far = self._emitter.constants.add(np.ndarray(far.shape, tensor.dtype, data.data, far.address, far.strides))
        return view, (far, near) if is_new else None

    def _repacked(self, box: np.ndarray) -> MemoryView:
        layer, fold, (depth, channels) = self._layer, self._tiling.fold, box.shape[-2:]
        if fold > 1:
            last = layer.window[-1]
            plain = box.reshape(-1, last.taps, depth, channels)
            box = np.full((len(plain), last.folded(fold).taps, depth, fold, channels), layer.weight_zero, box.dtype)
            for pixel in range(fold):
                box[:, pixel * last.stride : last.field.span(pixel + 1) : last.dilation, :, pixel] = plain
        return self._emitter.constants.add(_packed(box.reshape(-1, fold * channels), layer.bits))

    def _part(self, operand: Operand, inner: Box, depth: range) -> tuple[MemoryView, tuple[Axis, ...]]:
        origin, view = self._held[operand]
        corner, shape, window = self._box(operand, inner, depth)
        offsets = tuple(at - start for at, start in zip(corner, origin, strict=True))
        if operand.role == "weights":
            return view.box((0, offsets[-1]), (view.shape[0], shape[-1] * self._tiling.fold)), ()
        return view.box(offsets, shape), window

    def _multiply(self, inner: Box, depth: range, begun: MemoryView | None) -> MemoryView:
        """Gives the sums by pixel. Folded, they are the same bytes, with each row rounded up to whole folds."""
        emitter, layer, fold, shape = self._emitter, self._layer, self._tiling.fold, inner[1]
        parts = {x.role: self._part(x, inner, depth) for x in layer.operands if x.role in ("input", "weights")}
        (x, window), padded, folded = parts["input"], shape, shape
        if fold > 1:
            rows = -(-shape[-2] // fold)
            window = (*window[:-1], window[-1].folded(fold))
            padded, folded = (*shape[:-2], rows * fold, shape[-1]), (*shape[:-2], rows, fold * shape[-1])
        room = range(emitter.hardware.accumulator_bytes)
        address = begun.address if begun else emitter.accumulators.take(4 * math.prod(padded), room)
        factors = x, window, layer.input_zero, parts["weights"][0], layer.weight_zero, layer.bits
        sums = MemoryView.dense("acc", "i32", address, folded)
        emitter.works.append(MatMul(layer.label, layer.strip, *factors, sums, accumulate=int(bool(begun))))
        return MemoryView.dense("acc", "i32", address, padded)._replace(shape=shape)

    def _run_passes(self, inner: Box, depth: range, sums: MemoryView | None) -> None:
        emitter, layer = self._emitter, self._layer
        result = self._part(layer.operands[-1], inner, depth)[0]
        for program, loop in zip(layer.passes, self._loops, strict=True):
            parts = [self._part(x, inner, depth) if x else (sums or result, ()) for x in program.inputs]
            views, window = tuple(view for view, _ in parts), max((window for _, window in parts), default=())
            output = sums if sums and program is not layer.passes[-1] else result
            number = emitter.loops.setdefault(loop, len(emitter.loops))
            if (key := (loop, output.shape)) not in self._blocks:
                self._blocks[key] = self._best_block(loop, views, window, output)
            emitter.works.append(Vector(*self._label, number, self._blocks[key], views, window, output))

    def _best_block(
        self, loop: Loop, views: tuple[MemoryView, ...], window: tuple[Axis, ...], output: MemoryView
    ) -> int:
        hardware = self._emitter.hardware
        lanes, channels = hardware.vector.lanes, output.shape[-1]

        def cycles(block: int) -> tuple[float, int]:
            cost = cost_of(Vector(0, 0, 0, block, views, window, output), [loop], hardware)
            return max(cost.busy, cost.bank_accesses / hardware.sram.banks), cost.bank_accesses

        blocks = {min(lanes >> halvings, channels) for halvings in range(lanes.bit_length())}
        return min(sorted(blocks | {math.gcd(lanes, channels)}), key=cycles)
