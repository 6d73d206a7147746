"""Many inputs for one model: the files that a command line means, and the samples that each file holds."""

import glob
import os
from collections.abc import Collection, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
from PIL import Image

from weebill.execution.executor import Executor
from weebill.execution.feeds import Feed, FeedReader, is_archive, is_array
from weebill.execution.sounds import blocks_of_file, clip_length, clip_text, takes_stream
from weebill.support.arrays import load_archive
from weebill.support.errors import Error
from weebill.support.files import files_under, note_inputs
from weebill.support.photos import is_picture
from weebill.support.sounds import is_sound
from weebill.support.videos import VideoFrame, is_video, read_video, video_library


@dataclass
class Sample:
    """The inputs of one run."""

    feed: Feed
    number: int | None = None  # in a file that holds many
    position: dict[str, float] = field(default_factory=dict)  # where in that file, as its answers say it
    share: float = 1.0  # of the file that has been read
    frame: VideoFrame | None = None
    warms_up: bool = False  # its run only fills a stream's window, and gives no answer


class Batch:
    """Each file in turn gives the input `name`, or as an archive all that `shared` lacks.

    The samples of one file are a sequence, over which a model's state carries.
    """

    def __init__(
        self, reader: FeedReader, shared: Feed, name: str | None, paths: Sequence[Path], outputs: Collection[Path]
    ) -> None:
        self._reader, self._shared, self._name = reader, shared, name
        self._hears = reader.sound is not None and name == reader.sound.input
        self.files = [file for path in paths for file in (self._listed(path, outputs) if path.is_dir() else [path])]
        self._folders = [Path(os.path.abspath(path if path.is_dir() else path.parent)) for path in paths]
        self.is_one_video = self.files == list(paths[:1]) and is_video(self.files[0])
        note_inputs(*self.files)
        # What is wrong for every file is said once.
        if all(map(is_video, self.files)) and not self._hears:
            video_library()
        if (
            name is not None
            and not self._hears
            and (first := next((file for file in self.files if not is_array(file)), None))
        ):
            reader.check_options(self._feed(first, Image.new("RGB", (2, 2))))
        else:
            reader.check_options(shared)

    def own_names(self) -> dict[Path, str]:
        """Each file's path within the folder that holds them all, or on Windows all those of its drive."""
        drives = {folder.drive.lower() for folder in self._folders}
        roots = {drive: os.path.commonpath([x for x in self._folders if x.drive.lower() == drive]) for drive in drives}
        return {file: os.path.relpath(file, roots[Path(os.path.abspath(file)).drive.lower()]) for file in self.files}

    def samples(self, path: Path) -> Iterator[Sample]:
        if os.path.exists(path) and not os.path.isfile(path):  # a pipe may never end
            raise Error(f"cannot read {path}: it is not a regular file")
        if self._hears and not is_archive(path) and takes_stream(self._reader.ports):
            yield from self._hops(path)
            return
        if self._hears or not is_video(path):
            yield Sample(self._feed(path))
            return
        for number, frame in enumerate(read_video(path)):
            position = {"frame": number, "time": round(frame.time, 6)}
            yield Sample(self._feed(path, frame.photo), number, position, frame.share, frame)

    def _hops(self, path: Path) -> Iterator[Sample]:
        sound, number = self._reader.sound, 0
        assert sound
        length = clip_length(path, sound)
        for block in blocks_of_file(path, self._reader.ports):
            feed = Feed({sound.input: block.samples}, {sound.input: f"{path}: {clip_text(length, sound)}, as a stream"})
            if block.end is None:
                yield Sample(feed, warms_up=True)
            else:
                yield Sample(
                    feed, number, {"time": round(block.end / sound.rate, 6)}, block.end / max(length, block.end)
                )
                number += 1

    def _feed(self, path: Path, photo: Image.Image | None = None) -> Feed:
        feed = self._shared.copy()
        if self._name is None:
            self._reader.add_archive(feed, path, [name for name in self._reader.inputs if name not in feed.arrays])
        else:
            self._reader.add(feed, self._name, path, photo)
        return feed

    def _listed(self, folder: Path, outputs: Collection[Path]) -> list[Path]:
        """Arrays count only in a folder with nothing to look at, because beside pictures they are caches or results."""
        files, inner = files_under(folder), {path.resolve() for path in outputs} - {folder.resolve()}
        if inner := {path for path in inner if path.is_relative_to(folder.resolve())}:
            files = [file for file in files if not any(map(Path(os.path.realpath(file)).is_relative_to, inner))]
        is_media = is_sound if self._hears else lambda file: is_picture(file) or is_video(file)
        kinds = [is_archive] if self._name is None else [is_media, is_array]
        for is_wanted in kinds:
            if wanted := list(filter(is_wanted, files)):
                return wanted
        if self._name is None:
            raise Error(f"{folder} has no .npz files, and the model has several inputs: give the others as NAME=FILE")
        raise Error(f"{folder} has no {'sound files' if self._hears else 'pictures, videos'} or arrays")


