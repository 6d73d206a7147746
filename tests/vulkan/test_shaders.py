"""Every shader against the plain C kernel.

Lavapipe takes long to compile a pipeline, and a pipeline depends on its tensors' formats and on its epilogue, but not
on sizes. So each test has few of those, and many shapes. Where the channels are odd, no view changes the format.
"""

from unittest import mock

import numpy as np
import pytest
from support import attention_cases, block_cases, vulkan
from support.cases import Case, Sketch, packed
from support.elementwise_cases import FLOAT_EDGES
from support.options import AVX2
from support.product_cases import EVERY_TILING, geometry, winograd_shapes
from support.spatial_cases import COORDINATES, MODES

import weebill
from weebill.backends.cpu import writer
from weebill.ir import ops
from weebill.ir.functions import FUNCTIONS

ODD, WHOLE = (1, 2, 3, 5, 7, 9, 17, 33), (8, 12, 16, 24, 36, 48)
ODD_OUTPUTS = (5, 7, 9, 17, 18, 35)


def check(backend, kernel, build, count, *arguments):
    for seed in range(count):
        s = Sketch(seed)
        results = build(s, *arguments)
        graph = s.done(*results if isinstance(results, list) else [results])
        model = weebill.Model(writer.write({"main": packed(graph, AVX2, s.winograd_tile)}))
        with mock.patch.dict("os.environ", WEEBILL_ISA="plain"):
            expected = weebill.Session(model, 1).run(s.feed)
        session = vulkan.on_device(model, backend)
        assert vulkan.reasons(session) == []
        assert f"vulkan_{kernel}" in {step.kernel for step in session.steps()}
        Case(f"seed {seed}", {}, s.feed, expected, s.tolerance, s.relative).check(session.run(s.feed), backend)


def in_rows(s, shape, dtype=np.float32):
    """A view of some channels of a wider tensor, in whole vectors if it can be."""
    before, after = s.pick((0, 0), (4, 0), (8, 4))
    wider = s.rng.uniform(-2, 2, (*shape[:-1], before + shape[-1] + after)).astype(dtype)
    return s.slice(s.fed(wider), len(shape) - 1, before, shape[-1], 1)


def convolved(s, x, window, weights_shape, groups=1):
    weights = s.rng.uniform(-1, 1, weights_shape) / np.sqrt(np.prod(weights_shape[1:]))
    constants = (s.constant(array, x.dtype) for array in (weights, s.rng.uniform(-1, 1, weights_shape[0])))
    s.tolerance = 2e-5 if x.dtype == np.float32 else 5e-2 if s.winograd_tile == 4 else 1e-2
    return s.add(ops.Conv(*window, groups), x, *constants)


def with_residual(s, y):
    return s.clip(s.map("add", y, in_rows(s, y.shape, y.dtype)), *s.pick((-np.inf, np.inf), (0, np.inf), (-1, 1.5)))


def direct(s, kind):
    kernel = s.pick((3,), (1, 1), (3, 3), (3, 3), (2, 2), (1, 4), (5, 3))
    window, sizes = geometry(s, kernel)
    groups, batch = s.pick(1, 1, 2, 3), 2
    inputs, outputs = (s.pick(*ODD[1:]), s.pick(*ODD_OUTPUTS)) if kind == "odd" else (s.pick(*WHOLE), s.pick(16, 48))
    shape = (batch, *(size + 3 for size in sizes), groups * inputs)
    x = s.tensor(shape) if kind == "odd" else in_rows(s, shape, np.float16 if kind == "half" else np.float32)
    y = convolved(s, x, window, (groups * outputs, *kernel, inputs), groups)
    return s.map("prelu", y, s.random(y.shape[-1])) if kind == "odd" else with_residual(s, y)


@pytest.mark.parametrize("kind", ["whole", "half"])
def test_convolution(either, kind):
    check(either, "conv", direct, 10, kind)


def test_convolution_of_odd_channels(discrete):
    check(discrete, "conv", direct, 14, "odd")


