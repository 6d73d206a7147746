"""What the quantizer found, for a person to read."""

import os
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from weebill.quantizer.accuracy import OutputError
from weebill.support import pages
from weebill.support.files import job
from weebill.support.formatting import percent, size_text

LISTED = 5
_HEADERS = "", "float", "quantized", ""


class Layer(NamedTuple):
    name: str
    precision: str  # of its input: int8, int16 or float
    sensitivity: float | None  # the outputs' error if only this layer is rounded; None if it never was
    budget_share: float | None = None  # the part of the budget's error power that this would take


class TaskFigure(NamedTuple):
    """The float model's answers are the truth, so its own figure is 1."""

    name: str  # classes, boxes, masks, text, embedding or signal
    metric: str
    output: str
    expected: float  # on other samples like those given
    measured: float | None  # on the held-out samples, unless they hold nothing to find
    budget: float | None  # the least that was allowed


class LabelledFigure(NamedTuple):
    """What `weebill eval` gives."""

    metric: str
    samples: int
    before: float
    after: float
    drop: float  # by how much it is worse
    max_drop: float | None


class Speed(NamedTuple):
    """On one thread of the target. It is measured if that is this machine."""

    target: str
    speedup: float
    is_modelled: bool
    float_ms: float | None = None
    quantized_ms: float | None = None


class Sizes(NamedTuple):
    """Of the weights and other constants, before any packing."""

    float_bytes: int
    quantized_bytes: int


@dataclass(frozen=True)
class Report:
    """`str(report)` is a summary. The fields hold every channel and layer."""

    calibrated: int
    held_out: int  # if 0, the errors are those on the calibration samples
    skipped: list[str]
    outputs: list[OutputError]
    layers: list[Layer]
    float_nodes: list[str]  # the source nodes, other than layers, that still compute in float
    task: TaskFigure
    labelled: LabelledFigure | None
    speed: Speed | None  # None for an integer-only model
    size: Sizes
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
        lines += ["", f"Task: {self.task.name}, in output {self.task.output}", *_columns([_HEADERS, *_summary(self)])]
        lines += ["", f"Error on {where}:", *(line for output in self.outputs for line in _output_lines(output))]
        rounded = [layer for layer in self.layers if layer.sensitivity is not None]
        ranked = sorted(rounded, key=lambda x: (x.budget_share or 0, x.sensitivity), reverse=True)[:LISTED]
        if ranked:
            lines += ["", "Most sensitive layers, by the error and the share of the budget if each alone is rounded:"]
        lines += [f"  {x.sensitivity:7.2%}  {percent(x.budget_share):>7}  {x.precision:5}  {x.name}" for x in ranked]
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


def _summary(report: Report) -> list[tuple[str, str, str, str]]:
    """The rows under `_HEADERS`."""
    task, speed, size = report.task, report.speed, report.size
    budget = "" if task.budget is None else f"; the budget is {task.budget:.1%}"
    rows = [(task.metric, "100%", f"{task.expected:.2%}", f"expected on other samples{budget}")]
    if task.measured is not None and task.measured != task.expected:
        where = f"the {report.held_out} held-out samples" if report.held_out else "the calibration samples"
        rows.append((task.metric, "100%", f"{task.measured:.2%}", f"counted on {where}"))
    if known := report.labelled:
        budget = "" if known.max_drop is None else f"; it may lose {100 * known.max_drop:.3g} points"
        note = f"on {known.samples} labelled samples{budget}"
        rows.insert(0, (known.metric, f"{known.before:.2%}", f"{known.after:.2%}", note))
    if speed and speed.is_modelled:
        rows.append(("speed", "1", f"{speed.speedup:.2f}", f"modelled, for one thread of {speed.target}"))
    elif speed:
        note = f"{speed.speedup:.2f} times as fast, measured on one thread of this machine"
        rows.append(("time", f"{speed.float_ms:.3g} ms", f"{speed.quantized_ms:.3g} ms", note))
    note = f"{size.quantized_bytes / size.float_bytes:.0%} of the size"
    return [*rows, ("weights", size_text(size.float_bytes), size_text(size.quantized_bytes), note)]


def _columns(rows: list[tuple[str, str, str, str]]) -> list[str]:
    first, second, third, _ = (max(map(len, column)) for column in zip(*rows, strict=True))
    return [f"  {a:{first}}  {b:>{second}}  {c:>{third}}  {note}".rstrip() for a, b, c, note in rows]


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
    figures = {f"{report.task.metric}, expected": f"{report.task.expected:.2%}"}
    figures |= {"error of the worst output": f"{report.error:.2%}", "calibration samples": str(report.calibrated)}
    figures |= {f"layers in {name}": str(sum(layer.precision == name for layer in layers)) for name in precisions}
    series = {
        name: [100 * x.sensitivity if x.precision == name and x.sensitivity is not None else None for x in layers]
        for name in precisions
    }
    note = "The outputs' error if only this layer is rounded, in the colour of the precision that it got."
    sections: list[pages.Section] = [
        pages.Figures(figures),
        pages.PageTable(f"Task: {report.task.name}", ["", ">float", ">quantized", ""], _summary(report)),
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
        (index, x.precision, "" if x.sensitivity is None else f"{x.sensitivity:.2%}", percent(x.budget_share), x.name)
        for index, x in enumerate(layers)
    ]
    sections.append(
        pages.PageTable("Layers", [">#", "precision", ">error alone", ">share of the budget", "node"], rows)
    )
    for heading, names in ("Other nodes in float", report.float_nodes), ("Skipped samples", report.skipped):
        sections += [pages.PageTable(heading, [""], [[name] for name in names])] if names else []
    where = f"{report.held_out} held-out samples" if report.held_out else "the calibration samples"
    return pages.Page(title, f"Its error against the float model, on {where}", sections)
