"""A session that also shows what the runtime knows of its own work."""

import ctypes
import os
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

import weebill
from weebill.native import binding
from weebill.native.binding import text
from weebill.native.model import Model
from weebill.session import Session
from weebill.support.errors import Error
from weebill.support.limits import MAX_ELEMENTS

Shapes = Mapping[str, Sequence[int | str]]


@dataclass
class Step:
    operation: str
    kernel: str  # empty until the sizes are known
    sources: list[str]
    multiply_adds: int
    seconds: float


@dataclass
class CpuStep:
    """A step that a session on a device leaves to the CPU."""

    step: int
    operation: str
    reason: str


class StepOutput(NamedTuple):
    step: int
    sources: list[str]
    array: np.ndarray  # in the runtime's own layout


class Probe(Session):
    def __init__(self, model: Any, threads: int | None = None, **options: Any) -> None:
        super().__init__(model, threads, **options)
        self.network: str | None = options.get("network")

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

    def frame_format(self, name: str) -> str | None:
        """If the model preprocesses this input: rgb, bgr, grey or nv12."""
        return self.metadata.get("frame_format") if self.metadata.get("preprocess") == name else None

    def checked(self, feed: Mapping[str, Any]) -> dict[str, np.ndarray]:
        """The feed as the runtime would get it."""
        return dict(zip(self.inputs, self._checked(feed), strict=True))

    def accepts(self, feed: Mapping[str, Any]) -> bool:
        try:
            self._checked(feed)
        except Error:
            return False
        return True

    def bound(self, feed: Mapping[str, Any]) -> Callable[[], None]:
        """A function that runs the model on this feed, with no checks and no copies."""
        arrays = self._checked(feed)
        self._bind(arrays)

        def run(_kept_alive: object = arrays) -> None:
            if status := self._runtime.wb_run(self._handle):
                self._check_run(status)

        return run

    def set_profiling(self, on: bool) -> None:
        self._runtime.wb_set_profiling(self._handle, on)

    @contextmanager
    def profiling(self, feed: Mapping[str, Any]) -> Iterator[Callable[[], list[float]]]:
        """Gives a function that runs the model, and returns the seconds of the whole and of each step."""
        kept_alive, steps = self._checked(feed), self._all(self._runtime.wb_step)
        self._bind(kept_alive)
        clock, run, idle, handle = time.perf_counter, self._runtime.wb_run, self._runtime.wb_arena_bytes, self._handle

        def timed() -> list[float]:
            # A call from Python takes a microsecond, which counts in a small model. An idle one tells how long.
            idle(handle)
            before, _, start, status, end = clock(), idle(handle), clock(), run(handle), clock()
            self._check_run(status)
            own = [step.seconds for step in steps]
            return [max(end - start - (start - before), sum(own)), *own]

        self.set_profiling(True)
        try:
            yield timed
        finally:
            self.set_profiling(False)

    def traced(self, feed: Mapping[str, Any], threads: int) -> np.ndarray:
        """One run, as [step, thread, start or end] in seconds. A thread that had no part in a step has zeros."""
        spans = np.zeros((len(self.steps()), threads, 2))
        with self.profiling(feed) as run:
            binding.check(self._runtime.wb_set_trace(self._handle, spans.ctypes.data, spans.size // 2))
            try:
                run()
            finally:
                self._runtime.wb_set_trace(self._handle, None, 0)
        return np.where(spans > 0, spans - spans.min(initial=np.inf, where=spans > 0), 0)

    def written(self, feed: Mapping[str, Any]) -> list[StepOutput]:
        """One run, with a copy of each tensor that a step writes; in a loop, of its last."""
        copies: dict[tuple[int, int], StepOutput] = {}

        @binding.StepHook
        def copy(_: object, step: int, index: int, tensor: Any, strides: Any) -> None:
            info = tensor.contents
            copies[step, index] = StepOutput(step, text(info.name).splitlines(), _strided_copy(info, strides))

        self._runtime.wb_set_step_hook(self._handle, copy, None)
        try:
            self.run(feed)
        finally:
            self._runtime.wb_set_step_hook(self._handle, binding.StepHook(), None)
        return list(copies.values())

    def steps(self) -> list[Step]:
        return [
            Step(text(s.operation), text(s.kernel), text(s.source).splitlines(), int(s.multiply_adds), s.seconds)
            for s in self._all(self._runtime.wb_step)
        ]

    def cpu_steps(self) -> list[CpuStep]:
        steps = enumerate(self._all(self._runtime.wb_step))
        return [CpuStep(index, text(s.operation), text(s.why_on_cpu)) for index, s in steps if s.why_on_cpu]

    def input_shapes(self, given: Shapes) -> dict[str, tuple[int | None, ...]]:
        """The shape of each input, with the free sizes that `given` pins."""
        shapes = {name: port.shape for name, port in self.inputs.items()}
        for name, sizes in given.items():
            if name not in shapes:
                raise Error(f"the model has no input named {name!r}; it has {', '.join(map(repr, shapes))}")
            own = self._accepted[name].shape
            pinned = tuple(size if isinstance(size, int) else None for size in sizes)
            if len(own) != len(pinned) or any(a not in (None, b) for a, b in zip(own, pinned, strict=True)):
                raise Error(f"input {name!r} must have shape {shape_text(own)}, not {shape_text(sizes)}")
            if any(size is not None and not 0 < size <= MAX_ELEMENTS for size in pinned):
                raise Error(f"the sizes of input {name!r} must be from 1 to {MAX_ELEMENTS}, not {shape_text(sizes)}")
            shapes[name] = pinned
        return shapes

    def planned_shapes(self) -> list[Any] | None:
        """Those of the inputs, unless a size is still free."""
        return None if any(None in shape for shape in self._shapes) else self._shapes

    def resize(self, given: Shapes) -> None:
        """Plans for these sizes without running, unless a size is still free."""
        shapes = list(self.input_shapes(given).values())
        if not any(None in shape for shape in shapes):
            self._resize(shapes)


def _strided_copy(info: binding.TensorInfo, strides: Any) -> np.ndarray:
    dtype, shape = binding.DTYPES[info.type], info.shape[: info.rank]
    if not info.bytes:
        return np.empty(shape, dtype)
    first = np.frombuffer((ctypes.c_char * dtype.itemsize).from_address(info.data), dtype)
    return np.lib.stride_tricks.as_strided(first, shape, [dtype.itemsize * s for s in strides[: info.rank]]).copy()


def is_compiled(model: Any) -> bool:
    is_path = isinstance(model, str | os.PathLike)
    return isinstance(model, Model) or (is_path and os.fsdecode(model).lower().endswith(".wb"))


def compiled_model(model: Any, keywords: Mapping[str, Any]) -> Any:
    """Of the keywords of `compile`, a compiled model takes only `shapes`, which give its free sizes."""
    if not is_compiled(model):
        return weebill.compile(model, **keywords)
    for name in keywords.keys() - {"shapes"}:
        raise Error(f"{title_of(model)} is compiled already, so {name} cannot apply to it")
    return model


def title_of(model: Any) -> str:
    return os.path.basename(os.fsdecode(model)) if isinstance(model, str | os.PathLike) else "the model"


@contextmanager
def plain_kernels() -> Iterator[None]:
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


def shape_text(shape: Sequence[int | str | None]) -> str:
    return f"[{', '.join('any' if size is None else str(size) for size in shape)}]"
