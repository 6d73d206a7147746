"""How each operator that is not elementwise begins a layer."""

import math
from collections.abc import Callable
from typing import Any, Protocol

import numpy as np

from weebill.backends.npu.compiler.elementwise import narrowed, scaled
from weebill.backends.npu.compiler.layers import NpuLayer, Operand
from weebill.backends.npu.compiler.tensors import NpuTensor, Sizes
from weebill.backends.npu.hardware import Hardware
from weebill.backends.npu.isa import Argument, Axis
from weebill.ir.graph import Node, Value, dims
from weebill.ir.ops import AveragePool, Conv, Gather, MatMul, MaxPool, Pad, QuantizedSoftmax, Reduce, Resize, Window
from weebill.ir.ops.dtypes import FLOAT32, INT8, INT32, INT64, limits

MAX_REDUCED_AT_ONCE = 256


class Context(Protocol):
    hardware: Hardware
    fuses: bool

    def tensor(self, value: Value) -> NpuTensor: ...
    def channels_last(self, node: Node, tensor: NpuTensor) -> NpuTensor: ...
    def stored(self, layer: NpuLayer, value: Argument, result: NpuTensor) -> NpuTensor: ...


Begun = tuple[NpuLayer, Argument]


def shape_of(value: Value) -> Sizes:
    return tuple(map(dims.as_int, value.shape))


def new_layer(node: Node, kind: str, output_shape: Sizes, shape: Sizes | None = None) -> NpuLayer:
    return NpuLayer(node.name, kind, [node.name, *node.absorbed], output_shape, shape or output_shape or (1,))


def _under(layer: NpuLayer, x: NpuTensor, slides: dict[int, Axis]) -> Operand:
    """Puts `x` under the layer's window. A window along the last axis takes one more, for channels."""
    if len(x.shape) - 1 in slides:
        x, layer.shape = x.as_shape(*x.shape, 1), (*layer.shape, 1)
    layer.window = [slides.get(axis, Axis()) for axis in range(x.rank - 1)]
    return layer.add(Operand("input", x))


def _slides(op: Window, kernel: Sizes, output_shape: Sizes) -> dict[int, Axis]:
    firsts = [-dims.as_int(before) for before, _ in op.pads]
    return dict(enumerate(map(Axis, kernel, op.dilations, firsts, op.strides), len(output_shape) - 1 - len(kernel)))


def _listed(starts: np.ndarray, taps: int = 1) -> Axis:
    return Axis(taps, stride=0, listed=tuple(starts.tolist()))


def weight_zero(weights: np.ndarray) -> int | None:
    """The zero point with which they are int8, if there is one. A uint8 model's weights come as int16."""
    low, high = int(weights.min()), int(weights.max())
    zero = max(-128 - low, min(127 - high, 0))
    return zero if high + zero <= 127 and abs(zero) < 256 else None


def _with_weights(layer: NpuLayer, weights: NpuTensor, zero: int) -> Operand:
    known = weights.buffer.data
    layer.weight_zero = zero
    layer.bits = 4 if known is not None and known.dtype == INT8 and known.min() >= -8 and known.max() <= 7 else 8
    return layer.add(Operand("weights", weights.broadcast((*layer.shape[:-1], *weights.shape[-3:]))))


def _finished_sums(context: Context, layer: NpuLayer, total: Argument, bias: np.ndarray | None, rule: Any) -> Begun:
    """Bias, scale and clamp. Unfused, each is a pass of its own over the accumulators."""

    def between(value: Argument) -> Argument:
        return layer.next_pass(value) if layer.on_array and not context.fuses else value

    if bias is not None and bias.any():
        total = between(layer.do("add", total, layer.number(bias)))
    if rule:
        total = narrowed(layer, between(scaled(layer, total, rule)), rule)
    return layer, total


