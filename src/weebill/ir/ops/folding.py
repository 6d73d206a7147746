"""Computes constants while compiling, where that pays and is within the limits."""

import math
import weakref
from collections.abc import Sequence

import numpy as np

from weebill.ir.graph import Graph, Op, Value, dims
from weebill.ir.graph.evaluate import Evaluator, apply
from weebill.ir.ops.integer_features import IntegerFeatures
from weebill.ir.ops.integer_spectrum import AutoScale, BandEnergies, FilterBank
from weebill.ir.ops.linear import MatMul
from weebill.ir.ops.masks import Masks
from weebill.ir.ops.pooling import Pool
from weebill.ir.ops.selection import NonMaxSuppression
from weebill.ir.ops.window import Window, on_every_axis
from weebill.support.errors import UnsupportedError
from weebill.support.limits import FREE_ELEMENTS, Budget

MAX_GROWTH = 1 << 16  # elements; a larger result of small constants is cheaper to compute than to store
PYTHON_STEP = 1000  # a turn of a loop takes about as long as making this many elements
PRODUCTS_PER_ELEMENT = 64  # and making an element, as this many multiplications


def fold(op: Op, inputs: Sequence[Value], results: Sequence[Value], budget: Budget) -> list[np.ndarray] | None:
    """The results' elements, unless they are better left to the runtime."""
    arrays = [x.data for x in inputs if x.data is not None]
    if len(arrays) < len(inputs) or not op.folds_on_import or op.free_dims or op.subgraphs:
        return None
    if not all(dims.is_static(y.shape) for y in results):
        return None
    produced, effort = sum(map(_elements, results)), _extra_effort(op, inputs, results)
    if produced > 4 * sum(array.size for array in arrays) + MAX_GROWTH or effort > FREE_ELEMENTS // 4:
        return None
    earn_for_constants(budget, inputs)
    budget.spend(produced + effort)
    folded = apply(op, arrays, [y.dtype for y in results])
    if arrays and np.may_share_memory(folded[0], arrays[0]) and produced <= arrays[0].size:
        budget.spend(-produced)  # a view costs nothing
    return folded


def evaluate_constants(graph: Graph) -> list[np.ndarray]:
    """The outputs of a graph with no inputs, which a reader cannot do without."""
    budget = Budget()
    for node in graph.nodes:
        earn_for_constants(budget, node.inputs)
    for node in graph.nodes:
        if node.op.subgraphs or not all(dims.is_static(x.shape) for x in (*node.inputs, *node.outputs)):
            raise UnsupportedError("constants that come from control flow, or whose sizes depend on their data")
        budget.spend(sum(map(_elements, node.outputs)) + _extra_effort(node.op, node.inputs, node.outputs))
    return Evaluator(graph).call([])


def earn_for_constants(budget: Budget, values: Sequence[Value], are_stored: bool = True) -> None:
    """A constant that was folded from others earns nothing, now or later. Nor does an element that repeats."""
    for x in values:
        if x.data is not None:
            stored = math.prod(size for size, stride in zip(x.data.shape, x.data.strides, strict=True) if stride)
            budget.earn(weakref.ref(x), stored if are_stored else 0)


def _elements(x: Value) -> int:
    return dims.as_int(dims.product(x.shape))


def _extra_effort(op: Op, inputs: Sequence[Value], results: Sequence[Value]) -> int:
    """In elements, for the meanings that may take far more time or memory than their results do."""
    if isinstance(op, MatMul):
        return _elements(results[0]) * dims.as_int(inputs[0].shape[-1]) // PRODUCTS_PER_ELEMENT
    if isinstance(op, NonMaxSuppression):
        return _elements(inputs[1]) * (dims.as_int(inputs[0].shape[1]) + PYTHON_STEP)
    if isinstance(op, Masks):
        pixels = dims.as_int(dims.product(op.size))
        return dims.as_int(inputs[2].shape[0]) * (pixels + _elements(inputs[0]) + PYTHON_STEP)
    if isinstance(op, AutoScale | IntegerFeatures):
        return dims.as_int(inputs[0].shape[isinstance(op, AutoScale)]) * PYTHON_STEP
    if isinstance(op, FilterBank | BandEnergies):
        return dims.as_int(inputs[0].shape[0]) * (len(op.weights) + (op.length if isinstance(op, BandEnergies) else 0))
    if not isinstance(op, Window):
        return 0
    x, y = inputs[0], results[0]
    kernel = op.kernel if isinstance(op, Pool) else inputs[1].shape[1:-1]
    per_tap = PYTHON_STEP + max(_elements(x), _elements(y)) * (1 + dims.as_int(x.shape[-1]) // PRODUCTS_PER_ELEMENT)
    # With its padding, the input or the uncropped output can be far larger than either.
    margins = [abs(dims.as_int(before)) + abs(dims.as_int(after)) for before, after in on_every_axis(op.pads, x.rank)]
    padded = (max(map(dims.as_int, pair)) + margin for *pair, margin in zip(x.shape, y.shape, margins, strict=True))
    return dims.as_int(dims.product(kernel)) * per_tap + math.prod(padded)
