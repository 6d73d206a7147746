"""Reads a sound file, at any rate, depth and channel count, as int16 mono samples at a model's rate."""

import os
import re
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from numbers import Integral
from pathlib import Path
from typing import Any

import numpy as np

from weebill.support.errors import Error, SampleError
from weebill.support.files import note_inputs
from weebill.support.limits import MAX_SAMPLE_RATE, MIN_SAMPLE_RATE
from weebill.support.options import is_within

# M4A and AAC are here so that a phone's recordings are named as unreadable, and not passed over in silence.
SOUND_SUFFIXES = frozenset({".wav", ".wave", ".flac", ".ogg", ".opus", ".mp3", ".aif", ".aiff", ".caf", ".m4a", ".aac"})

_PIECE = 1 << 16  # samples of each channel
_UNKNOWN_LENGTHS = 0, 2**63 - 1  # as libsndfile reports them for WAV and for FLAC
_MAX_HEADER_BYTES = 4096
_OVERSTATED = re.compile(r"^data : (\d+) \(should be (\d+)\)", re.MULTILINE)  # in libsndfile's log of a WAV header
_PLACEHOLDER_BYTES = 0x7FFF0000  # a recorder that cannot know the length states about 2 or 4 GB
_MAX_FLOAT = 100  # 40 dB over full scale. Beyond that, the floats are the values of integers


def is_sound(path: Path) -> bool:
    """By its name, so that a damaged one is reported when it is read."""
    return path.suffix.lower() in SOUND_SUFFIXES


def read_sound(path: str | os.PathLike[str], rate: int = 16000) -> np.ndarray:
    """A WAV, FLAC, Ogg or MP3 file, at any rate, depth and channel count, as int16 mono samples at this rate."""
    if not isinstance(path, str | os.PathLike):
        raise Error(f"expected the path of a sound file, not {type(path).__name__}")
    if not is_within(rate, Integral, MIN_SAMPLE_RATE, MAX_SAMPLE_RATE):
        raise Error(f"rate must be a whole number from {MIN_SAMPLE_RATE} to {MAX_SAMPLE_RATE}, not {rate!r}")
    return np.concatenate(list(sound_pieces(Path(path), rate)))


def padded_clip(path: Path, rate: int, length: int | None) -> np.ndarray:
    """With zeros after it, for a model whose clips must have this length."""
    clip = read_sound(path, rate)
    if length is not None and len(clip) > length:
        raise SampleError(path, f"it has {len(clip)} samples at {rate} Hz, but the model was compiled for {length}")
    return np.pad(clip, (0, (length or len(clip)) - len(clip)))


def sound_pieces(path: Path, rate: int) -> Iterator[np.ndarray]:
    """So that a long recording needs no more memory than a short one. The channels are averaged."""
    import soxr

    with _opened(path) as file:
        if (sizes := _OVERSTATED.search(file.extra_info)) and int(sizes[1]) < _PLACEHOLDER_BYTES:
            warnings.warn(f"{path} is cut short: it has {sizes[2]} of its {sizes[1]} bytes of sound", stacklevel=2)
        resampler = soxr.ResampleStream(file.samplerate, rate, 1) if file.samplerate != rate else None
        count, is_last = 0, False
        while not is_last:
            channels = file.read(_PIECE, "float32", always_2d=True)
            if not np.isfinite(channels).all():
                raise SampleError(path, "it holds NaN or infinity")
            if (peak := np.abs(channels).max(initial=0)) > _MAX_FLOAT:
                raise SampleError(path, f"its floats reach {peak:g}, but their full scale is 1: save integers as int16")
            mono, is_last = channels.clip(-1, 1).mean(1), not len(channels)
            mono = resampler.resample_chunk(mono, last=is_last) if resampler else mono
            count += len(mono)
            yield np.rint(mono * 32768).clip(-32768, 32767).astype(np.int16)
        if not count:
            raise SampleError(path, "it has no samples")


def sound_length(path: Path, rate: int) -> int:
    """In samples at this rate, by the file's header."""
    with _opened(path) as file:
        return int(file.frames * rate / file.samplerate + 0.5)


@contextmanager
def _opened(path: Path) -> Iterator[Any]:
    import soundfile

    note_inputs(path)
    if not os.path.isfile(path):  # a pipe may never end
        raise SampleError(path, "it is not a regular file" if os.path.exists(path) else "there is no such file")
    try:
        with open(path, "rb") as source, soundfile.SoundFile(source.fileno(), closefd=False) as file:
            if not MIN_SAMPLE_RATE <= file.samplerate <= MAX_SAMPLE_RATE:
                limits = f"from {MIN_SAMPLE_RATE} to {MAX_SAMPLE_RATE}"
                raise SampleError(path, f"its sample rate must be {limits} Hz, not {file.samplerate}")
            if file.frames in _UNKNOWN_LENGTHS and os.path.getsize(path) > _MAX_HEADER_BYTES:
                cause = "its header gives no length, as when it is written to a pipe"
                raise SampleError(path, f"{cause}: copy it with ffmpeg, or with sox --ignore-length")
            yield file
    except OSError as error:
        raise SampleError(path, error.strerror or str(error)) from error
    except soundfile.LibsndfileError as error:
        raise SampleError(path, f"it is damaged, or not WAV, FLAC, Ogg or MP3 ({error.error_string})") from error
