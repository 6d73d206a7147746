"""Runs Windows programs under Wine. All tests share one prefix, which is kept under build/."""

import fcntl
import os
import subprocess
from functools import cache

from support import builds

PREFIX = builds.CACHE / "wine"
_SETTINGS = {
    "WINEPREFIX": str(PREFIX),
    "WINEDEBUG": "-all",
    "LC_ALL": "C.UTF-8",  # of the names of files
    "DISPLAY": "",
}
_NOT_LOADED = "mscoree,mshtml,winemenubuilder.exe,winedbg.exe=d"  # installers, a menu and a crash's dialog


def _environment(more):
    overrides = ";".join(filter(None, [_NOT_LOADED, more.get("WINEDLLOVERRIDES")]))
    return os.environ | _SETTINGS | more | {"WINEDLLOVERRIDES": overrides}


@cache
def _started():
    """A shell that lasts as long as this process. Without it, each run would start Wine's services anew, and they
    would keep that run's pipes open."""
    builds.require_x86()
    wine = builds.tool("wine", "wine wine64")
    quiet = {"env": _environment({}), "stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
    PREFIX.mkdir(parents=True, exist_ok=True)
    with open(PREFIX / "lock", "w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        shell = subprocess.Popen([wine, "cmd"], stdin=subprocess.PIPE, **quiet)
        subprocess.run([wine, "winecfg", "-v", "win10"], check=True, timeout=builds.TIME_LIMIT, **quiet)
    return shell


def environment(**more):
    """For a command that starts with `wine`."""
    _started()
    return _environment(more)


def run(*command, env=None, **keywords):
    """As subprocess.run, with the output captured. `env` adds to the environment."""
    keywords = {"capture_output": True, "timeout": builds.TIME_LIMIT} | keywords
    return subprocess.run(["wine", *command], env=environment(**env or {}), **keywords)


def windows_path(path):
    return "Z:" + os.path.abspath(path).replace("/", "\\")
