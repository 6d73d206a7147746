"""`state=` and `last=`: ties inputs to outputs, so that the session keeps them, and cuts outputs to one position."""

from collections.abc import Callable, Mapping
from dataclasses import replace

from weebill.compiler import merged_decoder
from weebill.compiler.state_pairs import could_pair, find_pairs
from weebill.formats.importer import ReadOptions, check_names, zeros_for
from weebill.ir.graph import Condition, Dim, Graph, State, Value, dims
from weebill.ir.ops import Cast, Dequantize, Quantize
from weebill.ir.ops.dtypes import FLOAT16, FLOAT32
from weebill.passes.match import made_by
from weebill.passes.one_position import keep_last_position
from weebill.passes.rewrite import Rewriter
from weebill.support.errors import Error, names_flag, shape_flags
from weebill.support.limits import DEFAULT_MAX_CACHE

Reader = Callable[[ReadOptions], Graph]
Pairs = Mapping[str, str]


def read_with_state(read: Reader, options: ReadOptions, aliases: Mapping[str, str]) -> Graph:
    """`read` knows nothing of these options."""
    plain = replace(options, state=None, max_cache=None, last=())

    def read_last(chosen: ReadOptions) -> Graph:
        graph = read(chosen)
        check_names("output", options.last, graph.outputs)
        return keep_last_position(graph, options.last)

    graph = _read_tied(read_last, plain, options, aliases) if options.state else read_last(plain)
    if options.max_cache is None:
        return graph
    if all(state.axis is None for state in graph.states):
        raise Error('max_cache is for a cache that grows, and the model keeps none: see --state (state="auto")')
    return replace(graph, states=[replace(state, limit=options.max_cache) for state in graph.states])


def _read_tied(read: Reader, plain: ReadOptions, options: ReadOptions, aliases: Mapping[str, str]) -> Graph:
    plain = replace(plain, outputs=())
    graph = read(plain)
    if inner := [name for name in options.outputs if name not in graph.outputs]:
        plain = replace(plain, outputs=[*graph.outputs, *inner])
        graph = read(plain)
    pairs = find_pairs(graph, aliases) if options.state == "auto" else dict(options.state)
    _check_names(graph, pairs)
    for name in (name for name in options.last if name in pairs.values()):
        raise Error(f"output {name!r} is state, which must stay whole: leave it out of --last (last=)")
    wanted = options.outputs or [name for name in graph.outputs if name not in pairs.values()]
    if not wanted:
        again = names_flag("--outputs", list(pairs.values())[:1])
        raise Error(f"every output is state, so none is left: to get one as well, add {again} (outputs=)")
    if merged_decoder.is_merged(graph):
        read = merged_decoder.reader(read, pairs, wanted)
        del graph  # its weights are as large as those of the two readings together
        graph = read(plain)
    for name, x, y in _ends(graph, pairs):
        if not could_pair(x, y):
            raise Error(f"output {pairs[name]!r}, {y.dtype}{list(y.shape)}, cannot be the next value of input {x}")
    if sizes := _equal_sizes(graph, pairs):
        shapes = {x.name: _renamed(x, sizes) for x in graph.inputs if all(map(_is_plain, x.shape))}
        del graph
        graph = read(replace(plain, shapes={**plain.shapes, **shapes}))
    return _tie(graph, pairs, list(wanted))


def _check_names(graph: Graph, pairs: Pairs) -> None:
    check_names("input", pairs, [x.name for x in graph.inputs])
    check_names("output", pairs.values(), graph.outputs)


def _ends(graph: Graph, pairs: Pairs) -> list[tuple[str, Value, Value]]:
    return [(x.name, x, graph.outputs[pairs[x.name]]) for x in graph.inputs if x.name in pairs]


def _is_plain(size: Dim) -> bool:
    """A number or a symbol, and no formula."""
    return isinstance(size, int) or [atom.text for atom in dims.symbols(size)] == [str(size)]


def _renamed(x: Value, sizes: Mapping[str, Dim]) -> list[int | str]:
    shape = (dims.substitute(size, sizes) for size in x.shape)
    return [size if isinstance(size, int) else str(size) for size in shape]


def _given_sizes(graph: Graph, pairs: Pairs) -> list[Dim]:
    """The free sizes of the inputs that stay."""
    sizes = (size for x in graph.inputs if x.name not in pairs for size in x.shape)
    return list(dict.fromkeys(size for size in sizes if isinstance(size, dims.Expr)))


def _is_extended(before: Dim, after: Dim) -> bool:
    return after != before and dims.symbols(before).isdisjoint(dims.symbols(after - before))


