"""Weights that are quantized in blocks, against onnxruntime."""

import numpy as np
import pytest
from onnx import TensorProto, helper
from support.onnx_models import Input, assert_close, assert_matches, case, load, parse, reference, single, weights
from support.running import run

import weebill
from weebill import compiler
from weebill.formats import onnx
from weebill.ir import ops
from weebill.ir.graph.evaluate import Evaluator
from weebill.passes.expand_blocks import expand_block_weights
from weebill.passes.keep_blocks import keep_weights_in_blocks
from weebill.program import operations

INT4, UINT4 = map(helper.tensor_dtype_to_np_dtype, (TensorProto.INT4, TensorProto.UINT4))
ROWS, DEPTH, BLOCK, BLOCKS = 5, 40, 16, 3
X, TOKENS = ("n", DEPTH), Input(("n", 3), np.int64, -ROWS - 2, ROWS + 2)
SHUFFLED = np.random.default_rng(0).permutation(DEPTH).astype(np.int32)


def codes(*shape, dtype=np.uint8):
    low, high = {"int4": (-8, 8), "uint4": (0, 16), "int8": (-128, 128), "uint8": (0, 256)}[np.dtype(dtype).name]
    return weights(*shape, dtype=np.int32, low=low, high=high).astype(dtype)


def scales(*shape, dtype=np.float32):
    return weights(*shape, low=-0.01, high=0.01).astype(dtype)


