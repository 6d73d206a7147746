"""tflite-micro's Signal operators, against its own interpreter."""

import numpy as np
import pytest
from flatbuffers import flexbuffers
from support.firmware import on_this_machine
from support.running import run_in_turn
from support.tflite_models import Op, Subgraph, Tensor, assert_same, cases, check, const, feeds_for, read, run_micro

import weebill
from weebill.backends.cpu import reader
from weebill.backends.firmware.export import ExportOptions, export

TYPE_CODES = {"float32": 0, "int32": 2, "int16": 7}
RNG = np.random.default_rng(0)


def signal(kind, inputs, outputs, **options):
    return Op(f"Signal{kind}", inputs, outputs, bytes(flexbuffers.Dumps(options)))


def shorts(*shape, span=None):
    return Tensor(shape, "int16", span=span)


def words(*shape, high=2**32 - 1):
    return Tensor(shape, "uint32", span=(0, high))


def fft(kind, dtype, length, count=None):
    span = (-(2**30), 2**30) if dtype == "int32" else None
    samples, spectrum = (Tensor((3, size), dtype, span=span) for size in (count or length, length + 2))
    x, y = (samples, spectrum) if kind == "Rfft" else (spectrum, samples)
    return signal(kind, [x], y, T=TYPE_CODES[dtype], fft_length=length)


def filter_bank(x, channels=5, first_bins=(0, 2, 0, 8, 10, 24)):
    weights = RNG.integers(0, 4097, (2, 40)) * (RNG.random(40) < 0.7)
    weights[:, :4] = 0
    tables = *weights, first_bins, [4, 8, 0, 16, 20, 32], [4, 8, 4, 4, 12, 8]
    inputs = [x, *(const(table, "int16") for table in tables)]
    return signal("FilterBank", inputs, Tensor((channels,), "uint64"), num_channels=channels)


def subtraction(x, clamping):
    shares = {"smoothing": 409, "one_minus_smoothing": 15975, "alternate_smoothing": 9830}
    shares |= {"alternate_one_minus_smoothing": 6554, "min_signal_remaining": 819, "spectral_subtraction_bits": 14}
    options = {"smoothing_bits": 10, "clamping": clamping, "num_channels": x.shape[0]}
    return signal("FilterBankSpectralSubtraction", [x], [words(*x.shape), words(*x.shape)], **shares, **options)


def pcan(x, noise):
    gains = const(RNG.integers(-9000, 9000, 125), "int16")
    return signal("PCAN", [x, noise, gains], words(*x.shape), snr_shift=6)


def logarithm(x, scale=64):
    return signal("FilterBankLog", [x], shorts(*x.shape), output_scale=scale, input_correction_bits=3)


def window(x, shift=12):
    return signal("Window", [x, const(RNG.integers(-9000, 9000, x.shape[-1]), "int16")], shorts(*x.shape), shift=shift)


def auto_scale(x):
    return signal("FftAutoScale", [x], [shorts(*x.shape), Tensor((), "int32")])


def front_end():
    steps = [window(shorts(60, span=(-300, 300)))]

    def last(index=0):
        return steps[-1].outputs[index]

    steps.append(auto_scale(last()))
    steps.append(signal("Rfft", [last()], shorts(66), T=7, fft_length=64))
    steps.append(signal("Energy", [last()], words(33), start_index=0, end_index=33))
    steps.append(filter_bank(last()))
    steps.append(signal("FilterBankSquareRoot", [last(), steps[1].outputs[1]], words(5)))
    steps.append(subtraction(last(), False))
    steps.append(pcan(last(), last(1)))
    steps.append(logarithm(last()))
    return Subgraph(*steps, outputs=[steps[5].outputs[0], last()])


def roots():
    bank = filter_bank(words(33))
    return Subgraph(bank, signal("FilterBankSquareRoot", [bank.outputs[0], Tensor((), "int32", span=(0, 9))], words(5)))


def overlap_add(dtype, count, size, step):
    x, y = Tensor((2, count, size), dtype), Tensor((2, count * step), dtype)
    return signal("OverlapAdd", [x], y, T=TYPE_CODES[dtype], frame_step=step)


def framer(size, step, count, prefill):
    outputs = [shorts(2, count, size), Tensor((), "bool")]
    return signal("Framer", [shorts(2, count * step)], outputs, frame_size=size, frame_step=step, prefill=prefill)


def stacker(left, right, step):
    options = {"stacker_left_context": left, "stacker_right_context": right, "stacker_step": step}
    outputs = [shorts(3 * (left + right + 1)), Tensor((), "bool")]
    return signal("Stacker", [shorts(3)], outputs, num_channels=3, **options)


