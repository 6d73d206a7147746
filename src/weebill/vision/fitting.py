"""Which part of a frame goes where on the canvas."""

from weebill.ir import ops
from weebill.ir.graph import Dim, Value, dims
from weebill.ir.ops.builder import Builder
from weebill.ir.ops.dtypes import INT64
from weebill.vision.options import Preprocess

Sides = tuple[Dim, Dim]  # a height and a width


def fixed_region(options: Preprocess) -> tuple[int, ...]:
    """Its top, left, height and width, or nothing."""
    if options.region is None or options.takes_region:
        return ()
    left, top, right, bottom = map(int, options.region)
    return top, left, bottom - top, right - left


def region_in(b: Builder, box: Value, frame: Sides) -> tuple[Dim, ...]:
    """The same for an input of x1, y1, x2, y2, which is cut to whole pixels, and to at least one of the frame's."""
    sides, corners = b.sizes(frame[::-1]), b.cast(b.clip(box, 0, dims.MAX_SIZE // 2), INT64)
    low = b.map("min", b.map("max", b.slice(corners, 0, 0, 2), 0), b.map("sub", sides, 1))
    extents = b.map("max", b.map("sub", b.map("min", b.slice(corners, 0, 2, 2), sides), low), 1)

    def size(name: str, pair: Value, axis: int) -> Dim:
        room = b.expand(b.constant([False]), [frame[axis]])
        return b.add(ops.Trim(0, f"region_{name}"), room, b.select(pair, 0, 1 - axis)).shape[0]

    height, width = dims.maximum(size("height", extents, 0), 1), dims.maximum(size("width", extents, 1), 1)
    # Memory is planned with every size at its largest, which these limits make the whole frame.
    top, left = size("top", low, 0), size("left", low, 1)
    return dims.minimum(top, frame[0] - height), dims.minimum(left, frame[1] - width), height, width


def scaled_size(picture: Sides, target: tuple[int, int], options: Preprocess) -> Sides:
    if options.fit == "stretch":
        return target
    pick, part = (dims.maximum, options.crop) if options.fit == "crop" else (dims.minimum, 1)
    goal = [round(side / part) for side in target]

    def side(own: int, other: int) -> Dim:
        """What it comes to if the other side meets its goal."""
        return dims.maximum(pick(_quotient(picture[own] * goal[other], picture[other], options), goal[own]), 1)

    return side(0, 1), side(1, 0)


def centred(scaled: Sides, canvas: tuple[int, int], options: Preprocess) -> Sides:
    """The top left corner on the canvas."""
    top, left = (
        -_to_even(own - side, 2) if options.fit == "crop" else (side - own) // 2
        for side, own in zip(canvas, scaled, strict=True)
    )
    return top, left


def _quotient(a: Dim, b: Dim, options: Preprocess) -> Dim:
    """torchvision rounds a crop's side down, and Ultralytics rounds a letterbox's as Python does."""
    b = dims.maximum(b, 1)
    if options.fit == "crop":
        return a // b
    return _to_even(a, b) if options.preset == "yolo" else (2 * a + b) // (2 * b)


def _to_even(a: Dim, b: Dim) -> Dim:
    """The whole number nearest to a / b, and the even one in a tie."""
    return (2 * a + b - 1 + a // b % 2) // (2 * b)
