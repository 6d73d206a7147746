"""Groups elementwise nodes into programs, and gives a convolution the program or the table that follows it."""

from dataclasses import dataclass, field

from weebill.ir import ops
from weebill.ir.graph import Graph, Node, Value
from weebill.ir.ops.dtypes import BOOL, FLOAT16, FLOAT64
from weebill.program.fields import MAX_LIST

MAX_NODES = 64
_IN_PROGRAMS = (ops.Map, ops.Cast, ops.Quantize, ops.Dequantize)


def computes_in_floats(node: Node) -> bool:
    """A cast between float64 and an integer does not, because float32 would lose digits."""
    dtypes = {value.dtype for value in (*node.inputs, node.output)}
    if isinstance(node.op, ops.Cast) and FLOAT64 in dtypes:
        return not any(dtype.kind in "iu" for dtype in dtypes)
    return any(dtype.kind == "f" for dtype in dtypes)


def computes_in_doubles(node: Node) -> bool:
    """A cast does only where a float32 on the way would round twice, or lose a small number."""
    if isinstance(node.op, ops.Cast) and node.output.dtype not in (BOOL, FLOAT16):
        return False
    return any(value.dtype == FLOAT64 for value in node.inputs)


@dataclass
class _Group:
    nodes: list[Node] = field(default_factory=list)  # the last first
    operands: set[Value] = field(default_factory=set)
    head: Node | None = None  # the convolution or matrix product whose epilogue it is

    def take(self, node: Node) -> bool:
        operands = (self.operands - {node.output}) | {x for x in node.inputs if x.scalar is None}
        if len(operands) >= MAX_LIST or len(self.nodes) == MAX_NODES:
            return False
        self.nodes.append(node)
        self.operands = operands
        return True


class Fusion:
    """A chain runs where its last node stands, so everything that it reads is ready."""

    def __init__(self, graph: Graph) -> None:
        self._readers = graph.readers()
        self._groups: dict[Node, _Group] = {}
        self._heads: dict[Node, _Group] = {}
        self.absorbed: set[Node] = set()
        for node in reversed(graph.nodes):
            group = self._only_reading_group(node)
            if group and _may_head(node, group):
                group.head, self._heads[node] = node, group
                self.absorbed.add(node)
            elif group and _may_join(node, group) and group.take(node):
                self._groups[node] = group
                self.absorbed.add(node)
            elif isinstance(node.op, (*_IN_PROGRAMS, ops.Table)):
                self._groups.setdefault(node, _Group()).take(node)

    def nodes_ending_at(self, node: Node) -> list[Node]:
        """The chain in order. If it has a convolution, that comes first."""
        group = self._groups.get(node) or self._heads.get(node)
        return [node] if group is None else [*filter(None, [group.head]), *reversed(group.nodes)]

    def followers(self, node: Node) -> list[Node]:
        """The rest of the chain that `node` starts."""
        return self.nodes_ending_at(node)[1:]

    def _only_reading_group(self, node: Node) -> _Group | None:
        """The one group that reads a node's result, if it has the group's shape."""
        groups = [reader and self._groups.get(reader) for value in node.outputs for reader in self._readers[value]]
        if not groups or not groups[0] or any(group is not groups[0] for group in groups):
            return None
        return groups[0] if node.output.shape == groups[0].nodes[0].output.shape else None


def _may_head(node: Node, group: _Group) -> bool:
    if isinstance(node.op, ops.BlockDense | ops.DynamicDense):
        return not group.head and computes_in_floats(group.nodes[0]) and not computes_in_doubles(group.nodes[0])
    if group.head or not isinstance(node.op, ops.Conv | ops.MatMul) or node.output.dtype == FLOAT64:
        return False
    return isinstance(group.nodes[0].op, ops.Table) == (node.op.requantization is not None)


def _may_join(node: Node, group: _Group) -> bool:
    last = group.nodes[0]
    if not isinstance(node.op, _IN_PROGRAMS) or not isinstance(last.op, _IN_PROGRAMS):
        return False
    if computes_in_doubles(node) or computes_in_doubles(last):
        # With float64 in memory at its end, a back end that has no such type cannot take the program for its own.
        return (
            computes_in_doubles(node)
            and computes_in_doubles(last)
            and node.output.dtype == last.output.dtype == FLOAT64
        )
    if not computes_in_floats(last):
        return not computes_in_floats(node) and node.output.dtype != FLOAT64
    # Between two instructions a value is a float32, which must hold it exactly.
    narrows = isinstance(node.op, ops.Cast) and node.output.dtype.name != "float32"
    is_wide_integer = node.output.dtype.kind != "f" and node.output.dtype.itemsize > 2
    return computes_in_floats(node) and not narrows and not is_wide_integer
