"""Decides how each tensor is held: in 8, 16 or 32 bits, and on which scale."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from enum import Enum, auto

import numpy as np

from weebill.ir import ops
from weebill.ir.graph import Graph, Node, Value
from weebill.ir.ops.dtypes import FLOAT32, INT16, INT32
from weebill.passes.match import op_of
from weebill.quantizer import ranges
from weebill.quantizer.ranges import Format
from weebill.quantizer.recurrent.calibration import Observations
from weebill.quantizer.recurrent.curves import SATURATING
from weebill.quantizer.recurrent.fixed_point import NARROW, WIDE, exponent_for
from weebill.quantizer.recurrent.loops import graphs_within, trips_of
from weebill.quantizer.recurrent.structure import LINEAR, function_of, is_square, moved_inputs
from weebill.quantizer.structure import is_layer, operands

# How many times its calibrated range a tensor can hold. An LSTM's cell may count on for as long as a stream lasts.
HEADROOM, WIDE_HEADROOM, ACCUMULATOR_HEADROOM = 4, 16, 1024
AMPLE_REACH = 4096  # for an accumulator, which beyond that keeps its bits for small values
# The coarsest steps in int16: of a sum before a gate, which may be huge and yet matters most near 0, and of any tensor
# beside its usual size.
MAX_GATE_STEP, MAX_RELATIVE_STEP = 2.0**-8, 2.0**-8

Group = Value  # one of the tensors that share a format, which stands for them all
Pairs = Sequence[tuple[Value, Value]]


class Groups:
    """Tensors share a format if one only rearranges others, or if they are the ends of a state or of a carried value.

    `pairs` are the inputs and outputs that the caller may feed back.
    """

    def __init__(self, graph: Graph, pairs: Pairs) -> None:
        self.graph, self.paired = graph, {x for pair in pairs for x in pair}
        graphs = list(graphs_within(graph))
        self.nodes = [node for own in graphs for node in own.nodes]
        self.readers = {x: readers for own in graphs for x, readers in own.readers().items()}
        self.members: dict[Group, list[Value]] = {x: [x] for x in self.readers if _is_computed(x)}
        self._groups = {x: x for x in self.members}
        recurring = [*pairs, *((state.current, state.next) for state in graph.states)]
        in_loops = [x for own in graphs[1:] for x in own.readers()]
        for node in self.nodes:
            self._join((node.output, x) for x in moved_inputs(node))
            if trips_of(node):
                op = op_of(node, ops.Loop)
                carried = op.body.inputs[1 : 1 + op.carried]
                self._join(zip(node.inputs[2:], op.body.inputs[1:], strict=True))
                self._join(zip(carried, node.outputs, strict=False))
                recurring += zip(carried, op.body.results[1:], strict=False)
                in_loops += node.outputs
        self._join(recurring)
        self.accumulators = self._accumulators(self.of_all(x for x, _ in recurring))
        self.magnified = self._magnified()
        gate_inputs = self.of_all(node.inputs[0] for node in self.nodes if function_of(node) in SATURATING)
        self.gate_sums = self._behind(gate_inputs, lambda node: function_of(node) in ("add", "sub", "mul"))
        self.wide = self.accumulators | self.magnified
        inputs = (node.inputs[0] for node in self.nodes if is_layer(node))
        self.suit_bytes = self.of_all([*graph.inputs, *graph.outputs.values(), *inputs]) - self.wide
        self.suit_bytes -= self.of_all(in_loops)

    def of(self, x: Value) -> Group:
        self.members.setdefault(self._groups.setdefault(x, x), [x])
        return self._groups[x]

    def of_all(self, values: Iterable[Value]) -> set[Group]:
        return {self.of(x) for x in values if _is_computed(x)}

    def _join(self, pairs: Iterable[tuple[Value, Value]]) -> None:
        for pair in pairs:
            if all(map(_is_computed, pair)) and self.of(pair[0]) is not self.of(pair[1]):
                kept, joining = sorted(map(self.of, pair), key=lambda group: -len(self.members[group]))
                self._groups.update(dict.fromkeys(self.members[joining], kept))
                self.members[kept] += self.members.pop(joining)

    def _accumulators(self, recurring: set[Group]) -> set[Group]:
        """Those on a circle of plain arithmetic, as an LSTM's cell and a GRU's state are: their roundings add up."""
        after, before = defaultdict[Group, set[Group]](set), defaultdict[Group, set[Group]](set)
        for node in (node for node in self.nodes if function_of(node) in LINEAR and not moved_inputs(node)):
            for x in self.of_all(node.inputs) if node.output.dtype == FLOAT32 else ():
                after[x].add(self.of(node.output))
                before[self.of(node.output)].add(x)
        circles = (_closure(after[x], after.__getitem__) & _closure(before[x], before.__getitem__) for x in recurring)
        return set().union(*circles)

    def _magnified(self) -> set[Group]:
        """Those whose small values matter as much as the large, because a root, a logarithm or a division follows."""
        found = []
        for node in self.nodes:
            function = function_of(node)
            if function in ("sqrt", "log", "pow", "div"):
                found.append(node.inputs[function == "div"])
            if function == "pow" or (function == "div" and node.inputs[0].data is not None):
                found.append(node.output)
            if is_layer(node) and is_square(node.inputs[0]):  # energies span twice the octaves of what they measure
                found.append(node.inputs[0])
        return self._behind(self.of_all(found), _passes_small_values)

    def _behind(self, start: set[Group], passes: Callable[[Node], bool]) -> set[Group]:
        def sources(group: Group) -> set[Group]:
            nodes = filter(None, (x.producer for x in self.members[group]))
            return self.of_all(x for node in nodes if passes(node) for x in node.inputs)

        return _closure(start, sources)


def _is_computed(x: Value) -> bool:
    return x.dtype == FLOAT32 and x.data is None


def _passes_small_values(node: Node) -> bool:
    function = function_of(node)
    return function in ("add", "max", "min", "sum", "mean") or (function == "mul" and len(operands(node)) == 1)


def _closure(start: set[Group], neighbours: Callable[[Group], set[Group]]) -> set[Group]:
    found, pending = set(start), list(start)
    while pending:
        pending += (new := neighbours(pending.pop()) - found)
        found |= new
    return found


class Width(Enum):
    BYTES = auto()  # for the model's ends and the inputs of its layers, outside loops
    HALFWORDS = auto()
    WORDS = auto()  # for any tensor whose peaks are far above its usual size


class Formats:
    """At every width, 32 bits hold accumulators, what is magnified, and large sums before gates."""

    def __init__(self, groups: Groups, observations: Observations, width: Width) -> None:
        self.groups, self.observations, self._width = groups, observations, width
        self._formats: dict[Group, Format] = {}
        self._ends = groups.of_all([*groups.graph.inputs, *groups.graph.outputs.values()])
        self._fractions: set[Value] = set()  # which never pass 1, and may well come near it on other data
        for node in groups.nodes:
            sources = moved_inputs(node) or node.inputs * (function_of(node) == "mul")
            is_share = function_of(node) == "div" and function_of(node.inputs[0].producer) == "exp"
            total = node.inputs[1].producer if is_share else None
            is_share = total is not None and function_of(total) == "sum" and total.inputs == node.inputs[:1]
            if function_of(node) in SATURATING or is_share or (sources and self._fractions.issuperset(sources)):
                self._fractions.add(node.output)
        computed = groups.of_all(y for node in groups.nodes if not moved_inputs(node) for y in node.outputs)
        self.wide = groups.wide | {group for group in computed if self._is_coarse(group)}
        self._bytes = groups.suit_bytes - self.wide if width == Width.BYTES else set()

    def needs_both_halves(self, x: Value) -> bool:
        """Whether a layer must read more of it than int16 holds."""
        return self.is_wide(x) and (is_square(x) or self._hides_usual_values([x], self.narrow_reach(x)))

    def _is_coarse(self, group: Group) -> bool:
        members = self.groups.members[group]
        reach = self._reach(members, group, is_wide=False)
        is_coarse_sum = group in self.groups.gate_sums and float(power_of_two_format(reach).scale) > MAX_GATE_STEP
        return is_coarse_sum or self._hides_usual_values(members, reach)

    def _hides_usual_values(self, values: Sequence[Value], reach: float) -> bool:
        usual = min(map(self.observations.usual_size, values))
        return self._width == Width.WORDS and bool(power_of_two_format(reach).scale > MAX_RELATIVE_STEP * usual)

    def is_wide(self, x: Value) -> bool:
        return self.groups.of(x) in self.wide

    def reach(self, x: Value) -> float:
        """What a tensor must be able to hold, if it has a scale of its own."""
        group = self.groups.of(x)
        values = [x] if x in self.observations.ends else self.groups.members[group]
        return self._reach(values, group, self.is_wide(x))

    def narrow_reach(self, x: Value) -> float:
        return self._reach([x], self.groups.of(x), is_wide=False)

    def of(self, x: Value) -> Format:
        if (group := self.groups.of(x)) not in self._formats:
            members, is_wide = self.groups.members[group], self.is_wide(x)
            if group in self._bytes:
                self._formats[group] = self._byte_format(members)
            else:
                self._formats[group] = power_of_two_format(self._reach(members, group, is_wide), is_wide)
        return self._formats[group]

    def of_end(self, x: Value) -> Format:
        """Of an input or an output, which never has 32 bits."""
        if not self.is_wide(x):
            return self.of(x)
        group = self.groups.of(x)
        return power_of_two_format(
            self._reach(self.groups.members[group] if x in self.groups.paired else [x], group, False)
        )

    def _reach(self, values: Sequence[Value], group: Group, is_wide: bool) -> float:
        if self._fractions.issuperset(values):
            return 1
        seen = self.observations.reach(*values) or 1
        if not is_wide:
            return seen * (ranges.HEADROOM if group in self._ends else HEADROOM)
        if group in self.groups.accumulators:
            return max(seen * WIDE_HEADROOM, min(seen * ACCUMULATOR_HEADROOM, AMPLE_REACH))
        return seen * WIDE_HEADROOM

    def _byte_format(self, members: Sequence[Value]) -> Format:
        histograms = [self.observations.histograms[x] for x in members if x in self.observations.ends]
        if not histograms:  # an input that nothing reads
            return ranges.PROBABILITIES
        if self._fractions.issuperset(members) and all(histogram.low >= 0 for histogram in histograms):
            return ranges.PROBABILITIES
        graph = self.groups.graph
        if graph.states and any(y in members for y in graph.outputs.values()):
            # State changes slowly, so even many steps show only a few of its values.
            ends = np.array([(histogram.low, histogram.high) for histogram in histograms])
            return ranges.constant_format(ranges.HEADROOM * ends, is_wide=False)
        return ranges.byte_format(histograms).signed


def power_of_two_format(reach: float, is_wide: bool = False) -> Format:
    return Format(np.float32(2.0 ** exponent_for(reach, WIDE if is_wide else NARROW)), 0, INT32 if is_wide else INT16)
