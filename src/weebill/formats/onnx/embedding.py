"""The embedding operator that onnxruntime's optimizer makes of a BERT-like encoder's first layers."""

from weebill.formats.layers import standardized
from weebill.formats.onnx.registry import OnnxNode, converts
from weebill.formats.terms import Term, positions
from weebill.ir.graph import Value
from weebill.ir.ops.builder import Builder
from weebill.ir.ops.dtypes import INT32


@converts("com.microsoft.EmbedLayerNormalization")
def _embed_layer_normalization(b: Builder, n: OnnxNode) -> list[Value]:
    """The outputs are the result, the length of each sequence, and the sum that was normalized."""
    batch, length = n[0].shape
    places = Term(b, n[8]) if n.optional(8) else positions(b, length)
    total = Term(b, n[2]).take(0, Term(b, n[0])) + Term(b, n[3]).take(0, places)
    if n.optional(1):
        total += Term(b, n[4]).take(0, Term(b, n[1]))
    y = standardized(total, [-1], n.get("epsilon", 1e-12)) * n[5] + n[6]
    lengths = b.reduce("sum", n[7], [1], keep=False) if n.optional(7) else b.expand(b.constant(0, INT32), [batch])
    return [y.value, b.cast(lengths, INT32), total.value]
