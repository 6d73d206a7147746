"""From a frame to a network's input, against Pillow."""

import numpy as np
import pytest
from PIL import Image
from support.graph_models import Net, names
from support.vision_models import mirror, photo, run

import weebill
from weebill import compiler
from weebill.formats import text
from weebill.formats.importer import ReadOptions
from weebill.ir.graph import Quantization, dims
from weebill.passes.pipeline import optimize

MEAN, DEVIATION = np.array([0.485, 0.456, 0.406]), np.array([0.229, 0.224, 0.225])


def pillow_canvas(frame, size, scaled):
    canvas = Image.new("RGB", size[::-1], (114,) * 3)
    margins = zip(size[::-1], scaled[::-1], strict=True)
    corner = tuple((side - own) // 2 if own <= side else -round((own - side) / 2) for side, own in margins)
    canvas.paste(Image.fromarray(frame).resize(scaled[::-1], Image.Resampling.BILINEAR), corner)
    return np.asarray(canvas).astype(int)


@pytest.mark.parametrize("fit", ["stretch", "letterbox", "crop"])
def test_one_model_fits_frames_of_any_size(fit):
    size = np.array([48, 64])
    session = weebill.Session(weebill.compile(mirror(1, *size, 3), preprocess={"fit": fit}))
    assert session.inputs["x0"][:2] == (np.uint8, (None, None, 3))
    for sides in [(48, 64), (30, 64), (481, 333), (7, 11), (1, 1), (2, 900), (1000, 3)]:
        ratios = size / sides
        ratio = {"stretch": ratios, "letterbox": ratios.min(), "crop": ratios.max()}[fit]
        scaled = tuple(np.maximum(np.floor(ratio * np.array(sides) + (1e-9 if fit == "crop" else 0.5)), 1).astype(int))
        frame = photo(*sides)
        canvas = session.run({"x0": frame})["y0"][0]
        np.testing.assert_allclose(canvas, pillow_canvas(frame, tuple(size), scaled), rtol=0, atol=1)
    with pytest.raises(weebill.Error):
        session.run({"x0": np.zeros((0, 5, 3), np.uint8)})


@pytest.mark.parametrize("shape", [(1, 3, 28, 28), (3, 28, 28), (1, 28, 28, 3), (dims.symbol("n"), 3, 28, 28)])
@pytest.mark.parametrize("dtype", [np.float32, np.float16])
def test_imagenet_in_every_layout(shape, dtype):
    frame = photo(64, 96)
    got = run(mirror(*shape, dtype=dtype), frame, preprocess="imagenet")
    assert (got.dtype, got.shape[-3:]) == (dtype, shape[-3:])
    got = got.squeeze() if shape[-1] == 3 else got.squeeze().transpose(1, 2, 0)
    np.testing.assert_allclose((got * DEVIATION + MEAN) * 255, pillow_canvas(frame, (28, 28), (32, 48)), 0, 1.2)


@pytest.mark.parametrize(("width", "resized", "left"), [(99, 49, 10), (95, 47, 10), (91, 45, 8)])
def test_imagenet_crops_where_torchvision_does(width, resized, left):
    """Resize(32) rounds the longer side down, and CenterCrop(28) rounds half a pixel of margin to even."""
    frame = photo(64, width)
    wanted = Image.fromarray(frame).resize((resized, 32), Image.Resampling.BILINEAR).crop((left, 2, left + 28, 30))
    got = run(mirror(28, 28, 3), frame, preprocess="imagenet")
    np.testing.assert_allclose((got * DEVIATION + MEAN) * 255, wanted, 0, 1.2)


def test_colour_orders_and_grey():
    frame, colour, grey = photo(8, 10), mirror(8, 10, 3), mirror(8, 10, 1)
    np.testing.assert_array_equal(run(colour, frame, preprocess={"frame": "bgr"}), frame[..., ::-1])
    np.testing.assert_array_equal(run(colour, frame, preprocess={"frame": "bgr", "order": "bgr"}), frame)
    options = {"order": "bgr", "mean": (1, 2, 3), "scale": 2}
    np.testing.assert_array_equal(run(colour, frame, preprocess=options), (frame[..., ::-1] - [1, 2, 3]) * 2)
    np.testing.assert_array_equal(run(colour, frame[..., :1], preprocess={"frame": "grey"}), frame[..., [0, 0, 0]])
    np.testing.assert_allclose(run(grey, frame, preprocess={})[..., 0], Image.fromarray(frame).convert("L"), 0, 1)


def test_nv12_colour_bars():
    bars = {(235, 128, 128): (255,) * 3, (16, 128, 128): (0,) * 3, (81, 90, 240): (255, 0, 0)}
    bars |= {(145, 54, 34): (0, 255, 0), (41, 240, 110): (0, 0, 255)}
    yuv = np.array(list(bars), np.uint8).repeat(20, 0)
    frame = np.r_[np.tile(yuv[:, 0], (20, 1)), np.tile(yuv[::2, 1:].reshape(-1), (10, 1))][..., None]
    session = weebill.Session(weebill.compile(mirror(20, 50, 3), preprocess={"frame": "nv12", "fit": "letterbox"}))
    canvas = session.run({"x0": frame})["y0"]
    np.testing.assert_allclose(canvas[5:15, 5::10], np.tile(list(bars.values()), (10, 1, 1)), 0, 1)
    assert (canvas[:5] == 114).all()
    for odd in (frame[1:], frame[:, 1:]):
        with pytest.raises(weebill.Error):
            session.run({"x0": odd})


@pytest.mark.parametrize(
    ("preset", "scale", "zero", "has_table"), [("yolo", 1 / 255, 0, False), ("imagenet", 0.02, 114, True)]
)
def test_a_quantized_network_never_sees_a_float_image(preset, scale, zero, has_table):
    b = Net()
    graph = b.done(b.move_axis(b.quantize(b.data(1, 3, 16, 16), scale, zero, np.uint8), 1, 3))
    optimized = optimize(compiler.read(graph, ReadOptions(preprocess=preset)))
    assert names(optimized) == ["FitImage"]
    assert (optimized.nodes[0].op.table is not None) == has_table
    real = run(mirror(1, 16, 16, 3), photo(40, 30), preprocess=preset)
    np.testing.assert_array_equal(
        run(graph, photo(40, 30), preprocess=preset), np.rint(real / np.float32(scale)) + zero
    )


def test_integer_inputs():
    frame = photo(8, 8).astype(int)

    def codes(dtype, quantization, **options):
        graph = mirror(8, 8, 3, dtype=dtype, quantization=quantization)
        return run(graph, frame.astype(np.uint8), preprocess={"fit": "stretch"} | options)

    np.testing.assert_array_equal(codes(np.uint8, None, preset="yolo"), frame)
    np.testing.assert_array_equal(codes(np.int8, Quantization(3 / 255, 5), preset="yolo"), np.rint(frame / 3) + 5)
    from_minus_one_to_one = Quantization(1 / 128, 0)
    np.testing.assert_array_equal(codes(np.int8, from_minus_one_to_one, preset="imagenet"), frame - 128)
    np.testing.assert_array_equal(codes(np.int8, from_minus_one_to_one, scale=1 / 128), frame.clip(0, 127))


def test_free_and_pinned_sizes():
    graph = mirror(1, 3, dims.symbol("h"), dims.symbol("w"))
    with pytest.raises(weebill.Error, match="size=640"):
        weebill.compile(graph, preprocess="yolo")
    model = weebill.compile(graph, preprocess={"size": (8, 12)}, shapes={"x0": (20, "w", 3)})
    session = weebill.Session(model)
    assert (session.inputs["x0"].shape, session.outputs["y0"].shape) == ((20, None, 3), (1, 3, 8, 12))
    assert run(graph, photo(9, 9), preprocess="yolo", shapes={"x0": (1, 3, 6, 7)}).shape == (1, 3, 6, 7)


def test_the_text_form_holds_it(tmp_path):
    graph = compiler.read(mirror(1, 3, 16, 16), ReadOptions(preprocess="imagenet"))
    for version in (graph, optimize(graph)):
        text.write(version, tmp_path / "m.wbt")
        np.testing.assert_array_equal(run(tmp_path / "m.wbt", photo(30, 50)), run(graph, photo(30, 50)))
    with pytest.raises(weebill.Error, match="already"):
        weebill.compile(graph, preprocess="yolo")


@pytest.mark.parametrize(
    ("shape", "options", "message"),
    [
        ((1, 3, 8, 8), "coco", "imagenet or yolo"),
        ((1, 3, 8, 8), 7, "a dict of options"),
        ((1, 3, 8, 8), {"std": 2}, "no option 'std'"),
        ((1, 3, 8, 8), {"mean": (1, 2)}, "2 numbers"),
        ((1, 3, 8, 8), {"scale": float("nan")}, "scale must be a number"),
        ((1, 3, 8, 8), {"fill": 256}, "from 0 to 255"),
        ((1, 3, 8, 8), {"size": 9}, "network's input"),
        ((1, 3, 8, 8), {"region": (4, 0, 4, 9)}, "x1 < x2"),
        ((1, 3, 8, 8), {"region": "box"}, "region must be input"),
        ((1, 3, 8, 8), {"input": "other"}, "x0"),
        ((1, 3, 8, 3), {}, "first or last"),
        ((1, 5, 8, 8), {}, "1 or 3 channels"),
        ((2, 3, 8, 8), {}, "not one image"),
    ],
)
def test_bad_options(shape, options, message):
    with pytest.raises(weebill.Error, match=message):
        weebill.compile(mirror(*shape), preprocess=options)
