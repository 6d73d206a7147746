"""Nodes become layers. Elementwise nodes join the layer before them, and what only moves data becomes a view."""

from weebill.backends.npu.compiler import elementwise
from weebill.backends.npu.compiler.layers import NpuLayer
from weebill.backends.npu.compiler.operators import BEGINS, new_layer, shape_of
from weebill.backends.npu.compiler.partition import ELEMENTWISE
from weebill.backends.npu.compiler.tensors import NpuTensor
from weebill.backends.npu.hardware import Hardware
from weebill.backends.npu.isa import Argument
from weebill.ir.graph import Graph, Node, Value, dims
from weebill.ir.ops import Concat, Reshape, Slice, Transpose
from weebill.program.memory.fused_steps import VIEWS

MAX_FUSED = 12


class Mapper:
    def __init__(self, graph: Graph, nodes: list[Node], hardware: Hardware, fuses: bool) -> None:
        """`nodes` are all that the NPU runs."""
        self.hardware, self.fuses = hardware, fuses
        self.shared: dict[Value, NpuTensor] = {}  # what the host gives or takes
        self._own, self._readers = set(nodes), graph.readers()
        self._tensors: dict[Value, NpuTensor] = {}
        self._layers: list[NpuLayer] = []
        for node in reversed(nodes):
            if isinstance(node.op, Concat):
                self._place_parts(node, node.op.axis)

    def layers(self, nodes: list[Node]) -> list[NpuLayer]:
        """Those of one stage."""
        self._layers = []
        for chain in self._chains(nodes):
            node = chain[0]
            if isinstance(node.op, VIEWS):
                self._tensors[node.output] = self._view(node, self.tensor(node.inputs[0]))
            elif isinstance(node.op, Concat):
                for value, piece in self._pieces(node, node.op.axis):
                    if self.tensor(value) != piece:
                        self._copy(node, self.tensor(value), piece)
            else:
                self._compute(chain)
            if not self._own.issuperset(self._readers[chain[-1].output]):
                self._share(chain[-1])
        return self._layers

    def tensor(self, value: Value) -> NpuTensor:
        if value not in self._tensors:
            if value.data is not None:
                self._tensors[value] = NpuTensor.constant(value.data)
            else:
                tensor = self._tensors[value] = NpuTensor.dense(value.dtype, shape_of(value))
                if value.producer not in self._own:
                    self.shared[value], tensor.buffer.shared = tensor, True
        return self._tensors[value]

    def channels_last(self, node: Node, tensor: NpuTensor) -> NpuTensor:
        """A window reads each element many times, so scattered channels are worth gathering once."""
        return tensor if tensor.strides[-1] in (0, 1) else self._copy(node, tensor)

    def stored(self, layer: NpuLayer, value: Argument, result: NpuTensor) -> NpuTensor:
        layer.finish(value, result)
        self._layers.append(layer)
        return result

    def _pieces(self, node: Node, axis: int) -> list[tuple[Value, NpuTensor]]:
        whole, pieces, start = self.tensor(node.output), [], 0
        for value in node.inputs:
            pieces.append((value, whole.sliced(axis, start, shape_of(value)[axis])))
            start += shape_of(value)[axis]
        return pieces

    def _place_parts(self, node: Node, axis: int) -> None:
        """Has each part written straight into the whole."""
        for value, piece in self._pieces(node, axis):
            while value.producer and value.producer in self._own and isinstance(value.producer.op, Reshape):
                value = value.producer.inputs[0]
            if value.producer and value.producer in self._own and not isinstance(value.producer.op, VIEWS):
                shape = shape_of(value)
                self._tensors.setdefault(value, piece.reshaped(shape) or NpuTensor.dense(value.dtype, shape))

    def _chains(self, nodes: list[Node]) -> list[list[Node]]:
        """In order. A chain stands where its last node did."""
        chains: dict[Value, list[Node]] = {}
        for node in nodes:
            before = next((x for x in node.inputs if x in chains and self._may_join(chains[x], node)), None)
            chains[node.output] = [*(chains.pop(before) if before else []), node]
        return list(chains.values())

    def _may_join(self, chain: list[Node], node: Node) -> bool:
        value = chain[-1].output
        kinds = isinstance(node.op, ELEMENTWISE) and not isinstance(chain[0].op, (*VIEWS, Concat))
        alone = set(self._readers[value]) == {node} and value.shape == node.output.shape
        return self.fuses and kinds and alone and len(chain) < MAX_FUSED

    def _compute(self, chain: list[Node]) -> None:
        first, known = chain[0], dict[Value, Argument]()
        if begin := BEGINS.get(type(first.op)):
            layer, known[first.output] = begin(self, first, first.op)
        else:
            layer = new_layer(first, "elementwise", shape_of(first.output))
        for node in chain[bool(begin) :]:
            for x in node.inputs:
                if x not in known:
                    known[x] = layer.load(self.tensor(x)) if x.data is None else layer.number(x.data, x.dtype)
            known = {node.output: elementwise.compute(layer, node, [known[x] for x in node.inputs])}
            layer.sources += [node.name, *node.absorbed]
        result = chain[-1].output
        layer.sources = list(dict.fromkeys([*layer.sources, result.name]))
        self.stored(layer, known[result], self.tensor(result))

    def _view(self, node: Node, x: NpuTensor) -> NpuTensor:
        op, shape = node.op, shape_of(node.output)
        if isinstance(op, Reshape):
            return x.reshaped(shape) or self._copy(node, x).as_shape(*shape)
        if isinstance(op, Slice):
            return x.sliced(op.axis, dims.as_int(op.start), shape[op.axis], op.step)
        return x.transposed(op.order) if isinstance(op, Transpose) else x.broadcast(shape)

    def _copy(self, node: Node, source: NpuTensor, target: NpuTensor | None = None) -> NpuTensor:
        layer = new_layer(node, "copy", source.shape)
        return self.stored(layer, layer.load(source), target or NpuTensor.dense(source.dtype, source.shape))

    def _share(self, node: Node) -> None:
        """The host takes dense tensors, from DRAM."""
        tensor = self.tensor(node.output)
        if not tensor.is_dense or tensor.buffer.data is not None:
            tensor = self._copy(node, tensor)
        self.shared[node.output], tensor.buffer.shared = tensor, True
