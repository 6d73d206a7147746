"""Tells when a file's weights are packed for another kind of processor than the one that runs it.

It judges by the layouts in the file, so it holds for a file of any release, and is silent where they suit both.
"""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from weebill import targets
from weebill.backends.cpu import reader
from weebill.ir.graph import dims
from weebill.ir.ops.dtypes import BYTES, FLOAT16, INT8
from weebill.program import algorithm
from weebill.program.operations import PANEL, Conv, Convolution, Depthwise, Layout, Winograd
from weebill.program.options import CompileOptions

NOTICEABLE = 1.1  # the estimated slowdown of all the convolutions together

# Rough ratios of time. They need only tell a noticeable loss from a negligible one.
_PLAIN_C = 10.0  # to a vector kernel
_WIDENED_ON_LOAD = 1.5  # to weights that are stored wide
_DEPTHWISE_IN_FLOATS = 1.5  # to integers, where there is a kernel for those
_DEPTHWISE = 3.0  # of its multiply-add, to a dense layer's
_FREE_SIZES = (2, 16, 256)
_TYPICAL_SIZE = 32


class _Loss(NamedTuple):
    slowdown: float
    saves_memory: bool = False  # --optimize memory makes the same choice, and an older file does not record that


def packing_advice(
    contents: bytes, network: str | None, metadata: Mapping[str, str], instruction_set: str
) -> str | None:
    """A sentence with the flags to compile with, if the .wb file is slow with this instruction set."""
    target = targets.target_for(instruction_set)
    if target is None:
        return None
    operations = reader.read(contents, network).operations
    layers = [op for op in operations if isinstance(op, Convolution) and op.weights.buffer.data is not None]
    has_halves = any(op.input.dtype == FLOAT16 for op in layers)
    computes_halves = instruction_set in targets.FP16_INSTRUCTION_SETS
    if has_halves and computes_halves and not target.allows_fp16:
        target = targets.linux_target(target.architecture.name)
    options = CompileOptions(target, saves_memory=metadata.get("optimize") == "memory")
    if has_halves and not computes_halves:
        cause, flags = "it computes in float16, for which this processor has no arithmetic", " --precision fp32"
    else:
        losses = [_loss(op, options) for op in layers]
        times = [_least_time(op, options) for op in layers]
        if np.dot(times, [loss.slowdown for loss in losses]) <= NOTICEABLE * sum(times):
            return None
        may_be_meant = all(loss.saves_memory for loss in losses if loss.slowdown > 1)
        cause, flags = f"its weights are packed for another processor{', or for the least memory' * may_be_meant}", ""
    advice = f"Compile its source with --target {target.name}{flags}"
    return f"this file runs slowly with {instruction_set}, as {cause}. {advice}"


def _least_time(op: Convolution, options: CompileOptions) -> float:
    """In float32 multiply-adds."""
    pixels = np.prod([size if isinstance(size, int) else _TYPICAL_SIZE for size in _output_sizes(op)], dtype=float)
    inputs = _DEPTHWISE if isinstance(op, Depthwise) else dims.as_int(op.input.shape[3]) / getattr(op, "groups", 1)
    products = pixels * op.window.height * op.window.width * inputs * dims.as_int(op.output.shape[2])
    return products / (
        options.target.costs.int8_rate if op.input.dtype in BYTES and not isinstance(op, Depthwise) else 1
    )


def _output_sizes(op: Convolution) -> tuple[dims.Dim, ...]:
    batch = op.output.shape[0]
    return batch if isinstance(batch, int) else 1, op.window.output_height, op.window.output_width


def _loss(op: Convolution, options: CompileOptions) -> _Loss:
    if isinstance(op, Conv):
        of_layout, of_algorithm = _layout_loss(op, options), _algorithm_loss(op, options)
        may_be_meant = of_layout.saves_memory or of_layout.slowdown == 1
        return _Loss(of_layout.slowdown * of_algorithm.slowdown, may_be_meant)
    if isinstance(op, Winograd):
        return _algorithm_loss(op, options)
    if op.input.dtype not in BYTES or (op.weights.dtype.kind != "f") == options.target.costs.has_integer_depthwise:
        return _Loss(1)
    return _Loss(_DEPTHWISE_IN_FLOATS if options.target.costs.has_integer_depthwise else _PLAIN_C)


