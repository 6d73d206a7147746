"""What the quantizer found, for a person to read."""

import os
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from weebill.quantizer.accuracy import OutputError
from weebill.support import pages
from weebill.support.files import job

LISTED = 5


class Layer(NamedTuple):
    name: str
    precision: str  # of its input: int8, int16 or float
    sensitivity: float | None  # the outputs' error if only this layer is rounded; None if it never was


@dataclass(frozen=True)
class Report:
    """`str(report)` is a summary. The fields hold every channel and layer."""

    calibrated: int
    held_out: int  # if 0, the errors are those on the calibration samples
    skipped: list[str]
    outputs: list[OutputError]
    layers: list[Layer]
    float_nodes: list[str]  # the source nodes, other than layers, that still compute in float
    dynamic_layers: list[str] = field(default_factory=list)  # in int8, whose input's scales are found while running
    tables: list[str] = field(default_factory=list)  # the lookups whose embedding tables are in int8

    @property
    def error(self) -> float:
        """Of the worst part of any output."""
        return max(output.error for output in self.outputs)

    def save_html(self, path: str | os.PathLike[str], title: str = "A quantized model") -> None:
        with job(self):
            _page(self, title).save(path)

    def __str__(self) -> str:
        lines = [f"Calibrated on {self.calibrated} samples."]
        if self.skipped:
            lines += [f"Skipped {len(self.skipped)}:", *(f"  {entry}" for entry in some(sorted(self.skipped)))]
        where = f"{self.held_out} held-out samples" if self.held_out else "the same samples"
        lines += ["", f"Error on {where}:", *(line for output in self.outputs for line in _output_lines(output))]
        ranked = sorted(self.layers, key=lambda layer: -(layer.sensitivity or 0))[:LISTED]
        lines += ["", "Most sensitive layers, by the error of rounding each alone:"]
        lines += [f"  {x.sensitivity:7.2%}  {x.precision:5}  {x.name}" for x in ranked if x.sensitivity is not None]
        lines.append("")
        for precision in ("int8", "int16", "float"):
            if names := [layer.name for layer in self.layers if layer.precision == precision]:
                which = "" if precision == "int8" else f": {', '.join(some(names))}"
                lines.append(f"{len(names)} of {len(self.layers)} layers in {precision}{which}")
        if self.dynamic_layers:
            lines.append(f"{len(self.dynamic_layers)} of those in int8 find a scale for each row while they run")
        if self.tables:
            lines.append(f"Tables in int8: {', '.join(some(self.tables))}")
        if self.float_nodes:
            lines.append(f"Other nodes in float: {', '.join(some(self.float_nodes))}")
        return "\n".join(lines)


def some(items: list[str], most: int = 2 * LISTED) -> list[str]:
    return items if len(items) <= most else [*items[:most], f"and {len(items) - most} more"]


def _output_lines(output: OutputError) -> list[str]:
    lines = [f"  {output.name}: {output.error:.2%}"]
    for part, error in output.parts.items() if len(output.channels) > 1 else ():
        errors = output.channels[part.start : part.stop]
        shown = range(len(part)) if len(part) <= LISTED else np.argsort(-errors, kind="stable")[:3]
        each = ", ".join(f"{part[index]}: {errors[index]:.1%}" for index in shown)
        summary = each if len(part) <= LISTED else f"median {np.median(errors):.1%}; worst {each}"
        label = f"channels {part[0]}-{part[-1]}" if len(part) > 1 else f"channel {part[0]}"
        lines.append(f"    {label}: {error:.2%}  ({summary})")
    return lines


def _page(report: Report, title: str) -> pages.Page:
    layers, precisions = report.layers, list(dict.fromkeys(layer.precision for layer in report.layers))
    figures = {"error of the worst output": f"{report.error:.2%}", "calibration samples": str(report.calibrated)}
    figures |= {f"layers in {name}": str(sum(layer.precision == name for layer in layers)) for name in precisions}
    series = {
        name: [100 * x.sensitivity if x.precision == name and x.sensitivity is not None else None for x in layers]
        for name in precisions
    }
    note = "The outputs' error if only this layer is rounded, in the colour of the precision that it got."
    sections: list[pages.Section] = [
        pages.Figures(figures),
        pages.Bars("Error by layer", [layer.name for layer in layers], series, "%", "layer", note),
    ]
    for y in report.outputs:
        channels = range(len(y.channels))
        parts = {
            f"channels {part[0]}-{part[-1]}: {error:.2%}": [
                100 * y.channels[i] if i in part else None for i in channels
            ]
            for part, error in y.parts.items()
        }
        sections.append(pages.Bars(f"Error by channel, of {y.name}", [*map(str, channels)], parts, "%", "channel"))
    rows = [
        (index, layer.precision, "" if layer.sensitivity is None else f"{layer.sensitivity:.2%}", layer.name)
        for index, layer in enumerate(layers)
    ]
    sections.append(pages.PageTable("Layers", [">#", "precision", ">error alone", "node"], rows))
    for heading, names in ("Other nodes in float", report.float_nodes), ("Skipped samples", report.skipped):
        sections += [pages.PageTable(heading, [""], [[name] for name in names])] if names else []
    where = f"{report.held_out} held-out samples" if report.held_out else "the calibration samples"
    return pages.Page(title, f"Its error against the float model, on {where}", sections)
