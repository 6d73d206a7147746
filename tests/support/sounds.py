"""Clips of up to a second at 16 kHz, and a front end as a function of a clip."""

import numpy as np

import weebill
from weebill.audio.front_end import features_alone
from weebill.audio.front_ends import front_end_for


def _clips():
    rng, seconds = np.random.default_rng(0), np.arange(16000) / 16000
    pitch = 2 * np.pi * (110 * seconds + 40 * seconds**2)
    harmonics = sum(np.sin(k * pitch) * np.cos(k * seconds * 3) / k for k in range(1, 25))
    noise = rng.normal(0, 3000, 16000)
    clips = {
        "voice": 5000 * harmonics * np.sin(7 * seconds).clip(0) + noise / 200 + 300,
        "noise": noise,
        "silence": np.zeros(16000),
        "tone": 32767 * np.sin(2 * np.pi * 997 * seconds),
        "square": np.where(np.sin(2 * np.pi * 313 * seconds) < 0, -32768, 32767),
        "click at the end": np.append(noise[:-1] / 10, 30000),
        "odd length": noise[:4321],
        "one window": noise[:480],
        "under a window": noise[:130],
    }
    return {name: clip.round().astype(np.int16) for name, clip in clips.items()}


CLIPS = _clips()


def features_of(options):
    session = weebill.Session(features_alone(front_end_for(options)))
    return lambda clip: session.run({"samples": clip})["features"]
