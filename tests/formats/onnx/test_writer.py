"""What the writer makes must be valid ONNX, on which onnxruntime computes the graph's meaning."""

import itertools
import zlib

import numpy as np
import onnx
import pytest
from support.all_cases import FAMILIES
from support.cases import Sketch
from support.graph_models import Net
from support.onnx_models import SIZES, Input, assert_close, load, parse, reference, weights
from support.running import run

from weebill import Error
from weebill.formats.onnx import write
from weebill.ir import ops
from weebill.ir.functions import FUNCTIONS
from weebill.ir.ops.reduction import REDUCTIONS
from weebill.ir.ops.resize import COORDINATES, MODES

CASES_A_FAMILY = 6
# These go where ONNX defines nothing, such as overflow and division by zero. The tests below stand in for them.
BEYOND_ONNX = (
    "float64_",
    "winograd_outliers",
    "nan_in_maxima",
    "blocks_of_odd_numbers",
    "ranges",
    "float_function",
    "integer_function",
    "reduce",
    "resize",
)
REFUSED = ("half_", "fit_image", "integer_spectrum", "integer_features")  # float16 arithmetic and stored preprocessing
PARTLY_HALVES = ("planar_image", "residual_in_a_partial_panel")


def written(graph):
    model = write(graph)
    onnx.checker.check_model(model, full_check=True)
    return model


def assert_agrees(graph, feed, steps=0):
    for got, wanted in zip(reference(written(graph), feed), run(graph, feed).values(), strict=True):
        assert (got.dtype, got.shape) == (wanted.dtype, wanted.shape)
        if wanted.dtype.kind != "f" and not steps:
            np.testing.assert_array_equal(got, wanted)
        tolerance = 1e-4 * np.abs(wanted[np.isfinite(wanted)]).max(initial=1) if wanted.dtype.kind == "f" else steps
        with np.errstate(invalid="ignore"):
            np.testing.assert_allclose(got.astype(float), wanted.astype(float), 0, tolerance)


class SmoothTables(Sketch):
    def table(self, x):
        """A random one would magnify the step by which the rounding rules differ."""
        return self.add(ops.Table((~np.arange(256, dtype=np.uint8)).view(x.dtype)), x)


@pytest.mark.parametrize("family", [name for name in FAMILIES if not name.startswith(BEYOND_ONNX + REFUSED)])
def test_the_runtimes_cases(family):
    build, variants = FAMILIES[family]
    for index in np.random.default_rng(0).permutation(len(variants))[:CASES_A_FAMILY]:
        sketch = SmoothTables(zlib.crc32(f"{family}{index}".encode()))
        results = build(sketch, *variants[index])
        if all(x.dtype != np.float16 for x in sketch.feed.values()) or not family.startswith(PARTLY_HALVES):
            assert_agrees(sketch.done(*(results if isinstance(results, list) else [results])), sketch.feed, steps=1)


@pytest.mark.parametrize("dtype", [np.float32, np.int8, np.uint16, np.int64, np.bool_])
def test_functions_and_reductions(dtype):
    sketch, kind = Sketch(0), np.dtype(dtype).kind
    signed = sketch.rng.uniform(-5 * (kind in "fi"), 2 if kind == "b" else 5, (2, 3, 4))
    x = sketch.fed((signed if kind == "f" else np.floor(signed)).astype(dtype))
    other = sketch.fed(sketch.rng.integers(1, 4, (3, 1)).astype(dtype))
    results = [
        sketch.map(name, *(x, other)[: function.arity])
        for name, function in FUNCTIONS.items()
        if kind in function.kinds and function.arity < 3
    ]
    reductions = [name for name in REDUCTIONS if kind == "f" or (kind != "b" and name != "mean")]
    results += [sketch.reduce(name, sketch.transpose(x, (2, 0, 1)), [2]) for name in reductions]
    assert_agrees(sketch.done(*results), sketch.feed)


@pytest.mark.parametrize("mode", MODES)
def test_resize(mode):
    sketch, results = Sketch(0), []
    dtypes = {"linear": [np.float32, np.uint8], "linear_q10": [np.int8]}.get(mode, [np.float32, np.int8, np.int64])
    coordinates = [name for name in COORDINATES if name != "pixel_centre" or mode == "nearest_floor"]
    for dtype, name, scales in itertools.product(dtypes, coordinates, [(0.0, 0.0), (2.1, 0.0)]):
        results.append(sketch.add(ops.Resize((10, 4), mode, name, scales), sketch.tensor((2, 5, 8, 3), dtype)))
    assert_agrees(sketch.done(*results), sketch.feed, steps=int(mode.startswith("linear")))


