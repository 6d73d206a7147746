"""Unpacks the flatbuffer into plain objects, so that damage shows here and not halfway through a conversion."""

from collections import defaultdict
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import numpy as np
import tflite

from weebill.formats import DEFAULT_NETWORK
from weebill.formats.tflite.blocks import read_details
from weebill.formats.tflite.flatbuffer import (
    DAMAGE,
    integer_field,
    names_of,
    tables,
    text,
    union,
    unknown_field,
    vector,
)
from weebill.formats.tflite.tensors import SparseLevel, Sparsity, TfliteTensor
from weebill.support.errors import Error, LimitError, UnsupportedError
from weebill.support.limits import MAX_SIGNATURES, check_nodes

DEFAULT_SIGNATURE = "serving_default"
_BUILTIN_CODE = 3  # the field of OperatorCode


@dataclass(eq=False)
class Operator:
    kind: str  # a builtin's name in the schema, or a custom operator's own
    inputs: list[TfliteTensor | None]
    outputs: list[TfliteTensor]
    options: defaultdict[str, Any]  # by the schema's names; without a table all are 0, as in TFLite
    custom_options: bytes = b""
    unsupported: str = ""  # what the file says of it that cannot be honoured
    intermediates: list[TfliteTensor] = field(default_factory=list)  # by which LiteRT knows an integer LSTM


@dataclass
class Subgraph:
    tensors: list[TfliteTensor]
    inputs: list[TfliteTensor]
    outputs: list[TfliteTensor]
    operators: list[Operator]


@dataclass
class ModelFile:
    subgraphs: list[Subgraph]
    signatures: dict[str, Subgraph]  # the default first; a file that has none gives its first subgraph as "main"
    aliases: dict[str, str]  # by a tensor's name, the one that a signature gives it


_BUILTINS = names_of(tflite.BuiltinOperator) | {209: "STABLEHLO_CASE"}
_TYPES = names_of(tflite.TensorType) | {19: "INT2", 20: "UINT4", 21: "FLOAT8_E4M3FN", 22: "FLOAT8_E5M2"}
_OPTIONS = names_of(tflite.BuiltinOptions)
_MORE_OPTIONS = names_of(tflite.BuiltinOptions2)
_INDEX_VECTORS = names_of(tflite.SparseIndexVector)


def load(path: Path, content: bytes) -> ModelFile:
    if content[4:8] != b"TFL3":
        raise Error(f"{path} is not a TFLite model: it lacks the mark TFL3")
    try:
        model = tflite.Model.GetRootAs(content)
        if model.Version() > 3:
            raise UnsupportedError(f"{path} has version {model.Version()} of the TFLite schema (supported: 3)")
        if any(entry.Name() == b"COMPRESSION_METADATA" for entry in tables(model, "Metadata")):
            raise UnsupportedError(f"{path} has tflite-micro's COMPRESSION_METADATA: use the model before compression")
        buffers = [_buffer(content, buffer) for buffer in tables(model, "Buffers")]
        kinds = [_kind(code) for code in tables(model, "OperatorCodes")]
        listed = tables(model, "Subgraphs")
        # One table can be listed many times over, so the file's size alone does not bound the work.
        if sum(graph.TensorsLength() + graph.OperatorsLength() for graph in listed) > len(content) // 4:
            raise ValueError("more tables than there is room for")
        check_nodes(sum(graph.OperatorsLength() for graph in listed))
        subgraphs = [_subgraph(content, subgraph, buffers, kinds) for subgraph in listed]
        if not subgraphs:
            raise Error(f"{path} holds no graph")
        return ModelFile(subgraphs, _signatures(model, subgraphs), _aliases(model, subgraphs))
    except DAMAGE as error:
        raise Error(f"{path} is damaged or cut short") from error


