import json
import socket

import numpy as np
import pytest
from support.browser import open_page

from weebill.support import pages
from weebill.support.pages.flow import assign_lanes

NAME = "</script><script>console.log(1)</script><a href='x'><b>&amp;"


def test_a_page_draws_every_kind_of_section_and_keeps_names_as_text(tmp_path):
    spans = [pages.Span(NAME, NAME, 0, 1, NAME), pages.Span("other", "b", 1, 3)]
    sections = [
        pages.Figures({NAME: NAME}),
        pages.PageTable(NAME, [NAME, ">n"], [[NAME, 1]], NAME, marked=[0]),
        pages.Bars("bars", [NAME, "b"], {NAME: [1, None], "c": np.float32([np.nan, 2])}, NAME),
        pages.Plot("plot", [pages.Series(NAME, [1, 2], [np.inf, 3])], NAME, "y", log_x=True),
        pages.TimelineChart("timeline", spans, NAME),
        pages.Blocks("blocks", [pages.Rectangle(NAME, 0, 1, 0, 1)], "x", NAME),
        pages.Flow("flow", [pages.FlowNode(NAME, "", "a", []), pages.FlowNode("b", NAME, "a", [0])]),
    ]
    pages.Page(NAME, NAME, sections, alarm=NAME).save(tmp_path / "a page.html")
    page = open_page(tmp_path / "a page.html")
    assert page.drawn_charts == 5
    assert page.tags.count("script") == 2
    assert {text for text in page.texts if "script" in text} == {NAME}
    assert page.texts.count(NAME) >= 19  # ten outside the charts


def test_the_browser_notices_an_error_and_a_request(tmp_path):
    with socket.socket() as own:
        own.bind(("127.0.0.1", 0))
        url = f"http://127.0.0.1:{own.getsockname()[1]}/a.png"
        (tmp_path / "bad.html").write_text(f"<script>missing()</script><img src='{url}'>")
        with pytest.raises(AssertionError, match=f"missing is not defined.*requested {url}"):
            open_page(tmp_path / "bad.html")


def test_an_edge_passes_through_no_other_node():
    inputs = [[], [0], [1], [0, 2], [3], [1, 4]]
    assert assign_lanes([pages.FlowNode("", "", "", sources) for sources in inputs]) == [0, 1, 2, 0, 0, 0]


def test_a_trace_has_a_named_lane_for_each_thread(tmp_path):
    spans = [pages.Span("b", "conv", np.int64(2), np.int64(5), "Conv", {"rows": 3})]
    pages.write_trace(tmp_path / "t.json", "model", spans, lanes=["a", "b"])
    _, a, b, span = json.loads((tmp_path / "t.json").read_text())["traceEvents"]
    assert [(lane["tid"], lane["args"]["name"]) for lane in (a, b)] == [(1, "a"), (2, "b")]
    assert (span["ph"], span["tid"], span["ts"], span["dur"], span["args"]) == ("X", 2, 2, 3, {"rows": 3})
