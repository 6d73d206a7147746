"""From a compiled model to its C files, within the limits of RAM and flash."""

from __future__ import annotations

import warnings
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property

from weebill.backends.firmware import cmsis_nn, limits, source
from weebill.backends.firmware.c_text import mentions
from weebill.backends.firmware.header import header
from weebill.backends.firmware.layers import elementwise_program
from weebill.backends.firmware.memory.placement import ArenaLayout
from weebill.backends.firmware.npu_call import CACHE_LINE, npu_calls
from weebill.backends.firmware.planning import Planner, WrittenLayers
from weebill.backends.firmware.unit import Constant
from weebill.ir.ops.dtypes import INT64, UINT8
from weebill.program.lowering.groups import separated_groups
from weebill.program.operations import Conv, Convolution, Elementwise, Operation, Resize, Sampling
from weebill.program.program import Program
from weebill.program.views import View
from weebill.support.errors import Error
from weebill.targets import microcontroller

KERNELS = ("weebill", "plain", "cmsis-nn")
STACK_BYTES = 1024  # of a chip's RAM, which the arena leaves for a run's stack
ARENA_SHARE = 0.75  # of a chip's RAM. A slower plan is worth it if it leaves the rest to the user's program


@dataclass
class ExportOptions:
    target: str
    name: str = "net"
    kernels: str = "weebill"
    max_ram: int | None = None
    max_flash: int | None = None
    saves_memory: bool = False

    def __post_init__(self) -> None:
        self.target = microcontroller(self.target).name
        limits.check_name(self.name)
        if self.kernels not in KERNELS:
            raise Error(f"--kernels must be one of {', '.join(KERNELS)}, not {self.kernels!r}")
        if self.max_flash is not None and self.kernels == "cmsis-nn":
            raise Error("--max-flash cannot count CMSIS-NN's own code: leave out one of the two options")

    @property
    def ram_limit(self) -> int | None:
        """Of the arena. An option overrules the chip's figure, since a board may have more memory."""
        chip = microcontroller(self.target).chip
        return chip.ram - STACK_BYTES if chip and self.max_ram is None else self.max_ram

    @property
    def flash_limit(self) -> int | None:
        chip = microcontroller(self.target).chip
        return chip.flash if chip and self.max_flash is None else self.max_flash


class DoesNotFitError(Error):
    def __init__(self, message: str, smallest: Firmware) -> None:
        super().__init__(message)
        self.smallest = smallest


SelfTest = Callable[["Firmware"], str]


class Firmware:
    """One plan, as C."""

    def __init__(
        self, planner: Planner, layout: ArenaLayout, options: ExportOptions, self_test: SelfTest | None = None
    ) -> None:
        self.planner, self.layout, self.name, self.program = planner, layout, options.name, planner.program
        self.target = microcontroller(options.target)
        self._versions = [planner.write(layout, kernels) for kernels in planner.families]
        self.layers = {index: layer for index, (layer, _) in self.written.layers.items()}
        self._self_test = self_test

    @cached_property
    def files(self) -> dict[str, str]:
        planner, target, extra = self.planner, self.target.name, self._self_test(self) if self._self_test else ""
        sizes = self.layout.size, self.alignment
        return {
            f"{self.name}.c": source.source(planner, self.layout, self._versions, self.name, target, extra),
            f"{self.name}.h": header(self.program, self.name, target, *sizes, planner.kernels, bool(extra)),
        }

    @property
    def alignment(self) -> int:
        """The least that the arena needs, since a compiler gives a plain array no more than a word's."""
        if npu_calls(self.program):
            return CACHE_LINE
        ports = (*self.program.inputs, *self.program.outputs)
        texts = (text for version in self._versions for _, text in version.layers.values())
        has_int64 = any(port.view.dtype == INT64 for port in ports) or any(mentions(text, "s64") for text in texts)
        return 8 if has_int64 else 4

    @property
    def constants(self) -> list[Constant]:
        return source.used_constants(self.written)

    @property
    def written(self) -> WrittenLayers:
        """The version of the layers that the target compiles."""
        return self._versions[0]

    @cached_property
    def weight_bytes(self) -> int:
        return sum(constant.data.nbytes for constant in self.constants)

    @property
    def float_layers(self) -> list[int]:
        return [index for index, layer in self.layers.items() if _uses_floats(layer.operation)]

    @property
    def rounds_otherwise(self) -> bool:
        return any(map(cmsis_nn.rounds_otherwise, self.layers.values()))


