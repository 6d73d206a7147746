"""Horizontal fusion: 3x3 convolutions of one input merge, so that they share Winograd's transform of that input."""

from collections import defaultdict
from collections.abc import Hashable

from weebill.ir.graph import Dim, Graph, Node, Value
from weebill.ir.ops import Concat, Conv, Elementwise
from weebill.ir.ops.dtypes import FLOAT32
from weebill.passes.match import is_unary, signature
from weebill.passes.rewrite import Rewriter, rewrite

PANEL = 16  # the output channels that a kernel computes together


def merge_sibling_convolutions(graph: Graph) -> Graph:
    readers = graph.readers()
    families: defaultdict[Hashable, list[list[Node]]] = defaultdict(list)
    for node in filter(_may_merge, graph.nodes):
        chain = _with_activation(node, readers)
        # A slice could neither take a residual in its epilogue, nor be written in place.
        if all(reader and not isinstance(reader.op, Elementwise | Concat) for reader in readers[chain[-1].output]):
            steps = [(step.op, step.inputs[1:]) for step in chain[1:]]
            families[signature((node.op, node.inputs[0], steps))].append(chain)
    family_of = {chain[-1]: family for family in families.values() if len(family) > 1 for chain in family}
    slices: dict[Node, Value] = {}

    def merge(b: Rewriter, node: Node, op: Conv | Elementwise, *inputs: Value) -> Value | None:
        if node in family_of and node not in slices:
            slices.update(_merged(b, family_of[node]))
        return slices.get(node)

    return rewrite(graph, [merge]) if family_of else graph


def _may_merge(node: Node) -> bool:
    if not isinstance(node.op, Conv) or node.op.groups != 1 or {*node.op.strides, *node.op.dilations} != {1}:
        return False
    _, weights, bias = node.inputs
    known = weights.data is not None and bias.data is not None and weights.dtype == FLOAT32
    return known and weights.shape[1:-1] == (3, 3) and weights.shape[0] % PANEL == 0


def _with_activation(conv: Node, readers: defaultdict[Value, list[Node | None]]) -> list[Node]:
    chain = [conv]
    while len(following := readers[chain[-1].output]) == 1 and following[0] and is_unary(following[0]):
        chain.append(following[0])
    return chain


def _merged(b: Rewriter, family: list[list[Node]]) -> dict[Node, Value]:
    """The slice of the merged result that stands for the last node of each chain."""
    convs, *steps = zip(*family, strict=True)
    weights, bias = (b.concat([conv.inputs[index] for conv in convs], 0) for index in (1, 2))
    y = b.redo(convs[0], convs[0].op, b.new(convs[0].inputs[0]), weights, bias, absorbing=convs)
    for step in steps:
        y = b.redo(step[0], step[0].op, y, *step[0].inputs[1:], absorbing=step)
    slices: dict[Node, Value] = {}
    start: Dim = 0
    for *_, last in family:
        b.source, count = last.name, last.output.shape[-1]
        slices[last], start = b.slice(y, -1, start, count), start + count
        slices[last].name = last.output.name
    return slices
