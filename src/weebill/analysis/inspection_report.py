"""What `inspect` found, with its tables and its page."""

import os
from dataclasses import dataclass, field

from weebill.analysis import step_charts
from weebill.analysis.fallbacks import FloatFallback
from weebill.analysis.structure import Allocation, Structure
from weebill.execution.profiles import CpuStep, StepWork
from weebill.support import pages
from weebill.support.files import job
from weebill.support.formatting import count_text, names_text, shape_text, size_text


@dataclass
class InspectedTensor:
    name: str
    dtype: str
    shape: list[int | str | None]  # a free size is its name or formula, or None where the file keeps no names
    scale: float | None
    zero_point: int


@dataclass
class InspectedOperation(StepWork):
    layout: str | None = None  # of its packed weights


@dataclass
class Peak:
    """The step at which most bytes of the arena are in use, and the largest of its buffers."""

    step: int
    bytes: int
    buffers: list[Allocation]


@dataclass
class Inspection:
    """A field is None where a .wb file, or a model with free sizes, cannot tell."""

    model: str
    inputs: list[InspectedTensor]
    outputs: list[InspectedTensor]
    operations: list[InspectedOperation]
    instruction_set: str
    file_bytes: int
    arena_bytes: int | None
    operators: dict[str, int] | None = None
    quantized: bool | None = None
    float_fallbacks: list[FloatFallback] | None = None
    peak: Peak | None = None
    device: str | None = None  # the Vulkan device's name
    on_cpu: list[CpuStep] = field(default_factory=list)
    advice: str | None = None  # if the file is packed for another processor than this one
    _structure: Structure | None = field(default=None, repr=False)

    def save_html(self, path: str | os.PathLike[str]) -> None:
        with job(self):
            _page(self).save(path)


def ports_table(report: Inspection) -> pages.PageTable:
    def row(role: str, tensor: InspectedTensor) -> tuple[str, ...]:
        quantization = f"scale {tensor.scale:g}, zero point {tensor.zero_point}" if tensor.scale else ""
        return role, tensor.name, f"{tensor.dtype} {shape_text(tensor.shape)}", quantization

    rows = [*(row("input", x) for x in report.inputs), *(row("output", y) for y in report.outputs)]
    return pages.PageTable("Inputs and outputs", [""] * 4, rows)


def operations_table(report: Inspection) -> pages.PageTable:
    rows = [
        (index, row.operation, row.kernel, row.layout or "", count_text(row.multiply_adds), names_text(row.sources))
        for index, row in enumerate(report.operations)
    ]
    title = f"Operations, with this processor's kernels ({report.instruction_set})"
    title = f"Operations, on {report.device}" if report.device else title
    return pages.PageTable(title, [">#", "operation", "kernel", "weights", ">multiply-adds", "source nodes"], rows)


def peak_table(report: Inspection) -> pages.PageTable | None:
    if report.peak is None:
        return None
    title = (
        f"The arena is fullest at step {report.peak.step}, {names_text(report.operations[report.peak.step].sources)}"
    )
    rows = [(size_text(b.bytes), f"{b.first} to {b.last}", b.source) for b in report.peak.buffers]
    return pages.PageTable(title, [">buffer", "steps", "written by"], rows)


def _page(report: Inspection) -> pages.Page:
    figures = {"operations": str(len(report.operations)), "file": size_text(report.file_bytes)}
    sections: list[pages.Section | None] = [pages.Figures(figures), ports_table(report)]
    if structure := report._structure:
        steps = report.operations
        figures["arena"] = size_text(report.arena_bytes or 0)
        figures["multiply-adds"] = count_text(sum(row.multiply_adds for row in steps)) or "0"
        work = step_charts.bars("Work by layer", steps, [row.multiply_adds / 1e6 for row in steps], "MMAC")
        sections += [step_charts.arena(structure, steps), peak_table(report), work, step_charts.graph(structure, steps)]
    if report.float_fallbacks:
        rows = [(", ".join(place.operators), ", ".join(place.sources)) for place in report.float_fallbacks]
        sections.append(pages.PageTable("Places that fall back to float", ["operators", "source nodes"], rows))
    sections += [step_charts.cpu_steps_table(report.on_cpu), operations_table(report)]
    unknown = "The graph and the arena depend on the free sizes: give them with --shape."
    alarm = step_charts.note(report.advice) if structure else unknown
    return pages.Page(report.model, "What it is made of, and what it costs", [*filter(None, sections)], alarm)
