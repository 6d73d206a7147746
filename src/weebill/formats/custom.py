"""Custom operators that the user builds from those of the text form, whose names and attributes never change."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from weebill.ir import ops
from weebill.ir.functions import FUNCTIONS
from weebill.ir.graph import Op, TensorType, Value
from weebill.ir.ops.builder import Builder
from weebill.support.errors import Error


class SourceNode:
    """What a decomposition is given. Each of the `inputs` has a `dtype` and a `shape`, or is None if left out."""

    def __init__(self, builder: Builder, inputs: Sequence[Value | None], attributes: Mapping[Any, Any]) -> None:
        self._builder = builder
        self.inputs = list(inputs)
        self.attributes = dict(attributes)

    def add(self, operator: str, /, *inputs: Any, **attributes: Any) -> Any:
        """The result of an operator, or a list if it has several.

        A NumPy array is a constant. A plain number takes the type of the last input that has one.
        """
        b = self._builder
        typed = [x.dtype for x in inputs if isinstance(x, Value | np.ndarray | np.generic)]
        values = [x if isinstance(x, Value) else b.constant(x, getattr(x, "dtype", [None, *typed][-1])) for x in inputs]
        op = _operator(operator, {name: _attribute(name, value) for name, value in attributes.items()})
        results = [b.elementwise(op, *values)] if isinstance(op, ops.Elementwise) else b.add_many(op, *values)
        return results[0] if len(results) == 1 else results


Decomposition = Callable[[SourceNode], Any]


def decompose(function: Decomposition, node: SourceNode) -> list[Value]:
    try:
        built = function(node)
    except Exception as error:
        raise Error(f"its custom operator raised {type(error).__name__}: {error}") from error
    results = list(built) if isinstance(built, list | tuple) else [built]
    if not results or not all(isinstance(y, Value) for y in results):
        raise Error(f"its custom operator must return results of `node.add`, not {type(built).__name__}")
    return results


def _operator(name: str, attributes: dict[str, Any]) -> Op:
    if name in FUNCTIONS:
        return ops.Map(name, **attributes)
    kind = Op.registry.get(name, Op)
    if kind.evaluate is Op.evaluate or kind is ops.Opaque:  # the base of a family is no operator
        raise Error(f"there is no operator named {name!r}")
    return kind(**attributes)


def _attribute(name: str, value: Any) -> Any:
    if name == "types":
        return tuple(TensorType(np.dtype(dtype), tuple(shape)) for dtype, shape in value)
    if name == "dtype":
        return np.dtype(value)
    return tuple(_attribute("", item) for item in value) if isinstance(value, list | tuple) else value
