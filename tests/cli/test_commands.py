"""demo, compile, bench and inspect, and what all commands share."""

import os
import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import onnx
import pytest
from support.onnx_models import Input, parse, weights

import weebill
from weebill import demo
from weebill.cli.main import main

CONVOLUTION = "[conv] c = Conv(x, w) [relu] y = Relu(c)", {"x": ("n", 4, "h", "w")}, {"w": weights(8, 4, 3, 3)}


def test_demo(cli, monkeypatch):
    monkeypatch.delenv("WEEBILL_ISA", raising=False)
    report = cli.json("demo")
    assert report["images"] == 500 and report["accuracy"] > 0.88 and report["plain_accuracy"] > 0.88
    assert report["file_bytes"] == len(bytes(weebill.compile(demo.MODEL)))
    assert "WEEBILL_ISA" not in os.environ
    assert f"{report['accuracy']:.1%}" in cli.text("demo")


def test_the_module_fails_with_one_line(tmp_path):
    result = subprocess.run(
        [sys.executable, "-m", "weebill", "run", tmp_path / "no.wb"], capture_output=True, text=True
    )
    assert (result.returncode, result.stdout, result.stderr.count("\n")) == (1, "", 1)
    assert result.stderr.startswith("error: ") and "no.wb" in result.stderr


def test_a_bug_is_no_traceback(monkeypatch, capsys):
    monkeypatch.setattr(demo, "run", lambda: 1 / 0)
    assert main(["demo"]) == 1
    assert capsys.readouterr().err.startswith("error: a bug in weebill (ZeroDivisionError")


def test_fp16_halves_the_weights_but_for_layers_that_a_sample_overflows(cli):
    np.save("huge.npy", np.full((1, 1, 28, 28), 1e6, np.float32))
    full, half, guarded = (
        cli.json("compile", demo.MODEL, "-o", "m.wb", *options)["file_bytes"]
        for options in ([], ["--precision", "fp16"], ["--precision", "fp16", "--sample", "huge.npy"])
    )
    assert half < 0.55 * full and guarded == full
    assert "--sample cannot apply" in cli.error("bench", "m.wb", "--sample", "huge.npy")


def test_compile_options(cli, save_model):
    model = save_model("a = Neg(x) b = Mul(a, k) c = Abs(b) y = Exp(c)", {"x": ("n", "w"), "k": (1,)})
    report = cli.json("compile", model, "-o", "m.WB", "--shape", "x=1,w", "--constant", "k=[3]", "--outputs", "b,c")
    assert report["file_bytes"] == Path("m.WB").stat().st_size
    session = weebill.Session("m.WB")
    assert session.inputs["x"].shape == (1, None)
    assert {name: y.tolist() for name, y in session.run({"x": [[2.0]]}).items()} == {"b": [[-6]], "c": [[6]]}

    cli.text("compile", model, "-o", "m.wb", "--inputs", "c", "--target", "rpi4", "--optimize", "memory")
    assert list(weebill.Session("m.wb").inputs) == ["c"]


def test_several_models_and_a_dump(cli, save_model):
    first = save_model("y = Neg(x)", {"x": (1,)}, name="minus.onnx")
    second = save_model("y = Add(x, x)", {"x": (1,)})
    cli.text("compile", first, f"twice={second}", "-o", "m.wb", "--dump", "passes")
    np.save("x.npy", [3.0])
    for network, expected in ("minus", -3), ("twice", 6):
        assert cli.json("run", "m.wb", "x.npy", "--network", network)["outputs"][0]["mean"] == expected
        assert len(list(Path("passes", network).glob("*.wbt"))) > 1
    assert "two models are named" in cli.error("compile", first, first, "-o", "m.wb")
    assert "share only" in cli.error("compile", first, f"b={second}", "-o", "m.wb", "--outputs", "y")
    assert "holds one model" in cli.error("compile", first, f"b={second}", "-o", "m.wbt")


def test_an_unknown_operator_is_mended_in_text(cli, save_model):
    model = save_model("[odd] a = local.Odd(x) y = Neg(x)", {"x": (2,)}, outputs=("a", "y"))
    assert "odd" in cli.error("compile", model, "-o", "m.wb") and not Path("m.wb").exists()
    assert [row["node"] for row in cli.json("compile", model, "-o", "m.wbt")["unknown_operators"]] == ["odd"]
    cli.text("compile", "m.wbt", "-o", "m.wb", "--outputs", "y")
    assert weebill.Session("m.wb").run({"x": [1.0, 2.0]})["y"].tolist() == [-1, -2]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("", "Missing option"),
        ("-o m.bin", "must be a .wb or a .wbt"),
        ("-o missing/m.wb", "cannot write"),
        ("-o m.wb --shape 1,4,8,8", "needs the input's name"),
        ("-o m.wb --shape x=1,4,-1,8", "not '-1'"),
        ("-o m.wb --shape z=1,4,8,8", "'z'"),
        ("-o m.wb --shape x=1 --shape x=2", "the same rank"),
        ("-o m.wb --constant x=three", "expected a number"),
        ('-o m.wb --constant x="three"', "'x'"),
        ("-o m.wb --target toaster", "no target named"),
        ("-o m.wbt --target rpi4", "applies to a .wb file"),
        ("-o m.wb --fast", "No such option"),
    ],
)
def test_bad_compile_options(cli, save_model, arguments, message):
    assert message in cli.error("compile", save_model(*CONVOLUTION), *arguments.split())
    assert not list(Path().glob("m.*"))


