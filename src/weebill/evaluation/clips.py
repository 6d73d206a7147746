"""A model's answer to a labelled clip of sound."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from weebill.session import Port
from weebill.stream import blocks_for
from weebill.support.errors import SampleError
from weebill.support.sound_notes import SoundNotes
from weebill.support.sounds import padded_clip


def answer_to_clip(
    runner: Any, inputs: Mapping[str, Port], metadata: Mapping[str, str], path: Path, highest: bool = False
) -> dict[str, np.ndarray]:
    """Of a network with state, the last, or with `highest` the most that its one score reaches.

    `runner` is a session or an executor, and a free size in `inputs` is None.
    """
    sound, blocks = SoundNotes.of(metadata), blocks_for(inputs, metadata)
    assert sound
    clip = padded_clip(path, sound.rate, None if blocks else inputs[sound.input].shape[0])
    if not sound.step and sound.longest is not None and len(clip) > sound.longest:
        raise SampleError(path, f"it is longer than the {sound.longest / sound.rate:.3g} s that the network hears")
    runner.reset()
    runs = ((end, runner.run({sound.input: x})) for x, end in (blocks.of_clip([clip]) if blocks else [(clip, 0)]))
    answers = [outputs for end, outputs in runs if end is not None]
    outputs = answers[-1]
    if highest:
        return {name: np.max([answer[name] for answer in answers]) for name in outputs}
    if blocks or not sound.step:
        return outputs
    steps = 1 + -(-max(len(clip) - (sound.longest or 0), 0) // sound.step)
    return {name: y[len(y) - len(y) // steps :] for name, y in outputs.items()}
