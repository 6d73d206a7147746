"""Operators on floats and plain integers, against LiteRT."""

import struct

import numpy as np
import pytest
from ai_edge_litert import schema_py_generated as schema
from ai_edge_litert.interpreter import OpResolverType
from support.running import run
from support.tflite_models import (
    RELU,
    RELU6,
    SAME,
    VALID,
    Op,
    Subgraph,
    Tensor,
    assert_same,
    cases,
    check,
    const,
    feeds_for,
    read,
    run_litert,
    weights,
)

from weebill import compiler
from weebill.program import operations

IMAGE = (2, 6, 8, 4)
UNARY = [
    *("ABS", "CEIL", "COS", "ELU", "EXP", "FLOOR", "GELU", "HARD_SWISH", "L2_NORMALIZATION", "LOG_SOFTMAX", "LOGISTIC"),
    *("NEG", "RELU", "RELU6", "RELU_N1_TO_1", "RELU_0_TO_1", "ROUND", "SIGN", "SIN", "SQUARE", "TANH", "ZEROS_LIKE"),
]
STEP = dict(strideH=1, strideW=1)


def image(**keywords):
    return Tensor(IMAGE, **keywords)


def indices(shape, below):
    return Tensor(shape, "int32", span=(0, below - 1))


def run_optimized(model, feeds):
    return run_litert(model, feeds, OpResolverType.AUTO)


def several(count):
    return [Tensor() for _ in range(count)]


@pytest.mark.parametrize("kind", UNARY)
def test_unary(kind, tmp_path):
    check(Op(kind, [image(span=(-7, 7))]), tmp_path)


@pytest.mark.parametrize("kind", ["LOG", "SQRT", "RSQRT"])
def test_unary_of_positives(kind, tmp_path):
    check(Op(kind, [image(span=(0.1, 9))]), tmp_path)


@pytest.mark.parametrize("dtype", ["float32", "int32"])
@pytest.mark.parametrize(
    "kind", ["ADD", "SUB", "MUL", "DIV", "FLOOR_DIV", "FLOOR_MOD", "MAXIMUM", "MINIMUM", "SQUARED_DIFFERENCE"]
)
def test_binary(kind, dtype, tmp_path):
    check(Op(kind, [image(dtype=dtype, span=(-20, 20)), const([3, -2, 7, -5], dtype)]), tmp_path)


@pytest.mark.parametrize("kind", ["EQUAL", "NOT_EQUAL", "LESS", "LESS_EQUAL", "GREATER", "GREATER_EQUAL"])
def test_comparison(kind, tmp_path):
    check(Op(kind, [indices(IMAGE, 3), indices((8, 1), 3)], Tensor(dtype="bool")), tmp_path)


