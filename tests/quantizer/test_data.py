"""Calibration data, as people keep it."""

import weakref
from unittest import mock

import numpy as np
import pytest
from PIL import ExifTags, Image
from support.quantizer_models import SIDE, images, network

import weebill
from weebill import Error
from weebill.quantizer.data import Samples
from weebill.quantizer.splitting import KEPT_SAMPLES, MAX_FIRST_SAMPLES

GRAPH = network(lambda net, x: net.conv(net.relu(net.conv(x, 4)), 4))


def read(data, preprocess=None):
    return [feed["x0"] for feed in Samples(data, GRAPH, preprocess)]


def test_a_folder_of_photos(tmp_path):
    folder = tmp_path / "my photos"
    (folder / "more").mkdir(parents=True)
    (folder / "more" / "loop").symlink_to(folder)
    pixels = np.random.default_rng(0).integers(0, 256, (30, 40, 4), np.uint8)
    Image.fromarray(pixels[..., :3]).save(folder / "A.JPG")
    Image.fromarray(pixels).save(folder / "more" / "alpha.png")
    Image.fromarray(pixels[..., 0]).save(folder / "grey.png")
    (folder / "notes.txt").write_text("taken in May")
    (folder / "cut.jpg").write_bytes((folder / "A.JPG").read_bytes()[:700])
    with pytest.warns(UserWarning, match="3 samples are too few"):
        report = weebill.quantize(GRAPH, folder, preprocess="yolo").report
    assert (report.calibrated, report.held_out, len(report.skipped)) == (3, 0, 2)
    assert "notes.txt: not an image" in str(report)
    assert "cut.jpg" in str(report)


def test_a_photo_is_turned_upright(tmp_path):
    upright = Image.fromarray(np.random.default_rng(0).integers(0, 256, (30, 40, 3), np.uint8))
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = 6
    upright.transpose(Image.Transpose.ROTATE_90).save(tmp_path / "turned.png", exif=exif)
    np.testing.assert_array_equal(read(tmp_path, "yolo"), read(np.asarray(upright), "yolo"))


def test_arrays_in_every_form(tmp_path):
    data = images(5)
    np.save(tmp_path / "data.npy", data)
    np.savez_compressed(tmp_path / "named.npz", x0=data[:, None], labels=np.arange(5))
    np.savez(tmp_path / "unnamed.npz", data)
    forms = [data, {"x0": data}, list(data), (x[None] for x in data), [{"x0": data[:2]}, data[2:]], *tmp_path.iterdir()]
    for form in forms:
        assert sorted(x.tobytes() for x in read(form)) == sorted(x.tobytes() for x in data)


def test_samples_are_not_kept():
    alive, most = weakref.WeakValueDictionary(), 0

    def watched(samples):
        nonlocal most
        for index, feed in enumerate(iterate(samples)):
            alive[index], most = feed["x0"], max(most, len(alive))
            yield feed

    iterate = Samples.__iter__
    with mock.patch.object(Samples, "__iter__", watched):
        report = weebill.quantize(GRAPH, (images(1, seed)[0] for seed in range(300))).report
    assert (report.calibrated, report.held_out) == (300 - KEPT_SAMPLES, KEPT_SAMPLES)
    assert 0 <= most - KEPT_SAMPLES - MAX_FIRST_SAMPLES <= 2


def test_bad_data(tmp_path):
    (tmp_path / "empty").mkdir()
    (tmp_path / "broken.npy").write_bytes(b"\x93NUMPY")
    (tmp_path / "broken.npz").write_text("no archive")
    np.savez(tmp_path / "other.npz", a=images(2), b=images(2))
    Image.new("RGB", (4, 4)).save(tmp_path / "photo.png")
    with_nan = images(20)
    with_nan[7, 0, 0, 0] = np.nan
    for data, message in [
        (tmp_path / "empty", "has no samples"),
        ([], "has no samples"),
        (tmp_path / "absent", "there is no file or folder"),
        (tmp_path / "broken.npy", "as a NumPy file"),
        (tmp_path / "broken.npz", "as a NumPy file"),
        (tmp_path / "other.npz", "no array for input 'x0'; it has 'a', 'b'"),
        (tmp_path / "photo.png", "say how to preprocess"),
        (with_nan, "NaN or infinity, in sample 7"),
        (np.zeros((4, SIDE, SIDE, 3), np.float32), "neither one sample"),
        (np.zeros((4, 3, SIDE, SIDE), np.uint8), "must be float32"),
        ([None], "must hold numbers"),
        (3, "must be a folder"),
    ]:
        with pytest.raises(Error, match=message):
            weebill.quantize(GRAPH, data)


def test_arrays_are_frames_as_the_device_gets_them():
    pixels = np.random.default_rng(0).integers(0, 256, (30, 40, 3), np.uint8)
    np.testing.assert_array_equal(read(pixels[..., ::-1], {"frame": "bgr"}), read(pixels, {}))
    np.testing.assert_array_equal(read(Image.fromarray(pixels), {"frame": "bgr"}), read(pixels, {}))
    white = np.repeat(np.uint8([235, 235, 128]), 80).reshape(30, 8, 1)
    assert np.unique(read(white, {"frame": "nv12"})).tolist() == [255]
