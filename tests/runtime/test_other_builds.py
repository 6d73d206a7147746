"""The same cases under sanitizers, and with the instruction sets that this processor may lack."""

import subprocess

import pytest
from support import builds, deployment, wine
from support.all_cases import all_cases

from weebill.backends.cpu.kernelgen.registry import DOT_KERNELS, KERNELS
from weebill.native import binding
from weebill.program import operations
from weebill.program.weight_formats import Layout


def multiplies_integers(op):
    return (isinstance(op, operations.Convolution) and op.input.dtype.kind != "f") or multiplies_blocks(op)


def multiplies_blocks(op):
    return isinstance(op, operations.BlockDense) and op.quantizes_input


def has_deep_layout(op):
    return (isinstance(op, operations.Conv) and op.layout == Layout.INT8_K8) or multiplies_blocks(op)


def is_convolution(op):
    return isinstance(op, operations.Convolution)


def has_halves(op):
    return any(view.dtype == "float16" for view, _ in op.tensors())


# Each differs from another instruction set only in some operations.
EXTENSIONS = dict.fromkeys(("avxvnni", "avx512vnni", "neondot"), multiplies_integers) | {"neonhalf": has_halves}
EXTENSIONS |= {"neoni8mm": has_deep_layout, "rvv": is_convolution}
SCHEDULES = {"neona53": "neon", "neona55": "neondot"}  # and the instruction sets that they count as
EXTENSIONS |= dict.fromkeys(SCHEDULES, is_convolution)
BUILT_BY_ZIG = [
    ("neon32", "armv7-linux", "cortex-a9"),  # which has no fused multiply-add
    ("rvv", "riscv64-linux", "rv64,v=true,vlen=128,vext_spec=v1.0"),
    ("rvv", "riscv64-linux", "rv64,v=true,vlen=256,vext_spec=v1.0"),
]
DEPTHWISE_KERNELS = {
    **{isa: {f"integer_depthwise_{isa}"} for isa in ("avx2", "avxvnni", "neon", "simd128")},
    "avx512": {"f32_depthwise_3x3_avx512"},
    "avx512vnni": {"integer_depthwise_avx512vnni", "integer_depthwise_3x3_avx512vnni"},
    "neondot": {"integer_depthwise_neondot"},
    "neon32": {"integer_depthwise_neon"},
    "rvv": {"f32_depthwise_rvv", "integer_depthwise_rvv"},
}


def run_cases(command, isa, cap="", threads=(1, 3), **keywords):
    files = [(case, file, program) for case in all_cases() for file, program in case.programs.items()]
    files = [(case, file) for case, file, program in files if any(map(EXTENSIONS.get(isa, bool), program.operations))]
    runs = [(case, file, count) for case, file in files for count in threads]
    # Without a sanitizer, the driver's memory is only as aligned as its size.
    jobs = [builds.Job(case.name, file + bytes(-len(file) % 8), case.feed, count) for case, file, count in runs]
    chosen, answers = builds.drive(command, jobs, cap, **keywords)
    assert chosen == SCHEDULES.get(isa, isa)
    for (case, _, count), answer in zip(runs, answers, strict=True):
        assert answer.status == 0, f"{case.name}: {answer.message}"
        case.check(answer.outputs, f"{isa}, {count} threads")
    reached = {name for answer in answers for name in answer.kernels}
    assert reached >= {kernel.name for kernel in KERNELS if kernel.isa == isa} | DEPTHWISE_KERNELS.get(isa, set())
    assert reached >= {kernel.name for kernel in DOT_KERNELS if kernel.isa == isa}
    assert isa in reached or isa in EXTENSIONS


def test_each_listed_kernel_has_a_test():
    tested = {"avx2", "simd128", *builds.EMULATED, *builds.ARM_PROCESSORS, *(isa for isa, _, _ in BUILT_BY_ZIG)}
    assert {kernel.isa for kernel in (*KERNELS, *DOT_KERNELS)} <= tested


@pytest.mark.parametrize("is_plain", [True, False])
def test_under_sanitizers(is_plain):
    isa = "plain" if is_plain else builds.sanitized_isa()
    run_cases([builds.sanitized_driver()], isa, isa, threads=[1] if is_plain else [1, 3])


@pytest.mark.parametrize("isa", builds.EMULATED)
def test_newer_x86(isa):
    run_cases([builds.emulated_driver()], isa, isa)


@pytest.mark.parametrize("isa", builds.ARM_PROCESSORS)
def test_aarch64(isa):
    command = [builds.tool("qemu-aarch64", "qemu-user"), "-cpu", builds.ARM_PROCESSORS[isa], builds.aarch64_driver()]
    run_cases(command, isa, isa if isa in ("neonhalf", *SCHEDULES) else "", threads=[3 if isa == "neon" else 1])


def test_aarch64_micro_kernels_keep_within_their_operands():
    """They are assembly, which no sanitizer sees into."""
    command = [builds.tool("qemu-aarch64", "qemu-user"), "-cpu", "max", builds.with_aarch64_micro_kernels("fenced")]
    names = subprocess.check_output(command, text=True).split()
    assert names == [kernel.name for kernel in KERNELS if kernel.guard == "WB_ARM64"]


def test_aarch64_builds_without_optimization():
    """Assembly in a dead branch then stays, and its operands have fewer registers to choose from."""
    assert len(builds.unoptimized_for_aarch64("row_sums.c", "depthwise_neondot.c", "gemm_kernels.c")) == 3


@pytest.mark.parametrize(("isa", "target", "cpu"), BUILT_BY_ZIG)
def test_armv7_and_riscv(isa, target, cpu):
    builder = deployment.builder(target)
    emulator = builds.tool(builder.target.architecture.qemu, "qemu-user")
    run_cases([emulator, "-cpu", cpu, builder.program("driver", [builds.PROGRAMS / "driver.c"])], isa, threads=[1])


@pytest.mark.parametrize(
    ("vectors", "hwprobe", "expected"),
    [("true", "absent", "rvv"), ("true", "v", "rvv"), ("true", "draft", "plain"), ("false", "v", "plain")],
)
def test_riscv_vectors_must_be_version_1(vectors, hwprobe, expected):
    program = deployment.builder("riscv64-linux").program("hwprobe", [builds.PROGRAMS / "hwprobe.c"])
    command = [builds.tool("qemu-riscv64", "qemu-user"), "-cpu", f"rv64,v={vectors},vext_spec=v1.0", program, hwprobe]
    assert subprocess.check_output(command, text=True).strip() == expected


def test_windows():
    """Its calls keep other registers, and its `long` has 32 bits."""
    driver = deployment.builder("x86_64-windows").program("driver.exe", [builds.PROGRAMS / "driver.c"])
    run_cases(["wine", driver], binding.instruction_set(), threads=[2], environment=wine.environment())


def test_webassembly():
    builder = deployment.builder("wasm")
    driver = builder.program("driver.wasm", [builds.PROGRAMS / "driver.c"])
    assert not builder.warnings
    run_cases([builds.tool("node", "nodejs"), builds.ROOT / "tests/support/wasi.mjs", driver], "simd128", threads=[1])


def test_the_release_build():
    """Under `make test COVERAGE=1` the other tests have another."""
    run_cases([builds.release_driver()], binding.instruction_set(), threads=[1])


def test_x86_without_avx_falls_back():
    builds.require_x86()
    command = [builds.tool("qemu-x86_64", "qemu-user"), "-cpu", "Nehalem", builds.release_driver()]
    run_cases(command, "plain", threads=[1])
