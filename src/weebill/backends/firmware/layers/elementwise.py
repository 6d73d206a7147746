"""Operations that compute each element by itself."""

from weebill.backends.firmware.c_text import plus
from weebill.backends.firmware.layers import elementwise_program, fast_arithmetic, rounding
from weebill.backends.firmware.unit import LayerFunction, writes
from weebill.ir.functions import Opcode
from weebill.ir.graph import dims
from weebill.program import operations
from weebill.program.operations import Rounding


@writes(operations.Elementwise)
def _elementwise(layer: LayerFunction, op: operations.Elementwise) -> str:
    y = layer.tensor("output", op.output, written=True)
    operands = [layer.tensor(f"x{index}", view) for index, view in enumerate(op.program.operands)]
    return layer.each(
        y.shape, lambda i: elementwise_program.assignment(y[i], y.dtype, op.program, [x[i] for x in operands])
    )


@writes(operations.Copy)
def _copy(layer: LayerFunction, op: operations.Copy) -> str:
    x, y = layer.tensor("input", op.input), layer.tensor("output", op.output, written=True)
    if not x.strides[-1] == y.strides[-1] == 1:
        return layer.each(y.shape, lambda i: f"{y[i]} = {x[i]};")
    return layer.each(y.shape[:-1], lambda i: f"memcpy({y.at(*i)}, {x.at(*i)}, {y.shape[-1] * y.dtype.itemsize});")


@writes(operations.Sequence)
def _sequence(layer: LayerFunction, op: operations.Sequence) -> str:
    y = layer.tensor("output", op.output, written=True)
    return layer.each(y.shape, lambda i: f"{y[i]} = (int64_t){dims.as_int(op.start)} + {i[0]};")


@writes(operations.Lookup)
def _lookup(layer: LayerFunction, op: operations.Lookup) -> str:
    x, y = layer.tensor("input", op.input), layer.tensor("output", op.output, written=True)
    table = layer.constant("table", op.table.array().view(y.dtype), "[256], by the input's byte")
    return layer.each(y.shape, lambda i: f"{y[i]} = {table}[(uint8_t){x[i]}];")


@writes(operations.QuantizedArithmetic)
def _arithmetic(layer: LayerFunction, op: operations.QuantizedArithmetic) -> str:
    a, b, y = layer.tensor("a", op.a), layer.tensor("b", op.b), layer.tensor("output", op.output, written=True)
    rule, scales = op.requantization, op.scales.array()
    is_small = bool(rule.has_headroom) and a.dtype.itemsize == b.dtype.itemsize == 1
    if is_small and (call := fast_arithmetic.call(layer, op, a, b, y)):
        return call

    widen = "" if is_small else "(int64_t)"

    def element(i: list[str]) -> str:
        terms = [plus((x[i], 1), (-zero, 1)) for x, zero in ((a, op.zero_a), (b, op.zero_b))]
        if op.opcode == Opcode.MUL:
            product = f"{widen}({terms[0]}) * ({terms[1]})"
            return f"{y[i]} = ({y.type}){rounding.requantized(layer, rule, product, is_small=is_small)};"
        sign = "-" if op.opcode == Opcode.SUB else "+"
        if rule.rounding == Rounding.FLOAT:
            reals = f"real_of({terms[0]}, 0)", f"real_of({sign.strip('+')}({terms[1]}), 0)"
            left, right = (rounding.real_times(layer, real, scales[:, side]) for side, real in enumerate(reals))
            return f"{y[i]} = ({y.type}){rounding.real_requantized(layer, rule, f'real_sum({left}, {right})')};"
        factor = f"{widen}{1 << op.left_shift}"
        left, right = (
            rounding.scaled_twice(f"({term}) * {factor}", scales[:, side], is_small) for side, term in enumerate(terms)
        )
        return f"""
            const {"int32_t" if is_small else "int64_t"} total = {left} {sign} {right};
            {y[i]} = ({y.type}){rounding.requantized(layer, rule, "total", is_small=is_small)};"""

    return layer.each(y.shape, element)
