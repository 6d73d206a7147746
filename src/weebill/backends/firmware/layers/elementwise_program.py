"""An elementwise program as C statements."""

import re
from collections.abc import Sequence

import numpy as np

from weebill.backends.firmware.c_text import literal, mentions, type_of
from weebill.ir.functions import BY_OPCODE, Opcode
from weebill.program.fields import Type
from weebill.program.operations import ElementwiseProgram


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
        result, *inputs = packed.to_bytes(4, "little")
        expression, names = _expression(opcode, bool(program.integer), np.array(words, np.int32))
        names |= {name: read(slot) for name, slot in zip("abc", inputs, strict=True) if mentions(expression, name)}
        if "b" in names and names["a"] == names["b"]:  # compilers warn of a comparison with itself
            names["b"] = variable(names["a"])
        slots[result] = variable("".join(names.get(token, token) for token in re.split(r"(\w+)", expression)))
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


def _expression(opcode: int, integer: bool, words: np.ndarray) -> tuple[str, dict[str, str]]:
    """The function's C, and the literals that stand for its constants."""
    if not integer:
        first, second = words.view(np.float32)
        return BY_OPCODE[opcode].float32, {"first": literal(first), "second": literal(second)}
    if opcode == Opcode.WRAP:
        return converted("a", False, np.dtype(Type(words[0]).name.lower())), {}
    return BY_OPCODE[opcode].integer, {"constant": literal(words.view(np.int64)[0])}
