"""The budget holds on samples that calibration never saw, at the least cost, or quantizing fails with a way out."""

import itertools
import re
from functools import cache
from pathlib import Path

import numpy as np
import pytest
from PIL import Image
from support.quantizer_models import Named, network, noise, outputs

import weebill
from weebill import Error
from weebill.ir import ops
from weebill.quantizer.min_cut import cheapest_set

SIZES = np.float32([*[1] * 15, 12])  # one wide feature makes the first layer's steps coarse


def features(count, seed=0):
    return np.random.default_rng(seed).normal(size=(count, 16)).astype(np.float32) * SIZES


@cache
def classifier():
    net = Named()
    x = net.data(1, 16)
    x = net.relu(net.conv(x, 32, (), weights=net.constant(net.rng.normal(size=(32, 16)) * (SIZES == 1), np.float32)))
    return net.done(net.add(ops.Softmax(1), net.conv(net.relu(net.conv(x, 32, ())), 10, ())))


def agreement(graph):
    unseen = features(3000, seed=1)
    return np.mean(outputs(graph, unseen).argmax(1) == outputs(classifier(), unseen).argmax(1))


def test_the_default_budget_keeps_the_class_where_plain_int8_does_not():
    plain, graph = (weebill.quantize(classifier(), features(100), max_error=limit) for limit in (np.inf, None))
    assert agreement(plain) < 0.97 < agreement(graph)
    assert (graph.report.task.name, graph.report.task.budget, plain.report.task.budget) == ("classes", 0.97, None)
    assert graph.report.layers[0].precision != "int8" and graph.report.layers[0].budget_share > 1
    assert "the budget is 97.0%" in str(graph.report)


def test_max_loss_moves_the_budget():
    loose, tight = (weebill.quantize(classifier(), features(100), max_loss=loss) for loss in (0.3, 0.01))
    assert {layer.precision for layer in loose.report.layers} == {"int8"}
    assert agreement(tight) > 0.99


@pytest.mark.parametrize("options", [{"target": "cortex-m4"}, {"max_loss": 1e-7}])
def test_a_refusal_names_a_budget_that_is_then_met(options):
    with pytest.raises(Error, match=r"the figure of classes \(same class\) falls to") as refusal:
        weebill.quantize(classifier(), features(100), **options)
    loss = float(re.search(r"--max-loss ([\d.]+)", str(refusal.value))[1])
    assert weebill.quantize(classifier(), features(100), **options | {"max_loss": loss}).report.task.expected > 1 - loss


def test_what_int8_would_slow_stays_in_float():
    def build(net, x):
        x = net.map("softplus", net.conv(x, 128, (1, 1)))
        x = net.map("sin", net.conv(net.map("sin", x), 128, groups=128))
        return net.conv(net.relu(net.conv(x, 128, (1, 1))), 128, (1, 1))

    def precisions(**options):
        report = weebill.quantize(network(build, (1, 3, 16, 16)), noise(16, 3, 16, 16), **options).report
        return [layer.precision for layer in report.layers]

    assert precisions(target="x86_64-linux") == ["float", "float", "int8", "int8"]
    assert precisions(target="x86_64-linux", optimize="memory") == ["int8"] * 4


def test_a_model_that_nothing_speeds_up_is_made_smaller_and_says_so():
    source = network(lambda net, x: net.conv(x, 64, (5, 5), groups=64), (1, 64, 48, 48))
    with pytest.warns(UserWarning, match="makes no layer of this model faster"):
        report = weebill.quantize(source, noise(16, 64, 48, 48), target="x86_64-linux").report
    assert report.layers[0].precision == "int8"


@pytest.mark.parametrize("seed", range(20))
def test_the_cut_is_the_cheapest_of_all_sets(seed):
    rng = np.random.default_rng(seed)
    costs = dict(enumerate(rng.normal(size=7)))
    if_any, if_all = ([(rng.random(), rng.choice(7, 3).tolist()) for _ in range(4)] for _ in range(2))

    def total(chosen):
        shared = sum(cost for cost, items in if_any if chosen & set(items))
        return sum(costs[x] for x in chosen) + shared - sum(saving for saving, items in if_all if chosen >= set(items))

    every = (set(items) for count in range(8) for items in itertools.combinations(costs, count))
    assert total(cheapest_set(costs, if_any, if_all)) == pytest.approx(min(map(total, every)))


