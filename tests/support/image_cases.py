"""From a frame to a canvas, and the maximum of a row of bytes."""

import itertools

import numpy as np
from support.cases import family

from weebill.ir import ops
from weebill.ir.ops.image import CHANNELS

SIDES = (1, 2, 5, 16, 23, 70, 150)


@family(list(itertools.product(CHANNELS, ("rgb", "bgr", "grey"), ("same", "any", "any", "any"))))
def fit_image(s, frame, colours, scaling):
    step = 2 if frame == "nv12" else 1
    height, width = step * s.pick(*SIDES), step * s.pick(*SIDES)
    x = s.tensor((height * 3 // 2 if frame == "nv12" else height, width, CHANNELS[frame]), np.uint8)
    size = s.pick(*SIDES), s.pick(*SIDES)
    scaled = (height, width) if scaling == "same" else (s.pick(size[0], *SIDES), s.pick(size[1], *SIDES))
    corner = tuple(s.pick(0, (side - own) // 2, s.between(-own, side)) for side, own in zip(size, scaled, strict=True))
    entries = s.values((256, s.pick(1, CHANNELS[colours])), s.pick(np.int8, np.int16, np.float32))
    return s.add(ops.FitImage(frame, colours, size, scaled, corner, s.between(0, 255), s.pick(None, entries)), x)


@family(list(itertools.product((np.int8, np.uint8), (1, 15, 16, 17, 33, 80))))
def largest_byte(s, dtype, count):
    return s.reduce("max", s.fed(s.values((count + 3, count), dtype) // 2 - (dtype == np.int8) * 64), [1])
