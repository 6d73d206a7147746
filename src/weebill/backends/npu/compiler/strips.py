"""Runs of layers whose tensors outgrow SRAM go depth first, a strip of rows at a time, so that those stay on chip.

Each strip computes the halo rows that it needs, even if the strip before has computed them too.
"""

import math
from collections.abc import Collection, Sequence
from dataclasses import replace

from weebill.backends.npu.compiler.layers import NpuLayer, Operand
from weebill.backends.npu.compiler.residency import Residency
from weebill.backends.npu.compiler.tensors import NpuBuffer, NpuTensor
from weebill.backends.npu.compiler.tiling import TileSearch
from weebill.backends.npu.hardware import Hardware
from weebill.backends.npu.isa import Axis
from weebill.program.tables import Place

ROWS = 1  # the axis
MAX_LAYERS = 12
COUNTS = (2, 3, 4, 5, 6, 7, 8, 10, 13, 16, 20, 26, 32)
SRAM_SHARE = 0.6  # for the strips' tensors; the rest is for tiles and weights


def _hull(a: range | None, b: range) -> range:
    return range(min(a.start, b.start), max(a.stop, b.stop)) if a else b


def _by_rows(tensor: NpuTensor) -> bool:
    """Whether its rows are those of its buffer."""
    if len(tensor.shape) <= ROWS + 1 or tensor.shape[0] != 1 or min(tensor.strides) < 0:
        return False
    pitch = tensor.strides[ROWS]
    row = zip(tensor.shape[ROWS + 1 :], tensor.strides[ROWS + 1 :], strict=True)
    last = tensor.offset + sum((size - 1) * stride for size, stride in row)
    return last < pitch and pitch * tensor.shape[ROWS] * tensor.dtype.itemsize == tensor.buffer.size


def _rows_read(layer: NpuLayer, operand: Operand, rows: range) -> tuple[range, Axis]:
    """With the window within them."""
    slide = layer.window[ROWS] if operand.role == "input" else Axis()
    return slide.part(rows.start, len(rows), operand.tensor.shape[ROWS])


