"""Finds which operations can run on some rows of their tensors, and along which axes those rows lie."""

from collections import defaultdict
from dataclasses import dataclass
from typing import NamedTuple

from weebill.ir.graph import Dim, dims
from weebill.program import operations
from weebill.program.fields import MAX_LIST
from weebill.program.memory.receptive_field import ReceptiveField
from weebill.program.operations import Operation, Window
from weebill.program.program import Program
from weebill.program.tables import Place
from weebill.program.views import Buffer, View, typical

NO_AXIS = -1


class Images(NamedTuple):
    batch: Dim
    height: Dim


class Operand(NamedTuple):
    view: View
    axis: int
    images: Images
    field: ReceptiveField = ReceptiveField()


@dataclass(eq=False)
class RowLayer:
    step: int
    op: Operation
    result: Operand
    inputs: list[Operand]

    @property
    def granule(self) -> int:
        """Winograd's tiles stay where they are, so that floats are rounded alike wherever a strip starts."""
        return (self.op.tile_height or self.op.tile) if isinstance(self.op, operations.Winograd) else 1


def row_layers(program: Program) -> list[RowLayer | None]:
    """For each operation, if it is one."""
    local: list[Operation | None] = []
    for group in program.top_level():
        local += [group[0]] if _is_local(group[0]) else [None] * len(group)
    images = _images_of_results([op for op in local if op])
    return [_row_layer(step, op, images.get(id(op))) if op else None for step, op in enumerate(local)]


def has_whole_pixels(view: View) -> bool:
    """Whether it is the same channels of every pixel of its buffer, in order. Its rows then lie in the buffer's."""
    size = view.dtype.itemsize
    if view.is_dense and dims.product(view.shape) * size == view.buffer.size:
        return True
    pixels = view.reshaped((dims.product(view.shape[:-1]), view.shape[-1])) if view.rank > 1 else None
    if not pixels or not pixels.has_unit_stride or pixels.shape[0] * pixels.strides[0] * size != view.buffer.size:
        return False
    return dims.bounds(pixels.strides[0] - view.offset - view.shape[-1])[0] >= 0


def _is_local(op: Operation) -> bool:
    views = _pixel_views(op)
    if not views or any(view.buffer.place != Place.WEIGHTS and view not in views for view, _ in op.tensors()):
        return False
    sizes = [size for view in views for size in (view.offset, *view.shape, *view.strides)]
    return _result(op).buffer.place == Place.ARENA and not dims.has_capacities(sizes) and 0 not in _result(op).shape


def _result(op: Operation) -> View:
    return next(view for view, written in op.tensors() if written)


def _sliding_window(op: Operation) -> Window | None:
    """A dense layer has a window too, but all its pixels are one row."""
    if not isinstance(op, operations.Convolution | operations.Pool):
        return None
    window = op.window
    is_dense_layer = (
        isinstance(op, operations.Conv)
        and (window.height, window.width, window.stride_x, window.top, window.left) == (1, 1, 1, 0, 0)
        and op.input.shape[1:3] == (window.output_height, window.output_width)
        and window.output_height == 1
    )
    return None if is_dense_layer else window


def _pixel_views(op: Operation) -> list[View]:
    """The tensors that have a part for each pixel. A window's input comes first. Other kinds have none."""
    match op:
        case operations.Convolution():
            return [op.input, *(view for view, _ in op.tensors() if view.shape == op.output.shape)]
        case operations.Elementwise():
            return [*op.program.operands, op.output]
        case operations.QuantizedArithmetic():
            return [op.a, op.b, op.output]
        case operations.Pool() | operations.Copy() | operations.Lookup():
            return [op.input, op.output]
    return []


def _images_of_results(local: list[Operation]) -> dict[int, Images]:
    """By an operation's id. One that has no window has lost its rows, and takes those of a neighbour."""
    found: dict[int, Images] = {}
    known: list[tuple[Buffer, Images]] = []
    flat_users: defaultdict[Buffer, list[Operation]] = defaultdict(list)
    for op in local:
        views = _pixel_views(op)
        if window := _sliding_window(op):
            found[id(op)] = Images(views[0].shape[0], window.output_height)
            known += [(views[0].buffer, Images(*views[0].shape[:2])), (_result(op).buffer, found[id(op)])]
        else:
            for view in filter(has_whole_pixels, views):
                flat_users[view.buffer].append(op)
    for buffer, images in known:  # it grows
        for op in flat_users.pop(buffer, ()):
            if found.setdefault(id(op), images) == images:
                known += [(view.buffer, images) for view in _pixel_views(op) if has_whole_pixels(view)]
    return found


def _row_layer(step: int, op: Operation, images: Images | None) -> RowLayer | None:
    if not images or typical(images.height) < 2:
        return None
    views, window, result = _pixel_views(op), _sliding_window(op), _result(op)
    axis = 1 if window else _row_axis(result, images)
    if axis is None:
        return None
    inputs = [Operand(view, axis, images) for view in views if view is not result]
    if window:
        field = ReceptiveField.of_window(window.height, window.stride_y, window.dilation_y, window.top)  # type: ignore[arg-type]
        if typical(window.top) >= typical(field.span()):
            return None
        inputs[0] = Operand(views[0], 1, Images(*views[0].shape[:2]), field)
    elif isinstance(op, operations.Convolution):
        if axis != 1:
            return None
        inputs[0] = Operand(op.input, 2, images)
    if isinstance(op, operations.Convolution) and op.weights.shape[0] != 1:
        inputs.append(Operand(op.weights, NO_AXIS, images))
    return RowLayer(step, op, Operand(result, axis, images), inputs) if len(inputs) < MAX_LIST else None


def _row_axis(view: View, images: Images) -> int | None:
    """The first that moves, or the next after the images' own. The axes between must have size 1."""
    first = 1 if images.batch != 1 and view.shape[0] == images.batch else 0
    rows = images.height * (1 if first else images.batch)
    axis = next((axis for axis in range(first, view.rank) if view.shape[axis] != 1), None)
    return axis if axis is not None and dims.exact_quotient(view.shape[axis], rows) is not None else None
