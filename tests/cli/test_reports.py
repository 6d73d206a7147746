"""compare's command line, and the pages of all commands."""

import json
from dataclasses import replace
from pathlib import Path

import numpy as np
import onnx
import pytest
from PIL import Image
from support import deployment
from support.browser import open_page
from support.fault_models import FEED, flipped, network

from weebill import demo
from weebill.cli.main import app, main
from weebill.support import pages
from weebill.support.pages.charts import Chart

NAME = "<script>missing()</script>"
ARENA, GRAPH = "The arena over time", "The graph after fusion"
COMMANDS = {
    "inspect a.onnx": [ARENA, "Work by layer", GRAPH],
    "bench a.onnx --threads 2 --repeat 1": ["Time by layer", "Roofline", "One run, by thread", ARENA, GRAPH],
    "compare a.onnx b.onnx": ["Error by layer", f"Error by channel, of {NAME}"],
    "quantize a.onnx --data samples.npy -o q.wb": ["Error by layer", "Error by channel, of y"],
}


@pytest.fixture
def models(cli):
    for file, model in ("a.onnx", network()), ("b.onnx", network(w1=flipped)):
        model.graph.node[2].name = NAME
        onnx.save(model, file)
    np.save("x.npy", FEED["x"])


@pytest.mark.parametrize("command", [command.callback.__name__ for command in app.registered_commands])
def test_every_command_has_json_and_an_example(cli, command):
    text = cli.text(command, "--help")
    assert "--json" in text and f"    weebill {command}" in text and command in cli.text()


def test_exit_codes(cli, models, capsys):
    assert cli.json("compare", "a.onnx", "a.onnx", "--input", "x.npy")["first_difference"] is None
    assert "No difference" in cli.text("compare", "a.onnx")
    assert main(["compare", "a.onnx", "b.onnx", "--json"]) == 1
    assert json.loads(capsys.readouterr().out, parse_constant=pytest.fail)["first_difference"] == NAME
    for wrong in "missing.onnx", "a.onnx --fast", "a.onnx --layer nothing", "a.onnx --html no/a.html", "a.onnx --bgr":
        assert main(["compare", *wrong.split()]) == 2
        out, err = capsys.readouterr()
        assert not out and err.startswith("error: ") and "a bug" not in err


def test_a_layer_is_dumped(cli, models, capsys):
    assert main(["compare", "a.onnx", "b.onnx", "--input", "x.npy", "--dump", "out", "--layer", NAME]) == 1
    assert f"First difference: {NAME}" in capsys.readouterr().out
    files = sorted(Path("out").glob("*.npy"))
    assert [file.name for file in files] == [f"003-script_missing_script.{end}.npy" for end in ("expected", "found")]
    for model, file in zip(("a.onnx", "b.onnx"), files, strict=True):
        cli.text("run", model, "x.npy", "--outputs", "c", "-o", ".")
        np.testing.assert_allclose(np.load(file), np.load("0.npy"), atol=1e-5)


def test_a_file_that_takes_photos(cli, models, capsys):
    Image.fromarray(np.random.default_rng(0).integers(0, 256, (20, 30, 3), np.uint8)).save("photo.png")
    cli.text("compile", "b.onnx", "-o", "b.wb", "--preprocess", "yolo")
    assert cli.json("compare", "b.onnx", "b.wb", "--input", "photo.png", "--preprocess", "yolo")["reason"] is None
    assert main(["compare", "a.onnx", "b.wb", "--input", "photo.png", "--preprocess", "yolo"]) == 1
    assert f"First difference: {NAME}" in capsys.readouterr().out
    assert main(["compare", "a.onnx", "b.wb"]) == 2 and "--preprocess" in capsys.readouterr().err


def test_compare_on_a_target(cli, models):
    deployment.emulator(deployment.HOST)
    elsewhere = "--on", "qemu", "--runner", deployment.host_runner()
    report = cli.json("compare", "a.onnx", *elsewhere)
    assert report["subject"] == "a.onnx (weebill on qemu)" and len(report["layers"]) == 19
    cli.text("compile", "a.onnx", "-o", "a.wb")
    assert [layer["node"] for layer in cli.json("compare", "a.wb", *elsewhere)["layers"]] == ["x", "y"]
    assert "cannot go with --on" in cli.error("bench", "a.wb", "--trace", "run.json", *elsewhere)


def test_pages_in_a_browser(cli, models, monkeypatch):
    """All in one, as a browser takes seconds to start."""
    made, save = [], pages.Page.save
    monkeypatch.setattr(pages.Page, "save", lambda page, path: made.append(page))
    np.save("samples.npy", np.random.default_rng(0).normal(size=(8, 3, 12, 10)).astype(np.float32))
    for command in COMMANDS:
        assert main([*command.split(), "--html", "page.html"]) == command.startswith("compare")
    titles = [[section.title for section in page.sections if isinstance(section, Chart)] for page in made]
    assert titles == list(COMMANDS.values())
    save(replace(made[2], sections=[section for page in made for section in page.sections]), "all.html")
    page = open_page("all.html")
    assert page.drawn_charts == sum(map(len, titles)) and page.tags.count("script") == 2
    assert any(text.startswith(f"First difference: {NAME}") for text in page.texts)


def test_the_page_of_the_demo_model_shows_its_numbers(cli):
    report = cli.json("inspect", demo.MODEL, "--html", "page.html")
    assert f"<dd>{report['arena_bytes'] / 1e3:.1f} kB</dd>" in Path("page.html").read_text()
