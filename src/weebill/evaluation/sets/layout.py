"""Finds a set's files: its splits, the paths that were written on another machine, and each picture's labels."""

import os
import re
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

from weebill.support.errors import Error
from weebill.support.files import read_text

VALIDATION = "val", "valid", "validation"
USUAL_SPLITS = *VALIDATION, "test", "train"  # in the order of preference
PICTURE_FOLDERS = "images", "jpegimages", "imgs", "img"


def entries(folder: Path) -> dict[str, Path]:
    """What a folder holds, by lower-case name. Of two that differ only in case, the lower-case one is kept."""
    names = sorted(os.listdir(folder)) if os.path.isdir(folder) else []
    return {name.lower(): folder / name for name in names if not name.startswith(".")}


def subfolders(folder: Path) -> list[Path]:
    paths = (folder / name for name in sorted(os.listdir(folder)))
    return [path for path in paths if path.is_dir() and not path.name.startswith((".", "__MACOSX"))]


def split_of(name: str) -> str | None:
    """The usual split that a name such as val2017 or Training stands for."""
    word = re.sub(r"(ing)?[\d_-]*$", "", name.lower())
    return word if word in USUAL_SPLITS else None


def is_same_split(first: str, second: str) -> bool:
    splits = {split_of(first), split_of(second)}
    return len(splits) == 1 or splits <= set(VALIDATION)


def chosen_split(names: Iterable[str], split: str | None) -> str | None:
    """The name that is `split`, or else that of the best split to judge a model by."""
    names = list(names)
    wanted = USUAL_SPLITS if split is None else VALIDATION if split.lower() in VALIDATION else (split.lower(),)
    found = (name for word in wanted for name in names if word in (name.lower(), split_of(name)))
    return split if split in names else next(found, None)


def split_folder(folder: Path, split: str | None) -> Path | None:
    name = chosen_split((path.name for path in subfolders(folder)), split)
    return folder / name if name else None


def no_such_split(path: Path, split: str) -> Error:
    return Error(f"{path} has no split named {split!r}")


def located(written: str, roots: Sequence[Path]) -> Path | None:
    """A path as some tool wrote it. If it leads nowhere, its ever shorter ends are tried, which keep its split."""
    parts = written.strip().replace("\\", "/").rstrip("/").split("/")
    last = max((place for place, part in enumerate(parts) if split_of(part)), default=len(parts) - 1)
    paths = (root / "/".join(parts[start:]) for start in range(last + 1) for root in roots)
    return next(filter(os.path.exists, paths), None)


def lines_of(path: Path) -> Iterator[tuple[str, str]]:
    """Each line that is not blank, after the words that name it in an error."""
    lines = enumerate(read_text(path).split("\n"), 1)
    return ((f"{path}, line {number}", line) for number, line in lines if line.strip())


class Companions:
    """Finds the file that goes with each picture, in a folder that mirrors the pictures' own. Case does not matter."""

    def __init__(self, folders: Sequence[str], endings: Sequence[str], may_lie_beside: bool) -> None:
        self._folders, self._endings, self._may_lie_beside = folders, endings, may_lie_beside
        self._listed: dict[Path, dict[str, Path]] = {}
        self._found: set[Path] = set()

    def of(self, picture: Path) -> Path | None:
        if (folder := picture.parent) not in self._listed:
            places = [*self._mirrors(folder), *([folder] if self._may_lie_beside else [])]
            self._listed[folder] = {name: path for place in reversed(places) for name, path in entries(place).items()}
        listed = self._listed[folder]
        names = (f"{stem}{ending}".lower() for stem in (picture.stem, picture.name) for ending in self._endings)
        found = next((listed[name] for name in names if name in listed), None)
        if found and not found.name.startswith(picture.stem):  # a.jpg and A.jpg may each have their own
            exact = found.with_name(picture.stem + found.name[len(picture.stem) :])
            found = exact if exact.exists() else found
        self._found.update([found] if found else [])
        return found

    def unused(self) -> list[Path]:
        """Those of the same kind, in the same folders, that no picture has asked for."""
        listed = {path for folder in self._listed.values() for path in folder.values()}
        folders, endings = {path.parent for path in self._found}, tuple(self._endings)
        return sorted(x for x in listed - self._found if x.parent in folders and x.name.lower().endswith(endings))

    def _mirrors(self, folder: Path) -> Iterator[Path]:
        if not any(part.lower() in PICTURE_FOLDERS for part in folder.parts) or ".." in folder.parts:
            folder = folder.resolve()
        top = next((path for path in (folder, *folder.parents) if path.name.lower() in PICTURE_FOLDERS), None)
        above = (top.parent, folder.relative_to(top)) if top else (folder.parent, Path())
        for holder, below in (folder, Path()), above:
            held = entries(holder)
            yield from (held.get(name.lower(), holder / name) / below for name in self._folders)