def n_bits(*others, bits=4, x=X, dtype=np.float32, make=case, **attributes):
    operands = x, codes(ROWS, BLOCKS, BLOCK * bits // 8), scales(ROWS * BLOCKS, dtype=dtype), *others
    return make("com.microsoft.MatMulNBits", *operands, K=DEPTH, N=ROWS, bits=bits, block_size=BLOCK, **attributes)


def gathered(data, grid, *zeros, indices=TOKENS, **attributes):
    operands = data, indices, scales(*grid), *zeros
    return case("com.microsoft.GatherBlockQuantized", *operands, block_size=BLOCK, **attributes)


def dequantized(body, inputs, data, grid, attributes, has_zeros=True):
    """A model whose `w` is dequantized, and the size of what it stores."""
    constants = {"codes": data, "scales": scales(*grid) if "block" in attributes else abs(scales(*grid))}
    constants |= {"zeros": codes(*grid, dtype=data.dtype)} if has_zeros else {}
    model = parse(f"w = DequantizeLinear{attributes}({', '.join(constants)}) {body}", inputs, constants, opset=21)
    return pytest.param(model, inputs, id=f"{data.dtype}{attributes} {body}")


CASES = [
    *(n_bits(bits=bits) for bits in (2, 4, 8)),
    *(n_bits(codes(ROWS, -(-BLOCKS * bits // 8)), bits=bits) for bits in (2, 4, 8)),
    n_bits(weights(ROWS, BLOCKS, low=0, high=15), accuracy_level=4),
    n_bits(None, None, weights(ROWS)),
    n_bits(None, None, (ROWS,)),
    case("com.microsoft.MatMulNBits", X, codes(0, BLOCKS, 8), scales(0), K=DEPTH, N=ROWS, bits=4, block_size=BLOCK),
    # With g_idx, onnxruntime's CPU kernel forgets packed zero points.
    n_bits(None, np.arange(DEPTH, dtype=np.int32) // BLOCK),
    n_bits(weights(ROWS, BLOCKS, low=0, high=15), SHUFFLED // BLOCK),
    n_bits(None, SHUFFLED % BLOCKS),
    *(gathered(codes(ROWS, 48 * bits // 8), (ROWS, BLOCKS), bits=bits) for bits in (2, 4, 8)),
    gathered(codes(ROWS, 24), (ROWS, BLOCKS), codes(ROWS, 2)),
    gathered(codes(ROWS, 2, 16), (ROWS, 2, 2), quantize_axis=2),
    gathered(codes(ROWS, DEPTH, dtype=INT4), (ROWS, BLOCKS)),
    gathered(codes(ROWS, DEPTH, dtype=UINT4), (ROWS, BLOCKS), codes(ROWS, BLOCKS, dtype=UINT4)),
    gathered(codes(DEPTH, ROWS, dtype=INT4), (BLOCKS, ROWS), gather_axis=1, quantize_axis=0),
]


@pytest.mark.parametrize(("model", "inputs"), CASES)
def test_matches_onnxruntime(model, inputs):
    assert_matches(model, inputs)


def test_float16_model():
    model, inputs = n_bits(x=Input(X, np.float16), dtype=np.float16, make=single)
    model.graph.output[0].type.tensor_type.elem_type = TensorProto.FLOAT16
    assert_matches(model, inputs)
    (node,) = (node for node in load(model).nodes if isinstance(node.op, ops.BlockDense))
    assert node.inputs[2].dtype == np.float16


@pytest.mark.parametrize("bits", [4, 8])
def test_accuracy_level_4_rounds_the_input_as_onnxruntime_does(bits):
    model, inputs = n_bits(codes(ROWS, -(-BLOCKS * bits // 8)), bits=bits, accuracy_level=4, make=single)
    assert_matches(model, inputs)
    assert [node.op.quantizes_input for node in load(model).nodes] == [True]


def test_groups_keep_their_packed_zero_points():
    feed, zeros = {"x0": weights(2, DEPTH)}, codes(ROWS, 2)
    in_order = n_bits(zeros, np.arange(DEPTH, dtype=np.int32) // BLOCK, make=single)[0]
    assert_close(run(load(in_order), feed).values(), reference(n_bits(zeros, make=single)[0], feed))


WIDE, TALL, IDS = {"x": ("n", 2, 200)}, {"x": ("n", 200)}, {"x": Input(("n", 3), np.int32, -200, 200)}
PRODUCT, LOOKUP = "y = MatMul(x, w)", "y = Gather(w, x)"
WEIGHT_ONLY = [
    dequantized(PRODUCT, WIDE, codes(200, 250, dtype=INT4), (7, 250), "<axis=0, block_size=32>", has_zeros=False),
    dequantized(PRODUCT, WIDE, codes(200, 250, dtype=UINT4), (4, 250), "<axis=0, block_size=64>"),
    dequantized(PRODUCT, WIDE, codes(200, 250, dtype=np.int8), (250,), "<axis=1>"),
    dequantized(PRODUCT, WIDE, codes(200, 250), (), ""),
    dequantized("y = Gemm<transB=1, alpha=0.5>(x, w)", TALL, codes(250, 200, dtype=INT4), (250,), "<axis=0>"),
    dequantized("y = Gemm<transB=1>(x, w)", TALL, codes(250, 200), (250, 2), "<axis=1, block_size=128>"),
    dequantized(LOOKUP, IDS, codes(200, 256, dtype=INT4), (200, 8), "<axis=1, block_size=32>"),
    dequantized(LOOKUP, IDS, codes(200, 256, dtype=UINT4), (), ""),
    dequantized(LOOKUP, IDS, codes(200, 256, dtype=np.int8), (200,), "<axis=0>"),
    dequantized(LOOKUP, IDS, codes(200, 256, dtype=np.int8), (256,), "<axis=1>"),
    dequantized("y = Gather<axis=1>(w, x)", IDS, codes(256, 200, dtype=INT4), (8, 200), "<axis=0, block_size=32>"),
    dequantized("t = Transpose(w) e = Gather(w, x) a = Sigmoid(e) y = MatMul(a, t)", IDS, codes(200, 256), (), ""),
]


@pytest.mark.parametrize(("model", "inputs"), WEIGHT_ONLY)
def test_weight_only_matrices_keep_their_size(model, inputs):
    assert_matches(model, inputs)
    assert len(bytes(weebill.compile(model))) < 1.1 * model.ByteSize() + 4000


@pytest.mark.parametrize(
    ("model", "inputs"),
    [
        dequantized(PRODUCT, WIDE, codes(200, 250, dtype=INT4), (25, 250), "<axis=0, block_size=8>"),
        dequantized(PRODUCT, WIDE, codes(200, 250, dtype=INT4), (200, 8), "<axis=1, block_size=32>"),
        dequantized("y = Mul(x, w)", {"x": (250,)}, codes(200, 250), (7, 250), "<axis=0, block_size=32>"),
    ],
)
def test_other_blocks_become_floats(model, inputs):
    assert_matches(model, inputs)


def test_a_quantized_input_is_still_multiplied_in_integers():
    body = "w = DequantizeLinear(codes, s) q = QuantizeLinear(x, s) r = DequantizeLinear(q, s) y = MatMul(r, w)"
    model = parse(body, TALL, {"codes": codes(200, 250, dtype=np.int8), "s": np.float32(0.01)})
    (program,) = compiler.programs(model).values()
    assert [op.input.dtype.itemsize for op in program.operations if isinstance(op, operations.Conv)] == [1]


@pytest.mark.parametrize(("model", "inputs"), [*CASES, *WEIGHT_ONLY[::2]])
def test_expanded_and_written_forms_mean_the_same(model, inputs):
    rng = np.random.default_rng(0)
    feed = {name: (x if isinstance(x, Input) else Input(x)).sample({"n": 2}, rng) for name, x in inputs.items()}
    graph, expected = keep_weights_in_blocks(load(model)), reference(model, feed)
    expanded = expand_block_weights(graph)
    assert not any(isinstance(node.op, ops.BlockWeights) for node in expanded.nodes)
    assert_close(Evaluator(expanded).run(feed).values(), expected)
    assert_close(reference(onnx.write(graph), feed), expected)


def test_a_table_is_dequantized_after_the_lookup():
    constants = {"codes": codes(200, 256, dtype=INT4).astype(np.int8), "s": np.float32(0.1)}
    model = parse("rows = Gather(codes, x) y = DequantizeLinear(rows, s)", IDS, constants)
    assert_matches(model, IDS)
    assert len(bytes(weebill.compile(model))) < 0.55 * model.ByteSize()
