"""Between the canvas, which is the network's input, and the frame, as nodes."""

from weebill.formats.terms import Term, positions
from weebill.ir.graph import Dim, Shape, Value
from weebill.ir.ops.builder import Builder
from weebill.ir.ops.dtypes import FLOAT32
from weebill.vision.placement import Placement


class Geometry:
    """A point is x and then y, on the last axis. Pixel i reaches from i to i + 1."""

    def __init__(self, b: Builder, placement: Placement) -> None:
        self.b = b
        self.frame_size = placement.photo[0], placement.photo[1]
        self.canvas_size = placement.canvas[0], placement.canvas[1]
        self.canvas, self._scaled, self._corner = map(self.pair, (placement.canvas, placement.scaled, placement.corner))
        # The part of the frame that was put on the canvas.
        self._origin, self._extent = self.pair(placement.origin), self.pair(placement.extent)

    def pair(self, sizes: Shape) -> Term:
        """A height and a width, in a point's order."""
        return Term(self.b, self.b.sizes(sizes[::-1])).cast(FLOAT32)

    def lengths_on_frame(self, lengths: Term) -> Term:
        return lengths * (self._extent / self._scaled)

    def on_frame(self, points: Term) -> Term:
        return self.lengths_on_frame(points - self._corner) + self._origin

    def within_frame(self, points: Term) -> Term:
        return self.on_frame(points).clip(self._origin, self._origin + self._extent)

    def boxes_within_frame(self, boxes: Value, only_seen: bool = False) -> Value:
        """`only_seen` also leaves out what a crop has kept from the network."""
        points = Term(self.b, boxes).reshape((boxes.shape[0], 2, 2))
        return self.within_frame(points.clip(0, self.canvas) if only_seen else points).reshape(boxes.shape).value

    def grid(self, picture: Shape, of_canvas: bool = False) -> Value:
        """As `Masks` takes it: from a pixel of the frame, or of the canvas, to a picture that covers the canvas."""
        size = self.pair(picture)
        gain = size / self.canvas
        first = (gain, gain * 0.5 - 0.5) if of_canvas else self._frame_to(gain)
        return self._stacked(*first, size * 0 - 1, size, size * 0)

    def cropped_grid(self, picture: Shape) -> Value:
        """The same for a picture that is cut to the frame's part of it before it is resized, as Ultralytics' masks are.

        Where that would split its pixels, it is first upsampled by 2, or else by 4.
        """
        gain = self.pair(picture) / self.canvas
        start, end = self._corner * gain, (self._corner + self._scaled) * gain
        edges = Term(self.b, self.b.concat([start.value, end.value], 0))
        splits_pixels, splits_halves = ((edges % step).reduce("max") > 0 for step in (1, 0.5))
        half_step = splits_pixels.choose(splits_halves.choose(edges.like(1 / 8), 1 / 4), 1 / 2)
        bevel = half_step.where(splits_pixels, 0) + gain * 0
        return self._stacked(*self._frame_to(gain), start + half_step - 0.5, end - half_step - 0.5, bevel)

    def _frame_to(self, gain: Term) -> tuple[Term, Term]:
        """The gain and the offset from the frame's pixels to those of the canvas scaled by `gain`."""
        ratio = self._scaled / self._extent
        return gain * ratio, gain * (self._corner + (0.5 - self._origin) * ratio) - 0.5

    def _stacked(self, *pairs: Term) -> Value:
        return self.b.reshape(self.b.concat([pair.value for pair in pairs], 0), (len(pairs), 2))

    def places(self, axis: int, size: Dim, aligns_corners: bool = False) -> tuple[Term, Term]:
        """For each row (axis 0) or column of the frame: its place among the `size` pixels of a picture that covers
        the canvas, and whether the network saw it."""
        canvas, scaled, corner, origin, extent = (
            pair.slice(0, 1 - axis, 1) for pair in (self.canvas, self._scaled, self._corner, self._origin, self._extent)
        )
        pixels = positions(self.b, self.frame_size[axis], dtype=FLOAT32) - origin
        centres = (pixels + 0.5) * (scaled / extent) + corner
        is_seen = (pixels >= 0) & (pixels < extent) & (centres >= 0) & (centres < canvas)
        if not aligns_corners:
            return (centres * (canvas.like(size) / canvas) - 0.5).clip(0, size - 1), is_seen
        places = pixels * ((scaled - 1) / (extent - 1).map("max", 1)) + corner
        return (places * (canvas.like(size - 1) / (canvas - 1).map("max", 1))).clip(0, size - 1), is_seen
