"""Lowers reductions, softmax and standardization."""

from weebill.ir import ops
from weebill.ir.graph import Graph, Node, Value, dims
from weebill.ir.ops.dtypes import FLOAT32
from weebill.ir.ops.movement import inverse
from weebill.program import operations
from weebill.program.lowering.context import Lowering, lowers
from weebill.program.operations import Reduction
from weebill.program.views import View


def _quantizes(graph: Graph) -> bool:
    return any(isinstance(node.op, ops.Quantize) for node in graph.nodes)


def _range(lowering: Lowering, value: Value, axes: tuple[int, ...]) -> View | None:
    """[items, 2], if the graph takes both the minimum and the maximum over these last axes, and one pass can."""
    x, first = lowering.view(value), min(axes)
    readers = [reader.op for reader in lowering.once(None, lowering.graph.readers)[value] if reader]
    takes_both = {"min", "max"} <= {op.function for op in readers if isinstance(op, ops.Reduce) and op.axes == axes}
    if not takes_both or x.dtype != FLOAT32 or len(axes) != x.rank - first or lowering.options.is_firmware:
        return None
    if not lowering.once(None, _quantizes, lowering.graph):  # Range has no shader, and floats must stay on a GPU
        return None
    x = x.transposed((*range(first), *(axis for axis in x.memory_order if axis >= first)))
    items, rows, columns = dims.product(x.shape[:first]), dims.product(x.shape[first:-1]), x.shape[-1]
    source = x.reshaped((items, 1, rows * columns)) or x.reshaped((items, rows, columns))
    if not source or not source.has_unit_stride:
        return None
    output = View.new(FLOAT32, (items, 2))
    lowering.emit(operations.Range(input=source, output=output))
    return output


@lowers(ops.Reduce)
def _reduce(lowering: Lowering, node: Node, op: ops.Reduce) -> View:
    (value,), functions = node.inputs, ("min", "max")
    if op.function in functions and (ends := lowering.once((value, op.axes), _range, lowering, value, op.axes)):
        return ends.sliced(1, functions.index(op.function), 1).as_shape(*node.output.shape)
    x = lowering.view(value)
    outer = [axis for axis in range(max(op.axes)) if axis not in op.axes]
    groups = outer, sorted(op.axes), list(range(max(op.axes) + 1, x.rank))
    sizes = [dims.product(x.shape[axis] for axis in group) for group in groups]
    source = lowering.shaped(x.transposed(tuple(axis for group in groups for axis in group)), *sizes)
    result, output = lowering.result(node.output, sizes[0], sizes[2])
    lowering.emit(operations.Reduce(input=source, output=output, reduction=Reduction[op.function.upper()]))
    return result


@lowers(ops.Softmax, ops.QuantizedSoftmax, ops.Standardize)
def _along_rows(lowering: Lowering, node: Node, op: ops.Softmax | ops.QuantizedSoftmax | ops.Standardize) -> View:
    x = lowering.view(node.inputs[0])
    order = (*(axis for axis in x.memory_order if axis != op.axis), op.axis)
    x = x.transposed(order)
    rows = dims.product(x.shape[:-1]), x.shape[-1]
    source = lowering.shaped(x, *rows, unit_stride=True)
    if order == tuple(range(x.rank)):
        result, output = lowering.result(node.output, *rows)
    else:
        output = View.new(node.output.dtype, rows)
        result = output.as_shape(*x.shape).transposed(inverse(order))
    if isinstance(op, ops.Softmax):
        lowering.emit(operations.Softmax(input=source, output=output))
    elif isinstance(op, ops.Standardize):
        vectors = [lowering.shaped(lowering.view(y), *y.shape, unit_stride=True) for y in node.inputs[1:]]
        scale, bias, *_ = *vectors, None, None
        lowering.emit(
            operations.Standardize(
                input=source, output=output, epsilon=op.epsilon, is_rms=int(op.is_rms), scale=scale, bias=bias
            )
        )
    else:
        lowering.emit(operations.QuantizedSoftmax(input=source, output=output, powers=View.of(op.powers)))
    return result
