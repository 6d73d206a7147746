"""The Windows Python that `make windows-python` installs, under Wine."""

import subprocess
import sys

from support import builds, deployment, wine

FOLDER = builds.ROOT / "build/windows-python"


def variables():
    """The Python's own C library is whole, where Wine's is not. Those of the tests' Python must not reach it."""
    unset = dict.fromkeys(["PYTHONPATH", "PYTHONUTF8", "PYTHONIOENCODING", "WEEBILL_LIBRARY", "WEEBILL_CACHE"], "")
    return unset | {"WINEDLLOVERRIDES": "ucrtbase=n,b", "WINEPATH": wine.windows_path(FOLDER / "Library/bin")}


def call(*command, cwd=None, status=0):
    """What it printed."""
    done = wine.run(*command, env=variables(), cwd=cwd, stdin=subprocess.DEVNULL)
    printed = (done.stdout + done.stderr).decode(errors="replace")
    assert done.returncode == status, printed
    return printed


def with_weebill(folder):
    """Makes a virtual environment, into which its own pip installs a new wheel. Returns the folder of its programs."""
    builds.require(FOLDER.exists(), "windows-python", "make")
    deployment.require_zig()
    call(FOLDER / "python.exe", "-m", "venv", "--without-pip", "--system-site-packages", wine.windows_path(folder))
    building = [builds.ROOT / "scripts/wheels.py", "--package", "weebill", "-o", folder, "windows-x86_64"]
    subprocess.run([sys.executable, *building], check=True)
    (wheel,) = folder.glob("*.whl")
    installing = ["install", "--no-index", "--no-compile", "--disable-pip-version-check", wine.windows_path(wheel)]
    call(folder / "Scripts/python.exe", "-m", "pip", *installing)
    return folder / "Scripts"
