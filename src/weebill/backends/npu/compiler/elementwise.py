"""The graph's elementwise arithmetic as steps of a vector program, with every rounding kept."""

import numpy as np

from weebill.backends.npu.compiler.layers import NpuLayer
from weebill.backends.npu.isa import Argument
from weebill.ir.graph import Node
from weebill.ir.ops import Cast, Dequantize, Map, Quantize, QuantizedArithmetic, Requantization, Table
from weebill.ir.ops.dtypes import FLOAT32, INT64, limits
from weebill.ir.ops.requantization import fixed_point

INTEGER_FUNCTIONS = {name: name for name in ("add", "sub", "mul", "min", "max")} | {"multiply_q31": "scale_twice"}


def scaled(layer: NpuLayer, x: Argument, rule: Requantization, is_float: bool = False) -> Argument:
    """The rule's multiplication and rounding."""
    if rule.rounding == "float":
        x = x if is_float else layer.do("to_float", x)
        if np.any(rule.scale != 1):
            x = layer.do("fmul", x, layer.number(rule.scale, FLOAT32))
        return layer.do("round_even", x)
    multiplier, shift = fixed_point(rule.scale) if rule.rounding == "double" else rule.single_step()
    operation = "scale_twice" if rule.rounding == "double" else "scale_once"
    return layer.do(operation, x, layer.number(multiplier), layer.number(shift, np.int8))


def narrowed(layer: NpuLayer, x: Argument, rule: Requantization) -> Argument:
    return layer.do("narrow", x, rule.zero, rule.low, rule.high)


def compute(layer: NpuLayer, node: Node, operands: list[Argument]) -> Argument:
    op, x, dtype = node.op, operands[0], node.output.dtype
    match op:
        case Table():
            return layer.look_up(op.entries, x)
        case QuantizedArithmetic():
            return _arithmetic(layer, op, operands)
        case Quantize():
            steps = layer.do(f"round_{op.ties}", layer.do("fdiv", x, operands[1]))
            return layer.do("narrow", layer.do("add", steps, operands[2]), 0, *map(int, limits(dtype)))
        case Dequantize():
            centred = layer.do("fsub", layer.do("to_float", x), layer.do("to_float", operands[2]))
            return layer.do("fmul", centred, operands[1])
        case Cast():
            return layer.do("to_float", x) if dtype == FLOAT32 else _wrapped(layer, x, dtype)
    assert isinstance(op, Map)
    if dtype == FLOAT32:
        return layer.do("fmul", *operands)
    y = layer.do(INTEGER_FUNCTIONS[op.function], *operands)
    return y if op.function in ("min", "max") else _wrapped(layer, y, dtype)


def _wrapped(layer: NpuLayer, x: Argument, dtype: np.dtype) -> Argument:
    return x if dtype == INT64 else layer.do("wrap", x, int(limits(dtype)[0]), 8 * dtype.itemsize)


def _arithmetic(layer: NpuLayer, op: QuantizedArithmetic, operands: list[Argument]) -> Argument:
    rule = op.requantization
    in_floats = rule.rounding == "float" and op.function != "mul"
    terms = []
    for x, zero, scale in zip(operands, op.zeros, op.scales, strict=True):
        term = layer.do("sub", x, zero) if zero else x
        if in_floats:
            term = layer.do("fmul", layer.do("to_float", term), layer.number(scale, FLOAT32))
        elif op.function != "mul":
            shifted = layer.do("shift_left", term, op.left_shift)
            term = layer.do("scale_twice", shifted, *map(int, fixed_point(scale)))
        terms.append(term)
    total = layer.do("f" * in_floats + op.function, *terms)
    return narrowed(layer, scaled(layer, total, rule, in_floats), rule)
