"""Fused attention is written as its parts, which every opset has."""

from weebill.formats.attention import keys_and_rows, scaled_scores, soft_capped, weighted_values
from weebill.formats.onnx.writer.emitter import Emitter, writes
from weebill.formats.terms import Term
from weebill.ir import ops
from weebill.ir.graph import Node, Value
from weebill.ir.ops.dtypes import INT64


@writes(ops.Attention)
def _attention(e: Emitter, node: Node, op: ops.Attention) -> Value:
    b, (queries, keys, values, *masking) = e.b, node.inputs
    scores = soft_capped(scaled_scores(b, queries, keys, op.scale), op.softcap)
    if len(masking) > 1:
        first, end = (Term(b, x).cast(INT64).reshape((x.shape[0], 1, x.shape[1], 1)) for x in masking[1:3])
        key, _ = keys_and_rows(scores)
        scores += ((first <= key) & (key < end)).choose(masking[0], masking[3])
    elif masking:
        scores += masking[0]
    weights = Term(b, b.add(ops.Softmax(3), scores.value))
    return weighted_values(weights.where(weights >= 0, 0) if op.zeroes_nan else weights, values)
