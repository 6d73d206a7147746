"""A board that the system's ssh reaches.

It needs a POSIX shell, cat, chmod, dd, mkdir, rm, uname and wc, with no option that a build of BusyBox can leave out.
"""

import contextlib
import os
import secrets
import shlex
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import IO
from urllib.parse import unquote, urlsplit

from weebill.execution.processes import Child, started
from weebill.execution.remote import OUTPUT_FOLDER, failure
from weebill.support.errors import Error
from weebill.support.programs import require_program, split_command
from weebill.targets import architecture_by_uname, linux_target

_OPTIONS = ("-T", "-oConnectTimeout=10", "-oServerAliveInterval=5", "-oServerAliveCountMax=3", "-oLogLevel=ERROR")
_SSH_FAILED = 255
_MARK = "weebill-begins"  # a login script may print before it

# Each file comes as a line with its name and size, and then its bytes. An empty line follows the last. From a pipe dd
# may take less than it is asked for, though never more, so what it took is counted.
_RECEIVE = """
while :; do
  read -r name left || exit;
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

# Each request is some files, one of which is the shell code that sets wb-run's arguments. The answer is files too.
# Standard input stays open for as long as this side waits. Its end, however that comes, stops wb-run.
_RUN = f"""
umask 077; folder="${{TMPDIR:-/tmp}}/$1"; mkdir "$folder" && cd "$folder" || exit; folder=$PWD;
trap 'cd /; rm -rf "$folder"' EXIT; trap 'exit 1' HUP INT PIPE TERM; exec 3<&0;
while :; do
  {_RECEIVE}
  chmod 700 wb-run && . ./request || exit;
  ./wb-run "$@" >report & job=$!;
  {{ read -r ignored <&3; kill $job; }} >/dev/null 2>&1 & watcher=$!;
  wait $job; status=$?; {{ kill -9 $watcher; wait $watcher; }} 2>/dev/null;
  case $status in 0) ;; *) exit $status;; esac;
  echo {_MARK};
  for name in report {OUTPUT_FOLDER}/*.npy; do
    case $name in *"*"*) break;; esac;
    echo $name $(wc -c <$name); cat $name || exit;
  done;
  echo; rm -rf {OUTPUT_FOLDER};
done
"""
_SCRIPT = " ".join(_RUN.split())  # a login shell such as csh takes no line break in quotes


class Board:
    """Without a `target`, the board's own architecture is taken. WEEBILL_SSH replaces the command `ssh`."""

    def __init__(self, url: str, target: str | None = None) -> None:
        self.name, self._command = url, [*_ssh(), *_OPTIONS, *_destination(url)]
        with _shell(self._command, f"echo {_MARK}; uname -sm", [], url, f"{url} cannot be reached") as shell:
            _await_mark(shell)
            system, _, machine = shell.answers.readline().decode(errors="replace").strip().partition(" ")
        found = architecture_by_uname(system, machine)
        self.target = target or found.linux
        if linux_target(self.target).architecture.name not in (found.name, *found.also_runs):
            raise Error(f"{url} is {found.linux}, so a binary for {self.target} is for the wrong processor")

    def execute(self, runner: Path, files: Mapping[str, bytes], arguments: Sequence[str]) -> tuple[bytes, list[bytes]]:
        with self.connected(runner) as connection:
            return connection.run(files, arguments)

    @contextlib.contextmanager
    def start(self, runner: Path, files: Mapping[str, bytes], arguments: Sequence[str]) -> Iterator[Child]:
        with self.connected(runner) as connection:
            yield connection.hand_over(files, arguments)

    @contextlib.contextmanager
    def connected(self, runner: Path) -> Iterator["Connection"]:
        """For many runs in one folder, which the board removes however the connection ends."""
        folder, if_lost = f"weebill.{secrets.token_hex(8)}", f"the connection to {self.name} was lost"
        with _shell(self._command, _SCRIPT, [folder], self.name, if_lost) as shell:
            yield Connection(self.name, shell, runner.read_bytes())


class Connection:
    def __init__(self, name: str, shell: Child, runner: bytes) -> None:
        self._name, self._shell, self._unsent = name, shell, {"wb-run": runner}
        self._stale: set[str] = set()

    def run(
        self, files: Mapping[str, bytes], arguments: Sequence[str], preparation: str = ":"
    ) -> tuple[bytes, list[bytes]]:
        """Adds the files, and runs the shell command `preparation` and then wb-run. It returns what `execute` does."""
        removal = shlex.join(["rm", "-f", "report", *self._stale.difference(files)])
        self._request(files, f"{removal} && {preparation} && {shlex.join(['set', '--', *arguments])}")
        try:
            received = _unpacked(self._shell.answers)
            return received["report"], [received[f"{OUTPUT_FOLDER}/{i}.npy"] for i in range(len(received) - 1)]
        except EOFError as error:
            raise self._shell.failure() from error
        except (ValueError, KeyError) as error:
            raise Error(f"the results from {self._name} are damaged: {error}") from error

    def remove(self, names: Iterable[str]) -> None:
        """With the next run."""
        self._stale.update(names)

    def hand_over(self, files: Mapping[str, bytes], arguments: Sequence[str]) -> Child:
        """Adds the files, and leaves the rest of the connection to wb-run."""
        self._request(files, f"echo {_MARK}; {shlex.join(['./wb-run', *arguments])}; exit")
        return self._shell

    def _request(self, files: Mapping[str, bytes], code: str) -> None:
        self._shell.send(_packed({**self._unsent, **files, "request": os.fsencode(f"{code}\n")}))
        self._unsent, self._stale = {}, set()
        _await_mark(self._shell)


def _shell(
    ssh: list[str], script: str, arguments: list[str], name: str, if_ssh_fails: str
) -> contextlib.AbstractContextManager[Child]:
    """A script that runs on the board."""

    def explain(status: int, said: bytes) -> Error:
        if status == _SSH_FAILED or status <= 0:
            return Error(f"{if_ssh_fails}: {said.decode(errors='replace').strip() or 'ssh gives no cause'}")
        return failure(name, status, said)

    return started([*ssh, shlex.join(["sh", "-c", script, "sh", *arguments])], explain)


def _await_mark(shell: Child) -> None:
    if not any(line.endswith(f"{_MARK}\n".encode()) for line in shell.answers):
        raise shell.failure()


def _ssh() -> list[str]:
    try:
        command = split_command(os.environ.get("WEEBILL_SSH", "")) or ["ssh"]
    except ValueError as error:
        raise Error(f"WEEBILL_SSH is not a command: {error}") from error
    require_program(command[0], "openssh-client", "OpenSSH's client")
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


def _unpacked(stream: IO[bytes]) -> dict[str, bytes]:
    files = {}
    while (line := stream.readline()) != b"\n":
        if not line.endswith(b"\n"):
            raise EOFError
        name, size = line.decode().split()
        files[name] = stream.read(int(size))
    return files
