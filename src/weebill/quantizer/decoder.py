"""Cuts a detector in two: the network, which an NPU runs in integers, and the decoder of its boxes, in floats.

Boxes and scores share no useful scale, so an integer model must end before they are joined. The task's figure can still
be judged, through the decoder.
"""

import contextlib
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace

import numpy as np

from weebill.formats.unknown import refuse_unknown
from weebill.ir import ops
from weebill.ir.graph import Graph, Node, Value, dims
from weebill.ir.graph.evaluate import apply
from weebill.ir.ops.dtypes import FLOAT32
from weebill.passes.match import made_by, mapped
from weebill.quantizer.running import Decode, Runner
from weebill.quantizer.tasks.recognition import last_layers
from weebill.support.errors import Error
from weebill.vision.extension import Extension
from weebill.vision.origins import origin
from weebill.vision.placement import CANVAS_NOTE, find_placement

_REARRANGES = ops.Reshape | ops.Transpose | ops.Slice | ops.Concat


class Cut:
    """`ends` are the tensors of `whole` that become the network's outputs."""

    def __init__(self, whole: Graph, ends: Mapping[str, Value]) -> None:
        if whole.states:
            raise Error("a model that keeps state cannot be cut before its decoder")
        self.whole, self._ends = whole, dict(ends)
        self.network, self._rest = _parts(whole, self._ends)
        for x in _read_from_outside(self._rest):
            if x not in ends.values():
                raise Error(f"the model cannot be cut before its decoder, which reads {x.name!r} too")
        try:
            self._notes = {CANVAS_NOTE: "x".join(map(str, find_placement(whole).canvas))}
        except Error:  # it is not a model of images
            self._notes = {}

    @staticmethod
    def after_last_layers(whole: Graph) -> "Cut":
        readers = whole.readers()

        def as_named(y: Value) -> Value:
            """In the source's own layout."""
            (reader, *others), layer = readers[y], y.producer
            is_own = reader and layer and reader.name == layer.name and isinstance(reader.op, ops.Transpose)
            return as_named(reader.output) if reader and is_own and not others else y

        layers = last_layers(whole, _belongs_to_network)
        network, rest = _parts(whole, {y.name: y for y in (as_named(layer.output) for layer in layers)})
        if not (layers and rest.nodes):
            raise Error(
                "the model has no decoder: " + ("it ends with its last layers" if layers else "it has no layers")
            )
        read = set(_read_from_outside(rest))
        names = {y: name for name, y in whole.outputs.items()}
        return Cut(whole, {names.get(y, y.name): y for node in network.nodes for y in node.outputs if y in read})

    @staticmethod
    def at(whole: Graph, names: Sequence[str]) -> "Cut":
        values = {y.name: y for node in whole.nodes for y in node.outputs} | whole.outputs
        for name in set(names) - set(values):
            raise Error(f"the model computes no tensor named {name!r}")
        cut = Cut(whole, {name: values[name] for name in names})
        if not cut._rest.nodes:
            raise Error("the model has no decoder: nothing is computed after the tensors that --outputs names")
        return cut

    def decoder(self, network: Graph) -> Graph:
        """Its inputs are the outputs of this form of the network."""
        inputs = {
            name: Value(name, y.dtype, y.shape, quantization=y.quantization) for name, y in network.outputs.items()
        }
        graph = self.joined(Graph(list(inputs.values()), outputs=inputs))
        return replace(graph, metadata=graph.metadata | self._notes)

    def joined(self, network: Graph) -> Graph:
        b, new = Extension(network, "decoder"), dict[Value, Value]()
        for name, old in self._ends.items():
            y = network.outputs[name]
            new[old] = y if y.dtype == old.dtype else b.real(y, y.quantization)
        for node in self._rest.nodes:
            b.keep_mapped(node, new)
        graph = b.extended(**{name: new.get(y, y) for name, y in self._rest.outputs.items()})
        return replace(graph, metadata=self._rest.metadata)

    def logits(self) -> dict[str, bool]:
        """For each of the network's outputs, whether all its numbers go straight into a sigmoid."""
        return {name: self._is_only_squashed(y) for name, y in self._ends.items()}

    def _is_only_squashed(self, y: Value) -> bool:
        marks = {y: _marks(y, 1)}
        for node in self._rest.nodes:
            if marks.keys().isdisjoint(node.inputs) or mapped(node.output, "sigmoid"):
                continue
            if not isinstance(node.op, _REARRANGES) or not dims.is_static(node.output.shape):
                return False
            (moved,) = apply(node.op, [marks[x] if x in marks else _marks(x, 0) for x in node.inputs], [FLOAT32])
            if moved.any():
                marks[node.output] = moved
        return marks.keys().isdisjoint(self._rest.results)


def choose_cut(
    read: Callable[[Sequence[str]], Graph],
    outputs: Sequence[str],
    is_wanted: bool | None,
    is_yolo: Callable[[Graph], bool],
) -> Cut | None:
    """`read` gives the model with some outputs. Where `is_wanted` is None, only a YOLO is cut."""
    if is_wanted:
        return Cut.at(read(()), outputs) if outputs else Cut.after_last_layers(read(()))
    with contextlib.suppress(Error):  # what follows the user's outputs may well be what cannot be read
        if (outputs or is_wanted is None) and is_yolo(whole := read(())) and set(outputs) != set(whole.outputs):
            refuse_unknown(whole, "the model")
            return Cut.at(whole, outputs) if outputs else Cut.after_last_layers(whole)
    return None


def decoding(decoder: Graph) -> Decode:
    runner, names = Runner(decoder), [x.name for x in decoder.inputs]
    return lambda outputs: next(runner([dict(zip(names, outputs, strict=True))]))


def _parts(whole: Graph, ends: dict[str, Value]) -> tuple[Graph, Graph]:
    """What computes the ends, and the other nodes."""
    network = replace(whole, outputs=ends, metadata=_without_task(whole.metadata))
    network.remove_dead_nodes()
    inside = set(network.nodes)
    return network, replace(whole, nodes=[node for node in whole.nodes if node not in inside])


def _belongs_to_network(node: Node) -> bool:
    """Its weights may not be folded yet. A weighted sum of a softmax is how YOLOv8 decodes a distance."""
    return isinstance(node.op, ops.Convolution) and not made_by(origin(node.inputs[0]), ops.Softmax)


def _marks(x: Value, mark: int) -> np.ndarray:
    return np.full([dims.as_int(size) for size in x.shape], mark, FLOAT32)


def _read_from_outside(graph: Graph) -> list[Value]:
    made = {y for node in graph.nodes for y in node.outputs}
    read = [*(x for node in graph.nodes for x in node.inputs), *graph.results]
    return [x for x in read if x.data is None and x not in made]


def _without_task(metadata: Mapping[str, str]) -> dict[str, str]:
    """The network alone has no task, and a postprocessing must not take it for the whole."""
    return {key: value for key, value in metadata.items() if key != "task"}
