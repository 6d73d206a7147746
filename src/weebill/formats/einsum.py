"""Einsum, as a matrix product for each operand after the first."""

from collections.abc import Callable, Collection, Sequence
from typing import NamedTuple

from weebill.ir.graph import Dim, Value, dims
from weebill.ir.ops import Gather, Iota
from weebill.ir.ops.builder import Builder
from weebill.support.limits import MAX_RANK

_ELLIPSIS_LABELS = "".join(map(str, range(MAX_RANK)))

Product = Callable[[Builder, Value, Value], Value]


class EinsumOperand(NamedTuple):
    value: Value
    labels: str


def einsum(b: Builder, equation: str, inputs: Sequence[Value], matmul: Product) -> Value:
    """NumPy's einsum, by the reader's own `matmul`."""
    terms, output = _parse(b, equation, [x.rank for x in inputs])
    sizes: dict[str, Dim] = {}
    for x, labels in zip(inputs, terms, strict=True):
        for label, size in zip(labels, x.shape, strict=True):
            (sizes[label],) = b.check.broadcast((sizes.get(label, 1),), (size,))
    result, *others = (_distinct(b, _stretched(b, *operand, sizes)) for operand in zip(inputs, terms, strict=True))
    for index, other in enumerate(others, 1):
        needed = output + "".join(later.labels for later in others[index:])
        result = _contract(b, result, other, needed, sizes, matmul)
    result = _summed(b, result, output)
    return _arranged(b, result, output, sizes)


def _parse(b: Builder, equation: str, ranks: list[int]) -> tuple[list[str], str]:
    """The labels of each input's axes, and of the output's. Digits stand for those under an ellipsis."""
    left, arrow, right = equation.replace(" ", "").partition("->")
    terms = left.split(",")
    b.check.require(len(terms) == len(ranks), f"the equation {equation!r} does not have {len(ranks)} inputs")
    spans = [rank - len(term) + 3 if "..." in term else 0 for term, rank in zip(terms, ranks, strict=True)]
    hidden = _ELLIPSIS_LABELS[: max(spans)]
    terms = [term.replace("...", hidden[len(hidden) - span :]) for term, span in zip(terms, spans, strict=True)]
    once = sorted(label for label in left if label.isalpha() and left.count(label) == 1)
    output = right.replace("...", hidden) if arrow else hidden + "".join(once)
    holds = [*map(len, terms)] == ranks and len({*output}) == len(output) and {*output} <= {*"".join(terms)}
    b.check.require(holds, f"the equation {equation!r} does not fit inputs of ranks {ranks}")
    return terms, output


def _stretched(b: Builder, x: Value, labels: str, sizes: dict[str, Dim]) -> EinsumOperand:
    shape = [1 if size == 1 else sizes[label] for label, size in zip(labels, x.shape, strict=True)]
    return EinsumOperand(b.expand(x, shape), labels)


def _distinct(b: Builder, operand: EinsumOperand) -> EinsumOperand:
    """Without axes of size 1, which broadcast, and with the diagonal in place of a label that repeats."""
    kept = [axis for axis, size in enumerate(operand.value.shape) if size != 1]
    x = b.reshape(operand.value, [operand.value.shape[axis] for axis in kept])
    labels = "".join(operand.labels[axis] for axis in kept)
    while repeated := [label for label in labels if labels.count(label) > 1]:
        pair = labels.index(repeated[0]), labels.rindex(repeated[0])
        others, size = [axis for axis in range(x.rank) if axis not in pair], x.shape[pair[0]]
        square = b.reshape(b.transpose(x, [*pair, *others]), (size * size, *(x.shape[axis] for axis in others)))
        x = b.add(Gather(0), square, b.map("mul", b.add(Iota(size)), b.sizes([size + 1])))
        labels = repeated[0] + "".join(labels[axis] for axis in others)
    return EinsumOperand(x, labels)


def _summed(b: Builder, operand: EinsumOperand, needed: Collection[str]) -> EinsumOperand:
    axes = [axis for axis, label in enumerate(operand.labels) if label not in needed]
    total = b.cast(b.reduce("sum", operand.value, axes, keep=False), operand.value.dtype)
    return EinsumOperand(total, "".join(label for label in operand.labels if label in needed))


def _arranged(b: Builder, operand: EinsumOperand, groups: Sequence[str], sizes: dict[str, Dim]) -> Value:
    """An axis for each group of labels."""
    order = [operand.labels.index(label) for label in "".join(groups) if label in operand.labels]
    return b.reshape(b.transpose(operand.value, order), [dims.product(map(sizes.__getitem__, g)) for g in groups])


def _contract(
    b: Builder, left: EinsumOperand, right: EinsumOperand, needed: str, sizes: dict[str, Dim], matmul: Product
) -> EinsumOperand:
    left, right = _summed(b, left, needed + right.labels), _summed(b, right, needed + left.labels)
    shared = [label for label in left.labels if label in right.labels]
    batch = "".join(label for label in shared if label in needed)
    inner = "".join(label for label in shared if label not in needed)
    rows, columns = ("".join(label for label in side.labels if label not in shared) for side in (left, right))
    y = matmul(b, _arranged(b, left, [batch, rows, inner], sizes), _arranged(b, right, [batch, inner, columns], sizes))
    labels = batch + rows + columns
    return EinsumOperand(b.reshape(y, [sizes[label] for label in labels]), labels)
