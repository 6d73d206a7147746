"""What would make a model fit a chip. Each way that is offered has been tried."""

import inspect
import math
import sys
import warnings
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, NamedTuple

import weebill
from weebill.backends.firmware.export import STACK_BYTES, DoesNotFitError, ExportOptions, Firmware, SelfTest
from weebill.backends.firmware.report import estimated_flash
from weebill.deploy import footprint
from weebill.execution.feeds import sample_feed
from weebill.execution.firmware import FirmwareExecutor
from weebill.native.model import is_compiled
from weebill.program.operations import Convolution
from weebill.support.errors import Error
from weebill.targets import CHIPS, Chip

_ROOMY = 0.9  # a chip that the model fills further has too little left for a program
_SERIES_LETTERS = len("stm32f4")


@dataclass
class Remedy:
    """With no flags and no quantization, it only says what does not help."""

    text: str
    flags: dict[str, str] = field(default_factory=dict)  # of `export`, by their keywords
    quantizes: bool = False


class _Trial(NamedTuple):
    firmware: Firmware  # the smallest, if none fits
    fits: bool

    @property
    def needs(self) -> str:
        flash, is_estimate = footprint.flash_bytes(self.firmware, sys.maxsize if self.fits else 0)
        return f"an arena of {self.firmware.layout.size:,} bytes and {'about ' * is_estimate}{flash:,} bytes of flash"


@dataclass
class Subject:
    """A model, as `export` has been asked for it."""

    options: ExportOptions
    model: Any
    network: str | None
    keywords: Mapping[str, Any]
    self_test: SelfTest | None = None

    def executor(self) -> FirmwareExecutor:
        return FirmwareExecutor(self.options, self.model, network=self.network, **self.keywords)

    def tried(self, **options: Any) -> _Trial:
        try:
            return _Trial(
                replace(self, options=replace(self.options, **options)).executor().firmware(self.self_test), True
            )
        except DoesNotFitError as error:
            return _Trial(error.smallest, False)


def remedies(subject: Subject, smallest: Firmware) -> Iterator[Remedy]:
    """`smallest` is the plan that came nearest."""
    chip, options = smallest.target.chip, subject.options
    assert chip and options.ram_limit is not None and options.flash_limit is not None
    lacks_ram = smallest.layout.size > options.ram_limit
    # Rows roll by themselves, but the option also changes how a source is lowered.
    if lacks_ram and not is_compiled(subject.model) and subject.keywords.get("optimize") != "memory":
        trial = replace(subject, keywords={**subject.keywords, "optimize": "memory"}).tried()
        if trial.fits:
            yield Remedy(f"Optimized for memory, it fits, with {trial.needs}", {"optimize": "memory"})
        else:
            yield Remedy(f"--optimize memory is not enough: it needs {trial.needs}")
    elsewhere = _on_another_chip(subject, smallest, chip)
    if _has_float_layers(smallest):
        yield from _in_int8(subject, chip, looks_elsewhere=not elsewhere)
    yield elsewhere or Remedy("As it is, it fits no chip that weebill knows")
    if chip.has_external_flash and not lacks_ram and options.max_flash is None:
        size = f"{1 << math.ceil(math.log2(estimated_flash(smallest) / 2**20))}M"
        if size in ("4M", "8M", "16M") and int(size[:-1]) << 20 > chip.flash:
            yield Remedy(f"The chip's flash is external. If your board has {size} of it", {"max_flash": size})


def _has_float_layers(firmware: Firmware) -> bool:
    return any(isinstance(op, Convolution) and op.input.dtype.kind == "f" for op in firmware.program.operations)


def _on_another_chip(subject: Subject, smallest: Firmware, chip: Chip) -> Remedy | None:
    """The smallest that will do, among those most like this one."""
    arena, series = smallest.layout.size + STACK_BYTES, smallest.target.name[:_SERIES_LETTERS]
    flash = estimated_flash(smallest)
    larger = {
        name: other
        for name, row in CHIPS.items()
        if (other := row.chip) and other.ram >= arena and other.flash > smallest.weight_bytes
        if other.ram > chip.ram or other.flash > chip.flash
    }

    def rank(name: str) -> tuple[int, ...]:
        other = larger[name]
        is_tight = arena > _ROOMY * other.ram or flash > _ROOMY * other.flash
        return other.family != chip.family, is_tight, not name.startswith(series), other.ram + other.flash

    failed: list[Chip] = []
    for name in sorted(larger, key=rank):
        other = larger[name]
        if any(other.ram <= known.ram and other.flash <= known.flash for known in failed):
            continue
        if (trial := subject.tried(target=name)).fits:
            sizes = f"{other.ram >> 10}K of RAM and {other.flash >> 10}K of flash"
            return Remedy(f"It fits {name} ({sizes}), with {trial.needs}", {"target": name})
        has_ram = trial.firmware.layout.size + STACK_BYTES <= other.ram
        failed.append(replace(other, ram=sys.maxsize) if has_ram else replace(other, flash=sys.maxsize))
    return None


def _in_int8(subject: Subject, chip: Chip, looks_elsewhere: bool) -> Iterator[Remedy]:
    if (result := _quantized(subject)) is None:
        yield Remedy("Its layers are in floats: `weebill quantize` can make a source's layers int8")
        return
    quantized, trial = result
    how = "With every layer in int8, calibrated on typical inputs that you put in the folder samples, it"
    if trial.fits:
        yield Remedy(f"{how} fits, with {trial.needs}", quantizes=True)
    elif looks_elsewhere and (found := _on_another_chip(quantized, trial.firmware, chip)):
        yield Remedy(found.text.replace("It", how, 1), found.flags, quantizes=True)
    else:
        yield Remedy(f"int8 is not enough: it needs {trial.needs}")


def _quantized(subject: Subject) -> tuple[Subject, _Trial] | None:
    """On noise, since the sizes do not depend on the data. None if the quantizer cannot take it."""
    if is_compiled(subject.model) or subject.keywords.keys() - inspect.signature(weebill.quantize).parameters.keys():
        return None
    target, bare = subject.options.target, {k: v for k, v in subject.keywords.items() if k != "preprocess"}
    settings = {**bare, "target": target, "network": subject.network, "max_error": math.inf}
    try:
        noise = sample_feed(replace(subject, keywords=bare).executor().ports, {})
        with warnings.catch_warnings(action="ignore"):
            graph = weebill.quantize(Path(subject.model), [noise] * 2, progress=False, **settings)
        kept = {key: value for key, value in subject.keywords.items() if key in ("optimize", "preprocess")}
        quantized = Subject(subject.options, graph, None, kept)
        return quantized, quantized.tried()
    except Error:
        return None
