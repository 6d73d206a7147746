"""One HTML file that holds all that it needs. Every text given to it stays text."""

import os
from collections.abc import Collection, Sequence
from dataclasses import dataclass

from weebill.support.files import write_atomically
from weebill.support.pages.charts import Chart


@dataclass
class Figures:
    """The headline numbers: each value by its label."""

    values: dict[str, str]


@dataclass
class PageTable:
    """A header that starts with `>` is of a right-aligned column."""

    title: str
    headers: Sequence[str]
    rows: Sequence[Sequence[object]]
    note: str = ""
    marked: Collection[int] = ()  # the rows to draw the eye to


Section = Figures | PageTable | Chart


@dataclass
class Page:
    title: str
    subtitle: str
    sections: Sequence[Section]
    alarm: str = ""  # what is wrong, above all else

    def html(self) -> str:
        import jinja2
        from plotly.offline import get_plotlyjs

        loader = jinja2.PackageLoader("weebill.support.pages", "")
        templates = jinja2.Environment(loader=loader, autoescape=True, trim_blocks=True, lstrip_blocks=True)
        figures = [section.figure() for section in self.sections if isinstance(section, Chart)]
        return templates.get_template("page.html").render(page=self, figures=figures, plotly=get_plotlyjs())

    def __bytes__(self) -> bytes:
        return self.html().encode(errors="replace")

    def save(self, path: str | os.PathLike[str]) -> None:
        write_atomically(path, bytes(self))
