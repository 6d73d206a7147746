"""`weebill build --target source`: one C file that any compiler builds with no flag."""

import re
import subprocess
from pathlib import Path

import numpy as np
import pytest
from support import builds, deployment, one_file
from support.all_cases import all_cases

import weebill
from weebill.deploy import amalgamation, toolchain
from weebill.deploy.sources import Sources

WARNINGS = "-Wall", "-Wextra"
PREAMBLE = Path(amalgamation.__file__).with_name("preamble.h")


def symbols(binary, *flags):
    return {line.split()[-1] for line in toolchain.call(["nm", *flags, binary]).splitlines()}


def driver(folder, runtime):
    toolchain.call(["gcc", one_file.INCLUDE, builds.PROGRAMS / "driver.c", runtime, "-lm", "-o", folder / "driver"])
    return [folder / "driver"]


def job(name, file, feed, threads=1):
    return builds.Job(name, file + bytes(-len(file) % 8), feed, threads)


def test_the_whole_file_has_every_source_file():
    parts = re.findall(r"^/\* =+ (\S+\.c) =+ \*/$", one_file.whole().read_text(), re.MULTILINE)
    assert sorted(parts) == sorted(f"{path.parent.name}/{path.name}" for path in Sources().library)


def test_only_the_public_functions_are_external():
    public = set(re.findall(r"^WB_API [^(]*?(\w+)\(", Sources().header.read_text(), re.MULTILINE))
    assert symbols(one_file.unoptimized(), "--extern-only", "--defined-only") == public
    assert not [name for name in symbols(one_file.unoptimized(), "--undefined-only") if name.startswith("wb_")]


def test_every_static_name_has_its_files_prefix():
    """Two files' variables of one name would otherwise become one, in silence."""
    names = symbols(one_file.unoptimized(), "--defined-only")
    assert [name for name in names if "__" not in name and not name.startswith(("wb_", "_mm", ".L"))] == []


@pytest.mark.parametrize("compiler", ["gcc", "clang"])
def test_with_no_flag_it_gives_the_right_bytes(compiler, tmp_path):
    runtime = one_file.compiled(one_file.whole(), "gcc") if compiler == "gcc" else one_file.unoptimized()
    runs = [(case, file) for case in all_cases() for file in case.programs][:: 1 if compiler == "gcc" else 4]
    chosen, answers = builds.drive(driver(tmp_path, runtime), [job(c.name, file, c.feed, 2) for c, file in runs])
    assert chosen == weebill.native.binding.instruction_set()
    for (case, _), answer in zip(runs, answers, strict=True):
        assert answer.status == 0, f"{case.name}: {answer.message}"
        case.check(answer.outputs, compiler)


@pytest.mark.parametrize("compiler", ["gcc", "aarch64-linux-gnu-gcc"])
def test_gcc_has_no_warning_under_strict_c(compiler):
    command = [builds.tool(compiler, "gcc-aarch64-linux-gnu"), "-std=c11", "-O2", *WARNINGS, "-fsyntax-only"]
    assert toolchain.call([*command, one_file.INCLUDE, one_file.whole()]) == ""


@pytest.mark.parametrize("target", ["aarch64-macos", "aarch64-windows-gnu", "arm-linux-musleabihf"])
def test_it_compiles_for_other_systems(target):
    deployment.require_zig()
    flags = "-target", target, "-O0", "-g0", "-fno-sanitize=undefined", *WARNINGS
    names = symbols_of_any_format(one_file.compiled(one_file.whole(), toolchain.zig(), "cc", *flags))
    assert ("T", "wb_run") in names and not [name for kind, name in names if kind == "U" and name.startswith("wb_")]


def symbols_of_any_format(binary):
    lines = toolchain.call([builds.tool("llvm-nm-19", "llvm-19"), "--extern-only", binary]).splitlines()
    return {(line.split()[-2], line.split()[-1].lstrip("_")) for line in lines}


@pytest.mark.parametrize("compiler", ["gcc", "clang-19"])
@pytest.mark.parametrize("level", [(), ("-O2",)])
def test_no_multiply_add_is_fused(compiler, level):
    builds.require_x86()

    def assembly(preamble):
        source = preamble + "float f(float a, float b, float c) { return a * b + c; }"
        command = [builds.tool(compiler, compiler), *level, "-mfma", "-xc", "-S", "-o-", "-"]
        return subprocess.run(command, input=source, capture_output=True, text=True, check=True).stdout

    assert "vfmadd" not in assembly(PREAMBLE.read_text())
    assert not level or "vfmadd" in assembly("")


