"""Reads calibration data, one sample at a time."""

import os
import shutil
import tempfile
import zipfile
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from weebill.audio.front_ends import front_end_for
from weebill.ir.graph import Graph, Value
from weebill.quantizer.images import Preprocessor
from weebill.quantizer.sequences import Feed as Feed
from weebill.quantizer.sequences import sequence, with_time_axis
from weebill.quantizer.sounds import Listener
from weebill.support.decompression import NUMPY_DAMAGE, check_archive
from weebill.support.errors import Error, SampleError
from weebill.support.files import files_under
from weebill.support.photos import read_photo
from weebill.support.sounds import is_sound, sound_pieces

_ITEMS = str, os.PathLike, np.ndarray, Mapping, Image.Image


class Samples:
    """Folders and arrays are read in a fixed shuffled order, so that the first samples are like the rest.

    For a model with state they keep their order, and each array, file or inner list of several steps is a sequence.
    """

    def __init__(self, data: Any, graph: Graph, preprocess: Any) -> None:
        if not graph.inputs:
            raise Error("the model has no input to calibrate with")
        front_end = front_end_for(preprocess)
        self._listener = Listener(front_end, graph) if front_end else None
        preprocess = None if front_end else preprocess
        self._media = "sound" if front_end else "an image"
        if preprocess is not None and len(graph.inputs) > 1:
            raise Error(f"preprocessing needs a model with one input, but this one has {len(graph.inputs)}")
        self._data, self._inputs, self._has_state = data, graph.inputs, bool(graph.states)
        self._preprocess = None if preprocess is None else Preprocessor(preprocess, graph)
        self.skipped: list[str] = []
        self.expected: int | None = None  # a guess at the count, once reading has begun

    def __iter__(self) -> Iterator[Feed]:
        data = self._data
        if isinstance(data, _ITEMS):
            yield from self._item(data, os.fspath(data) if isinstance(data, str | os.PathLike) else "the data")
        elif isinstance(data, Iterable):
            self.expected = len(data) if isinstance(data, list | tuple) else 0
            for index, item in enumerate(data):
                yield from self._item(item, f"item {index} of the data")
        else:
            raise Error(f"the data must be a folder, a file, an array or an iterable, not {type(data).__name__}")

    def _item(self, item: Any, label: str) -> Iterator[Feed]:
        if isinstance(item, str | os.PathLike):
            yield from self._path(Path(item))
        elif isinstance(item, Image.Image):
            yield self._photo(item, label)
        elif self._has_state and isinstance(item, list | tuple) and all(isinstance(step, _ITEMS) for step in item):
            yield from sequence(feed for step in item for feed in self._item(step, label))
        else:
            yield from self._arrays(item if isinstance(item, Mapping) else {self._inputs[0].name: item}, label)

    def _order(self, count: int) -> Iterable[int]:
        self.expected = count if self.expected is None else self.expected
        return range(count) if self._has_state else np.random.default_rng(0).permutation(count).tolist()

    def _path(self, path: Path) -> Iterator[Feed]:
        if not path.exists():
            raise Error(f"there is no file or folder {path}")
        files = files_under(path, hidden=True) if path.is_dir() else [path]
        for index in self._order(len(files)) if path.is_dir() else [0]:
            yield from self._file(files[index])

    def _file(self, path: Path) -> Iterator[Feed]:
        if path.name.startswith("._") or not path.is_file():
            self.skipped.append(f"{path}: not {self._media}")
        elif path.suffix.lower() in (".npy", ".npz"):
            yield from self._item(self._mapped(path), str(path))
        elif self._listener and not is_sound(path):
            self.skipped.append(f"{path}: not sound")
        elif self._listener:
            try:
                yield from self._listener.feeds(sound_pieces(path, self._listener.rate))
            except SampleError as error:
                self.skipped.append(f"{path}: {error.reason.removeprefix('it is ')}")
        elif is_sound(path) and not self._preprocess:
            raise Error(f"{path} is sound: name its front end, as in --preprocess micro_speech (preprocess=)")
        else:
            try:
                photo = read_photo(path)
            except SampleError as error:
                self.skipped.append(f"{path}: {error.reason.removeprefix('it is ')}")
            else:
                yield self._photo(photo, str(path))

    def _mapped(self, path: Path) -> Any:
        try:
            if path.suffix.lower() == ".npy":
                return np.lib.format.open_memmap(path, "r")
            with zipfile.ZipFile(path) as archive:
                check_archive(path, archive)
                members = {name.removesuffix(".npy"): name for name in archive.namelist()}
                return {name: _unpacked(archive, member) for name, member in self._by_input(members, str(path)).items()}
        except (OSError, *NUMPY_DAMAGE) as error:
            raise Error(f"cannot read {path} as a NumPy file: {error}") from error

    def _by_input(self, items: Mapping[str, Any], label: str) -> dict[str, Any]:
        names = [x.name for x in self._inputs]
        if len(names) == len(items) == 1:
            return dict(zip(names, items.values(), strict=True))
        if missing := [name for name in names if name not in items]:
            present = ", ".join(map(repr, items)) or "none"
            raise Error(f"{label} has no array for input {missing[0]!r}; it has {present}")
        return {name: items[name] for name in names}

    def _photo(self, photo: Image.Image, label: str) -> Feed:
        if not self._preprocess:
            raise Error(f"{label} is an image: say how to preprocess it (yolo, imagenet, or a mean and a scale)")
        return {self._inputs[0].name: self._preprocess.photo(photo)}

    def _arrays(self, items: Mapping[str, Any], label: str) -> Iterator[Feed]:
        clips = _numbers(next(iter(items.values())), label) if len(items) == 1 else None
        if self._listener and clips is not None and clips.dtype == np.int16:
            if clips.ndim not in (1, 2) or not clips.size:
                raise Error(f"{label} has shape {list(clips.shape)}, but sound is one clip or a stack of them, in mono")
            for index in self._order(len(clips := np.atleast_2d(clips))):
                yield from self._listener.feeds([clips[index]])
            return
        arrays = [_numbers(item, label) for item in self._by_input(items, label).values()]
        if self._preprocess:
            frames = self._frames(self._preprocess, arrays[0], label)
            yield from sequence(frames) if self._has_state and arrays[0].ndim == 4 and len(arrays[0]) > 1 else frames
            return
        pairs = zip(self._inputs, arrays, strict=True)
        stacks = {x.name: _stacked(array, x, label, self._has_state) for x, array in pairs}
        if len(lengths := {len(stack) for stack in stacks.values()}) > 1:
            raise Error(f"{label} must have as many sequences for each input, but has {sorted(lengths)}")
        for index in range(count := lengths.pop()):
            steps = {name: stack[index] for name, stack in stacks.items()}
            is_sequence = self._has_state and count * max(map(len, steps.values())) > 1
            if self.expected is None:
                self.expected = count * max(map(len, steps.values()))
            yield from sequence(self._samples(steps, label)) if is_sequence else self._samples(steps, label)

    def _samples(self, stacks: Mapping[str, np.ndarray], label: str) -> Iterator[Feed]:
        counts = {name: len(stack) for name, stack in stacks.items()}
        if len(set(counts.values())) > 1:
            raise Error(f"{label} must have as many samples for each input, but has {counts}")
        for index in self._order(max(counts.values())):
            feed = {name: np.array(stack[index]) for name, stack in stacks.items()}
            for name, array in feed.items():
                if not np.isfinite(array).all():
                    raise Error(f"{label} holds NaN or infinity, in sample {index} of input {name!r}")
            yield feed

    def _frames(self, preprocess: Preprocessor, array: np.ndarray, label: str) -> Iterator[Feed]:
        array = array[..., None] if array.ndim == 2 else array
        is_image = array.ndim in (3, 4) and array.shape[-1] in preprocess.channels
        if array.dtype != np.uint8 or not is_image or not array.size:
            found = f"{array.dtype}{list(array.shape)}"
            raise Error(f"{label} is {found}; preprocessing takes uint8 images of height x width x channels")
        frames = array if array.ndim == 4 else array[None]
        for index in self._order(len(frames)):
            yield {self._inputs[0].name: preprocess.array(frames[index])}


