"""Each way to install, outside the checkout. scripts/try_installs.py does the same in full, with the network."""

import json
import os
import re
import shutil
import sys
import sysconfig
import zipfile
from pathlib import Path

import pytest
from support import builds, deployment, linking
from support.linking import output_of

import weebill
from weebill import demo

ENVIRONMENT = {name: value for name, value in os.environ.items() if name not in ("PYTHONPATH", "WEEBILL_LIBRARY")}
SITE = Path("site")


@pytest.fixture(autouse=True)
def outside_the_checkout(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def python(*arguments, **variables):
    return output_of(sys.executable, *arguments, env=ENVIRONMENT | variables)


def install(*arguments):
    python("-m", "pip", "install", "--no-index", "--no-deps", "--no-compile", "--target", SITE, *arguments)


def installed(*arguments, **variables):
    """With -S no .pth file is read, so an editable install of the checkout cannot take the package's place."""
    path = os.pathsep.join([str(SITE.absolute()), sysconfig.get_path("purelib"), sysconfig.get_path("platlib")])
    return python("-S", *arguments, PYTHONPATH=path, **variables)


def check_the_demo(**variables):
    assert json.loads(installed(SITE / "bin/weebill", "demo", "--json", **variables))["accuracy"] > 0.88


def check_the_package():
    for name in ("include/weebill.h", "lib/libweebill.a", "lib/cmake/weebill", "runtime/core/run.c", "py.typed"):
        assert (SITE / "weebill" / name).exists()
    if shutil.which("glslangValidator") and Path("/usr/include/vulkan").exists():
        assert b"vkCreateInstance" in (SITE / "weebill/lib/libweebill.so").read_bytes()
    library = installed("-c", "from weebill.native import binding; print(binding.runtime()._name)")
    assert Path(library.strip()).is_relative_to(SITE.absolute())
    check_the_demo()


def test_from_the_sdist():
    # Unoptimized and not inlined, because that builds several times as fast.
    quick = "--config-setting=cmake.build-type=Debug"
    python("-m", "build", "--no-isolation", quick, "--outdir", ".", builds.ROOT, CFLAGS="-Dalways_inline=unused -g0")
    install(*Path().glob("weebill-*-py3-none-*.whl"))
    check_the_package()


def test_from_a_git_url():
    """That git has all of the package's files. The sdist's test compiles the library."""
    git = builds.tool("git", "git"), "--git-dir=repository", "-c", "user.name=test", "-c", "user.email=test@invalid"
    output_of(*git, "init", "--bare")
    output_of(*git, f"--work-tree={builds.ROOT}", "add", "--all")
    output_of(*git, f"--work-tree={builds.ROOT}", "commit", "--no-gpg-sign", "--message=All")
    install(
        "--no-build-isolation", "--config-settings=wheel.cmake=false", f"git+{Path('repository').absolute().as_uri()}"
    )
    check_the_demo(WEEBILL_LIBRARY=str(Path(weebill.__path__[0], "lib/libweebill.so")))


def build_wheels(*arguments):
    deployment.require_zig()
    builds.tool("glslangValidator", "glslang-tools libvulkan-dev")
    output_of(sys.executable, builds.ROOT / "scripts/wheels.py", "-o", "dist", *arguments)
    for wheel in Path("dist").glob("weebill_runtime-*.whl"):
        shown = " ".join(python("-m", "auditwheel", "show", wheel).split())
        assert re.search(r'following platform tag: "(\w+)"', shown)[1] == wheel.stem.rpartition("-")[2]
    return sorted(Path("dist").iterdir())


def test_the_light_wheels_for_a_board():
    """CI has no Python for AArch64, so a C program takes the library."""
    glibc, musl = build_wheels("--package=weebill-runtime", "manylinux-aarch64", "musllinux-aarch64")
    assert glibc.stat().st_size < 1_000_000 and musl.stat().st_size < 1_000_000
    library = zipfile.ZipFile(glibc).extract("weebill_runtime/lib/libweebill.so")
    answer, gcc = linking.demo_input(), builds.tool("aarch64-linux-gnu-gcc", "gcc-aarch64-linux-gnu")
    weebill.compile(demo.MODEL).save("model.wb")
    output_of(gcc, linking.EXAMPLE, f"-I{builds.RUNTIME}/include", library, f"-Wl,-rpath,{Path(library).parent}")
    qemu = builds.tool("qemu-aarch64", "qemu-user"), "-L", "/usr/aarch64-linux-gnu"
    assert output_of(*qemu, "a.out", "model.wb", "image.bin").startswith(answer)


def test_from_cross_built_wheels():
    builds.require_x86()
    install(*build_wheels(f"--cflags={' '.join(deployment.QUICK)} -Werror", "manylinux-x86_64"))
    check_the_package()
    # These two read the runtime's sources.
    installed(SITE / "bin/weebill", "build", "--target", "rpi5", "-o", "board")
    installed(SITE / "bin/weebill", "export", demo.MODEL, "--target", "generic", "-o", "firmware")
    assert Path("board/wb-run").exists() and list(Path("firmware").glob("*.c"))
    weebill.compile(demo.MODEL).save("model.wb")
    program = "import weebill_runtime as light; light.Session('model.wb'); print(open('/proc/self/maps').read())"
    loaded = installed("-c", program)
    assert "site/weebill_runtime/lib/libweebill.so" in loaded and "libvulkan" not in loaded
    answer = linking.demo_input()
    static, shared = linking.with_cmake(SITE / "weebill", ["gcc"])
    assert all(output_of(path, "model.wb", "image.bin").startswith(answer) for path in (static, shared))
