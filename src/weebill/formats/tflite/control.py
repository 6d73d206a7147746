"""Branches, loops and resource variables."""

from collections.abc import Hashable

from weebill.formats.tflite.operation import OperatorCall, converts
from weebill.formats.tflite.reader import call_subgraph
from weebill.ir.graph import Value
from weebill.ir.ops import subgraphs
from weebill.ir.ops.builder import Builder
from weebill.ir.ops.dtypes import INT32, INT64, limits
from weebill.ir.ops.folding import evaluate_constants
from weebill.support.errors import Error, UnsupportedError

Variables = dict[Hashable, Value]


@converts("IF")
def branch(op: OperatorCall) -> list[Value]:
    """Each branch hands back every variable too, as it may have assigned any."""
    scope, keys = op.scope, list(op.scope.variables)

    def side(option: str) -> subgraphs.Branch:
        def build(b: Builder) -> list[Value]:
            variables = dict(scope.variables)
            results = call_subgraph(scope, op.options[option], b, op.inputs[1:], variables)
            return [*(variables[key] for key in keys), *results]

        return build

    results = subgraphs.branch(op.b, op[0], side("ThenSubgraphIndex"), side("ElseSubgraphIndex"))
    scope.variables.update(zip(keys, results, strict=False))
    return results[len(keys) :]


@converts("WHILE")
def loop(op: OperatorCall) -> list[Value]:
    scope, keys, body_index = op.scope, list(op.scope.variables), op.options["BodySubgraphIndex"]
    body = scope.model.subgraph(body_index)
    # What the body only passes on stays outside the loop, so that weights and handles remain constants.
    changing = [
        index for index, pair in enumerate(zip(body.inputs, body.outputs, strict=True)) if pair[0] is not pair[1]
    ]

    def unpacked(carried: list[Value]) -> tuple[list[Value], Variables]:
        fresh = dict(zip(changing, carried[len(keys) :], strict=True))
        return [fresh.get(index, x) for index, x in enumerate(op.inputs)], dict(zip(keys, carried, strict=False))

    def tested(b: Builder, values: list[Value], variables: Variables) -> list[Value]:
        (go,) = call_subgraph(scope, op.options["CondSubgraphIndex"], b, values, variables)
        return [b.reshape(go, ()), *(variables[key] for key in keys), *(values[index] for index in changing)]

    def trip(b: Builder, _: Value, carried: list[Value]) -> list[Value]:
        values, variables = unpacked(carried)
        return tested(b, call_subgraph(scope, body_index, b, values, variables), variables)

    go, *initial = tested(op.b, op.inputs, dict(scope.variables))
    *final, _ = subgraphs.loop(op.b, op.b.constant(limits(INT64)[1], INT64), go, initial, trip, capacity=0)
    values, variables = unpacked(final)
    scope.variables.update(variables)
    return values


@converts("STABLEHLO_COMPOSITE")
def composite(op: OperatorCall) -> list[Value]:
    return call_subgraph(op.scope, op.options["DecompositionSubgraphIndex"], op.b, op.inputs, op.scope.variables)


@converts("CALL_ONCE")
def initialize(op: OperatorCall) -> list[Value]:
    """Runs the subgraph now: what it assigns is where the variables start."""
    b, assigned = Builder(op.b), Variables()
    call_subgraph(op.scope, op.options["InitSubgraphIndex"], b, [], assigned)
    graph = b.finish({str(position): value for position, value in enumerate(assigned.values())})
    names: dict[Hashable, str] = {
        handle: name.decode(errors="replace") for (_, name), handle in op.scope.model.handles.items()
    }
    for key, initial in zip(assigned, evaluate_constants(graph), strict=True):
        if key not in op.scope.model.states:
            op.scope.add_state(key, names.get(key) or f"variable_{key}", initial)
    return []


@converts("VAR_HANDLE")
def handle(op: OperatorCall) -> Value:
    handles, name = op.scope.model.handles, (op.options["Container"] or b"", op.options["SharedName"] or b"")
    return op.b.constant(handles.setdefault(name, len(handles)), INT32)


def _variable(op: OperatorCall) -> int:
    if op[0].scalar is None:
        raise UnsupportedError("which variable it means depends on the data")
    return int(op[0].scalar)


@converts("READ_VARIABLE")
def read_variable(op: OperatorCall) -> Value:
    if _variable(op) not in op.scope.variables:
        raise Error("it reads a variable that nothing before it assigns")
    return op.scope.variables[_variable(op)]


@converts("ASSIGN_VARIABLE")
def assign_variable(op: OperatorCall) -> list[Value]:
    op.scope.assign(_variable(op), op[1])
    return []
