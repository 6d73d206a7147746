"""Installs what `make wheels` built, the sdist and the last commit, each as a user would, and runs them.

It needs the network, git, micromamba and Debian's libc6-dev-arm64-cross and libstdc++6-arm64-cross."""

import argparse
import json
import os
import re
import subprocess
import sys
import tempfile
from pathlib import Path

import weebill
from weebill import demo

ROOT = Path(__file__).resolve().parents[1]
sys.path.append(str(ROOT / "benchmarks"))
import cycle_model  # noqa: E402

ENVIRONMENT = {name: value for name, value in os.environ.items() if not name.startswith(("PYTHON", "WEEBILL"))}
CLASSIFY = f"""
import numpy as np, weebill_runtime
data, session = np.load({str(demo.IMAGES)!r}), weebill_runtime.Session("model.wb")
images = data["images"].reshape(-1, 1, 1, 28, 28)[:50] / np.float32(255)
print([int(scores.argmax()) for x in images for scores in session.run(dict.fromkeys(session.inputs, x)).values()])
"""
TIME_THE_IMPORT = """
import numpy, time
start = time.perf_counter()
from weebill_runtime import Session
print(time.perf_counter() - start)
"""


def call(*command: str | Path, **variables: str) -> str:
    done = subprocess.run(command, env=ENVIRONMENT | variables, capture_output=True, text=True)
    if done.returncode:
        sys.exit(f"{' '.join(map(str, command))} failed:\n{done.stdout}{done.stderr}")
    return done.stdout


def report(holds: bool, text: str) -> bool:
    print(f"{'ok' if holds else 'FAILED':7}{text}", flush=True)
    return holds


def try_tag(wheel: Path) -> bool:
    shown = " ".join(call(sys.executable, "-m", "auditwheel", "show", wheel).split())
    (tag,) = re.findall(r'following platform tag: "(\w+)"', shown)
    return report(wheel.stem.endswith(f"-{tag}"), f"auditwheel gives {tag} for {wheel.name}")


def try_demo(source: str | Path) -> bool:
    """The dependencies stay from one source to the next."""
    call("venv/bin/pip", "uninstall", "--yes", "weebill")
    call("venv/bin/pip", "install", source)
    accuracy = json.loads(call("venv/bin/weebill", "demo", "--json"))["accuracy"]
    return report(accuracy > 0.88, f"the demo's accuracy is {accuracy} from {source}")


def try_import(wheel: Path) -> bool:
    call("venv/bin/pip", "install", wheel)
    seconds = min(float(call("venv/bin/python", "-c", TIME_THE_IMPORT)) for _ in range(9))
    return report(seconds < 0.03, f"importing {wheel.name} adds {seconds * 1e3:.1f} ms to NumPy's import")


def try_board(wheel: Path) -> bool:
    """With an empty PATH, so that there is no compiler."""
    cycle_model.set_up()
    python = cycle_model.TOOLS / "qemu-execve-aarch64", "-L", "/usr/aarch64-linux-gnu", cycle_model.PYTHON
    board = {"PATH": "", "PYTHONPATH": os.pathsep.join(["board", str(cycle_model.PACKAGES)])}
    call(*python, "-m", "pip", "install", "--no-index", "--no-deps", "--target", "board", wheel, **board)
    weebill.compile(demo.MODEL, target="rpi5").save("model.wb")
    agrees = call(*python, "-c", CLASSIFY, **board) == call("venv/bin/python", "-c", CLASSIFY)
    size = wheel.stat().st_size
    return report(agrees and size < 1e6, f"{wheel.name}, of {size:,} bytes, classifies under QEMU as this machine does")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("wheels", nargs="?", type=Path, default=ROOT / "dist", help="their folder")
    folder = parser.parse_args().wheels.resolve()

    def wheel(pattern: str) -> Path:
        return max(folder.glob(f"{pattern}.whl"), default=None) or sys.exit(f"{folder} has no {pattern}.whl")

    with tempfile.TemporaryDirectory() as scratch:
        os.chdir(scratch)
        results = [try_tag(path) for path in sorted(folder.glob("*linux*.whl"))]
        call(sys.executable, "-m", "venv", "venv")
        call(sys.executable, "-m", "build", "--sdist", "--outdir", ".", ROOT)
        commit = call("git", "-C", ROOT, "rev-parse", "HEAD").strip()
        sources = wheel("weebill-*manylinux*x86_64"), *Path().glob("*.tar.gz"), f"git+{ROOT.as_uri()}@{commit}"
        results += [try_demo(source) for source in sources]
        results.append(try_import(wheel("weebill_runtime-*manylinux*x86_64")))
        results.append(try_board(wheel("weebill_runtime-*manylinux*aarch64")))
    sys.exit(not all(results))


if __name__ == "__main__":
    main()
