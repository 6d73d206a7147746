"""Tells when a file's weights are packed for another kind of processor than the one that runs it.

It judges by the layouts in the file, so it holds for a file of any release, and is silent where they suit both.
"""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from weebill import targets
from weebill.backends.cpu import reader
from weebill.backends.cpu.choices import Choice, ConvProblem
from weebill.backends.cpu.cost_model import product_rate
from weebill.backends.cpu.dynamic_dense import any_bytes
from weebill.backends.cpu.packing import problems, unpack
from weebill.backends.cpu.winograd import Tiling
from weebill.ir.graph import dims
from weebill.ir.ops.dtypes import BYTES, FLOAT16
from weebill.program.operations import Conv, Convolution, Depthwise, DynamicDense
from weebill.program.program import Program
from weebill.program.weight_formats import FORMATS, WORD_BYTES, Layout
from weebill.targets import KernelCosts

NOTICEABLE = 1.1  # the estimated slowdown of all the convolutions together

_DEPTHWISE = 3.0  # roughly the time of its multiply-add, to a dense layer's
_FREE_SIZES = (2, 16, 256)
_TYPICAL_SIZE = 32


class _Loss(NamedTuple):
    slowdown: float
    saves_memory: bool = False  # --optimize memory makes the same choice, and an older file does not record that


def packing_advice(contents: bytes, network: str | None, instruction_set: str) -> str | None:
    """A sentence with the flags to compile with, if the .wb file is slow with this instruction set."""
    target = targets.target_for(instruction_set)
    if target is None:
        return None
    program = reader.read_packed(contents, network)
    layers = [op for op in program.operations if isinstance(op, Convolution) and op.weights.buffer.data is not None]
    has_halves = any(op.input.dtype == FLOAT16 for op in layers)
    computes_halves = instruction_set in targets.FP16_INSTRUCTION_SETS
    if has_halves and computes_halves and not target.allows_fp16:
        target = targets.linux_target(target.architecture.linux)
    if has_halves and not computes_halves:
        cause, flags = "it computes in float16, for which this processor has no arithmetic", " --precision fp32"
    else:
        losses = [_loss(op, target.costs, program.saves_memory) for op in layers]
        times = [_least_time(op, target.costs) for op in layers]
        for op in (op for op in program.operations if isinstance(op, DynamicDense)):
            rows = op.input.shape[0] if isinstance(op.input.shape[0], int) else _TYPICAL_SIZE
            times.append(rows * dims.as_int(op.weights.buffer.size) / target.costs.int8_rate)
            best, stored = (product_rate(Layout(x), target.costs) for x in (any_bytes(target.costs), op.layout))
            losses.append(_Loss(max(best / stored, 1)))
        if np.dot(times, [loss.slowdown for loss in losses]) <= NOTICEABLE * sum(times):
            return None
        may_be_meant = all(loss.saves_memory for loss in losses if loss.slowdown > 1)
        cause, flags = f"its weights are packed for another processor{', or for the least memory' * may_be_meant}", ""
    advice = f"Compile its source with --target {target.name}{flags}"
    return f"this file runs slowly with {instruction_set}, as {cause}. {advice}"


def _least_time(op: Convolution, costs: KernelCosts) -> float:
    """In float32 multiply-adds."""
    pixels = np.prod([size if isinstance(size, int) else _TYPICAL_SIZE for size in _output_sizes(op)], dtype=float)
    inputs = _DEPTHWISE if isinstance(op, Depthwise) else dims.as_int(op.input.shape[3]) / getattr(op, "groups", 1)
    products = pixels * op.window.height * op.window.width * inputs * dims.as_int(op.output.shape[2])
    return products / (costs.int8_rate if op.input.dtype in BYTES and not isinstance(op, Depthwise) else 1)


def _output_sizes(op: Convolution) -> tuple[dims.Dim, ...]:
    batch = op.output.shape[0]
    return batch if isinstance(batch, int) else 1, op.window.output_height, op.window.output_width


def _loss(op: Convolution, costs: KernelCosts, saves_memory: bool) -> _Loss:
    if isinstance(op, Depthwise) or (op.input.dtype not in BYTES and op.window.height != 3):
        return _Loss(1)  # there was no choice, so its weights need not be unpacked
    (problem,) = problems(unpack(Program(operations=[op])))
    stored = Choice.of(op)
    of_layout = _layout_loss(problem, stored.layout, costs, saves_memory) if isinstance(op, Conv) else _Loss(1)
    of_algorithm = 1 if saves_memory else _algorithm_slowdown(problem, stored.tiling, _output_sizes(op), costs)
    return _Loss(of_layout.slowdown * of_algorithm, not stored.tiling and of_layout.saves_memory)


def _layout_loss(problem: ConvProblem, stored: Layout, costs: KernelCosts, saves_memory: bool) -> _Loss:
    _, height, width = problem.output_sizes
    is_plain_bytes = FORMATS[stored].bits == 8 and FORMATS[stored].step_bytes == WORD_BYTES
    if is_plain_bytes and height == 1 and (width == 1 or not isinstance(width, int)):
        return _Loss(1)  # it may have one pixel, and then waits for its weights, not for the arithmetic
    # A format that limits its weights is no rival: the source's type may have ruled it out.
    rivals = [stored, *(layout for layout in problem.layouts() if FORMATS[layout].max_pair_sum is None)]
    rates = {layout: product_rate(layout, costs) for layout in rivals}
    as_small = [layout for layout in rivals if FORMATS[layout].bits <= FORMATS[stored].bits]
    best = max(rates[layout] for layout in (as_small if saves_memory else rivals))
    return _Loss(best / rates[stored], saves_memory=all(rates[layout] <= rates[stored] for layout in as_small))


def _algorithm_slowdown(
    problem: ConvProblem, tiling: Tiling | None, sizes: tuple[dims.Dim, ...], costs: KernelCosts
) -> float:
    """By the compiler's own model of the time. With free sizes, the least at any size."""
    slowdowns = []
    for fixed in {tuple(size if isinstance(size, int) else free for size in sizes) for free in _FREE_SIZES}:
        times = replace(problem, output_sizes=fixed).estimated_times(costs)
        slowdowns.append(times[tiling] / min(times.values()) if tiling in times else 1)
    return min(slowdowns)
