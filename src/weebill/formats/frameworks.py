"""Tells the files of PyTorch and Keras apart, to say how each is exported. Nothing in them is unpickled or run."""

import itertools
import json
import mmap
import os
import re
import sys
import zipfile
from contextlib import suppress
from pathlib import Path

from weebill.support.decompression import NUMPY_DAMAGE
from weebill.support.errors import Error, quoted
from weebill.support.files import read_file, read_text

_TORCH_SUFFIXES = (".pt", ".pt2", ".pth", ".torchscript", ".ckpt")
_KERAS_SUFFIXES = (".keras", ".h5", ".hdf5")
_SEARCHED_BYTES = 1 << 22  # of a pickle, which holds no weights
_OLD_TORCH_MAGIC = b"\x8a\x0al\xfc\x9cF\xf9 j\xa8P\x19"  # after the pickle's protocol, in a file from before zip

_TO_ONNX = "torch.onnx.export(m.eval(), (torch.zeros(1, 3, 224, 224),), sys.argv[2], {})"
_ASSUMED_SHAPE = "Change 1, 3, 224, 224 if its input has another shape"
_OWN_CLASS = "from my_code import Network; m = Network()"
# By the ending of the class that a Hugging Face model's configuration names.
_OPTIMUM_TASKS = {
    "ForImageClassification": "image-classification",
    "ForObjectDetection": "object-detection",
    "ForSemanticSegmentation": "semantic-segmentation",
    "ForDepthEstimation": "depth-estimation",
    "ForSequenceClassification": "text-classification",
    "ForTokenClassification": "token-classification",
    "ForMaskedLM": "fill-mask",
    "ForCausalLM": "text-generation-with-past",
    "LMHeadModel": "text-generation-with-past",
    "ForCTC": "automatic-speech-recognition",
    "WhisperForConditionalGeneration": "automatic-speech-recognition-with-past",
    "ForConditionalGeneration": "text2text-generation-with-past",
}


def refuse_unexported(path: Path) -> None:
    """If it is a training framework's own file. The error's last line is the command that exports it."""
    suffix, folder = path.suffix.lower(), path if path.is_dir() else path.parent
    if (path.is_dir() or path.name == "saved_model.pb") and (folder / "saved_model.pb").is_file():
        advice = _saved_model(folder)
    elif (path.is_dir() or suffix == ".safetensors") and (task := _optimum_task(folder)):
        advice = _hugging_face(folder, task)
    elif suffix in (*_TORCH_SUFFIXES, *_KERAS_SUFFIXES, ".safetensors"):
        start = read_file(path, length=_SEARCHED_BYTES)
        if suffix == ".safetensors":
            advice = _weights_only(path, "from safetensors.torch import load_file; weights = load_file(sys.argv[1])")
        else:
            advice = _keras(path, start) if suffix in _KERAS_SUFFIXES else _torch(path, start)
    else:
        return
    raise Error(f"{path} {advice}")


def _torch(path: Path, pickle: bytes) -> str:
    members: dict[str, str] = {}
    with suppress(*NUMPY_DAMAGE, OSError), zipfile.ZipFile(path) as archive:
        members = {name.partition("/")[2] or name: name for name in archive.namelist()}  # all lie in one folder
        if "data.pkl" in members:
            with archive.open(members["data.pkl"]) as file:
                pickle = file.read(_SEARCHED_BYTES)
    if members.keys() & {"archive_format", "serialized_exported_program.json"}:
        code = "torch.onnx.export(torch.export.load(sys.argv[1]), f=sys.argv[2], external_data=False)"
        return _by_torch("is a PyTorch ExportedProgram", path, code, copies_to=".pt2")
    if "constants.pkl" in members:
        code = f"m = torch.jit.load(sys.argv[1], 'cpu'); {_TO_ONNX.format('dynamo=False')}"
        return _by_torch(f"is TorchScript. {_ASSUMED_SHAPE}", path, code)
    if "data.pkl" not in members and _OLD_TORCH_MAGIC not in pickle[:32]:
        return "is not a file that PyTorch has saved, or is cut short"
    if b"ultralytics.nn.tasks" in pickle:
        return _ultralytics(path)
    if b"models.yolo" in pickle:
        command = f"python export.py --weights {quoted(str(path.absolute()))} --include onnx"
        return f"is a checkpoint of the YOLOv5 repository. Export it to ONNX in that checkout:\n  {command}"
    if b"_forward_hooks" in pickle:  # an attribute of every module
        load = "m = torch.load(sys.argv[1], 'cpu', weights_only=False)"
        if pickle[2:3] == b"}":
            load += "; m = next(v for v in m.values() if isinstance(v, torch.nn.Module))"
        what = f"is a pickled PyTorch module, which runs its author's code as it loads. {_ASSUMED_SHAPE}"
        return _by_torch(what, path, f"{load}; m.float(); {_TO_ONNX.format('external_data=False')}")
    keys = [key for key in ("state_dict", "model_state_dict", "model") if _pickled(key) in pickle]
    return _weights_only(path, "weights = torch.load(sys.argv[1], 'cpu')" + "".join(f"['{key}']" for key in keys[:1]))


