"""Joins the compiler's steps."""

import functools
import math
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from weebill.backends.npu import encoding
from weebill.backends.npu.assembly import view_text
from weebill.backends.npu.compiler import modulo, residency, schedule, strips
from weebill.backends.npu.compiler.host import Host
from weebill.backends.npu.compiler.layers import NpuLayer, Operand
from weebill.backends.npu.compiler.mapping import Mapper
from weebill.backends.npu.compiler.operators import shape_of
from weebill.backends.npu.compiler.partition import partition
from weebill.backends.npu.compiler.primitives import Constants, PrimitiveEmitter
from weebill.backends.npu.compiler.tensors import NpuBuffer, NpuTensor
from weebill.backends.npu.compiler.tiling import TileSearch, Tiling
from weebill.backends.npu.hardware import Hardware
from weebill.backends.npu.isa import MAX_DRAM_BYTES, Loop, Work
from weebill.backends.npu.stream import HostFallback, Input, Label, Manifest, Stream, Strip
from weebill.ir.graph import Graph, Value
from weebill.passes.stages import operator_name
from weebill.support.errors import Error

OPTIMIZATIONS = ("double-buffering", "residency", "fusion")


@dataclass
class Compilation:
    """A stream, and the levels that led to it."""

    stream: Stream
    graph: Graph
    loops: list[Loop]
    primitives: list[Work]  # in the order of the layers' loops
    predecessors: list[set[int]]
    order: list[int]  # the primitives as scheduled


def compile_graph(
    graph: Graph, hardware: Hardware, off: Collection[str] = (), progress: Callable[[str], None] = lambda text: None
) -> Compilation:
    """`graph` is optimized and has inputs of fixed sizes. `off` names some of OPTIMIZATIONS."""
    for name in set(off) - set(OPTIMIZATIONS):
        raise Error(f"what can be turned off is {', '.join(OPTIMIZATIONS)}, not {name!r}")
    overlaps = "double-buffering" not in off
    stages, reasons = partition(graph)
    on_npu = [node for stage in stages if not stage.on_cpu for node in stage.nodes]
    mapper = Mapper(graph, on_npu, hardware, "fusion" not in off)
    layers: list[NpuLayer] = []
    calls: dict[int, int] = {}  # the label of each stage on the CPU
    for index, stage in enumerate(stages):
        if stage.on_cpu:
            calls[index] = len(layers) + len(calls)
            continue
        for layer in mapper.layers(stage.nodes):
            layer.label, layer.stage = len(layers) + len(calls), index
            layers.append(layer)

    progress("Searching for tiles")
    tiled = _tile(layers, hardware, overlaps, "residency" not in off)
    tensors = [*mapper.shared.values(), *(operand.tensor for part in tiled for operand in part.layer.operands)]
    constants = Constants(_place_in_dram(tensors, hardware), hardware)

    emitter, host = PrimitiveEmitter(hardware, constants, overlaps), Host(graph)
    labels = {layer.label: _label(layer, [p for p in tiled if p.layer.label == layer.label]) for layer in layers}
    for index, stage in enumerate(stages):
        if stage.on_cpu:
            call, labels[calls[index]] = host.call(calls[index], stage.nodes, mapper.shared, set(on_npu))
            emitter.works.append(call)
        for part in (part for part in tiled if part.layer.stage == index):
            progress(f"Tiling layer {part.layer.label + 1} of {len(layers) + len(calls)}")
            emitter.layer(*part)
    fallbacks = [HostFallback(node.name, operator_name(node), reason) for node, reason in reasons.items()]
    places = {host.key(value): view_text(tensor.view) for value, tensor in mapper.shared.items()}
    places |= {key: view_text(constants.add(array)) for key, array in host.constants().items()}
    manifest = Manifest(
        [Input(x.name, host.key(x), x.dtype.name, list(shape_of(x))) for x in graph.inputs],
        {name: host.key(value) for name, value in graph.outputs.items()},
        {host.key(state.current): host.key(state.next) for state in graph.states},
        places,
        {host.key(state.current): host.first_key(state.current) for state in graph.states},
        host.programs,
        [labels[number] for number in range(len(labels))],
        fallbacks,
        constants.address,
        _unavoidable_bytes(layers, mapper.shared),
    )
    if (needed := constants.address + len(constants.contents)) > MAX_DRAM_BYTES:
        raise Error(f"the model needs {needed:,} bytes of DRAM; the limit is {MAX_DRAM_BYTES:,}")

    progress(f"Scheduling {len(emitter.works):,} instructions")
    sizes = hardware.space_sizes(constants.address)
    before = schedule.predecessors(emitter.works, sizes)
    order = schedule.list_schedule(emitter.works, before, list(emitter.loops), hardware)
    code = encoding.encode(list(emitter.loops), schedule.with_waits([emitter.works[index] for index in order], sizes))
    stream = Stream(hardware, manifest, code, bytes(constants.contents), host.files)
    return Compilation(stream, graph, list(emitter.loops), emitter.works, before, order)


class _Tiled(NamedTuple):
    layer: NpuLayer  # or one strip of it
    loops: Sequence[Loop]
    tiling: Tiling
    room: range  # the SRAM that its tiles may use


