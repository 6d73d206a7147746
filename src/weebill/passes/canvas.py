"""What is done to each pixel of a canvas, such as a mean, a scale and a Quantize, becomes the canvas's own table."""

from dataclasses import replace

import numpy as np

from weebill.ir.graph import Graph, Node, Value
from weebill.ir.graph.evaluate import apply
from weebill.ir.ops import Elementwise, FitImage
from weebill.ir.ops.dtypes import UINT8
from weebill.passes.match import made_by
from weebill.passes.rewrite import Rewriter, rewrite

_LEVELS = np.arange(256, dtype=np.uint8)[:, None]


def tabulate_canvas(graph: Graph) -> Graph:
    has_canvas = any(isinstance(node.op, FitImage) for node in graph.nodes)
    return rewrite(graph, [_absorb]) if has_canvas else graph


def _absorb(b: Rewriter, node: Node, op: Elementwise, *inputs: Value) -> Value | None:
    varying = [x for x in inputs if x.data is None]
    canvas = made_by(varying[0], FitImage) if len(varying) == 1 and b.sole(varying[0]) else None
    if not canvas or node.output.shape != varying[0].shape or node.output.dtype.itemsize > 4:
        return None
    if any(x.data is not None and x.shape[:-1] not in ((), (1, 1, 1)) for x in inputs):
        return None
    before = _LEVELS if canvas.op.table is None else canvas.op.table
    operands = [before if x.data is None else x.data.reshape(-1) for x in inputs]
    (table,) = apply(op, operands, [node.output.dtype])
    table = table[:, :1] if (table == table[:, :1]).all() else table
    changes_nothing = table.dtype == UINT8 and np.array_equal(table, _LEVELS)
    return b.redo(canvas.node, replace(canvas.op, table=None if changes_nothing else table), canvas.x, absorbing=[node])