def _layout_loss(op: Conv, options: CompileOptions) -> _Loss:
    if op.input.dtype not in BYTES:
        return _Loss(1)
    if op.layout == Layout.INT8_K8:
        return _Loss(1 if options.target.costs.has_matrix_products else _PLAIN_C)
    if op.layout == Layout.INT16:
        is_widened = options.target.costs.has_byte_products and _fits_bytes(_packed(op))
        return _Loss(options.target.costs.int8_rate / options.target.costs.int16_rate if is_widened else 1)
    if op.window.output_height == 1 and (op.window.output_width == 1 or not isinstance(op.window.output_width, int)):
        return _Loss(1)  # it may have one pixel, and then waits for its weights, not for the arithmetic
    if options.target.costs.has_matrix_products and not op.wide_words:
        return _Loss(options.target.costs.int8_rate / targets.NEON_DOT.int8_rate)
    keeps_bytes = options.target.costs.has_byte_products or options.saves_memory
    return (
        _Loss(1)
        if keeps_bytes or op.layout == Layout.NONSATURATING_INT8
        else _Loss(_WIDENED_ON_LOAD, saves_memory=True)
    )


def _algorithm_loss(op: Conv | Winograd, options: CompileOptions) -> _Loss:
    """By the compiler's own model of the time. With free sizes, the least at any size."""
    weights = _winograd_candidate(op)
    if weights is None or options.saves_memory:
        return _Loss(1)
    slowdowns = []
    for free in _FREE_SIZES:
        batch, height, width = (size if isinstance(size, int) else free for size in _output_sizes(op))
        times = algorithm.estimated_times(weights, batch, height, width, options)
        chosen = op.tile if isinstance(op, Winograd) else None
        if chosen and weights.dtype.kind != "f":  # another tile may not be exact for the real weights
            times = {tile: times[tile] for tile in (None, chosen)}
        slowdowns.append(times[chosen] / min(times.values()) if min(times.values()) else 1)
    return _Loss(min(slowdowns))


def _winograd_candidate(op: Conv | Winograd) -> np.ndarray | None:
    """[outputs, 3, 3, inputs], if the compiler had the choice. Zeros stand for weights that are transformed."""
    outputs, inputs, window = dims.as_int(op.output.shape[2]), dims.as_int(op.input.shape[3]), op.window
    if isinstance(op, Winograd):
        return np.zeros((outputs, 3, 3, inputs), INT8 if op.input.dtype in BYTES else op.input.dtype)
    steps = {window.stride_x, window.stride_y, window.dilation_x, window.dilation_y}
    is_plain = (window.height, window.width, op.groups) == (3, 3, 1) and steps == {1} and not op.joins_rows
    if not is_plain or op.wide_words or (op.input.dtype.kind != "f" and op.input.dtype not in BYTES):
        return None
    packed = _packed(op)
    in_word = 1 if packed.dtype.kind == "f" else (8 if op.layout == Layout.INT8_K8 else 4) // packed.itemsize
    panels = packed.reshape(-(-outputs // PANEL), 9, -1, PANEL, in_word).transpose(0, 3, 1, 2, 4)
    weights = panels.reshape(len(panels) * PANEL, 3, 3, -1)[:outputs, :, :, :inputs]
    return weights.astype(INT8) if packed.dtype.kind != "f" and _fits_bytes(packed) else weights


def _packed(op: Conv) -> np.ndarray:
    view = op.weights
    assert view.buffer.data is not None
    return view.buffer.data.view(view.dtype)[dims.as_int(view.offset) :][: dims.as_int(view.shape[1])]


def _fits_bytes(weights: np.ndarray) -> bool:
    return bool((weights == weights.astype(INT8)).all())
