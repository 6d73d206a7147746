"""Free sizes of 0 and 1: whatever onnxruntime can run, one compiled file runs alike."""

import itertools
import subprocess

import numpy as np
import onnx
import pytest
from support import deployment
from support.onnx_models import Input, assert_close, load, parse, reference, reference_session, weights
from support.running import run

import weebill
from weebill.formats import text
from weebill.formats.onnx import write
from weebill.ir.graph.evaluate import Evaluator


def ints(*values):
    return np.array(values, np.int64)


CONSTANTS = {
    "c": weights(2, 4),
    "w": weights(4, 3),
    "k": weights(5, 4, 3, 3),
    "past": weights(1, 2, 3, 8),
    "row": weights(4),
    "scale": np.float32(0.05),
    "code": np.int8(3),
    "codes": weights(4, 3, dtype=np.int8, low=-100, high=100),
    "zero": ints(0),
    "one": ints(1),
    "two": ints(2),
    "last": ints(-1),
    "far": ints(2**62),
    "rows": ints(-1, 2),
    "full": ints(3, 4),
    "pads": ints(1, 0, 2, 0),
    "twice": ints(2, 2),
    "origin": np.int64(0),
    "step": np.int64(1),
}
X, XZ = {"x": ("n", 4)}, {"x": ("n", 4), "z": ("m", 4)}
QUANTIZED = "q = QuantizeLinear({0}, scale, code) {1} = DequantizeLinear(q, scale, code) "
REDUCTIONS = ("Sum", "Prod", "Max", "Min", "L1", "L2", "SumSquare", "LogSumExp")