def test_bench_ranks_the_layers_and_totals_them(cli, save_model):
    body = "a = Softmax(x)\n b = Conv(a, w)\n y = Softmax(b)"
    model = save_model(body, {"x": (1, 64, 16, 16)}, {"w": np.ones((64, 64, 7, 7), np.float32)})
    report = cli.json("bench", model, "--layers", "--repeat", 3, "--html", "b.html")
    layers, totals = report["layers"], report["by_operation"]
    seconds = [layer["seconds"] for layer in layers]
    assert [seconds[index] for index in report["slowest"]] == sorted(seconds, reverse=True)
    assert [total["seconds"] for total in totals] == sorted((total["seconds"] for total in totals), reverse=True)
    for total in totals:
        own = [layer["seconds"] for layer in layers if layer["operation"] == total["operation"]]
        assert (total["count"], total["seconds"]) == (len(own), pytest.approx(sum(own)))
    assert sum(total["count"] for total in totals) == len(layers) > len(totals)
    assert "Time by kind of operation" in Path("b.html").read_text()

    def rows(flag):
        text = cli.text("bench", model, flag, "--repeat", 3)
        assert "Time by kind of operation" in text
        return [re.match(r" *(\d+) .*? (\d+\.\d{3}) ", row).groups() for row in text.splitlines()[1 : 1 + len(layers)]]

    times = [float(ms) for _, ms in rows("--layers")]
    assert times == sorted(times, reverse=True)
    assert [int(index) for index, _ in rows("--in-order")] == list(range(len(layers)))


def test_bench(cli, save_model):
    model = save_model(*CONVOLUTION)
    assert "--shape x=1,4,64,64" in cli.error("bench", model)
    cli.text("compile", model, "-o", "m.wb")
    report = cli.json("bench", "m.wb", "--shape", "x=n,4,10,12", "--repeat", 7, "--layers", "--threads", 2)
    assert (report["runs"], report["threads"], report["inputs"]) == (7, 2, {"x": [1, 4, 10, 12]})
    assert 0 < report["min_ms"] <= report["p10_ms"] <= report["median_ms"] <= report["p90_ms"]
    (conv,) = (layer for layer in report["layers"] if layer["operation"] == "conv")
    assert conv["seconds"] > 0 and conv["multiply_adds"] == 8 * 10 * 8 * 4 * 9 and "relu" in conv["sources"]

    np.save("x.npy", np.zeros((2, 4, 5, 5)))
    assert "x [2, 4, 5, 5]" in cli.text("bench", "m.wb", "x.npy", "--seconds", 0, "--layers")
    assert "must have shape" in cli.error("bench", "m.wb", "--shape", "x=1,5,8,8")
    assert "compiled already" in cli.error("bench", "m.wb", "--outputs", "c")


def test_inspect_source_and_compiled(cli, save_model):
    model = save_model(*CONVOLUTION)
    free = cli.json("inspect", model)
    assert (free["inputs"][0]["shape"], free["arena_bytes"], free["quantized"]) == (["n", 4, "h", "w"], None, False)
    assert free["operators"]["Conv"] == 1
    assert "float32 [N/16][K][16]" in [row["layout"] for row in free["operations"]]
    assert "--shape" in cli.text("inspect", model)

    cli.text("compile", model, "-o", "m.wb")
    sized = cli.json("inspect", "m.wb", "--shape", "x=1,4,10,12")
    assert sized["file_bytes"] == free["file_bytes"] == Path("m.wb").stat().st_size
    assert sized["arena_bytes"] >= 8 * 8 * 10 * 4
    assert any("gemm" in row["kernel"] for row in sized["operations"])


@pytest.mark.parametrize("optimize", ["speed", "memory"])
def test_inspect_describes_the_file_that_compile_writes(cli, optimize):
    cli.text("compile", demo.MODEL, "-o", "m.wb", "--optimize", optimize)
    source, compiled = cli.json("inspect", demo.MODEL, "--optimize", optimize), cli.json("inspect", "m.wb")
    assert (source["file_bytes"], source["arena_bytes"]) == (compiled["file_bytes"], compiled["arena_bytes"])


@pytest.mark.parametrize(
    ("middle", "places"),
    [
        ("[move] m = Transpose(d)", []),
        ("[curve] m = Tanh(d)", []),
        ("[product] p = ReduceProd(d) [shift] m = Sub(d, p)", [["product", "shift"]]),
    ],
)
def test_inspect_lists_fallbacks_to_float(cli, save_model, middle, places):
    body = f"""q = QuantizeLinear(x, s, z) d = DequantizeLinear(q, s, z) {middle}
        r = QuantizeLinear(m, s, z) y = DequantizeLinear(r, s, z)"""
    model = save_model(body, {"x": Input((4, 8))}, {"s": np.float32(0.1), "z": np.int8(1)})
    report = cli.json("inspect", model)
    assert report["quantized"] and [place["sources"] for place in report["float_fallbacks"]] == places
    assert f"fall back to float: {len(places) or 'none'}" in cli.text("inspect", model)


def test_names_stay_text(cli):
    name = "[bold]:smile:[/x]\x1b[31m" + "long" * 50
    model = parse("y = Neg(x)", {"x": (2,)})
    model.graph.node[0].name = name
    onnx.save(model, "m.onnx")
    for text in cli.text("inspect", "m.onnx"), cli.text("bench", "m.onnx", "--layers", "--repeat", 1):
        assert name.replace("\x1b", "\\x1b") in text and "\x1b" not in text
    assert "[/x]" in cli.error("inspect", "[/x].onnx")
