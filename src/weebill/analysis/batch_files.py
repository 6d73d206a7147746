"""The arrays and the drawings that are saved for many inputs, under the inputs' own names."""

import re
from collections.abc import Callable, Iterable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager
from pathlib import Path

import numpy as np
from PIL import Image

from weebill.execution.batches import Batch, Sample
from weebill.execution.feeds import is_array
from weebill.support.arrays import npy_bytes
from weebill.support.errors import Error
from weebill.support.files import Folder, GrowingFolder, new_file, plan_outputs
from weebill.support.photos import encode_photo, is_picture
from weebill.support.videos import WRITERS, is_video, video_writer

_KEPT_FORMATS = {".jpg", ".jpeg", ".png", ".bmp", ".tif", ".tiff", ".webp", ".ppm", *WRITERS}


def _names(batch: Batch, ending: Callable[[Path], str] = lambda _: "") -> dict[Path, str]:
    """Each file's path within the folder that holds them all. They differ on a file system that ignores case, too."""
    names, taken, own_names = {}, set(), batch.own_names()
    for file in batch.files:
        own = Path(re.sub("[\r\n]", "_", own_names[file]) + ending(file))  # the record has lines
        name, copy = own, 1
        while str(name).casefold() in taken:
            name = own.with_stem(f"{own.stem}-{(copy := copy + 1)}")
        taken.add(str(name).casefold())
        names[file] = name.as_posix()
    return names


class SavedArrays:
    """As photo.jpg.0.npy, and with the frame's number as clip.mp4.000012.0.npy."""

    def __init__(self, batch: Batch, folder: Path) -> None:
        self._folder, self._names = GrowingFolder(folder), _names(batch)
        stems, self._earlier = set(self._names.values()), dict[str, list[str]]()
        for parent in {Path(stem).parent for stem in stems}:
            for name in ((parent / name).as_posix() for name in Folder(folder / parent).names(".*")):
                for numbers in r"\.[0-9]+\.npy$", r"\.[0-9]{6,}\.[0-9]+\.npy$":
                    if (stem := re.sub(numbers, "", name)) != name and stem in stems:
                        self._earlier.setdefault(stem, []).append(name)
        self._folder.check(name for names in self._earlier.values() for name in names)

    def save(self, file: Path, number: int | None, arrays: Iterable[np.ndarray]) -> list[Path]:
        stem = self._names[file] + ("" if number is None else f".{number:06}")
        return [self._folder.add(f"{stem}.{index}.npy", npy_bytes(array)) for index, array in enumerate(arrays)]

    def finish(self, file: Path) -> None:
        """What is left of an earlier, longer run would pass for new."""
        self._folder.remove_stale(self._earlier.pop(self._names[file], []))


class SavedDrawings:
    """A picture for each picture, and a video for each video. `path` is their folder, or one video's file."""

    def __init__(self, batch: Batch, path: Path) -> None:
        for file in batch.files:
            if is_array(file):
                raise Error(f"--draw needs pictures or videos, and {file} is neither")
        self._path, self._folder = path, None
        if path.is_dir() or not (is_picture(path) or is_video(path)):
            self._folder, self._names = GrowingFolder(path), _names(batch, _added_ending)
            self._folder.check(self._names.values())
        elif not batch.is_one_video:
            raise Error(f"--draw needs a folder for many inputs, not {path}")
        elif path.suffix.lower() not in WRITERS:
            raise Error(f"--draw cannot write a video as {path}: give it a folder, or one of {', '.join(WRITERS)}")
        else:
            plan_outputs(path)

    @contextmanager
    def of(self, file: Path) -> Iterator[Callable[[Sample, Image.Image], None]]:
        """Gives the function that takes each of the file's drawings. A video gets its name once it is whole."""
        with ExitStack() as stack:
            writer = None

            def add(sample: Sample, drawing: Image.Image) -> None:
                nonlocal writer
                path = self._path / self._names[file] if self._folder else self._path
                if not sample.frame:
                    assert self._folder
                    self._folder.add(self._names[file], encode_photo(drawing, path))
                    return
                if not writer:
                    partial = stack.enter_context(self._new_file(file))
                    writer = stack.enter_context(video_writer(partial, path, sample.frame))
                writer.add(drawing, sample.frame.time)

            yield add

    def _new_file(self, file: Path) -> AbstractContextManager[Path]:
        return self._folder.new_file(self._names[file]) if self._folder else new_file(self._path)


def _added_ending(file: Path) -> str:
    return "" if file.suffix.lower() in _KEPT_FORMATS else ".mp4" if is_video(file) else ".png"
