"""Lowers pooling, resizing, and the way from a frame to a canvas."""

from weebill.ir import ops
from weebill.ir.graph import Node, Shape, dims
from weebill.program import operations
from weebill.program.lowering import requantization
from weebill.program.lowering.context import Lowering, lowers
from weebill.program.operations import Coordinates, Sampling, Window
from weebill.program.views import View
from weebill.support.errors import UnsupportedError


def as_image(shape: Shape, spatial_axes: int) -> Shape:
    """[batch, height, width, channels]"""
    if spatial_axes > 2:
        raise UnsupportedError(f"it has {spatial_axes} spatial axes (supported: 1, 2)")
    first = len(shape) - 1 - spatial_axes
    return dims.product(shape[:first]), *(1,) * (2 - spatial_axes), *shape[first:]


def window_of(op: ops.Window, kernel: tuple[int, ...], output: Shape) -> Window:
    (height, width), (stride_y, stride_x) = (1, 1, *kernel)[-2:], (1, 1, *op.strides)[-2:]
    dilation_y, dilation_x = (1, 1, *op.dilations)[-2:]
    top, left = (0, 0, *(before for before, _ in op.pads))[-2:]
    return Window(
        output_height=output[1],
        output_width=output[2],
        top=top,
        left=left,
        height=height,
        width=width,
        stride_y=stride_y,
        stride_x=stride_x,
        dilation_y=dilation_y,
        dilation_x=dilation_x,
    )


@lowers(ops.MaxPool, ops.AveragePool)
def _pool(lowering: Lowering, node: Node, op: ops.MaxPool | ops.AveragePool) -> View:
    x, axes = lowering.view(node.inputs[0]), len(op.kernel)
    source = lowering.shaped(x, *as_image(x.shape, axes), unit_stride=True)
    result, output = lowering.result(node.output, *as_image(node.output.shape, axes))
    pool = operations.Pool(input=source, output=output, window=window_of(op, op.kernel, output.shape))
    if isinstance(op, ops.AveragePool):
        counted = [tuple(map(dims.minimum, *pair)) for pair in zip(op.counted_pads, op.pads, strict=False)]
        down, across = [(0, 0), (0, 0), *counted][-2:]
        (pool.counted_top, pool.counted_bottom), (pool.counted_left, pool.counted_right) = down, across
        pool.average, pool.input_zero = True, op.input_zero
        pool.requantization = requantization.stored(op.requantization)
    lowering.emit(pool)
    return result


@lowers(ops.Resize)
def _resize(lowering: Lowering, node: Node, op: ops.Resize) -> View:
    x = lowering.view(node.inputs[0])
    result, output = lowering.result(node.output, *node.output.shape)
    lowering.emit(
        operations.Resize(
            input=lowering.shaped(x, *x.shape, unit_stride=True),
            output=output,
            sampling=Sampling[op.mode.upper()],
            coordinates=Coordinates[op.coordinates.upper()],
            scale_y=op.scales[0],
            scale_x=op.scales[1],
        )
    )
    return result


@lowers(ops.FitImage)
def _fit_image(lowering: Lowering, node: Node, op: ops.FitImage) -> View:
    x, (_, height, width, channels) = lowering.view(node.inputs[0]), node.output.shape
    result, output = lowering.result(node.output, height, width * channels)
    if op.frame == "i420":  # the rows of its chroma planes are not those of the array
        x = lowering.shaped(x, x.shape[0] * x.shape[1], unit_stride=True).as_shape(*x.shape)
    region = op.region or (0, 0, 0, 0)
    lowering.emit(
        operations.FitImage(
            input=lowering.shaped(x, x.shape[0], x.shape[1] * x.shape[2], unit_stride=True),
            output=output,
            is_nv12=op.resamples_planes,
            mix=View.of(op.mix),
            scaled_height=op.scaled[0],
            scaled_width=op.scaled[1],
            top=op.corner[0],
            left=op.corner[1],
            fill=op.fill,
            table=None if op.table is None else View.of(op.table),
            skips_antialiasing=not op.antialias,
            yuv=operations.Yuv[op.frame.upper()] if op.matrix else operations.Yuv.NONE,
            to_rgb=op.format.yuv_terms if op.matrix else (),
            region_top=region[0],
            region_left=region[1],
            region_height=region[2],
            region_width=region[3],
        )
    )
    return result
