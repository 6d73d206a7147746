"""Tells the user of every operator that could not be imported, and where to stop to do without them."""

from collections.abc import Collection

from weebill.formats.importer import FOLLOWS_UNKNOWN
from weebill.ir.graph import Graph, Node, Value
from weebill.ir.ops import Unknown
from weebill.ir.ops.builder import has_made_up_name
from weebill.support.errors import UnsupportedError, names_flag

_MAX_COLUMN = 48


def unknown_operators(graph: Graph) -> list[tuple[str, Unknown]]:
    """By node. Those that are unknown only because of an earlier one are listed only if there is no other."""
    found = [(node.name, node.op) for node in graph.walk() if isinstance(node.op, Unknown)]
    return [(node, op) for node, op in found if op.reason != FOLLOWS_UNKNOWN] or found


def refuse_unknown(graph: Graph, name: str) -> None:
    found = unknown_operators(graph)
    if not found:
        return
    heading = f"{name} has {len(found)} operator{'s' * (len(found) > 1)} that weebill cannot run"
    causes = [(node, ", ".join(filter(None, [op.kind, op.reason]))) for node, op in found]
    raise refusal(heading, causes, graph, {node for node in graph.walk() if isinstance(node.op, Unknown)})


def refusal(heading: str, causes: list[tuple[str, str]], graph: Graph, refused: Collection[Node]) -> UnsupportedError:
    """`causes` are by node name."""
    width = min(max(len(node) for node, _ in causes), _MAX_COLUMN)
    lines = [heading, *(f"  {node:{width}}   {cause}" for node, cause in causes)]
    if ends := _last_good_tensors(graph, refused):
        lines.append(f"To stop before {'them' if len(causes) > 1 else 'it'}: {names_flag('--outputs', ends)}")
    return UnsupportedError("\n".join(lines))


def _last_good_tensors(graph: Graph, refused: Collection[Node]) -> list[str]:
    """The source's names for what the part that can run hands to the part that cannot."""
    lost: set[Value] = set()
    handed: list[Value] = []
    for node in graph.nodes:
        if not lost.isdisjoint(node.inputs) or any(part in refused for part in Graph(nodes=[node]).walk()):
            handed += [x for x in node.inputs if x not in lost and x.producer and x.symbolic is None]
            lost.update(node.outputs)
    names = [x.name for x in handed if not has_made_up_name(x)]
    names += [name for name, y in graph.outputs.items() if y not in lost]
    return list(dict.fromkeys(names))
