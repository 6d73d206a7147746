"""Sound files, in the commands."""

import json
import os
import re
import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
import soundfile
from support import firmware
from support.graph_models import Net
from support.sound_models import echo, noise, pitch_classifier, tone

import weebill
from weebill.cli.main import main
from weebill.compiler.converting import save_graph
from weebill.ir import ops
from weebill.ir.graph import dims

PITCHES = {"quiet": 0, "low": 500, "high": 4000}
HEARING = "--preprocess micro_speech --labels words.txt"


@pytest.fixture
def shell(cli, capsys):
    def run(command, status=0):
        assert main(command.split()) == status
        out, err = capsys.readouterr()
        assert "a bug in weebill" not in err
        return SimpleNamespace(out=out, err=err, json=json.loads(out) if out.startswith("{\n") else None)

    return run


@pytest.fixture(autouse=True)
def _files(cli):
    save_graph(pitch_classifier(), Path("m.wbt"))
    Path("words.txt").write_text("\n".join(PITCHES))
    for name, hertz in PITCHES.items():
        Path("clips", name).mkdir(parents=True)
        for index in range(6):
            soundfile.write(f"clips/{name}/{index}.wav", tone(hertz * (1 + index / 20), 1 - index / 50), 16000)
    soundfile.write("long.flac", np.concatenate([tone(500), tone(4000)]), 16000)


@pytest.mark.parametrize(
    ("name", "rate", "channels", "subtype", "tolerance"),
    [
        ("a.wav", 16000, 1, "PCM_16", 0),
        ("a.WAV", 16000, 2, "FLOAT", 0),
        ("a.wav", 8000, 1, "PCM_U8", 400),
        ("a.flac", 44100, 2, "PCM_24", 3),
        ("a.wav", 96000, 6, "PCM_32", 3),
    ],
)
def test_any_rate_depth_and_channel_count(name, rate, channels, subtype, tolerance):
    gains = np.linspace(0.5, 1.5, channels) if channels > 1 else np.ones(1)
    soundfile.write(name, tone(500, 2, rate)[:, None] / 32768 * gains, rate, subtype)
    samples = weebill.read_sound(name)
    assert samples.dtype == np.int16 and np.abs(samples - tone(500, 2)).max() <= tolerance


def test_what_cannot_be_read():
    Path("text.wav").write_text("no sound")
    soundfile.write("empty.wav", np.zeros(0), 16000)
    soundfile.write("slow.wav", np.zeros(9), 1)
    soundfile.write("nan.wav", [np.nan], 16000, "FLOAT")
    Path("cut.flac").write_bytes(Path("long.flac").read_bytes()[:3000])
    causes = {"text.wav": "damaged", "empty.wav": "no samples", "slow.wav": "not 1$", "nan.wav": "NaN"}
    soundfile.write("loud.wav", tone(500).astype(float), 16000, "FLOAT")
    wav, flac = Path("clips/low/0.wav").read_bytes(), Path("long.flac").read_bytes()
    Path("piped.wav").write_bytes(wav[:40] + bytes(4) + wav[44:])
    Path("piped.flac").write_bytes(flac[:22] + bytes(4) + flac[26:])
    causes |= {"loud.wav": "full scale is 1", "piped.wav": "no length", "piped.flac": "no length"}
    for name, cause in (causes | {"cut.flac": "damaged", "none.wav": "no such file", "clips": "regular"}).items():
        with pytest.raises(weebill.Error, match=f"cannot read {name}: .*{cause}"):
            weebill.read_sound(name)
    for arguments in (None,), ("long.flac", 0):
        with pytest.raises(weebill.Error, match=r"expected the path|rate must be"):
            weebill.read_sound(*arguments)


def test_a_wav_file_that_is_cut_short_gets_a_warning(recwarn):
    soundfile.write("whole.wav", np.zeros(1000), 16000)
    wav = Path("whole.wav").read_bytes()
    Path("streamed.wav").write_bytes(wav[:40] + b"\xff\xff\xff\x7f" + wav[44:])
    Path("cut.wav").write_bytes(wav[:-400])
    assert [len(weebill.read_sound(f"{name}.wav")) for name in ("whole", "streamed", "cut")] == [1000, 1000, 800]
    assert [str(own.message) for own in recwarn] == ["cut.wav is cut short: it has 1600 of its 2000 bytes of sound"]


