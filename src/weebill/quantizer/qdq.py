"""Builds the QDQ (fake quantization) graph of a plan: float operators, with Quantize and Dequantize around them."""

import math
from collections.abc import Mapping

import numpy as np

from weebill.formats.terms import Term
from weebill.ir import ops
from weebill.ir.graph import Graph, Node, Op, Quantization, Value
from weebill.ir.ops.builder import Builder
from weebill.ir.ops.dtypes import FLOAT32, INT8, INT32, UINT8
from weebill.passes.integer.linear import MAX_SUM
from weebill.passes.match import op_of
from weebill.passes.rewrite import Rewriter, rewrite
from weebill.quantizer.plan import Plan
from weebill.quantizer.ranges import DYNAMIC, MIN_SCALE, Format


class QdqInserter:
    """Rounds what a node reads and what it gives, as the plan says."""

    def __init__(self, plan: Plan) -> None:
        self._plan = plan
        self._copies: dict[tuple[Value, Format], Value] = {}

    def inputs(self, b: Rewriter, node: Node) -> list[Value]:
        if node in self._plan.dynamic_layers:
            return [self._read(b, node.inputs[0], DYNAMIC), *map(b.new, node.inputs[1:])]
        return [self._read(b, old, self._plan.format_read(node, old)) for old in node.inputs]

    def outputs(self, b: Rewriter, node: Node, results: list[Value]) -> list[Value]:
        formats = map(self._plan.formats.get, node.outputs)
        return [round_trip(b, y, chosen) if chosen else y for y, chosen in zip(results, formats, strict=True)]

    def _read(self, b: Rewriter, old: Value, wanted: Format | None) -> Value:
        if wanted is None or wanted == self._plan.formats.get(old):
            return b.new(old)
        if (old, wanted) not in self._copies:
            self._copies[old, wanted] = round_trip(b, b.new(old), wanted)
        return self._copies[old, wanted]


def build(plan: Plan, input_errors: Mapping[Node, np.ndarray]) -> Graph:
    rounding = QdqInserter(plan)

    def convert(b: Rewriter, node: Node, op: Op, *_: Value) -> list[Value]:
        inputs = rounding.inputs(b, node)
        if node in plan.layers and plan.input_format(node):
            inputs[1:] = rounded_parameters(b, plan, node, input_errors.get(node))
        results = b.keep(node, inputs)
        if node.outputs and node.output in plan.formats:
            results[0].name += "_float"
        return rounding.outputs(b, node, results)

    return rewrite(plan.calibration.structure.graph, [convert])


def round_trip(b: Builder, x: Value, chosen: Format) -> Value:
    if chosen == DYNAMIC:
        return _round_trip_by_row(b, x)
    numbers = b.constant(chosen.scale), b.constant(chosen.zero, chosen.dtype)
    codes = b.add(ops.Quantize(), x, *numbers)
    codes.quantization = Quantization(float(chosen.scale), chosen.zero)
    return b.add(ops.Dequantize(), codes, *numbers)


def _round_trip_by_row(b: Builder, x: Value) -> Value:
    least, most = (Term(b, x).reduce(function) for function in ("min", "max"))
    scale = ((most.map("max", 0) - least.map("min", 0)) / 255).map("max", MIN_SCALE)
    numbers = scale.value, (-least / scale).map("max", 0).map("round").cast(UINT8).value
    return b.add(ops.Dequantize(), b.add(ops.Quantize(), x, *numbers), *numbers)


def rounded_parameters(b: Builder, plan: Plan, layer: Node, input_error: np.ndarray | None = None) -> list[Value]:
    """The weights and the bias of a layer that the plan has in integers."""
    x = plan.input_format(layer)
    assert x is not None
    codes, scales, bias = plan.calibration.weights(layer, x)
    if input_error is not None:
        bias = bias - _response(op_of(layer, ops.Convolution), codes, input_error) * scales
    weights = dequantized(b, codes, scales.reshape(-1, *[1] * (codes.ndim - 1)), INT8)
    unit = x.scale * scales
    steps = np.rint(bias / unit)
    fits = x != DYNAMIC and np.abs(steps).max() <= MAX_SUM
    return [weights, dequantized(b, steps, unit, INT32) if fits else b.constant(bias, FLOAT32)]


def _response(op: ops.Convolution, weights: np.ndarray, channels: np.ndarray) -> np.ndarray:
    """Each output's mean, for an input that has these values everywhere."""
    summed = weights.reshape(len(weights), -1, weights.shape[-1]).sum(1, FLOAT32)
    return op.mix_channels(channels, summed) / (math.prod(op.strides) if isinstance(op, ops.ConvTranspose) else 1)


def dequantized(b: Builder, codes: np.ndarray, scales: np.ndarray, dtype: np.dtype) -> Value:
    return b.add(ops.Dequantize(), b.constant(codes, dtype), b.constant(scales), b.constant(0, dtype))