@cases(
    {
        "conv": Op(
            "CONV_2D",
            [image(), weights((5, 3, 3, 4)), weights([5])],
            strideH=2,
            strideW=3,
            fusedActivationFunction=RELU6,
        ),
        "grouped": Op(
            "CONV_2D", [image(), weights((6, 2, 2, 2)), weights([6])], padding=VALID, dilationWFactor=2, **STEP
        ),
        "depthwise": Op("DEPTHWISE_CONV_2D", [image(), weights((1, 3, 2, 8)), weights([8])], depthMultiplier=2, **STEP),
        "conv3d": Op("CONV_3D", [Tensor((1, 4, 5, 6, 2)), weights((2, 3, 3, 2, 3)), weights([3])], strideD=2, **STEP),
        "transposed": Op("TRANSPOSE_CONV", [[2, 11, 24, 3], weights((3, 3, 2, 4)), image()], strideH=2, strideW=3),
        "transposed_valid": Op(
            "TRANSPOSE_CONV",
            [[2, 14, 17, 3], weights((3, 3, 3, 4)), image(), weights([3])],
            padding=VALID,
            strideH=2,
            strideW=2,
            fusedActivationFunction=RELU,
        ),
        "dense": Op("FULLY_CONNECTED", [image(), weights((5, 32)), None]),
        "dense_fed_weights": Op("FULLY_CONNECTED", [image(), Tensor((5, 4)), Tensor((5,))], keepNumDims=True),
        "matmul": Op("BATCH_MATMUL", [image(), Tensor((6, 5, 4))], adjY=True),
        "average": Op("AVERAGE_POOL_2D", [image()], filterHeight=3, filterWidth=3, strideH=2, strideW=2),
        "max": Op("MAX_POOL_2D", [image()], filterHeight=2, filterWidth=3, fusedActivationFunction=RELU, **STEP),
        "l2_pool": Op("L2_POOL_2D", [image()], filterHeight=2, filterWidth=2, **STEP),
        "softmax": Op("SOFTMAX", [image()], beta=0.7),
        "leaky": Op("LEAKY_RELU", [image()], alpha=0.1),
        "prelu": Op("PRELU", [image(), weights((1, 1, 4))]),
        "gelu_tanh": Op("GELU", [image()], approximate=True),
        "fake_quant": Op("FAKE_QUANT", [image()], min=-1.1, max=1.5, numBits=8),
        "pow": Op("POW", [image(span=(0.1, 2)), image()]),
        "atan2": Op("ATAN2", [image(), image()]),
        "add_n": Op("ADD_N", [image(), image(), image()]),
        "add_relu": Op("ADD", [indices(IMAGE, 9), -4], fusedActivationFunction=RELU),
        "not": Op("LOGICAL_NOT", [image(dtype="bool")]),
        **{kind: Op(kind, [image(dtype="bool"), image(dtype="bool")]) for kind in ("LOGICAL_AND", "LOGICAL_OR")},
        **{kind: Op(kind, [image(dtype="int32"), indices(IMAGE, 5)]) for kind in ("BITWISE_XOR", "RIGHT_SHIFT")},
        "select_rows": Op("SELECT", [Tensor((2,), "bool"), image(), image()], Tensor()),
        "select": Op("SELECT_V2", [Tensor((4,), "bool"), image(), 0.5], Tensor()),
        "cast": Op("CAST", [image()], Tensor(dtype="int32")),
        "cast_to_bool": Op("CAST", [indices(IMAGE, 3)], Tensor(dtype="bool")),
        "bitcast": Op("BITCAST", [image(dtype="int32")], Tensor(dtype="uint32")),
        **{
            kind: Op(kind, [image(), [-1, 1, 1]]) for kind in ("MEAN", "SUM", "REDUCE_MAX", "REDUCE_MIN", "REDUCE_PROD")
        },
        **{kind: Op(kind, [image(dtype="bool"), [0]], keepDims=True) for kind in ("REDUCE_ANY", "REDUCE_ALL")},
        "mean_of_integers": Op("MEAN", [image(dtype="int32"), [1]]),
        **{kind: Op(kind, [image(), -2], Tensor(dtype="int64"), outputType=4) for kind in ("ARG_MAX", "ARG_MIN")},
        "cumsum": Op("CUMSUM", [image(), 1]),
        "cumsum_back": Op("CUMSUM", [image(), -2], exclusive=True, reverse=True),
    }
)
def test_computing(model, tmp_path):
    check(model, tmp_path)


