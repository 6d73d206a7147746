"""How long a model takes, and how near each step comes to what the machine can do."""

from __future__ import annotations

import math
import os
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

import numpy as np

from weebill.analysis.probe import CpuStep, Probe, Step, compiled_model, is_compiled, title_of
from weebill.analysis.samples import sample_feed
from weebill.analysis.timing import Timing, measure, profile
from weebill.native import binding
from weebill.support.errors import Error
from weebill.support.files import job, remembers_inputs

if TYPE_CHECKING:
    from weebill.analysis.roofline import Roofline
    from weebill.analysis.structure import Structure
    from weebill.support.pages import Span

TRACED_RUNS = 3


@dataclass
class LayerTime(Step):
    bytes: int  # of the tensors and the weights that it reads and writes, each once
    intensity: float  # the multiply-adds that it executes, for each byte
    roofline_share: float | None = None  # the least time that the machine allows, over the time that it took
    bound: str | None = None  # "compute" or "memory": which of them sets that least time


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
    layers: list[LayerTime] | None = None
    roofline: Roofline | None = None
    _structure: Structure | None = field(default=None, repr=False)
    _spans: list[Span] = field(default_factory=list, repr=False)  # of one run, in microseconds

    @property
    def _lanes(self) -> list[str]:
        return ["device", "CPU"] if self.device else [f"thread {thread}" for thread in range(self.threads)]

    def save_trace(self, path: str | os.PathLike[str]) -> None:
        """For ui.perfetto.dev or chrome://tracing."""
        from weebill.support.pages import write_trace

        self._require_layers()
        with job(self):
            write_trace(path, self.model, self._spans, self._lanes)

    def save_html(self, path: str | os.PathLike[str]) -> None:
        from weebill.analysis.display import benchmark_page

        self._require_layers()
        with job(self):
            benchmark_page(self).save(path)

    def _require_layers(self) -> None:
        if self.layers is None:
            raise Error("that needs the layers' times: give layers=True")


def add_advice(report: Benchmark, session: Probe) -> None:
    from weebill.analysis.mismatch import packing_advice

    report.advice = None if report.device else packing_advice(session, report.instruction_set)


def add_layers(report: Benchmark, session: Probe, steps: list[Step]) -> None:
    from weebill.analysis.structure import read_structure

    report._structure = read_structure(session.contents, session.network, list(report.inputs.values()))
    report.layers = []
    for step, traffic in zip(steps, report._structure.steps, strict=True):
        intensity = step.multiply_adds * traffic.executed / max(traffic.bytes, 1)
        report.layers.append(LayerTime(**vars(step), bytes=traffic.bytes, intensity=intensity))


def add_roofline(report: Benchmark, affinity: str | None) -> None:
    from weebill.analysis.roofline import measure_roofline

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


def add_spans(report: Benchmark, session: Probe, feed: Mapping[str, np.ndarray]) -> None:
    """Of the run of middle length, among a few."""
    from weebill.support.pages import Span

    runs = [session.traced(feed, report.threads) for _ in range(TRACED_RUNS)]
    times = sorted(runs, key=lambda run: run.max(initial=0))[len(runs) // 2]
    for layer, by_thread in zip(report.layers or [], (1e6 * times).tolist(), strict=True):
        name, details = layer.sources[0] if layer.sources else layer.operation, _details(layer)
        for lane, (start, end) in zip(report._lanes, by_thread, strict=True):
            report._spans += [Span(lane, name, start, end, layer.operation, details)] if end > 0 else []


def add_device_spans(report: Benchmark) -> None:
    """The steps' median times, end to end, as they run while they are timed."""
    from weebill.support.pages import Span

    start, on_cpu = 0.0, {row.step for row in report.on_cpu}
    for index, layer in enumerate(report.layers or []):
        name, end = layer.sources[0] if layer.sources else layer.operation, start + 1e6 * layer.seconds
        report._spans.append(Span(report._lanes[index in on_cpu], name, start, end, layer.operation, _details(layer)))
        start = end


def _details(layer: LayerTime) -> dict[str, str | int]:
    numbers = {"multiply_adds": layer.multiply_adds, "bytes": layer.bytes}
    return {"kernel": layer.kernel, "sources": ", ".join(layer.sources), **numbers}


@dataclass
class Protocol:
    """How to measure."""

    threads: int = 1
    seconds: float = 1.0
    repeat: int | None = None
    warmup: int = 3
    layers: bool = False

    def __post_init__(self) -> None:
        if not isinstance(self.seconds, int | float) or not 0 <= self.seconds < math.inf:
            raise Error(f"seconds must be a finite number, not {self.seconds!r}")
        counts = {"threads": (self.threads, 1), "repeat": (self.repeat, 1), "warmup": (self.warmup, 0)}
        for name, (count, least) in counts.items():
            if not (isinstance(count, int) and count >= least) and (name, count) != ("repeat", None):
                raise Error(f"{name} must be a whole number from {least}, not {count!r}")

    def report(
        self, title: str, feed: Mapping[str, np.ndarray], timing: Timing, instruction_set: str, arena_bytes: int
    ) -> Benchmark:
        return Benchmark(
            **vars(timing),
            model=title,
            threads=self.threads,
            instruction_set=instruction_set,
            inputs={name: array.shape for name, array in feed.items()},
            warmup=self.warmup,
            arena_bytes=arena_bytes,
        )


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
    protocol = Protocol(threads, seconds, repeat, warmup, layers)
    keywords |= {} if is_compiled(model) else {"network": network}
    session = Probe(compiled_model(model, keywords), threads, network=network, backend=backend)
    feed = sample_feed(session, keywords.get("shapes") or {}) if feed is None else feed
    return bench_session(session, title_of(model), feed, protocol, affinity=None)


def bench_session(
    session: Probe, title: str, given: Mapping[str, Any], protocol: Protocol, affinity: str | None
) -> Benchmark:
    feed, lengths = session.checked(given), (protocol.seconds, protocol.repeat, protocol.warmup)
    timing, steps = (
        profile(session, feed, *lengths) if protocol.layers else (measure(session.bound(feed), *lengths), [])
    )
    report = protocol.report(title, feed, timing, binding.instruction_set(), session.arena_bytes or 0)
    if session.device:
        report.device, report.on_cpu = session.device.name, session.cpu_steps()
    add_advice(report, session)
    if protocol.layers:
        add_layers(report, session, steps)
    if protocol.layers and session.device:
        add_device_spans(report)
    elif protocol.layers:
        add_spans(report, session, feed)
        add_roofline(report, affinity)
    return report
