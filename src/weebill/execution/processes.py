"""A program that answers requests through pipes: ssh, or an emulator."""

import contextlib
import os
import subprocess
import tempfile
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import IO

from weebill.support.errors import Error
from weebill.support.programs import is_closed_pipe

# From the status with which it ended, and what it printed on standard error.
Explain = Callable[[int, bytes], Error]


class Child:
    def __init__(self, process: subprocess.Popen[bytes], errors: IO[bytes], explain: Explain) -> None:
        assert process.stdin and process.stdout
        self.answers = process.stdout
        self._process, self._requests, self._errors, self._explain = process, process.stdin, errors, explain

    def send(self, data: bytes | memoryview) -> None:
        try:
            rest = memoryview(data)
            while rest and not self._requests.closed:
                rest = rest[os.write(self._requests.fileno(), rest) :]
        except OSError as error:
            if not is_closed_pipe(error):  # else the status and the message tell why
                raise

    def read(self, size: int = 1) -> bytes:
        """Exactly so many bytes of its answer."""
        data = self.answers.read(size)
        if len(data) < size:
            raise self.failure()
        return data

    def finish(self) -> bytes:
        """Ends its input, waits for it to clean up, and returns the rest of its output."""
        self._requests.close()
        rest = self.answers.read()
        self._process.wait()
        return rest

    @property
    def status(self) -> int | None:
        """None while it runs."""
        return self._process.poll()

    def failure(self) -> Error:
        """Once its output has ended."""
        self.finish()
        self._errors.seek(0)
        return self._explain(self._process.returncode, self._errors.read())


@contextlib.contextmanager
def started(command: Sequence[str], explain: Explain, folder: Path | None = None) -> Iterator[Child]:
    pipe = subprocess.PIPE
    with (
        tempfile.TemporaryFile() as errors,
        subprocess.Popen(command, cwd=folder, stdin=pipe, stdout=pipe, stderr=errors) as process,
    ):
        try:
            yield (child := Child(process, errors, explain))
            child.finish()
        finally:
            process.terminate()


class KeptChild:
    """One that serves many runs. After a run has ended it, the next use starts it again."""

    def __init__(self, start: Callable[[], contextlib.AbstractContextManager[Child]]) -> None:
        self._start, self._stack = start, contextlib.ExitStack()
        self._child: Child | None = None

    def __enter__(self) -> "KeptChild":
        return self

    def __exit__(self, *exception: object) -> None:
        self._stack.__exit__(*exception)  # type: ignore[arg-type]

    def get(self) -> Child:
        if self._child is None or self._child.status is not None:
            self._stack.close()
            self._child = self._stack.enter_context(self._start())
        return self._child
