"""From graphs to a .tflite file: the passes that leave its operators whole, and what the user should know of it."""

import warnings
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path

from weebill.backends import tflite
from weebill.backends.tflite.fusion import LAYERS
from weebill.formats.importer import ReadOptions
from weebill.formats.tflite import read
from weebill.formats.tflite.file import DEFAULT_SIGNATURE, Subgraph, load
from weebill.ir import ops
from weebill.ir.graph import Graph, Node, Value
from weebill.ir.ops.dtypes import FLOAT32
from weebill.passes import pipeline
from weebill.passes.batch_axis import add_batch_axis
from weebill.passes.channels_last import channels_last_orders, with_ends_transposed
from weebill.passes.decompose import over_volumes
from weebill.passes.expand_blocks import expand_block_weights
from weebill.passes.rewrite import MAX_ROUNDS, Rewriter, everywhere, rewrite
from weebill.passes.transposed import as_plain_convolutions


def tflite_bytes(
    networks: Mapping[str, Graph],
    channels_last: bool = False,
    sources: Mapping[str, Subgraph] = {},
    operators: Mapping[str, str] = {},
) -> bytes:
    """`sources` are the .tflite subgraphs that networks were read from, and `operators` the source's, by node."""
    graphs = {name: _with_channels_last(graph) if channels_last else graph for name, graph in networks.items()}
    lowered = tflite.lower({name: _prepared(graph, name in sources) for name, graph in graphs.items()}, sources)
    for name, graph in networks.items():
        lowered.check_forms(name, graph, operators)
    _warn_of_differences(lowered)
    return lowered.packed()


def check_forms(graph: Graph) -> None:
    """Before long work."""
    _lowered(graph)


def as_tflite_runs_it(graph: Graph) -> Graph:
    """What the graph's file holds: for one in QDQ form, integer operators that round as TFLite does."""
    lowered, path = _lowered(graph), Path(DEFAULT_SIGNATURE)
    content = lowered.packed()
    stored = (operator for subgraph in load(path, content).subgraphs for operator in subgraph.operators)
    names = {x.outputs[0].name: own.node.name for x, own in zip(stored, lowered.operators, strict=True) if x.outputs}
    result = read(path, ReadOptions(), content)
    for node in result.walk():  # the reader names it after a tensor
        node.name = names.get(node.name, node.name)
    return replace(result, metadata=graph.metadata)


def _lowered(graph: Graph) -> tflite.Lowered:
    lowered = tflite.lower({DEFAULT_SIGNATURE: _prepared(graph, is_from_tflite=False)})
    lowered.check_forms(DEFAULT_SIGNATURE, graph)
    return lowered


def _with_channels_last(graph: Graph) -> Graph:
    return with_ends_transposed(graph, *channels_last_orders(graph))


def _prepared(graph: Graph, is_from_tflite: bool) -> Graph:
    """The passes would mix the parts of the integer operators that the writer must find again."""
    graph = with_kernels(expand_block_weights(graph))
    if is_from_tflite or any(map(_is_fixed_point, graph.walk())):
        return graph
    return add_batch_axis(everywhere(pipeline.arrange)(graph))


def _is_fixed_point(node: Node) -> bool:
    is_product = isinstance(node.op, ops.Map) and node.op.function == "multiply_q31"
    return is_product or isinstance(node.op, ops.Table) or bool(getattr(node.op, "requantization", None))


@everywhere
def with_kernels(graph: Graph) -> Graph:
    """The convolutions that TFLite has no kernel for become others."""

    def transposed(b: Rewriter, node: Node, op: ops.ConvTranspose, *inputs: Value) -> Value | None:
        has_kernel = op.groups == 1 and len(op.strides) <= 2 and max(op.dilations, default=1) == 1
        return None if has_kernel else as_plain_convolutions(b, node, op, *inputs)

    def volume(b: Rewriter, node: Node, op: ops.Conv, x: Value, weights: Value, bias: Value) -> Value | None:
        has_kernel = len(op.strides) == 3 and op.groups == 1 and x.dtype == FLOAT32 and weights.data is not None
        return None if has_kernel else over_volumes(b, node, op, x, weights, bias)

    return rewrite(graph, [transposed, volume], MAX_ROUNDS)


def _warn_of_differences(lowered: tflite.Lowered) -> None:
    operators = lowered.operators
    if inexact := {x.node.name: x.inexact for x in operators if x.inexact}:
        name, why = next(iter(inexact.items()))
        message = (
            f"TFLite's codes may be a step or so from weebill's in {len(inexact)} of the nodes, such as {name!r}: {why}"
        )
        warnings.warn(message, stacklevel=4)
    in_floats = [x for x in operators if x.kind in LAYERS and x.output.dtype == FLOAT32]
    tables = [x for x in operators if x.kind == "GATHER" and isinstance(x.node.op, ops.Table)]
    if inexact and (left := in_floats + tables):
        warnings.warn(
            f"an NPU takes no float layer and no table, and the file has {len(left)}, such as "
            f"{left[0].node.name!r}. For an NPU, quantize the float model straight to a .tflite file",
            stacklevel=4,
        )
