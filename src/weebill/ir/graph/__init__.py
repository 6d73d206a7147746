"""Tensors, nodes and symbolic dimensions: what every reader makes and every pass rewrites."""

# ruff: noqa: F401
from weebill.ir.graph.conditions import Condition, Conditions
from weebill.ir.graph.dims import Dim, Expr, Shape
from weebill.ir.graph.nodes import Graph, Node, Op, Quantization, State, TensorType, Value
