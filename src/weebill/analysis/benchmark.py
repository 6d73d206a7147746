"""How long a model takes, and how near each step comes to what the machine can do."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, fields, replace
from typing import Any

import numpy as np

from weebill.analysis import step_charts
from weebill.analysis.mismatch import packing_advice
from weebill.analysis.roofline import Roofline, measure_roofline
from weebill.analysis.structure import Structure, read_structure
from weebill.execution.executor import Arrays
from weebill.execution.feeds import sample_feed
from weebill.execution.local import LocalExecutor
from weebill.execution.profiles import CpuStep, RuntimeProfile, Step, Timing, TimingOptions
from weebill.native.model import title_of
from weebill.support import pages
from weebill.support.errors import Error
from weebill.support.files import job, remembers_inputs
from weebill.support.formatting import count_text, names_text, percent, shape_text, size_text


@dataclass
class LayerTime(Step):
    bytes: int  # of the tensors and the weights that it reads and writes, each once
    intensity: float  # the multiply-adds that it executes, for each byte
    roofline_share: float | None = None  # the least time that the machine allows, over the time that it took
    bound: str | None = None  # "compute" or "memory": which of them sets that least time


@dataclass
class OperationTime:
    """Of all the layers that are one kind of operation."""

    operation: str
    count: int
    seconds: float
    multiply_adds: int


@dataclass
class Benchmark(Timing):
    """The times are those of the runtime's `wb_run`."""

    model: str
    threads: int
    instruction_set: str
    inputs: dict[str, tuple[int, ...]]
    warmup: int
    arena_bytes: int
    device: str | None = None  # the Vulkan device's name
    on_cpu: list[CpuStep] = field(default_factory=list)
    advice: str | None = None  # if the file is packed for another processor
    layers: list[LayerTime] | None = None  # in the order of the run
    roofline: Roofline | None = None
    slowest: list[int] | None = None  # the layers' indices, by their time
    by_operation: list[OperationTime] | None = None  # the slowest first
    _structure: Structure | None = field(default=None, repr=False)
    _spans: list[pages.Span] = field(default_factory=list, repr=False)  # of one run, in microseconds

    @property
    def _lanes(self) -> list[str]:
        return ["device", "CPU"] if self.device else [f"thread {thread}" for thread in range(self.threads)]

    def save_trace(self, path: str | os.PathLike[str]) -> None:
        """For ui.perfetto.dev or chrome://tracing."""
        self._require_layers()
        with job(self):
            pages.write_trace(path, self.model, self._spans, self._lanes)

    def save_html(self, path: str | os.PathLike[str]) -> None:
        self._require_layers()
        with job(self):
            _page(self).save(path)

    def _require_layers(self) -> None:
        if self.layers is None:
            raise Error("that needs the layers' times: give layers=True")


@remembers_inputs
def bench(
    model: Any,
    feed: Mapping[str, Any] | None = None,
    *,
    threads: int = 1,
    seconds: float = 1.0,
    repeat: int | None = None,
    warmup: int = 3,
    layers: bool = False,
    network: str | None = None,
    backend: str = "cpu",
    **keywords: Any,
) -> Benchmark:
    """Times whatever `Session` takes: for `seconds`, or `repeat` times, on `feed` or else on seeded noise.

    `layers` also times each operation, on the CPU against its roofline. `keywords` are those of `compile`.
    """
    options = TimingOptions(threads, seconds, repeat, warmup, layers)
    executor = LocalExecutor(model, threads, network=network, backend=backend, **keywords)
    feed = sample_feed(executor.ports, keywords.get("shapes") or {}) if feed is None else executor.ports.checked(feed)
    return benchmark_of(title_of(model), executor.profile(feed, options), feed, options)