def _tile(layers: list[NpuLayer], hardware: Hardware, overlaps: bool, keeps: bool) -> list[_Tiled]:
    """It also places the buffers that stay on chip."""

    @functools.cache
    def search(whole: NpuLayer) -> TileSearch:
        layer = whole.joined()
        loops = [modulo.loop_of(layer, program, hardware.vector) for program in layer.passes]
        return TileSearch(layer, loops, hardware, overlaps)

    searches = list(map(search, layers))
    worst = max(searches, key=TileSearch.least_bytes, default=None)
    if worst and (least := worst.least_bytes()) > hardware.sram_bytes:
        raise Error(
            f"layer {worst.layer.name!r} ({worst.layer.kind}) needs {least:,} bytes of SRAM for its smallest tile: "
            f"sram.kib is {hardware.sram.kib}, and must be at least {-(-least // 1024)}"
        )
    plan = residency.plan(searches, hardware, keeps)
    if keeps and (sequence := strips.in_strips(layers, searches, plan, hardware)) != layers:
        by_strips = list(map(search, sequence))
        other = residency.plan(by_strips, hardware, keeps)
        if sum(other.cycles) < sum(plan.cycles):
            searches, plan = by_strips, other
    for buffer, address in plan.addresses.items():
        buffer.space, buffer.address = "sram", address
    rooms = zip(searches, map(plan.room, range(len(searches))), strict=True)
    return [_Tiled(s.layer, s.loops, s.best(plan.addresses, len(room)), room) for s, room in rooms]


def _place_in_dram(tensors: list[NpuTensor], hardware: Hardware) -> int:
    """Gives the end. No two buffers share an address."""
    end = 0
    for buffer in dict.fromkeys(tensor.buffer for tensor in tensors):
        if buffer.space == "dram" and buffer.data is None:
            buffer.address, end = end, end + hardware.aligned(buffer.size)
    if end > MAX_DRAM_BYTES:
        raise Error(f"the model's tensors need {end:,} bytes of DRAM; the limit is {MAX_DRAM_BYTES:,}")
    return end


def _label(whole: NpuLayer, parts: list[_Tiled]) -> Label:
    def sizes(shape: tuple[int, ...]) -> str:
        return "x".join(map(str, shape))

    layer, _, tiling, _ = parts[len(parts) // 2]
    facts = [f"{len(parts)} strips of " * (len(parts) > 1) + f"{sizes(layer.shape)} in tiles of {sizes(tiling.tile)}"]
    facts += [f"computed as {sizes(tiling.inner)}"] * (tiling.inner != tiling.tile)
    facts += [f"depth {tiling.depth} of {layer.depth} at a time"] * (tiling.depth < layer.depth)
    facts += [f"{tiling.fold} pixels side by side"] * (tiling.fold > 1)
    facts += ["channels outermost"] * tiling.channels_outside + ["int4 weights"] * (layer.bits == 4)
    for operand in layer.operands:
        if operand is tiling.streamed:
            facts.append(f"weights streamed by {tiling.slots[operand][1]} bytes")
        elif operand.tensor.buffer.data is None or operand.role == "weights":
            count, size = tiling.slots.get(operand, (0, 0))
            role = "operand" if operand.role == "each" else operand.role
            facts.append(f"{role} through {count} x {size} bytes" if count else f"{role} on chip")
    results = [Strip(part.layer.first_row, view_text(part.layer.result.view)) for part in parts]
    return Label(layer.name, layer.kind, layer.sources, whole.macs, ", ".join(facts), results)


def _unavoidable_bytes(layers: list[NpuLayer], shared: dict[Value, NpuTensor]) -> int:
    """The weights, what is read of the host's tensors, and what it takes. No schedule moves less."""
    computed = {layer.result.buffer for layer in layers}
    needs: dict[NpuBuffer, int] = {}
    for tensor in shared.values():
        needs[tensor.buffer] = max(needs.get(tensor.buffer, 0), tensor.size * (tensor.buffer in computed))
    for layer in layers:
        for operand in layer.operands:
            buffer = operand.tensor.buffer
            if operand.role == "weights" and buffer.data is not None:
                needs[buffer] = max(needs.get(buffer, 0), _bytes_read(layer, operand) * layer.bits // 8)
            elif buffer.shared and buffer not in computed:
                needs[buffer] = max(needs[buffer], _bytes_read(layer, operand))
    return sum(needs.values())


def _bytes_read(layer: NpuLayer, operand: Operand) -> int:
    tensor, counts = operand.tensor, list(operand.tensor.shape)
    for axis, slide in enumerate(layer.window if operand.role == "input" else ()):
        starts = slide.listed or slide.field.start(np.arange(layer.shape[axis]))
        seen = np.unique(np.add.outer(starts, np.arange(slide.taps) * slide.dilation))
        counts[axis] = int(((seen >= 0) & (seen < counts[axis])).sum())
    distinct = (count if stride else min(count, 1) for count, stride in zip(counts, tensor.strides, strict=True))
    return math.prod(distinct) * tensor.dtype.itemsize
