"""The float front ends against their references, within a thousandth of the range of the features."""

import kaldi_native_fbank as kaldi
import numpy as np
import pytest
from support.firmware import check_together, emulated, make_case
from support.sound_models import echo, in_pieces
from support.sounds import CLIPS, features_of

import weebill
from weebill.audio.front_end import clip_features
from weebill.audio.front_ends import front_end_for


@pytest.fixture
def audio_utils():
    """They follow librosa and torchaudio, and are much quicker to import. Every process of a run imports this file."""
    from transformers import audio_utils

    return audio_utils


def assert_agrees(got, wanted):
    """Silence has no range, so it has that of 1."""
    assert got.shape == wanted.shape and np.isfinite(wanted).all()
    np.testing.assert_allclose(got, wanted, 0, 1e-3 * max(np.ptp(wanted), 1))


@pytest.mark.parametrize("mels", [80, 128])
def test_whisper(mels):
    from transformers import WhisperFeatureExtractor

    features, extractor = (
        features_of({"preset": "whisper", "mels": mels}),
        WhisperFeatureExtractor(mels, chunk_length=1),
    )
    for clip in CLIPS.values():
        wanted = extractor(clip / np.float32(32768), sampling_rate=16000, return_tensors="np").input_features[0].T
        assert_agrees(features(np.pad(clip, (0, 16000 - len(clip)))), wanted)


@pytest.mark.parametrize(
    ("options", "framing", "filters", "others"),
    [
        ({}, {}, {}, {}),
        (
            {"mels": 80, "snip_edges": False, "high_hz": -400, "full_scale": 1},
            {"snip_edges": False},
            {"num_bins": 80, "high_freq": -400},
            {},
        ),
        (
            {"window": "hamming", "remove_dc": False, "preemphasis": 0, "round_to_power_of_two": False, "power": 1},
            {"window_type": "hamming", "remove_dc_offset": False, "preemph_coeff": 0, "round_to_power_of_two": False},
            {},
            {"use_power": False},
        ),
        (
            {"sample_rate": 22050, "window_ms": 25.05, "hop_ms": 7, "window": "blackman", "snip_edges": False},
            {"samp_freq": 22050, "frame_length_ms": 25.05, "frame_shift_ms": 7, "window_type": "blackman"}
            | {"snip_edges": False},
            {},
            {},
        ),
        (
            {"window": "sine", "low_hz": 0, "log": False},
            {"window_type": "sine"},
            {"low_freq": 0},
            {"use_log_fbank": False},
        ),
    ],
)
def test_kaldi_fbank(options, framing, filters, others):
    theirs, features = kaldi.FbankOptions(), features_of({"preset": "kaldi_fbank", **options})
    for group, values in ((theirs.frame_opts, {"dither": 0, **framing}), (theirs.mel_opts, filters), (theirs, others)):
        for name, value in values.items():
            setattr(group, name, value)
    for clip in CLIPS.values():
        bank = kaldi.OnlineFbank(theirs)
        bank.accept_waveform(theirs.frame_opts.samp_freq, (clip * (options.get("full_scale", 32768) / 32768)).tolist())
        bank.input_finished()
        if bank.num_frames_ready:
            assert_agrees(features(clip), np.array([bank.get_frame(i) for i in range(bank.num_frames_ready)]))
        else:
            with pytest.raises(weebill.Error, match="samples"):
                features(clip)


@pytest.mark.parametrize("window_ms", [25, 60])
def test_kaldi_fbank_hears_a_constant_as_silence(window_ms):
    features = features_of({"preset": "kaldi_fbank", "window_ms": window_ms})
    np.testing.assert_array_equal(features(np.full(16000, 30001, np.int16)), features(CLIPS["silence"]))


def test_whisper_hears_thirty_seconds_where_the_network_leaves_its_sizes_free():
    model = weebill.compile(echo("batch", "mels", "frames", dtype=np.float32), preprocess="whisper")
    wanted = features_of("whisper")(np.pad(CLIPS["voice"], (0, 29 * 16000))).T
    np.testing.assert_array_equal(weebill.Session(model).run({"x": CLIPS["voice"]})["y"], wanted[None])


def test_kaldi_fbank_can_subtract_each_bands_mean():
    plain, centred = (
        features_of({"preset": "kaldi_fbank", "subtract_mean": on})(CLIPS["voice"]) for on in (False, True)
    )
    assert_agrees(centred, plain - plain.mean(0))