def benchmark_of(
    title: str, profile: RuntimeProfile, feed: Arrays, options: TimingOptions, affinity: str | None = None
) -> Benchmark:
    """The roofline is measured too, on the processors of `affinity`, if the steps were timed on this machine's."""
    report = Benchmark(
        **{field.name: getattr(profile, field.name) for field in fields(Timing)},
        model=title,
        threads=options.threads,
        instruction_set=profile.instruction_set,
        inputs={name: array.shape for name, array in feed.items()},
        warmup=options.warmup,
        arena_bytes=profile.arena_bytes,
        device=profile.device,
        on_cpu=profile.on_cpu,
    )
    if not profile.device:
        report.advice = packing_advice(profile.contents, profile.network, profile.instruction_set)
    if not options.layers:
        return report
    report._structure = read_structure(profile.contents, profile.network, list(report.inputs.values()))
    report.layers = []
    for step, traffic in zip(profile.steps, report._structure.steps, strict=True):
        intensity = step.multiply_adds * traffic.executed / max(traffic.bytes, 1)
        report.layers.append(LayerTime(**vars(step), bytes=traffic.bytes, intensity=intensity))
    layers, seconds = report.layers, [layer.seconds for layer in report.layers]
    report.slowest = costliest_first(seconds)
    report.by_operation = [
        OperationTime(kind, len(own), sum(seconds[i] for i in own), sum(layers[i].multiply_adds for i in own))
        for kind, own in by_kind([layer.operation for layer in layers], seconds).items()
    ]
    if profile.device:
        _add_device_spans(report)
    elif profile.trace is not None:
        for layer, by_thread in zip(report.layers, (1e6 * profile.trace).tolist(), strict=True):
            lanes = zip(report._lanes, by_thread, strict=True)
            report._spans += [_span(layer, lane, start, end) for lane, (start, end) in lanes if end > 0]
        _add_roofline(report, affinity)
    return report


def costliest_first(costs: Sequence[float]) -> list[int]:
    return sorted(range(len(costs)), key=lambda index: -costs[index])


def by_kind(kinds: Sequence[str], costs: Sequence[float]) -> dict[str, list[int]]:
    """The indices of each kind, the costliest kind first."""
    groups: dict[str, list[int]] = {}
    for index, kind in enumerate(kinds):
        groups.setdefault(kind, []).append(index)
    return dict(sorted(groups.items(), key=lambda group: -sum(costs[index] for index in group[1])))


def _add_roofline(report: Benchmark, affinity: str | None) -> None:
    assert report.layers is not None and report._structure
    rows = list(zip(report.layers, report._structure.steps, strict=True))
    arithmetics = {traffic.arithmetic for layer, traffic in rows if layer.multiply_adds and traffic.arithmetic}
    report.roofline = measure_roofline(arithmetics, report.threads, affinity)
    peaks = report.roofline.multiply_adds_per_second
    for layer, traffic in rows:  # the machine can do at least what a layer did
        if traffic.arithmetic in peaks and layer.seconds:
            rate = layer.multiply_adds * traffic.executed / layer.seconds
            peaks[traffic.arithmetic] = max(peaks[traffic.arithmetic], rate)
    for layer, traffic in rows:
        least = report.roofline.least_seconds(layer.multiply_adds * traffic.executed, traffic.arithmetic, layer.bytes)
        if layer.seconds:
            layer.bound = max(least, key=least.__getitem__)
            layer.roofline_share = min(1.0, least[layer.bound] / layer.seconds)


def _add_device_spans(report: Benchmark) -> None:
    """The steps' median times, end to end, as they run while they are timed."""
    start, on_cpu = 0.0, {row.step for row in report.on_cpu}
    for index, layer in enumerate(report.layers or []):
        end = start + 1e6 * layer.seconds
        report._spans.append(_span(layer, report._lanes[index in on_cpu], start, end))
        start = end


def _span(layer: LayerTime, lane: str, start: float, end: float) -> pages.Span:
    details: dict[str, str | int] = {"kernel": layer.kernel, "sources": ", ".join(layer.sources)}
    details |= {"multiply_adds": layer.multiply_adds, "bytes": layer.bytes}
    name = layer.sources[0] if layer.sources else layer.operation
    return pages.Span(lane, name, start, end, layer.operation, details)


