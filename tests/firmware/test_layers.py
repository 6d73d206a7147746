"""Each operation's C, against its NumPy meaning: plain on this machine, and the generated kernels under QEMU."""

from functools import partial

import numpy as np
import pytest
from support.all_cases import FAMILIES
from support.firmware import CLANG, GCC, check_together, emulated, make_case, on_this_machine
from support.firmware_models import added, fast_addition, fast_depthwise, fast_product, layer

from weebill.backends.firmware import library
from weebill.ir import ops
from weebill.ir.functions import FUNCTIONS
from weebill.support.runtime_sources import runtime_folder

# Of the runtime's own families, by how many variants to skip.
STEPS = {
    "float_convolution": 9,
    "byte_convolution": 8,
    "int16_convolution": 6,
    "depthwise": 9,
    "computed_weights": 6,
    "matmul": 7,
    "quantize": 3,
    "table": 7,
    "pool": 4,
    "resize": 3,
    "reduce": 4,
    "softmax": 10,
    "quantized_softmax": 5,
    "gather": 4,
    "fourier": 4,
    "frames": 4,
    "sequence": 1,
    "integer_spectrum": 1,
    "integer_features": 1,
    "empty": 1,
}
# Later versions know that they cannot see into a naked function. Without the attribute they see what GCC 7 sees: a
# function that needs no prologue, and touches no register.
LIKE_GCC_7 = (*GCC, "-U__GNUC__", "-D__GNUC__=7", "-Dnaked=noclone")
HOOKS = """
#define HOOK __attribute__((no_instrument_function)) void
unsigned __stack_chk_guard = 7;
HOOK __stack_chk_fail(void) { __builtin_trap(); }
HOOK __cyg_profile_func_enter(void *function, void *caller) { (void)function, (void)caller; }
HOOK __cyg_profile_func_exit(void *function, void *caller) { (void)function, (void)caller; }
"""


def every_function(s, dtype):
    x, y = (s.fed(s.values((5,), dtype)) for _ in "xy")
    y = y if dtype == np.float32 else s.map("mod", y, 9)
    names = [name for name, f in FUNCTIONS.items() if np.dtype(dtype).kind in f.kinds and f.arity < 3]
    results = [s.map(name, *(x, y)[: FUNCTIONS[name].arity]) for name in names]
    return [*results, s.map("where", s.map("less", x, y), x, x), s.cast(x, np.int64), s.cast(x, np.bool_)]


def arithmetic(s, function, rounding, dtype):
    a, b = (s.tensor((3, 70), dtype) for _ in "ab")
    reach, shift = np.iinfo(dtype).max, (15 if dtype == np.int16 else 20) * (rounding == "double")
    rule = s.rule(rounding, reach**2 if function == "mul" else reach << shift, dtype)
    return s.add(ops.QuantizedArithmetic(function, (s.zero_point(dtype),) * 2, rule, (0.5, 0.3), shift), a, b)


def scatter(s, combination, dtype):
    x, updates = s.tensor((6, 3), dtype), s.tensor((4, 3), dtype)
    return s.add(ops.Scatter(combination), x, s.fed(np.array([0, -1, 3, 2], np.int32)), updates)


def float_rule_near_ties(s):
    """Large sums lose their last bits to float32, and so do the products."""
    scales = (s.rng.integers(-30000, 30000, 64) + 0.5) / (sums := s.rng.integers(1 << 10, 1 << 30, 64))
    rule = ops.Requantization("float", scales, 0, -32768, 32767, np.dtype(np.int16))
    x = s.fed(np.arange(-128, 128, dtype=np.int8)[:, None])
    return s.add(ops.Conv(requantization=rule), x, s.constant(np.ones((64, 1)), np.int8), s.constant(sums, np.int32))


def running_sum(s, dtype):
    return s.add(ops.CumulativeSum(1), s.tensor((2, 5, 3), dtype))


def shared_cases():
    for name, step in STEPS.items():
        build, variants = FAMILIES[name]
        yield from (make_case(f"{name}[{n}]", build, *variant) for n, variant in list(enumerate(variants))[::step])


