"""Train the demo's classifier on Fashion-MNIST, and write src/weebill/demo/fashion.onnx and images.npz.

    apt-get install dataset-fashion-mnist
    python scripts/train_demo.py

The model takes `image`, float32 [1, 1, 28, 28] with pixels from 0 to 1, and gives `probabilities` [1, 10].
"""

import argparse
import gzip
import json
from pathlib import Path

import numpy as np
import onnx
from numpy.lib.stride_tricks import sliding_window_view
from onnx import helper, numpy_helper

CLASSES = ["T-shirt", "trouser", "pullover", "dress", "coat", "sandal", "shirt", "sneaker", "bag", "ankle boot"]
EPOCHS = 4
BATCH = 64
LEARNING_RATE = 4e-3
BUNDLED_IMAGES = 500


class Dense:
    """A layer keeps from `forward` what `backward` needs. Images are [batch, height, width, channels]."""

    def __init__(self, rng: np.random.Generator, inputs: int, outputs: int) -> None:
        self.weights = rng.normal(0, np.sqrt(2 / inputs), (inputs, outputs)).astype(np.float32)
        self.bias = np.zeros(outputs, np.float32)

    def forward(self, x: np.ndarray) -> np.ndarray:
        self.shape, self.rows = x.shape, x.reshape(-1, len(self.weights))
        return self.rows @ self.weights + self.bias

    def backward(self, slope: np.ndarray) -> np.ndarray:
        self.gradients = [self.rows.T @ slope, slope.sum(0)]
        return (slope @ self.weights.T).reshape(self.shape)


class Conv(Dense):
    """3x3 with no padding: a dense layer on each patch."""

    def __init__(self, rng: np.random.Generator, inputs: int, outputs: int) -> None:
        super().__init__(rng, 9 * inputs, outputs)

    def forward(self, x: np.ndarray) -> np.ndarray:
        patches = sliding_window_view(x, (3, 3), axis=(1, 2)).transpose(0, 1, 2, 4, 5, 3)
        return super().forward(patches).reshape(*patches.shape[:3], -1)

    def backward(self, slope: np.ndarray) -> np.ndarray:
        patches = super().backward(slope.reshape(-1, len(self.bias)))
        batch, height, width, _, _, channels = patches.shape
        total = np.zeros((batch, height + 2, width + 2, channels), np.float32)
        for row, column in np.ndindex(3, 3):
            total[:, row : row + height, column : column + width] += patches[:, :, :, row, column]
        return total


class MaxPool:
    """2x2. An odd last row and column are dropped."""

    def forward(self, x: np.ndarray) -> np.ndarray:
        self.x, self.y = x, np.maximum.reduce(self.corners(x))
        return self.y

    def backward(self, slope: np.ndarray) -> np.ndarray:
        total, unclaimed = np.zeros_like(self.x), slope.copy()
        for seen, target in zip(self.corners(self.x), self.corners(total), strict=True):
            target[:] = unclaimed * (seen == self.y)
            unclaimed -= target
        return total

    @staticmethod
    def corners(x: np.ndarray) -> list[np.ndarray]:
        end = x.shape[1] // 2 * 2
        return [x[:, row:end:2, column:end:2] for row, column in np.ndindex(2, 2)]


class Relu:
    def forward(self, x: np.ndarray) -> np.ndarray:
        self.passed = x > 0
        return np.maximum(x, 0)

    def backward(self, slope: np.ndarray) -> np.ndarray:
        return slope * self.passed


Layer = Dense | MaxPool | Relu


def load(folder: Path, part: str) -> tuple[np.ndarray, np.ndarray]:
    images = gzip.decompress((folder / f"{part}-images-idx3-ubyte.gz").read_bytes())
    labels = gzip.decompress((folder / f"{part}-labels-idx1-ubyte.gz").read_bytes())
    return np.frombuffer(images, np.uint8, offset=16).reshape(-1, 28, 28), np.frombuffer(labels, np.uint8, offset=8)


def predict(layers: list[Layer], images: np.ndarray) -> np.ndarray:
    x = images[..., None] / np.float32(255)
    for layer in layers:
        x = layer.forward(x)
    powers = np.exp(x - x.max(1, keepdims=True))
    return powers / powers.sum(1, keepdims=True)


