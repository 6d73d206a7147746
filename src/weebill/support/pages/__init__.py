"""Reports for a browser: one page that works offline, and traces for Perfetto."""

from weebill.support.pages.charts import ALARM, INK, Bars, Block, Blocks, Plot, Series, Timeline
from weebill.support.pages.flow import Flow, FlowNode
from weebill.support.pages.page import Figures, Page, Section, Table
from weebill.support.pages.trace import Span, trace_json, write_trace

__all__ = [
    "ALARM",
    "INK",
    "Bars",
    "Block",
    "Blocks",
    "Figures",
    "Flow",
    "FlowNode",
    "Page",
    "Plot",
    "Section",
    "Series",
    "Span",
    "Table",
    "Timeline",
    "trace_json",
    "write_trace",
]
