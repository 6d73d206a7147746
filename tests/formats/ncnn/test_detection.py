import numpy as np
import pytest
from support.ncnn_models import noise, write
from support.running import run

from weebill.formats.importer import ReadOptions
from weebill.formats.ncnn import read

YOLO = "0=3 1=2 2=0.4 3=0.3"


def test_yolo(check):
    check(f"YoloDetectionOutput {YOLO} 4=1.0,2.0,2.5,1.5", 2 * noise(16, 5, 7), free=[1, 2])


def test_yolov3(check):
    anchors = "4=10.0,14.0,23.0,27.0,37.0,58.0,81.0,82.0 -23305=4,1073741824,1077936128,0,1065353216 6=32.0,16.0"
    check(f"Yolov3DetectionOutput {YOLO} {anchors}", 2 * noise(16, 3, 4), 2 * noise(16, 6, 8), free=[1, 2])


def test_nothing_found(tmp_path):
    path = write(tmp_path, ["Input x 0 1 x 0=2 1=2 2=16", f"YoloDetectionOutput yolo 1 1 x y {YOLO} 4=1.0,2.0,2.5,1.5"])
    assert run(read(path, ReadOptions()), {"x": np.full((16, 2, 2), -9, np.float32)})["y"].shape == (0, 6)


@pytest.mark.parametrize(
    "options",
    [
        "-23301=2,30.0,50.0 9=-233 10=-233 13=0.5",
        "7=0 8=1 9=100 10=80 11=8.0 12=9.0 3=0.3",
        "9=-233 10=-233 13=0.5 14=1 15=1",
    ],
)
def test_caffe_priors(check, options):
    check(f"PriorBox 0=20.0,35.0 2=2.0,3.0 {options}", (2, 5, 7), (3, 64, 90), free=[1, 2])


def test_mxnet_priors(check):
    check("PriorBox 0=0.2,0.3 2=1.0,2.0,0.5 9=-233 10=-233 13=0.5", (2, 5, 7), free=[1, 2])


@pytest.mark.parametrize("limits", ["", "2=6", "3=7"])
def test_detection_output(check, limits):
    count = 40
    corners = noise(count, 2, low=0, high=0.6)
    priors = np.concatenate([corners, corners + 0.4], 1)
    powers = np.exp(3 * noise(count, 4))
    scores = powers / powers.sum(1, keepdims=True)
    with_variances = np.stack([priors.reshape(-1), noise(4 * count, low=0.1, high=0.2)])
    check(f"DetectionOutput 0=4 1=0.4 4=0.2 {limits}", (4 * count,), scores.reshape(-1), with_variances)
    check(f"DetectionOutput 0=-233 1=0.4 4=0.2 {limits}", (4 * count,), scores.T.copy(), priors)
