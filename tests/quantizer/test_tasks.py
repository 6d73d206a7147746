"""The task is recognized, and its estimate from a few samples is what many samples show."""

from dataclasses import replace

import numpy as np
import pytest
from support import vision_models
from support.graph_models import Net
from support.quantizer_models import images, network, noise

import weebill
from weebill.formats.layers import standardized
from weebill.formats.terms import Term
from weebill.ir import ops
from weebill.passes.pipeline import tidy
from weebill.quantizer.accuracy import Comparison
from weebill.quantizer.running import Runner
from weebill.quantizer.tasks.boxes import Boxes
from weebill.quantizer.tasks.decisions import Classes, Masks, Scores, Text
from weebill.quantizer.tasks.recognition import Recognizer
from weebill.vision.heads import Head, Prototypes


def image_model(end):
    net = Net()
    x = net.map("max", net.conv(net.transpose(net.data(1, 3, 12, 12), (0, 2, 3, 1)), 8), 0)
    return net.done(end(net, x))


def dense(net, x, outputs, gain=1, bias=0):
    weights = net.rng.normal(size=(outputs, x.shape[-1])) / x.shape[-1] ** 0.5
    weights -= weights.mean(1, keepdims=True)
    return net.add(ops.Conv(), x, *(net.constant(a, np.float32) for a in (gain * weights, np.zeros(outputs) + bias)))


def flat(net, x, outputs, gain=1, bias=0):
    return dense(net, net.reshape(net.map("sub", x, 0.5), (1, -1)), outputs, gain, bias)


def steps(net, x, blank):
    return net.add(
        ops.Softmax(2), dense(net, net.reshape(x, (1, 12, 96)), 30, 3, np.eye(30)[0] * blank - np.eye(30)[-1] * 9)
    )


def best_rows(net, x):
    return net.add_many(ops.TopK(1, 5), flat(net, x, 40))[0]


ENDS = {
    "softmax": (lambda net, x: net.add(ops.Softmax(1), flat(net, x, 10)), ["classes"]),
    "logits": (lambda net, x: flat(net, x, 10, 8), ["classes", "signal"]),
    "yes or no": (lambda net, x: net.map("sigmoid", flat(net, x, 1)), ["classes"]),
    "landmarks": (lambda net, x: flat(net, x, 10, 2, np.arange(10) * 9), ["signal"]),
    "projection": (lambda net, x: flat(net, x, 64, 0.3), ["embedding"]),
    "normalized": (lambda net, x: (standardized(Term(net, flat(net, x, 64)), [-1], 1e-5) * 4).value, ["embedding"]),
    "mask": (lambda net, x: net.map("sigmoid", net.conv(x, 1)), ["masks"]),
    "class map": (lambda net, x: net.transpose(dense(net, x, 5, 8), (0, 3, 1, 2)), ["masks", "signal"]),
    "argmax": (lambda net, x: net.reduce("argmax", net.conv(x, 5), [3]), ["masks"]),
    "picture": (lambda net, x: dense(net, x, 3, 8), ["signal"]),
    "ctc": (lambda net, x: steps(net, x, 6), ["text"]),
    "tokens": (lambda net, x: steps(net, x, -9), ["classes", "signal"]),
    "joined": (lambda net, x: net.concat([flat(net, x, 40), flat(net, x, 40, 0.1)], 1), ["signal"]),
    "chosen rows": (best_rows, ["embedding"]),
}


def recognized(source, data, postprocess=None):
    recognizer = Recognizer(source, postprocess, None)
    graph = recognizer.exposed(tidy(source))
    answers = list(Runner(graph)({graph.inputs[0].name: x[None]} for x in data))
    assert list(recognizer.restored(graph).outputs) == list(source.outputs)
    return [task.name for task in recognizer.tasks(graph, answers, has_coarse_outputs=False)]


@pytest.mark.parametrize("name", ENDS)
def test_the_model_tells_its_task(name):
    end, tasks = ENDS[name]
    assert recognized(image_model(end), images(16)) == tasks


@pytest.mark.parametrize(
    ("name", "postprocess", "task"),
    [("landmarks", "imagenet", "classes"), ("picture", "segmentation", "masks"), ("tokens", "ctc", "text")],
)
def test_postprocessing_overrules_a_guess(name, postprocess, task):
    assert recognized(image_model(ENDS[name][0]), images(16), postprocess) == [task]


def test_metadata_tells_a_classifier():
    source = replace(image_model(ENDS["landmarks"][0]), metadata={"task": "classify"})
    assert recognized(source, images(4)) == ["classes"]


@pytest.mark.parametrize("build", [vision_models.yolov8, vision_models.yolov5])
def test_a_yolo_is_judged_by_its_boxes(build):
    report = weebill.quantize(build(), noise(16, 3, *vision_models.CANVAS)).report
    assert report.task.name == "boxes" and report.task.budget < report.task.expected < 1


@pytest.mark.parametrize("target", [None, "npu"])
def test_an_argmax_is_judged_by_its_scores_and_stays_the_only_output(target):
    source = image_model(ENDS["argmax"][0])
    graph = weebill.quantize(source, images(), target=target, max_loss=0.2)
    assert list(graph.outputs) == [graph.report.task.output] == [y.name for y in graph.report.outputs] == ["y0"]
    assert 0.8 < graph.report.task.expected < 1


def compared(expected, found):
    return Comparison(network(lambda net, x: x), ([x] for x in expected), ([x] for x in found))


def smooth_logits(rng, count, classes):
    """Each class has a region of every picture."""
    phases = np.linspace(0, 1, 2000)[:, None] + np.arange(classes) / classes + rng.random((count, 1, 1, 1))
    return rng.uniform(4, 8, (count, 1, 1, 1)) * np.sin(2 * np.pi * phases)


