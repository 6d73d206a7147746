"""Small networks that take an image, and the plain way to decode what they give."""

import numpy as np
from PIL import Image
from support.graph_models import Net

import weebill
from weebill.ir import ops
from weebill.ir.graph import Quantization

CANVAS = 64, 96
CLASSES = 19


def photo(height, width, seed=0):
    """Smooth patches under noise."""
    rng = np.random.default_rng(seed)
    patches = Image.fromarray(rng.integers(0, 200, (5, 5, 3), np.uint8)).resize((width, height))
    return np.asarray(patches) + rng.integers(0, 56, (height, width, 3), np.uint8)


def run(graph, array, **keywords):
    session = weebill.Session(weebill.compile(graph, **keywords))
    (result,) = session.run({"x0": array}).values()
    return result


def mirror(*shape, dtype=np.float32, quantization=None):
    """A network that shows its input."""
    b = Net()
    x = b.data(*shape, dtype=dtype)
    x.quantization = quantization
    return b.done(x)


def _levels(b, depth, quantized=False):
    """Channels-first maps, at strides of 8 and 16."""
    x = b.data(1, 3, *CANVAS)
    x = b.qdq(x, 1 / 255, -128) if quantized else x
    for stride in (8, 16):
        weights = b.dequantize(b.codes(depth, stride, stride, 3), 0.04 / stride)
        bias = b.constant(-(weights.producer.inputs[0].data.sum((1, 2, 3)) * 0.02 / stride) - 1, np.float32)
        level = b.nchw_conv(x, depth, (stride, stride), stride, 0, weights=weights, bias=bias)
        yield stride, b.qdq(level, 0.5 / stride, 3) if quantized else level


def _grid(stride):
    return np.indices((CANVAS[0] // stride, CANVAS[1] // stride), np.float32)[::-1]


def yolov8(quantized=False, normalized=False):
    b, bins = Net(), 8
    strides, levels = zip(*_levels(b, 4 * bins + CLASSES, quantized), strict=True)
    head = b.concat([b.reshape(level, (1, level.shape[1], -1)) for level in levels], 2)
    centres = np.concatenate([_grid(stride).reshape(1, 2, -1) + 0.5 for stride in strides], 2)
    steps = np.concatenate([np.full(_grid(stride)[0].size, stride) for stride in strides])
    steps = steps / np.array(CANVAS[::-1] * 2)[:, None] if normalized else steps
    spread = b.transpose(b.reshape(b.slice(head, 1, 0, 4 * bins), (1, 4, bins, -1)), (0, 3, 1, 2))
    weights = b.constant(np.arange(bins)[None] / 2, np.float32)
    sums = b.add(ops.Conv((), (), (), 1), b.add(ops.Softmax(3), spread), weights, b.constant([0], np.float32))
    sides = b.reshape(b.transpose(sums, (0, 3, 2, 1)), (1, 4, -1))
    low, high = b.map("sub", centres, b.slice(sides, 1, 0, 2)), b.map("add", centres, b.slice(sides, 1, 2, 2))
    boxes = b.concat([b.map("div", b.map("add", low, high), 2), b.map("sub", high, low)], 1)
    y = b.concat([b.map("mul", boxes, steps), b.map("sigmoid", b.slice(head, 1, 4 * bins, CLASSES))], 1)
    if quantized and normalized:
        y = b.quantize(y, 1 / 200, -128)
        y.quantization = Quantization(1 / 200, -128)
    return b.done(y)


def yolov5():
    b, parts, width = Net(), [], 5 + CLASSES
    for stride, level in _levels(b, 3 * width):
        cells = b.map("sigmoid", b.move_axis(b.reshape(level, (1, 3, width, *level.shape[2:])), 2, 4))
        centres = b.map("add", b.map("mul", b.slice(cells, 4, 0, 2), 2), np.moveaxis(_grid(stride), 0, 2) - 0.5)
        sizes = b.map("mul", b.slice(cells, 4, 2, 2), b.rng.uniform(4, 8, (3, 1, 1, 2)) * stride)
        whole = b.concat([b.map("mul", centres, stride), sizes, b.slice(cells, 4, 4, width - 4)], 4)
        parts.append(b.reshape(whole, (1, -1, width)))
    return b.done(b.concat(parts, 1))


def decoded(boxes, scores, min_score, max_overlap, max_boxes):
    """Rows of x1, y1, x2, y2, score and class, from centres and sizes [n, 4] and scores [n, classes]."""
    rows = np.c_[boxes[:, :2] - boxes[:, 2:] / 2, boxes[:, :2] + boxes[:, 2:] / 2, scores.max(1), scores.argmax(1)]

    def overlap(a, b):
        shared = (np.minimum(a[2:4], b[2:4]) - np.maximum(a[:2], b[:2])).clip(0).prod()
        return shared / ((a[2:4] - a[:2]).prod() + (b[2:4] - b[:2]).prod() - shared)

    kept = []
    for row in rows[np.argsort(-rows[:, 4], kind="stable")]:
        if row[4] > min_score and not any(row[5] == other[5] and overlap(row, other) > max_overlap for other in kept):
            kept.append(row)
    return np.array(kept[:max_boxes]).reshape(-1, 6)
