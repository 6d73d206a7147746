"""The order of the passes."""

from collections.abc import Callable

from weebill.ir.graph import Graph
from weebill.ir.graph.verify import verify
from weebill.passes.activations import recognize_activations, shorten_activations
from weebill.passes.branches import merge_parallel_branches
from weebill.passes.canvas import tabulate_canvas
from weebill.passes.decompose import decompose_convolutions
from weebill.passes.expand_blocks import expand_block_weights
from weebill.passes.fold_padding import fold_padding
from weebill.passes.fold_weights import fold_into_weights
from weebill.passes.growing_concats import extend_concats
from weebill.passes.hoist import hoist_elementwise
from weebill.passes.integer.boundaries import raise_quantize, sink_dequantize
from weebill.passes.integer.dynamic import subtract_zero_points_in_floats
from weebill.passes.integer.linear import accumulate_in_integers, requantize
from weebill.passes.integer.operators import fuse_quantized_operators
from weebill.passes.integer.saturation import clip_before_large_multipliers
from weebill.passes.integer.tables import make_tables
from weebill.passes.keep_blocks import look_up_codes
from weebill.passes.layout import sink_transposes
from weebill.passes.normalization import normalize_groups_by_channel
from weebill.passes.one_hot import look_up_one_hot
from weebill.passes.rewrite import rewrite_subgraphs
from weebill.passes.schedule import follow_producers
from weebill.passes.siblings import merge_sibling_convolutions
from weebill.passes.simplify import dequantize_constants, simplify
from weebill.passes.upsampling import mix_after_pooling, mix_before_upsampling
from weebill.passes.weighted_sums import unroll_short_sums

Pass = Callable[[Graph], Graph]


def optimize(graph: Graph, observe: Callable[[str, Graph], None] | None = None) -> Graph:
    """A faster graph with the same inputs and outputs. `observe` sees each pass's name and result.

    `graph` stays as it is, but shares its inputs and constants with the result. An output may come to be an input, a
    constant, or the same value as another output.
    """
    for step in (optimize_subgraphs, *PASSES):
        graph = step(graph)
        if observe:
            observe(step.__name__, graph)
    verify(graph)
    return graph


def tidy(graph: Graph) -> Graph:
    """Only the passes that leave a float model's layers whole, as quantization needs them."""
    return arrange(dequantize_constants(expand_block_weights(graph)))


def arrange(graph: Graph) -> Graph:
    """The same, but a model in QDQ form stays so."""
    for step in (*_ARRANGE, *_FUSE, *_ARRANGE, fold_into_weights):
        graph = step(graph)
    return graph


def optimize_subgraphs(graph: Graph) -> Graph:
    """It also copies every node, and drops those that no result needs."""
    return rewrite_subgraphs(graph, optimize)


# Each operator comes to stand next to the ones that it may fuse with.
_ARRANGE: list[Pass] = [simplify, sink_transposes, simplify, hoist_elementwise]

_INTEGERS: list[Pass] = [
    sink_dequantize,
    raise_quantize,
    hoist_elementwise,
    make_tables,
    accumulate_in_integers,
    subtract_zero_points_in_floats,
    fuse_quantized_operators,
    look_up_codes,
    dequantize_constants,
    simplify,
    hoist_elementwise,
    requantize,
    clip_before_large_multipliers,
    make_tables,
]

_FUSE: list[Pass] = [recognize_activations, simplify, hoist_elementwise, fold_padding, fold_into_weights]

PASSES: list[Pass] = [
    normalize_groups_by_channel,
    *_ARRANGE,
    *_INTEGERS,
    *_FUSE,
    shorten_activations,
    look_up_one_hot,
    merge_parallel_branches,
    mix_after_pooling,
    unroll_short_sums,
    decompose_convolutions,
    simplify,
    hoist_elementwise,
    mix_before_upsampling,
    *_ARRANGE,
    sink_dequantize,
    make_tables,
    fold_into_weights,
    merge_sibling_convolutions,
    simplify,
    extend_concats,
    tabulate_canvas,
    follow_producers,
]
