"""What a run gave: a summary of each output, and what the postprocessing found, as rows."""

import math
from typing import Any

import numpy as np

from weebill.execution.executor import Ports
from weebill.execution.feeds import Feed
from weebill.support.labels import class_names

Finding = dict[str, Any]

LARGEST_SHOWN = 5
_COLUMNS = {"detections": 6, "rotated_boxes": 7, "classes": 2, "text": 2}
_BOX_KEYS = {"detections": "box", "rotated_boxes": "rotated_box"}


def input_rows(ports: Ports, feed: Feed) -> list[dict[str, Any]]:
    return [_identity(name, feed.arrays[name]) | {"from": feed.origins[name]} for name in ports.inputs]


def output_rows(ports: Ports, results: dict[str, np.ndarray]) -> list[dict[str, Any]]:
    rows: list[dict[str, Any]] = [
        _identity(name, results[name]) | _summary(results[name]) | {"scale": port.scale, "zero_point": port.zero_point}
        for name, port in ports.outputs.items()
    ]
    names = class_names(None, ports.metadata)
    for row in (row for row in rows if math.prod(row["shape"]) == len(names)):
        for entry in row.get("largest", []):
            entry["label"] = names[entry["index"]]
    return rows


def _identity(name: str, array: np.ndarray) -> dict[str, Any]:
    return {"name": name, "dtype": array.dtype.name, "shape": array.shape}


def _summary(array: np.ndarray) -> dict[str, Any]:
    """The statistics leave out what is not finite. Only a vector, such as a classifier's, gets its largest elements."""
    finite = array[np.isfinite(array)] if array.dtype.kind == "f" else array  # masks are too large to copy as floats
    summary: dict[str, Any] = {"not_finite": array.size - finite.size} | dict.fromkeys(("min", "max", "mean"))
    if finite.size:
        summary |= {"min": float(finite.min()), "max": float(finite.max()), "mean": float(finite.mean(dtype=float))}
    if array.size and array.size == max(array.shape, default=1):
        order = np.argsort(-array.ravel().astype(np.float64), kind="stable")[:LARGEST_SHOWN].tolist()
        summary["largest"] = [{"index": index, "value": array.flat[index].item()} for index in order]
    return summary


def findings(ports: Ports, results: dict[str, np.ndarray]) -> dict[str, Any]:
    """Rows under the name of the output that they come from. Empty for a model with no postprocessing.

    A recognizer's are under `characters`, and its `text` is a string if they have names.
    A file can say anything, so the shapes are checked.
    """
    kind = ports.metadata.get("postprocess") or ""
    if kind not in results or results[kind].ndim != 2:
        return {}
    table, names = results[kind], dict(enumerate(class_names(None, ports.metadata)))
    if kind == "class_map" and table.dtype == np.uint16:
        return {kind: _shares(table, names)}
    if table.shape[1] != _COLUMNS.get(kind):
        return {}
    rows = [
        _named(index, names) | {"score": score} | ({_BOX_KEYS[kind]: box} if box else {})
        for *box, score, index in table.tolist()
    ]
    if kind == "text":
        return {"text": "".join(row["label"] or "" for row in rows) if names else None, "characters": rows}
    for key, column in _beside_boxes(results, len(rows)).items() if kind == "detections" else ():
        for row, value in zip(rows, column, strict=True):
            row[key] = value
    return {kind: rows}


def _named(index: float, names: dict[int, str]) -> Finding:
    whole = int(index) if math.isfinite(index) else -1
    return {"class": whole, "label": names.get(whole)}


def _shares(class_map: np.ndarray, names: dict[int, str]) -> list[Finding]:
    """The classes that occur, the largest first."""
    counts = np.bincount(class_map.ravel())
    order = np.argsort(-counts, kind="stable")[: np.count_nonzero(counts)].tolist()
    return [_named(i, names) | {"pixels": int(counts[i]), "share": int(counts[i]) / class_map.size} for i in order]


def _beside_boxes(results: dict[str, np.ndarray], count: int) -> dict[str, list[Any]]:
    """What each of `count` detections has besides its box."""
    columns = {}
    if (points := results.get("keypoints")) is not None and points.ndim == 3 and points.shape[::2] == (count, 3):
        columns["keypoints"] = points.tolist()
    if (instances := results.get("instances")) is not None and instances.dtype == np.uint16:
        columns["pixels"] = np.bincount(instances.ravel(), minlength=count + 1)[1 : count + 1].tolist()
    return columns