@cases(
    {
        "reshape": Op("RESHAPE", [image(), [-1, 16]]),
        "reshape_by_option": Op("RESHAPE", [image()], newShape=[4, -1]),
        "squeeze": Op("SQUEEZE", [Tensor((1, 3, 1, 2))]),
        "squeeze_one": Op("SQUEEZE", [Tensor((1, 3, 1, 2))], squeezeDims=[-2]),
        "expand_dims": Op("EXPAND_DIMS", [image(), -1]),
        "transpose": Op("TRANSPOSE", [image(), [2, 0, 3, 1]]),
        "concat": Op("CONCATENATION", [image(), Tensor((2, 6, 1, 4))], axis=-2),
        "pack": Op("PACK", [image(), image()], valuesCount=2, axis=-2),
        "unpack": Op("UNPACK", [image()], several(4), num=4, axis=-1),
        "split": Op("SPLIT", [1, image()], several(3), numSplits=3),
        "split_v": Op("SPLIT_V", [image(), [1, -1, 2], 2], several(3), numSplits=3),
        "pad": Op("PADV2", [image(), [[0, 1], [2, 0], [1, 1], [0, 0]], 1.5]),
        **{
            f"mirror{mode}": Op("MIRROR_PAD", [image(), [[0, 0], [2, 0], [3, 7], [0, 1]]], mode=mode) for mode in (0, 1)
        },
        "tile": Op("TILE", [image(), [2, 1, 3, 1]]),
        "broadcast": Op("BROADCAST_TO", [Tensor((3, 1)), [2, 3, 4]]),
        "broadcast_args": Op("BROADCAST_ARGS", [[3, 1], [2, 1, 4]], Tensor(dtype="int32")),
        "fill": Op("FILL", [[2, 3], Tensor(())]),
        "reverse": Op("REVERSE_V2", [image(), [2]]),
        "reverse_sequence": Op("REVERSE_SEQUENCE", [image(), indices((4,), 7)], seqDim=1, batchDim=3),
        "slice": Op("SLICE", [image(), [0, 1, 2, 1], [-1, 3, -1, 2]]),
        "slice_at_fed_start": Op("SLICE", [Tensor((6, 8)), indices((2,), 4), [2, 3]]),
        "slice_of_fed_size": Op("SLICE", [Tensor((6, 8)), indices((2,), 4), Tensor((2,), "int32", span=(1, 2))]),
        "slice_to_the_end": Op("SLICE", [Tensor((6, 8)), indices((2,), 4), [-1, 3]]),
        "fed_bounds": Op(
            "STRIDED_SLICE", [Tensor((6, 8)), indices((2,), 3), Tensor((2,), "int32", span=(-3, -1)), [1, 1]]
        ),
        "strided": Op(
            "STRIDED_SLICE", [image(), [0, -5, 7, 0], [9, -1, -99, 0], [1, 2, -3, -1]], beginMask=8, endMask=8
        ),
        "shrink": Op("STRIDED_SLICE", [image(), [-1, 2], [0, 4], [1, 1]], shrinkAxisMask=1),
        "ellipsis": Op("STRIDED_SLICE", [image(), [1, 0, 0, 1], [2, 0, 0, 3], [1] * 4], ellipsisMask=2, newAxisMask=4),
        "offset": Op("STRIDED_SLICE", [Tensor((9,)), [2], [3], [1]], offset=True),
        "update": Op("DYNAMIC_UPDATE_SLICE", [image(), Tensor((1, 2, 3, 4)), indices((4,), 7)]),
        "space_to_depth": Op("SPACE_TO_DEPTH", [image()], blockSize=2),
        "depth_to_space": Op("DEPTH_TO_SPACE", [Tensor((2, 3, 2, 12))], blockSize=2),
        "space_to_batch": Op("SPACE_TO_BATCH_ND", [image(), [2, 3], [[1, 1], [0, 1]]]),
        "space_to_batch_1d": Op("SPACE_TO_BATCH_ND", [Tensor((2, 7, 3)), [4], [[1, 0]]]),
        "batch_to_space": Op("BATCH_TO_SPACE_ND", [Tensor((12, 3, 2, 2)), [2, 3], [[1, 0], [1, 2]]]),
        "gather": Op("GATHER", [image(), indices((3, 2), 8)], axis=-2),
        "gather_batches": Op("GATHER", [image(), indices((2, 5), 8)], axis=2, batchDims=1),
        "gather_nd": Op("GATHER_ND", [image(), indices((3, 5, 2), 2)]),
        "scatter_nd": Op("SCATTER_ND", [indices((7, 2), 3), Tensor((7, 4)), [3, 5, 4]], Tensor()),
        "sparse_to_dense": Op("SPARSE_TO_DENSE", [[[0, 1], [2, 2]], [3, 4], Tensor((2,)), 0.5]),
        "embedding": Op("EMBEDDING_LOOKUP", [indices((5,), 6), weights((6, 3))], Tensor()),
        "embedding_int8": Op(
            "EMBEDDING_LOOKUP", [indices((5,), 3), weights((3, 4), "int8", [0.1, 0.2, 0.3])], Tensor()
        ),
        "one_hot": Op("ONE_HOT", [indices((3, 2), 5), 4, 1.5, -1.0], Tensor(), axis=1),
        "top_k": Op("TOPK_V2", [image(), 3], [Tensor(), Tensor(dtype="int32")]),
        "where": Op("WHERE", [Tensor((3, 4, 2), "bool")], Tensor(dtype="int64")),
        "rank": Op("RANK", [image()], Tensor(dtype="int32")),
        "range": Op("RANGE", [9, 0, -2], Tensor(dtype="int32")),
        "range_of_floats": Op("RANGE", [0.5, 2.0, 0.4], Tensor()),
    }
)
def test_moving(model, tmp_path):
    check(model, tmp_path, tolerance=1e-6)


