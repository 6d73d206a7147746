"""Lowers the dense layer and the lookup whose weights stay small."""

import numpy as np

from weebill.ir import ops
from weebill.ir.graph import Node, Value, dims
from weebill.ir.ops.dtypes import FLOAT16
from weebill.program import operations
from weebill.program.lowering.context import Lowering, lowers
from weebill.program.lowering.epilogue import following_program
from weebill.program.views import View
from weebill.program.weight_formats import PANEL, Encoding


def block_weights(
    lowering: Lowering, op: ops.BlockWeights, codes: Value, scales: Value, zeros: Value
) -> operations.BlockWeights:
    """Logical. The same constants give the same tensors, which are then packed only once."""
    rows = dims.as_int(codes.shape[0])
    weights = operations.BlockWeights(
        codes=lowering.view(codes), rows=rows, depth=op.depth, block=min(op.block, op.depth)
    )
    if op.bits == 16:
        weights.encoding = Encoding.FLOAT16 if codes.dtype == FLOAT16 else Encoding.BFLOAT16
        return weights
    weights.encoding, weights.scales = Encoding[f"UINT{op.bits}"], lowering.view(scales)
    assert zeros.data is not None
    first = zeros.data.flat[0]
    if float(first) in range(256) and (zeros.data == first).all():
        weights.zero = int(first)
    else:
        weights.zero, weights.zeros = 2 ** (op.bits - 1), lowering.view(zeros)
    return weights


@lowers(ops.BlockDense)
def _block_dense(lowering: Lowering, node: Node, op: ops.BlockDense) -> View:
    x, codes, scales, zeros, bias = node.inputs
    assert bias.data is not None
    shape = dims.product(x.shape[:-1]), len(bias.data)
    followers = lowering.fusion.followers(node)
    result, output = lowering.result([node, *followers][-1].output, *shape)
    layer = operations.BlockDense(
        input=lowering.shaped(lowering.view(x), shape[0], op.depth, unit_stride=True),
        output=output,
        weights=block_weights(lowering, op, codes, scales, zeros),
        bias=View.of(np.pad(bias.data, (0, -len(bias.data) % PANEL))),
        quantizes_input=op.quantizes_input,
        program=following_program(lowering, followers, node.output, shape),
    )
    lowering.emit(layer)
    return result


@lowers(ops.BlockGather)
def _block_gather(lowering: Lowering, node: Node, op: ops.BlockGather) -> View:
    codes, scales, zeros, indices = node.inputs
    count = dims.product(indices.shape)
    result, output = lowering.result(node.output, count, op.depth)
    weights, rows = block_weights(lowering, op, codes, scales, zeros), lowering.shaped(lowering.view(indices), count)
    lowering.emit(operations.BlockGather(weights=weights, indices=rows, output=output))
    return result
