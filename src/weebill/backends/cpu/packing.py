"""From a Program with logical weights to the one that the runtime runs, and back. Neither changes its argument."""

from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import cache
from typing import Any

import numpy as np

from weebill.backends.cpu import dynamic_dense, panels
from weebill.backends.cpu.block_panels import pack_blocks
from weebill.backends.cpu.choices import Choice, ConvProblem
from weebill.backends.cpu.tied_tables import from_panels
from weebill.ir.graph import dims
from weebill.ir.ops.dtypes import FLOAT32, narrowed
from weebill.program.lowering.context import copy_operation
from weebill.program.operations import (
    Block,
    BlockWeights,
    Conv,
    Convolution,
    Depthwise,
    DynamicDense,
    Operation,
    Winograd,
)
from weebill.program.program import Program
from weebill.program.tables import Place
from weebill.program.views import View
from weebill.program.weight_formats import FORMATS
from weebill.support.errors import Error


def problems(program: Program) -> list[ConvProblem]:
    """Those that `pack` makes a choice for, each once."""
    layers = [op for op in program.operations if isinstance(op, Convolution) and op.has_logical_weights]
    return list(dict.fromkeys(map(ConvProblem.of, layers)))


def pack(program: Program, choices: Mapping[ConvProblem, Choice] | None = None) -> Program:
    """A problem that has no choice gets the cost model's. What is packed already stays as it is."""
    chosen = dict(choices or {})
    for problem, choice in chosen.items():
        if replace(choice, block=0, strip_sums=0) not in problem.candidates():
            raise Error(f"weights of shape {list(problem.weights.shape)} cannot be packed as {choice}")
    pack_weights = cache(_pack_weights)  # the strips of a layer share theirs
    packed_blocks: dict[tuple[Any, ...], BlockWeights] = {}  # a table shares those of the layer that it is tied to

    def packed(op: Operation) -> list[Operation]:
        if isinstance(op, DynamicDense):
            return [dynamic_dense.packed(op, program.costs)]
        if isinstance(blocks := getattr(op, "weights", None), BlockWeights) and blocks.is_logical:
            if (key := tuple(vars(blocks).values())) not in packed_blocks:
                packed_blocks[key] = pack_blocks(blocks)
            changes: dict[str, Any] = {"weights": replace(packed_blocks[key])}
            return [replace(op, **changes)]
        if not isinstance(op, Convolution) or not op.has_logical_weights:
            return [op]
        problem = ConvProblem.of(op)
        if problem not in chosen:
            chosen[problem] = problem.default(program.costs, program.saves_memory)
        choice = chosen[problem]
        offset = problem.weight_offset(choice)
        weights = pack_weights(op.weights, problem.groups, problem.is_depthwise, choice, offset)
        return _packed_operations(op, choice, weights.broadcast((op.output.shape[0], *weights.shape)), offset)

    result = _expanded(program, packed)
    return _expanded(result, lambda op: from_panels(op, result.operations))


def unpack(program: Program) -> Program:
    """Integer weights become int8 where that holds them. Those that the model computes stay in panels."""
    unpack_weights = cache(_unpack_weights)

    def unpacked(op: Operation) -> list[Operation]:
        if isinstance(op, DynamicDense):
            return [dynamic_dense.unpacked(op)]
        if not isinstance(op, Convolution) or op.weights.buffer.place != Place.WEIGHTS:
            return [op]
        outputs, channels = dims.as_int(op.output.shape[2]), dims.as_int(op.input.shape[3])
        is_depthwise, shared = isinstance(op, Depthwise), _shared_fields(op)
        groups = outputs if is_depthwise else getattr(op, "groups", 1)
        shape = outputs, op.window.height, op.window.width, channels // groups
        row, offset = op.weights.sliced(0, 0, 1), getattr(op, "weight_offset", 0)
        shared["weights"] = unpack_weights(row, shape, groups, is_depthwise, Choice.of(op), op.input.dtype, offset)
        if is_depthwise:
            return [Depthwise(**shared)]
        return [Conv(**shared, groups=groups, wide_words=getattr(op, "wide_words", 0))]

    return replace(_expanded(program, unpacked), fused_layers=None)


def _pack_weights(logical: View, groups: int, is_depthwise: bool, choice: Choice, offset: int) -> View:
    weights, format = logical.array(), FORMATS[choice.layout]
    if is_depthwise:
        packed = (weights - offset).reshape(groups, -1).T.astype(format.element.name.lower())
    elif choice.tiling is None:
        packed = panels.pack_direct(weights, groups, choice.joins_rows, format, offset)
    else:
        packed = panels.pack_winograd(weights, choice.tiling, format)
    if packed.dtype == FLOAT32:  # the runtime takes denormals for 0, but WebAssembly cannot, and they may be slow there
        packed *= np.abs(packed) >= np.finfo(FLOAT32).tiny
    return View.of(packed.ravel())


def _unpack_weights(
    row: View,
    shape: tuple[int, ...],
    groups: int,
    is_depthwise: bool,
    choice: Choice,
    input_type: np.dtype,
    offset: int,
) -> View:
    packed, format = row.array(), FORMATS[choice.layout]
    if offset:
        packed = packed + np.int16(offset)
    if is_depthwise:
        weights = packed.reshape(-1, groups).T.reshape(shape)
    elif choice.tiling is None:
        weights = panels.unpack_direct(packed, shape, groups, choice.joins_rows, format)
    else:
        weights = panels.unpack_winograd(packed, shape, choice.tiling, format)
    return View.of(weights if input_type.kind == "f" else narrowed(weights))


def _packed_operations(op: Convolution, choice: Choice, weights: View, offset: int) -> list[Operation]:
    shared: dict[str, Any] = _shared_fields(op) | {"weights": weights}
    if not isinstance(op, Conv):
        return [Depthwise(**shared, strip_sums=choice.strip_sums, weight_offset=offset)]
    if choice.tiling is None:
        op = replace(op, weights=weights, layout=choice.layout, joins_rows=choice.joins_rows, weight_offset=offset)
        return [replace(op, block=choice.block, strip_sums=choice.strip_sums, skips_padding=choice.skips_padding)]
    height, width = choice.tiling.tile
    winograd = Winograd(**shared, tile=width, tile_height=0 if height == width else height, block=choice.block)
    if op.input.has_unit_stride:
        return [winograd]
    # The input transform reads whole pixels, and has no staged ring.
    winograd.input = View.new(op.input.dtype, op.input.shape)
    copy = copy_operation(winograd.input, op.input)
    return [replace(copy, origin=replace(op.origin)), winograd] if copy else [winograd]


def _shared_fields(op: Convolution) -> dict[str, Any]:
    return {name: getattr(op, name) for name in Convolution.specs()}


def _expanded(program: Program, expand: Callable[[Operation], list[Operation]]) -> Program:
    """With other operations in the place of each. A Block still ends where it did."""
    parts = list(map(expand, program.operations))
    for index, op in enumerate(program.operations):
        if isinstance(op, Block):
            added = sum(len(part) - 1 for part in parts[index + 1 : index + 1 + op.length])
            parts[index] = [replace(op, length=op.length + added)]
    return replace(program, operations=[op for part in parts for op in part])
