"""Shows on a photo what the postprocessing found."""

import math
from itertools import pairwise

import numpy as np
from PIL import Image, ImageDraw, ImageFont, ImageOps

from weebill.analysis.findings import Finding, findings
from weebill.execution.executor import Ports
from weebill.support.errors import Error

Colour = tuple[int, ...]
Point = tuple[float, float]

_HUE_STEP = 0.618  # neighbouring classes get colours far apart
_MIN_CONFIDENCE = 0.5  # of a keypoint that is drawn
_FAR = 1e7  # pixels; Pillow draws in 32-bit integers
# COCO's keypoints are the nose, and then the left and the right eye, ear, shoulder, elbow, wrist, hip, knee and ankle.
_COCO_KEYPOINTS = 17
_COCO_SKELETON = (5, 3, 1, 0, 2, 4, 6), (1, 2), (9, 7, 5, 6, 8, 10), (15, 13, 11, 12, 14, 16), (5, 11), (6, 12)


def check_drawable(ports: Ports) -> None:
    if "postprocess" not in ports.metadata or "preprocess" not in ports.metadata:
        raise Error("--draw needs a photo, and a model with --preprocess and --postprocess")


def draw(photo: Image.Image, ports: Ports, results: dict[str, np.ndarray]) -> Image.Image:
    found, sketch = findings(ports, results), _Sketch(photo)
    for name in results.keys() & {"instances", "class_map"}:
        sketch.tint(results[name])
    if "depth" in results:
        sketch.shade(results["depth"])
    for row in reversed([*found.get("detections", ()), *found.get("rotated_boxes", ())]):
        sketch.outline(row)
    sketch.legend([(_caption(row), _colour(row["class"])) for row in found.get("classes", ())])
    sketch.legend([(_name(row), _colour(row["class"])) for row in found.get("class_map", ()) if row["class"]])
    if "text" in found:
        sketch.subtitle(found["text"] or " ".join(map(_name, found["characters"])))
    return sketch.canvas


def _colours(indices: np.ndarray) -> np.ndarray:
    hues = (indices * _HUE_STEP % 1 * 255).astype(np.uint8)
    pixels = np.stack(np.broadcast_arrays(hues, np.uint8(153), np.uint8(255)), -1)
    return np.asarray(Image.frombytes("HSV", (len(hues), 1), pixels.tobytes()).convert("RGB"))[0]


def _colour(index: int) -> Colour:
    return tuple(_colours(np.array([index]))[0].tolist())


def _name(row: Finding) -> str:
    return str(row["label"] or row["class"])


def _caption(row: Finding) -> str:
    return f"{_name(row)} {row['score']:.2f}"


def _corners(row: Finding) -> list[Point]:
    if "box" in row:
        x1, y1, x2, y2 = row["box"]
        return [(x1, y1), (x2, y1), (x2, y2), (x1, y2)]
    x, y, width, height, angle = row["rotated_box"]
    turn = complex(math.cos(angle), math.sin(angle)) if math.isfinite(angle) else math.nan
    offsets = (complex(a * width, b * height) / 2 * turn for a, b in ((-1, -1), (1, -1), (1, 1), (-1, 1)))
    return [(x + offset.real, y + offset.imag) for offset in offsets]


def _is_near(point: Point) -> bool:
    return all(abs(number) < _FAR for number in point)


class _Sketch:
    def __init__(self, photo: Image.Image) -> None:
        self.canvas = photo.convert("RGB")
        self._pen, self._stroke = ImageDraw.Draw(self.canvas), max(round(max(photo.size) / 320), 1)
        self._font = ImageFont.load_default(max(6 * self._stroke, 11))
        self._line_height = round(self._pen.textbbox((0, 0), "Ay", self._font)[3]) + self._stroke

    def tint(self, indices: np.ndarray) -> None:
        """0 keeps the photo's own colour."""
        if indices.dtype == np.uint16 and indices.shape == self.canvas.size[::-1]:
            colours = _colours(np.arange(int(indices.max()) + 1))[indices]
            self.canvas.paste(Image.fromarray(colours), mask=Image.fromarray((indices > 0) * np.uint8(128)))

    def shade(self, depth: np.ndarray) -> None:
        """From yellow for the nearest to blue for the farthest. It goes by the inverse, which spreads near things."""
        if depth.shape == self.canvas.size[::-1] and (known := np.isfinite(depth) & (depth > 0)).any():
            nearness = 1 / depth[known].astype(np.float64)
            levels = np.zeros(depth.shape, np.uint8)
            levels[known] = (nearness - nearness.min()) / (np.ptp(nearness) or 1) * 255
            colours = ImageOps.colorize(Image.fromarray(levels), "navy", "yellow", "crimson")
            self.canvas.paste(colours, mask=Image.fromarray(known * np.uint8(204)))

    def outline(self, row: Finding) -> None:
        corners, colour = _corners(row), _colour(row["class"])
        if not all(map(_is_near, corners)):
            return
        self._pen.line(corners + corners[:2], colour, self._stroke, "curve")
        self._keypoints(row.get("keypoints", []), colour)
        top, left = min(corner[::-1] for corner in corners)
        self._label(_caption(row), left, top - self._line_height, colour)

    def legend(self, entries: list[tuple[str, Colour]]) -> None:
        for line, (text, colour) in enumerate(entries[: self.canvas.height // self._line_height + 1]):
            self._label(text, 0, line * self._line_height, colour)

    def subtitle(self, text: str) -> None:
        """In a strip below the photo, which it would otherwise hide."""
        height = self.canvas.height
        self.canvas = ImageOps.expand(self.canvas, (0, 0, 0, self._line_height), "white")
        self._pen = ImageDraw.Draw(self.canvas)
        self._label(text, 0, height, (255, 255, 255))

    def _keypoints(self, keypoints: list[list[float]], colour: Colour) -> None:
        seen = {i: (x, y) for i, (x, y, score) in enumerate(keypoints) if score >= _MIN_CONFIDENCE and _is_near((x, y))}
        for path in _COCO_SKELETON if len(keypoints) == _COCO_KEYPOINTS else ():
            for a, b in pairwise(path):
                if a in seen and b in seen:
                    self._pen.line([seen[a], seen[b]], colour, self._stroke)
        radius = self._stroke + 1
        for index, (x, y) in seen.items():
            self._pen.ellipse((x - radius, y - radius, x + radius, y + radius), _colour(index), "black")

    def _label(self, text: str, x: float, y: float, colour: Colour) -> None:
        text = f" {' '.join(text.splitlines())} "
        width = self._pen.textlength(text, self._font)
        x, y = max(min(x, self.canvas.width - width), 0), max(y, 0)
        self._pen.rectangle((x, y, x + width, y + self._line_height), fill=colour)
        self._pen.text((x, y), text, "black", self._font)
