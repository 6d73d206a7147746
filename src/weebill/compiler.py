"""From a model file to a .wb file."""

from __future__ import annotations

import dataclasses
import importlib
import os
import re
import tempfile
import warnings
from collections.abc import Callable, Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

from weebill import vision
from weebill.backends.cpu import writer
from weebill.formats import DEFAULT_NETWORK, text
from weebill.formats.custom import Decomposition
from weebill.formats.importer import ReadOptions
from weebill.formats.size_hints import hinted_shapes
from weebill.formats.unknown import refuse_unknown
from weebill.ir.graph import Graph, dims
from weebill.native.model import Model
from weebill.passes import pipeline
from weebill.passes.half_precision import use_half_precision
from weebill.program.lowering import lower
from weebill.program.memory import lower_for_firmware, lower_in_least_memory
from weebill.program.options import CompileOptions
from weebill.program.program import Program
from weebill.support.errors import Error, flag, shape_flags
from weebill.support.files import remembers_inputs

FORMATS = {".onnx": "onnx", ".tflite": "tflite", ".param": "ncnn", ".wbt": "text"}
_OF_ONE_NETWORK = ("network", "inputs", "outputs", "samples", "preprocess", "postprocess", "labels")
_MODEL_RULE = "the model must be a path, an onnx.ModelProto or a weebill.Graph"
_NETWORK_NAME = re.compile(r"\w[\w.-]*")

Observer = Callable[[str, Graph], None]


@remembers_inputs
def compile(
    model: Any,
    *,
    network: str | None = None,
    target: str = "host",
    shapes: Mapping[str, Sequence[int | str]] | None = None,
    constants: Mapping[str, Any] | None = None,
    inputs: Sequence[str] | None = None,
    outputs: Sequence[str] | None = None,
    optimize: str = "speed",
    precision: str = "fp32",
    samples: Iterable[Mapping[str, Any]] | None = None,
    preprocess: str | Mapping[str, Any] | None = None,
    postprocess: str | Mapping[str, Any] | None = None,
    labels: str | os.PathLike[str] | Sequence[str] | None = None,
    custom_operators: Mapping[str, Decomposition] | None = None,
    dump: str | os.PathLike[str] | None = None,
) -> Model:
    """Compiles a file (.onnx, .tflite, .param or .wbt), an onnx.ModelProto or a Graph.

    A dict of these, by name, gives one file with several networks. An entry that needs keywords of its own is a
    dict of them, with its source under "model". So does a .tflite file with several signatures.

    network           the only network to compile: a signature, or a key of the dict
    target            the processor to pack the weights for; any file runs on any processor
    shapes            by input name: an integer pins a dimension, and a string leaves it free
    constants         by input name: the array to freeze it to
    inputs            inner tensors to start from, by their source names
    outputs           the tensors to compute, by their source names
    optimize          "speed", or "memory" for the least RAM and the smallest file
    precision         "fp32", or "fp16" to run the convolutions in float16
    samples           for "fp16": feeds like real ones; the layers that overflow on them stay in float32
    preprocess        "imagenet", "yolo" or a dict of options: the input becomes a uint8 frame of any size
    postprocess       "imagenet", "yolo" or a dict of options: the output becomes `classes` or `detections`
    labels            the classes' names, or a file of them; by default those in the model's metadata
    custom_operators  by the source operator's name: a function that builds it from others
    dump              a folder for the graph as .wbt: as it was read, even with unknown operators, and after each pass
    """
    keywords: dict[str, Any] = {
        "target": target,
        "shapes": shapes,
        "constants": constants,
        "inputs": inputs,
        "outputs": outputs,
        "optimize": optimize,
        "precision": precision,
        "samples": samples,
        "preprocess": preprocess,
        "postprocess": postprocess,
        "labels": labels,
        "custom_operators": custom_operators,
        "network": network,
        "dump": None if dump is None else _path(dump, "dump must be a folder's path"),
    }
    if network is not None and not isinstance(network, str):
        raise Error(f"network must be a name, not {network!r}")
    if not isinstance(model, Mapping):
        return Model(writer.write(_programs(model, keywords)))
    if not model:
        raise Error("the dict of models is empty")
    if network is not None:
        _check_network(network, model)
    chosen = model if network is None else [network]
    return Model(writer.write({name: _network(name, model[name], keywords | {"network": None}) for name in chosen}))


