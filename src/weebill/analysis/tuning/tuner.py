"""Keeps those of the search's winners that leave the results alone and make the whole model faster."""

import hashlib
from dataclasses import replace

import numpy as np

from weebill.analysis.tuning.report import TunedLayer, TunedModel, Tuning, choice_text
from weebill.analysis.tuning.search import Choices, Progress, Search, beats, in_turn, problem_of
from weebill.backends.cpu import writer
from weebill.backends.cpu.choices import Choice, ConvProblem
from weebill.backends.cpu.packing import pack, problems
from weebill.execution.devices import Device, Sample, TrialFile
from weebill.ir.graph import dims
from weebill.program.operations import Convolution
from weebill.program.program import Program

MODEL_MARGIN = 1.005  # by which the tuned model must be faster
MAX_HALVINGS = 3  # of the winners, in search of those that spoil the results or the memory
FUSION_CACHE_BYTES = (256 << 10, 1 << 20)  # to fit the strips of fused layers to
EAGER_BYTE_TIME = 1.0  # so dear a trip beyond that cache that most runs of layers are fused
# Of an output's root mean square, by the size of the floats that a changed layer computes in.
TOLERANCES = {2: 1e-2, 4: 1e-4, 8: 1e-4}


class Tuner:
    """It times the network `name`. Any other of `programs` has the same layers, and gets the same choices."""

    def __init__(
        self, name: str, programs: dict[str, Program], original: TrialFile, device: Device, progress: Progress
    ) -> None:
        program = programs[name]
        self._name, self._program, self._programs, self._original = name, program, programs, original
        self._device, self._progress = device, progress
        self._layers = {problem: op for op in reversed(program.operations) if (problem := problem_of(op))}
        self._expected = device.sample(original, outputs=True)

    def run(self, stored: Choices, threads: int | None, rounds: int) -> TunedModel:
        search = Search(self._program, stored, self._device, rounds, self._progress)
        self._defaults = dict(search.choices)
        search.improve("algorithms", self._packings)
        if not self._program.saves_memory:  # a block size is a further word in the file, and may take more scratch
            search.improve("block sizes", lambda problem, choice: problem.block_sizes(choice))
        by_gain = sorted(search.times, key=lambda problem: search.times[problem][1] - search.times[problem][0])
        winners, file = self._acceptable({}, self._original, [(p, search.choices[p]) for p in by_gain], MAX_HALVINGS)
        fusion, file = self._best_fusion(winners, file, search.repeat, rounds)
        has_changed = file is not self._original
        title, files = "Comparing the whole with the default", [self._original, file]
        old, new = self._whole_times(title, files, search.repeat, 2 * rounds if has_changed else 1)
        inputs = {name: array.shape for name, array in self._device.feed.items()}
        is_alone = len(self._programs) == 1
        ms, default = 1e3 * float(np.median(old)), bytes(self._original) if is_alone else writer.write(self._programs)
        report = Tuning(
            self._device.instruction_set, threads, inputs, ms, ms, len(default), refused=len(by_gain) - len(winners)
        )
        if not has_changed or not beats(new, old, MODEL_MARGIN):
            return TunedModel(default, report)
        report.after_ms, report.fusion = ms * float(np.median(new / old)), fusion
        for problem, choice in winners.items():
            names = choice_text(self._defaults[problem]), choice_text(choice)
            times = (1e3 * seconds for seconds in search.times[problem])
            report.layers.append(TunedLayer(self._layers[problem].origin.source.splitlines(), *names, *times))
        if is_alone:
            return TunedModel(bytes(file), report)
        packed = {name: _packed_alike(program, self._defaults | winners) for name, program in self._programs.items()}
        return TunedModel(writer.write({name: _fusions(each)[fusion] for name, each in packed.items()}), report)

    def _packings(self, problem: ConvProblem, current: Choice) -> list[Choice]:
        if not self._program.saves_memory:
            return problem.candidates()

        def size(choice: Choice) -> int:
            packed = pack(Program(operations=[self._layers[problem]]), {problem: choice}).operations
            return sum(dims.as_int(op.weights.buffer.size) for op in packed if isinstance(op, Convolution))

        return [choice for choice in problem.candidates() if size(choice) <= size(current)]

    def _acceptable(
        self, kept: Choices, file: TrialFile, rest: list[tuple[ConvProblem, Choice]], halvings: int
    ) -> tuple[Choices, TrialFile]:
        """Adds as many of the rest as leave the results and the memory in order. `file` has those that are kept."""
        if not rest:
            return kept, file
        self._progress("Checking the results", 0)
        changes = kept | dict(rest)
        trial = TrialFile(writer.write({self._name: pack(self._program, self._defaults | changes)}))
        self._device.keep_only([self._original, trial])
        sample = self._device.sample(trial, outputs=True)
        grows = sample.arena_bytes > self._expected.arena_bytes or len(bytes(trial)) > len(bytes(self._original))
        if _agree(self._expected, sample, changes) and not (grows and self._program.saves_memory):
            return changes, trial
        for half in (rest[: len(rest) // 2], rest[len(rest) // 2 :]) if halvings and len(rest) > 1 else ():
            kept, file = self._acceptable(kept, file, half, halvings - 1)
        return kept, file

    def _best_fusion(self, winners: Choices, file: TrialFile, repeat: int, rounds: int) -> tuple[str | None, TrialFile]:
        """Fusing by rows moves time between layers, so only the whole can judge it."""
        if self._program.saves_memory:
            return None, file
        self._progress("Packing fusions", 0)
        variants = _fusions(pack(self._program, self._defaults | winners))
        del variants[None]
        files: dict[str | None, TrialFile] = {None: file}
        for name, program in variants.items():
            trial = TrialFile(writer.write({self._name: program}), like=file)
            if all(trial.parts.keys() != other.parts.keys() for other in files.values()):
                files[name] = trial
        if len(files) == 1:
            return None, file
        times = dict(zip(files, self._whole_times("Timing fusions", list(files.values()), repeat, rounds), strict=True))
        best = min(files, key=lambda name: np.median(times[name] / times[None]))
        is_faster = beats(times[best], times[None], MODEL_MARGIN)
        if is_faster and _agree(self._expected, self._device.sample(files[best], outputs=True), winners):
            return best, files[best]
        return None, file

    def _whole_times(self, title: str, files: list[TrialFile], repeat: int, rounds: int) -> np.ndarray:
        """As [file, round], with no step's clock in the way."""
        self._device.keep_only(files)
        times = np.zeros((len(files), rounds))
        for round in range(rounds):
            self._progress(title, round / rounds)
            for index in in_turn(len(files), round):
                times[index, round] = self._device.sample(files[index], repeat, warmup=1).seconds
        return times


def _packed_alike(program: Program, choices: Choices) -> Program:
    """Each program has its own buffers, so a layer is known by the values of its weights."""

    def key(problem: ConvProblem) -> tuple[object, ...]:
        weights = problem.weights.array()
        return *(vars(problem) | {"weights": hashlib.sha256(weights.tobytes()).digest()}).values(), weights.shape

    known = {key(problem): choice for problem, choice in choices.items()}
    return pack(program, {problem: choice for problem in problems(program) if (choice := known.get(key(problem)))})


def _fusions(packed: Program) -> dict[str | None, Program]:
    """By their names in the report. None is the cost model's."""
    variants: dict[str | None, Program] = {None: packed, "none": replace(packed, fused_layers=[])}
    for size in FUSION_CACHE_BYTES:
        costs = replace(packed.costs, own_cache_bytes=size, shared_byte_time=EAGER_BYTE_TIME)
        variants[f"for a cache of {size >> 10} KiB"] = replace(packed, costs=costs)
    return variants


def _agree(expected: Sample, found: Sample, changes: Choices) -> bool:
    """To the last byte, unless a float layer has changed; and integers even then."""
    sizes = [problem.input_type.itemsize for problem in changes if problem.input_type.kind == "f"]

    def agree(a: np.ndarray, b: np.ndarray) -> bool:
        if a.shape != b.shape or a.dtype.kind != "f" or not sizes:
            return a.shape == b.shape and a.tobytes() == b.tobytes()
        finite = np.isfinite(a)
        x, y = a[finite].astype(np.float64), b[finite].astype(np.float64)
        is_close = np.linalg.norm(x - y) <= TOLERANCES[min(*sizes, a.itemsize)] * np.linalg.norm(x)
        return bool(is_close) and np.array_equal(a[~finite], b[~finite], equal_nan=True)

    return all(agree(a, b) for a, b in zip(expected.outputs, found.outputs, strict=True))
