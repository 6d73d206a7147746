"""The report for a browser, and the timeline for Perfetto."""

import itertools
from collections.abc import Sequence

from weebill.backends.npu.isa import ENGINES
from weebill.backends.npu.machine.timeline import Timeline
from weebill.backends.npu.report import LayerReport, NpuReport
from weebill.backends.npu.sweep import Point
from weebill.support import pages

MAX_SPANS = 4000

LAYER_COLUMNS = [">#", "kind", ">cycles", ">MAC use", ">DRAM bytes", ">uJ", "bound", "layer"]
ENGINE_COLUMNS = ["engine", ">busy", ">idle", "stalled"]
SWEEP_COLUMNS = ["settings", ">cycles", ">floor", ">DRAM bytes", ">uJ", ""]


def layer_row(index: int, layer: LayerReport) -> list[str]:
    use = f"{layer.mac_use:.1%}" if layer.mac_use else ""
    costs = f"{layer.cycles:,}", use, f"{layer.dram_bytes:,}", f"{layer.energy_uj:.2f}"
    return [str(index), layer.kind, *costs, layer.bound, layer.name]


def engine_rows(report: NpuReport) -> list[list[str]]:
    return [
        [name, f"{e.busy:,}", f"{e.idle:,}", ", ".join(f"{cause} {cycles:,}" for cause, cycles in e.stalls.items())]
        for name, e in report.engines.items()
        if e.busy
    ]


def sweep_row(point: Point) -> list[str]:
    if point.error:
        return [_settings(point), "", "", "", "", point.error]
    counts = (f"{count:,}" for count in (point.cycles, point.floor_cycles, point.dram_bytes))
    return [_settings(point), *counts, f"{point.energy_uj:.2f}", ""]


def timeline_json(title: str, report: NpuReport, timeline: Timeline) -> bytes:
    per_microsecond, spans = report.hardware["clock_mhz"], []
    for event in timeline.events:
        layer, times = report.layers[event.work.layer], (event.begin / per_microsecond, event.end / per_microsecond)
        details = {"instruction": event.index, "layer": event.work.layer, "start": event.start, "done": event.done}
        spans.append(pages.Span(event.work.engine, layer.name, *times, layer.kind, details))
    return pages.trace_json(title, spans, ENGINES)


def report_page(title: str, report: NpuReport, timeline: Timeline, points: Sequence[Point]) -> pages.Page:
    layers, names = report.layers, [layer.name for layer in report.layers]
    figures = {
        "cycles": f"{report.cycles:,}",
        "floor": f"{report.floor_cycles:,}",
        "time": f"{report.milliseconds:.3g} ms",
        "MAC use": f"{report.mac_use:.1%}",
        "DRAM traffic": f"{report.dram_bytes / 1e6:.3g} MB",
        "energy": f"{report.energy_uj:,.1f} uJ",
        "frames a second, pipelined": f"{report.pipelined_frames_per_second:,.1f}",
    }
    by_bound = {
        f"bound by {bound}": [layer.cycles if layer.bound == bound else None for layer in layers]
        for bound in ("compute", "memory")
    }
    rows = [[*layer_row(index, layer), layer.tiling] for index, layer in enumerate(layers)]
    sections: list[pages.Section] = [
        pages.Figures(figures),
        *_sweep_sections(points),
        pages.Bars("Cycles by layer", names, by_bound, "cycles", "layer"),
        pages.TimelineChart("Engines", _spans(report, timeline), "cycle"),
        pages.PageTable("Stalls, in cycles", ENGINE_COLUMNS, engine_rows(report)),
        pages.PageTable("Layers", [*LAYER_COLUMNS, "tiling"], rows),
    ]
    if report.fallbacks:
        reasons = [[fallback.node, fallback.operator, fallback.reason] for fallback in report.fallbacks]
        sections.append(pages.PageTable("On the CPU", ["node", "operator", "reason"], reasons))
    sections.append(pages.PageTable("Hardware", ["key", ">value"], [[k, str(v)] for k, v in report.hardware.items()]))
    return pages.Page(title, "A simulated accelerator, not a measured chip", sections)


def _settings(point: Point) -> str:
    return " ".join(f"{key}={value:g}" for key, value in point.settings.items())


def _spans(report: NpuReport, timeline: Timeline) -> list[pages.Span]:
    """Work that is too close together to tell apart in a picture is joined."""
    spans, grain = list[pages.Span](), timeline.cycles * len(ENGINES) / MAX_SPANS
    for engine, events in timeline.by_engine.items():
        for _, group in itertools.groupby(events, lambda event: event.begin // grain):
            close = list(group)
            layer = report.layers[close[0].work.layer]
            spans.append(pages.Span(engine, layer.name, close[0].begin, close[-1].end, layer.kind))
    return spans


def _sweep_sections(points: Sequence[Point]) -> list[pages.Section]:
    if not points:
        return []
    sections: list[pages.Section] = []
    fitting = [point for point in points if not point.error]
    for keys, group in itertools.groupby(fitting, lambda point: tuple(point.settings)):
        some = list(group)
        x, labels = [point.settings[keys[0]] for point in some], list(map(_settings, some))
        mode = "lines+markers" if len(set(x)) == len(x) else "markers"
        series = [
            pages.Series("cycles", x, [point.cycles or 0 for point in some], labels, mode),
            pages.Series("floor", x, [point.floor_cycles or 0 for point in some], labels, mode),
        ]
        sections.append(pages.Plot(f"Cycles against {keys[0]}", series, keys[0], "cycles"))
    times, energies = [point.milliseconds or 0 for point in fitting], [point.energy_uj or 0 for point in fitting]
    trade = pages.Series("", times, energies, list(map(_settings, fitting)))
    table = pages.PageTable("Sweep", SWEEP_COLUMNS, list(map(sweep_row, points)))
    return [*sections, pages.Plot("Energy against time", [trade], "ms", "uJ"), table]
