"""An emulated processor."""

import os
import shlex
import subprocess
import sys
import tempfile
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path

from weebill.execution.processes import Child, started
from weebill.execution.remote import OUTPUT_FOLDER, failure
from weebill.support.errors import Error
from weebill.support.programs import require_program
from weebill.targets import linux_target

_MAX_SOCKET_BYTES = 107


class Qemu:
    """With `gdb_socket`, the program waits at its first instruction for a debugger there."""

    name = "qemu"
    gdb_socket: Path | None

    def __init__(self, target: str, cpu: str | None = None, gdb_socket: Path | None = None) -> None:
        self.target, self.cpu = target, cpu or linux_target(target).qemu_cpu
        self._emulator = linux_target(target).architecture.qemu
        if sys.platform != "linux":
            raise Error("QEMU runs Linux programs only on Linux: use WSL or a virtual machine, or --on ssh://BOARD")
        require_program(self._emulator, "qemu-user", "QEMU")
        # Absolute, because QEMU takes a number for a TCP port, which would be open to the network.
        self.gdb_socket = gdb_socket and gdb_socket.absolute()
        if self.gdb_socket and len(os.fsencode(self.gdb_socket)) > _MAX_SOCKET_BYTES:
            raise Error(f"a socket's path can have {_MAX_SOCKET_BYTES} bytes, and {self.gdb_socket} has more")
        if self.gdb_socket and (os.path.lexists(self.gdb_socket) or not self.gdb_socket.parent.is_dir()):
            raise Error(f"the debugger's socket must be a new name in a folder that exists, not {self.gdb_socket}")

    def command(self, program: Path) -> list[str]:
        debugging = ["-g", str(self.gdb_socket)] if self.gdb_socket else []
        return [self._emulator, "-cpu", self.cpu, *debugging, str(program.absolute())]

    def execute(self, runner: Path, files: Mapping[str, bytes], arguments: Sequence[str]) -> tuple[bytes, list[bytes]]:
        with self._folder(runner, files) as folder:
            command = [*self.command(runner), *arguments]
            done = subprocess.run(command, cwd=folder, stdin=subprocess.DEVNULL, capture_output=True)
            if done.returncode:
                raise self._failure(done.returncode, done.stderr or done.stdout)
            outputs = sorted((folder / OUTPUT_FOLDER).glob("*.npy"), key=lambda path: int(path.stem))
            return done.stdout, [path.read_bytes() for path in outputs]

    @contextmanager
    def start(self, runner: Path, files: Mapping[str, bytes], arguments: Sequence[str]) -> Iterator[Child]:
        command = [*self.command(runner), *arguments]
        with self._folder(runner, files) as folder, started(command, self._failure, folder) as child:
            yield child

    def _failure(self, status: int, said: bytes) -> Error:
        return failure(f"{self._emulator} -cpu {self.cpu}", status, said)

    @contextmanager
    def _folder(self, runner: Path, files: Mapping[str, bytes]) -> Iterator[Path]:
        if self.gdb_socket:
            debugger = ["gdb-multiarch", "-ex", f"target remote {self.gdb_socket}", str(runner.absolute())]
            print(f"Waiting for a debugger: {shlex.join(debugger)}", file=sys.stderr, flush=True)
        with tempfile.TemporaryDirectory(prefix="weebill-") as folder:
            for name, data in files.items():
                Path(folder, name).write_bytes(data)
            try:
                yield Path(folder)
            finally:
                if self.gdb_socket and self.gdb_socket.is_socket():
                    self.gdb_socket.unlink()