def test_one_pixel_and_few_outputs(lavapipe):
    def build(s):
        inputs = s.pick(*WHOLE, 1000)
        return convolved(s, s.fed(s.values((1, inputs), np.float32)), ((), (), ()), (s.between(1, 3), inputs))

    check(lavapipe, "conv", build, 6)


@pytest.mark.parametrize(
    ("bits", "quantizes_input", "zeros", "scale_type"),
    [(4, True, "whole", np.float16), (4, False, "none", np.float32), (8, False, "floats", np.float32)],
)
def test_quantized_blocks(discrete, bits, quantizes_input, zeros, scale_type):
    def build(s):
        (depth, block), outputs = s.pick((75, 32), (33, 16), (131, 131)), s.pick(*ODD_OUTPUTS)
        constants = block_cases.block_constants(s, outputs, depth, bits, block, zeros, scale_type)
        op, x = ops.BlockDense(bits, depth, block, quantizes_input), in_rows(s, (s.between(2, 9), depth))
        return s.map("prelu", s.add(op, x, *constants, s.random(outputs)), s.random(outputs))

    check(discrete, "block_dense", build, 4)


@pytest.mark.parametrize("kind", ["float16", "bfloat16"])
def test_16_bit_weights(lavapipe, kind):
    def build(s):
        depth, outputs = s.pick(*WHOLE), s.pick(*WHOLE)
        constants = block_cases.half_constants(s, outputs, depth, kind)
        return s.add(ops.BlockDense(16, depth, depth), in_rows(s, (1, depth)), *constants, s.random(outputs))

    check(lavapipe, "block_dense", build, 4)


def test_product_of_computed_matrices(lavapipe):
    def build(s):
        depth = s.pick(*ODD[2:])
        a, b = s.tensor((3, s.between(2, 20), depth)), s.tensor((s.pick(1, 3), depth, s.pick(5, 7, 9)))
        return s.add(ops.MatMul(), a, b)

    check(lavapipe, "conv", build, 5)


def winograd(s, tile, kind):
    s.winograd_tile = tile
    pads = tuple(s.pick((1, 1), (0, 0), (2, 3)) for _ in range(2))
    inputs, outputs = (s.pick(17, 19), s.pick(*ODD_OUTPUTS)) if kind == "odd" else (s.pick(16, 24), s.pick(16, 32))
    shape = (s.pick(1, 2), s.between(7, 14), s.between(3, 14), inputs)
    x = in_rows(s, shape, np.float16 if kind == "half" else np.float32)
    y = convolved(s, x, ((1, 1), (1, 1), pads), (outputs, 3, 3, inputs))
    return s.map("prelu", y, s.random(outputs)) if kind == "odd" else with_residual(s, y)


@pytest.mark.parametrize(
    ("device", "tile", "kind"), [("lavapipe", 4, "whole"), ("discrete", 2, "odd"), ("lavapipe", 2, "half")]
)
def test_winograd(request, device, tile, kind):
    check(request.getfixturevalue(device), "winograd", winograd, 8, tile, kind)


def test_winograd_with_other_windows(lavapipe):
    def build(s, tiling):
        window, x_shape, shape = winograd_shapes(s, tiling, False, 16)
        y = convolved(s, in_rows(s, x_shape), window, (16, *shape[1:]))
        s.tolerance = 1e-4
        return y

    for tiling in EVERY_TILING[1::3]:
        check(lavapipe, "winograd", build, 1, tiling)


def test_winograd_in_parts(lavapipe, loader):
    def build(s):
        s.winograd_tile = 4
        x = s.fed(s.values((2, 230, 235, 16), np.float32))
        return with_residual(s, convolved(s, x, ((1, 1), (1, 1), ((1, 1), (1, 1))), (16, 3, 3, 16)))

    check(lavapipe, "winograd", build, 1)
    assert loader.dispatches == 6


