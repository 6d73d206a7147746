"""Writes Chrome's trace event format, which ui.perfetto.dev and chrome://tracing open."""

import json
import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from weebill.support.files import write_atomically


@dataclass
class Span:
    """What one lane, such as a thread or a unit of a chip, did for a while."""

    lane: str
    name: str
    start: float
    end: float
    kind: str = ""  # spans of one kind share a colour
    details: Mapping[str, str | int | float] = field(default_factory=dict)


def write_trace(path: str | os.PathLike[str], title: str, spans: Sequence[Span], lanes: Sequence[str] = ()) -> None:
    write_atomically(path, trace_json(title, spans, lanes))


def trace_json(title: str, spans: Sequence[Span], lanes: Sequence[str] = ()) -> bytes:
    """The spans' times are in microseconds. `lanes` come first, and are there even if they did nothing."""
    numbers = {lane: number for number, lane in enumerate(dict.fromkeys([*lanes, *(s.lane for s in spans)]), 1)}
    events: list[dict] = [{"ph": "M", "name": "process_name", "pid": 1, "args": {"name": title}}]
    for lane, number in numbers.items():
        events.append({"ph": "M", "name": "thread_name", "pid": 1, "tid": number, "args": {"name": lane}})
    for span in spans:
        place = {"pid": 1, "tid": numbers[span.lane], "ts": span.start, "dur": span.end - span.start}
        events.append({"ph": "X", "name": span.name, "cat": span.kind, **place, "args": dict(span.details)})
    return json.dumps({"traceEvents": events}, default=float, allow_nan=False).encode()
