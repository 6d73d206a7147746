"""Frames, and the Fourier transform."""

from weebill.formats.movement import pad
from weebill.formats.onnx.writer.emitter import Emitter, writes
from weebill.formats.terms import Term, positions
from weebill.ir import ops
from weebill.ir.graph import Node, Value, dims
from weebill.ir.ops.dtypes import FLOAT32


@writes(ops.Frames)
def _frames(e: Emitter, node: Node, op: ops.Frames) -> Value:
    starts = positions(e.b, node.output.shape[op.axis], 0, 2) * op.step
    return Term(e.b, node.inputs[0]).take(op.axis, starts + positions(e.b, op.length)).value


@writes(ops.Fourier)
def _fourier(e: Emitter, node: Node, op: ops.Fourier) -> Value:
    b, parts = e.b, 1 + op.is_complex
    x = b.cast(node.inputs[0], FLOAT32)
    rows, samples = dims.product(x.shape[:-1]), x.shape[-1] // parts
    x = b.reshape(x if op.window is None else b.map("mul", x, op.window), (rows, samples, parts))
    x = pad(b, x, [(0, 0), (0, op.length - samples)])
    steps, b.graph.nodes = b.graph.nodes, []
    e.write(steps)
    e.needs(17)  # whose default axis is 1. Later ones have -2, which is the same here
    bins = Value(f"{node.output.name}/bins", FLOAT32, (rows, op.bins, 2))
    e.put(bins, e.emit("DFT", e.get(x), onesided=int(not op.is_complex)))
    y = Term(b, bins)
    if op.power:
        y = (y * y).reduce("sum")
        y = y.map("sqrt") if op.power == 1 else y
    y = y.reshape((rows, dims.product(y.value.shape[1:])))
    result = y.value if op.filters is None else b.add(ops.MatMul(), y.value, b.constant(op.filters.T))
    return b.reshape(result, node.output.shape)
