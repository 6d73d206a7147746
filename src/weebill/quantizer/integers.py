"""Models with no floating point at all, for microcontrollers and NPUs.

The graph first gets ends that are rounded like any inner tensor. Once it is in QDQ form, the compiler's passes fuse it,
each float scale gives way to TFLite's Q31 rule, and the ends become the integers themselves.
"""

from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np

from weebill.ir import ops
from weebill.ir.graph import Graph, Node, State, Value
from weebill.ir.ops.dtypes import BYTES, FLOAT32, INT8, INT16, INT32
from weebill.ir.ops.requantization import fixed_point
from weebill.ir.ops.window import on_every_axis
from weebill.passes.integer.match import codes_behind, target_of
from weebill.passes.integer.operators import softmax_powers
from weebill.passes.match import affine_behind, made_by
from weebill.passes.pipeline import optimize
from weebill.passes.rewrite import Rewriter, rewrite
from weebill.quantizer.data import Feed
from weebill.quantizer.ranges import PROBABILITIES
from weebill.quantizer.running import Runner
from weebill.quantizer.sequences import in_place_of

_Q10_COORDINATES = ("half_pixel", "pytorch_half_pixel", "align_corners", "asymmetric")


def with_rounded_ends(graph: Graph) -> Graph:
    """Each float input, output and state passes a node that only moves it, which the plan then gives a format."""
    b = Rewriter(graph)

    def moved(x: Value) -> Value:
        b.source = x.producer.name if x.producer else x.name
        return b.add(ops.Reshape(x.shape), x) if x.dtype == FLOAT32 and x.data is None else x

    new = {x: moved(x) for x in (*graph.inputs, *(state.current for state in graph.states))}
    for node in graph.nodes:
        new.update(zip(node.outputs, b.keep(node, [new.get(x, x) for x in node.inputs]), strict=True))
    outputs = {name: moved(new.get(y, y)) for name, y in graph.outputs.items()}
    states = [replace(state, next=moved(new.get(state.next, state.next))) for state in graph.states]
    return replace(graph, nodes=b.graph.nodes, outputs=outputs, states=states)


def in_integers(graph: Graph) -> Graph:
    """From QDQ form, with rounded ends."""
    graph = _without_float_ends(graph)
    result = rewrite(optimize(graph), [_product, _arithmetic, _average, _resize, _softmax, _rescaling])
    for name, y in result.outputs.items():  # not every pass carries it along
        y.quantization = graph.outputs[name].quantization
    return result


def _without_float_ends(graph: Graph) -> Graph:
    readers, inputs = graph.readers(), {x: x for x in (*graph.inputs, *(state.current for state in graph.states))}

    def take_codes(b: Rewriter, node: Node, op: ops.Quantize, *_: Value) -> Value | None:
        if (x := node.inputs[0]) not in inputs or len(readers[x]) > 1:
            return None
        inputs[x] = Value(x.name, node.output.dtype, x.shape, quantization=node.output.quantization)
        return inputs[x]

    graph = rewrite(graph, [take_codes])
    outputs = {name: codes.x if (codes := codes_behind(y)) else y for name, y in graph.outputs.items()}
    states = [_state_in_codes(state, inputs[state.current]) for state in graph.states]
    return replace(graph, inputs=[inputs[x] for x in graph.inputs], outputs=outputs, states=states)


def _state_in_codes(state: State, current: Value) -> State:
    """The plan has given both of its ends one format."""
    if current is state.current:
        return state
    codes, numbers = codes_behind(state.next), current.quantization
    assert codes and numbers
    initial = ops.Quantize().evaluate(
        state.initial, np.array(numbers.scale, FLOAT32), np.array(numbers.zero, current.dtype)
    )
    return replace(state, current=current, next=codes.x, initial=initial.astype(current.dtype))


def _product(b: Rewriter, node: Node, op: ops.Conv | ops.MatMul, *inputs: Value) -> Value | None:
    if not (rule := op.requantization) or rule.rounding != "float":
        return None
    rounding = "wide" if inputs[0].dtype == INT16 else "double"
    # The smallest scales are those of dead channels, and a 64-bit shift could not express them.
    scale = np.maximum(rule.scale, 2.0**-31)
    return b.redo(node, replace(op, requantization=replace(rule, rounding=rounding, scale=scale)), *inputs)


