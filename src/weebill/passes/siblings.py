"""Horizontal fusion: convolutions of one input merge, where they can share work."""

from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Sequence
from dataclasses import replace

from weebill.ir.graph import Dim, Graph, Node, Shape, Value, dims
from weebill.ir.ops import BlockDense, Concat, Conv, Elementwise
from weebill.ir.ops.dtypes import FLOAT32
from weebill.passes.match import is_unary, op_of, signature
from weebill.passes.rewrite import Rewriter, rewrite

PANEL = 16  # the output channels that a kernel computes together


def merge_sibling_convolutions(graph: Graph) -> Graph:
    """3x3 convolutions then share Winograd's transform of their input."""
    return _merge(graph, _shares_transform)


def merge_narrow_heads(graph: Graph) -> Graph:
    """A detector's heads of a few outputs each then share the lanes of one panel."""
    return _merge(graph, _is_narrow)


def merge_block_projections(graph: Graph) -> Graph:
    """Those for the queries, keys and values then share the rounding of their input to int8."""
    readers = graph.readers()
    families: defaultdict[Hashable, list[list[Node]]] = defaultdict(list)
    for node in graph.nodes:
        if not isinstance(node.op, BlockDense) or not node.op.quantizes_input:
            continue
        if all(reader and not _wants_epilogue(reader, [node]) for reader in readers[node.output]):
            constants = [x if _is_for_all_rows(x, node) else (x.dtype, x.shape[1:]) for x in node.inputs[1:]]
            families[signature((node.op, node.inputs[0], constants))].append([node])
    return _merge_families(graph, families.values())


def _is_for_all_rows(constant: Value, node: Node) -> bool:
    return constant.shape[0] != node.output.shape[-1]


def _merge(graph: Graph, gains: Callable[[Conv, Shape], bool]) -> Graph:
    readers = graph.readers()
    families: defaultdict[Hashable, list[list[Node]]] = defaultdict(list)
    for node in graph.nodes:
        if not _is_known_convolution(node, 1) or not gains(op_of(node, Conv), node.inputs[1].shape):
            continue
        chain = _with_depthwise(node, readers) or _with_activation(node, readers)
        # A slice could neither take a residual in its epilogue, nor be written in place.
        if all(reader and not _wants_epilogue(reader, chain) for reader in readers[chain[-1].output]):
            families[signature((node.inputs[0], list(map(_form, chain))))].append(chain)
    return _merge_families(graph, families.values())


def _merge_families(graph: Graph, families: Iterable[list[list[Node]]]) -> Graph:
    family_of = {chain[-1]: family for family in families if len(family) > 1 for chain in family}
    slices: dict[Node, Value] = {}

    def merge(b: Rewriter, node: Node, op: Conv | BlockDense | Elementwise, *inputs: Value) -> Value | None:
        if node in family_of and node not in slices:
            slices.update(_merged(b, family_of[node]))
        return slices.get(node)

    return rewrite(graph, [merge]) if family_of else graph


def _is_known_convolution(node: Node, groups: Dim) -> bool:
    if not isinstance(node.op, Conv) or node.op.groups != groups:
        return False
    _, weights, bias = node.inputs
    return weights.data is not None and bias.data is not None and weights.dtype == FLOAT32


def _shares_transform(op: Conv, weights: Shape) -> bool:
    return weights[1:-1] == (3, 3) and {*op.strides, *op.dilations} == {1} and weights[0] % PANEL == 0


def _is_narrow(op: Conv, weights: Shape) -> bool:
    """With little depth, the strided results would cost more than the lanes save."""
    return dims.as_int(weights[0]) < PANEL <= dims.as_int(dims.product(weights[1:]))


def _with_depthwise(conv: Node, readers: defaultdict[Value, list[Node | None]]) -> list[Node]:
    """A narrow head with the depthwise convolution that ends it, which is as short of channels. Else nothing."""
    (reader, *others), channels = readers[conv.output], dims.as_int(conv.output.shape[-1])
    if others or not reader or channels >= PANEL or not _is_known_convolution(reader, channels):
        return []
    return [conv, reader] if reader.output.shape[-1] == channels else []


def _wants_epilogue(reader: Node, chain: list[Node]) -> bool:
    """An activation after a head's depthwise convolution does not: it is cheap by itself."""
    ends_in_depthwise = len(chain) > 1 and isinstance(chain[-1].op, Conv)
    return isinstance(reader.op, Elementwise | Concat) and not (ends_in_depthwise and is_unary(reader))


def _form(step: Node) -> tuple[object, ...]:
    """What must be the same for steps to merge."""
    if isinstance(step.op, Conv):
        return replace(step.op, groups=1), step.inputs[1].shape[1:]
    return step.op, step.inputs[1:]


def _with_activation(conv: Node, readers: defaultdict[Value, list[Node | None]]) -> list[Node]:
    chain = [conv]
    while len(following := readers[chain[-1].output]) == 1 and following[0] and is_unary(following[0]):
        chain.append(following[0])
    return chain


def _joined_constants(b: Rewriter, convs: Sequence[Node]) -> list[Value]:
    by_input = zip(*(conv.inputs[1:] for conv in convs), strict=True)
    return [parts[0] if _is_for_all_rows(parts[0], convs[0]) else b.concat(parts, 0) for parts in by_input]


def _merged(b: Rewriter, family: list[list[Node]]) -> dict[Node, Value]:
    """The slice of the merged result that stands for the last node of each chain."""
    convs, *steps = zip(*family, strict=True)
    y = b.redo(convs[0], convs[0].op, b.new(convs[0].inputs[0]), *_joined_constants(b, convs), absorbing=convs)
    for step in steps:
        if isinstance(op := step[0].op, Conv):
            depthwise = replace(op, groups=dims.as_int(y.shape[-1]))
            y = b.redo(step[0], depthwise, y, *_joined_constants(b, step), absorbing=step)
        else:
            y = b.redo(step[0], op, y, *step[0].inputs[1:], absorbing=step)
    slices: dict[Node, Value] = {}
    start: Dim = 0
    for *_, last in family:
        b.source, count = last.name, last.output.shape[-1]
        slices[last], start = b.slice(y, -1, start, count), start + count
        slices[last].name = last.output.name
    return slices