@pytest.mark.parametrize("kind", ["RESIZE_BILINEAR", "RESIZE_NEAREST_NEIGHBOR"])
@pytest.mark.parametrize("size", [(12, 16), (4, 3), (1, 23), (74, 82)])
@pytest.mark.parametrize("options", [{}, {"alignCorners": True}, {"halfPixelCenters": True}])
def test_resize(kind, size, options, tmp_path):
    check(Op(kind, [image(), size], **options), tmp_path)


def int8_weights(shape, axis=None):
    scale = 0.01 if axis is None else np.linspace(0.005, 0.01, shape[axis])
    return weights(shape, "int8", scale, axis=axis or 0, span=(-127, 127))


@cases(
    {
        "dense": Op("FULLY_CONNECTED", [image(), int8_weights((5, 32)), weights([5])]),
        "dense_asymmetric": Op(
            "FULLY_CONNECTED", [image(span=(-1, 3)), int8_weights((5, 32), 0), None], asymmetricQuantizeInputs=True
        ),
        "conv": Op(
            "CONV_2D", [image(), int8_weights((5, 3, 3, 4)), weights([5])], fusedActivationFunction=RELU, **STEP
        ),
        "conv_per_channel": Op("CONV_2D", [image(span=(-1, 3)), int8_weights((5, 3, 3, 4), 0), weights([5])], **STEP),
        "depthwise": Op(
            "DEPTHWISE_CONV_2D",
            [image(), int8_weights((1, 3, 3, 4), 3), weights([4])],
            padding=VALID,
            depthMultiplier=1,
            **STEP,
        ),
    }
)
def test_dynamic_range(model, tmp_path):
    check(model, tmp_path)


@pytest.mark.parametrize("batch", [1, 2])
def test_dynamic_range_after_padding(batch, tmp_path):
    """One item's padding holds its zero point. Several have one each, and so are centred first."""
    margins = np.int32([[0, 0], [1, 2], [0, 1], [0, 0]])
    pad = Op("PAD", [Tensor((batch, 5, 6, 4), span=(-1, 3)), const(margins, "int32")], Tensor((batch, 8, 7, 4)))
    check(Subgraph(pad, Op("CONV_2D", [*pad.outputs, int8_weights((5, 3, 3, 4), 0), weights([5])], **STEP)), tmp_path)


@pytest.mark.parametrize("asymmetric", [False, True])
@pytest.mark.parametrize("keeps_axes", [False, True])
def test_dynamic_range_of_tokens_is_one_operation(asymmetric, keeps_axes, tmp_path):
    inputs = [Tensor((2, 3, 32), span=(1, 3)), int8_weights((16, 32), 0), weights([16])]
    model = Op("FULLY_CONNECTED", inputs, asymmetricQuantizeInputs=asymmetric, keepNumDims=keeps_axes)
    check(model, tmp_path)
    steps = compiler.programs(read(model, tmp_path)).popitem()[1].operations
    assert isinstance(steps[0], operations.Range) and isinstance(steps[-1], operations.DynamicDense)
    assert not steps[-1].epilogue.program.code


def test_dynamic_range_of_silence(tmp_path):
    bias = weights([5])
    graph = read(Op("FULLY_CONNECTED", [Tensor((1, 8)), int8_weights((5, 8)), bias]), tmp_path)
    assert_same(run(graph, {"t0": np.zeros((1, 8), np.float32)}).values(), [bias.data[None]])


def test_float16_weights(tmp_path):
    widen = Op("DEQUANTIZE", [weights((5, 4), "float16")], Tensor((5, 4)))
    check(Subgraph(widen, Op("FULLY_CONNECTED", [Tensor((3, 4)), *widen.outputs, None])), tmp_path)


def test_block_sparse_weights(tmp_path):
    def level(size=0, segments=None, places=None):
        if segments is None:
            return schema.DimensionMetadataT(denseSize=size)
        vector, kind = schema.Int32VectorT, schema.SparseIndexVector.Int32Vector
        return schema.DimensionMetadataT(
            schema.DimensionType.SPARSE_CSR, 0, kind, vector(segments), kind, vector(places)
        )

    levels = [level(2), level(segments=[0, 2, 3], places=[0, 2, 1]), level(2), level(2)]
    sparse = weights([12])
    sparse.fields = {"shape": [4, 6], "sparsity": schema.SparsityParametersT([0, 1, 2, 3], [0, 1], levels)}
    densify = Op("DENSIFY", [sparse], Tensor((4, 6)))
    check(Subgraph(densify, Op("ADD", [Tensor((4, 6)), *densify.outputs])), tmp_path)


