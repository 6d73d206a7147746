"""Unpacks the flatbuffer into plain objects, so that damage shows here and not halfway through a conversion."""

import struct
from collections import defaultdict
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import tflite

from weebill.errors import Error
from weebill.formats.tflite.tensors import SparseLevel, Sparsity, Tensor
from weebill.limits import check_nodes

# What reading past the end, or following a wrong offset, raises.
DAMAGE = (struct.error, ValueError, TypeError, LookupError, AttributeError, ArithmeticError)


@dataclass
class Operator:
    kind: str  # a builtin's name in the schema, or a custom operator's own
    inputs: list[Tensor | None]
    outputs: list[Tensor]
    options: defaultdict[str, Any]  # by the schema's names; without a table all are 0, as in TFLite
    custom_options: bytes


@dataclass
class Subgraph:
    tensors: list[Tensor]
    inputs: list[Tensor]
    outputs: list[Tensor]
    operators: list[Operator]


def _names(enumeration: type) -> dict[int, str]:
    return {number: name for name, number in vars(enumeration).items() if not name.startswith("_")}


_BUILTINS = _names(tflite.BuiltinOperator)
_TYPES = _names(tflite.TensorType)
_OPTIONS = _names(tflite.BuiltinOptions)
_MORE_OPTIONS = _names(tflite.BuiltinOptions2)
_INDEX_VECTORS = _names(tflite.SparseIndexVector)


def load(path: Path, content: bytes) -> list[Subgraph]:
    """The model's subgraphs, the main one first."""
    if content[4:8] != b"TFL3":
        raise Error(f"{path} is not a TFLite model: it lacks the mark TFL3")
    try:
        model = tflite.Model.GetRootAs(content)
        buffers = [_buffer(content, buffer) for buffer in _tables(model, "Buffers")]
        kinds = [_kind(code) for code in _tables(model, "OperatorCodes")]
        listed = _tables(model, "Subgraphs")
        # One table can be listed many times over, so the file's size alone does not bound the work.
        if sum(graph.TensorsLength() + graph.OperatorsLength() for graph in listed) > len(content) // 4:
            raise ValueError("more tables than there is room for")
        check_nodes(sum(graph.OperatorsLength() for graph in listed))
        subgraphs = [_subgraph(subgraph, buffers, kinds) for subgraph in listed]
    except DAMAGE as error:
        raise Error(f"{path} is damaged or cut short") from error
    if not subgraphs:
        raise Error(f"{path} holds no graph")
    return subgraphs


def _tables(table: Any, field: str) -> list[Any]:
    return [getattr(table, field)(index) for index in range(getattr(table, f"{field}Length")())]


def _vector(table: Any, field: str, dtype: type = np.int64) -> np.ndarray:
    if table is None or getattr(table, f"{field}IsNone")():
        return np.zeros(0, dtype)
    return np.asarray(getattr(table, f"{field}AsNumpy")(), dtype)


def _union(names: dict[int, str], number: int, table: Any) -> Any:
    """The member of a union, or None if it is absent or newer than the schema."""
    if table is None or not number or number not in names:
        return None
    member = getattr(tflite, names[number])()
    member.Init(table.Bytes, table.Pos)
    return member


def _text(raw: bytes | None) -> str:
    return (raw or b"").decode(errors="replace")


def _buffer(content: bytes, buffer: Any) -> np.ndarray:
    if buffer.Offset() > 1:  # a large model keeps its weights after the flatbuffer
        return np.frombuffer(content, np.uint8, buffer.Size(), buffer.Offset())
    return _vector(buffer, "Data", np.uint8)


def _kind(code: Any) -> str:
    number = max(code.BuiltinCode(), code.DeprecatedBuiltinCode())
    if number == tflite.BuiltinOperator.CUSTOM:
        return _text(code.CustomCode())
    return _BUILTINS.get(number, f"builtin operator {number}")


