"""What an export costs, and how its constants lie."""

import re
from dataclasses import dataclass
from typing import NamedTuple

from weebill.backends.firmware import library
from weebill.backends.firmware.export import Firmware
from weebill.backends.firmware.source import title

FIRST_VALUES = 8
_WORD = re.compile(r"\w+")
_LAYER_WORD_BYTES, _HELPER_WORD_BYTES, _INSTRUCTION_BYTES = 4, 2, 4
_LIBRARY_BYTES, _FLOAT_LIBRARY_BYTES = 2 << 10, 8 << 10


class Footprint(NamedTuple):
    flash: int
    static_ram: int
    stack: int


@dataclass
class LayerRow:
    index: int
    operation: str
    kernel: str
    rolls: bool
    sources: list[str]
    instructions: int | None = None


@dataclass
class FirmwareReport:
    """Flash, stack and static RAM are None where no compiler has measured them, and then the flash is estimated."""

    target: str
    arena_bytes: int
    weight_bytes: int
    flash_bytes: int | None
    stack_bytes: int | None
    static_ram_bytes: int | None
    peak: LayerRow | None
    layers: list[LayerRow]
    float_sources: list[str]
    estimated_flash_bytes: int | None
    core: str
    chip_ram_bytes: int | None
    chip_flash_bytes: int | None


@dataclass
class ConstantRow:
    name: str
    dtype: str
    bytes: int
    alignment: int
    order: str
    first_values: list[float]


def layer_rows(firmware: Firmware, instructions: list[int] | None = None) -> list[LayerRow]:
    return [
        LayerRow(
            index,
            title(firmware.program.operations[index]),
            layer.kernel_name,
            layer.rolls,
            layer.operation.origin.source.splitlines(),
            instructions[index] if instructions else None,
        )
        for index, layer in firmware.layers.items()
    ]


def report(firmware: Firmware, footprint: Footprint | None) -> FirmwareReport:
    rows, floats = layer_rows(firmware), firmware.float_layers
    flash, static_ram, stack = footprint or (None, None, None)
    chip = firmware.target.chip
    return FirmwareReport(
        firmware.target.name,
        firmware.layout.size,
        firmware.weight_bytes,
        flash,
        stack,
        static_ram,
        next((row for row in rows if row.index >= firmware.layout.peak_stage), None),
        rows,
        list(dict.fromkeys(source for row in rows if row.index in floats for source in row.sources)),
        None if footprint else estimated_flash(firmware),
        firmware.target.core,
        chip.ram if chip else None,
        chip.flash if chip else None,
    )


def estimated_flash(firmware: Firmware) -> int:
    """The weights are exact. The rates for code come from builds for Cortex-M and RV32, and err on the high side."""
    unit, layers = firmware.written.unit, "\n".join(text for _, text in firmware.written.layers.values())
    helpers = re.sub(r"(?s)/\*.*?\*/", "", "\n".join(library.needed_by(layers, unit.kernels)))
    code = _LAYER_WORD_BYTES * len(_WORD.findall(layers)) + _HELPER_WORD_BYTES * len(_WORD.findall(helpers))
    code += _INSTRUCTION_BYTES * sum(map(len, unit.assembly))
    return firmware.weight_bytes + code + (_FLOAT_LIBRARY_BYTES if firmware.float_layers else _LIBRARY_BYTES)


def constant_rows(firmware: Firmware) -> list[ConstantRow]:
    return [
        ConstantRow(c.name, c.data.dtype.name, c.data.nbytes, c.alignment, c.order, c.data.flat[:FIRST_VALUES].tolist())
        for c in firmware.constants
    ]
