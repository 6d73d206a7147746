"""Builds a graph node by node, checking shapes and folding constants as it goes."""

from __future__ import annotations

import itertools
import math
import re
from collections import Counter
from collections.abc import Sequence
from typing import Any

import numpy as np

from weebill.ir.graph import Conditions, Dim, Graph, Node, Op, Shape, State, Value, dims
from weebill.ir.ops.dtypes import SUPPORTED, limits
from weebill.ir.ops.elementwise import Cast, Elementwise, Map
from weebill.ir.ops.folding import earn_for_constants, fold
from weebill.ir.ops.movement import Concat, Dims, Expand, Reshape, Slice, Transpose, with_size
from weebill.ir.ops.reduction import Reduce
from weebill.ir.ops.selection import Repeat, Trim
from weebill.ir.ops.shape_arithmetic import symbolic_result
from weebill.support.errors import Error
from weebill.support.limits import MAX_ELEMENTS, MAX_RANK, Budget

_MADE_UP_NAME = re.compile(r".*#[0-9]+", re.DOTALL)


def has_made_up_name(value: Value) -> bool:
    """Whether a builder named it, and not the source model."""
    return bool(_MADE_UP_NAME.fullmatch(value.name))


class Builder:
    """`source` names the source node that new nodes and conditions belong to."""

    def __init__(self, parent: Builder | None = None) -> None:
        self.graph = Graph()
        self.check: Conditions = parent.check if parent else Conditions()
        self.budget: Budget = parent.budget if parent else Budget()
        self._serial: itertools.count[int] = parent._serial if parent else itertools.count()
        self.streams: Counter[str | None] = parent.streams if parent else Counter()  # of random numbers, so far
        # For `formats.data_sizes`. A size that a subgraph decides has no meaning around it.
        self.traced_values: dict[Value, int] = parent.traced_values if parent else {}
        self.decided_sizes: dict[Dim, Dim] = dict(parent.decided_sizes) if parent else {}

    @property
    def source(self) -> str:
        return self.check.node

    @source.setter
    def source(self, name: str) -> None:
        self.check.node = name

    def input(self, name: str, dtype: Any, shape: Sequence[Dim]) -> Value:
        self.graph.inputs.append(self._value(name, np.dtype(dtype), tuple(shape)))
        return self.graph.inputs[-1]

    def state(self, name: str, initial: np.ndarray) -> State:
        """The caller sets its `next`."""
        current = self._value(name, initial.dtype, initial.shape)
        self.graph.states.append(State(current, current, initial))
        return self.graph.states[-1]

    def constant(self, data: Any, dtype: Any = None) -> Value:
        array = np.asarray(data, dtype)
        value = self._value(self._fresh_name(), array.dtype, array.shape)
        value.data = array
        return value

    def add(self, op: Op, *inputs: Value) -> Value:
        """The result of an operator that has one."""
        (result,) = self.add_many(op, *inputs)
        return result

    def add_many(self, op: Op, *inputs: Value) -> list[Value]:
        self.budget.count_node()
        types = op.infer(self.check, *inputs)
        results = [self._value(self._fresh_name(), *t) for t in (types if isinstance(types, list) else [types])]
        if (arrays := fold(op, inputs, results, self.budget)) is not None:
            constants = [self.constant(y) for y in arrays]
            earn_for_constants(self.budget, constants, are_stored=False)
            return constants
        if len(results) == 1 and (known := symbolic_result(op, inputs, results[0])) is not None:
            if dims.is_static(known.flat):
                return [self.constant(known.astype(results[0].dtype))]
            results[0].symbolic = known
        self.graph.nodes.append(Node(op, list(inputs), results, self.source))
        return results

    def finish(self, outputs: dict[str, Value]) -> Graph:
        self.graph.outputs = outputs
        self.graph.conditions = list(self.check.undecided.values())
        self.graph.remove_dead_nodes()
        return self.graph

    def elementwise(self, op: Elementwise, *inputs: Value) -> Value:
        """With NumPy's broadcasting."""
        rank = max(x.rank for x in inputs)
        return self.add(op, *self.stretched([self.with_rank(x, rank) if x.rank else x for x in inputs]))

    def stretched(self, inputs: Sequence[Value], axes: int | None = None) -> Sequence[Value]:
        """Tensors of one rank, or scalars, with each free size that may be 1 brought to their common size.

        `axes` counts the first axes that take part. Operators stretch a fixed 1 by themselves.
        """
        shape = self.check.broadcast(*(x.shape[:axes] for x in inputs))

        def stretch(x: Value) -> Value:
            pairs = zip(x.shape, shape, strict=False)
            sizes = [full if self.check.may_stretch(size, full) else size for size, full in pairs]
            return self.expand(x, (*sizes, *x.shape[len(sizes) :]))

        return [stretch(x) for x in inputs]

    def map(self, function: str, *operands: Value | np.ndarray | float) -> Value:
        """An elementwise function. Plain numbers and arrays take the type of the last operand that is a Value."""
        dtype = [x.dtype for x in operands if isinstance(x, Value)][-1]
        return self.elementwise(
            Map(function), *(x if isinstance(x, Value) else self.constant(x, dtype) for x in operands)
        )

    def clip(self, x: Value, low: float, high: float) -> Value:
        lowest, highest = limits(x.dtype)
        x = self.map("max", x, low) if low > lowest else x
        return self.map("min", x, high) if high < highest else x

    def cast(self, x: Value, dtype: Any) -> Value:
        return x if x.dtype == dtype else self.add(Cast(np.dtype(dtype)), x)

    def reshape(self, x: Value, shape: Sequence[Dim]) -> Value:
        """One size may be -1."""
        sizes = list(shape)
        if -1 in sizes:
            others = dims.product(size for size in sizes if size != -1)
            self.check.require(sizes.count(-1) == 1 and others != 0, f"the -1 in {sizes} could be any size")
            sizes[sizes.index(-1)] = dims.product(x.shape) // others
        return x if tuple(sizes) == x.shape else self.add(Reshape(tuple(sizes)), x)

    def with_rank(self, x: Value, rank: int) -> Value:
        return self.reshape(x, (1,) * (rank - x.rank) + x.shape)

    def with_new_axis(self, x: Value, axis: int) -> Value:
        axis = self.axis(axis, x.rank + 1)
        return self.reshape(x, (*x.shape[:axis], 1, *x.shape[axis:]))

    def transpose(self, x: Value, order: Sequence[int]) -> Value:
        return x if list(order) == list(range(x.rank)) else self.add(Transpose(tuple(order)), x)

    def move_axis(self, x: Value, source: int, target: int) -> Value:
        order = list(range(x.rank))
        order.insert(self.axis(target, x.rank), order.pop(self.axis(source, x.rank)))
        return self.transpose(x, order)

    def expand(self, x: Value, shape: Sequence[Dim]) -> Value:
        x = self.with_rank(x, len(shape))
        return x if x.shape == tuple(shape) else self.add(Expand(tuple(shape)), x)

    def slice(self, x: Value, axis: int, start: Dim, count: Dim, step: int = 1) -> Value:
        axis = self.axis(axis, x.rank)
        return x if (start, count, step) == (0, x.shape[axis], 1) else self.add(Slice(axis, start, count, step), x)

    def flip(self, x: Value, axis: int) -> Value:
        size = x.shape[self.axis(axis, x.rank)]
        return x if size in (0, 1) else self.slice(x, axis, size - 1, size, -1)

    def select(self, x: Value, axis: int, index: Dim) -> Value:
        """One index of an axis, which goes away."""
        return self.reshape(self.slice(x, axis, index, 1), with_size(x.shape, self.axis(axis, x.rank)))

    def concat(self, parts: Sequence[Value], axis: int) -> Value:
        return parts[0] if len(parts) == 1 else self.add(Concat(self.axis(axis, parts[0].rank)), *parts)

    def reduce(self, function: str, x: Value, axes: Sequence[int], keep: bool = True) -> Value:
        chosen = tuple(sorted({self.axis(axis, x.rank) for axis in axes}))
        y = self.add(Reduce(function, chosen), x) if chosen else x
        return y if keep else self.reshape(y, [size for axis, size in enumerate(y.shape) if axis not in chosen])

    def sizes(self, shape: Sequence[Dim]) -> Value:
        """Dimensions as an int64 vector."""
        return self.add(Dims(tuple(shape)))

    def size(self, size: Dim) -> Value:
        """A dimension as an int64 scalar."""
        return self.reshape(self.sizes([size]), ())

    def trim(self, x: Value, axis: int, count: Value) -> Value:
        return self.add(Trim(axis, f"count{next(self._serial)}"), x, count)

    def growing_size(self, count: Value) -> Dim:
        """An int64 scalar as a dimension."""
        return self.add(Repeat(0, f"count{next(self._serial)}"), self.constant([False]), count).shape[0]

    def axis(self, axis: int, rank: int) -> int:
        self.check.require(-rank <= axis < rank, f"axis {axis} is out of range for rank {rank}")
        return int(axis) % rank

    def _fresh_name(self) -> str:
        return f"{self.source}#{next(self._serial)}"

    def _value(self, name: str, dtype: np.dtype, shape: Shape) -> Value:
        shape = tuple(size if isinstance(size, dims.Expr) else int(size) for size in shape)
        if dtype not in SUPPORTED:
            raise Error(f"tensors of {dtype} are not supported")
        if len(shape) > MAX_RANK:
            raise Error(f"a tensor has rank {len(shape)}; the limit is {MAX_RANK}")
        if math.prod(max(dims.bounds(size)[0], 1) for size in shape) > MAX_ELEMENTS:
            raise Error(f"a tensor of shape {list(shape)} is over the limit of {MAX_ELEMENTS} elements")
        return Value(name, dtype, shape)
