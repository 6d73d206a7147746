"""Tiny stand-ins for the models, photos and arrays that the manual's examples name."""

import numpy as np
import onnx
import soundfile
from PIL import Image
from support import firmware_models, labelled_sets, tflite_models, vision_models, yolo_models
from support.decoder_models import decoder
from support.onnx_models import Input, parse, weights
from support.sound_models import tone
from support.video_files import write_video

from weebill.formats.onnx import write

IMAGE = 1, 3, 16, 16
CONVOLUTIONS = """
    conv1 = Conv<pads = [1, 1, 1, 1]>(x, w1)
    conv5 = Relu(conv1)
    pooled = GlobalAveragePool(conv5)
    flat = Flatten(pooled)
    y = MatMul(flat, w2)
"""


def _classifier(shape):
    return parse(CONVOLUTIONS, {"x": shape}, {"w1": weights(8, shape[1], 3, 3), "w2": weights(8, 12)})


def _write_for_images(graph, path):
    model = write(graph)
    old_name, model.graph.input[0].name = model.graph.input[0].name, "images"
    for node in model.graph.node:
        node.input[:] = ["images" if name == old_name else name for name in node.input]
    onnx.helper.set_model_props(model, graph.metadata)
    onnx.save(model, path)


def _image_models():
    detector, names = vision_models.yolov8(), {index: f"thing {index}" for index in range(vision_models.CLASSES)}
    detector.metadata |= {"task": "detect", "names": str(names)}
    return {
        "yolov8n": detector,
        "yolo11n-seg": yolo_models.yolo("segment", metadata=True),
        "deeplab": yolo_models.segmenter(3, 8),
        "recognizer": yolo_models.recognizer(),
    }


def _onnx_models():
    tokens = Input((1, 4), np.int64)
    stages = "early_score = Sigmoid(x)\n boxes = Exp(early_score)\n y = Neg(boxes)"
    return {
        "model": _classifier(IMAGE),
        "resnet18": _classifier(IMAGE),
        "ocr": _classifier((1, 3, 48, "columns")),
        "keywords": _classifier((1, 1, 49, 10)),
        "cascade": parse(stages, {"x": IMAGE}),
        "any_rank": parse("y = Softmax(x)", {"x": Input(None)}),
        "bert": parse("y = Mul(input_ids, attention_mask)", {"input_ids": tokens, "attention_mask": tokens}),
        "llm": parse(
            "e = Gather(t, x) y = Gemm<transB=1>(e, t)", {"x": Input(("n",), np.int64)}, {"t": weights(50, 32)}
        ),
        "decoder": decoder(),
        "denoiser": parse(
            'all, h_out = GRU<hidden_size=8>(x, w, r, "", "", h) y = Sigmoid(h_out)',
            {"x": (1, 1, 8), "h": (1, 1, 8)},
            {"w": weights(1, 24, 8), "r": weights(1, 24, 8) / 4},
            ["y", "h_out"],
        ),
        "mish": _with_custom_operator("ScaledMish<gain = 2.0>"),
        "sort": _with_custom_operator("Sort"),
    }


def _with_custom_operator(call):
    model = parse(f"y = com.example.{call}(x)", {"x": (4,)})
    model.opset_import.add(domain="com.example", version=1)
    return model


def _write_labelled_sets(folder):
    picture, names = vision_models.photo(48, 64), [f"thing {index}" for index in range(vision_models.CLASSES)]
    files = {"dataset/images/val/a.jpg": picture, "dataset/labels/val/a.txt": "3 0.5 0.5 0.4 0.4\n"}
    files |= {"dataset/data.yaml": f"val: images/val\nnames: {names}\n", "imagenet/val/3/a.jpg": picture}
    labelled_sets.write(files, folder)


def _write_sounds(folder):
    soundfile.write(folder / "word.wav", tone(500, 0.4), 16000)
    soundfile.write(folder / "talk.wav", tone(500, 0.6), 16000)
    for index in range(24):
        (folder / f"clips/{index % 12}").mkdir(parents=True, exist_ok=True)
        soundfile.write(folder / f"clips/{index % 12}/{index}.wav", tone(300 + 200 * index), 16000)


def write_all(folder):
    for name, model in _onnx_models().items():
        onnx.save(model, folder / f"{name}.onnx")
    for name, graph in _image_models().items():
        _write_for_images(graph, folder / f"{name}.onnx")
    spotter = firmware_models.keyword_spotter()
    (folder / "keywords.tflite").write_bytes(tflite_models.pack(spotter))
    (folder / "names.txt").write_text("".join(f"class {index}\n" for index in range(12)))

    (folder / "photos").mkdir()
    for seed in range(18):
        Image.fromarray(vision_models.photo(48, 64, seed)).save(folder / f"photos/{seed}.jpg")
    Image.fromarray(vision_models.photo(48, 64, seed=99)).save(folder / "photo.jpg")
    write_video(folder / "clip.mp4", [vision_models.photo(48, 64, seed) for seed in range(3)])

    _write_labelled_sets(folder)
    _write_sounds(folder)

    x = weights(*IMAGE)
    (clip,) = tflite_models.feeds_for(spotter)[0].values()
    tokens = np.ones((1, 4), np.int64)
    arrays = {"x": x, "typical": x, "extreme": 4 * x, "ids": tokens, "mask": tokens}
    arrays |= {"clip": clip, "clips": weights(18, 1, 49, 10), "line": weights(1, 3, 48, 20)}
    arrays |= {"spectra": weights(4, 10, 8)}
    for name, array in arrays.items():
        np.save(folder / f"{name}.npy", array)
