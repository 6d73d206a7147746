"""Lowers attention, which reads and writes its heads where they lie."""

from weebill.ir import ops
from weebill.ir.graph import Node, Value
from weebill.program import operations
from weebill.program.lowering.context import Lowering, lowers
from weebill.program.views import View, new_in_order

_HEADS_INSIDE_ROWS = (0, 2, 1, 3)  # as the dense layer after it reads them


def _rows(lowering: Lowering, view: View) -> View:
    return view if view.has_unit_stride else lowering.copied(view)


def _unstretched(view: View) -> View:
    """A stretched mask could count more elements than a tensor may have."""
    for axis, stride in enumerate(view.strides):
        if stride == 0 and view.shape[axis] != 0:
            view = view.sliced(axis, 0, 1)
    return view


def _bias(lowering: Lowering, value: Value) -> View:
    return _rows(lowering, _unstretched(lowering.view(value)))


@lowers(ops.Attention)
def _attention(lowering: Lowering, node: Node, op: ops.Attention) -> View:
    queries, keys, values = (_rows(lowering, lowering.view(x)) for x in node.inputs[:3])
    output = lowering.homes.get(node.output) or new_in_order(node.output.dtype, node.output.shape, _HEADS_INSIDE_ROWS)
    record = operations.Attention(queries=queries, keys=keys, values=values, output=output)
    record.scale, record.softcap, record.zeroes_nan = op.scale, op.softcap, op.zeroes_nan
    if masking := node.inputs[3:]:
        mask, *ranged = masking
        if mask.data is None or mask.data.any():
            record.mask = _bias(lowering, mask)
        if ranged:
            first, end, hidden = ranged
            record.first, record.end = lowering.view(first), lowering.view(end)
            record.hidden = _bias(lowering, hidden)
    lowering.emit(record)
    return output
