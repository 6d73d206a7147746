"""Frames as cameras give them, and the resizing of Ultralytics' predictor, against OpenCV."""

import ctypes
import tracemalloc
import warnings
from dataclasses import replace

import cv2
import numpy as np
import pytest
from PIL import Image
from support.graph_models import Net
from support.vision_models import mirror, photo, run

import weebill
from weebill import compiler
from weebill.execution.images import ImageOptions, load_frame
from weebill.execution.local import LocalExecutor
from weebill.formats.importer import ReadOptions
from weebill.ir.graph import dims
from weebill.native import binding
from weebill.quantizer.images import Preprocessor
from weebill.support.frames import FrameFormat

TO_RGB = {
    "bgr": cv2.COLOR_BGR2RGB,
    "grey": cv2.COLOR_GRAY2RGB,
    "rgbx": cv2.COLOR_RGBA2RGB,
    "bgrx": cv2.COLOR_BGRA2RGB,
    "yuyv": cv2.COLOR_YUV2RGB_YUYV,
    "uyvy": cv2.COLOR_YUV2RGB_UYVY,
    "nv12": cv2.COLOR_YUV2RGB_NV12,
    "nv21": cv2.COLOR_YUV2RGB_NV21,
    "i420": cv2.COLOR_YUV2RGB_I420,
}
CANVAS = 48, 64


def noise(*shape):
    return np.random.default_rng(sum(shape)).integers(0, 256, shape, np.uint8)


def frame_in(name, height, width):
    """In OpenCV's shape, which has no axis for one channel."""
    return noise(*FrameFormat(name).shape(height, width)).squeeze()


def bytes_mirror(*size, **metadata):
    return replace(mirror(*size or CANVAS, 3, dtype=np.uint8), metadata=metadata)


def fitter(graph=None, threads=1, optimize="speed", **options):
    session = weebill.Session(weebill.compile(graph or bytes_mirror(), preprocess=options, optimize=optimize), threads)
    return lambda frame, **others: session.run({"x0": frame, **others})["y0"]