@pytest.mark.parametrize("compiler", ["gcc", "clang-19"])
@pytest.mark.parametrize(("flag", "message"), [("-ffast-math", "wrong results"), ("-xc++", "with a C compiler")])
def test_what_cannot_work_is_refused(compiler, flag, message):
    with pytest.raises(weebill.Error, match=message):
        toolchain.call([builds.tool(compiler, compiler), "-E", flag, PREAMBLE])


def test_a_models_file_is_smaller_and_runs_only_that_model(cli, tmp_path):
    model, photo, boxes = deployment.detector("source", quantized=True)
    model.save("detector.wb")
    assert "With --no-minimal" in cli.text("build", "detector.wb", "--target", "source", "-o", "my folder")
    source = tmp_path / "my folder/weebill.c"
    assert source.with_suffix(".h").read_bytes() == Sources().header.read_bytes()
    assert source.stat().st_size < 0.7 * one_file.whole().stat().st_size and "ops/attention.c" not in source.read_text()
    assert toolchain.call(["gcc", *WARNINGS, "-fsyntax-only", source]) == ""
    other = next(iter(all_cases()[0].programs))
    jobs = job("own", source.with_name("model.wb").read_bytes(), {"x0": photo}), job("other", other, {})
    _, (own, refused) = builds.drive(driver(tmp_path, one_file.compiled(source, one_file.clang(), *WARNINGS)), jobs)
    np.testing.assert_allclose(own.outputs["detections"], boxes, 1e-5, equal_nan=False)
    assert "only the kernels of another model" in refused.message


@pytest.mark.parametrize("target", ["source", "android", "ios"])
def test_a_compiler_or_vulkan_is_refused(cli, target):
    assert "takes no --cc" in cli.error("build", "--target", target, "--cc", "gcc", "-o", "out")
    assert "no Vulkan" in cli.error("build", "--target", target, "--backend", "vulkan", "-o", "out")
    assert not Path("out").exists()


CLASHING = {
    "api.h": "int wb_total(void);",
    "table.h": """#pragma once
        typedef struct { int (*value)(void); int step; } wb_table;
        extern const wb_table wb_first, wb_second;
        #define WB_CALL_HELPER helper()
        #define WB_FIELD(name) WB_FIELD_##name
        #define WB_FIELD_value 1000
    """,
    "generic.h": """
        typedef struct item { number value; } item;
        enum { step = STEP, twice = 2 * step };
        static int calls;
        static int (*const chosen)(void) = 0;
        #define GETTER(kind) static kind get_##kind(void) { return (item){.value = twice}.value; }
        GETTER(number)
        #ifndef aligned
        static __attribute__((aligned(16))) int aligned(int x) { return x + ++calls; }
        #endif
        static int helper(void) { return aligned((int)get_number()); }
        static int value(void) { return chosen ? 0 : WB_CALL_HELPER + WB_FIELD(value); } /* "value" */
        const wb_table TABLE = {.value = value, .step = step};
    """,
    "first.c": """#include "table.h"
        typedef int number;
        #define STEP 1
        #define TABLE wb_first
        #include "generic.h"
    """,
    "second.c": """#include "table.h"
        typedef double number;
        #define STEP 10
        #define TABLE wb_second
        #include "generic.h"
    """,
    "total.c": """#include "api.h"
        #include "table.h"
        int wb_total(void) { return wb_first.value() + wb_second.value() + wb_second.step; }
    """,
    "unused.c": '#error "nothing leads here"\nint wb_unused(void) { return 0; }',
}


def test_files_with_the_same_names_keep_their_meanings(tmp_path):
    for name, text in CLASHING.items():
        (tmp_path / name).write_text(text)
    text = amalgamation.joined(tmp_path.glob("*.c"), [tmp_path], tmp_path / "api.h")
    (tmp_path / "joined.c").write_text(text + "int main(void) { return wb_total() != 1003 + 1021 + 10; }")
    assert toolchain.call(["gcc", *WARNINGS, tmp_path / "joined.c", "-o", tmp_path / "joined"]) == ""
    toolchain.call([tmp_path / "joined"])
    assert [name for name in symbols(tmp_path / "joined", "--extern-only") if "wb_" in name] == ["wb_total"]