def mel_spectrogram(clip, rate, n_fft, hop, mels, scale, band=None, window=None, in_mels=False, **keywords):
    from transformers import audio_utils

    norm = "slaney" if scale == "slaney" else None
    filters = audio_utils.mel_filter_bank(n_fft // 2 + 1, mels, *(band or (0, rate / 2)), rate, norm, scale, in_mels)
    window = audio_utils.window_function(n_fft) if window is None else window
    keywords = {"mel_filters": filters, "mel_floor": 0, "power": 2} | keywords
    return audio_utils.spectrogram(clip / 32768, window, len(window), hop, n_fft, dtype=np.float64, **keywords).T


def test_log_mel_has_librosas_defaults(audio_utils):
    features, relative = features_of("log_mel"), features_of({"preset": "log_mel", "relative_to_max": True, "power": 1})
    for clip in CLIPS.values():
        power, magnitude = (
            mel_spectrogram(clip, 22050, 2048, 512, 128, "slaney", pad_mode="constant", power=p) for p in (2, 1)
        )
        assert_agrees(features(clip), audio_utils.power_to_db(power, db_range=80))
        assert_agrees(relative(clip), audio_utils.amplitude_to_db(magnitude, max(magnitude.max(), 1e-5), db_range=80))


@pytest.mark.parametrize(
    ("options", "finish"),
    [
        ({}, lambda x: 10 * np.log10(np.maximum(x, 1e-10))),
        ({"log": "ln", "offset": 1e-6}, lambda x: np.log(x + 1e-6)),
        ({"log": "log10", "floor": 1e-5}, lambda x: np.log10(np.maximum(x, 1e-5))),
        ({"log": "none", "full_scale": 4}, lambda x: 16 * x),
    ],
)
def test_log_mel_of_torchaudio(options, finish):
    features = features_of({"preset": "log_mel_torchaudio", "mels": 40, **options})
    for clip in CLIPS.values():
        assert_agrees(features(clip), finish(mel_spectrogram(clip, 16000, 400, 200, 40, "htk")))


def test_log_mel_with_a_shorter_window_and_an_odd_length(audio_utils):
    options = {"n_fft": 551, "win_length": 400, "hop_length": 160, "window": "hamming", "center": False, "mels": 20}
    clip, window = CLIPS["voice"], audio_utils.window_function(400, "hamming", frame_length=551)
    wanted = mel_spectrogram(clip, 16000, 551, 160, 20, "htk", window=window, center=False)
    assert_agrees(features_of({"preset": "log_mel_torchaudio", "log": "none", **options})(clip), wanted)


@pytest.mark.parametrize("preset", ["mfcc", "mfcc_audio_ops"])
def test_mfcc(preset, audio_utils):
    low = 20 if preset == "mfcc" else 40  # from 20 Hz, the Mfcc operator leaves out a bin that the reference has
    features = features_of({"preset": preset, "coefficients": 12, "low_hz": low})
    window = audio_utils.window_function(480)
    for clip in (clip for clip in CLIPS.values() if len(clip) >= 480):
        bands = mel_spectrogram(clip, 16000, 512, 320, 40, "kaldi", (low, 4000), window, True, power=1, center=False)
        logs = np.log(bands * 32768 / max(clip.max(), 1) + 1e-6 if preset == "mfcc" else np.maximum(bands, 1e-12))
        mirrored = np.fft.rfft(np.hstack([logs, logs[:, ::-1]]))[:, :12] * np.exp(-0.5j * np.pi * np.arange(12) / 40)
        assert_agrees(features(clip), mirrored.real / np.sqrt(80))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"preset": "whisper", "sample_rate": 8000}, "at most half of the sample_rate, 8000"),
        ({"preset": "mfcc", "low_hz": 5000}, "from 5000 to 4000 Hz"),
        ({"preset": "mfcc", "coefficients": 41}, "41 coefficients need as many mels"),
        ({"preset": "kaldi_fbank", "hop_ms": 0.01}, "hop_ms gives 0 samples"),
        ({"preset": "kaldi_fbank", "hop_ms": 40, "snip_edges": False}, "window_ms must be at least hop_ms"),
        ({"preset": "log_mel", "win_length": 4096}, "at most n_fft, 2048"),
        ({"preset": "log_mel", "log": "none", "relative_to_max": True}, "needs a log"),
    ],
)
def test_options_that_do_not_fit_together(options, message):
    with pytest.raises(weebill.Error, match=message):
        front_end_for(options)


@pytest.mark.parametrize(
    ("preset", "option", "taken", "refused"),
    [
        ("whisper", "mels", 128, 64),
        ("kaldi_fbank", "mels", 80, 3000),
        ("log_mel", "mels", 64, 3000),
        ("mfcc", "coefficients", 13, 49),
    ],
)
def test_the_network_picks_the_width_unless_an_option_does(preset, option, taken, refused):
    front_end = front_end_for(preset)
    assert front_end.with_width(taken).width == taken and front_end.with_width(refused) is None
    assert front_end_for({"preset": preset, option: 7}).with_width(taken) is None


SMALL = [
    {"preset": "whisper"},
    {"preset": "kaldi_fbank"},
    {"preset": "kaldi_fbank", "snip_edges": False},
    {"preset": "mfcc"},
    {"preset": "mfcc_audio_ops"},
    {"preset": "log_mel", "n_fft": 256, "hop_length": 100, "mels": 20},
]


@pytest.mark.parametrize("options", SMALL)
def test_a_frame_has_the_same_bits_in_a_stream_and_in_a_clip(options):
    front_end, clip = front_end_for(options), CLIPS["voice"][:8000]
    frames = front_end.framing.frames(len(clip))
    model = weebill.compile(
        echo(1, frames, front_end.width, dtype=np.float32), preprocess=options | {"layout": "tf", "stride": 1}
    )
    stream = weebill.Stream(model)
    answers = [answer for piece in in_pieces(clip, np.random.default_rng(0)) for answer in stream.push(piece)]
    first = (answers + stream.finish())[0]
    np.testing.assert_array_equal(first.outputs["y"], weebill.Session(model).run({"x": clip})["y"])


def test_firmware_computes_the_same_features():
    def features(s, options):
        return clip_features(s, s.fed(CLIPS["noise"][:1500]), front_end_for(options))

    check_together([make_case(str(options), features, options) for options in SMALL], emulated(), target="cortex-m4")
