"""Lowers Conv: to the depthwise, Winograd or direct operation, with packed weights."""

from dataclasses import replace
from typing import Any

import numpy as np

from weebill.ir import ops
from weebill.ir.graph import Node, Shape, dims
from weebill.ir.ops.dtypes import BYTES, FLOAT32, INT8, INT16
from weebill.ir.ops.movement import permute
from weebill.program import algorithm, operations, packing
from weebill.program.lowering.context import Lowering, lowers
from weebill.program.lowering.epilogue import build_epilogue
from weebill.program.lowering.integer_sums import IntegerSums
from weebill.program.lowering.matmul import pack_while_running
from weebill.program.lowering.spatial import as_image, window_of
from weebill.program.operations import PANEL, Layout, Window
from weebill.program.options import CompileOptions
from weebill.program.views import View, typical
from weebill.support.errors import UnsupportedError

# With fewer channels than this a tap is too short a segment, and the window's rows are joined in a staged copy.
FEW_CHANNELS = 8


@lowers(ops.Conv)
def _convolution(lowering: Lowering, node: Node, op: ops.Conv) -> View:
    x, weights, bias = node.inputs
    kernel = tuple(map(dims.as_int, weights.shape[1:-1]))
    source_shape, shape = _image_shapes(lowering, node, len(kernel))
    window = window_of(op, kernel, shape)
    outputs, inputs = dims.as_int(weights.shape[0]), dims.as_int(weights.shape[-1])
    data = None if weights.data is None else weights.data.reshape(outputs, window.height, window.width, inputs)
    sums, layer = None, (weights, bias, x.dtype, op.groups, op.input_zero, op.requantization)
    if data is not None and bias.data is not None and x.dtype.kind != "f":
        sums = lowering.once(layer, IntegerSums, op, x.dtype, data, bias.data)
        data = sums.weights
    is_depthwise = data is not None and op.groups == outputs > 1 and inputs == 1 and (not sums or sums.fit_floats)

    if is_depthwise and not lowering.options.saves_memory and _is_column(source_shape, window):
        source_shape, window = permute(source_shape, (0, 2, 1, 3)), _as_row(window)

    takes_residual = not is_depthwise and outputs // op.groups % PANEL == 0
    flat = shape[0], shape[1] * shape[2], outputs
    epilogue, result, output = build_epilogue(lowering, node, sums.rule if sums else None, flat, takes_residual)
    common: dict[str, Any] = {"output": output, "window": window, "epilogue": epilogue, "input_zero": op.input_zero}

    def source(unit_stride: bool) -> View:
        return lowering.shaped(lowering.view(x), *source_shape, unit_stride=unit_stride)

    def for_each_batch(packed: View) -> View:
        return packed.as_shape(1, dims.product(packed.shape)).broadcast((shape[0], dims.product(packed.shape)))

    if data is None or bias.data is None:
        packed, epilogue.bias = _computed_weights(lowering, node, op)
        lowering.emit(operations.Conv(input=source(False), weights=for_each_batch(packed), **common))
        return result
    wide_words = sums.wide_words if sums else 0
    epilogue.bias = View.of(packing.by_channel(sums.bias_rows if sums else bias.data[None]))
    epilogue.requantization.has_headroom = bool(sums and sums.has_headroom)
    if is_depthwise:
        weight_type = FLOAT32 if sums and not lowering.options.target.costs.has_integer_depthwise else data.dtype
        packed = View.of(data.reshape(outputs, -1).T.astype(weight_type))
        lowering.emit(operations.Depthwise(input=source(True), weights=for_each_batch(packed), **common))
    elif not wide_words and (tile := _winograd_tile(data, x.dtype, op, window, shape, lowering.options)):
        packed = View.of(packing.winograd(data, tile))
        lowering.emit(operations.Winograd(input=source(True), weights=for_each_batch(packed), tile=tile, **common))
    else:
        joins_rows = op.groups == 1 and window.dilation_x == 1 and window.width > 1 and inputs < FEW_CHANNELS
        # A layer of one pixel waits for its weights, not for the arithmetic.
        options = replace(lowering.options, saves_memory=True) if dims.product(shape[:3]) == 1 else lowering.options
        layout, array = lowering.once(
            (layer, joins_rows, options), _pack_direct, data, x.dtype, op.groups, joins_rows, bool(wide_words), options
        )
        common |= {"layout": layout, "groups": op.groups, "joins_rows": joins_rows, "wide_words": wide_words}
        lowering.emit(operations.Conv(input=source(False), weights=for_each_batch(View.of(array)), **common))
    return result


