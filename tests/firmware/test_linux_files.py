"""A .wb file that was packed for Linux has operations that the compiler never gives a microcontroller."""

import numpy as np
import pytest
from support.cases import Sketch
from support.dynamic_cases import dynamic_dense
from support.firmware import on_this_machine

import weebill
from weebill.backends.cpu import reader
from weebill.backends.firmware.export import ExportOptions, export
from weebill.ir import ops

TARGETS = ["x86_64-linux", "rk3588"]


def exported(graph, target, **options):
    return export(reader.read(bytes(weebill.compile(graph, target=target))), ExportOptions("cortex-m4", **options))


def layer_normalization(s):
    plain = [s.add(ops.Standardize(1, 0.01), s.tensor((3, columns))) for columns in (5, 300)]
    return [*plain, s.add(ops.Standardize(1, 0.01, is_rms=True), s.tensor((3, 7)), s.random(7), s.random(7))]


def dynamic_range(s):
    x = s.fed(s.values((2, 3, 5), np.float32))
    return [s.reduce("min", x, [1, 2]), s.reduce("max", x, [1, 2]), s.quantize(x, 0.5)]


def dynamic_layers(s):
    first, second = (dynamic_dense(s, (3,), 7, 16, kind) for kind in ("int8", "uint8"))
    return [s.map("max", s.map("add", first, s.tensor((3, 16))), 0), s.map("mul", second, s.tensor((3, 16)))]


def product_of_bytes(s):
    types = (np.int8, np.int8), (np.uint8, np.uint8)
    return [s.add(ops.MatMul((3, 9)), s.tensor((2, 3, 7), a), s.tensor((2, 7, 5), b)) for a, b in types]


def gated_weights(s):
    return [s.conv(s.map("mul", s.tensor((1, 32, 32, 16)), s.tensor((1, 1, 1, 16))), 3, (1, 1))]


def integer_layer(s, x, groups):
    channels = x.shape[-1]
    op = ops.Conv((1, 1), (1, 1), ((1, 1), (1, 1)), groups, 0, s.rule("double", 9000, x.dtype))
    return s.add(op, x, s.codes(channels, 3, 3, channels // groups), s.constant(np.zeros(channels), np.int32))


def small_groups(s):
    layers = (np.int16, 16), (np.int8, 8), (np.int8, 4)
    return [integer_layer(s, s.tensor((1, 4, 4, 16), dtype), groups) for dtype, groups in layers]


@pytest.mark.parametrize("target", TARGETS)
@pytest.mark.parametrize(
    "build", [layer_normalization, dynamic_range, dynamic_layers, product_of_bytes, gated_weights, small_groups]
)
def test_it_gives_the_runtimes_results(build, target):
    s = Sketch(0)
    graph = s.done(*build(s))
    (results,) = on_this_machine(exported(graph, target), [list(s.feed.values())])
    for got, wanted in zip(results, weebill.Session(graph).run(s.feed).values(), strict=True):
        np.testing.assert_allclose(got, wanted, 0, 1e-5)


def test_merged_groups_take_no_more_flash():
    s = Sketch(0)
    graph = s.done(*small_groups(s))
    assert exported(graph, "rk3588").weight_bytes == exported(graph, "cortex-m4").weight_bytes


def test_cmsis_nn_says_when_it_cannot_take_unsigned_bytes():
    s = Sketch(0)
    graph = s.done(integer_layer(s, integer_layer(s, s.data(1, 4, 4, 8, dtype=np.int8), 1), 1))
    with pytest.warns(UserWarning, match="compile it with --target cortex-m4"):
        exported(graph, "x86_64-linux", kernels="cmsis-nn")
