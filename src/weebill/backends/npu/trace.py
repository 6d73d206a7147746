"""A run as a CSV file with a row for each instruction, and the first place where a recorded one departs from it."""

import csv
import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path

from weebill.backends.npu.machine.timeline import Timeline
from weebill.support.errors import Error
from weebill.support.files import read_text

COLUMNS = ("start", "done", "checksum")

Trace = dict[int, dict[str, int]]  # by instruction, the columns that are known


@dataclass(order=True)
class Departure:
    cycle: int
    instruction: int
    what: str


def of_run(timeline: Timeline, checksums: Mapping[int, int]) -> Trace:
    events = (event for event in timeline.events if event.index in checksums)
    return {e.index: dict(zip(COLUMNS, (e.start, e.done, checksums[e.index]), strict=True)) for e in events}


def to_csv(trace: Trace) -> list[str]:
    rows = (f"{index},{row['start']},{row['done']},{row['checksum']:#010x}" for index, row in trace.items())
    return [",".join(["instruction", *COLUMNS]), *rows]


def read(path: Path) -> Trace:
    """Columns may come in any order, and any but `instruction` may be missing or blank."""
    rows = csv.reader(re.sub("[;\t]", ",", read_text(path)).splitlines())
    try:
        return _parsed([cell.strip().lower() for cell in row] for row in rows if "".join(row).strip())
    except (ValueError, csv.Error) as error:
        raise Error(f"{path}, line {rows.line_num}: {error}") from error


def _parsed(rows: Iterator[list[str]]) -> Trace:
    header, trace = next(rows, []), Trace()
    if "instruction" not in header or set(header).isdisjoint(COLUMNS):
        raise ValueError(f"the header must name the column instruction, and some of {', '.join(COLUMNS)}")
    for row in rows:
        if len(row) != len(header) or not row[header.index("instruction")]:
            raise ValueError(f"expected {len(header)} cells, with the instruction's number among them")
        cells = zip(header, row, strict=True)
        numbers = {name: _number(cell) for name, cell in cells if cell and name in ("instruction", *COLUMNS)}
        if (index := numbers.pop("instruction")) in trace:
            raise ValueError(f"instruction {index} comes twice")
        trace[index] = numbers
    if not any(trace.values()):
        raise ValueError("it ends with nothing to compare")
    return trace


def _number(cell: str) -> int:
    if not re.fullmatch("[0-9]+|0x[0-9a-f]+", cell):
        raise ValueError(f"expected a whole number, in decimal or after 0x, not {cell!r}")
    return int(cell, 16 if cell.startswith("0x") else 10)


def first_departure(simulated: Trace, recorded: Trace) -> Departure | None:
    return min(_departures(simulated, recorded), default=None)


def _departures(simulated: Trace, recorded: Trace) -> Iterator[Departure]:
    for index in recorded.keys() - simulated.keys():
        yield Departure(recorded[index].get("start", 0), index, "the trace has it, and the simulator runs no such work")
    for index, ours in simulated.items():
        if index not in recorded:
            yield Departure(ours["start"], index, "the trace does not have it")
        for name, theirs in recorded.get(index, {}).items():
            if theirs != ours[name]:
                cycle, form = (ours["done"], "#010x") if name == "checksum" else (min(theirs, ours[name]), "")
                yield Departure(cycle, index, f"{name} is {theirs:{form}} in the trace, and {ours[name]:{form}} here")
