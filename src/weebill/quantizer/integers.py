"""Models with no floating point at all, for microcontrollers and NPUs.

The graph first gets ends that are rounded like any inner tensor. Once it is in QDQ form, the compiler's passes fuse it,
each float scale gives way to TFLite's Q31 rule, and the ends become the integers themselves.
"""

from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np

from weebill.ir import ops
from weebill.ir.graph import Graph, Node, State, Value
from weebill.ir.ops.dtypes import FLOAT32
from weebill.ir.ops.quantized import encoded
from weebill.passes.integer.match import codes_behind
from weebill.passes.integer.q31 import round_as_tflite
from weebill.passes.pipeline import optimize
from weebill.passes.rewrite import Rewriter, rewrite
from weebill.quantizer.data import Feed
from weebill.quantizer.running import Runner
from weebill.quantizer.sequences import in_place_of


def with_rounded_ends(graph: Graph) -> Graph:
    """Each float input, output and state passes a node that only moves it, which the plan then gives a format."""
    b = Rewriter(graph)

    def moved(x: Value) -> Value:
        b.source = x.producer.name if x.producer else x.name
        return b.add(ops.Reshape(x.shape), x) if x.dtype == FLOAT32 and x.data is None else x

    new = {x: moved(x) for x in (*graph.inputs, *(state.current for state in graph.states))}
    for node in graph.nodes:
        b.keep_mapped(node, new)
    outputs = {name: moved(new.get(y, y)) for name, y in graph.outputs.items()}
    states = [replace(state, next=moved(new.get(state.next, state.next))) for state in graph.states]
    return replace(graph, nodes=b.graph.nodes, outputs=outputs, states=states)


def in_integers(graph: Graph) -> Graph:
    """From QDQ form, with rounded ends."""
    graph = without_float_ends(graph)
    result = round_as_tflite(optimize(graph))[0]
    for name, y in result.outputs.items():  # not every pass carries it along
        y.quantization = graph.outputs[name].quantization
    return result


def without_float_ends(graph: Graph) -> Graph:
    readers, inputs = graph.readers(), {x: x for x in (*graph.inputs, *(state.current for state in graph.states))}

    def take_codes(b: Rewriter, node: Node, op: ops.Quantize, *_: Value) -> Value | None:
        if (x := node.inputs[0]) not in inputs or len(readers[x]) > 1:
            return None
        inputs[x] = Value(x.name, node.output.dtype, x.shape, quantization=node.output.quantization)
        return inputs[x]

    graph = rewrite(graph, [take_codes])
    outputs = {name: codes.x if (codes := codes_behind(y)) else y for name, y in graph.outputs.items()}
    states = [_state_in_codes(state, inputs[state.current]) for state in graph.states]
    return replace(graph, inputs=[inputs[x] for x in graph.inputs], outputs=outputs, states=states)


def _state_in_codes(state: State, current: Value) -> State:
    """The plan has given both of its ends one format."""
    if current is state.current:
        return state
    codes, numbers = codes_behind(state.next), current.quantization
    assert codes and numbers
    return replace(state, current=current, next=codes.x, initial=encoded(state.initial, current.dtype, numbers))


def run_on_floats(graph: Graph, source: Graph, feeds: Sequence[Feed]) -> Iterator[list[np.ndarray]]:
    """As if the graph had the float ends of its source."""
    floats = {x.name for x in source.inputs if x.dtype == FLOAT32}

    def codes(x: Value, array: np.ndarray) -> np.ndarray:
        if x.name not in floats or not (q := x.quantization):
            return array
        return encoded(array, x.dtype, q)

    def reals(y: Value, original: Value, array: np.ndarray) -> np.ndarray:
        q = y.quantization if original.dtype == FLOAT32 else None
        return (array.astype(FLOAT32) - q.zero) * np.float32(q.scale) if q else array

    rounded = (in_place_of(feed, {x.name: codes(x, feed[x.name]) for x in graph.inputs}) for feed in feeds)
    for results in Runner(graph)(rounded):
        yield list(map(reals, graph.outputs.values(), source.outputs.values(), results))
