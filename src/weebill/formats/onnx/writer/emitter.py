"""Collects ONNX nodes. A Transpose is only noted, and written once an operator needs its axes in another order, so
those around neighbouring convolutions cancel."""

from __future__ import annotations

import functools
import itertools
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import onnx
from onnx import helper, numpy_helper

from weebill.ir import ops
from weebill.ir.graph import Dim, Node, Op, Value, dims
from weebill.ir.ops.builder import Builder
from weebill.ir.ops.dtypes import FLOAT16
from weebill.ir.ops.movement import permute
from weebill.support.errors import UnsupportedError

Order = tuple[int, ...]
# A rule either writes the node, or gives the value that it has built from other operators with `Emitter.b`.
Rule = Callable[["Emitter", Node, Any], Value | None]

_RULES: dict[tuple[type[Op], bool], Rule] = {}
_ANY_TYPE = (ops.Cast, ops.Resize, ops.Trim, ops.Repeat, ops.If, ops.Loop, ops.BlockDense, ops.BlockGather)
_HELPERS = ("Transpose", "QuantizeLinear", "DequantizeLinear")


def writes(*kinds: type[Op], integers: bool = False) -> Callable[[Rule], Rule]:
    """With `integers`, the rule is for the nodes whose first input is not a float."""

    def register(rule: Rule) -> Rule:
        _RULES.update({(kind, integers): rule for kind in kinds})
        return rule

    return register


def natural(x: Value) -> Order:
    return tuple(range(x.rank))


@dataclass
class File:
    """What a graph shares with its subgraphs."""

    opset: int
    taken: set[str]
    needed_opset: int = 0
    initializers: list[onnx.TensorProto] = field(default_factory=list)
    constants: dict[Any, str] = field(default_factory=dict)

    def fresh(self, stem: str) -> str:
        names = itertools.chain([stem], (f"{stem}_{n}" for n in itertools.count(len(self.taken))))
        name = next(name for name in names if name not in self.taken)
        self.taken.add(name)
        return name