def runs_of(
    executor: Executor, batch: Batch, file: Path, seed: int
) -> Iterator[tuple[Sample, dict[str, np.ndarray]] | Error]:
    """Each sample with its outputs, and then the error if the file has one. No earlier file leaves a trace."""
    executor.reset()
    executor.set_seed(seed)
    try:
        for sample in batch.samples(file):
            results = executor.run(sample.feed.arrays)
            if not sample.warms_up:
                yield sample, results
    except Error as error:
        names_file = str(error).startswith((f"cannot read {file}:", f"{file} "))
        yield error if names_file else Error(f"{file}: {error}")


def expanded(reader: FeedReader, arguments: Sequence[str]) -> list[str]:
    """With the files that each pattern matches, since the shells of Windows leave that to the program."""
    return [found for given in arguments for found in ([given] if reader.name_in(given) else _matches(given))]


def _matches(argument: str) -> list[str]:
    if os.path.lexists(argument) or glob.escape(argument) == argument:
        return [argument]
    if found := sorted(glob.glob(argument, recursive=True)):
        return found
    if "*" in argument or "?" in argument:
        raise Error(f"no file matches {argument}")
    return [argument]


def batch_of(reader: FeedReader, arguments: Sequence[str], outputs: Collection[Path], always: bool) -> Batch | None:
    """None if the arguments are those of a single run, unless a batch is `always` wanted.

    What lies in `outputs` is left out of a folder's files.
    """
    named = [argument for argument in arguments if reader.name_in(argument)]
    others = [argument for argument in arguments if argument not in named]
    paths, left = list(map(Path, others)), reader.inputs.keys() - set(map(reader.name_in, named))
    is_many = always or len(paths) > 1 or any(map(_holds_many, paths))
    if paths and is_many and (len(left) == 1 or _are_whole_feeds(paths, left)):
        for argument in others:
            reader.check_unnamed(argument)
        shared, pairs = reader.assign(named, is_whole=False)
        name, varying = left.pop() if len(left) == 1 else None, paths
    else:
        shared, pairs = reader.assign(arguments)
        many = [pair for pair in pairs if _holds_many(pair[1])] or (pairs[-1:] if always else [])
        if not many:
            if always:
                raise Error("the model has no input to give many files to")
            return None
        name, path = many[0]
        varying = list(map(Path, _matches(str(path))))
        pairs.remove(many[0])
    for other, path in pairs:
        if _holds_many(path):
            raise Error(f"only one input can take many files or a video, so {other!r} cannot take {path}")
        reader.add(shared, other, path)
    return Batch(reader, shared, name, varying, outputs)


def _holds_many(path: Path) -> bool:
    return path.is_dir() or is_video(path) or _matches(str(path)) != [str(path)]


def _are_whole_feeds(paths: Sequence[Path], names: Collection[str]) -> bool:
    """Whether each is an archive with all the inputs, or a folder of them, and not a part of one run's."""
    if not names or not all(is_archive(path) or path.is_dir() for path in paths):
        return False
    for path in filter(is_archive, paths):
        with suppress(Error):  # a bad one is named in its turn
            return load_archive(path).keys() >= set(names)
    return True
