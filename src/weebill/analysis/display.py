"""The tables and the pages of `inspect` and `bench`."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from typing import TYPE_CHECKING

import numpy as np

from weebill.analysis.formatting import count_text, names_text, percent, size_text
from weebill.analysis.probe import shape_text
from weebill.support import pages

if TYPE_CHECKING:
    from weebill.analysis.benchmark import Benchmark, LayerTime
    from weebill.analysis.inspection import InspectedOperation, InspectedTensor, Inspection
    from weebill.analysis.roofline import Roofline
    from weebill.analysis.structure import Structure

MAX_DRAWN = 3000  # steps; a browser is slow with more


def ports_table(report: Inspection) -> pages.PageTable:
    def row(role: str, tensor: InspectedTensor) -> tuple[str, ...]:
        quantization = f"scale {tensor.scale:g}, zero point {tensor.zero_point}" if tensor.scale else ""
        return role, tensor.name, f"{tensor.dtype} {shape_text(tensor.shape)}", quantization

    rows = [*(row("input", x) for x in report.inputs), *(row("output", y) for y in report.outputs)]
    return pages.PageTable("Inputs and outputs", [""] * 4, rows)


def operations_table(report: Inspection) -> pages.PageTable:
    rows = [
        (index, row.operation, row.kernel, row.layout or "", count_text(row.multiply_adds), names_text(row.sources))
        for index, row in enumerate(report.operations)
    ]
    title = f"Operations, with this processor's kernels ({report.instruction_set})"
    title = f"Operations, on {report.device}" if report.device else title
    return pages.PageTable(title, [">#", "operation", "kernel", "weights", ">multiply-adds", "source nodes"], rows)


def cpu_steps_table(report: Inspection | Benchmark) -> pages.PageTable | None:
    rows = [(row.step, row.operation, row.reason) for row in report.on_cpu]
    return pages.PageTable("Operations that run on the CPU", [">#", "operation", "reason"], rows) if rows else None


def peak_table(report: Inspection) -> pages.PageTable | None:
    if report.peak is None:
        return None
    title = (
        f"The arena is fullest at step {report.peak.step}, {names_text(report.operations[report.peak.step].sources)}"
    )
    rows = [(size_text(b.bytes), f"{b.first} to {b.last}", b.source) for b in report.peak.buffers]
    return pages.PageTable(title, [">buffer", "steps", "written by"], rows)


def inspection_page(report: Inspection) -> pages.Page:
    figures = {"operations": str(len(report.operations)), "file": size_text(report.file_bytes)}
    sections: list[pages.Section | None] = [pages.Figures(figures), ports_table(report)]
    if report._structure:
        figures["arena"] = size_text(report.arena_bytes or 0)
        figures["multiply-adds"] = count_text(sum(row.multiply_adds for row in report.operations)) or "0"
        work = _bars("Work by layer", report.operations, [row.multiply_adds / 1e6 for row in report.operations], "MMAC")
        sections += [_arena(report._structure, report.operations), peak_table(report), work]
        sections.append(_graph(report._structure, report.operations))
    if report.float_fallbacks:
        rows = [(", ".join(place.operators), ", ".join(place.sources)) for place in report.float_fallbacks]
        sections.append(pages.PageTable("Places that fall back to float", ["operators", "source nodes"], rows))
    sections += [cpu_steps_table(report), operations_table(report)]
    alarm = "" if report._structure else "The graph and the arena depend on the free sizes: give them with --shape."
    return pages.Page(
        report.model, "What it is made of, and what it costs", [*filter(None, sections)], alarm or _advice(report)
    )


def layers_table(layers: Sequence[LayerTime]) -> pages.PageTable:
    total = sum(layer.seconds for layer in layers)
    rows: list[tuple[object, ...]] = [
        (
            index,
            layer.operation,
            layer.kernel,
            f"{1e3 * layer.seconds:.3f}",
            f"{layer.seconds / total:.1%}" if total else "",
            count_text(layer.multiply_adds),
            size_text(layer.bytes),
            f"{layer.intensity:.1f}" if layer.intensity else "",
            f"{layer.multiply_adds / layer.seconds / 1e9:.1f}" if layer.multiply_adds and layer.seconds else "",
            f"{percent(layer.roofline_share)} of {layer.bound:7}" if layer.bound else "",
            names_text(layer.sources),
        )
        for index, layer in enumerate(layers)
    ]
    work = count_text(sum(layer.multiply_adds for layer in layers))
    rows.append(("", "in all", "", f"{1e3 * total:.3f}", "", work, size_text(sum(x.bytes for x in layers)), *[""] * 4))
    headers = [">#", "operation", "kernel", ">ms", ">share", ">MACs", ">bytes", ">MAC/byte", ">GMAC/s", ">roofline"]
    return pages.PageTable("Operations", [*headers, "source nodes"], rows)


def roofline_text(roofline: Roofline) -> str:
    peaks = [f"{rate / 1e9:.0f} GMAC/s in {name}" for name, rate in roofline.multiply_adds_per_second.items()]
    rates = list(roofline.bytes_per_second.values())
    return ", ".join([*peaks, f"{max(rates) / 1e9:.0f} GB/s in the cache, {rates[-1] / 1e9:.0f} GB/s beyond"])


def setting_text(report: Benchmark) -> str:
    if report.device:
        return f"on {report.device}, with {len(report.on_cpu) or 'none'} of its operations on the CPU"
    return f"{report.threads} thread{'' if report.threads == 1 else 's'}, {report.instruction_set}"


def benchmark_page(report: Benchmark) -> pages.Page:
    layers = report.layers
    assert layers is not None and report._structure
    figures = {
        "median": f"{report.median_ms:.4g} ms",
        "10th to 90th percentile": f"{report.p10_ms:.4g} to {report.p90_ms:.4g} ms",
        "multiply-adds": count_text(sum(layer.multiply_adds for layer in layers)) or "0",
        "arena": size_text(report.arena_bytes),
    }
    sections = [pages.Figures(figures), _bars("Time by layer", layers, [1e3 * x.seconds for x in layers], "ms")]
    if report.roofline and report.roofline.multiply_adds_per_second:
        sections.append(_roofline(report.roofline, layers, report._structure))
    if report.threads > 1 and report._spans:
        spans = [replace(s, start=s.start / 1e3, end=s.end / 1e3) for s in report._spans[:MAX_DRAWN]]
        sections.append(pages.TimelineChart("One run, by thread", spans, "ms"))
    sections += [_arena(report._structure, layers), layers_table(layers), _graph(report._structure, layers)]
    inputs = ", ".join(f"{name} {shape_text(shape)}" for name, shape in report.inputs.items())
    return pages.Page(
        report.model, f"{report.runs} runs on {setting_text(report)}; {inputs}", sections, _advice(report)
    )


Rows = Sequence["InspectedOperation | LayerTime"]


def _label(index: int, row: InspectedOperation | LayerTime) -> str:
    return f"{index}: {names_text(row.sources, 2)}\n{row.kernel}"


def _bars(title: str, rows: Rows, values: Sequence[float], unit: str) -> pages.Section:
    series = {
        kind: [value if row.operation == kind else None for row, value in zip(rows, values, strict=True)]
        for kind in dict.fromkeys(row.operation for row in rows)
    }
    return pages.Bars(title, [_label(*entry) for entry in enumerate(rows)], series, unit, "step")


def _arena(structure: Structure, rows: Rows) -> pages.Blocks:
    top = max((buffer.offset + buffer.bytes for buffer in structure.buffers), default=0)
    unit, name = (1e6, "MB") if top >= 1e6 else (1e3, "kB")
    blocks = []
    for buffer in structure.buffers[:MAX_DRAWN]:
        label = f"{buffer.source}\n{size_text(buffer.bytes)}, steps {buffer.first} to {buffer.last}"
        addresses = buffer.offset / unit, (buffer.offset + buffer.bytes) / unit
        blocks.append(
            pages.Rectangle(label, buffer.first - 0.5, buffer.last + 0.5, *addresses, rows[buffer.first].operation)
        )
    note = "Each buffer at its address, from its first step to its last. The kernels' scratch lies above them."
    return pages.Blocks("The arena over time", blocks, "step", name, note, kinds=[row.operation for row in rows])


def _graph(structure: Structure, rows: Rows) -> pages.Flow:
    nodes = [
        pages.FlowNode(
            f"{index} {row.operation}", f"{step.result}   {names_text(row.sources)}", row.operation, step.inputs
        )
        for index, (row, step) in enumerate(zip(rows[:MAX_DRAWN], structure.steps, strict=False))
    ]
    note = "A row for each operation, with the source nodes that it does the work of."
    return pages.Flow("The graph after fusion", nodes, note)


def _roofline(roofline: Roofline, layers: Sequence[LayerTime], structure: Structure) -> pages.Plot:
    shown = [index for index, layer in enumerate(layers) if layer.multiply_adds and layer.seconds]
    longest = max(layer.seconds for layer in layers)
    series = []
    for kind in dict.fromkeys(layer.operation for layer in layers):
        own = [index for index in shown if layers[index].operation == kind]
        rates = [layers[i].multiply_adds * structure.steps[i].executed / layers[i].seconds / 1e9 for i in own]
        labels = [f"{_label(i, layers[i])}\n{percent(layers[i].roofline_share)} of the roofline" for i in own]
        sizes = [5 + 13 * (layers[i].seconds / longest) ** 0.5 for i in own]
        series.append(pages.Series(kind, [layers[i].intensity for i in own], rates, labels, sizes=sizes))
    intensities = [layers[index].intensity for index in shown] or [1]
    bandwidths = list(roofline.bytes_per_second.values())
    for name, peak in roofline.multiply_adds_per_second.items():
        for place, bandwidth, mode in ("cache", max(bandwidths), "dashes"), ("memory", bandwidths[-1], "lines"):
            ridge = peak / bandwidth
            x = [min(*intensities, ridge) / 1.5, ridge, max(*intensities, ridge) * 1.5]
            y = np.minimum(np.multiply(x, bandwidth), peak) / 1e9
            series.append(pages.Series(f"{name} roof, from {place}", x, y.tolist(), mode=mode, colour=pages.INK))
    note = f"This machine: {roofline_text(roofline)}. A larger point takes longer."
    return pages.Plot("Roofline", series, "multiply-adds for each byte", "GMAC/s executed", True, True, note)


def _advice(report: Benchmark | Inspection) -> str:
    return f"Note: {report.advice}" if report.advice else ""
