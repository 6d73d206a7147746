"""From an optimized graph to firmware in which Vela's command streams do all that they can do exactly."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

from weebill.backends.ethos import operators
from weebill.backends.ethos.partition import Layer, Partition
from weebill.backends.ethos.vela import Goal, RefusalError, Vela
from weebill.backends.firmware import export as firmware_export
from weebill.backends.firmware.export import DoesNotFitError, ExportOptions, Firmware, SelfTest
from weebill.backends.firmware.npu_call import CommandStream, fast_memory_bytes, npu_calls
from weebill.ir import ops
from weebill.ir.graph import Graph
from weebill.ir.ops.builder import Builder
from weebill.ir.ops.dtypes import INT8
from weebill.passes.stages import operator_name
from weebill.program.memory import lower_for_firmware
from weebill.program.options import CompileOptions
from weebill.support.errors import Error
from weebill.support.formatting import names_text
from weebill.targets import microcontroller

_LISTED = 10


class FloatModelError(Error):
    """Quantization would make it fit for the NPU."""


@dataclass
class CpuLayer:
    source: str
    operator: str
    reason: str


@dataclass
class NpuReport:
    system_config: str
    memory_mode: str
    clock_hz: int
    cycles: int  # Vela's estimate, without the CPU's layers
    parts: int
    stream_bytes: int
    npu_weight_bytes: int
    fast_memory_bytes: int
    cpu_layers: list[CpuLayer]
    rounded_otherwise: list[str]  # the source's nodes that have TFLite's rounding in place of ONNX's


class Exporter:
    def __init__(self, graph: Graph, options: ExportOptions, vela: Vela) -> None:
        self._partition, self._options, self._vela = Partition(graph), options, vela

    def firmware(
        self, self_test: SelfTest | None = None, flash_bytes: Callable[[Firmware, int], tuple[int, bool]] | None = None
    ) -> Firmware:
        """The fastest that fits."""
        options, goals = self._options, [Goal(self._options.saves_memory)]
        lowering = CompileOptions(microcontroller(options.target), options.saves_memory)
        while True:
            program = lower_for_firmware(self._compiled(goal := goals.pop(0)), lowering)
            try:
                return firmware_export.export(program, options, self_test, flash_bytes)
            except DoesNotFitError as error:
                excess = error.smallest.layout.size - (options.max_ram or error.smallest.layout.size)
                if excess <= 0 or goal.saves_memory:
                    raise
                room = max(call.stream.scratch_bytes for call in npu_calls(program)) - excess
                # With fast memory of its own, Vela would take the limit for that memory's size.
                can_limit = goal == Goal() and room > 0 and not fast_memory_bytes(program)
                goals.append(Goal(scratch_bytes=room) if can_limit else Goal(saves_memory=True))

    def report(self, firmware: Firmware, rounded_otherwise: list[str]) -> NpuReport:
        streams, vela = [call.stream for call in npu_calls(firmware.program)], self._vela
        return NpuReport(
            vela.system_config,
            vela.memory_mode,
            vela.clock_hz,
            sum(stream.cycles for stream in streams),
            len(streams),
            sum(len(stream.payload) for stream in streams),
            sum(len(stream.weights) for stream in streams),
            fast_memory_bytes(firmware.program),
            self._cpu_layers(),
            rounded_otherwise,
        )

    def _cpu_layers(self) -> list[CpuLayer]:
        """The nodes of one source operator make one row, with the first one's reason."""
        rows: dict[str, tuple[str, dict[str, None]]] = {}
        for node in self._partition.graph.nodes:
            if reason := self._partition.reasons.get(node):
                rows.setdefault(node.name, (reason, {}))[1][operator_name(node)] = None
        return [CpuLayer(source, names_text(list(kinds)), reason) for source, (reason, kinds) in rows.items()]

    def _compiled(self, goal: Goal) -> Graph:
        """Vela has the last word: what it refuses goes to the CPU, and the rest is cut up again."""
        while parts := self._partition.parts():
            streams = [self._stream(part, goal) for part in parts]
            if all(streams):
                return self._partition.joined(parts, list(filter(None, streams)))
        raise self._nothing_for_npu()

    def _stream(self, part: Sequence[Layer], goal: Goal) -> CommandStream | None:
        """None if some of its layers have gone to the CPU."""
        file = operators.write(self._partition.subgraph(part))
        try:
            return file.with_tables(self._vela.compile(file.contents(), goal))
        except RefusalError as error:
            if named := {int(file.sources[name]): why for name, why in error.reasons.items() if name in file.sources}:
                for index, reason in named.items():
                    self._partition.leave_to_cpu(part[index], reason)
                return None
            self._check_configuration(goal)
            # It has failed without naming a layer, so look for that by halves.
            first, second = part[: len(part) // 2], part[len(part) // 2 :]
            if not first or (self._stream(first, goal) and self._stream(second, goal)):
                self._partition.leave_to_cpu(second[0], f"Vela fails on it: {error}")
            return None

    def _check_configuration(self, goal: Goal) -> None:
        """If Vela fails on the simplest of layers too, the model is not at fault."""
        b = Builder()
        y = b.add(ops.MaxPool((1, 1), (1, 1), ((0, 0), (0, 0)), (2, 2)), b.input("x", INT8, (1, 2, 2, 1)))
        try:
            self._vela.compile(operators.write(b.finish({"y": y})).contents(), goal)
        except RefusalError as error:
            raise Error(f"Vela cannot use {self._vela.system_config} with {self._vela.memory_mode}: {error}") from error

    def _nothing_for_npu(self) -> Error:
        target, nodes = microcontroller(self._options.target), self._partition.graph.walk()
        products = [node for node in nodes if isinstance(node.op, ops.Conv | ops.MatMul)]
        in_floats = f"the model's layers compute in floats, and {target.name} has only integers"
        if products and all(node.output.dtype.kind == "f" for node in products):
            return FloatModelError(in_floats)
        if products and not any(node.op.attributes["requantization"] for node in products):
            return Error(f"{in_floats}: give its float source to `weebill quantize --target {target.name}`")
        lines = [f"  {row.source}   {row.operator}: {row.reason}" for row in self._cpu_layers()[:_LISTED]]
        way_out = f"Export it with --target {target.core}, and with none of the NPU's options"
        return Error("\n".join([f"{target.name} can run none of the model's layers", *lines, way_out]))
