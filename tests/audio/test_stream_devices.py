"""Streams in the C API, in wb-run and in firmware, against those of Python."""

import ctypes
import json
import subprocess
from pathlib import Path

import numpy as np
import pytest
from support import deployment, firmware
from support.sound_models import Toy, echo, in_pieces, noise, random_options

import weebill
from weebill.audio.front_ends import FRONT_ENDS
from weebill.backends.cpu import writer
from weebill.backends.firmware.export import ExportOptions
from weebill.compiler import programs
from weebill.execution.firmware import FirmwareExecutor
from weebill.execution.reference import NumpyExecutor
from weebill.execution.sounds import ExecutorStream
from weebill.native import binding

Answer = ctypes.CFUNCTYPE(None, ctypes.c_void_p, ctypes.c_void_p, ctypes.c_int64)
FirmwareAnswer = ctypes.CFUNCTYPE(None, ctypes.c_void_p)


@pytest.fixture(autouse=True)
def _toy(monkeypatch, tmp_path):
    monkeypatch.setitem(FRONT_ENDS, "toy", Toy)
    monkeypatch.chdir(tmp_path)


def random_model(seed):
    """The first is the real front end, with a stride that does not divide the frames."""
    if seed == 0:
        return echo(1, 5, 40, dtype=np.int8), {"preset": "micro_speech", "stride": 2}, 5000
    frames, options = random_options(np.random.default_rng(seed))
    return echo(1, frames, 4, has_state=seed % 2), {"preset": "toy", **options}, 200


def pointer_and_count(piece):
    return ctypes.c_void_p(piece.ctypes.data), ctypes.c_size_t(len(piece))


def heard(stream, clip):
    return [(round(time * stream.sample_rate), outputs["y"].tobytes()) for time, outputs in stream.push(clip)]


