"""Squeeze. With no axes and a free size, the rank of its result depends on the run.

The graph keeps such an axis. Operators that do not care for the rank pass it on, and an output drops it when it is 1.
Any other operator needs one rank, so there the axis is held to be 1, or held not to be.
"""

from dataclasses import dataclass, field

from weebill.formats.onnx.elementwise import ELEMENTWISE
from weebill.formats.onnx.registry import OnnxNode, converts
from weebill.ir.graph import Condition, Dim, Expr, Value, dims
from weebill.ir.ops import Squeeze
from weebill.ir.ops.builder import Builder


@converts("Squeeze")
def _squeeze(b: Builder, n: OnnxNode) -> Value:
    x = n[0]
    if axes := {b.axis(axis, x.rank) for axis in n.ints("axes", 1, ())}:
        for axis in axes:
            b.check.same(x.shape[axis], 1, "a squeezed size and 1")
        return b.reshape(x, [size for axis, size in enumerate(x.shape) if axis not in axes])
    y = b.reshape(x, [size for size in x.shape if not b.check.are_same(size, 1)])
    return b.add(Squeeze(), y) if _open_axes(y) else y


@dataclass
class Ranks:
    """One way to settle the ranks: the first `dropped` open axes of each tensor are 1, and the others are not."""

    dropped: int = 0
    kept_sizes: list[Dim] = field(default_factory=list)

    def settled(self, b: Builder, x: Value) -> Value:
        if not x.is_squeezed:
            return x
        ones = _open_axes(x)[: self.dropped]
        for axis in _open_axes(x):
            if axis in ones:
                b.check.same(x.shape[axis], 1, "a squeezed size and 1")
            else:
                b.check.at_least(dims.differs(x.shape[axis], 1), 1, "a free size under Squeeze without axes")
                self.kept_sizes.append(x.shape[axis])
        return b.reshape(unsqueezed(x), [size for axis, size in enumerate(x.shape) if axis not in ones])

    def is_possible(self, conditions: list[Condition]) -> bool:
        required = [{rule.left, rule.right} for rule in conditions if rule.equal]
        return not any({size, 1} in required for size in self.kept_sizes)


def unsqueezed(x: Value) -> Value:
    return x.producer.inputs[0] if x.producer and x.is_squeezed else x


def ignores_rank(n: OnnxNode) -> bool:
    """Whether the node's result is the same with or without the open axes of its input."""
    if n.kind == "Reshape":
        return n.decided(1) and 0 not in n.sizes("shape", 1)
    if n.kind == "Squeeze":
        return not n.optional(1) and not n.get("axes", ())
    reduces_all = n.kind.startswith("Reduce") and not n.optional(1) and not n.get("axes", ())
    return n.kind == "Size" or (reduces_all and not n.get("keepdims") and not n.get("noop_with_empty_axes", 0))


def passes_open_axes(n: OnnxNode) -> bool:
    """Whether the node works only on the axes after the open ones, and makes no axis of size 1."""
    inputs = [x for x in n.inputs if x]
    x = next(x for x in inputs if x.is_squeezed)
    fixed = x.rank - 1 - max(_open_axes(x))
    if axes := _worked_axes(n):
        return all(-fixed <= axis < 0 for axis in axes)
    if n.kind in ("QuantizeLinear", "DequantizeLinear"):
        return x is n[0] and dims.product(n[1].shape) == 1 and not n.get("block_size", 0)
    if n.kind == "MatMul":
        return fixed > 0 and not n[1].is_squeezed and n[1].rank == 2 and n[1].shape[1] != 1 and not _open_axes(n[1])
    return n.kind in ELEMENTWISE and all(y.shape == x.shape if y.is_squeezed else y.rank <= fixed for y in inputs)


def _worked_axes(n: OnnxNode) -> list[int]:
    """Of a node that works along some axes, and leaves none of them with a size of 1. Otherwise none."""
    if n.kind in ("Softmax", "LogSoftmax", "Hardmax", "LpNormalization"):
        return [n.get("axis")]
    if n.kind in ("LayerNormalization", "RMSNormalization") and n.outputs == 1:
        return [n.get("axis", -1)]
    if n.kind in ("ArgMax", "ArgMin") and not n.get("keepdims"):
        return [n.get("axis")]
    if n.kind == "TopK" and n.decided(1) and n.sizes("k", 1) != [1]:
        return [n.get("axis")]
    if n.kind.startswith("Reduce") and n.decided(1) and not n.get("keepdims"):
        return n.ints("axes", 1, ())
    return []


def _open_axes(x: Value) -> list[int]:
    """Those that are 1 in some runs."""
    return [axis for axis, size in enumerate(x.shape) if isinstance(size, Expr) and size.bounds[0] <= 1]
