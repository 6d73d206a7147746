"""The float network that is to be quantized, and the graph by whose outputs it is judged."""

from dataclasses import replace
from typing import Any

import numpy as np

from weebill.formats.importer import ReadOptions
from weebill.formats.unknown import refuse_unknown
from weebill.ir import ops
from weebill.ir.graph import Graph, Value
from weebill.ir.ops.dtypes import FLOAT16, FLOAT32
from weebill.passes import pipeline
from weebill.passes.rewrite import Rewriter, everywhere
from weebill.passes.simplify import simplify
from weebill.passes.upsampling import mix_before_upsampling
from weebill.quantizer.decoder import choose_cut, decoding
from weebill.quantizer.destination import Destination
from weebill.quantizer.labelled import Processing
from weebill.quantizer.recurrent.loops import graphs_within, with_tidy_loops
from weebill.quantizer.running import Decode
from weebill.quantizer.structure import is_layer, parameters
from weebill.quantizer.tasks.recognition import Recognizer
from weebill.support.errors import Error


class Subject:
    """`graph` is quantized, and `decode` turns its outputs into those of `judged`, which begin with the `source`'s."""

    def __init__(
        self,
        model: Any,
        options: ReadOptions,
        processing: Processing,
        destination: Destination,
        cut_decoder: bool | None,
        is_wide: bool,
    ) -> None:
        self.destination, self.cut = destination, None
        if destination.all_integer:
            self.cut = choose_cut(
                lambda names: destination.read(model, replace(options, outputs=names)),
                options.outputs,
                cut_decoder if destination.is_rockchip else bool(cut_decoder),
                lambda whole: Recognizer(whole, processing.postprocess, processing.labels).is_yolo,
            )
        self.source = self.cut.whole if self.cut else destination.read(model, options)
        graph = _float_graph(self.cut.network if self.cut else self.source, destination)
        graph = destination.in_own_operators(graph, is_wide)
        self.recognizer = Recognizer(self.source, processing.postprocess, processing.labels)
        self.processing = processing._replace(postprocess=self.recognizer.postprocess)
        self.judged = self.recognizer.exposed(self.cut.decoder(graph) if self.cut else graph)
        self.graph = graph if self.cut else self.judged
        self.decode: Decode = decoding(self.judged) if self.cut else list

    def restored(self, quantized: Graph) -> Graph:
        """Without the outputs that were added to judge it by."""
        return quantized if self.cut else self.recognizer.restored(quantized)


def _float_graph(source: Graph, destination: Destination) -> Graph:
    refuse_unknown(source, "the model")
    for node in source.nodes:
        is_integer_layer = isinstance(node.op, ops.Convolution) and node.inputs[0].dtype.kind != "f"
        if is_integer_layer or (isinstance(node.op, ops.Quantize) and node.output not in source.results):
            raise Error(f"the model is already quantized, at node {node.name!r}: give the float model")
    graph = with_tidy_loops(pipeline.tidy(_without_halves(source) if destination.all_integer else source))
    if not destination.all_integer and (cheaper := mix_before_upsampling(graph)) is not graph:
        graph = pipeline.tidy(cheaper)  # no pass could do it in integers
    _check_layers(graph, destination)
    return Graph(graph.inputs, graph.nodes, graph.outputs, graph.states, graph.conditions, graph.metadata)


def _without_halves(graph: Graph) -> Graph:
    """A float16 model is computed in float32 between casts, which have no place among integers."""
    b, new = Rewriter(graph), dict[Value, Value]()

    def wide(x: Value) -> Value:
        if x.dtype == FLOAT16 and x not in new:
            new[x] = Value(x.name, FLOAT32, x.shape) if x.data is None else b.constant(x.data, FLOAT32)
        return new.get(x, x)

    if not any(x.dtype == FLOAT16 for x in graph.readers()):
        return graph
    for node in graph.nodes:
        inputs = list(map(wide, node.inputs))
        if any(y.dtype == FLOAT16 for y in node.outputs):
            results = b.redo_many(node, ops.Cast(FLOAT32) if isinstance(node.op, ops.Cast) else node.op, *inputs)
        else:
            results = b.keep(node, inputs)
        new.update(zip(node.outputs, results, strict=True))
    result = b.result(wide)
    states = [
        replace(state, current=wide(state.current), initial=state.initial.astype(state.next.dtype))
        for state in result.states
    ]
    return replace(result, inputs=list(map(wide, graph.inputs)), states=states)


def _check_layers(graph: Graph, destination: Destination) -> None:
    reached = graphs_within(graph) if destination.is_firmware else [graph]
    if not any(is_layer(node) for own in reached for node in own.nodes):
        if any(map(is_layer, everywhere(simplify)(graph).walk())):
            raise Error(
                "all of the model's layers are inside an If or a Loop: freeze the inputs that steer it with --constant "
                "(constants=)" + ", or leave out --data to round only the weights" * (not destination.all_integer)
            )
        raise Error("the model has no convolution or dense layer with constant weights to quantize")
    for layer in filter(is_layer, graph.walk()):
        if not all(np.isfinite(array).all() for array in parameters(layer)):
            raise Error(f"the weights or the bias of {layer.name!r} hold NaN or infinity")
