"""The host's side of a network: the CPU's programs, and the tensors that it hands to and takes from the NPU."""

import dataclasses
import math

import numpy as np

from weebill.backends.cpu import writer
from weebill.backends.npu.compiler.tensors import NpuTensor
from weebill.backends.npu.isa import Call
from weebill.backends.npu.stream import HostProgram, Label
from weebill.ir.graph import Graph, Node, Value, dims
from weebill.ir.ops import Conv, MatMul
from weebill.program.lowering import lower
from weebill.program.options import CompileOptions


def _count(shape: dims.Shape) -> int:
    """A size that depends on the data counts as its capacity, or as 1 without one."""
    bounds = [dims.bounds(size)[1] for size in shape]
    return math.prod(int(bound) if bound < dims.MAX_SIZE else 1 for bound in bounds)


def _macs(node: Node) -> int:
    if isinstance(node.op, Conv):
        return _count(node.output.shape) * _count(node.inputs[1].shape[1:])
    return _count((*node.output.shape, node.inputs[0].shape[-1])) if isinstance(node.op, MatMul) else 0


class Host:
    def __init__(self, graph: Graph) -> None:
        self._graph, self._readers = graph, graph.readers()
        self._keys: dict[Value, str] = {}
        self.programs: list[HostProgram] = []
        self.files: list[bytes] = []

    def key(self, value: Value) -> str:
        return self._keys.setdefault(value, f"t{len(self._keys)}")

    def call(
        self, layer: int, nodes: list[Node], shared: dict[Value, NpuTensor], on_npu: set[Node]
    ) -> tuple[Call, Label]:
        """Compiles the nodes for the CPU runtime."""
        own = set(nodes)
        inputs = list({x: None for node in nodes for x in node.inputs if x.data is None and x.producer not in own})
        outputs = [y for node in nodes for y in node.outputs if not own.issuperset(self._readers[y])]
        given, taken = [x for x in inputs if x.producer in on_npu], [y for y in outputs if y in shared]
        self.programs.append(
            HostProgram(*([self.key(v) for v in values] for values in (inputs, outputs, given, taken)))
        )
        self.files.append(self._compiled(nodes, inputs, outputs))
        every = list(Graph(nodes=nodes).walk())
        macs = sum(map(_macs, every))
        elements = sum(_count(y.shape) for node in every for y in node.outputs)
        sources, targets = (tuple(shared[value].view for value in values) for values in (given, taken))
        call = Call(layer, 0, sources, targets, len(self.files) - 1, -(-macs // 1000), -(-elements // 1000))
        names = list(dict.fromkeys(name for node in nodes for name in (node.name, *node.absorbed)))
        return call, Label(nodes[0].name, "cpu", names, macs, "", [])

    def constants(self) -> dict[str, np.ndarray]:
        """The results that no node computes, and the first value of each state."""
        fixed = {self.key(value): value.data for value in self._graph.results if value.data is not None}
        return fixed | {self.first_key(state.current): state.initial for state in self._graph.states}

    def first_key(self, state: Value) -> str:
        return f"{self.key(state)}.first"

    def _compiled(self, nodes: list[Node], inputs: list[Value], outputs: list[Value]) -> bytes:
        new = {x: dataclasses.replace(x, name=self.key(x), producer=None) for x in inputs}
        copies = []
        for node in nodes:
            new |= {y: dataclasses.replace(y) for y in node.outputs}
            operands, results = ([new.get(v, v) for v in values] for values in (node.inputs, node.outputs))
            copies.append(Node(node.op, operands, results, node.name, node.absorbed))
        graph = Graph([new[x] for x in inputs], copies, {self.key(y): new[y] for y in outputs})
        return writer.write({"main": lower(graph, CompileOptions.parse())})
