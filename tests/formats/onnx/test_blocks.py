"""Weights that are quantized in blocks, against onnxruntime."""

import numpy as np
import pytest
from onnx import TensorProto, helper
from support.onnx_models import Input, assert_matches, case, load, script, single, weights

from weebill.ir import ops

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


def dequantized(name, body, inputs, data, grid, attributes, has_zeros=True):
    constants = {"codes": data, "scales": scales(*grid) if "block" in attributes else abs(scales(*grid))}
    constants |= {"zeros": codes(*grid, dtype=data.dtype)} if has_zeros else {}
    return script(
        name, f"w = DequantizeLinear<{attributes}>({', '.join(constants)}) {body}", inputs, constants, opset=21
    )


CASES = [
    *(n_bits(bits=bits) for bits in (2, 4, 8)),
    *(n_bits(codes(ROWS, -(-BLOCKS * bits // 8)), bits=bits) for bits in (2, 4, 8)),
    n_bits(weights(ROWS, BLOCKS, low=0, high=15), accuracy_level=4),
    n_bits(None, None, weights(ROWS)),
    n_bits(None, None, (ROWS,)),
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
