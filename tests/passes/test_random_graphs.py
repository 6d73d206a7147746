"""The whole pipeline keeps the meaning of random graphs."""

import cProfile
import pstats

import numpy as np
import pytest
from support.graph_models import Net, checked, names

from weebill import ops
from weebill.graph import dims
from weebill.ops import subgraphs
from weebill.passes.pipeline import PASSES, optimize


class RandomNet(Net):
    """Each `step_` method makes a value from an earlier one, or gives None if that one does not suit it."""

    def __init__(self, seed, free, dtype):
        super().__init__(seed)
        self.values = [self.data(self.pick([1, 1, 2]), 4, dims.symbol("h") if free else 6, 4, dtype=dtype)]

    def pick(self, choices):
        return choices[self.rng.integers(len(choices))]

    def grow(self, count):
        steps = [getattr(self, name) for name in dir(self) if name.startswith("step_")]
        while len(self.values) < count:
            x = self.values[-1] if self.rng.random() < 0.8 else self.pick(self.values)
            y = self.pick(steps)(x)
            if y and 0 < y.rank < 7 and dims.substitute(dims.product(y.shape), {"h": 12}) < 6000:
                self.values.append(y)
        return self.done(self.values[-1], self.values[-2], self.pick(self.values))

    def fixed_axis(self, x):
        return self.pick([axis for axis, size in enumerate(x.shape) if isinstance(size, int)] or [None])

    def is_map(self, x):
        return x.rank == 4 and isinstance(x.shape[1], int)

    def step_transpose(self, x):
        return self.transpose(x, self.rng.permutation(x.rank).tolist())

    def step_merge(self, x):
        axis = self.rng.integers(x.rank)
        return self.reshape(x, (*x.shape[:axis], dims.product(x.shape[axis : axis + 2]), *x.shape[axis + 2 :]))

    def step_split(self, x):
        axis, part = self.rng.integers(x.rank), self.pick([1, 2, 2, 3])
        rest = dims.exact_quotient(x.shape[axis], part)
        sizes = self.pick([(part, rest), (rest, part)])
        return rest and self.reshape(x, (*x.shape[:axis], *sizes, *x.shape[axis + 1 :]))

    def step_slice(self, x):
        if (axis := self.fixed_axis(x)) is None or (size := x.shape[axis]) < 2:
            return None
        half = size // 2
        choices = [(0, half), (half, size - half), (1, half, 2), (size - 1, size, -1), (1, 1), (1, size - 1)]
        return self.slice(x, axis, *self.pick(choices))

    def step_gather(self, x):
        if (axis := self.fixed_axis(x)) is None:
            return None
        indices = self.rng.integers(-x.shape[axis], x.shape[axis], self.pick([(), (2,), (3,), (2, 2)]))
        return self.add(ops.Gather(axis), x, self.constant(indices))

    def step_concat(self, x):
        axis = self.rng.integers(x.rank)
        return self.concat([x, self.twin(x)][:: self.pick([1, -1])], axis)

    def step_pad(self, x):
        pads = [self.pick([(0, 0), (1, 1), (0, 1)]) if axis > 1 else (0, 0) for axis in range(x.rank)]
        return self.pad(x, pads, self.pick([0, 0, 1]))

    def step_max_pool(self, x):
        return self.nchw(x, lambda y: self.pool(y, ops.MaxPool, 3, self.pick([1, 2]), 1)) if self.is_map(x) else None

    def step_resize(self, x):
        return self.nchw(x, self.upsample) if self.is_map(x) else None

    def twin(self, x):
        return self.pick([y for y in self.values if y.type == x.type])


class RandomFloatNet(RandomNet):
    def step_conv(self, x):
        if not self.is_map(x):
            return None
        groups, kernel = self.pick([1, 1, x.shape[1]]), self.pick([(1, 1), (3, 3), (1, 3)])
        kind, outputs = self.pick([ops.Conv] * 3 + [ops.ConvTranspose]), self.pick([4, 16] if groups == 1 else [1, 2])
        return self.nchw_conv(x, groups * outputs, kernel, self.pick([1, 1, 2]), groups=groups, kind=kind)

    step_conv_again = step_conv

    def step_dense(self, x):
        return self.conv(x, 4, ()) if isinstance(x.shape[-1], int) else None

    def step_average(self, x):
        return self.nchw(x, lambda y: self.pool(y, ops.AveragePool, 3, 1, 1)) if self.is_map(x) else None

    def step_constant(self, x):
        shape = [size if isinstance(size, int) and self.rng.random() < 0.3 else 1 for size in x.shape]
        operands = [x, self.random(*self.pick([shape, shape, ()]))][:: self.pick([1, -1])]
        return self.map(self.pick(["add", "sub", "mul", "mul", "max"]), *operands)

    step_constant_again = step_constant

    def step_activation(self, x):
        return self.pick([self.silu, lambda y: self.clip(y, 0, 6), lambda y: self.map("tanh", y)])(x)

    def step_binary(self, x):
        other = self.pick([self.twin(x), self.reduce("mean", x, [self.rng.integers(x.rank)])])
        return self.map(self.pick(["add", "min"]), x, other)

    def step_softmax(self, x):
        return self.add(ops.Softmax(int(self.rng.integers(x.rank))), x)


