"""`weebill.tune`, on a device whose results are real and whose times are made up."""

import io
import sys
from pathlib import Path

import numpy as np
import pytest

import weebill
from weebill.analysis.tuning import search
from weebill.backends.cpu import reader
from weebill.backends.cpu.choices import Choice
from weebill.cli import output
from weebill.compiler.converting import save_graph
from weebill.execution import devices
from weebill.ir import ops
from weebill.ir.graph import dims
from weebill.ir.ops.builder import Builder
from weebill.program.operations import Convolution


def network(dtype="float32", height=12):
    """Two layers of 4 inputs, too few for the cost model to take Winograd."""
    b, outputs = Builder(), {}
    x = b.input("x", dtype, (1, height, 12, 4))
    for name, channels in ("first", 4), ("second", 8):
        b.source = name
        weights = b.constant(np.random.default_rng(channels).integers(-9, 10, (channels, 3, 3, 4)), dtype)
        bias = b.constant(np.zeros(channels), "float32" if dtype == "float32" else "int32")
        outputs[name] = b.add(ops.Conv((1, 1), (1, 1), ((1, 1), (1, 1))), x, weights, bias)
    return b.finish(outputs)


def choices_of(model):
    layers = [op for op in reader.read_packed(bytes(model)).operations if isinstance(op, Convolution)]
    return {op.output.shape[2]: Choice.of(op) for op in layers}


def winograd_on_4(channels, choice):
    return 0.5 if choice.tiling and channels == 4 else 1


@pytest.fixture
def pretend(monkeypatch):
    def install(cost, whole=None, spoil=lambda sample, choices: None):
        """`cost` gives a layer's seconds from its output channels and its choice."""

        class Fake(devices.LocalDevice):
            def sample(self, file, repeat=1, warmup=0, layers=False, outputs=False):
                sample = super().sample(file, layers=layers, outputs=outputs)
                operations = reader.read_packed(bytes(file)).operations
                times = [
                    cost(op.output.shape[2], Choice.of(op)) if isinstance(op, Convolution) else 0 for op in operations
                ]
                for step, seconds in zip(sample.steps, times, strict=False):
                    step.seconds = seconds
                sample.seconds = sum(times) if layers or not whole else whole(file)
                spoil(sample, choices_of(file))
                return sample

        monkeypatch.setattr(devices, "LocalDevice", Fake)

    return install


def tune(model, *arguments, **keywords):
    return weebill.tune(model, *arguments, threads=1, rounds=4, **keywords)


@pytest.mark.parametrize("dtype", ["float32", "int8"])
def test_each_layer_gets_its_own_winner(pretend, dtype):
    pretend(lambda channels, choice: winograd_on_4(channels, choice) * (0.9 if choice.block == 48 else 1))
    tuned, default = tune(network(dtype)), weebill.compile(network(dtype))
    assert [(bool(choice.tiling), choice.block) for choice in choices_of(tuned).values()] == [(True, 48), (False, 48)]
    report = tuned.report
    assert (report.before_ms, report.after_ms) == pytest.approx((2000, 1350))
    assert [(layer.sources, layer.after_ms) for layer in report.layers] == [(["first"], 450), (["second"], 900)]
    feed = {"x": np.random.default_rng(0).integers(-128, 128, (1, 12, 12, 4)).astype(dtype)}
    for name, expected in weebill.Session(default).run(feed).items():
        assert np.abs(weebill.Session(tuned).run(feed)[name] - expected).max() <= (0 if dtype == "int8" else 0.1)


def test_noise_and_slight_gains_win_nothing(pretend):
    rng = np.random.default_rng(0)
    for cost in lambda _, choice: 0.99 if choice.tiling else 1, lambda *_: rng.uniform(1, 1.5):
        pretend(cost)
        tuned = weebill.tune(network(), threads=1)
        assert bytes(tuned) == bytes(weebill.compile(network())) and not tuned.report.layers


def test_the_whole_decides(pretend):
    pretend(winograd_on_4, whole=lambda file: 1.1 if choices_of(file)[4].tiling else 1)
    tuned = tune(network())
    assert bytes(tuned) == bytes(weebill.compile(network())) and tuned.report.after_ms == tuned.report.before_ms


@pytest.mark.parametrize(("dtype", "error"), [("int8", 1), ("float32", 50), ("float32", np.nan)])
def test_a_winner_that_changes_the_results_is_left_out(pretend, dtype, error):
    def spoil(sample, choices):
        if sample.outputs and choices[8].tiling:
            sample.outputs[1].flat[0] += error

    pretend(lambda _, choice: 0.5 if choice.tiling else 1, spoil=spoil)
    tuned = tune(network(dtype))
    assert [bool(choice.tiling) for choice in choices_of(tuned).values()] == [True, False]
    assert tuned.report.refused == 1


@pytest.mark.parametrize("fuses", [False, True])
def test_fusion_is_judged_by_the_whole(pretend, fuses, monkeypatch):
    monkeypatch.setattr(search.Search, "improve", lambda *_: None)
    b = Builder()
    y = b.input("x", "float32", (1, 128, 32, 4))
    for channels in 96, 8:
        parameters = b.constant(np.ones((channels, 3, 3, y.shape[3]), "f")), b.constant(np.zeros(channels, "f"))
        y = b.map("max", b.add(ops.Conv((1, 1), (1, 1), ((1, 1), (1, 1))), y, *parameters), 0)
    graph = b.finish({"y": y})

    def is_fused(file):
        return bool(reader.read_packed(bytes(file)).fused_layers)

    pretend(lambda *_: 1, whole=lambda file: 1 if is_fused(file) == fuses else 2)
    tuned = tune(graph)
    assert is_fused(tuned) == fuses and bool(tuned.report.fusion) == (is_fused(weebill.compile(graph)) != fuses)
    assert is_fused(tune(weebill.compile(graph))) == fuses


