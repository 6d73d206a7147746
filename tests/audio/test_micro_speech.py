"""The integer front end, against pymicro-features, which is tflite-micro's C with microWakeWord's settings."""

import zlib

import numpy as np
import pytest
from pymicro_features import MicroFrontend
from support.firmware import require_tools

import weebill
from weebill.audio.front_end import features_alone
from weebill.audio.front_ends import front_end_for
from weebill.backends.cpu import reader
from weebill.backends.firmware.export import ExportOptions, export
from weebill.execution import emulator
from weebill.ir.graph import Quantization
from weebill.ir.graph.evaluate import Evaluator
from weebill.ir.ops.builder import Builder

# With the CRC-32 of what tflite-micro's own C (commit 90b983c) gives for `sound()`.
OPTIONS = [
    ({"window_ms": 25, "channels": 32, "pcan": False}, 0xB3D4C343),
    ({"sample_rate": 8000, "hop_ms": 20, "channels": 13, "low_hz": 0, "high_hz": 3800, "scale_shift": 8}, 0x24946071),
    (
        {"sample_rate": 22050, "window_ms": 30, "log": False, "pcan_strength": 0.5, "pcan_offset": 10, "gain_bits": 19},
        0x6594E50B,
    ),
    (
        {"channels": 80, "smoothing_bits": 8, "even_smoothing": 0.1, "odd_smoothing": 0, "min_signal_remaining": 0.4},
        0xE6729AC3,
    ),
]


def sound():
    """Silence, faint noise with clicks, noise of every loudness up to clipping, and a rising sawtooth."""
    count = np.arange(6400)
    noise = count**3 * 2654435761 % 2**32 % 65521 - 32760  # the same on every machine
    clicks = np.where(count % 53, noise >> 10, -32768) * (count > 1000)
    parts = clicks, noise * 4 >> (15 - count // 400), count**2 % 40000 - 20000
    return np.concatenate(parts).clip(-32768, 32767).astype(np.int16)


def reference(samples):
    front_end = MicroFrontend()
    rows = [front_end.process_samples(hop.tobytes()).features for hop in samples.reshape(-1, 160)]
    return np.float32([row for row in rows if row])


def micro_speech(**options):
    return front_end_for({"preset": "micro_speech", **options})


def test_it_gives_the_references_bytes():
    graph, feed = features_alone(micro_speech()), {"samples": sound()}
    expected = np.rint(reference(sound()) * 25.6)
    np.testing.assert_array_equal(weebill.Session(graph).run(feed)["features"], expected)
    np.testing.assert_array_equal(Evaluator(graph).run(feed)["features"], expected)


@pytest.mark.parametrize(("options", "checksum"), OPTIONS)
def test_other_options_give_tflite_micros_bytes(options, checksum):
    features = weebill.Session(features_alone(micro_speech(**options))).run({"samples": sound()})["features"]
    assert zlib.crc32(features.tobytes()) == checksum


def echo(frames, dtype, quantization=None):
    """A network that gives its input."""
    b = Builder()
    x = b.input("x", dtype, (1, frames, 40))
    x.quantization = quantization
    return b.finish({"y": b.reshape(x, (frames, 40))})


def heard(network, samples, **options):
    model = weebill.compile(network, preprocess={"preset": "micro_speech", **options})
    return weebill.Session(model).run({"x": samples})["y"]


def test_a_float_network_gets_the_references_floats():
    expected = reference(sound())
    np.testing.assert_array_equal(heard(echo(len(expected), np.float32), sound()), expected, strict=True)


def test_49_frames_are_20_ms_apart_unless_the_user_says_otherwise():
    network, samples = echo(49, np.uint16), sound()[:16000]
    expected = weebill.Session(features_alone(micro_speech(hop_ms=20))).run({"samples": samples})["features"]
    np.testing.assert_array_equal(heard(network, samples), expected)
    np.testing.assert_array_equal(heard(network, samples[:8160], hop_ms=10), np.rint(reference(samples)[:49] * 25.6))


def as_in_the_example(features):
    return ((features * 256 + 333) // 666 - 128).clip(-128, 127)


@pytest.mark.parametrize(
    ("dtype", "quantization", "scaling", "meaning"),
    [
        (np.int8, Quantization(0.10171568, -128), None, as_in_the_example),
        (np.int8, Quantization(26 / 255, -128), None, as_in_the_example),
        (np.int8, None, None, as_in_the_example),
        (np.int8, Quantization(0.2, 3), "example", as_in_the_example),
        (np.int8, Quantization(0.1017, -128), "input", lambda f: (np.rint(f / 25.6 / 0.1017) - 128).clip(-128, 127)),
        (np.uint8, Quantization(0.0713, 5), None, lambda f: (np.rint(f / 25.6 / 0.0713) + 5).clip(0, 255)),
        (np.int16, Quantization(1 / 1024, 0), None, lambda f: (f * 40).clip(0, 32767)),
        (np.int32, None, None, lambda f: f),
    ],
)
def test_an_integer_network_gets_its_codes(dtype, quantization, scaling, meaning):
    b, features = Builder(), np.arange(1 << 16)
    (x,) = echo(1, dtype, quantization).inputs
    codes = micro_speech(scaling=scaling).elements(b, b.constant(features, np.uint16), x).data
    np.testing.assert_array_equal(codes, meaning(features).astype(dtype), strict=True)


def test_pieces_give_the_clips_features():
    model = weebill.compile(echo(3, np.int8), preprocess={"preset": "micro_speech", "stride": 3})
    stream, cuts = weebill.Stream(model), np.sort(np.random.default_rng(0).integers(0, len(sound()), 40))
    answers = [answer.outputs["y"] for piece in np.split(sound(), cuts) for answer in stream.push(piece)]
    expected = as_in_the_example(np.rint(reference(sound()) * 25.6).astype(int))
    np.testing.assert_array_equal(np.concatenate(answers), expected[: len(expected) // 3 * 3])


@pytest.mark.parametrize("target", ["cortex-m4", "riscv32"])
def test_firmware_gives_the_references_bytes(target):
    model = weebill.compile(features_alone(micro_speech(), len(sound())), target=target)
    firmware = export(reader.read(bytes(model)), ExportOptions(target))
    assert not firmware.float_layers
    require_tools()
    ((features,),) = emulator.run(firmware, [[sound()]]).outputs
    np.testing.assert_array_equal(features, np.rint(reference(sound()) * 25.6))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"window_ms": 2, "hop_ms": 1}, "a window has 32 samples"),
        ({"hop_ms": 31}, "change window_ms or hop_ms"),
        ({"sample_rate": 8000}, r"high_hz is 7500, .* half of sample_rate \(4000\)"),
        ({"low_hz": 100, "high_hz": 110}, "none between low_hz and high_hz"),
        ({"smoothing_bits": 2}, "smoothing_bits of at least 3"),
        ({"scaling": "example"}, "gives int8, but input 'x' is uint8"),
        ({}, "no scale of its own"),
    ],
)
def test_bad_options_are_named(options, message):
    with pytest.raises(weebill.Error, match=message):
        heard(echo(3, np.uint8), sound(), **options)
