"""Keeps other writers out of a folder while its record changes."""

import ctypes
import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

if sys.platform == "win32":
    # Windows cannot lock a folder, so one named mutex stands for all of them.
    _MUTEX = "Local\\weebill-written"
    _WAIT_TIMEOUT = 0x102
    _kernel32 = ctypes.WinDLL("kernel32")
    _kernel32.CreateMutexW.restype = ctypes.c_void_p

    @contextmanager
    def folder_lock(path: Path) -> Iterator[None]:
        mutex = ctypes.c_void_p(_kernel32.CreateMutexW(None, False, _MUTEX))
        try:
            while _kernel32.WaitForSingleObject(mutex, 100) == _WAIT_TIMEOUT:  # in steps, to notice Ctrl-C
                pass
            yield
        finally:
            _kernel32.ReleaseMutex(mutex)
            _kernel32.CloseHandle(mutex)

else:
    import fcntl

    @contextmanager
    def folder_lock(path: Path) -> Iterator[None]:
        lock = os.open(path, os.O_RDONLY | os.O_DIRECTORY)
        try:
            with suppress(OSError):  # some network file systems have no locks
                fcntl.flock(lock, fcntl.LOCK_EX)
            yield
        finally:
            os.close(lock)
