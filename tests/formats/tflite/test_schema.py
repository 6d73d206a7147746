"""Whatever in the schema changes a file's meaning is read, or refused by name."""

import contextlib
from functools import partial

import flatbuffers
import numpy as np
import pytest
from ai_edge_litert import schema_py_generated as schema
from ai_edge_litert.interpreter import OpResolverType
from support.running import run
from support.tflite_models import (
    BITS,
    Op,
    Subgraph,
    Tensor,
    assert_same,
    check,
    const,
    feeds_for,
    pack,
    packed,
    read,
    run_litert,
)

import weebill
from weebill.ir.graph.verify import verify

ROWS, DEPTH, BLOCK = 6, 64, 32


def random_codes(kind):
    low = 0 if kind == "uint4" else -(2 ** (BITS[kind] - 1))
    return np.random.default_rng(0).integers(low, low + 2 ** BITS[kind], (ROWS, DEPTH))


def with_details(build, kind="int4", block=(1, BLOCK), has_zeros=False, details=None, scales_shape=None, lowest=-0.3):
    """A model around weights whose scales other tensors hold, and the real numbers that those stand for."""
    codes, rng, grid = random_codes(kind), np.random.default_rng(1), np.array([ROWS, DEPTH]) // block
    scales, zeros = rng.uniform(lowest, 0.3, grid).astype(np.float16), rng.integers(-2, 2, grid) * has_zeros
    scales[0, 0] = max(lowest, 0)
    details = details or schema.BlockwiseQuantizationT(blockSize=block[1])
    number = getattr(schema.QuantizationDetails, type(details).__name__[:-1])
    quantization = schema.QuantizationParametersT(detailsType=number, details=details)
    model = Subgraph(build(packed(codes, kind, fields={"quantization": quantization})))
    details.scales, details.zeroPoints = len(model.tensors), len(model.tensors) + 1 if has_zeros else -1
    model.tensors += [const(scales.reshape(scales_shape or grid), "float16"), const(zeros)]
    return model, np.float32((codes - np.kron(zeros, np.ones(block))) * np.kron(scales, np.ones(block)))


def look_up(table):
    return Op("EMBEDDING_LOOKUP", [Tensor((9,), "int32", span=(0, ROWS - 1)), table], Tensor())


def dense(matrix):
    return Op("FULLY_CONNECTED", [Tensor((3, DEPTH)), matrix, None], Tensor())


def assert_refused(model, message, folder):
    with pytest.raises(weebill.Error, match=message):
        weebill.compile(read(model, folder))


@pytest.mark.parametrize("cleared", ["deprecatedBuiltinCode", "builtinCode"])
def test_code_in_one_field_only(cleared, tmp_path):
    model = Op("MUL", [Tensor((4,)), Tensor((4,))])
    content = pack(model, lambda file: setattr(file.operatorCodes[0], cleared, 0))
    (feed,) = feeds_for(model)
    assert_same(run(read(content, tmp_path), feed).values(), [feed["t0"] * feed["t1"]])


@pytest.mark.parametrize("kind", ["int4", "int2"])
def test_blockwise_embedding(kind, tmp_path):
    check(with_details(look_up, kind)[0], tmp_path, tolerance=1e-6)


@pytest.mark.parametrize("rows", [ROWS, 512])
def test_blockwise_dense_layer_is_near_litert(rows, tmp_path, monkeypatch):
    """LiteRT rounds each row of the input to 8 bits. A large layer rounds each block, and keeps its codes."""
    monkeypatch.setitem(globals(), "ROWS", rows)
    model = with_details(dense, lowest=0.1)[0]
    graph = check(model, tmp_path, partial(run_litert, resolver=OpResolverType.AUTO), tolerance=0.25)
    assert len(bytes(weebill.compile(graph))) < rows * DEPTH * 0.7 + 6000


@pytest.mark.parametrize(
    "layout",
    [
        {},
        {"kind": "int8", "has_zeros": True, "scales_shape": [-1]},
        {"block": (2, 8), "details": schema.BlockwiseQuantizationT(blockShape=[2, 8])},
        {"block": (1, DEPTH), "details": schema.MultiAxisQuantizationT(quantizedDimensions=[0])},
        {"block": (ROWS, 1), "has_zeros": True, "details": schema.MultiAxisQuantizationT(quantizedDimensions=[1])},
    ],
)
@pytest.mark.parametrize(
    "build",
    [
        look_up,
        dense,
        lambda matrix: Op("BATCH_MATMUL", [Tensor((2, 3, ROWS)), matrix], Tensor()),
        lambda matrix: Op("MUL", [Tensor((DEPTH,)), matrix], Tensor()),
    ],
)
def test_blocks_give_what_their_real_numbers_give(build, layout, tmp_path):
    model, reals = with_details(build, **layout)
    (feed,) = feeds_for(model)
    assert_same(run(read(model, tmp_path), feed).values(), run(read(build(const(reals)), tmp_path), feed).values())


def test_blocks_in_an_integer_layer(tmp_path):
    def build(matrix):
        return Op("FULLY_CONNECTED", [Tensor((3, DEPTH), "int8", 0.01, 5), matrix, None], Tensor(None, "int8", 0.2))

    model, reals = with_details(build)
    (feed,) = feeds_for(model)
    expected = np.rint((feed["t0"] - 5.0) * 0.01 @ reals.T / 0.2).astype(np.int8)
    assert_same(run(read(model, tmp_path), feed).values(), [expected])


