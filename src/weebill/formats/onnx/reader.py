"""Reads a whole ONNX model: its versions, its inputs and outputs, and its metadata."""

import re
from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np
import onnx

from weebill.formats.importer import DeclaredShape, Importer, ReadOptions
from weebill.formats.onnx.files import element_type, load_model, working_type
from weebill.formats.onnx.ordering import check_text
from weebill.formats.onnx.scope import OLDEST_OPSET, OnnxModel, OnnxScope, opset_versions, qualified
from weebill.formats.onnx.squeezing import Ranks, unsqueezed
from weebill.ir.graph import Graph, Value
from weebill.ir.ops import Cast, Squeeze
from weebill.ir.ops.builder import Builder
from weebill.ir.ops.dtypes import FLOAT16
from weebill.support.errors import Error, UnsupportedError
from weebill.support.limits import MAX_RANK


def read(source: Path | onnx.ModelProto, options: ReadOptions) -> Graph:
    """A float16 model computes in float32, and keeps its type at the inputs and outputs."""
    if isinstance(source, onnx.ModelProto):
        proto, file, label = source, None, "the ModelProto"
    else:
        proto, file, label = load_model(source), source, str(source)
    _check_versions(proto, label)
    # A Squeeze with no axes keeps its free ones, unless only a reading without some of them fits the model.
    readings: list[Graph | Error] = []
    for dropped in range(MAX_RANK + 1):
        ranks = Ranks(dropped)
        try:
            readings.append(graph := _read_graph(proto, file, options, ranks))
            if _has_declared_ranks(graph, proto.graph) and ranks.is_possible(graph.conditions):
                return graph
        except Error as error:
            readings.append(error)
        if not ranks.kept_sizes:
            break
    best = min(readings, key=lambda reading: isinstance(reading, Error))
    if isinstance(best, Error):
        raise best
    return best


def _has_declared_ranks(graph: Graph, proto: onnx.GraphProto) -> bool:
    declared = {info.name: _declared_shape(info) for info in proto.output}
    pairs = ((y, declared.get(name)) for name, y in graph.outputs.items() if not y.is_squeezed)
    return all(shape is None or len(shape) == y.rank for y, shape in pairs)


def _read_graph(proto: onnx.ModelProto, file: Path | None, options: ReadOptions, ranks: Ranks) -> Graph:
    graph, importer = proto.graph, Importer(options)
    check_text(item.name for item in (*graph.input, *graph.output, *graph.initializer))
    functions = {(qualified(f.domain, f.name), getattr(f, "overload", "")): f for f in proto.functions}
    scope, b = OnnxScope(OnnxModel(importer, file, functions, ranks), opset_versions(proto)), importer.builder
    _declare_inputs(scope, graph, options)
    scope.define_stored(b, graph)
    outputs = [info.name for info in graph.output]
    scope.convert_graph(b, graph, _needed_names(graph, [*(options.outputs or outputs), *options.inputs]))
    for info in graph.output:
        if info.name in importer.tensors:
            importer.tensors[info.name] = _as_declared(b, importer.tensors[info.name], info)
    result = importer.finish(outputs)
    result.metadata = {str(entry.key): str(entry.value) for entry in proto.metadata_props}
    return result


def _check_versions(proto: onnx.ModelProto, label: str) -> None:
    if not proto.HasField("graph") or not proto.opset_import:
        raise Error(f"{label} is not an ONNX model, or is cut short: it has no graph or no opset")
    opset, newest = opset_versions(proto).get("", OLDEST_OPSET), onnx.defs.onnx_opset_version()
    if not OLDEST_OPSET <= opset <= newest:
        way_out = "convert it with onnx.version_converter" if opset < OLDEST_OPSET else "upgrade the onnx package"
        raise Error(f"{label} has opset {opset}; expected {OLDEST_OPSET} to {newest}: {way_out}")
    if proto.ir_version > onnx.IR_VERSION:
        raise Error(
            f"{label} has IR version {proto.ir_version}; expected at most {onnx.IR_VERSION}: upgrade the onnx package"
        )


def _needed_names(graph: onnx.GraphProto, wanted: list[str]) -> list[str]:
    """If the user misspelt a name, all are needed, to suggest the nearest."""
    made = [name for node in graph.node for name in node.output if name]
    return wanted if {*made, *(item.name for item in (*graph.input, *graph.initializer))} >= {*wanted} else made


def _declare_inputs(scope: OnnxScope, graph: onnx.GraphProto, options: ReadOptions) -> None:
    """An input that also has a stored value is a constant, unless the user names it."""
    stored = {tensor.name for tensor in graph.initializer} - {*options.shapes, *options.constants}
    inputs = {info.name: info for info in graph.input if info.name not in stored}
    shapes = {name: _declared_shape(info) for name, info in inputs.items()}
    given = {name: np.shape(value) for name, value in options.constants.items()}
    renamed = _given_sizes(shapes, {**given, **options.shapes})
    importer = scope.model.importer
    for name, info in inputs.items():
        shape = shapes[name]
        if shape is not None:
            shape = [renamed.get(size, size) if isinstance(size, str) else size for size in shape]
        importer.builder.source = name
        value = importer.declare_input(name, _boundary_type(info), shape)
        scope.names[name] = importer.builder.cast(value, working_type(info.type.tensor_type.elem_type))
        scope.model.types.note(scope.tensor(name), info.type.tensor_type.elem_type)


def _declared_shape(info: onnx.ValueInfoProto) -> DeclaredShape | None:
    if not info.type.tensor_type.HasField("shape"):
        return None
    axes = info.type.tensor_type.shape.dim
    names = [str(axis.dim_param) for axis in axes]
    shape: list[int | str | None] = []
    for axis, name in zip(axes, names, strict=True):
        if axis.HasField("dim_value") and axis.dim_value >= 0:
            shape.append(axis.dim_value)
        else:
            # Exporters write "?", "-1" or one word on several axes, and do not mean that the sizes are equal.
            shape.append(name if re.search("[A-Za-z]", name) and names.count(name) == 1 and name != "None" else None)
    return shape


def _given_sizes(
    declared: Mapping[str, DeclaredShape | None], given: Mapping[str, Sequence[int | str]]
) -> dict[str, int | str]:
    """What the user made of each named size. It holds for the other inputs that have it too."""
    pairs = (pair for name, shape in given.items() for pair in zip(declared.get(name) or (), shape, strict=False))
    return {name: size for name, size in pairs if isinstance(name, str)}


def _boundary_type(info: onnx.ValueInfoProto) -> np.dtype:
    try:
        if not info.type.HasField("tensor_type"):
            raise UnsupportedError("only tensors are supported as inputs and outputs")
        return element_type(info.type.tensor_type.elem_type)
    except UnsupportedError as error:
        raise UnsupportedError(f"{info.name!r}: {error}") from error


def _as_declared(b: Builder, value: Value, info: onnx.ValueInfoProto) -> Value:
    if info.type.WhichOneof("value") in (None, "tensor_type") and not info.type.tensor_type.elem_type:
        return value
    dtype, node = _boundary_type(info), value.producer
    if dtype.kind != "f" or value.dtype.kind != "f" or value.dtype == dtype:
        return value
    if node and isinstance(node.op, Cast) and node.inputs[0].dtype == dtype == FLOAT16:
        return node.inputs[0]
    b.source = node.name if node else info.name
    cast = b.cast(unsqueezed(value), dtype)
    return b.add(Squeeze(), cast) if value.is_squeezed else cast
