"""Gives each state its memory, and finds those whose next value can be computed where the present one lies."""

from collections.abc import Sequence

from weebill.ir import ops
from weebill.ir.graph import Dim, Graph, Node, State, Value, dims
from weebill.ir.ops.movement import with_size
from weebill.passes.match import MAX_DEPTH, made_by
from weebill.program.lowering.placement import offers
from weebill.program.program import Program
from weebill.program.tables import Check, KeptSize, Place
from weebill.program.views import View, typical

FIRST_BYTES = 3 << 18  # of a cache. Pages are free until they are written, unless they fill a huge one
FIRST_CAPACITIES = 64, 1024  # the least and the most
MIN_SLIDING_BYTES = 1 << 16  # a smaller window is copied faster than the steps that read it are prepared again
SLIDING_ROOM = 256  # positions that a window moves on by before it is copied back


class StateViews:
    """Where each state is read and where its next value goes. It adds the sizes that the session keeps to `program`."""

    def __init__(self, graph: Graph, program: Program, may_slide: bool) -> None:
        self.currents: dict[Value, View] = {}
        self.targets: list[View] = []
        self.homes: dict[Value, View] = {}
        self._program = program
        self._names: dict[Dim, str] = {}
        lengths = {s.current.shape[s.axis]: (s.next.shape[s.axis], s.limit) for s in graph.states if s.axis is not None}
        scattered, extended = _scattered_in_place(graph), []
        for state in graph.states:
            current, target = (self._sliding_views(state) if may_slide else None) or self._views(state)
            self.currents[state.current] = current
            self.targets.append(target)
            extended.append(_leaves_in_place(state.next, target, state.current, current, list(lengths)))
            if extended[-1] or state in scattered:
                self.homes.setdefault(state.next, target)
        for length, (after, limit) in lengths.items():
            can_be_cut = len(lengths) == 1 and all(extended)
            program.kept_sizes.append(KeptSize(size=length, next=after, is_length=True, can_be_cut=can_be_cut))
            message = (
                f"the cache would pass its limit of {limit} positions: "
                "reset or truncate it, or compile with a larger --max-cache (max_cache=)"
            )
            program.state_checks.append(Check(left=limit, right=after, message=message))
        _hold_free_sizes(graph.states, program)

    def _views(self, state: State) -> tuple[View, View]:
        x, axis = state.current, state.axis
        if axis is None:
            view = View.of(state.initial, Place.STATE) if dims.is_static(x.shape) else _zeros(x, 0, x.shape[0])
            return view, view
        before, after = x.shape[axis], state.next.shape[axis]
        position_bytes = typical(dims.product(with_size(x.shape, axis, x.dtype.itemsize)), 1)
        first = min(max(FIRST_BYTES // max(position_bytes, 1), FIRST_CAPACITIES[0]), FIRST_CAPACITIES[1])
        whole = _zeros(x, axis, self._named(_doubled(first, dims.maximum(before, after), state.limit)))
        return whole.sliced(axis, 0, before), whole.sliced(axis, 0, after)

    def _sliding_views(self, state: State) -> tuple[View, View] | None:
        """A state that is extended and then loses its first positions is a window that moves on through its memory."""
        x, cut = state.current, made_by(state.next, ops.Slice)
        if not cut or cut.op.step != 1 or state.axis not in (None, cut.op.axis) or state.initial.any():
            return None
        axis, joined = cut.op.axis, cut.x.shape[cut.op.axis]
        if state.axis is None and typical(dims.product(x.shape)) * x.dtype.itemsize < MIN_SLIDING_BYTES:
            return None
        dropped = dims.symbol(f"all dropped by {cut.op.start}")
        whole = _zeros(x, axis, self._named(dims.ceil_divide(joined, SLIDING_ROOM) * SLIDING_ROOM + SLIDING_ROOM))
        whole.buffer.origin = dropped // SLIDING_ROOM * SLIDING_ROOM * whole.strides[axis] * x.dtype.itemsize
        current, home = (whole.sliced(axis, dropped % SLIDING_ROOM, size) for size in (x.shape[axis], joined))
        if dims.counts([joined, cut.op.start]) or cut.x in self.homes or not _leaves_in_place(cut.x, home, x, current):
            return None
        self.homes[cut.x] = home
        if all(kept.size != dropped for kept in self._program.kept_sizes):
            self._program.kept_sizes.append(KeptSize(size=dropped, next=dropped + cut.op.start))
        return current, home.sliced(axis, cut.op.start, cut.op.count)

    def _named(self, capacity: Dim) -> Dim:
        """A symbol for it, which keeps the formulas of strides short."""
        name = self._names.setdefault(capacity, f"capacity {len(self._names)}")
        self._program.capacities[name] = capacity
        return dims.symbol(name)


def _doubled(first: int, needed: Dim, limit: int) -> Dim:
    """A capacity that doubles, so that moving to more memory costs a constant time for each position."""
    capacity: Dim = min(first, limit)
    reached = first
    while reached < limit:
        capacity += min(reached, limit - reached) * dims.minimum(dims.maximum(needed - 1, 0) // reached, 1)
        reached *= 2
    return capacity


def _zeros(x: Value, axis: int, capacity: Dim) -> View:
    """Memory for a state, with room on one axis."""
    view = View.new(x.dtype, with_size(x.shape, axis, capacity), Place.STATE)
    view.buffer.rows = dims.maximum(dims.product(x.shape[:axis]), 1)
    return view


def _hold_free_sizes(states: list[State], program: Program) -> None:
    """A state's batch comes from an input, and must then stay as it is."""
    held: dict[Dim, str] = {}
    for state in states:
        for axis, size in enumerate(state.current.shape):
            if isinstance(size, dims.Expr) and axis != state.axis:
                held.setdefault(size, f"axis {axis} of state '{state.current.name}'")
    for size, where in held.items():
        before = dims.symbol(f"held {size}")
        program.kept_sizes.append(KeptSize(size=before, next=size))
        message = f"these inputs would change the size of {where}: reset the session first"
        program.state_checks.append(Check(left=before * (before - size), right=0, equal=True, message=message))


def _leaves_in_place(
    y: Value, home: View, x: Value, held: View, lengths: Sequence[Dim] = (), depth: int = MAX_DEPTH
) -> bool:
    """Whether computing `y` in `home` puts `x` just where it is held. Then a run that fails has lost nothing."""
    node = y.producer
    if y is x or not node or not depth:
        return y is x and home.broadcast(held.shape) == held
    if not isinstance(node.op, ops.If):
        parts = offers(node, home)
        return any(view and _leaves_in_place(part, view, x, held, lengths, depth - 1) for part, view in parts)
    if node.inputs.count(x) != 1:
        return False
    at, index = node.inputs.index(x) - 1, node.outputs.index(y)
    then, otherwise = (
        _leaves_in_place(graph.results[index], home, graph.inputs[at], held, lengths, depth - 1)
        for graph in node.op.subgraphs
    )
    is_filled_once = _is_first_run(node.inputs[0], lengths) and not node.op.then.readers()[node.op.then.inputs[at]]
    return otherwise and (then or is_filled_once)


def _is_first_run(condition: Value, lengths: Sequence[Dim]) -> bool:
    """Whether it holds just while a cache is empty."""
    known = None if condition.symbolic is None else condition.symbolic.item()
    if known is None:
        return False
    return any([dims.substitute(known, {str(size): at}) for at in (0, size + 1)] == [1, 0] for size in lengths)


def _scattered_in_place(graph: Graph) -> list[State]:
    """The states that a Scatter updates, where nothing else reads the old value, and no run can fail afterwards."""
    readers = graph.readers() if graph.states else {}
    candidates: dict[Node, State] = {}
    for state in graph.states:
        if scatter := made_by(_unshaped(state.next), ops.Scatter):
            x = scatter.x
            while len(readers[x]) == 1 and (reshape := made_by(x, ops.Reshape)):
                x = reshape.x
            if x is state.current and len(readers[x]) == 1:
                candidates[scatter.node] = state
    found: list[State] = []
    risks: set[object] = set()
    for node in reversed(graph.nodes if candidates else []):
        risks.update(_risks(node))
        if node in candidates and risks <= _risks(node):  # its own indices are checked before it writes
            found.append(candidates[node])
    return found


def _unshaped(x: Value) -> Value:
    while reshape := made_by(x, ops.Reshape):
        x = reshape.x
    return x


def _risks(node: Node) -> set[object]:
    """What the data could make it fail on. Operators that use the same indices on equal axes fail together."""
    op = node.op
    if isinstance(op, ops.Gather | ops.Scatter):
        size = node.inputs[0].shape[op.axis if isinstance(op, ops.Gather) else 0]
        return set() if node.inputs[1].data is not None and isinstance(size, int) else {(node.inputs[1], size)}
    is_lookup = isinstance(op, ops.BlockWeights) and not isinstance(op, ops.BlockDense)
    may_fail = (
        is_lookup or op.subgraphs or isinstance(op, ops.Opaque) or any(dims.counts(y.shape) for y in node.outputs)
    )
    return {node} if may_fail else set()
