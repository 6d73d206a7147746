"""The columns of the table of elementwise functions, as lists of X(name, arity, expression) for C and GLSL."""

import re
from collections.abc import Callable

from weebill.ir.functions import TABLE, Function

_FLOAT_SUFFIX = re.compile(r"(?<=\w)f(?=\()|(?<=\d)f\b")  # as in expf() and 0.5f
# The other scalar functions are rare, and share float64's code: the C library's for float32 would add 7 kB.
_KEPT_IN_FLOAT32 = ("pow", "mod", "fmod")
_MEMBERSHIP = """\
#define WB_OR_IS_OPCODE(name, arity, expression) || opcode == WB_OPCODE_##name
#define WB_IS_AMONG(functions) (0 functions(WB_OR_IS_OPCODE)) /* of the variable `opcode` */"""


def header() -> str:
    lists = [
        listing("FLOAT", lambda function: function.float32),
        listing("SCALAR", _scalar),
        listing("VECTOR", lambda function: function.vector),
        listing("STRIP", lambda function: function.strip),
        listing("HALF", lambda function: function.half),
        listing("INTEGER", lambda function: function.integer),
        listing("DOUBLE", _float64),
        shader_listing(),
    ]
    return "\n".join(["#pragma once", *lists, _MEMBERSHIP])


def shader_listing() -> str:
    return listing("SHADER", lambda function: function.shader)


def listing(kind: str, expression_of: Callable[[Function], str]) -> str:
    items = [f"X({f.name.upper()}, {f.arity}, {expression_of(f)})" for f in TABLE if expression_of(f)]
    return " \\\n  ".join([f"#define WB_{kind}_FUNCTIONS(X)", *items])


def _scalar(function: Function) -> str:
    if function.vector or function.strip or not function.float32:
        return ""
    return function.float32 if function.name in _KEPT_IN_FLOAT32 else f"(float)({_float64(function)})"


def _float64(function: Function) -> str:
    if function.float64 or "first" in function.float32:  # an instruction has no room for two doubles
        return function.float64
    return _FLOAT_SUFFIX.sub("", function.float32)
