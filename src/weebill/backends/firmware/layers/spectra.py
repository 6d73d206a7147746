"""The Fourier transform, a row at a time in scratch memory."""

import numpy as np

from weebill.backends.firmware.c_text import loop
from weebill.backends.firmware.unit import LayerFunction, writes
from weebill.ir.graph import dims
from weebill.ir.ops.dtypes import FLOAT32, INT32
from weebill.program import operations


@writes(operations.Fourier)
def _fourier(layer: LayerFunction, op: operations.Fourier) -> str:
    x, y = layer.tensor("input", op.input), layer.tensor("output", op.output, written=True)
    (items, rows, samples), length = x.shape, dims.as_int(op.twiddles.shape[0])
    room = 2 * length if op.is_complex else length + 2
    frame, spare = layer.scratch("frame", FLOAT32, room), layer.scratch("spare", FLOAT32, room)
    twiddles = layer.constant("twiddles", op.twiddles.array(), f"[{length}][2] the roots of unity")
    window = f" * {layer.tensor('window', op.window)['n',]}" if op.window else ""
    store = f"memcpy({y.at('i', 'row')}, bins, {y.shape[2] * FLOAT32.itemsize});"
    if op.weights:
        spans = layer.constant("spans", np.array(op.spans, INT32), f"[{y.shape[2]}][2] first bin and count of bins")
        weights = layer.constant("weights", op.weights.array(), "of one band after another")
        store = f"wb_filter_bank({y.at('i', 'row')}, bins, {y.shape[2]}, {spans}, {weights});"
    row = f"""
        {loop("n", samples, f"{frame}[n] = {x['i', 'row', 'n']}{window};")}
        memset({frame} + {samples}, 0, {(room - samples) * FLOAT32.itemsize});
        const float *const bins = wb_spectrum({frame}, {spare}, {length}, {op.is_complex}, {op.power}, {twiddles});
        {store}"""
    return loop("i", items, f"for (int row = 0; row < {rows}; row++) {{\n{row}\n}}")
