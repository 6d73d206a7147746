"""Calls of CMSIS-NN, against each layer's NumPy meaning.

They run on a stand-in, which picks kernels as the library does and refuses what those would get wrong. With
WEEBILL_CMSIS_NN set to a checkout, they run on the library itself under QEMU, in more shapes.
"""

import os
import subprocess
from pathlib import Path

import numpy as np
import pytest
from support.firmware import GCC, check_together, make_case, on_this_machine
from support.product_cases import geometry, integer_weights

from weebill.execution import emulator
from weebill.ir import ops
from weebill.targets import MICROCONTROLLERS

CHECKOUT = os.environ.get("WEEBILL_CMSIS_NN")
DRAWS = 60 if CHECKOUT else 8
VERSIONS = {"cortex-m0": [], "cortex-m4": ["-DARM_MATH_DSP"], "cortex-m55": ["-DARM_MATH_DSP", "-DARM_MATH_MVEI"]}
NO_PADS = (0, 0), (0, 0)


@pytest.fixture(scope="module", params=VERSIONS)
def check(request, tmp_path_factory):
    """Checks cases on one processor's version of the library, and gives the kernels that were called."""
    target = request.param
    if CHECKOUT:
        include = f"-I{Path(CHECKOUT, 'Include').resolve()}"
        library = built_library(target, include, tmp_path_factory.mktemp(target))

    def run(firmware, feeds):
        if CHECKOUT:
            return emulator.run(firmware, feeds, (*GCC, include), [library]).outputs
        return on_this_machine(firmware, feeds, (f"-I{Path(__file__).parent / 'c'}", *VERSIONS[target]))

    def check(variants):
        cases = [
            make_case(f"{index} {variant[1:]}", standing_alone, *variant) for index, variant in enumerate(variants)
        ]
        firmware = check_together(cases, run, target=target, kernels="cmsis-nn")
        return [layer.kernel_name for layer in firmware.layers.values() if layer.kernel_name != "plain"]

    return check


def standing_alone(s, build, *variant):
    """A result inside a concatenation would be plain C."""
    s.placed = lambda y: y
    return build(s, *variant)


def built_library(target, include, folder):
    sources = sorted(Path(CHECKOUT).resolve().glob("Source/*/*.c"))
    integers = [path for path in sources if not {"f16", "f32", "flt"} & set(path.stem.split("_"))]
    subprocess.run([GCC[0], "-O2", *MICROCONTROLLERS[target].flags, include, "-c", *integers], cwd=folder, check=True)
    subprocess.run(["arm-none-eabi-ar", "rcs", "library.a", *folder.glob("*.o")], cwd=folder, check=True)
    return folder / "library.a"


def rule_for(s, rounding, spread, dtype, channels=1):
    rule = s.rule(rounding, spread, dtype, channels)
    return ops.Requantization(rounding, rule.scale, rule.zero * (dtype == np.int8), rule.low, rule.high, rule.dtype)


