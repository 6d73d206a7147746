"""Writes the files whose names weebill chooses, and replaces only those that it wrote itself."""

import os
import re
import zlib
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from ..errors import Error
from .jobs import current_job
from .locks import folder_lock
from .writing import Contents, staged, write_together, writing

# A line for each file that weebill wrote in the folder: its CRC-32, size and name. wb-run keeps the same record.
RECORD = ".weebill-written"
_BACKUP = ".bak"
_CHUNK_BYTES = 1 << 20


class Folder:
    """`looks_own` tells weebill's files that the record lacks. They may have been edited, so a backup is kept."""

    def __init__(self, path: Path, looks_own: Callable[[str], bool] = lambda _: False) -> None:
        self.path, self._looks_own = path, looks_own

    def names(self, pattern: str) -> list[str]:
        """Of the files that are there now."""
        try:
            return sorted(name for name in os.listdir(self.path) if re.fullmatch(pattern, name))
        except OSError:
            return []

    def holds_unrecorded(self, names: Collection[str]) -> bool:
        """Whether all of them are there, and the record knows of none."""
        return all(os.path.isfile(self.path / name) for name in names) and self._record().keys().isdisjoint(names)

    def is_users(self, name: str) -> bool:
        return self._refusal(name, self._record()) is not None

    def holds_edit_of(self, name: str, data: Contents) -> bool:
        """Whether weebill wrote just this there, and the user has changed it since."""
        record = self._record()
        is_changed = _is_plain(self.path / name) and not self._is_own(name, record)
        return is_changed and _stamp([data]) in record.get(name, ())

    def check(self, names: Iterable[str]) -> None:
        """Before long work."""
        record = self._record()
        for name in names:
            self._check(name, record)

    def write(
        self,
        files: Mapping[str, Contents],
        supersedes: str | None = None,
        programs: Collection[str] = (),
        named: Mapping[Path, Contents] | None = None,
    ) -> list[Path]:
        """All or none, together with any files that the user has `named`.

        Of its other own files, those that match the pattern `supersedes` are removed, as they would pass for new.
        """
        job, named = current_job(), named or {}
        for path in named:
            job.check_output(path, is_named=True)
        with self._made(files), folder_lock(self.path):
            record = self._record()
            for name, data in files.items():
                self._check(name, record, data)
            files = {**self._backups(files, record), **files}
            others = [name for name in self.names(supersedes) if name not in files] if supersedes else []
            stale = [name for name in others if self._is_own(name, record) and not job.input_at(self.path / name)]
            for name, data in files.items():
                # The record is replaced first, and must hold for the old file until that is too.
                old = record.get(name, set()) & {_stamp_of_file(self.path / name)}
                record[name] = old | {_stamp([data])}
            kept = {name: stamps for name, stamps in record.items() if name in files or self._exists(name)}
            contents = {self.path / name: data for name, data in files.items()} | dict(named)
            write_together({self.path / RECORD: _text(kept), **contents}, [self.path / name for name in programs])
            job.written += contents
            for name in stale:
                (self.path / name).unlink()
                job.removed.append(self.path / name)
        return list(contents)

    def _check(self, name: str, record: Mapping[str, set[bytes]], data: Contents | None = None) -> None:
        path = self.path / name
        current_job().check_output(path, is_named=False)
        _check_folder(path.parent)
        if os.path.isdir(path):
            raise Error(f"cannot write {path}: a folder has that name")
        if (refusal := self._refusal(name, record)) and not (data is not None and _holds(path, data)):
            raise Error(f"cannot write {path}: {refusal}. Move or delete that file, or choose another folder")

    def _refusal(self, name: str, record: Mapping[str, set[bytes]]) -> str | None:
        if not self._exists(name) or self._is_own(name, record):
            return None
        if name in record:
            return "it has changed since weebill wrote it"
        if _is_plain(self.path / name) and self._looks_own(name):
            return None
        return "it exists, and weebill has no record of writing it"

    def _backups(self, files: Mapping[str, Contents], record: Mapping[str, set[bytes]]) -> dict[str, Contents]:
        backups: dict[str, Contents] = {}
        for name, data in files.items():
            if name not in record and self._exists(name) and not _holds(self.path / name, data):
                backups[name + _BACKUP] = (self.path / name).read_bytes()
                if self._exists(name + _BACKUP):  # an older backup must not be lost either
                    Folder(self.path)._check(name + _BACKUP, {}, backups[name + _BACKUP])
        return backups

    def _exists(self, name: str) -> bool:
        return os.path.lexists(self.path / name)

    def _is_own(self, name: str, record: Mapping[str, set[bytes]]) -> bool:
        return name in record and _stamp_of_file(self.path / name) in record[name]

    def _record(self) -> dict[str, set[bytes]]:
        path, record = self.path / RECORD, dict[str, set[bytes]]()
        if os.path.lexists(path) and not _is_plain(path):
            raise Error(f"{path} must be the record of the files that weebill wrote, but is no plain file: move it")
        with suppress(OSError):
            for stamp, name in re.findall(rb"(?m)^([0-9a-f]{8} [0-9]+) ([^\r\n\0]+)", path.read_bytes()):
                record.setdefault(os.fsdecode(name), set()).add(stamp)
        return record

    @contextmanager
    def _made(self, names: Iterable[str]) -> Iterator[None]:
        """Makes the folders, which a failure removes again."""
        _check_folder(self.path)
        folders = {self.path, *((self.path / name).parent for name in names)}
        missing = {above for folder in folders for above in (folder, *folder.parents) if not os.path.lexists(above)}
        try:
            with ExitStack() as undo:
                for folder in sorted(missing):
                    folder.mkdir(exist_ok=True)
                    undo.callback(_remove_if_empty, folder)
                yield
        except OSError as error:
            raise Error(f"cannot make the folder {self.path}, or write in it: {error.strerror}") from error


