"""A lookup in a table that is also a dense layer's matrix reads that layer's panels, so the table is stored once."""

import math
from dataclasses import replace

import numpy as np

from weebill.ir.graph import dims
from weebill.ir.ops.dtypes import INT32, have_same_bits
from weebill.passes.tied_weights import MIN_TIED
from weebill.program.operations import Gather, Operation
from weebill.program.tables import Place
from weebill.program.views import View
from weebill.program.weight_formats import FORMATS, PANEL


def from_panels(op: Operation, layers: list[Operation]) -> list[Operation]:
    """What stands for `op` in a program with these packed operations.

    A row of the table is a lane of a panel. One Gather finds where that starts, and refuses a bad index in the
    table's own terms. A second reads it, a step of the depth at a time.
    """
    if not isinstance(op, Gather) or not _is_whole_table(op.input):
        return [op]
    rows = dims.as_int(op.input.shape[1])
    panels = next(filter(None, (_panels_of(layer, op.input.array()[0]) for layer in layers)), None)
    if not panels:
        return [op]
    (steps, step), count = panels.shape[1::2], op.indices.shape[0]
    panel, lane = np.divmod(np.arange(rows, dtype=INT32), PANEL)
    starts = panel * dims.as_int(steps) * PANEL + lane
    places = View.new(INT32, (count,))
    find = replace(op, input=View.of(starts.reshape(1, rows, 1)), output=places.as_shape(1, count, 1))
    lanes = replace(panels, shape=(steps, int(starts[-1]) + 1, step), strides=(PANEL * step, step, 1))
    output = op.output.as_shape(count, steps, step).transposed((1, 0, 2))
    return [find, replace(op, input=lanes, indices=places, output=output, origin=replace(op.origin))]


def _is_whole_table(view: View) -> bool:
    if view.buffer.place != Place.WEIGHTS or not dims.is_static(view.shape) or view.shape[0] != 1:
        return False
    count = dims.as_int(dims.product(view.shape))
    return count >= MIN_TIED and view.is_dense and view.offset == 0 and view.buffer.size == count * view.dtype.itemsize


def _panels_of(layer: Operation, table: np.ndarray) -> View | None:
    """The layer's weights as [panels, steps, 16, step], if they are this table."""
    weights, layout = getattr(layer, "weights", None), getattr(layer, "layout", None)
    if not isinstance(weights, View) or layout is None or weights.buffer.place != Place.WEIGHTS:
        return None
    (rows, depth), step = table.shape, FORMATS[layout].step
    shape = -(-rows // PANEL), depth // step, PANEL, step
    if depth % step or weights.dtype != table.dtype or weights.buffer.size != math.prod(shape) * table.itemsize:
        return None
    panels = View(weights.buffer, table.dtype, (math.prod(shape),), (1,)).as_shape(*shape)
    by_row = panels.array().transpose(0, 2, 1, 3)
    pairs = ((table[lane::PANEL], by_row[:, lane]) for lane in range(PANEL))
    is_equal = all(have_same_bits(own.reshape(len(own), *shape[1::2]), packed[: len(own)]) for own, packed in pairs)
    return panels if is_equal else None
