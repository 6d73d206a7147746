"""What each node of a float graph can become in integers."""

import hashlib
from collections.abc import Hashable, Mapping, Sequence
from enum import Enum, auto

import numpy as np

from weebill.ir import ops
from weebill.ir.graph import Graph, Node, Shape, Value, dims
from weebill.ir.graph.evaluate import apply
from weebill.ir.ops.dtypes import FLOAT32
from weebill.passes.axes import typical_count
from weebill.passes.integer.boundaries import chooses
from weebill.passes.match import op_of, signature

_CLAMPS = {"min", "max"}
_ARITHMETIC = {"add", "sub", "mul"}
# Functions of moderate slope. A logarithm or a square root would magnify the rounding of its input.
_CURVES = {"sigmoid", "tanh", "silu", "gelu", "hard_swish", "softplus", "erf"}
_GENTLE = {*_CURVES, "prelu", "abs", "neg"}
_TFLITE_CURVES = {"sigmoid", "tanh", "silu", "gelu", "hard_swish", "prelu", "abs", "exp"}  # it has integer kernels


class Role(Enum):
    LAYER = auto()  # a convolution or a dense layer with constant weights
    MOVER = auto()  # its output has its inputs' scale
    MIXER = auto()  # a sum, a product or an average, which can change the scale
    STEP = auto()  # a part of an activation: a function of one tensor, its root
    FLOAT = auto()


