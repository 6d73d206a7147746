"""Reads a model for the NPU, which needs every size fixed."""

import dataclasses
import os
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from weebill import compiler
from weebill.backends.npu.compiler.driver import compile_graph
from weebill.backends.npu.hardware import Hardware
from weebill.backends.npu.machine.simulator import Simulator
from weebill.formats.importer import ReadOptions
from weebill.formats.unknown import refuse_unknown
from weebill.ir.graph import Graph, Node, Value, dims
from weebill.ir.ops import Transpose
from weebill.ir.ops.elementwise import Elementwise
from weebill.passes import pipeline
from weebill.passes.rewrite import Rewriter, rewrite

Feed = Mapping[str, np.ndarray]


def read_fixed(model: Any, options: ReadOptions, feed_for: Callable[[list[Value]], Feed]) -> tuple[Graph, Feed]:
    """The optimized graph, and the feed that `feed_for` gives for its inputs. Free sizes become the feed's."""
    graph = compiler.read(model, options)
    refuse_unknown(graph, os.path.basename(model) if isinstance(model, str | os.PathLike) else "the model")
    feed = feed_for(graph.inputs)
    if not all(dims.is_static(x.shape) for x in graph.inputs):
        graph = compiler.read(model, dataclasses.replace(options, shapes={k: x.shape for k, x in feed.items()}))
    return rewrite(pipeline.optimize(graph), [(Transpose, _transpose_on_the_way_in)]), feed


def simulate(graph: Graph, feed: Feed, hardware: Hardware) -> dict[str, np.ndarray]:
    """The outputs of a graph as it was read."""
    fixed, _ = read_fixed(graph, ReadOptions(), lambda inputs: feed)
    return Simulator(compile_graph(fixed, hardware).stream).run(feed).outputs


def _transpose_on_the_way_in(b: Rewriter, node: Node, inputs: list[Value]) -> Value | None:
    """A layer that quantizes an input can read it in any order, and then the next starts on its first rows."""
    before = inputs[0].producer
    if not before or not isinstance(before.op, Elementwise) or not b.sole(inputs[0]):
        return None
    x, *numbers = before.inputs
    if x not in b.old.inputs or any(number.rank for number in numbers):
        return None
    return b.redo(before, before.op, b.redo(node, node.op, x), *numbers)
