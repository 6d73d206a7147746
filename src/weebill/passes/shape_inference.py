"""Shape inference: a finished graph with other input shapes, constants or ends, and every type worked out anew."""

from dataclasses import replace

from weebill.formats.importer import Importer, ReadOptions, zeros_for
from weebill.formats.size_hints import hinted_shapes
from weebill.ir.graph import Conditions, Dim, Graph, Node, Op, Shape, State, TensorType, Value, dims
from weebill.ir.ops import Opaque, WithLength
from weebill.ir.ops.builder import has_made_up_name
from weebill.support.errors import Error


def infer_shapes(graph: Graph, options: ReadOptions) -> Graph:
    """Nothing is folded or rewritten, and `graph` is left as it is."""
    importer = Importer(options)
    copy = _Copy(importer, importer.builder.graph, {})
    return importer.finish_as_written(copy.fill_from(graph))


def pin_at_hints(graph: Graph) -> Graph:
    shapes = hinted_shapes(graph.inputs)
    return infer_shapes(graph, ReadOptions(shapes=shapes)) if shapes else graph


def with_sizes(graph: Graph, sizes: dict[str, Dim]) -> Graph:
    """A copy in which some of the inputs' free sizes are formulas of others."""
    importer, copy = Importer(ReadOptions()), Graph()
    stated = _Copy(importer, copy, dict(sizes)).fill_from(graph)
    copy.conditions = list((stated.undecided | importer.builder.check.undecided).values())
    return copy


class _Copy:
    """Of the main graph or of a subgraph. `sizes` holds what each free size has become, by its name."""

    def __init__(self, importer: Importer, graph: Graph, sizes: dict[str, Dim]) -> None:
        self.importer, self.graph, self.sizes = importer, graph, sizes
        self.is_main = graph is importer.builder.graph
        self.values: dict[Value, Value] = {}

    def fill_from(self, old: Graph) -> Conditions:
        """Gives those of the old conditions that are still undecided."""
        self.graph.metadata = dict(old.metadata)
        for x in old.inputs:
            self._input(x)
        for state in old.states:
            self._state(state)
        for node in old.nodes:
            self._node(node)
        for state, before in zip(self.graph.states, old.states, strict=True):
            self.importer.set_next(state, self._value(before.next))
        self.graph.outputs = {name: self._value(y) for name, y in old.outputs.items()}
        stated = Conditions()
        for rule in old.conditions:
            if all(atom.text in self.sizes for atom in dims.symbols(rule.left) | dims.symbols(rule.right)):
                stated.restate(rule.node, self._size(rule.left), self._size(rule.right), rule.equal)
        return stated

    def _input(self, old: Value) -> None:
        x = Value(old.name, old.dtype, self._shape(old.shape))
        if self.is_main:
            x = self.importer.redeclare_input(x)
        else:
            self.graph.inputs.append(x)
        for before, after in zip(old.shape, x.shape, strict=True):
            if str(before) in {atom.text for atom in dims.symbols(before)}:
                self.sizes.setdefault(str(before), after)
        x.quantization = old.quantization
        self.values[old] = x

    def _state(self, old: State) -> None:
        self.values[old.current] = current = replace(old.current, shape=self._shape(old.current.shape))
        state = replace(old, current=current, next=current)
        if old.axis is not None:
            self.sizes.setdefault(str(current.shape[old.axis]), current.shape[old.axis])
        if current.shape != old.current.shape:
            state.initial = zeros_for(current)
        self.graph.states.append(state)

    def _node(self, old: Node) -> None:
        op, inputs = self._operator(old.op), [self._value(x) for x in old.inputs]
        names = [y.name for y in old.outputs]
        outputs = self.importer.add_as_written(self.graph, op, inputs, names, [old.name, *old.absorbed])
        if isinstance(op, WithLength):
            self.sizes[op.length] = outputs[0].shape[op.axis]
        for before, after in zip(old.outputs, outputs, strict=True):
            after.quantization = before.quantization
            self._define(before, after)

    def _operator(self, op: Op) -> Op:
        if isinstance(op, Opaque):
            return replace(op, types=tuple(TensorType(dtype, self._shape(shape)) for dtype, shape in op.types))
        subgraphs = {name: self._subgraph(item) for name, item in op.attributes.items() if isinstance(item, Graph)}
        return replace(op.with_dims(self._size), **subgraphs)

    def _subgraph(self, old: Graph) -> Graph:
        graph = Graph()
        stated = _Copy(self.importer, graph, self.sizes).fill_from(old)
        graph.conditions = list(stated.undecided.values())
        return graph

    def _value(self, old: Value) -> Value:
        if old not in self.values and not has_made_up_name(old):  # a constant that the user can name
            self._define(old, old)
        return self.values.get(old, old)

    def _define(self, old: Value, new: Value) -> None:
        """Of several values with one name, the user means the first."""
        if self.is_main and old.name not in self.importer.tensors:
            self.importer.define(old.name, new)
            new = self.importer.tensor(old.name)
        self.values[old] = new

    def _shape(self, shape: Shape) -> Shape:
        return tuple(map(self._size, shape))

    def _size(self, size: Dim) -> Dim:
        try:
            return dims.substitute(size, self.sizes)
        except ZeroDivisionError:
            raise Error(f"the size {size} is divided by zero") from None