@pytest.mark.parametrize("seed", range(14))
def test_pieces_in_c(seed):
    graph, options, length = random_model(seed)
    if seed >= 10:  # the last window mirrors a sample from before its block, or a clip that is shorter than its padding
        graph, edges = echo(1, 1 + seed % 2, 4), ("reflect", "symmetric")[seed // 12]
        options, length = {"preset": "toy", "hop": 1, "before": seed % 2 * 6, "after": 6, "edges": edges}, 12
    model, rng = weebill.compile(graph, preprocess=options), np.random.default_rng(seed)
    stream, session, got = weebill.Stream(model), weebill.Session(model, network="stream"), []
    answer = Answer(lambda _, __, samples: got.append((samples, binding.copy_of(session._outputs["y"]).tobytes())))
    for clip in (noise(count, seed) for count in rng.integers(1, length, 5)):
        for piece in in_pieces(clip, rng):
            assert binding.runtime().wb_push_samples(session._handle, *pointer_and_count(piece), answer, None) == 0
        assert got == heard(stream, clip)
        got.clear()
        assert binding.runtime().wb_finish_samples(session._handle, answer, None) == 0
        last = [(len(clip), outputs["y"].tobytes()) for _, outputs in stream.finish()]
        assert got == last
        got.clear()


@pytest.mark.parametrize(
    "notes", [{"stream_step": "0"}, {"stream_step": "13"}, {"stream_lead": "12"}, {"stream_warmup": "1e99"}, None]
)
def test_notes_that_do_not_suit_are_refused(notes):
    compiled = programs(echo(1, 3, 4), preprocess="toy")
    compiled["stream"].metadata |= notes or {}
    model = weebill.Model(writer.write(compiled))
    session, piece = weebill.Session(model, network="stream" if notes else "main"), noise(50)
    for answer, message in (Answer(print), "takes no stream"), (None, "a function for the answers"):
        with pytest.raises(weebill.Error, match=message):
            binding.check(binding.runtime().wb_push_samples(session._handle, *pointer_and_count(piece), answer, None))
    if notes:
        with pytest.raises(weebill.Error, match="the model's note"):
            weebill.Stream(model)


@pytest.mark.parametrize("seed", range(5))
def test_pieces_in_firmware(seed):
    graph, options, length = random_model(seed)
    exported = FirmwareExecutor(ExportOptions("generic"), graph, preprocess=options).firmware()
    for name, text in exported.files.items():
        Path(name).write_text(text)
    subprocess.run(["cc", *firmware.WARNINGS, "-shared", "-fPIC", "net.c", "-o", "net.so"], check=True)
    net, memory = ctypes.CDLL(str(Path("net.so").absolute())), np.full(exported.layout.size + 64, 0xA5, np.uint8)
    net.net_output.restype, arena = ctypes.c_void_p, ctypes.c_void_p(memory.ctypes.data)
    stream, rng, got = weebill.Stream(weebill.compile(graph, preprocess=options)), np.random.default_rng(seed), []
    size = np.prod(graph.inputs[0].shape) * graph.inputs[0].dtype.itemsize
    answer = FirmwareAnswer(lambda _: got.append(ctypes.string_at(net.net_output(arena, 0), int(size))))
    for clip in noise(length, 1), noise(length - 7, 2):
        for reset in lambda: net.net_reset(arena), stream.reset, got.clear:
            reset()
        assert all(net.net_push(arena, *pointer_and_count(piece), answer, None) == 0 for piece in in_pieces(clip, rng))
        ends, wanted = zip(*heard(stream, clip), strict=True)
        assert got == list(wanted)
    assert (memory[-64:] == 0xA5).all()
    assert (
        f"NET_FIRST_ANSWER_SAMPLES {ends[0]}\n#define NET_HOP_SAMPLES {ends[1] - ends[0]} " in exported.files["net.h"]
    )


def test_pieces_on_other_executors():
    firmware.require_tools()
    graph, options, length = random_model(0)
    clip, rng = noise(length), np.random.default_rng(0)
    wanted = heard(weebill.Stream(weebill.compile(graph, preprocess=options)), clip)
    for executor in (
        FirmwareExecutor(ExportOptions("cortex-m4"), weebill.compile(graph, preprocess=options)),
        NumpyExecutor(graph, network="stream", preprocess=options),
    ):
        with executor.connected():
            stream = ExecutorStream(executor)
            stream.push(noise(1000, 5))
            stream.reset()
            assert [answer for piece in in_pieces(clip, rng) for answer in heard(stream, piece)] == wanted


def wb_run(data, *arguments):
    done = subprocess.run([deployment.host_runner(), "m.wb", "-", *arguments], input=data, capture_output=True)
    assert bool(done.returncode) == bool(done.stderr)
    return [json.loads(line) for line in done.stdout.splitlines()], done.stderr.decode()


def test_wb_run_takes_raw_samples():
    weebill.compile(echo(1, 9, 4), preprocess={"preset": "toy", "stride": 4}).save("m.wb")
    clip, stream = noise(3001), weebill.Stream("m.wb")
    wanted = [{"time": time, "outputs": {"y": y["y"].tolist()}} for time, y in stream.push(clip) + stream.finish()]
    assert wb_run(clip.tobytes()) == wb_run(clip.tobytes(), "--network", "stream") == (wanted, "")
    assert wb_run(b"") == ([], "")
    assert "inside a sample" in wb_run(b"abcde")[1]
    assert "arecord -t raw -f S16_LE -c 1 -r 1000" in wb_run(b"RIFF" + clip.tobytes())[1]
    assert "apply to frames" in wb_run(b"", "--align", "4")[1]
    weebill.compile(echo(1, "time", 4), preprocess="toy").save("m.wb")
    assert "has no stream" in wb_run(clip.tobytes())[1]
    assert [line["block"] for line in wb_run(clip[:40].tobytes(), "--size", "20")[0]] == [0, 1]


def test_wb_run_answers_while_the_pipe_is_open():
    weebill.compile(echo(1, 2, 4), preprocess="toy").save("m.wb")
    command, clip = [deployment.host_runner(), "m.wb", "-"], noise(28)
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, bufsize=0) as child:
        for piece, first in (clip.tobytes()[:41], 0), (clip.tobytes()[41:], 1):
            child.stdin.write(piece)
            assert json.loads(child.stdout.readline())["outputs"]["y"] == [Toy().reference(clip)[first:][:2].tolist()]
        child.stdin.close()
    assert child.returncode == 0