def test_run_on_one_clip(shell):
    assert "heard: low (" in shell(f"run m.wbt clips/low/3.wav {HEARING}").out
    assert "heard: class 2 (" in shell("run m.wbt clips/high/0.wav --preprocess micro_speech -o out").out
    assert np.load("out/0.npy").argmax() == 2
    assert (
        shell(f"run m.wbt clips/high/0.wav {HEARING} --postprocess classes --json").json["classes"][0]["label"]
        == "high"
    )
    assert "--preprocess micro_speech" in shell("run m.wbt long.flac", status=1).err


def test_run_streams_a_long_clip_and_goes_on_after_a_bad_one(shell):
    shell(f"compile m.wbt {HEARING} --postprocess classes -o m.wb")
    lines = [line.split() for line in shell("run m.wb long.flac").out.strip().splitlines()[1:]]
    assert len(lines) == 51 and lines[0][:3] == ["0.990", "s", "low"] and lines[-1][:3] == ["1.990", "s", "high"]
    Path("bad.wav").write_text("no sound")
    np.save("low.npy", tone(500))
    done = shell("run m.wb long.flac bad.wav clips/quiet low.npy --json", status=1)
    rows = [json.loads(line) for line in done.out.splitlines()]
    assert len(rows) == 51 + 6 + 1 and "cannot read bad.wav" in done.err
    assert [row["classes"][0]["label"] for row in rows[50:]] == ["high", *["quiet"] * 6, "low"]
    assert rows[0]["classes"] == rows[-1]["classes"] and rows[0]["time"] == 0.99
    assert shell("run m.wb clips").out.count(".wav:  low (") == 6


def test_a_network_with_tied_state(shell):
    b, batch = Net(), dims.symbol("batch")
    x, before = b.input("x", np.float32, [batch, dims.symbol("n")]), b.input("h", np.float32, [dims.symbol("k"), 1])
    after = b.map("add", before, b.add(ops.Conv(), b.slice(x, 1, 0, 576), b.random(1, 576), b.random(1)))
    save_graph(b.finish({"y": b.map("sigmoid", after), "h_out": after}), Path("vad.wbt"))
    flags = "vad.wbt --preprocess silero_vad --state auto"
    shaped = shell(f"run {flags} long.flac --shape x=1,576 --shape h=1,1").out
    assert shaped == shell(f"run {flags} long.flac").out and shaped.count(" s  ") == 63
    shell(f"quantize {flags} --data clips/low/0.wav --max-error 9 -o vad.wb")
    assert shell("run vad.wb long.flac").out.count(" s  ") == 63
    shell(f"tune {flags} -o tuned.wb")
    assert shell("run tuned.wb long.flac").out == shaped


def test_answers_that_are_no_classes(shell):
    soundfile.write("a.wav", np.arange(-6, 6, dtype=np.int16) * 4096, 16000)
    for shape, line in ((1, 1), "-0.750"), ((1, 4), "[3] (-0.375), [2] (-0.500)"):
        b = Net()
        x = b.input("x", np.float32, [4])
        save_graph(b.finish({"y": b.reshape(b.slice(x, 0, 0, shape[1]), shape)}), Path("raw.wbt"))
        assert line in shell("run raw.wbt a.wav --preprocess waveform").out
    save_graph(echo(1, 2, 40, dtype=np.float32, others=[("n_len", np.int32, [1])]), Path("raw.wbt"))
    assert "y: [1, 2, 40] from 0.000 to " in shell("run raw.wbt a.wav --preprocess micro_speech").out


def test_quantize_eval_compare_bench_and_export(shell):
    firmware.require_tools()
    Path("clips/low/notes.txt").write_text("no sound")
    shell(f"quantize m.wbt --data clips {HEARING} --target cortex-m4 -o int8.wb")
    report = shell(f"eval m.wbt int8.wb --data clips {HEARING} --json").json
    assert [model["value"] for model in report["models"]] == [1, 1]
    here, there = (
        shell(f"run int8.wb clips/low/2.wav --json {where}").json["outputs"]
        for where in ("", "--on qemu --target cortex-m4")
    )
    assert here == there and here[0]["largest"][0]["label"] == "low"
    assert shell("export int8.wb --target cortex-m4 -o out --json").json["float_sources"] == []
    assert "net_push" in Path("out/net.h").read_text()
    shell("export m.wbt --preprocess micro_speech --shape sound=16000 --target generic -o clip")
    assert "NET_INPUT0_ELEMENTS 16000" in (text := Path("clip/net.h").read_text()) and "net_push" not in text
    assert "first 1.01 s" in shell("compare m.wbt --input long.flac --preprocess micro_speech").err
    shell("compare m.wbt int8.wb --input clips/low/0.wav --preprocess micro_speech --tolerance 0.2")
    assert "No difference" in shell("compare int8.wb --input long.flac --on qemu --target cortex-m4").out
    for more in "", "--network stream", "long.flac --network stream":
        assert shell(f"bench int8.wb --repeat 1 --json {more}").json["runs"] == 1


