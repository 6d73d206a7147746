"""Prints what a model's postprocessing found."""

from collections.abc import Callable
from typing import Any

from weebill.analysis.findings import Finding
from weebill.cli import output
from weebill.support.formatting import shape_text

_IN_ONE_LINE = 3  # of the best classes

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


def place_of(entry: Finding) -> str:
    """Of one of an output's largest elements."""
    return f"[{entry['index']}]" + (f" {entry['label']}" if "label" in entry else "")


def in_one_line(outputs: list[dict[str, Any]], found: dict[str, Any]) -> str:
    """An answer to sound, in real numbers."""
    if "text" in found:
        return str(found["text"])
    if "classes" in found:
        best = found["classes"][:_IN_ONE_LINE]
        return ", ".join(f"{row['label'] or 'class ' + str(row['class'])} ({row['score']:.3f})" for row in best)
    return "; ".join(f"{row['name']}: " * (len(outputs) > 1) + _briefly(row) for row in outputs)


def _briefly(row: dict[str, Any]) -> str:
    def real(value: float) -> str:
        return f"{(value - row['zero_point']) * (row['scale'] or 1):.3f}"

    largest = row.get("largest", [])[:_IN_ONE_LINE]
    if len(largest) == 1 and "label" not in largest[0]:
        return real(largest[0]["value"])
    if largest:  # numbers from 0 to 1 are taken for the scores of classes
        low, high = (float(real(row[end])) if row["mean"] is not None else -1 for end in ("min", "max"))
        place = "class {}" if low >= 0 and high <= 1 else "[{}]"
        return ", ".join(f"{x.get('label', place.format(x['index']))} ({real(x['value'])})" for x in largest)
    values = "no finite values" if row["mean"] is None else f"from {real(row['min'])} to {real(row['max'])}"
    return f"{shape_text(row['shape'])} {values}"


def print_findings(kind: str, found: dict[str, Any]) -> None:
    if kind == "text" and found["text"] is not None:
        output.line(f"text: {found['text']}", "bold")
        return
    kind = "characters" if kind == "text" else kind
    rows: list[Finding] = found[kind]
    unit = " class" if len(rows) == 1 else " classes"
    output.line(f"{kind}: {len(rows) or 'none'}{unit if kind == 'class_map' else ''}", "bold")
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
