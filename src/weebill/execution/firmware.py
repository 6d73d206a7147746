"""Runs a model as it would be exported for a microcontroller, under QEMU."""

from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from typing import Any

import numpy as np

from weebill.backends.cpu import reader
from weebill.backends.firmware import self_test
from weebill.backends.firmware.export import ExportOptions, Firmware, SelfTest, export
from weebill.backends.firmware.report import layer_rows
from weebill.deploy import footprint
from weebill.execution import emulator
from weebill.execution.executor import Arrays, Executor, ProgressDisplay, no_progress
from weebill.execution.local import LocalExecutor
from weebill.execution.profiles import InstructionCounts, TimingOptions
from weebill.native.model import is_compiled
from weebill.program.options import CompileOptions
from weebill.session import compiled_network
from weebill.support.sound_notes import STREAM_NOTE


class FirmwareExecutor(Executor):
    def __init__(
        self,
        options: ExportOptions,
        model: Any,
        *,
        network: str | None = None,
        progress: ProgressDisplay = no_progress,
        **keywords: Any,
    ) -> None:
        optimize = keywords.get("optimize")
        CompileOptions.parse(options.target, optimize or "speed")
        if is_compiled(model):  # the memory is planned now, so the choice is still open
            keywords.pop("optimize", None)
        # It verifies the file and describes it, and gives a self-test its expected outputs.
        model = compiled_network(model, network, keywords, options.target)
        self._local = LocalExecutor(model, network=network)
        if network is None and (stream := self._local.metadata.get(STREAM_NOTE)):  # a device hears a stream
            self._local = LocalExecutor(model, network=stream)
        self.name, self.ports = f"weebill on {options.target}", self._local.ports
        self._options = replace(options, saves_memory=(optimize or self.ports.metadata.get("optimize")) == "memory")
        self._progress = progress
        self._machine: emulator.Machine | None = None

    def firmware(self, test: SelfTest | None = None) -> Firmware:
        program = reader.read(self._local.contents, self._local.network)
        return export(program, self._options, test, footprint.flash_bytes)

    def self_test(self, feed: Arrays, is_noise: bool) -> SelfTest:
        known = self_test.stored_inputs(feed, is_noise)
        expected = self._local.run({name: np.resize(known[name], feed[name].shape) for name in known})
        return lambda firmware: self_test.function(firmware, list(known.values()), list(expected.values()))

    def run(self, feed: Mapping[str, Any]) -> dict[str, np.ndarray]:
        if self._machine:
            outputs = self._machine.run(self.ports.checked(feed).values())
        else:
            (outputs,) = self._emulate(feed)[1].outputs
        return dict(zip(self.ports.outputs, outputs, strict=True))

    @contextmanager
    def connected(self) -> Iterator[None]:
        with ExitStack() as stack:
            with self._progress() as show:
                show(f"Building for {self._options.target}")
                self._machine = stack.enter_context(emulator.booted(self.firmware()))
            try:
                yield
                self._machine.halt()  # which checks the memory around the arena
            finally:
                self._machine = None

    def reset(self) -> None:
        if self._machine:
            self._machine.reset()

    def profile(self, feed: Mapping[str, Any], options: TimingOptions) -> InstructionCounts:
        """One run tells all, since the counts are exact."""
        firmware, result = self._emulate(feed)
        total, layers = sum(result.instructions), layer_rows(firmware, result.instructions)
        return InstructionCounts(self._options.target, total, firmware.layout.size, result.stack_bytes, layers)

    def _emulate(self, feed: Mapping[str, Any]) -> tuple[Firmware, emulator.EmulationResult]:
        arrays = list(self.ports.checked(feed).values())
        with self._progress() as show:
            show(f"Building for {self._options.target}, and running")
            firmware = self.firmware()
            return firmware, emulator.run(firmware, [arrays])