def export(
    program: Program,
    options: ExportOptions,
    self_test: SelfTest | None = None,
    flash_bytes: Callable[[Firmware, int], tuple[int, bool]] | None = None,
) -> Firmware:
    """The fastest that fits. Plain C is the last resort: it has less code, and less scratch.

    `flash_bytes(candidate, limit)` gives its size, and whether that is an estimate. Only a limit of flash needs it.
    """
    limits.check_program(program, options.target)
    program = replace(program, operations=list(map(_with_separate_groups, program.operations)))
    own = microcontroller(options.target).kernels
    families = dict.fromkeys([own, "plain"] if options.kernels == "weebill" else [options.kernels])
    max_ram, max_flash = options.ram_limit, options.flash_limit
    too_large, least_ram = [], []
    for planner in (Planner(program, kernels) for kernels in families):
        layout = _layout(planner, options)
        if max_ram is not None and layout.size > max_ram:
            least_ram.append((planner, layout))
            continue
        firmware = Firmware(planner, layout, options, self_test)
        _check_use_of_library(firmware)
        if max_flash is None:
            return firmware
        assert flash_bytes
        flash, is_estimate = flash_bytes(firmware, max_flash)
        if flash <= max_flash:
            return firmware
        too_large.append((flash, is_estimate, firmware))
    if too_large:
        flash, is_estimate, least = min(too_large, key=lambda found: found[0])
        limit = f"{options.target} has" if options.max_flash is None else "--max-flash allows"
        raise DoesNotFitError(
            f"the model needs {'an estimated ' * is_estimate}{flash} bytes of flash, "
            f"{least.weight_bytes} of them for weights, and {limit} {max_flash}",
            least,
        )
    planner, layout = min(least_ram, key=lambda pair: pair[1].size)
    peak = planner.stages[layout.peak_stage].operation
    limit = f"{options.target} has RAM for" if options.max_ram is None else "--max-ram allows"
    raise DoesNotFitError(
        f"the model needs an arena of {layout.size} bytes, and {limit} {max_ram}. "
        f"The peak is at {peak.origin.source.partition(chr(10))[0]!r} ({source.title(peak)})",
        Firmware(planner, layout, options, self_test),
    )


def _with_separate_groups(op: Operation) -> Operation:
    """A file for Linux has merged the small ones, whose weights of 0 would take flash and time."""
    if not isinstance(op, Conv) or not op.has_logical_weights or op.input.dtype.kind == "f":
        return op
    weights, groups = separated_groups(op.weights.array(), op.groups)
    return op if groups == op.groups else replace(op, weights=View.of(weights), groups=groups)


def _layout(planner: Planner, options: ExportOptions) -> ArenaLayout:
    """If none fits, the smallest."""
    if npu_calls(planner.program):  # the CPU's layers are a small part of the time, and should not set the peak
        return planner.smallest(slack=1)
    chip, wanted = microcontroller(options.target).chip, options.ram_limit
    if chip and options.max_ram is None:
        wanted = min(chip.ram - STACK_BYTES, int(chip.ram * ARENA_SHARE))
    smallest = planner.smallest() if options.saves_memory else None
    if smallest and (wanted is None or smallest.size <= wanted):
        return smallest
    return planner.fastest(wanted) or planner.smallest(slack=1)


def _check_use_of_library(firmware: Firmware) -> None:
    ops = [op for op in firmware.program.operations if isinstance(op, Convolution)]
    if firmware.planner.kernels != "cmsis-nn" or not ops or firmware.target.npu:
        return
    if not any(map(cmsis_nn.has_types_for, ops)):
        raise Error(
            "CMSIS-NN's s8 and s16 functions can run none of this model's layers, which need int8 weights and int8 or "
            f"int16 tensors: give the float model to `weebill quantize`, with --target {firmware.target.name}"
        )
    if unsigned := sum(UINT8 in (op.input.dtype, op.output.dtype) for op in ops):
        warnings.warn(
            f"CMSIS-NN cannot take uint8, so {unsigned} of the {len(ops)} convolutions are plain C. A .wb file for x86 "
            f"has uint8 in place of int8: export its source, or compile it with --target {firmware.target.name}",
            stacklevel=1,
        )


def _uses_floats(op: Operation) -> bool:
    if isinstance(op, Elementwise) and elementwise_program.whole_offset(op.program, op.output.dtype) is not None:
        return False
    program = None
    if isinstance(op, Elementwise | Convolution):
        program = op.program if isinstance(op, Elementwise) else op.epilogue.program
    interpolates = isinstance(op, Resize) and op.sampling == Sampling.LINEAR
    has_floats = any(view.dtype.kind == "f" for view, _ in op.tensors())
    return has_floats or interpolates or bool(program and program.code and not program.integer)
