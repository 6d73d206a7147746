"""The libraries of `weebill build`, in programs that CMake and pkg-config link."""

import os
import re
import shutil
import subprocess
from pathlib import Path

import numpy as np
import pytest
from support import builds, deployment, linking, wine
from support.linking import output_of

import weebill
from weebill import demo, targets
from weebill.deploy import libraries, toolchain
from weebill.deploy.needs import needs_of
from weebill.deploy.sources import Sources
from weebill.support.files import Folder

API = set(re.findall(r"\b(wb_\w+)\(", "".join(re.findall(r"(?m)^WB_API.*", Sources().header.read_text()))))


def on_the_board(*command, **keywords):
    qemu = builds.tool("qemu-aarch64", "qemu-user"), "-cpu", "cortex-a76", "-L", "/usr/aarch64-linux-gnu"
    return subprocess.run([*qemu, *command], capture_output=True, text=True, **keywords)


def zig_for(system):
    """With the flags that weebill links with, since zig builds its C library again for others."""
    return [toolchain.zig(), "cc", "-target", system, "-O2", "-s"]


def test_a_boards_libraries_hold_only_what_the_model_needs(cli, save_model):
    deployment.require_zig()
    gcc, answer = [builds.tool("aarch64-linux-gnu-gcc", "gcc-aarch64-linux-gnu")], linking.demo_input()
    whole = cli.json("build", "--target", "rpi5", "-o", "whole")["file_bytes"]
    cut = cli.json("build", demo.MODEL, "--target", "rpi5", "-o", "built")["file_bytes"]
    assert cut.keys() - whole.keys() == {"model.wb"} and cut["wb-run"] == whole["wb-run"]
    assert cut["lib/libweebill.so"] < whole["lib/libweebill.so"] / 2
    assert (
        cli.json("build", "built/model.wb", "--target", "rpi5", "--no-minimal", "-o", "all")["file_bytes"]
        == cut | whole
    )

    board = Path("built").rename("my board")
    programs = linking.with_cmake(board, gcc)
    programs += [linking.with_pkg_config(board, gcc, "shared")]
    programs += [linking.with_pkg_config(board, [*gcc, "-static"], "static", "--static")]
    needs_library = ["Shared library: [libweebill.so]" in output_of("readelf", "-d", path) for path in programs]
    assert needs_library == [False, True, True, False]
    exported = output_of("readelf", "--dyn-syms", "--wide", board / "lib/libweebill.so")
    assert set(re.findall(r"GLOBAL +DEFAULT +\d+ (\w+)", exported)) == API

    weebill.compile(save_model("y = Relu(x)", {"x": (2,)})).save("other.wb")
    loading = {"env": os.environ | {"LD_LIBRARY_PATH": "my board/lib"}}
    for program in programs:
        assert on_the_board(program, board / "model.wb", "image.bin", **loading).stdout.startswith(answer)
        refusal = on_the_board(program, "other.wb", "image.bin", **loading).stderr
        assert "only the kernels of another model" in refusal and "--no-minimal" in refusal
    loading["env"]["LD_LIBRARY_PATH"] = "whole/lib"
    assert on_the_board("shared", "other.wb", "image.bin", **loading).stdout.startswith("class 0")


def test_new_weights_change_one_file_of_the_runtime(save_model):
    def texts(weights):
        model = weebill.compile(save_model("y = MatMul(x, w)", {"x": (1, 4)}, {"w": weights}))
        sources = Sources(needs_of(bytes(model), targets.runtime_target("rpi5")))
        return {(path.name, *sources.contents(path)) for path in sources.library}

    first, second = np.random.default_rng(0).normal(size=(2, 4, 4)).astype(np.float32)
    assert [name for name, *_ in texts(first) - texts(second)] == ["file.c"]


