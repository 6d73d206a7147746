"""Packs subgraphs as a flatbuffer."""

import hashlib
from collections.abc import Mapping, Sequence
from typing import Any

import flatbuffers
import numpy as np
import tflite

from weebill.backends.tflite.versions import version
from weebill.formats.tflite.file import Operator, Subgraph
from weebill.formats.tflite.tensors import TfliteTensor
from weebill.support.errors import UnsupportedError

ALIGNMENT = 16  # of each buffer, as the schema asks
MAX_BYTES = 2**31 - 2**24  # of weights, which leaves room for the tables

_OPTIONS = {name.removesuffix("Options").upper(): name for name in vars(tflite.BuiltinOptions) if "Options" in name}
_SHARED_OPTIONS = {
    **dict.fromkeys(["AVERAGE_POOL_2D", "MAX_POOL_2D", "L2_POOL_2D"], "POOL2D"),
    **dict.fromkeys(["MEAN", "SUM", *(f"REDUCE_{name}" for name in ("MAX", "MIN", "PROD", "ANY", "ALL"))], "REDUCER"),
    **dict.fromkeys(["MAXIMUM", "MINIMUM"], "MAXIMUMMINIMUM"),
    **dict.fromkeys(["RANDOM_UNIFORM", "RANDOM_STANDARD_NORMAL", "MULTINOMIAL"], "RANDOM"),
    "L2_NORMALIZATION": "L2NORM",
    "UNIDIRECTIONAL_SEQUENCE_RNN": "SEQUENCERNN",
}


def is_builtin(kind: str) -> bool:
    return kind.isupper() and hasattr(tflite.BuiltinOperator, kind)


def pack(subgraphs: Sequence[Subgraph], signatures: Mapping[str, int]) -> bytes:
    """`signatures` gives each one's subgraph. Its inputs and outputs keep their names, and other tensors give way."""
    listed = list(map(_tensors_of, subgraphs))
    keys = {x: hashlib.sha256(x.stored.data).digest() for own in listed for x in own if x.stored.size}
    contents = {key: x.stored for x, key in keys.items()}
    if (size := sum(data.size + 2 * ALIGNMENT for data in contents.values())) > MAX_BYTES:
        raise UnsupportedError("cannot write the model as TFLite: its weights are over the format's limit of 2 GB")
    packer = _Packer(size + (1 << 16))
    buffers = [packer.table("Buffer"), *(packer.table("Buffer", Data=packer.aligned(x)) for x in contents.values())]
    numbers = {key: number for number, key in enumerate(contents, 1)}
    versions: dict[str, int] = {}
    for operator in (operator for subgraph in subgraphs for operator in subgraph.operators):
        versions[operator.kind] = max(versions.get(operator.kind, 1), version(operator))
    tables, ends = [], []
    for index, (subgraph, own) in enumerate(zip(subgraphs, listed, strict=True)):
        places, names = {x: place for place, x in enumerate(own)}, _unique_names(own)
        if index in signatures.values():  # an output may have an input's name
            names |= {y: y.name for y in subgraph.outputs}
        tables.append(
            packer.table(
                "SubGraph",
                Tensors=packer.tables([packer.tensor(x, names[x], numbers.get(keys.get(x, b""), 0)) for x in own]),
                Inputs=[places[x] for x in subgraph.inputs],
                Outputs=[places[y] for y in subgraph.outputs],
                Operators=packer.tables([packer.operator(x, list(versions), places) for x in subgraph.operators]),
                Name=f"subgraph_{index}" if index else "main",
            )
        )
        ends.append([[(x.name, places[x]) for x in side] for side in (subgraph.inputs, subgraph.outputs)])
    model = packer.table(
        "Model",
        Version=3,
        OperatorCodes=packer.tables([packer.operator_code(*pair) for pair in versions.items()]),
        Subgraphs=packer.tables(tables),
        Description="Written by weebill",
        Buffers=packer.tables(buffers),
        SignatureDefs=packer.tables([packer.signature(key, at, *ends[at]) for key, at in signatures.items()]),
    )
    packer.builder.Finish(model, b"TFL3")
    return bytes(packer.builder.Output())


def _implied_options(operator: Operator) -> dict[str, Any]:
    """TFLite's kernels take these from the tensors, but other readers may not, and their defaults would mislead."""
    if operator.kind == "CAST" and (x := operator.inputs[0]):
        return {"InDataType": _type_of(x), "OutDataType": _type_of(operator.outputs[0])}
    return {"NewShape": operator.outputs[0].shape} if operator.kind == "RESHAPE" else {}


