"""Finds where time and the features lie in a network's input."""

import math
from dataclasses import dataclass

from weebill.audio.front_end import FrontEnd
from weebill.formats.size_hints import at_hints
from weebill.ir import ops
from weebill.ir.graph import Dim, Graph, Value, dims
from weebill.support.errors import Error

_FREE_FRAMES = "frames"
_MAX_WIDTH = 256  # a longer vector is several frames, one after the other
_USUAL_WIDTHS = 40, 64, 80, 128


@dataclass(frozen=True)
class Layout:
    front_end: FrontEnd  # with the width that the network takes
    shape: tuple[int | str, ...]  # of the input, in which only the frames may be free
    is_time_last: bool

    @property
    def frames(self) -> int | str:
        fixed = [size for size in self.shape if isinstance(size, int)]
        return math.prod(fixed) // self.front_end.width if len(fixed) == len(self.shape) else _FREE_FRAMES


def find_layout(network: Graph, x: Value, front_end: FrontEnd, has_state: bool) -> Layout:
    sizes: list[Dim] = [at_hints(size) for size in x.shape]
    if _has_free_batch(sizes, front_end, has_state):
        sizes[0] = 1
    axes = [axis for axis, size in enumerate(sizes) if size != 1]
    free = [axis for axis in axes if not isinstance(sizes[axis], int)]
    if front_end.takes_samples:
        if 0 in sizes or len(axes) - len(free) > 1 or not axes:
            raise Error(f"input {x} is not one channel of samples")
        time = next((axis for axis in axes if axis not in free), axes[-1])
        sizes = [size if axis == time else 1 for axis, size in enumerate(sizes)]
        return Layout(front_end, _settled(x, sizes, front_end), False)
    if 0 in sizes or len(axes) not in (1, 2) or (len(axes) == 1 and free):
        raise Error(f"input {x} is not frames of features: if it has free sizes, give them with --shape (shapes=)")
    if len(axes) == 1:
        size = dims.as_int(sizes[axes[0]])
        return _as_reshaped(x, sizes, _matrix_of(network, x, size), front_end) or _of_vector(x, sizes, size, front_end)
    first, second = axes
    places = {"tf": second, "ft": first}
    layout, fitted = _chosen(x, {name: sizes[axis] for name, axis in places.items()}, front_end)
    sizes[places[layout]] = fitted.width
    return Layout(fitted, _settled(x, sizes, fitted), layout == "ft")


def _has_free_batch(sizes: list[Dim], front_end: FrontEnd, has_state: bool) -> bool:
    """Or else a free first axis is time, as in [frames, 80]."""
    if len(sizes) < 2 or isinstance(sizes[0], int):
        return False
    others = [size for size in sizes[1:] if size != 1]
    if front_end.takes_samples or len(others) != 1 or has_state:
        return bool(others)
    return not isinstance(others[0], int) or not _fitted(front_end, others[0])


def _fitted(front_end: FrontEnd, width: Dim) -> FrontEnd | None:
    if width == front_end.width or not isinstance(width, int):
        return front_end
    return front_end.with_width(width) if width <= _MAX_WIDTH else None


def _matrix_of(network: Graph, x: Value, size: int) -> list[int]:
    """The two sizes that the network gives a vector before it computes anything, if it does."""
    for node in network.nodes:
        if isinstance(node.op, ops.Reshape | ops.Cast | ops.Quantize | ops.Dequantize) and node.inputs[0] is x:
            x = node.outputs[0]
    sides = [side for side in x.shape if isinstance(side, int) and side != 1]
    return sides if len(sides) == 2 and math.prod(sides) == size else []


def _as_reshaped(x: Value, sizes: list[Dim], matrix: list[int], front_end: FrontEnd) -> Layout | None:
    """Its length alone would not tell 49 frames of 40 from 196 of 10."""
    wanted = front_end.layout or front_end.usual_layout
    widths: dict[str, Dim] = {
        name: width
        for name, width in zip(("ft", "tf"), matrix, strict=False)
        if _fitted(front_end, width) and (wanted in (name, None) or (width == front_end.width and not front_end.layout))
    }
    if not widths:
        return None
    layout, fitted = _chosen(x, widths, front_end)
    return Layout(fitted, _settled(x, sizes, fitted), layout == "ft")


def _of_vector(x: Value, sizes: list[Dim], size: int, front_end: FrontEnd) -> Layout:
    one_frame, several = _fitted(front_end, size), front_end if size % front_end.width == 0 else None
    fitted = (one_frame or several) if x.rank > 2 else (several or one_frame)
    if not fitted:
        raise _other_width(x, front_end)
    return Layout(fitted, _settled(x, sizes, fitted), (front_end.layout or front_end.usual_layout) == "ft")


def _chosen(x: Value, widths: dict[str, Dim], front_end: FrontEnd) -> tuple[str, FrontEnd]:
    """An axis of the front end's own width comes first, then any fixed one, and then the usual layout decides."""
    layouts = [front_end.layout] if front_end.layout else list(widths)
    fitting = {name: fitted for name in layouts if (fitted := _fitted(front_end, widths[name]))}
    exact = [name for name in fitting if widths[name] == front_end.width]
    best = exact or [name for name in fitting if isinstance(widths[name], int)] or list(fitting)
    if not best:
        raise _other_width(x, front_end)
    if len(best) == 2 and front_end.usual_layout and _is_time_last(widths["ft"], widths["tf"]):
        best = ["ft"]
    if (layout := best[0] if len(best) == 1 else front_end.usual_layout) is None:
        raise Error(f"time could be either axis of input {x}: set the option layout to tf if it is first, or else ft")
    return layout, fitting[layout]


def _is_time_last(first: Dim, second: Dim) -> bool:
    """[80, 98] is 80 bands, since hardly any network has 98."""
    return first in _USUAL_WIDTHS and isinstance(second, int) and second > 64 and second % 16 != 0


def _other_width(x: Value, front_end: FrontEnd) -> Error:
    return Error(
        f"{front_end.preset} gives {front_end.width} features for each frame, which input {x} does not take: "
        "set its options as the network was trained"
    )


def _settled(x: Value, sizes: list[Dim], front_end: FrontEnd) -> tuple[int | str, ...]:
    frames = front_end.frames
    if frames and dims.is_static(sizes) and dims.product(sizes) != frames * front_end.width:
        raise Error(f"preprocess: frames is {frames}, but the network's input is {x}")
    return tuple(size if isinstance(size, int) else frames or front_end.usual_frames or _FREE_FRAMES for size in sizes)