class ModelStructure:
    """With `all_integer`, whatever can be in integers is, even where floats would be as fast and more exact.

    With `is_dynamic`, each row of a dense layer's input in int8 gets its scale while running.
    With `is_tflite`, an activation is one of TFLite's operators, or a clamp, and no table of several.
    A `sample` gives the free sizes, for comparing costs.
    """

    def __init__(
        self,
        graph: Graph,
        all_integer: bool = False,
        is_dynamic: bool = False,
        sample: Mapping[str, np.ndarray] | None = None,
        is_tflite: bool = False,
    ) -> None:
        self.is_tflite = is_tflite
        shapes = [(x.shape, sample[x.name].shape) for x in graph.inputs] if sample else []
        pairs = (pair for own in shapes for pair in zip(*own, strict=True))
        self._sizes = {str(free): size for free, size in pairs if not isinstance(free, int)}
        self.graph, self.readers, self.all_integer = graph, graph.readers(), all_integer
        self.roles: dict[Node | None, Role] = {None: Role.FLOAT}
        self.steps: dict[Value, list[Node]] = {}  # by root
        self._roots: dict[Value, Value] = {}
        self._from_layers: set[Value] = set()  # anything else is computed in floats, and gains nothing from integers
        kept_exact = _leading_into_floats(graph, self.readers) if is_tflite else set()
        for node in graph.nodes:
            if node in kept_exact:
                self.roles[node] = Role.FLOAT
                continue
            self.roles[node] = role = self._role(node)
            if role != Role.FLOAT or (isinstance(node.op, ops.Elementwise) and self._follows_layers(node)):
                self._from_layers.update(node.outputs)
            if role == Role.STEP:
                root = self._root(operands(node)[0])
                if not is_tflite or all(map(_is_clamp, [node, *self.readers[node.output]])):
                    self._roots[node.output] = root
                self.steps.setdefault(root, []).append(node)
        self.layers = [node for node in graph.nodes if self.roles[node] == Role.LAYER]
        self.dynamic_layers = set(filter(is_dense, self.layers)) if is_dynamic else set()

    def count(self, shape: Shape) -> int:
        return typical_count(tuple(dims.substitute(size, self._sizes) for size in shape))

    def products(self, layer: Node) -> int:
        """The multiplications of one run."""
        positions = layer.inputs[0] if isinstance(layer.op, ops.ConvTranspose) else layer.output
        return self.count(positions.shape[:-1]) * self.count(layer.inputs[1].shape)

    def only_activated(self, value: Value) -> bool:
        """Whether nothing but the steps of an activation reads the value."""
        return all(self.roles[reader] == Role.STEP for reader in self.readers[value])

    def is_inside_activation(self, value: Value) -> bool:
        return value in self._roots and self.only_activated(value)

    def is_only_clamped(self, root: Value) -> bool:
        """Rounding saturates anyway, so a clamp needs no table."""
        steps = self.steps.get(root, [])
        in_line = all(len(self.readers[operands(step)[0]]) == 1 for step in steps)
        return in_line and all(op_of(step, ops.Map).function in _CLAMPS for step in steps)

    def is_curved(self, root: Value) -> bool:
        return any(op_of(step, ops.Map).function in _CURVES for step in self.steps.get(root, []))

    def activate(self, root: Value, numbers: np.ndarray) -> list[np.ndarray]:
        """What the rest of the graph gets to see of these values of `root`."""
        arrays = {root: numbers}
        for step in self.steps.get(root, []):
            inputs = [arrays[x] if x.data is None else x.data.reshape(()) for x in step.inputs]
            (arrays[step.output],) = apply(step.op, inputs, [FLOAT32])
        unseen = {value for value in arrays if self.only_activated(value) and self._root(value) is root}
        return [array for value, array in arrays.items() if value not in unseen] or [numbers]

    def is_channel_scaling(self, node: Node) -> bool:
        """Such as equalization leaves after an activation. It is computed in floats, and its result can be rounded."""
        is_product = isinstance(node.op, ops.Map) and node.op.function == "mul" and len(operands(node)) == 1
        return is_product and self.roles[node] == Role.FLOAT and node.output in self._from_layers

    def is_not_worth_it(self, layer: Node) -> bool:
        """With one product for each float that it would have to round, such as a box decoder's weighted sum."""
        x = layer.inputs[0]
        return x.producer is not None and x not in self._from_layers and self.products(layer) <= self.count(x.shape)

    def is_classifier(self, layer: Node) -> bool:
        """The last layer, on a global average. A byte is too coarse there: close classes would change places."""
        source = layer.inputs[0].producer
        while source and isinstance(source.op, ops.Reshape | ops.Transpose):
            source = source.inputs[0].producer
        return layer is self.layers[-1] and source is not None and isinstance(source.op, ops.Reduce)

    def _root(self, value: Value) -> Value:
        return self._roots.get(value, value)

    def _follows_layers(self, node: Node) -> bool:
        return bool(operands(node)) and (self.all_integer or self._from_layers.issuperset(operands(node)))

    def _role(self, node: Node) -> Role:
        op = node.op
        if is_layer(node):
            return Role.LAYER
        if len(node.outputs) != 1 or node.output.dtype != FLOAT32 or not self._follows_layers(node):
            return Role.FLOAT
        constants = _float_constants(node)
        if self.all_integer and (role := self._integer_role(node, constants)):
            return role
        if chooses(node) or isinstance(op, ops.Resize):
            return Role.MOVER if all(x.scalar == 0 for x in constants) else Role.FLOAT
        if isinstance(op, ops.AveragePool) or (isinstance(op, ops.Reduce) and op.function == "mean"):
            return Role.MIXER
        if not isinstance(op, ops.Map) or any(x.scalar is None for x in constants):
            return Role.FLOAT
        if len({self._root(x) for x in operands(node)}) == 1:
            return Role.STEP if op.function in _CLAMPS | _ARITHMETIC | _GENTLE else Role.FLOAT
        return Role.MIXER if op.function in _ARITHMETIC else Role.FLOAT

    def _integer_role(self, node: Node, constants: list[Value]) -> Role | None:
        op = node.op
        if chooses(node) or isinstance(op, ops.AveragePool):
            return Role.MOVER
        if isinstance(op, ops.Softmax | ops.MatMul):
            return Role.MIXER
        if self.is_tflite:
            return _tflite_role(node)
        if not isinstance(op, ops.Map):
            return None
        if any(x.scalar is None for x in constants):
            return Role.MIXER if op.function in _ARITHMETIC else None
        is_unary = len({self._root(x) for x in operands(node)}) == 1
        return Role.STEP if is_unary and op.function != "where" else None


