"""The passes that come before the NPU's compiler."""

from weebill.ir.graph import Graph, Node, Value
from weebill.ir.ops import Elementwise, Transpose
from weebill.passes import pipeline
from weebill.passes.expand_blocks import expand_block_weights
from weebill.passes.rewrite import Rewriter, rewrite
from weebill.support.errors import Error


def prepare(graph: Graph) -> Graph:
    """`graph` is as it was read, with inputs of fixed sizes."""
    for state in (state for state in graph.states if state.axis is not None):
        raise Error(f"state {state.current} grows, and the NPU needs fixed sizes: leave --state out")
    return rewrite(pipeline.optimize(expand_block_weights(graph)), [_transpose_on_the_way_in])


def _transpose_on_the_way_in(b: Rewriter, node: Node, op: Transpose, codes: Value) -> Value | None:
    """A layer that quantizes an input can read it in any order, and then the next starts on its first rows."""
    before = codes.producer
    if not before or not isinstance(before.op, Elementwise) or not b.sole(codes):
        return None
    x, *numbers = before.inputs
    if x not in b.old.inputs or any(number.rank for number in numbers):
        return None
    return b.redo(before, before.op, b.redo(node, op, x), *numbers)
