"""Each ONNX operator, and seeded random graphs, written as TFLite: in LiteRT, in XNNPACK and in our own reader."""

import numpy as np
import pytest
from support.graph_models import Net
from support.onnx_models import Input, floats, load, parse, single, weights
from support.random_graphs import generator
from support.written_tflite import assert_agree, by_meaning, in_litert, in_xnnpack, kinds, operators, read_back, written

import weebill
from weebill.ir import ops

X, IMAGE, MATRIX = (2, 3, 5), (1, 4, 7, 8), (4, 6)
WHOLE, BYTES, FLAGS = Input(X, np.int32), Input(X, np.int8), Input(X, np.bool_)
CURVES = "Abs Asin Acos Atan Asinh Atanh Ceil Cos Cosh Elu Erf Exp Floor Gelu HardSigmoid HardSwish Mish Neg Round"
CURVES += " Selu Sigmoid Sign Sin Sinh Softplus Softsign Tan Tanh Softmax LogSoftmax"


def feed_for(graph):
    rng = np.random.default_rng(0)

    def sample(x):
        if x.dtype.kind in "iu":
            return rng.choice([-3, -2, -1, 1, 2, 3], x.shape).astype(x.dtype)
        return rng.random(x.shape) < 0.5 if x.dtype.kind == "b" else rng.uniform(-0.9, 0.9, x.shape).astype(x.dtype)

    return {x.name: np.asarray(sample(x)) for x in graph.inputs}


def checked(graph, runs=1):
    feeds = [feed_for(graph)] * runs
    content, _ = written(graph)
    for run in (in_litert, in_xnnpack, read_back):
        assert_agree(run(content, feeds), by_meaning(graph, feeds))
    return content


def op(kind, *operands, gives=None, **attributes):
    """`gives` names the operators that the file must have, but for those that change the layout."""
    return pytest.param(single(kind, *operands, **attributes)[0], gives, id=kind)


def conv(gives, shape=(6, 4, 3, 3), kind="Conv", x=IMAGE, **attributes):
    return op(kind, x, weights(*shape), gives=gives, **attributes)


def resize(gives, mode, coordinates, sizes=(14, 16), **attributes):
    settings = dict(mode=mode, coordinate_transformation_mode=coordinates, **attributes)
    return op("Resize", IMAGE, None, None, np.array([1, 4, *sizes]), gives=gives, **settings)


