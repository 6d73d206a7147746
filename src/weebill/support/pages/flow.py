"""A graph with a row for each node, in the order in which they run. Its edges keep to lanes, as in `git log`."""

import itertools
from collections.abc import Sequence
from dataclasses import dataclass

from weebill.support.pages.charts import Chart, Figure, as_text, axis, by_kind, figure, named

ROW_PIXELS = 22
MAX_LANES = 24  # more are squeezed into the same width
LANES_ACROSS = 72  # the chart's width, with the labels
_SILENT = {"showlegend": False, "hoverinfo": "skip"}


@dataclass
class FlowNode:
    name: str
    detail: str
    kind: str
    inputs: Sequence[int]  # earlier nodes


@dataclass
class Flow(Chart):
    nodes: Sequence[FlowNode]
    note: str = ""

    def figure(self) -> Figure:
        lanes = assign_lanes(self.nodes)
        squeeze = min(1, MAX_LANES / (max(lanes, default=0) + 1))
        places, rows = [lane * squeeze for lane in lanes], range(len(self.nodes))
        traces = [self._edges(places)]
        for kind, colour, group in by_kind(rows, lambda row: self.nodes[row].kind):
            marker = {"color": colour, "size": 12, "line": {"color": "white", "width": 1.5}}
            points = {"type": "scatter", "mode": "markers", "x": [places[row] for row in group], "y": group}
            texts = [f"{self.nodes[row].name}\n{self.nodes[row].detail}" for row in group]
            traces.append(points | {"marker": marker} | named(kind, texts))
        labels = [f"<b>{as_text(node.name)}</b>   {as_text(node.detail)}" for node in self.nodes]
        column = {"type": "scatter", "mode": "text", "x": [max(places, default=0) + 1] * len(rows), "y": list(rows)}
        traces.append(column | {"text": labels, "textposition": "middle right"} | _SILENT)
        x = axis("", visible=False, fixedrange=True, range=[-1, LANES_ACROSS])
        y = axis("", visible=False, fixedrange=True, range=[len(rows), -1])
        return figure(traces, x, y, 50 + ROW_PIXELS * (len(rows) + 1), margin={"l": 0, "r": 0, "t": 40, "b": 0})

    def _edges(self, places: list[float]) -> Figure:
        """Each runs down its source's lane, and turns just before its reader."""
        x: list[float | None] = []
        y: list[float | None] = []
        for row, node in enumerate(self.nodes):
            for source in node.inputs:
                x += [places[source], places[source], places[row], None]
                y += [source, row - 1, row, None]
        line = {"color": "#aab3c0", "width": 1.5}
        return {"type": "scatter", "mode": "lines", "x": x, "y": y, "line": line} | _SILENT


def assign_lanes(nodes: Sequence[FlowNode]) -> list[int]:
    """A node holds its lane until its last reader."""
    last_reader = {source: row for row, node in enumerate(nodes) for source in node.inputs}
    held_until: dict[int, int] = {}
    lanes = []
    for row in range(len(nodes)):
        lanes.append(next(lane for lane in itertools.count() if held_until.get(lane, row) <= row))
        held_until[lanes[-1]] = last_reader.get(row, row)
    return lanes
