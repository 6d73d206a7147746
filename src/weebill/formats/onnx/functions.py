"""ONNX's own definitions: each operator's schema, and the bodies of those that are functions of others."""

import functools
from collections.abc import Sequence

import onnx
from onnx import defs, helper

from weebill.ir.graph import Value
from weebill.support.errors import Error, UnsupportedError

# Operators that have no converter, and whose bodies are known to import. Any other body is tried too.
INLINED = (
    "BlackmanWindow",
    "CausalConvWithState",
    "CenterCropPad",
    "GeGLU",
    "GroupedMatMul",
    "HammingWindow",
    "HannWindow",
    "LinearAttention",
    "LogCumSumExp",
    "NegativeLogLikelihoodLoss",
    "Pack",
    "SoftmaxCrossEntropyLoss",
    "SwiGLU",
    "Unpack",
)


@functools.cache
def find_schema(kind: str, opset: int) -> defs.OpSchema | None:
    """The version in force at `opset`. Exporters also use operators before their time: those get the newest."""
    if not defs.has(kind):
        return None
    try:
        return defs.get_schema(kind, opset)
    except defs.SchemaError:
        return defs.get_schema(kind)


def default_attributes(schema: defs.OpSchema | None) -> dict[str, onnx.AttributeProto]:
    attributes = schema.attributes if schema else {}
    return {name: item.default_value for name, item in attributes.items() if item.default_value.type}


def standard_body(schema: defs.OpSchema, node: onnx.NodeProto, inputs: Sequence[Value | None]) -> onnx.FunctionProto:
    """The operator as other operators, for these attributes and input types."""
    if schema.has_function:  # type: ignore[attr-defined]
        return schema.function_body
    if not schema.has_context_dependent_function:  # type: ignore[attr-defined]
        raise UnsupportedError("")
    types = [_type_proto(x).SerializeToString() for x in inputs]
    try:
        body = schema.get_context_dependent_function(node.SerializeToString(), types)  # type: ignore[attr-defined]
    except Exception as error:  # its C++ raises several kinds
        raise Error(str(error)) from error
    if not body:
        raise UnsupportedError("ONNX does not define it for these attributes and inputs")
    return onnx.FunctionProto.FromString(body)


def _type_proto(x: Value | None) -> onnx.TypeProto:
    if x is None:
        return onnx.TypeProto()
    shape = [size if isinstance(size, int) else str(size) for size in x.shape]
    return helper.make_tensor_type_proto(helper.np_dtype_to_tensor_dtype(x.dtype), shape)