def depthwise(s, kind):
    kernel, channels = (
        s.pick((3, 3), (3, 3), (5, 5), (1, 2), (2, 7), (3, 1)),
        s.pick(*ODD[1:] if kind == "odd" else WHOLE),
    )
    window, sizes = geometry(s, kernel)
    x = in_rows(s, (s.pick(1, 2), *sizes, channels), np.float16 if kind == "half" else np.float32)
    return s.map("hard_swish", s.clip(convolved(s, x, window, (channels, *kernel, 1), channels), -4, 6))


@pytest.mark.parametrize(("device", "kind"), [("lavapipe", "odd"), ("discrete", "whole"), ("lavapipe", "half")])
def test_depthwise(request, device, kind):
    check(request.getfixturevalue(device), "depthwise", depthwise, 16, kind)


def pool(s, kind, channels, dtype):
    kernel = s.pick((2, 2), (3, 3), (1, 4), (5, 3))
    window, sizes = geometry(s, kernel)
    x = in_rows(s, (s.pick(1, 2), *sizes, s.pick(*channels)), dtype)
    counted = {"counted_pads": s.pick(window[2], ((0, 0), (0, 0)), ((1, 0), (0, 1)))} if kind is ops.AveragePool else {}
    return s.add(kind(*window, kernel, **counted), x)


@pytest.mark.parametrize(
    ("kind", "channels", "dtype"),
    [(ops.MaxPool, ODD, np.float32), (ops.MaxPool, WHOLE, np.float16), (ops.AveragePool, WHOLE, np.float32)],
)
def test_pool(lavapipe, kind, channels, dtype):
    check(lavapipe, "pool", pool, 12, kind, channels, dtype)


def resized(s, mode, channels):
    x = in_rows(s, (s.pick(1, 2), s.between(1, 9), s.between(1, 9), s.pick(*channels)))
    return [s.add(ops.Resize((s.between(1, 21), s.between(1, 21)), mode, rule), x) for rule in COORDINATES]


@pytest.mark.parametrize("mode", [*(mode for mode in MODES if mode.startswith("nearest")), "linear"])
def test_resize(lavapipe, mode):
    check(lavapipe, "resize", resized, 3, mode, ODD if mode == "linear" else WHOLE)


def reduced(s, function):
    length = s.pick(1, 5, 17, 70) if function == "prod" else s.pick(1, 5, 17, 70, 300, 5000)
    values = s.rng.uniform(0.5, 1.5, (s.pick(1, 3), length, s.pick(1, 5, 8))).astype(np.float32)
    if function[-3:] in ("max", "min"):
        values = values.round(1)  # for ties
        values[0, s.between(0, length - 1), 0] = s.pick(np.inf, -np.inf, *[np.nan] * function.startswith("arg"))
    return s.reduce(function, s.viewed(values), [1])


@pytest.mark.parametrize("function", ["sum", "mean", "prod", "max", "min", "argmax", "argmin"])
def test_reduce(lavapipe, function):
    check(lavapipe, "reduce", reduced, 8, function)


def test_the_minimum_and_the_maximum_of_one_tensor(lavapipe):
    def build(s):
        x = in_rows(s, (2, 3, 5))
        return [s.reduce(function, x, [1, 2]) for function in ("min", "max")]

    check(lavapipe, "reduce", build, 2)


def test_softmax(either):
    def build(s):
        values = s.rng.uniform(-60, 120, (s.pick(1, 3, 70), s.pick(1, 2, 16, 33, 80, 1000))).astype(np.float32)
        return s.add(ops.Softmax(1), s.fed(values))

    check(either, "softmax", build, 8)


def test_attention(lavapipe):
    def plain(s, *shape):
        return s.add(ops.Attention(0.3), *map(s.fed, attention_cases.arrays(s, 2, *shape)))

    def masked(s, hidden, *shape):
        inputs, (rows, keys) = map(s.fed, attention_cases.arrays(s, 2, *shape)), shape[2:4]
        end = np.arange(-1, rows - 1, dtype=np.int32)[None] * 3  # the first rows see nothing
        masking = s.fed(s.values((2, 1, rows, keys), np.float32)), s.constant(end - 70), s.fed(end)
        return s.add(ops.Attention(0.3, 2.0, True), *inputs, *masking, s.constant([[[[hidden]]]], np.float32))

    def build(s):
        return [
            *(plain(s, *shape) for shape in ((4, 2, 1, 150, 8, 72), (2, 2, 37, 64, 36, 16), (3, 1, 5, 2, 4, 4))),
            masked(s, -np.inf, 4, 1, 37, 150, 7, 67),
            masked(s, attention_cases.LOWEST, 2, 2, 18, 70, 17, 5),
        ]

    check(lavapipe, "attention", build, 1)