def default_network(model: Any) -> str | None:
    """Of a source that `compile` would make several networks of."""
    return next(iter(_signatures(model)), None)


def _signatures(model: Any) -> dict[str, list[str]]:
    """A .tflite file's networks, the default first, with the names of their inputs."""
    if not _is_tflite(model):
        return {}
    return importlib.import_module("weebill.formats.tflite").networks(_path(model, _MODEL_RULE))


def _programs(model: Any, keywords: dict[str, Any]) -> dict[str, Program]:
    signatures = _signatures(model)
    first = keywords["network"] or next(iter(signatures), DEFAULT_NETWORK)
    if len(signatures) < 2 or any(keywords[keyword] is not None for keyword in _OF_ONE_NETWORK):
        return {first: _program(model, **keywords)}
    given = ReadOptions(shapes=keywords["shapes"] or {}, constants=keywords["constants"] or {})
    every_input = {name for inputs in signatures.values() for name in inputs}
    programs = {}
    for name, inputs in signatures.items():
        others = every_input - set(inputs)  # a name that no signature has stays, so that the reader refuses it
        own = {
            "network": name,
            "shapes": {x: shape for x, shape in given.shapes.items() if x not in others},
            "constants": {x: array for x, array in given.constants.items() if x not in others},
            "dump": keywords["dump"] and keywords["dump"] / re.sub(r"\W", "_", name),
        }
        try:
            programs[name] = _program(model, **keywords | own)
        except Error as error:
            if name == first or own["shapes"] or own["constants"]:
                other = flag("--network", next(other for other in signatures if other != name))
                raise type(error)(f"network {name!r}: {error}\nTo compile only another, add {other}") from error
            # Files have signatures for training and saving, which must not cost the user the rest.
            warnings.warn(f"network {name!r} is left out: {error}", stacklevel=4)
    return programs


def _check_network(name: str, names: Iterable[str]) -> None:
    if name not in names:
        raise Error(f"the file has no network named {name!r}; it has {', '.join(map(repr, names))}")


def _network(name: Any, entry: Any, shared: dict[str, Any]) -> Program:
    if not isinstance(name, str) or not _NETWORK_NAME.fullmatch(name):
        raise Error(f"a network's name must be letters, digits and _, with . and - after the first, not {name!r}")
    own = dict(entry) if isinstance(entry, Mapping) else {"model": entry}
    allowed = [keyword for keyword in shared if keyword != "dump"]
    if "model" not in own or not own.keys() <= {"model", *allowed}:
        raise Error(f"network {name!r} needs 'model', and may have {', '.join(allowed)}; it has {list(own)}")
    try:
        return _program(**shared | own | {"dump": shared["dump"] and shared["dump"] / name})
    except Error as error:
        raise type(error)(f"network {name!r}: {error}") from error


def _program(
    model: Any, target: str, optimize: str, precision: str, samples: Any, dump: Path | None, **reading: Any
) -> Program:
    options = ReadOptions(**{keyword: value for keyword, value in reading.items() if value is not None})
    chosen = CompileOptions.parse(target, optimize, precision)
    if samples is not None and not chosen.uses_halves:
        raise Error('samples are for --precision fp16 (precision="fp16")')
    graph = (read_fixed if chosen.is_firmware else read)(model, options)
    observe = text.dumper(dump) if dump else None
    if observe:
        observe("read", graph)
    refuse_unknown(graph, _title(model))
    return build(graph, chosen, observe, () if samples is None else samples)


def read(model: Any, options: ReadOptions) -> Graph:
    steps = options.preprocess, options.postprocess, options.labels
    if all(step is None for step in steps):
        return _read_network(model, options)
    plain = dataclasses.replace(options, preprocess=None, postprocess=None, labels=None)

    def load(shapes: vision.Shapes) -> Graph:
        graph = _read_network(model, dataclasses.replace(plain, shapes=shapes))
        refuse_unknown(graph, _title(model))
        return graph

    return vision.surround(load, options.shapes, *steps)


