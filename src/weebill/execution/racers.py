"""An engine in a process of its own, so that its threads, its memory, a crash or a hang reach no other."""

import multiprocessing
import os
import signal
import subprocess
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from weebill.execution import peers
from weebill.execution.profiles import measure

if sys.platform == "win32":
    from multiprocessing.connection import PipeConnection as Connection
else:
    from multiprocessing.connection import Connection


class RacerError(Exception):
    """`cause` is in weebill's words. `said` is in the engine's, and so may hold paths."""

    def __init__(self, cause: str, said: str = "") -> None:
        super().__init__(cause, said)
        self.cause, self.said = cause, said


@dataclass
class Entry:
    engine: str
    path: Path  # in the engine's own format
    feed: peers.Feed
    threads: int
    halves: bool
    cores: list[int]


class FirstRun(NamedTuple):
    outputs: list[np.ndarray]
    ms: float  # with the loading
    added_mb: float | None  # the peak resident memory after two runs, less that after the import


class Racer:
    """Each answer must come within `timeout` seconds, beyond those that it is to spend."""

    def __init__(self, process: subprocess.Popen[bytes], pipe: Connection, timeout: float) -> None:
        self._process, self._pipe, self._timeout = process, pipe, timeout

    def load(self, entry: Entry) -> FirstRun:
        self._ask(None, 0)  # a large feed would block until the process reads
        return FirstRun(*self._ask(entry, 0))

    def median_ms(self, seconds: float) -> float:
        return float(self._ask(seconds, seconds))

    def _ask(self, request: object, seconds: float) -> Any:
        try:
            self._pipe.send(request)
            if not self._pipe.poll(self._timeout + seconds):
                self._process.kill()  # it might go on to take a core from the others
                raise RacerError(f"gave no answer in {self._timeout:g} s")
            answer = self._pipe.recv()
        except (EOFError, OSError) as error:
            status = self._process.wait()
            raise RacerError(f"crashed ({signal.strsignal(-status) if status < 0 else f'status {status}'})") from error
        if isinstance(answer, str):
            raise RacerError("cannot run the model", answer)
        return answer


@contextmanager
def racer(timeout: float) -> Iterator[Racer]:
    ours, theirs = multiprocessing.Pipe()
    command = [sys.executable, "-P", "-c", f"import {__name__} as racers; racers.serve({theirs.fileno()})"]
    silent = subprocess.DEVNULL  # some peers print banners
    with theirs:
        process = subprocess.Popen(command, stdin=silent, stdout=silent, stderr=silent, **_passing(theirs.fileno()))
    with ours, process:
        try:
            yield Racer(process, ours, timeout)
        finally:
            process.kill()  # some peers crash or hang while they free their pools


def _passing(descriptor: int) -> dict[str, Any]:
    """The keywords with which a child inherits it."""
    if sys.platform == "win32":
        os.set_handle_inheritable(descriptor, True)
        return {"startupinfo": subprocess.STARTUPINFO(lpAttributeList={"handle_list": [descriptor]})}
    return {"pass_fds": [descriptor]}


def serve(descriptor: int) -> None:
    """The other side of a Racer."""
    pipe = Connection(descriptor)
    pipe.send(pipe.recv())
    try:
        run, first = _loaded(pipe.recv())
        pipe.send(first)
        last_ms = first.ms
        while True:
            seconds = pipe.recv()
            last_ms = measure(run, seconds, repeat=1 if last_ms > 1e3 * seconds else None, warmup=1).median_ms
            pipe.send(last_ms)
    except Exception as error:  # each engine has exceptions of its own
        pipe.send(f"{type(error).__name__}: {error}")


def _loaded(entry: Entry) -> tuple[peers.Run, FirstRun]:
    if sys.platform == "linux" and entry.cores:
        os.sched_setaffinity(0, entry.cores)
    engine = peers.ENGINES[entry.engine]
    peers.imported(engine.module)
    before, start = _memory_mb("VmRSS"), time.perf_counter()
    options = {"halves": entry.halves} if engine.takes_halves else {}
    run = engine.load(entry.path, entry.feed, entry.threads, **options)
    outputs = run()
    ms = 1e3 * (time.perf_counter() - start)
    outputs = [np.array(y) for y in outputs]
    run()
    peak = _memory_mb("VmHWM")
    return run, FirstRun(outputs, ms, peak - before if peak and before else None)


def _memory_mb(field: str) -> float | None:
    with suppress(OSError):  # only Linux tells
        for line in Path("/proc/self/status").read_text("ascii", "replace").splitlines():
            if line.startswith(field):
                return int(line.split()[1]) * 1024 / 1e6
    return None
