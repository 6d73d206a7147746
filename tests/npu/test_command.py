import json
from pathlib import Path
from unittest.mock import ANY

import numpy as np
import pytest
from support.npu_models import EDGE, IntegerNet, bottleneck

import weebill
from weebill.backends.npu import hardware
from weebill.backends.npu.machine import execution
from weebill.cli.main import main
from weebill.formats import text
from weebill.ir.graph import dims
from weebill.ir.graph.evaluate import Evaluator

MODEL = "my net.wbt"


@pytest.fixture
def network(cli):
    graph, feed = bottleneck(6)
    text.write(graph, MODEL)
    np.save("x.npy", *feed.values())
    return graph, feed


def test_it_writes_the_outputs_the_stream_and_the_reports(cli, network):
    graph, feed = network
    report = cli.json(
        "npu", MODEL, "--hardware", "micro", "--input", "x.npy", "-o", "a b", "--dump", "--dump-layer", "all"
    )
    (wanted,) = weebill.Session(graph).run(feed).values()
    np.testing.assert_array_equal(np.load("a b/0.npy"), wanted, strict=True)
    assert 0 < report["floor_cycles"] < report["cycles"] and report["energy_uj"] > 0

    results = {}
    Evaluator(graph).run(feed, lambda node, arrays: results.update({node.output.name: arrays[0]}))
    for index, layer in enumerate(report["layers"][:4]):
        np.testing.assert_array_equal(np.load(f"a b/layer{index}.npy"), results[layer["sources"][-1]], strict=True)

    events = json.loads(Path("a b/timeline.json").read_text())["traceEvents"]
    assert sum(event["ph"] == "X" for event in events) == report["instructions"] - report["waits"]
    assert f"{report['cycles']:,}" in Path("a b/report.html").read_text()
    assert hardware.load("a b/hardware.toml") == hardware.load("micro")
    assert all(kind in Path("a b/tiles.txt").read_text() for kind in ("matrix product", "reduction", "transfer"))
    assert "after p0" in Path("a b/schedule.txt").read_text()
    assert cli.json("npu", "a b/graph.wbt", "--hardware", "a b/hardware.toml")["cycles"] == report["cycles"]


def test_a_stream_runs_again_as_bytes_or_as_edited_text(cli, network):
    report = cli.json("npu", MODEL, "--input", "x.npy", "-o", "a")
    lines = Path("a/stream.wbs").read_text().splitlines()
    Path("a/UPPER.WBS").write_text("\ufeff# mine\r\n" + "\r\n".join([lines[0], *map(str.upper, lines[1:])]))
    for name in ("a/stream.wbn", "a/UPPER.WBS"):
        assert cli.json("npu", name, "--input", "x.npy", "-o", "b") == report | {"written": ANY}
        assert all(Path("a", file).read_bytes() == Path("b", file).read_bytes() for file in ("0.npy", "stream.wbn"))
    assert cli.json("npu", "a/stream.wbn", "--set", "dram.latency=900")["cycles"] > report["cycles"]
    assert "compiled already" in cli.error("npu", "a/stream.wbn", "--sweep")

    Path("a/stream.wbs").write_text("\n".join(["# mine", *lines]))
    cli.text("npu", "a/stream.wbs", "-o", "a")
    assert Path("a/stream.wbs").read_text().startswith("# mine")
    Path("b/stream.wbs").write_text("resources ../a/stream.wbn")
    assert "in its own folder" in cli.error("npu", "b/stream.wbs")

    lines.remove(next(line for line in lines if line.startswith("wait")))
    Path("a/stream.wbs").write_text("\n".join(lines))
    assert "missing wait" in cli.error("npu", "a/stream.wbs", "-o", "c")
    Path("a/stream.wbs").write_text("\n".join(lines[1:]))
    assert "must start with" in cli.error("npu", "a/stream.wbs")
    Path("a/stream.wbn").write_bytes(Path("a/stream.wbn").read_bytes()[:-1])
    assert "damaged" in cli.error("npu", "a/stream.wbn", "-o", "c")
    assert not Path("c").exists()


def test_replay_stops_after_an_instruction(cli, network):
    cli.text("npu", MODEL, "--input", "x.npy", "-o", "a")
    lines = Path("a/stream.wbs").read_text().splitlines()
    product, wait = (next(line for line in lines if line.startswith(word)).split()[-1] for word in ("matmul", "wait"))
    for index in (0, product):
        assert "Stopped" in cli.text("npu", "a/stream.wbn", "--input", "x.npy", "--stop-after", index, "-o", index)
    assert not np.load("0/acc.npy").any() and np.load(f"{product}/acc.npy").any()
    assert np.load("x.npy").tobytes() in np.load("0/dram.npy").tobytes() and not Path("0/0.npy").exists()
    assert "is a wait" in cli.error("npu", MODEL, "--stop-after", wait, "-o", "b")


