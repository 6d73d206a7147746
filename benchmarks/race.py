"""Time weebill beside the installed peers on one model, on Linux.

    python benchmarks/race.py model.onnx --threads 2 --shape x=1,3,640,640

Each engine gets a process of its own. They take turns in short rounds, so that a drift in the machine's speed hits all
alike. An engine whose output differs from the first one's is shown, but wins nothing.
"""

import argparse
import importlib.util
import json
import multiprocessing
import os
import statistics
import sys
import tempfile
import time
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any

import numpy as np
from engines import ENGINES, Feed

import weebill
from weebill.cli.options import parse_shapes
from weebill.execution.feeds import sample_feed
from weebill.execution.local import LocalExecutor
from weebill.execution.profiles import measure

ROUNDS = 7
MIN_COSINE = 0.99  # loose enough for int8 rounding
SETTLING_SECONDS = 0.05  # for the last engine's threads to stop spinning

Row = dict[str, Any]


def memory_mb(field: str) -> float:
    line = next(row for row in Path("/proc/self/status").read_text().splitlines() if row.startswith(field))
    return int(line.split()[1]) * 1024 / 1e6


def worker(pipe: Connection, name: str, path: Path, feed: Feed, threads: int) -> None:
    os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())  # some peers print banners
    try:
        importlib.import_module(ENGINES[name].module)
        before, start = memory_mb("VmRSS"), time.perf_counter()
        run = ENGINES[name].load(path, feed, threads)
        outputs = run()
        first_ms = 1e3 * (time.perf_counter() - start)
        outputs = [np.array(y) for y in outputs]
        run()
        pipe.send({"outputs": outputs, "first_ms": first_ms, "added_mb": memory_mb("VmHWM") - before})
    except Exception as error:
        pipe.send({"error": f"{type(error).__name__}: {error}"})
        return
    while (seconds := pipe.recv()) is not None:
        pipe.send(measure(run, seconds, warmup=1).median_ms)
    os._exit(0)  # some peers crash while they free their pools


def start(name: str, model: Path, feed: Feed, threads: int, folder: Path) -> tuple[Connection, Row]:
    engine, context = ENGINES[name], multiprocessing.get_context("spawn")
    ours, theirs = context.Pipe()
    try:
        if importlib.util.find_spec(engine.module.partition(".")[0]) is None:
            raise RuntimeError("not installed")
        path = engine.convert(model, feed, folder) if engine.convert else model
        context.Process(target=worker, args=(theirs, name, path, feed, threads), daemon=True).start()
        theirs.close()
        return ours, ours.recv()
    except (RuntimeError, EOFError) as error:
        return ours, {"error": str(error) or "it crashed"}


def worst_cosine(expected: list[np.ndarray], actual: list[np.ndarray]) -> float:
    """Engines order their outputs freely, so each is matched with the closest of its size. A NaN scores 0."""

    def cosine(a: np.ndarray, b: np.ndarray) -> float:
        a, b = a.ravel().astype(np.float64), b.ravel().astype(np.float64)
        if np.array_equal(a, b):
            return 1.0
        return float(np.nan_to_num(a @ b / (np.linalg.norm(a) * np.linalg.norm(b) + 1e-300)))

    return min(max((cosine(a, b) for b in actual if b.size == a.size), default=0.0) for a in expected)


def race(model: Path, names: list[str], feed: Feed, threads: int, seconds: float, folder: Path) -> dict[str, Row]:
    rows, pipes, expected = {}, {}, None
    for name in names:
        pipe, rows[name] = start(name, model, feed, threads, folder)
        if "error" not in rows[name]:
            outputs = rows[name].pop("outputs")
            expected = expected or outputs
            rows[name]["cosine"], pipes[name] = worst_cosine(expected, outputs), pipe
    medians: dict[str, list[float]] = {name: [] for name in pipes}
    for _ in range(ROUNDS):
        for name, pipe in pipes.items():
            time.sleep(SETTLING_SECONDS if threads > 1 else 0)
            pipe.send(seconds / ROUNDS)
            medians[name].append(pipe.recv())
    for name, pipe in pipes.items():
        pipe.send(None)
        rows[name]["ms"] = statistics.median(medians[name])
    return rows


def report(rows: dict[str, Row], as_json: bool) -> None:
    agreeing = {name: row["ms"] for name, row in rows.items() if row.get("cosine", 0) >= MIN_COSINE}
    ours = agreeing.pop("weebill", None)
    fastest = min(agreeing, key=agreeing.__getitem__, default=None)
    speedup = agreeing[fastest] / ours if ours and fastest else None
    if as_json:
        print(json.dumps({"engines": rows, "fastest_peer": fastest, "speedup": speedup}, indent=2))
        return
    print(f"{'engine':12} {'median ms':>10} {'load+first ms':>14} {'added MB':>9} {'cosine':>8}")
    for name, row in rows.items():
        figures = row.get("error") or "{ms:10.3f} {first_ms:14.1f} {added_mb:9.1f} {cosine:8.5f}".format(**row)
        print(f"{name:12} {figures.splitlines()[0]}")
    if speedup:
        print(f"weebill runs at {speedup:.2f} times the speed of the fastest peer, {fastest}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("model", type=Path, help="a .onnx, .tflite or .param file")
    parser.add_argument("--threads", type=int, default=1)
    parser.add_argument("--shape", action="append", metavar="NAME=SIZES", help="for an input with free sizes")
    parser.add_argument("--engines", type=lambda text: text.split(","), help=f"some of {','.join(ENGINES)}")
    parser.add_argument("--seconds", type=float, default=2.0, help="how long to time each engine")
    parser.add_argument("--json", action="store_true")
    arguments = parser.parse_args()
    readers = [name for name, engine in ENGINES.items() if arguments.model.suffix.lower() in engine.formats]
    names = arguments.engines or readers
    if not readers or not set(names) <= set(readers):
        parser.error(f"the engines that read {arguments.model.name} are: {', '.join(readers) or 'none'}")
    os.environ["ORT_DISABLE_TELEMETRY"] = "1"
    shapes = parse_shapes(arguments.shape)
    feed = sample_feed(LocalExecutor(weebill.compile(arguments.model, shapes=shapes), arguments.threads).ports, shapes)
    with tempfile.TemporaryDirectory() as folder:
        report(race(arguments.model, names, feed, arguments.threads, arguments.seconds, Path(folder)), arguments.json)


if __name__ == "__main__":
    try:
        main()
    except weebill.Error as error:
        sys.exit(f"error: {error}")