def totals_table(totals: Sequence[OperationTime]) -> pages.PageTable:
    whole = sum(total.seconds for total in totals)
    rows = [
        (x.operation, x.count, f"{1e3 * x.seconds:.3f}", _share(x.seconds, whole), count_text(x.multiply_adds))
        for x in totals
    ]
    return pages.PageTable("Time by kind of operation", ["operation", ">count", ">ms", ">share", ">MACs"], rows)


def _share(part: float, whole: float) -> str:
    return f"{part / whole:.1%}" if whole else ""


def layers_table(layers: Sequence[LayerTime], in_order: bool = False) -> pages.PageTable:
    total = sum(layer.seconds for layer in layers)
    rows: list[tuple[object, ...]] = [
        (
            index,
            layer.operation,
            layer.kernel,
            f"{1e3 * layer.seconds:.3f}",
            _share(layer.seconds, total),
            count_text(layer.multiply_adds),
            size_text(layer.bytes),
            f"{layer.intensity:.1f}" if layer.intensity else "",
            f"{layer.multiply_adds / layer.seconds / 1e9:.1f}" if layer.multiply_adds and layer.seconds else "",
            f"{percent(layer.roofline_share)} of {layer.bound:7}" if layer.bound else "",
            names_text(layer.sources),
        )
        for index, layer in enumerate(layers)
    ]
    rows = rows if in_order else [rows[index] for index in costliest_first([layer.seconds for layer in layers])]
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


def _page(report: Benchmark) -> pages.Page:
    layers, structure = report.layers, report._structure
    assert layers is not None and structure
    figures = {
        "median": f"{report.median_ms:.4g} ms",
        "10th to 90th percentile": f"{report.p10_ms:.4g} to {report.p90_ms:.4g} ms",
        "multiply-adds": count_text(sum(layer.multiply_adds for layer in layers)) or "0",
        "arena": size_text(report.arena_bytes),
    }
    times = step_charts.bars("Time by layer", layers, [1e3 * layer.seconds for layer in layers], "ms")
    sections: list[pages.Section] = [pages.Figures(figures), totals_table(report.by_operation or []), times]
    if report.roofline and report.roofline.multiply_adds_per_second:
        sections.append(_roofline(report.roofline, layers, structure))
    if report.threads > 1 and report._spans:
        spans = [replace(s, start=s.start / 1e3, end=s.end / 1e3) for s in report._spans[: step_charts.MAX_DRAWN]]
        sections.append(pages.TimelineChart("One run, by thread", spans, "ms"))
    sections += [step_charts.arena(structure, layers), layers_table(layers), step_charts.graph(structure, layers)]
    inputs = ", ".join(f"{name} {shape_text(shape)}" for name, shape in report.inputs.items())
    subtitle = f"{report.runs} runs on {setting_text(report)}; {inputs}"
    return pages.Page(report.model, subtitle, sections, f"Note: {report.advice}" if report.advice else "")


def _roofline(roofline: Roofline, layers: Sequence[LayerTime], structure: Structure) -> pages.Plot:
    shown = [index for index, layer in enumerate(layers) if layer.multiply_adds and layer.seconds]
    longest = max(layer.seconds for layer in layers)
    series = []
    for kind in dict.fromkeys(layer.operation for layer in layers):
        own = {index: layers[index] for index in shown if layers[index].operation == kind}
        rates = [x.multiply_adds * structure.steps[i].executed / x.seconds / 1e9 for i, x in own.items()]
        labels = [f"{step_charts.label(i, x)}\n{percent(x.roofline_share)} of the roofline" for i, x in own.items()]
        sizes = [5 + 13 * (x.seconds / longest) ** 0.5 for x in own.values()]
        series.append(pages.Series(kind, [x.intensity for x in own.values()], rates, labels, sizes=sizes))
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
