"""Calls Helium's kernel for a sum of two tensors of bytes, such as ends a residual block."""

from weebill.backends.firmware.kernels import helium
from weebill.backends.firmware.kernels.cortex_m import Addend, Addition, KernelEpilogue
from weebill.backends.firmware.layers.rounding import scales_of
from weebill.backends.firmware.unit import LayerFunction, TensorPointer
from weebill.ir.functions import Opcode
from weebill.ir.ops.dtypes import BYTES, UINT8
from weebill.program.operations import QuantizedArithmetic, Rounding

_PARAMETERS = "const void *a, const void *b, void *output, int count"


def call(
    layer: LayerFunction, op: QuantizedArithmetic, a: TensorPointer, b: TensorPointer, y: TensorPointer
) -> str | None:
    """The operation must have headroom. None if plain C must do it."""
    rule, count = op.requantization, y.shape[-1]
    if layer.unit.kernels != "helium" or op.opcode == Opcode.MUL or rule.rounding != Rounding.DOUBLE:
        return None
    multiplier, left, right = scales_of(rule)[:, 0].tolist()
    terms = []
    for x, zero, scale in zip((a, b), (op.zero_a, op.zero_b), op.scales.array().T.tolist(), strict=True):
        own_multiplier, own_left, own_right = scale
        terms.append(Addend(x.dtype.name, zero, op.left_shift + own_left, own_multiplier, own_right))
    in_vectors = a.strides[-1] == b.strides[-1] == 1 and count % helium.LANES == 0
    if not in_vectors or y.dtype not in BYTES or left or min(term.left_shift for term in terms) < 16:
        return None
    kernel_epilogue = KernelEpilogue(rule.zero, rule.low, rule.high, y.dtype == UINT8)
    kernel = Addition((terms[0], terms[1]), op.opcode == Opcode.SUB, multiplier, right, kernel_epilogue)
    name, layer.kernel_name = layer.unit.kernel("add", _PARAMETERS, helium.addition(kernel)), "helium"
    return layer.each(y.shape[:-1], lambda i: f"{name}({a.at(*i)}, {b.at(*i)}, {y.at(*i)}, {count});")
