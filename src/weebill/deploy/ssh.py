"""A board that the system's ssh reaches. It needs a POSIX shell, head, mktemp and tar, which BusyBox has."""

import contextlib
import io
import os
import shlex
import shutil
import subprocess
import tarfile
import tempfile
from collections.abc import Mapping, Sequence
from pathlib import Path
from urllib.parse import unquote, urlsplit

from weebill.deploy.device import OUTPUT_FOLDER, failure
from weebill.deploy.targets import architecture_by_uname, architecture_of
from weebill.errors import Error

_OPTIONS = ("-T", "-oConnectTimeout=10", "-oServerAliveInterval=5", "-oServerAliveCountMax=3", "-oLogLevel=ERROR")
_SSH_FAILED = 255
_MARK = "weebill-begins"  # a login script may print before it

# Standard input stays open for as long as this side waits. Its end, however that comes, stops wb-run.
_SCRIPT = " ".join(
    [
        'folder=$(mktemp -d "${TMPDIR:-/tmp}/weebill.XXXXXX") || exit;',
        "trap 'cd /; rm -rf \"$folder\"' EXIT; trap 'exit 1' HUP INT PIPE TERM;",
        'cd "$folder" && head -c "$1" | tar xmf - || exit; shift; exec 3<&0;',
        './wb-run "$@" >report & job=$!;',
        "{ read -r ignored <&3; kill $job; } >/dev/null 2>&1 & watcher=$!;",
        "wait $job; status=$?; kill $watcher 2>/dev/null; [ $status = 0 ] || exit $status;",
        f"echo {_MARK}; tar cf - report {OUTPUT_FOLDER}",
    ]
)


class Board:
    """Without a `target`, the board's own architecture is taken. WEEBILL_SSH replaces the command `ssh`."""

    def __init__(self, url: str, target: str | None = None) -> None:
        self._url, self._command = url, [*_ssh(), *_OPTIONS, *_destination(url)]
        answer = self._shell(f"echo {_MARK}; uname -sm", [], b"", f"{url} cannot be reached")
        system, _, machine = answer.decode(errors="replace").strip().partition(" ")
        found = architecture_by_uname(system, machine)
        self.target = target or found.name
        # A 64-bit ARM kernel also runs 32-bit programs.
        if (found.name, self.target) != ("aarch64-linux", "armv7-linux") and architecture_of(self.target) != found:
            raise Error(f"{url} is {found.name}, so a binary for {self.target} is for the wrong processor")

    def execute(self, runner: Path, files: Mapping[str, bytes], arguments: Sequence[str]) -> tuple[bytes, list[bytes]]:
        sent = _packed({"wb-run": runner.read_bytes(), **files})
        answer = self._shell(_SCRIPT, [str(len(sent)), *arguments], sent, f"the connection to {self._url} was lost")
        try:
            received = _unpacked(answer)
            return received["report"], [received[f"{OUTPUT_FOLDER}/{i}.npy"] for i in range(len(received) - 1)]
        except (tarfile.TarError, KeyError) as error:
            raise Error(f"the results from {self._url} are damaged: {error}") from error

    def _shell(self, script: str, arguments: Sequence[str], sent: bytes, if_ssh_fails: str) -> bytes:
        """What the script prints after the mark."""
        command = [*self._command, shlex.join(["sh", "-c", script, "sh", *arguments])]
        with tempfile.TemporaryFile() as errors:
            status, printed = _converse(command, sent, errors.fileno())
            errors.seek(0)
            said = errors.read()
        if status == _SSH_FAILED or status < 0:
            raise Error(f"{if_ssh_fails}: {said.decode(errors='replace').strip() or 'ssh gives no cause'}")
        if status:
            raise failure(self._url, status, said)
        return printed.partition(f"{_MARK}\n".encode())[2]


def _converse(command: Sequence[str], sent: bytes, errors: int) -> tuple[int, bytes]:
    """Unlike communicate(), it keeps standard input open to the end."""
    with subprocess.Popen(command, bufsize=0, stdin=subprocess.PIPE, stdout=subprocess.PIPE, stderr=errors) as process:
        assert process.stdin and process.stdout
        try:
            with contextlib.suppress(BrokenPipeError):  # the status and the message tell why
                rest = memoryview(sent)
                while rest:
                    rest = rest[process.stdin.write(rest) :]
            printed = process.stdout.read()
            return process.wait(), printed
        finally:
            process.terminate()


def _ssh() -> list[str]:
    try:
        command = shlex.split(os.environ.get("WEEBILL_SSH", "")) or ["ssh"]
    except ValueError as error:
        raise Error(f"WEEBILL_SSH is not a command: {error}") from error
    if not shutil.which(command[0]):
        raise Error(f"{command[0]} is missing: run `sudo apt install openssh-client`")
    return command


def _destination(url: str) -> list[str]:
    expected = f"expected ssh://[user@]host[:port], not {url!r}"
    try:
        parts = urlsplit(url)
        port = parts.port
    except ValueError as error:
        raise Error(expected) from error
    if parts.password is not None:
        raise Error("the address must not hold a password: ssh asks for it, or takes a key")
    if not parts.hostname or parts.hostname.startswith("-") or parts.path.strip("/") or parts.query or parts.fragment:
        raise Error(expected)
    host = parts.netloc.rpartition("@")[2]  # as it was written: names in ssh's configuration keep their case
    host = parts.hostname if host.startswith("[") else host.partition(":")[0]
    user = ["-l", unquote(parts.username)] if parts.username else []
    return [*user, *([] if port is None else ["-p", str(port)]), "--", host]


def _packed(files: Mapping[str, bytes]) -> bytes:
    packed = io.BytesIO()
    with tarfile.open(fileobj=packed, mode="w", format=tarfile.USTAR_FORMAT) as archive:
        for name, data in files.items():
            entry = tarfile.TarInfo(name)
            entry.size, entry.mode = len(data), 0o700
            archive.addfile(entry, io.BytesIO(data))
    return packed.getvalue()


def _unpacked(packed: bytes) -> dict[str, bytes]:
    with tarfile.open(fileobj=io.BytesIO(packed), mode="r:") as archive:
        return {entry.name: file.read() for entry in archive if (file := archive.extractfile(entry))}
