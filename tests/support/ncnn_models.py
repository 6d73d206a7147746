"""Writes small ncnn models, and runs them through ncnn and through weebill."""

import ncnn
import numpy as np
from support.running import run

from weebill.formats.importer import ReadOptions
from weebill.formats.ncnn import read

TAGS = {"float32": 0, "float16": 0x01306B47, "int8": 0x000D4B38}


def noise(*shape, low=-1.0, high=1.0, seed=0):
    return np.random.default_rng([seed, *shape]).uniform(low, high, shape).astype(np.float32)


def raw(*shape, **limits):
    return noise(*shape, **limits).tobytes()


def scales(count, around=100):
    return raw(count, low=0.6 * around, high=1.2 * around)


def tagged(count, storage="float32"):
    values = noise(count, seed=1)
    if storage == "table":
        data = np.uint32(1).tobytes() + raw(256) + (values * 127 + 128).astype(np.uint8).tobytes()
    elif storage == "bfloat16":
        data = np.uint32(0x01348B83).tobytes() + (values.view(np.uint32) >> 16).astype(np.uint16).tobytes()
    else:
        data = (
            np.uint32(TAGS[storage]).tobytes() + (values * (127 if storage == "int8" else 1)).astype(storage).tobytes()
        )
    return data + bytes(-len(data) % 4)


def write(folder, lines, weights=b""):
    blobs = sum(int(line.split()[3]) for line in lines)
    (folder / "model.param").write_text("\n".join(["7767517", f"{len(lines)} {blobs}", *lines, ""]))
    (folder / "model.bin").write_bytes(weights)
    return folder / "model.param"


def run_ncnn(path, feed, names):
    net = ncnn.Net()
    for flag in ("vulkan_compute", "fp16_packed", "fp16_storage", "fp16_arithmetic", "bf16_storage"):
        setattr(net.opt, f"use_{flag}", False)
    net.opt.num_threads = 1
    assert net.load_param(str(path)) == net.load_model(str(path.with_suffix(".bin"))) == 0
    with net.create_extractor() as extractor:
        for name, x in feed.items():
            extractor.input(name, ncnn.Mat(x).clone())
        results = [extractor.extract(name) for name in names]
        assert not any(status for status, _ in results)
        return [np.array(y) for _, y in results]


def compare(path, feed, shapes=None, tolerance=2e-5):
    """With the inputs pinned, unless `shapes` is given."""
    shapes = {name: x.shape for name, x in feed.items()} if shapes is None else shapes
    actual = run(read(path, ReadOptions(shapes=shapes)), feed)
    for got, expected in zip(actual.values(), run_ncnn(path, feed, actual), strict=True):
        assert expected.size
        np.testing.assert_allclose(got, expected, rtol=tolerance, atol=tolerance, equal_nan=False, strict=True)


def check_layer(folder, layer, *inputs, weights=b"", outputs=1, free=(), tolerance=2e-5):
    """`layer` is a kind and its parameters, and an input is an array or a shape.

    The first input's axes in `free` are then left free, and with them all axes of the same size.
    """
    kind, _, parameters = layer.partition(" ")
    feed = {f"x{i}": x if isinstance(x, np.ndarray) else noise(*x, seed=i) for i, x in enumerate(inputs)}
    blobs = " ".join([*feed, *(f"y{i}" for i in range(outputs))])
    lines = [
        *(f"Input {name} 0 1 {name}" for name in feed),
        f"{kind} tested {len(feed)} {outputs} {blobs} {parameters}",
    ]
    path = write(folder, lines, weights)
    compare(path, feed, tolerance=tolerance)
    if free:
        loose = {feed["x0"].shape[axis] for axis in free}
        shapes = {name: [f"n{n}" if n in loose else n for n in x.shape] for name, x in feed.items()}
        compare(path, feed, shapes, tolerance)
