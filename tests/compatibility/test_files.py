"""Kept files of each format open, and compute what they did. Between them they use all that the formats have."""

from collections import defaultdict
from functools import cache

import pytest
from support.compatibility import FILES, files, surface
from support.instruction_sets import host_isas

import weebill
from weebill.backends.cpu import reader
from weebill.formats import text
from weebill.formats.importer import ReadOptions
from weebill.ir import ops
from weebill.ir.functions import FUNCTIONS, Opcode
from weebill.ir.ops import reduction, requantization, resize
from weebill.program import operations, tables
from weebill.program.fields import Kind, Record, Type
from weebill.program.weight_formats import Encoding, Layout
from weebill.support import frames

ADVICE = "no kept file has it: add a source to tests/support/compatibility/sources.py"
FIELD_OF_ENUM = {
    operations.Yuv: (operations.FitImage, "yuv"),
    Layout: (operations.Conv, "layout"),
    Encoding: (operations.BlockWeights, "encoding"),
    operations.Rounding: (operations.Requantization, "rounding"),
    operations.Reduction: (operations.Reduce, "reduction"),
    operations.Sampling: (operations.Resize, "sampling"),
    operations.Coordinates: (operations.Resize, "coordinates"),
    operations.Combination: (operations.Scatter, "combination"),
    Opcode: (operations.ElementwiseProgram, "code"),
    tables.Formula: (tables.Dim, "formula"),
    tables.Place: (tables.Buffer, "place"),
    Type: (tables.Tensor, "type"),
}


@pytest.mark.parametrize("name", files.names())
def test_a_compiled_file_runs(name):
    networks = [values["name"] for kind, values in files.records(name) if kind is tables.Model]
    assert networks
    for network in networks:
        for isa in host_isas():
            files.check(name, FILES / f"{name}.wb", isa, network)


@pytest.mark.parametrize("name", files.names())
def test_a_text_file_compiles_and_runs(name):
    files.check(name, weebill.compile(FILES / f"{name}.wbt"), host_isas()[-1])


@cache
def stored():
    """By class: the fields of every record and group in the .wb files."""
    found = defaultdict(list)
    for name in files.names():
        for kind, values in files.records(name):
            found[kind].append(values)
    return found


def values_of(kind, field):
    return [values[field] for values in stored()[kind]]


@pytest.mark.parametrize("kind", Record.by_code.values())
def test_every_record_is_kept(kind):
    assert stored()[kind], ADVICE


@pytest.mark.parametrize("kind", surface.enums())
def test_every_member_of_an_enum_is_kept(kind):
    found = values_of(*FIELD_OF_ENUM[kind])
    if kind is Opcode:
        found = [opcode for code in found for opcode in code[::4]]
    assert not set(kind) - set(found), ADVICE


def test_every_flag_and_optional_tensor_is_kept():
    unused = [
        f"{kind.__name__}.{field}"
        for kind in stored()
        for field, spec in kind.specs().items()
        if spec.kind in (Kind.TENSOR, Kind.TENSORS) or (spec.kind, spec.low, spec.high) == (Kind.INTEGER, 0, 1)
        if not any(values_of(kind, field))
    ]
    assert not unused, ADVICE
    assert any(values_of(operations.Conv, "wide_words"))


def test_every_tuned_size_is_kept():
    tuned = [(kind, field) for kind in stored() for field, spec in kind.specs().items() if spec.is_tuned]
    assert all(any(values_of(kind, field)) for kind, field in tuned), ADVICE


def test_the_reader_takes_every_file():
    for name in files.names():
        contents = (FILES / f"{name}.wb").read_bytes()
        for network in reader.networks(contents):
            assert reader.read(contents, network).operations


def test_every_layout_that_a_type_implies_is_kept():
    """Winograd's weights follow the input's type, and a depthwise convolution's have their own."""
    winograd, depthwise = set(), set()
    for name in files.names():
        for kind, values in files.records(name):
            if kind is tables.Model:
                types = [None]
            elif kind is tables.Tensor:
                types.append(Type(values["type"]))
            elif kind is operations.Winograd:
                winograd.add((values["tile"], types[values["input"]]))
            elif kind is operations.Depthwise:
                depthwise.add((types[values["input"]] in (Type.INT8, Type.UINT8), types[values["weights"]]))
    assert winograd >= {(tile, kind) for tile in (2, 4) for kind in (Type.FLOAT32, Type.FLOAT16, Type.INT8)}
    assert depthwise >= {(False, Type.FLOAT32), (False, Type.FLOAT16)}
    assert depthwise >= {(True, Type.FLOAT32), (True, Type.INT8), (True, Type.INT16)}


def test_every_word_of_the_text_form_is_kept():
    graphs = [text.read(FILES / f"{name}.wbt", ReadOptions()) for name in files.names()]
    used = [node.op for graph in graphs for node in graph.walk()]
    # Unknown cannot run. version1.wbt, beside the tests of the text form, keeps it.
    assert not {*text.schema.operators().values()} - {ops.Unknown, *map(type, used)}, ADVICE

    def words(kind, attribute):
        return {getattr(op, attribute) for op in used if isinstance(op, kind)}

    assert words(ops.Map, "function") == {*FUNCTIONS}, ADVICE
    assert words(ops.Reduce, "function") == {*reduction.REDUCTIONS}, ADVICE
    assert words(ops.Resize, "mode") == {*resize.MODES}, ADVICE
    assert words(ops.Resize, "coordinates") == {*resize.COORDINATES}, ADVICE
    assert words(ops.FitImage, "frame") == {*frames.CHANNELS}, ADVICE
    assert {rule.rounding for rule in words(ops.Conv, "requantization") if rule} == {*requantization.ROUNDINGS}, ADVICE
