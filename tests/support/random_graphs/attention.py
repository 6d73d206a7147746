"""Steps of a transformer, in random spellings."""

import math

import numpy as np
from support.random_graphs.draft import require
from support.random_graphs.layers import with_last_axes_swapped


def _length(d, x):
    return d.node("Gather", d.node("Shape", x), np.int64(-2))


def _visible(d, x):
    """[rows, keys], where each row sees at least its own key."""
    keys = d.node("Range", np.int64(0), _length(d, x), np.int64(1))
    rows = d.node("Unsqueeze", keys, [1])
    ahead = d.node("Add", rows, np.int64(d.pick(0, 0, 2)))
    visible = d.pick(
        lambda: d.node("LessOrEqual", keys, ahead),
        lambda: d.node("Not", d.node("Less", ahead, keys)),
        lambda: d.node("GreaterOrEqual", d.node("Sub", ahead, keys), np.int64(0)),
        lambda: d.node("GreaterOrEqual", keys, rows),
    )()
    if d.chance(0.4):
        near = d.node("Less", d.node("Sub", rows, keys), np.int64(d.between(1, 4)))
        visible = d.node(d.pick("And", "And", "Or"), visible, near)
    return visible


def _masked(d, scores, x):
    """With numbers that are small enough for the draft, so the hidden keys keep some weight."""
    bias = d.node("Where", _visible(d, x), 0.0, d.pick(-3.0, -100.0))
    return d.node("Add", *d.pick((scores, bias), (bias, scores)))


def _shared_by_heads(d, x):
    """All the items of the axis before the rows become the first."""
    return d.node("Expand", d.node("Slice", x, [0], [1], [-3]), d.node("Shape", x))


def attention(d, x):
    keys, values = d.twin(x), d.twin(x)
    if x.rank > 2 and d.chance(0.3):
        keys, values = _shared_by_heads(d, keys), _shared_by_heads(d, values)
    queries = d.node("Mul", x, 0.7) if d.chance(0.3) else x
    product = d.node("MatMul", queries, with_last_axes_swapped(d, keys))
    scores = d.node("Div", product, product.largest / 3)
    if d.chance(0.2):
        scores = d.node("Mul", d.node("Tanh", scores), 2.0)
    if d.chance(0.5):
        scores = _masked(d, scores, x)
    weights = d.node("Softmax", scores, axis=-1)
    if d.chance(0.3):
        weights = d.node("Where", d.node("IsNaN", weights), 0.0, weights)
    if d.chance(0.2):
        y = d.node("MatMul", with_last_axes_swapped(d, values), with_last_axes_swapped(d, weights))
    else:
        y = d.node("MatMul", weights, values)
    return [scores, y] if d.chance(0.2) else y


def rotary_positions(d, x):
    require(x.rank and x.shape[-1] and x.shape[-1] % 2 == 0)
    width = x.shape[-1]
    low, high = (d.node("Slice", x, [start], [start + width // 2], [-1]) for start in (0, width // 2))
    turned = d.node("Concat", *d.pick((d.node("Neg", high), low), (high, d.node("Neg", low))), axis=-1)
    angles = d.twin(x) if d.chance(0.3) else d.floats(width, low=-math.pi, high=math.pi)
    return d.node("Add", d.node("Mul", x, d.node("Cos", angles)), d.node("Mul", turned, d.node("Sin", angles)))


def rms_normalization(d, x):
    require(x.rank and x.shape[-1])
    squares = d.node("Mul", x, x)
    mean = d.node("ReduceMean", squares, [-1]) if d.opset >= 18 else d.node("ReduceMean", squares, axes=[-1])
    y = d.node("Div", x, d.node("Sqrt", d.node("Add", mean, 0.1)))
    return d.node("Mul", y, d.floats(x.shape[-1], low=0.5, high=1.5))


STEPS = {attention: 3, rotary_positions: 1, rms_normalization: 1}
