"""The options that several commands share: their parsing, and the model that they open or write."""

import json
import warnings
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option

from weebill.cli import output
from weebill.execution.choice import executor_for
from weebill.execution.executor import Executor, ExecutorOptions
from weebill.execution.images import ImageOptions
from weebill.native.model import is_compiled
from weebill.support.arrays import load_archive, load_array
from weebill.support.errors import Error, split_names
from weebill.support.files import note_inputs, plan_outputs
from weebill.targets import RUNTIME_TARGETS, has_npu

ModelPath = Annotated[Path, Argument(metavar="MODEL", help="A .wb, .onnx, .tflite, .param or .wbt file.")]
ChannelsLast = Annotated[
    bool, Option("--channels-last", help="For a .tflite file: inputs and outputs get their channels last (NHWC).")
]
Json = Annotated[bool, Option("--json", help="Print one JSON object instead.")]
Html = Annotated[Path | None, Option(metavar="FILE", help="Also write a page with pictures, which works offline.")]
Threads = Annotated[int | None, Option(min=1, metavar="N", help="The number of threads.")]
Backend = Annotated[str, Option(metavar="cpu|vulkan[:DEVICE]", help="What runs it; `weebill devices` lists the GPUs.")]
Network = Annotated[str | None, Option(metavar="NAME", help="A network of a .wb file, or a signature of a .tflite.")]
Target = Annotated[
    str | None,
    Option(
        metavar="NAME",
        help=f"The processor to pack for: host (the default), {', '.join(RUNTIME_TARGETS)}, or one of `export`.",
    ),
]
Optimize = Annotated[str | None, Option(metavar="speed|memory", help="What to favour; speed is the default.")]
Kernels = Annotated[
    str | None, Option(metavar="weebill|plain|cmsis-nn", help="For firmware: generated ones, plain C, or CMSIS-NN.")
]


@dataclass
class ImageFlags(ImageOptions):
    mean: Annotated[str | None, Option(metavar="M[,M,M]", help="Subtract this from an image's pixels.")] = None
    scale: Annotated[str | None, Option(metavar="S[,S,S]", help="Then multiply by this, such as 1/255.")] = None
    bgr: Annotated[bool, Option("--bgr", help="Give an image's channels as blue, green, red.")] = False
    layout: Annotated[str | None, Option(metavar="chw|hwc", help="Where the input's shape does not tell.")] = None


@dataclass
class ExecutorFlags(ExecutorOptions):
    on: Annotated[str | None, Option(metavar="qemu|ssh://USER@HOST", help="Run under QEMU, or on a board.")] = None
    target: Annotated[
        str | None, Option(metavar="NAME", help="With --on: as for `build` or `export`. QEMU's is aarch64.")
    ] = None
    cpu: Annotated[str | None, Option(metavar="NAME", help="With --on qemu: the processor, such as cortex-a53.")] = None
    gdb: Annotated[Path | None, Option(metavar="SOCKET", help="With --on qemu: wait for a debugger at this path.")] = (
        None
    )
    runner: Annotated[
        Path | None, Option(metavar="FILE", help="With --on: a wb-run from `build`, such as by --cc.")
    ] = None
    affinity: Annotated[str | None, Option(metavar="LIST", help="The processors to run on, as in 4-7, or all.")] = None
    backend: Backend = "cpu"


@dataclass
class Compiling:
    """The compiler's options, which a command takes as one keyword-only parameter."""

    shape: Annotated[
        list[str] | None,
        Option(metavar="NAME=SIZES", help="An input's shape, as in x=1,3,h,w. A word leaves a size free. Repeatable."),
    ] = None
    constant: Annotated[
        list[str] | None,
        Option(metavar="NAME=VALUE", help="Freeze an input to a number, a [list] or a .npy file. Repeatable."),
    ] = None
    inputs: Annotated[list[str] | None, Option(metavar="A,B", help="Start from these inner tensors.")] = None
    outputs: Annotated[
        list[str] | None, Option(metavar="A,B", help=r"Compute these tensors; \, is a name's comma.")
    ] = None
    state: Annotated[
        list[str] | None,
        Option(metavar="auto|INPUT=OUTPUT", help="Keep an output as an input's next value. Repeatable."),
    ] = None
    max_cache: Annotated[int | None, Option(metavar="N", help="The most positions that a cache may hold.")] = None
    last: Annotated[
        list[str] | None, Option(metavar="A,B", help="Compute these outputs for the last position alone.")
    ] = None
    max_size: Annotated[int | None, Option(metavar="N", help="The largest size that the data may decide.")] = None
    optimize: Optimize = None
    precision: Annotated[str | None, Option(metavar="fp32|fp16", help="fp16 runs the convolutions in float16.")] = None
    sample: Annotated[
        list[Path] | None,
        Option(metavar="FILE", help="For fp16, an input as .npy or .npz: what overflows on it stays fp32. Repeatable."),
    ] = None
    preprocess: Annotated[
        str | None,
        Option(
            metavar="PRESET[,KEY=VALUE]", help="Take photos or sound: yolo, imagenet, micro_speech, whisper, mfcc, ..."
        ),
    ] = None
    postprocess: Annotated[
        str | None,
        Option(
            metavar="PRESET[,KEY=VALUE]", help="Decode: yolo, imagenet, segmentation, ctc, or as in yolo,min_score=0.5."
        ),
    ] = None
    labels: Annotated[Path | None, Option(metavar="FILE", help="The classes' names, a line each, or as JSON.")] = None

    def keywords(self, **others: Any) -> dict[str, Any]:
        """The keywords of `weebill.compile` that the user has given."""
        note_inputs(self.labels)
        constants = _pairs("--constant", self.constant, "rate=16000")
        keywords = {
            "shapes": parse_shapes(self.shape),
            "constants": {name: _constant(name, text) for name, text in constants},
            "inputs": _names(self.inputs),
            "outputs": _names(self.outputs),
            "state": "auto" if self.state == ["auto"] else dict(_pairs("--state", self.state, "h=h_out")),
            "max_cache": self.max_cache,
            "last": _names(self.last),
            "max_size": self.max_size,
            "optimize": self.optimize,
            "precision": self.precision or None,
            "samples": [_sample(path) for path in self.sample or []],
            "preprocess": None if self.preprocess is None else _settings("preprocess", self.preprocess),
            "postprocess": None if self.postprocess is None else _settings("postprocess", self.postprocess),
            "labels": self.labels,
        }
        return {name: value for name, value in (keywords | others).items() if value not in (None, [], {})}


