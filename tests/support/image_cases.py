"""From a frame to a canvas, and the maximum of a row of bytes."""

import itertools

import numpy as np
from support.cases import family

from weebill.ir import ops
from weebill.support.frames import CHANNELS, RANGES, FrameFormat

SIDES = (1, 2, 5, 16, 23, 70, 150)


@family(list(itertools.product(CHANNELS, ("rgb", "bgr", "grey"), ("same", "thirds", "bilinear", "antialiased"))))
def fit_image(s, frame, colours, scaling):
    matrices = ("bt601", "bt709", *[""] * 2 * (frame == "nv12" and scaling in ("same", "antialiased")))
    format = FrameFormat(frame, s.pick(*matrices) if FrameFormat(frame).is_yuv else "", s.pick(*RANGES))
    resamples_planes = frame == "nv12" and not format.matrix
    step = (2 if format.is_yuv else 1) * (3 if scaling == "thirds" else 1)
    sides = [step * s.pick(*SIDES) for _ in range(2)]
    x, region = s.tensor(format.shape(*sides), np.uint8), ()
    if scaling != "thirds" and not resamples_planes and s.pick(False, True):
        origin = [s.between(0, side // 2) for side in sides]
        sides = [s.between(1, side - start) for side, start in zip(sides, origin, strict=True)]
        region = (*origin, *sides)
    size = s.pick(*SIDES), s.pick(*SIDES)
    scaled = {"same": sides, "thirds": [side // 3 for side in sides]}.get(scaling) or [s.pick(n, *SIDES) for n in size]
    corner = tuple(s.pick(0, (side - own) // 2, s.between(-own, side)) for side, own in zip(size, scaled, strict=True))
    entries = s.values((256, s.pick(1, CHANNELS[colours])), s.pick(np.int8, np.int16, np.float32))
    table = s.pick(None, None, entries, np.arange(256, dtype=np.float32)[:, None] * np.float32(1 / 255))
    antialias = scaling in ("same", "antialiased")
    fitting = (size, tuple(scaled), corner, s.between(0, 255), table, antialias, region, format.matrix, format.range)
    return s.add(ops.FitImage(frame, colours, *fitting), x)


@family(list(itertools.product((np.int8, np.uint8), (1, 15, 16, 17, 33, 80))))
def largest_byte(s, dtype, count):
    return s.reduce("max", s.fed(s.values((count + 3, count), dtype) // 2 - (dtype == np.int8) * 64), [1])