def _subgraph(subgraph: Any, buffers: list[np.ndarray], kinds: list[str]) -> Subgraph:
    tensors = dict(enumerate(_tensor(tensor, buffers) for tensor in _tables(subgraph, "Tensors")))

    def listed(table: Any, field: str) -> list[Tensor]:
        return [tensors[index] for index in _vector(table, field).tolist()]

    operators = [
        Operator(
            kinds[operator.OpcodeIndex()],
            [None if index == -1 else tensors[index] for index in _vector(operator, "Inputs").tolist()],
            listed(operator, "Outputs"),
            _options(operator),
            _vector(operator, "CustomOptions", np.uint8).tobytes(),
        )
        for operator in _tables(subgraph, "Operators")
    ]
    inputs, outputs = listed(subgraph, "Inputs"), listed(subgraph, "Outputs")
    _make_names_unique(tensors, first=[*inputs, *outputs])
    return Subgraph(list(tensors.values()), inputs, outputs, operators)


def _make_names_unique(tensors: dict[int, Tensor], first: list[Tensor]) -> None:
    """Names may be stripped or repeated. The inputs and outputs have the first claim to theirs."""
    indices = {tensor: index for index, tensor in tensors.items()}
    taken = {""}
    for tensor in dict.fromkeys([*first, *indices]):
        while tensor.name in taken:
            tensor.name = f"{tensor.name or 'tensor'}_{indices[tensor]}"
        taken.add(tensor.name)


def _tensor(tensor: Any, buffers: list[np.ndarray]) -> Tensor:
    shape, signature = (tuple(_vector(tensor, field).tolist()) for field in ("Shape", "ShapeSignature"))
    if min(shape, default=0) < -1:
        raise ValueError("a negative size")
    quantization = tensor.Quantization()
    zeros = _vector(quantization, "ZeroPoint")
    return Tensor(
        name=_text(tensor.Name()),
        kind=_TYPES.get(tensor.Type(), f"number {tensor.Type()}").lower(),
        shape=tuple(map(abs, shape)),
        signature=signature if len(signature) == len(shape) else shape,
        stored=buffers[tensor.Buffer()] if tensor.Buffer() else np.zeros(0, np.uint8),
        is_variable=tensor.IsVariable(),
        scales=_vector(quantization, "Scale", np.float32),
        zeros=zeros if zeros.size else np.zeros(1, np.int64),
        quantized_axis=quantization.QuantizedDimension() if quantization else 0,
        sparsity=_sparsity(tensor.Sparsity()) if tensor.Sparsity() else None,
    )


def _sparsity(sparsity: Any) -> Sparsity:
    levels = []
    for level in _tables(sparsity, "DimMetadata"):
        if level.Format() == tflite.DimensionType.DENSE:
            levels.append(SparseLevel(level.DenseSize(), None, None))
        else:
            segments = _union(_INDEX_VECTORS, level.ArraySegmentsType(), level.ArraySegments())
            indices = _union(_INDEX_VECTORS, level.ArrayIndicesType(), level.ArrayIndices())
            levels.append(SparseLevel(level.DenseSize(), _vector(segments, "Values"), _vector(indices, "Values")))
    return Sparsity(_vector(sparsity, "TraversalOrder").tolist(), _vector(sparsity, "BlockMap").tolist(), levels)


def _options(operator: Any) -> defaultdict[str, Any]:
    table = _union(_OPTIONS, operator.BuiltinOptionsType(), operator.BuiltinOptions())
    table = table or _union(_MORE_OPTIONS, operator.BuiltinOptions2Type(), operator.BuiltinOptions2())
    options: defaultdict[str, Any] = defaultdict(int)
    for name, getter in vars(type(table)).items() if table else ():
        if name.endswith("AsNumpy"):
            field = name.removesuffix("AsNumpy")
            options[field] = getter(table).tolist() if getattr(table, f"{field}Length")() else []
        elif hasattr(getter, "__code__") and getter.__code__.co_argcount == 1:
            options[name] = getter(table)
    return options
