"""Sequences and optionals whose contents are known on import, as exporters make them from lists of tensors."""

import itertools
from collections.abc import Sequence

from weebill.formats.onnx.registry import OnnxNode, converts
from weebill.ir.graph import TensorType, Value, dims
from weebill.ir.ops import Unknown
from weebill.ir.ops.builder import Builder
from weebill.ir.ops.dtypes import FLOAT32, INT64
from weebill.support.errors import UnsupportedError

# A sequence is a node that reads its items. It is dead once they are taken out; if not, the model is refused.
_SEQUENCE = Unknown("Sequence", (TensorType(FLOAT32, ()),), "a sequence that is not taken apart in the model")


def is_sequence(x: Value) -> bool:
    return x.producer is not None and x.producer.op is _SEQUENCE


def _sequence(b: Builder, items: Sequence[Value]) -> Value:
    return b.add(_SEQUENCE, *items)


def _items(n: OnnxNode) -> list[Value]:
    if n[0].producer is None or not is_sequence(n[0]):
        raise UnsupportedError("a sequence whose length depends on the data")
    return list(n[0].producer.inputs)


@converts("SequenceConstruct", "SequenceEmpty")
def _sequence_construct(b: Builder, n: OnnxNode) -> Value:
    return _sequence(b, n.all if n.inputs else [])


@converts("SequenceAt")
def _sequence_at(b: Builder, n: OnnxNode) -> Value:
    return _items(n)[n.number("position", 1)]


@converts("SequenceLength")
def _sequence_length(b: Builder, n: OnnxNode) -> Value:
    return b.constant(len(_items(n)), INT64)


@converts("SequenceInsert")
def _sequence_insert(b: Builder, n: OnnxNode) -> Value:
    items = _items(n)
    items.insert(n.number("position", 2, len(items)), n[1])
    return _sequence(b, items)


@converts("SequenceErase")
def _sequence_erase(b: Builder, n: OnnxNode) -> Value:
    items = _items(n)
    del items[n.number("position", 1, -1)]
    return _sequence(b, items)


@converts("SplitToSequence")
def _split_to_sequence(b: Builder, n: OnnxNode) -> Value:
    x, axis = n[0], b.axis(n.get("axis"), n[0].rank)
    if n.optional(1) and n[1].rank:
        ends = list(itertools.accumulate(n.sizes("split", 1), initial=0))
        b.check.same(ends[-1], x.shape[axis], "the sum of the parts and the axis")
    else:
        ends = [*range(0, dims.as_int(x.shape[axis]), n.number("split", 1, 1)), x.shape[axis]]
    if not n.optional(1) and not n.get("keepdims"):
        return _sequence(b, [b.select(x, axis, start) for start in ends[:-1]])
    return _sequence(b, [b.slice(x, axis, start, end - start) for start, end in itertools.pairwise(ends)])


@converts("ConcatFromSequence")
def _concat_from_sequence(b: Builder, n: OnnxNode) -> Value:
    items, axis = _items(n), n.get("axis")
    if n.get("new_axis"):
        items = [b.with_new_axis(x, axis) for x in items]
    return b.concat(items, axis)


@converts("OptionalHasElement")
def _optional_has_element(b: Builder, n: OnnxNode) -> Value:
    return b.constant(n.optional(0) is not None)


@converts("OptionalGetElement")
def _optional_get_element(b: Builder, n: OnnxNode) -> Value:
    return n[0]