@pytest.mark.parametrize(("padding", "taps", "size"), [(SAME, 2, (12, 16)), (SAME, 4, (12, 16)), (VALID, 3, (13, 17))])
def test_mediapipe_transposed_convolution(padding, taps, size, tmp_path):
    inputs = [image(), weights((3, taps, taps, 4)), weights([3])]
    options = struct.pack("<3i", padding + 1, 2, 2)
    model = Op("Convolution2DTransposeBias", inputs, Tensor((2, *size, 3)), custom=options)
    check(model, tmp_path, run_optimized)


def test_local_response(tmp_path):
    """LiteRT's reference kernel leaves out the window's last element; its usual one does not."""
    model = Op("LOCAL_RESPONSE_NORMALIZATION", [image()], radius=1, bias=1.5, alpha=0.3, beta=0.75)
    check(model, tmp_path, run_optimized)


def chain(x, *steps):
    ops = []
    for step in steps:
        ops.append(step(ops[-1].outputs[0] if ops else x))
    return Subgraph(*ops)


def free_image(*quantization):
    return Tensor((1, 1, 1, 4), *quantization, fields={"shapeSignature": [-1, -1, -1, 4]})


def resized_back():
    x = free_image()
    shape = Op("SHAPE", [x], Tensor((4,), "int32"), outType=2)
    size = Op("STRIDED_SLICE", [*shape.outputs, [1], [3], [1]], Tensor((2,), "int32"))
    conv = Op("CONV_2D", [x, weights((4, 3, 3, 4)), weights([4])], strideH=2, strideW=2)
    return Subgraph(shape, size, conv, Op("RESIZE_BILINEAR", [*conv.outputs, *size.outputs], halfPixelCenters=True))


@pytest.mark.parametrize("shape", [(1, 7, 4, 4), (3, 10, 9, 4)])
@cases(
    {
        "resized_back": resized_back(),
        "cropped": chain(
            free_image(),
            lambda x: Op("STRIDED_SLICE", [x, [0, 1, 0], [0, -1, 0], [1, 1, 2]], beginMask=5, endMask=5),
            lambda x: Op("RESHAPE", [x, [-1, 4]]),
        ),
        "integer_mean": Op("MEAN", [free_image("int8", 0.1, 3), [1, 2]], Tensor(None, "int8", 0.03, -5)),
    }
)
def test_free_sizes(model, shape, tmp_path):
    (example,) = feeds_for(model)[0].values()
    feed = {"t0": weights(shape, example.dtype.name).data}
    (expected,) = run_litert(model, [feed])
    for pinned in ({}, {"t0": shape}):
        assert_same(run(read(model, tmp_path, shapes=pinned), feed).values(), expected)


def test_cut_keeps_quantization(tmp_path):
    x = Tensor((9,), "int8", 0.1, 3)
    model = chain(
        x, lambda x: Op("ABS", [x], Tensor((9,), "int8", 0.25, -9)), lambda x: Op("DEQUANTIZE", [x], Tensor())
    )
    (inner,) = read(model, tmp_path, outputs=["t1"]).outputs.values()
    tail = read(model, tmp_path, inputs=["t1"])
    assert [x.name for x in tail.inputs] == ["t1"]
    assert inner.quantization == tail.inputs[0].quantization
    assert (inner.quantization.scale, inner.quantization.zero) == (0.25, -9)
    assert_same(run(tail, {"t1": np.full(9, -1, np.int8)}).values(), [np.full(9, 2, np.float32)])


@pytest.mark.parametrize("stored", [1, 2])
def test_a_last_squeeze_drops_what_is_one_in_each_run(stored, tmp_path):
    x = Tensor((stored, 1, 4), fields={"shapeSignature": [-1, 1, 4]})
    model = Op("SQUEEZE", [x], Tensor((4,) if stored == 1 else (stored, 4)))
    for batch in (1, 3):
        feed = {"t0": weights((batch, 1, 4)).data}
        assert_same(run(read(model, tmp_path), feed).values(), run_litert(model, [feed])[0])
