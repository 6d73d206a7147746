"""Runs a model with wb-run on a remote target: under QEMU, or on a board over ssh."""

import io
import json
from collections.abc import Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager
from dataclasses import fields
from functools import partial
from pathlib import Path
from typing import Any, Protocol

import numpy as np

from weebill.execution.executor import Arrays, Executor, ExecutorOptions, ProgressDisplay, no_progress
from weebill.execution.local import LocalExecutor
from weebill.execution.processes import Child, KeptChild
from weebill.execution.profiles import MIN_RUNS, CpuStep, RuntimeProfile, Step, Timing, TimingOptions
from weebill.native import gpus
from weebill.session import compiled_network
from weebill.support.arrays import npy_bytes
from weebill.support.errors import Error

OUTPUT_FOLDER = "out"
_SIGILL, _SIGKILL = 4, 9  # as the target's Linux numbers them, whatever this machine is


class RemoteTarget(Protocol):
    name: str  # as --on gives it
    target: str

    def execute(self, runner: Path, files: Mapping[str, bytes], arguments: Sequence[str]) -> tuple[bytes, list[bytes]]:
        """Runs it in a new folder that holds the files. Returns what it printed, and 0.npy, 1.npy, ..."""

    def start(
        self, runner: Path, files: Mapping[str, bytes], arguments: Sequence[str]
    ) -> AbstractContextManager[Child]:
        """The same, with its standard input and output left open to the caller."""


class RemoteExecutor(Executor):
    """Unless `options` name a wb-run, one is built for the target."""

    def __init__(
        self,
        remote: RemoteTarget,
        options: ExecutorOptions,
        model: Any,
        *,
        threads: int | None = None,
        network: str | None = None,
        progress: ProgressDisplay = no_progress,
        **keywords: Any,
    ) -> None:
        self._remote, self._options, self._progress = remote, options, progress
        # It verifies the file and describes it, and never runs.
        self._local = LocalExecutor(compiled_network(model, network, keywords, remote.target), network=network)
        self.name, self.ports = f"weebill on {remote.name}", self._local.ports
        self._flags = session_flags(options, threads, network)
        self._server: KeptChild | None = None
        self._seed = 0

    def run(self, feed: Mapping[str, Any]) -> dict[str, np.ndarray]:
        outputs = self._request(self._server.get(), feed) if self._server else self._execute(feed, [])[0]
        return dict(zip(self.ports.outputs, outputs, strict=True))

    @contextmanager
    def connected(self) -> Iterator[None]:
        runner = runner_for(self._remote, self._options, self._progress)
        try:
            with KeptChild(partial(self._serving, runner)) as self._server:
                self._server.get()
                yield
        finally:
            self._server = None

    def reset(self) -> None:
        if self._server:
            self._server.get().send(b"r")

    def set_seed(self, seed: int) -> None:
        self._local.set_seed(seed)  # which checks it
        self._seed = seed
        if self._server:
            self._send_seed(self._server.get())

    @contextmanager
    def _serving(self, runner: Path) -> Iterator[Child]:
        """runtime/runner/serve.c is the other end."""
        arguments = ["model.wb", "--serve", *self._flags]
        with self._remote.start(runner, {"model.wb": self._local.contents}, arguments) as server:
            server.read(1)  # it is ready
            self._send_seed(server)
            yield server

    def _send_seed(self, server: Child) -> None:
        server.send(b"s" + self._seed.to_bytes(8, "little"))

    def _request(self, server: Child, feed: Mapping[str, Any]) -> list[np.ndarray]:
        server.send(b"".join([b"x", *map(npy_bytes, self.ports.checked(feed).values())]))
        try:
            return [np.lib.format.read_array(server) for _ in self.ports.outputs]
        except ValueError as error:
            server.finish()
            raise Error(f"the results of wb-run cannot be read: {error}") from error

    def profile(self, feed: Mapping[str, Any], options: TimingOptions) -> RuntimeProfile:
        flags = ["--repeat", str(options.repeat or MIN_RUNS), "--warmup", str(options.warmup)]
        flags += ["--seconds", f"{0 if options.repeat else options.seconds:f}"]
        if options.layers:
            flags.append("--layers")
        _, report = self._execute(feed, flags)
        return RuntimeProfile(
            **{field.name: report[field.name] for field in fields(Timing)},
            contents=self._local.contents,
            network=self._local.network,
            instruction_set=report["instruction_set"],
            arena_bytes=report["arena_bytes"],
            steps=steps_of(report),
            device=report.get("device"),
            on_cpu=[CpuStep(**row) for row in report.get("on_cpu", [])],
        )

    def _execute(self, feed: Mapping[str, Any], flags: list[str]) -> tuple[list[np.ndarray], dict[str, Any]]:
        """The outputs, and what `wb-run --json` prints."""
        arrays = self.ports.checked(feed)
        files = {"model.wb": self._local.contents, **input_files(arrays)}
        runner = runner_for(self._remote, self._options, self._progress)
        arguments = [*files, "-o", OUTPUT_FOLDER, "--json", "--seed", str(self._seed), *self._flags, *flags]
        outputs, report = results_of(*self._remote.execute(runner, files, arguments))
        if reasons := {row["step"]: row["reason"] for row in report.get("on_cpu", [])}:
            self._local.bound(arrays)  # the work of a step depends on the sizes
            gpus.warn_if_idle([step.multiply_adds for step in self._local.steps()], reasons)
        return outputs, report


def runner_for(remote: RemoteTarget, options: ExecutorOptions, progress: ProgressDisplay) -> Path:
    if options.runner:
        return options.runner
    from weebill.deploy.cross import CrossBuilder

    vulkan, debug = options.backend != "cpu", bool(options.gdb)
    with progress() as show:
        return CrossBuilder(remote.target, debug=debug, vulkan=vulkan, progress=show).runner()


def session_flags(options: ExecutorOptions, threads: int | None, network: str | None = None) -> list[str]:
    given = {"--threads": threads, "--network": network, "--affinity": options.affinity}
    given["--backend"] = None if options.backend == "cpu" else options.backend
    return [word for name, value in given.items() if value is not None for word in (name, str(value))]


def input_files(arrays: Arrays) -> dict[str, bytes]:
    return {f"input{index}.npy": bytes(npy_bytes(array)) for index, array in enumerate(arrays.values())}


def results_of(printed: bytes, saved: Sequence[bytes]) -> tuple[list[np.ndarray], dict[str, Any]]:
    try:
        return [np.load(io.BytesIO(data)) for data in saved], json.loads(printed.decode(errors="replace"))
    except (ValueError, EOFError) as error:
        raise Error(f"the results of wb-run cannot be read: {error}") from error


def steps_of(report: Mapping[str, Any]) -> list[Step]:
    return [
        Step(row["operation"], row["kernel"], row["source"].splitlines(), row["multiply_adds"], row["ms"] / 1e3)
        for row in report["layers"]
    ]


def failure(where: str, status: int, printed: bytes) -> Error:
    """Of wb-run. A signal is a negative status, or from a shell one above 128."""
    number = -status if status < 0 else status - 128
    causes = {
        _SIGILL: "wb-run met an illegal instruction: it is built for the wrong processor",
        _SIGKILL: "wb-run was killed, perhaps for lack of memory",
    }
    said = printed.decode(errors="replace").strip().removeprefix("error: ")
    return Error(f"{where}: {causes.get(number) or said or f'wb-run ended with status {status}'}")
