"""One model on one side: opening it, feeding it, and collecting its layers."""

import os
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from weebill import compiler
from weebill.analysis.comparison.layers import ComparedLayer, decoded, encoded, find_layers
from weebill.analysis.comparison.pairing import arranged
from weebill.analysis.comparison.sides import Arrays, Side
from weebill.analysis.fallbacks import is_quantized
from weebill.analysis.probe import Probe, StepOutput, is_compiled, shape_text, title_of
from weebill.backends.cpu import reader
from weebill.formats.importer import ReadOptions
from weebill.ir.graph import Graph, Quantization
from weebill.program.program import Program
from weebill.session import Port
from weebill.support.errors import Error

_CHANNEL_AXES = {".onnx": 1, ".param": 0}


class Subject:
    """`graph` is None for a compiled model."""

    def __init__(self, model: Any, options: ReadOptions) -> None:
        self.source = Path(model) if isinstance(model, str | os.PathLike) else model
        self.title = title_of(model)
        self.suffix = self.source.suffix.lower() if isinstance(self.source, Path) else ""
        self.suffix = ".onnx" if type(model).__name__ == "ModelProto" else self.suffix
        self.graph = None if is_compiled(model) else compiler.read(model, options)
        if self.graph:
            compiler.refuse_unknown(self.graph, self.title)
        self.door = self.entrance(None)  # it describes the inputs and checks them

    def entrance(self, preprocess: Any) -> Probe:
        """For a source model, a session that only hands on the network's inputs, in their order."""
        if not self.graph:
            return Probe(self.source, 1)
        inputs = self.graph.inputs
        if not inputs:
            raise Error(f"{self.title} has no input")
        passing = Graph(inputs, [], {f"network input {index}": x for index, x in enumerate(inputs)})
        return Probe(compiler.compile(passing, preprocess=preprocess), 1)

    @property
    def is_quantized(self) -> bool:
        return bool(self.graph and is_quantized(self.graph))

    @property
    def channel_axis(self) -> int:
        """A Graph or a text file could be of either kind, and the image that it takes tells which."""
        shape = next(iter(self.door.inputs.values())).shape if self.door.inputs else ()
        is_first = self.graph and self.suffix != ".tflite" and len(shape) == 4 and shape[1] in (1, 3)
        return _CHANNEL_AXES.get(self.suffix, 1 if is_first else -1)

    def layers(self, side: Side, feed: Arrays) -> list[ComparedLayer]:
        """Every layer that the side shows. Of a compiled model, only the inputs and the outputs."""
        if not self.graph:
            return self._ends(side, feed)
        layers = find_layers(self.graph)
        wanted = {layer.tensor: layer.value for layer in layers if layer.value and layer.value.producer}
        arrays = side.run(replace(self.graph, outputs=wanted | self.graph.outputs), feed)
        for layer in layers:
            assert layer.value
            layer.array = arrays.get(layer.tensor) if layer.value.producer else feed[layer.value.name]
            if layer.array is None and layer.outputs:
                layer.array = encoded(arrays[layer.outputs[0]], layer.value.dtype, layer.quantization)
        return layers

    def steps(self, side: Side, feed: Arrays) -> list[StepOutput]:
        """What each step of the compiled model writes."""
        assert side.open
        return side.open(compiler.compile(self.graph) if self.graph else self.source).written(feed)

    @property
    def program(self) -> Program:
        """Of a compiled model."""
        return reader.read(self.door.contents)

    def _ends(self, side: Side, feed: Arrays) -> list[ComparedLayer]:
        if side.open is None:
            raise Error(f"{side.name} needs the source model, and {self.title} is compiled")
        session = side.open(self.source)
        ends = [(name, array, session.inputs[name], True) for name, array in feed.items()]
        ends += [(name, array, session.outputs[name], False) for name, array in session.run(feed).items()]
        layers = [
            ComparedLayer(name, name, [name], quantization=_quantization(port), array=y) for name, y, port, _ in ends
        ]
        for layer, (name, _, port, is_input) in zip(layers, ends, strict=True):
            layer.has_free_size = not is_input and None in port.shape
            layer.is_input, layer.outputs = is_input, [] if is_input else [name]
        return layers


def _quantization(port: Port) -> Quantization | None:
    return Quantization(port.scale, port.zero_point) if port.scale else None


def translated(feed: Arrays, given: Mapping[str, Port], door: Probe) -> dict[str, np.ndarray]:
    """The same numbers for another model's inputs: by name or else in order, in its layout and its quantization."""
    wanted = door.inputs
    if len(given) != len(wanted):
        raise Error(f"one takes {', '.join(map(repr, given))}, and the other {', '.join(map(repr, wanted))}")
    result = {}
    for name, (other, port) in zip(wanted if given.keys() == wanted.keys() else given, wanted.items(), strict=True):
        array: np.ndarray | None = feed[name]
        sizes = zip(door._accepted[other].shape, feed[name].shape, strict=False)  # a hinted size takes any other
        if len(port.shape) != feed[name].ndim or any(size not in (None, actual) for size, actual in sizes):
            array = arranged(feed[name], tuple(size or 1 for size in port.shape))
        if array is None:
            shapes = shape_text(feed[name].shape), shape_text(port.shape)
            raise Error(f"input {name!r} is {shapes[0]} in one, and {other!r} is {shapes[1]} in the other")
        if given[name]._replace(shape=()) != port._replace(shape=()):
            array = encoded(decoded(array, _quantization(given[name])), port.dtype, _quantization(port))
        result[other] = np.array(array, order="C")
    return result
