"""Every way to pack a layer gives the same results, and a file keeps both the choice and the weights."""

import dataclasses
import zlib

import numpy as np
import pytest
from support import firmware
from support.all_cases import FAMILIES
from support.cases import Case, Sketch, packed
from support.graph_models import Net
from support.instruction_sets import host_isas, session_of
from support.options import AVX2
from support.product_cases import integer_product, integer_weights

import weebill
from weebill.backends.cpu import reader, writer
from weebill.backends.cpu.choices import Choice
from weebill.backends.cpu.packing import pack, problems
from weebill.backends.cpu.winograd import tilings
from weebill.ir import ops
from weebill.ir.graph.evaluate import Evaluator
from weebill.ir.ops import subgraphs
from weebill.program import operations
from weebill.program.fields import Type
from weebill.program.lowering import lower
from weebill.program.weight_formats import FORMATS, Layout
from weebill.targets import LINUX_TARGETS

SAME = (1, 1), (1, 1), ((1, 1), (1, 1))
EXTREME_SIZES = [
    {"block": block, "strip_sums": sums}
    for block in (1, operations.MAX_BLOCK)
    for sums in (1, operations.MAX_STRIP_SUMS)
]
SAMPLED = (
    "byte_convolution",
    "int16_convolution",
    "sums_beyond_int32",
    "integer_winograd",
    "float_winograd",
    "depthwise",
)


def written(program):
    return writer.write({"main": program})


def layer_of(program):
    (layer,) = (op for op in program.operations if isinstance(op, operations.Convolution))
    return layer


def check_every_choice(sketch, result):
    """Gives the candidates."""
    graph = sketch.done(result)
    case = Case("a layer", {}, sketch.feed, Evaluator(graph).run(sketch.feed), 1e-4, None)
    program = lower(graph, AVX2)
    (problem,) = problems(program)
    for candidate in problem.candidates():
        extremes = [dataclasses.replace(candidate, **sizes) for sizes in EXTREME_SIZES]
        for choice in [candidate, *problem.block_sizes(candidate)[::3], *extremes]:
            file = written(pack(program, {problem: choice}))
            for isa, threads in (("plain", 1), (host_isas()[-1], 1), (host_isas()[-1], 3)):
                case.check(session_of(file, isa, threads).run(sketch.feed), f"{choice}, {isa}, {threads} threads")
            if choice not in extremes:
                assert Choice.of(layer_of(reader.read_packed(file))) == choice
        found, weights = layer_of(reader.read(file)).weights.array(), problem.weights.array()
        is_rounded = candidate.tiling and weights.dtype.kind == "f"
        np.testing.assert_allclose(found, weights, 0, 2e-6 if is_rounded else 0)
    return problem.candidates()


def test_every_candidate_gives_the_same_bytes():
    s = Sketch(0)
    x, weights = s.fed(s.values((1, 23, 19, 6), np.int8)), integer_weights(s, (70, 3, 3, 6), "small")
    candidates = check_every_choice(s, integer_product(s, SAME, x, weights, rounding="double"))
    for_bytes = {layout for layout, format in FORMATS.items() if Type.INT8 in format.inputs}
    direct = {Choice(layout, joins_rows=joins_rows) for layout in for_bytes for joins_rows in (False, True)}
    assert set(candidates) == direct | {Choice(Layout.INT16, tiling) for tiling in tilings((3, 3), (1, 1))}