def train(layers: list[Layer], images: np.ndarray, labels: np.ndarray, rng: np.random.Generator) -> None:
    """Adam on the cross-entropy, with a rate that falls to zero."""
    weighted = [layer for layer in layers if isinstance(layer, Dense)]
    parameters = [array for layer in weighted for array in (layer.weights, layer.bias)]
    moments = [np.zeros((2, *array.shape), np.float32) for array in parameters]
    batches = np.concatenate([rng.permutation(len(images)) for _ in range(EPOCHS)]).reshape(-1, BATCH)
    for step, chosen in enumerate(batches, 1):
        slope = predict(layers, images[chosen])
        slope[np.arange(BATCH), labels[chosen]] -= 1
        for layer in reversed(layers):
            slope = layer.backward(slope)
        gradients = [gradient for layer in weighted for gradient in layer.gradients]
        rate = LEARNING_RATE * (1 - step / len(batches)) * (1 - 0.999**step) ** 0.5 / (1 - 0.9**step)
        for array, gradient, (mean, square) in zip(parameters, gradients, moments, strict=True):
            mean += 0.1 * (gradient - mean)
            square += 0.001 * (gradient**2 - square)
            array -= rate * mean / (np.sqrt(square) + 1e-6)
            mean[np.abs(mean) < 1e-20] = 0  # denormals are slow


def to_onnx(layers: list[Layer]) -> onnx.ModelProto:
    nodes: list[onnx.NodeProto] = []
    constants: list[onnx.TensorProto] = []

    def add(kind: str, name: str, *arrays: np.ndarray, **attributes: list[int]) -> None:
        names = [f"{name}.{part}" for part in ("weights", "bias")[: len(arrays)]]
        constants.extend(map(numpy_helper.from_array, arrays, names))
        previous = nodes[-1].output[0] if nodes else "image"
        nodes.append(helper.make_node(kind, [previous, *names], [name], name, **attributes))

    *convolutions, hidden, last = (layer for layer in layers if isinstance(layer, Dense))
    for number, conv in enumerate(convolutions, 1):
        kernels = conv.weights.reshape(3, 3, -1, len(conv.bias)).transpose(3, 2, 0, 1)
        add("Conv", f"conv{number}", kernels, conv.bias, kernel_shape=[3, 3])
        add("Relu", f"relu{number}")
        add("MaxPool", f"pool{number}", kernel_shape=[2, 2], strides=[2, 2])
    add("Flatten", "flatten")
    channels_first = hidden.weights.reshape(25, -1, len(hidden.bias)).transpose(1, 0, 2)
    add("Gemm", "dense1", channels_first.reshape(hidden.weights.shape), hidden.bias)
    add("Relu", "relu3")
    add("Gemm", "dense2", last.weights, last.bias)
    add("Softmax", "probabilities")
    image = helper.make_tensor_value_info("image", onnx.TensorProto.FLOAT, [1, 1, 28, 28])
    result = helper.make_tensor_value_info("probabilities", onnx.TensorProto.FLOAT, [1, len(CLASSES)])
    graph = helper.make_graph(nodes, "fashion", [image], [result], constants)
    model = helper.make_model(graph, ir_version=8, opset_imports=[helper.make_opsetid("", 13)])
    helper.set_model_props(model, {"classes": json.dumps(CLASSES)})
    onnx.checker.check_model(model, full_check=True)
    return model


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--data", type=Path, default=Path("/usr/share/datasets/fashion-mnist"))
    parser.add_argument("--output", type=Path, default=Path(__file__).parents[1] / "src/weebill/demo")
    arguments = parser.parse_args()
    if not arguments.data.is_dir():
        parser.error(f"{arguments.data} is missing: install Debian's dataset-fashion-mnist, or give --data")

    rng = np.random.default_rng(0)
    # Pooling before the Relu gives the same result as the exported order, for a quarter of the work.
    layers: list[Layer] = [Conv(rng, 1, 16), MaxPool(), Relu(), Conv(rng, 16, 32), MaxPool(), Relu()]
    layers += [Dense(rng, 5 * 5 * 32, 64), Relu(), Dense(rng, 64, len(CLASSES))]
    train(layers, *load(arguments.data, "train"), rng)

    images, labels = load(arguments.data, "t10k")
    correct = np.concatenate([predict(layers, part).argmax(1) for part in np.array_split(images, 100)]) == labels
    print(f"test accuracy {correct.mean():.2%}; on the bundled images {correct[:BUNDLED_IMAGES].mean():.2%}")
    onnx.save(to_onnx(layers), arguments.output / "fashion.onnx")
    np.savez_compressed(arguments.output / "images.npz", images=images[:BUNDLED_IMAGES], labels=labels[:BUNDLED_IMAGES])


if __name__ == "__main__":
    main()