@pytest.mark.parametrize("pads", [(0, 0), (1, 2), (1, -1), (-1, -3)])
@pytest.mark.parametrize(("groups", "outputs"), [(1, 3), (2, 6), (4, 4)])
def test_transposed_convolution(pads, groups, outputs):
    sketch = Sketch(0)
    op = ops.ConvTranspose((2, 2), (1, 2), (pads, pads), groups)
    y = sketch.add(op, sketch.tensor((1, 4, 5, 4)), sketch.random(outputs, 3, 2, 4 // groups), sketch.random(outputs))
    assert_agrees(sketch.done(y), sketch.feed)


@pytest.mark.parametrize("batch", [(), (2, 3)])
def test_windows_without_exactly_one_batch_axis(batch):
    """ncnn's tensors have none."""
    sketch = Sketch(0)
    x = sketch.tensor((*batch, 5, 6, 4))
    convolutions = [sketch.conv(x, 3, stride=2, kind=kind) for kind in (ops.Conv, ops.ConvTranspose)]
    pools = [sketch.pool(x, kind) for kind in (ops.MaxPool, ops.AveragePool)]
    assert_agrees(sketch.done(*convolutions, *pools, sketch.pool(x, pad=2)), sketch.feed)


IMAGE = {"x": ("n", 4, "h", "w")}
KERNEL = {"k": weights(4, 4, 3, 3)}
ROUND_TRIPS = {
    "same padding": ('y = Conv<auto_pad = "SAME_UPPER", strides = [2, 2]>(x, k)', IMAGE, KERNEL),
    "average": ("y = AveragePool<kernel_shape = [3, 3], strides = [2, 2], ceil_mode = 1>(x)", IMAGE, {}),
    "average that counts free padding": (
        'y = AveragePool<kernel_shape = [3, 4], strides = [3, 3], auto_pad = "SAME_UPPER", count_include_pad = 1>(x)',
        IMAGE,
        {},
    ),
    "flatten": ("c = Conv(x, k) y = Flatten<axis = 2>(c)", IMAGE, KERNEL),
    "resize": ('y = Resize<mode = "linear">(x, , s)', IMAGE, {"s": np.float32([1, 1, 1.5, 2])}),
    "reflect": ('y = Pad<mode = "reflect">(x, p)', IMAGE, {"p": np.array([0, 0, 2, 1, 0, 0, 1, 3])}),
    "non-zero": ("r = Relu(x) y = NonZero(r)", IMAGE, {}),
    "top": ("v, y = TopK<axis = 1>(x, k)", IMAGE, {"k": np.array([2])}),
    "running sum": ("y = CumSum(x, a)", IMAGE, {"a": np.array(2)}),
    "scales from the data": ("q, s, z = DynamicQuantizeLinear(x) y = DequantizeLinear(q, s, z)", IMAGE, {}),
    "scatter": (
        'y = ScatterND<reduction = "add">(x, i, u)',
        {"x": (5, 3), "i": Input((4, 1), np.int64, 0, 5), "u": (4, 3)},
        {},
    ),
    "suppression": (
        "y = NonMaxSuppression(b, s, k, o)",
        {"b": (1, "w", 4), "s": (1, 2, "w")},
        {"k": np.array([5]), "o": np.float32([0.3])},
    ),
    "loop": (
        "y = GRU<hidden_size = 4>(x, w, r)",
        {"x": ("t", 2, 3)},
        {"w": weights(1, 12, 3), "r": weights(1, 12, 4)},
    ),
    "branch": (
        "m = ReduceMax<keepdims = 0>(x) c = Less(m, t) y = If<then_branch = g () => (a) { a = Neg(x) },"
        " else_branch = h () => (b) { b = Conv<pads = [1, 1, 1, 1]>(x, k) }>(c)",
        IMAGE,
        {"t": np.float32(1.99), **KERNEL},
    ),
}


@pytest.mark.parametrize("name", ROUND_TRIPS)
def test_free_sizes_and_control_flow(name):
    body, inputs, constants = ROUND_TRIPS[name]
    source, rng = parse(body, inputs, constants), np.random.default_rng(0)
    model = written(load(source))
    for sizes in SIZES:
        feed = {key: (x if isinstance(x, Input) else Input(x)).sample(sizes, rng) for key, x in inputs.items()}
        expected = reference(source, feed)
        assert_close(reference(model, feed), expected)
        assert_close(run(load(model), feed).values(), expected)


def test_a_channels_first_network_needs_no_transpose():
    net = Net()
    x = net.data(1, 4, 8, 8)
    y = net.map("add", net.silu(net.nchw_conv(x, 4)), x)
    graph = net.done(net.nchw(net.clip(net.concat([y, x], 1), 0, 6), net.upsample))
    graph.metadata = {"names": "cat, dog"}
    model = written(graph)
    assert [node.op_type for node in model.graph.node] == ["Conv", "Sigmoid", "Mul", "Add", "Concat", "Clip", "Resize"]
    assert (model.opset_import[0].version, load(model).metadata) == (13, graph.metadata)


def test_outputs_that_are_inputs_constants_or_each_other():
    net = Net()
    x = net.data(3)
    y = net.map("neg", x)
    graph, feed = net.done(x, y, y, net.random(2)), {"x0": np.float32([1, 2, 3])}
    assert_close(reference(written(graph), feed), run(graph, feed).values())


def test_what_has_no_onnx_form_is_refused():
    net = Net()
    x, net.source = net.data(3), "mine"
    with pytest.raises(Error, match=r"'mine'.*sharpen has no ONNX form"):
        write(net.done(net.add(ops.Custom("sharpen", (x.type,)), x)))
    net = Net()
    with pytest.raises(Error, match="keeps state"):
        write(net.done(net.state("memory", np.zeros(2, np.float32)).current))
    net = Net()
    with pytest.raises(Error, match="computes in float16"):
        write(net.done(net.map("sigmoid", net.data(3, dtype=np.float16))))
