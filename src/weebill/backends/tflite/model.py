"""A whole file: its networks, their inputs, outputs and state, and what could not be written."""

import itertools
from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass, replace

import numpy as np

from weebill.backends.tflite import qdq, tensors
from weebill.backends.tflite.emitter import REFUSED, Emitted, Emitter, File, alive, own_label
from weebill.backends.tflite.fusion import fuse
from weebill.backends.tflite.originals import Originals
from weebill.backends.tflite.packing import pack
from weebill.formats.tflite.file import Subgraph
from weebill.formats.tflite.tensors import TfliteTensor
from weebill.formats.unknown import refusal
from weebill.ir import ops
from weebill.ir.graph import Graph, Node, State, dims
from weebill.support.errors import UnsupportedError, shape_flags

_MOST_LISTED = 20


@dataclass
class Lowered:
    """The subgraphs of a file, and each signature's place among them."""

    subgraphs: list[Subgraph]
    signatures: dict[str, int]

    @property
    def operators(self) -> list[Emitted]:
        return [x for subgraph in self.subgraphs for x in subgraph.operators if isinstance(x, Emitted)]

    def check_forms(self, signature: str, graph: Graph, operators: Mapping[str, str] = {}) -> None:
        """The message is in terms of `graph`, the network before any pass, and of its source's operators, by node."""
        causes: defaultdict[str, dict[str, None]] = defaultdict(dict)
        for operator in itertools.chain(*_reached(self, self.signatures[signature]).values()):
            if operator.kind == REFUSED:
                causes[operator.node.name][operator.unsupported] = None
        if causes:
            counted = f"{len(causes)} operators have" if len(causes) > 1 else "1 operator has"
            words = {name: dict.fromkeys([operators.get(name, ""), *reasons]) for name, reasons in causes.items()}
            rows = [(name, ", ".join(filter(None, own))) for name, own in words.items()]
            refused = {node for node in graph.walk() if node.name in causes}
            raise refusal(
                f"cannot write the model as TFLite: {counted} no form there", rows[:_MOST_LISTED], graph, refused
            )

    def packed(self) -> bytes:
        return pack(self.subgraphs, self.signatures)


def lower(networks: Mapping[str, Graph], sources: Mapping[str, Subgraph] | None = None) -> Lowered:
    """`sources` are the .tflite subgraphs that networks were read from."""
    file = File(_finished)
    file.subgraphs = [Subgraph([], [], [], []) for _ in networks]  # the first subgraph is the one that runs by default
    for index, (name, graph) in enumerate(networks.items()):
        _network(file, graph, (sources or {}).get(name), "" if len(networks) == 1 else f"{name}/")
        file.subgraphs[index] = file.subgraphs.pop()
    return _without_unused(Lowered(file.subgraphs, {name: index for index, name in enumerate(networks)}))


def _finished(file: File, operators: list[Emitted], outputs: list[TfliteTensor]) -> list[Emitted]:
    operators = fuse(operators, outputs)
    if any(operator.is_qdq for operator in operators):
        operators = fuse(qdq.in_integers(Emitter(file, operators[0].node), operators, outputs), outputs)
    return qdq.with_real_weights(operators, outputs)


def _network(file: File, graph: Graph, source: Subgraph | None, prefix: str) -> None:
    """Adds its subgraph, after those that it calls."""
    ends = (*graph.inputs, *(state.current for state in graph.states))
    if free := {x.name: x.shape for x in ends if not dims.is_static(x.shape)}:
        raise UnsupportedError(f"a .tflite file needs fixed sizes: give them, as in {shape_flags(free, 32)}")
    outside = Node(ops.Squeeze(), [], [], "model")  # what belongs to no node
    e, originals = Emitter(file, outside), Originals(graph, source)
    for x in graph.inputs:
        e.declare(x)
    variables = {state: f"{prefix}{state.current.name}" for state in graph.states}
    handles = {state: _handle(e, name) for state, name in variables.items()}
    for state, handle in handles.items():
        x = state.current
        e.held[x] = e.emit("READ_VARIABLE", [handle], x.shape, x.dtype, own_label(x))
    for node in graph.nodes:
        start = len(e.operators)
        e.write(node)
        originals.restore(e, node, start)
    e.node = outside
    results = [_output(e, graph, name) for name in graph.outputs]
    outputs = e.own_outputs(results)
    for y, name in zip(outputs, graph.outputs, strict=True):
        y.name = name
    assigned = [state for state in graph.states if state not in originals.kept_states]
    for state in assigned:
        current = e.held[state.current]
        e.operator(
            "ASSIGN_VARIABLE",
            [handles[state], e.reshape(e.result(state.next), current.shape, tensors.label_of(current))],
            [],
        )
    reads = {x for operator in alive(e.operators, outputs) for x in operator.inputs}
    for state in (state for state in originals.kept_states if e.held[state.current] in reads):
        raise UnsupportedError(f"state {state.current.name!r} belongs to an operator, but another reads it too")
    if assigned:
        e.operator("CALL_ONCE", [], [], InitSubgraphIndex=_first_values(e, {variables[x]: x for x in assigned}))
        e.operators.insert(0, e.operators.pop())
    file.add(e.inputs, e.operators, outputs)


def _output(e: Emitter, graph: Graph, name: str) -> TfliteTensor:
    y = graph.outputs[name]
    result = e.result(y)
    return e.reshape(result, [size for size in result.shape if size != 1]) if y.is_squeezed else result


def _handle(e: Emitter, name: str) -> TfliteTensor:
    handle = tensors.tensor(f"{name}/handle", "resource", ())
    e.operator("VAR_HANDLE", [], [handle], Container="", SharedName=name)
    return handle


def _first_values(e: Emitter, states: Mapping[str, State]) -> int:
    inner = Emitter(e.file, e.node)
    for name, state in states.items():
        initial = tensors.constant(state.initial, np.dtype(state.initial.dtype), own_label(state.current), name)
        inner.operator("ASSIGN_VARIABLE", [_handle(inner, name), initial], [])
    return e.file.add([], inner.operators, [])


def _called(operator: Emitted) -> dict[str, int]:
    return {name: index for name, index in operator.options.items() if name.endswith("SubgraphIndex")}


def _reached(file: Lowered, index: int) -> dict[int, list[Emitted]]:
    """The operators of a subgraph and of those that it calls."""
    operators = [operator for operator in file.subgraphs[index].operators if isinstance(operator, Emitted)]
    found = {index: operators}
    for called in (called for operator in operators for called in _called(operator).values()):
        found |= _reached(file, called)
    return found


def _without_unused(lowered: Lowered) -> Lowered:
    """A loop that has given way to an LSTM leaves its subgraphs behind."""
    used = sorted({index for first in lowered.signatures.values() for index in _reached(lowered, first)})
    kept = replace(lowered, subgraphs=[lowered.subgraphs[index] for index in used])
    for operator in kept.operators:
        operator.options.update({name: used.index(index) for name, index in _called(operator).items()})
    return kept
