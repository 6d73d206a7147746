"""Classify a photo with ResNet-18 (timm/resnet18.a1_in1k on Hugging Face).

    pip install huggingface_hub
    python examples/classify_photo.py photo.jpg

The repository holds weights but no graph, so this builds the ONNX graph itself and needs no torch.
"""

import argparse
import json
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from onnx import helper, numpy_helper
from PIL import Image, ImageOps
from safetensors.numpy import load_file

import weebill

REPOSITORY = "timm/resnet18.a1_in1k"
SIZE = 224


def resnet18(weights: dict[str, np.ndarray]) -> onnx.ModelProto:
    nodes = []

    def add(kind: str, name: str, *inputs: str, **attributes: Any) -> str:
        nodes.append(helper.make_node(kind, inputs, [name], name, **attributes))
        return name

    def convolve(x: str, conv: str, norm: str, stride: int) -> str:
        pad = weights[f"{conv}.weight"].shape[-1] // 2
        x = add("Conv", conv, x, f"{conv}.weight", strides=[stride] * 2, pads=[pad] * 4)
        statistics = (f"{norm}.{part}" for part in ("weight", "bias", "running_mean", "running_var"))
        return add("BatchNormalization", norm, x, *statistics)

    def block(x: str, name: str, stride: int) -> str:
        y = add("Relu", f"{name}.act1", convolve(x, f"{name}.conv1", f"{name}.bn1", stride))
        y = convolve(y, f"{name}.conv2", f"{name}.bn2", 1)
        if stride > 1:
            x = convolve(x, f"{name}.downsample.0", f"{name}.downsample.1", stride)
        return add("Relu", f"{name}.act2", add("Add", f"{name}.add", x, y))

    x = add("Relu", "act1", convolve("image", "conv1", "bn1", 2))
    x = add("MaxPool", "maxpool", x, kernel_shape=[3, 3], strides=[2, 2], pads=[1] * 4)
    for stage in range(1, 5):
        x = block(block(x, f"layer{stage}.0", 1 if stage == 1 else 2), f"layer{stage}.1", 1)
    x = add("Flatten", "features", add("GlobalAveragePool", "pool", x))
    add("Softmax", "probabilities", add("Gemm", "fc", x, "fc.weight", "fc.bias", transB=1))

    image = helper.make_tensor_value_info("image", onnx.TensorProto.FLOAT, [1, 3, SIZE, SIZE])
    result = helper.make_tensor_value_info("probabilities", onnx.TensorProto.FLOAT, [1, len(weights["fc.bias"])])
    stored = [numpy_helper.from_array(array, name) for name, array in weights.items() if array.dtype == np.float32]
    graph = helper.make_graph(nodes, "resnet18", [image], [result], stored)
    return helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)], ir_version=8)


def preprocess(photo: Path, config: dict[str, Any]) -> np.ndarray:
    """As the model was evaluated: the middle of the photo, normalized."""
    image = ImageOps.exif_transpose(Image.open(photo)).convert("RGB")
    side = int(SIZE / config["crop_pct"])
    margin = (side - SIZE) // 2
    pixels = np.asarray(ImageOps.fit(image, (side, side), Image.Resampling.BICUBIC))
    middle = pixels[margin : margin + SIZE, margin : margin + SIZE]
    return ((middle / 255 - config["mean"]) / config["std"]).transpose(2, 0, 1)[None]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("photo", type=Path)
    parser.add_argument("--folder", type=Path, help="has model.safetensors and config.json, so nothing is downloaded")
    parser.add_argument("--labels", type=Path, help="a text file with the name of a class on each line")
    parser.add_argument("--save", type=Path, metavar="FILE.wb", help="also keep the compiled model")
    arguments = parser.parse_args()

    def fetch(name: str) -> Path:
        if arguments.folder:
            return arguments.folder / name
        from huggingface_hub import hf_hub_download

        return Path(hf_hub_download(REPOSITORY, name))

    image = preprocess(arguments.photo, json.loads(fetch("config.json").read_text("utf-8"))["pretrained_cfg"])
    model = weebill.compile(resnet18(load_file(fetch("model.safetensors"))))
    if arguments.save:
        model.save(arguments.save)
    probabilities = weebill.Session(model).run({"image": image})["probabilities"][0]
    labels = arguments.labels.read_text(encoding="utf-8").splitlines() if arguments.labels else None
    for index in np.argsort(-probabilities)[:5]:
        print(f"{probabilities[index]:6.1%}  class {index}  {labels[index] if labels else ''}".rstrip())


if __name__ == "__main__":
    main()
