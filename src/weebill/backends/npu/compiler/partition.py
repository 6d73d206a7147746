"""Which nodes the CPU must run, and why."""

from dataclasses import dataclass

import numpy as np

from weebill.backends.npu.compiler.elementwise import INTEGER_FUNCTIONS
from weebill.backends.npu.compiler.operators import BEGINS, weight_zero
from weebill.ir import ops
from weebill.ir.graph import Graph, Node, dims
from weebill.ir.ops.dtypes import BYTES, FLOAT32, INT32, QUANTIZED
from weebill.passes.stages import connected_regions, stage_numbers
from weebill.program.memory.fused_steps import VIEWS

ELEMENTWISE = (ops.Table, ops.QuantizedArithmetic, ops.Quantize, ops.Dequantize, ops.Cast, ops.Map)

_DYNAMIC = "sizes here depend on the data"


@dataclass
class Partition:
    on_cpu: bool
    nodes: list[Node]


def partition(graph: Graph) -> tuple[list[Partition], dict[Node, str]]:
    """As few stages as the dependencies allow, and the reason for each node on the CPU."""
    reasons: dict[Node, str] = {}
    for node in graph.nodes:
        fixed = all(dims.is_static(value.shape) for value in (*node.inputs, *node.outputs))
        fixed = fixed and not any(inner.op.free_dims for inner in Graph(nodes=[node]).walk())
        if not fixed or any(x.producer and reasons.get(x.producer) == _DYNAMIC for x in node.inputs):
            reasons[node] = _DYNAMIC
        elif reason := _refusal(node):
            reasons[node] = reason
    readers = graph.readers()
    for node in graph.nodes:
        if isinstance(node.op, ops.Cast) and node not in reasons:
            narrows = node.output.dtype.itemsize < node.inputs[0].dtype.itemsize
            if reasons.keys() >= ({node.inputs[0].producer} if narrows else set(readers[node.output])):
                reasons[node] = "its wider tensor is the CPU's, and need not be transferred"
    for nodes, borders in connected_regions(graph, reasons, lambda value: value.dtype == FLOAT32):
        if borders:
            reasons |= dict.fromkeys(nodes, "its float32 tensor is the CPU's too")
    for nodes, borders in connected_regions(graph, reasons, lambda value: True):
        if borders and not any(type(node.op) in BEGINS and not node.op.moves_only for node in nodes):
            reasons |= dict.fromkeys(nodes, "it is too little work to be worth the transfers")

    depths = stage_numbers(graph.nodes, reasons)
    # Only one program knows the sizes that the data gave, so all that uses them comes last.
    last = max(depths.values(), default=0) | 1
    depths |= {node: last for node, reason in reasons.items() if reason == _DYNAMIC}
    stages = [Partition(bool(depth % 2), []) for depth in range(last + 1)]
    for node, depth in depths.items():
        stages[depth].nodes.append(node)
    return [stage for stage in stages if stage.nodes], {node: reasons[node] for node in graph.nodes if node in reasons}


def _refusal(node: Node) -> str | None:
    op, values = node.op, (*node.inputs, *node.outputs)
    if type(op) not in (*BEGINS, *VIEWS, *ELEMENTWISE, ops.Concat):
        return "the NPU has no such operation"
    for value in values:
        if value.dtype.kind not in "iu" and value.dtype != FLOAT32:
            return f"the NPU has no {value.dtype} tensors"
        if 0 in value.shape:
            return "the NPU has no empty tensors"
    if isinstance(op, ELEMENTWISE):
        return None if _has_function(node) else f"the vector unit cannot do that from {node.inputs[-1].dtype}"
    if isinstance(op, (*VIEWS, ops.Concat)):
        return None
    x = node.inputs[0]
    if isinstance(op, ops.Conv | ops.MatMul):
        return _product_refusal(node) if x.dtype in BYTES else f"the NPU multiplies 8-bit integers, not {x.dtype}"
    if x.dtype not in (*QUANTIZED, INT32):
        return f"the NPU's windows take 8-bit, int16 and int32 tensors, not {x.dtype}"
    if isinstance(op, ops.Reduce) and op.function not in ("sum", "max", "min"):
        return "the NPU reduces only to a sum, a maximum or a minimum"
    if isinstance(op, ops.Pad) and node.inputs[1].data is None:
        return "its padding is computed"
    if isinstance(op, ops.Gather):
        indices, size = node.inputs[1].data, dims.as_int(x.shape[op.axis])
        if indices is None or indices.ndim != 1 or indices.min() < -size or indices.max() >= size:
            return "its indices are not a constant list of valid ones"
    return None


def _has_function(node: Node) -> bool:
    op, source, target = node.op, node.inputs[0].dtype, node.output.dtype
    if isinstance(op, ops.Map):
        if target == FLOAT32:
            return op.function == "mul"
        return op.function in INTEGER_FUNCTIONS and (op.function != "multiply_q31" or target == INT32)
    if isinstance(op, ops.Quantize):
        return target in QUANTIZED
    return not isinstance(op, ops.Cast) or source != FLOAT32


def _product_refusal(node: Node) -> str | None:
    if isinstance(node.op, ops.MatMul):
        return None if node.inputs[1].dtype in BYTES else "the NPU multiplies 8-bit integers, not int16"
    weights, bias = node.inputs[1].data, node.inputs[2].data
    if weights is None or bias is None:
        return "its weights are computed"
    if weight_zero(weights) is None or np.abs(bias.astype(np.float64)).max() >= 2**31:
        return "its weights need more than 8 bits, or its bias more than 32"
    return None
