"""The passes that give a transformer's layers the runtime's own operators, in their order."""

from weebill.ir.graph import Graph
from weebill.passes.attention.fusion import fuse_attention
from weebill.passes.normalization import fuse_layer_normalization
from weebill.passes.rewrite import rewrite_subgraphs
from weebill.passes.rotary import fuse_rotary_positions
from weebill.passes.siblings import merge_block_projections
from weebill.passes.simplify import simplify


def fuse_transformer_layers(graph: Graph) -> Graph:
    """Also in the bodies of If and Loop."""
    if any(node.op.subgraphs for node in graph.nodes):
        graph = rewrite_subgraphs(graph, fuse_transformer_layers)
    fused = graph
    for step in (fuse_layer_normalization, fuse_rotary_positions, fuse_attention, merge_block_projections):
        fused = step(fused)
    # Each layer has built its own masks and tables, which are now shared.
    return graph if fused is graph else simplify(fused)