class Emitter:
    def __init__(self, file: File, parent: Emitter | None = None) -> None:
        self.file, self.b = file, Builder()
        self.nodes: list[onnx.NodeProto] = []
        self.source: str = parent.source if parent else "model"
        self.symbols: dict[str, tuple[str, int]] = dict(parent.symbols) if parent else {}  # a tensor, and its axis
        self._orders: dict[Value, Order] = {}
        self._makers: dict[Value, Callable[[Order], str]] = {}
        self._names: dict[tuple[Value, Order], str] = {}
        self._sizes: dict[Dim, str] = {}

    def write(self, nodes: Sequence[Node]) -> None:
        for node in nodes:
            self.source = self.b.source = node.name or type(node.op).__name__
            kind, is_integer = type(node.op), bool(node.inputs) and node.inputs[0].dtype.kind != "f"
            rule = _RULES.get((kind, is_integer)) or _RULES.get((kind, False))
            if rule is None:
                raise self.refusal(f"{getattr(node.op, 'kind', kind.__name__)} has no ONNX form")
            if not (kind.moves_only or kind in _ANY_TYPE) and any(x.dtype == FLOAT16 for x in node.inputs):
                raise self.refusal("it computes in float16; write the float32 graph")
            if (built := rule(self, node, node.op)) is not None:
                parts, self.b.graph.nodes = self.b.graph.nodes, []
                if kind is ops.Map:  # the node that keeps the name gives what the source node gave
                    for part in parts[:-1]:
                        part.name += f"/{getattr(part.op, 'function', 'part')}"
                self.write(parts)
                self.defer(node.output, self.order(built), functools.partial(self.get, built))

    def refusal(self, reason: str) -> UnsupportedError:
        return UnsupportedError(f"cannot write node {self.source!r} as ONNX: {reason}")

    def needs(self, opset: int) -> None:
        self.file.needed_opset = max(self.file.needed_opset, opset)

    def emit(self, kind: str, *inputs: str, **attributes: Any) -> str:
        return self.emit_many(kind, 1, *inputs, **attributes)[0]

    def emit_many(self, kind: str, count: int, *inputs: str, **attributes: Any) -> list[str]:
        is_main = kind not in _HELPERS and self.source not in self.file.taken
        name = self.file.fresh(self.source if is_main else f"{self.source}/{kind}")
        outputs = [self.file.fresh(f"{name}_output_{index}") for index in range(count)]
        self.nodes.append(helper.make_node(kind, inputs, outputs, name, **attributes))
        return outputs

    def constant(self, data: Any, dtype: Any = None) -> str:
        array = np.asarray(data, dtype)
        key = array.dtype, array.shape, array.tobytes()
        if key not in self.file.constants:
            self.file.constants[key] = name = self.file.fresh(f"{self.source}/constant")
            self.file.initializers.append(numpy_helper.from_array(array, name))
        return self.file.constants[key]

    def put(self, value: Value, name: str, order: Order | None = None) -> None:
        """The ONNX tensor `name` is `value`, transposed by `order`."""
        held = natural(value) if order is None else order
        self._names[value, held] = name
        self.defer(value, held, lambda wanted: self.emit("Transpose", name, perm=[held.index(a) for a in wanted]))
        for axis, size in enumerate(permute(value.shape, held)):
            if isinstance(size, dims.Expr):
                self.symbols.setdefault(str(size), (name, axis))

    def defer(self, value: Value, best: Order, make: Callable[[Order], str]) -> None:
        """`make` writes the value in whichever order is asked for."""
        self._orders[value], self._makers[value] = best, make

    def order(self, value: Value) -> Order:
        """The order in which the value needs no Transpose."""
        return self._orders.get(value, natural(value))

    def get(self, value: Value, order: Order | None = None) -> str:
        order = natural(value) if order is None or not value.rank else order
        if value.data is not None:
            return self.constant(value.data.transpose(order))
        if (value, order) not in self._names:
            self._names[value, order] = self._makers[value](order)
        return self._names[value, order]

    def sizes(self, shape: Sequence[Dim]) -> str:
        """Dimensions as an int64 vector."""
        if dims.is_static(shape):
            return self.constant(shape, np.int64)
        return self.emit("Concat", *map(self._size, shape), axis=0) if len(shape) > 1 else self._size(shape[0])

    def scalar(self, size: Dim) -> str:
        if isinstance(size, dims.Expr):
            return self.emit("Reshape", self.sizes([size]), self.sizes([]))
        return self.constant(size, np.int64)

    def _size(self, size: Dim) -> str:
        if not isinstance(size, dims.Expr):
            return self.sizes([size])
        if size not in self._sizes:
            terms = []
            for monomial, coefficient in size.terms:
                factors = [self._size(coefficient)] if coefficient != 1 or not monomial else []
                terms.append(self._fold("Mul", [*factors, *map(self._atom, monomial)]))
            self._sizes[size] = self._fold("Add", terms)
        return self._sizes[size]

    def _fold(self, kind: str, names: list[str]) -> str:
        return functools.reduce(functools.partial(self.emit, kind), names)

    def _atom(self, atom: dims.Atom) -> str:
        if atom.kind in ("symbol", "count"):
            if atom.text not in self.symbols:
                raise self.refusal(f"no input has the size {atom.text}: pin the input's shape")
            tensor, axis = self.symbols[atom.text]
            return self.emit("Gather", self.emit("Shape", tensor), self.sizes([axis]))
        a, b = map(self._size, atom.arguments)
        if atom.kind != "div":
            return self.emit(atom.kind.capitalize(), a, b)
        may_be_negative = any(dims.bounds(size)[0] < 0 for size in atom.arguments)  # Div would round that up
        return self.emit("Div", self.emit("Sub", a, self.emit("Mod", a, b)) if may_be_negative else a, b)


def element_code(dtype: np.dtype) -> int:
    return helper.np_dtype_to_tensor_dtype(dtype)


def described(name: str, value: Value) -> onnx.ValueInfoProto:
    shape = [str(size) if isinstance(size, dims.Expr) else size for size in value.shape]
    return helper.make_tensor_value_info(name, element_code(value.dtype), shape)