def test_the_wake_word_example(shell):
    firmware.require_tools()
    shell("quantize m.wbt --data clips --preprocess micro_speech --target cortex-m4 -o int8.wb")
    soundfile.write("talk.wav", np.concatenate([tone(500, 1.5), tone(0), tone(4000, 0.25), tone(0, 0.5)]), 16000)
    script = Path(__file__).parents[2] / "examples/wake_word/run.sh"
    path = {"PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"}
    done = subprocess.run([script, "int8.wb", "talk.wav", "2"], capture_output=True, text=True, env=os.environ | path)
    assert done.returncode == 0 and not done.stderr and "floating point  none" in done.stdout
    (time,) = re.findall(r"awake at (\d+) ms", done.stdout)
    assert 2500 < int(time) < 3000


def test_a_labelled_set_with_a_long_clip_and_a_model_with_state():
    soundfile.write("clips/low/long.wav", tone(500, 2), 16000)
    keywords = {"preprocess": "micro_speech", "labels": list(PITCHES)}
    with pytest.warns(UserWarning, match=r"long.wav: it is longer than the 1.01 s"):
        assert weebill.evaluate("m.wbt", "clips", **keywords).models[0].value == pytest.approx(18 / 19)
    b, bands = Net(), np.zeros((3, 2, 40), np.float32)
    bands[1, :, :20] = bands[2, :, 20:] = 0.01
    x, total = b.input("x", np.float32, [1, 2, 40]), b.state("total", np.array([[1, 0, 0]], np.float32))
    step = b.add(
        ops.Conv(), b.reshape(x, (1, 80)), b.constant(bands.reshape(3, 80)), b.constant(np.zeros(3, np.float32))
    )
    total.next = b.map("add", total.current, step)
    graph = b.finish({"y": total.next})
    assert weebill.evaluate(graph, "clips", postprocess="classes", **keywords).models[0].value == 1
    quantized = weebill.quantize(graph, "clips", postprocess="classes", **keywords)
    assert quantized.report.labelled.before == 1


def test_a_wake_word_with_one_score():
    def wake_word(squashes=True):
        """It hears two frames at a time, and has forgotten the word by the clip's end."""
        b, bands = Net(), np.zeros((1, 2, 40), np.float32)
        bands[..., 20:], bands[..., :20] = 0.1, -0.1
        x, last = b.input("x", np.float32, [1, 2, 40]), b.state("last", np.zeros((1, 1), np.float32))
        last.next = b.add(ops.Conv(), b.reshape(x, (1, 80)), b.constant(bands.reshape(1, 80)), b.constant([-5], "f4"))
        return b.finish({"y": b.map("sigmoid", last.next) if squashes else last.next})

    keywords = {"preprocess": "micro_speech", "labels": ["High"]}
    for network in None, "stream":
        (result,) = weebill.evaluate(wake_word(), "clips", network=network, **keywords).models
        assert result.figures == {"top-1": 1}
        assert [(row.label, row.labelled) for row in result.classes] == [("(other)", 12), ("High", 6)]
    with pytest.raises(weebill.Error, match="a single score must be from 0 to 1"):
        weebill.evaluate(wake_word(squashes=False), "clips", **keywords)
    with pytest.raises(weebill.Error, match="no class of clips"):
        weebill.evaluate(wake_word(), "clips", **keywords | {"labels": ["alexa"]})
    stream = weebill.Stream(weebill.compile(wake_word(squashes=False), postprocess="classes", **keywords))
    assert stream.push(tone(0))[0].outputs["classes"][0, 0] == pytest.approx(1 / (1 + np.exp(5)))


def test_calibration_takes_arrays_of_samples():
    clips = np.stack([noise(16000, seed) for seed in range(16)])
    report = weebill.quantize("m.wbt", clips, preprocess="micro_speech", max_error=1).report
    assert report.calibrated + report.held_out == 16
    with pytest.raises(weebill.Error, match="in mono"):
        weebill.quantize("m.wbt", clips[None], preprocess="micro_speech")
    with pytest.raises(weebill.Error, match="is sound: name its front end"):
        weebill.quantize("m.wbt", "clips")