def _pickled(text: str) -> bytes:
    return b"X" + len(text).to_bytes(4, "little") + text.encode()


def _weights_only(path: Path, load: str) -> str:
    what = "holds only weights (a state dict). Put your network's class for my_code.Network, and its input's shape"
    code = f"{_OWN_CLASS}; {load}; m.load_state_dict(weights); {_TO_ONNX.format('external_data=False')}"
    return _by_torch(f"{what} for 1, 3, 224, 224", path, code)


def _by_torch(what: str, path: Path, code: str, copies_to: str | None = None) -> str:
    return _by_python(what, "torch onnx onnxscript", path, f"import sys, torch; {code}", ".onnx", copies_to)


def _ultralytics(path: Path) -> str:
    """Its command drops apostrophes, parses brackets and = signs, and swaps names such as yolov5n for its own."""
    is_plain = path.suffix == ".pt" and not re.search(r"['\[\]=]|yolov[35]|^\s", str(path))
    source = path if is_plain else _free(Path("ultralytics"), ".pt")
    command = f"{_copying(path, source)}yolo export model={quoted(str(source))} format=onnx"
    return _advice("is an Ultralytics checkpoint", source.with_suffix(".onnx"), "ultralytics", command)


def _keras(path: Path, start: bytes) -> str:
    is_zip = start.startswith(b"PK")
    if not is_zip and not start.startswith(b"\x89HDF"):
        return "is not a file that Keras has saved"
    if is_zip or _contains(path, b"model_config"):
        what, load = "is a Keras model", "m = keras.saving.load_model(sys.argv[1], compile=False)"
    else:
        what = "holds only weights. Put the function that builds your model for my_code.Network"
        load = f"{_OWN_CLASS}; m.load_weights(sys.argv[1])"
    code = f"import sys, keras, tensorflow as tf; {load}; {_to_tflite('from_keras_model(m)')}"
    return _by_python(what, "tensorflow", path, code, ".tflite", ".keras" if is_zip else ".h5")


def _contains(path: Path, text: bytes) -> bool:
    with path.open("rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as contents:
        return contents.find(text) >= 0


def _saved_model(folder: Path) -> str:
    code = f"import sys, tensorflow as tf; {_to_tflite('from_saved_model(sys.argv[1])')}"
    return _by_python("is a TensorFlow SavedModel", "tensorflow", folder, code, ".tflite")


def _to_tflite(source: str) -> str:
    return f"data = tf.lite.TFLiteConverter.{source}.convert(); open(sys.argv[2], 'wb').write(data)"


def _optimum_task(folder: Path) -> str | None:
    with suppress(Error, ValueError, LookupError, TypeError, RecursionError):
        name = str(json.loads(read_text(folder / "config.json"))["architectures"][0])
        return next((task for ending, task in _OPTIMUM_TASKS.items() if name.endswith(ending)), "feature-extraction")
    return None


def _hugging_face(folder: Path, task: str) -> str:
    result = _free(Path(f"{folder.absolute().name}-onnx"), "")
    command = f"optimum-cli export onnx --task {task} --model {_word(folder)} {_word(result)}"
    return _advice("is a Hugging Face model", result, "optimum-onnx", command)


def _by_python(what: str, packages: str, path: Path, code: str, suffix: str, copies_to: str | None = None) -> str:
    """A loader that insists on an ending gets a copy with the ending `copies_to`. The code never holds a name."""
    stem = Path(path.absolute().stem)
    source, result = path if copies_to in (None, path.suffix) else _free(stem, copies_to or ""), _free(stem, suffix)
    return _advice(
        what, result, packages, f'{_copying(path, source)}python -c "{code}" {_word(source)} {_word(result)}'
    )


def _advice(what: str, result: Path, packages: str, command: str) -> str:
    return f"{what}. This exports it to {result} for weebill, after `pip install {packages}`:\n  {command}"


def _copying(path: Path, copy: Path) -> str:
    program = "copy" if sys.platform == "win32" else "cp"
    return "" if path == copy else f"{program} {_word(path)} {_word(copy)} && "


def _free(stem: Path, suffix: str) -> Path:
    """A name in the current folder that no file has, since the pasted line would replace it."""
    names = (Path(f"{stem}{f'-{number}' * (number > 1)}{suffix}") for number in itertools.count(1))
    return next(name for name in names if not os.path.lexists(name))


def _word(path: Path) -> str:
    return quoted(f"./{path}" if str(path).startswith("-") else str(path))
