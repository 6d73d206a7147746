"""Holds a piece of work to a cap on memory and on processor time."""

import resource
import signal
from contextlib import contextmanager
from pathlib import Path


class TooSlow(BaseException):
    """No Exception, so that nothing on the way takes it for a fault of the model."""


def _stop(number, frame):
    raise TooSlow


@contextmanager
def signal_after(seconds, handler):
    """Of processor time, so that it comes during the run however busy the machine is."""
    previous = signal.signal(signal.SIGPROF, handler)
    signal.setitimer(signal.ITIMER_PROF, seconds)
    try:
        yield
    finally:
        signal.setitimer(signal.ITIMER_PROF, 0)
        signal.signal(signal.SIGPROF, previous)


@contextmanager
def capped(seconds=10, megabytes=1024):
    """Past the caps come TooSlow and MemoryError."""
    mapped = int(Path("/proc/self/statm").read_text().split()[0]) * resource.getpagesize()
    limits = resource.getrlimit(resource.RLIMIT_AS)
    resource.setrlimit(resource.RLIMIT_AS, (mapped + (megabytes << 20), limits[1]))
    try:
        with signal_after(seconds, _stop):
            yield
    finally:
        resource.setrlimit(resource.RLIMIT_AS, limits)