def _image_shapes(lowering: Lowering, node: Node, spatial_axes: int) -> tuple[Shape, Shape]:
    """A dense layer is one row of pixels; or one for each batch, where that saves copying an operand."""
    x, y = node.inputs[0].shape, node.output.shape
    if spatial_axes:
        return as_image(x, spatial_axes), as_image(y, spatial_axes)
    followers = lowering.fusion.followers(node)
    operands = [lowering.views[v].broadcast(y) for n in followers for v in n.inputs if v in lowering.views]
    views = [lowering.view(node.inputs[0]), *operands]
    is_flat = len(x) < 4 or all(view.reshaped((dims.product(x[:-1]), view.shape[-1])) for view in views)
    batch, pixels = (1, dims.product(x[:-1])) if is_flat else (x[0], dims.product(x[1:-1]))
    return (batch, 1, pixels, x[-1]), (batch, 1, pixels, y[-1])


def _is_column(source_shape: Shape, window: Window) -> bool:
    return source_shape[2] == window.width == window.output_width == 1 and window.left == 0


def _as_row(column: Window) -> Window:
    """The depthwise kernels run along rows, and TFLite lays a sequence down a column."""
    return Window(
        output_height=1,
        output_width=column.output_height,
        left=column.top,
        width=column.height,
        stride_x=column.stride_y,
        dilation_x=column.dilation_y,
    )


def _computed_weights(lowering: Lowering, node: Node, op: ops.Conv) -> tuple[View, View]:
    _, weights, bias = map(lowering.view, node.inputs)
    if weights.dtype != FLOAT32 or op.groups != 1:
        raise UnsupportedError("its weights and bias must be constants")
    matrix = lowering.shaped(weights, 1, weights.shape[0], dims.product(weights.shape[1:])).transposed((0, 2, 1))
    padded = View.new(FLOAT32, (1, bias.shape[0] + PANEL - 1))
    lowering.copy(padded.sliced(1, 0, bias.shape[0]), bias)
    return pack_while_running(lowering, matrix), padded


def _winograd_tile(
    weights: np.ndarray, dtype: np.dtype, op: ops.Conv, window: Window, shape: Shape, options: CompileOptions
) -> int | None:
    is_plain = op.groups == 1 and set(op.strides) | set(op.dilations) == {1}
    if not is_plain or (window.height, window.width) != (3, 3) or dtype == INT16:
        return None
    batch = shape[0] if isinstance(shape[0], int) else 1
    return algorithm.winograd_tile(weights, batch, typical(shape[1]), typical(shape[2]), options)


def _pack_direct(
    weights: np.ndarray, dtype: np.dtype, groups: int, joins_rows: bool, is_wide: bool, options: CompileOptions
) -> tuple[Layout, np.ndarray]:
    if dtype in BYTES and weights.dtype == INT8:
        if options.target.costs.has_matrix_products and not is_wide:
            return Layout.INT8_K8, packing.direct(weights, groups, joins_rows, Layout.INT8_K8)
        packed = packing.direct(weights, groups, joins_rows, Layout.INT8)
        if packing.pairs_are_small(packed):
            return Layout.NONSATURATING_INT8, packed
        if options.target.costs.has_byte_products or options.saves_memory:
            return Layout.INT8, packed
    layout = Layout[dtype.name.upper()] if dtype.kind == "f" else Layout.INT16
    return layout, packing.direct(weights, groups, joins_rows, layout)