def _signatures(model: Any, subgraphs: list[Subgraph]) -> dict[str, Subgraph]:
    if model.SignatureDefsLength() > MAX_SIGNATURES:
        raise LimitError(f"the model is over the limit of {MAX_SIGNATURES} signatures")
    listed, signatures = tables(model, "SignatureDefs"), {}
    indices = [signature.SubgraphIndex() for signature in listed]
    for signature, index in zip(listed, indices, strict=True):
        subgraph = subgraphs[index]
        if indices.count(index) > 1:  # only their outputs tell them apart
            outputs = [subgraph.tensors[output.TensorIndex()] for output in tables(signature, "Outputs")]
            subgraph = replace(subgraph, outputs=outputs)
        signatures[text(signature.SignatureKey()) or DEFAULT_NETWORK] = subgraph
    default = {DEFAULT_SIGNATURE: signatures[DEFAULT_SIGNATURE]} if DEFAULT_SIGNATURE in signatures else {}
    return default | signatures or {DEFAULT_NETWORK: subgraphs[0]}


def _aliases(model: Any, subgraphs: list[Subgraph]) -> dict[str, str]:
    return {
        subgraphs[signature.SubgraphIndex()].tensors[end.TensorIndex()].name: text(end.Name())
        for signature in tables(model, "SignatureDefs")
        for end in (*tables(signature, "Inputs"), *tables(signature, "Outputs"))
    }


def _outside(content: bytes, offset: int, size: int) -> np.ndarray | None:
    """A large model keeps its weights, and the options of its custom operators, after the flatbuffer."""
    return np.frombuffer(content, np.uint8, size, offset) if offset > 1 else None


def _buffer(content: bytes, buffer: Any) -> np.ndarray:
    if unknown := unknown_field(buffer._tab, "Buffer"):
        raise UnsupportedError(f"the model has {unknown}, which is not supported")
    outside = _outside(content, buffer.Offset(), buffer.Size())
    return vector(buffer, "Data", np.uint8) if outside is None else outside


def _kind(code: Any) -> str:
    # The package's BuiltinCode gives the older field for any code below 127, though a writer may leave that at 0.
    number = max(integer_field(code._tab, _BUILTIN_CODE), code.DeprecatedBuiltinCode())
    if number == tflite.BuiltinOperator.CUSTOM:
        return text(code.CustomCode())
    return _BUILTINS.get(number, f"builtin operator {number}")


def _subgraph(content: bytes, subgraph: Any, buffers: list[np.ndarray], kinds: list[str]) -> Subgraph:
    stored = tables(subgraph, "Tensors")
    tensors = dict(enumerate(_tensor(tensor, buffers) for tensor in stored))
    inputs, outputs = _listed(subgraph, "Inputs", tensors), _listed(subgraph, "Outputs", tensors)
    _make_names_unique(tensors, first=[*inputs, *outputs])
    for tensor, table in zip(tensors.values(), stored, strict=True):
        if (quantization := table.Quantization()) and quantization.DetailsType():
            read_details(tensor, quantization, tensors)
    operators = [_operator(content, operator, tensors, kinds) for operator in tables(subgraph, "Operators")]
    return Subgraph(list(tensors.values()), inputs, outputs, operators)


def _listed(table: Any, name: str, tensors: dict[int, TfliteTensor]) -> list[TfliteTensor]:
    return [tensors[index] for index in vector(table, name).tolist()]


