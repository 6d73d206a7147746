"""What a comparison found, with its tables and its page."""

from __future__ import annotations

import os
import re
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from weebill.analysis.comparison.differences import Difference, LayerDifference
from weebill.support import pages
from weebill.support.arrays import npy_bytes
from weebill.support.errors import Error
from weebill.support.files import Folder, job
from weebill.support.formatting import names_text, percent

WORST_CHANNELS = 3
LARGEST_DRAWN = 100  # a NaN's error is infinite
_NUMBERS = (">error", ">SNR dB", ">largest", ">saturated")


@dataclass
class Comparison:
    reference: str
    subject: str
    first_difference: str | None  # the first source node at fault
    reason: str | None
    tolerance: float  # of the error that a layer adds, beyond the rounding of its result
    outputs: list[LayerDifference]  # of the model as it is deployed, with nothing else asked for
    layers: list[LayerDifference]
    unmatched: list[str]  # the reference's tensors that the subject does not have
    near_ties: list[str]  # the nodes at which rounding has tipped a ranking or a threshold, which is no fault

    @property
    def culprit(self) -> LayerDifference | None:
        """The layer that holds the first difference, unless only an output shows it."""
        return next((layer for layer in self.layers if layer.fault and layer.fault == self.reason), None)

    def layer(self, name: str) -> LayerDifference:
        """By the name of its node or of its tensor, or of a node that it covers."""
        if name == self.first_difference and self.culprit:
            return self.culprit
        named = [layer for layer in self.layers if name in (layer.node, layer.tensor)]
        for layer in named or [layer for layer in self.layers if name in layer.covers]:
            return layer
        raise Error(f"no layer that both sides have is named {name!r}")

    def dump(self, folder: str | os.PathLike[str], names: Sequence[str] = ()) -> list[Path]:
        """Writes NUMBER-NODE.expected.npy and NUMBER-NODE.found.npy for these layers, or else for all."""
        chosen = [self.layer(name) for name in names]
        arrays = {}
        for index, layer in enumerate(self.layers):
            if not names or any(layer is other for other in chosen):
                safe_name = re.sub(r"[^\w.-]+", "_", layer.node, flags=re.ASCII).strip("_")[-80:]
                arrays[f"{index:03}-{safe_name}.expected.npy"] = layer.expected
                arrays[f"{index:03}-{safe_name}.found.npy"] = layer.found
        with job(self):
            return Folder(Path(folder)).write({name: npy_bytes(array) for name, array in arrays.items()})

    def save_html(self, path: str | os.PathLike[str]) -> None:
        with job(self):
            _page(self).save(path)


def verdict(report: Comparison) -> list[str]:
    if report.first_difference is None:
        lines = [
            f"No difference: no layer of {len(report.layers)} adds more than {percent(report.tolerance)} of error."
        ]
        ties = f"Near ties fall the other way in {names_text(report.near_ties, 3)}, which changes what follows."
        return [*lines, ties] if report.near_ties else lines
    lines = [f"First difference: {report.first_difference}", f"{report.reason}"]
    culprit = report.culprit
    if culprit and (others := [name for name in culprit.covers if name != report.first_difference]):
        lines.append(f"No tensor that both sides have sets it apart from {names_text(others, 6)}.")
    return lines


def layers_table(report: Comparison) -> pages.PageTable:
    rows = []
    for index, layer in enumerate(report.layers):
        shares = percent(layer.worst_added), percent(layer.inherited)
        rows.append((index, "fault" if layer.fault else "", *shares, *_numbers(layer), layer.node))
    marked = [index for index, layer in enumerate(report.layers) if layer.fault]
    return pages.PageTable("Layers", [">#", "", ">added", ">inherited", *_NUMBERS, "node"], rows, marked=marked)