@pytest.mark.parametrize(
    ("model", "gives"),
    [
        *(op(kind, X) for kind in CURVES.split()),
        *(op(kind, X, (3, 1)) for kind in ["Add", "Sub", "Mul", "Div", "Max", "Less", "GreaterOrEqual", "Equal"]),
        *(op(kind, WHOLE, WHOLE) for kind in ["Add", "Div", "Mod", "Min", "BitwiseXor"]),
        *(op(kind, BYTES, BYTES) for kind in ["Mul", "Max", "Less"]),
        *(op(kind, FLAGS, FLAGS) for kind in ["And", "Or", "Xor"]),
        *(op(f"Reduce{kind}", X, np.array([0, 2])) for kind in ["Sum", "Mean", "Max", "Min", "Prod", "L2"]),
        op("Mod", X, floats(0.3), fmod=1),
        op("Abs", WHOLE),
        op("Sign", WHOLE),
        op("BitShift", Input(X, np.uint8), np.uint8([3]), direction="LEFT"),
        op("BitShift", Input(X, np.uint8), np.uint8([1, 0, 32, 33, 255]), direction="RIGHT"),
        op("Where", FLAGS, X, (5,)),
        op("Cast", X, to=3),
        op("Add", (2, 1, 3, 1, 2, 4), (1, 2, 1, 2, 1, 4), gives="BROADCAST_TO BROADCAST_TO ADD"),
        op("Div", (2, 2, 3, 2, 2), (2, 2), gives="DIV"),
        op("LeakyRelu", X, alpha=0.2, gives="LEAKY_RELU"),
        op("PRelu", IMAGE, weights(4, 1, 1), gives="PRELU"),
        op("Elu", X, gives="ELU"),
        op("Elu", X, alpha=0.5),
        op("Clip", X, floats(0), floats(6), gives="RELU6"),
        op("Softmax", (2, 2, 3, 2, 2), axis=1, gives="SOFTMAX"),
        op("ArgMax", BYTES, axis=1),
        op("ArgMin", (2, 2, 3, 2, 2), axis=2),
        op("ReduceMax", FLAGS),
        op("ReduceSum", (2, 2, 3, 2, 2), np.array([1, 3])),
        op("ReduceMean", (70001,), gives="PAD SUM SUM DIV"),
        op("CumSum", X, np.array(1), gives="CUMSUM"),
        op("TopK", X, np.array([2]), axis=1, largest=0, outputs=2),
        op("LayerNormalization", X, weights(5), weights(5)),
        op("Transpose", (2, 3, 1, 2, 3, 2), perm=[3, 4, 2, 0, 1, 5]),
        op("Slice", X, np.array([-1, 0]), np.array([0, 3]), np.array([2, 1]), np.array([-2, 2])),
        op("Slice", X, np.array([1, 1]), np.array([3, 5]), np.array([1, 2]), np.array([1, 2]), gives="STRIDED_SLICE"),
        op("Concat", (2, 2, 3, 2, 2), (2, 2, 1, 2, 2), axis=2, gives="CONCATENATION"),
        op("Concat", (2, 0), (2, 3), axis=1),
        op("Pad", X, np.array([0, 1, 2, 1, 0, 0]), floats(2), gives="PADV2"),
        op("Pad", FLAGS, np.array([0, 1, 2, 1, 0, 0])),
        op("Pad", X, np.array([0, 1, 2, 0, 1, 1]), mode="reflect"),
        op("Pad", X, np.array([0, 0, 1, 0, 0, 0]), mode="reflect", gives="STRIDED_SLICE CONCATENATION"),
        op("Expand", Input((3, 1), np.uint32), np.array([2, 3, 4])),
        op("Gather", (7, 4), WHOLE),
        op("ScatterND", MATRIX, np.array([[3], [0]]), (2, 6), gives="CONCATENATION GATHER"),
        op("ScatterND", MATRIX, Input((5, 1), np.int64), (5, 6)),
        op("ScatterND", MATRIX, Input((5, 1), np.int64), (5, 6), reduction="add"),
        op("DFT", (2, 16, 1), None, np.array(1), onesided=1),
        op("DFT", (2, 6, 2), None, np.array(1)),
        op("STFT", (1, 64, 1), np.array(8), weights(16)),
        op("MatMul", X, weights(5, 4), gives="FULLY_CONNECTED"),
        op("MatMul", (2, 1, 3, 2, 5), (1, 2, 1, 5, 4)),
        op("Gemm", MATRIX, (5, 6), transB=1, gives="BATCH_MATMUL"),
        conv("CONV_2D", pads=[1, 1, 1, 1]),
        conv("CONV_2D", (6, 4, 1, 1)),
        conv("CONV_2D", (6, 2, 3, 3), group=2, dilations=[2, 1], strides=[1, 2]),
        conv("CONV_2D", pads=[1, 0, 1, 1], strides=[2, 2]),
        conv("PAD CONV_2D", pads=[1, 1, 1, 1], strides=[2, 2]),
        conv("DEPTHWISE_CONV_2D", (8, 1, 3, 2), group=4),
        conv("CONV_2D", (6, 3, 3), x=X, pads=[1, 1]),
        conv("CONV_3D", (2, 2, 2, 3, 3), x=(1, 2, 4, 5, 5)),
        conv(None, (2, 1, 2, 3, 3), x=(1, 2, 4, 5, 5), group=2),
        op("Conv", IMAGE, (6, 4, 3, 3)),
        conv("TRANSPOSE_CONV", (4, 3, 4, 4), "ConvTranspose", strides=[2, 2], pads=[1, 1, 1, 1]),
        conv(None, (4, 3, 3, 3), "ConvTranspose", strides=[2, 3], pads=[1, 0, 0, 0], output_padding=[1, 2]),
        conv(None, (4, 1, 3, 3), "ConvTranspose", strides=[2, 2], group=2),
        op("MaxPool", IMAGE, kernel_shape=[3, 3], strides=[2, 2], pads=[1] * 4, gives="PADV2 MAX_POOL_2D"),
        op("MaxPool", IMAGE, kernel_shape=[2, 2], dilations=[2, 1]),
        op("AveragePool", IMAGE, kernel_shape=[3, 3], pads=[1] * 4, gives="AVERAGE_POOL_2D"),
        op("AveragePool", IMAGE, kernel_shape=[3, 3], pads=[1] * 4, count_include_pad=1, gives="PAD AVERAGE_POOL_2D"),
        op(
            "AveragePool",
            IMAGE,
            kernel_shape=[3, 3],
            strides=[2, 2],
            pads=[1] * 4,
            gives="AVERAGE_POOL_2D STRIDED_SLICE",
        ),
        op("AveragePool", IMAGE, kernel_shape=[4, 3], strides=[2, 3], pads=[1, 0, 0, 1], ceil_mode=1),
        op("AveragePool", IMAGE, kernel_shape=[3, 3], strides=[2, 2], pads=[2] * 4),
        op("AveragePool", X, kernel_shape=[2], dilations=[2], pads=[1, 0]),
        resize("RESIZE_NEAREST_NEIGHBOR", "nearest", "asymmetric", nearest_mode="floor"),
        resize("GATHER GATHER", "nearest", "asymmetric", (10, 11), nearest_mode="ceil"),
        *(resize("RESIZE_BILINEAR", "linear", way, (10, 5)) for way in ["half_pixel", "align_corners", "asymmetric"]),
        op("Resize", IMAGE, None, floats(1, 1, 1.5, 1.3), mode="linear"),
        op(
            "LSTM", (5, 2, 3), weights(2, 16, 3), weights(2, 16, 4), hidden_size=4, direction="bidirectional", outputs=3
        ),
    ],
)
def test_an_operator(model, gives):
    content = checked(load(model))
    assert gives is None or [kind for kind in kinds(content) if kind not in ("TRANSPOSE", "RESHAPE")] == gives.split()