@pytest.mark.parametrize(
    ("task", "logits", "count"),
    [
        (Classes(0, Scores(1, False, 0)), lambda rng, count: rng.normal(0, 3, (count, 1, 100)), 4000),
        (Masks(0, Scores(None, False, 0)), lambda rng, count: smooth_logits(rng, count, 1), 200),
        (Masks(0, Scores(2, False, 0)), lambda rng, count: smooth_logits(rng, count, 4), 200),
        (Text(0, Scores(1, False, 0), 0), lambda rng, count: rng.normal(0, 5, (count, 30, 20)), 400),
    ],
)
def test_twelve_samples_predict_what_many_show(task, logits, count):
    rng = np.random.default_rng(0)
    exact = logits(rng, count)
    noisy = exact + rng.normal(0, 0.1, exact.shape)
    for array in exact[:100]:
        task.observe([array])
    expected = task.expected_loss(compared(exact[:12], noisy[:12]))
    assert 0.6 < expected / task.measured_loss(compared(exact, noisy)) < 1.5


def test_masks_have_a_loss_where_the_samples_show_nothing():
    task, exact = Masks(0, Scores(None, True, 1e-35)), np.full((4, 1, 30, 30), 1e-9)
    task.observe([exact[0]])
    comparison = compared(exact, exact * np.e)
    assert task.expected_loss(comparison) == pytest.approx(0.05, 0.01) and np.isnan(task.measured_loss(comparison))


ROWS = np.float32([[10, 10, 30, 30, 0.9, 1], [50, 50, 90, 90, 0.6, 2], *[[0, 0, 5, 5, 0.01, 0]] * 4])
RANKED = Head("y", "detect", extras=0, anchors_first=True, is_ranked=True, has_corners=True, needs_suppression=False)


def box_losses(head, wanted, got, prototypes=()):
    task = Boxes(0, head, 1 if prototypes else None)
    comparison = Comparison(network(lambda net, x: x), [[wanted[None], *prototypes]], [[got[None], *prototypes]])
    return task.expected_loss(comparison), task.measured_loss(comparison)


def test_ranked_rows_are_matched_whatever_their_order():
    assert box_losses(RANKED, ROWS, ROWS[::-1]) == pytest.approx((0, 0))
    shifted = ROWS + np.float32([2, 0, 2, 0, 0, 0])
    assert box_losses(RANKED, ROWS, shifted)[1] == pytest.approx(1 - (18 / 22 + 38 / 42) / 2)
    other_class = ROWS + np.eye(6)[1, :, None] * np.eye(6)[5]
    for got in (other_class, np.delete(ROWS, 1, 0)):
        expected, measured = box_losses(RANKED, ROWS, got)
        assert measured == pytest.approx(0.5) and expected > 0.5
    assert box_losses(RANKED, ROWS, ROWS[:0])[1] == 1 and box_losses(RANKED, ROWS[:0], ROWS)[0] == 0


@pytest.mark.parametrize(
    ("parts", "prototypes"),
    [
        ({"extras": 1}, ()),
        ({"extras": 4, "keypoints": (2, 2)}, ()),
        ({"extras": 4, "prototypes": Prototypes("p", True, 4)}, (noise(1, 4, 8, 8),)),
    ],
)
def test_angles_keypoints_and_masks_count(parts, prototypes):
    head = replace(RANKED, **parts)
    wanted, got = (np.pad(ROWS, [(0, 0), (0, head.extras)], constant_values=value) for value in (1, 1.5))
    assert box_losses(head, wanted, wanted, prototypes) == pytest.approx((0, 0))
    assert all(0.01 < loss < 0.6 for loss in box_losses(head, wanted, got, prototypes))


def test_an_output_is_judged_itself_if_every_layer_follows_its_choice():
    net = Net()
    graph = net.done(dense(net, net.add_many(ops.TopK(1, 32), net.data(1, 64))[0], 20))
    samples = np.random.default_rng(0).normal(size=(32, 64)).astype(np.float32)
    assert weebill.quantize(graph, samples).report.task.name in ("signal", "embedding")


@pytest.mark.parametrize("name", ["softmax", "logits", "projection", "mask", "joined"])
def test_float16_hides_no_task(name):
    end, tasks = ENDS[name]
    assert recognized(image_model(lambda net, x: net.cast(end(net, x), np.float16)), images(16)) == tasks


def test_a_task_of_images_in_the_metadata_of_another_model():
    net = Net()
    source = replace(net.done(dense(net, net.data(1, 16), 8)), metadata={"task": "semantic"})
    assert recognized(source, noise(16, 16, 1)[..., 0]) == ["masks"]


@pytest.mark.parametrize(("threshold", "task"), [(0.1, "boxes"), (1, "signal")])
def test_a_yolo_whose_nms_finds_nothing_is_judged_by_its_last_layers(threshold, task):
    net = Net()
    x = net.reshape(net.conv(net.transpose(net.data(1, 3, 12, 12), (0, 2, 3, 1)), 5), (1, 144, 5))
    corners, scores = net.slice(x, 2, 0, 4), net.map("sigmoid", net.slice(x, 2, 4, 1))
    rows, count = net.add_many(ops.NonMaxSuppression(8, 0.5, threshold), corners, net.reshape(scores, (1, 1, 144)))
    table = net.add(ops.Gather(1), net.concat([corners, scores, net.map("mul", scores, 0)], 2), net.select(rows, 1, 2))
    is_found = net.cast(net.map("less", np.arange(8).reshape(8, 1), count), np.float32)
    source = replace(net.done(net.map("mul", table, is_found)), metadata={"task": "detect"})
    *_, last = recognized(source, images(16))
    assert last == task