def own_cases():
    variants = [(every_function, np.float32), (every_function, np.int32), (running_sum, np.float32)]
    variants += [(arithmetic, f, r, np.int8) for f in ("add", "sub", "mul") for r in ("double", "float")]
    variants += [(arithmetic, "add", "double", np.int16), (arithmetic, "mul", "double", np.int16)]
    variants += [
        (float_rule_near_ties,),
        (scatter, "replace", np.int8),
        (scatter, "add", np.int32),
        (scatter, "max", np.float32),
    ]
    return [make_case(str(variant[1:]), *variant) for variant in variants]


@pytest.mark.parametrize("cases", [shared_cases, own_cases])
def test_plain_c(cases):
    exportable = [case for case in cases() if not {"float16", "float64"} & {x.dtype.name for x in case.feed.values()}]
    check_together(exportable, on_this_machine, target="cortex-m0", kernels="plain")


def test_an_fft_alone_brings_the_headers_that_it_needs():
    case = make_case("fft", lambda s: s.add(ops.Fourier(8), s.tensor((8,))))
    check_together([case], on_this_machine, target="cortex-m0")


def long_sums(s):
    """Added one by one in float32, so many equal terms drift by a part in a thousand."""
    s.tolerance, s.relative, s.placed = 0, 1e-5, lambda y: y
    image, row = (s.fed(np.full(shape, 0.7, np.float32)) for shape in ((1, 400, 400, 2), (1, 160000)))
    logits = s.fed(np.float32([[0.5, *[0] * 160000]]))
    pools = [s.add(ops.AveragePool((1, 1), (1, 1), ((0, 0),) * 2, (height, 400)), image) for height in (400, 399)]
    means = [s.reduce("mean", image, (1, 2)), s.reduce("sum", row, (1,))]
    return [*pools, *means, s.add(ops.Softmax(1), logits), s.add(ops.CumulativeSum(1), row)]


@pytest.mark.parametrize("saves_memory", [False, True])
def test_a_long_sum_keeps_its_digits(saves_memory):
    case = make_case("long sums", long_sums)
    powers = np.exp([0.5, *[0] * 160000])
    exact = 0.7, 0.7, 0.7, 112000, powers / powers.sum(), 0.7 * np.arange(1, 160001)
    for (name, y), value in zip(case.expected.items(), exact, strict=True):
        case.expected[name] = np.broadcast_to(value, y.shape).astype(np.float32)
    check_together([case], on_this_machine, target="cortex-m0", saves_memory=saves_memory)


def with_nan_and_infinity(s):
    values = s.values((1, 300, 4, 4), np.float32)
    values[0, 0, 0, 0], values[0, 150, 1, 1], values[0, -1, 3, 2], values[0, 7, 2, 3] = np.nan, np.nan, np.nan, np.inf
    x = s.fed(values)
    reduced = [s.reduce(function, x, (1,)) for function in ("max", "min", "argmax", "argmin", "sum", "mean")]
    return [*reduced, s.reduce("mean", x, (1, 2)), s.pool(x), s.add(ops.Softmax(1), x)]


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
def test_a_nan_or_an_infinity_is_kept():
    check_together([make_case("not finite", with_nan_and_infinity)], emulated(), target="cortex-m55")


def one_long_pixel(s):
    return layer(s, s.fed(s.values((1, 1030), np.int8)), (4, 1030), ((), (), ()))


def kernel_cases():
    products = [(depth, np.int8, "small") for depth in (1, 3, 16, 30, 32, 44, 150)]
    products += [(8, np.int8, "full"), (37, np.uint8, "wide"), (5, np.uint8, "small"), (70, np.int16, "tiny")]
    taps = [(16, (3, 3), np.int8, "small"), (32, (2, 5), np.int8, "small"), (8, (3, 3), np.int8, "full")]
    taps += [(8, (1, 2), np.uint8, "wide"), (12, (3, 1), np.int8, "full")]
    variants = [(fast_product, *variant) for variant in products] + [(fast_depthwise, *variant) for variant in taps]
    variants += [(one_long_pixel,), (fast_addition, "add"), (fast_addition, "sub")]
    return [make_case(str(variant[1:]), *variant) for variant in variants]


@pytest.mark.parametrize(
    ("target", "compiler", "kernels"), [("cortex-m4", CLANG, "dsp"), ("cortex-m55", GCC, "helium")]
)
def test_generated_kernels(target, compiler, kernels):
    firmware = check_together(kernel_cases(), emulated(compiler), target=target)
    assert sum(step.kernel_name == kernels for step in firmware.layers.values()) >= 15


