"""Which outputs `postprocess="yolo"` takes for a plain detector's, with metadata and without."""

import re

import numpy as np
import pytest
from support.graph_models import Net
from support.vision_models import CANVAS, decoded, photo, run

import weebill
from weebill.cli.options import Compiling
from weebill.ir import ops
from weebill.ir.graph import Quantization
from weebill.ir.ops.dtypes import every_code

ANCHORS = 96


def layer(b, x, channels):
    return b.reshape(b.nchw_conv(x, channels, (8, 8), 8, 0), (1, channels, ANCHORS))


def keypoints(b, x):
    points = b.reshape(layer(b, x, 6), (1, 2, 3, ANCHORS))
    parts = [b.map("mul", b.slice(points, 2, 0, 2), 16), b.map("sigmoid", b.slice(points, 2, 2, 1))]
    return b.reshape(b.concat(parts, 2), (1, 6, ANCHORS))


def angle(b, x):
    return b.map("mul", b.map("sub", b.map("sigmoid", layer(b, x, 1)), 0.25), np.pi)


EXTRAS = {"pose": keypoints, "segment": lambda b, x: layer(b, x, 8), "obb": angle}


def network(extra=None, scores=lambda b, logits: b.map("sigmoid", logits), anchors_first=False):
    b = Net()
    x = b.data(1, 3, *CANVAS)
    boxes = b.map("mul", b.map("sigmoid", layer(b, x, 4)), 60)
    y = b.concat([boxes, scores(b, layer(b, x, 3)), *([extra(b, x)] if extra else [])], 1)
    return b.done(b.transpose(y, (0, 2, 1)) if anchors_first else y)


def logistic_in_bytes(b, logits):
    entries = (256 / (1 + np.exp(-every_code(np.dtype(np.int8)) / 16)) - 128).clip(-128, 127).astype(np.int8)
    codes = b.add(ops.Table(entries), b.quantize(logits, 1 / 16, 0))
    codes.quantization = Quantization(1 / 256, -128)
    return b.dequantize(codes, 1 / 256, -128)


def check_detections(graph, anchors_first=False, **keywords):
    frame = photo(*CANVAS)
    head = run(graph, frame, preprocess="yolo")[0]
    head = head if anchors_first else head.T
    expected = decoded(head[:, :4], head[:, 4:], 0.25, 0.7, 300)
    got = run(graph, frame, preprocess="yolo", **{"postprocess": "yolo"} | keywords)
    assert len(expected)
    np.testing.assert_allclose(got[:, 4:], expected[:, 4:], atol=1e-5, equal_nan=False)


@pytest.mark.parametrize(
    "form", [{}, {"anchors_first": True}, {"scores": logistic_in_bytes}], ids=["float", "anchors first", "bytes"]
)
def test_a_plain_detector_needs_no_metadata(form):
    check_detections(network(**form), "anchors_first" in form)


def test_a_head_that_nothing_tells_is_refused_until_something_does():
    graph = network(scores=lambda b, logits: b.clip(logits, 0, 1))
    with pytest.raises(weebill.Error, match="nothing tells whether that is 3 classes") as refusal:
        weebill.compile(graph, postprocess="yolo")
    way_out = re.search(r"--postprocess (\S+)", str(refusal.value))[1]
    check_detections(graph, **Compiling(postprocess=way_out).keywords())
    check_detections(graph, labels=list("abc"))
    graph.metadata["task"] = "detect"
    check_detections(graph)
