"""What each node costs in each precision: in time on the target, or in bytes. Nothing here is measured, so the same
model and data always give the same file."""

import math
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field

import numpy as np

from weebill.backends.cpu.choices import ConvProblem
from weebill.ir import ops
from weebill.ir.graph import Node, Value
from weebill.ir.ops.dtypes import FLOAT32, INT8, INT16, UINT8
from weebill.passes.match import made_by, mapped, op_of
from weebill.program.memory.fusing.costs import round_trip_time
from weebill.program.views import View
from weebill.quantizer.plan import Plan, Precision, Precisions
from weebill.quantizer.structure import ModelStructure, Role, operands, parameters
from weebill.targets import AVX2, KernelCosts

# In the time of one float32 multiply-add, as in the compiler's cost model. From profiles on AVX2, and from the
# modelled cycles of a Cortex-A76.
OPERATION = 3000
# For each element.
FLOAT_STEP, CURVE, SOFTMAX = 3, 10, 30
QUANTIZE, QUANTIZE_CURVE = 9, 5  # after an approximated curve, a product stands for the division
REQUANTIZE, TO_FLOATS, TO_INT16, TO_DYNAMIC_BYTES = 3, 5, 9, 8
BYTE_SUM, BYTE_PRODUCT, FROM_BYTES = 8, 12, 22  # the last is either of them with a result in floats
BLENDING_BYTES = 6  # beyond floats, in a bilinear resize
SHUFFLED_TABLE, TABLE = 10, 4  # by 16 entries at a time, and with wider lookups
UNFUSED_SHARE = 1 / 3  # of the tensors' traffic, which the compiler's strips do not keep in the cache
# For each product of a depthwise layer.
FLOAT_DEPTHWISE, WIDENED_DEPTHWISE, BYTE_DEPTHWISE, INT16_DEPTHWISE = 1.8, 2.1, 1.2, 6
LOOP_STEPS = 96  # that share one reading of the weights


@dataclass
class Costs:
    """Of the nodes whose precision can be chosen. `narrow` is the precision that was asked for."""

    narrow: Precision
    own: dict[Node, dict[Precision, float]]
    if_any: list[tuple[float, Collection[Node]]] = field(default_factory=list)  # of these nodes is narrow
    if_all: list[tuple[float, Collection[Node]]] = field(default_factory=list)  # is saved
    fixed: float = 0

    def total(self, chosen: Precisions) -> float:
        narrow = {node for node in self.own if chosen[node] == self.narrow}
        shared = sum(cost for cost, nodes in self.if_any if not narrow.isdisjoint(nodes))
        saved = sum(saving for saving, nodes in self.if_all if narrow.issuperset(nodes))
        return self.fixed + sum(costs[chosen[node]] for node, costs in self.own.items()) + shared - saved

    @property
    def in_floats(self) -> float:
        return self.total(dict.fromkeys(self.own, Precision.FLOAT))


def sizes(start: Plan, narrow: Precision) -> Costs:
    """The bytes of each node's weights and inputs."""
    structure = start.calibration.structure

    def size(node: Node, precision: Precision) -> float:
        weights = parameters(node)[0].size if node in start.layers else 0
        inputs = sum(structure.count(x.shape) for x in operands(node))
        return weights * (4 if precision == Precision.FLOAT else 1) + inputs * 2**precision

    return Costs(narrow, {node: {p: size(node, p) for p in own} for node, own in start.choices().items()})


def times(start: Plan, target: KernelCosts) -> Costs:
    """For int8. A tensor is in bytes if all that read it are, and else those that are need a pass that rounds it."""
    structure, choices = start.calibration.structure, start.choices()
    costs = Costs(
        Precision.INT8, {node: {p: _time(node, p, start, target) for p in own} for node, own in choices.items()}
    )
    in_bytes = {node for node, own in choices.items() if Precision.INT8 in own} - start.dynamic_layers
    takers: dict[Node | None, list[Node | None]] = {}  # the nodes that decide for a reader; None needs floats

    def takers_of(x: Value) -> list[Node | None]:
        return list(dict.fromkeys(taker for reader in structure.readers[x] for taker in takers.get(reader, [None])))

    for node in reversed(structure.graph.nodes):
        if node in in_bytes:
            takers[node] = [node]
        elif structure.roles[node] in (Role.MOVER, Role.STEP):
            takers[node] = takers_of(node.output)
        if node not in choices and not structure.is_channel_scaling(node):
            costs.fixed += _float_time(node, structure)
    for x in (*structure.graph.inputs, *(y for node in structure.graph.nodes for y in node.outputs)):
        role, every = structure.roles[x.producer], takers_of(x)
        readers = [node for node in every if node]
        if role == Role.STEP or x.dtype != FLOAT32:
            continue
        count = structure.count(x.shape)
        is_written = x.producer is not None and (role != Role.MOVER or _copies(x.producer))
        in_floats, in_fewer = (is_written * UNFUSED_SHARE * round_trip_time(size * count, target) for size in (4, 1))
        costs.fixed += in_floats
        if not readers:
            continue
        if role != Role.MOVER:
            costs.if_any.append((_rounding(x, structure) * count + OPERATION, readers))
        elif _blends(x.producer):
            costs.if_any.append((BLENDING_BYTES * count, readers))
        if None in every or not x.producer:
            continue
        costs.if_all.append((is_written * count + in_floats - in_fewer, readers))
        if x.producer in in_bytes:
            costs.if_all.append((_fusing_saves(x, start, target) * count + OPERATION, [x.producer, *readers]))
    return costs


def _rounding(root: Value, structure: ModelStructure) -> float:
    return QUANTIZE_CURVE if structure.is_curved(root) else QUANTIZE


