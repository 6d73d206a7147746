"""From the checkout to an sdist, from that to a wheel, and from that to the demo, outside the checkout."""

import json
import os
import shutil
import subprocess
import sys
import sysconfig
from pathlib import Path


def test_an_installed_wheel_runs_the_demo(tmp_path):
    environment = {name: value for name, value in os.environ.items() if name not in ("PYTHONPATH", "WEEBILL_LIBRARY")}

    def python(*arguments, **variables):
        command = [sys.executable, *arguments]
        result = subprocess.run(command, cwd=tmp_path, env=environment | variables, capture_output=True, text=True)
        assert result.returncode == 0, result.stdout + result.stderr
        return result.stdout

    # Unoptimized and not inlined, because that builds several times as fast.
    quick, root = "--config-setting=cmake.build-type=Debug", Path(__file__).parents[1]
    python("-m", "build", "--no-isolation", quick, "--outdir", tmp_path, root, CFLAGS="-Dalways_inline=unused -g0")
    (wheel,) = tmp_path.glob("weebill-*-py3-none-*.whl")
    site = tmp_path / "site"
    python("-m", "pip", "install", "--no-index", "--no-deps", "--target", site, wheel)

    for name in ("include/weebill.h", "lib/libweebill.a", "lib/cmake/weebill", "runtime/core/run.c", "py.typed"):
        assert (site / "weebill" / name).exists()
    if shutil.which("glslangValidator") and Path("/usr/include/vulkan").exists():
        assert b"vkCreateInstance" in (site / "weebill/lib/libweebill.so").read_bytes()
    # With -S no .pth file is read, so an editable install of the checkout cannot take the wheel's place.
    path = os.pathsep.join([str(site), sysconfig.get_path("purelib"), sysconfig.get_path("platlib")])
    library = python("-S", "-c", "from weebill.native import binding; print(binding.runtime()._name)", PYTHONPATH=path)
    assert Path(library.strip()).is_relative_to(site)
    assert json.loads(python("-S", site / "bin/weebill", "demo", "--json", PYTHONPATH=path))["accuracy"] > 0.88
