"""Each task, from its files to its figure. The labels are made from the answers of the model itself."""

import numpy as np
import pytest
from PIL import Image
from support import yolo_models
from support.labelled_sets import coco, write
from support.vision_models import photo

import weebill
from weebill.evaluation import judging
from weebill.evaluation.answers import Answer
from weebill.evaluation.run_lengths import encoded

FRAME = photo(96, 144)
SCALE = np.array([144, 96])
BEST = {"preset": "yolo", "max_boxes": 6}

pytestmark = pytest.mark.usefixtures("cli")


def outputs_of(graph, postprocess):
    return weebill.Session(weebill.compile(graph, preprocess="yolo", postprocess=postprocess)).run({"x0": FRAME})


def write_rows(*columns):
    write({"images/a.png": FRAME, "labels/a.txt": "\n".join(" ".join(map(str, row)) for row in np.c_[*columns])})


def test_keypoints():
    graph = yolo_models.yolo("pose", metadata=True)
    rows, points = outputs_of(graph, BEST).values()
    low, high = rows[:, :2] / SCALE, rows[:, 2:4] / SCALE
    for shift, expected in (0, 1), (0.4, 0):
        places = np.concatenate([points[..., :2] / SCALE + shift, np.full((6, 17, 1), 2)], 2)
        write_rows(rows[:, 5], (low + high) / 2, high - low, places.reshape(6, -1))
        report = weebill.evaluate(graph, ".", preprocess="yolo", postprocess=BEST)
        assert (report.task, report.value, report.figures["box mAP50-95"]) == pytest.approx(("keypoints", expected, 1))


def test_rotated_boxes_in_a_region_that_is_chosen_at_each_run():
    graph = yolo_models.yolo("obb", metadata=True)
    found = Answer.of_outputs(outputs_of(graph, BEST)).objects
    write_rows(found.classes, (found.corners / SCALE).reshape(6, 8))
    report = weebill.evaluate(graph, ".", preprocess={"preset": "yolo", "region": "input"}, postprocess=BEST)
    assert (report.task, report.value, report.figures["ProbIoU mAP50-95"]) == pytest.approx(("rotated boxes", 1, 1))


def test_a_threshold_within_the_model_is_noticed_unless_the_rows_are_full():
    graph = yolo_models.yolo("detect", "ranked", metadata=True)
    write_rows([0], [[0.5] * 4])
    with pytest.warns(UserWarning, match="gave no score under"):
        weebill.evaluate(graph, ".", preprocess="yolo", postprocess="yolo")
    assert not weebill.evaluate(graph, ".", preprocess="yolo", postprocess=BEST).notes


def write_masks(rows, masks, zoom):
    labels = [
        {"category_id": int(row[5]), "bbox": (zoom * np.r_[row[:2], row[2:4] - row[:2]]).tolist(), "segmentation": mask}
        for row, mask in zip(rows, (encoded(np.kron(x, np.ones((zoom, zoom)))) for x in masks), strict=True)
    ]
    for label in labels:
        label["segmentation"]["counts"] = label["segmentation"]["counts"].decode()
    contents = coco(*labels, categories={index: f"thing {index}" for index in range(3)})
    contents["images"][0] |= {"width": 144 * zoom, "height": 96 * zoom}
    write({"a.png": FRAME.repeat(zoom, 0).repeat(zoom, 1), "coco.json": contents})


def test_masks_that_overlap_and_a_photo_that_is_too_large_for_them(monkeypatch):
    graph, keywords = yolo_models.yolo("segment", metadata=True), {"preprocess": "yolo", "postprocess": BEST}
    outputs = outputs_of(graph, BEST | {"masks": "each"})
    monkeypatch.setattr(judging, "MAX_MASK_PIXELS", 96 * 144)
    for zoom in 2, 1:
        write_masks(outputs["detections"], outputs["masks"], zoom)
        report = weebill.evaluate(graph, ".", **keywords)
        assert (report.task, report.value, report.figures["box mAP50-95"]) == pytest.approx(("masks", 1, 1))
        assert any("shrunk" in note for note in report.notes) == (zoom == 2)
    with pytest.warns(UserWarning, match="only one mask.*masks=each"):
        report = weebill.evaluate([graph, weebill.compile(graph, **keywords)], ".", **keywords)
    assert report.value < 0.99 and report.difference == 0


def test_a_fixed_region_is_in_the_pixels_of_even_a_large_photo(monkeypatch):
    graph = yolo_models.yolo("segment", metadata=True)
    outputs = outputs_of(graph, BEST | {"masks": "each"})
    monkeypatch.setattr(judging, "MAX_MASK_PIXELS", 48 * 72)
    write_masks(outputs["detections"], outputs["masks"], 1)
    report = weebill.evaluate(graph, ".", preprocess={"preset": "yolo", "region": (0, 0, 144, 96)}, postprocess=BEST)
    assert report.value == pytest.approx(1)


def test_class_maps():
    graph, keywords = yolo_models.segmenter(3), {"preprocess": "yolo", "postprocess": "segmentation"}
    classes = outputs_of(graph, "segmentation")["class_map"].astype(np.uint8)
    classes[:10] = 255
    write({"images/a.png": FRAME, "masks/a.png": classes})
    assert weebill.evaluate(graph, ".", **keywords).figures == {"mIoU": 1, "pixel accuracy": 1}
    write({"images/b.png": b"", "masks/b.png": classes})
    with pytest.warns(UserWarning, match="counts as missed"):
        assert weebill.evaluate(graph, ".", **keywords).figures == {"mIoU": 0.5, "pixel accuracy": 0.5}


def test_a_yuv_frame_loses_an_odd_row_of_its_labels_too():
    graph, keywords = yolo_models.segmenter(3), {"preprocess": {"frame": "nv12"}, "postprocess": "segmentation"}
    for rows in 94, 95:
        write({"images/a.png": FRAME[:rows], "masks/a.png": FRAME[:rows, :, 0] % 3}, str(rows))
    assert weebill.evaluate(graph, "94", **keywords).value == weebill.evaluate(graph, "95", **keywords).value > 0


def test_text():
    graph = yolo_models.recognizer()
    text = "".join(" abc "[int(index)] for index in outputs_of(graph, "ctc")["text"][:, 1]).strip()
    write({"a.png": Image.fromarray(FRAME), "list.txt": f"a.png\t{text}\na.png\t{text}?"})
    report = weebill.evaluate(graph, "list.txt", preprocess="yolo", postprocess="ctc")
    assert text and report.figures == {"CER": 1 / (2 * len(text) + 1), "accuracy": 0.5}
    del graph.metadata["character"]
    with pytest.raises(weebill.Error, match="does not know its characters"):
        weebill.evaluate(graph, "list.txt", preprocess="yolo", postprocess="ctc")
