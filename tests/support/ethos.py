"""Runs firmware for an Ethos-U on this machine, with stand-ins for the driver, the NPU and the data cache."""

import contextlib
import ctypes
import itertools
import subprocess
import tempfile
from pathlib import Path

import numpy as np
from support.ethos_npu import Npu
from support.ethos_u85 import U85
from support.firmware import GUARD, WARNINGS

from weebill.backends.firmware.export import ExportOptions
from weebill.backends.firmware.npu_call import CACHE_LINE, fast_memory_bytes
from weebill.execution.ethos import EthosExecutor
from weebill.support.runtime_sources import runtime_folder

DRIVER = f"-I{runtime_folder() / 'firmware'}", str(Path(__file__).with_name("ethos_driver.c"))
_CONFIG, _STREAM, _U85 = 1, 2, 2
_POINTER, _SIZE = ctypes.c_void_p, ctypes.c_size_t
_JOB = ctypes.CFUNCTYPE(
    ctypes.c_int, _POINTER, ctypes.c_int, ctypes.POINTER(ctypes.c_uint64), ctypes.POINTER(_SIZE), ctypes.c_int
)
_CACHE = ctypes.CFUNCTYPE(None, ctypes.c_int, _POINTER, _SIZE)
_CACHE_MACROS = """
#include <stddef.h>
extern void (*on_cache)(int invalidates, void *start, size_t bytes);
#define WEEBILL_CLEAN_CACHE(start, bytes) on_cache(0, start, bytes)
#define WEEBILL_INVALIDATE_CACHE(start, bytes) on_cache(1, start, bytes)
"""


def run_payload(payload, regions):
    """It is a list of actions for the driver."""
    assert payload[:4] == b"COP1"
    words = iter(np.frombuffer(payload, "<u4")[1:].tolist())
    for action in words:
        if action & 255 == _CONFIG:
            config, _ = next(words), next(words)
            npu = (U85 if config >> 28 == _U85 else Npu)(config, regions)
        elif action & 255 == _STREAM:
            npu.execute(itertools.islice(words, (action & 0xFF00) << 8 | action >> 16))


def _aligned(size):
    memory = np.random.default_rng(size).integers(0, 256, size + CACHE_LINE, np.uint8)
    return memory[-memory.ctypes.data % CACHE_LINE :][:size]


class Board:
    """`arena` is what the processor sees, through a cache that holds all of it, and the NPU sees only `ram`."""

    def __init__(self, firmware):
        self.firmware, self.error = firmware, None
        with tempfile.TemporaryDirectory() as folder:
            for name, text in (firmware.files | {"cache.h": _CACHE_MACROS}).items():
                Path(folder, name).write_text(text)
            sources = "-include", "cache.h", f"{firmware.name}.c", *DRIVER
            subprocess.run(["cc", *WARNINGS, "-shared", "-fPIC", *sources, "-lm", "-o", "n.so"], cwd=folder, check=True)
            self.library = ctypes.CDLL(f"{folder}/n.so")
        self._memory = _aligned(firmware.layout.size + 2 * GUARD)
        self.arena, self._ram = self._memory[GUARD:-GUARD], np.full(firmware.layout.size, 0x5A, np.uint8)
        self._guards = np.delete(self._memory, slice(GUARD, -GUARD))
        self._on_cache = _CACHE(self._maintain)
        _POINTER.in_dll(self.library, "on_cache").value = ctypes.cast(self._on_cache, _POINTER).value
        self.start_driver(self.interpret, fast_memory_bytes(firmware.program))
        self.call("reset")

    def start_driver(self, job, fast_bytes):
        self._job, self._fast, self._is_fast_clean = job and _JOB(job), _aligned(fast_bytes), False
        self.library.start_driver(self._job, _POINTER(self._fast.ctypes.data if fast_bytes else 0), _SIZE(fast_bytes))

    def call(self, function, *arguments, result=ctypes.c_int):
        """One of the export's own functions."""
        found = getattr(self.library, f"{self.firmware.name}_{function}")
        found.restype = result
        returned = found(_POINTER(self.arena.ctypes.data), *arguments)
        if self.error:
            raise self.error
        assert [ctypes.c_int.in_dll(self.library, name).value for name in ("misuses", "is_reserved")] == [0, 0]
        assert np.array_equal(np.delete(self._memory, slice(GUARD, -GUARD)), self._guards)
        return returned

    def outputs(self):
        arrays = [np.empty(port.view.shape, port.view.dtype) for port in self.firmware.program.outputs]
        for index, array in enumerate(arrays):
            ctypes.memmove(array.ctypes.data, self.call("output", index, result=_POINTER), array.nbytes)
        return arrays

    def run(self, inputs):
        for index, array in enumerate(inputs):
            ctypes.memmove(self.call("input", index, result=_POINTER), array.tobytes(), array.nbytes)
        assert self.call("run") == 0
        return self.outputs()

    def _span(self, start, size):
        offset = start - self.arena.ctypes.data
        return slice(offset, offset + size)

    def _maintain(self, invalidates, start, size):
        if self._fast.size and start == self._fast.ctypes.data:
            self._is_fast_clean = not invalidates
            return
        target, source = (self.arena, self._ram) if invalidates else (self._ram, self.arena)
        target[self._span(start, size)] = source[self._span(start, size)]

    def interpret(self, payload, payload_bytes, bases, sizes, count):
        try:
            weights, scratch = ctypes.string_at(bases[0], sizes[0]), self._ram[self._span(bases[1], sizes[1])]
            assert len(scratch) == sizes[1] and (
                count == 2 or (bases[2] == self._fast.ctypes.data and self._is_fast_clean)
            )
            regions = [np.frombuffer(weights, np.uint8), scratch, *([self._fast[: sizes[2]]] if count > 2 else [])]
            run_payload(ctypes.string_at(payload, payload_bytes), regions)
        except Exception as error:  # it cannot pass through the C
            self.error = error
            return -1
        return 0


class StandInExecutor(EthosExecutor):
    def __init__(self, model, target="ethos-u55-128", options=None, **keywords):
        super().__init__(ExportOptions(target, **options or {}), model, **keywords)
        self.board = Board(self.firmware())
        self.report = self.npu_report(self.board.firmware)

    def run(self, feed):
        return dict(zip(self.ports.outputs, self.board.run(self.ports.checked(feed).values()), strict=True))

    def connected(self):
        return contextlib.nullcontext()

    def reset(self):
        self.board.call("reset")