def read_fixed(model: Any, options: ReadOptions) -> Graph:
    """For a microcontroller. A .tflite file's free batch is 1, as it is for tflite-micro."""
    graph = _pinned_at_hints(read(model, options))
    free = {x.name: x.shape for x in graph.inputs if not dims.is_static(x.shape)}
    if free and _is_tflite(model) and not any(name in options.shapes for name in free):
        pinned = {name: [1, *shape[1:]] for name, shape in free.items()}
        if all(map(dims.is_static, pinned.values())):
            return read(model, dataclasses.replace(options, shapes={**options.shapes, **pinned}))  # type: ignore[dict-item]
    for name, shape in free.items():
        raise Error(
            f"input {name!r} has free sizes, [{', '.join(map(str, shape))}], and a microcontroller needs fixed ones: "
            f"give them, as in {shape_flags(free, 32)}"
        )
    return graph


def _title(model: Any) -> str:
    return os.path.basename(model) if isinstance(model, str | os.PathLike) else "the model"


def _is_tflite(model: Any) -> bool:
    return str(_title(model)).lower().endswith(".tflite")


def _read_network(model: Any, options: ReadOptions) -> Graph:
    if options.network is not None and not _is_tflite(model):
        _check_network(options.network, [DEFAULT_NETWORK])
        options = dataclasses.replace(options, network=None)
    if isinstance(model, Graph):
        return model if options == ReadOptions() else _read_again(model, options)
    if type(model).__name__ == "ModelProto":  # importing onnx to ask would slow every other format down
        return importlib.import_module("weebill.formats.onnx").read(model, options)
    if isinstance(model, Model):
        raise Error("the model is compiled already: give it to weebill.Session")
    path = _path(model, _MODEL_RULE)
    suffix = path.suffix.lower()
    if suffix == ".wb":
        raise Error(f"{path} is compiled already: run it as it is, or compile its source")
    if suffix not in FORMATS:
        raise Error(f"{path} is not a model that can be compiled: expected {', '.join(FORMATS)}")
    if suffix == ".wbt":
        _refuse_decompositions(options)
    return importlib.import_module(f"weebill.formats.{FORMATS[suffix]}").read(path, options)


def build(graph: Graph, chosen: CompileOptions, observe: Observer | None = None, samples: Any = ()) -> Program:
    graph = _pinned_at_hints(graph) if chosen.saves_memory else graph  # strips need fixed sizes
    graph = pipeline.optimize(graph, observe)
    if chosen.uses_halves:
        graph = use_half_precision(graph, samples)
        if observe:
            observe("use_half_precision", graph)
    if chosen.is_firmware:
        return lower_for_firmware(graph, chosen)
    return (lower_in_least_memory if chosen.saves_memory else lower)(graph, chosen)


def _path(given: Any, rule: str) -> Path:
    name = os.fspath(given) if isinstance(given, os.PathLike) else given
    if not isinstance(name, str):
        raise Error(f"{rule}, not {type(given).__name__}")
    if not name or "\0" in name:
        raise Error(f"{rule}, not {name!r}")
    return Path(name)


def _read_again(graph: Graph, options: ReadOptions) -> Graph:
    """Other shapes and other ends need every type worked out anew, which is what the text reader does."""
    _refuse_decompositions(options)
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder) / "graph.wbt"
        text.write(graph, path)
        try:
            return text.read(path, options)
        except Error as error:
            raise Error(re.sub(rf"^{re.escape(str(path))}, line \d+: ", "", str(error))) from error


def _pinned_at_hints(graph: Graph) -> Graph:
    shapes = hinted_shapes(graph.inputs)
    return _read_again(graph, ReadOptions(shapes=shapes)) if shapes else graph


def _refuse_decompositions(options: ReadOptions) -> None:
    if options.custom_operators:
        raise Error("custom_operators need the source model: a Graph or a .wbt file has lost its operators' attributes")
