"""Builds small .tflite files, and runs them through weebill and through TFLite's own runtimes."""

import zlib
from dataclasses import dataclass, field

import flatbuffers
import numpy as np
import pytest
from ai_edge_litert import schema_py_generated as schema
from ai_edge_litert.interpreter import Interpreter, OpResolverType
from support.running import run_in_turn

from weebill.formats import tflite
from weebill.formats.importer import ReadOptions

SAME, VALID = schema.Padding.SAME, schema.Padding.VALID
BITS = {"int2": 2, "int4": 4, "uint4": 4, "int8": 8}
RELU, RELU_N1_TO_1, RELU6, TANH = 1, 2, 3, 4

_OPTIONS = {name.removesuffix("Options").upper(): name for name in vars(schema.BuiltinOptions)}
_SHARED_OPTIONS = {
    **dict.fromkeys(["AVERAGE_POOL_2D", "MAX_POOL_2D", "L2_POOL_2D"], "POOL2D"),
    **dict.fromkeys(["MEAN", "SUM", *(f"REDUCE_{name}" for name in ("MAX", "MIN", "PROD", "ANY", "ALL"))], "REDUCER"),
    "L2_NORMALIZATION": "L2NORM",
    "UNIDIRECTIONAL_SEQUENCE_RNN": "SEQUENCERNN",
}


@dataclass(eq=False)
class Tensor:
    """An input, unless it has data, is a variable or is some operator's output. An output may leave its shape out."""

    shape: tuple | None = None
    dtype: str = "float32"
    scale: object = None
    zero: object = 0
    axis: int = 0
    data: np.ndarray | None = None
    span: tuple | None = None  # of an input's random elements
    fields: dict = field(default_factory=dict)  # more of the schema's


def const(data, dtype=None, **keywords):
    array = np.asarray(data, dtype or ("int32" if np.asarray(data).dtype.kind == "i" else "float32"))
    return Tensor(array.shape, array.dtype.name, data=array, **keywords)


