"""Printing. Text from a model is never markup, and never holds a control character."""

import dataclasses
import itertools
import json
import math
import os
import sys
import time
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any, Literal, NoReturn, TextIO

from rich.console import Console
from rich.progress import BarColumn, Progress, TextColumn, TimeElapsedColumn, TimeRemainingColumn
from rich.table import Column, Table
from rich.text import Text

from weebill.support.files import current_job
from weebill.support.pages import PageTable
from weebill.support.programs import is_closed_pipe

_UNLIMITED_WIDTH = 1 << 20
_CLOSED_PIPE = 141  # the status that a shell gives for SIGPIPE
_bars: list[Progress] = []  # those that are under way


def line(text: str = "", style: str = "") -> None:
    with _ending_with_the_reader():
        _console(sys.stdout).print(_text(text, style), soft_wrap=True)


def heading(text: str) -> None:
    line()
    line(text, "bold")


def complain(kind: Literal["error", "warning"], message: str) -> None:
    style = "bold red" if kind == "error" else "bold yellow"
    rows = Text("\n").join(_text(row, stream=sys.stderr) for row in message.split("\n"))
    _console(sys.stderr).print(Text.assemble((f"{kind}: ", style), rows), soft_wrap=True)


def table(headers: Sequence[str], rows: Iterable[Sequence[object]], title: str = "") -> None:
    """A header that starts with `>` is of a right-aligned column. In a pipe, a row is always one line."""
    if title:
        heading(title)
    columns = [
        Column(name.lstrip(">"), justify="right" if name.startswith(">") else "left", overflow="fold")
        for name in headers
    ]
    grid = Table(*columns, box=None, header_style="dim", show_header=any(headers), padding=(0, 0, 0, 2))
    for row in rows:
        grid.add_row(*(_text(str(cell)) for cell in row))
    console = _console(sys.stdout)
    with console.capture() as captured:
        console.print(grid)
    for text in captured.get().splitlines():
        _print(text.rstrip())


def titled_table(section: PageTable | None) -> None:
    """One that a page shows too."""
    if section and section.rows:
        table(section.headers, section.rows, section.title)


def changed_files(but: Collection[Path] = ()) -> None:
    """Says which files the command wrote and removed, `but` for those that it has named itself."""
    job = current_job()
    for verb, paths, known in (("Wrote", job.written, but), ("Removed the stale", job.removed, job.written)):
        for folder, group in itertools.groupby((path for path in paths if path not in known), lambda path: path.parent):
            names = [path.name for path in group]
            line(f"{verb} {folder / names[0]}" if len(names) == 1 else f"{verb} files in {folder}: {', '.join(names)}")


def facts(*rows: tuple[str, object], title: str = "") -> None:
    table(["", ""], rows, title)


def as_json(report: Any, on_one_line: bool = False) -> None:
    job = current_job()
    changes = {"written": job.written, "removed": [path for path in job.removed if path not in job.written]}
    listed = {key: list(map(str, paths)) for key, paths in changes.items() if paths}
    _print(json.dumps(_plain(report) | listed, indent=None if on_one_line else 2))


@contextmanager
def working(text: str = "Working", still: bool = False) -> Iterator[Callable[[str], None]]:
    """A spinner, on a terminal only, and a function to change its text. A `still` one takes no time from a timing."""
    if not sys.stderr.isatty():
        yield lambda _: None
        return
    console = _console(sys.stderr)
    spinner = "line" if console.options.ascii_only else "dots"
    with console.status(_text(text), spinner=spinner, refresh_per_second=1e-3 if still else 12.5) as status:
        yield lambda changed: status.update(_text(changed))


@contextmanager
def progress_bar(interval: float = 0.1) -> Iterator[Callable[[str, float], None]]:
    """On a terminal only. Its function takes a text and a share, and draws it at most every `interval` seconds.

    Nothing else draws it, so it takes no time from a timing. What is printed meanwhile appears above it.
    """
    if not sys.stderr.isatty():
        yield lambda text, share: None
        return
    columns = BarColumn(), TimeElapsedColumn(), TimeRemainingColumn(), TextColumn("{task.description}", markup=False)
    console = _console(sys.stderr)
    bar = Progress(
        *columns, console=console, auto_refresh=False, transient=True, redirect_stdout=False, redirect_stderr=False
    )
    task, due = bar.add_task("", total=1), 0.0

    def show(text: str, share: float) -> None:
        nonlocal due
        if time.monotonic() >= due or not bar.live.is_started:
            due = time.monotonic() + interval
            bar.update(task, description=_text(text).plain, completed=share, refresh=bar.live.is_started)
            bar.start()

    _bars.append(bar)
    try:
        yield show
    finally:
        _bars.pop().live.stop()


class _Console(Console):
    def on_broken_pipe(self) -> NoReturn:
        """The reader has had enough, as in `| head`. What is still buffered must not fail again at the exit."""
        os.dup2(os.open(os.devnull, os.O_WRONLY), self.file.fileno())
        raise SystemExit(_CLOSED_PIPE)


def _console(stream: TextIO) -> Console:
    _make_room(stream)
    return _Console(file=stream, width=None if stream.isatty() else _UNLIMITED_WIDTH, highlight=False)


def _print(text: str) -> None:
    _make_room(sys.stdout)
    with _ending_with_the_reader():
        print(text, flush=True)


@contextmanager
def _ending_with_the_reader() -> Iterator[None]:
    try:
        yield
    except OSError as error:
        if not is_closed_pipe(error):
            raise
        _Console(file=sys.stdout).on_broken_pipe()


def _make_room(stream: TextIO) -> None:
    for bar in _bars if stream.isatty() else ():
        bar.live.stop()


def _text(text: str, style: str = "", stream: TextIO | None = None) -> Text:
    printable = "".join(letter if letter.isprintable() else ascii(letter)[1:-1] for letter in text)
    encoding = (stream or sys.stdout).encoding or "utf-8"
    return Text(printable.encode(encoding, "backslashreplace").decode(encoding), style)


def _plain(value: Any) -> Any:
    """JSON has no NaN and no infinity, so those become null. A field that `repr` leaves out is left out."""
    if dataclasses.is_dataclass(value):
        value = {field.name: getattr(value, field.name) for field in dataclasses.fields(value) if field.repr}
    if isinstance(value, dict):
        return {key: _plain(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_plain(item) for item in value]
    return None if isinstance(value, float) and not math.isfinite(value) else value
