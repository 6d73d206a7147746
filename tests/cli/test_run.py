"""weebill run, on arrays and on images."""

from pathlib import Path

import numpy as np
import pytest
from PIL import Image
from support.onnx_models import Input

from weebill.execution.images import ImageOptions, load_image
from weebill.session import Port

PIXELS = np.random.default_rng(0).integers(0, 256, (6, 8, 3), np.uint8)
CHW = PIXELS.transpose(2, 0, 1)


@pytest.fixture
def difference(cli, save_model):
    np.save("a.npy", [5.0, 1.0, 9.0])
    np.save("b.npy", np.float32([1, 2, 3]))
    np.savez("both.npz", b=[1.0, 2.0, 3.0], a=[5.0, 1.0, 9.0], unused=[0])
    np.savez("one.npz", [1.0, 2.0, 3.0])
    return save_model("y = Sub(a, b)", {"a": (3,), "b": (3,)})


@pytest.fixture
def photo(cli):
    Image.fromarray(PIXELS).save("my photo.PNG")
    return Path("my photo.PNG")


@pytest.mark.parametrize("files", ["a.npy b.npy", "b=b.npy a.npy", "b.npy a=a.npy", "both.npz", "a.npy b=one.npz"])
def test_files_find_their_inputs(cli, difference, files):
    (y,) = cli.json("run", difference, *files.split(), "-o", "new/folder")["outputs"]
    assert np.load(y["file"]).tolist() == [4, -1, 6] and y["file"] == "new/folder/0.npy"
    assert (y["min"], y["max"], y["mean"], y["largest"][0]) == (-1, 6, 3, {"index": 2, "value": 6})


@pytest.mark.parametrize(
    ("files", "message"),
    [
        ("a.npy", "no file gives input 'b'"),
        ("a.npy b.npy b.npy", "no input is left"),
        ("both.npz a=a.npy", "given twice"),
        ("a.npy c=b.npy", "the model takes 'a', 'b'"),
        ("one.npz", "holds ['arr_0']"),
        ("a.npy missing.npy", "cannot read missing.npy"),
        ("a.npy cut.npy", "not a valid .npy"),
        ("cut.npz", "not a valid .npz"),
        ("a.npy objects.npy", "not a valid .npy"),
        ("a.npy long.npy", "must have shape [3]"),
        ("a.npy photo.png", "not that of one image"),
        ("both.npz --scale 2", "apply to images"),
        ("both.npz -o a.npy", "cannot make the folder"),
    ],
)
def test_bad_files(cli, difference, files, message):
    Path("cut.npy").write_bytes(Path("a.npy").read_bytes()[:-4])
    Path("cut.npz").write_bytes(Path("both.npz").read_bytes()[:-40])
    np.save("objects.npy", np.array([None] * 3))
    np.save("long.npy", np.zeros(4))
    assert message in cli.error("run", difference, *files.split())


def test_nan_is_counted_and_is_valid_json(cli, difference):
    np.save("a.npy", [np.nan, 4, np.inf])
    (y,) = cli.json("run", difference, "a.npy", "b.npy")["outputs"]
    assert (y["not_finite"], y["mean"]) == (2, 2)
    assert "NaN or infinite" in cli.text("run", difference, "a.npy", "b.npy")


@pytest.mark.parametrize(
    ("port", "options", "expected"),
    [
        ((1, 3, 6, 8), "", CHW[None]),
        (("n", "h", "w", 3), "--scale 1/255", PIXELS[None] / 255),
        ((3, "h", "w"), "--bgr --mean 1,2,3 --scale 2", (CHW[::-1] - np.reshape([1, 2, 3], (3, 1, 1))) * 2),
        ((1, "c", "h", "w"), "--layout chw", CHW[None]),
        ((1, 1, 6, 8), "", np.asarray(Image.fromarray(PIXELS).convert("L"))[None, None]),
        ((1, 12, 5, 3), "", np.asarray(Image.fromarray(PIXELS).resize((5, 12), Image.Resampling.BILINEAR))[None]),
        (Input((1, 6, 8, 3), np.uint8), "", PIXELS[None]),
        (Input((1, 6, 8, 3), np.int8), "", PIXELS[None].astype(int) - 128),
    ],
)
def test_images(cli, save_model, photo, port, options, expected):
    text = cli.text("run", save_model("y = Identity(x)", {"x": port}), photo, *options.split(), "-o", ".")
    assert "8x6 image" in text and ("no --mean or --scale" in text) == ("--scale" not in options)
    assert np.load("0.npy").shape == expected.shape
    np.testing.assert_allclose(np.load("0.npy"), expected, rtol=1e-6, equal_nan=False)


def test_an_image_is_turned_upright_and_quantized(tmp_path):
    exif = Image.Exif()
    exif[0x0112] = 6  # a quarter turn clockwise
    Image.fromarray(PIXELS).save(tmp_path / "turned.png", exif=exif)
    port = Port(np.dtype(np.int8), (None, None, 3), 1 / 255, -128)
    array, said = load_image(tmp_path / "turned.png", "x", port, ImageOptions(scale="1/255"))
    assert array.tolist() == (np.rot90(PIXELS, -1).astype(int) - 128).tolist() and "quantized" in said


@pytest.mark.parametrize(
    ("port", "options", "message"),
    [
        ((1, 3, 6, 3), "", "--layout chw or"),
        ((1, 5, 6, 8), "", "1, 3 or 4 channels"),
        ((1, 3, 6, 8), "--mean 1,2", "one for each channel"),
        ((1, 3, 6, 8), "--scale 1/0", "--scale takes"),
        (Input((1, 3, 6, 8), np.uint8), "--scale 2", "has no scale"),
    ],
)
def test_bad_image_options(cli, save_model, photo, port, options, message):
    assert message in cli.error("run", save_model("y = Identity(x)", {"x": port}), photo, *options.split())


def test_damaged_images(cli, save_model, photo):
    model = save_model("y = Identity(x)", {"x": (1, 3, 6, 8)})
    photo.write_bytes(photo.read_bytes()[:100])
    assert "cannot read my photo.PNG" in cli.error("run", model, photo)
    photo.write_text("not a photo")
    assert "is not an image" in cli.error("run", model, photo)


@pytest.mark.parametrize("name", ["deep.png", "deep.tiff"])
def test_a_16_bit_image_gives_the_8_bit_result(cli, save_model, name):
    Image.fromarray(PIXELS[..., 0].astype(np.uint16) * 257).save(name)
    cli.text("run", save_model("y = Identity(x)", {"x": (1, 1, 6, 8)}), name, "-o", "out")
    np.testing.assert_array_equal(np.load("out/0.npy")[0, 0], PIXELS[..., 0])
