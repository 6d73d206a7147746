"""What can cut into a run from outside: a signal, such as Ctrl-C's, and a fork."""

from __future__ import annotations

import os
import sys
import threading
import weakref
from collections.abc import Generator

from ..support.errors import Error
from . import binding


class SignalWatch:
    """Python handles a signal only between its own instructions, so `stop_check` gives it some during a long run."""

    def __init__(self) -> None:
        self._caught: list[BaseException] = []
        watcher = _watch(self._caught)
        next(watcher)
        # A handler raises as soon as Python is entered. A function would not have reached its `try` by then.
        self.stop_check = binding.StopCheck(watcher.send)

    def raise_caught(self) -> None:
        """An exception cannot pass through the runtime, so it waits here until the run has ended."""
        if self._caught:
            raise self._caught.pop() from None


def _watch(caught: list[BaseException]) -> Generator[int, object, None]:
    while True:
        try:
            while True:
                yield len(caught)
        except GeneratorExit:
            raise
        except BaseException as raised:
            caught[:] = [raised]


class SessionLock:
    """A lock. A child of fork() has none of its parent's other threads, so it must not wait for one of them."""

    def __init__(self) -> None:
        self.lock: threading.Lock | _Abandoned = threading.Lock()
        _all_locks.add(self)


class _Abandoned:
    def __enter__(self) -> None:
        raise Error("a session that is running does not survive a fork: create a new one")

    def __exit__(self, *raised: object) -> None: ...


def _after_fork() -> None:
    for own in _all_locks:
        if isinstance(own.lock, _Abandoned) or own.lock.locked():
            own.lock = _Abandoned()


_all_locks: weakref.WeakSet[SessionLock] = weakref.WeakSet()
if sys.platform != "win32":
    os.register_at_fork(after_in_child=_after_fork)
