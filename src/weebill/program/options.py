"""What the user chooses about a compilation. The facts about the chosen machine are in `weebill.targets`."""

from dataclasses import dataclass
from numbers import Integral
from typing import Self

from weebill.native import binding
from weebill.support.errors import Error
from weebill.support.limits import DEFAULT_MAX_SIZE, MAX_ELEMENTS
from weebill.targets import TARGETS, Microcontroller, Target, find, target_for, unknown_target


@dataclass(frozen=True)
class CompileOptions:
    """Except for `uses_halves` and `max_size`, they change only the speed and the size of a file."""

    target: Target
    saves_memory: bool = False
    uses_halves: bool = False
    operation_bytes: float = 1000  # the memory that one more operation must save: it takes about as much itself
    max_size: int = DEFAULT_MAX_SIZE  # of one that the data decides

    @classmethod
    def parse(
        cls, target: str = "host", optimize: str = "speed", precision: str = "fp32", max_size: int | None = None
    ) -> Self:
        """From the keywords of `weebill.compile`."""
        if not isinstance(optimize, str) or optimize not in ("speed", "memory"):
            raise Error(f"optimize must be 'speed' or 'memory', not {optimize!r}")
        if not isinstance(target, str) or not (chosen := _host() if _is_host(target) else find(target)):
            raise unknown_target(target, "host")
        if not isinstance(precision, str) or precision not in ("fp32", "fp16"):
            raise Error(f"precision must be 'fp32' or 'fp16', not {precision!r}")
        if precision == "fp16" and not _is_host(target) and not chosen.allows_fp16:
            raise Error(
                f"{target} has no float16 arithmetic, and fp16 would be many times slower there: use fp32 or int8"
            )
        max_size = DEFAULT_MAX_SIZE if max_size is None else max_size
        if not isinstance(max_size, Integral) or not 0 < max_size <= MAX_ELEMENTS:
            raise Error(f"max_size must be a whole number from 1 to {MAX_ELEMENTS}, not {max_size!r}")
        return cls(chosen, saves_memory=optimize == "memory", uses_halves=precision == "fp16", max_size=int(max_size))

    @property
    def is_firmware(self) -> bool:
        return isinstance(self.target, Microcontroller)


def _is_host(target: str) -> bool:
    """The one C file is for no processor in particular, so it gets the default."""
    return target == "host" or find(target) is TARGETS["source"]


def _host() -> Target:
    return target_for(binding.instruction_set()) or TARGETS["x86_64-linux"]