def _convolution(context: Context, node: Node, op: Conv) -> Begun:
    x = context.channels_last(node, context.tensor(node.inputs[0]))
    weights, bias = node.inputs[1].data, node.inputs[2].data
    assert weights is not None
    shape, groups, depth, zero = shape_of(node.output), op.groups, weights.shape[-1], weight_zero(weights) or 0
    slides, codes = _slides(op, weights.shape[1:-1], shape), (weights + zero).astype(INT8)
    if depth == 1 and groups == shape[-1]:
        layer = new_layer(node, "depthwise", shape)
        seen = layer.stream(_under(layer, x, slides))
        by_channel = NpuTensor.constant(codes.reshape(groups, -1, 1).transpose(1, 2, 0))
        by_tap = layer.stream(_with_weights(layer, by_channel, zero))
        total = layer.do("dot", seen, op.input_zero, by_tap, zero, layer.bits)
    else:
        # The groups are one more pixel axis, along which the weights change.
        kind = "convolution" if slides or len(shape) > 2 else "dense"
        layer = new_layer(node, kind, shape, (*shape[:-1], groups, shape[-1] // groups))
        layer.on_array, layer.input_zero = True, op.input_zero
        _under(layer, x.as_shape(*x.shape[:-1], groups, depth), slides)
        by_group = codes.reshape(groups, layer.shape[-1], -1, depth).transpose(0, 2, 3, 1)
        _with_weights(layer, NpuTensor.constant(by_group), zero)
        total = layer.do("load", layer.stream(None))
    return _finished_sums(context, layer, total, bias, op.requantization)


def _matmul(context: Context, node: Node, op: MatMul) -> Begun:
    a, b = map(context.tensor, node.inputs)
    a = context.channels_last(node, a)
    if b.buffer.data is None:
        b = context.channels_last(node, b)
    layer = new_layer(node, "matmul", shape_of(node.output))
    layer.on_array, layer.input_zero = True, op.zeros[0]
    _under(layer, a.broadcast((*layer.shape[:-1], a.shape[-1])), {})
    _with_weights(layer, b.as_shape(*b.shape[:-2], 1, 1, *b.shape[-2:]), op.zeros[1])
    return _finished_sums(context, layer, layer.do("load", layer.stream(None)), None, op.requantization)


def _pool(context: Context, node: Node, op: MaxPool | AveragePool) -> Begun:
    x = context.channels_last(node, context.tensor(node.inputs[0]))
    layer = new_layer(node, "pool", shape_of(node.output))
    seen = layer.stream(_under(layer, x, _slides(op, op.kernel, layer.shape)))
    if isinstance(op, MaxPool):
        return layer, layer.do("highest", seen, int(limits(x.dtype)[0]))
    total, divisor = layer.do("sum", seen, op.input_zero), op.divisor(x.shape[-1 - len(op.kernel) : -1])
    if not (rule := op.requantization):
        return layer, layer.do("div_round", total, layer.number(divisor))
    mean = layer.do("fdiv", layer.do("to_float", total), layer.number(divisor, FLOAT32))
    return layer, narrowed(layer, scaled(layer, mean, rule, is_float=True), rule)


def _reduced(context: Context, node: Node, function: str, x: NpuTensor, axes: Sizes) -> Begun:
    """Long axes go by blocks, so that no row has to fit in SRAM, and the lanes share a single row."""
    most = min(MAX_REDUCED_AT_ONCE, context.hardware.sram_bytes // 64)
    while math.prod(x.shape[axis] for axis in axes) > most:
        longest = max(axes, key=x.shape.__getitem__)
        block = min(math.isqrt(x.shape[longest]) + 1, most)
        layer, value = _blocks(node, function, x, {longest: block})
        x = context.stored(layer, value, NpuTensor.dense(INT64 if function == "sum" else x.dtype, layer.output_shape))
    return _blocks(node, function, x, {axis: x.shape[axis] for axis in axes})


def _blocks(node: Node, function: str, x: NpuTensor, blocks: dict[int, int]) -> Begun:
    layer = new_layer(node, "reduction", tuple(-(-size // blocks.get(axis, 1)) for axis, size in enumerate(x.shape)))
    slides = {axis: Axis(block, stride=block) for axis, block in blocks.items()}
    low, high = limits(x.dtype)
    operation, padding = {"sum": ("sum", 0), "max": ("highest", low), "min": ("lowest", high)}[function]
    return layer, layer.do(operation, layer.stream(_under(layer, x, slides)), int(padding))


def _reduce(context: Context, node: Node, op: Reduce) -> Begun:
    x = context.tensor(node.inputs[0])
    layer, value = _reduced(context, node, op.function, x, op.axes)
    return layer, layer.do("wrap", value, -(2**31), 32) if op.function == "sum" and x.dtype == INT32 else value


def _softmax(context: Context, node: Node, op: QuantizedSoftmax) -> Begun:
    """The row's maximum, its sum of exponentials, then the quotients."""
    x = context.tensor(node.inputs[0])

    def along_row(function: str, tensor: NpuTensor, dtype: np.dtype) -> NpuTensor:
        layer, value = _reduced(context, node, function, tensor, (op.axis,))
        return context.stored(layer, value, NpuTensor.dense(dtype, layer.output_shape))

    def exponentials() -> Begun:
        layer = new_layer(node, "softmax", x.shape)
        return layer, layer.look_up(op.powers, layer.do("sub", layer.load(highest), layer.load(x)))

    highest = along_row("max", x, x.dtype)
    layer, power = exponentials()
    terms = context.stored(layer, layer.do("shift_round", power, 12), NpuTensor.dense(INT32, x.shape))
    totals = along_row("sum", terms, INT64)
    layer, power = exponentials()
    total, (low, high) = layer.load(totals), map(int, limits(op.dtype))
    share = layer.do("mul_q31", layer.do("reciprocal", total), power)
    shift = layer.do("add", layer.do("top_bit", total), 12 - 8 * op.dtype.itemsize)
    return layer, layer.do("narrow", layer.do("shift_round", share, shift), low, low, high)


def _picked(node: Node, kind: str, x: NpuTensor, slides: dict[int, Axis], fill: int = 0) -> Begun:
    layer = new_layer(node, kind, shape_of(node.output))
    return layer, layer.do("tap", layer.stream(_under(layer, x, slides)), fill, 0)


def _pad(context: Context, node: Node, op: Pad) -> Begun:
    x = context.tensor(node.inputs[0])
    slides = {axis: Axis(first=-dims.as_int(pair[0])) for axis, pair in enumerate(op.pads) if any(pair)}
    return _picked(node, "pad", x, slides, node.inputs[1].scalar)


def _gather(context: Context, node: Node, op: Gather) -> Begun:
    x, indices = context.tensor(node.inputs[0]), np.asarray(node.inputs[1].data, INT64)
    return _picked(node, "gather", x, {op.axis: _listed(indices % x.shape[op.axis])})


def _resize(context: Context, node: Node, op: Resize) -> Begun:
    x, shape = context.tensor(node.inputs[0]), shape_of(node.output)
    samples = {axis: op.samples(axis, x.shape[axis]) for axis in (1, 2)}
    taps = 1 if op.mode.startswith("nearest") else 2
    slides = {axis: _listed(starts, taps) for axis, (starts, _, _) in samples.items()}
    if taps == 1:
        return _picked(node, "resize", x, slides)
    layer, in_floats = new_layer(node, "resize", shape), op.mode == "linear"
    seen = layer.stream(_under(layer, x, slides))

    def corner(tap: int) -> Argument:
        value = layer.do("tap", seen, 0, tap)  # padding has weight 0
        return layer.do("to_float", value) if in_floats else value

    def between(below: Argument, above: Argument, axis: int) -> Argument:
        rise = layer.do("fsub" if in_floats else "sub", above, below)
        weight = layer.number(samples[axis][2].reshape(-1, *[1] * (3 - axis)), FLOAT32 if in_floats else INT32)
        step = layer.do("fmul" if in_floats else "mul", rise, weight)
        return layer.do("fadd", below, step) if in_floats else layer.do("add", layer.do("shift_left", below, 10), step)

    mixed = between(between(corner(0), corner(2), 1), between(corner(1), corner(3), 1), 2)
    return layer, layer.do("round_even", mixed) if in_floats else layer.do("shift_round", mixed, 20)


BEGINS: dict[type, Callable[[Context, Node, Any], Begun]] = {
    Conv: _convolution,
    MatMul: _matmul,
    MaxPool: _pool,
    AveragePool: _pool,
    Reduce: _reduce,
    QuantizedSoftmax: _softmax,
    Pad: _pad,
    Gather: _gather,
    Resize: _resize,
}