@pytest.mark.parametrize("lanes", ["-U__riscv", "-D__riscv"])
def test_paired_kernels(lanes):
    families = {name: FAMILIES[name] for name in ("byte_convolution", "depthwise")}
    cases = [
        make_case(f"{name}[{n}]", build, *variant)
        for name, (build, variants) in families.items()
        for n, variant in list(enumerate(variants))["D" in lanes :: STEPS[name]]
    ]
    cases = [case for case in cases if all(x.dtype.itemsize == 1 for x in case.feed.values())]
    run = partial(on_this_machine, flags=("-O0", lanes))
    firmware = check_together([*cases, *kernel_cases()], run, target="generic")
    assert sum(step.kernel_name == "paired" for step in firmware.layers.values()) >= 10


def test_a_strided_loop_is_not_dropped():
    """GCC 12 addresses it from 0, and then takes the layer for one that has no effect."""
    build, variants = FAMILIES["quantized_arithmetic"]
    check_together([make_case("quantized_arithmetic[4]", build, *variants[4])], emulated(), target="cortex-m55")


def channels_first(s):
    return s.add(ops.Transpose((0, 2, 1)), s.fed(s.values((2, 64, 4), np.float32)))


def test_a_strided_loop_is_not_gathered():
    """Clang 19 would make Helium gathers of it, with steps four times too long."""
    check_together([make_case("channels first", channels_first)], emulated(CLANG), target="cortex-m55")


def test_nothing_is_put_before_a_kernel(tmp_path):
    """These options give every function a prologue, which would overwrite a kernel's arguments."""
    (tmp_path / "hooks.h").write_text(HOOKS)
    compiler = *GCC, "-fstack-protector-all", "-finstrument-functions", "-include", str(tmp_path / "hooks.h")
    check_together([make_case("guarded", fast_product, 16, np.int8, "small")], emulated(compiler), target="cortex-m4")


def two_layers(s):
    x = s.fed(s.values((1, 6, 5, 16), np.int8))
    window = (1, 1), (1, 1), ((1, 1), (1, 1))
    y = layer(s, layer(s, x, (16, 3, 3, 16), window), (16, 3, 3, 1), window, groups=16)
    return added(s, x, y)


@pytest.mark.parametrize(
    ("target", "compiler"),
    [
        ("cortex-m4", (*LIKE_GCC_7, "-Os", "-flto", "-fipa-pta")),
        ("cortex-m4", (*LIKE_GCC_7, "-fno-ipa-modref")),
        ("cortex-m55", (*GCC, "-O3", "-flto", "-fipa-pta")),
        ("cortex-m55", (*CLANG, "-O0")),
        ("cortex-m4", (*CLANG, "-Oz")),
    ],
)
def test_no_compiler_keeps_a_value_in_a_register_that_a_kernel_uses(target, compiler):
    check_together([make_case("two layers", two_layers)], emulated(compiler), target=target)


def test_the_arithmetic_is_the_runtimes_own():
    shared = runtime_folder() / "shared"
    files = [(shared / name).read_text().rstrip() for name in ("fixed_point.h", "reciprocal.h")]
    assert library.needed_by("wb_reciprocal(total, &top)", "plain") == files
    assert all(name in files[0] for name in ("wb_q31_product", "wb_rounding_shift", "wb_scale_double"))


def _best(sketch, dtype, largest, shape, count):
    choices = np.array([np.nan, -np.inf, -0.0, 0, 1, 2] if dtype == np.float32 else [0, 1, 2, 127], dtype)
    x = sketch.fed(np.random.default_rng(count).choice(choices, shape))
    return sketch.add_many(ops.TopK(1, count, largest), x)


def test_top_k_with_ties_and_nan():
    sizes = ((1, 9, 1), 9), ((2, 7, 3), 3), ((1, 5, 1), 1), ((2, 1, 1), 1)
    variants = [
        (dtype, largest, *size) for dtype in (np.float32, np.int8) for largest in (True, False) for size in sizes
    ]
    check_together([make_case(str(each), _best, *each) for each in variants], on_this_machine, target="generic")
