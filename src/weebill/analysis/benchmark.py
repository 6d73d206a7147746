"""How long a model takes, and how near each step comes to what the machine can do."""

from collections.abc import Mapping
from dataclasses import fields
from typing import Any

from weebill.analysis.benchmark_report import Benchmark, LayerTime
from weebill.analysis.mismatch import packing_advice
from weebill.analysis.roofline import measure_roofline
from weebill.analysis.structure import read_structure
from weebill.execution.executor import Arrays
from weebill.execution.feeds import sample_feed
from weebill.execution.local import LocalExecutor
from weebill.execution.profiles import RuntimeProfile, Timing, TimingOptions
from weebill.native.model import title_of
from weebill.support.files import remembers_inputs
from weebill.support.pages import Span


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
    if profile.device:
        _add_device_spans(report)
    elif profile.trace is not None:
        for layer, by_thread in zip(report.layers, (1e6 * profile.trace).tolist(), strict=True):
            lanes = zip(report._lanes, by_thread, strict=True)
            report._spans += [_span(layer, lane, start, end) for lane, (start, end) in lanes if end > 0]
        _add_roofline(report, affinity)
    return report


def _add_roofline(report: Benchmark, affinity: str | None) -> None:
    assert report.layers is not None and report._structure
    rows = list(zip(report.layers, report._structure.steps, strict=True))
    arithmetics = {traffic.arithmetic for layer, traffic in rows if layer.multiply_adds}
    report.roofline = measure_roofline(arithmetics, report.threads, affinity)
    peaks = report.roofline.multiply_adds_per_second
    for layer, traffic in rows:  # the machine can do at least what a layer did
        if layer.multiply_adds and layer.seconds:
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


def _span(layer: LayerTime, lane: str, start: float, end: float) -> Span:
    details: dict[str, str | int] = {"kernel": layer.kernel, "sources": ", ".join(layer.sources)}
    details |= {"multiply_adds": layer.multiply_adds, "bytes": layer.bytes}
    return Span(lane, layer.sources[0] if layer.sources else layer.operation, start, end, layer.operation, details)
