"""Builds examples/c against a folder of libraries, as a user's CMake or pkg-config would."""

import os
import shlex
import subprocess
from pathlib import Path

import numpy as np
from support import builds

import weebill
from weebill import demo

EXAMPLE = builds.ROOT / "examples/c/main.c"
_PROJECT = f"""\
cmake_minimum_required(VERSION 3.18)
project(own C)
find_package(weebill 0.1 REQUIRED)
foreach(kind weebill shared)
  add_executable(with_${{kind}} "{EXAMPLE}")
  target_link_libraries(with_${{kind}} PRIVATE weebill::${{kind}})
endforeach()
"""


def output_of(*command, **keywords):
    done = subprocess.run(command, capture_output=True, text=True, **keywords)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def demo_input():
    """Writes image.bin, and gives how the example's answer starts."""
    with np.load(demo.IMAGES) as data:
        image = data["images"][0].reshape(1, 1, 28, 28) / np.float32(255)
    image.tofile("image.bin")
    session = weebill.Session(demo.MODEL)
    (scores,) = session.run(dict.fromkeys(session.inputs, image)).values()
    return f"class {scores.argmax()}, score {scores.max():.3f}"[:-1]


def with_cmake(prefix, compiler, *settings):
    """The program with the static library, and that with the shared one."""
    Path("own").mkdir()
    Path("own/CMakeLists.txt").write_text(_PROJECT)
    cmake, environment = builds.tool("cmake", "cmake"), os.environ | {"CC": shlex.join(compiler)}
    output_of(
        cmake, "-Sown", "-Bown/build", f"-DCMAKE_PREFIX_PATH={Path(prefix).absolute()}", *settings, env=environment
    )
    output_of(cmake, "--build", "own/build")
    return [
        path
        for kind in ("weebill", "shared")
        for path in Path("own/build").absolute().glob(f"with_{kind}*")
        if path.suffix in ("", ".exe")
    ]


def with_pkg_config(prefix, compiler, program, *options):
    environment = os.environ | {"PKG_CONFIG_PATH": str(Path(prefix, "lib/pkgconfig").absolute())}
    asked = builds.tool("pkg-config", "pkg-config"), "--cflags", "--libs", *options, "weebill"
    output_of(*compiler, EXAMPLE, *shlex.split(output_of(*asked, env=environment)), "-o", program)
    return Path(program).absolute()
