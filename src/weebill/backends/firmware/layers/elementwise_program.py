"""An elementwise program as C statements."""

import re
from collections.abc import Sequence

import numpy as np

from weebill.backends.firmware.c_text import literal, type_of
from weebill.backends.firmware.library import scalar_expressions
from weebill.ir.functions import Opcode
from weebill.program.fields import Type
from weebill.program.operations import ElementwiseProgram

# Those that the runtime has only as vector code. {3} and {4} are the instruction's constants.
_FLOATS = {
    "FILL": "{3}",
    "COPY": "{0}",
    "AFFINE": "{0} * {3} + {4}",
    "CLAMP": "float_clamp({0}, {3}, {4})",
    "LEAKY": "{0} < 0 ? {0} * {3} : {0}",
    "PRELU": "{0} < 0 ? {0} * {1} : {0}",
    "ADD": "{0} + {1}",
    "SUB": "{0} - {1}",
    "MUL": "{0} * {1}",
    "DIV": "{0} / {1}",
    "MIN": "float_min({0}, {1})",
    "MAX": "float_max({0}, {1})",
    "EQUAL": "{0} == {1}",
    "LESS": "{0} < {1}",
    "LESS_EQUAL": "{0} <= {1}",
    "WHERE": "{0} != 0 ? {1} : {2}",
    "NEG": "-{0}",
    "ABS": "fabsf({0})",
    "SIGN": "{0} < 0 ? -1 : {0} > 0 ? 1 : {0}",
    "SQRT": "sqrtf({0})",
    "FLOOR": "floorf({0})",
    "CEIL": "ceilf({0})",
    "ROUND": "rintf({0})",
    "ROUND_AWAY": "roundf({0})",
    "EXP": "expf({0})",
    "SIGMOID": "float_sigmoid({0})",
    "TANH": "tanhf({0})",
    "ERF": "erff({0})",
    "SILU": "{0} * float_sigmoid({0})",
    "GELU": "0.5f * {0} * (1 + erff({0} * 0.70710678f))",
    "HARD_SWISH": "{0} * float_clamp({0} * (1 / 6.0f) + 0.5f, 0, 1)",
    "MOD": "float_mod({0}, {1})",
    "FMOD": "fmodf({0}, {1})",
}


def assignment(target: str, dtype: np.dtype, program: ElementwiseProgram, operands: Sequence[str]) -> str:
    """`operands` are expressions, by slot. Each value gets a variable, so that none is worked out twice."""
    if (offset := whole_offset(program, dtype)) is not None:
        return f"{target} = ({type_of(dtype)})({operands[0]} + {offset});"
    kind = "int64_t" if program.integer else "float"
    lines, slots = list[str](), dict(enumerate(operands))

    def variable(expression: str) -> str:
        lines.append(f"{kind} v{len(lines)} = ({kind})({expression});")
        return f"v{len(lines) - 1}"

    def read(slot: int) -> str:
        if not re.fullmatch(r"v\d+", slots[slot]):
            slots[slot] = variable(slots[slot])
        return slots[slot]

    for opcode, packed, *words in np.array(program.code, np.int64).astype(np.int32).reshape(-1, 4).tolist():
        result, *inputs = np.array([packed], "<i4").view(np.uint8).tolist()
        template = _template(Opcode(opcode), bool(program.integer), np.array(words, np.int32))
        names = [read(slot) if f"{{{place}}}" in template else "" for place, slot in enumerate(inputs)]
        if names[0] and names[0] == names[1]:  # compilers warn of a comparison with itself
            names[1] = variable(names[0])
        constants = map(literal, np.array(words, np.int32).view(np.float32))
        slots[result] = variable(template.format(*names, *constants))
    return "\n".join([*lines, f"{target} = {converted(slots[result], not program.integer, dtype)};"])


def whole_offset(program: ElementwiseProgram, result: np.dtype) -> int | None:
    """If all that a float program does is add a whole number to a byte, as lowering centres a matrix."""
    if program.integer or len(program.code) != 4 or program.code[0] != Opcode.AFFINE or result != np.int16:
        return None
    factor, offset = np.array(program.code[2:], np.int32).view(np.float32)
    is_byte = [x.dtype.itemsize for x in program.operands] == [1]
    return int(offset) if is_byte and factor == 1 and offset.is_integer() else None


def converted(value: str, is_float: bool, dtype: np.dtype) -> str:
    if dtype.kind == "b":
        return f"{value} != 0"
    if is_float and dtype.kind != "f":
        value = f"float_to_int{64 if dtype.itemsize == 8 or dtype == np.uint32 else 32}({value})"
    return value if dtype.kind == "f" and is_float else f"({type_of(dtype)}){value}"


def _template(opcode: Opcode, integer: bool, words: np.ndarray) -> str:
    if not integer:
        return (scalar_expressions(False) | _FLOATS)[opcode.name]
    if opcode == Opcode.FILL:
        return literal(words.view(np.int64)[0])
    if opcode == Opcode.WRAP:
        return converted("{0}", False, np.dtype(Type(words[0]).name.lower()))
    return scalar_expressions(True)[opcode.name]
