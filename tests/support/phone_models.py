"""The models and inputs that the Java API and the Swift API are tried on."""

import shutil

import numpy as np
from support import graph_models, vision_models
from support.onnx_models import parse

import weebill
from weebill.ir.graph import Quantization, dims

NAME = "鳥 🐦"
STRIDE = 96
RNG = np.random.default_rng(0)
CODES = RNG.integers(-128, 128, (1, 6, 6, 16), np.int8)
FRAME = RNG.integers(0, 256, (75, STRIDE), np.uint8)


def quantized_conv():
    b = graph_models.Net()
    x = b.data(*CODES.shape, dtype=np.int8)
    x.quantization = Quantization(0.25, 3)
    weights = b.dequantize(b.codes(8, 3, 3, 16), 0.01)
    return b.done(b.quantize(b.conv(b.dequantize(x, 0.25, 3), 8, weights=weights), 4))


def negation_of_any_rows():
    b = graph_models.Net()
    return b.finish({NAME: b.map("neg", b.input("é", np.float32, (dims.symbol("rows"), 2)))})


def of_each_type():
    b = graph_models.Net()
    return b.done(*(b.map("neg", b.data(1, dtype=t)) for t in (np.float64, np.int8, np.int16, np.int32, np.int64)))


def with_a_cache():
    b = graph_models.Net()
    return b.done(graph_models.cache(b, b.data(1, 1, 2)))


def endless():
    body = "(int64 i, bool c, float[65536] a) => (bool d, float[65536] b) { d = Identity(c) b = Sin(a) }"
    return parse(f'y = Loop(n, "", x) <body = trip {body}>', {"x": (65536,)}, {"n": np.int64(10**7)})


def frame_mirror(frame):
    return weebill.compile(vision_models.mirror(1, 3, 16, 16), preprocess={"preset": "yolo", "frame": frame})


def write_models(folder):
    graphs = {"conv": quantized_conv, "free": negation_of_any_rows, "types": of_each_type, "cache": with_a_cache}
    for name, graph in (graphs | {"endless": endless}).items():
        weebill.compile(graph()).save(folder / f"{name}.wb")
    for frame in ("i420", "rgbx"):
        frame_mirror(frame).save(folder / f"{frame}.wb")
    shutil.copy(folder / "conv.wb", folder / f"{NAME}.wb")
    CODES.tofile(folder / "conv.bin")
    FRAME.tofile(folder / "frame.bin")


def expected(folder):
    """What Python makes of the same inputs."""
    planes = FRAME[:50, :70], FRAME[50:, 0:70:2], FRAME[50:, 1:70:2]
    inputs = {"conv": CODES, "i420": planes, "rgbx": FRAME[:, :80].reshape(75, 20, 4)}
    return {name: weebill.Session(folder / f"{name}.wb").run({"x0": x})["y0"].ravel() for name, x in inputs.items()}
