"""Names the node at fault where the layers' errors do not: it was edited, or it is wrong only when it is fused."""

from collections.abc import Callable, Mapping, Sequence

from weebill.analysis.comparison.differences import LayerDifference
from weebill.analysis.comparison.layers import ComparedLayer
from weebill.analysis.comparison.pairing import Pair
from weebill.analysis.comparison.replay import cut_piece
from weebill.ir.graph import Value


def edited_node(
    culprit: Pair, rows: Mapping[Pair, LayerDifference], first: Sequence[ComparedLayer], second: Sequence[ComparedLayer]
) -> str | None:
    """The only rounding with other numbers, or the only node put in or taken out. Tensors would name its neighbour."""
    changed = [
        (pair, name)
        for pair in rows
        for name, rounding in pair.b.roundings.items()
        if pair.a.roundings.get(name, rounding) != rounding
    ]
    if changed and all(pair is culprit for pair, _ in changed):
        return changed[0][1]
    if culprit.b.value is None:
        return None
    ours, theirs = ({layer.node for layer in layers} for layers in (first, second))
    if theirs < ours and ours - theirs == {rows[culprit].covers[0]}:
        return rows[culprit].covers[0]
    piece = cut_piece(culprit.b.value, {pair.b.value for pair in rows if pair.b.value})
    added = {node.name for node in piece.nodes} & (theirs - ours)
    return added.pop() if ours < theirs and len(added) == 1 else None


def bisect(bad: Pair, pairs: list[Pair], is_wrong_alone: Callable[[Pair], bool]) -> Pair:
    """A layer that is wrong when it is the only output, though those before it are right. As `git bisect` does it."""
    suspects = [pair for pair in pairs if pair.b.value and pair.b.value.producer]
    while True:
        earlier = _ancestors(bad)
        suspects = [pair for pair in suspects if pair is not bad and pair.b.value in earlier]
        if not suspects:
            return bad
        middle = suspects[len(suspects) // 2]
        if is_wrong_alone(middle):
            bad = middle
        else:
            cleared = _ancestors(middle)
            suspects = [pair for pair in suspects if pair.b.value not in cleared]


def _ancestors(pair: Pair) -> set[Value]:
    """With the value itself."""
    assert pair.b.value
    return {value for node in cut_piece(pair.b.value, ()).nodes for value in node.outputs}
