"""Seeded graphs for the runtime: each is compiled in every way, and its NumPy meaning is the expected result."""

import dataclasses
import zlib
from functools import cache

import numpy as np
from support.graph_models import Net, random_array
from support.options import EVERY_PACKING

from weebill.backends.cpu import writer
from weebill.backends.cpu.packing import pack, problems
from weebill.ir import ops
from weebill.ir.graph.evaluate import Evaluator
from weebill.program.fields import Group
from weebill.program.lowering import lower

FAMILIES = {}


class Sketch(Net):
    """A builder that also draws its inputs' values, and puts them behind every kind of view."""

    def __init__(self, seed):
        super().__init__(seed)
        self.feed = {}
        self.winograd_tile = None
        self.tuned_sizes = {}  # for a kept file
        self.strip_beats = 0  # likewise: its layers are fused by rows
        self.tolerance = 2e-5  # of the largest output, or of 1
        self.relative = None  # if set, each element is held to this part of itself, plus `tolerance`

    def pick(self, *options):
        return options[self.rng.integers(len(options))]

    def between(self, low, high):
        return int(self.rng.integers(low, high, endpoint=True))

    def values(self, shape, dtype):
        """A third of the integers are at their limits."""
        if dtype == np.bool_:
            return np.asarray(self.rng.random(shape) < 0.5)
        array = random_array(self.rng, dtype, shape)
        if array.dtype.kind == "f":
            return array
        limits = self.rng.choice(np.array([np.iinfo(dtype).min, np.iinfo(dtype).max], dtype), shape)
        return np.where(self.rng.random(shape) < 1 / 3, limits, array)

    def fed(self, array):
        x = self.data(*array.shape, dtype=array.dtype)
        self.feed[x.name] = np.array(array, order="C")
        return x

    def tensor(self, shape, dtype=np.float32):
        return self.viewed(self.values(shape, dtype))

    def viewed(self, array):
        """An input, or a view of one, that holds this array."""
        kind = self.pick("dense", "dense", "dense", "channels", "channels first", "steps") if array.ndim else "dense"
        if kind == "dense":
            return self.fed(array)
        if kind == "channels first":
            first = min(1, array.ndim - 1)
            return self.move_axis(self.fed(np.moveaxis(array, -1, first)), first, -1)
        axis = array.ndim - 1 if kind == "channels" else self.between(0, array.ndim - 1)
        step, count = 1 if kind == "channels" else self.pick(1, 2, -1), array.shape[axis]
        before, after = self.pick((0, 3), (1, 0), (5, 2))
        whole = self.values(ops.movement.with_size(array.shape, axis, before + count * abs(step) + after), array.dtype)
        start = before if step > 0 else before + count - 1
        np.moveaxis(whole, axis, 0)[start + step * np.arange(count)] = np.moveaxis(array, axis, 0)
        return self.slice(self.fed(whole), axis, start, count, step)

    def placed(self, y):
        """At times in a concatenation, after a neighbour that a store past the end of a row would spoil."""
        if not y.rank or self.between(0, 2):
            return y
        axis = self.pick(y.rank - 1, y.rank - 1, self.between(0, y.rank - 1))
        neighbour = self.fed(self.values(ops.movement.with_size(y.shape, axis, self.pick(1, 3)), y.dtype))
        if y.dtype.name not in ("float16", "float64"):
            neighbour = self.map("max", neighbour, neighbour)
            self.graph.nodes.insert(0, self.graph.nodes.pop())
        return self.concat(self.pick([neighbour, y], [y, neighbour]), axis)

    def zero_point(self, dtype):
        limits = np.iinfo(dtype)
        return 0 if limits.bits > 8 else self.pick(limits.min, limits.max, 0, self.between(limits.min, limits.max))

    def rule(self, rounding, spread, dtype, channels=1):
        """Takes sums of about `spread` to a good part of the type's range. A power of two makes for ties."""
        limits = np.iinfo(dtype)
        scale = (limits.max - limits.min) / 4 / max(spread, 1) * self.rng.uniform(0.3, 1.5, self.pick(1, channels))
        scale = np.where(self.rng.random(scale.shape) < 0.3, 2 ** np.round(np.log2(scale)), scale)
        low, high = self.pick((limits.min, limits.max), (limits.min + 30, limits.max - 50))
        zero = self.pick(self.zero_point(dtype), (limits.min + limits.max) // 2)
        return ops.Requantization(rounding, scale.squeeze(), zero, low, high, np.dtype(dtype))

    def table(self, x):
        return self.add(ops.Table(random_array(self.rng, self.pick(np.int8, np.uint8), (256,))), x)


@dataclasses.dataclass
class Case:
    name: str
    programs: dict  # by the file that each was written as
    feed: dict
    expected: dict
    tolerance: float
    relative: float | None

    def check(self, outputs, where, reference=None):
        """Integers must be the same bytes. A NaN passes only where the reference has one."""
        assert list(outputs) == list(self.expected)
        for name, wanted in (reference or self.expected).items():
            got, message = outputs[name], f"{self.name}, {where}, output {name}"
            assert (got.dtype, got.shape) == (wanted.dtype, wanted.shape), message
            if got.tobytes() == wanted.tobytes():
                continue
            if wanted.dtype.kind != "f":
                np.testing.assert_array_equal(got, wanted, message)
            scale = 1 if self.relative is not None else np.abs(wanted[np.isfinite(wanted)]).max(initial=1)
            np.testing.assert_allclose(got, wanted, self.relative or 0, self.tolerance * scale, err_msg=message)


def packed(graph, options, tile=None, **sizes):
    """With this Winograd tile, a side or a pair of them, in each layer that can take it, and none elsewhere."""
    program, choices = lower(graph, options), {}
    for problem in problems(program):
        direct = problem.direct(program.costs, program.saves_memory)
        fitting = [tiling for tiling in problem.tilings() if tiling.tile in (tile, (tile, tile))]
        choice = problem.winograd(*fitting) if fitting else direct
        choices[problem] = dataclasses.replace(choice, **sizes)
    return pack(program, choices)


def groups_in(group):
    yield group
    for value in vars(group).values():
        if isinstance(value, Group):
            yield from groups_in(value)


def family(variants):
    """Registers `build(sketch, *variant)`. A number stands for that many cases with no argument."""

    def register(build):
        listed = [()] * variants if isinstance(variants, int) else variants
        FAMILIES[build.__name__] = build, [v if isinstance(v, tuple) else (v,) for v in listed]
        return build

    return register


@cache
def cases_of(name):
    build, variants = FAMILIES[name]
    return [_make(f"{name}[{index}]", build, variant) for index, variant in enumerate(variants)]


def _make(name, build, variant):
    sketch = Sketch(zlib.crc32(name.encode()))
    results = build(sketch, *variant)
    graph = sketch.done(*map(sketch.placed, results if isinstance(results, list) else [results]))
    of_bytes = [node for node in graph.nodes if isinstance(node.op, ops.MatMul) and node.inputs[0].dtype.itemsize == 1]
    has_weights = of_bytes or any(isinstance(node.op, ops.Conv | ops.DynamicDense) for node in graph.nodes)
    # No pass runs, so that each operator meets the runtime as it is written here.
    packings = EVERY_PACKING if has_weights else EVERY_PACKING[:1]
    programs = [packed(graph, options, sketch.winograd_tile) for options in packings]
    files = {writer.write({"main": program}): program for program in programs}
    expected = Evaluator(graph).run(sketch.feed)
    return Case(f"{name}{variant or ''}", files, sketch.feed, expected, sketch.tolerance, sketch.relative)
