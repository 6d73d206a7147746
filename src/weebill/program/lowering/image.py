"""Lowers the way from a frame to a canvas."""

import numpy as np

from weebill.ir import ops
from weebill.ir.graph import Node
from weebill.program import operations
from weebill.program.lowering.context import Lowering, lowers
from weebill.program.views import View


@lowers(ops.FitImage)
def _fit_image(lowering: Lowering, node: Node, op: ops.FitImage) -> View:
    x, (_, height, width, channels) = lowering.view(node.inputs[0]), node.output.shape
    result, output = lowering.result(node.output, height, width * channels)
    lowering.emit(
        operations.FitImage(
            input=lowering.shaped(x, x.shape[0], x.shape[1] * x.shape[2], unit_stride=True),
            output=output,
            is_nv12=op.frame == "nv12",
            mix=View.of(op.mix),
            scaled_height=op.scaled[0],
            scaled_width=op.scaled[1],
            top=op.corner[0],
            left=op.corner[1],
            fill=op.fill,
            table=None if op.table is None else View.of(np.ascontiguousarray(op.table)),
        )
    )
    return result
