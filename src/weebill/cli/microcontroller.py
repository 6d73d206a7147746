"""The Cortex-M targets of the commands: a model as it would be exported, which runs under QEMU."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import numpy as np
from typer import Option

from weebill.analysis.probe import Probe, StepOutput
from weebill.analysis.samples import sample_feed
from weebill.cli import models, output
from weebill.cli.feed import load_feed
from weebill.cli.images import ImageOptions
from weebill.native.model import Model
from weebill.support.errors import Error
from weebill.targets import MICROCONTROLLERS

if TYPE_CHECKING:
    from weebill.analysis.comparison import Side
    from weebill.backends.firmware.emulator import EmulationResult
    from weebill.backends.firmware.export import ExportOptions, Firmware, SelfTest
    from weebill.ir.graph import Graph

Kernels = Annotated[
    str | None, Option(metavar="weebill|plain|cmsis-nn", help="For Cortex-M: generated ones, plain C, or CMSIS-NN.")
]


def is_target(target: str | None) -> bool:
    return target in MICROCONTROLLERS


class Exported(Probe):
    """The session on this machine describes the model, and checks the inputs."""

    def __init__(
        self, model: Model, options: ExportOptions, network: str | None = None, optimize: str | None = None
    ) -> None:
        from weebill.backends.cpu import reader

        super().__init__(model, 1, network=network)
        self.program = reader.read(bytes(model), network)
        self.options = replace(options, saves_memory=(optimize or self.metadata.get("optimize")) == "memory")

    @staticmethod
    def open(path: Path, keywords: dict[str, Any], network: str | None, options: ExportOptions) -> Exported:
        from weebill.program.options import CompileOptions

        optimize = keywords.get("optimize")
        CompileOptions.parse(options.target, optimize or "speed")
        if path.suffix.lower() == ".wb":  # the plan is made now, so it can still be chosen
            keywords = {name: value for name, value in keywords.items() if name != "optimize"}
        return Exported(models.one_network(path, keywords, options.target, network), options, network, optimize)

    def firmware(self) -> Firmware:
        from weebill.backends.firmware.export import export

        return export(self.program, self.options)

    def run(self, feed: Mapping[str, Any], outputs: Sequence[str] | None = None) -> dict[str, np.ndarray]:
        return dict(zip(self.outputs, self._emulate(feed)[1].outputs[0], strict=True))

    def written(self, feed: Mapping[str, Any]) -> list[StepOutput]:
        """Only the outputs come back."""
        return []

    def self_test(self, files: list[str] | None, image: ImageOptions) -> SelfTest:
        from weebill.backends.firmware import self_test

        feed = load_feed(self, files, {}, image).arrays if files else sample_feed(self, {})
        known = self_test.stored_inputs(self.checked(feed), not files)
        expected = super().run({name: np.resize(known[name], np.shape(feed[name])) for name in known})
        return lambda firmware: self_test.function(firmware, list(known.values()), list(expected.values()))

    def print_instructions(self, title: str, feed: Mapping[str, Any], by_layer: bool, as_json: bool) -> None:
        from weebill.backends.firmware.report import layer_rows

        firmware, result = self._emulate(feed)
        rows, total = layer_rows(firmware, result.instructions), sum(result.instructions)
        found = {"instructions": total, "arena_bytes": firmware.layout.size, "stack_bytes": result.stack_bytes}
        if as_json:
            output.as_json({"target": self.options.target, **found, "layers": rows})
            return
        if by_layer:
            counts = [(row, row.instructions or 0) for row in rows]
            cells = [
                (
                    row.index,
                    row.operation,
                    row.kernel,
                    f"{n:,}",
                    f"{n / max(total, 1):.1%}",
                    output.names_text(row.sources, 1),
                )
                for row, n in counts
            ]
            output.table([">#", "operation", "kernel", ">instructions", ">share", "source nodes"], cells)
            output.line()
        output.line(f"{title}, on an emulated {self.options.target}", "bold")
        output.facts(
            ("instructions", f"{total:,}, which are not a chip's cycles"),
            ("RAM", f"{firmware.layout.size:,} bytes of arena, and {result.stack_bytes:,} of stack"),
        )

    def _emulate(self, feed: Mapping[str, Any]) -> tuple[Firmware, EmulationResult]:
        from weebill.backends.firmware import emulator

        arrays = list(self.checked(feed).values())
        with output.working(f"Building for {self.options.target}, and running"):
            firmware = self.firmware()
            return firmware, emulator.run(firmware, [arrays])


def side(options: ExportOptions, tuning: Mapping[str, Any]) -> Side:
    """For `compare`. The inputs at hand fix any free sizes."""
    from weebill import compiler
    from weebill.analysis.comparison import Side

    def run(graph: Graph, feed: Mapping[str, np.ndarray]) -> dict[str, np.ndarray]:
        shapes = {name: array.shape for name, array in feed.items()}
        return Exported(compiler.compile(graph, target=options.target, shapes=shapes, **tuning), options).run(feed)

    return Side(f"weebill on {options.target}", run, open=lambda model: Exported(model, options))


def print_layout(path: Path, keywords: dict[str, Any], network: str | None, kernels: str | None, as_json: bool) -> None:
    """Of the constants that `export` would write."""
    from weebill.backends.firmware.export import ExportOptions
    from weebill.backends.firmware.report import constant_rows

    rest = dict(keywords)
    if not is_target(target := rest.pop("target", "cortex-m4")):
        raise Error(f"--layout shows the weights of an export, so --target must be a Cortex-M, not {target!r}")
    with output.working(f"Exporting {path.name}"):
        rows = constant_rows(
            Exported.open(path, rest, network, ExportOptions(target, kernels=kernels or "weebill")).firmware()
        )
    if as_json:
        output.as_json({"target": target, "constants": rows})
        return
    output.line(f"{path.name}, as exported for {target}", "bold")
    cells = [
        (
            row.name,
            row.dtype,
            f"{row.bytes:,}",
            row.alignment,
            " ".join(f"{n:.10g}" for n in row.first_values),
            row.order,
        )
        for row in rows
    ]
    output.table(["constant", "type", ">bytes", ">alignment", "first values", "order"], cells)