def _equal_sizes(graph: Graph, pairs: Pairs) -> dict[str, Dim]:
    """Exporters often give each state's batch or length a name of its own. This finds what each really is."""
    given = _given_sizes(graph, pairs)
    ends = {a: b for _, x, y in _ends(graph, pairs) for a, b in zip(x.shape, y.shape, strict=True)}
    own = {a: b for a, b in ends.items() if isinstance(a, dims.Expr) and a not in given and _is_plain(a)}
    found: dict[str, Dim] = {}
    waiting = [before for before, after in own.items() if not _is_extended(before, after)]
    for _ in waiting:  # one may be tied only to another
        known = len(found)
        for before in waiting:
            after = dims.substitute(own[before], found)
            candidates = [after] if isinstance(after, int) else [*given, 1]
            fitting = (size for size in candidates if _settles(graph.conditions, found, before, size))
            if str(before) not in found and (size := next(fitting, None)) is not None:
                found[str(before)] = size
        if len(found) == known:
            break
    # Lengths all start at 0, so those that change by the same rule stay equal.
    by_rule: dict[Dim, Dim] = {}
    for before, after in own.items():
        if str(before) not in found and after != before:
            first = by_rule.setdefault(dims.substitute(after, found | {str(before): dims.symbol("#")}), before)
            found |= {} if first == before else {str(before): first}
    return found


def _settles(conditions: list[Condition], found: Mapping[str, Dim], symbol: Dim, size: Dim) -> bool:
    """Whether the model asks somewhere that the symbol has this size."""
    for rule in conditions:
        if rule.equal and dims.symbols(symbol) <= dims.symbols(rule.left - rule.right):
            left, right = (dims.substitute(side, found) for side in rule.broadcasts or (rule.left, rule.right))
            if left != right and dims.substitute(left - right, {str(symbol): size}) == 0:
                return True
    return False


def _tie(graph: Graph, pairs: Pairs, outputs: list[str]) -> Graph:
    b = Rewriter(graph)
    given = set().union(*map(dims.symbols, _given_sizes(graph, pairs)))
    states = [_state(b, x, y, given) for _, x, y in _ends(graph, pairs)]
    currents = {state.current for state in states}
    tied = replace(
        graph,
        inputs=[x for x in graph.inputs if x.name not in pairs],
        nodes=[*graph.nodes, *b.graph.nodes],
        outputs={name: graph.outputs[name] for name in outputs},
        states=[*graph.states, *states],
        conditions=list(b.check.undecided.values()),
    )
    tied = _in_working_precision(tied, currents)
    tied.remove_dead_nodes()
    return tied


def _state(b: Rewriter, x: Value, y: Value, given: set[dims.Atom]) -> State:
    b.source = x.name
    growing = []
    for axis, (before, after) in enumerate(zip(x.shape, y.shape, strict=True)):
        is_own = not dims.symbols(before) <= given
        if isinstance(before, dims.Expr) and after != before and (is_own or _is_extended(before, after)):
            growing.append(axis)
        elif is_own:
            raise _needs_shape(x, f"nothing decides the size of axis {axis}")
        elif dims.bounds(before - after)[0] <= 0 <= dims.bounds(before - after)[1]:
            b.check.same(before, after)
        else:
            raise Error(f"axis {axis} of state {x.name!r} is fixed at {before}, but a run makes it {after}")
    if len(growing) > 1 or any(not _is_plain(x.shape[axis]) for axis in growing):
        raise _needs_shape(x, "only one axis can grow, and its size must have a name of its own")
    if dims.counts(y.shape):
        raise Error(f"the data decides the next size of state {x.name!r}: pass it as an input and an output instead")
    zero = x.quantization.zero if x.quantization else 0
    if zero and not growing and not dims.is_static(x.shape):
        raise _needs_shape(x, "free sizes need a zero point of 0")
    initial = zeros_for(x)
    initial[...] = zero
    return State(x, _on_scale_of(b, x, y), initial, *([growing[0], DEFAULT_MAX_CACHE] if growing else []))


def _needs_shape(x: Value, cause: str) -> Error:
    return Error(f"state {x}: {cause}. Give its shape, as in {shape_flags({x.name: x.shape}, 1)} (shapes=)")


def _on_scale_of(b: Rewriter, x: Value, y: Value) -> Value:
    if not x.quantization or not y.quantization or x.quantization == y.quantization:
        return y
    old, new = ((b.constant(q.scale, FLOAT32), b.constant(q.zero, x.dtype)) for q in (y.quantization, x.quantization))
    return b.elementwise(Quantize(), b.elementwise(Dequantize(), y, *old), *new)


def _in_working_precision(graph: Graph, tied: set[Value]) -> Graph:
    """A float16 model computes in float32. So does its state, or each run would convert all of it twice."""
    b, states = Rewriter(graph), []
    new: dict[Value, Value] = {}
    for state in graph.states:
        x, narrowing = state.current, made_by(state.next, Cast)
        casts = [node for node in b.readers[x] if node and isinstance(node.op, Cast) and node.output.dtype == FLOAT32]
        is_wrapped = narrowing and narrowing.x.dtype == FLOAT32 and casts == b.readers[x]
        if narrowing and is_wrapped and x in tied and x.dtype == FLOAT16:
            wide = Value(x.name, FLOAT32, x.shape)
            new.update((cast.output, wide) for cast in casts)
            state = replace(state, current=wide, next=narrowing.x, initial=state.initial.astype(FLOAT32))
        states.append(state)
    if not new:
        return graph
    for node in graph.nodes:
        if new.keys().isdisjoint(node.outputs):
            b.keep_mapped(node, new)
    b.old = replace(graph, states=states)
    return b.result(lambda value: new.get(value, value))
