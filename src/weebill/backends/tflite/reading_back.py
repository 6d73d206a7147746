"""Proves that operators compute what a part of the graph does: the reader makes the same nodes of them.

That is how the integer operators that the reader takes apart, such as MEAN, come back whole.
"""

from collections.abc import Sequence

from weebill.formats.tflite.file import Operator
from weebill.formats.tflite.reader import read_operators
from weebill.formats.tflite.scope import TfliteScope
from weebill.formats.tflite.tensors import TfliteTensor
from weebill.ir.graph import Graph, Op, Value
from weebill.ir.ops.dtypes import have_same_bits
from weebill.passes.match import signature
from weebill.support.errors import Error

Pairs = dict[Value, Value]


def read_back(operators: list[Operator], inputs: Sequence[TfliteTensor]) -> TfliteScope | None:
    try:
        return read_operators(operators, inputs)
    except Error:
        return None


def computes(operator: Operator, inputs: dict[TfliteTensor, Value], y: Value) -> bool:
    """Whether the operator gives `y` from these values."""
    if not (scope := read_back([operator], list(inputs))):
        return False
    known = {scope.value(tensor): x for tensor, x in inputs.items()}
    return matched([(scope.value(operator.outputs[0]), y)], known) is not None


def matched(results: Sequence[tuple[Value, Value]], known: Pairs) -> Pairs | None:
    """What stands on the right for each value behind the left of each pair. An input that is not `known` takes any."""
    pairs, waiting = dict(known), list(results)
    while waiting:
        left, right = waiting.pop()
        if left in pairs and pairs[left] is right:
            continue
        if left.type != right.type:
            return None
        if left.data is not None:
            if right.data is None or not have_same_bits(left.data.reshape(-1), right.data.reshape(-1)):
                return None
            continue
        if pairs.setdefault(left, right) is not right:
            return None
        if ours := left.producer:
            theirs = right.producer
            if not theirs or len(ours.inputs) != len(theirs.inputs) or not _are_alike(ours.op, theirs.op):
                return None
            if ours.outputs.index(left) != theirs.outputs.index(right):
                return None
            waiting += zip(ours.inputs, theirs.inputs, strict=True)
    return pairs


def _are_alike(left: Op, right: Op) -> bool:
    if type(left) is not type(right):
        return False
    pairs = zip(left.attributes.values(), right.attributes.values(), strict=True)
    return all(_same_graph(a, b) if isinstance(a, Graph) else signature(a) == signature(b) for a, b in pairs)


def _same_graph(left: Graph, right: Graph) -> bool:
    if (len(left.inputs), len(left.results)) != (len(right.inputs), len(right.results)):
        return False
    inputs = dict(zip(left.inputs, right.inputs, strict=True))
    return matched(list(zip(left.results, right.results, strict=True)), inputs) is not None
