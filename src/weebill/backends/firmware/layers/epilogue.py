"""From a convolution's sums to its output."""

import math

import numpy as np

from weebill.backends.firmware.c_text import literal, plus
from weebill.backends.firmware.layers import elementwise_program, parameters, rounding
from weebill.backends.firmware.memory.row_accesses import as_image, strides_of
from weebill.backends.firmware.unit import Index, LayerFunction
from weebill.program.operations import Conv, Convolution
from weebill.program.tables import Place


class EpilogueWriter:
    """It keeps a pointer into the output, `out`, and one into each operand, at the pixel that is being computed."""

    def __init__(self, layer: LayerFunction, op: Convolution) -> None:
        self.layer, self.op, self.steps = layer, op, op.epilogue
        self.is_float = op.input.dtype.kind == "f"
        self.is_wide = isinstance(op, Conv) and op.wide_words > 0
        # Sums may wrap on the way, because the bias holds the zero point's share.
        self.sum_type = "float" if self.is_float else "int64_t" if self.is_wide else "uint32_t"
        views = {"out": op.output, "residual": op.epilogue.residual}
        views |= {f"operand{index}": view for index, view in enumerate(op.epilogue.program.operands)}
        self._strides = {name: strides_of(view) for name, view in views.items() if view}
        self._tensors = {
            name: layer.tensor("output" if name == "out" else f"{name}s", as_image(view, op.window), name == "out")
            for name, view in views.items()
            if view
        }
        self.output = self._tensors["out"]
        self.channels, self.pixel_stride = self.output.shape[3], self._strides["out"][1]

    def start_at(self, *pixel: Index) -> str:
        pointers = self._tensors.items()
        return "\n".join(f"{'const ' * (name != 'out')}{x.type} *{name} = {x.at(*pixel)};" for name, x in pointers)

    def advance(self, pixels: int) -> str:
        return "\n".join(f"{name} += {pixels * strides[1]};" for name, strides in self._strides.items() if strides[1])

    def element(self, name: str, pixel: Index, channel: str) -> str:
        return f"{name}[{plus(*zip((pixel, channel), self._strides[name][1:], strict=True))}]"

    def biased(self, total: str, channel: str) -> str:
        if not (bias := self.steps.bias):
            return total
        if bias.buffer.place == Place.WEIGHTS:
            value = self.layer.number("bias", parameters.bias_of(self.op), channel)
        else:
            value = self.layer.tensor("bias", bias)[parameters.bias_row(self.op), channel]
        return f"{total} + {'' if self.is_float else f'({self.sum_type})'}{value}"

    def looked_up(self, code: str) -> str:
        if not self.steps.table:
            return f"({self.output.type}){code}"
        entries = self.steps.table.array().view(self.output.dtype)
        return f"{self.layer.constant('table', entries, '[256], by the rounded sum')}[(uint8_t){code}]"

    def store(self, total: str, pixel: Index, channel: str) -> str:
        """`total` includes the bias."""
        steps, target = self.steps, self.element("out", pixel, channel)
        kind = "float" if self.is_float else "int64_t" if self.is_wide else "int32_t"
        if steps.residual:
            total += f" + {self.element('residual', pixel, channel)}"
        lines = [f"{kind} total = ({kind})({total});"]
        if (rule := steps.requantization).rounding:
            code = rounding.requantized(self.layer, rule, "total", channel, bool(rule.has_headroom))
            if self.layer.unit.kernels == "paired" and rounding.clamps_negatives(rule):  # it spares half of the scaling
                code = f"(total > 0 ? {code} : {rule.low})"
            return "\n".join([*lines, f"{target} = {self.looked_up(code)};"])
        for comparison, limit in (("<", steps.low), (">", steps.high)):
            if math.isfinite(limit):
                lines.append(f"if (total {comparison} {literal(float(limit))}) total = {literal(float(limit))};")
        value = "total" if self.is_float else "(int32_t)total"
        if not steps.program.code:
            return "\n".join([*lines, f"{target} = {value};"])
        operands = [self.element(f"operand{index}", pixel, channel) for index in range(len(steps.program.operands))]
        code = elementwise_program.assignment(target, np.dtype(self.output.dtype), steps.program, [value, *operands])
        return "\n".join([*lines, code])