def convolution(s, dtype, sizes, kernel, pads=NO_PADS, groups=1, strides=(1, 1), dilations=(1, 1), outputs=8):
    """`sizes` ends in the channels."""
    x = s.fed(s.values((s.pick(1, 1, 2), *sizes), dtype))
    codes = integer_weights(s, (outputs, *kernel, sizes[2] // groups), "full")
    spread = int(np.sqrt(codes[0].size) * 100 * np.iinfo(dtype).max)
    rounding = "double" if dtype == np.int8 else s.pick("wide", "wide", "double") if groups == 1 else "wide"
    bias = s.constant(s.rng.integers(-spread, spread, outputs), np.int64 if rounding == "wide" else np.int32)
    rule = rule_for(s, rounding, 2 * spread, dtype, outputs)
    op = ops.Conv(strides, dilations, pads, groups, s.zero_point(x.dtype), rule)
    return s.add(op, x, s.constant(codes), bias)


def any_convolution(s, dtype, is_depthwise):
    kernel = s.pick((1, 1), (1, s.between(2, 7)), (3, 3), (3, 3), (s.between(1, 5), s.between(1, 5)))
    (strides, dilations, pads), (height, width) = geometry(s, kernel)
    if kernel[0] == 1 and s.pick(False, True):
        height, width = 1, s.pick(width, width, 1) if kernel[1] == 1 else width
    channels = s.pick(2, 3, 4, 8, 13, 16, 130) if is_depthwise else s.pick(1, 2, 3, 4, 8, 13, 16, 70)
    groups, outputs = (channels, channels * s.pick(1, 1, 1, 2, 4)) if is_depthwise else (1, s.pick(1, 2, 5, 8, 19))
    dilations = s.pick(dilations, (1, 1))
    y = convolution(s, dtype, (height, width, channels), kernel, pads, groups, strides, dilations, outputs)
    return s.table(y) if dtype == np.int8 and s.between(0, 3) == 0 else y


def pool(s, dtype, kind):
    kernel = s.between(1, 4), s.between(1, 4)
    (strides, _, pads), sizes = geometry(s, kernel)
    pads = s.pick(pads, tuple((taps // 2, taps // 2) for taps in kernel))
    x = s.fed(s.values((s.pick(1, 2), *np.maximum(sizes, kernel).tolist(), s.pick(1, 3, 8, 21)), dtype))
    return s.add(kind(strides, (1, 1), pads, kernel), x)


def arithmetic(s, dtype, function, shift):
    count, reach = s.between(4, 70), int(np.iinfo(dtype).max)
    a, b = (s.fed(s.values((count,), dtype)) for _ in "ab")
    rule = rule_for(s, "double", reach**2 if function == "mul" else reach << shift, dtype)
    zeros = s.zero_point(dtype), s.zero_point(dtype)
    return s.add(ops.QuantizedArithmetic(function, zeros, rule, (0.5, s.pick(0.5, 0.3, 0.01)), shift), a, b)


@pytest.mark.parametrize(("dtype", "shift"), [(np.int8, 20), (np.int16, 15)])
def test_every_function_in_any_shape(check, dtype, shift):
    drawn = [(any_convolution, dtype, False), (any_convolution, dtype, True)] * DRAWS
    others = [(pool, dtype, ops.MaxPool), (pool, dtype, ops.AveragePool)]
    others += [(arithmetic, dtype, "add", shift), (arithmetic, dtype, "mul", 0)]
    called = check([*drawn, *others * (DRAWS // 2), (convolution, dtype, (1, 1, 37), (1, 1))])
    names = "convolve_wrapper", "depthwise_conv_wrapper", "max_pool", "avgpool", "elementwise_add", "elementwise_mul"
    assert {f"arm_{name}_s{np.iinfo(dtype).bits}" for name in names} <= set(called)


AWKWARD = {
    "one row, padded alike": (np.int8, (1, 20, 4), (1, 5), ((0, 0), (2, 2))),
    "one row, causal": (np.int8, (1, 20, 4), (1, 3), ((0, 0), (2, 0))),
    "one row, with columns left over": (np.int8, (1, 20, 4), (1, 3), NO_PADS, 1, (1, 2)),
    "one row, padded above": (np.int8, (1, 9, 4), (1, 3), ((1, 0), (0, 0))),
    "1x1, padded at the ends": (np.int8, (3, 4, 5), (1, 1), ((0, 1), (0, 2))),
    "1x1 with steps, padded at the ends": (np.int8, (4, 4, 5), (1, 1), ((0, 1), (0, 1)), 1, (2, 2)),
    "depthwise, past the right": (np.int8, (4, 4, 8), (3, 3), ((1, 1), (0, 2)), 8),
    "depthwise, far above": (np.int8, (4, 4, 8), (2, 2), ((5, 0), (0, 0)), 8),
    "depthwise, far below": (np.int16, (4, 4, 8), (2, 2), ((0, 5), (0, 0)), 8),
}


@pytest.mark.parametrize("name", AWKWARD)
def test_a_window_that_a_wrapper_would_get_wrong(check, name):
    assert len(check([(convolution, *AWKWARD[name])])) == 1


def large_sum(s, dtype, depth, rounding, scale):
    """Of three pixels, all at the largest value."""
    limits = np.iinfo(dtype)
    rule = ops.Requantization(rounding, np.array(scale), 0, limits.min, limits.max, np.dtype(dtype))
    x, codes = s.fed(np.full((1, 3, 1, depth), limits.max, dtype)), s.constant(np.full((2, 1, 1, depth), 127, np.int8))
    bias = s.constant([0, 1], np.int64 if rounding == "wide" else np.int32)
    return s.add(ops.Conv((1, 1), (1, 1), NO_PADS, requantization=rule), x, codes, bias)


def large_mean(s):
    x = s.fed(np.full((1, 260, 260, 1), 32000, np.int16))
    return s.add(ops.AveragePool((1, 1), (1, 1), NO_PADS, (260, 260)), x)


BEYOND = {
    "a deep sum": (large_sum, np.int16, 600, "wide", 2.0**-18),
    "a result far out of range": (large_sum, np.int16, 400, "wide", 1.0),
    "a scale above 1": (large_sum, np.int8, 600, "float", 128.0),
    "a large mean": (large_mean,),
    "a short shift": (arithmetic, np.int8, "add", 10),
    "a long signal": (convolution, np.int8, (1, 33000, 2), (1, 2), NO_PADS, 2, (1, 100), (1, 1), 2),
}


@pytest.mark.parametrize("name", BEYOND)
def test_what_would_overflow_stays_plain(check, name):
    assert check([BEYOND[name], (convolution, np.int8, (3, 3, 2), (2, 2))]) == ["arm_convolve_wrapper_s8"]
