"""Distributions, as functions of uniform numbers."""

import math
from collections.abc import Sequence

from weebill.formats.terms import Term
from weebill.ir.graph import Dim, Value, dims
from weebill.ir.ops import CumulativeSum, Random
from weebill.ir.ops.builder import Builder
from weebill.ir.ops.dtypes import FLOAT32, INT32


def uniform(b: Builder, shape: Sequence[Dim], seed: int | None) -> Term:
    """From [0, 1). Source nodes with the same seed of their own give the same numbers, as they do in onnxruntime."""
    owner = None if seed is None else b.source
    b.streams[owner] += 1
    return Term(b, b.add(Random(dims.product(shape), b.streams[owner] - 1, seed))).reshape(shape)


def normal(b: Builder, shape: Sequence[Dim], seed: int | None) -> Term:
    """By the Box-Muller transform."""
    radius, angle = (uniform(b, shape, seed) for _ in range(2))
    return ((1 - radius).map("log") * -2).map("sqrt") * (angle * math.tau).map("cos")


def multinomial(b: Builder, logits: Value, samples: Dim, seed: int | None) -> Term:
    """For each row, int32 classes that are drawn by the softmax of the row."""
    b.check.require(logits.rank == 2, "its input must have rank 2")
    batch, classes = logits.shape
    b.check.at_least(classes, 1, "the number of classes")
    x = Term(b, logits).cast(FLOAT32)
    totals = Term(b, b.add(CumulativeSum(1), (x - x.reduce("max")).map("exp").value))
    shares = (totals / totals.slice(1, classes - 1, 1)).reshape([batch, 1, classes])
    return (shares <= uniform(b, [batch, samples, 1], seed)).cast(INT32).reduce("sum", keep=False)