def _type_of(x: TfliteTensor) -> int:
    return int(getattr(tflite.TensorType, x.kind.upper()))


def _tensors_of(subgraph: Subgraph) -> list[TfliteTensor]:
    inner = (x for op in subgraph.operators for x in (*op.inputs, *op.outputs, *op.intermediates) if x)
    return list(dict.fromkeys([*subgraph.inputs, *subgraph.outputs, *inner]))


def _unique_names(tensors: Sequence[TfliteTensor]) -> dict[TfliteTensor, str]:
    names: dict[str, TfliteTensor] = {}
    for index, x in enumerate(tensors):
        name = x.name or "constant"
        while name in names:
            name += f"_{index}"
        names[name] = x
    return {x: name for name, x in names.items()}


class _Packer:
    def __init__(self, size: int) -> None:
        self.builder = flatbuffers.Builder(size)

    def table(self, kind: str, /, **fields: Any) -> int:
        """A field is a number, a table's or a vector's offset, text, an array, a list of int32, or None."""
        offsets = {name: self._stored(value) for name, value in fields.items() if value is not None}
        getattr(tflite, f"{kind}Start")(self.builder)
        for name, value in offsets.items():
            getattr(tflite, f"{kind}Add{name}")(self.builder, value)
        return int(getattr(tflite, f"{kind}End")(self.builder))

    def _stored(self, value: Any) -> Any:
        if isinstance(value, str | bytes):
            return self.builder.CreateString(value, errors="replace")
        if isinstance(value, list | tuple | np.ndarray):
            return self.builder.CreateNumpyVector(value if isinstance(value, np.ndarray) else np.array(value, "<i4"))
        return value

    def tables(self, offsets: Sequence[int]) -> int:
        self.builder.StartVector(4, len(offsets), 4)
        for offset in reversed(offsets):
            self.builder.PrependUOffsetTRelative(offset)
        return int(self.builder.EndVector())

    def aligned(self, data: np.ndarray) -> int:
        self.builder.Prep(ALIGNMENT, data.size)
        return int(self.builder.CreateNumpyVector(data))

    def tensor(self, x: TfliteTensor, name: str, buffer: int) -> int:
        quantization = None
        if x.scales.size:
            zeros = np.broadcast_to(x.zeros, x.scales.shape).astype("<i8")
            fields = {"Scale": x.scales.astype("<f4"), "ZeroPoint": zeros, "QuantizedDimension": x.channel_axis}
            quantization = self.table("QuantizationParameters", **fields)
        fields = {"Shape": x.shape, "Name": name, "Buffer": buffer, "IsVariable": x.is_variable, "HasRank": True}
        return self.table("Tensor", Type=_type_of(x), Quantization=quantization, **fields)

    def operator(self, operator: Operator, kinds: list[str], places: Mapping[TfliteTensor, int]) -> int:
        kind, fields = operator.kind, dict[str, Any]()
        if not is_builtin(kind):
            fields["CustomOptions"] = np.frombuffer(operator.custom_options, np.uint8)
        elif name := _OPTIONS.get(_SHARED_OPTIONS.get(kind, kind.replace("_", ""))):
            options = {key: value for key, value in operator.options.items() if hasattr(tflite, f"{name}Add{key}")}
            options |= _implied_options(operator)
            fields["BuiltinOptionsType"] = getattr(tflite.BuiltinOptions, name)
            fields["BuiltinOptions"] = self.table(name, **options)
        return self.table(
            "Operator",
            OpcodeIndex=kinds.index(kind),
            Inputs=[places[x] if x else -1 for x in operator.inputs],
            Outputs=[places[y] for y in operator.outputs],
            Intermediates=[places[x] for x in operator.intermediates] or None,
            **fields,
        )

    def operator_code(self, kind: str, needed: int) -> int:
        number = getattr(tflite.BuiltinOperator, kind if is_builtin(kind) else "CUSTOM")
        older = min(number, tflite.BuiltinOperator.PLACEHOLDER_FOR_GREATER_OP_CODES)
        name = None if is_builtin(kind) else kind
        return self.table(
            "OperatorCode", BuiltinCode=number, DeprecatedBuiltinCode=older, CustomCode=name, Version=needed
        )

    def signature(self, key: str, subgraph: int, *sides: list[tuple[str, int]]) -> int:
        inputs, outputs = (
            self.tables([self.table("TensorMap", Name=name, TensorIndex=place) for name, place in side])
            for side in sides
        )
        return self.table("SignatureDef", Inputs=inputs, Outputs=outputs, SignatureKey=key, SubgraphIndex=subgraph)
