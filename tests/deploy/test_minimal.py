"""A minimal build keeps each optional part that its file uses. Parts that share a kernel are in different files."""

import numpy as np
import pytest
from support import attention_cases, deployment
from support.block_cases import block_constants, half_constants
from support.cases import Case, Sketch, packed
from support.dynamic_cases import dynamic_dense
from support.fused_runs import added, fused_throughout, layer
from support.graph_models import cache

import weebill
from weebill.backends.cpu import writer
from weebill.backends.cpu.kernelgen import config, registry
from weebill.deploy.needs import needs_of
from weebill.execution.executor import ExecutorOptions
from weebill.execution.remote import RemoteExecutor
from weebill.ir import ops
from weebill.ir.graph.evaluate import Evaluator
from weebill.program import operations
from weebill.program.options import CompileOptions
from weebill.targets import linux_target


def image(s, dtype, channels=16):
    return s.fed(s.values((1, 12, 12, channels), dtype))


def scattered(s, combine):
    rows, updates = (s.fed(s.values((count, 3), np.float32)) for count in (5, 2))
    return s.add(ops.Scatter(combine), rows, s.constant([4, 1], np.int64), updates)


def with_small_weights(s, rows, op, constants):
    return s.add(op, s.fed(s.values((rows, op.depth), np.float32)), *constants, s.random(constants[0].shape[0]))


def causal_attention(s, rows):
    inputs = map(s.fed, attention_cases.arrays(s, 1, 2, 1, rows, 40, 8, 20))
    none, hidden = (s.constant([[[[bias]]]], np.float32) for bias in (0, -np.inf))
    return s.add(ops.Attention(0.3), *inputs, none, *attention_cases.causal(s, rows, 40, 9), hidden)


def masks(s):
    """They share one kernel with attention, and one with bilinear resizing."""
    prototypes, weights = (s.fed(s.values(shape, np.float32)) for shape in ((6, 9, 4), (1, 4)))
    grid = s.constant([[0.3, 0.3], [0, 0], [0, 0], [9, 9], [0, 0]], np.float32)
    return s.add(ops.Masks((20, 30), "map"), prototypes, weights, s.constant([[0, 0, 30, 20]], np.float32), grid)


def offsets_averages_and_blends(s):
    uint8_weights = s.constant(s.rng.integers(0, 256, (8, 16)) - 3, np.int16)
    return [
        s.add(ops.Conv((), (), (), 1), image(s, np.uint8), uint8_weights, s.constant(np.zeros(8), np.int32)),
        layer(s, image(s, np.float32), 21, 3),
        s.pool(image(s, np.int8), ops.AveragePool),
        s.pool(image(s, np.float32), ops.AveragePool),
        s.upsample(image(s, np.float32), "linear"),
        s.upsample(image(s, np.uint8), "linear"),
        scattered(s, "add"),
        s.add(ops.Fourier(24, power=2), image(s, np.float32)),
        masks(s),
        s.add(ops.Random(s.growing_size(s.fed(np.array(9000))), 0)),
        with_small_weights(s, 5, ops.BlockDense(4, 64, 32, True), block_constants(s, 20, 64, 4, 32, "whole")),
        *(s.add(ops.Reduce(function, (3,)), image(s, np.float32, 200)) for function in ("min", "argmax")),
        s.add(ops.Reduce("max", (1,)), image(s, np.int8)),
        added(s, image(s, np.int8), image(s, np.int8)),
        layer(s, layer(s, image(s, np.int8), 16), 16, 3, groups=16),
    ]


def padding_sums_and_rare_types(s):
    large_weights = s.constant(s.values((20, 16), np.int16))
    wide_layer = ops.Conv((), (), (), 1, 0, s.rule("single", 2**31, np.int16))
    product = ops.QuantizedArithmetic("mul", (3, 7), s.rule("double", 9000, np.int8), (1, 1), 0)
    return [
        layer(s, image(s, np.float32, 64), 8, 3, dilation=11),
        layer(s, image(s, np.int8), 32, 3),
        s.add(wide_layer, image(s, np.int16), large_weights, s.constant(np.zeros(20), np.int64)),
        s.pool(image(s, np.int16)),
        masks(s),
        dynamic_dense(s, (7,), 21, 20, "uint8"),
        with_small_weights(s, 1, ops.BlockDense(8, 64, 32), block_constants(s, 20, 64, 8, 32)),
        with_small_weights(s, 5, ops.BlockDense(16, 64, 64), half_constants(s, 4, 64, "float16")),
        s.pool(image(s, np.float32)),
        s.add(ops.Reduce("sum", (1,)), image(s, np.uint8)),
        *(s.add(ops.Reduce("mean", (axis,)), image(s, np.float32, 200)) for axis in (1, 3)),
        *(causal_attention(s, rows) for rows in (1, 30)),
        s.add(product, image(s, np.int8), image(s, np.int8)),
        *(s.cast(image(s, dtype), np.float32) for dtype in (np.float16, np.float64, np.uint16, np.uint32)),
    ]


USED_FIELDS = {
    offsets_averages_and_blends: {(operations.Conv, "weight_offset"), (operations.QuantizedArithmetic, "weighted_sum")},
    padding_sums_and_rare_types: {(operations.Conv, "skips_padding"), (operations.Conv, "wide_words")},
}


@pytest.mark.parametrize("build", USED_FIELDS)
def test_optional_parts_run_on_the_target_and_on_an_older_core(build):
    s = Sketch(0)
    graph = s.done(*build(s))
    file = writer.write({"main": fused_throughout(packed(graph, CompileOptions.parse("rpi5", "speed"), 2), 2)})
    needs = needs_of(file, linux_target("rpi5"))
    assert needs.algorithms and all(max(needs.values[field]) for field in USED_FIELDS[build])
    builder = deployment.builder("rpi5", only_for=file)
    options = ExecutorOptions("qemu", runner=builder.runner())
    assert not builder.warnings
    case = Case(build.__name__, {}, s.feed, Evaluator(graph).run(s.feed), s.tolerance, None)
    for cpu in ("cortex-a76", "cortex-a53"):
        case.check(RemoteExecutor(deployment.emulator("rpi5", cpu), options, weebill.Model(file)).run(s.feed), cpu)


@pytest.mark.parametrize("keeps_cache", [False, True])
def test_only_a_file_with_a_cache_needs_kept_sizes(keeps_cache):
    s = Sketch(0)
    x = s.tensor((1, 2))
    file = bytes(weebill.compile(s.done(cache(s, x) if keeps_cache else s.map("neg", x))))
    assert ("kept_size_is_length 0x0ull" in config.header(needs_of(file, linux_target("rpi5")))) != keeps_cache


@pytest.mark.parametrize(
    ("target", "kept"), [("rpi4", ["neon"]), ("rk3588", ["neondot"]), ("aarch64-linux", ["neondot", "neon"])]
)
def test_only_the_byte_kernels_of_the_targets_cores_are_kept(target, kept):
    kernels = registry.chosen_by(linux_target(target).cores)
    assert [kernel.isa for kernel in kernels if kernel.element == "i8"] == kept