def test_a_branch_and_a_loop_that_stops_early():
    body = """
        total = ReduceSum<keepdims = 0>(x)
        is_high = Greater(total, limit)
        y = If(is_high) <then_branch = a () => (float[2,3,5] p) { p = Neg(x) },
                         else_branch = b () => (float[2,3,5] q) { q = Identity(x) }>
        z = Loop(trips, go, half) <body = c (int64 trip, bool on, float now) => (bool again, float next) {
            next = Add(now, half)
            again = Less(next, limit)
        }>
    """
    constants = {"trips": np.array(9), "go": np.array(True), "half": np.float32(0.5)}
    graph = load(parse(body, {"x": X, "limit": ()}, constants, ["y", "z"]))
    feeds = [feed_for(graph) | {"limit": np.array(limit, np.float32)} for limit in (-99, 2.2, 99)]
    content, _ = written(graph)
    assert {"IF", "WHILE"} <= set(kinds(content))
    for run in (in_litert, read_back):
        assert_agree(run(content, feeds), by_meaning(graph, feeds))


def test_state_lives_in_variables():
    net = Net()
    first, second = (net.state(name, np.full(3, start, np.float32)) for name, start in (("a", 1), ("b", 2)))
    first.next, second.next = net.map("add", second.current, net.data(3)), first.current
    assert kinds(checked(net.done(first.next, second.current), runs=3))[0] == "CALL_ONCE"


def test_outputs_that_are_an_input_a_constant_or_each_other():
    net = Net()
    x = net.data(3)
    y = net.map("exp", x)
    checked(net.done(x, net.constant([1, 2], np.int32), y, y))


def test_activations_are_fused_even_past_a_reshape():
    net = Net()
    y = net.clip(net.conv(net.data(2, 9, 4), 4, (3,)), 0, 6)
    content = checked(net.done(net.map("max", net.map("add", y, net.data(2, 9, 4)), 0)))
    fused = [(x.kind, x.options["FusedActivationFunction"]) for x in operators(content) if x.kind != "RESHAPE"]
    assert fused == [("CONV_2D", 3), ("ADD", 1)]


def test_an_activation_is_fused_past_the_crop_of_a_transposed_convolution():
    body = "a = ConvTranspose<strides = [2, 2], pads = [1, 1, 1, 1], output_padding = [1, 1]>(x, w) y = Relu(a)"
    assert "RELU" not in kinds(checked(load(parse(body, {"x": IMAGE}, {"w": weights(4, 3, 3, 3)}))))


def test_images_without_a_batch_get_one_only_once():
    net = Net()
    x = net.pad(net.conv(net.data(6, 6, 3), 4), [(0, 0), (0, 0), (1, 1)])
    y = net.conv(net.concat([x, net.map("tanh", net.conv(x, 2, (1, 1)))], -1), 2)
    assert kinds(checked(net.done(net.reduce("max", y, [0])))).count("RESHAPE") == 1


@pytest.mark.parametrize(("kind", "move"), [("DEPTH_TO_SPACE", "DepthToSpace"), ("SPACE_TO_DEPTH", "SpaceToDepth")])
def test_shuffled_pixels_come_back_whole(kind, move):
    body = f"a = Conv(x, w) b = {move}<blocksize = 2>(a) y = MaxPool<kernel_shape = [2, 2]>(b)"
    assert kind in kinds(checked(load(parse(body, {"x": (1, 3, 6, 8)}, {"w": weights(8, 3, 3, 3)}))))


def test_a_row_that_a_mask_hides_whole_stays_infinite():
    net = Net()
    mask = np.float32([[0, -np.inf], [-np.inf, -np.inf]])
    graph = net.done(net.map("add", net.data(2, 2), mask))
    ((y,),) = in_litert(written(graph)[0], [feed_for(graph)])
    assert np.array_equal(np.isinf(y), np.isinf(mask))


def test_a_normalization_of_the_passes():
    net = Net()
    checked(net.done(net.add(ops.Standardize(1, 1e-5), net.data(*X), net.random(3), net.random(3))))


def test_random_graphs():
    compared = 0
    for seed in range(50):
        sample = generator.generate(seed)
        feed, expected = sample.feeds[-1], [y.arrays[-1] for y in sample.outputs]
        try:
            content, rounds = written(load(sample.model, shapes={name: x.shape for name, x in feed.items()}))
        except weebill.Error as error:
            assert "a size that the data decides" in str(error)
            continue
        if all(np.isfinite(x).all() for tensor in sample.draft.tensors for x in tensor.arrays):
            compared += 1
            for run in (in_litert, read_back):
                assert_agree(run(content, [feed]), [expected], steps=2 * rounds, share=0.03 if rounds else 2e-4)
    assert compared >= 25


def test_a_right_shift_by_a_negative_count_leaves_the_sign():
    b = Net()
    checked(b.done(b.map("shift_right", b.data(*X, dtype=np.int32), b.data(*X, dtype=np.int32))))
