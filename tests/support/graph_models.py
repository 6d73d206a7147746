"""Builds graphs as the readers do, and checks that a pass keeps their meaning."""

import numpy as np

from weebill.formats.importer import zeros_for
from weebill.ir import ops
from weebill.ir.graph import dims
from weebill.ir.graph.evaluate import Evaluator
from weebill.ir.graph.verify import verify
from weebill.ir.ops.builder import Builder
from weebill.passes.pipeline import optimize

FREE_SIZE = 12


class Net(Builder):
    """A builder with random weights. Its `nchw` methods are channels-first, as ONNX is."""

    def __init__(self, seed=0):
        super().__init__()
        self.rng = np.random.default_rng(seed)

    def data(self, *shape, dtype=np.float32):
        return self.input(f"x{len(self.graph.inputs)}", dtype, shape)

    def random(self, *shape):
        return self.constant(self.rng.uniform(-1, 1, shape), np.float32)

    def conv(self, x, outputs, kernel=(3, 3), stride=1, pad=None, groups=1, kind=ops.Conv, weights=None, bias=None):
        depth = x.shape[-1] // groups
        pads = tuple((taps // 2,) * 2 if pad is None else (pad, pad) for taps in kernel)
        op = kind((stride,) * len(kernel), (1,) * len(kernel), pads, groups)
        weights = weights or self.map("mul", self.random(outputs, *kernel, depth), (depth * np.prod(kernel)) ** -0.5)
        return self.add(op, x, weights, bias or self.random(outputs))

    def nchw(self, x, build):
        return self.move_axis(build(self.move_axis(x, 1, -1)), -1, 1)

    def nchw_conv(self, x, *arguments, **keywords):
        return self.nchw(x, lambda last: self.conv(last, *arguments, **keywords))

    def pool(self, x, kind=ops.MaxPool, size=2, stride=2, pad=0, **keywords):
        return self.add(kind((stride,) * 2, (1, 1), ((pad, pad),) * 2, (size,) * 2, **keywords), x)

    def upsample(self, x, mode="nearest_floor"):
        return self.add(ops.Resize((x.shape[1] * 2, x.shape[2] * 2), mode, "asymmetric"), x)

    def pad(self, x, pads, fill=0):
        return self.add(ops.Pad(tuple(pads)), x, self.constant(fill, x.dtype))

    def silu(self, x):
        return self.map("mul", x, self.map("sigmoid", x))

    def quantize(self, x, scale, zero=0, dtype=np.int8):
        return self.add(ops.Quantize(), x, self.constant(scale, np.float32), self.constant(zero, dtype))

    def dequantize(self, x, scale, zero=0):
        return self.add(ops.Dequantize(), x, self.constant(scale, np.float32), self.constant(zero, x.dtype))

    def qdq(self, x, scale, zero=0, dtype=np.int8):
        return self.dequantize(self.quantize(x, scale, zero, dtype), scale, zero)

    def codes(self, *shape, dtype=np.int8):
        return self.constant(random_array(self.rng, dtype, shape))

    def done(self, *outputs):
        return self.finish({f"y{index}": y for index, y in enumerate(outputs)})


def random_array(rng, dtype, shape):
    if np.dtype(dtype).kind == "f":
        return rng.uniform(-4, 4, shape).astype(dtype)
    return rng.integers(np.iinfo(dtype).min, np.iinfo(dtype).max, shape, dtype, endpoint=True)


def names(graph):
    """Each node's operator, or its function for a Map."""
    return [node.op.function if isinstance(node.op, ops.Map) else type(node.op).__name__ for node in graph.nodes]


def checked(graph, run=optimize, steps=0):
    """The result of a pass, which must compute the same. Integers may differ by `steps`, in few places."""
    rng = np.random.default_rng(1)
    sizes = {atom.text: FREE_SIZE for x in graph.inputs for size in x.shape for atom in dims.symbols(size)}
    feed = {x.name: random_array(rng, x.dtype, [dims.substitute(n, sizes) for n in x.shape]) for x in graph.inputs}
    text, expected = repr(graph.nodes), Evaluator(graph).run(feed)
    result = run(graph)
    verify(result)
    verify(graph)
    assert repr(graph.nodes) == text
    assert [(name, y.type) for name, y in result.outputs.items()] == [(n, y.type) for n, y in graph.outputs.items()]
    for got, wanted in zip(Evaluator(result).run(feed).values(), expected.values(), strict=True):
        assert (got.dtype, got.shape) == (wanted.dtype, wanted.shape)
        if wanted.dtype.kind == "f":
            tolerance = 2e-5 * max(np.abs(wanted).max(initial=0), 1)
            np.testing.assert_allclose(got, wanted, rtol=0, atol=tolerance, equal_nan=False)
        else:
            difference = np.abs(got.astype(np.int64) - wanted)
            assert difference.max(initial=0) <= steps
            assert np.count_nonzero(difference) <= 1 + 0.05 * difference.size
    return result


def cache(net, new, window=None, limit=1000):
    """A state that each run extends by `new` along axis 1, and then cuts to its last `window` positions."""
    past = dims.symbol(f"past{len(net.graph.states)}")
    state = net.state(str(past), np.zeros((0,) * new.rank, new.dtype))
    state.current.shape, state.axis, state.limit = (new.shape[0], past, *new.shape[2:]), 1, limit
    state.initial = zeros_for(state.current)
    joined = net.concat([state.current, new], 1)
    kept = joined.shape[1] if window is None else dims.minimum(joined.shape[1], window)
    state.next = net.slice(joined, 1, joined.shape[1] - kept, kept)
    return joined
