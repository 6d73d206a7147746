"""One of the models in a comparison: reading it, feeding it, and collecting its layers."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from weebill.analysis.comparison.layers import ComparedLayer, decoded, encoded, find_layers
from weebill.analysis.comparison.pairing import arranged
from weebill.analysis.fallbacks import is_quantized
from weebill.backends.cpu import reader
from weebill.execution.executor import Arrays, Executor, OpenExecutor, Ports
from weebill.execution.format_runtimes import suffix_of
from weebill.execution.local import LocalExecutor
from weebill.execution.reference import graph_ports, read_graph
from weebill.formats.importer import ReadOptions
from weebill.ir.graph import Graph, Quantization
from weebill.native.model import is_compiled, title_of
from weebill.program.program import Program
from weebill.session import Port
from weebill.support.errors import Error
from weebill.support.formatting import shape_text

_CHANNEL_AXES = {".onnx": 1, ".param": 0}


class ComparedModel:
    """`graph` is None for a compiled model."""

    def __init__(self, model: Any, options: ReadOptions) -> None:
        self.source, self.title = model, title_of(model)
        self.network: str | None = None  # the chosen one, of a compiled model that has several
        self.graph = None if is_compiled(model) else read_graph(model, options)
        if self.graph is None:
            self._file = LocalExecutor(model)
            if options.network and len(reader.networks(self._file.contents)) > 1:  # a lone one may have any name
                self.network = options.network
                self._file = LocalExecutor(model, network=self.network)
            self.ports = self._file.ports
        elif self.graph.inputs:
            self.ports = replace(graph_ports(self.graph), metadata={})  # a frame is then an input like any other
        else:
            raise Error(f"{self.title} has no input")

    def preprocessor(self, preprocess: Any) -> Executor:
        """It gives the network's inputs, in their order."""
        assert self.graph
        inputs = self.graph.inputs
        passing = Graph(inputs, [], {f"network input {index}": x for index, x in enumerate(inputs)})
        return LocalExecutor(replace(passing, metadata=self.graph.metadata), preprocess=preprocess)

    @property
    def is_quantized(self) -> bool:
        return bool(self.graph and is_quantized(self.graph))

    @property
    def channel_axis(self) -> int:
        """A Graph or a text file could be of either kind, and the image that it takes tells which."""
        suffix = suffix_of(self.source)
        shape = next(iter(self.ports.inputs.values())).shape if self.ports.inputs else ()
        is_first = self.graph and suffix != ".tflite" and len(shape) == 4 and shape[1] in (1, 3)
        return _CHANNEL_AXES.get(suffix, 1 if is_first else -1)

    @property
    def program(self) -> Program:
        """Of a compiled model."""
        return reader.read_packed(self._file.contents, self.network)

    def observe(self, open_executor: OpenExecutor, feed: Arrays) -> tuple[Executor, list[ComparedLayer]]:
        """The executor that ran it, and every layer that it shows: of a compiled model, the inputs and the outputs."""
        if not self.graph:
            executor = open_executor(self.source, network=self.network)
            return executor, _ends(executor.ports, feed, executor.run(feed))
        layers = find_layers(self.graph)
        wanted = {layer.tensor: layer.value for layer in layers if layer.value and layer.value.producer}
        executor = open_executor(replace(self.graph, outputs=wanted | self.graph.outputs))
        arrays = executor.run(feed)
        for layer in layers:
            assert layer.value
            layer.array = arrays.get(layer.tensor) if layer.value.producer else feed[layer.value.name]
            if layer.array is None and layer.outputs:
                layer.array = encoded(arrays[layer.outputs[0]], layer.value.dtype, layer.quantization)
        return executor, layers


def _ends(ports: Ports, feed: Arrays, outputs: Arrays) -> list[ComparedLayer]:
    def layer(name: str, array: np.ndarray, port: Port, **role: Any) -> ComparedLayer:
        return ComparedLayer(name, name, [name], quantization=_quantization(port), array=array, **role)

    layers = [layer(name, array, ports.inputs[name], is_input=True) for name, array in feed.items()]
    for name, array in outputs.items():
        port = ports.outputs[name]
        layers.append(layer(name, array, port, outputs=[name], has_free_size=None in port.shape))
    return layers


def _quantization(port: Port) -> Quantization | None:
    return Quantization(port.scale, port.zero_point) if port.scale else None


def translated(feed: Arrays, given: Mapping[str, Port], ports: Ports) -> dict[str, np.ndarray]:
    """The same numbers for another model's inputs: by name or else in order, in its layout and its quantization."""
    wanted = ports.inputs
    if len(given) != len(wanted):
        raise Error(f"one takes {', '.join(map(repr, given))}, and the other {', '.join(map(repr, wanted))}")
    result = {}
    for name, (other, port) in zip(wanted if given.keys() == wanted.keys() else given, wanted.items(), strict=True):
        array: np.ndarray | None = feed[name]
        sizes = zip(ports.accepted[other].shape, feed[name].shape, strict=False)  # a hinted size takes any other
        if len(port.shape) != feed[name].ndim or any(size not in (None, actual) for size, actual in sizes):
            array = arranged(feed[name], tuple(size or 1 for size in port.shape))
        if array is None:
            shapes = shape_text(feed[name].shape), shape_text(port.shape)
            raise Error(f"input {name!r} is {shapes[0]} in one, and {other!r} is {shapes[1]} in the other")
        if given[name]._replace(shape=()) != port._replace(shape=()):
            array = encoded(decoded(array, _quantization(given[name])), port.dtype, _quantization(port))
        result[other] = np.array(array, order="C")
    return result
