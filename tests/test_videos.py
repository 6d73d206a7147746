"""Reading and writing video files."""

import sys
from pathlib import Path

import av
import numpy as np
import pytest
from support.video_files import COLOURS, quarters, write_video
from support.vision_models import photo

from weebill import Error
from weebill.support.videos import WRITERS, read_video, video_writer


def corners(frame):
    return np.asarray(frame.photo)[[4, -5]][:, [4, -5]].astype(int)


@pytest.mark.parametrize("matrix", ["itu601", "itu709"])
@pytest.mark.parametrize("is_full", [False, True])
def test_the_matrix_and_the_range_are_honoured(tmp_path, matrix, is_full):
    write_video(tmp_path / "v.mp4", [quarters()], matrix=matrix, is_full=is_full)
    (frame,) = read_video(tmp_path / "v.mp4")
    assert np.abs(corners(frame) - COLOURS).max() <= 4


@pytest.mark.parametrize("degrees", [0, 90, 180, -90])
@pytest.mark.parametrize("mirrors", [False, True])
def test_frames_are_turned_upright(tmp_path, degrees, mirrors):
    write_video(tmp_path / "v.MOV", [quarters()] * 2, turn=(degrees, mirrors))
    shown = np.rot90(COLOURS, degrees // 90)[:, :: -1 if mirrors else 1]
    first, second = read_video(tmp_path / "v.MOV")
    assert first.photo.size == second.photo.size == ((32, 48) if degrees % 180 else (48, 32))
    assert np.abs(corners(second) - shown).max() <= 4


@pytest.mark.parametrize(
    "name", ["v.mkv", "v.avi", "v.ts", "v.flv", "v.h264", "v.webm vp8", "v.mpg mpeg4", "v.wmv wmv2", "v.y4m rawvideo"]
)
def test_each_container_gives_every_frame_with_its_time(tmp_path, name):
    name, *codec = name.split()
    write_video(tmp_path / name, [photo(32, 48, seed) for seed in range(6)], *codec)
    np.testing.assert_allclose([frame.time for frame in read_video(tmp_path / name)], np.arange(6) / 10, atol=1e-3)


@pytest.mark.parametrize("suffix", WRITERS)
def test_a_written_video_keeps_colours_and_times(tmp_path, suffix):
    times = [0, 0.1, 0.2, 0.3, 0.4, 1.5]
    write_video(tmp_path / "in.mkv", [quarters()] * 6, times=times)
    frames, path = list(read_video(tmp_path / "in.mkv")), tmp_path / f"out{suffix}"
    with video_writer(path, path, frames[0]._replace(photo=frames[0].photo.crop((0, 0, 47, 31)))) as writer:
        for frame in frames:
            writer.add(frame.photo.crop((0, 0, 47, 31)), frame.time)
    written = list(read_video(path))
    assert len(written) == 6 and np.abs(corners(written[-1]) - COLOURS).max() <= 10
    assert suffix == ".avi" or [round(frame.time, 3) for frame in written] == times


@pytest.mark.parametrize("name", ["concat:a.mp4", "pipe:0.mp4", "file:a.mp4", "-.mp4", "%d é.mp4"])
def test_a_name_is_only_a_name(tmp_path, monkeypatch, name):
    monkeypatch.chdir(tmp_path)
    write_video("a.mp4", [quarters()])
    write_video(name, [quarters()] * 3)
    assert len(list(read_video(Path(name)))) == 3


def test_a_playlist_is_not_followed(tmp_path):
    write_video(tmp_path / "a.mp4", [quarters()])
    (tmp_path / "list.mp4").write_text("ffconcat version 1.0\nfile a.mp4\n")
    with pytest.raises(Error, match=r"list\.mp4: it is not a video"):
        list(read_video(tmp_path / "list.mp4"))


@pytest.mark.parametrize(("name", "options"), [("v.mkv", {}), ("v.mp4", {"movflags": "faststart"})])
def test_a_cut_video_gives_its_first_frames_and_an_error(tmp_path, name, options):
    path, frames = tmp_path / name, []
    write_video(path, [photo(32, 48, seed) for seed in range(30)], options=options)
    path.write_bytes(path.read_bytes()[: path.stat().st_size // 2])
    with pytest.raises(Error, match="cut short"):
        frames.extend(read_video(path))
    assert 5 < len(frames) < 20


def test_files_with_no_pictures(tmp_path):
    with av.open(str(tmp_path / "sound.mkv"), "w") as file:
        sound = av.AudioFrame.from_ndarray(np.zeros((1, 800), np.int16), "s16", "mono")
        sound.sample_rate = 8000
        file.mux(file.add_stream("pcm_s16le", 8000, layout="mono").encode(sound))
    (tmp_path / "empty.mp4").touch()
    for name, reason in {"sound.mkv": "no pictures", "empty.mp4": "not a video", "none.mp4": "No such file"}.items():
        with pytest.raises(Error, match=reason):
            list(read_video(tmp_path / name))


def test_changed_bytes_give_frames_or_an_error(tmp_path):
    path, rng, errors = tmp_path / "v.mp4", np.random.default_rng(0), 0
    write_video(path, [photo(32, 48, seed) for seed in range(4)])
    whole = np.fromfile(path, np.uint8)
    for _ in range(100):
        changed = whole.copy()
        changed[rng.integers(len(whole), size=8)] = rng.integers(256, size=8)
        changed.tofile(path)
        try:
            assert list(read_video(path))
        except Error:
            errors += 1
    assert errors


def test_the_missing_extra_is_named(monkeypatch):
    monkeypatch.setitem(sys.modules, "av", None)
    with pytest.raises(Error, match=r"pip install '\.\[video\]'"):
        next(read_video(Path("v.mp4")))