def details_table(title: str, layers: Sequence[LayerDifference]) -> pages.PageTable:
    """Each tensor, with its slices and its worst channels."""
    rows: list[tuple[str, ...]] = []
    marked = []
    for layer in layers:
        rows.append((layer.tensor, *_numbers(layer), f"{layer.not_finite} not finite" if layer.not_finite else ""))
        for part in layer.slices:
            marked += [len(rows)] if part.dead else []
            label = f"  slice {part.start}:{part.stop} of axis {part.axis}"
            rows.append((label, *_numbers(part), f"{'dead; ' * part.dead}from {part.source}"))
        if (channels := layer.channels) and len(channels.error) > 1 and layer.error:
            for index in sorted(range(len(channels.error)), key=lambda index: -channels.error[index])[:WORST_CHANNELS]:
                saturation = channels.saturation[index] if channels.saturation else None
                own = Difference(channels.error[index], channels.max_error[index], saturation)
                rows.append((f"  channel {index}", *_numbers(own), "dead" * (index in channels.dead)))
            if channels.dead:
                rows.append((f"  {len(channels.dead)} of {len(channels.error)} channels", *[""] * 4, "dead"))
    return pages.PageTable(title, ["tensor", *_NUMBERS, ""], rows, marked=marked)


def details(report: Comparison) -> list[pages.PageTable]:
    culprit = report.culprit
    is_inner = culprit and all(culprit.expected is not y.expected for y in report.outputs)
    culprits = [culprit] if culprit and is_inner else []
    tables = [details_table("The first layer at fault", culprits), details_table("Outputs", report.outputs)]
    return [table for table in tables if table.rows]


def _numbers(difference: Difference) -> tuple[str, ...]:
    snr = "exact" if difference.error == 0 else f"{difference.snr_db:.1f}"
    return percent(difference.error), snr, f"{difference.max_error:.3g}", percent(difference.saturation)


def _page(report: Comparison) -> pages.Page:
    faults = [layer for layer in report.layers if layer.fault]
    figures = {
        "layers compared": str(len(report.layers)),
        "at fault": str(len(faults)),
        "worst part of an output": percent(max(p.error for y in report.outputs for p in (y, *y.slices))),
        "tolerance of a layer": percent(report.tolerance),
    }
    sections: list[pages.Section] = [pages.Figures(figures), _errors(report.layers), *details(report)]
    for layer in [report.culprit] if report.culprit else report.outputs[:1]:
        if layer.channels and layer.error:
            dead, errors = set(layer.channels.dead), [100 * error for error in layer.channels.error]
            series = {
                name: [error if (index in dead) == is_dead else None for index, error in enumerate(errors)]
                for name, is_dead in (("alive", False), ("dead", True))
            }
            labels = [f"channel {index}" for index in range(len(errors))]
            sections.append(pages.Bars(f"Error by channel, of {layer.node}", labels, series, "%", "channel"))
    sections.append(layers_table(report))
    subtitle = f"{report.subject} against {report.reference}"
    if report.first_difference is None:
        title, *remarks = verdict(report)
        return pages.Page(title, ". ".join([subtitle, *remarks]), sections)
    return pages.Page("The two differ", subtitle, sections, "\n".join(verdict(report)))


def _errors(layers: Sequence[LayerDifference]) -> pages.Section:
    def series(name: str, errors: Sequence[float | None], mode: str = "markers") -> pages.Series:
        shown = {index: 100 * min(error, LARGEST_DRAWN) for index, error in enumerate(errors) if error}
        return pages.Series(name, list(shown), list(shown.values()), [layers[index].node for index in shown], mode)

    worst = [max(part.error for part in (layer, *layer.slices)) for layer in layers]
    whole = series("whole error", worst, "lines")
    added = series("added by the layer", [layer.worst_added for layer in layers])
    faults = series("at fault", [error if layer.fault else None for layer, error in zip(layers, worst, strict=True)])
    faults.colour, faults.sizes = pages.ALARM, [13] * len(faults.x)
    note = "The root mean square of the difference, over that of the reference. A Concat shows its worst slice."
    return pages.Plot("Error by layer", [whole, added, faults], "layer", "%", log_y=True, note=note)
