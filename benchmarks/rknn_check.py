"""Checks a file of `weebill quantize --target rknn` in the simulator of rknn-toolkit2.

    python benchmarks/rknn_check.py npu.onnx input.npy

Run it in the toolkit's own environment, which has onnxruntime too. The model is built whole, for the table of its
layers. It is then cut apart before each layer, and every piece gets onnxruntime's values, so that no difference can
grow. The check fails if the toolkit has rounded anything again, or has put a layer outside int8.
"""

import argparse
import contextlib
import os
import re
import sys
import tempfile
from collections import Counter
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
from onnx import helper, numpy_helper
from rknn.api import RKNN

_LAYER_ROW = re.compile(r"\] \d+ +(\w+) +(INT\d+|FLOAT\d*) +(NPU|CPU) ")
_OFF_GRID = 0.02  # of a step
_LEAST_EQUAL = 0.999  # of the codes. Weights that were rounded again leave about 0.9


def watched_scales(model: onnx.ModelProto) -> dict[str, float]:
    """Of the outputs, and of each layer's input but the first."""
    numbers = {tensor.name: numpy_helper.to_array(tensor) for tensor in model.graph.initializer}
    layers = [node for node in model.graph.node if node.op_type in ("Conv", "ConvTranspose", "Gemm")]
    names = {*(node.input[0] for node in layers[1:]), *(y.name for y in model.graph.output)}
    ends = (node for node in model.graph.node if node.op_type == "DequantizeLinear" and node.output[0] in names)
    return {node.output[0]: float(numbers[node.input[1]]) for node in ends}


@contextlib.contextmanager
def output_to(path: Path) -> Iterator[None]:
    """The table of layers comes from the toolkit's C++."""
    before = os.dup(1)
    with path.open("wb") as file:
        os.dup2(file.fileno(), 1)
    try:
        yield
    finally:
        sys.stdout.flush()
        os.dup2(before, 1)


def built(model: onnx.ModelProto, platform: str) -> tuple[RKNN, Counter[tuple[str, ...]]]:
    """With the count of its layers, by kind, type and processor."""
    onnx.save(model, "model.onnx")
    with output_to(log := Path("log.txt")):
        toolkit = RKNN(verbose=True)
        toolkit.config(target_platform=platform, optimization_level=2)
        has_failed = toolkit.load_onnx("model.onnx") or toolkit.build(do_quantization=False) or toolkit.init_runtime()
    text = log.read_text(encoding="utf-8")
    if has_failed:
        sys.exit(text)
    return toolkit, Counter(row for row in _LAYER_ROW.findall(text) if not row[0].endswith("putOperator"))


def reference(model: onnx.ModelProto, x: np.ndarray) -> dict[str, np.ndarray]:
    plain = onnxruntime.SessionOptions()
    plain.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    results = onnxruntime.InferenceSession(model.SerializeToString(), plain).run(None, {model.graph.input[0].name: x})
    return {y.name: array for y, array in zip(model.graph.output, results, strict=True)}


def cut_apart(graph: onnx.GraphProto) -> list[str]:
    """Whatever read an output now reads a new input, with the same scale. It returns those outputs' names."""
    read = {name for node in graph.node for name in node.input}
    cuts = {y.name: y for y in graph.output if y.name in read}
    numbers = {node.output[0]: node.input[1:] for node in graph.node}
    for node in graph.node:
        node.input[:] = [f"{name}_again" if name in cuts else name for name in node.input]
    for name, y in cuts.items():
        graph.input.append(helper.make_value_info(f"{name}_in", y.type))
        graph.node.insert(0, helper.make_node("DequantizeLinear", [f"{name}_q", *numbers[name]], [f"{name}_again"]))
        graph.node.insert(0, helper.make_node("QuantizeLinear", [f"{name}_in", *numbers[name]], [f"{name}_q"]))
    return list(cuts)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("model", type=onnx.load)
    parser.add_argument("input", type=np.load)
    parser.add_argument("--platform", default="rk3588")
    given = parser.parse_args()
    model, scales = onnx.shape_inference.infer_shapes(given.model), watched_scales(given.model)
    with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):  # the toolkit writes where it runs
        _, layers = built(model, given.platform)
        model.graph.output.extend(y for y in model.graph.value_info if y.name in scales)
        wanted = reference(model, given.input)
        feed = [given.input, *map(wanted.get, cut_apart(model.graph))]
        got = built(model, given.platform)[0].inference(feed, data_format=["nchw"] * len(feed))
    steps = {name: np.abs(array - wanted[name]) / scales[name] for name, array in zip(wanted, got, strict=True)}
    off_grid = [name for name, own in steps.items() if not np.abs(own - np.rint(own)).max() < _OFF_GRID]
    every = np.rint(np.concatenate([own.ravel() for own in steps.values()]))
    others = {row: count for row, count in layers.items() if row[1:] != ("INT8", "NPU")}
    print(f"{layers.total()} layers; outside int8 or off the NPU: {others or 'none'}")
    print(f"{len(steps) - len(off_grid)} of {len(steps)} tensors have the file's scales", *off_grid, sep="\n  not ")
    print(f"{np.mean(every == 0):.2%} of their codes are onnxruntime's, and the farthest is {every.max():.0f} away")
    return int(
        bool(off_grid or np.mean(every == 0) < _LEAST_EQUAL or not layers or any(row[1] != "INT8" for row in others))
    )


if __name__ == "__main__":
    sys.exit(main())