def _operator(content: bytes, operator: Any, tensors: dict[int, TfliteTensor], kinds: list[str]) -> Operator:
    table = union(_OPTIONS, operator.BuiltinOptionsType(), operator.BuiltinOptions())
    table = table or union(_MORE_OPTIONS, operator.BuiltinOptions2Type(), operator.BuiltinOptions2())
    unsupported = unknown_field(operator._tab, "Operator")
    if operator.BuiltinOptionsType() not in _OPTIONS or operator.BuiltinOptions2Type() not in _MORE_OPTIONS:
        unsupported = "options of a newer kind"
    elif table and not unsupported:
        unsupported = unknown_field(table._tab, type(table).__name__)
    outside = _outside(content, operator.LargeCustomOptionsOffset(), operator.LargeCustomOptionsSize())
    return Operator(
        kind=kinds[operator.OpcodeIndex()],
        inputs=[None if index == -1 else tensors[index] for index in vector(operator, "Inputs").tolist()],
        outputs=_listed(operator, "Outputs", tensors),
        options=_options(table),
        custom_options=(vector(operator, "CustomOptions", np.uint8) if outside is None else outside).tobytes(),
        unsupported=unsupported,
        intermediates=[tensors[index] for index in vector(operator, "Intermediates").tolist() if index in tensors],
    )


def _make_names_unique(tensors: dict[int, TfliteTensor], first: list[TfliteTensor]) -> None:
    """Names may be stripped or repeated. The inputs and outputs have the first claim to theirs."""
    indices = {tensor: index for index, tensor in tensors.items()}
    taken = {""}
    for tensor in dict.fromkeys([*first, *indices]):
        while tensor.name in taken:
            tensor.name = f"{tensor.name or 'tensor'}_{indices[tensor]}"
        taken.add(tensor.name)


def _tensor(tensor: Any, buffers: list[np.ndarray]) -> TfliteTensor:
    shape, signature = (tuple(vector(tensor, name).tolist()) for name in ("Shape", "ShapeSignature"))
    if min(shape, default=0) < -1:
        raise ValueError("a negative size")
    quantization = tensor.Quantization()
    zeros = vector(quantization, "ZeroPoint")
    return TfliteTensor(
        name=text(tensor.Name()),
        kind=_TYPES.get(tensor.Type(), f"number {tensor.Type()}").lower(),
        shape=tuple(map(abs, shape)),
        signature=signature if len(signature) == len(shape) else shape,
        stored=buffers[tensor.Buffer()] if tensor.Buffer() else np.zeros(0, np.uint8),
        is_variable=tensor.IsVariable(),
        scales=vector(quantization, "Scale", np.float32),
        zeros=zeros if zeros.size else np.zeros(1, np.int64),
        quantized_axis=quantization.QuantizedDimension() if quantization else 0,
        sparsity=_sparsity(tensor.Sparsity()) if tensor.Sparsity() else None,
        unsupported=_unknown_field_of_tensor(tensor),
    )


def _unknown_field_of_tensor(tensor: Any) -> str:
    sparsity = tensor.Sparsity()
    parts = [tensor, tensor.Quantization(), sparsity, *(tables(sparsity, "DimMetadata") if sparsity else ())]
    return next(filter(None, (unknown_field(part._tab, type(part).__name__) for part in parts if part)), "")


def _sparsity(sparsity: Any) -> Sparsity:
    levels = []
    for level in tables(sparsity, "DimMetadata"):
        if level.Format() == tflite.DimensionType.DENSE:
            levels.append(SparseLevel(level.DenseSize(), None, None))
        else:
            segments = union(_INDEX_VECTORS, level.ArraySegmentsType(), level.ArraySegments())
            indices = union(_INDEX_VECTORS, level.ArrayIndicesType(), level.ArrayIndices())
            levels.append(SparseLevel(level.DenseSize(), vector(segments, "Values"), vector(indices, "Values")))
    return Sparsity(vector(sparsity, "TraversalOrder").tolist(), vector(sparsity, "BlockMap").tolist(), levels)


def _options(table: Any) -> defaultdict[str, Any]:
    options: defaultdict[str, Any] = defaultdict(int)
    for name, getter in vars(type(table)).items() if table else ():
        if name.endswith("AsNumpy"):
            listed = name.removesuffix("AsNumpy")
            options[listed] = getter(table).tolist() if getattr(table, f"{listed}Length")() else []
        elif hasattr(getter, "__code__") and getter.__code__.co_argcount == 1:
            options[name] = getter(table)
    return options
