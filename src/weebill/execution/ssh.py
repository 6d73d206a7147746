"""A board that the system's ssh reaches.

It needs a POSIX shell, cat, chmod, dd, mkdir, rm, uname and wc, with no option that a build of BusyBox can leave out.
"""

import contextlib
import io
import os
import secrets
import shlex
import shutil
import subprocess
import tempfile
from collections.abc import Mapping, Sequence
from pathlib import Path
from urllib.parse import unquote, urlsplit

from weebill.execution.remote import OUTPUT_FOLDER, failure
from weebill.support.errors import Error
from weebill.targets import architecture_by_uname, linux_target

_OPTIONS = ("-T", "-oConnectTimeout=10", "-oServerAliveInterval=5", "-oServerAliveCountMax=3", "-oLogLevel=ERROR")
_SSH_FAILED = 255
_MARK = "weebill-begins"  # a login script may print before it

# Each file comes as a line with its name and size, and then its bytes. An empty line follows the last. From a pipe dd
# may take less than it is asked for, though never more, so what it took is counted.
_RECEIVE = """
while read -r name left; do
  case $name in "") break;; esac;
  : >"$name";
  while :; do
    case $left in 0) break;; esac;
    block=$((left < 4096 ? left : 4096)); blocks=$((left / block));
    said=$(dd bs=$block count=$((blocks < 256 ? blocks : 256)) 2>&1 >part && cat part 2>&1 >>"$name") ||
      { echo "cannot write $name: $said" >&2; exit 1; };
    taken=$(($(wc -c <part)));
    case $taken in 0) exit 1;; esac;
    left=$((left - taken));
  done;
done;
"""

# Standard input stays open for as long as this side waits. Its end, however that comes, stops wb-run.
_RUN = f"""
umask 077; folder="${{TMPDIR:-/tmp}}/$1"; shift; mkdir "$folder" && cd "$folder" || exit; folder=$PWD;
trap 'cd /; rm -rf "$folder"' EXIT; trap 'exit 1' HUP INT PIPE TERM;
{_RECEIVE}
chmod 700 wb-run || exit; exec 3<&0;
./wb-run "$@" >report & job=$!;
{{ read -r ignored <&3; kill $job; }} >/dev/null 2>&1 & watcher=$!;
wait $job; status=$?; kill $watcher 2>/dev/null;
case $status in 0) ;; *) exit $status;; esac;
echo {_MARK};
for name in report {OUTPUT_FOLDER}/*.npy; do echo $name $(wc -c <$name); cat $name || exit; done
"""
_SCRIPT = " ".join(_RUN.split())  # a login shell such as csh takes no line break in quotes


class Board:
    """Without a `target`, the board's own architecture is taken. WEEBILL_SSH replaces the command `ssh`."""

    def __init__(self, url: str, target: str | None = None) -> None:
        self.name, self._command = url, [*_ssh(), *_OPTIONS, *_destination(url)]
        answer = self._shell(f"echo {_MARK}; uname -sm", [], b"", f"{url} cannot be reached")
        system, _, machine = answer.decode(errors="replace").strip().partition(" ")
        found = architecture_by_uname(system, machine)
        self.target = target or found.name
        if linux_target(self.target).architecture.name not in (found.name, *found.also_runs):
            raise Error(f"{url} is {found.name}, so a binary for {self.target} is for the wrong processor")

    def execute(self, runner: Path, files: Mapping[str, bytes], arguments: Sequence[str]) -> tuple[bytes, list[bytes]]:
        sent = _packed({"wb-run": runner.read_bytes(), **files})
        folder = f"weebill.{secrets.token_hex(8)}"
        answer = self._shell(_SCRIPT, [folder, *arguments], sent, f"the connection to {self.name} was lost")
        try:
            received = _unpacked(answer)
            return received["report"], [received[f"{OUTPUT_FOLDER}/{i}.npy"] for i in range(len(received) - 1)]
        except (ValueError, KeyError) as error:
            raise Error(f"the results from {self.name} are damaged: {error}") from error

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
            raise failure(self.name, status, said)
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
    pieces = []
    for name, data in files.items():
        pieces += [f"{name} {len(data)}\n".encode(), data]
    return b"".join([*pieces, b"\n"])


def _unpacked(packed: bytes) -> dict[str, bytes]:
    stream, files = io.BytesIO(packed), {}
    while line := stream.readline():
        name, size = line.decode().split()
        files[name] = stream.read(int(size))
        if len(files[name]) != int(size):
            raise ValueError(f"{name} is cut short")
    return files
