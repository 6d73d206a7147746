"""A model's inputs: from the user's files, or made up."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

import numpy as np
from PIL import Image

from weebill.execution.executor import Arrays, Ports, Shapes
from weebill.execution.images import ImageOptions, load_frame, load_image
from weebill.execution.sounds import load_clip
from weebill.support.arrays import load_archive, load_array
from weebill.support.errors import Error, shape_flags
from weebill.support.files import note_inputs
from weebill.support.formatting import shape_text
from weebill.support.frames import REGION
from weebill.support.limits import MAX_ELEMENTS
from weebill.support.sounds import is_sound

_A_FRONT_END = "--preprocess micro_speech, whisper or waveform"


@dataclass
class Feed:
    arrays: dict[str, np.ndarray] = field(default_factory=dict)
    origins: dict[str, str] = field(default_factory=dict)  # each array's file, and what was done to it
    photo: Image.Image | None = None  # the one that went to the model's own preprocessing
    has_image: bool = False  # one that the image options have prepared

    def copy(self) -> "Feed":
        return replace(self, arrays=dict(self.arrays), origins=dict(self.origins))

    def add(self, name: str, array: np.ndarray, origin: str) -> None:
        if name in self.arrays:
            raise Error(f"input {name!r} is given twice: by {self.origins[name]} and by {origin}")
        self.arrays[name], self.origins[name] = array, origin


def given_or_noise(ports: Ports, files: list[str] | None, shapes: Shapes, image: ImageOptions) -> dict[str, np.ndarray]:
    return ports.checked(load_feed(ports, files, shapes, image).arrays if files else sample_feed(ports, shapes))


def saved_feed(model: Path, folder: Path | None) -> dict[str, np.ndarray]:
    """For one of many models: the arrays of folder/<its file name>.npz, or none if there is no such file."""
    if folder and not folder.is_dir():
        raise Error(f"{folder} is not a folder")
    return load_archive(saved) if folder and (saved := folder / f"{model.name}.npz").exists() else {}


def shapes_of(feed: Arrays) -> dict[str, tuple[int, ...]]:
    return {name: array.shape for name, array in feed.items()}


def load_feed(ports: Ports, arguments: list[str], shapes: Shapes, options: ImageOptions) -> Feed:
    return FeedReader(ports, shapes, options).read(arguments)


def is_archive(path: Path) -> bool:
    return path.suffix.lower() == ".npz"


def is_array(path: Path) -> bool:
    return path.suffix.lower() in (".npy", ".npz")


class FeedReader:
    """NAME=FILE, and the arrays of a .npz file, go by name. The other files fill the other inputs in order."""

    def __init__(self, ports: Ports, shapes: Shapes, options: ImageOptions) -> None:
        self.ports, self._options, self.sound = ports, options, ports.sound
        sizes = ports.input_shapes(shapes)
        self.inputs = {name: port._replace(shape=sizes[name]) for name, port in ports.inputs.items()}
        self._takes = f"the model takes {', '.join(map(repr, self.inputs)) or 'no input'}"

    def read(self, arguments: Sequence[str]) -> Feed:
        feed, pairs = self.assign(arguments)
        for name, path in pairs:
            self.add(feed, name, path)
        self.check_options(feed)
        return feed

    def name_in(self, argument: str) -> str | None:
        """The input that NAME=FILE names."""
        return max((name for name in self.inputs if argument.startswith(f"{name}=")), key=len, default=None)

    def check_unnamed(self, argument: str) -> None:
        if "=" in argument and not Path(argument).exists():
            raise Error(f"{argument} is no file, and does not start with an input's name; {self._takes}")

    def assign(self, arguments: Sequence[str], is_whole: bool = True) -> tuple[Feed, list[tuple[str, Path]]]:
        """The arrays of the archives, and each other file with its input."""
        feed, named, unnamed = Feed(), [], []
        for argument in arguments:
            if name := self.name_in(argument):
                named.append((name, Path(argument.removeprefix(f"{name}="))))
                continue
            self.check_unnamed(argument)
            if is_archive(Path(argument)):
                self.add_archive(feed, Path(argument), list(self.inputs))
            else:
                unnamed.append(Path(argument))
        taken = {*feed.arrays, *dict(named)}
        left = [name for name in self.inputs if name not in taken]
        if len(unnamed) > len(left):
            raise Error(f"no input is left for {unnamed[len(left)]}: {self._takes}")
        if len(unnamed) < len(left) and is_whole:
            raise Error(f"no file gives input {left[len(unnamed)]!r}: {self._takes}")
        return feed, [*named, *zip(left, unnamed, strict=False)]

    def add(self, feed: Feed, name: str, path: Path, photo: Image.Image | None = None) -> None:
        """`photo` is a picture that has been taken from the file already."""
        note_inputs(path)
        if is_archive(path):
            self.add_archive(feed, path, [name])
        elif is_array(path):
            feed.add(name, load_array(path), str(path))
        elif self.sound and name == self.sound.input:
            feed.add(name, *load_clip(path, self.ports))
        elif is_sound(path) and not photo:
            raise Error(f"{path} is sound, which input {name!r} does not take: name a front end, as in {_A_FRONT_END}")
        elif frame := self.ports.frame_format(name):
            feed.photo, array = load_frame(photo or path, frame, self._options)
            feed.add(name, array, f"{path}: {feed.photo.width}x{feed.photo.height} image, as a frame in {frame}")
        else:
            array, said = load_image(photo or path, name, self.inputs[name], self._options)
            feed.add(name, array, f"{path}: {said}")
            feed.has_image = True

    def add_archive(self, feed: Feed, path: Path, names: list[str]) -> None:
        arrays = load_archive(path)
        keys = {name: name for name in names if name in arrays}
        if len(arrays) == len(names) == 1:
            keys = {names[0]: next(iter(arrays))}
        if not keys:
            raise Error(f"{path} holds {list(arrays)}, but expected an array named as an input: {names}")
        for name, key in keys.items():
            feed.add(name, arrays[key], f"{path}[{key}]")

    def check_options(self, feed: Feed) -> None:
        if not feed.has_image and self._options.is_given:
            raise Error("--mean, --scale, --bgr and --layout apply to images, and no input is one")


def sample_feed(ports: Ports, shapes: Shapes) -> dict[str, np.ndarray]:
    """Seeded noise. A free first axis is taken for the batch and gets 1, a free frame is 640x480, and a
    free clip is a second.

    `shapes` must give other free sizes.
    """
    sizes = ports.input_shapes(shapes)
    for name, shape in sizes.items():
        if frame := ports.frame_format(name):
            sizes[name] = tuple(size or usual for size, usual in zip(shape, frame.shape(480, 640), strict=False))
    if ports.sound and sizes.get(ports.sound.input) == (None,):
        sizes[ports.sound.input] = (ports.sound.rate,)
    free = {name: shape for name, shape in sizes.items() if None in shape[1:]}
    for name, shape in free.items():
        raise Error(f"input {name!r} has free sizes, {shape_text(shape)}: give them, as in {shape_flags(free)}")
    fixed = {name: tuple(1 if size is None else size for size in shape) for name, shape in sizes.items()}
    rng = np.random.default_rng(0)
    return {name: _noise(rng, port.dtype, fixed[name]) for name, port in ports.inputs.items()} | whole_frame(ports)


def whole_frame(ports: Ports) -> dict[str, np.ndarray]:
    """The region that is all of the frame, if the model takes one at each run."""
    takes_one = "preprocess" in ports.metadata and REGION in ports.inputs and ports.inputs[REGION].shape == (4,)
    return {REGION: np.array([0, 0, MAX_ELEMENTS, MAX_ELEMENTS], np.float32)} if takes_one else {}


def _noise(rng: np.random.Generator, dtype: np.dtype, shape: tuple[int, ...]) -> np.ndarray:
    if dtype.kind == "f":
        return np.asarray(rng.random(shape), dtype)
    if dtype.kind in "iu" and dtype.itemsize <= 2:
        return np.asarray(rng.integers(np.iinfo(dtype).min, np.iinfo(dtype).max, shape, endpoint=True), dtype)
    return np.ones(shape, dtype)  # indices, lengths and masks, which noise would put out of range
