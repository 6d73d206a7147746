"""Charts, as the figures that Plotly draws."""

import html
import itertools
import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, TypeVar

from weebill.support.pages.trace import Span

COLOURS = ("#3b6fd4", "#e8913a", "#2fa58a", "#9668cf", "#d0619b", "#56b4e0", "#a3a83a", "#8c6d5a", "#7d8796")
ALARM, INK, GRID = "#d62f3a", "#39424e", "#e9ecf1"

Figure = dict[str, Any]
Item = TypeVar("Item")


@dataclass
class Chart:
    title: str

    def figure(self) -> Figure:
        raise NotImplementedError


@dataclass
class Bars(Chart):
    """A bar for each label, in order and numbered from 0. The series are stacked, and None leaves one out."""

    labels: Sequence[str]
    series: Mapping[str, Sequence[float | None]]
    y_title: str
    x_title: str = ""
    note: str = ""

    def figure(self) -> Figure:
        traces = []
        for (name, values), colour in zip(self.series.items(), itertools.cycle(COLOURS)):
            shown = {index: value for index, value in enumerate(numbers(values)) if value is not None}
            texts = [f"{self.labels[index]}\n{name}: {value:.4g} {self.y_title}" for index, value in shown.items()]
            bars = {"type": "bar", "x": list(shown), "y": list(shown.values()), "marker": {"color": colour}}
            traces.append(bars | {"width": 0.8} | named(name, texts))
        whole_numbers = {"dtick": 1} if len(self.labels) < 10 else {}
        x = axis(self.x_title, showgrid=False, **whole_numbers)
        return figure(traces, x, axis(self.y_title), 320, barmode="stack")


@dataclass
class Series:
    name: str
    x: Sequence[float]
    y: Sequence[float]
    labels: Sequence[str] = ()  # shown under the pointer
    mode: str = "markers"  # or "lines" or "dashes"
    sizes: Sequence[float] = ()  # of the markers, in pixels
    colour: str = ""


@dataclass
class Plot(Chart):
    """Lines and points."""

    series: Sequence[Series]
    x_title: str
    y_title: str
    log_x: bool = False
    log_y: bool = False
    note: str = ""

    def figure(self) -> Figure:
        traces = []
        for series, usual in zip(self.series, itertools.cycle(COLOURS)):
            colour = series.colour or usual
            labels = series.labels or [series.name] * len(series.x)
            texts = [f"{label}\n{x:.4g}, {y:.4g}" for label, x, y in zip(labels, series.x, series.y, strict=True)]
            mode, line = series.mode.replace("dashes", "lines"), {"color": colour, "width": 1.5}
            line |= {"dash": "dot"} if series.mode == "dashes" else {}
            points = {"type": "scatter", "mode": mode, "x": numbers(series.x), "y": numbers(series.y)}
            marker = {"color": colour, "size": numbers(series.sizes) or 6, "opacity": 0.8}
            traces.append(points | {"marker": marker, "line": line} | named(series.name, texts))
        x, y = axis(self.x_title), axis(self.y_title)
        if self.log_x:
            x |= _logarithmic([value for series in self.series for value in series.x])
        if self.log_y:
            y |= _logarithmic([value for series in self.series for value in series.y])
        return figure(traces, x, y, 380)


def _logarithmic(values: Sequence[float]) -> Figure:
    """Ticks at 1, 2 and 5, if there is room for them."""
    shown = [value for value in numbers(values) if value and value > 0] or [1]
    ticks = "D2" if max(shown) < 1e4 * min(shown) else 1
    return {"type": "log", "dtick": ticks, "tickformat": ".3~g", "minorloglabels": "complete"}


@dataclass
class TimelineChart(Chart):
    spans: Sequence[Span]
    x_title: str
    note: str = ""

    def figure(self) -> Figure:
        lanes = list(dict.fromkeys(span.lane for span in self.spans))
        blocks = []
        for span in self.spans:
            row, text = lanes.index(span.lane), f"{span.name}\n{span.start:.6g} to {span.end:.6g}"
            blocks.append(Rectangle(text, span.start, span.end, row - 0.35, row + 0.35, span.kind))
        rows = axis("", tickvals=list(range(len(lanes))), ticktext=list(map(as_text, lanes)), autorange="reversed")
        return figure(_rectangles(blocks), axis(self.x_title), rows, 130 + 44 * len(lanes), barmode="overlay")


@dataclass
class Rectangle:
    label: str
    left: float
    right: float
    bottom: float
    top: float
    kind: str = ""


@dataclass
class Blocks(Chart):
    """Rectangles, such as buffers by time and by address."""

    blocks: Sequence[Rectangle]
    x_title: str
    y_title: str
    note: str = ""
    kinds: Sequence[str] = ()  # in the order in which they get their colours, to agree with another chart

    def figure(self) -> Figure:
        traces = _rectangles(self.blocks, self.kinds)
        return figure(traces, axis(self.x_title), axis(self.y_title), 380, barmode="overlay")


def _rectangles(blocks: Sequence[Rectangle], kinds: Sequence[str] = ()) -> list[Figure]:
    return [
        {
            "type": "bar",
            "orientation": "h",
            "base": numbers(block.left for block in group),
            "x": numbers(block.right - block.left for block in group),
            "y": numbers((block.bottom + block.top) / 2 for block in group),
            "width": numbers(block.top - block.bottom for block in group),
            "marker": {"color": colour, "line": {"color": "white", "width": 0.5 if len(blocks) < 1000 else 0}},
        }
        | named(kind, [block.label for block in group])
        for kind, colour, group in by_kind(blocks, lambda block: block.kind, kinds)
    ]


def by_kind(
    items: Iterable[Item], kind_of: Callable[[Item], str], kinds: Sequence[str] = ()
) -> list[tuple[str, str, list[Item]]]:
    """Each kind, with its colour and its items."""
    groups: dict[str, list[Item]] = {kind: [] for kind in kinds}
    for item in items:
        groups.setdefault(kind_of(item), []).append(item)
    return [(kind, colour, group) for (kind, group), colour in zip(groups.items(), itertools.cycle(COLOURS)) if group]


def as_text(text: str) -> str:
    """Plotly reads tags in any text."""
    return html.escape(text, quote=False).replace("\n", "<br>")


def numbers(values: Iterable[float | None]) -> list[float | None]:
    """JSON has no NaN and no infinity."""
    return [float(value) if value is not None and math.isfinite(value) else None for value in values]


def named(name: str, hover_texts: Iterable[str]) -> Figure:
    texts = list(map(as_text, hover_texts))
    return {"name": as_text(name), "showlegend": bool(name), "hovertext": texts, "hoverinfo": "text"}


def axis(title: str, **settings: Any) -> Figure:
    return {"title": {"text": as_text(title)}, "gridcolor": GRID, "zeroline": False, "automargin": True} | settings


def figure(traces: list[Figure], x: Figure, y: Figure, height: int, **settings: Any) -> Figure:
    layout = {
        "xaxis": x,
        "yaxis": y,
        "height": height,
        "margin": {"l": 60, "r": 10, "t": 30, "b": 45},
        "font": {"family": "system-ui, sans-serif", "size": 12, "color": INK},
        "legend": {"orientation": "h", "x": 0, "y": 1, "yanchor": "bottom", "traceorder": "normal"},
        "hovermode": "closest",
        "hoverlabel": {"align": "left"},
    }
    return {"data": traces, "layout": layout | settings}
