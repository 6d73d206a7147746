"""Flag each convolution whose chosen kernel is over 10% slower than weebill's best for it.

    python benchmarks/choices.py model.onnx --shape x=1,3,640,640

The model is packed once as usual, and once with each candidate on every layer that can take it.
The versions run in turn, on one thread, so each layer is timed with the caches as its model leaves them.
It exits 1 if a layer is flagged.
"""

import argparse
import json
import sys
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

import weebill
from weebill import compiler
from weebill.backends.cpu import writer
from weebill.backends.cpu.choices import Choice
from weebill.backends.cpu.packing import pack, problems
from weebill.cli.options import parse_shapes
from weebill.execution.feeds import sample_feed
from weebill.execution.local import LocalExecutor
from weebill.formats import DEFAULT_NETWORK
from weebill.formats.importer import ReadOptions
from weebill.program.operations import Convolution
from weebill.program.options import CompileOptions
from weebill.program.program import Program

TOLERANCE = 1.1
LEAST_LOSS = 0.001  # of the whole model's time; less is within the timer's noise
MIN_ROUNDS = 9


class Loss(NamedTuple):
    layer: str
    chosen: str
    chosen_ms: float
    best: str
    best_ms: float


class Version(NamedTuple):
    session: LocalExecutor
    choices: list[Choice]  # of each convolution


def version_of(packed: Program) -> Version:
    session = LocalExecutor(weebill.Model(writer.write({DEFAULT_NETWORK: packed})), 1)
    return Version(session, [Choice.of(op) for op in packed.operations if isinstance(op, Convolution)])


def distinct_versions(program: Program) -> list[Version]:
    """The compiler's own comes first."""
    candidates = {problem: problem.candidates() for problem in problems(program)}
    versions = [version_of(pack(program))]
    for choice in dict.fromkeys(choice for own in candidates.values() for choice in own):
        version = version_of(pack(program, {problem: choice for problem, own in candidates.items() if choice in own}))
        if all(version.choices != other.choices for other in versions):
            versions.append(version)
    return versions


def convolution_steps(version: Version) -> list[Any]:
    return [step for step in version.session.steps() if step.operation in ("conv", "winograd", "depthwise")]


def timed_layers(versions: list[Version], feed: Any, seconds: float) -> np.ndarray:
    """Milliseconds, as [convolution, version, round]."""
    rounds: list[list[list[float]]] = []
    end = time.perf_counter() + seconds
    while time.perf_counter() < end or len(rounds) < MIN_ROUNDS:
        rounds.append([])
        for version in versions:
            with version.session.profiling(feed) as run:
                run()
                steps = convolution_steps(version)
            rounds[-1].append([1e3 * step.seconds for step in steps])
    return np.transpose(rounds)


def name_of(choice: Choice) -> str:
    algorithm = f"F({choice.tile},3)" if choice.tile else "joined rows" if choice.joins_rows else "direct"
    return f"{algorithm} in {choice.layout.name}"


def losses(versions: list[Version], times: np.ndarray) -> Iterator[Loss]:
    """Ratios are taken round by round, so that a drift in the machine's speed cancels."""
    chosen_ms = np.median(times[:, 0], axis=1)
    for layer, step in enumerate(convolution_steps(versions[0])):
        chosen, own_ms = versions[0].choices[layer], float(chosen_ms[layer])
        ratios = {
            version.choices[layer]: float(np.median(times[layer, 0] / series))
            for version, series in zip(versions, times[layer], strict=True)
        }
        ratios[chosen] = 1.0  # it is the same layer in each version, however its time differs
        best = max(ratios, key=ratios.__getitem__)
        if ratios[best] > TOLERANCE and own_ms * (1 - 1 / ratios[best]) > LEAST_LOSS * chosen_ms.sum():
            yield Loss(step.sources[0], name_of(chosen), own_ms, name_of(best), own_ms / ratios[best])


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("model", type=Path)
    parser.add_argument("--shape", action="append", metavar="NAME=SIZES", help="for an input with free sizes")
    parser.add_argument("--seconds", type=float, default=5.0)
    parser.add_argument("--json", action="store_true")
    arguments = parser.parse_args()
    shapes = parse_shapes(arguments.shape)
    graph = compiler.read(arguments.model, ReadOptions(shapes=shapes or {}))
    versions = distinct_versions(compiler.build(graph, CompileOptions.parse()))
    times = timed_layers(versions, sample_feed(versions[0].session.ports, shapes), arguments.seconds)
    flagged = list(losses(versions, times))
    if arguments.json:
        print(json.dumps([loss._asdict() for loss in flagged], indent=2))
    else:
        for loss in flagged:
            print(f"{loss.layer}: {loss.chosen} takes {loss.chosen_ms:.3f} ms, and {loss.best} {loss.best_ms:.3f}")
        print(f"{len(flagged)} of {len(times)} layers flagged, among {len(versions)} versions")
    return int(bool(flagged))


if __name__ == "__main__":
    try:
        sys.exit(main())
    except weebill.Error as error:
        sys.exit(f"error: {error}")