def _numbers(item: Any, label: str) -> np.ndarray:
    try:
        array = np.asarray(item)
    except (ValueError, TypeError) as error:
        raise Error(f"{label} must be an array, a dict of arrays, an image or a path: {error}") from error
    if array.dtype.kind not in "fiub":
        raise Error(f"{label} must hold numbers, not {array.dtype}")
    return array


def _stacked(array: np.ndarray, x: Value, label: str, has_state: bool) -> np.ndarray:
    """[sequences, samples, *the input's shape], from samples along a new axis or the batch, or from a single one."""
    layouts = [array, array[:, None], array[None], array[None, None]] if array.ndim else [array[None]]
    for stack in layouts:
        sizes = zip(stack.shape[1:], x.shape, strict=False)
        if stack.ndim == x.rank + 1 and all(size == wanted or not isinstance(wanted, int) for size, wanted in sizes):
            return stack[None]
    if has_state and (sequences := with_time_axis(array, x.shape)) is not None:
        return sequences
    raise Error(f"{label} has shape {list(array.shape)}, which is neither one sample of input {x} nor a stack of them")


def _unpacked(archive: zipfile.ZipFile, member: str) -> np.ndarray:
    """Only a plain file can be read in parts. This one ends with its mapping, before which Windows deletes none."""
    with archive.open(member) as source, tempfile.TemporaryFile() as file:
        shutil.copyfileobj(source, file)
        file.seek(0)
        npy = np.lib.format
        read_header = npy.read_array_header_1_0 if npy.read_magic(file) == (1, 0) else npy.read_array_header_2_0
        shape, is_fortran, dtype = read_header(file)
        if dtype.hasobject:
            raise ValueError("it holds Python objects")
        return np.memmap(file, dtype, "r", file.tell(), shape, "F" if is_fortran else "C")
