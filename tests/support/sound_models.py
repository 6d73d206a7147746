"""Tiny networks that listen, and a front end whose features are easy to work out."""

from dataclasses import dataclass, replace
from typing import ClassVar

import numpy as np
from support.graph_models import Net

from weebill.audio.front_end import Framing, FrontEnd
from weebill.ir import ops
from weebill.ir.graph import dims
from weebill.ir.ops.subgraphs import scan
from weebill.support.options import number, one_of, switch


@dataclass(frozen=True)
class Toy(FrontEnd):
    """Sums of some of each window's samples, in integers. With `remembers`, each frame adds half of the one before."""

    presets: ClassVar = {"toy": {"sample_rate": 1000}}
    usual_layout: ClassVar = None

    bands: int | None = number(None, 1, 100)
    window: int = number(12, 1, 1000)
    hop: int = number(8, 1, 1000)
    before: int = number(0, 0, 1000)
    after: int = number(0, 0, 1000)
    edges: str = one_of("constant", "constant", "reflect", "symmetric")
    remembers: bool = switch(False)
    levels: bool = switch(False)

    framing = property(lambda self: Framing(self.window, self.hop, self.before, self.after, self.edges))
    width = property(lambda self: self.bands or 4)
    needs_whole_clip = property(lambda self: self.levels)

    def with_width(self, width):
        return replace(self, bands=width) if self.bands is None and width <= 8 else None

    def initial_state(self):
        return [np.zeros(self.width, np.int32)] * self.remembers

    def _weights(self):
        return np.random.default_rng(0).integers(1, 4, (self.width, self.window), np.int32)

    def features(self, b, windows, state):
        sums = b.reduce("sum", b.map("mul", b.with_new_axis(b.cast(windows, np.int32), 1), self._weights()), [2], False)
        if not self.remembers:
            return sums, []

        def step(inner, trip, carried):
            return [inner.map("add", inner.add(ops.Gather(0), sums, trip), inner.map("shift_right", carried[0], 1))] * 2

        last, features = scan(b, sums.shape[0], state, step)
        return features, [last]

    def over_clip(self, b, features):
        return b.map("sub", features, b.reduce("max", features, [0, 1])) if self.levels else features

    def elements(self, b, features, x):
        return b.cast(features, x.dtype)

    def reference(self, clip):
        """Before `over_clip`."""
        padded = np.pad(clip, (self.before, self.after), self.edges).astype(np.int32)
        features = np.lib.stride_tricks.sliding_window_view(padded, self.window)[:: self.hop] @ self._weights().T
        for index in range(1, len(features) * self.remembers):
            features[index] += features[index - 1] >> 1
        return features


def echo(*shape, dtype=np.int32, has_state=False, others=()):
    """It gives its inputs. With state, `y` is the sum of all that it has been given."""
    b = Net()
    y = b.input("x", dtype, [dims.symbol(size) if isinstance(size, str) else size for size in shape])
    outputs = {f"{name}_out": b.input(name, *rest) for name, *rest in others}
    if has_state:
        state = b.state("total", np.zeros(shape, dtype))
        y = state.next = b.map("add", y, state.current)
    return b.finish({"y": y} | outputs)


def pitch_classifier(frames=49, width=40):
    """For micro_speech's features: silence, or a low or a high tone."""
    b, bands = Net(), np.zeros((3, frames, width), np.float32)
    bands[1, :, : width // 2] = bands[2, :, width // 2 :] = 1 / frames
    x = b.input("sound", np.float32, [1, frames * width])
    logits = b.add(ops.Conv(), x, b.constant(bands.reshape(3, -1)), b.constant([2, 0, 0], np.float32))
    return b.finish({"scores": b.add(ops.Softmax(1), logits)})


def noise(length, seed=0):
    return np.random.default_rng(seed).integers(-3000, 3000, length, np.int16)


def tone(hertz, seconds=1.0, rate=16000):
    """It comes in bursts, since a front end takes a steady tone for noise. 0 Hz is silence."""
    times = np.arange(round(seconds * rate)) / rate
    return np.rint(8000 * np.sin(2 * np.pi * hertz * times) * np.sin(2 * np.pi * 2 * times) ** 8).astype(np.int16)


def in_pieces(clip, rng):
    """Some are empty, and some are long."""
    return np.split(clip, np.sort(rng.integers(0, len(clip) + 1, rng.integers(1, 12))))


def random_options(rng):
    window, frames = int(rng.integers(4, 14)), int(rng.integers(2, 8))
    before, after = rng.integers(0, window // 2 + 1, 2).tolist() if rng.random() < 0.7 else (0, 0)
    options = {"window": window, "hop": int(rng.integers(1, window + 3)), "before": before, "after": after}
    options |= {"edges": str(rng.choice(["constant", "reflect", "symmetric"])), "layout": "tf"}
    return frames, options | {"stride": int(rng.integers(1, frames + 1)), "remembers": bool(rng.integers(2))}
