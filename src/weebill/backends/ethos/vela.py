"""Runs Arm's Vela as a program of its own, since it prints from C++ and may abort."""

import configparser
import csv
import importlib.util
import re
import subprocess
import sys
import tempfile
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from weebill.backends.ethos.table_slots import moves_a_table
from weebill.backends.firmware.npu_call import CACHE_LINE, CommandStream
from weebill.support.errors import Error
from weebill.support.files import read_file
from weebill.targets import Microcontroller

_SCRATCH_REGION, _FAST_REGION = 1, 2
_REFUSAL = re.compile(r"\(supported operators\) operator: (\w+), ofm: '([^'\n]*)'\s*(?:Reason: )?(.*)")


@dataclass(frozen=True)
class NpuOptions:
    """The first three are Vela's own. `is_exact` keeps the layers with ONNX's rounding on the CPU."""

    config: Path | None = None
    system_config: str | None = None
    memory_mode: str | None = None
    is_exact: bool = False


@dataclass(frozen=True)
class Goal:
    """Vela's fastest schedule within about `scratch_bytes`, or its smallest."""

    saves_memory: bool = False
    scratch_bytes: int | None = None


class RefusalError(Error):
    """Vela has not compiled a part. `reasons` has the tensors that it would leave to the CPU, if it names any."""

    def __init__(self, message: str, reasons: dict[str, str]) -> None:
        super().__init__(message)
        self.reasons = reasons


class Vela:
    def __init__(self, target: Microcontroller, options: NpuOptions) -> None:
        package = importlib.util.find_spec("ethosu")
        if not package or not package.submodule_search_locations:
            install = "run `pip install ethos-u-vela`, or `pip install '.[ethos]'` in weebill's checkout"
            raise Error(f"{target.name} needs Arm's compiler Vela: {install}")
        assert target.npu
        path = options.config or Path(package.submodule_search_locations[0], "config_files/Arm/vela.ini")
        self._target, self._sections = target.name, _sections(path)
        self.system_config = self._chosen(path, "System_Config", options.system_config, target.npu.system_config)
        self.memory_mode = self._chosen(path, "Memory_Mode", options.memory_mode, target.npu.memory_mode)
        self.clock_hz = 0
        self._compiled: dict[tuple[bytes, Goal], CommandStream] = {}

    def _chosen(self, path: Path, kind: str, given: str | None, default: str) -> str:
        """A file with only one section of the kind needs no option."""
        names = [name.removeprefix(f"{kind}.") for name in self._sections if name.startswith(f"{kind}.")]
        name = given or (names[0] if len(names) == 1 else default)
        if name not in names:
            option = f"--{kind.lower().replace('_', '-')}"
            raise Error(f"{path.name} has no {kind} named {name!r}: {option} can be {', '.join(names) or 'none of it'}")
        return name

    def compile(self, model: bytes, goal: Goal) -> CommandStream:
        """Of a .tflite file that must be wholly the NPU's."""
        if (model, goal) not in self._compiled:
            stream = self._stream(model, goal)
            if self._target.startswith("ethos-u85") and moves_a_table(stream.payload):
                stream = self._stream(model, goal, "--disable-cascading")
            self._compiled[model, goal] = stream
        return self._compiled[model, goal]

    def _stream(self, model: bytes, goal: Goal, *switches: str) -> CommandStream:
        with tempfile.TemporaryDirectory(prefix="weebill-") as folder:
            self._run(model, goal, Path(folder), switches)
            return self._results(Path(folder))

    def _run(self, model: bytes, goal: Goal, folder: Path, switches: Sequence[str]) -> None:
        (folder / "part.tflite").write_bytes(model)
        with (folder / "system.ini").open("w", encoding="utf-8") as file:
            self._sections.write(file, space_around_delimiters=False)
        settings = {
            "accelerator-config": self._target,
            "config": folder / "system.ini",
            "system-config": self.system_config,
            "memory-mode": self.memory_mode,
            "optimise": "Size" if goal.saves_memory else "Performance",
            "arena-cache-size": goal.scratch_bytes,
            "output-format": "raw",
            "output-dir": folder,
        }
        flags = [f"--{name}={value}" for name, value in settings.items() if value is not None]
        command = [sys.executable, "-P", "-m", "ethosu.vela", str(folder / "part.tflite"), *flags, *switches]
        done = subprocess.run(command, capture_output=True, encoding="utf-8", errors="replace", check=False)
        if not done.returncode:
            return
        _, has_compiled, fault = done.stderr.rpartition("RuntimeError: Compilation failed:")
        last = (done.stderr.strip() or done.stdout.strip() or f"status {done.returncode}").splitlines()[-1]
        refusals = _REFUSAL.findall(done.stdout + done.stderr)
        reasons = {tensor: f"Vela refuses its {operator}: {why}".rstrip(":. ") for operator, tensor, why in refusals}
        raise RefusalError(" ".join(fault.split()) if has_compiled else last, reasons)

    def _results(self, folder: Path) -> CommandStream:
        with next(folder.glob("*_summary_*.csv")).open(encoding="utf-8", errors="replace") as file:
            summary = next(csv.DictReader(file))
        self.clock_hz = round(float(summary["core_clock"]))
        with np.load(folder / "part_vela.npz") as raw:
            if {*raw["input_region"], *raw["output_region"]} != {_SCRATCH_REGION} or len(raw["variable_offset"]):
                raise Error("Vela has put an input or an output outside its scratch region")
            return CommandStream(
                raw["cmd_data"].tobytes(),
                # Whole lines, or a hook that invalidates weights in RAM would lose what lies after them.
                (weights := raw["weight_data"].tobytes()) + bytes(-len(weights) % CACHE_LINE),
                int(raw["scratch_size"]),
                int(raw["scratch_fast_size"]) if raw["scratch_fast_region"] == _FAST_REGION else 0,
                raw["input_offset"].tolist(),
                raw["output_offset"].tolist(),
                round(float(summary["cycles_total"])),
            )


def _sections(path: Path) -> configparser.ConfigParser:
    sections = configparser.ConfigParser(interpolation=None, inline_comment_prefixes=(";", "#"))
    sections.optionxform = str  # type: ignore[assignment, method-assign]
    try:
        sections.read_string(read_file(path).decode("utf-8-sig"), path.name)
    except (configparser.Error, UnicodeDecodeError) as error:
        raise Error(f"{path} is no configuration of Vela's: {str(error).splitlines()[0]}") from error
    return sections
