"""Builds the Swift package and checks its results. CI has no Swift, so run this in `tests` where there is one:

python -m support.swift_package [FLAGS OF swift run]
"""

import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

from support import builds, phone_models

from weebill.cli.main import main

if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(shutil.copytree(builds.ROOT / "tests/deploy/swift", Path(scratch, "Checks")))
        phone_models.write_models(folder)
        for name, array in phone_models.expected(folder).items():
            array.tofile(folder / f"{name}.expected")
        status = main(["build", "--target", "ios", "-o", str(folder / "Weebill")])
        sys.exit(status or subprocess.call(["swift", "run", *sys.argv[1:]], cwd=folder))