def test_a_recorded_trace_departs_at_its_first_difference(cli, network):
    run = "npu", MODEL, "--input", "x.npy"
    cli.text(*run, "-o", "a")
    assert "agrees" in cli.text(*run, "--trace", "a/trace.csv")
    header, *rows = (line.split(",") for line in Path("a/trace.csv").read_text().splitlines())

    def departure(*table):
        Path("rtl.csv").write_text("\r\n".join(",".join(map(str, row)) for row in table))
        return cli.error(*run, "--trace", "rtl.csv")

    index, start, done, _ = rows[9]
    late = [[row[0], row[1], int(row[2]) + 5 * (int(row[2]) >= int(done)), row[3]] for row in rows]
    assert f"instruction {index}, cycle {done}: done is {int(done) + 5} in the trace" in departure(header, *late[::-1])
    wrong = [[row[3] if row[0] != index else "0x1", row[0]] for row in rows]
    assert f"instruction {index}, cycle {done}: checksum is 0x00000001" in departure(
        ["Checksum ", "INSTRUCTION"], *wrong
    )
    assert f"instruction {index}, cycle {start}: the trace does not have it" in departure(header, *rows[:9])
    assert "instruction 9999, cycle 3" in departure(header, *rows, [9999, 3, "", ""])
    assert "line 1: the header" in departure(*rows)
    assert "line 3: instruction 0 comes twice" in departure(header, rows[0], rows[0])
    assert "line 2: expected a whole number" in departure(["instruction;done"], ["0\tsoon"])
    assert "nothing to compare" in departure(header, *([row[0], "", "", ""] for row in rows))
    assert "line 2: expected 4 cells" in departure(header, [1, 2])


def test_compare_takes_the_npu_as_a_side(cli, network, monkeypatch):
    assert "the NPU edge" in cli.text("compare", MODEL, "--on", "npu", "--against", "plain")
    compare = ["compare", MODEL, "--hardware", "micro", "--against", "plain", "--json"]
    assert json.loads(cli.text(*compare))["first_difference"] is None
    monkeypatch.setattr(execution, "multiply", lambda work, memory: memory[work.sums].fill(0))
    assert main(compare) == 1


def test_sweeps(cli, network):
    points = cli.json("npu", MODEL, "--hardware", "micro", "--sweep", "-o", "a")["sweep"]
    by_bandwidth = [point["cycles"] for point in points if "dram.gb_per_s" in point["settings"]]
    assert len(points) == 15 and by_bandwidth == sorted(set(by_bandwidth), reverse=True)
    assert "Cycles against sram.kib" in Path("a/report.html").read_text()
    printed = cli.text("npu", MODEL, "--sweep", "--set", "sram.kib=0,64", "--set", "array.rows=8,16")
    assert "sram.kib=64 array.rows=16" in printed and "sram.kib must be a whole number" in printed


def test_free_sizes_come_from_the_input_and_fallbacks_are_listed(cli):
    s = IntegerNet()
    x = s.data(dims.symbol("n"), dims.symbol("h"), 4, 8, dtype=np.int8)
    text.write(s.done(s.on_cpu(s.convolution(x, 8))), MODEL)
    np.save("x.npy", s.values((2, 5, 4, 8), np.int8))
    assert "--shape" in cli.error("npu", MODEL)
    assert cli.json("npu", MODEL, "--shape", "x0=1,3,4,8")["macs"] == 3 * 4 * 8 * 72
    printed = cli.text("npu", MODEL, "--input", "x.npy", "-o", "a")
    assert "the NPU has no such operation" in printed and "pipelined" in printed
    assert np.load("a/0.npy").shape == (2, 5, 4, 8)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["--hardware", "huge"], "edge, micro or a TOML file"),
        (["--off", "speed"], "double-buffering, residency, fusion"),
        (["--set", "sram.kib"], "a key and a number"),
        (["--set", "sram.kib=1,2"], "needs --sweep"),
        (["--sweep", "--set", "sram.kb=1,2"], "no key sram.kb"),
        (["--dump"], "need -o"),
        (["--dump-layer", "nothing", "-o", "a"], "no layer is called 'nothing'"),
        (["--trace", "none.csv"], "cannot read none.csv"),
    ],
)
def test_bad_options(cli, network, arguments, message):
    assert message in cli.error("npu", MODEL, *arguments)


@pytest.mark.parametrize(
    ("description", "message"),
    [
        ("[sram]\nkib = 0", "sram.kib must be a whole number from 1 to"),
        ("[array]\nrows = 1.5", "array.rows must be a whole number"),
        ("[array]\nrows = true", "array.rows must be a whole number"),
        ("[dram]\ngb_per_s = nan", "dram.gb_per_s must be a number"),
        ("[dram]\nbandwidth = 3", "there is no key dram.bandwidth"),
        ("[dma]\nalignment = 48", "dma.alignment must be a power of two"),
        ("[dma]\nburst = 32", "dma.burst must be a multiple of dma.alignment"),
        ("[sram]\nkib = 1\nbanks = 64", "sram.kib = 1 is less than"),
        ("accumulators.kib = 1\narray.columns = 512", "accumulators.kib = 1 cannot"),
        ("[sram", "not valid TOML"),
        ("#" * 70_000, "at most"),
    ],
    ids=lambda text: text[:20],
)
def test_an_impossible_description_names_its_key(cli, description, message):
    Path("chip.toml").write_text(f'base = "edge"\n{description}')
    assert message in cli.error("npu", MODEL, "--hardware", "chip.toml")


def test_a_description_is_whole_or_has_a_base(cli):
    Path("chip.toml").write_text('\ufeffbase = "Edge"\r\n[sram]\r\nkib = 64\r\n')
    assert hardware.load("chip.toml") == EDGE.changed({"sram.kib": 64})
    Path("chip.toml").write_text(hardware.preset_text("edge").replace("rows = 128", ""))
    assert "chip.toml: array.rows is missing" in cli.error("npu", MODEL, "--hardware", "chip.toml")
    Path("chip.toml").write_text('base = "big"')
    assert "base must be edge or micro" in cli.error("npu", MODEL, "--hardware", "chip.toml")