MODELS = {
    "constant": ("y = Min(x, c)", X),
    "two inputs": ("y = Sub(x, z)", XZ),
    "chain": ("a = Add(x, z) b = Mul(a, v) d = Sub(b, x) y = Max(d, z, a)", {**XZ, "v": ("k", 4)}),
    "outer": ("y = Add(x, z)", {"x": ("n", "m"), "z": ("m", "n")}),
    "residual": ("a = MatMul(x, w) b = MatMul(z, w) d = Add(a, b) y = Relu(d)", XZ),
    "where": ("p = Greater(x, row) y = Where(p, z, c)", XZ),
    "own first row": ("a = Slice(x, zero, one) y = Sub(x, a)", X),
    "own double": ("a = Concat<axis=0>(x, x) y = Sub(x, a)", X),
    "expand": ("y = Expand(x, full)", X),
    "expand by shape": ("s = Shape(z) y = Expand(x, s)", XZ),
    "batched product": ("y = MatMul(x, z)", {"x": ("n", 2, 3), "z": ("m", 3, 2)}),
    "einsum": ('y = Einsum<equation="...ij,...jk->...ik">(x, z)', {"x": ("n", 2, 3), "z": ("m", 3, 2)}),
    "mask": (
        "t = Transpose(x) s = MatMul(x, t) a = Add(s, z) p = Softmax(a) y = MatMul(p, x)",
        {"x": ("n", 4), "z": (1, "m")},
    ),
    "quantized sum": (QUANTIZED.format("x", "a") + "s = Add(a, c) y = QuantizeLinear(s, scale, code)", X),
    "length from the data": ("p = Greater(x, scale) i = NonZero(p) f = Cast<to=1>(i) y = Add(f, c)", {"x": ("n",)}),
    "cache": (
        "a = Concat<axis=2>(x, past) t = Transpose<perm=[0,1,3,2]>(a) s = MatMul(past, t) p = Softmax(s)"
        "y = MatMul(p, a)",
        {"x": (1, 2, "n", 8)},
    ),
    "concat": ("y = Concat<axis=0>(x, z, x)", XZ),
    "no depth": ("a = MatMul(x, z) y = Add(a, row)", {"x": ("m", "n"), "z": ("n", 4)}),
    "no columns": ("y = MatMul(c, x)", {"x": (4, "n")}),
    "gemm": ("y = Gemm<transA=1>(x, z, row)", {"x": ("n", 2), "z": ("n", 4)}),
    "quantized dense": (
        QUANTIZED.format("x", "a") + "b = DequantizeLinear(codes, scale) s = MatMul(a, b)"
        "y = QuantizeLinear(s, scale, code)",
        X,
    ),
    **{name: (f"y = Reduce{name}(x, zero)", {"x": ("n", "m")}) for name in REDUCTIONS},
    "mean of rows": ("y = ReduceMean(x, one)", X),
    "argmax": ("y = ArgMax<axis=1>(x)", X),
    "softmax": ("a = Softmax<axis=0>(x) y = LogSoftmax(a)", {"x": ("n", "m")}),
    "layer norm": ("y = LayerNormalization(x, row)", X),
    "cumulative": ("y = CumSum<exclusive=1, reverse=1>(x, origin)", X),
    "head": ("y = Slice(x, zero, two)", X),
    "tail": ("y = Slice(x, last, far)", X),
    "rest": ("y = Slice(x, one, far, zero, two)", X),
    "backward": ("e = Neg(far) y = Slice(x, last, e, zero, last)", X),
    "gather": ("y = Gather(c, x)", {"x": Input(("n", "m"), np.int64)}),
    "gather columns": ("y = Gather<axis=1>(x, twice)", X),
    "last row": ("y = Gather(x, last)", X),
    "gather elements": ("y = GatherElements<axis=1>(x, z)", {"x": ("n", 4), "z": Input(("n", 2), np.int64)}),
    "scatter": (
        'y = ScatterElements<reduction="add">(c, z, x)',
        {"x": ("n", 4), "z": Input(("n", 4), np.int64)},
    ),
    "reshape": ("t = Transpose(x) y = Reshape(t, rows)", X),
    "flatten": ("y = Flatten<axis=2>(x)", {"x": ("n", "m", 2)}),
    "pad": ("y = Pad(x, pads)", X),
    "tile": ("y = Tile(x, twice)", {"x": ("n", "m")}),
    "split": ("y, b = Split<axis=1, num_outputs=2>(x)", X),
    "top": ("y, i = TopK(x, two)", X),
    "triangle": ("y = Trilu(x)", {"x": ("n", "m")}),
    "positions": ("s = Size(x) a = Size(z) e = Add(s, a) y = Range(s, e, step)", XZ),
    "filled": ("s = Shape(x) y = ConstantOfShape(s)", X),
    "is empty": ("s = Shape(x) y = Equal(s, zero)", X),
    "first step": (
        "s = Size(x) p = Equal(s, origin) y = If(p) <then_branch = a () => (float[?,?] t) { t = Neg(c) },"
        "else_branch = b () => (float[?,?] e) { e = Concat<axis=0>(x, c) }>",
        X,
    ),
    "images": (
        "a = Conv<pads=[1,1,1,1]>(x, k) b = MaxPool<kernel_shape=[2,2]>(a) y = GlobalAveragePool(b)",
        {"x": ("n", 4, 6, 6)},
    ),
    "squeeze": ("y = Squeeze(x)", {"x": ("n", 1, "m", 2)}),
    "squeeze and scale": ("a = Squeeze(x) b = Sigmoid(a) y = Mul(b, scale)", {"x": ("n", 1)}),
    "squeeze and classify": ("a = Squeeze(x) b = Add(a, row) d = MatMul(b, w) y = Softmax(d)", {"x": ("n", 4, 1)}),
    "squeeze and choose": ("a = Squeeze(x) y = ArgMax<axis=-1, keepdims=0>(a)", X),
    "squeeze and rank": ("a = Squeeze(x) top = Constant<value_ints=[2]>() y, i = TopK(a, top)", X),
    "squeeze and sum rows": ("a = Squeeze(x) at = Constant<value_ints=[-1]>() y = ReduceSum<keepdims=0>(a, at)", X),
    "squeeze twice": ("a = Squeeze(x) y = Squeeze(a)", X),
    "squeeze and normalize": ("a = Squeeze(x) y = LayerNormalization(a, row)", X),
    "quantized after a squeeze": ("a = Squeeze(x) " + QUANTIZED.format("a", "y"), X),
    "squeeze and reshape": ("a = Squeeze(x) y = Reshape(a, rows)", X),
    "squeeze and sum": ("a = Squeeze(x) y = ReduceSum<keepdims=0>(a)", X),
}


def feeds(inputs):
    inputs = {name: x if isinstance(x, Input) else Input(x) for name, x in inputs.items()}
    names = sorted({size for x in inputs.values() for size in x.shape if isinstance(size, str)})
    rng = np.random.default_rng(0)
    for sizes in itertools.product((3, 1, 0, 2), repeat=len(names)):
        yield {name: x.sample(dict(zip(names, sizes, strict=True)), rng) for name, x in inputs.items()}


@pytest.mark.parametrize("name", MODELS)
def test_every_small_size(name):
    body, inputs = MODELS[name]
    model = parse(body, inputs, CONSTANTS)
    session, theirs, evaluator = weebill.Session(model), reference_session(model, 4), Evaluator(load(model))
    compared = 0
    for feed in feeds(inputs):
        try:
            expected = theirs.run(None, feed)
        except Exception:  # it raises several kinds
            with pytest.raises(weebill.Error, match=r"cannot take these sizes|out of range"):
                session.run(feed)
            continue
        assert_close(session.run(feed).values(), expected, steps=name.startswith("quantized"))
        assert_close(evaluator.run(feed).values(), expected, steps=name.startswith("quantized"))
        compared += 1
    assert compared


