"""A detector is judged on all that it might say, and not only on what it would show."""

from collections.abc import Mapping
from typing import Any

MIN_SCORE = 0.001


def for_validation(postprocess: Any, min_score: float = MIN_SCORE, masks: str = "each") -> Any:
    """The options of postprocessing, with those of validation for any that are not given."""
    given = {"preset": postprocess} if isinstance(postprocess, str) else postprocess
    if not isinstance(given, Mapping) or given.get("preset") != "yolo":
        return postprocess
    return {"min_score": min_score, "masks": masks} | {key: value for key, value in given.items() if value is not None}
