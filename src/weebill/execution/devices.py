"""A real processor, this machine's or a board's, on which many files of one model are timed.

Each sample has a new session, so that where its memory happens to lie is noise between rounds, and favours no file.
"""

import hashlib
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass, field
from typing import Protocol

import numpy as np

from weebill import compiler, targets
from weebill.execution import choice, ssh
from weebill.execution.executor import Arrays, ExecutorOptions
from weebill.execution.local import LocalExecutor
from weebill.execution.profiles import Step, measure
from weebill.execution.remote import OUTPUT_FOLDER, input_files, results_of, runner_for, session_flags, steps_of
from weebill.ir.ops.builder import Builder
from weebill.native import binding
from weebill.native.model import Model
from weebill.support.errors import Error

_WEIGHT_BYTES = slice(32, 40)  # in the header


class TrialFile:
    """A .wb file as its tables and its weights. Files that differ only in block sizes share the weights."""

    def __init__(self, contents: bytes, like: "TrialFile | None" = None) -> None:
        start = len(contents) - int.from_bytes(contents[_WEIGHT_BYTES], "little")
        parts = {hashlib.sha256(part).hexdigest(): part for part in (contents[:start], contents[start:])}
        shared = like.parts if like else {}
        self.parts: dict[str, bytes] = {digest: shared.get(digest, part) for digest, part in parts.items()}

    def __bytes__(self) -> bytes:
        return b"".join(self.parts.values())


@dataclass
class Sample:
    """The times are the medians of its runs."""

    seconds: float
    arena_bytes: int
    steps: list[Step] = field(default_factory=list)
    outputs: list[np.ndarray] = field(default_factory=list)


class Device(Protocol):
    name: str
    architecture: targets.Architecture
    instruction_set: str
    feed: Arrays  # in the inputs' order; set it once, before the first sample

    def sample(
        self, file: TrialFile, repeat: int = 1, warmup: int = 0, layers: bool = False, outputs: bool = False
    ) -> Sample:
        """`layers` also times each step, and `outputs` also gives those."""

    def keep_only(self, files: Iterable[TrialFile]) -> None:
        """The others need take no more room."""


class LocalDevice(Device):
    name = "this machine"

    def __init__(self, threads: int | None, affinity: str | None) -> None:
        self._threads, self._affinity = threads, affinity
        self.instruction_set, self.feed = binding.instruction_set(), {}
        found = targets.target_for(self.instruction_set)
        self.architecture = (found or targets.host()).architecture

    def sample(
        self, file: TrialFile, repeat: int = 1, warmup: int = 0, layers: bool = False, outputs: bool = False
    ) -> Sample:
        executor = LocalExecutor(Model(bytes(file)), self._threads, affinity=self._affinity)
        results = list(executor.run(self.feed).values()) if outputs else []
        if not layers:
            seconds = measure(executor.bound(self.feed), 0, repeat, warmup).median_ms / 1e3
            return Sample(seconds, executor.arena_bytes or 0, outputs=results)
        with executor.profiling(self.feed) as run:
            seconds, *medians = np.median([run() for _ in range(warmup + repeat)][warmup:], axis=0).tolist()
        steps = executor.steps()
        for step, median in zip(steps, medians, strict=True):
            step.seconds = median
        return Sample(seconds, executor.arena_bytes or 0, steps, results)

    def keep_only(self, files: Iterable[TrialFile]) -> None:
        pass


class BoardDevice(Device):
    """The inputs, and each part of a file, cross the wire once."""

    def __init__(self, board: ssh.Board, connection: ssh.Connection, flags: list[str]) -> None:
        self.name, self.architecture = board.name, targets.linux_target(board.target).architecture
        self._connection, self._flags = connection, flags
        self._held: set[str] = set()
        self._inputs: list[str] = []
        self.feed = {}
        b = Builder()
        probe = compiler.compile(b.finish({"y": b.constant([0], np.float32)}))
        printed, _ = connection.run({"probe.wb": bytes(probe)}, ["probe.wb", "--json", *flags])
        self.instruction_set = results_of(printed, [])[1]["instruction_set"]

    def sample(
        self, file: TrialFile, repeat: int = 1, warmup: int = 0, layers: bool = False, outputs: bool = False
    ) -> Sample:
        files = {digest: part for digest, part in file.parts.items() if digest not in self._held}
        if not self._inputs:
            files |= (inputs := input_files(self.feed))
            self._inputs = list(inputs)
        self._held.update(file.parts)
        flags = ["--json", "--repeat", str(repeat), "--warmup", str(warmup), *self._flags]
        flags += ["--layers"] * layers + ["-o", OUTPUT_FOLDER] * outputs
        joining = f"cat {' '.join(file.parts)} >model.wb"
        arrays, report = results_of(*self._connection.run(files, ["model.wb", *self._inputs, *flags], joining))
        return Sample(report["median_ms"] / 1e3, report["arena_bytes"], steps_of(report), arrays)

    def keep_only(self, files: Iterable[TrialFile]) -> None:
        stale = self._held.difference(*(file.parts for file in files))
        self._held -= stale
        self._connection.remove(stale)


@contextmanager
def connected_device(where: ExecutorOptions, threads: int | None, show: Callable[[str], None]) -> Iterator[Device]:
    if where.on is None:
        yield LocalDevice(threads, where.affinity)
        return
    if not where.on.lower().startswith("ssh://"):
        cause = "an emulator's times say nothing of a chip's" if where.on == "qemu" else f"{where.on!r} is no board"
        raise Error(f"{cause}: give --on ssh://[user@]host[:port], or leave --on out to tune for this machine")
    board = choice.remote_target(where.on, where)
    assert isinstance(board, ssh.Board)
    runner = runner_for(board, where, lambda: nullcontext(show))
    with board.connected(runner) as connection:
        yield BoardDevice(board, connection, session_flags(where, threads))
