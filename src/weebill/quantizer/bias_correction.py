"""Bias correction: measures the mean error that rounding leaves in each layer's input, for its bias to cancel.

Rounding errors do not average out where an activation spends most of its time within a step or two of zero.
"""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from weebill.ir.graph import Node, Value
from weebill.passes.rewrite import Rewriter
from weebill.quantizer import qdq
from weebill.quantizer.data import Feed
from weebill.quantizer.plan import Plan
from weebill.quantizer.running import Runner


def mean_input_errors(plan: Plan, feeds: Sequence[Feed]) -> dict[Node, np.ndarray]:
    """For each input channel. Earlier layers give their float results, as if their own biases were right already."""
    graph = plan.calibration.structure.graph
    b, rounding = Rewriter(graph), qdq.QdqInserter(plan)
    means: dict[Node, Value] = {}
    for node in graph.nodes:
        inputs, x = rounding.inputs(b, node), node.inputs[0] if node in plan.layers else None
        if x and plan.format_read(node, x) and x.rank > 1:
            rounded, exact = (b.reduce("mean", value, range(x.rank - 1)) for value in (inputs[0], x))
            means[node] = b.map("sub", rounded, exact)
        b.replace(node, rounding.outputs(b, node, node.outputs if x else b.keep(node, inputs)), [])
    if not means:
        return {}
    results = list(Runner(replace(graph, nodes=graph.nodes + b.graph.nodes), list(means.values()))(feeds))
    averages = (np.nan_to_num(np.mean(arrays, 0)).reshape(-1) for arrays in zip(*results, strict=True))
    return dict(zip(means, averages, strict=True))
