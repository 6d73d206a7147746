"""A front end before a network: layouts, whole clips and streams."""

import numpy as np
import pytest
from support.graph_models import Net
from support.sound_models import Toy, echo, in_pieces, noise, random_options

import weebill
from weebill import compiler
from weebill.audio.front_ends import FRONT_ENDS
from weebill.formats.importer import ReadOptions
from weebill.ir.graph import Quantization, dims


@pytest.fixture(autouse=True)
def _toy(monkeypatch):
    monkeypatch.setitem(FRONT_ENDS, "toy", Toy)


def toy(**options):
    return {"preset": "toy", **options}


def run(graph, clip, preprocess, **keywords):
    return weebill.Session(weebill.compile(graph, preprocess=preprocess, **keywords)).run({"x": clip})


def streamed(stream, clip, rng):
    return [answer for piece in in_pieces(clip, rng) for answer in stream.push(piece)] + stream.finish()


@pytest.mark.parametrize(
    ("shape", "options", "taken", "is_time_last"),
    [
        ((1, 9, 4, 1), {}, (1, 9, 4, 1), False),
        ((1, 1, 4, 9), {}, (1, 1, 4, 9), True),
        (("batch", 36), {}, (1, 36), False),
        ((1, 36), {"layout": "ft"}, (1, 36), True),
        (("batch", "time", 6), {}, (1, 9, 6), False),
        ((1, 6, "time"), {}, (1, 6, 9), True),
        (("time", 4), {}, (9, 4), False),
        ((1, "time", "width"), {"layout": "tf"}, (1, 9, 4), False),
        ((1, "time", 4), {"frames": 9}, (1, 9, 4), False),
    ],
)
def test_the_layout_is_found_from_the_input(shape, options, taken, is_time_last):
    clip = noise(80)
    features = Toy(bands=np.prod(taken) // 9).reference(clip)
    wanted = (features.T if is_time_last else features).reshape(taken)
    assert np.array_equal(run(echo(*shape), clip, toy(**options))["y"], wanted)


@pytest.mark.parametrize(
    ("preset", "given", "inner", "plain"),
    [
        ("mfcc", (1, 1960), (1, 49, 40, 1), (1, 49, 40)),
        ("kaldi_fbank", (1, 2254), (1, 1, 23, 98), (1, 23, 98)),
        ("micro_speech", (1, 1960), (1, 7, 280), (1, 49, 40)),
    ],
)
def test_a_vector_has_the_layout_that_the_network_gives_it(preset, given, inner, plain):
    b, clip = Net(), noise(16000)
    graph = b.finish({"y": b.reshape(b.input("x", np.float32, given), inner)})
    wanted = run(echo(*plain, dtype=np.float32), clip, preset)["y"]
    assert np.array_equal(run(graph, clip, preset)["y"].ravel(), wanted.ravel())


def test_a_usual_count_of_bands_is_not_taken_for_time():
    shapes, clip = ((1, 80, 98), (1, 98, 80)), noise(16000)
    last, first = (run(echo(*shape, dtype=np.float32), clip, "kaldi_fbank")["y"] for shape in shapes)
    assert np.array_equal(last[0], first[0].T)


@pytest.mark.parametrize(
    ("graph", "options", "message"),
    [
        (echo(1, 5, 6), toy(), "time could be either axis"),
        (echo(1, 20, 30), toy(), "gives 4 features for each frame, which input x"),
        (echo(1, 35), toy(), "gives 4 features"),
        (echo(2, 9, 4), toy(), "is not frames of features"),
        (echo(2, 9), "waveform", "is not one channel of samples"),
        (echo(1, 9, 4), toy(frames=8), "frames is 8, but"),
        (echo(1, 9, 4), toy(stride=10), "10 frames apart, but the network takes 9"),
        (echo(1, 9, 4), toy(lengths="n"), "lengths must name another input"),
        (echo(1, 9, 4, others=[("h", np.float32, [3])]), toy(), r"one of \['x', 'h'\].*--state auto"),
        (echo(1, 9, dtype=np.int8), "waveform", "has no scale of its own"),
        (echo(1, 9, 4), "tyo", "not 'tyo'. For sound, there are .*waveform"),
    ],
)
def test_what_does_not_suit_is_refused(graph, options, message):
    with pytest.raises(weebill.Error, match=message):
        weebill.compile(graph, preprocess=options)


def test_a_short_clip_is_padded_and_a_long_one_is_refused():
    graph = echo(1, 12, 4, others=[("lengths", np.int64, [1])])
    session = weebill.Session(weebill.compile(graph, preprocess="toy"))
    assert list(session.inputs) == ["x"] and session.inputs["x"][:2] == (np.int16, (100,))
    for length, frames in (1, 1), (50, 5), (107, 12):
        clip = noise(length)
        outputs = session.run({"x": clip})
        assert np.array_equal(outputs["y"][0], Toy().reference(np.pad(clip, (0, max(0, 100 - length)))))
        assert outputs["lengths_out"].tolist() == [frames]
    with pytest.raises(weebill.Error, match=r"longer than the 107 samples \(0.107 s\).*stream it"):
        session.run({"x": noise(108)})
    with pytest.raises(weebill.Error, match="longer than the 107 samples"):
        weebill.compile(graph, preprocess="toy", shapes={"x": [108]})
    with pytest.raises(weebill.Error, match="at least one sample"):
        weebill.compile(graph, preprocess="toy", shapes={"x": [0]})


def test_a_free_count_of_frames_follows_the_clip():
    others = [("x_lens", np.int32, [dims.symbol("n")]), ("mask", np.int64, [1, dims.symbol("m")])]
    model = weebill.compile(echo("n", "time", 4, others=others), preprocess=toy(input="x"))
    session = weebill.Session(model)
    for length, frames in (3, 1), (20, 2), (500, 62):
        outputs = session.run({"x": noise(length)})
        assert outputs["y"].shape == (1, frames, 4) and outputs["x_lens_out"].tolist() == [frames]
        assert np.array_equal(outputs["mask_out"], np.ones((1, frames)))
    with pytest.raises(weebill.Error, match=r"has no stream.*option frames"):
        weebill.Stream(model)


@pytest.mark.parametrize("seed", range(24))
def test_pieces_of_any_length_give_the_answers_of_the_whole_clip(seed):
    rng, has_state = np.random.default_rng(seed), seed % 3 == 0
    frames, options = random_options(rng)
    front_end, stride = Toy(**options, levels=seed % 3 == 1), options["stride"]
    model = weebill.compile(echo(1, frames, 4, has_state=has_state), preprocess=toy(**options, levels=front_end.levels))
    session, stream = weebill.Session(model), weebill.Stream(model)
    least, step = max(front_end.framing.samples(frames), options["window"]), stride * front_end.hop
    for length in least, least + front_end.hop - 1, *rng.integers(least, 150, 6):
        clip = noise(length, seed)
        later = -(-max(front_end.framing.frames(length) - frames, 0) // stride)
        zeros = max(
            0, front_end.framing.samples(frames) + later * step - length, (session.inputs["x"].shape[0] or 0) - length
        )
        features = front_end.reference(np.pad(clip, (0, zeros)))
        wanted = np.stack([features[index * stride :][:frames] for index in range(later + 1)])
        wanted = wanted.cumsum(0) if has_state else wanted - front_end.levels * wanted.max((1, 2), keepdims=True)
        answers = streamed(stream, clip, rng)
        assert np.array_equal(np.concatenate([answer.outputs["y"] for answer in answers]), wanted)
        times = [answer.time for answer in answers]
        assert times == sorted(times) and 0 < times[-1] <= length / 1000
        if has_state or not later:
            session.reset()
            assert np.array_equal(session.run({"x": clip})["y"], wanted)


def test_an_answer_comes_as_soon_as_its_last_sample():
    stream = weebill.Stream(weebill.compile(echo(1, 9, 4), preprocess=toy(stride=2)))
    assert stream.sample_rate == 1000 and not stream.finish()
    assert [count for count in range(1, 111) if stream.push([7])] == [76, 92, 108]
    stream.reset()
    assert [answer.time for answer in stream.push(noise(100))] == [0.076, 0.092]
    with pytest.raises(weebill.Error, match="must be int16, not float64"):
        stream.push(np.zeros(3))
    for raw in (bytearray(4), memoryview(bytes(4))):
        with pytest.raises(weebill.Error, match="must be int16, not raw bytes"):
            stream.push(raw)
    with pytest.raises(weebill.Error, match=r"must have shape \[any\]"):
        stream.push(np.zeros((3, 2), np.int16))


def test_a_file_holds_both_networks_and_one_copy_of_the_weights(tmp_path):
    b = Net()
    graph = b.finish({"y": b.conv(b.input("x", np.float32, [1, 9, 4]), 4000, (9,), pad=0)})
    assert len(bytes(weebill.compile(graph, preprocess="toy"))) < 1.1 * len(bytes(weebill.compile(graph)))
    weebill.compile({"a": echo(1, 9, 4), "b": echo(1, 3, 4)}, preprocess="toy").save(tmp_path / "m.wb")
    assert weebill.Stream(tmp_path / "m.wb", network="b").outputs["y"].shape == (1, 3, 4)
    assert weebill.Session(tmp_path / "m.wb", network="a.stream").inputs["x"].shape == (12,)
    with pytest.raises(weebill.Error, match="and so is the stream of another"):
        weebill.compile({"main": graph, "stream": graph}, preprocess="toy")
    pinned = weebill.compile(graph, preprocess="toy", shapes={"x": [80]})
    with pytest.raises(weebill.Error, match="has no stream"):
        weebill.Stream(pinned)


def test_networks_that_take_samples():
    clip = noise(50)
    real = clip / np.float32(32768)
    assert np.array_equal(run(echo("n", "samples", dtype=np.float32), clip, "waveform")["y"], real[None])
    assert np.array_equal(run(echo(1, 1, 60, dtype=np.int16), clip, "waveform")["y"][0, 0], np.pad(clip, (0, 10)))
    standard = run(echo(1, "samples", dtype=np.float32), clip, "wav2vec2")["y"][0]
    assert np.allclose(standard, (real - real.mean()) / np.sqrt(real.var() + 1e-7), atol=1e-5)
    coded = echo(50, dtype=np.int8)
    coded.inputs[0].quantization = Quantization(2**-10, 3)
    assert np.array_equal(run(coded, clip, "waveform")["y"], np.rint(clip / 32) + 3)
    heard = compiler.read(coded, ReadOptions(preprocess="waveform"))
    assert all(y.dtype.kind != "f" for node in heard.walk() for y in node.outputs)


def test_a_voice_detector_gets_its_context_its_rate_and_its_state():
    b, batch = Net(), dims.symbol("batch")
    x, state = b.input("x", np.float32, [batch, dims.symbol("n")]), b.input("state", np.float32, [dims.symbol("k"), 1])
    rate = b.cast(b.input("sr", np.int64, []), np.float32)
    total = b.map("add", state, b.reduce("sum", x, [1]))
    graph = b.finish({"y": b.map("add", total, rate), "stateN": total})
    model = weebill.compile(graph, preprocess={"preset": "silero_vad", "scale": 1}, state="auto")
    clip = noise(1500)
    chunks = np.lib.stride_tricks.sliding_window_view(np.pad(clip, (64, 36)), 576)[::512]
    wanted = 16000 + chunks.sum(1, keepdims=True).cumsum(0)
    assert np.array_equal(weebill.Session(model).run({"x": clip})["y"], wanted)
    answers = streamed(weebill.Stream(model), clip, np.random.default_rng(0))
    assert [(time, outputs["y"].item()) for time, outputs in answers] == list(
        zip([0.032, 0.064, 1500 / 16000], wanted.ravel(), strict=True)
    )