def _fusing_saves(root: Value, start: Plan, target: KernelCosts) -> float:
    """For each element, where a node in bytes gives bytes, and not floats that are then rounded."""
    structure = start.calibration.structure
    saved = _rounding(root, structure) + TO_FLOATS - REQUANTIZE
    if found := made_by(root, ops.Map):
        saved = _rounding(root, structure) + FROM_BYTES - (BYTE_PRODUCT if found.op.function == "mul" else BYTE_SUM)
    if structure.is_only_clamped(root):
        return saved
    activation = CURVE if structure.is_curved(root) else FLOAT_STEP
    table = TABLE if target.has_byte_products else SHUFFLED_TABLE
    return max(saved + activation - table, 0) if start.suits_table(root) else 0


def _blends(mover: Node | None) -> bool:
    return mover is not None and isinstance(mover.op, ops.Resize) and not mover.op.mode.startswith("nearest")


def _copies(mover: Node) -> bool:
    return not isinstance(mover.op, ops.Reshape | ops.Slice | ops.Concat | ops.Expand)


def _time(node: Node, precision: Precision, start: Plan, target: KernelCosts) -> float:
    """With a result in floats."""
    structure = start.calibration.structure
    inputs, outputs = structure.count(operands(node)[0].shape), structure.count(node.output.shape)
    if node not in start.layers:
        if precision == Precision.FLOAT and _folds_into_weights(node, structure):
            return 0
        is_average = not isinstance(node.op, ops.Map)
        in_bytes = _float_time(node, structure) if is_average else FROM_BYTES * outputs
        return _float_time(node, structure) if precision == Precision.FLOAT else in_bytes
    time = _product_time(node, precision, structure, target)
    if precision == Precision.INT16 or (precision == Precision.INT8 and node in start.dynamic_layers):
        time += (TO_INT16 if precision == Precision.INT16 else TO_DYNAMIC_BYTES) * inputs + OPERATION
    if precision == Precision.FLOAT:
        return time
    source = node.inputs[0].producer
    return time + TO_FLOATS * outputs + FLOAT_STEP * inputs * bool(source and _folds_into_weights(source, structure))


def step_times(layer: Node, body: ModelStructure, target: KernelCosts) -> tuple[float, float]:
    """Of a dense layer in a loop: in float, and in int8 with dynamic scales. Its weights stay in the cache."""
    precisions = Precision.FLOAT, Precision.INT8
    floats, products = (_product_time(layer, own, body, target, LOOP_STEPS) / LOOP_STEPS for own in precisions)
    inputs, outputs = body.count(layer.inputs[0].shape), body.count(layer.output.shape)
    return floats, products + TO_DYNAMIC_BYTES * inputs + TO_FLOATS * outputs + 1.5 * OPERATION


def _folds_into_weights(node: Node, structure: ModelStructure) -> bool:
    """A product with a factor for each channel, as in squeeze-and-excitation, costs a float layer nothing."""
    readers, sizes = structure.readers[node.output], sorted(structure.count(x.shape) for x in node.inputs)
    is_by_channel = mapped(node.output, "mul") and 1 < sizes[0] == structure.count(node.output.shape[-1:]) < sizes[1]
    return bool(is_by_channel) and len(readers) == 1 and structure.roles[readers[0]] == Role.LAYER


def _float_time(node: Node, structure: ModelStructure) -> float:
    op, count = node.op, max((structure.count(x.shape) for x in (*operands(node), *node.outputs)), default=0)
    if isinstance(op, ops.Convolution):
        return structure.products(node)
    if isinstance(op, ops.MatMul):
        return structure.count((*node.output.shape, node.inputs[0].shape[-1]))
    if isinstance(op, ops.Map):
        return count * (0 if op.function in ("min", "max") else FLOAT_STEP if len(node.inputs) > 1 else CURVE)
    if _blends(node):
        return CURVE * count
    if isinstance(op, ops.Softmax):
        return SOFTMAX * count
    return 0 if op.moves_only and not _copies(node) else FLOAT_STEP * count


_INPUT_TYPES: Mapping[Precision, np.dtype] = {Precision.INT8: UINT8, Precision.INT16: INT16, Precision.FLOAT: FLOAT32}


def _product_time(
    layer: Node, precision: Precision, structure: ModelStructure, target: KernelCosts, runs: int = 1
) -> float:
    op, (outputs, *kernel, depth) = op_of(layer, ops.Convolution), parameters(layer)[0].shape
    if depth == 1 and op.groups > 1:
        in_bytes = BYTE_DEPTHWISE if target.has_byte_products else WIDENED_DEPTHWISE
        return runs * structure.products(layer) * (in_bytes, INT16_DEPTHWISE, FLOAT_DEPTHWISE)[precision]
    positions, strides = layer.output.shape[:-1], (1, 1, *op.strides)[-2:]
    if isinstance(op, ops.ConvTranspose):  # each tap is as a layer of its own on the input
        positions, strides, outputs, kernel = layer.inputs[0].shape[:-1], (1, 1), outputs * math.prod(kernel), []
    shape = outputs, math.prod(kernel[:-1]), math.prod(kernel[-1:]), depth
    problem = ConvProblem(
        View.of(np.zeros(shape, FLOAT32 if precision == Precision.FLOAT else INT8)),
        _INPUT_TYPES[precision],
        (1, runs * structure.count(positions[:-1]), structure.count(positions[-1:])),
        is_depthwise=False,
        groups=op.groups,
        has_wide_sums=False,
        can_join_rows=False,
        strides=(strides[0], strides[1]),
        is_dilated=max(op.dilations, default=1) > 1,
    )
    # Wider vectors speed up products more than all else, as the time of Winograd's transforms shows.
    return problem.estimated_time(target) * AVX2.transform_time / target.transform_time
