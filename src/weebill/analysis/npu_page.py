"""The report for the terminal and for a browser, and the timeline for Perfetto."""

import itertools
from collections.abc import Sequence

from weebill.backends.npu.isa import ENGINES
from weebill.backends.npu.machine.timeline import Timeline
from weebill.backends.npu.report import NpuReport
from weebill.backends.npu.sweep import Point
from weebill.support import pages
from weebill.support.formatting import size_text

MAX_SPANS = 4000


def layers_table(report: NpuReport) -> pages.PageTable:
    rows = []
    for index, layer in enumerate(report.layers):
        use = f"{layer.mac_use:.1%}" if layer.mac_use else ""
        costs = f"{layer.cycles:,}", use, f"{layer.dram_bytes:,}", f"{layer.energy_uj:.2f}"
        rows.append([index, layer.kind, *costs, layer.bound, layer.name, layer.tiling])
    headers = [">#", "kind", ">cycles", ">MAC use", ">DRAM bytes", ">uJ", "bound", "layer", "tiling"]
    return pages.PageTable("Layers", headers, rows)


def engines_table(report: NpuReport, title: str) -> pages.PageTable:
    rows = [
        [name, f"{e.busy:,}", f"{e.idle:,}", ", ".join(f"{cause} {cycles:,}" for cause, cycles in e.stalls.items())]
        for name, e in report.engines.items()
        if e.busy
    ]
    return pages.PageTable(title, ["engine", ">busy", ">idle", "stalled"], rows)


def sweep_table(points: Sequence[Point]) -> pages.PageTable:
    def cells(point: Point) -> list[str]:
        if point.error:
            return ["", "", "", "", point.error]
        return [f"{point.cycles:,}", f"{point.floor_cycles:,}", f"{point.dram_bytes:,}", f"{point.energy_uj:.2f}", ""]

    rows = [[_settings(point), *cells(point)] for point in points]
    return pages.PageTable("Sweep", ["settings", ">cycles", ">floor", ">DRAM bytes", ">uJ", ""], rows)


def totals(report: NpuReport) -> list[tuple[str, str]]:
    floors = f"MACs take {report.compute_floor_cycles:,}, DRAM {report.memory_floor_cycles:,}"
    facts = [
        ("cycles", f"{report.cycles:,} ({report.milliseconds:.4g} ms)"),
        ("floor", f"{report.floor_cycles:,} ({floors})"),
        ("MACs", f"{report.macs:,}, {report.npu_mac_share:.2%} on the NPU, at {report.mac_use:.1%} of its peak"),
        ("DRAM traffic", f"{size_text(report.dram_bytes)} ({size_text(report.unavoidable_dram_bytes)} unavoidable)"),
        ("energy", f"{report.energy_uj:,.2f} uJ"),
        ("instructions", f"{report.instructions:,} ({report.waits:,} waits)"),
    ]
    rate = f"{report.frames_per_second:,.1f}"
    if report.cpu_cycles:
        transfers = size_text(report.transfer_bytes)
        facts.append(("CPU", f"about {report.cpu_cycles:,} cycles, with {transfers} of transfers"))
        rate += f", or {report.pipelined_frames_per_second:,.1f} with the NPU and the CPU pipelined"
    return [*facts, ("frames a second", rate)]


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
    sections: list[pages.Section] = [
        pages.Figures(figures),
        *_sweep_sections(points),
        pages.Bars("Cycles by layer", names, by_bound, "cycles", "layer"),
        pages.TimelineChart("Engines", _spans(report, timeline), "cycle"),
        engines_table(report, "Stalls, in cycles"),
        layers_table(report),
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
    return [*sections, pages.Plot("Energy against time", [trade], "ms", "uJ"), sweep_table(points)]
