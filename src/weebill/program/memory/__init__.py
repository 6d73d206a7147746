"""Lowering for the least memory: the order of the steps, and regions that run a strip of rows at a time."""

from collections.abc import Iterator

from weebill.ir.graph import Graph
from weebill.program.arena import plan_arena
from weebill.program.lifetimes import lifetimes, mark_needs, relayouts
from weebill.program.lowering import lower
from weebill.program.memory.early_parts import separate_early_parts
from weebill.program.memory.fused_steps import Schedule
from weebill.program.memory.in_place import overwrite_operands
from weebill.program.memory.narrowing import separate_narrowing_layers
from weebill.program.memory.scheduling import best_order
from weebill.program.memory.strips.cuts import find_cuts
from weebill.program.memory.strips.search import find_plans
from weebill.program.memory.strips.unrolling import unroll
from weebill.program.options import CompileOptions
from weebill.program.program import Program

PLANS_TRIED = 4


def lower_in_least_memory(graph: Graph, options: CompileOptions) -> Program:
    """Plans are chosen by estimates, so the best few are lowered and measured, and so is the graph as it came."""

    def measured(candidate: Graph, cost: float) -> tuple[float, Program]:
        program = lower(candidate, options)
        overwrite_operands(program)
        return arena_bytes(program) + cost * options.operation_bytes, program

    sources = dict.fromkeys([graph, separate_narrowing_layers(graph)])
    programs = (measured(*found) for source in sources for found in _candidates(source, options.operation_bytes))
    return _marked(min(programs, key=lambda pair: pair[0])[1])


def lower_for_firmware(graph: Graph, options: CompileOptions) -> Program:
    """Unrolled strips would be too much code. The export rolls the rows as loops, if the metadata asks for that."""
    program = lower(unroll(best_order(Schedule.of(graph)), {}, ()), options)
    return _marked(program) if options.saves_memory else program


def _marked(program: Program) -> Program:
    program.metadata = program.metadata | {"optimize": "memory"}
    return program


def arena_bytes(program: Program) -> int:
    """Of its tensors, without the inputs and the threads' scratch."""
    mark_needs(program)
    return plan_arena(lifetimes(program), program.saves_memory, relayouts(program)).size()


def _candidates(graph: Graph, operation_bytes: float) -> Iterator[tuple[Graph, float]]:
    yield graph, 0
    given = Schedule.of(graph)
    cuts, best = find_cuts(given), best_order(given)
    schedules = [given] if best.steps == given.steps else [best, given]
    plans = [(schedule, plan) for schedule in schedules for plan in find_plans(schedule, cuts, operation_bytes)]
    plans.sort(key=lambda pair: (pair[1].peak + pair[1].cost * operation_bytes, pair[1].cost))
    for schedule, plan in plans[:PLANS_TRIED]:
        yield separate_early_parts(unroll(schedule, cuts, plan.regions)), plan.cost
