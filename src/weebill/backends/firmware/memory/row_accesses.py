"""A program of fixed sizes as loops over rows, and the bytes that each row of each operation touches."""

import copy
from dataclasses import dataclass, replace

import numpy as np

from weebill.backends.firmware.npu_call import NpuCall
from weebill.ir.graph import dims
from weebill.program import operations
from weebill.program.memory.receptive_field import ReceptiveField
from weebill.program.operations import Convolution, Operation, Pool, Reduce, Reduction, Window
from weebill.program.program import Program
from weebill.program.tables import Place
from weebill.program.views import Buffer, View

TILE_PIXELS = 4  # the most that a convolution computes at once, which may span rows

_ELEMENTWISE = operations.Elementwise | operations.Copy | operations.Lookup | operations.QuantizedArithmetic


@dataclass
class Access:
    """`low` and `high` bound the bytes, for each row of the operation. `row_bytes` is 0 if rows cannot form a ring."""

    buffer: Buffer
    written: bool
    field: ReceptiveField  # from the operation's rows to the buffer's bytes
    low: np.ndarray
    high: np.ndarray
    row_bytes: int = 0


@dataclass
class Stage:
    """The operation's views are reshaped to have `height` rows. With a height of 1 it runs in any order."""

    operation: Operation
    height: int
    accesses: list[Access]

    @property
    def can_roll(self) -> bool:
        in_arena = all(access.buffer.place == Place.ARENA for access in self.accesses if access.written)
        return self.height > 1 and in_arena and not isinstance(self.operation, NpuCall)


def shape_of(view: View) -> list[int]:
    return [dims.as_int(size) for size in view.shape]


def strides_of(view: View) -> list[int]:
    return [dims.as_int(stride) for stride in view.strides]


def bytes_of(buffer: Buffer) -> int:
    return dims.as_int(buffer.size)


def is_pointwise(op: Convolution) -> bool:
    w = op.window
    one_tap = (w.height, w.width, w.stride_y, w.stride_x, w.top, w.left) == (1, 1, 1, 1, 0, 0)
    return one_tap and op.input.shape[1:3] == (w.output_height, w.output_width)


def adds_up(op: Operation) -> bool:
    """Whether it is one sum over all the pixels, which can be kept as a running total."""
    if isinstance(op, Reduce):
        return op.reduction in (Reduction.SUM, Reduction.MEAN) and op.input.shape[0] == 1 != op.input.shape[2]
    if not isinstance(op, Pool) or not op.average or op.output.shape[:3] != (1, 1, 1):
        return False
    w = op.window
    return (w.height, w.width, w.top, w.left, w.dilation_y, w.dilation_x) == (*op.input.shape[1:3], 0, 0, 1, 1)


def window_fields(w: Window) -> tuple[ReceptiveField, ReceptiveField]:
    """Along the rows and along the columns."""
    rows = ReceptiveField.of_window(w.height, w.stride_y, w.dilation_y, dims.as_int(w.top))
    return rows, ReceptiveField.of_window(w.width, w.stride_x, w.dilation_x, dims.as_int(w.left))


def as_image(view: View, window: Window) -> View:
    """A convolution's [batch, pixels, channels], with rows."""
    return view.as_shape(view.shape[0], window.output_height, window.output_width, view.shape[2])


