"""Runs a model on this machine's processor or GPU, and shows what the runtime knows of its own work."""

import ctypes
import os
import time
from collections import Counter
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, nullcontext
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from weebill.execution.executor import Executor, Ports, Shapes
from weebill.execution.profiles import CpuStep, RuntimeProfile, Step, Timing, TimingOptions, measure, turns, typical_run
from weebill.native import binding
from weebill.native.binding import text
from weebill.session import Session, checked_inputs, compiled_network

MAX_SAMPLES = 1 << 22  # of steps' times
TRACED_RUNS = 3


class StepOutput(NamedTuple):
    step: int
    sources: list[str]
    array: np.ndarray  # in the runtime's own layout


class LocalExecutor(Session, Executor):
    """`plain` takes the plain C kernels. `keywords` are those of `weebill.compile`."""

    def __init__(
        self,
        model: Any,
        threads: int | None = 1,
        *,
        network: str | None = None,
        backend: str = "cpu",
        affinity: str | None = None,
        plain: bool = False,
        **keywords: Any,
    ) -> None:
        model = compiled_network(model, network, keywords)
        with _plain_kernels() if plain else nullcontext():
            super().__init__(model, threads, network=network, backend=backend, affinity=affinity)
        self.name = "plain kernels" if plain else "weebill" if backend == "cpu" else f"weebill on {backend}"
        self.ports = Ports(self.inputs, self._accepted, self.outputs, self.metadata)
        self.network = network

    @property
    def contents(self) -> bytes:
        """Of its .wb file, as it was verified."""
        size = ctypes.c_size_t()
        address = self._runtime.wb_model_contents(self._model_handle, size)
        return bytes((ctypes.c_char * size.value).from_address(address))

    @property
    def arena_bytes(self) -> int | None:
        """None until the sizes are known."""
        return self._runtime.wb_arena_bytes(self._handle) or None

    def profile(self, feed: Mapping[str, Any], options: TimingOptions) -> RuntimeProfile:
        if options.layers:
            timing, steps = self._time_steps(feed, options)
        else:
            timing, steps = measure(self.bound(feed), options.seconds, options.repeat, options.warmup), []
        profile = RuntimeProfile(
            **vars(timing),
            contents=self.contents,
            network=self.network,
            instruction_set=binding.instruction_set(),
            arena_bytes=self.arena_bytes or 0,
            steps=steps,
            device=self.device.name if self.device else None,
            on_cpu=self.cpu_steps(),
        )
        if options.layers and not self.device:
            traces = [self.traced(feed, options.threads) for _ in range(TRACED_RUNS)]
            profile.trace = sorted(traces, key=lambda trace: trace.max(initial=0))[TRACED_RUNS // 2]
        return profile

    def _time_steps(self, feed: Mapping[str, Any], options: TimingOptions) -> tuple[Timing, list[Step]]:
        """The whole and the steps, from the same runs."""
        samples = []
        with self.profiling(feed) as run:
            for _ in range(options.warmup):
                run()
            for _ in turns(options.seconds, options.repeat):
                samples.append(run())
                if not options.repeat and len(samples) * len(samples[0]) > MAX_SAMPLES:
                    break
        typical = typical_run(np.array(samples))[1:].tolist()
        steps = [replace(step, seconds=own) for step, own in zip(self.steps(), typical, strict=True)]
        return Timing.of([sample[0] for sample in samples]), steps

    def bound(self, feed: Mapping[str, Any]) -> Callable[[], None]:
        """A function that runs the model on this feed, with no checks and no copies, from an empty cache."""
        arrays = checked_inputs(feed, self._accepted, self._frame_notes)
        self._bind(arrays)

        def run(_kept_alive: object = arrays) -> None:
            if self._grows:
                self.truncate_cache(0)
            if status := self._runtime.wb_run(self._handle):
                self._check_run(status)

        return run

    @contextmanager
    def profiling(self, feed: Mapping[str, Any]) -> Iterator[Callable[[], list[float]]]:
        """Gives a function that runs the model, and returns the seconds of the whole and of each step."""
        kept_alive, steps = checked_inputs(feed, self._accepted, self._frame_notes), self._steps
        self._bind(kept_alive)
        clock, run, idle, handle = time.perf_counter, self._runtime.wb_run, self._runtime.wb_arena_bytes, self._handle

        def timed() -> list[float]:
            if self._grows:
                self.truncate_cache(0)
            # A call from Python takes a microsecond, which counts in a small model. An idle one tells how long.
            idle(handle)
            before, _, start, status, end = clock(), idle(handle), clock(), run(handle), clock()
            self._check_run(status)
            own = [step.seconds for step in steps]
            return [max(end - start - (start - before), sum(own)), *own]

        self._runtime.wb_set_profiling(handle, True)
        try:
            yield timed
        finally:
            self._runtime.wb_set_profiling(handle, False)

    def traced(self, feed: Mapping[str, Any], threads: int) -> np.ndarray:
        """One run, as [step, thread, start or end] in seconds. A thread that had no part in a step has zeros."""
        spans = np.zeros((len(self._steps), threads, 2))
        with self.profiling(feed) as run:
            binding.check(self._runtime.wb_set_trace(self._handle, spans.ctypes.data, spans.size // 2))
            try:
                run()
            finally:
                self._runtime.wb_set_trace(self._handle, None, 0)
        return np.where(spans > 0, spans - spans.min(initial=np.inf, where=spans > 0), 0)

    def step_outputs(self, feed: Mapping[str, Any]) -> list[StepOutput]:
        """A first run, with a copy of each tensor that a step writes; in a loop, of its last."""
        copies: dict[tuple[int, int], StepOutput] = {}

        def copy(_: object, step: int, index: int, tensor: Any, strides: Any) -> None:
            info = tensor.contents
            copies[step, index] = StepOutput(step, text(info.name).splitlines(), _strided_copy(info, strides))

        self._run_with_hook(feed, copy)
        return list(copies.values())

    def step_counts(self, feed: Mapping[str, Any]) -> Counter[int]:
        """How often each step writes a tensor in one run, which in a loop is once for each iteration."""
        steps: list[int] = []
        self._run_with_hook(feed, lambda _, step, index, *__: steps.append(step) if index == 0 else None)
        return Counter(steps)

    def _run_with_hook(self, feed: Mapping[str, Any], function: Callable[..., None]) -> None:
        self.reset()
        self.set_seed(0)
        with self.hooked(function):
            self.run(feed)

    @contextmanager
    def hooked(self, function: Callable[..., None]) -> Iterator[None]:
        """The runs meanwhile call it as a `wb_step_hook`."""
        hook = binding.StepHook(function)
        self._runtime.wb_set_step_hook(self._handle, hook, None)
        try:
            yield
        finally:
            self._runtime.wb_set_step_hook(self._handle, binding.StepHook(), None)

    def steps(self) -> list[Step]:
        return [
            Step(text(s.operation), text(s.kernel), text(s.source).splitlines(), int(s.multiply_adds), s.seconds)
            for s in self._steps
        ]

    def cpu_steps(self) -> list[CpuStep]:
        steps = enumerate(self._steps)
        return [CpuStep(index, text(s.operation), text(s.why_on_cpu)) for index, s in steps if s.why_on_cpu]

    def resize(self, given: Shapes) -> list[Any] | None:
        """Plans for these sizes without running, and returns the inputs' shapes. None if a size is still free."""
        shapes = list(self.ports.input_shapes(given).values())
        if any(None in shape for shape in shapes):
            return None
        self._resize(shapes)
        return shapes


def _strided_copy(info: binding.TensorInfo, strides: Any) -> np.ndarray:
    dtype, shape = binding.DTYPES[info.type], info.shape[: info.rank]
    if not info.bytes:
        return np.empty(shape, dtype)
    first = np.frombuffer((ctypes.c_char * dtype.itemsize).from_address(info.data), dtype)
    return np.lib.stride_tricks.as_strided(first, shape, [dtype.itemsize * s for s in strides[: info.rank]]).copy()


@contextmanager
def _plain_kernels() -> Iterator[None]:
    """For the sessions that are created meanwhile."""
    before = os.environ.get("WEEBILL_ISA")
    os.environ["WEEBILL_ISA"] = "plain"
    try:
        yield
    finally:
        if before is None:
            del os.environ["WEEBILL_ISA"]
        else:
            os.environ["WEEBILL_ISA"] = before
