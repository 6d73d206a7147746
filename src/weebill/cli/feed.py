"""Matches the files on a command line with a model's inputs."""

from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
from PIL import Image

from weebill.analysis.probe import Probe, Shapes
from weebill.cli.arrays import load_archive, load_array
from weebill.cli.images import ImageOptions, load_frame, load_image
from weebill.support.errors import Error
from weebill.support.files import note_inputs


@dataclass
class Feed:
    arrays: dict[str, np.ndarray] = field(default_factory=dict)
    origins: dict[str, str] = field(default_factory=dict)  # each array's file, and what was done to it
    photo: Image.Image | None = None  # the one that went to the model's own preprocessing

    def add(self, name: str, array: np.ndarray, origin: str) -> None:
        if name in self.arrays:
            raise Error(f"input {name!r} is given twice: by {self.origins[name]} and by {origin}")
        self.arrays[name], self.origins[name] = array, origin


def load_feed(session: Probe, arguments: list[str], shapes: Shapes, options: ImageOptions) -> Feed:
    """NAME=FILE, and the arrays of a .npz file, go by name. The other files fill the other inputs in order."""
    ports = {name: session.inputs[name]._replace(shape=shape) for name, shape in session.input_shapes(shapes).items()}
    takes = f"the model takes {', '.join(map(repr, ports)) or 'no input'}"
    feed, named, unnamed = Feed(), [], []
    for argument in arguments:
        if name := max((name for name in ports if argument.startswith(f"{name}=")), key=len, default=None):
            named.append((name, Path(argument.removeprefix(f"{name}="))))
        elif "=" in argument and not Path(argument).exists():
            raise Error(f"{argument} is no file, and does not start with an input's name; {takes}")
        elif Path(argument).suffix.lower() == ".npz":
            _add_archive(feed, Path(argument), list(ports))
        else:
            unnamed.append(Path(argument))
    taken = {*feed.arrays, *dict(named)}
    left = [name for name in ports if name not in taken]
    if len(unnamed) > len(left):
        raise Error(f"no input is left for {unnamed[len(left)]}: {takes}")
    if len(unnamed) < len(left):
        raise Error(f"no file gives input {left[len(unnamed)]!r}: {takes}")
    has_image = False
    for name, path in [*named, *zip(left, unnamed, strict=True)]:
        note_inputs(path)
        if path.suffix.lower() == ".npy":
            feed.add(name, load_array(path), str(path))
        elif path.suffix.lower() == ".npz":
            _add_archive(feed, path, [name])
        elif frame := session.frame_format(name):
            feed.photo, array = load_frame(path, frame, options)
            feed.add(name, array, f"{path}: {feed.photo.width}x{feed.photo.height} image, as a frame in {frame}")
        else:
            array, said = load_image(path, name, ports[name], options)
            feed.add(name, array, f"{path}: {said}")
            has_image = True
    if not has_image and options != ImageOptions():
        raise Error("--mean, --scale, --bgr and --layout apply to images, and no input is one")
    return feed


def _add_archive(feed: Feed, path: Path, names: list[str]) -> None:
    arrays = load_archive(path)
    keys = {name: name for name in names if name in arrays}
    if len(arrays) == len(names) == 1:
        keys = {names[0]: next(iter(arrays))}
    if not keys:
        raise Error(f"{path} holds {list(arrays)}, but expected an array named as an input: {names}")
    for name, key in keys.items():
        feed.add(name, arrays[key], f"{path}[{key}]")