class LayerRun:
    """Neighbouring layers. A buffer is local if no other layer uses it."""

    def __init__(self, layers: Sequence[NpuLayer], users: dict[NpuBuffer, list[NpuLayer]]) -> None:
        self.layers = layers
        self._heights = {layer.result.buffer: layer.shape[ROWS] for layer in layers}
        self.local = {b for b in self._heights if b.may_stay_on_chip and set(users[b]) <= set(layers)}

    @property
    def is_valid(self) -> bool:
        tensors = (x.tensor for layer in self.layers for x in layer.operands if x.tensor.buffer in self._heights)
        return all(_by_rows(tensor) and tensor.shape[ROWS] == self._heights[tensor.buffer] for tensor in tensors)

    def rows(self, strip: int, count: int) -> tuple[list[range], dict[NpuBuffer, range]]:
        """Those that each layer computes, and those that each buffer holds."""
        shares = {b: range(strip * n // count, -(-(strip + 1) * n // count)) for b, n in self._heights.items()}
        held, computed = dict[NpuBuffer, range](), list[range]()
        for layer in reversed(self.layers):
            # Its share too, even if no reader needs all of that: then the strips together hold the whole result.
            buffer = layer.result.buffer
            rows = held[buffer] = _hull(held.get(buffer), shares[buffer])
            computed.insert(0, rows)
            for operand in layer.operands:
                if (read := operand.tensor.buffer) in self._heights:
                    held[read] = _hull(held.get(read), _rows_read(layer, operand, rows)[0])
        return computed, held

    def sizes(self, held: dict[NpuBuffer, range]) -> dict[NpuBuffer, int]:
        return {buffer: buffer.size // self._heights[buffer] * len(held[buffer]) for buffer in self.local}

    def strip(self, number: int, count: int) -> list[NpuLayer]:
        computed, held = self.rows(number, count)
        buffers = {buffer: NpuBuffer(Place.ARENA, size) for buffer, size in self.sizes(held).items()}

        def cut(tensor: NpuTensor, rows: range) -> NpuTensor:
            part, whole = tensor.sliced(ROWS, rows.start, len(rows)), tensor.buffer
            if whole not in buffers:
                return part
            return replace(part, buffer=buffers[whole], offset=part.offset - held[whole].start * tensor.strides[ROWS])

        strips = []
        for layer, rows in zip(self.layers, computed, strict=True):
            reads = {x: _rows_read(layer, x, rows) for x in layer.operands if x.role != "table"}
            strip = layer.with_tensors({operand: cut(operand.tensor, read) for operand, (read, _) in reads.items()})
            strip.shape, strip.result = (1, len(rows), *layer.shape[ROWS + 1 :]), cut(layer.result, rows)
            strip.strip, strip.first_row = number, rows.start
            for operand, (_, window) in reads.items():
                if operand.role == "input":
                    strip.window[ROWS] = window
            strips.append(strip)
        return strips


def in_strips(
    layers: Sequence[NpuLayer], searches: Sequence[TileSearch], plan: Residency, hardware: Hardware
) -> list[NpuLayer]:
    """The layers, with the runs in strips that lower the estimate the most. `plan` is the one without strips."""
    users: dict[NpuBuffer, list[NpuLayer]] = {}
    for layer in layers:
        for operand in layer.operands:
            users.setdefault(operand.tensor.buffer, []).append(layer)
    best: list[tuple[float, list[tuple[Sequence[NpuLayer], int]]]] = [(0, [])]  # for each number of first layers
    for end in range(1, len(layers) + 1):
        options = [(best[-1][0] + plan.cycles[end - 1], [*best[-1][1], (layers[end - 1 : end], 1)])]
        for start in reversed(range(max(end - MAX_LAYERS, 0), end)):
            layer = layers[start]
            if len(layer.output_shape) != 4 or layer.shape[0] != 1 or layer.stage != layers[end - 1].stage:
                break
            run = LayerRun(layers[start:end], users)
            if run.local - plan.addresses.keys() and run.is_valid:
                cycles, count = _estimate(run, searches[start:end], plan.addresses, hardware)
                options.append((best[start][0] + cycles, [*best[start][1], (run.layers, count)]))
        best.append(min(options, key=lambda option: option[0]))
    sequence: list[NpuLayer] = []
    for some, count in best[-1][1]:
        for number in range(count):
            sequence += LayerRun(some, users).strip(number, count) if count > 1 else some
    return sequence


def _estimate(
    run: LayerRun, searches: Sequence[TileSearch], resident: Collection[NpuBuffer], hardware: Hardware
) -> tuple[float, int]:
    """The cycles with the fewest strips that fit, judged by one in the middle, and how many those are."""
    uses = [{operand.tensor.buffer for operand in layer.operands} for layer in run.layers]
    alive = [run.local & set().union(*uses[: at + 1]) & set().union(*uses[at:]) for at in range(len(uses))]
    on_chip = {*run.local, *(buffer for buffer in resident if buffer.size <= hardware.sram_bytes // 8)}
    for count in COUNTS:
        computed, held = run.rows(count // 2, count)
        sizes = run.sizes(held)
        taken = [sum(sizes[buffer] for buffer in buffers) for buffers in alive]
        if max(taken) <= SRAM_SHARE * hardware.sram_bytes and count <= min(layer.shape[ROWS] for layer in run.layers):
            cycles = 0.0
            for layer, search, rows, size in zip(run.layers, searches, computed, taken, strict=True):
                constants = sum(x.tensor.buffer.size for x in layer.operands if x.tensor.buffer.data is not None)
                again = constants / hardware.dram_bytes_per_cycle + 2 * hardware.array.rows
                cycles += search.cycles(on_chip, hardware.sram_bytes - size) * len(rows) / layer.shape[ROWS] + again
            return cycles * count, count
    return math.inf, 1
