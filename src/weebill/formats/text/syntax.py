"""The words of the text form: how names and strings are spelled, and a cursor that reads them from a line."""

import json
import re
from collections.abc import Callable
from typing import NoReturn, TypeVar

from weebill.support.errors import Error

T = TypeVar("T")

HEADER = "weebill"
VERSION = 1  # raised only when a file that is valid today would change its meaning

WORD = re.compile(r"[A-Za-z_][A-Za-z0-9_]*")
NAME = re.compile(r"[A-Za-z_/][A-Za-z0-9_./#]*")
STRING = re.compile(r'"(?:[^"\\]|\\.)*"')
NATURAL = re.compile(r"[0-9]{1,19}(?![\w.])")
INTEGER = re.compile(r"[-+]?[0-9]{1,19}(?![\w.])")
REAL = re.compile(r"[-+]?(([0-9]+\.?[0-9]*|\.[0-9]+)([eE][-+]?[0-9]+)?|inf|nan)(?![\w.])")
_SPACE = re.compile(r"\s*(#.*)?")


def quoted(text: str) -> str:
    return json.dumps(text, ensure_ascii=not text.isprintable())


def spelled(name: str, bare: re.Pattern[str] = NAME) -> str:
    """A name, in quotes if it needs them."""
    return name if bare.fullmatch(name) else quoted(name)


class Cursor:
    """Reads one line from left to right. Spaces and a comment are skipped."""

    def __init__(self, line: str) -> None:
        self.line = line
        self._advance(0)

    @property
    def at_end(self) -> bool:
        return self.position == len(self.line)

    def sees(self, pattern: re.Pattern[str]) -> bool:
        return bool(pattern.match(self.line, self.position))

    def accept(self, text: str) -> bool:
        """Steps over the text if it comes next, and is not the start of a longer word."""
        word = WORD.match(self.line, self.position)
        if not self.line.startswith(text, self.position) or (word and word.group() != text):
            return False
        self._advance(self.position + len(text))
        return True

    def expect(self, text: str) -> None:
        if not self.accept(text):
            self.fail(repr(text))

    def take(self, pattern: re.Pattern[str], what: str) -> str:
        match = pattern.match(self.line, self.position) or self.fail(what)
        self._advance(match.end())
        return match.group()

    def string(self, what: str = "a string in double quotes") -> str:
        text = self.take(STRING, what)
        try:
            return json.loads(text, strict=False)
        except ValueError:
            raise Error(f"expected a string with JSON's escapes, but found {text[:60]}") from None

    def name(self, what: str = "a name", bare: re.Pattern[str] = NAME) -> str:
        return self.take(bare, what) if self.sees(bare) else self.string(what)

    def items(self, item: Callable[[], T], opening: str, closing: str) -> list[T]:
        """A list with commas between its items."""
        self.expect(opening)
        found = []
        while not self.accept(closing):
            found.append(item())
            if not self.accept(",") and not self.line.startswith(closing, self.position):
                self.fail(f"',' or {closing!r}")
        return found

    def finish(self) -> None:
        if not self.at_end:
            self.fail("the end of the line")

    def fail(self, expected: str) -> NoReturn:
        found = "the end of the line" if self.at_end else repr(self.line[self.position :][:30])
        raise Error(f"expected {expected}, but found {found}")

    def _advance(self, position: int) -> None:
        space = _SPACE.match(self.line, position)
        self.position: int = space.end() if space else position