def test_least_memory_stays_least(pretend):
    def grow(sample, choices):
        sample.arena_bytes = 1000 + (not choices[8].joins_rows)

    pretend(lambda _, c: 0.1 if c.tiling or c.block else 1 if c.joins_rows else 0.5, spoil=grow)
    tuned = tune(network(), optimize="memory")
    assert len(bytes(tuned)) <= len(bytes(weebill.compile(network(), optimize="memory")))
    assert [(c.tiling, c.block, c.joins_rows) for c in choices_of(tuned).values()] == [
        (None, 0, False),
        (None, 0, True),
    ]


def test_a_compiled_file_is_tuned_from_its_own_choices(pretend):
    pretend(winograd_on_4)
    once = tune(weebill.compile(network("int8")))
    assert choices_of(once)[4].tiling and bytes(tune(once)) == bytes(once)
    pretend(lambda channels, choice: 0.5 if channels == 8 and choice.block == 24 else 1)
    assert choices_of(tune(once))[4] == choices_of(once)[4] and choices_of(tune(once))[8].block == 24


def test_free_sizes_stay_free(pretend, cli):
    pretend(winograd_on_4)
    graph = network(height=dims.symbol("h"))
    save_graph(graph, Path("m.wbt"))
    assert "--time-shape" in cli.error("tune", "m.wbt", "-o", "m.wb")
    text = cli.text("tune", "m.wbt", "-o", "m.wb", "--time-shape", "x=1,9,12,4", "--rounds", 4)
    assert "x [1, 9, 12, 4]" in text and "1.333 times as fast" in text and "Wrote m.wb" in text
    assert weebill.Session("m.wb").inputs["x"].shape == (1, None, 12, 4)
    assert "only when it runs, so it cannot be rewritten: tune its source" in cli.error("tune", "m.wb", "-o", "n.wb")
    assert "it is an input" in cli.error("tune", "m.wb", "-o", "m.wb")


def test_a_model_with_no_choices(cli, save_model):
    report = cli.json("tune", save_model("y = Neg(x)", {"x": (2,)}), "-o", "m.wb")
    assert report["layers"] == [] and report["written"] == ["m.wb"]


def test_what_cannot_be_tuned(cli, save_model):
    command = "tune", save_model("y = Neg(x)", {"x": (2,)}), "-o", "m.wb"
    assert "an emulator's times say nothing" in cli.error(*command, "--on", "qemu")
    assert "its times say nothing of riscv64-linux" in cli.error(*command, "--target", "riscv64-linux")
    assert "weebill export" in cli.error(*command, "--target", "cortex-m4")
    assert "no target named 'pi'" in cli.error(*command, "--target", "pi")
    assert "there is no file gone.onnx" in cli.error("tune", "gone.onnx", "-o", "m.wb")
    assert "rounds must be" in cli.error(*command, "--rounds", 3)
    assert "must be a .wb file" in cli.error(*command[:-1], "m.onnx")
    assert not Path("m.wb").exists()
    with pytest.raises(weebill.Error, match="--network a"):
        tune({"a": network(), "b": network()})
    with pytest.raises(weebill.Error, match="no keyword 'optimise'"):
        tune(network(), optimise="memory")


def test_a_processor_unlike_the_targets(pretend, monkeypatch):
    pretend(lambda *_: 1)
    monkeypatch.setattr(devices.binding, "instruction_set", lambda: "neon")
    assert bytes(tune(network("int8"))) == bytes(weebill.compile(network("int8"), target="rpi4"))
    with pytest.warns(UserWarning, match="may be slow on rpi5"):
        tune(network(), target="rpi5")


def test_trials_hold_every_rival_once():
    rivals = {"a": [1, 2, 3], "b": [3, 4], "c": [4]}
    assert search.trials_of(rivals) == [{"a": 1, "b": 4, "c": 4}, {"a": 2}, {"a": 3, "b": 3}]


def test_the_progress_bar(monkeypatch):
    terminal = io.StringIO()
    terminal.isatty = lambda: True
    monkeypatch.setattr(sys, "stderr", terminal)
    monkeypatch.setenv("TERM", "xterm")
    with output.progress_bar(interval=0) as progress:
        progress("Opening [red]{m}.onnx", 0.5)
    assert "Opening [red]{m}.onnx" in terminal.getvalue()


@pytest.mark.parametrize("timed", [None, "stream"])
@pytest.mark.parametrize("wins", [False, True])
def test_a_clip_and_its_stream_are_both_kept_and_share_their_weights(pretend, timed, wins):
    pretend(
        winograd_on_4 if wins else lambda channels, choice: 1,
        whole=lambda file: 1 - bool(choices_of(file)[4].tiling) / 2,
    )
    b, sound = Builder(), {"preprocess": {"preset": "waveform", "stride": 96}}
    x = b.reshape(b.input("x", "float32", (576,)), (1, 12, 12, 4))
    weights, bias = b.constant(np.random.default_rng(0).random((4, 3, 3, 4)), "float32"), b.constant([0] * 4, "float32")
    graph = b.finish({"y": b.add(ops.Conv((1, 1), (1, 1), ((1, 1), (1, 1))), x, weights, bias)})
    tuned = tune(graph, network=timed, **sound)
    assert (bytes(tuned) != bytes(weebill.compile(graph, **sound))) == wins == bool(tuned.report.layers)
    clip = np.arange(576, dtype=np.int16)
    assert np.array_equal(
        weebill.Stream(tuned).push(clip)[0].outputs["y"], weebill.Session(tuned).run({"x": clip})["y"]
    )
