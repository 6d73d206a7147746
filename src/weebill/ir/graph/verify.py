"""The checker of a graph. What it finds is a bug in a reader or a pass."""

from weebill.ir.graph import dims
from weebill.ir.graph.conditions import Conditions
from weebill.ir.graph.nodes import Graph, TensorType, Value


def verify(graph: Graph) -> None:
    """Prove that each value is defined once, before its use, with the type that its operator's rule gives."""
    defined = {*graph.inputs, *(state.current for state in graph.states)}

    def expect(holds: bool, fault: str, where: object) -> None:
        if not holds:
            raise AssertionError(f"{where}: {fault}")

    def check_use(value: Value) -> None:
        if value.data is None:
            expect(value in defined, "used before it is defined", value)
        else:
            expect(value.type == (value.data.dtype, value.data.shape), "its data has another type", value)

    for node in graph.nodes:
        for value in node.inputs:
            check_use(value)
        types = node.op.infer(Conditions(), *node.inputs)
        types = types if isinstance(types, list) else [types]
        expect(len(types) == len(node.outputs), "wrong number of outputs", node)
        for value, expected in zip(node.outputs, types, strict=True):
            expect(value not in defined and value.producer is node, "defined twice", value)
            expect(_may_equal(value.type, expected), f"the shape rule gives {expected}", node)
            defined.add(value)
        for subgraph in node.op.subgraphs:
            verify(subgraph)
    for value in graph.results:
        check_use(value)
    for state in graph.states:
        expect(_may_equal(state.current.type, state.next.type), "a state changes its type", state.current)


def _may_equal(a: TensorType, b: TensorType) -> bool:
    """Free sizes can be equal under the graph's conditions and still be written differently."""
    if a.dtype != b.dtype or len(a.shape) != len(b.shape):
        return False
    return all(pair[0] == pair[1] or not dims.is_static(pair) for pair in zip(a.shape, b.shape, strict=True))