# The parts of it that some commands take.
Reading = Annotated[Compiling, "shape", "constant", "inputs", "outputs", "state", "max_cache", "last"]
Comparing = Annotated[Reading, "max_size", "optimize", "precision", "sample", "preprocess"]


def refuse_for_compiled(path: Path, keywords: dict[str, Any], plans_memory: bool = False) -> None:
    """A .wb file takes only --shape, and --optimize where its memory is yet to be planned, as in firmware."""
    allowed = {"shapes", "optimize"} if plans_memory else {"shapes"}
    for name in keywords.keys() - allowed if is_compiled(path) else ():
        raise Error(f"{path} is compiled already, so {flag_of(name)} cannot apply to it")


def _sample(path: Path) -> Any:
    return load_archive(path) if path.suffix.lower() == ".npz" else load_array(path)


def _settings(option: str, text: str) -> dict[str, Any]:
    """`yolo,mean=1,2,3,scale=1/255`: a word with no key adds to the key before it, which at first is the preset."""
    values: dict[str, list[Any]] = {}
    key = "preset"
    for word in text.split(","):
        name, equals, value = (part.strip() for part in word.rpartition("="))
        if equals and name in values:
            raise Error(f"--{option} gives {name!r} twice")
        key = name if equals else key
        values.setdefault(key, []).append(value if key in ("input", "output", "lengths") else _setting(value))
    return {key: items[0] if len(items) == 1 else items for key, items in values.items()}


def _setting(text: str) -> Any:
    top, slash, bottom = text.partition("/")
    try:
        return int(text) if text.isdecimal() else float(top) / float(bottom if slash else 1)
    except (ValueError, ZeroDivisionError):
        return {"true": True, "false": False}.get(text.lower(), text.lower())


def flag_of(keyword: str) -> str:
    return "--" + {"constants": "constant", "samples": "sample"}.get(keyword, keyword.replace("_", "-"))


def parse_shapes(given: list[str] | None) -> dict[str, list[int | str]]:
    pairs = _pairs("--shape", given, "x=1,3,224,224")
    return {name: [_size(name, size.strip()) for size in text.split(",")] if text else [] for name, text in pairs}


def parse_ranks(given: list[str] | None) -> dict[str, Any]:
    """As `parse_shapes`, but an input that is named again gets a list of alternatives."""
    found: dict[str, list[Any]] = {}
    for text in given or []:
        ((name, shape),) = parse_shapes([text]).items()
        found.setdefault(name, []).append(shape)
    return {name: shapes if len(shapes) > 1 else shapes[0] for name, shapes in found.items()}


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


def open_executor(
    where: ExecutorOptions, path: Path, keywords: dict[str, Any], threads: int | None, network: str | None
) -> Executor:
    refuse_for_compiled(path, keywords, plans_memory=where.is_firmware)
    open_model = executor_for(where, threads, progress=output.working)
    with output.working(f"Opening {path.name}"):
        return open_model(path, network=network, **keywords)


def shapes_to_feed(executor: Executor, keywords: dict[str, Any]) -> dict[str, Any]:
    """Without those of the inputs that have become state, or that a front end fills."""
    has_others = "state" in keywords or "preprocess" in keywords
    return {x: shape for x, shape in keywords.get("shapes", {}).items() if x in executor.ports.inputs or not has_others}


def plan_model_file(path: Path, target: str | None) -> None:
    """Before long work, for a model that is to be written, and for the weights beside a text."""
    if has_npu(target) and path.suffix.lower() == ".wb":
        raise Error(f"a .wb file cannot hold the work of {target}: `weebill export` takes a .wbt or a .tflite file")
    if has_npu(target) and path.suffix.lower() == ".onnx":
        warnings.warn(
            f"ONNX has neither the rounding nor the tables of {target}: export a .wbt or a .tflite file", stacklevel=1
        )
    plan_outputs(path)
    if path.suffix.lower() == ".wbt":
        from weebill.formats import text

        text.weights_folder(path).check([f"{path.name}.safetensors"])
