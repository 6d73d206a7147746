"""Follows a vector loop through the units and the rotating registers, cycle by cycle of its steady state."""

import functools

import numpy as np

from weebill.backends.npu import lanes
from weebill.backends.npu.hardware import VectorUnit
from weebill.backends.npu.isa import Argument, LaneStep, Loop
from weebill.support.errors import Error

MAX_STEPS = 1024
MAX_INTERVAL = 1 << 22

_KINDS = {"i": "rhi", "f": "rhf", "x": "rhif", "c": "i"}


def check_form(loop: Loop) -> None:
    if not (0 < len(loop.steps) <= MAX_STEPS and 0 < loop.interval <= MAX_INTERVAL and loop.registers > 0):
        raise Error(f"it needs 1 to {MAX_STEPS} steps, an interval from 1 to {MAX_INTERVAL}, and a register")
    for number, step in enumerate(loop.steps):
        if not 0 <= step.operation < len(lanes.OPERATIONS):
            raise Error(f"there is no operation {step.operation}")
        name, _, takes, *_ = lanes.OPERATIONS[step.operation]
        kinds = zip(step.arguments, takes, strict=False)
        if len(step.arguments) != len(takes) or any(a.kind not in _KINDS.get(letter, "s") for a, letter in kinds):
            raise Error(f"{name} has the wrong arguments")
        if (name == "store") != (number == len(loop.steps) - 1) or not 0 <= step.time <= loop.steps[-1].time:
            raise Error("it must start at time 0 or later, and end with its only store")
        used = [step.target, *(argument.value for argument in step.arguments if argument.kind == "r")]
        if not all(0 <= register < loop.registers for register in used):
            raise Error(f"{name} uses a register beyond the loop's {loop.registers}")


@functools.lru_cache(1024)
def dataflow(loop: Loop, vector: VectorUnit, taps: int) -> tuple[LaneStep, ...]:
    """The steps in order of time, with each register replaced by the number of the step whose result is in it.

    Once that is proved the same for every iteration, all iterations can be computed at once.
    """
    needed = loop.registers + len(lanes.held_inputs(loop))
    if needed > vector.registers:
        raise Error(f"its loop takes {needed} registers, and vector.registers is {vector.registers}")
    _check_units(loop, vector, taps)
    steps = sorted(loop.steps, key=lambda step: step.time)
    ready = [step.time + lanes.latency(lanes.OPERATIONS[step.operation], vector, taps) for step in steps[:-1]]

    def source(reader: LaneStep, register: int) -> Argument:
        # One physical register sees register r at time t of some iteration at cycle t + r * interval, periodically.
        now, period = reader.time + register * loop.interval, loop.registers * loop.interval
        ages = [(now - time - step.target * loop.interval) % period for step, time in zip(steps, ready, strict=False)]
        last = [number for number, age in enumerate(ages) if age == min(ages)]
        if len(last) != 1 or steps[last[0]].target != register or ready[last[0]] + min(ages) != reader.time:
            name = lanes.OPERATIONS[reader.operation].name
            raise Error(f"its loop's {name} reads r{register} at time {reader.time}, before it is ready or too late")
        return Argument("r", last[0])

    return tuple(
        step._replace(arguments=tuple(source(step, a.value) if a.kind == "r" else a for a in step.arguments))
        for step in steps
    )


def _check_units(loop: Loop, vector: VectorUnit, taps: int) -> None:
    uses: dict[str, np.ndarray] = {}
    for step in loop.steps:
        operation = lanes.OPERATIONS[step.operation]
        cycles = lanes.occupancy(operation, vector, taps)
        use = uses.setdefault(operation.unit, np.zeros(loop.interval, np.int32))
        if cycles <= loop.interval:
            use[(step.time + np.arange(cycles)) % loop.interval] += 1
        if cycles > loop.interval or use.max() > lanes.copies(operation.unit, vector):
            raise Error(f"its loop's {operation.name} at time {step.time} finds the {operation.unit} unit taken")
