"""Small questions that patterns ask about a value and the node behind it."""

import dataclasses
from collections.abc import Hashable, Sequence
from typing import Any, Generic, NamedTuple, TypeVar

import numpy as np

from weebill.ir.graph import Graph, Node, Op, Value, dims
from weebill.ir.ops import Elementwise, Map, MaxPool

MAX_DEPTH = 8  # how far back a pattern looks, which keeps each pass linear in the size of the graph

OpT = TypeVar("OpT", bound=Op)


class Match(NamedTuple, Generic[OpT]):
    node: Node
    op: OpT
    inputs: list[Value]

    @property
    def x(self) -> Value:
        return self.inputs[0]


def made_by(value: Value, kind: type[OpT]) -> Match[OpT] | None:
    node = value.producer
    return Match(node, node.op, node.inputs) if node and isinstance(node.op, kind) else None


def op_of(node: Node, kind: type[OpT]) -> OpT:
    assert isinstance(node.op, kind)
    return node.op


def mapped(value: Value, *functions: str) -> Match[Map] | None:
    """The Map behind a value, if it applies one of these functions."""
    found = made_by(value, Map)
    return found if found and found.op.function in functions else None


def with_constant(op: Op, inputs: Sequence[Value]) -> tuple[str, Value, np.ndarray] | None:
    """(function, x, constant) for a Map of two inputs whose constant does not stretch `x`. It may have come first
    only if the function is commutative."""
    if not isinstance(op, Map) or len(inputs) != 2:
        return None
    x, other = inputs
    if other.data is None and op.function in ("add", "mul", "min", "max"):
        x, other = other, x
    if other.data is None or other.rank > x.rank:
        return None
    fits = all(size in (1, full) for size, full in zip(other.shape, x.shape, strict=False))
    return (op.function, x, other.data) if fits else None


class Affine(NamedTuple):
    """`x * factor + offset`, in float64."""

    x: Value
    factor: np.ndarray
    offset: np.ndarray


def affine(op: Op, inputs: Sequence[Value]) -> Affine | None:
    """A float node that adds, subtracts or multiplies by a finite constant."""
    if not isinstance(op, Map) or op.function not in ("add", "sub", "mul") or inputs[0].dtype.kind != "f":
        return None
    reversed_sub = op.function == "sub" and inputs[1].data is None
    found = with_constant(op, inputs[::-1] if reversed_sub else inputs)
    if not found or not np.isfinite(found[2]).all():
        return None
    function, x, constant = found[0], found[1], found[2].astype(np.float64)
    if function == "mul":
        return Affine(x, constant, np.array(0.0))
    if reversed_sub:
        return Affine(x, np.array(-1.0), constant)
    return Affine(x, np.array(1.0), np.asarray(-constant if function == "sub" else constant))


def affine_behind(value: Value) -> Affine | None:
    return affine(value.producer.op, value.producer.inputs) if value.producer else None


def per_channel(constant: np.ndarray, channels: Any) -> np.ndarray | None:
    """A constant that varies along the last axis at most, as a vector."""
    if not isinstance(channels, int) or any(size != 1 for size in constant.shape[:-1]):
        return None
    return np.broadcast_to(constant.reshape(-1), channels)


class Clamp(NamedTuple):
    x: Value
    low: float
    high: float
    nodes: list[Node]


def clamp_behind(value: Value) -> Clamp:
    """Looks through a `min` and a `max` with scalars. Without them, the limits are infinite."""
    limits, x, nodes = {"max": -np.inf, "min": np.inf}, value, []
    for _ in limits:
        node = x.producer
        found = with_constant(node.op, node.inputs) if node else None
        if not node or not found or found[0] not in limits or found[2].size != 1 or np.isfinite(limits[found[0]]):
            break
        limits[found[0]], x = found[2].item(), found[1]
        nodes.append(node)
    if not limits["max"] <= limits["min"]:
        return Clamp(value, -np.inf, np.inf, [])
    return Clamp(x, limits["max"], limits["min"], nodes)


def is_unary(node: Node) -> bool:
    """Whether the node is elementwise, and all its inputs but the first are scalar constants."""
    return isinstance(node.op, Elementwise) and all(x.rank == 0 and x.data is not None for x in node.inputs[1:])


def signature(item: Any) -> Hashable:
    """Equal for operators, or small constants, that are interchangeable."""
    if isinstance(item, int):
        return item
    if isinstance(item, Value):
        return item if item.data is None or item.data.size > 256 else signature(item.data)
    if isinstance(item, np.ndarray):
        return item.dtype, item.shape, item.tobytes()
    if isinstance(item, tuple | list):
        return tuple(map(signature, item))
    if dataclasses.is_dataclass(item) and not isinstance(item, Graph) and type(item).__hash__ is object.__hash__:
        return signature([type(item).__name__, *(getattr(item, field.name) for field in dataclasses.fields(item))])
    return item


def always_sees_input(pool: MaxPool) -> bool:
    """Whether it is sure that no window lies wholly in the padding."""
    widest_pads = (max(dims.bounds(pad)[1] for pad in pair) for pair in pool.pads)
    axes = zip(widest_pads, pool.kernel, pool.dilations, strict=True)
    return all(pad < (taps if dilation == 1 else 1) for pad, taps, dilation in axes)
