"""Replaces each #include of one of our headers by its text."""

from collections.abc import Iterator, Sequence
from functools import cache
from pathlib import Path

from weebill.deploy.amalgamation.tokens import Passage, passages


class Includes:
    """A header is shared if it means the same wherever it is included. Each file gets its own copy of any other."""

    def __init__(self, files: Sequence[Path], folders: Sequence[Path], public_header: Path) -> None:
        self._folders, self._public = folders, public_header.resolve()
        self._directives = cache(lambda path: [passage for passage in _read(path) if passage.directive])
        self.shared: list[Path] = []  # each after those that it includes
        for file in files:
            self._find_shared(file)

    def inlined(self, file: Path) -> Iterator[Passage]:
        for passage in _read(file):
            header = self._header(passage, file)
            if header is None and not _is_pragma_once(passage):
                yield passage
            elif header and header not in self.shared:
                guard = f"WB_INCLUDES_{header.parent.name}_{header.stem}".upper()
                is_guarded = self._is_included_once(header)
                yield from passages(f"#ifndef {guard}\n#define {guard}" if is_guarded else "")
                yield from self.inlined(header)
                yield from passages("#endif") if is_guarded else ()

    def _find_shared(self, file: Path) -> None:
        """What is included only under a condition may not compile without it."""
        depth = 0
        for passage in self._directives(file):
            depth += passage.directive.startswith("if") - (passage.directive == "endif")
            header = self._header(passage, file)
            if header and not depth and header not in self.shared:
                self._find_shared(header)
                included = {self._header(inner, header) for inner in self._directives(header)}
                if self._is_included_once(header) and included <= {None, *self.shared}:
                    self.shared.append(header)

    def _is_included_once(self, header: Path) -> bool:
        return any(map(_is_pragma_once, self._directives(header)))

    def _header(self, passage: Passage, file: Path) -> Path | None:
        if passage.directive != "include" or not passage.operand.startswith('"'):
            return None
        places = (folder / passage.operand.strip('"') for folder in (file.parent, *self._folders))
        found = next((place.resolve() for place in places if place.exists()), None)
        return None if found == self._public else found


def _read(path: Path) -> Iterator[Passage]:
    return passages(path.read_text(encoding="utf-8"))


def _is_pragma_once(passage: Passage) -> bool:
    return passage.directive == "pragma" and passage.operand == "once"
