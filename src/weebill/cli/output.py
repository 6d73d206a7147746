"""Printing. Text from a model is never markup, and never holds a control character."""

import dataclasses
import json
import math
import sys
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext
from typing import Any, TextIO

from rich.console import Console
from rich.table import Column, Table
from rich.text import Text

_UNLIMITED_WIDTH = 1 << 20


def line(text: str = "", style: str = "") -> None:
    _console(sys.stdout).print(_text(text, style), soft_wrap=True)


def heading(text: str) -> None:
    line()
    line(text, "bold")


def error(message: str) -> None:
    rows = Text("\n").join(_text(row, stream=sys.stderr) for row in message.split("\n"))
    _console(sys.stderr).print(Text.assemble(("error: ", "bold red"), rows), soft_wrap=True)


def table(headers: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    """A header that starts with `>` is of a right-aligned column. In a pipe, a row is always one line."""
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
        print(text.rstrip())


def facts(*rows: tuple[str, str]) -> None:
    table(["", ""], rows)


def as_json(report: Any) -> None:
    print(json.dumps(_plain(report), indent=2))


def working(text: str) -> AbstractContextManager:
    """A spinner, on a terminal only."""
    return _console(sys.stderr).status(_text(text)) if sys.stderr.isatty() else nullcontext()


@contextmanager
def progress() -> Iterator[Callable[[str], None]]:
    """A spinner whose text changes."""
    with working("Working") as status:
        yield lambda text: status.update(_text(text)) if status else None


def size_text(count: int) -> str:
    return f"{count / 1e6:.2f} MB" if count >= 1e6 else f"{count / 1e3:.1f} kB" if count >= 1e3 else f"{count} bytes"


def names_text(names: Sequence[str], limit: int = 3) -> str:
    return ", ".join(names[:limit]) + (f" and {len(names) - limit} more" if len(names) > limit else "")


def _console(stream: TextIO) -> Console:
    return Console(file=stream, width=None if stream.isatty() else _UNLIMITED_WIDTH, highlight=False)


def _text(text: str, style: str = "", stream: TextIO | None = None) -> Text:
    printable = "".join(letter if letter.isprintable() else ascii(letter)[1:-1] for letter in text)
    encoding = (stream or sys.stdout).encoding or "utf-8"
    return Text(printable.encode(encoding, "backslashreplace").decode(encoding), style)


def _plain(value: Any) -> Any:
    """JSON has no NaN and no infinity, so those become null."""
    if dataclasses.is_dataclass(value):
        value = vars(value)
    if isinstance(value, dict):
        return {key: _plain(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_plain(item) for item in value]
    return None if isinstance(value, float) and not math.isfinite(value) else value
