"""What a report says of this machine. None of it names the host or its user."""

import os
import platform
import re
import subprocess
import sys
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from weebill.native import binding

CPU_FOLDER = Path("/sys/devices/system/cpu")


@dataclass
class Machine:
    board: str | None
    processor: str
    architecture: str
    instruction_set: str
    cores: int | None
    system: str
    python: str


def this_machine() -> Machine:
    board = _text(Path("/proc/device-tree/model")).strip("\0")
    kernel = re.sub(r"[^\d.].*", "", platform.release())  # whoever builds a kernel may put any name after its number
    system = f"{platform.system()} {kernel}"
    with suppress(OSError):
        system = f"{platform.freedesktop_os_release()['PRETTY_NAME']}, {system}"
    kinds = platform.machine(), binding.instruction_set()
    return Machine(board or None, _processor(), *kinds, os.cpu_count(), system, platform.python_version())


def fastest_cores(threads: int) -> list[int]:
    """Of those that this process may use, whole kinds from the fastest down, until each thread has one."""
    if sys.platform != "linux":
        return []
    allowed = sorted(os.sched_getaffinity(0))
    capacities = {core: int(_text(CPU_FOLDER / f"cpu{core}/cpu_capacity") or 0) for core in allowed}
    least = min(sorted(capacities.values(), reverse=True)[:threads], default=0)
    return [core for core in allowed if capacities[core] >= least]


def _processor() -> str:
    if sys.platform == "win32":
        import winreg

        place = r"HARDWARE\DESCRIPTION\System\CentralProcessor\0"
        with suppress(OSError), winreg.OpenKey(winreg.HKEY_LOCAL_MACHINE, place) as key:
            return str(winreg.QueryValueEx(key, "ProcessorNameString")[0]).strip()
    if sys.platform == "darwin":
        return _said("/usr/sbin/sysctl", "-n", "machdep.cpu.brand_string").strip() or "unknown"
    # lscpu knows the names of Arm's cores, which the kernel gives only as numbers.
    listing = _said("lscpu") or _text(Path("/proc/cpuinfo"))
    names = re.findall(r"^\s*model name\s*:\s*(.+)", listing, re.IGNORECASE | re.MULTILINE)
    return " and ".join(dict.fromkeys(names)) or "unknown"


def _said(*command: str) -> str:
    with suppress(OSError):
        done = subprocess.run(command, env=os.environ | {"LC_ALL": "C"}, capture_output=True)
        return done.stdout.decode(errors="replace")
    return ""


def _text(path: Path) -> str:
    return path.read_text("utf-8", "replace") if path.is_file() else ""