@pytest.mark.parametrize("name", SAMPLED)
def test_every_candidate_of_the_kernels_cases(name):
    build, variants = FAMILIES[name]
    for index in range(0, len(variants), -(-len(variants) // 3)):
        sketch = Sketch(zlib.crc32(f"{name}[{index}]".encode()))
        check_every_choice(sketch, build(sketch, *variants[index]))


def test_a_choice_that_would_change_the_result_is_refused():
    s = Sketch(0)
    x, weights = s.fed(s.values((1, 4, 4, 8), np.int8)), integer_weights(s, (4, 3, 3, 8), "full")
    program = lower(s.done(integer_product(s, SAME, x, weights)), AVX2)
    with pytest.raises(weebill.Error, match="cannot be packed as"):
        pack(program, {problems(program)[0]: Choice(Layout.NONSATURATING_INT8)})


@pytest.mark.parametrize("field", ["block", "strip_sums"])
@pytest.mark.parametrize("size", [-1, 1 << 30])
def test_the_runtime_refuses_a_size_out_of_range(field, size):
    net = Net()
    program = pack(lower(net.done(net.conv(net.data(1, 4, 4, 3), 4)), AVX2))
    setattr(layer_of(program), field, 777)
    file = bytearray(written(program).replace(np.int32(777).tobytes(), np.int32(size).tobytes(), 1))
    file[12:16] = np.uint32(zlib.crc32(file[16:])).tobytes()
    with pytest.raises(weebill.Error, match=field):
        weebill.Session(weebill.Model(bytes(file)))


def test_a_file_of_fixed_sizes_is_packed_again_for_another_target():
    s = Sketch(0)
    x, weights = s.fed(s.values((1, 20, 20, 32), np.int8)), integer_weights(s, (32, 3, 3, 32), "full")
    graph = s.done(integer_product(s, SAME, x, weights, rounding="double"))
    program = reader.read(written(packed(graph, AVX2, tile=2)))
    for target in LINUX_TARGETS.values():
        expected = written(lower(graph, dataclasses.replace(AVX2, target=target)))
        assert written(dataclasses.replace(program, costs=target.costs)) == expected


def test_a_copy_for_winograd_stays_in_its_loop():
    def step(inner, trip, carried):
        y = inner.add(ops.Conv(*SAME), inner.move_axis(carried[0], 1, -1), weights, bias)
        return 2 * [inner.move_axis(y, -1, 1)]

    s = Sketch(0)
    weights, bias = s.random(4, 3, 3, 4), s.random(4)
    graph = s.done(*subgraphs.scan(s, 3, [s.fed(s.values((1, 4, 5, 5), np.float32))], step))
    program = packed(graph, AVX2, tile=2)
    assert len(program.operations) == len(lower(graph, AVX2).operations) + 1
    case = Case("a loop", {}, s.feed, Evaluator(graph).run(s.feed), 1e-4, None)
    case.check(session_of(written(program), "plain", 1).run(s.feed), "plain")


@pytest.mark.parametrize("name", ["integer_winograd", "float_winograd"])
def test_a_file_with_winograd_layers_is_exported(name):
    s = Sketch(0)
    graph = s.done(FAMILIES[name][0](s, tilings((3, 3), (2, 2))[-1], False))
    program = reader.read(written(packed(graph, AVX2, tile=4)))
    case = Case(name, {name: program}, s.feed, Evaluator(graph).run(s.feed), s.tolerance, None)
    firmware.check_together([case], firmware.on_this_machine, target="cortex-m0")


def test_a_negative_scale_is_exact_in_a_file_that_promises_headroom():
    """As files of format 1 do."""
    s = Sketch(0)
    rule = ops.Requantization("double", np.tile([-0.03, 0.03], 16), 0, -128, 127, np.dtype(np.int8))
    x, weights = s.fed(s.values((40, 8), np.int8)), s.constant(s.rng.integers(-20, 20, (32, 8), np.int8))
    graph = s.done(s.add(ops.Conv(requantization=rule), x, weights, s.constant([0] * 32, np.int32)))
    program = packed(graph, AVX2)
    layer_of(program).epilogue.requantization.has_headroom = True
    case = Case("negative scales", {}, s.feed, Evaluator(graph).run(s.feed), 0, None)
    for isa in host_isas():
        case.check(session_of(written(program), isa, 1).run(s.feed), isa)


def float_layer(side, weights):
    b = Net()
    return b.done(b.conv(b.data(1, side, side, weights.shape[3]), len(weights), weights=b.constant(weights)))


def test_a_file_for_the_web_grows_by_winograd_only_where_that_saves_much_time():
    weights = np.random.default_rng(0).normal(size=(64, 3, 3, 64)).astype(np.float32)

    def growth(side, target):
        return len(bytes(weebill.compile(float_layer(side, weights), target=target))) / weights.nbytes

    assert growth(8, "wasm") < 1.1 < 1.7 < growth(8, "x86_64-linux")
    assert growth(80, "wasm") > 3.9


def test_packed_weights_have_no_denormals():
    tiny = np.finfo(np.float32).tiny
    weights = np.resize(np.float32([tiny / 2, -1e-45, tiny, -tiny, np.inf, np.nan, 3]), (7, 3, 3, 7))
    file = written(packed(float_layer(4, weights), AVX2))
    expected = np.resize(np.float32([0, 0, tiny, -tiny, np.inf, np.nan, 3]), weights.shape)
    np.testing.assert_array_equal(layer_of(reader.read(file)).weights.array(), expected)
