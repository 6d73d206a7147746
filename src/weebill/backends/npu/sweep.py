"""Compiles one model for many descriptions."""

import itertools
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass

from weebill.backends.npu import encoding
from weebill.backends.npu.compiler.driver import compile_graph
from weebill.backends.npu.hardware import Hardware
from weebill.backends.npu.machine.timeline import play
from weebill.backends.npu.report import NpuReport, summarize
from weebill.ir.graph import Graph
from weebill.support.errors import Error

AXES = (("sram.kib",), ("array.rows", "array.columns"), ("dram.gb_per_s",))
FACTORS = (0.25, 0.5, 1, 2, 4)
MAX_POINTS = 1000


@dataclass
class Point:
    settings: dict[str, float]
    cycles: int | None = None
    floor_cycles: int | None = None
    milliseconds: float | None = None
    dram_bytes: int | None = None
    energy_uj: float | None = None
    error: str | None = None  # why the description is impossible, or the model does not fit it


def around(hardware: Hardware) -> list[dict[str, float]]:
    """SRAM, the array's side and the bandwidth, each from a quarter to four times, with the others as they are."""
    own = hardware.settings()

    def scaled(key: str, factor: float) -> float:
        return own[key] * factor if key == "dram.gb_per_s" else max(int(own[key] * factor), 1)

    return [{key: scaled(key, factor) for key in keys} for keys in AXES for factor in FACTORS]


def grid(values: Mapping[str, Sequence[float]]) -> list[dict[str, float]]:
    combinations = list(itertools.islice(itertools.product(*values.values()), MAX_POINTS + 1))
    if len(combinations) > MAX_POINTS:
        raise Error(f"a sweep has at most {MAX_POINTS} points")
    return [dict(zip(values, combination, strict=True)) for combination in combinations]


def timed(graph: Graph, hardware: Hardware, off: Collection[str] = ()) -> NpuReport:
    """The report without the outputs, on which no time depends."""
    stream = compile_graph(graph, hardware, off).stream
    loops, instructions = encoding.decode(stream.code)
    return summarize(stream, play(loops, instructions, hardware), len(instructions))


def sweep(
    graph: Graph,
    hardware: Hardware,
    changes: Sequence[dict[str, float]],
    off: Collection[str],
    progress: Callable[[str], None],
) -> list[Point]:
    points, reports = [], dict[Hardware, NpuReport]()
    for number, settings in enumerate(changes, 1):
        progress(f"Sweeping: {number} of {len(changes)}")
        try:
            changed = hardware.changed(settings)
            r = reports[changed] = reports.get(changed) or timed(graph, changed, off)
            points.append(Point(settings, r.cycles, r.floor_cycles, r.milliseconds, r.dram_bytes, r.energy_uj))
        except Error as error:
            points.append(Point(settings, error=str(error)))
    return points
