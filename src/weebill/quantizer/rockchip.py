"""The QDQ form that rknn-toolkit2 takes as quantized already: float ends, and each tensor rounded exactly once."""

import numpy as np

from weebill.ir import ops
from weebill.ir.graph import Graph, Node, Quantization, Value
from weebill.ir.ops.dtypes import INT8
from weebill.passes.integer.match import codes_behind, one_scale
from weebill.passes.match import made_by
from weebill.passes.rewrite import Rewriter, rewrite


def toolkit_form(graph: Graph) -> Graph:
    """From QDQ form, with rounded ends."""
    graph = rewrite(rewrite(graph, [_idle_reshape, _rounded_again, _joined_as_they_are]), [_off_centre])
    for node in graph.nodes:
        if isinstance(node.op, ops.Quantize) and (numbers := one_scale(node.inputs)):
            node.output.quantization = Quantization(float(numbers[0]), numbers[1])
    return graph


def _off_centre(b: Rewriter, node: Node, op: ops.Quantize | ops.Dequantize, *inputs: Value) -> Value | None:
    """The toolkit rounds again, on a scale 128/127 as coarse, whatever has a zero point of 0. It keeps any other."""
    x, scale, zero = inputs
    if zero.dtype != INT8 or zero.scalar != 0:
        return None
    if node.output in b.old.results if isinstance(op, ops.Quantize) else x.data is None and not _is_shifted(x):
        return None  # these codes are the source's own input or output
    if x.data is not None and isinstance(op, ops.Dequantize):
        x = b.constant(np.maximum(x.data, -127) - 1, INT8)  # no weight is -128
    return b.redo(node, op, x, scale, b.constant(-1, INT8))


def _is_shifted(codes: Value) -> bool:
    return bool((rounding := made_by(codes, ops.Quantize)) and rounding.inputs[2].scalar == -1)


def _idle_reshape(b: Rewriter, node: Node, op: ops.Reshape, x: Value) -> Value | None:
    return x if x.shape == node.output.shape else None


def _rounded_again(b: Rewriter, node: Node, op: ops.Dequantize, *inputs: Value) -> Value | None:
    """A Transpose in between is as none, since the ONNX writer cancels those around convolutions."""
    if not (rounding := made_by(inputs[0], ops.Quantize)):
        return None
    x = rounding.x
    while moved := made_by(x, ops.Transpose):
        x = moved.x
    codes = codes_behind(x)
    return rounding.x if codes and (codes.scale, codes.zero) == one_scale(inputs) else None


def _joined_as_they_are(b: Rewriter, node: Node, op: ops.Concat, *inputs: Value) -> Value:
    """Rounding the whole does to each part what rounding that part to the whole's scale did."""

    def own(x: Value) -> Value:
        rounding = made_by(codes.x, ops.Quantize) if (codes := codes_behind(x)) else None
        return rounding.x if rounding and codes_behind(rounding.x) else x

    return b.redo(node, op, *map(own, inputs))