def _arithmetic(b: Rewriter, node: Node, op: ops.QuantizedArithmetic, *inputs: Value) -> Value | None:
    """As TFLite does it: the terms are shifted left, and scaled to twice the coarser one's step."""
    rule = replace(op.requantization, rounding="double")
    if op.function == "mul":
        return b.redo(node, replace(op, requantization=rule), *inputs)
    left_shift = 15 if any(x.dtype == INT16 for x in inputs) else 20
    step = 2 * max(op.scales)
    rule = replace(rule, scale=rule.scale * step / 2**left_shift)
    scales = op.scales[0] / step, op.scales[1] / step
    return b.redo(node, replace(op, requantization=rule, scales=scales, left_shift=left_shift), *inputs)


def _average(b: Rewriter, node: Node, op: ops.AveragePool, x: Value) -> Value | None:
    """Its input has its own format, so the mean of the codes will do. Padding that counts is the zero point."""
    if not (rule := op.requantization) or (rule.scale, rule.zero, rule.dtype) != (1, op.input_zero, x.dtype):
        return None
    counted = np.minimum(np.array(op.counted_pads or 0), np.array(op.pads))
    if counted.any():
        x = b.add(ops.Pad(on_every_axis(map(tuple, counted.tolist()), x.rank)), x, b.constant(rule.zero, x.dtype))
    rest = tuple(map(tuple, (np.array(op.pads) - counted).tolist()))
    plain = replace(op, pads=rest, counted_pads=(), input_zero=0, requantization=None)
    return b.clip(b.redo(node, plain, x), rule.low, rule.high)


def _resize(b: Rewriter, node: Node, op: ops.Resize, x: Value) -> Value | None:
    if op.mode != "linear" or x.dtype == FLOAT32 or op.coordinates not in _Q10_COORDINATES or 1 in op.sizes:
        return None
    ratios = np.array(op.sizes) / np.array(x.shape[1:3])
    if not all(scale == 0 or np.isclose(scale, ratio) for scale, ratio in zip(op.scales, ratios, strict=True)):
        return None
    coordinates = op.coordinates.removeprefix("pytorch_")  # it differs only for a size of 1
    return b.redo(node, ops.Resize(op.sizes, "linear_q10", coordinates), x)


def _softmax(b: Rewriter, node: Node, op: ops.Quantize, *inputs: Value) -> Value | None:
    """The passes have fused only those on the last axis, into a tensor of probabilities."""
    softmax = made_by(inputs[0], ops.Softmax)
    x = codes_behind(softmax.x) if softmax else None
    if not softmax or not x or x.x.dtype not in BYTES:
        return None
    codes = b.redo(softmax.node, ops.QuantizedSoftmax(softmax.op.axis, softmax_powers(x.scale), INT8), x.x)
    real = b.add(ops.Dequantize(), codes, b.constant(PROBABILITIES.scale), b.constant(PROBABILITIES.zero, INT8))
    return _rescaling(b, node, op, real, *inputs[1:])


def _rescaling(b: Rewriter, node: Node, op: ops.Quantize, *inputs: Value) -> Value | None:
    """A Quantize of integers times a number, such as ends a mean or leads from int16 to int8."""
    if not (target := target_of(node, inputs)):
        return None
    line = affine_behind(target.clamp.x)
    cast = made_by(line.x, ops.Cast) if line and line.factor.size == 1 and not line.offset.any() else None
    if line and cast and cast.x.dtype == INT32:
        steps, scale = cast.x, line.factor.item()
    elif codes := codes_behind(target.clamp.x):
        steps, scale = b.map("sub", b.cast(codes.x, INT32), codes.zero), float(codes.scale)
    else:
        return None
    multiplier, shift = map(int, fixed_point(scale / float(target.scale)))
    scaled = b.map("add", b.map("multiply_q31", steps, multiplier, shift), target.zero)
    return b.cast(b.clip(scaled, target.low, target.high), target.dtype)


def run_on_floats(graph: Graph, source: Graph, feeds: Sequence[Feed]) -> Iterator[list[np.ndarray]]:
    """As if the graph had the float ends of its source."""
    floats = {x.name for x in source.inputs if x.dtype == FLOAT32}

    def codes(x: Value, array: np.ndarray) -> np.ndarray:
        if x.name not in floats or not (q := x.quantization):
            return array
        return ops.Quantize().evaluate(array, np.array(q.scale, FLOAT32), np.array(q.zero, x.dtype)).astype(x.dtype)

    def reals(y: Value, original: Value, array: np.ndarray) -> np.ndarray:
        q = y.quantization if original.dtype == FLOAT32 else None
        return (array.astype(FLOAT32) - q.zero) * np.float32(q.scale) if q else array

    rounded = (in_place_of(feed, {x.name: codes(x, feed[x.name]) for x in graph.inputs}) for feed in feeds)
    for results in Runner(graph)(rounded):
        yield list(map(reals, graph.outputs.values(), source.outputs.values(), results))
