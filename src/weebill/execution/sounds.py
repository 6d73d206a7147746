"""Sound files for a model with a front end: as one clip, or as a stream."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path

import numpy as np

from weebill.execution.executor import Executor, Ports
from weebill.stream import Stream, blocks_for, checked_samples
from weebill.support.arrays import load_array
from weebill.support.errors import Error
from weebill.support.sample_blocks import Block
from weebill.support.sound_notes import STREAM_NOTE, SoundNotes
from weebill.support.sounds import padded_clip, sound_length, sound_pieces


class ExecutorStream(Stream):
    """For an executor of the network that takes a stream, within its `connected()`."""

    def __init__(self, executor: Executor) -> None:
        self._listen(executor, executor.ports.accepted, executor.ports.metadata)
        self.outputs = executor.ports.outputs


def takes_stream(ports: Ports) -> bool:
    return blocks_for(ports.accepted, ports.metadata) is not None


def needs_stream(ports: Ports, files: Sequence[Path]) -> bool:
    """Whether any of them gives several answers, or is too long for the network that takes a clip."""
    sound, streams = ports.sound, takes_stream(ports)
    if not sound or sound.longest is None or not (streams or STREAM_NOTE in ports.metadata):
        return False
    longest = sound.longest if streams else ports.accepted[sound.input].shape[0] or sound.longest
    for file in files:
        with suppress(Error):  # a bad one is named in its turn
            if clip_length(file, sound) > longest:
                return True
    return False


def clip_length(path: Path, sound: SoundNotes) -> int:
    return load_array(path).size if _is_array(path) else sound_length(path, sound.rate)


def clip_text(length: int, sound: SoundNotes) -> str:
    return f"{length / sound.rate:.3f} s of sound, at {sound.rate} Hz"


def blocks_of_file(path: Path, ports: Ports) -> Iterator[Block]:
    blocks, sound = blocks_for(ports.accepted, ports.metadata), ports.sound
    assert blocks and sound
    if not _is_array(path):
        return blocks.of_clip(sound_pieces(path, sound.rate))
    if not len(samples := checked_samples(sound.input, load_array(path))):
        raise Error(f"{path} has no samples")
    return blocks.of_clip([samples])


def load_clip(path: Path, ports: Ports) -> tuple[np.ndarray, str]:
    """And where it is from. A network that takes a stream gets one block, which is the loudest."""
    sound = ports.sound
    assert sound
    said = f"{path}: {clip_text(clip_length(path, sound), sound)}"
    if not takes_stream(ports):
        return padded_clip(path, sound.rate, ports.accepted[sound.input].shape[0]), said
    blocks = (block.samples for block in blocks_of_file(path, ports))
    return max(blocks, key=lambda samples: np.abs(samples, dtype=np.int32).sum()), f"{said}, its loudest block"


def _is_array(path: Path) -> bool:
    return path.suffix.lower() == ".npy"
