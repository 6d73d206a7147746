"""The results of an evaluation, their tables and their page."""

import os
from dataclasses import dataclass, field

from weebill.support.files import job
from weebill.support.pages import Bars, Figures, Page, PageTable, Section

_WORST = 10


@dataclass
class ClassResult:
    index: int  # in the model
    label: str | None
    labelled: int  # samples, objects or pixels
    value: float


@dataclass
class ModelResult:
    model: str
    value: float
    figures: dict[str, float]
    min_score: float | None  # of a detector
    classes: list[ClassResult]
    unreadable: dict[str, str]  # why, by the file. What they hold counts as missed


@dataclass
class Evaluation:
    """`value` and `figures` are those of the first model, from 0 to 1."""

    metric: str = field(init=False)
    value: float = field(init=False)
    figures: dict[str, float] = field(init=False)
    difference: float | None = field(init=False)  # the last model's value, less the first's
    task: str
    data: str
    samples: int
    models: list[ModelResult]
    notes: list[str]

    def __post_init__(self) -> None:
        first = self.models[0]
        self.metric, self.value, self.figures = next(iter(first.figures)), first.value, first.figures
        self.difference = self.models[-1].value - first.value if len(self.models) > 1 else None

    def save_html(self, path: str | os.PathLike[str]) -> None:
        with job(self):
            page(self).save(path)


def headline(report: Evaluation) -> str:
    return f"{report.task.capitalize()} of {report.samples} samples in {report.data}"


def figures_table(report: Evaluation) -> PageTable:
    rows = [[name, *_cells([model.figures.get(name) for model in report.models])] for name in report.figures]
    return PageTable("", ["", *_headers(report)], rows)


def classes_table(report: Evaluation, is_whole: bool) -> PageTable:
    """The worst first: the lowest figure of one model, or the largest loss of the last against the first."""
    rows = _by_class(report)
    title = f"{report.metric} of each class"
    if not is_whole and len(rows) > _WORST:
        title, rows = (
            f"{report.metric} of the {_WORST} worst of {len(rows)} classes (--classes shows all)",
            rows[:_WORST],
        )
    cells = [[row.index, row.label or "", row.labelled, *_cells(values)] for row, values in rows]
    return PageTable(title, [">class", "label", ">labelled", *_headers(report)], cells)


def page(report: Evaluation) -> Page:
    sections: list[Section] = [Figures({f"{report.metric} of {x.model}": f"{x.value:.4f}" for x in report.models})]
    sections.append(figures_table(report))
    if rows := _by_class(report):
        name = report.metric if report.difference is None else f"change of {report.metric}"
        labels, heights = [row.label or str(row.index) for row, _ in rows], [_standing(values) for _, values in rows]
        sections += [Bars("The classes, worst first", labels, {name: heights}, name), classes_table(report, True)]
    if report.notes:
        sections.append(PageTable("Notes", [""], [[note] for note in report.notes]))
    unreadable = len(report.models[0].unreadable)
    alarm = f"{unreadable} of the samples cannot be read, and count as missed." if unreadable else ""
    return Page(" and ".join(model.model for model in report.models), headline(report), sections, alarm)


def _by_class(report: Evaluation) -> list[tuple[ClassResult, list[float | None]]]:
    """Models may number their classes differently, so labels join them if all have labels."""
    have_labels = all(
        len({row.label for row in model.classes if row.label}) == len(model.classes) for model in report.models
    )
    tables = [{row.label if have_labels else row.index: row for row in model.classes} for model in report.models]
    joined = {key: row for table in reversed(tables) for key, row in table.items()}
    rows = [(row, [table[key].value if key in table else None for table in tables]) for key, row in joined.items()]
    return sorted(rows, key=lambda pair: (_standing(pair[1]), -pair[0].labelled, pair[0].index))


def _standing(values: list[float | None]) -> float:
    return (values[-1] or 0) - ((values[0] or 0) if len(values) > 1 else 0)


def _headers(report: Evaluation) -> list[str]:
    return [f">{model.model}" for model in report.models] + ([] if report.difference is None else [">change"])


def _cells(values: list[float | None]) -> list[str]:
    change = "" if None in (values[0], values[-1]) else f"{_standing(values):+.4f}"
    return ["" if value is None else f"{value:.4f}" for value in values] + [change] * (len(values) > 1)
