"""Times every engine on one model. They take turns in short rounds, so that a drift in speed hits all alike."""

import math
import statistics
import subprocess
import tempfile
import time
import warnings
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

from weebill.analysis.race.machine import fastest_cores
from weebill.analysis.race.report import ModelResult, Result
from weebill.analysis.structure import read_structure
from weebill.execution.executor import Arrays, Shapes
from weebill.execution.feeds import sample_feed, saved_feed, shapes_of
from weebill.execution.local import LocalExecutor
from weebill.execution.peers import ENGINES, OWN_RUNTIMES
from weebill.execution.racers import Entry, Racer, RacerError, racer
from weebill.formats.frameworks import refuse_unexported
from weebill.program.options import CompileOptions
from weebill.session import compiled_network
from weebill.support.errors import Error

ROUNDS = 7
MIN_COSINE = 0.99  # loose enough for int8 rounding
SETTLING_SECONDS = 0.05  # for the last engine's threads to stop spinning
MAX_SECONDS = 86400
_PRECISIONS = {"float32": "fp32", "float16": "fp16", "int8": "integer", "int16": "integer"}


@dataclass
class RaceOptions:
    """As the flags of the same names say."""

    engines: Sequence[str] = tuple(ENGINES)
    threads: int = 1
    seconds: float = 2.0
    timeout: float = 120.0
    precision: str = "fp32"
    shapes: Shapes = field(default_factory=dict)
    feeds: Path | None = None

    def __post_init__(self) -> None:
        CompileOptions.parse(precision=self.precision)
        for name in set(self.engines) - ENGINES.keys():
            raise Error(f"there is no engine named {name!r}; expected {', '.join(ENGINES)}")
        if not all(0 <= seconds <= MAX_SECONDS for seconds in (self.seconds, self.timeout)):
            raise Error(f"--seconds and --timeout must be from 0 to {MAX_SECONDS}")
        self.engines = [name for name in ENGINES if name in ("weebill", *self.engines)]

    def readers(self, model: Path) -> list[str]:
        """Whether they are installed or not."""
        if model.suffix.lower() not in OWN_RUNTIMES:
            refuse_unexported(model)
            raise Error(f"no other engine reads {model.name}: give a model as {', '.join(OWN_RUNTIMES)}")
        return [name for name in self.engines if model.suffix.lower() in ENGINES[name].formats]


def race(model: Path, options: RaceOptions, show: Callable[[str], None]) -> ModelResult:
    names = [name for name in options.readers(model) if ENGINES[name].is_installed]
    results = {name: Result() for name in names}
    racers: dict[str, Racer] = {}
    outputs: dict[str, list[np.ndarray]] = {}

    @contextmanager
    def retiring_on_failure(name: str) -> Iterator[None]:
        try:
            yield
        except RacerError as error:
            results[name].problem = error.cause
            racers.pop(name, None)
            if error.said:
                warnings.warn(f"{name} on {model.name}: {error.said.strip()}", stacklevel=1)

    with tempfile.TemporaryDirectory(prefix="weebill-") as folder, ExitStack() as stack:
        show(f"Compiling {model.name}")
        compiled = Path(folder, "m.wb")
        feed, precision = _compile(model, options, compiled)
        for name in names:
            show(f"Loading {model.name} in {name}")
            halves = options.precision == "fp16" and ENGINES[name].takes_halves
            result = results[name]
            result.precision = _precision_in(name, precision, halves)
            with retiring_on_failure(name):
                path = compiled if name == "weebill" else _converted(name, model, feed, Path(folder), options.timeout)
                racers[name] = stack.enter_context(racer(options.timeout))
                entry = Entry(name, path, feed, options.threads, halves, fastest_cores(options.threads))
                outputs[name], result.first_ms, result.added_mb = racers[name].load(entry)
        show(f"Timing {model.name}")
        medians: dict[str, list[float]] = {name: [] for name in racers}
        for _ in range(ROUNDS):
            for name in list(racers):
                time.sleep(SETTLING_SECONDS if options.threads > 1 else 0)
                with retiring_on_failure(name):
                    medians[name].append(racers[name].median_ms(options.seconds / ROUNDS))
    own_runtime = OWN_RUNTIMES[model.suffix.lower()]
    reference = next((name for name in (own_runtime, *outputs) if name in outputs), "")
    for name in racers:
        result = results[name]
        result.ms, result.cosine = statistics.median(medians[name]), worst_cosine(outputs[reference], outputs[name])
        if result.cosine < MIN_COSINE:
            result.problem = f"disagrees with {reference} (cosine {math.floor(100 * result.cosine) / 100:.2f})"
    return ModelResult(model.name, [list(x.shape) for x in feed.values()], results)


def _compile(model: Path, options: RaceOptions, path: Path) -> tuple[Arrays, str]:
    """For the feed's sizes. Returns that feed, and the precision of most of the multiply-adds."""
    saved = saved_feed(model, options.feeds)
    keywords = {"shapes": shapes_of(saved) or options.shapes, "precision": options.precision}
    compiled = compiled_network(model, None, keywords)
    executor = LocalExecutor(compiled, options.threads)  # it refuses too many, all of which a peer would start
    feed = executor.ports.checked(saved or sample_feed(executor.ports, options.shapes))
    if any(None in port.shape for port in executor.ports.accepted.values()):
        compiled = compiled_network(model, None, keywords | {"shapes": shapes_of(feed)})
        executor = LocalExecutor(compiled)
    compiled.save(path)
    structure = read_structure(bytes(compiled), None, list(shapes_of(feed).values()))
    work: Counter[str] = Counter()
    for step, traffic in zip(executor.steps(), structure.steps, strict=True):
        work[traffic.arithmetic] += step.multiply_adds
    return feed, _PRECISIONS.get(max(work, key=work.__getitem__, default=""), "fp32")


def _precision_in(engine: str, ours: str, halves: bool) -> str:
    if engine == "weebill" or ours == "integer":
        return ours
    return "fp16 allowed" if halves else "fp32"


def _converted(engine: str, model: Path, feed: Arrays, folder: Path, timeout: float) -> Path:
    convert = ENGINES[engine].convert
    try:
        return convert(model, feed, folder, timeout) if convert else model
    except ModuleNotFoundError as error:
        raise RacerError(f"lacks its converter: {error}") from error
    except subprocess.TimeoutExpired as error:
        raise RacerError(f"did not convert the model in {timeout:g} s") from error
    except (RuntimeError, OSError) as error:
        raise RacerError("cannot convert the model") from error


def worst_cosine(expected: list[np.ndarray], actual: list[np.ndarray]) -> float:
    """Engines order their outputs freely, so each is matched with the closest of its size.

    A NaN or an infinity scores 0, unless both have it.
    """

    def cosine(a: np.ndarray, b: np.ndarray) -> float:
        a, b = a.ravel().astype(np.float64), b.ravel().astype(np.float64)
        both_have = (np.isinf(a) & (a == b)) | (np.isnan(a) & np.isnan(b))
        a, b = a[~both_have], b[~both_have]
        if np.array_equal(a, b):
            return 1.0
        with np.errstate(all="ignore"):
            return float(np.nan_to_num(a @ b / (np.linalg.norm(a) * np.linalg.norm(b) + 1e-300)))

    return min(max((cosine(a, b) for b in actual if b.size == a.size), default=0.0) for a in expected)
