"""Detection post-processing, against LiteRT."""

import numpy as np
import pytest
from flatbuffers import flexbuffers
from support.running import run
from support.tflite_models import Op, Tensor, assert_same, check, feeds_for, read, run_litert, weights


@pytest.mark.parametrize("threshold", [0.0, 0.97, 2.0])
@pytest.mark.parametrize(("regular", "per_box"), [(False, 1), (False, 2), (True, 1)])
@pytest.mark.parametrize("quantized", [False, True])
def test_post_process(quantized, regular, per_box, threshold, tmp_path):
    settings = dict(
        max_detections=9,
        max_classes_per_detection=per_box,
        detections_per_class=4,
        use_regular_nms=regular,
        nms_score_threshold=threshold,
        nms_iou_threshold=0.4,
        num_classes=3,
        y_scale=10.0,
        x_scale=9.0,
        h_scale=5.0,
        w_scale=4.0,
    )
    if quantized:
        inputs = [Tensor((1, 64, 4), "uint8", 0.02, 128), Tensor((1, 64, 4), "uint8", 1 / 256)]
        anchors = weights((64, 4), "uint8", 1 / 256, span=(50, 255))
    else:
        inputs, anchors = [Tensor((1, 64, 6)), Tensor((1, 64, 4), span=(0, 1))], weights((64, 4), span=(0.2, 1))
    outputs = [Tensor() for _ in range(4)]
    model = Op("TFLite_Detection_PostProcess", [*inputs, anchors], outputs, custom=flexbuffers.Dumps(settings))
    feeds = feeds_for(model)
    (expected,) = run_litert(model, feeds)
    for rows in expected[:3]:  # LiteRT leaves the unused rows unwritten
        rows[:, int(expected[3][0]) * per_box :] = 0
    assert_same(run(read(model, tmp_path), feeds[0]).values(), expected)


@pytest.mark.parametrize("limit", [3, 40])
@pytest.mark.parametrize("with_scores", [False, True])
def test_non_max_suppression(with_scores, limit, tmp_path):
    inputs = [Tensor((30, 4)), Tensor((30,)), np.int32(limit), 0.2, -0.5, *[0.0] * with_scores]
    outputs = [Tensor(dtype="int32"), *[Tensor()] * with_scores, Tensor(dtype="int32")]
    check(Op(f"NON_MAX_SUPPRESSION_V{4 + with_scores}", inputs, outputs), tmp_path)
