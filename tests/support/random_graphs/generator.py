"""From a seed to a graph, its feeds, and what onnxruntime computes from them."""

from dataclasses import dataclass

import numpy as np
from support.random_graphs import attention, blocks, control, data_sizes, integers, layers, movement
from support.random_graphs.draft import Draft, UnsuitableError

MAX_TRIES = 200
INTEGER_STEPS = integers.STEPS | {step: weight / 3 for step, weight in movement.STEPS.items()}
FLOAT_STEPS = layers.STEPS | attention.STEPS | blocks.STEPS | movement.STEPS | control.STEPS | data_sizes.STEPS


@dataclass
class Sample:
    draft: Draft
    outputs: list
    steps: list  # the functions that built it

    @property
    def model(self):
        return self.draft.model(self.outputs)

    @property
    def feeds(self):
        return [{x.name: x.arrays[index] for x in self.draft.inputs} for index in range(len(self.draft.sizes))]


def generate(seed):
    rng = np.random.default_rng(seed)
    # Threads, Winograd and strips of rows only set in on large tensors.
    is_large, is_free, has_integers = rng.random(3) < (0.2, 0.35, 0.35)
    low, high = (18, 40) if is_large else (4, 12)
    sizes = [{"n": 1, "h": int(rng.integers(low, high)), "w": int(rng.integers(low, high))}]
    if is_free:
        sizes.append({"n": 2, "h": sizes[0]["h"] + int(rng.integers(5, 10)), "w": sizes[0]["w"] + 7})
    smallest = rng.choice([low, 1, 0], p=[0.5, 0.25, 0.25] if is_free else [0.8, 0.15, 0.05])
    if smallest < low:
        sizes[0] |= dict.fromkeys(rng.choice(["h", "w", "n"], 2).tolist(), int(smallest))
    d = Draft(rng, sizes[:: rng.choice([1, -1])], int(rng.choice([13, 17, 21, 21])), 150_000 if is_large else 12_000)
    d.allows_empty = d.is_beyond_onnxruntime = smallest == 0

    shape = _input_shape(d, is_large)
    for _ in range(d.pick(1, 1, 1, 2)):
        d.tensors.append(d.input(shape, d.pick(np.float32, np.int8, np.uint8) if has_integers else np.float32))
    first = d.tensors[0].arrays[0]
    if not has_integers and first.size and d.chance(0.3):
        first.flat[rng.integers(first.size)] = np.nan
        d.is_beyond_onnxruntime = True
    float_steps = FLOAT_STEPS | {integers.quantize: 100 * has_integers}
    steps, wanted = [], d.between(3, 14) if d.chance(0.95) else 40
    for _ in range(MAX_TRIES):
        usable = [x for x in d.tensors if x.dtype in (np.float32, np.int8, np.uint8, np.int16)]
        x = usable[-1] if d.chance(0.7) else d.pick(*usable)
        steps += _try_step(d, x, float_steps if x.dtype == np.float32 else INTEGER_STEPS)
        if len(steps) == wanted:
            break

    read = {name for node in d.nodes for name in node.input}
    ends = [x for x in d.tensors if x.name not in read and x not in d.inputs]
    inner = [d.pick(*d.tensors) for _ in range(d.pick(0, 0, 1, 2))]
    return Sample(d, list(dict.fromkeys([*ends[-4:], *inner])), steps)


def _input_shape(d, is_large):
    def size(name):
        return name if len(d.sizes) > 1 and (name == "h" or d.chance(0.5)) else d.sizes[0][name]

    batch = size("n") if d.chance(0.8) else 3
    channels = d.pick(3, 8, 16, 16, 24, 32) if is_large else d.pick(1, 2, 3, 4, 6, 8, 16, 17)
    image = (batch, channels, size("h"), size("w"))
    others = [image[:3], (size("h"), channels), (batch, size("h"), channels), (*image[:2], 3, *image[2:])]
    return d.pick(*[image] * 10, *others[: 3 if is_large else 4])


def _try_step(d, x, weights):
    """The step that was taken, in a list, or none."""
    chances = np.array(list(weights.values()))
    step = list(weights)[d.rng.choice(len(chances), p=chances / chances.sum())]
    nodes_before, inputs_before, had_jumps = len(d.nodes), dict(d.inputs), d.has_jumps
    try:
        results = step(d, x)
    except UnsuitableError:
        del d.nodes[nodes_before:]
        d.inputs, d.has_jumps = inputs_before, had_jumps
        return []
    results = results if isinstance(results, list) else [results]
    if step in movement.STEPS:
        for y in results:
            y.scale, y.zero = x.scale, x.zero
    d.tensors += results
    return [step]
