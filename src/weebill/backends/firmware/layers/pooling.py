"""Maximum and average pooling."""

import numpy as np

from weebill.backends.firmware.c_text import literal, loop, plus
from weebill.backends.firmware.layers import rounding
from weebill.backends.firmware.layers.sums import Sum
from weebill.backends.firmware.layers.windows import SlidingWindow
from weebill.backends.firmware.memory.row_accesses import adds_up
from weebill.backends.firmware.unit import LayerFunction, writes
from weebill.ir.graph import Dim, dims
from weebill.ir.ops.dtypes import FLOAT32, INT32, INT64, limits
from weebill.program import operations
from weebill.program.views import View

_UNROLLED_COLUMNS = 8


@writes(operations.Pool)
def _pool(layer: LayerFunction, op: operations.Pool) -> str:
    y, w = layer.tensor("output", op.output, written=True), op.window
    is_float, taps = op.input.dtype.kind == "f", w.height * w.width
    total_type = FLOAT32 if is_float else INT32 if taps << 8 * op.input.dtype.itemsize < 1 << 30 else INT64
    if adds_up(op):
        mean = _mean(layer, op, plus(("total", 1), (-op.input_zero * taps, 1)), str(taps), total_type)
        return running_totals(layer, op.input, total_type, f"{y[0, 0, 0, 'c']} = ({y.type}){mean};")
    x = layer.tensor("input", op.input)
    slide = SlidingWindow(w, x)
    element = f"rows[i][{plus((slide.column, x.strides[2]), ('c', 1))}]"
    if op.average:
        tops, lefts = slide.row_field.start(np.arange(slide.height)), slide.column_field.start(np.arange(slide.width))
        rows = _counted(tops, w.height, w.dilation_y, x.shape[1], op.counted_top, op.counted_bottom)
        columns = _counted(lefts, w.width, w.dilation_x, x.shape[2], op.counted_left, op.counted_right)
        counts = layer.number("rows_counted", rows, "y"), layer.number("columns_counted", columns, "x")
        total = Sum("float" if is_float else f"{total_type.name}_t", taps)
        start, step = total.start(), total.add(plus((element, 1), (-op.input_zero, 1)))
        result = _mean(layer, op, "total", f"({counts[0]} * {counts[1]})", total_type)
    else:
        start, result = f"{x.type} best = {literal(limits(x.dtype)[0])};", "best"
        step = f"best = wb_float_max(best, {element});" if is_float else f"if ({element} > best) best = {element};"
    if inside := slide.inside():
        step = f"if ({inside}) {{\n{step}\n}}"
    channel = f"{start}\n{slide.each_tap(step, not inside)}\n{y['b', 'y', 'x', 'c']} = ({y.type}){result};"
    row = f"{slide.rows()}\n{loop('x', slide.width, loop('c', y.shape[3], channel))}"
    return loop("b", y.shape[0], layer.rows(slide.height, row))


def _counted(starts: np.ndarray, taps: int, dilation: int, size: int, before: Dim, after: Dim) -> np.ndarray:
    """For each output along one axis, the taps that its divisor counts. Where there are none, the total is 0."""
    positions = starts[:, None] + np.arange(taps) * dilation
    counted = (positions >= -dims.as_int(before)) & (positions < size + dims.as_int(after))
    return np.maximum(counted.sum(1), 1).astype(np.int32)


def _mean(layer: LayerFunction, op: operations.Pool, total: str, count: str, total_type: np.dtype) -> str:
    if total_type == FLOAT32:
        return f"({total} / (float){count})"
    if op.requantization.rounding:
        return rounding.real_requantized(layer, op.requantization, f"real_quotient(real_of({total}, 0), {count})")
    return f"((({total}) + (({total}) < 0 ? -({count} / 2) : {count} / 2)) / {count})"


def running_totals(layer: LayerFunction, image: View, total_type: np.dtype, store: str) -> str:
    """Adds each row of [1, rows, columns, channels] to the total of each channel `c`. After the last, does `store`."""
    x = layer.tensor("input", image)
    _, height, width, channels = x.shape
    totals = layer.scratch("totals", total_type, channels)
    kind = "float" if total_type == FLOAT32 else f"{total_type.name}_t"
    total = Sum(kind, height * width)
    losses = layer.scratch("losses", total_type, channels * total.is_compensated)
    step = total.add(f"pixel[{plus(('x', x.strides[2]))}]")
    channel = f"""
        const {x.type} *pixel = {x.at(0, "y", 0, "c")};
        {total.start(f"y ? {totals}[c] : 0", f"y ? {losses}[c] : 0")}
        {loop("x", width, step, width <= _UNROLLED_COLUMNS)}
        {totals}[c] = total;
        {f"{losses}[c] = lost;" * total.is_compensated}"""
    last = loop("c", channels, f"const {kind} total = {totals}[c];\n{store}")
    return layer.rows(height, f"{loop('c', channels, channel)}\nif (y == {height - 1}) {{\n{last}\n}}")
