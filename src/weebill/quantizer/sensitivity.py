"""Sensitivity analysis: finds how much of the outputs' error each layer causes, by rounding one layer at a time."""

import dataclasses
from collections.abc import Iterator, Sequence

import numpy as np

from weebill.ir.graph import Graph, Node, Value
from weebill.ir.ops import Convolution
from weebill.ir.ops.dtypes import FLOAT32
from weebill.passes.rewrite import Rewriter, rewrite
from weebill.quantizer import qdq
from weebill.quantizer.accuracy import Reference, worst
from weebill.quantizer.data import Feed
from weebill.quantizer.plan import Plan
from weebill.quantizer.running import Runner
from weebill.quantizer.structure import products

LAYERS_PER_PROBE = 12  # each probe is compiled once, and computes this many layers twice in every run
WORK = 6e11  # multiplications in all, which decides how many samples are used
MIN_SAMPLES = 2


def sensitivities(plan: Plan, layers: Sequence[Node], feeds: Sequence[Feed]) -> Iterator[float]:
    """For each layer, the error when only its input, weights and output are rounded."""
    affordable = int(WORK / max(len(layers) * sum(map(products, plan.layers)), 1))
    reference = Reference(plan.calibration.structure.graph, feeds[: max(affordable, MIN_SAMPLES)])
    for start in range(0, len(layers), LAYERS_PER_PROBE):
        probed = layers[start : start + LAYERS_PER_PROBE]
        graph = _probe(plan, probed)
        runner = Runner(graph)
        for switches in np.eye(len(probed), dtype=FLOAT32):
            results = runner(feed | {graph.inputs[-1].name: switches} for feed in reference.feeds)
            yield worst(reference.compare(results))


def _probe(plan: Plan, layers: Sequence[Node]) -> Graph:
    """The float graph, with one more input that switches each of these layers to its rounded twin."""
    graph = plan.calibration.structure.graph
    switches = Value("switches#", FLOAT32, (len(layers),))

    def switched(b: Rewriter, node: Node, op: Convolution, *inputs: Value) -> Value | None:
        if node not in layers or not (read := plan.input_format(node)):
            return None
        exact = b.add(op, *inputs)
        twin = b.add(op, qdq.round_trip(b, inputs[0], read), *qdq.rounded_parameters(b, plan, node))
        if node.output in plan.formats:
            twin = qdq.round_trip(b, twin, plan.formats[node.output])
        change = b.map("mul", b.map("sub", twin, exact), b.select(switches, 0, layers.index(node)))
        return b.map("add", exact, change)

    return rewrite(dataclasses.replace(graph, inputs=[*graph.inputs, switches]), [switched])
