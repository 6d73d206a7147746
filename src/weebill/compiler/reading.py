"""From any source to a graph: picks the reader, and adds the steps before and after the network."""

from __future__ import annotations

import dataclasses
import importlib
import os
from functools import partial
from pathlib import Path
from typing import Any

from weebill import audio, vision
from weebill.audio.front_end import FrontEnd
from weebill.audio.front_ends import front_end_for
from weebill.audio.hearing import HearingPlan, plan_hearing
from weebill.compiler.state import read_with_state
from weebill.compiler.state_pairs import find_pairs
from weebill.formats import DEFAULT_NETWORK
from weebill.formats.frameworks import refuse_unexported
from weebill.formats.importer import ReadOptions, check_network
from weebill.formats.unknown import refuse_unknown
from weebill.ir.graph import Graph, dims
from weebill.native.model import Model, title_of
from weebill.passes.shape_inference import infer_shapes, pin_at_hints
from weebill.support.errors import Error, shape_flags
from weebill.support.sound_notes import STREAM, STREAM_NOTE

FORMATS = {".onnx": "onnx", ".tflite": "tflite", ".param": "ncnn", ".wbt": "text"}
_MODEL_RULE = "the model must be a path, an onnx.ModelProto or a weebill.Graph"


def read(model: Any, options: ReadOptions) -> Graph:
    steps = options.preprocess, options.postprocess, options.labels
    if all(step is None for step in steps):
        return _read_network(model, options)
    if front_end := front_end_for(options.preprocess):
        network, streams = source_of_stream(options.network)
        options, plan = settled_for_sound(model, dataclasses.replace(options, network=network), front_end)
        return audio.with_front_end(plan.hearing(_read_known(model, options)), plan.length, streams)
    plain = dataclasses.replace(options, preprocess=None, postprocess=None, labels=None)

    def load(shapes: vision.Shapes) -> Graph:
        return _read_known(model, dataclasses.replace(plain, shapes=shapes))

    return vision.surround(load, options.shapes, *steps)


def settled_for_sound(model: Any, options: ReadOptions, front_end: FrontEnd) -> tuple[ReadOptions, HearingPlan]:
    """The options that read the network alone, with the sizes and the constants that the front end gives it."""
    options = dataclasses.replace(options, preprocess=None)
    # State is tied, and the outputs are processed, only once the sizes are settled.
    shapes = {name: shape for name, shape in options.shapes.items() if len(shape) != 1}
    untied = dataclasses.replace(options, shapes=shapes, state=None, max_cache=None, postprocess=None)
    plain = _read_known(model, dataclasses.replace(untied, outputs=()) if options.state else untied)
    tied = find_pairs(plain, _aliases(model)) if options.state == "auto" else options.state or {}
    plan = plan_hearing(plain, front_end, options.shapes, list(tied))
    return dataclasses.replace(options, shapes=plan.shapes, constants={**plan.constants, **options.constants}), plan


def _read_known(model: Any, options: ReadOptions) -> Graph:
    graph = read(model, options)
    refuse_unknown(graph, title_of(model))
    return graph


def source_of_stream(network: str | None) -> tuple[str | None, bool]:
    """The source's own network that a name stands for, and whether it is the name of that one's stream."""
    source, _, last = (network or "").rpartition(".")
    return (source or None, True) if last == STREAM else (network, False)


def read_fixed(model: Any, options: ReadOptions, purpose: str = "a microcontroller") -> Graph:
    """A .tflite file's free batch is 1, as it is for tflite-micro."""
    graph = pin_at_hints(read(model, options))
    if STREAM_NOTE in graph.metadata and options.preprocess and not dims.is_static(graph.inputs[0].shape):
        return read_fixed(model, dataclasses.replace(options, network=f"{options.network or ''}.{STREAM}"), purpose)
    for state in (state for state in graph.states if state.axis is not None):
        raise Error(f"state {state.current} grows, and {purpose} needs fixed sizes: leave --state out")
    free = {x.name: x.shape for x in graph.inputs if not dims.is_static(x.shape)}
    if free and _is_tflite(model) and not any(name in options.shapes for name in free):
        pinned = {name: [1, *shape[1:]] for name, shape in free.items()}
        if all(map(dims.is_static, pinned.values())):
            return read(model, dataclasses.replace(options, shapes={**options.shapes, **pinned}))  # type: ignore[dict-item]
    for name, shape in free.items():
        raise Error(
            f"input {name!r} has free sizes, [{', '.join(map(str, shape))}], and {purpose} needs fixed ones: "
            f"give them, as in {shape_flags(free, 32)}"
        )
    return graph


def default_network(model: Any) -> str | None:
    """Of a source that `compile` would make several networks of."""
    return next(iter(signatures_of(model)), None)


def signatures_of(model: Any) -> dict[str, list[str]]:
    """A .tflite file's networks, the default first, with the names of their inputs."""
    if not _is_tflite(model):
        return {}
    return importlib.import_module("weebill.formats.tflite").networks(checked_path(model, _MODEL_RULE))


def checked_path(given: Any, rule: str) -> Path:
    name = os.fspath(given) if isinstance(given, os.PathLike) else given
    if not isinstance(name, str):
        raise Error(f"{rule}, not {type(given).__name__}")
    if not name or "\0" in name:
        raise Error(f"{rule}, not {name!r}")
    return Path(name)


def _is_tflite(model: Any) -> bool:
    return str(title_of(model)).lower().endswith(".tflite")


def _aliases(model: Any) -> dict[str, str]:
    if not _is_tflite(model):
        return {}
    return importlib.import_module("weebill.formats.tflite").aliases(checked_path(model, _MODEL_RULE))


def _read_network(model: Any, options: ReadOptions) -> Graph:
    aliases = _aliases(model) if options.state == "auto" else {}
    return read_with_state(partial(_read_source, model), options, aliases)


def _read_source(model: Any, options: ReadOptions) -> Graph:
    if options.network is not None and not _is_tflite(model):
        check_network(options.network, [DEFAULT_NETWORK])
        options = dataclasses.replace(options, network=None)
    if isinstance(model, Graph):
        _refuse_decompositions(options)
        return model if options == ReadOptions() else infer_shapes(model, options)
    if type(model).__name__ == "ModelProto":  # importing onnx to ask would slow every other format down
        return importlib.import_module("weebill.formats.onnx").read(model, options)
    if isinstance(model, Model):
        raise Error("the model is compiled already: give it to weebill.Session")
    path = checked_path(model, _MODEL_RULE)
    suffix = path.suffix.lower()
    if suffix == ".wb":
        raise Error(f"{path} is compiled already: run it as it is, or compile its source")
    if suffix not in FORMATS:
        refuse_unexported(path)
        raise Error(f"{path} is not a model that can be compiled: expected {', '.join(FORMATS)}")
    if suffix == ".wbt":
        _refuse_decompositions(options)
    return importlib.import_module(f"weebill.formats.{FORMATS[suffix]}").read(path, options)


def _refuse_decompositions(options: ReadOptions) -> None:
    if options.custom_operators:
        raise Error("custom_operators need the source model: a Graph or a .wbt file has lost its operators' attributes")
