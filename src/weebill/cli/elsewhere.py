"""`--on`: a session that runs under QEMU or on a board."""

from __future__ import annotations

import shlex
import sys
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import numpy as np
from typer import Option

from weebill.analysis.benchmark import Benchmark, Protocol, add_advice, add_layers
from weebill.analysis.probe import CpuStep, Probe, Step, StepOutput
from weebill.analysis.timing import MIN_RUNS, Timing
from weebill.cli import microcontroller, models, options, output
from weebill.native import gpus
from weebill.native.model import Model
from weebill.support.errors import Error
from weebill.support.files import note_inputs

if TYPE_CHECKING:
    from weebill.analysis.comparison import Side
    from weebill.backends.firmware.export import ExportOptions
    from weebill.deploy.device import RemoteResult, RemoteTarget

On = Annotated[str | None, Option(metavar="qemu|ssh://USER@HOST", help="Run under QEMU, or on a board.")]
Target = Annotated[str | None, Option(metavar="NAME", help="With --on: as for `build` or `export`. QEMU's is aarch64.")]
Cpu = Annotated[str | None, Option(metavar="NAME", help="With --on qemu: the processor, such as cortex-a53.")]
Gdb = Annotated[Path | None, Option(metavar="SOCKET", help="With --on qemu: wait for a debugger at this path.")]
Runner = Annotated[Path | None, Option(metavar="FILE", help="With --on: a wb-run from `build`, such as by --cc.")]
Affinity = Annotated[str | None, Option(metavar="LIST", help="The processors to run on, as in 4-7, or all.")]


@dataclass
class Place:
    on: On = None
    target: Target = None
    cpu: Cpu = None
    gdb: Gdb = None
    runner: Runner = None
    affinity: Affinity = None
    backend: options.Backend = "cpu"

    def __post_init__(self) -> None:
        note_inputs(self.runner)
        if self.on != "qemu" and (self.cpu or self.gdb):
            raise Error("--cpu and --gdb need --on qemu")
        if self.on == "qemu" and self.backend != "cpu":
            raise Error("QEMU has no GPU, so --backend cannot go with --on qemu")
        if self.on is None and (self.target or self.runner):
            raise Error("--target and --runner need --on")

    def open_session(self, path: Path, keywords: dict[str, Any], threads: int | None, network: str | None) -> Probe:
        if self.on is None:
            return models.open_session(path, keywords, threads, network, affinity=self.affinity, backend=self.backend)
        if chosen := self._firmware_options():
            return microcontroller.Exported.open(path, keywords, network, chosen)
        models.is_compiled(path, keywords)
        device = self.device()
        return RemoteSession(self, device, models.one_network(path, keywords, device.target, network), threads, network)

    def side(self, keywords: dict[str, Any]) -> Side | None:
        """For `compare`. None stands for this machine's processor."""
        from weebill.analysis.comparison import sides

        if self.on is None:
            open_session = partial(Probe, backend=self.backend)
            side = sides.of_sessions(f"weebill on {self.backend}", open_session, sides.tuning_of(keywords))
            return None if self.backend == "cpu" else side
        if chosen := self._firmware_options():
            return microcontroller.side(chosen, sides.tuning_of(keywords))
        device = self.device()
        tuning = sides.tuning_of(keywords) | {"target": device.target}
        return sides.of_sessions(f"weebill on {self.on}", lambda model: RemoteSession(self, device, model), tuning)

    def _firmware_options(self) -> ExportOptions | None:
        if not self.target or not microcontroller.is_target(self.target):
            return None
        from weebill.backends.firmware.export import ExportOptions

        if self.on != "qemu" or self.cpu or self.gdb or self.runner or self.affinity:
            raise Error(f"{self.target} runs only under QEMU, and takes no --cpu, --gdb, --runner or --affinity")
        return ExportOptions(self.target)

    def device(self) -> RemoteTarget:
        from weebill import targets
        from weebill.deploy import qemu, ssh

        built_for = targets.architecture_of_binary(self.runner) if self.runner else None
        target = self.target or (built_for.name if built_for else None)
        if target and (wanted := targets.linux_target(target).architecture) != (built_for or wanted):
            raise Error(f"{self.runner} is for the wrong processor: it is built for {built_for}, not for {target}")
        if self.on == "qemu":
            return qemu.Qemu(target or "aarch64-linux", self.cpu, self.gdb)
        if self.on and self.on.lower().startswith("ssh://"):
            return ssh.Board(self.on, target)
        raise Error(f"--on must be qemu or ssh://[user@]host[:port], not {self.on!r}")


class RemoteSession(Probe):
    """The session on this machine only describes the model and checks the inputs."""

    def __init__(
        self,
        place: Place,
        device: RemoteTarget,
        model: Model | Path,
        threads: int | None = None,
        network: str | None = None,
    ) -> None:
        super().__init__(model, 1, network=network)
        self._place, self._device = place, device
        given = {"--threads": threads, "--network": network, "--affinity": place.affinity}
        given["--backend"] = None if place.backend == "cpu" else place.backend
        self._options = [word for name, value in given.items() if value is not None for word in (name, str(value))]

    def run(self, feed: Mapping[str, Any], outputs: Sequence[str] | None = None) -> dict[str, np.ndarray]:
        return dict(zip(self.outputs, self._execute(feed).outputs, strict=True))

    def written(self, feed: Mapping[str, Any]) -> list[StepOutput]:
        """wb-run brings back only the outputs."""
        return []

    def bench(self, title: str, feed: Mapping[str, Any], protocol: Protocol) -> Benchmark:
        feed, repeat = self.checked(feed), protocol.repeat
        options = ["--repeat", str(repeat or MIN_RUNS), "--seconds", f"{0 if repeat else protocol.seconds:f}"]
        found = self._execute(feed, *options, "--warmup", str(protocol.warmup), *["--layers"] * protocol.layers).report
        timing = Timing(*(found[name] for name in Timing.__dataclass_fields__))
        report = protocol.report(title, feed, timing, found["instruction_set"], found["arena_bytes"])
        report.device, report.on_cpu = found.get("device"), [CpuStep(**row) for row in found.get("on_cpu", [])]
        steps = [
            Step(row["operation"], row["kernel"], row["source"].splitlines(), row["multiply_adds"], row["ms"] / 1e3)
            for row in found["layers"]
        ]
        add_advice(report, self)
        if protocol.layers:
            add_layers(report, self, steps)
        return report

    def _execute(self, feed: Mapping[str, Any], *options: str) -> RemoteResult:
        from weebill.deploy import device
        from weebill.deploy.cross import CrossBuilder

        arrays, gdb = self._checked(feed), self._place.gdb
        with output.progress() as show:
            vulkan = self._place.backend != "cpu"
            runner = (
                self._place.runner
                or CrossBuilder(self._device.target, debug=bool(gdb), vulkan=vulkan, progress=show).runner()
            )
        if gdb:
            command = ["gdb-multiarch", "-ex", f"target remote {gdb.absolute()}", str(runner.absolute())]
            print(f"Waiting for a debugger: {shlex.join(command)}", file=sys.stderr, flush=True)
        result = device.run(self._device, runner, self.contents, arrays, [*self._options, *options])
        if reasons := {row["step"]: row["reason"] for row in result.report.get("on_cpu", [])}:
            self._resize([array.shape for array in arrays])
            gpus.warn_if_idle([step.multiply_adds for step in self.steps()], reasons)
        return result
