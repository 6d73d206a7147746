"""Which activations stay in SRAM between layers, and where. Each layer's tiles get the largest gap that is left."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace

from weebill.backends.npu.compiler.layers import NpuLayer
from weebill.backends.npu.compiler.tensors import NpuBuffer
from weebill.backends.npu.compiler.tiling import TileSearch
from weebill.backends.npu.hardware import Hardware


@dataclass
class Residency:
    gaps: list[list[range]]  # by layer, the free addresses
    cycles: list[float]  # by layer, the estimate
    addresses: dict[NpuBuffer, int] = field(default_factory=dict)

    def room(self, layer: int) -> range:
        return _largest(self.gaps[layer])


def plan(searches: Sequence[TileSearch], hardware: Hardware, keeps: bool) -> Residency:
    """Takes the buffers in turn, and keeps each that lowers the estimate. The best of several orders wins."""
    users: dict[NpuBuffer, list[int]] = {}
    for index, search in enumerate(searches):
        for operand in search.layer.operands:
            if keeps and operand.tensor.buffer.may_stay_on_chip:
                users.setdefault(operand.tensor.buffer, []).append(index)
    lives = {buffer: range(layers[0], layers[-1] + 1) for buffer, layers in users.items()}
    spent = {s.layer.result.buffer: _spent(s.layer, index, lives) for index, s in enumerate(searches)}

    def greedy(order: list[NpuBuffer]) -> Residency:
        whole = [range(hardware.sram_bytes // hardware.dma.alignment * hardware.dma.alignment)]
        residency = Residency([whole] * len(searches), [search.cycles((), len(whole[0])) for search in searches])
        for buffer in order:
            in_place = [residency.addresses[other] for other in spent[buffer] if other in residency.addresses]
            _try(residency, buffer, hardware.aligned(buffer.size), lives[buffer], in_place, searches)
        return residency

    orders = (
        list(users),
        sorted(users, key=lambda buffer: -buffer.size),
        sorted(users, key=lambda buffer: (len(lives[buffer]) / len(users[buffer]), -buffer.size)),
        sorted(users, key=lambda buffer: buffer.size),
    )
    return min(map(greedy, orders), key=lambda residency: sum(residency.cycles))


def _spent(layer: NpuLayer, index: int, lives: dict[NpuBuffer, range]) -> list[NpuBuffer]:
    """The operands that the result can overwrite, element by element, as in a residual addition."""
    result, buffers = layer.operands[-1].tensor, [operand.tensor.buffer for operand in layer.operands]
    alike = [x.tensor for x in layer.operands if x.role == "each" and replace(x.tensor, buffer=result.buffer) == result]
    whole = [x.buffer for x in alike if x.size == x.buffer.size == result.buffer.size]
    return [buffer for buffer in whole if buffers.count(buffer) == 1 and buffer in lives and lives[buffer][-1] == index]


def _largest(gaps: list[range]) -> range:
    return max(gaps, key=len, default=range(0))


def _without(gaps: list[range], taken: range) -> list[range]:
    pieces: list[range] = []
    for gap in gaps:
        pieces += range(gap.start, min(gap.stop, taken.start)), range(max(gap.start, taken.stop), gap.stop)
    return [piece for piece in pieces if piece]


def _try(
    residency: Residency, buffer: NpuBuffer, size: int, life: range, in_place: list[int], searches: Sequence[TileSearch]
) -> None:
    during = residency.gaps[life.start : life.stop]
    starts = {start for gaps in during for gap in gaps for start in (gap.start, gap.stop - size)}

    def is_free(start: int) -> bool:
        needed = during[1:] if start in in_place else during  # the first layer writes over its operand
        return all(any(gap.start <= start <= gap.stop - size for gap in gaps) for gaps in needed)

    options = [
        (start, [_without(gaps, range(start, start + size)) for gaps in during])
        for start in filter(is_free, [*in_place, *sorted(starts)])
    ]
    if not options:
        return
    start, left = max(options, key=lambda option: sorted(len(_largest(gaps)) for gaps in option[1]))
    on_chip = {*residency.addresses, buffer}
    cycles = [searches[index].cycles(on_chip, len(_largest(gaps))) for index, gaps in zip(life, left, strict=True)]
    if sum(cycles) <= sum(residency.cycles[life.start : life.stop]):
        residency.addresses[buffer] = start
        residency.gaps[life.start : life.stop], residency.cycles[life.start : life.stop] = left, cycles