class RandomIntegerNet(RandomNet):
    """Its scales are powers of two, so that float arithmetic is exact and every byte must match."""

    def through_floats(self, x, build):
        y = build(self.dequantize(x, 2.0 ** -self.pick([4, 5]), self.pick([0, 3])))
        return y and self.quantize(y, 2.0 ** -self.pick([4, 5]), self.pick([0, 3]), self.pick([np.int8, np.uint8]))

    def step_function(self, x):
        return self.through_floats(x, self.pick([self.silu, lambda y: self.clip(y, 0, 2), lambda y: y]))

    def step_movement(self, x):
        steps = [self.step_pad, self.step_slice, self.step_max_pool, self.step_resize, self.step_transpose]
        return self.through_floats(x, self.pick(steps))

    def step_join(self, x):
        other = self.dequantize(self.twin(x), 2.0**-4, 3)
        joins = [lambda y: self.concat([y, other], -1), lambda y: self.map(self.pick(["add", "sub", "mul"]), y, other)]
        return self.through_floats(x, self.pick(joins))

    def step_conv(self, x):
        if not self.is_map(x) or x.shape[1] > 16:
            return None
        kernel, kind = self.pick([(1, 1), (3, 3)]), self.pick([ops.Conv, ops.Conv, ops.ConvTranspose])
        weights = self.dequantize(self.codes(4, *kernel, x.shape[1]), 2.0 ** -self.rng.integers(8, 10, (4, 1, 1, 1)))
        keywords = {"kind": kind, "weights": weights, "bias": self.dequantize(self.codes(4), 2.0**-6)}
        return self.through_floats(x, lambda y: self.nchw_conv(y, 4, kernel, self.pick([1, 2]), **keywords))

    step_conv_again = step_conv


@pytest.mark.parametrize("seed", range(120))
@pytest.mark.parametrize(("kind", "dtype"), [(RandomFloatNet, np.float32), (RandomIntegerNet, np.int8)])
def test_random_graph(kind, dtype, seed):
    graph = checked(kind(seed, seed % 4 == 0, dtype).grow(16))
    assert "ConvTranspose" not in names(graph)


def test_subgraphs_and_states_are_optimized():
    b = Net()
    x, state = b.data(1, 4, 5, 5), b.state("memory", np.ones((1, 4, 5, 5), np.float32))
    state.next = b.map("add", b.nchw_conv(x, 4), state.current)
    weights, bias = b.random(4, 3, 3, 4), b.random(4)

    def step(inner, trip, carried):
        y = inner.add(ops.Conv((1, 1), (1, 1), ((1, 1),) * 2), inner.move_axis(carried[0], 1, 3), weights, bias)
        return [inner.map("mul", inner.move_axis(y, 3, 1), 0.25)]

    graph = checked(b.done(*subgraphs.scan(b, 3, [state.next], step)))
    assert names(graph.nodes[-1].op.body) == ["Transpose", "Conv", "Transpose"]
    assert graph.states[0].next.producer in graph.nodes


def test_each_pass_is_observed_and_source_names_stay():
    b = Net()
    b.source = "conv"
    y = b.nchw_conv(b.data(1, 4, 5, 5), 4)
    b.source = "norm"
    y = b.map("mul", y, b.random(1, 4, 1, 1))
    seen = []
    graph = optimize(b.done(y), lambda name, graph: seen.append(name))
    assert seen[1:] == [step.__name__ for step in PASSES]
    assert [(node.name, node.absorbed) for node in graph.nodes if isinstance(node.op, ops.Conv)] == [
        ("conv", ("norm",))
    ]


def test_work_is_linear():
    def calls(blocks):
        b = Net()
        y = b.data(1, 4, 5, 5)
        for _ in range(blocks):
            y = b.map("add", y, b.silu(b.map("mul", b.nchw_conv(y, 4), b.random(1, 4, 1, 1))))
        profile = cProfile.Profile()
        assert len(profile.runcall(optimize, b.done(y)).nodes) == 3 * blocks + 2
        return pstats.Stats(profile).total_calls

    assert calls(200) < 12 * calls(20)