def in_rows(view: View, height: int) -> View:
    """With its first axis cut in two."""
    return view.as_shape(height, view.shape[0] // height, *view.shape[1:])


def whole_stage(op: Operation) -> Stage:
    if isinstance(op, NpuCall):
        return _around_npu(op)
    return Stage(op, 1, [_whole(view, written, 1) for view, written in op.tensors() if _is_in_ram(view)])


def find_stages(program: Program) -> list[Stage]:
    heights, stages = _heights(program.operations), list[Stage]()
    for op, *block in program.top_level():
        stages += map(whole_stage, [op, *block]) if block else [_in_rows(op, heights) or whole_stage(op)]
    return stages


def _around_npu(op: NpuCall) -> Stage:
    """Its rows are its steps: the move of each input, the run, and the move of each output.

    A move may overlap its own slot, so a slot counts as in use only after an input's move, and before an output's.
    """
    inputs, outputs, size = op.input_slots, op.output_slots, bytes_of(op.scratch.buffer)
    steps = np.arange(len(inputs) + 1 + len(outputs))
    accesses = []
    for view, written, in_use in (
        *((slot.view, False, steps <= step) for step, slot in enumerate(inputs)),
        *((slot.view, True, steps >= step) for step, slot in enumerate(outputs, len(inputs) + 1)),
    ):
        whole = _whole(view, written, len(steps))
        accesses.append(replace(whole, low=whole.high * ~in_use, high=whole.high * in_use))
    low = [0] * (len(inputs) + 1) + [slot.start for slot in outputs[1:]] + [size]
    high = [0] + [slot.end for slot in inputs[:-1]] + [size] * (len(outputs) + 1)
    scratch = replace(_whole(op.scratch, True, len(steps)), low=np.array(low), high=np.array(high))
    return Stage(op, len(steps), [*accesses, scratch])


def _heights(program: list[Operation]) -> dict[Buffer, int]:
    """Lowering has flattened whatever has no window. Its tensors get their rows back from their neighbours'."""
    heights: dict[Buffer, int] = {}
    flat: list[list[Buffer]] = []
    for op in program:
        if isinstance(op, _ELEMENTWISE) or _is_flat(op) or (isinstance(op, Reduce) and not adds_up(op)):
            flat.append([view.buffer for view, _ in op.tensors() if _is_in_ram(view)])
        elif isinstance(op, Convolution | Pool):
            for view, height in ((op.input, op.input.shape[1]), (op.output, op.window.output_height)):
                if height != 1:
                    heights.setdefault(view.buffer, dims.as_int(height))
        elif isinstance(op, NpuCall):
            for view in (*op.inputs, *op.outputs):
                heights.setdefault(view.buffer, next((size for size in shape_of(view) if size != 1), 1))
    for buffers in (*flat, *reversed(flat)):
        if known := next((heights[buffer] for buffer in buffers if buffer in heights), None):
            heights |= {buffer: known for buffer in buffers if buffer not in heights}
    return heights


def _is_flat(op: Operation) -> bool:
    return isinstance(op, Convolution) and is_pointwise(op) and op.input.shape[:2] == (1, 1)


def _in_rows(op: Operation, heights: dict[Buffer, int]) -> Stage | None:
    if any(0 in view.shape for view, _ in op.tensors()):
        return None
    if isinstance(op, _ELEMENTWISE):
        return _elementwise(op, heights.get(op.output.buffer, 1))
    if isinstance(op, Pool | Reduce) and adds_up(op):
        height = dims.as_int(op.input.shape[1]) if isinstance(op, Pool) else heights.get(op.input.buffer, 1)
        rows = _split(op.input, height)
        return Stage(op, height, [*_row_by_row(rows, False), _whole(op.output, True, height)]) if rows else None
    if isinstance(op, Reduce):
        height = heights.get(op.input.buffer, 1)
        if height == 1 or op.input.shape[0] % height:
            return None
        source, target = (in_rows(view, height) for view in (op.input, op.output))
        return Stage(op, height, _row_by_row(source, False) + _row_by_row(target, True))
    if not isinstance(op, Convolution | Pool) or op.input.shape[0] != 1:
        return None
    if isinstance(op, Convolution) and _is_flat(op):
        height, (_, _, pixels, channels) = heights.get(op.input.buffer, 1), shape_of(op.input)
        if pixels % height == 0:
            window = replace(op.window, output_height=height, output_width=pixels // height)
            op = replace(op, input=op.input.as_shape(1, height, pixels // height, channels), window=window)
    return _windowed(op) if op.window.output_height != 1 else None


def _elementwise(op: Operation, height: int) -> Stage | None:
    """Its tables have no rows, and are constants."""
    assert isinstance(op, _ELEMENTWISE)
    in_place = any(view == op.output for view, written in op.tensors() if not written)
    if in_place or not _split(op.output, height):
        return None
    if isinstance(op, operations.Elementwise):
        split: Operation = replace(op, program=copy.copy(op.program))
        split.replace_tensors(lambda view: _split(view, height))
    else:
        views = {name: getattr(op, name) for name in ("input", "a", "b", "output") if hasattr(op, name)}
        split = copy.copy(op)
        vars(split).update({name: _split(view, height) for name, view in views.items()})
    return Stage(split, height, [access for view, out in split.tensors() for access in _row_by_row(view, out)])


def _split(view: View, height: int) -> View | None:
    """With a first axis of this size."""
    shape = [size for size in shape_of(view) if size != 1] or [1]
    return view.reshaped((height, shape[0] // height, *shape[1:])) if height > 1 and shape[0] % height == 0 else None


def _windowed(op: Convolution | Pool) -> Stage:
    w, height = op.window, dims.as_int(op.window.output_height)
    accesses = _rows(_only_image(op.input), False, window_fields(w)[0], height)
    if isinstance(op, Pool):
        return Stage(op, height, accesses + _row_by_row(_only_image(op.output), True))
    for view in filter(None, (op.output, op.epilogue.residual, *op.epilogue.program.operands)):
        accesses += _row_by_row(_only_image(as_image(view, w)), view is op.output)
    parameters = filter(None, (op.weights, op.epilogue.bias, op.epilogue.requantization.scales))
    return Stage(op, height, accesses + [_whole(view, False, height) for view in parameters if _is_in_ram(view)])


def _only_image(view: View) -> View:
    return view.as_shape(*view.shape[1:])


def _row_by_row(view: View, written: bool) -> list[Access]:
    return _rows(view, written, ReceptiveField(), shape_of(view)[0])


def _rows(view: View, written: bool, field: ReceptiveField, count: int) -> list[Access]:
    """`field` leads from the operation's `count` rows to the view's first axis."""
    if not _is_in_ram(view):
        return []
    height, *sizes = shape_of(view)
    pitch, *strides = (stride * view.dtype.itemsize for stride in strides_of(view))
    if pitch <= 0:
        return [_whole(view, written, count)]
    # The bytes of the view's first row.
    offset = dims.as_int(view.offset) * view.dtype.itemsize
    extents = [(size - 1) * stride for size, stride in zip(sizes, strides, strict=True)]
    start = offset + sum(extent for extent in extents if extent < 0)
    stop = offset + sum(extent for extent in extents if extent > 0) + view.dtype.itemsize

    rows = np.arange(count)
    low = start + field.start(rows).clip(0, height - 1) * pitch
    high = stop + (field.stop(rows + 1) - 1).clip(0, height - 1) * pitch
    in_bytes = ReceptiveField(0, field.stride * pitch, start + field.first * pitch, stop + (field.last - 1) * pitch)
    fills = stop <= pitch and height * pitch == view.buffer.size
    return [Access(view.buffer, written, in_bytes, low, high, pitch if fills else 0)]


def _whole(view: View, written: bool, height: int) -> Access:
    size = bytes_of(view.buffer)
    field = ReceptiveField(stride=0, last=size)
    return Access(view.buffer, written, field, np.zeros(height, int), np.full(height, size))


def _is_in_ram(view: View) -> bool:
    return view.buffer.place != Place.WEIGHTS
