"""Sensitivity analysis: finds how much of the outputs' error each node causes, by rounding one node at a time."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace

import numpy as np

from weebill.ir.graph import Graph, Node, Op, Value, dims
from weebill.ir.ops.dtypes import FLOAT32
from weebill.passes.rewrite import Rewriter, rewrite
from weebill.quantizer import qdq
from weebill.quantizer.data import Feed
from weebill.quantizer.plan import Plan
from weebill.quantizer.running import Outputs, Runner
from weebill.quantizer.sequences import in_place_of

NODES_PER_PROBE = 12  # each probe is compiled once, and computes this many nodes twice in every run
WORK = 5e11  # multiplications in all, which decides how many samples are used
MIN_SAMPLES = 2


def affordable_samples(plan: Plan, nodes: int) -> int:
    return max(int(WORK / max(nodes * sum(map(plan.calibration.structure.products, plan.layers)), 1)), MIN_SAMPLES)


def rounded_alone(
    plan: Plan, nodes: Sequence[Node], feeds: Sequence[Feed], input_errors: Mapping[Node, np.ndarray]
) -> Iterator[list[Outputs]]:
    """For each node, the outputs when only its inputs and weights are rounded, and the input of its table."""
    graph = plan.calibration.structure.graph
    parts = [nodes[start : start + NODES_PER_PROBE] for start in range(0, len(nodes), NODES_PER_PROBE)]
    tails = [_from_node_on(graph, part[0]) for part in parts]
    inner = list(dict.fromkeys(x for tail in tails for x in tail.inputs if x not in graph.inputs))
    known = [{x: feed[x.name] for x in graph.inputs} for feed in feeds]
    for arrays, results in zip(known, Runner(graph, inner)(feeds) if inner else (), strict=False):
        arrays.update(zip(inner, results, strict=True))
    for part, tail in zip(parts, tails, strict=True):
        probe = _probe(plan, tail, part, input_errors)
        runner, names = Runner(probe), [x.name for x in probe.inputs]
        for switches in np.eye(len(part), dtype=FLOAT32):
            given = (
                dict(zip(names, [*map(arrays.__getitem__, tail.inputs), switches], strict=True)) for arrays in known
            )
            yield list(runner(map(in_place_of, feeds, given)))


def _from_node_on(graph: Graph, first: Node) -> Graph:
    """What comes before needs to run only once. State and free sizes need the whole graph."""
    nodes = graph.nodes[graph.nodes.index(first) :]
    made = {y for node in nodes for y in node.outputs}
    read = (*(x for node in nodes for x in node.inputs), *graph.outputs.values())
    inputs = list(dict.fromkeys(x for x in read if x.data is None and x not in made))
    if graph.states or not all(dims.is_static(x.shape) for x in (*graph.inputs, *inputs)):
        return graph
    return replace(graph, inputs=inputs, nodes=nodes)


def _probe(plan: Plan, graph: Graph, nodes: Sequence[Node], input_errors: Mapping[Node, np.ndarray]) -> Graph:
    """The float graph, with one more input that switches each of these nodes to its rounded twin."""
    switches, structure = Value("switches#", FLOAT32, (len(nodes),)), plan.calibration.structure
    cut = {x: Value(f"cut#{index}", x.dtype, x.shape) for index, x in enumerate(graph.inputs) if x.producer}

    def switched(b: Rewriter, node: Node, op: Op, *given: Value) -> list[Value]:
        inputs = [cut.get(x, x) for x in given]
        if node not in nodes:
            return b.keep(node, inputs)
        is_layer = node in plan.layers
        formats = [plan.input_format(node)] if is_layer else [plan.format_read(node, x) for x in node.inputs]
        rounded = [qdq.round_trip(b, x, read) if read else x for x, read in zip(inputs, formats, strict=False)]
        rounded += qdq.rounded_parameters(b, plan, node, input_errors.get(node)) if is_layer else []
        exact, twin = b.add(op, *inputs), b.add(op, *rounded)
        if node.output in plan.formats and structure.only_activated(node.output):
            twin = qdq.round_trip(b, twin, plan.formats[node.output])
        change = b.map("mul", b.map("sub", twin, exact), b.select(switches, 0, nodes.index(node)))
        return [b.map("add", exact, change)]

    probe = rewrite(graph, [switched])
    outputs = {name: cut.get(y, y) for name, y in probe.outputs.items()}
    return replace(probe, inputs=[*(cut.get(x, x) for x in graph.inputs), switches], outputs=outputs)
