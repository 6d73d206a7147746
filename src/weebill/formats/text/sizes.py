"""Dimensions as text: whole numbers and named sizes, with +, -, *, //, %, min and max."""

import operator
import re
from collections.abc import Callable

from weebill.formats.text.syntax import NATURAL, WORD, Cursor, spelled
from weebill.ir.graph import Dim, dims
from weebill.support.errors import Error
from weebill.support.limits import MAX_SIZE_NESTING

_CALL = re.compile(r"(min|max)(?=\s*\()")
_SUMS = {"+": operator.add, "-": operator.sub}
_PRODUCTS = {"*": operator.mul, "//": operator.floordiv, "%": operator.mod}


def size_text(size: Dim) -> str:
    text = ""
    for monomial, coefficient in dims.terms_of(size):
        factors = [str(abs(coefficient))] * (abs(coefficient) != 1 or not monomial) + list(map(_atom_text, monomial))
        sign = (" - " if text else "-") if coefficient < 0 else " + " if text else ""
        text += sign + "*".join(factors)
    return text or "0"


def _atom_text(atom: dims.Atom) -> str:
    if atom.kind in ("symbol", "count"):
        return spelled(atom.text, WORD)
    texts = list(map(size_text, atom.arguments))
    if atom.kind == "div":
        return "({}//{})".format(*(text if re.fullmatch(r"\w+", text) else f"({text})" for text in texts))
    return f"{atom.kind}({', '.join(texts)})"


def parse_size(cursor: Cursor, named: Callable[[str], Dim], depth: int = 0) -> Dim:
    """`named` gives the size that a name stands for."""

    def chain(operators: dict[str, Callable[..., Dim]], operand: Callable[[], Dim]) -> Dim:
        result = operand()
        while sign := next(filter(cursor.accept, operators), None):
            right = operand()
            if sign in ("//", "%") and right == 0:
                raise Error("a size is divided by zero")
            result = operators[sign](result, right)
            if any(abs(factor) >> 63 for _, factor in dims.terms_of(result)):
                raise Error("a size is over the limit of 63 bits")
        return result

    def inner() -> Dim:
        return parse_size(cursor, named, depth + 1)

    def factor() -> Dim:
        return -primary() if cursor.accept("-") else primary()

    def primary() -> Dim:
        if cursor.accept("("):
            result = inner()
        elif cursor.sees(_CALL):
            pick = dims.minimum if cursor.take(_CALL, "min or max") == "min" else dims.maximum
            cursor.expect("(")
            first = inner()
            cursor.expect(",")
            result = pick(first, inner())
        else:
            return int(cursor.take(NATURAL, "a size")) if cursor.sees(NATURAL) else named(cursor.name("a size", WORD))
        cursor.expect(")")
        return result

    if depth > MAX_SIZE_NESTING:
        raise Error(f"a size is nested more than {MAX_SIZE_NESTING} deep")
    return chain(_SUMS, lambda: chain(_PRODUCTS, factor))
