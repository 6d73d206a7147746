"""Installs a Windows Python with weebill's dependencies, for the tests under Wine. `make windows-python` runs it."""

import shutil
import subprocess
import sys
import tomllib
from importlib.metadata import version
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
FOLDER = ROOT / "build/windows-python"
PYTHON = "3.11"


def main() -> None:
    if not shutil.which("micromamba"):
        sys.exit("error: micromamba is missing. It fetches conda-forge's Python for Windows")
    partial = FOLDER.with_suffix(".partial")
    for old in FOLDER, partial:
        shutil.rmtree(old, ignore_errors=True)
    conda = ["--quiet", "--yes", "--no-pyc", "--platform=win-64", "--override-channels", "--channel=conda-forge"]
    subprocess.run(["micromamba", "create", *conda, "--prefix", partial, f"python={PYTHON}"], check=True)
    shutil.rmtree(partial / "lib", ignore_errors=True)  # laid out for Linux, and to Windows the same folder as Lib

    packages = tomllib.loads((ROOT / "pyproject.toml").read_text("utf-8"))["project"]["dependencies"]
    packages += [f"{name}=={version(name)}" for name in ("numpy", "onnx")]  # results are compared with this Python's
    packages += ["pip", "colorama"]  # pip reads the markers as on Linux, and so misses the second
    packages += ["safetensors==0.4.2"]  # later ones need a DLL that Wine 8 lacks
    wheels = ["--platform=win_amd64", f"--python-version={PYTHON}", "--only-binary=:all:"]
    quietly = ["--quiet", "--no-compile", "--no-warn-conflicts", "--disable-pip-version-check"]
    target = ["--target", str(partial / "Lib/site-packages")]
    subprocess.run([sys.executable, "-m", "pip", "install", *quietly, *wheels, *target, *packages], check=True)
    partial.rename(FOLDER)


if __name__ == "__main__":
    main()
