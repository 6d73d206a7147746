"""Turns what Vela would leave on the CPU into operators that it takes. Every rule keeps the bytes."""

from weebill.backends.ethos.rewrites import averages, movement, windows
from weebill.ir.graph import Graph
from weebill.passes.rewrite import MAX_ROUNDS, rewrite


def for_vela(graph: Graph) -> Graph:
    return rewrite(graph, [*windows.RULES, *averages.RULES, *movement.RULES], rounds=MAX_ROUNDS)
