"""Copies from the runtime's own sources the functions that a piece of C calls, so that both compute alike."""

import re
from functools import cache

from weebill.backends.firmware.c_text import mentions
from weebill.support.runtime_sources import runtime_folder

_SHARED = "ops/rounding.h", "ops/softmax.c", "ops/scalar_functions.c", "firmware/plain.h"
_REPLACEMENTS = {"dsp": ["firmware/dsp.h"], "helium": ["firmware/dsp.h", "firmware/helium.h"]}
_COMMENT = r"(?:^/\*[^\n]*\*/\n)?"
_FUNCTION = re.compile(rf"{_COMMENT}^(?:static|INLINE) [\w *]*?(\w+)\([^{{;]*\{{(?:[^\n]*\}}$|.*?^\}}$)", re.M | re.S)
_STRUCT = re.compile(rf"{_COMMENT}^typedef struct \{{[^}}]*\}} (real);", re.M)


@cache
def _definitions(kernels: str) -> dict[str, str]:
    found: dict[str, str] = {}
    for name in (*_SHARED, *_REPLACEMENTS.get(kernels, ())):
        text = (runtime_folder() / name).read_text()
        found |= {match[1]: match[0] for pattern in (_STRUCT, _FUNCTION) for match in pattern.finditer(text)}
    return found


def needed_by(code: str, kernels: str) -> list[str]:
    """Each after those that it calls."""
    definitions, chosen = _definitions(kernels), dict[str, str]()

    def visit(text: str, owner: str) -> None:
        called = set(re.findall(r"\b(\w+)\(", text)) | ({"real"} if owner and mentions(text, "real") else set())
        for name in (name for name in definitions if name in called and name != owner):
            if name not in chosen:
                visit(definitions[name], name)
                chosen[name] = definitions[name]

    visit(code, "")
    return list(chosen.values())


@cache
def scalar_expressions(integer: bool) -> dict[str, str]:
    """By opcode, with {0}, {1} and {2} for the operands."""
    text = (runtime_folder() / "ops/scalar_functions.c").read_text()
    floats, integers = text.split("void wb_compute_integers")
    cases = re.findall(r"^ +CASE\((\w+), (.*)\);", integers if integer else floats, re.M)
    operand = re.compile(r"\b([abc])\b(\[i\])?")
    return {name: operand.sub(lambda match: f"{{{'abc'.index(match[1])}}}", code) for name, code in cases}
