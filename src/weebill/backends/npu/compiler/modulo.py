"""Modulo scheduling of a vector program, from the lower bound on its interval upward until the registers fit."""

import functools
from collections import Counter

from weebill.backends.npu import lanes
from weebill.backends.npu.compiler.layers import NpuLayer, Pass
from weebill.backends.npu.hardware import VectorUnit
from weebill.backends.npu.isa import Argument, LaneStep, Loop
from weebill.support.errors import Error

Steps = tuple[LaneStep, ...]


def loop_of(layer: NpuLayer, program: Pass, vector: VectorUnit) -> Loop:
    steady = frozenset(
        index
        for index, operand in enumerate(program.inputs)
        if operand and operand.role == "each" and len(layer.shape) > 1 and not any(operand.tensor.strides[:-1])
    )
    if loop := schedule(tuple(program.steps), steady, vector, layer.taps):
        return loop
    raise Error(f"layer {layer.name!r} needs more registers than vector.registers = {vector.registers}")


def lower_bound(steps: Steps, vector: VectorUnit, taps: int) -> int:
    """The busiest unit decides it: no iteration depends on another."""
    cycles: Counter[lanes.Unit] = Counter()
    for step in steps:
        operation = lanes.OPERATIONS[step.operation]
        cycles[operation.unit] += lanes.occupancy(operation, vector, taps)
    return max(-(-total // lanes.copies(unit, vector)) for unit, total in cycles.items())


@functools.lru_cache(1024)
def schedule(steps: Steps, steady: frozenset[int], vector: VectorUnit, taps: int) -> Loop | None:
    """The `steady` inputs are the same for every pixel: each either keeps a register, or is loaded again and again."""
    forms = [(_holding(steps, steady), len(steady)), (steps, 0)] if steady else [(steps, 0)]
    bounds = [lower_bound(form, vector, taps) for form, _ in forms]
    longest = sum(lanes.latency(lanes.OPERATIONS[step.operation], vector, taps) for step in steps)
    for interval in range(min(bounds), 2 * longest + 1):
        for (form, held), bound in zip(forms, bounds, strict=True):
            for in_order in (False, True) if interval >= bound else ():
                times = _times(form, interval, vector, taps, in_order)
                loop = times and _with_registers(form, times, interval, vector, taps)
                if loop and loop.registers + held <= vector.registers:
                    return loop
    return None


def _holding(steps: Steps, steady: frozenset[int]) -> Steps:
    held = {
        Argument("r", step.target): Argument("h", step.arguments[0].value)
        for step in steps
        if step.operation == lanes.CODES["load"] and step.arguments[0].value in steady
    }
    kept = [step for step in steps if Argument("r", step.target) not in held]
    return tuple(step._replace(arguments=tuple(held.get(a, a) for a in step.arguments)) for step in kept)


def _times(steps: Steps, interval: int, vector: VectorUnit, taps: int, in_order: bool) -> dict[int, int] | None:
    """From the store backward, each step as late as its readers and its unit allow, which keeps lifetimes short.

    In order, steps that could run side by side do not, which takes fewer registers still.
    """
    times: dict[int, int] = {}
    needed_at: dict[int, int] = {}
    taken: dict[lanes.Unit, list[int]] = {}  # for each copy of a unit, a bit for each cycle of the interval
    time = 0
    for step in reversed(steps):
        operation = lanes.OPERATIONS[step.operation]
        units = taken.setdefault(operation.unit, [0] * lanes.copies(operation.unit, vector))
        cycles = (1 << lanes.occupancy(operation, vector, taps)) - 1
        latest = (time if in_order else needed_at.get(step.target, 0)) - lanes.latency(operation, vector, taps)
        for time in range(latest, latest - interval, -1):
            shifted = cycles << time % interval
            wanted = (shifted | shifted >> interval) & ((1 << interval) - 1)
            if free := [copy for copy, used in enumerate(units) if not used & wanted]:
                units[free[0]] |= wanted
                break
        else:
            return None
        times[step.target] = time
        for kind, source in step.arguments:
            if kind == "r":
                needed_at[source] = min(needed_at.get(source, time), time)
    first = min(times.values())
    return {target: time - first for target, time in times.items()}


def _with_registers(steps: Steps, times: dict[int, int], interval: int, vector: VectorUnit, taps: int) -> Loop:
    """A rotating file is one circle of time, on which a value in register r lies `r * interval` later. The values are
    laid end to end, each time the one that leaves the least gap."""
    ready = {s.target: times[s.target] + lanes.latency(lanes.OPERATIONS[s.operation], vector, taps) for s in steps[:-1]}
    last_read = dict(ready)
    for step in steps:
        for kind, source in step.arguments:
            if kind == "r":
                last_read[source] = max(last_read[source], times[step.target])

    def laid_from(start: int) -> tuple[int, dict[int, int]]:
        places, end = dict[int, int](), start
        while left := [value for value in ready if value not in places]:
            gap, value = min(((ready[value] - end) % interval, value) for value in left)
            places[value] = (end + gap - ready[value]) // interval
            end += gap + last_read[value] - ready[value] + 1
        return max(-(-(end - start) // interval), 1), places

    starts = min(ready.values(), default=0), max(ready.values(), default=0)
    count, places = min(map(laid_from, starts), key=lambda laid: laid[0])

    def placed(step: LaneStep) -> LaneStep:
        arguments = tuple(Argument("r", places[a.value] % count) if a.kind == "r" else a for a in step.arguments)
        return LaneStep(times[step.target], step.operation, places.get(step.target, 0) % count, arguments)

    return Loop(interval, count, tuple(sorted(map(placed, steps), key=lambda step: step.time)))
