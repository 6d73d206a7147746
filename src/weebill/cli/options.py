"""The options that several commands share, and their parsing."""

import json
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option

from weebill.cli.arrays import load_archive, load_array
from weebill.support.errors import Error, split_names
from weebill.support.files import note_inputs
from weebill.targets import TARGETS

ModelPath = Annotated[Path, Argument(metavar="MODEL", help="A .wb, .onnx, .tflite, .param or .wbt file.")]
Json = Annotated[bool, Option("--json", help="Print one JSON object instead.")]
Html = Annotated[Path | None, Option(metavar="FILE", help="Also write a page with pictures, which works offline.")]
Threads = Annotated[int | None, Option(min=1, metavar="N", help="The number of threads.")]
Backend = Annotated[str, Option(metavar="cpu|vulkan[:DEVICE]", help="What runs it; `weebill devices` lists the GPUs.")]
Network = Annotated[str | None, Option(metavar="NAME", help="A network of a .wb file, or a signature of a .tflite.")]
Target = Annotated[
    str | None,
    Option(metavar="NAME", help=f"The processor to pack for: host (the default), {', '.join(TARGETS)}."),
]
Shape = Annotated[
    list[str] | None,
    Option(metavar="NAME=SIZES", help="An input's shape, as in x=1,3,h,w. A word leaves a size free. Repeatable."),
]
Constant = Annotated[
    list[str] | None,
    Option(metavar="NAME=VALUE", help="Freeze an input to a number, a [list] or a .npy file. Repeatable."),
]
Inputs = Annotated[list[str] | None, Option(metavar="A,B", help="Start from these inner tensors.")]
Outputs = Annotated[list[str] | None, Option(metavar="A,B", help=r"Compute these tensors; \, is a name's comma.")]
Optimize = Annotated[str | None, Option(metavar="speed|memory", help="What to favour; speed is the default.")]
Precision = Annotated[str | None, Option(metavar="fp32|fp16", help="fp16 runs the convolutions in float16.")]
Sample = Annotated[
    list[Path] | None,
    Option(metavar="FILE", help="For fp16, an input as .npy or .npz: what overflows on it stays fp32. Repeatable."),
]
Preprocess = Annotated[
    str | None,
    Option(metavar="PRESET[,KEY=VALUE]", help="Take any photo: yolo, imagenet, or as in fit=crop,scale=1/255."),
]
Postprocess = Annotated[
    str | None,
    Option(metavar="PRESET[,KEY=VALUE]", help="Give boxes or classes: yolo, imagenet, or as in yolo,min_score=0.5."),
]
Labels = Annotated[Path | None, Option(metavar="FILE", help="The classes' names, a line each, or as JSON.")]


@dataclass
class Compiling:
    """The compiler's options, as a group for `takes_groups`."""

    shape: Shape = None
    constant: Constant = None
    inputs: Inputs = None
    outputs: Outputs = None
    optimize: Optimize = None
    precision: Precision = None
    sample: Sample = None
    preprocess: Preprocess = None
    postprocess: Postprocess = None
    labels: Labels = None

    def keywords(self, target: Target = None) -> dict[str, Any]:
        return (
            compile_keywords(self.shape, self.constant, self.inputs, self.outputs, self.optimize, target)
            | precision_keywords(self.precision, self.sample)
            | processing_keywords(self.preprocess, self.postprocess, self.labels)
        )


def compile_keywords(
    shape: Shape, constant: Constant, inputs: Inputs, outputs: Outputs, optimize: Optimize, target: Target = None
) -> dict[str, Any]:
    """The keywords of `weebill.compile` that the user has given."""
    keywords = {
        "shapes": parse_shapes(shape),
        "constants": {name: _constant(name, text) for name, text in _pairs("--constant", constant, "rate=16000")},
        "inputs": _names(inputs),
        "outputs": _names(outputs),
        "optimize": optimize,
        "target": target,
    }
    return {name: value for name, value in keywords.items() if value not in (None, [], {})}


def network_keywords(network: Network) -> dict[str, Any]:
    return {} if network is None else {"network": network}


def precision_keywords(precision: Precision, sample: Sample) -> dict[str, Any]:
    samples = [(load_archive if path.suffix.lower() == ".npz" else load_array)(path) for path in sample or []]
    return {name: value for name, value in {"precision": precision, "samples": samples}.items() if value}


def processing_keywords(preprocess: Preprocess, postprocess: Postprocess, labels: Labels) -> dict[str, Any]:
    """Those for the steps around the network."""
    texts = {"preprocess": preprocess, "postprocess": postprocess}
    keywords: dict[str, Any] = {name: _settings(name, text) for name, text in texts.items() if text is not None}
    note_inputs(labels)
    return keywords | ({"labels": labels} if labels else {})


def _settings(option: str, text: str) -> dict[str, Any]:
    """`yolo,mean=1,2,3,scale=1/255`: a word with no key adds to the key before it, which at first is the preset."""
    values: dict[str, list[Any]] = {}
    key = "preset"
    for word in text.split(","):
        name, equals, value = (part.strip() for part in word.rpartition("="))
        if equals and name in values:
            raise Error(f"--{option} gives {name!r} twice")
        key = name if equals else key
        values.setdefault(key, []).append(value if key in ("input", "output") else _setting(value))
    return {key: items[0] if len(items) == 1 else items for key, items in values.items()}


def _setting(text: str) -> Any:
    top, slash, bottom = text.partition("/")
    try:
        return int(text) if text.isdecimal() else float(top) / float(bottom if slash else 1)
    except (ValueError, ZeroDivisionError):
        return {"true": True, "false": False}.get(text.lower(), text.lower())


def flag_of(keyword: str) -> str:
    return "--" + {"constants": "constant", "samples": "sample"}.get(keyword, keyword)


def parse_shapes(given: Shape) -> dict[str, list[int | str]]:
    pairs = _pairs("--shape", given, "x=1,3,224,224")
    return {name: [_size(name, size.strip()) for size in text.split(",")] if text else [] for name, text in pairs}


def _size(name: str, text: str) -> int | str:
    if text.isdecimal():
        return int(text)
    if not text.isidentifier():
        raise Error(f"--shape {name}: a size must be a whole number, or a word if it is free, not {text!r}")
    return text


def _constant(name: str, text: str) -> Any:
    if text.lower().endswith(".npy"):
        return load_array(Path(text))
    try:
        return json.loads(text)
    except ValueError as error:
        raise Error(f"--constant {name}: expected a number, a [list] or a .npy file, not {text!r}") from error


def _pairs(option: str, given: list[str] | None, example: str) -> list[tuple[str, str]]:
    pairs: dict[str, str] = {}
    for text in given or []:
        name, _, value = text.rpartition("=")
        if not name:
            raise Error(f"{option} needs the input's name, as in {option} {example}, not {text!r}")
        if name in pairs:
            raise Error(f"{option} gives {name!r} twice")
        pairs[name] = value
    return list(pairs.items())


def _names(given: list[str] | None) -> list[str]:
    return [name for text in given or [] for name in split_names(text)]
