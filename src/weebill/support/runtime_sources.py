"""Finds the runtime's C sources, which cross builds compile and firmware exports include."""

from functools import cache
from pathlib import Path

import weebill
from weebill.support.errors import Error


@cache
def runtime_folder() -> Path:
    """Inside the package in a wheel, and beside src/ in a checkout."""
    packages = [Path(folder).resolve() for folder in weebill.__path__]
    checkouts = [package.parents[1] for package in packages if package.parent.name == "src"]
    for folder in (*checkouts, *packages):
        if (folder / "runtime/include/weebill.h").exists():
            return folder / "runtime"
    raise Error("the runtime's sources are missing: install weebill again")