PREPROCESS = {"scale": 1 / 255, "mean": 128}


@cache
def photo_classifier():
    net = Named()
    x = net.relu(net.conv(net.transpose(net.data(1, 3, 4, 4), (0, 2, 3, 1)), 8, (1, 1)))
    x = net.reshape(x, (1, -1))
    weights = net.constant(np.outer([1, -1], np.kron([1, -1], net.rng.normal(size=64))), np.float32)
    return net.done(net.add(ops.Softmax(1), net.conv(x, 2, (), weights=weights)))


@pytest.fixture
def labelled(tmp_path):
    """The float model is right on three photos in four."""
    session = weebill.Session(weebill.compile(photo_classifier(), preprocess=PREPROCESS))
    for index, pixels in enumerate(np.random.default_rng(0).integers(0, 256, (40, 4, 4, 3), np.uint8)):
        folder = tmp_path / "set" / str(session.run({"x0": pixels})["y0"].argmax() ^ (index % 4 == 0))
        folder.mkdir(parents=True, exist_ok=True)
        Image.fromarray(pixels).save(folder / f"photo{index}.png")
    return tmp_path / "set"


def test_labels_give_the_figure_of_eval(labelled):
    photos = sorted(labelled.rglob("*.png"))
    for data, options in ((labelled, {}), (photos, {"eval_data": labelled})):
        graph = weebill.quantize(photo_classifier(), data, preprocess=PREPROCESS, **options)
        known = graph.report.labelled
        assert (known.metric, known.samples, known.before, known.max_drop) == ("top-1", 40, 0.75, 0.01)
        assert known.after == weebill.evaluate(graph, labelled, preprocess=PREPROCESS).value >= 0.74
    assert "on 40 labelled samples" in str(graph.report)


def test_a_drop_on_the_labels_is_refused(labelled):
    options = {"preprocess": PREPROCESS, "target": "npu", "weights": "int4", "eval_data": labelled, "max_loss": 0.01}
    dark = np.random.default_rng(0).integers(0, 2, (16, 4, 4, 3), np.uint8)
    with pytest.raises(Error, match=r"in integers alone, top-1 goes from 75.0% to .* --max-loss"):
        weebill.quantize(photo_classifier(), dark, **options)


def test_folders_that_are_no_labels_are_only_data(labelled):
    (labelled / "0").rename(labelled / "day")
    Path(labelled / "1").rename(labelled / "night")
    (labelled / "dusk").mkdir()
    assert weebill.quantize(photo_classifier(), labelled, preprocess=PREPROCESS).report.labelled is None
    with pytest.raises(Error, match="nothing tells which of the model's classes"):
        weebill.quantize(photo_classifier(), labelled, preprocess=PREPROCESS, eval_data=labelled)
    with pytest.raises(Error, match="give --preprocess"):
        weebill.quantize(photo_classifier(), noise(16, 3, 4, 4), eval_data=labelled)


def test_labels_do_not_overrule_a_max_error(labelled):
    with pytest.raises(Error, match=r"in integers alone, output 'y0' errs by .* a larger --max-error"):
        weebill.quantize(
            photo_classifier(), labelled, preprocess=PREPROCESS, target="npu", max_loss=0.5, max_error=1e-6
        )


def test_a_list_of_labels_calibrates_beside_another_set(labelled):
    listing = labelled / "list.txt"
    listing.write_text("".join(f"{x.relative_to(labelled)} {x.parent.name}\n" for x in labelled.glob("0/*.png")))
    report = weebill.quantize(photo_classifier(), listing, preprocess=PREPROCESS, eval_data=labelled).report
    assert report.calibrated + report.held_out == len(list(labelled.glob("0/*.png")))
    assert report.labelled.samples == 40


def test_a_signal_is_refused_with_the_flag_that_set_its_limit():
    with pytest.raises(Error, match="a larger --max-loss"):
        weebill.quantize(network(lambda net, x: net.conv(x, 3)), noise(16, 3, 12, 12), target="npu", max_loss=1e-5)
