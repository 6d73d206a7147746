"""What weight-only quantization found, for a person to read."""

import os
from dataclasses import dataclass
from typing import NamedTuple

from weebill.quantizer.accuracy import OutputError
from weebill.quantizer.report import LISTED, some
from weebill.support import pages
from weebill.support.files import job


class RoundedMatrix(NamedTuple):
    name: str  # of the nodes that read it
    shape: tuple[int, ...]
    precision: str
    error: float  # the root mean square of the rounding, over that of the weights


@dataclass(frozen=True)
class WeightReport:
    """`str(report)` is a summary. The fields hold every output and layer."""

    block_size: int
    samples: int  # that the outputs were compared on
    skipped: list[str]
    outputs: list[OutputError]
    layers: list[RoundedMatrix]
    float_nodes: list[str]  # the convolutions, small layers and small tables, whose weights stay as they were

    @property
    def error(self) -> float | None:
        """Of the worst part of any output. None without samples."""
        return max((output.error for output in self.outputs), default=None)

    def save_html(self, path: str | os.PathLike[str], title: str = "A quantized model") -> None:
        with job(self):
            _page(self, title).save(path)

    def __str__(self) -> str:
        lines = [f"Rounded {len(self.layers)} matrices in blocks of {self.block_size}."]
        if self.float_nodes:
            lines.append(f"Weights left in float: {', '.join(some(self.float_nodes))}")
        lines += ["", "Largest errors of the weights:"]
        ranked = sorted(self.layers, key=lambda layer: -layer.error)[:LISTED]
        lines += [*(f"  {x.error:7.2%}  {x.precision}  {x.name}" for x in ranked), ""]
        if self.skipped:
            lines += [f"Skipped {len(self.skipped)}:", *(f"  {entry}" for entry in some(sorted(self.skipped)))]
        if not self.samples:
            return "\n".join([*lines, "The outputs' error is not measured: give samples with --data (data=)."])
        worst_first = sorted(self.outputs, key=lambda output: -output.error)
        lines += [f"Error on {self.samples} samples:"]
        return "\n".join(lines + [f"  {line}" for line in some([f"{y.name}: {y.error:.2%}" for y in worst_first])])


def _page(report: WeightReport, title: str) -> pages.Page:
    layers = report.layers
    figures = {"matrices": str(len(layers)), "block size": str(report.block_size)}
    figures |= {"error of the worst output": f"{report.error:.2%}"} if report.samples else {}
    errors = {"weights": [100 * x.error for x in layers]}
    rows = [(x.precision, f"{x.error:.2%}", " x ".join(map(str, x.shape)), x.name) for x in layers]
    sections: list[pages.Section] = [
        pages.Figures(figures),
        pages.Bars("Error of the weights", [x.name for x in layers], errors, "%", "layer"),
        pages.PageTable("Layers", ["precision", ">error", ">shape", "node"], rows),
    ]
    if report.samples:
        sections.append(
            pages.PageTable("Outputs", [">error", "name"], [(f"{y.error:.2%}", y.name) for y in report.outputs])
        )
    if report.float_nodes:
        sections.append(pages.PageTable("Weights left in float", [""], [[name] for name in report.float_nodes]))
    return pages.Page(title, "Its error against the float model", sections)
