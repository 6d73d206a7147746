"""From a model file to a .wb file."""

from __future__ import annotations

import dataclasses
import importlib
import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from weebill import binding, ops
from weebill.errors import Error, UnsupportedError
from weebill.formats.importer import FOLLOWS_UNKNOWN, ReadOptions
from weebill.graph import Graph
from weebill.model import Model
from weebill.passes import pipeline
from weebill.program import tuning, writer
from weebill.program.lowering import lower
from weebill.program.program import Program

FORMATS = {".onnx": "onnx", ".tflite": "tflite", ".param": "ncnn", ".wbt": "text"}
TARGETS = {
    "x86_64-linux": tuning.AVX2,
    "aarch64-linux": tuning.NEON_DOT,
    "armv7-linux": tuning.NEON,
    "riscv64-linux": tuning.NEON,
    "rk3588": tuning.NEON_DOT,
    "rpi4": tuning.NEON,
    "rpi5": tuning.NEON_DOT,
}
_HOSTS = {"avxvnni": tuning.VNNI, "avx512vnni": tuning.VNNI, "neon": tuning.NEON, "neondot": tuning.NEON_DOT}


def compile(
    model: Any,
    *,
    target: str = "host",
    shapes: Mapping[str, Sequence[int | str]] | None = None,
    constants: Mapping[str, Any] | None = None,
    inputs: Sequence[str] | None = None,
    outputs: Sequence[str] | None = None,
    optimize: str = "speed",
) -> Model:
    """Compiles a file (.onnx, .tflite, .param or .wbt), an onnx.ModelProto or a Graph.

    target     the processor to pack the weights for; any file runs on any processor
    shapes     by input name: an integer pins a dimension, and a string leaves it free
    constants  by input name: the array to freeze it to
    inputs     inner tensors to start from, by their source names
    outputs    the tensors to compute, by their source names
    optimize   "speed", or "memory" for a smaller file
    """
    options = ReadOptions(shapes or {}, constants or {}, inputs or (), outputs or ())
    chosen = choose_tuning(target, optimize)
    graph = read(model, options)
    refuse_unknown(graph, os.path.basename(model) if isinstance(model, str | os.PathLike) else "the model")
    return Model(writer.write({"main": build(graph, chosen)}))


def choose_tuning(target: str, optimize: str) -> tuning.Tuning:
    if optimize not in ("speed", "memory"):
        raise Error(f"optimize must be 'speed' or 'memory', not {optimize!r}")
    if target != "host" and target not in TARGETS:
        raise Error(f"there is no target named {target!r}; expected host, {', '.join(TARGETS)}")
    chosen = _HOSTS.get(binding.instruction_set(), tuning.AVX2) if target == "host" else TARGETS[target]
    return dataclasses.replace(chosen, saves_memory=optimize == "memory")


def read(model: Any, options: ReadOptions) -> Graph:
    if isinstance(model, Graph):
        return model
    if not isinstance(model, str | os.PathLike):
        return importlib.import_module("weebill.formats.onnx").read(model, options)
    path = Path(model)
    if path.suffix.lower() not in FORMATS:
        raise Error(f"{path} is not a model that can be compiled: expected {', '.join(FORMATS)}")
    return importlib.import_module(f"weebill.formats.{FORMATS[path.suffix.lower()]}").read(path, options)


def refuse_unknown(graph: Graph, name: str) -> None:
    unknown = [(n, n.op) for n in graph.walk() if isinstance(n.op, ops.Unknown) and n.op.reason != FOLLOWS_UNKNOWN]
    if unknown:
        raise UnsupportedError(
            f"{name} has operators that weebill cannot run: {[(n.name, op.kind, op.reason) for n, op in unknown]}"
        )


def build(graph: Graph, chosen: tuning.Tuning) -> Program:
    return lower(pipeline.optimize(graph), chosen)
