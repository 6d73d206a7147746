"""Time the one C file of `weebill build --target source` against the library, on one thread.

    python benchmarks/one_file.py yolov8n.onnx mobilenet.tflite --cc gcc --cc "clang -O2"

Each compiler's command builds the whole file as a shared library, which takes up to a minute the first time. All the
builds then take turns in one process, on the same .wb file and the same noise. A figure is the median, over the turns,
of a build's time divided by the library's. It exits 1 if an integer output differs from the library's.
"""

import argparse
import os
import shlex
import statistics
import sys
import time
from pathlib import Path
from unittest import mock

import numpy as np

import weebill
from weebill.deploy import store, toolchain
from weebill.deploy.amalgamation import amalgamation
from weebill.execution.executor import Arrays
from weebill.execution.feeds import sample_feed
from weebill.execution.local import LocalExecutor
from weebill.native import binding
from weebill.support.runtime_sources import runtime_folder


def built(cc: str) -> Path:
    command = [*shlex.split(cc), f"-I{runtime_folder() / 'include'}", amalgamation(), "-shared", "-fPIC", "-lm"]
    return store.made("libweebill.so", command, lambda path: toolchain.call([*command, "-o", path]))


def session_of(library: Path, model: weebill.Model) -> weebill.Session:
    with mock.patch.dict(os.environ, WEEBILL_LIBRARY=str(library)):
        binding.runtime.cache_clear()
        session = weebill.Session(model, threads=1)
    binding.runtime.cache_clear()
    return session


def seconds_of(session: weebill.Session, feed: Arrays) -> float:
    session.run(feed)  # the other builds have had the caches
    start = time.perf_counter()
    session.run(feed)
    return time.perf_counter() - start


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("models", type=Path, nargs="*", metavar="MODEL")
    parser.add_argument("--cc", action="append", required=True, metavar="COMMAND")
    parser.add_argument("--turns", type=int, default=40)
    arguments = parser.parse_args()
    libraries, differs = list(map(built, arguments.cc)), False
    print("| Model | Library, ms |", *(f"`{cc}` |" for cc in arguments.cc))
    for path in arguments.models:
        executor = LocalExecutor(path)
        model, feed = weebill.Model(executor.contents), sample_feed(executor.ports, {})
        sessions = [weebill.Session(model, threads=1), *(session_of(library, model) for library in libraries)]
        expected, *results = (session.run(feed) for session in sessions)
        integers = [name for name, array in expected.items() if array.dtype.kind != "f"]
        differs |= not all(np.array_equal(result[name], expected[name]) for result in results for name in integers)
        own, *others = np.array([[seconds_of(s, feed) for s in sessions] for _ in range(arguments.turns)]).T
        ratios = (f"{statistics.median(times / own):.2f} |" for times in others)
        print(f"| {path.stem} | {statistics.median(own) * 1e3:.2f} |", *ratios, flush=True)
    if differs:
        print("an integer output differs from the library's", file=sys.stderr)
    return int(differs)


if __name__ == "__main__":
    try:
        sys.exit(main())
    except weebill.Error as error:
        sys.exit(f"error: {error}")
