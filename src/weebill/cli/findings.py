"""Prints what a model's postprocessing found."""

from weebill.analysis import findings
from weebill.cli import output


def print_findings(kind: str, rows: list[findings.Finding]) -> None:
    output.line(f"{kind}: {len(rows) or 'none'}", "bold")
    corners = [">x1", ">y1", ">x2", ">y2"] if kind == "detections" else []
    cells = [
        [f"{row['score']:.3f}", row["class"], row["label"] or "", *(f"{x:.1f}" for x in row.get("box", ()))]
        for row in rows
    ]
    if cells:
        output.table([">score", ">class", "label", *corners], cells)
