"""Seeded integer networks and accelerators, and one way to run the first on the second."""

import numpy as np
from support.cases import Sketch
from support.product_cases import geometry

import weebill
from weebill.backends.npu import hardware, stream
from weebill.backends.npu.compiler.driver import compile_graph
from weebill.backends.npu.report import summarize
from weebill.execution.npu import NpuExecutor, open_simulator
from weebill.ir import ops
from weebill.ir.ops.quantized_softmax import Q31_ONE

EDGE, MICRO = hardware.load("edge"), hardware.load("micro")
TINY = MICRO.changed({"sram.kib": 4, "accumulators.kib": 1, "dram.gb_per_s": 4})


def random_hardware(rng):
    def pick(*options):
        return options[rng.integers(len(options))]

    alignment = pick(1, 4, 16, 64, 128)
    return EDGE.changed(
        {
            "array.rows": pick(1, 3, 8, 16, 50, 128),
            "array.columns": pick(1, 5, 8, 32, 128),
            "accumulators.kib": pick(1, 2, 16, 128),
            "vector.lanes": pick(1, 7, 16, 256),
            "vector.registers": pick(4, 5, 8, 32),
            "vector.alus": pick(1, 2, 4),
            "vector.load_ports": pick(1, 2),
            "vector.latency": pick(1, 3, 9),
            "vector.wide_multiply_cycles": pick(1, 2, 4),
            "sram.kib": pick(2, 3, 8, 32, 512),
            "sram.banks": pick(1, 3, 16),
            "sram.bank_bytes": pick(1, 8, 64),
            "dram.gb_per_s": pick(0.3, 4, 51.2, 1000),
            "dram.latency": pick(0, 20, 500),
            "dma.alignment": alignment,
            "dma.burst": alignment * pick(1, 2, 16),
            "dma.outstanding": pick(1, 8, 128),
        }
    )


