"""Reports for a browser: one page that works offline, and traces for Perfetto."""

# ruff: noqa: F401
from weebill.support.pages.charts import ALARM, INK, Bars, Blocks, Plot, Rectangle, Series, TimelineChart
from weebill.support.pages.flow import Flow, FlowNode
from weebill.support.pages.page import Figures, Page, PageTable, Section
from weebill.support.pages.trace import Span, trace_json, write_trace
