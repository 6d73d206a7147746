"""From a .tflite source, an operator that the reader took apart is written as it was, such as an integer LSTM."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace

from weebill.backends.tflite.emitter import REFUSED, Emitter
from weebill.backends.tflite.packing import is_builtin
from weebill.backends.tflite.reading_back import matched, read_back
from weebill.backends.tflite.tensors import label_of
from weebill.formats.tflite.file import Operator, Subgraph
from weebill.formats.tflite.tensors import TfliteTensor
from weebill.ir.graph import Graph, Node, State, Value, dims

_TIED_TO_THEIR_FILE = ("IF", "WHILE", "STABLEHLO_COMPOSITE", "VAR_HANDLE", "READ_VARIABLE")


class Originals:
    """A node has the name of its operator's first output."""

    def __init__(self, graph: Graph, source: Subgraph | None) -> None:
        self._makers = {y: operator for operator in source.operators for y in operator.outputs} if source else {}
        self._operators = {y.name: operator for y, operator in self._makers.items()}
        self._states: dict[Value | None, State] = {state.current: state for state in graph.states}
        self._values = {x.name: x for node in graph.nodes for x in (*node.inputs, *node.outputs)}
        self._groups: defaultdict[str, list[Node]] = defaultdict(list)
        for node in graph.nodes:
            self._groups[node.name].append(node)
        self._needs_original: set[str] = set()
        self.kept_states: set[State] = set()  # by the operators themselves

    def restore(self, e: Emitter, node: Node, start: int) -> None:
        """After each node, whose operators begin at `start`."""
        if any(emitted.kind == REFUSED or emitted.inexact for emitted in e.operators[start:]):
            self._needs_original.add(node.name)
        group, operator = self._groups[node.name], self._operators.get(node.name)
        if not operator or node is not group[-1] or operator.kind in _TIED_TO_THEIR_FILE:
            return
        if node.name in self._needs_original or (len(group) > 1 and _is_standard(operator.kind)):
            before = self._makers.get(operator.inputs[0]) if operator.inputs and operator.inputs[0] else None
            if not self._write(e, [operator]) and before and before.kind == "PAD":  # which the reader may have fused
                self._write(e, [before, operator])

    def _write(self, e: Emitter, originals: Sequence[Operator]) -> bool:
        listed = [x for operator in originals for x in (*operator.inputs, *operator.outputs) if x]
        if any(x.sparsity or x.block or not x.is_readable for x in listed):
            return False
        new: dict[TfliteTensor | None, TfliteTensor] = {x: self._resized(x) for x in listed}
        operators = [
            replace(operator, inputs=list(map(new.get, operator.inputs)), outputs=[new[y] for y in operator.outputs])
            for operator in originals
        ]
        made = [y for operator in operators for y in operator.outputs]
        fed = [x for x in new.values() if x not in made and (x.is_variable or x.data is None)]
        if not (scope := read_back(operators, fed)):
            return False
        placeholders, variables = dict(zip(fed, scope.b.graph.inputs, strict=True)), [x for x in fed if x.is_variable]
        results = {y: self._values[y.name] for y in operators[-1].outputs if y.name in self._values}
        pairs = matched([(scope.value(y), value) for y, value in results.items()], {})
        if not results or not pairs or not all(x in pairs for x in placeholders.values()):
            return False
        given = {x: pairs[placeholder] for x, placeholder in placeholders.items()}
        kept = [State(placeholders[x], scope.variables[x], x.zero_filled()) for x in variables]
        kept += [State(own.current, scope.variables[key], own.initial) for key, own in scope.model.states.items()]
        states = [self._states.get(pairs.get(own.current)) for own in kept]
        for own, state in zip(kept, states, strict=True):
            if not state or (state.initial != own.initial).any() or matched([(own.next, state.next)], pairs) is None:
                return False
        inputs = {x: e.result(value) for x, value in given.items() if not x.is_variable}
        if any(x.kind != held.kind for x, held in inputs.items()):
            return False
        inputs = {x: e.relabelled(held, label) if (label := label_of(x)) else held for x, held in inputs.items()}
        for operator in operators:
            emitted = e.operator(operator.kind, [x and inputs.get(x, x) for x in operator.inputs], operator.outputs)
            emitted.options, emitted.custom_options = operator.options, operator.custom_options
            emitted.intermediates = operator.intermediates
        for y in made:
            y.shape = y.signature = _file_shape(y, scope.value(y))
        e.held.update({value: y for y, value in results.items()})
        self.kept_states.update(filter(None, states))
        return True

    def _resized(self, x: TfliteTensor) -> TfliteTensor:
        """The user may have given other sizes than the file's."""
        value = None if x.stored.size or x.is_variable else self._values.get(x.name)
        shape = _file_shape(x, value) if value else x.shape
        return replace(x, shape=shape, signature=shape)


def _is_standard(kind: str) -> bool:
    """tflite-micro has its own operators for sound."""
    return is_builtin(kind) or kind.startswith("Signal")


def _file_shape(x: TfliteTensor, value: Value) -> tuple[int, ...]:
    shape = value.shape[: value.rank - len(x.held(()))]
    return tuple(map(dims.as_int, shape)) if dims.is_static(shape) else x.shape
