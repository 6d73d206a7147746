"""Rotary position embedding, ONNX's and onnxruntime's."""

from weebill.formats.attention import merge_heads, split_heads, with_rotary_positions
from weebill.formats.onnx.registry import OnnxNode, converts
from weebill.formats.terms import Term, positions
from weebill.ir.graph import Dim, Value
from weebill.ir.ops.builder import Builder
from weebill.support.errors import UnsupportedError


@converts("RotaryEmbedding")
def _rotary_embedding(b: Builder, n: OnnxNode) -> Value:
    tables = [Term(b, n[3]).look_up(n[index]).value if n.optional(3) else n[index] for index in (1, 2)]
    return _rotated(b, n, n.get("num_heads") if n[0].rank == 3 else 0, tables)


@converts("com.microsoft.RotaryEmbedding")
def _contributed_rotary_embedding(b: Builder, n: OnnxNode) -> Value:
    """A single position is that of the first token."""
    if n.get("is_packed_batching", 0) or n.get("scale", 1) != 1:
        raise UnsupportedError("a packed batch, or a scale other than 1")
    b.check.require(n[0].rank >= 3 and n[2].rank == 2, "the input must have rank 3 or 4, and the tables rank 2")
    places = Term(b, n[1])
    if n[1].rank < 2:
        places = places.reshape((1, 1)) + positions(b, n[0].shape[-2], 1, 2)
    heads = n.get("num_heads", 0) or n[0].shape[-1] // (2 * n[2].shape[1])
    return _rotated(b, n, heads, [places.look_up(n[index]).value for index in (2, 3)])


def _rotated(b: Builder, n: OnnxNode, heads: Dim, tables: list[Value]) -> Value:
    x = n[0] if n[0].rank == 4 else split_heads(b, n[0], heads)
    pairs = (n.get("rotary_embedding_dim", 0) or x.shape[-1]) // 2
    cosines, sines = (b.slice(table, -1, 0, pairs) for table in tables)
    y = with_rotary_positions(b, x, cosines, sines, bool(n.get("interleaved", 0)))
    return y if n[0].rank == 4 else merge_heads(b, y)
