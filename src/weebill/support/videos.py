"""Reads a video's frames as the upright pictures that a player shows, and writes pictures as a video, with PyAV."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from fractions import Fraction
from pathlib import Path
from types import ModuleType
from typing import Any, NamedTuple

import numpy as np
from PIL import Image

from weebill.support.errors import Error
from weebill.support.limits import MAX_PIXELS

# FFmpeg picks among these by a file's contents. None of them opens other files, as the reader of a playlist would.
_READERS = {
    "mov": ".mp4 .m4v .mov .3gp",
    "matroska": ".mkv .webm",
    "avi": ".avi",
    "mpegts": ".ts .mts .m2ts",
    "mpeg": ".mpg .mpeg",
    "flv": ".flv",
    "asf": ".wmv .asf",
    "ogg": ".ogv",
    "yuv4mpegpipe": ".y4m",
    "h264": ".h264 .264",
    "hevc": ".h265 .265 .hevc",
    "mjpeg,jpeg_pipe": ".mjpeg .mjpg",
    "mpegvideo": ".m2v",
}
VIDEO_SUFFIXES = frozenset(" ".join(_READERS.values()).split())
WRITERS = {".mp4": "mp4", ".m4v": "mp4", ".mov": "mov", ".mkv": "matroska", ".webm": "webm", ".avi": "avi"}

_STATE_THEIR_LENGTH = ("mov", "matroska")  # the others' is an estimate
_HDR_TRANSFERS = 16, 18  # PQ and HLG, as H.273 numbers them
_BT709, _LIMITED_RANGE = 1, 1  # FFmpeg's numbers
_USUAL_RATE = Fraction(25)
_TICK = Fraction(1, 90_000)


class VideoFrame(NamedTuple):
    photo: Image.Image
    time: float  # in seconds, from the first frame
    rate: Fraction  # the video's frames a second
    share: float  # of the video that has been read


def is_video(path: Path) -> bool:
    return path.suffix.lower() in VIDEO_SUFFIXES


def video_library() -> ModuleType:
    try:
        import av
    except ImportError as error:
        install = "run `pip install av`, or `pip install '.[video]'` in weebill's checkout"
        raise Error(f"video needs PyAV: {install}") from error
    return av


def read_video(path: Path) -> Iterator[VideoFrame]:
    """A damaged video gives the frames that can be read, and then its error."""
    av = video_library()
    allowed = {"format_whitelist": ",".join(_READERS), "protocol_whitelist": "file"}
    try:
        with av.open(_local(path), container_options=allowed, metadata_errors="replace") as container:
            yield from _frames(av, container, path.stat().st_size)
    except (av.FFmpegError, OSError, _DamageError) as error:
        is_foreign = isinstance(error, av.FFmpegError) and not isinstance(error, OSError)
        reason = "it is not a video, or is damaged" if is_foreign else getattr(error, "strerror", error)
        raise Error(f"cannot read {path}: {reason}") from error


class _DamageError(Exception):
    pass


def _local(path: Path) -> str:
    """FFmpeg takes whatever comes before a name's first colon for a protocol."""
    return f"file:{path.absolute()}"


def _frames(av: ModuleType, container: Any, file_bytes: int) -> Iterator[VideoFrame]:
    streams = [s for s in container.streams.video if not s.disposition & av.stream.Disposition.attached_pic]
    if not streams or not streams[0].codec_context:
        raise _DamageError("it has no pictures that FFmpeg can decode")
    stream = streams[0]
    if stream.width * stream.height > MAX_PIXELS:
        raise _DamageError(f"its frames are over the limit of {MAX_PIXELS} pixels")
    stream.codec_context.options = {"max_pixels": str(2 * MAX_PIXELS)}  # for a size that changes; it counts padding
    stream.thread_type = "AUTO"
    rate, converter = stream.guessed_rate or _USUAL_RATE, av.video.reformatter.VideoReformatter()
    start, time, share, reached, is_damaged = None, None, 0.0, 0.0, False
    for packet in container.demux():
        if packet.pts is not None:
            reached = max(reached, float((packet.pts + (packet.duration or 0)) * packet.time_base))
        if packet.stream is not stream:
            continue
        share, is_damaged = max(share, (packet.pos or 0) / file_bytes), is_damaged or packet.is_corrupt
        try:
            frames = packet.decode()
        except av.InvalidDataError:
            frames, is_damaged = [], True
        for frame in frames:
            stamp = frame.dts if container.format.name == "avi" else frame.pts  # AVI stores only the former
            start = stamp if time is None else start
            stated = 0.0 if start is None or stamp is None else float((stamp - start) * stream.time_base)
            time = 0.0 if time is None else stated if stated > time else time + 1 / rate  # a raw stream has no times
            is_damaged |= frame.is_corrupt
            yield VideoFrame(_photo(converter, frame), time, rate, share)
    length = (container.duration or 0) / av.time_base
    if container.format.name.startswith(_STATE_THEIR_LENGTH) and length - reached > max(3 / rate, 0.05 * length):
        raise _DamageError(f"it is cut short, at {reached:.2f} of {length:.2f} seconds")
    if is_damaged or time is None:
        raise _DamageError("it has no frames" if time is None else "it is damaged, so some frames are missing or wrong")


