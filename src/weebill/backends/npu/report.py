"""Where a stream's cycles and energy go."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from weebill.backends.npu.isa import Engine
from weebill.backends.npu.machine.timeline import Event, Timeline
from weebill.backends.npu.stream import HostFallback, Label, Stream

COMPUTE_WEIGHT = 1000  # against a transfer, when the two share a cycle


@dataclass
class LayerReport:
    name: str
    kind: str
    cycles: int  # a cycle in which several layers compute is divided among them, so these add up to the whole
    start: int
    end: int
    macs: int
    mac_use: float  # of the array, or for a depthwise layer of the lanes
    dram_bytes: int
    energy_uj: float
    bound: str  # compute or memory
    matrix_cycles: int
    vector_cycles: int
    dma_cycles: int
    tiling: str
    sources: list[str]


@dataclass
class EngineReport:
    """The three add up to the stream's cycles."""

    busy: int
    stalls: dict[str, int]
    idle: int


@dataclass
class NpuReport:
    cycles: int
    floor_cycles: int
    compute_floor_cycles: int
    memory_floor_cycles: int
    milliseconds: float
    macs: int
    npu_macs: int
    npu_mac_share: float
    mac_use: float
    dram_bytes: int
    unavoidable_dram_bytes: int
    energy_uj: float  # without the CPU's own work
    npu_cycles: int
    cpu_cycles: int  # an estimate
    transfer_bytes: int  # between the NPU and the CPU's programs
    frames_per_second: float
    pipelined_frames_per_second: float
    instructions: int
    waits: int
    engines: dict[Engine, EngineReport]
    layers: list[LayerReport]
    fallbacks: list[HostFallback]
    hardware: dict[str, float]


def summarize(stream: Stream, timeline: Timeline, instructions: int) -> NpuReport:
    hardware, manifest, events, cycles = stream.hardware, stream.manifest, timeline.events, timeline.cycles
    layers = _layers(stream, events)
    macs, on_array = sum(layer.macs for layer in layers), sum(layer.macs for layer in layers if layer.matrix_cycles)
    npu_macs = sum(layer.macs for layer in layers if layer.kind != "cpu")
    # Only the array does matrix products, but either unit could do a depthwise one.
    compute = math.ceil(max(on_array / hardware.array_macs, npu_macs / (hardware.array_macs + hardware.vector.lanes)))
    memory = math.ceil(manifest.unavoidable_bytes / hardware.dram_bytes_per_cycle - 1e-6)
    calls, dram_bytes = timeline.by_engine["cpu"], sum(event.cost.dram_bytes for event in events)
    cpu_cycles = sum(event.end - event.begin for event in calls)
    npu_cycles = _covered([event for event in events if event.work.engine != "cpu"])
    hertz = hardware.clock_mhz * 1e6
    return NpuReport(
        cycles=cycles,
        floor_cycles=max(compute, memory),
        compute_floor_cycles=compute,
        memory_floor_cycles=memory,
        milliseconds=1000 * cycles / hertz,
        macs=macs,
        npu_macs=npu_macs,
        npu_mac_share=npu_macs / macs if macs else float(not calls),
        mac_use=compute / max(cycles, 1),
        dram_bytes=dram_bytes,
        unavoidable_dram_bytes=manifest.unavoidable_bytes,
        energy_uj=_microjoules(stream, events),
        npu_cycles=npu_cycles,
        cpu_cycles=cpu_cycles,
        transfer_bytes=sum(event.cost.dram_bytes for event in calls),
        frames_per_second=hertz / max(cycles, 1),
        pipelined_frames_per_second=hertz / max(npu_cycles, cpu_cycles, dram_bytes / hardware.dram_bytes_per_cycle, 1),
        instructions=instructions,
        waits=instructions - len(events),
        engines={engine: _engine(timeline, engine) for engine in timeline.by_engine},
        layers=layers,
        fallbacks=manifest.fallbacks,
        hardware=hardware.settings(),
    )


def _microjoules(stream: Stream, events: Sequence[Event]) -> float:
    return sum(event.cost.picojoules(stream.hardware) for event in events) / 1e6


def _covered(events: Sequence[Event]) -> int:
    """The cycles in which at least one is under way. They are in the order of their starts."""
    total = reached = 0
    for event in events:
        total += max(event.done - max(event.start, reached), 0)
        reached = max(reached, event.done)
    return total


def _engine(timeline: Timeline, engine: Engine) -> EngineReport:
    busy = sum(event.cost.busy - event.cost.starved for event in timeline.by_engine[engine])
    stalls = dict((+timeline.stalls[engine]).most_common())
    return EngineReport(busy, stalls, timeline.cycles - busy - sum(stalls.values()))


def _shares(events: Sequence[Event]) -> np.ndarray:
    """Each event's part of the whole time."""
    ends = np.array([(event.start, event.done) for event in events], np.int64).reshape(-1, 2)
    times, places = np.unique(ends, return_inverse=True)
    first, last = places.reshape(-1, 2).T
    weights = np.array([1 if e.work.engine in ("load", "store") else COMPUTE_WEIGHT for e in events])
    under_way = np.cumsum(np.bincount(first, weights, len(times)) - np.bincount(last, weights, len(times)))
    elapsed = np.append(0, np.cumsum(np.diff(times) / np.maximum(under_way[:-1], 1)))
    return weights * (elapsed[last] - elapsed[first])


def _layers(stream: Stream, events: Sequence[Event]) -> list[LayerReport]:
    labels = stream.manifest.layers
    by_layer: list[list[Event]] = [[] for _ in labels]
    for event in events:
        by_layer[event.work.layer].append(event)
    shares = np.bincount([e.work.layer for e in events], _shares(events), len(labels)) if events else [0] * len(labels)
    cycles = np.diff(np.rint(np.cumsum(shares)), prepend=0).astype(int).tolist()
    return [_layer(stream, *layer) for layer in zip(labels, by_layer, cycles, strict=True)]


def _layer(stream: Stream, label: Label, events: list[Event], cycles: int) -> LayerReport:
    def busy(*engines: Engine) -> int:
        return sum(event.cost.busy for event in events if event.work.engine in engines)

    hardware, matrix, vector, dma = stream.hardware, busy("matrix"), busy("vector"), busy("load", "store")
    peak = hardware.array_macs * max(cycles, matrix) if matrix else hardware.vector.lanes * max(cycles, vector, 1)
    useful = min(label.macs, sum(event.cost.macs for event in events))  # not the zeros of pixels side by side
    return LayerReport(
        label.name,
        label.kind,
        cycles,
        min((event.start for event in events), default=0),
        max((event.done for event in events), default=0),
        label.macs if label.kind == "cpu" else useful,
        useful / peak,
        sum(event.cost.dram_bytes for event in events),
        _microjoules(stream, events),
        "memory" if dma > max(matrix, vector, busy("cpu")) else "compute",
        matrix,
        vector,
        dma,
        label.tiling,
        label.sources,
    )
