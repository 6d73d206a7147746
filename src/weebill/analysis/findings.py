"""What a run gave: a summary of each output, and what the postprocessing found, as rows and as boxes on the photo."""

import colorsys
import json
from typing import Any

import numpy as np
from PIL import Image, ImageDraw, ImageFont

from weebill.execution.executor import Ports
from weebill.execution.feeds import Feed
from weebill.support.errors import Error

Finding = dict[str, Any]

LARGEST_SHOWN = 5
_COLUMNS = {"detections": 6, "classes": 2}
_HUE_STEP = 0.618  # neighbouring classes get colours far apart


def input_rows(ports: Ports, feed: Feed) -> list[dict[str, Any]]:
    return [_identity(name, feed.arrays[name]) | {"from": feed.origins[name]} for name in ports.inputs]


def output_rows(ports: Ports, results: dict[str, np.ndarray]) -> list[dict[str, Any]]:
    return [
        _identity(name, results[name]) | _summary(results[name]) | {"scale": port.scale, "zero_point": port.zero_point}
        for name, port in ports.outputs.items()
    ]


def _identity(name: str, array: np.ndarray) -> dict[str, Any]:
    return {"name": name, "dtype": array.dtype.name, "shape": array.shape}


def _summary(array: np.ndarray) -> dict[str, Any]:
    """The statistics leave out what is not finite. Only a vector, such as a classifier's, gets its largest elements."""
    values = array.ravel().astype(np.float64)
    finite = values[np.isfinite(values)]
    summary: dict[str, Any] = {"not_finite": values.size - finite.size}
    summary |= {name: float(getattr(np, name)(finite)) if finite.size else None for name in ("min", "max", "mean")}
    if array.size and array.size == max(array.shape, default=1):
        order = np.argsort(-values, kind="stable")[:LARGEST_SHOWN].tolist()
        summary["largest"] = [{"index": index, "value": array.flat[index].item()} for index in order]
    return summary


def findings(ports: Ports, results: dict[str, np.ndarray]) -> dict[str, list[Finding]]:
    """The rows under the name of their kind, `detections` or `classes`. Empty for a model with no postprocessing."""
    kind = ports.metadata.get("postprocess") or ""
    if kind not in results or results[kind].shape[1:] != (_COLUMNS.get(kind),):
        return {}
    names = dict(enumerate(json.loads(ports.metadata.get("classes") or "[]")))
    return {
        kind: [
            {"class": int(index), "label": names.get(int(index)), "score": score} | ({"box": box} if box else {})
            for *box, score, index in results[kind].tolist()
        ]
    }


def check_drawable(ports: Ports) -> None:
    if ports.metadata.get("postprocess") != "detections" or "preprocess" not in ports.metadata:
        raise Error("--draw needs a photo, and a model with --preprocess and --postprocess yolo")


def draw(photo: Image.Image, ports: Ports, results: dict[str, np.ndarray]) -> Image.Image:
    detections = findings(ports, results).get("detections", [])
    canvas = photo.convert("RGB")
    pen, stroke = ImageDraw.Draw(canvas), max(round(max(canvas.size) / 320), 1)
    font = ImageFont.load_default(max(6 * stroke, 11))
    for row in reversed(detections):
        colour = tuple(round(255 * part) for part in colorsys.hsv_to_rgb(row["class"] * _HUE_STEP % 1, 0.6, 1))
        if not np.isfinite(row["box"]).all():
            continue
        (left, right), (top, bottom) = sorted(row["box"][::2]), sorted(row["box"][1::2])
        pen.rectangle((left, top, right, bottom), outline=colour, width=stroke)
        caption = f" {row['label'] or row['class']} {row['score']:.2f} "
        _, _, width, height = pen.textbbox((0, 0), caption, font)
        x, y = max(min(left, canvas.width - width), 0), max(top - height - stroke, 0)
        pen.rectangle((x, y, x + width, y + height + stroke), fill=colour)
        pen.text((x, y), caption, "black", font)
    return canvas