def test_layer_normalization(lavapipe):
    def build(s):
        s.tolerance, columns = 1e-5, s.pick(1, 16, 33, 1000)
        vectors = [s.random(columns) for _ in range(s.pick(0, 1, 2))]
        y = s.add(ops.Standardize(1, 0.01, s.pick(False, True)), in_rows(s, (s.pick(1, 3, 70), columns)), *vectors)
        return s.clip(s.map("add", s.map("mul", y, in_rows(s, (1, columns))), in_rows(s, (1, columns))), -1, 2)

    check(lavapipe, "standardize", build, 6)


@pytest.mark.parametrize("rank", [2, 4, 7])
def test_copy(lavapipe, rank):
    def build(s):
        x = s.fed(s.values([s.pick(2, 3) for _ in range(rank - 1)] + [5], np.float32))
        return s.transpose(s.slice(x, rank - 1, 4, 3, -2), tuple(reversed(range(rank))))

    check(lavapipe, "copy", build, 3)


def test_casts_between_floats(either):
    def build(s):
        s.relative, s.tolerance = 1e-3, 1e-4
        return s.cast(s.map("mul", s.cast(in_rows(s, (5, 8), np.float16), np.float32), 3), np.float16)

    check(either, "elementwise", build, 1)


_ON_CPU = {
    "sin",
    "cos",
    "tan",
    "asin",
    "acos",
    "atan",
    "sinh",
    "cosh",
    "asinh",
    "acosh",
    "atanh",
    "mod",
    "fmod",
    "atan2",
}
_ARITIES = {name: f.arity for name, f in FUNCTIONS.items() if "f" in f.kinds and name != "where"}
# Vulkan promises nothing for NaN and infinities.
_ORDINARY = FLOAT_EDGES[(np.abs(FLOAT_EDGES) < 87) & ((FLOAT_EDGES == 0) | (np.abs(FLOAT_EDGES) > 1e-10))]
_FUNCTIONS = [
    *((name, None) for name in sorted(_ARITIES.keys() - _ON_CPU)),
    *((name, 2.0) for name in ("add", "max", "prelu")),  # with a number, these have instructions of their own
]


@pytest.mark.parametrize("part", range(4))
def test_functions(lavapipe, part):
    """Several share a program, and so a pipeline: each gives one plane of the result."""

    def build(s):
        s.relative, s.tolerance = 2e-5, 1e-6
        functions = _FUNCTIONS[part::4]
        values = np.concatenate([_ORDINARY, s.values((40 - len(_ORDINARY),), np.float32)])
        planes = np.arange(len(functions), dtype=np.float32)
        plane, a, b = map(s.fed, np.meshgrid(planes, values, values, indexing="ij"))
        y = s.map("neg", a)
        for index, (name, number) in enumerate(functions):
            result = s.cast(s.map(name, *[a, number or b][: _ARITIES[name]]), np.float32)
            y = s.map("where", s.map("equal", plane, index), result, y)
        return y

    check(lavapipe, "elementwise", build, 1)


def test_the_other_functions_stay_on_the_cpu(lavapipe):
    assert {name for name in _ARITIES if not FUNCTIONS[name].shader} == _ON_CPU
    s = Sketch(0)
    x = s.fed(np.linspace(-1, 1, 8, dtype=np.float32))
    results = [s.map(name, *[x] * _ARITIES[name]) for name in sorted(_ON_CPU)]
    with pytest.warns(RuntimeWarning, match="no shader has one of its functions"):
        assert len(vulkan.reasons(vulkan.on_device(s.done(*results), lavapipe))) == len(_ON_CPU)
