"""When each instruction runs: a queue for each engine, and the bandwidths that the engines share."""

import math
from collections import Counter, deque
from collections.abc import Sequence
from dataclasses import dataclass

from weebill.backends.npu.hardware import Hardware
from weebill.backends.npu.isa import ENGINES, Engine, Instruction, Loop, Wait, Work
from weebill.backends.npu.machine.costs import Cost, cost_of
from weebill.support.errors import Error

Clock = dict[Engine, int]  # how many instructions of each engine are sure to be over


def joined(a: Clock, b: Clock) -> Clock:
    return {engine: max(count, b[engine]) for engine, count in a.items()}


class Bandwidth:
    """First come, first served: an instruction gets the share that the earlier ones leave."""

    def __init__(self) -> None:
        self._claims: list[tuple[float, float, float]] = []  # from, until, share

    def forget(self, before: int) -> None:
        self._claims = [claim for claim in self._claims if claim[1] > before]

    def claim(self, begin: int, cycles: float, least: int) -> int:
        """The end of work that needs all of the bandwidth for `cycles`, and is spread over `least` or more."""
        wanted, left, now, new = min(cycles / least, 1), cycles, float(begin), []
        changes = sorted({time for claim in self._claims for time in claim[:2] if time > begin})
        for change in [*changes, math.inf]:
            if left < 1e-9:
                break
            share = min(wanted, 1 - sum(taken for start, end, taken in self._claims if start <= now < end))
            if share > 1e-12:
                change = min(change, now + left / share)
                new.append((now, change, share))
                left -= share * (change - now)
            now = change
            if now not in changes:
                break
        self._claims += new
        return max(begin + least, math.ceil(now - 1e-6))


@dataclass
class Event:
    index: int  # in the stream
    work: Work
    cost: Cost
    start: int  # it leaves its queue
    begin: int  # it takes its engine
    end: int  # it gives the engine up
    done: int  # its results can be read
    clock: Clock  # with itself counted


class Timeline:
    """Instructions must be issued in the order of their starts."""

    def __init__(self, hardware: Hardware) -> None:
        self._hardware = hardware
        self._dram, self._banks = Bandwidth(), Bandwidth()
        self.free = dict.fromkeys(ENGINES, 0)  # when each queue can give its next instruction
        self.events: list[Event] = []
        self.by_engine: dict[Engine, list[Event]] = {engine: [] for engine in ENGINES}
        self.stalls: dict[Engine, Counter[str]] = {engine: Counter() for engine in ENGINES}

    @property
    def cycles(self) -> int:
        return max((events[-1].done for events in self.by_engine.values() if events), default=0)

    def issue(self, index: int, work: Work, cost: Cost, start: int, clock: Clock, held_by: str = "") -> Event:
        hardware, earlier, stalls = self._hardware, self.by_engine[work.engine], self.stalls[work.engine]
        idle_from, last_done = (earlier[-1].end, earlier[-1].done) if earlier else (0, 0)
        begin = max(start + cost.lead, idle_from)
        self._dram.forget(start)
        self._banks.forget(start)
        fed = self._dram.claim(begin, cost.dram_bytes / hardware.dram_bytes_per_cycle, cost.busy)
        end = self._banks.claim(begin, cost.bank_accesses / hardware.sram.banks, fed - begin)
        waited = max(start - idle_from, 0)
        stalls[f"wait for {held_by}"] += waited
        stalls["loading weights"] += begin - idle_from - waited + cost.starved
        stalls["DRAM busy"] += fed - begin - cost.busy
        stalls["SRAM banks"] += end - fed
        self.free[work.engine] = end - cost.overlap
        event = Event(index, work, cost, start, begin, end, max(end + cost.drain, last_done), clock)
        earlier.append(event)
        self.events.append(event)
        return event


class _Queue:
    def __init__(self) -> None:
        self.waiting: deque[tuple[int, Instruction]] = deque()
        self.clock: Clock = dict.fromkeys(ENGINES, 0)
        self.released, self.held_by = 0, ""

    def pass_waits(self, timeline: Timeline) -> bool:
        """Whether work is at its head, after the waits whose ends are known."""
        while self.waiting and isinstance(wait := self.waiting[0][1], Wait):
            if wait.count > len(timeline.by_engine[wait.until]):
                return False
            awaited = timeline.by_engine[wait.until][wait.count - 1]
            self.clock = joined(self.clock, awaited.clock)
            self.released, self.held_by = max((self.released, self.held_by), (awaited.done, wait.until))
            self.waiting.popleft()
        return bool(self.waiting)


def play(loops: Sequence[Loop], instructions: Sequence[Instruction], hardware: Hardware) -> Timeline:
    """No time depends on the data."""
    timeline, queues = Timeline(hardware), {engine: _Queue() for engine in ENGINES}
    for index, instruction in enumerate(instructions):
        queues[instruction.engine].waiting.append((index, instruction))
    while heads := [
        (max(queue.released, timeline.free[engine]), queue.waiting[0][0], engine)
        for engine, queue in queues.items()
        if queue.pass_waits(timeline)
    ]:
        start, index, engine = min(heads)
        queue = queues[engine]
        _, work = queue.waiting.popleft()
        assert isinstance(work, Work)
        queue.clock = queue.clock | {engine: len(timeline.by_engine[engine]) + 1}
        timeline.issue(index, work, cost_of(work, loops, hardware), start, queue.clock, queue.held_by)
    stuck = [
        f"\n  instruction {index}: {wait.engine} waits for {wait.until} to finish {wait.count}, and it has finished "
        f"{len(timeline.by_engine[wait.until])}"
        for index, wait in (queue.waiting[0] for queue in queues.values() if queue.waiting)
        if isinstance(wait, Wait)
    ]
    if stuck:
        raise Error(f"deadlock at cycle {timeline.cycles}:{''.join(stuck)}")
    return timeline
