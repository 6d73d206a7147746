"""Sound in pieces of any length, and an answer for each hop."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple

import numpy as np

from .session import Port, Session, checked_inputs, compiled_network
from .support.errors import Error
from .support.sample_blocks import Block, SampleBlocks
from .support.sound_notes import NO_STREAM, STREAM_NOTE, SoundNotes, StreamNotes


class Answer(NamedTuple):
    time: float  # in seconds from the stream's start, of the last sample that it has heard
    outputs: dict[str, np.ndarray]


class Stream:
    """Runs a model that was compiled with a sound preset. It keeps the windows' overlap and all the state.

    `model`, `threads` and the other keywords are as for `Session`.
    """

    def __init__(self, model: Any, threads: int | None = 1, *, network: str | None = None, **options: Any) -> None:
        model = compiled_network(model, network, {})
        session = Session(model, threads, network=network, **options)
        if STREAM_NOTE in session.metadata:
            session = Session(model, threads, network=session.metadata[STREAM_NOTE], **options)
        self._listen(session, session.inputs, session.metadata)
        self.outputs = session.outputs

    def _listen(self, runner: Any, inputs: Mapping[str, Port], metadata: Mapping[str, str]) -> None:
        blocks, sound = blocks_for(inputs, metadata), SoundNotes.of(metadata)
        if not blocks or not sound:
            raise Error(NO_STREAM)
        self._runner, self._inputs, self._metadata, self._blocks = runner, inputs, metadata, blocks
        self._name, self.sample_rate = sound.input, sound.rate

    def push(self, samples: Any) -> list[Answer]:
        """Takes int16 mono samples at `sample_rate`, and gives the answers that they complete."""
        return self._answers(self._blocks.push(checked_samples(self._name, samples)))

    def finish(self) -> list[Answer]:
        """Gives the answers that the end of a clip still needs, and starts a new stream."""
        answers = self._answers(self._blocks.finish())
        self.reset()
        return answers

    def reset(self) -> None:
        """Forgets all that was heard."""
        self._runner.reset()
        self._listen(self._runner, self._inputs, self._metadata)

    def _answers(self, blocks: Iterable[Block]) -> list[Answer]:
        runs = ((end, self._runner.run({self._name: samples})) for samples, end in blocks)
        return [Answer(end / self.sample_rate, outputs) for end, outputs in runs if end is not None]


def checked_samples(name: str, samples: Any) -> np.ndarray:
    (array,) = checked_inputs({name: samples}, {name: Port(np.dtype(np.int16), (None,), None, 0)}, {})
    return np.asarray(array)


def blocks_for(inputs: Mapping[str, Port], metadata: Mapping[str, str]) -> SampleBlocks | None:
    """For a new stream, if the network is one that takes a stream."""
    sound = SoundNotes.of(metadata)
    if not sound or list(inputs) != [sound.input] or len(shape := inputs[sound.input].shape) != 1 or not shape[0]:
        return None
    notes = StreamNotes.of(metadata, shape[0])
    return SampleBlocks(notes, shape[0]) if notes else None