@cases(
    {
        "window": window(shorts(2, 3, 10)),
        "auto scale": auto_scale(shorts(9, span=(-200, 30))),
        "auto scale of zeros": auto_scale(shorts(2, span=(-1, 0))),
        **{f"rfft {n}": fft("Rfft", "int16", n, n - 3) for n in (64, 512, 400, 30)},
        "rfft int32": fft("Rfft", "int32", 120),
        "irfft": fft("Irfft", "int16", 240),
        "irfft int32": fft("Irfft", "int32", 64),
        "rfft float": fft("Rfft", "float32", 64, 50),
        "irfft float": fft("Irfft", "float32", 80),
        "roots": roots(),
        "subtraction": subtraction(words(7), False),
        "clamped subtraction": subtraction(words(7, high=99999), True),
        "pcan of small noises": pcan(words(50, high=99), words(50, high=40)),
        "pcan": pcan(words(50, high=9999), words(50)),
        "logarithm": logarithm(words(200), 1600),
        "logarithm of small numbers": logarithm(words(200, high=199)),
        "front end": front_end(),
        **{f"delay {n}": signal("Delay", [shorts(2, 5)], shorts(2, 5), delay_length=n) for n in (0, 3, 12)},
        "overlap add": overlap_add("int16", 3, 7, 2),
        "overlap add float": overlap_add("float32", 1, 7, 5),
        "no overlap": overlap_add("int16", 2, 4, 4),
    }
)
def test_it_gives_the_interpreters_bytes(model, tmp_path):
    check(model, tmp_path, run_micro, runs=5)


def test_auto_scale_forgets_its_peak_at_the_lowest_sample(tmp_path):
    model = auto_scale(shorts(4))
    rows = [[9000, -32768, 3, 1], [5, -32768, -900, -2], [5, -32768, -2, -900], [1, 2, 3, -32768]]
    feeds = [{"t0": np.int16(row)} for row in rows]
    for actual, wanted in zip(run_in_turn(read(model, tmp_path), feeds), run_micro(model, feeds), strict=True):
        assert_same(actual.values(), wanted)


def test_energy_is_zero_outside_its_range(tmp_path):
    model = signal("Energy", [shorts(20)], words(10), start_index=2, end_index=7)
    feeds = feeds_for(model)
    (actual,), (expected,) = run_in_turn(read(model, tmp_path), feeds)[0].values(), run_micro(model, feeds)[0]
    np.testing.assert_array_equal(actual, np.pad(expected[2:7], (2, 3)))


@cases(
    {
        **{f"framer {s}": framer(*s) for s in [(7, 3, 1, False), (7, 3, 2, True), (12, 2, 2, False), (2, 3, 2, False)]},
        **{f"stacker {s}": stacker(*s) for s in [(2, 1, 2), (0, 2, 3), (1, 0, 1), (0, 0, 1)]},
    }
)
def test_valid_frames_are_the_interpreters(model, tmp_path):
    feeds = feeds_for(model, 9)
    expected = run_micro(model, feeds)
    assert sum(valid for _, valid in expected) > 2
    for actual, (frames, valid) in zip(run_in_turn(read(model, tmp_path), feeds), expected, strict=True):
        got_frames, got_valid = actual.values()
        assert got_valid == valid
        if valid:
            np.testing.assert_array_equal(got_frames, frames, strict=True)


@cases({"front end": front_end(), "irfft": fft("Irfft", "int16", 16), "framer": framer(7, 3, 2, True)})
def test_it_exports_with_no_floats(model, tmp_path):
    feeds, compiled = feeds_for(model, 3), weebill.compile(read(model, tmp_path), target="cortex-m0")
    firmware = export(reader.read(bytes(compiled)), ExportOptions("cortex-m0"))
    assert not firmware.float_layers
    runs = on_this_machine(firmware, [list(feed.values()) for feed in feeds])
    for actual, wanted in zip(runs, run_micro(model, feeds), strict=True):
        assert_same(actual, wanted)


@pytest.mark.parametrize(
    ("model", "message"),
    [
        (fft("Rfft", "int16", 28), "no factor above 5"),
        (fft("Rfft", "int16", 64, 65), "longer than the transform"),
        (Op("SignalDelay", [shorts(3)], shorts(3), b"\x01\x02"), "options are damaged"),
        (signal("Delay", [shorts(3)], shorts(3), delay_length=-1), "delay_length is missing or out of range"),
        (signal("Energy", [shorts(20)], words(10), start_index=2, end_index=11), "do not lie in its input"),
        (filter_bank(words(33), channels=6), "too short for 6 channels"),
        (filter_bank(words(20)), "reach past the 20 bins"),
        (stacker(1, 0, 3), "its step must be"),
        (Op("NEG", [Tensor((2,), "uint64")]), "uint64"),
    ],
)
def test_a_bad_operator_is_refused(model, message, tmp_path):
    with pytest.raises(weebill.Error, match=message):
        weebill.compile(read(model, tmp_path))
