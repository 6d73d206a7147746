"""Einsum, as a chain of matrix products."""

from typing import NamedTuple

from weebill.errors import UnsupportedError
from weebill.formats.ncnn.layer import Layer, operator
from weebill.formats.ncnn.linear import matmul
from weebill.formats.ncnn.param import Array
from weebill.formats.ncnn.slicing import diagonal
from weebill.graph import Dim, Value, dims
from weebill.ops.builder import Builder


class _Operand(NamedTuple):
    value: Value
    letters: str

    def sizes(self, letters: str) -> list[Dim]:
        return [self.value.shape[self.letters.index(letter)] for letter in letters]

    def grouped(self, b: Builder, *groups: str) -> Value:
        """With an axis for each group of letters. It is summed over the letters that are in none."""
        kept = "".join(groups)
        total = b.reduce("sum", self.value, [axis for axis, letter in enumerate(self.letters) if letter not in kept])
        order = [self.letters.index(letter) for letter in dict.fromkeys(kept + self.letters)]
        return b.reshape(b.transpose(total, order), [dims.product(self.sizes(group)) for group in groups])


def _contracted(b: Builder, left: _Operand, right: _Operand, needed: str) -> _Operand:
    shared = [letter for letter in left.letters if letter in right.letters]
    batch, inner = ("".join(x for x in shared if (x in needed) == wanted) for wanted in (True, False))
    rows, columns = ("".join(x for x in side.letters if x in needed and x not in shared) for side in (left, right))
    y = matmul(b, left.grouped(b, batch, rows, inner), right.grouped(b, batch, inner, columns))
    return _Operand(b.reshape(y, left.sizes(batch + rows) + right.sizes(columns)), batch + rows + columns)


@operator("Einsum", equation=(0, Array.INTEGERS))
def einsum(b: Builder, layer: Layer) -> Value:
    equation = "".join(map(chr, layer.p.equation))
    if equation == "ii":
        return b.reduce("sum", diagonal(b, layer.x, 0), [0])
    left, arrow, result = equation.partition("->")
    terms = left.split(",")
    fits = arrow and list(map(len, terms)) == [x.rank for x in layer.inputs] and set(result) <= set(left)
    b.check.require(fits, f"expected an equation that fits its inputs, but found {equation!r}")
    if any(len(set(term)) < len(term) for term in terms):
        raise UnsupportedError("a letter that is repeated within one operand")
    total, *others = map(_Operand, layer.inputs, terms)
    for index, operand in enumerate(others):
        total = _contracted(b, total, operand, result + "".join(terms[index + 2 :]))
    return total.grouped(b, *result)
