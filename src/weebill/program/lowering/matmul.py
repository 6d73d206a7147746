"""Lowers the product of two computed matrices: strided copies pack the right one as weights, and Conv does the rest."""

import numpy as np

from weebill.ir import ops
from weebill.ir.functions import Opcode
from weebill.ir.graph import Node, dims
from weebill.ir.ops.dtypes import BYTES, FLOAT32, FLOAT64, INT16
from weebill.program import operations
from weebill.program.fields import MAX_LIST
from weebill.program.lowering.context import Lowering, lowers
from weebill.program.lowering.elementwise_program import encode
from weebill.program.lowering.epilogue import build_epilogue
from weebill.program.lowering.requantization import has_headroom
from weebill.program.operations import ElementwiseProgram, Window
from weebill.program.views import View, simplified
from weebill.program.weight_formats import PANEL, layout_for
from weebill.support.errors import Error

MAX_BYTE_DEPTH = (2**31 - 1) // 255**2


def pack_while_running(lowering: Lowering, matrix: View) -> View:
    """[batch, depth, outputs] to panels. The last panel's spare lanes hold anything: their sums are dropped."""
    batch, depth, outputs = matrix.shape
    in_word = 4 // matrix.dtype.itemsize
    words, whole = dims.ceil_divide(depth, in_word), outputs // PANEL
    packed = View.new(matrix.dtype, (batch, dims.ceil_divide(outputs, PANEL), words, PANEL, in_word))
    if depth % in_word != 0:
        lowering.copy(packed.sliced(2, words - 1, dims.minimum(words, 1)), View.of(np.zeros((), matrix.dtype)))
    for part in range(in_word):
        rows = matrix.sliced(1, part, dims.ceil_divide(depth - part, in_word), in_word)
        for first, panels, lanes in ((0, whole, PANEL), (whole, 1, outputs % PANEL)):
            stride = rows.strides[2]
            shape = batch, panels, rows.shape[1], lanes, 1
            strides = rows.strides[0], PANEL * stride, rows.strides[1], stride, 0
            source = View(rows.buffer, rows.dtype, shape, strides, rows.offset + first * PANEL * stride)
            target = packed.sliced(1, first, panels).sliced(2, 0, shape[2]).sliced(3, 0, lanes).sliced(4, part, 1)
            lowering.copy(target, source)
    return packed


def _centred(lowering: Lowering, x: View, zero: int) -> View:
    if x.dtype not in BYTES and not zero:
        return x
    if x.dtype not in BYTES:
        raise Error("int16 inputs must have a zero point of 0")
    result = View.new(INT16, x.shape)
    output, source = simplified(result, x)
    code = encode(Opcode.AFFINE, MAX_LIST, [0], (1, -zero), FLOAT32)
    lowering.emit(operations.Elementwise(output=output, program=ElementwiseProgram(code=code, operands=(source,))))
    return result


@lowers(ops.MatMul)
def _matmul(lowering: Lowering, node: Node, op: ops.MatMul) -> View:
    *leading, rows, columns = node.output.shape
    batch, depth = dims.product(leading), node.inputs[0].shape[-1]
    all_bytes = all(x.dtype in BYTES for x in node.inputs)
    if all_bytes and isinstance(depth, int) and depth > MAX_BYTE_DEPTH:
        raise Error(f"a sum of {depth} products could overflow int32; the limit is {MAX_BYTE_DEPTH}")
    a, b = (_centred(lowering, lowering.view(x), zero) for x, zero in zip(node.inputs, op.zeros, strict=True))
    a = lowering.shaped(a.broadcast((*leading, rows, depth)), batch, 1, rows, depth)
    b = lowering.shaped(b.broadcast((*leading, depth, columns)), batch, depth, columns)
    if a.dtype == FLOAT64:
        result, output = lowering.result(node.output, batch, rows, columns)
        lowering.emit(operations.MatrixProduct(a=a.as_shape(batch, rows, depth), b=b, output=output))
        return result
    packed = pack_while_running(lowering, b if b.strides[0] != 0 else b.sliced(0, 0, 1))
    size = dims.product(packed.shape[1:])
    epilogue, result, output = build_epilogue(lowering, node, op.requantization, (batch, rows, columns), False)
    if (rule := op.requantization) and all_bytes and isinstance(depth, int):
        epilogue.requantization.has_headroom = bool(has_headroom(rule.rounding, rule.scale, depth * 255**2).all())
    lowering.emit(
        operations.Conv(
            input=a,
            output=output,
            weights=packed.as_shape(packed.shape[0], size).broadcast((batch, size)),
            window=Window(output_height=1, output_width=rows),
            epilogue=epilogue,
            layout=layout_for(packed.dtype.name),
            wide_words=int(bool(op.requantization) and not all_bytes),
        )
    )
    return result