@pytest.mark.parametrize("name", ["two inputs", "squeeze and scale", "reshape"])
def test_written_forms_take_the_same_sizes(name, tmp_path):
    body, inputs = MODELS[name]
    model = parse(body, inputs, CONSTANTS)
    text.write(load(model), tmp_path / "model.wbt")
    for n in (0, 1, 3):
        feed = {key: weights(n if key == "x" else 1, *shape[1:]) for key, shape in inputs.items()}
        assert_close(weebill.Session(tmp_path / "model.wbt").run(feed).values(), reference(model, feed))
        assert_close(reference(write(load(model)), feed), reference(model, feed))


def test_an_integer_product_of_no_terms_is_zero():
    """onnxruntime leaves its result unwritten."""
    inputs = {"x": Input((2, "n"), np.uint8, 0), "z": Input(("n", 3), np.uint8, 0)}
    session = weebill.Session(parse("y = MatMulInteger(x, z)", inputs))
    for feed in feeds(inputs):
        assert_close(session.run(feed).values(), [feed["x"].astype(np.int32) @ feed["z"]])


@pytest.mark.parametrize("window", ["Conv<pads=[1,1,1,1]>(x, k)", 'Conv<auto_pad="SAME_UPPER", strides=[2,1]>(x, k)'])
def test_a_window_over_an_empty_axis_gives_an_empty_one(window):
    graph = load(parse(f"y = {window}", {"x": (1, 4, "n", 6)}, CONSTANTS))
    assert run(graph, {"x": weights(1, 4, 0, 6)})["y"].shape == (1, 5, 0, 6)


def test_a_computed_zero_that_would_copy_a_size_is_refused():
    session = weebill.Session(parse("s = Shape(z) y = Reshape(x, s)", {"x": ("n", 4), "z": ("n", "m")}))
    with pytest.raises(weebill.Error, match="cannot take these sizes: axis 1 of input 'z'"):
        session.run({"x": weights(0, 4), "z": weights(0, 0)})


def test_wb_run_takes_an_empty_input_and_squeezes(tmp_path):
    weebill.compile(parse("a = Concat<axis=0>(x, z) y = Squeeze(a)", XZ)).save(tmp_path / "m.wb")
    np.save(tmp_path / "x.npy", weights(0, 4))
    np.save(tmp_path / "z.npy", weights(1, 4))
    subprocess.run([deployment.host_runner(), "m.wb", "x.npy", "z.npy", "-o", "out"], cwd=tmp_path, check=True)
    assert_close(map(np.load, (tmp_path / "out").glob("*.npy")), [weights(1, 4)[0]])


def test_a_compiled_model_is_timed_at_a_size_of_zero():
    model = weebill.compile(parse("y = Concat<axis=0>(x, z)", XZ))
    assert weebill.bench(model, shapes={"x": (0, 4), "z": (1, 4)}, repeat=1)


def test_the_mean_of_nothing_is_nan():
    graph = load(parse("y = ReduceMean(x, zero)", X, CONSTANTS))
    assert np.isnan(weebill.Session(graph).run({"x": weights(0, 4)})["y"]).all()


def test_a_sum_of_many_inputs_with_sizes_of_their_own():
    inputs = {f"x{index}": (f"n{index}",) for index in range(70)}
    session = weebill.Session(parse(f"y = Sum({', '.join(inputs)})", inputs))
    assert session.run(dict.fromkeys(inputs, np.ones(2, np.float32)))["y"].tolist() == [70, 70]


def test_a_clash_names_both_axes():
    session = weebill.Session(parse("y = Add(x, z)", XZ))
    with pytest.raises(
        weebill.Error, match="axis 0 of input 'x' must equal axis 0 of input 'z', unless one of them is 1"
    ):
        session.run({"x": weights(2, 4), "z": weights(3, 4)})


@pytest.mark.parametrize(("rank", "batch"), [(2, 1), (3, 5)])
def test_the_declared_rank_settles_a_squeeze(rank, batch):
    model = parse("a = Squeeze(x) y = Unsqueeze(a, zero)", X, CONSTANTS)
    model.graph.output[0].CopyFrom(onnx.helper.make_tensor_value_info("y", onnx.TensorProto.FLOAT, [None] * rank))
    feed = {"x": weights(batch, 4)}
    assert_close(weebill.Session(model).run(feed).values(), reference(model, feed))


def test_a_squeeze_that_only_fits_a_batch_of_one():
    model = parse("a = Squeeze(x) y = Concat<axis=0>(a, row)", X, CONSTANTS)
    feed = {"x": weights(1, 4)}
    assert_close(weebill.Session(model).run(feed).values(), reference(model, feed))