def test_windows_programs_link_and_run(cli):
    deployment.require_zig()
    answer, zig = linking.demo_input(), zig_for("x86_64-windows-gnu")
    built = cli.json("build", demo.MODEL, "--target", "x86_64-windows", "--no-minimal", "-o", "my pc")["file_bytes"]
    assert {"wb-run.exe", "lib/weebill.dll", "lib/weebill.lib", "lib/libweebill.a"} <= built.keys()
    dump = builds.tool("llvm-objdump-19", "llvm-19"), "--private-headers"
    assert (
        set(re.findall(r"0x\w+ +(\w+)$", output_of(*dump, "my pc/lib/weebill.dll").partition("Export Table")[2], re.M))
        == API
    )

    programs = linking.with_cmake("my pc", zig, "-DCMAKE_SYSTEM_NAME=Windows", "-DCMAKE_RC_COMPILER=true")
    programs.append(linking.with_pkg_config("my pc", zig, "found.exe"))
    assert ["DLL Name: weebill.dll" in output_of(*dump, path) for path in programs[:2]] == [False, True]
    for program in programs:
        shutil.copy("my pc/lib/weebill.dll", program.parent)
        assert wine.run(program, "my pc/model.wb", "image.bin", text=True).stdout.startswith(answer)


def test_a_mac_program_links_and_can_find_its_library(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    builder = deployment.builder("aarch64-macos", flags=deployment.QUICK)
    Folder(Path("mac")).write(libraries.files(builder, "0.2.0"))
    assert not builder.warnings
    dump = builds.tool("llvm-objdump-19", "llvm-19"), "--macho"
    commands = output_of(*dump, "--private-headers", "mac/lib/libweebill.dylib")
    assert "name @rpath/libweebill.dylib" in commands and f"minos {toolchain.OLDEST_MACOS}" in commands
    assert "LC_CODE_SIGNATURE" in commands  # without it, Apple's processors refuse to load it
    assert set(re.findall(r" _(wb_\w+)", output_of(*dump, "--exports-trie", "mac/lib/libweebill.dylib"))) == API

    zig = zig_for(f"aarch64-macos.{toolchain.OLDEST_MACOS}")
    programs = [*linking.with_cmake("mac", zig), linking.with_pkg_config("mac", zig, "found")]
    assert ["@rpath/libweebill" in output_of(*dump, "--dylibs-used", path) for path in programs] == [False, True, True]


@pytest.mark.parametrize(
    ("system", "machine", "name"),
    [
        ("Windows", "AMD64", "x86_64-windows"),
        ("Darwin", "arm64", "aarch64-macos"),
        ("Darwin", "x86_64", "x86_64-macos"),
        ("Linux", "aarch64", "aarch64-linux"),
        ("Linux", "armv7l", "armv7-linux"),
    ],
)
def test_the_host_is_found(monkeypatch, system, machine, name):
    monkeypatch.setattr("platform.system", lambda: system)
    monkeypatch.setattr("platform.machine", lambda: machine)
    assert targets.runtime_target("host").name == name


def test_what_cannot_be_built_or_run_is_named(cli, save_model, monkeypatch):
    model = save_model("y = Relu(x)", {"x": (2,)})
    np.save("x.npy", np.float32([-1, 2]))
    Path("wb-run.exe").write_bytes(b"MZ")
    for options in (["--target", "x86_64-windows"], ["--target", "wasm"], ["--runner", "wb-run.exe"]):
        assert "--on runs only Linux programs" in cli.error("run", model, "x.npy", "--on", "qemu", *options)
    build = "build", "-o", "out", "--target"
    assert "--minimal needs a model" in cli.error(*build, "rpi5", "--minimal")
    assert "need a model" in cli.error(*build, "rpi5", "--precision", "fp16")
    assert "x86_64-windows?" in cli.error(*build, "windows")
    assert "system for x86_64-windows" in cli.error(*build, "x86_64-windows", "--cc", "gcc")
    monkeypatch.setattr("platform.system", lambda: "FreeBSD")
    assert "no target for FreeBSD" in cli.error(*build, "host")
    assert not Path("out").exists()
