"""Keeps track of what one command, or one call of the API, reads and writes, so that no output lands on an input."""

import functools
import os
import stat
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from dataclasses import dataclass, field
from pathlib import Path
from typing import ParamSpec, TypeVar

from ..errors import Error

Arguments = ParamSpec("Arguments")
Made = TypeVar("Made")
AnyPath = str | os.PathLike[str]

_REMEMBERED = "_input_files"


@dataclass
class Job:
    inputs: set[Path] = field(default_factory=set)  # absolute, since a result may be saved from another folder
    planned: list[Path] = field(default_factory=list)  # the outputs that the user has named
    written: list[Path] = field(default_factory=list)
    removed: list[Path] = field(default_factory=list)
    _by_identity: dict[object, Path] = field(default_factory=dict)  # so that many inputs need no search

    def add_input(self, path: Path) -> None:
        self.inputs.add(path)
        self._by_identity.update(dict.fromkeys(_identities(path), path))

    def input_at(self, path: Path) -> Path | None:
        if not os.path.exists(path):
            return None
        candidates = filter(None, map(self._by_identity.get, _identities(path)))
        return next((given for given in candidates if is_same_file(path, given)), None)

    def check_output(self, path: Path, is_named: bool) -> None:
        if given := self.input_at(path):
            raise _over_an_input(path, given)
        for other in self.planned if not is_named else ():
            if is_same_file(path, other):
                raise Error(f"two outputs would be written to {other}: give each its own name")


_current: ContextVar[Job | None] = ContextVar("job", default=None)


def current_job() -> Job:
    return _current.get() or Job()


@contextmanager
def job(*sources: object) -> Iterator[Job]:
    """Joins the job that is under way, if there is one. `sources` may be results of `remembers_inputs`."""
    token = _current.set(joined := current_job())
    try:
        for source in sources:
            note_inputs(*getattr(source, _REMEMBERED, ()))
        yield joined
    finally:
        _current.reset(token)


def remembers_inputs(make: Callable[Arguments, Made]) -> Callable[Arguments, Made]:
    """Its result keeps the paths that it was given or has read. Saving within `job(result)` then spares them."""

    @functools.wraps(make)
    def remembering(*arguments: Arguments.args, **keywords: Arguments.kwargs) -> Made:
        given = [*arguments, *keywords.values()]
        with job(*given):
            note_inputs(*(path for path in given if isinstance(path, str | os.PathLike)))
            return with_inputs(make(*arguments, **keywords))

    return remembering


def with_inputs(made: Made) -> Made:
    """The same object, which now remembers the job's inputs."""
    vars(made)[_REMEMBERED] = frozenset(current_job().inputs)  # it may be frozen
    return made


def note_inputs(*paths: AnyPath | None) -> None:
    """What is not a file is passed over: whoever reads it says so."""
    joined = current_job()
    for path in {Path(os.fsdecode(path)).absolute() for path in paths if path and os.path.isfile(path)} - joined.inputs:
        for planned in joined.planned:
            if is_same_file(planned, path):
                raise _over_an_input(planned, path)
        joined.add_input(path)


def plan_outputs(*paths: Path | None) -> None:
    """Before long work. An input that shows up later, such as a model's weights, is refused when it is read."""
    joined = current_job()
    for path in filter(None, paths):
        if not os.path.isdir(path.parent):
            raise Error(f"cannot write {path}: there is no folder {path.parent}")
        if os.path.isdir(path):
            raise Error(f"cannot write {path}: a folder has that name")
        joined.check_output(path, is_named=False)
        joined.planned.append(path)


def is_same_file(first: Path, second: Path) -> bool:
    """By any spelling or link, or else once they are made. A device or a pipe holds nothing that could be lost."""
    with suppress(OSError):
        status = first.stat()
        if not stat.S_ISREG(status.st_mode):
            return False
        if status.st_ino:  # some of Windows's network and cloud drives give every file 0
            return os.path.samestat(status, second.stat())
    return _real_name(first) == _real_name(second)


def _real_name(path: Path) -> str:
    return os.path.normcase(os.path.realpath(path))


def _identities(path: Path) -> tuple[object, ...]:
    """The inode finds a hard link, and the real path a file that has been replaced meanwhile."""
    status = path.stat()
    return (status.st_dev, status.st_ino), _real_name(path)


def _over_an_input(output: Path, given: Path) -> Error:
    which = "an input" if output.absolute() == given else f"the input {given}"
    return Error(f"cannot write {output}: it is {which}, and would be lost. Give the output another name or folder")
