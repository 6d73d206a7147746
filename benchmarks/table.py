"""Race several models, and print the Markdown table that the README and docs/performance.md show.

    python benchmarks/table.py yolov8n.onnx resnet18.onnx kws.tflite --inputs feeds

A model with free sizes, or one that noise does not suit, takes its input from feeds/<its file name>.npz.
"""

import argparse
import os
import statistics
import sys
import tempfile
from pathlib import Path

import numpy as np
from engines import ENGINES, Feed
from race import MIN_COSINE, race

import weebill
from weebill.execution.feeds import sample_feed
from weebill.execution.local import LocalExecutor


def feed_of(model: Path, inputs: Path | None) -> Feed:
    if inputs and (saved := inputs / f"{model.name}.npz").exists():
        return dict(np.load(saved))
    return sample_feed(LocalExecutor(model, 1).ports, {})


def speedup_of(model: Path, feed: Feed, threads: int, seconds: float) -> float | None:
    """Prints the model's row."""
    names = [name for name, engine in ENGINES.items() if model.suffix.lower() in engine.formats]
    with tempfile.TemporaryDirectory() as folder:
        rows = race(model, names, feed, threads, seconds, Path(folder))
    ours = rows.pop("weebill")
    if "error" in ours:
        raise weebill.Error(f"{model}: {ours['error']}")
    peers = {name: row["ms"] for name, row in rows.items() if row.get("cosine", 0) >= MIN_COSINE}
    if not peers:
        print(f"| {model.name} | {ours['ms']:.3g} | none runs it | |", flush=True)
        return None
    fastest = min(peers, key=peers.__getitem__)
    speedup = peers[fastest] / ours["ms"]
    print(f"| {model.name} | {ours['ms']:.3g} | {peers[fastest]:.3g}, {fastest} | {speedup:.2f} |", flush=True)
    return speedup


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("models", type=Path, nargs="+", metavar="MODEL", help="a .onnx, .tflite or .param file")
    parser.add_argument("--inputs", type=Path, metavar="FOLDER")
    parser.add_argument("--threads", type=int, default=1)
    parser.add_argument("--seconds", type=float, default=2.0, help="how long to time each engine on each model")
    arguments = parser.parse_args()
    os.environ["ORT_DISABLE_TELEMETRY"] = "1"
    print("| Model | weebill, ms | Fastest peer, ms | Speed-up |\n|---|--:|---|--:|")
    speedups = [
        speedup
        for model in arguments.models
        if (speedup := speedup_of(model, feed_of(model, arguments.inputs), arguments.threads, arguments.seconds))
    ]
    if speedups:
        print(f"\nGeometric mean {statistics.geometric_mean(speedups):.2f}, lowest {min(speedups):.2f}.")


if __name__ == "__main__":
    try:
        main()
    except weebill.Error as error:
        sys.exit(f"error: {error}")
