"""The description of an accelerator, which drives the compiler, the encoder and the simulator."""

import dataclasses
import difflib
import os
import tomllib
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from importlib import resources
from pathlib import Path
from typing import Any

from weebill.backends.npu.isa import Space
from weebill.support.errors import Error
from weebill.support.files import read_text

PRESETS = ("edge", "micro")
MAX_CHARACTERS = 1 << 16


def _between(low: float, high: float) -> Any:
    return field(metadata={"range": (low, high)})


@dataclass(frozen=True)
class MacArray:
    rows: int = _between(1, 4096)
    columns: int = _between(1, 4096)


@dataclass(frozen=True)
class Accumulators:
    kib: int = _between(1, 1 << 14)


@dataclass(frozen=True)
class VectorUnit:
    lanes: int = _between(1, 1 << 14)
    registers: int = _between(4, 256)
    alus: int = _between(1, 16)
    load_ports: int = _between(1, 16)
    latency: int = _between(1, 32)
    wide_multiply_cycles: int = _between(1, 32)


@dataclass(frozen=True)
class Sram:
    kib: int = _between(1, 1 << 17)
    banks: int = _between(1, 4096)
    bank_bytes: int = _between(1, 4096)


@dataclass(frozen=True)
class Dram:
    gb_per_s: float = _between(0.001, 100_000)
    latency: int = _between(0, 100_000)


@dataclass(frozen=True)
class Dma:
    alignment: int = _between(1, 4096)
    burst: int = _between(1, 1 << 16)
    outstanding: int = _between(1, 1 << 16)


@dataclass(frozen=True)
class Cpu:
    macs_per_cycle: float = _between(0.001, 100_000)
    elements_per_cycle: float = _between(0.001, 100_000)
    call_cycles: int = _between(0, 10**8)


@dataclass(frozen=True)
class Energy:
    mac: float = _between(0, 10**6)
    vector_operation: float = _between(0, 10**6)
    accumulator_byte: float = _between(0, 10**6)
    sram_byte: float = _between(0, 10**6)
    dram_byte: float = _between(0, 10**6)


@dataclass(frozen=True)
class Hardware:
    """presets/edge.toml explains each key."""

    array: MacArray
    accumulators: Accumulators
    vector: VectorUnit
    sram: Sram
    dram: Dram
    dma: Dma
    cpu: Cpu
    energy: Energy
    clock_mhz: float = _between(0.1, 100_000)

    @property
    def sram_bytes(self) -> int:
        return self.sram.kib * 1024

    @property
    def accumulator_bytes(self) -> int:
        return self.accumulators.kib * 1024

    @property
    def array_macs(self) -> int:
        return self.array.rows * self.array.columns

    @property
    def dram_bytes_per_cycle(self) -> float:
        return self.dram.gb_per_s * 1000 / self.clock_mhz

    def space_sizes(self, dram_bytes: int) -> dict[Space, int]:
        return {"dram": dram_bytes, "sram": self.sram_bytes, "acc": self.accumulator_bytes}

    def aligned(self, size: Any) -> Any:
        return -(-size // self.dma.alignment) * self.dma.alignment

    def settings(self) -> dict[str, Any]:
        """By dotted key."""
        return _flattened(dataclasses.asdict(self))

    def changed(self, settings: Mapping[str, Any]) -> "Hardware":
        return from_settings(self.settings() | dict(settings))


def load(name: str | os.PathLike[str]) -> Hardware:
    """A preset, or a TOML file."""
    if str(name).lower() in PRESETS:
        return parse(preset_text(str(name).lower()))
    if not os.path.exists(name):
        raise Error(f"the hardware must be {', '.join(PRESETS)} or a TOML file, and there is no file {name}")
    text = read_text(Path(name))
    try:
        return parse(text)
    except Error as error:
        raise Error(f"{name}: {error}") from error


def preset_text(name: str) -> str:
    return (resources.files("weebill.backends.npu") / "presets" / f"{name}.toml").read_text("utf-8")


def parse(text: str) -> Hardware:
    if len(text) > MAX_CHARACTERS:
        raise Error(f"a description has at most {MAX_CHARACTERS} characters")
    try:
        settings = _flattened(tomllib.loads(text))
    except (ValueError, RecursionError) as error:
        raise Error(f"it is not valid TOML: {error}") from error
    if "base" not in settings:
        return from_settings(settings)
    base = settings.pop("base")
    if str(base).lower() not in PRESETS:
        raise Error(f"base must be {' or '.join(PRESETS)}, not {base!r}")
    return load(base).changed(settings)


def to_toml(hardware: Hardware) -> list[str]:
    lines, section = [], ""
    for key, value in sorted(hardware.settings().items(), key=lambda item: "." in item[0]):
        table, _, name = key.rpartition(".")
        if table != section:
            lines.append(f"\n[{table}]")
        lines.append(f"{name} = {value}")
        section = table
    return lines


def check_keys(keys: Iterable[str]) -> None:
    known = _keys(Hardware)
    for key in keys:
        if key not in known:
            near = difflib.get_close_matches(key, known, 3, 0.5) or known
            raise Error(f"there is no key {key}; expected {', '.join(near)}")


def from_settings(settings: Mapping[str, Any]) -> Hardware:
    check_keys(settings)
    hardware: Hardware = _built(Hardware, settings)
    sram, dma = hardware.sram, hardware.dma
    if dma.alignment & (dma.alignment - 1):
        raise Error(f"dma.alignment must be a power of two, not {dma.alignment}")
    if dma.burst % dma.alignment:
        raise Error(f"dma.burst must be a multiple of dma.alignment, {dma.alignment}, not {dma.burst}")
    if sram.banks * sram.bank_bytes > hardware.sram_bytes:
        raise Error(f"sram.kib = {sram.kib} is less than one word in each bank (sram.banks times sram.bank_bytes)")
    if 4 * hardware.array.columns > hardware.accumulator_bytes:
        raise Error(f"accumulators.kib = {hardware.accumulators.kib} cannot hold a sum for each of array.columns")
    return hardware


def _flattened(table: Mapping[str, Any], prefix: str = "") -> dict[str, Any]:
    flat: dict[str, Any] = {}
    for key, value in table.items():
        flat |= _flattened(value, f"{prefix}{key}.") if isinstance(value, dict) else {prefix + key: value}
    return flat


def _keys(kind: Any, prefix: str = "") -> list[str]:
    keys = []
    for entry in dataclasses.fields(kind):
        keys += [prefix + entry.name] if entry.metadata else _keys(entry.type, f"{entry.name}.")
    return keys


def _built(kind: Any, settings: Mapping[str, Any], prefix: str = "") -> Any:
    values = []
    for entry in dataclasses.fields(kind):
        key = prefix + entry.name
        values.append(_number(key, entry, settings) if entry.metadata else _built(entry.type, settings, f"{key}."))
    return kind(*values)


def _number(key: str, entry: dataclasses.Field, settings: Mapping[str, Any]) -> Any:
    if key not in settings:
        raise Error(f'{key} is missing: give it, or start the file with base = "edge" to take the rest from a preset')
    value, (low, high) = settings[key], entry.metadata["range"]
    if type(value) not in (int, entry.type) or not low <= value <= high:
        raise Error(f"{key} must be a {'whole ' * (entry.type is int)}number from {low} to {high}, not {value!r}")
    return value