class GrowingFolder(Folder):
    """For files that come one at a time, each name once. The record is read once, and then only added to."""

    def __init__(self, path: Path) -> None:
        super().__init__(path)
        _check_folder(self.path)
        self._earlier = self._record()

    def add(self, name: str, data: Contents) -> Path:
        with self.new_file(name) as partial:
            partial.write_bytes(data)
        return self.path / name

    @contextmanager
    def new_file(self, name: str) -> Iterator[Path]:
        """Gives the place to write it to."""
        path = self.path / name
        self._check(name, self._earlier)
        with self._made([name]), staged([path]) as partials, writing(path):
            yield partials[path]
            self._check(name, self._earlier)  # writing may have taken hours
            if (stamp := _stamp_of_file(partials[path])) and stamp not in self._earlier.pop(name, ()):
                with folder_lock(self.path), (self.path / RECORD).open("ab") as record:
                    record.write(_text({name: {stamp}}))
        current_job().written.append(path)

    def remove_stale(self, names: Iterable[str]) -> None:
        """Those of them that are weebill's, and have not been written again."""
        for name in names:
            if self._is_own(name, self._earlier):
                (self.path / name).unlink()
                current_job().removed.append(self.path / name)


def _check_folder(folder: Path) -> None:
    nearest = next((path for path in (folder, *folder.parents) if os.path.lexists(path)), None)
    if nearest and not os.path.isdir(nearest):
        raise Error(f"cannot make the folder {nearest}: a file has that name")


def _remove_if_empty(folder: Path) -> None:
    with suppress(OSError):
        folder.rmdir()


def _is_plain(path: Path) -> bool:
    """weebill makes no links, so one is always the user's."""
    return os.path.isfile(path) and not os.path.islink(path)


def _holds(path: Path, data: Contents) -> bool:
    return _is_plain(path) and path.stat().st_size == len(data) and path.read_bytes() == data


def _stamp(chunks: Iterable[Contents]) -> bytes:
    checksum = size = 0
    for chunk in chunks:
        checksum, size = zlib.crc32(chunk, checksum), size + len(chunk)
    return b"%08x %d" % (checksum, size)


def _stamp_of_file(path: Path) -> bytes | None:
    if not _is_plain(path) or not os.access(path, os.R_OK):
        return None
    with path.open("rb") as file:
        return _stamp(iter(lambda: file.read(_CHUNK_BYTES), b""))


def _text(record: Mapping[str, set[bytes]]) -> bytes:
    entries = sorted((os.fsencode(name), stamp) for name, stamps in record.items() for stamp in stamps)
    return b"".join(b"%s %s\n" % (stamp, name) for name, stamp in entries)
