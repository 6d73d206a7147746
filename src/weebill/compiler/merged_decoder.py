"""Optimum's merged decoders hold two networks: one for the first run, and one for those that have a cache.

With state, the cache's length chooses between them, in place of the input `use_cache_branch`. What only the first
computes, such as the keys and values of cross-attention, stays where it is in the others.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace

from weebill.formats.importer import ReadOptions
from weebill.ir.graph import Dim, Graph, Value, dims
from weebill.ir.ops import If, Pad
from weebill.ir.ops.builder import Builder
from weebill.passes.rewrite import Rewriter
from weebill.passes.shape_inference import with_sizes
from weebill.support.errors import Error

SWITCH = "use_cache_branch"

Reader = Callable[[ReadOptions], Graph]


def is_merged(graph: Graph) -> bool:
    return any(x.name == SWITCH for x in graph.inputs)


def reader(read: Reader, pairs: Mapping[str, str], outputs: Sequence[str]) -> Reader:
    """It gives the model without its switch, with these outputs, and with the state still among its ends."""

    def read_joined(options: ReadOptions) -> Graph:
        first, later = (read(replace(options, constants={**options.constants, SWITCH: [on]})) for on in (False, True))
        for graph in (first, later):
            graph.outputs = {name: graph.outputs[name] for name in (*outputs, *pairs.values())}
            graph.remove_dead_nodes()
        return _joined(first, later, pairs)

    return read_joined


def _joined(first: Graph, later: Graph, pairs: Mapping[str, str]) -> Graph:
    growing: dict[str, int] = {}
    length: Dim = 0
    for x in later.inputs:
        if x.name in pairs and later.outputs[pairs[x.name]].data is not None:  # a placeholder
            later.outputs[pairs[x.name]] = x
        elif x.name in pairs:
            added = [after - before for before, after in zip(x.shape, later.outputs[pairs[x.name]].shape, strict=False)]
            for axis in (axis for axis, size in enumerate(added) if size != 0 and dims.bounds(size)[0] >= 0):
                growing[x.name], length = axis, x.shape[axis]
    if not isinstance(length, dims.Expr):
        raise Error(f"no state grows, so none can decide {SWITCH!r}: freeze it, as in --constant {SWITCH}=[true]")

    first = with_sizes(first, {size: dims.maximum(dims.symbol(size) - length, 0) for size in _totals(first, pairs)})
    inner = Rewriter(first)
    for x in (x for x in first.inputs if x.name in growing):  # the past is empty then, but has a place in the shape
        inner.source = pairs[x.name]
        first.outputs[pairs[x.name]] = inner.concat([x, first.outputs[pairs[x.name]]], growing[x.name])
    for name in (name for name in first.outputs if name not in pairs.values()):  # such as attention's weights
        y, inner.source = first.outputs[name], name
        sizes = zip(y.shape, later.outputs[name].shape, strict=True)
        pads = tuple((0, length if _counts_past(after, before, length) else 0) for before, after in sizes)
        if any(after != 0 for _, after in pads):
            first.outputs[name] = inner.add(Pad(pads), y, inner.constant(0, y.dtype))
    first.nodes += inner.graph.nodes

    b = Builder()
    b.source = SWITCH
    b.check.undecided = Rewriter(later).check.undecided | inner.check.undecided
    arguments = [b.input(x.name, x.dtype, x.shape) for x in later.inputs]
    for index, x in enumerate(list(first.inputs)):
        whole = part = arguments[index]
        whole.quantization = x.quantization
        for axis, size in enumerate(x.shape):
            part = b.slice(part, axis, 0, size)
        if part is not whole:
            arguments.append(part)
            first.inputs[index] = Value(x.name, *whole.type)
            first.inputs.append(x)
            later.inputs.append(Value(x.name, *x.type))
    branches = [replace(graph, metadata={}) for graph in (first, later)]
    results = b.add_many(If(*branches), b.map("equal", b.size(length), 0), *arguments)
    return replace(b.finish(dict(zip(later.outputs, results, strict=True))), metadata=later.metadata)


def _counts_past(later: Dim, first: Dim, length: Dim) -> bool:
    """By a trial, because the two networks may spell one size differently."""
    ones = {atom.text: 1 for atom in dims.symbols(later) | dims.symbols(first) | dims.symbols(length)}
    return dims.substitute(later - first, ones) == 1


def _totals(first: Graph, pairs: Mapping[str, str]) -> set[str]:
    """The sizes that count the past too, as an attention mask's does.

    Sizes are checked in each run for both networks, so the first must not see these grow.
    """
    state = [first.outputs[name] for name in pairs.values()] + [x for x in first.inputs if x.name in pairs]
    given, own = (
        {atom.text for x in xs for size in x.shape for atom in dims.symbols(size)} for xs in (first.inputs, state)
    )
    return given - own
