"""From a model to its tuned file, which is never slower and gives the same results."""

import os
import warnings
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

from weebill import compiler, targets
from weebill.analysis.tuning.report import TunedModel
from weebill.analysis.tuning.search import Choices, Progress, problem_of
from weebill.analysis.tuning.tuner import Tuner
from weebill.audio.front_ends import front_end_for
from weebill.backends.cpu import reader, writer
from weebill.backends.cpu.choices import Choice, ConvProblem
from weebill.backends.cpu.packing import pack, unpack
from weebill.compiler.reading import source_of_stream
from weebill.execution.devices import Device, TrialFile, connected_device
from weebill.execution.executor import Arrays, ExecutorOptions, Ports
from weebill.execution.feeds import sample_feed
from weebill.execution.local import LocalExecutor
from weebill.native.model import Model, is_compiled, title_of
from weebill.program import tables
from weebill.program.operations import Convolution
from weebill.program.options import CompileOptions
from weebill.program.program import Program
from weebill.session import compiled_network
from weebill.support.errors import Error, flag
from weebill.support.files import remembers_inputs
from weebill.support.sound_notes import NO_STREAM, STREAM_NOTE

ROUNDS = 12
MIN_ROUNDS = 4  # with fewer, nothing can beat chance


@remembers_inputs
def tune(
    model: Any,
    feed: Mapping[str, Any] | None = None,
    *,
    on: str | None = None,
    threads: int | None = None,
    affinity: str | None = None,
    runner: str | os.PathLike[str] | None = None,
    rounds: int = ROUNDS,
    **keywords: Any,
) -> TunedModel:
    """Compiles a model, or takes a compiled one, and gives each layer the choice that is fastest on the device.

    feed               the inputs to time, which also give any free sizes; by default seeded noise
    on                 "ssh://[user@]host[:port]"; by default this machine
    threads, affinity  as the model's `Session` will have them
    runner             with `on`, a wb-run from `weebill build`
    rounds             of each comparison; more find smaller gains
    keywords           those of `compile`
    """
    if not (on is None or isinstance(on, str)) or not (runner is None or isinstance(runner, str | os.PathLike)):
        raise Error(f"on must be 'ssh://[user@]host[:port]' and runner a path, not {on!r} and {runner!r}")
    where = ExecutorOptions(on, runner=None if runner is None else Path(runner), affinity=affinity)

    def feed_for(ports: Ports) -> Arrays:
        return sample_feed(ports, keywords.get("shapes") or {}) if feed is None else ports.checked(feed)

    return tuned(model, keywords, feed_for, where, threads, rounds, lambda text, share: None)


def tuned(
    model: Any,
    keywords: Mapping[str, Any],
    feed_for: Callable[[Ports], Arrays],
    where: ExecutorOptions,
    threads: int | None,
    rounds: int,
    progress: Progress,
) -> TunedModel:
    if not isinstance(rounds, int) or rounds < MIN_ROUNDS:
        raise Error(f"rounds must be a whole number from {MIN_ROUNDS}, not {rounds!r}")
    if isinstance(model, str | os.PathLike) and not os.path.isfile(model):  # before wb-run is built for a board
        raise Error(f"there is no file {model}")
    CompileOptions.parse(**{name: keywords[name] for name in ("target", "optimize", "precision") if name in keywords})
    with connected_device(where, threads, lambda text: progress(text, 0)) as device:
        progress(f"Opening {title_of(model)}", 0)
        name, programs, stored, contents = _opened(model, dict(keywords), device)
        executor = LocalExecutor(Model(contents), threads, affinity=None if where.on else where.affinity)
        device.feed = feed_for(executor.ports)
        del executor
        return Tuner(name, programs, TrialFile(contents), device, progress).run(stored, threads, rounds)


def _opened(model: Any, keywords: dict[str, Any], device: Device) -> tuple[str, dict[str, Program], Choices, bytes]:
    """The network to time, the programs with logical weights, the stored choices, and a file of that network alone."""
    network = keywords.pop("network", None)
    if not is_compiled(model):
        keywords["target"] = _target(keywords.get("target"), keywords.get("precision") == "fp16", device)
        hears = front_end_for(keywords.get("preprocess")) and isinstance(network, str)
        source, streams = source_of_stream(network) if hears else (network, False)
        programs = compiler.programs(model, network=source, **keywords)
        of_streams = [program.metadata.get(STREAM_NOTE) for program in programs.values()]
        _require_one([name for name in programs if name not in of_streams])
        if not (name := of_streams[0] if streams else next(iter(programs))):
            raise Error(NO_STREAM)
        return name, programs, {}, writer.write({name: programs[name]})
    contents = LocalExecutor(compiled_network(model, network, keywords), network=network).contents
    names = reader.networks(contents)
    if len(names) > 1 or any(isinstance(record, tables.Dim) for record in reader.records(contents)):
        cause = "several networks" if len(names) > 1 else "sizes that are known only when it runs"
        raise Error(f"{title_of(model)} has {cause}, so it cannot be rewritten: tune its source, with the same options")
    packed = reader.read_packed(contents)
    program = unpack(packed)
    stored = {
        problem: Choice.of(op)
        for op, logical in zip(packed.operations, program.operations, strict=True)
        if isinstance(op, Convolution) and (problem := problem_of(logical))
    }
    known = {problem: choice for problem, choice in stored.items() if _is_candidate(problem, choice)}
    program.costs = (
        targets.target_for(device.instruction_set) or targets.linux_target(device.architecture.linux)
    ).costs
    return names[0], {names[0]: program}, known, contents


def _is_candidate(problem: ConvProblem, choice: Choice) -> bool:
    """A file of an older release may have a choice that the compiler no longer makes."""
    try:
        pack(Program(), {problem: choice})
    except Error:
        return False
    return True


def _require_one(networks: list[str]) -> None:
    if len(networks) > 1:
        raise Error(f"one network is tuned at a time: pick one of {networks}, as in {flag('--network', networks[0])}")


def _target(given: str | None, uses_halves: bool, device: Device) -> str:
    """By default, the one that suits the device's kernels."""
    found = targets.target_for(device.instruction_set)
    if given in (None, "host", "source"):
        return found.name if found and (found.allows_fp16 or not uses_halves) else device.architecture.linux
    assert given is not None
    target = targets.runtime_target(given)
    if target.architecture != device.architecture:
        advice = "add --on ssh://BOARD for a board that is, or leave out --target"
        raise Error(f"{device.name} is not {target.platform}, so its times say nothing of {given}: {advice}")
    suits = target.instruction_sets or targets.linux_target(target.architecture.linux).instruction_sets
    if device.instruction_set not in suits:
        cause = f"{device.name} runs {device.instruction_set} kernels, and {given} others"
        warnings.warn(f"{cause}: the file is tuned for {device.name}, and may be slow on {given}", stacklevel=1)
    return given