def packed(codes, kind, **keywords):
    places = (codes.reshape(-1, 8 // BITS[kind]) % 2 ** BITS[kind]) << np.arange(0, 8, BITS[kind])
    fields = {"shape": list(codes.shape), "type": getattr(schema.TensorType, kind.upper())}
    return const(places.sum(1), "uint8", fields=fields | keywords.pop("fields", {}), **keywords)


def weights(shape, dtype="float32", scale=None, zero=0, axis=0, span=None, seed=0):
    tensor = Tensor(tuple(shape), dtype, scale, zero, axis, span=span)
    tensor.data = sample(tensor, np.random.default_rng([seed, zlib.crc32(repr(shape).encode())]))
    return tensor


def variable(shape, dtype="float32", scale=None, zero=0):
    return Tensor(shape, dtype, scale, zero, fields={"isVariable": True})


def sample(tensor, rng):
    dtype = np.dtype(tensor.dtype)
    if dtype.kind == "f":
        return np.asarray(rng.uniform(*(tensor.span or (-2, 2)), tensor.shape), dtype)
    whole = (0, 1) if dtype.kind == "b" else (np.iinfo(dtype).min, np.iinfo(dtype).max)
    low, high = tensor.span or (whole if dtype.itemsize < 4 else (-99, 99))
    count = int(np.prod(tensor.shape))
    if count == high - low + 1:  # there is room for every code
        return rng.permutation(np.arange(low, high + 1)).astype(dtype).reshape(tensor.shape)
    return np.asarray(rng.integers(low, high + 1, tensor.shape), dtype)


class Op:
    """Lists and numbers among the inputs are constants. Keywords are the schema's options."""

    def __init__(self, kind, inputs, outputs=None, custom=None, **options):
        self.kind, self.custom, self.options = kind, custom, options
        self.inputs = [x if x is None or isinstance(x, Tensor) else const(x) for x in inputs]
        if outputs is None:
            like = next(x for x in self.inputs if x.data is None)
            outputs = Tensor(None, like.dtype, like.scale, like.zero)
        self.outputs = outputs if isinstance(outputs, list) else [outputs]


class Subgraph:
    def __init__(self, *ops, inputs=None, outputs=None):
        self.ops = ops
        made = [y for op in ops for y in op.outputs]
        used = list(dict.fromkeys(x for op in ops for x in op.inputs if x))
        fed = [x for x in used if x not in made and x.data is None and not x.fields.get("isVariable")]
        self.inputs = fed if inputs is None else inputs
        self.outputs = ops[-1].outputs if outputs is None else outputs
        self.tensors = list(dict.fromkeys([*self.inputs, *used, *made, *self.outputs]))


def _table(name, /, **fields):
    table = getattr(schema, f"{name}T")()
    assert set(fields) <= set(vars(table))
    vars(table).update(fields)
    return table


def _pack_tensor(model, tensor, name):
    fields = {"name": name, "shape": list(tensor.shape or ()), "type": getattr(schema.TensorType, tensor.dtype.upper())}
    if tensor.data is not None:
        fields["buffer"] = len(model.buffers)
        model.buffers.append(_table("Buffer", data=np.frombuffer(tensor.data.tobytes(), np.uint8)))
    if tensor.scale is not None:
        scales = np.atleast_1d(tensor.scale).tolist()
        zeros = tensor.zero if isinstance(tensor.zero, list) else [tensor.zero] * len(scales)
        quantization = _table("QuantizationParameters", scale=scales, zeroPoint=zeros, quantizedDimension=tensor.axis)
        fields["quantization"] = quantization
    return _table("Tensor", **fields | tensor.fields)


def _pack_op(model, op, indices):
    number = getattr(schema.BuiltinOperator, op.kind, schema.BuiltinOperator.CUSTOM)
    code = _table("OperatorCode", builtinCode=number, deprecatedBuiltinCode=min(number, 127))
    code.version = 2 if op.kind == "BROADCAST_TO" else 1  # it has no first version
    packed = _table("Operator", opcodeIndex=len(model.operatorCodes))
    packed.inputs, packed.outputs = indices(op.inputs), indices(op.outputs)
    model.operatorCodes.append(code)
    if number == schema.BuiltinOperator.CUSTOM:
        code.customCode, packed.customOptions = op.kind, list(op.custom or b"")
    elif name := _OPTIONS.get(_SHARED_OPTIONS.get(op.kind, op.kind.replace("_", ""))):
        packed.builtinOptionsType = getattr(schema.BuiltinOptions, name)
        packed.builtinOptions = _table(name, **op.options)
    else:
        assert not op.options
    return packed


def _pack_subgraph(model, graph):
    def indices(tensors):
        return [graph.tensors.index(x) if x else -1 for x in tensors]

    return _table(
        "SubGraph",
        tensors=[_pack_tensor(model, x, f"t{index}") for index, x in enumerate(graph.tensors)],
        operators=[_pack_op(model, op, indices) for op in graph.ops],
        inputs=indices(graph.inputs),
        outputs=indices(graph.outputs),
    )


def _subgraphs(model):
    return [Subgraph(model)] if isinstance(model, Op) else [model] if isinstance(model, Subgraph) else model


def pack(model, edit=None):
    """The bytes of an Op, a Subgraph or a list of them. Tensors are named t0, t1, ..., the inputs first.

    `edit` may change the schema's objects before they are packed.
    """
    packed = _table("Model", version=3, buffers=[_table("Buffer")], operatorCodes=[])
    packed.subgraphs = [_pack_subgraph(packed, graph) for graph in _subgraphs(model)]
    if edit:
        edit(packed)
    builder = flatbuffers.Builder()
    builder.Finish(packed.Pack(builder), b"TFL3")
    return bytes(builder.Output())


def read(model, folder, **options):
    path = folder / "model.tflite"
    path.write_bytes(model if isinstance(model, bytes) else pack(model))
    return tflite.read(path, ReadOptions(**options))


def feeds_for(model, count=1):
    rng = np.random.default_rng(1)
    inputs = _subgraphs(model)[0].inputs
    return [{f"t{index}": sample(x, rng) for index, x in enumerate(inputs)} for _ in range(count)]


def run_litert(model, feeds, resolver=OpResolverType.BUILTIN_REF):
    net = Interpreter(model_content=pack(model), experimental_op_resolver_type=resolver)
    for index, x in enumerate(feeds[0].values()):
        net.resize_tensor_input(index, x.shape)
    net.allocate_tensors()
    runs = []
    for feed in feeds:
        for index, x in enumerate(feed.values()):
            net.set_tensor(index, x)
        net.invoke()
        runs.append([net.get_tensor(detail["index"]) for detail in net.get_output_details()])
    return runs


def run_micro(model, feeds):
    runtime = pytest.importorskip("tflite_micro.python.tflite_micro.runtime")
    outputs = _subgraphs(model)[0].outputs
    if any(y.shape is None for y in outputs):  # tflite-micro takes its shapes from the file
        for y, result in zip(outputs, run_litert(model, feeds[:1])[0], strict=True):
            y.shape = result.shape
    net = runtime.Interpreter.from_bytes(pack(model), arena_size=4 << 20)
    runs = []
    for feed in feeds:
        for index, x in enumerate(feed.values()):
            net.set_input(x, index)
        net.invoke()
        runs.append([net.get_output(index) for index in range(len(outputs))])
    return runs


def assert_same(actual, expected, steps=0, tolerance=1e-4):
    """Integers within `steps`, and floats within `tolerance`."""
    for got, want in zip(actual, expected, strict=True):
        assert (got.dtype, got.shape) == (want.dtype, want.shape)
        rtol, atol = (tolerance, tolerance) if want.dtype.kind == "f" else (0, steps)
        np.testing.assert_allclose(got.astype(float), want.astype(float), rtol, atol, equal_nan=False)


def check(model, folder, oracle=run_litert, runs=1, **limits):
    """Compares `runs` runs in a row, and gives the graph."""
    feeds = feeds_for(model, runs)
    expected = oracle(model, feeds)
    graph = read(model, folder)
    for actual, wanted in zip(run_in_turn(graph, feeds), expected, strict=True):
        assert_same(actual.values(), wanted, **limits)
    return graph


def cases(table):
    """Runs a test on each `model` of a dict, under its key."""
    return pytest.mark.parametrize("model", table.values(), ids=table.keys())
