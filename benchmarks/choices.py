"""Flag each convolution whose chosen kernel is over 10% slower than weebill's best for it.

    python benchmarks/choices.py model.onnx --shape x=1,3,640,640

The model is compiled once as usual, and once with each algorithm and layout forced on every layer that can take it.
The versions run in turn, on one thread, so each layer is timed with the caches as its model leaves them.
It exits 1 if a layer is flagged.
"""

import argparse
import dataclasses
import json
import sys
import time
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, nullcontext
from pathlib import Path
from typing import Any, NamedTuple
from unittest import mock

import numpy as np

import weebill
from weebill.cli.options import parse_shapes
from weebill.execution.feeds import sample_feed
from weebill.execution.local import LocalExecutor
from weebill.program import algorithm
from weebill.program.lowering import convolution

TOLERANCE = 1.1
LEAST_LOSS = 0.001  # of the whole model's time; less is within the timer's noise
MIN_ROUNDS = 9


class Loss(NamedTuple):
    layer: str
    chosen: str
    chosen_ms: float
    best: str
    best_ms: float


def with_tile(tile: int | None) -> AbstractContextManager[Any]:
    estimate = algorithm.estimated_times
    return mock.patch.object(
        algorithm, "estimated_times", lambda *layer: {key: key != tile for key in estimate(*layer)}
    )


def with_weights(as_bytes: bool) -> AbstractContextManager[Any]:
    pack = convolution._pack_direct

    def forced(*layer: Any) -> Any:
        *rest, options = layer
        costs = dataclasses.replace(options.target.costs, has_byte_products=as_bytes)
        target = dataclasses.replace(options.target, costs=costs)
        return pack(*rest, dataclasses.replace(options, target=target, saves_memory=as_bytes))

    return mock.patch.object(convolution, "_pack_direct", forced)


VERSIONS: dict[str, Callable[[], AbstractContextManager[Any]]] = {
    "chosen": nullcontext,
    "direct": lambda: with_tile(None),
    "F(2,3)": lambda: with_tile(2),
    "F(4,3)": lambda: with_tile(4),
    "int8 weights": lambda: with_weights(True),
    "int16 weights": lambda: with_weights(False),
}


def distinct_versions(path: Path, shapes: Any) -> Iterator[tuple[str, LocalExecutor]]:
    seen = set()
    for name, forcing in VERSIONS.items():
        with forcing():
            model = weebill.compile(path, shapes=shapes)
        if (digest := hash(bytes(model))) not in seen:
            seen.add(digest)
            yield name, LocalExecutor(model, 1)


def timed_layers(
    sessions: dict[str, LocalExecutor], feed: Any, seconds: float
) -> dict[str, dict[tuple[str, int], Any]]:
    """For each version, its steps by their first source node, each with its times."""
    times: dict[str, list[list[float]]] = {name: [] for name in sessions}
    end = time.perf_counter() + seconds
    while time.perf_counter() < end or len(times["chosen"]) < MIN_ROUNDS:
        for name, session in sessions.items():
            session.set_profiling(True)
            session.run(feed)
            times[name].append([1e3 * step.seconds for step in session.steps()])
    layers: dict[str, dict[tuple[str, int], Any]] = {}
    for name, session in sessions.items():
        met, layers[name] = Counter[str](), {}
        for step, series in zip(session.steps(), np.transpose(times[name]), strict=True):
            if step.operation in ("conv", "winograd"):
                met[source := step.sources[0]] += 1
                layers[name][source, met[source]] = f"{step.operation} by {step.kernel}", series
    return layers


def losses(layers: dict[str, dict[tuple[str, int], Any]]) -> Iterator[Loss]:
    """Ratios are taken round by round, so that a drift in the machine's speed cancels."""
    whole = sum(np.median(series) for _, series in layers["chosen"].values())
    for key, (kernel, series) in layers["chosen"].items():
        rivals = {name: others[key] for name, others in layers.items() if key in others}
        # A direct layer with the same kernel is the same layer, however its time differs.
        ratios = {
            name: float(np.median(series / times)) if other != kernel or kernel.startswith("winograd") else 1.0
            for name, (other, times) in rivals.items()
        }
        best, chosen_ms = max(ratios, key=ratios.__getitem__), float(np.median(series))
        if ratios[best] > TOLERANCE and chosen_ms * (1 - 1 / ratios[best]) > LEAST_LOSS * whole:
            yield Loss(key[0], kernel, chosen_ms, best, chosen_ms / ratios[best])


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("model", type=Path)
    parser.add_argument("--shape", action="append", metavar="NAME=SIZES", help="for an input with free sizes")
    parser.add_argument("--seconds", type=float, default=5.0)
    parser.add_argument("--json", action="store_true")
    arguments = parser.parse_args()
    shapes = parse_shapes(arguments.shape)
    sessions = dict(distinct_versions(arguments.model, shapes))
    layers = timed_layers(sessions, sample_feed(sessions["chosen"].ports, shapes), arguments.seconds)
    flagged = list(losses(layers))
    if arguments.json:
        print(json.dumps([loss._asdict() for loss in flagged], indent=2))
    else:
        for loss in flagged:
            print(f"{loss.layer}: {loss.chosen} takes {loss.chosen_ms:.3f} ms, and {loss.best} {loss.best_ms:.3f}")
        print(f"{len(flagged)} of {len(layers['chosen'])} layers flagged, among {len(sessions)} versions")
    return int(bool(flagged))


if __name__ == "__main__":
    try:
        sys.exit(main())
    except weebill.Error as error:
        sys.exit(f"error: {error}")
