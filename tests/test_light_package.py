"""weebill-runtime, built from its sdist by its own back end, with the library of the checkout and nothing but NumPy."""

import ast
import importlib.util
import os
import shutil
import subprocess
import sys
import tomllib
import zipfile
from pathlib import Path

import numpy as np
import pytest
from support.sound_models import echo, noise

import weebill
import weebill_runtime
from weebill.native import binding

ROOT = Path(__file__).parents[1]
PROJECT = ROOT / "packages/runtime"


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    folder = tmp_path_factory.mktemp("light")
    build = [sys.executable, "-m", "build", "--no-isolation", "-Cwheel.cmake=false", "--outdir", folder, PROJECT]
    done = subprocess.run(build, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    (wheel,) = folder.glob("weebill_runtime-*.whl")
    site = folder / "site"
    zipfile.ZipFile(wheel).extractall(site)
    (site / "weebill_runtime/lib").mkdir()
    shutil.copy(binding.runtime()._name, site / "weebill_runtime/lib/libweebill.so")
    for part in Path(np.__file__).parents[1].glob("numpy*"):
        (site / part.name).symlink_to(part)
    shutil.copy(weebill_runtime.__file__, site)  # the full package's module, which the folder must hide
    return site


@pytest.fixture
def run(site, tmp_path):
    def run(program):
        environment = {name: value for name, value in os.environ.items() if name != "WEEBILL_LIBRARY"}
        environment |= {"PYTHONPATH": str(site), "WEEBILL_CACHE": str(tmp_path / "cache")}
        command = [sys.executable, "-S", "-c", f"import sys, numpy as np\nfrom weebill_runtime import *\n{program}"]
        done = subprocess.run(command, cwd=tmp_path, env=environment, capture_output=True, text=True)
        assert done.returncode == 0, done.stderr
        return done.stdout

    return run


def test_a_board_gets_the_answers_of_the_full_package(run, tmp_path, save_model):
    weebill.compile(
        save_model("y = Add(x, h)\nh_out = Identity(y)", {"x": (2,), "h": (2,)}, outputs=("y", "h_out")), state="auto"
    ).save(tmp_path / "sum.wb")
    weebill.compile(echo(1, 49, 40, dtype=np.float32), preprocess="micro_speech").save(tmp_path / "sound.wb")
    np.save(tmp_path / "clip.npy", noise(17000))
    program = """
session = Session("sum.wb", map=True)
print([session.run({"x": np.float32([1, 2])})["y"].tolist() for _ in range(2)])
with open("sound.wb", "rb") as file:
    Model(file.read()).save("copy.wb")
print([(answer.time, float(answer.outputs["y"].sum())) for answer in Stream("copy.wb").push(np.load("clip.npy"))])
"""
    answers = weebill.Stream(tmp_path / "sound.wb").push(noise(17000))
    heard = [(answer.time, float(answer.outputs["y"].sum())) for answer in answers]
    assert heard
    assert run(program).splitlines() == ["[[1.0, 2.0], [2.0, 4.0]]", str(heard)]


def test_a_source_model_is_refused_with_the_way_to_compile_it(run):
    message = run("try:\n Session('net.onnx')\nexcept Error as error:\n print(error)")
    assert "net.onnx is not a .wb file" in message and "weebill compile MODEL -o model.wb" in message


def test_a_files_bytes_are_refused_with_the_way_to_load_them(run):
    assert "pass Model(" in run("try:\n Session(b'WEEBILL')\nexcept Error as error:\n print(error)")


def test_the_import_leaves_out_what_only_writing_files_needs(run):
    assert run("print('weebill_runtime.support.files' in sys.modules)") == "False\n"


def test_every_import_is_of_the_package_numpy_or_python(site):
    """Those inside functions too. Only the compiler's stands behind a check of the package's name."""
    outside = set()
    for path in (site / "weebill_runtime").rglob("*.py"):
        package = ".".join(path.parent.relative_to(site).parts)
        for node in ast.walk(ast.parse(path.read_bytes())):
            if isinstance(node, ast.Import):
                outside |= {alias.name for alias in node.names}
            elif isinstance(node, ast.ImportFrom) and not node.level:
                outside |= {f"{node.module}.{alias.name}" for alias in node.names}
            elif isinstance(node, ast.ImportFrom):
                for name in [node.module] if node.module else [alias.name for alias in node.names]:
                    module = site / importlib.util.resolve_name("." * node.level + name, package).replace(".", "/")
                    assert module.is_dir() or module.with_suffix(".py").exists(), f"{path} imports {name}"
    allowed = {"numpy", *sys.stdlib_module_names}
    assert {name for name in outside if name.partition(".")[0] not in allowed} == {"weebill.compiler"}


def test_both_packages_have_the_same_names_and_version(run):
    assert run("import weebill_runtime; print(weebill_runtime.__all__)") == f"{weebill_runtime.__all__}\n"
    full, light = (tomllib.loads((folder / "pyproject.toml").read_text())["project"] for folder in (ROOT, PROJECT))
    assert [light[key] for key in ("version", "requires-python")] == [full["version"], full["requires-python"]]
    assert len(light["dependencies"]) == 1
