"""Turns the steps between the product and the softmax into a scale, a soft cap and a bias."""

import math
from dataclasses import dataclass, field

from weebill.ir.ops.dtypes import BOOL, FLOAT32
from weebill.passes.attention.factors import Labelled
from weebill.passes.attention.formulas import (
    FALSE,
    TRUE,
    Call,
    Formula,
    Number,
    call,
    cast,
    dtype_of,
    negated,
    substituted,
)
from weebill.passes.attention.matching import Step
from weebill.passes.attention.tracing import Tracer

ABSORBS = -1e12  # adding a score to a number this low leaves it as it is, so the sum can stand for a Where
HIDES = -1e4  # a key whose score is set this low has no weight beside one that is not masked
MAX_BIAS = 1e3  # a constant that is no larger masks nothing

ZERO = Number(0.0, FLOAT32)


@dataclass
class Scores:
    """`cap(scale * product * multipliers) + bias`."""

    scale: float = 1.0
    softcap: float = 0.0
    bias: Formula = ZERO
    multipliers: list[Formula] = field(default_factory=list)
    gates: list[Formula] = field(default_factory=list)  # they multiply the weights, after the softmax
    zeroes_nan: bool = False
    _fills: set[float] = field(default_factory=set)  # what Where nodes put in a score's place
    _adds_mask: bool = False
    _biases_fill: bool = False  # which then sets the weights of a row that is all masked
    _gate: Formula | None = None  # the score is 0 where it does not hold, and waits for the bias that hides it

    def multiply(self, number: float) -> bool:
        if not 1e-30 < number < 1e30 or (self._fills and number < 1e-3):
            return False
        self.scale, self.softcap = self.scale * number, self.softcap * number
        self.bias = call("mul", self.bias, Number(number, FLOAT32))
        return all(fill <= ABSORBS for fill in self._fills)

    def select(self, keeps: Formula, fill: Formula) -> bool:
        if not isinstance(fill, Number) or not fill.value <= HIDES:
            return False
        self._fills.add(fill.value)
        self.bias = call("where", keeps, self.bias, _fill(fill.value))
        return True

    def add(self, bias: Formula) -> bool:
        gate, self._gate = self._gate, None
        term = bias if gate is None else substituted(bias, {gate: TRUE}.get)
        self.bias = call("add", self.bias, term)
        self._adds_mask |= not _is_small(term)
        self._biases_fill |= self._has_lowered_fill and not isinstance(term, Number)
        return gate is None or self.select(gate, substituted(bias, {gate: FALSE}.get))

    def apply(self, step: Step, tracer: Tracer) -> bool:
        function, is_first = step.function, step.operands[0] is None
        is_plain = self.bias == ZERO and not self.softcap
        if self._gate and function not in ("add", "sub"):
            return False
        if function == "tanh":
            self.softcap = 1.0
            return is_plain
        if function not in ("add", "sub", "mul", "div", "max", "where"):
            return False
        other = tracer.trace(step.other)
        if dtype_of(other) != FLOAT32 or (function in ("sub", "div") and not is_first):
            return False
        if function in ("add", "sub"):
            return self.add(other if function == "add" else call("neg", other))
        if function == "where":
            return self.select(_kept(step, tracer), other)
        if function == "max":
            self.bias = call("max", self.bias, other)
            return isinstance(other, Number) and other.value <= ABSORBS
        if isinstance(other, Number):
            return bool(other.value) and self.multiply(other.value if function == "mul" else 1 / other.value)
        if function == "mul" and self.bias == ZERO and (gate := _as_condition(other)):
            self._gate = gate
            return True
        self.multipliers.append(other)
        return function == "mul" and is_plain

    def apply_to_weights(self, step: Step, tracer: Tracer) -> bool:
        if step.function not in ("mul", "where") or dtype_of(other := tracer.trace(step.other)) != FLOAT32:
            return False
        if step.function == "mul":
            self.gates.append(other)
            return True
        # Zeroing the weights of the keys that were hidden matters only in a row that sees none.
        bias, keeps = self.bias, _kept(step, tracer)
        if other != ZERO or self._adds_mask or substituted(bias, {keeps: FALSE}.get) not in [*map(_fill, self._fills)]:
            return False
        visible = substituted(bias, {keeps: TRUE}.get)
        self.bias, self.zeroes_nan = call("where", keeps, visible, Number(-math.inf, FLOAT32)), True
        return _is_small(visible)

    @property
    def _has_lowered_fill(self) -> bool:
        return any(fill > ABSORBS for fill in self._fills)

    @property
    def is_exact(self) -> bool:
        """A fill that would not absorb a score was made lower. That holds only if nothing competes with it."""
        competes = self._adds_mask or self._biases_fill or len(self._fills) > 1
        return self._gate is None and math.isfinite(self.scale) and not (self._has_lowered_fill and competes)


def read_scores(steps: list[Step], tracer: Tracer) -> Scores | None:
    scores = Scores()
    return scores if all(scores.apply(step, tracer) for step in steps) and scores.is_exact else None


def _kept(where: Step, tracer: Tracer) -> Formula:
    assert where.operands[0]
    condition = tracer.trace(where.operands[0])
    return condition if where.operands[1] is None else negated(condition)


def _fill(number: float) -> Number:
    return Number(min(number, ABSORBS), FLOAT32)


def _is_small(bias: Formula) -> bool:
    if isinstance(bias, Number):
        return bool(abs(bias.value) <= MAX_BIAS)
    return isinstance(bias, Labelled) and bias.value.data is not None and bool((abs(bias.value.data) <= MAX_BIAS).all())


def _as_condition(multiplier: Formula) -> Formula | None:
    """Where it is 1, if it is 0 everywhere else."""
    if not isinstance(multiplier, Call):
        return None
    condition, *choices = multiplier.operands
    is_choice = multiplier.function == "where" and choices == [cast(TRUE, FLOAT32), ZERO]
    return condition if is_choice or (multiplier.function == "cast" and dtype_of(condition) == BOOL) else None