def _photo(converter: Any, frame: Any) -> Image.Image:
    """FFmpeg converts by the frame's own matrix and range."""
    to_sdr = {"dst_color_trc": _BT709, "dst_color_primaries": _BT709} if frame.color_trc in _HDR_TRANSFERS else {}
    pixels = converter.reformat(frame, format="rgb24", **to_sdr).to_ndarray()
    photo = Image.fromarray(pixels)
    if matrix := frame.side_data.get("DISPLAYMATRIX"):
        a, b, _, c, d = np.frombuffer(matrix, np.int32)[:5].tolist()  # (x, y) is shown at (ax + cy, bx + dy)
        if abs(b) > abs(a):
            photo, a, d = photo.transpose(Image.Transpose.TRANSPOSE), c, b
        for factor, flip in (a, Image.Transpose.FLIP_LEFT_RIGHT), (d, Image.Transpose.FLIP_TOP_BOTTOM):
            photo = photo.transpose(flip) if factor < 0 else photo
    return photo


class VideoWriter:
    """H.264, or VP9 in WebM, in the colours that every player takes. Each frame keeps its time."""

    def __init__(self, container: Any, first: VideoFrame) -> None:
        self._av, self._container, self._last = video_library(), container, -1
        self._converter = self._av.video.reformatter.VideoReformatter()
        if container.format.name == "webm":
            codec, settings = "libvpx-vp9", {"deadline": "realtime", "cpu-used": "6", "crf": "28", "b": "0"}
        else:
            codec, settings = "h264", {"preset": "veryfast", "crf": "20"}
        self._stream = container.add_stream(codec, first.rate, settings)
        self._tick = 1 / first.rate if container.format.name == "avi" else _TICK  # AVI has a frame for each tick
        encoder = self._stream.codec_context
        encoder.width, encoder.height = (size + size % 2 for size in first.photo.size)
        encoder.pix_fmt, encoder.time_base, encoder.color_range = "yuv420p", self._tick, _LIMITED_RANGE
        encoder.colorspace = encoder.color_primaries = encoder.color_trc = _BT709

    def add(self, photo: Image.Image, time: float) -> None:
        pixels = np.asarray(photo)
        if photo.height % 2 or photo.width % 2:  # halved colour needs even sizes
            pixels = np.pad(pixels, [(0, photo.height % 2), (0, photo.width % 2), (0, 0)], "edge")
        frame = self._converter.reformat(
            self._av.VideoFrame.from_ndarray(pixels, "rgb24"),
            self._stream.width,
            self._stream.height,
            "yuv420p",
            dst_colorspace="itu709",
            dst_color_range=_LIMITED_RANGE,
        )
        self._last = max(round(time / self._tick), self._last + 1)
        frame.pts, frame.time_base = self._last, self._tick
        self._container.mux(self._stream.encode(frame))

    def finish(self) -> None:
        self._container.mux(self._stream.encode())


@contextmanager
def video_writer(partial: Path, path: Path, first: VideoFrame) -> Iterator[VideoWriter]:
    """It writes to `partial` the kind of file that `path` names."""
    av = video_library()
    try:
        with av.open(_local(partial), "w", WRITERS[path.suffix.lower()]) as container:
            yield (writer := VideoWriter(container, first))
            writer.finish()
    except av.FFmpegError as error:
        raise Error(f"cannot write {path}: {error.strerror}") from error