def _is_clamp(node: Node | None) -> bool:
    is_choice = node is not None and isinstance(node.op, ops.Map) and node.op.function in _CLAMPS
    return node is not None and is_choice and any(x.scalar is not None for x in node.inputs)


def _tflite_role(node: Node) -> Role | None:
    op, constants = node.op, _float_constants(node)
    if not isinstance(op, ops.Map):
        return Role.MIXER if isinstance(op, ops.Reduce) and op.function == "sum" else None
    if op.function in _CLAMPS:
        return Role.STEP if _is_clamp(node) else Role.MOVER
    is_unary = len(node.inputs) - len(constants) == 1 and all(x.scalar is not None for x in constants)
    if op.function in _TFLITE_CURVES and is_unary:
        return Role.STEP
    return Role.MIXER if op.function in (*_ARITHMETIC, "prelu") else Role.FLOAT


def _leading_into_floats(graph: Graph, readers: Mapping[Value, Sequence[Node | None]]) -> set[Node]:
    """The exponentials and squares that only TFLite's float operators get to see, and the arithmetic between them.

    Their range is too wide for a byte, and the file leaves integers there anyway.
    """
    wide: list[Node] = []
    values: set[Value] = set()
    for node in graph.nodes:
        function, sources = getattr(node.op, "function", None), operands(node)
        starts = function == "exp" or (function == "mul" and len(sources) == 2)
        goes_on = function in (*_ARITHMETIC, "sum", "mean") and values.issuperset(sources)
        if len(set(sources)) == 1 and (starts or goes_on):
            wide.append(node)
            values.add(node.output)
    found: set[Node] = set()
    for node in reversed(wide):
        if all(reader and (reader in found or _tflite_role(reader) == Role.FLOAT) for reader in readers[node.output]):
            found.add(node)
    return found


def _float_constants(node: Node) -> list[Value]:
    return [x for x in node.inputs if x.data is not None and x.dtype == FLOAT32]


def operands(node: Node) -> list[Value]:
    """The float inputs that are computed."""
    return [x for x in node.inputs if x.data is None and x.dtype == FLOAT32]


def is_layer(node: Node) -> bool:
    if not isinstance(node.op, ops.Convolution) or node.output.dtype != FLOAT32:
        return False
    x, weights, bias = node.inputs
    return x.data is None and weights.data is not None and bias.data is not None and weights.data.size > 0


def is_dense(node: Node) -> bool:
    return is_layer(node) and isinstance(node.op, ops.Conv) and node.op.groups == 1 and node.inputs[1].rank == 2


def is_transformer(graph: Graph) -> bool:
    """A convolutional network with a little attention, such as YOLO11, is not: it gains from bytes between layers."""
    structure = ModelStructure(graph)
    dense = sum(map(structure.products, filter(is_dense, structure.layers)))
    return _has_attention(graph) and 2 * dense > sum(map(structure.products, structure.layers))


def _has_attention(graph: Graph) -> bool:
    """Whether a softmax weighs a computed matrix."""
    weighing: set[Value] = set()
    for node in graph.nodes:
        passes_on = node.op.moves_only or isinstance(node.op, ops.Elementwise)
        if isinstance(node.op, ops.Softmax) or (passes_on and not weighing.isdisjoint(node.inputs)):
            weighing.update(node.outputs)
        elif isinstance(node.op, ops.MatMul) and not weighing.isdisjoint(node.inputs):
            return True
    return False


def content_of(array: np.ndarray) -> Hashable:
    return array.dtype, array.shape, hashlib.sha256(np.ascontiguousarray(array).data).digest()


def matrix_of(layer: Node) -> Hashable:
    """Equal for the steps of an unrolled cell, whose weights must be rounded alike to be stored once."""
    return signature(layer.op), content_of(parameters(layer)[0])


def parameters(layer: Node) -> tuple[np.ndarray, np.ndarray]:
    _, weights, bias = layer.inputs
    assert weights.data is not None and bias.data is not None
    return weights.data, bias.data