class IntegerNet(Sketch):
    """Layers on [batch, height, width, channels] bytes, scaled so that their results stay varied."""

    def __init__(self, seed=0):
        super().__init__(seed)

    def convolution(self, x, outputs, kernel=(3, 3), window=None, groups=1, limit=127, kind=ops.Conv, rounding=None):
        window = window or ((1,) * len(kernel), (1,) * len(kernel), tuple((k // 2, k // 2) for k in kernel))
        weights = self.rng.integers(-limit - 1, limit + 1, (outputs, *kernel, x.shape[-1] // groups)).astype(np.int8)
        spread = np.sqrt(weights[0].size) * limit * 40
        rule = self.rule(rounding or self.pick("double", "float", "single"), spread, x.dtype, outputs)
        bias = self.constant(self.rng.integers(-spread / 2, spread / 2, outputs), np.int32)
        return self.add(kind(*window, groups, self.zero_point(x.dtype), rule), x, self.constant(weights), bias)

    def window_over(self, x):
        kernel = tuple(self.pick(1, 2, 3, 3, 5) for _ in range(2))
        (strides, dilations, pads), _ = geometry(self, kernel)
        axes = zip(kernel, dilations, pads, x.shape[1:3], strict=True)
        return kernel, (strides, dilations, tuple((a, max(b, (k - 1) * d + 1 - a - n)) for k, d, (a, b), n in axes))

    def arithmetic(self, a, b, function="add"):
        rounding, zeros = self.pick("double", "float"), (self.zero_point(a.dtype), self.zero_point(b.dtype))
        shift = 20 * (rounding == "double" and function != "mul")
        rule = self.rule(rounding, 8000 if function == "mul" else 100 << shift, a.dtype)
        return self.add(ops.QuantizedArithmetic(function, zeros, rule, (0.5, 0.37), shift), a, b)

    def softmax(self, x):
        powers = np.rint(np.exp(-np.arange(256) * 0.05) * Q31_ONE).astype(np.int32)
        return self.add(ops.QuantizedSoftmax(x.rank - 1, powers, x.dtype), x)

    def mean(self, x):
        """As the TFLite reader builds it."""
        total = self.map("sub", self.reduce("sum", x, [1, 2]), 3)
        steps = self.map("multiply_q31", total, 2**30 + 12345, 1 - (x.shape[1] * x.shape[2]).bit_length())
        return self.cast(self.clip(steps, np.iinfo(x.dtype).min, np.iinfo(x.dtype).max), x.dtype)

    def on_cpu(self, x):
        """Exact, with an operator that the NPU does not have."""
        return self.cast(self.add(ops.CumulativeSum(x.rank - 1), self.cast(x, np.int32)), x.dtype)

    def any_layer(self, x, earlier):
        batch, height, width, channels = x.shape
        kernel, window = self.window_over(x)
        outputs, axis = self.pick(1, 3, 8, 16, 21, 40), self.between(1, 3)
        groups = self.pick(*(count for count in (1, 2, 3, 4) if channels % count == 0))
        other = self.pick(*(y for y in earlier if y.dtype == x.dtype and y.shape == x.shape))
        sizes, start = (self.between(1, 20), self.between(1, 20)), self.between(0, x.shape[axis] // 2)

        def attention():
            rows = self.reshape(x, (batch, height, -1))
            rule = self.rule("double", 5000 * np.sqrt(width * channels), x.dtype)
            scores = self.add(ops.MatMul((3, 7), rule), rows, self.transpose(rows, (0, 2, 1)))
            return self.reshape(self.softmax(scores), (batch, height, height, 1))

        return self.pick(
            lambda: self.convolution(x, outputs, kernel, window, limit=self.pick(127, 7)),
            lambda: self.convolution(x, outputs * groups, groups=groups),
            lambda: self.convolution(x, outputs, ()),
            lambda: self.convolution(x, channels, kernel, window, channels, limit=self.pick(127, 7)),
            lambda: self.convolution(x, channels * (1 + (channels < 9)), groups=channels),
            lambda: self.convolution(
                x, 5, (3, 2), ((1 + (height < 12), 1), (1, 2), ((0, 1), (1, 0))), kind=ops.ConvTranspose
            ),
            lambda: self.arithmetic(self.convolution(x, channels), other, self.pick("add", "sub", "mul")),
            lambda: self.arithmetic(x, self.reduce("max", x, self.pick([1, 2], [3])), "mul"),
            lambda: self.add(self.pick(ops.MaxPool, ops.AveragePool)(*window, kernel), x),
            lambda: self.add(ops.Resize(sizes, self.pick("nearest_floor", "linear_q10"), "half_pixel"), x),
            lambda: self.concat([self.convolution(x, channels, ()), other, x], axis),
            lambda: self.slice(x, axis, start, x.shape[axis] - start),
            lambda: self.transpose(x, self.pick((0, 2, 1, 3), (0, 3, 1, 2))),
            lambda: self.pad(x, [(0, 0), (1, 2), (0, 1), self.pick((0, 0), (2, 0))], 9),
            lambda: self.add(ops.Gather(axis), x, self.constant(self.rng.integers(-x.shape[axis], x.shape[axis], 7))),
            lambda: self.mean(x),
            lambda: self.table(x),
            lambda: self.on_cpu(x),
            attention,
        )()


def random_network(seed):
    s = IntegerNet(seed)
    shape = s.pick(1, 1, 2), s.between(1, 18), s.between(1, 18), s.pick(1, 3, 8, 20)
    values = [s.tensor(shape, s.pick(np.int8, np.uint8))]
    for _ in range(s.between(2, 7)):
        y = s.any_layer(s.pick(values[-1], values[-1], s.pick(*values)), values)
        values.append(y if np.prod(y.shape) < 8000 else values[-1])
    return s.done(*dict.fromkeys([values[-1], s.pick(*values)])), s.feed


def bottleneck(size=12, channels=8):
    """A block of MobileNetV2, a pool and a classifier."""
    s = IntegerNet()
    x = s.fed(s.values((1, size, size, channels), np.int8))
    wide = s.convolution(s.convolution(x, 4 * channels, ()), 4 * channels, groups=4 * channels)
    y = s.pool(s.table(s.arithmetic(s.convolution(wide, channels, ()), x)))
    return s.done(s.softmax(s.convolution(s.reshape(y, (1, -1)), 10, ()))), s.feed


def compiled(graph, feed, described, off=()):
    return compile_graph(NpuExecutor(described, graph).prepared(feed), described, off).stream


def check(made, feed, expected):
    """Runs a stream from its bytes, holds it to the expected bytes and to the floor, and gives its report."""
    simulator = open_simulator(stream.from_bytes(made.to_bytes()))
    outputs = simulator.run(feed).outputs
    assert list(outputs) == list(expected)
    for name, wanted in expected.items():
        np.testing.assert_array_equal(outputs[name], wanted, strict=True)
    report = summarize(simulator.stream, simulator.timeline, len(simulator.instructions))
    assert report.floor_cycles <= report.cycles == sum(layer.cycles for layer in report.layers)
    assert report.unavoidable_dram_bytes <= report.dram_bytes
    assert all(engine.idle >= 0 for engine in report.engines.values())
    assert all(layer.mac_use <= 1 for layer in report.layers)
    return report


def agrees_with_cpu(graph, feed, described, off=()):
    return check(compiled(graph, feed, described, off), feed, weebill.Session(graph, threads=1).run(feed))
