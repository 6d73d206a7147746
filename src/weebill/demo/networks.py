"""Networks with random weights, in the shapes of well-known ones, for a race that is given no model."""

import warnings
from pathlib import Path

import numpy as np
import onnx
from onnx import helper, numpy_helper

from weebill.quantizer import quantize

SHAPE = (1, 3, 224, 224)
CLASSES = 1000
# Of each stage of MobileNetV2: the expansion, the channels, the blocks and the first block's stride.
_STAGES = (1, 16, 1, 1), (6, 24, 2, 2), (6, 32, 3, 2), (6, 64, 4, 2), (6, 96, 3, 1), (6, 160, 3, 2), (6, 320, 1, 1)


class _Network:
    def __init__(self) -> None:
        self.nodes: list[onnx.NodeProto] = []
        self.constants: list[onnx.TensorProto] = []
        self.channels = {"image": SHAPE[1]}
        self.rng = np.random.default_rng(0)

    def add(self, operator: str, *inputs: str, **attributes: object) -> str:
        name = f"{operator.lower()}{len(self.nodes)}"
        self.nodes.append(helper.make_node(operator, inputs, [name], name, **attributes))  # type: ignore[arg-type]
        self.channels[name] = self.channels[inputs[0]]
        return name

    def weights(self, *shape: int, deviation: float) -> str:
        name = f"weights{len(self.constants)}"
        self.constants.append(numpy_helper.from_array(self.rng.normal(0, deviation, shape).astype(np.float32), name))
        return name

    def conv(self, x: str, outputs: int, window: int, stride: int = 1, groups: int = 1, relu: bool = True) -> str:
        inputs = self.channels[x] // groups
        deviation = np.sqrt((2 if relu else 0.5) / (inputs * window * window))  # keeps the activations' size
        weights = self.weights(outputs, inputs, window, window, deviation=deviation)
        sizes = {"kernel_shape": [window] * 2, "strides": [stride] * 2, "pads": [window // 2] * 4}
        y = self.add("Conv", x, weights, self.weights(outputs, deviation=0.1), group=groups, **sizes)
        self.channels[y] = outputs
        return self.add("Relu", y) if relu else y

    def classifier(self, x: str) -> onnx.ModelProto:
        pooled = self.add("Flatten", self.add("GlobalAveragePool", x))
        parameters = self.weights(CLASSES, self.channels[x], deviation=0.03), self.weights(CLASSES, deviation=0.1)
        y = self.add("Gemm", pooled, *parameters, transB=1)
        image = helper.make_tensor_value_info("image", onnx.TensorProto.FLOAT, SHAPE)
        scores = helper.make_tensor_value_info(y, onnx.TensorProto.FLOAT, (1, CLASSES))
        graph = helper.make_graph(self.nodes, "classifier", [image], [scores], self.constants)
        return helper.make_model(graph, opset_imports=[helper.make_opsetid("", 13)], ir_version=8)


def mobilenet_v2() -> onnx.ModelProto:
    net = _Network()
    x = net.conv("image", 32, 3, 2)
    for expansion, channels, blocks, stride in _STAGES:
        for block in range(blocks):
            wide = expansion * net.channels[x]
            y = net.conv(x, wide, 1) if expansion > 1 else x
            y = net.conv(y, wide, 3, 1 if block else stride, groups=wide)
            y = net.conv(y, channels, 1, relu=False)
            x = net.add("Add", x, y) if block else y
    return net.classifier(net.conv(x, 1280, 1))


def resnet10() -> onnx.ModelProto:
    net = _Network()
    x = net.add("MaxPool", net.conv("image", 64, 7, 2), kernel_shape=[3, 3], strides=[2, 2], pads=[1] * 4)
    for channels, stride in (64, 1), (128, 2), (256, 2), (512, 2):
        y = net.conv(net.conv(x, channels, 3, stride), channels, 3, relu=False)
        shortcut = net.conv(x, channels, 1, stride, relu=False) if stride > 1 else x
        x = net.add("Relu", net.add("Add", shortcut, y))
    return net.classifier(x)


NETWORKS = mobilenet_v2, resnet10


def save_all(folder: Path) -> list[Path]:
    """Each network in float32 and in int8, as ONNX."""
    paths = []
    images = np.random.default_rng(0).random((2, *SHAPE), np.float32)
    for build in NETWORKS:
        floats, integers = (folder / f"random_{build.__name__}{ending}.onnx" for ending in ("", "_int8"))
        onnx.save(build(), floats)
        with warnings.catch_warnings(action="ignore"):  # of too few samples, which changes no time
            quantize(floats, [{"image": x} for x in images], max_error=np.inf, optimize="memory").save(integers)
        paths += [floats, integers]
    return paths
