"""Runs an exported model under QEMU, which counts instructions exactly and knows nothing of cycles."""

import sys
import tempfile
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple

import numpy as np

from weebill.backends.firmware.export import Firmware
from weebill.backends.firmware.layers.indexing import BAD_INDEX
from weebill.backends.firmware.memory.row_accesses import shape_of
from weebill.deploy import footprint
from weebill.deploy.toolchain import call
from weebill.execution.processes import Child, started
from weebill.ir.graph import dims
from weebill.program.program import Port
from weebill.support.errors import Error
from weebill.support.programs import require_program
from weebill.support.runtime_sources import runtime_folder
from weebill.targets import MEMORY_BYTES, QemuBoard

_STACK_BYTES = 1 << 17
_FAILURES = {70: "the processor faulted", 71: "the model wrote outside its arena"}
_SCRIPT = """\
SECTIONS {{
  .text {code_at} : {{ KEEP(*(.vectors)) *(.text*) }}
  .ARM.exidx : {{ __exidx_start = .; *(.ARM.exidx*) __exidx_end = .; }}
  .rodata {constants_at} : {{ *(.rodata*) *(.srodata*) . = ALIGN(8); data_image = .; }}
  .data {ram_at} : AT(data_image) {{ data_start = .; *(.data*) *(.sdata*) *(.got*) data_end = .; }}
  .bss (NOLOAD) : {{ *(.bss*) *(.sbss*) *(COMMON) zeros_end = .; }}
  stack_top = {ram_end};
}}
"""


class EmulationResult(NamedTuple):
    outputs: list[list[np.ndarray]]  # of each run
    instructions: list[int]  # of each layer, in the last run
    stack_bytes: int


def run(
    firmware: Firmware,
    feeds: Sequence[Sequence[np.ndarray]],
    compiler: Sequence[str] = (),
    libraries: Sequence[Path] = (),
) -> EmulationResult:
    """The runs share the model's state. `compiler` is a command for the model's own file, in place of the usual one."""
    with booted(firmware, compiler, libraries) as machine:
        outputs = [machine.run(feed) for feed in feeds]
        return EmulationResult(outputs, *machine.halt())


class Machine:
    """The emulated board, which waits for the requests that runtime/firmware/harness.c describes."""

    def __init__(self, firmware: Firmware, qemu: Child) -> None:
        self._firmware, self._qemu = firmware, qemu

    def run(self, feed: Iterable[np.ndarray]) -> list[np.ndarray]:
        self._qemu.send(b"".join([b"x", *(array.tobytes() for array in feed)]))
        status, ports = int.from_bytes(self._qemu.read(4), "little"), self._firmware.program.outputs
        outputs = [np.frombuffer(self._qemu.read(_bytes(y)), y.view.dtype).reshape(shape_of(y.view)) for y in ports]
        if status:
            raise Error(
                "an index in the data is out of range" if status == BAD_INDEX else f"the run gave status {status}"
            )
        return outputs

    def reset(self) -> None:
        self._qemu.send(b"r")

    def halt(self) -> tuple[list[int], int]:
        """Returns the instructions of each layer in the last run, and the bytes of stack."""
        rest = self._qemu.finish()
        if self._qemu.status:
            raise self._qemu.failure()
        counts = np.frombuffer(rest, np.uint64).astype(np.float64)
        ticks, calls = counts[:-1].reshape(2, -1)
        board = _board(self._firmware)
        ticks_an_instruction = board.ticks_a_second * 2**board.icount_shift / 1e9
        instructions = (ticks[:-1] - ticks[-1] * calls[:-1]) / ticks_an_instruction
        return np.rint(instructions).clip(0).astype(int).tolist(), int(counts[-1])


@contextmanager
def booted(firmware: Firmware, compiler: Sequence[str] = (), libraries: Sequence[Path] = ()) -> Iterator[Machine]:
    _check(firmware)
    board = _board(firmware)

    def explain(status: int, said: bytes) -> Error:
        return Error(f"{board.qemu} -M {board.name}: {_FAILURES.get(status) or said.decode(errors='replace').strip()}")

    with tempfile.TemporaryDirectory(prefix="weebill-") as folder:
        _build(firmware, Path(folder), compiler, libraries)
        quiet = ["-display", "none", "-monitor", "none", "-serial", "none", "-nic", "none"]
        hosting = ["-semihosting-config", "enable=on,target=native", "-icount", f"shift={board.icount_shift}"]
        command = [board.qemu, "-M", board.name, *board.options, *quiet, *hosting, "-kernel", "net.elf"]
        with started(command, explain, Path(folder)) as qemu:
            yield Machine(firmware, qemu)


def _board(firmware: Firmware) -> QemuBoard:
    if firmware.target.board is None:
        raise Error("QEMU has no board for generic C or an Xtensa core: --target riscv32 gives the same results")
    return firmware.target.board


def _check(firmware: Firmware) -> None:
    board = _board(firmware)
    if sys.platform == "win32":  # the tensors cross its standard streams, which are text there
        raise Error("an export cannot be run under QEMU on Windows: use WSL, or run its self-test on the chip")
    require_program(board.qemu, board.debian_package, "QEMU")
    room = MEMORY_BYTES - _STACK_BYTES
    for what, size in (("an arena", firmware.layout.size), ("weights", firmware.weight_bytes)):
        if size > room:
            raise Error(f"the model has {what} of {size} bytes, and the emulated board holds {room}")


def _bytes(port: Port) -> int:
    return dims.as_int(dims.product(port.view.shape)) * port.view.dtype.itemsize


def _build(firmware: Firmware, folder: Path, compiler: Sequence[str], libraries: Sequence[Path]) -> None:
    board, program = _board(firmware), firmware.program
    for name, text in firmware.files.items():
        (folder / name).write_bytes(text.encode())
    places = {"constants_at": board.constants_at or "", "ram_at": board.ram_at, "ram_end": board.ram_at + MEMORY_BYTES}
    (folder / "net.ld").write_bytes(_SCRIPT.format(code_at=board.code_at, **places).encode())
    usual = footprint.compiler(firmware)
    flags = [*firmware.target.flags, "-DNET_TRACE"]
    call([*(compiler or usual), *flags, "-c", folder / "net.c", "-o", folder / "net.o"])
    for kind, ports in (("INPUT", program.inputs), ("OUTPUT", program.outputs)):
        flags.append(f"-D{kind}_BYTES={''.join(f'{_bytes(port)},' for port in ports)}")
    flags += [f"-I{folder}", "-nostartfiles", "-T", str(folder / "net.ld"), "-Wl,-e,start"]
    harness = runtime_folder() / "firmware/harness.c"
    parts: list[str | Path] = [harness, folder / "net.o", *libraries, *footprint.libraries(firmware)]
    call([*usual, *flags, *parts, "-o", folder / "net.elf"])
