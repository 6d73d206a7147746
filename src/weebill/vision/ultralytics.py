"""How Ultralytics' predictor prepares a frame, by what an export says of itself."""

import re
from collections.abc import Mapping
from typing import Any


def predictor_options(metadata: Mapping[str, str]) -> dict[str, Any]:
    """Where it departs from a letterbox."""
    if metadata.get("task") == "classify":
        is_square = len(set(exported_size(metadata) or ())) <= 1
        return {"fit": "crop" if is_square else "stretch", "filter": "pillow"}
    # Older exports name the model only in their description.
    is_detr = "rtdetr" in (metadata.get("head") or metadata.get("description", "")).lower().replace("-", "")
    return {"fit": "stretch"} if is_detr or metadata.get("task") == "depth" else {}


def exported_size(metadata: Mapping[str, str]) -> tuple[int, int] | None:
    size = re.fullmatch(r"\[([1-9][0-9]{0,3}), ([1-9][0-9]{0,3})\]", metadata.get("imgsz", ""))
    return (int(size[1]), int(size[2])) if size else None


def least_rectangle(scaled: tuple[int, ...], target: tuple[int, ...], metadata: Mapping[str, str]) -> tuple[int, ...]:
    """A dynamic export's letterbox is padded only up to the network's stride."""
    if not re.fullmatch(r"[1-9][0-9]{0,3}", stride := metadata.get("stride", "")):
        return target
    return tuple(own + (side - own) % int(stride) for own, side in zip(scaled, target, strict=True))
