"""Names the node in which two models are built differently, where their tensors alone would name its neighbour."""

from collections.abc import Mapping, Sequence

from weebill.analysis.comparison.differences import LayerDifference
from weebill.analysis.comparison.layers import ComparedLayer
from weebill.analysis.comparison.pairing import Pair
from weebill.analysis.comparison.replay import cut_piece


def edited_node(
    culprit: Pair, rows: Mapping[Pair, LayerDifference], first: Sequence[ComparedLayer], second: Sequence[ComparedLayer]
) -> str | None:
    """The only rounding with other numbers, or the only node that was put in or taken out."""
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
