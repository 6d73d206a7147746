"""The dense layer of a dynamically quantized model, as a file that was compiled for Linux has it."""

import math

from weebill.backends.firmware.c_text import literal, loop
from weebill.backends.firmware.layers import elementwise_program
from weebill.backends.firmware.unit import LayerFunction, writes
from weebill.program.operations import DynamicDense
from weebill.program.weight_formats import PANEL


@writes(DynamicDense)
def _dynamic_dense(layer: LayerFunction, op: DynamicDense) -> str:
    x, y, steps = layer.tensor("input", op.input), layer.tensor("output", op.output, written=True), op.epilogue
    scales, zeros = layer.tensor("scales", op.scales), layer.tensor("zeros", op.zeros)
    assert steps.bias is not None
    weights = layer.constant("weights", op.weights.array(), "[outputs][depth]")
    weight_scale = layer.number("weight_scales", op.weight_scales.array()[0, : 1 - PANEL], "c")
    bias = layer.number("bias", steps.bias.array()[0, : 1 - PANEL], "c")
    (rows, depth), at = x.shape, (0, "i", "c")
    product = f"({x['i', 'k']} - {zeros[['i']]}) * (int32_t){weights}[c * {depth} + k]"
    lines = ["uint32_t sum = 0;", loop("k", depth, f"sum += (uint32_t)({product});")]
    lines.append(f"float total = (float)(int32_t)sum * ({scales[['i']]} * {weight_scale}) + {bias};")
    if steps.residual:
        lines.append(f"total += {layer.tensor('residual', steps.residual)[at]};")
    for comparison, limit in (("<", steps.low), (">", steps.high)):
        if math.isfinite(limit):
            lines.append(f"if (total {comparison} {literal(float(limit))}) total = {literal(float(limit))};")
    operands = [layer.tensor(f"x{index}", view)[at] for index, view in enumerate(steps.program.operands)]
    if steps.program.code:
        lines.append(elementwise_program.assignment(y[at], y.dtype, steps.program, ["total", *operands]))
    else:
        lines.append(f"{y[at]} = total;")
    return loop("i", rows, loop("c", y.shape[2], "\n".join(lines)))
