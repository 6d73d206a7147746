"""Seeded graphs of odd layers, on the CPU or the NPU, against their NumPy meaning. Vela's faults lie between layers.

Set ETHOS_ROUNDS to run more than two rounds. Each is for the next NPU, and takes about a second.
"""

import os

import numpy as np
import pytest
from support.cases import Sketch
from support.ethos import StandInExecutor
from support.ethos_cases import arithmetic, computed, conv, image, rescaled

from weebill.formats.tflite.fixed_point import softmax_powers
from weebill.ir import ops
from weebill.ir.graph.evaluate import Evaluator
from weebill.ir.ops.requantization import fixed_point
from weebill.targets import NPUS

ROUNDS = int(os.environ.get("ETHOS_ROUNDS", "2"))


def pair(s, low, high):
    return s.between(low, high), s.between(low, high)


def as_image(s, x):
    return s.reshape(x, (1,) * (4 - x.rank) + x.shape)


def window(s, x):
    """Its kernel and its pads, which leave room for one position at least."""
    kernel = s.pick((1, 1), (3, 3), pair(s, 1, 5), pair(s, 1, 10), x.shape[1:3])
    pads = [s.pick((0, 0), (taps // 2,) * 2, pair(s, 0, taps - 1)) for taps in kernel]
    sizes = zip(kernel, pads, x.shape[1:3], strict=True)
    return kernel, tuple(own if size + sum(own) >= taps else (taps // 2,) * 2 for taps, own, size in sizes)


def convolved(s, x, _):
    x = as_image(s, x)
    (kernel, pads), groups = window(s, x), s.pick(1, 1, x.shape[3], 2 - x.shape[3] % 2)
    outputs = groups * s.pick(1, 1, 2) if groups > 1 else s.pick(1, 3, 8, 17, 40)
    dilations = s.pick((1, 1), (1, 1), pair(s, 1, 4))
    pads = tuple(
        (before * d, after * d + (d - 1) * taps)
        for (before, after), d, taps in zip(pads, dilations, kernel, strict=True)
    )
    return conv(s, x, outputs, kernel, s.pick((1, 1), (2, 2), pair(s, 1, 5)), dilations, pads, groups)


def pooled(s, x, _):
    kernel, pads = window(s, x := as_image(s, x))
    return s.add(s.pick(ops.MaxPool, ops.AveragePool)(s.pick((1, 1), (2, 2), pair(s, 1, 5)), (1, 1), pads, kernel), x)


def resized(s, x, _):
    x, (down, across) = as_image(s, x), s.pick((2, 2), (4, 4), pair(s, 1, 3))
    kind = s.pick(("nearest_floor", "pixel_centre"), ("linear_q10", "half_pixel"), ("linear_q10", "asymmetric"))
    return s.add(ops.Resize((x.shape[1] * down, x.shape[2] * across), *kind), x)


def combined(s, x, alike):
    shape = [s.pick(size, 1) for size in x.shape]
    other = s.pick(s.pick(*alike), image(s, *shape, dtype=x.dtype), s.codes(*shape, dtype=x.dtype))
    function, terms = s.pick("add", "sub", "mul", "max", "min"), s.pick((x, other), (other, x))
    return s.map(function, *terms) if function in ("max", "min") else arithmetic(s, function, *terms)


def sliced(s, x, _):
    axis, step = s.between(0, x.rank - 1), s.pick(1, 1, 2, 3)
    start = s.between(0, x.shape[axis] - 1)
    return s.slice(x, axis, start, s.between(1, len(range(start, x.shape[axis], step))), step)


def reduced(s, x, _):
    function, axes = s.pick("max", "min", "sum"), sorted({*pair(s, 0, x.rank - 1)})
    if function != "sum":
        return s.reduce(function, x, axes)
    count, (multiplier, shift) = int(np.prod(np.take(x.shape, axes))), map(int, fixed_point(s.rng.uniform(1, 2)))
    room, offset = count.bit_length() - 1, -count * s.zero_point(x.dtype)
    return rescaled(s, s.reduce("sum", x, axes), offset, (multiplier << room) // count, shift - room, x.dtype)


def curved(s, x, _):
    if x.dtype == np.int16:
        return s.clip(x, -9000, 20000)
    powers, axis = softmax_powers(s.rng.uniform(0.01, 0.2)), s.between(0, x.rank - 1)
    return s.table(x) if s.between(0, 3) else s.add(ops.QuantizedSoftmax(axis, powers, np.dtype(np.int8)), x)


STEPS = (
    *(convolved, pooled, combined, sliced, curved) * 3,
    resized,
    reduced,
    lambda s, x, alike: s.concat([s.pick(*alike, s.codes(*x.shape, dtype=x.dtype)), x], s.between(0, x.rank - 1)),
    lambda s, x, _: s.transpose(x, s.rng.permutation(x.rank).tolist()),
    lambda s, x, _: s.reshape(x, s.pick(s.rng.permutation(x.shape).tolist(), (-1, x.shape[-1]), (-1,))),
    lambda s, x, _: s.pad(x, [s.pick((0, 0), pair(s, 0, 2)) for _ in x.shape], s.pick(0, 5)),
    lambda s, x, _: s.expand(x, [s.pick(1, 3) if size == 1 else size for size in x.shape]),
    lambda s, x, _: s.flip(x, s.between(0, x.rank - 1)),
    lambda s, x, _: conv(s, x, s.pick(1, 5, 33), ()),
)


def results(s):
    shape = s.pick(1, 1, 2), s.pick(1, s.between(2, 20)), s.pick(1, s.between(2, 12)), s.pick(1, 3, 16, 20, 70)
    seen = [s.pick(image, computed)(s, *shape, dtype=s.pick(np.int8, np.int8, np.uint8, np.int16))]
    for _ in range(s.between(2, 8)):
        x = s.pick(seen[-1], seen[-1], s.pick(*seen))
        y = s.pick(*STEPS)(s, x, [other for other in seen if other.type == x.type])
        seen += [y] * bool(np.prod(y.shape) < 10000)
    return dict.fromkeys([seen[-1], s.pick(*seen)])


@pytest.mark.parametrize("seed", range(ROUNDS))
def test_they_keep_their_bytes(seed):
    s, target = Sketch(seed), list(NPUS)[seed * 7 % len(NPUS)]
    graph = s.done(*(y for _ in range(10) for y in results(s)))
    npu = StandInExecutor(graph, target, optimize=s.pick("speed", "memory"))
    feed = {x.name: s.feed[x.name] for x in graph.inputs}
    assert not [row for row in npu.report.cpu_layers if row.reason.startswith(("Vela fails", "Vela refuses"))]
    np.testing.assert_equal(npu.run(feed), Evaluator(graph).run(feed))
