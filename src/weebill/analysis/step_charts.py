"""The pictures and the tables of a model's steps that `inspect` and `bench` share."""

from collections.abc import Sequence

from weebill.analysis.structure import Structure
from weebill.execution.profiles import CpuStep, StepWork
from weebill.support import pages
from weebill.support.formatting import names_text, size_text

MAX_DRAWN = 3000  # steps; a browser is slow with more


def cpu_steps_table(on_cpu: Sequence[CpuStep]) -> pages.PageTable | None:
    rows = [(row.step, row.operation, row.reason) for row in on_cpu]
    return pages.PageTable("Operations that run on the CPU", [">#", "operation", "reason"], rows) if rows else None


def label(index: int, row: StepWork) -> str:
    return f"{index}: {names_text(row.sources, 2)}\n{row.kernel}"


def bars(title: str, rows: Sequence[StepWork], values: Sequence[float], unit: str) -> pages.Section:
    series = {
        kind: [value if row.operation == kind else None for row, value in zip(rows, values, strict=True)]
        for kind in dict.fromkeys(row.operation for row in rows)
    }
    return pages.Bars(title, [label(*entry) for entry in enumerate(rows)], series, unit, "step")


def arena(structure: Structure, rows: Sequence[StepWork]) -> pages.Blocks:
    top = max((buffer.offset + buffer.bytes for buffer in structure.buffers), default=0)
    unit, name = (1e6, "MB") if top >= 1e6 else (1e3, "kB")
    blocks = []
    for buffer in structure.buffers[:MAX_DRAWN]:
        text = f"{buffer.source}\n{size_text(buffer.bytes)}, steps {buffer.first} to {buffer.last}"
        addresses = buffer.offset / unit, (buffer.offset + buffer.bytes) / unit
        blocks.append(
            pages.Rectangle(text, buffer.first - 0.5, buffer.last + 0.5, *addresses, rows[buffer.first].operation)
        )
    caption = "Each buffer at its address, from its first step to its last. The kernels' scratch lies above them."
    return pages.Blocks("The arena over time", blocks, "step", name, caption, kinds=[row.operation for row in rows])


def graph(structure: Structure, rows: Sequence[StepWork]) -> pages.Flow:
    nodes = [
        pages.FlowNode(
            f"{index} {row.operation}", f"{step.result}   {names_text(row.sources)}", row.operation, step.inputs
        )
        for index, (row, step) in enumerate(zip(rows[:MAX_DRAWN], structure.steps, strict=False))
    ]
    caption = "A row for each operation, with the source nodes that it does the work of."
    return pages.Flow("The graph after fusion", nodes, caption)
