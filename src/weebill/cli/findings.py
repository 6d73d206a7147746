"""Prints what a model's postprocessing found."""

from collections.abc import Callable
from typing import Any

from weebill.analysis.findings import Finding
from weebill.cli import output

# By a row's key: the headers of its columns, and its cells.
_COLUMNS: dict[str, tuple[list[str], Callable[[Any], list[object]]]] = {
    "score": ([">score"], lambda score: [f"{score:.3f}"]),
    "share": ([">share"], lambda share: [f"{share:.1%}"]),
    "class": ([">class"], lambda index: [index]),
    "label": (["label"], lambda label: [label or ""]),
    "box": ([">x1", ">y1", ">x2", ">y2"], lambda box: [f"{x:.1f}" for x in box]),
    "rotated_box": (
        [">cx", ">cy", ">width", ">height", ">radians"],
        lambda box: [*(f"{x:.1f}" for x in box[:4]), f"{box[4]:.3f}"],
    ),
    "pixels": ([">pixels"], lambda count: [count]),
}


def print_findings(kind: str, found: dict[str, Any]) -> None:
    if kind == "text" and found["text"] is not None:
        output.line(f"text: {found['text']}", "bold")
        return
    kind = "characters" if kind == "text" else kind
    rows: list[Finding] = found[kind]
    output.line(f"{kind}: {len(rows) or 'none'}{' classes' * (kind == 'class_map')}", "bold")
    if not rows:
        return
    keys = [key for key in _COLUMNS if key in rows[0]]
    cells = [[cell for key in keys for cell in _COLUMNS[key][1](row[key])] for row in rows]
    output.table([header for key in keys for header in _COLUMNS[key][0]], cells)
    if "keypoints" in rows[0]:
        output.line("keypoints, as x,y (confidence):", "bold")
        for index, row in enumerate(rows):
            output.line(
                f"  {index}: " + "  ".join(f"{x:.0f},{y:.0f} ({score:.2f})" for x, y, score in row["keypoints"])
            )
