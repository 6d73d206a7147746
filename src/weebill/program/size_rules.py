"""Puts a condition on free sizes into words."""

from weebill.graph import Condition
from weebill.program.program import Port


def explain(condition: Condition, inputs: list[Port]) -> str:
    relation = "equal" if condition.equal else "be at least"
    return f"node '{condition.node}' cannot take these sizes: {condition.left} must {relation} {condition.right}"
