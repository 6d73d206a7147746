"""Operators whose meaning is elsewhere: in a subgraph, in the user's C function, or nowhere."""

import numpy as np

from weebill.ir.graph import Conditions, Dim, Graph, Op, TensorType, Value
from weebill.ir.graph.evaluate import Evaluator, current_draw, current_shape
from weebill.ir.ops.dtypes import BOOL, INT64
from weebill.support import limits
from weebill.support.errors import Error, LimitError


def _common_type(check: Conditions, a: Value, b: Value, what: str) -> TensorType:
    check.require((a.dtype, a.rank) == (b.dtype, b.rank), f"{what} must have one type and rank: {a} and {b}")
    return TensorType(a.dtype, tuple(check.same(m, n, what) for m, n in zip(a.shape, b.shape, strict=True)))


def _check_arguments(check: Conditions, graph: Graph, arguments: tuple[Value, ...]) -> None:
    check.require(len(graph.inputs) == len(arguments), f"the subgraph must take {len(arguments)} inputs")
    for parameter, argument in zip(graph.inputs, arguments, strict=True):
        _common_type(check, parameter, argument, "a subgraph's input and its argument")


class If(Op):
    """(a bool scalar, *arguments): both branches take all the arguments, and give the same types."""

    then: Graph
    otherwise: Graph

    def infer(self, check: Conditions, condition: Value, *arguments: Value) -> list[TensorType]:
        check.require(condition.type == (BOOL, ()), "the condition must be a bool scalar")
        check.require(len(self.then.results) == len(self.otherwise.results), "both branches must give as many outputs")
        for branch in self.subgraphs:
            _check_arguments(check, branch, arguments)
        pairs = zip(self.then.results, self.otherwise.results, strict=True)
        return [_common_type(check, a, b, "the two branches' outputs") for a, b in pairs]

    def evaluate(self, condition: np.ndarray, *arguments: np.ndarray) -> list[np.ndarray]:
        return Evaluator(self.then if condition else self.otherwise).call(arguments)


class Loop(Op):
    """(int64 trips, bool go, *carried, *arguments) -> (*carried, *stacked, int64 trips made).

    The body maps (int64 trip, *carried, *arguments) to (bool go, *carried, *scanned). Each scanned value is stacked
    along a new first axis of `capacity`, padded with zeros; more trips than that are an error.
    """

    body: Graph
    carried: int
    capacity: Dim

    def infer(self, check: Conditions, trips: Value, go: Value, *rest: Value) -> list[TensorType]:
        results = self.body.results
        check.require(0 <= self.carried < len(results), "the body must give a condition and each carried value")
        holds = trips.type == (INT64, ()) and go.type == results[0].type == (BOOL, ())
        check.require(holds, "the trips must be an int64 scalar, and the conditions bool scalars")
        _check_arguments(check, self.body, (trips, *rest))
        pairs = zip(rest[: self.carried], results[1 : 1 + self.carried], strict=True)
        carried = [_common_type(check, a, b, "a carried value before and after a trip") for a, b in pairs]
        stacked = [TensorType(y.dtype, (self.capacity, *y.shape)) for y in results[1 + self.carried :]]
        return [*carried, *stacked, trips.type]

    def evaluate(self, trips: np.ndarray, go: np.ndarray, *rest: np.ndarray) -> list[np.ndarray]:
        carried, arguments = list(rest[: self.carried]), rest[self.carried :]
        body = Evaluator(self.body)
        scanned: list[list[np.ndarray]] = []
        while go and len(scanned) < trips:
            if len(scanned) == limits.MAX_EVALUATED_TRIPS:
                raise LimitError(f"a loop passed the limit of {limits.MAX_EVALUATED_TRIPS} trips in NumPy")
            current_draw().trips += 1
            go, *results = body.call([np.array(len(scanned)), *carried, *arguments])
            carried = results[: self.carried]
            scanned.append(results[self.carried :])
        stacked = []
        for index, y in enumerate(self.body.results[1 + self.carried :]):
            shape = scanned[0][index].shape if scanned else current_shape(y.shape)
            stacked.append(np.zeros(np.array([self.capacity, *shape], np.int64), y.dtype))
            if len(scanned) > len(stacked[-1]):
                raise Error(f"the loop made more than the {self.capacity} trips that its outputs can hold")
            for trip, results in enumerate(scanned):
                stacked[-1][trip] = results[index]
        return [*carried, *stacked, np.array(len(scanned))]


class Opaque(Op):
    """The base of operators with no meaning here, whose outputs have declared types."""

    kind: str
    types: tuple[TensorType, ...]
    folds_on_import = False

    def infer(self, check: Conditions, *inputs: Value) -> list[TensorType]:
        return list(self.types)

    def evaluate(self, *inputs: np.ndarray) -> list[np.ndarray]:
        raise Error(f"{self.kind} has no meaning in Python")


class Custom(Opaque):
    """Calls the C function that the session was given under the name `kind`, with `options` as text."""

    options: str = ""


class Unknown(Opaque):
    """A source operator that could not be imported. It can be written as text, but not compiled."""

    reason: str = ""