def letterbox(rgb, canvas=CANVAS, stride=None):
    ratio = min(side / own for side, own in zip(canvas, rgb.shape, strict=False))
    height, width = (max(round(own * ratio), 1) for own in rgb.shape[:2])
    spare = np.subtract(canvas, (height, width)) % (stride or 1 << 20)
    return np.pad(
        cv2.resize(rgb, (width, height)), [*zip(spare // 2, -(-spare // 2), strict=True), (0, 0)], constant_values=114
    )


def test_the_yolo_preset_gives_the_bytes_of_opencvs_letterbox():
    fit = fitter(preset="yolo", threads=2)
    ties = [(37, 128), (39, 128), (96, 41)]
    for size in [CANVAS, (96, 128), (108, 192), (30, 64), (481, 333), (7, 11), (1, 1), (2, 2900), (1000, 3), *ties]:
        frame = noise(*size, 3)
        np.testing.assert_array_equal(fit(frame), letterbox(frame), str(size))


@pytest.mark.parametrize("name", TO_RGB)
def test_each_format_gives_what_opencvs_conversion_does(name):
    for filter in ("opencv", "pillow"):
        fit, from_rgb = fitter(frame=name, filter=filter), fitter(filter=filter)
        for size in (CANVAS, (144, 192), (150, 202), (20, 6)):
            frame = frame_in(name, *size)
            np.testing.assert_array_equal(fit(frame), from_rgb(cv2.cvtColor(frame, TO_RGB[name])))


@pytest.mark.parametrize(
    ("matrix", "range", "red", "green", "blue"),
    [
        ("bt601", "limited", (81, 90, 240), (145, 54, 34), (41, 240, 110)),
        ("bt601", "full", (76, 85, 255), (150, 44, 21), (29, 255, 107)),
        ("bt709", "limited", (63, 102, 240), (173, 42, 26), (32, 240, 118)),
        ("bt709", "full", (54, 99, 255), (182, 30, 12), (18, 255, 116)),
    ],
)
def test_colour_bars(matrix, range, red, green, blue):
    black, white = (0, 255) if range == "full" else (16, 235)
    bars = [red, green, blue, (black, 128, 128), (white, 128, 128)]
    frame = np.array([[y, u, y, v] for y, u, v in bars], np.uint8).reshape(1, -1, 2)
    colours = np.r_[255 * np.eye(3), [[0] * 3, [255] * 3]].repeat(2, 0)[None]
    got = fitter(bytes_mirror(1, 10), frame="yuyv", matrix=matrix, range=range, layout="hwc")(frame)
    np.testing.assert_allclose(got, colours, 0, 1)
    np.testing.assert_allclose(
        FrameFormat("yuyv", matrix, range).from_rgb(colours.astype(np.uint8)), frame.astype(int), 0, 1
    )


def padded(plane):
    room = np.full((len(plane) + 2, plane.shape[1] + 7, *plane.shape[2:]), 99, np.uint8)
    room[1:-1, 3:-4] = plane
    return room[1:-1, 3:-4]


def layouts_of(name, frame):
    """Ways to hold it that need no copy."""
    if not FrameFormat(name).is_420:
        return [padded(frame), (padded(frame),)]
    luma, chroma = np.split(frame, [len(frame) // 3 * 2])
    if name != "i420":
        return [padded(frame), (luma, padded(chroma)), (padded(luma), padded(chroma.reshape(len(chroma), -1, 2)))]
    u, v = chroma.reshape(2, len(chroma), -1)
    android = padded(np.dstack([v, u]))
    return [(padded(luma), u, padded(v)), (luma, android[..., 1], android[..., 0])]


@pytest.mark.parametrize("name", ["rgb", *TO_RGB])
def test_strides_and_planes_are_read_in_place(name):
    frame = frame_in(name, 400, 602)
    for filter, optimize in (("opencv", "speed"), ("pillow", "memory")):
        executor = LocalExecutor(bytes_mirror(), preprocess={"frame": name, "filter": filter}, optimize=optimize)
        expected = executor.run({"x0": frame})["y0"]
        for given in layouts_of(name, frame):
            tracemalloc.start()
            got = executor.run({"x0": given})["y0"]
            peak = tracemalloc.get_traced_memory()[1]
            tracemalloc.stop()
            np.testing.assert_array_equal(got, expected)
            assert peak < frame.size // 8
            np.testing.assert_array_equal(executor.ports.checked({"x0": given})["x0"].squeeze(), frame)
            np.testing.assert_array_equal(executor.run({"x0": given}, ["y0"])["y0"], expected)
        for copied in (frame[::-1].copy()[::-1], np.asfortranarray(frame), padded(frame), frame):
            np.testing.assert_array_equal(executor.run({"x0": copied})["y0"], expected)


def test_a_frame_that_the_graph_also_reads_is_copied():
    graph, frame = compiler.read(bytes_mirror(), ReadOptions(preprocess="yolo")), noise(120, 130, 3)
    b = Net()
    doubled = b.map("add", graph.inputs[0], graph.inputs[0])
    for nodes, extra in ((b.graph.nodes, doubled), ([], graph.inputs[0])):
        session = weebill.Session(replace(graph, nodes=graph.nodes + nodes, outputs=graph.outputs | {"z": extra}))
        outputs = session.run({"x0": padded(frame)})
        np.testing.assert_array_equal(outputs["y0"], letterbox(frame))
        np.testing.assert_array_equal(outputs["z"], frame + frame if nodes else frame)


@pytest.mark.parametrize(
    ("name", "planes", "message"),
    [
        ("nv12", [(8, 8)], "has 2 planes, not 1"),
        ("nv12", [(8, 8), (4, 4)], "half its height"),
        ("i420", [(7, 8), (3, 4), (3, 4)], "even sides"),
        ("rgb", [(8,)], "2 or 3 axes"),
        ("yuyv", [(8, 7, 2)], "multiple of 2"),
        ("yuyv", [(8, 8, 3)], "must have shape"),
    ],
)
def test_bad_planes(name, planes, message):
    with pytest.raises(weebill.Error, match=message):
        fitter(frame=name)(tuple(noise(*shape) for shape in planes))


def test_the_c_api_takes_one_padded_buffer_and_checks_it():
    frame, session = (
        frame_in("i420", 20, 36),
        weebill.Session(weebill.compile(bytes_mirror(), preprocess={"frame": "i420"})),
    )
    runtime, handle = binding.runtime(), session._handle
    rows = [*frame[:20], *frame[20:].reshape(20, 18)]
    memory = np.concatenate([np.pad(row, (0, len(row) // 9)) for row in rows])[:-2]

    def set_frame(height=20, count=1, data=memory.ctypes.data, bytes=memory.size, row=40, pixel=0):
        planes = (binding.Plane * 4)(*[binding.Plane(data, bytes, row, pixel)] * 4)
        binding.check(runtime.wb_set_frame(handle, 36, height, planes, count))

    set_frame()
    binding.check(runtime.wb_run(handle))
    np.testing.assert_array_equal(binding.copy_of(session._outputs["y0"]), fitter(frame="i420")(frame))
    refused = {"needs 1198 bytes": {"bytes": 1197}, "but has 0": {"data": None}, "has 3 planes, not 2": {"count": 2}}
    refused |= {"row stride": {"row": 35}, "from 36 to": {"row": ctypes.c_size_t(-40).value}, "pixel": {"pixel": 2}}
    for message, wrong in refused.items():
        with pytest.raises(weebill.Error, match=message):
            set_frame(**wrong)
        assert runtime.wb_run(handle)
    for message, wrong in {"even height": {"height": 19}, "1 to 3": {"count": 4}, "axis 0": {"height": -2}}.items():
        with pytest.raises(weebill.Error, match=message):
            set_frame(**wrong)
    plain = weebill.Session(bytes_mirror())
    with pytest.raises(weebill.Error, match="takes no frames"):
        binding.check(runtime.wb_set_frame(plain._handle, 1, 1, None, 1))


@pytest.mark.parametrize(("name", "optimize"), [("bgr", "memory"), ("yuyv", "speed"), ("i420", "speed")])
def test_a_region_is_a_crop_of_the_converted_frame(name, optimize):
    frame = frame_in(name, 120, 200)
    rgb = cv2.cvtColor(frame, TO_RGB[name])
    fixed = fitter(preset="yolo", frame=name, region=(31, 7, 170, 100))
    np.testing.assert_array_equal(fixed(frame), letterbox(rgb[7:100, 31:170]))
    with pytest.raises(weebill.Error, match="at least 170"):
        fixed(frame_in(name, 120, 168))
    boxes = {
        (31.9, 7.2, 170.5, 100): np.s_[7:100, 31:170],
        (-5, -1e30, np.inf, 999): np.s_[:, :],
        (190, 3, 400, 4): np.s_[3:4, 190:],
        (50, 60, 50, 10): np.s_[60:61, 50:51],
        (300, 300, 400, 400): np.s_[-1:, -1:],
    }
    for preset in ("yolo", "imagenet"):
        chosen, whole = fitter(preset=preset, frame=name, region="input", optimize=optimize), fitter(preset=preset)
        for box, part in boxes.items():
            np.testing.assert_array_equal(chosen(frame, region=np.float32(box)), whole(rgb[part]), str(box))


def test_ultralytics_other_predictors():
    def canvas(frame, size, **metadata):
        return fitter(bytes_mirror(*size, imgsz=str(list(size)), **metadata), preset="yolo")(frame)

    frame = photo(50, 77)
    for metadata in ({"task": "depth"}, {"head": "RTDETRDecoder"}, {"description": "Ultralytics rtdetr-l model"}):
        np.testing.assert_array_equal(canvas(frame, CANVAS, **metadata), cv2.resize(frame, CANVAS[::-1]))
    # torchvision makes the longer side 49 and 47 by rounding down, and rounds margins of 8.5 and 7.5 to 8.
    for width, scaled in ((77, 49), (74, 47)):
        resized = Image.fromarray(frame[:, :width]).resize((scaled, 32), Image.Resampling.BILINEAR)
        got = canvas(frame[:, :width], (32, 32), task="classify")
        np.testing.assert_allclose(got, np.asarray(resized, int)[:, 8:40], 0, 1)
    stretched = Image.fromarray(frame).resize(CANVAS[::-1], Image.Resampling.BILINEAR)
    np.testing.assert_allclose(canvas(frame, CANVAS, task="classify"), np.asarray(stretched, int), 0, 1)
    chosen = fitter(bytes_mirror(task="classify"), preset="yolo", fit="letterbox", filter="opencv")
    np.testing.assert_array_equal(chosen(frame), letterbox(frame))


def test_a_dynamic_export_gets_the_least_rectangle_of_a_pinned_frame():
    graph = bytes_mirror(dims.symbol("h"), dims.symbol("w"), imgsz="[64, 64]", stride="16")
    options = {"preset": "yolo", "layout": "hwc"}
    for size in ((90, 160), (101, 200), (200, 30)):
        frame = noise(*size, 3)
        got = run(graph, frame, preprocess=options, shapes={"x0": frame.shape})
        np.testing.assert_array_equal(got, letterbox(frame, (64, 64), 16))
    np.testing.assert_array_equal(run(graph, frame, preprocess=options), letterbox(frame, (64, 64)))


@pytest.mark.parametrize("name", TO_RGB)
def test_photos_become_frames_for_the_commands_and_for_calibration(name):
    smooth = Image.fromarray(photo(4, 4)).resize((131, 97), Image.Resampling.BILINEAR)
    options = {"frame": name, "region": (2, 2, 120, 90)}
    options |= {"matrix": "bt709", "range": "full"} if FrameFormat(name).is_yuv else {}
    executor = LocalExecutor(bytes_mirror(), preprocess=options)
    shown, frame = load_frame(smooth, executor.ports.frame_format("x0"), ImageOptions())
    assert FrameFormat(name).size(frame.shape) == shown.size[::-1]
    got, calibration = executor.run({"x0": frame})["y0"], Preprocessor(options, bytes_mirror())
    np.testing.assert_array_equal(calibration.array(frame), got)
    np.testing.assert_allclose(calibration.photo(smooth).astype(int), got, 0, 3)
    assert calibration.photo(smooth.resize((9, 9))).shape == got.shape


@pytest.mark.parametrize("option", [{"matrix": "bt709"}, {"range": "full"}, {"crop": 0.5}])
def test_an_option_that_has_no_effect_is_named(option):
    with pytest.warns(UserWarning, match=f"{next(iter(option))} has no effect without"):
        weebill.compile(bytes_mirror(), preprocess=option)
    with warnings.catch_warnings(action="error"):
        weebill.compile(bytes_mirror(), preprocess={"frame": "nv12", "fit": "crop", **option})
        weebill.compile(bytes_mirror(), preprocess={"preset": "imagenet", "fit": "stretch"})
