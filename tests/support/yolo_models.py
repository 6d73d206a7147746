"""A small YOLO for each task, in each form that exporters give it."""

import numpy as np
from support.graph_models import Net
from support.vision_models import CANVAS

from weebill.ir import ops
from weebill.ir.graph import Quantization
from weebill.ir.ops.dtypes import every_code

ANCHORS, CLASSES, KEYPOINTS, PROTOTYPES, RANKED_ROWS = 96, 3, 17, 8, 40
SIZE = np.array(CANVAS[::-1], np.float32)


def _layer(b, x, channels):
    return b.reshape(b.nchw_conv(x, channels, (8, 8), 8, 0), (1, channels, ANCHORS))


def sigmoid(b, logits):
    return b.map("sigmoid", logits)


def logistic_in_bytes(b, logits):
    entries = (256 / (1 + np.exp(-every_code(np.dtype(np.int8)) / 16)) - 128).clip(-128, 127).astype(np.int8)
    codes = b.add(ops.Table(entries), b.quantize(logits, 1 / 16, 0))
    codes.quantization = Quantization(1 / 256, -128)
    return b.dequantize(codes, 1 / 256, -128)


def clipped(b, logits):
    """Scores that no node shows to be such."""
    return b.clip(b.map("add", b.map("mul", logits, 0.2), 0.5), 0, 1)


def _keypoints(b, x, unit, shape):
    points = b.reshape(_layer(b, x, np.prod(shape)), (1, *shape, ANCHORS))
    places = b.map("mul", b.map("add", b.slice(points, 2, 0, 2), 0.5), unit[:, None])
    confidences = [sigmoid(b, b.slice(points, 2, 2, 1))] if shape[1] == 3 else []
    return b.reshape(b.concat([places, *confidences], 2), (1, -1, ANCHORS))


def _ranked(b, boxes, scores, extras, has_corners):
    """The best rows, each with one score and its class."""
    centres, halves = b.slice(boxes, 1, 0, 2), b.map("mul", b.slice(boxes, 1, 2, 2), 0.5)
    boxes = b.concat([b.map(side, centres, halves) for side in ("sub", "add")], 1) if has_corners else boxes
    best, classes = b.reduce("max", scores, [1]), b.cast(b.reduce("argmax", scores, [1]), np.float32)
    _, rows = b.add_many(ops.TopK(0, RANKED_ROWS), b.reshape(best, (ANCHORS,)))
    parts = [b.add(ops.Gather(1), b.transpose(x, (0, 2, 1)), rows) for x in (boxes, best, classes, *extras)]
    return b.concat(parts, 2)


def yolo(task, form="onnx", scores=sigmoid, keypoints=(KEYPOINTS, 3), metadata=False):
    """`form` is onnx, anchors first, tflite (normalized and channels-last), ncnn (no batch), ranked or detr."""
    b = Net()
    x = b.map("mul", b.map("sub", b.data(1, 3, *CANVAS), 0.5), 4)
    unit = np.float32([1, 1]) if form == "tflite" else SIZE
    boxes = sigmoid(b, _layer(b, x, 4))
    if form != "detr":
        boxes = b.map("mul", boxes, np.r_[unit, 0.7 * unit][:, None])
    by_class, extras, others = scores(b, _layer(b, x, CLASSES)), [], []
    if task == "pose":
        extras = [_keypoints(b, x, unit, keypoints)]
    elif task == "obb":
        extras = [b.map("mul", b.map("sub", sigmoid(b, _layer(b, x, 1)), 0.25), np.pi)]
    elif task == "segment":
        extras, prototypes = [_layer(b, x, PROTOTYPES)], b.nchw_conv(x, PROTOTYPES, (4, 4), 4, 0)
        others = [b.move_axis(prototypes, 1, 3) if form == "tflite" else prototypes]
    if form in ("ranked", "detr"):
        y = _ranked(b, boxes, by_class, extras, task != "obb" and form != "detr")
    else:
        y = b.concat([boxes, by_class, *extras], 1)
    outputs = [b.transpose(y, (0, 2, 1)) if form == "anchors first" else y, *others]
    outputs = [b.select(y, 0, 0) for y in outputs] if form == "ncnn" else outputs
    graph = b.done(*(outputs[::-1] if form == "tflite" else outputs))
    if metadata:
        graph.metadata |= {"task": task, "names": str({index: f"thing {index}" for index in range(CLASSES)})}
        graph.metadata |= {"kpt_shape": str(list(keypoints))} if task == "pose" else {}
    return graph


def segmenter(classes, stride=1, last=lambda b, logits: logits):
    b = Net()
    x = b.map("mul", b.map("sub", b.data(1, 3, *CANVAS), 0.5), 8)
    return b.done(last(b, b.nchw_conv(x, classes, (stride, stride), stride, 0, bias=b.constant([0] * classes, "f4"))))


def recognizer(characters="abc"):
    """It reads 12 steps, and its classes are the blank, the characters and a space."""
    b = Net()
    x = b.map("mul", b.map("sin", b.map("mul", b.data(1, 3, *CANVAS), 99)), 8)
    steps = b.conv(b.move_axis(x, 1, 3), len(characters) + 2, (CANVAS[0], 8), 8, 0)
    graph = b.done(b.add(ops.Softmax(2), b.select(steps, 1, 0)))
    graph.metadata["character"] = "\n".join(characters)
    return graph
