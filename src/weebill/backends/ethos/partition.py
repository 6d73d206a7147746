"""Which nodes the CPU must run and why, and the graph in which each part for the NPU is one node."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace

from weebill.backends.ethos import operators, scales
from weebill.backends.ethos.shapes import unshaped, users
from weebill.backends.firmware.npu_call import CACHE_LINE, CommandStream, NpuCall
from weebill.ir import ops
from weebill.ir.graph import Graph, Node, Op, Quantization, Value, dims
from weebill.ir.ops.dtypes import INT32, QUANTIZED, UINT8
from weebill.passes.rewrite import Rewriter
from weebill.passes.stages import connected_regions, stage_numbers
from weebill.program.lowering.context import Lowering, lowers
from weebill.program.views import View
from weebill.support.errors import UnsupportedError

Layer = list[Node]  # one node, or the chain of a rescaling

_WORTH_A_CALL = ops.Conv | ops.MatMul | ops.Pool | ops.QuantizedArithmetic | ops.Reduce | ops.Resize


class NpuPart(ops.Opaque):
    stream: CommandStream


del Op.registry[NpuPart.__name__]  # it is no part of any model


@lowers(NpuPart)
def _lower(lowering: Lowering, node: Node, op: NpuPart) -> list[View]:
    inputs = tuple(view if view.is_dense else lowering.copied(view) for view in map(lowering.view, node.inputs))
    outputs = [View.new(*y.type) for y in node.outputs]
    scratch = View.new(UINT8, [-(-op.stream.scratch_bytes // CACHE_LINE) * CACHE_LINE])
    lowering.emit(NpuCall(stream=op.stream, inputs=inputs, outputs=tuple(outputs), scratch=scratch))
    return outputs


class Partition:
    """A Reshape is a view on either processor, so it belongs to no layer, and each side has its own copy."""

    def __init__(self, graph: Graph) -> None:
        self.graph, self._readers = graph, graph.readers()
        self.reasons: dict[Node, str] = {}
        self._layers = self._find_layers()
        for layer in self._layers:
            if reason := self._refusal(layer):
                self.leave_to_cpu(layer, reason)

    def leave_to_cpu(self, nodes: Iterable[Node], reason: str) -> None:
        self.reasons |= dict.fromkeys(nodes, reason)

    def parts(self) -> list[list[Layer]]:
        """As few as the dependencies allow."""
        while True:
            numbers = self._stage_numbers()
            regions = connected_regions(self.graph, self._on_cpu(), lambda value: True)
            stages = ([node for node in numbers if numbers[node] == number] for number in set(numbers.values()))
            groups = [*(nodes for nodes, _ in regions), *stages]
            light = [
                node
                for nodes in groups
                if not any(isinstance(node.op, _WORTH_A_CALL) for node in nodes)
                for node in nodes
                if node not in self.reasons and not isinstance(node.op, ops.Reshape)
            ]
            if not light:
                break
            self.leave_to_cpu(light, "it is too little work for a call of the NPU")
        parts: dict[int, list[Layer]] = {}
        for layer in self._layers:
            if layer[-1] not in self.reasons:
                parts.setdefault(numbers[layer[-1]], []).append(layer)
        return [parts[number] for number in sorted(parts)]

    def subgraph(self, layers: Sequence[Layer]) -> Graph:
        """A copy of these layers alone, in which each node is named by its layer's index."""
        inputs, outputs = self._ports(layers)
        new = {x: replace(x, producer=None, quantization=_quantization(x)) for x in inputs}
        b = Rewriter(Graph())

        def copied(x: Value) -> Value:
            if x not in new and (node := x.producer):
                (new[x],) = b.keep(node, list(map(copied, node.inputs)))
            return new.get(x, x)

        for index, layer in enumerate(layers):
            start = len(b.graph.nodes)
            copied(layer[-1].output)
            for node in b.graph.nodes[start:]:
                node.name = str(index)
        return Graph([new[x] for x in inputs], b.graph.nodes, {str(n): new[y] for n, y in enumerate(outputs)})

    def joined(self, parts: Sequence[Sequence[Layer]], streams: Sequence[CommandStream]) -> Graph:
        numbers, b, new = self._stage_numbers(), Rewriter(self.graph), dict[Value, Value]()
        calls = {numbers[part[0][-1]]: (part, stream) for part, stream in zip(parts, streams, strict=True)}
        for node in sorted(numbers, key=numbers.__getitem__):
            if call := calls.pop(numbers[node], None):
                new |= self._call(b, *call, new)
            is_kept = node in self.reasons or isinstance(node.op, ops.Reshape)
            if is_kept and all(x in new or not x.producer for x in node.inputs):
                b.keep_mapped(node, new)
        return b.result(lambda x: new.get(x, x))

    def _call(
        self, b: Rewriter, part: Sequence[Layer], stream: CommandStream, new: Mapping[Value, Value]
    ) -> dict[Value, Value]:
        inputs, outputs = self._ports(part)
        first, *others = dict.fromkeys(name for layer in part for n in layer for name in (n.name, *n.absorbed))
        results, op = list(map(replace, outputs)), NpuPart("ethos-u", tuple(y.type for y in outputs), stream)
        b.graph.nodes.append(Node(op, [new.get(x, x) for x in inputs], results, first, tuple(others)))
        return dict(zip(outputs, results, strict=True))

    def _ports(self, layers: Sequence[Layer]) -> tuple[list[Value], list[Value]]:
        own = dict.fromkeys(node for layer in layers for node in layer)
        roots = dict.fromkeys(unshaped(x) for node in own for x in node.inputs if x.data is None)
        outputs = [layer[-1].output for layer in layers]
        return [x for x in roots if x.producer not in own], [
            y for y in outputs if set(users(self._readers, y)) - own.keys()
        ]

    def _on_cpu(self) -> set[Node]:
        def is_view_on_cpu(node: Node) -> bool:
            source = unshaped(node.output).producer
            return isinstance(node.op, ops.Reshape) and (not source or source in self.reasons)

        return self.reasons.keys() | set(filter(is_view_on_cpu, self.graph.nodes))

    def _stage_numbers(self) -> dict[Node, int]:
        """The view of an input costs no stage."""
        nodes = [n for n in self.graph.nodes if not isinstance(n.op, ops.Reshape) or unshaped(n.output).producer]
        return dict.fromkeys(self.graph.nodes, 0) | stage_numbers(nodes, self._on_cpu())

    def _find_layers(self) -> list[Layer]:
        layers = {node: [node] for node in self.graph.nodes if not isinstance(node.op, ops.Reshape)}
        for last in list(layers):
            if found := scales.rescaling_behind(last.output):
                chain = [last]
                while (x := unshaped(chain[0].inputs[0])) is not unshaped(found.x) and x.producer:
                    chain.insert(0, x.producer)
                if all(len(users(self._readers, node.output)) == 1 for node in chain[:-1]):
                    layers |= {node: [] for node in chain} | {last: chain}
        return list(filter(None, layers.values()))

    def _refusal(self, layer: Layer) -> str | None:
        node = layer[-1]
        if node.op.subgraphs:
            return "the branches of an If and the body of a Loop stay on the CPU"
        values = [*(x for x in layer[0].inputs if x.data is None), *node.outputs]
        if any(x.dtype.kind == "f" for x in values):
            return "the NPU has no floats"
        if len(node.outputs) > 1 or len(values) == 1:
            return operators.NO_OPERATION
        for x in values:
            if x.dtype not in QUANTIZED:
                is_sum = x.dtype == INT32 and isinstance(node.op, ops.Conv)
                return "its sums stay in int32" if is_sum else f"the NPU does not do that in {x.dtype}"
            if not dims.is_static(x.shape) or 0 in x.shape:
                return "the NPU's tensors have a fixed size, and are not empty"
        try:
            operators.write(self.subgraph([layer]))
        except UnsupportedError as error:
            return str(error)
        return None


def _quantization(x: Value) -> Quantization:
    return Quantization(scales.source_scale(x), x.quantization.zero if x.quantization else 0)