@pytest.mark.parametrize(
    ("layout", "message"),
    [
        ({"details": schema.BlockwiseQuantizationT(blockSize=24)}, "do not divide"),
        ({"details": schema.BlockwiseQuantizationT(blockSize=16)}, r"of the shape \[6, 4\]"),
        ({"scales_shape": [2, ROWS]}, r"of the shape \[6, 2\]"),
        ({"details": schema.MultiAxisQuantizationT(blockSize=32)}, "MultiAxisQuantization with a block_size"),
        ({"details": schema.CustomQuantizationT()}, "CustomQuantization"),
    ],
)
def test_other_details_are_refused(layout, message, tmp_path):
    assert_refused(with_details(look_up, **layout)[0], message, tmp_path)


def test_damaged_details_give_an_error_or_a_valid_graph(tmp_path):
    content = pack(with_details(look_up, has_zeros=True)[0])
    for position, byte in enumerate(np.random.default_rng(0).choice([0, 1, 9, 127, 255], len(content))):
        with contextlib.suppress(weebill.Error):
            verify(read(content[:position] + bytes([byte]) + content[position + 1 :], tmp_path))


@pytest.mark.parametrize("kind", ["int2", "int4", "uint4"])
def test_packed_constants(kind, tmp_path):
    codes = random_codes(kind)
    graph = read(Op("DEQUANTIZE", [packed(codes, kind, scale=0.5)], Tensor()), tmp_path)
    assert_same(run(graph, {}).values(), [np.float32(codes / 2)])


def test_computed_int4_saturates(tmp_path):
    first = Op("QUANTIZE", [Tensor((64,))], Tensor((64,), "int4", 0.1))
    check(Subgraph(first, Op("DEQUANTIZE", first.outputs, Tensor())), tmp_path)


def test_old_hybrid_weights_are_signed(tmp_path):
    check(dense(const(random_codes("int8").clip(-127) % 256, "uint8", scale=0.01)), tmp_path)


@pytest.mark.parametrize(("start", "length", "mask"), [(2, 3, 0), (-3, 3, 0), (-5, 2, 0), (4, 3, 1)])
def test_slice_by_offset(start, length, mask, tmp_path):
    check(Op("STRIDED_SLICE", [Tensor((9,)), [start], [length], [1]], offset=True, beginMask=mask), tmp_path)


def test_custom_options_after_the_flatbuffer(tmp_path):
    inputs = [Tensor((1, 2, 2, 1)), const(np.ones((1, 2, 2, 1))), const([0.5])]
    options = np.int32([1, 2, 2]).tobytes()

    def point_outside(file):
        vars(file.subgraphs[0].operators[0]).update(largeCustomOptionsOffset=4096, largeCustomOptionsSize=12)

    inside = Op("Convolution2DTransposeBias", inputs, Tensor(), custom=options)
    outside = pack(Op(inside.kind, inputs, Tensor()), point_outside).ljust(4096, b"\0") + options
    (feed,) = feeds_for(inside)
    assert_same(run(read(outside, tmp_path), feed).values(), run(read(inside, tmp_path), feed).values())


@pytest.mark.parametrize(
    ("edit", "message"),
    [
        (lambda file: setattr(file.subgraphs[0].tensors[1], "externalBuffer", 1), "'t1' has the field external_buffer"),
        (lambda file: setattr(file.subgraphs[0].operators[0].builtinOptions, "quantSpec", [1]), "quant_spec"),
        (lambda file: setattr(file.subgraphs[0].operators[0], "builtinOptions2Type", 99), "options of a newer kind"),
        (lambda file: setattr(file.subgraphs[0].tensors[1], "type", schema.TensorType.FLOAT8_E5M2), "float8_e5m2"),
        (lambda file: setattr(file, "metadata", [schema.MetadataT("COMPRESSION_METADATA")]), "COMPRESSION_METADATA"),
        (lambda file: setattr(file, "version", 4), "version 4"),
    ],
)
def test_refused_by_name(edit, message, tmp_path):
    assert_refused(pack(dense(const(np.ones((ROWS, DEPTH)))), edit), message, tmp_path)


@pytest.mark.parametrize("table", ["Tensor", "QuantizationParameters", "Operator", "FullyConnectedOptions", "Buffer"])
def test_a_field_of_a_later_schema_is_refused(table, tmp_path, monkeypatch):
    def start_with_one_more(builder):
        flatbuffers.Builder.StartObject(builder, 21)
        builder.PrependInt32Slot(20, 1, 0)

    monkeypatch.setattr(schema, f"{table}Start", start_with_one_more)
    assert_refused(dense(packed(random_codes("int8"), "int8", scale=0.1)), f"number 20 of {table}", tmp_path)


def test_float64_keeps_its_precision(tmp_path):
    x, y = Tensor((2,), "float64"), Tensor((2,), "float64")
    feed = {"t0": np.array([1.7e9 + 0.25, 1e-300]), "t1": np.array([1.7e9, 0])}
    assert run(read(Op("SUB", [x, y]), tmp_path), feed)["t2"].tolist() == [0.25, 1e-300]
    assert run(read(Op("CAST", [x], Tensor(dtype="bool")), tmp_path), feed)["t1"].tolist() == [True, True]


def test_cast_through_bfloat16_rounds(tmp_path):
    first = Op("CAST", [Tensor((64,))], Tensor((64,), "bfloat16"))
    check(Subgraph(first, Op("CAST", first.outputs, Tensor())), tmp_path, tolerance=0)
