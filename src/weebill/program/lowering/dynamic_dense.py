"""Lowers DynamicDense, with logical weights."""

import numpy as np

from weebill.ir import ops
from weebill.ir.graph import Node, Value, dims
from weebill.ir.ops.dtypes import INT32
from weebill.ir.ops.dynamic_dense import byte_offsets
from weebill.program import operations
from weebill.program.lowering.context import Lowering, lowers
from weebill.program.lowering.epilogue import build_epilogue
from weebill.program.lowering.requantization import by_channel
from weebill.program.views import View
from weebill.program.weight_formats import PANEL
from weebill.support.errors import UnsupportedError


@lowers(ops.DynamicDense)
def _dynamic_dense(lowering: Lowering, node: Node, op: ops.DynamicDense) -> View:
    x, scale, zero = node.inputs[:3]
    weights, weight_scales, bias = (value.data for value in node.inputs[3:])
    if weights is None or weight_scales is None or bias is None:
        raise UnsupportedError("its weights, their scales and its bias must be constants")
    if not weights.size or byte_offsets(weights) is None:
        raise UnsupportedError("each output needs weights, which span at most 256 numbers with 0 among them")
    (outputs, depth), rows = weights.shape, dims.product(x.shape[:-1])

    def by_row(value: Value) -> View:
        return lowering.shaped(lowering.view(value).broadcast((*x.shape[:-1], 1)), rows)

    def by_output(vector: np.ndarray) -> View:
        return View.of(by_channel(vector[None]))

    epilogue, result, output = build_epilogue(lowering, node, None, (1, rows, outputs), outputs % PANEL == 0)
    epilogue.bias = by_output(bias)
    lowering.emit(
        operations.DynamicDense(
            input=lowering.shaped(lowering.view(x), rows, depth, unit_stride=True),
            scales=by_row(scale),
            zeros=by_row(zero),
            output=output,
            weights=View.of(weights),
            weight_scales=by_output(weight_scales),
            weight_sums=by_output(weights.sum(1, INT32)),
            epilogue=epilogue,
        )
    )
    return result
