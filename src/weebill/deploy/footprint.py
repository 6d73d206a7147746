"""What an exported model costs: its arena, and its flash and stack as arm-none-eabi-gcc builds it."""

import re
import shutil
import tempfile
from functools import cache, lru_cache
from pathlib import Path

from weebill.backends.firmware.export import Firmware
from weebill.backends.firmware.kernels.cortex_m import MAX_STACK_BYTES
from weebill.backends.firmware.report import FirmwareReport, Footprint
from weebill.deploy.toolchain import call
from weebill.support.errors import Error
from weebill.support.formatting import names_text

GCC = "arm-none-eabi-gcc"
INSTALL_GCC = "`sudo apt install gcc-arm-none-eabi libnewlib-arm-none-eabi`"
# The compiler cannot see into the C library. The sine's reduction of its argument takes the most.
_MATH_STACK_BYTES = 640
_NODE = re.compile(r'node: \{ title: "([^"]+)" label: "[^"]*?(?:(\d+) bytes[^"]*)?"')
_EDGE = re.compile(r'edge: \{ sourcename: "([^"]+)" targetname: "([^"]+)"')


def has_gcc() -> bool:
    return shutil.which(GCC) is not None


def flash_bytes(firmware: Firmware) -> int:
    if (found := measure(firmware)) is None:
        raise Error(f"--max-flash needs {GCC} to measure the code: run {INSTALL_GCC}")
    return found.flash


@lru_cache(maxsize=1)  # the report asks again for the one that has met --max-flash
def measure(firmware: Firmware) -> Footprint | None:
    """Linked alone at -O2, with whatever it takes from the C library. None without GCC, or with CMSIS-NN."""
    if not has_gcc() or firmware.planner.kernels == "cmsis-nn":
        return None
    name = firmware.name
    with tempfile.TemporaryDirectory(prefix="weebill-") as folder:
        for file, text in firmware.files.items():
            Path(folder, file).write_text(text)
        base, flags = Path(folder, name), [*firmware.target.flags, "-O2"]
        call([GCC, *flags, "-fcallgraph-info=su", "-c", f"{base}.c", "-o", f"{base}.o"])
        linking = ["-nostartfiles", f"-Wl,-e,{name}_run,--gc-sections"]
        call([GCC, *flags, *linking, f"{base}.o", "-lm", "-o", f"{base}.elf"])
        code, data, zeroed = map(int, call(["arm-none-eabi-size", f"{base}.elf"]).splitlines()[1].split()[:3])
        return Footprint(code + data, data + zeroed, _deepest_stack(Path(f"{base}.ci").read_text()))


def _deepest_stack(graph: str) -> int:
    frames, edges = dict(_NODE.findall(graph)), _EDGE.findall(graph)

    @cache
    def depth(function: str) -> int:
        if not frames.get(function):
            return MAX_STACK_BYTES if function.startswith(("mem", "__")) else _MATH_STACK_BYTES
        if re.search(r"\b(product|depthwise|add)_\d", function):
            return MAX_STACK_BYTES
        return int(frames[function]) + max((depth(callee) for caller, callee in edges if caller == function), default=0)

    return max(map(depth, frames))


def facts(found: FirmwareReport, firmware: Firmware) -> list[tuple[str, str]]:
    rows = [("arena", f"{found.arena_bytes:,} bytes, with the inputs, the outputs and the state")]
    if found.peak:
        rows.append(("peak", f"layer {found.peak.index}, {found.peak.operation}: {names_text(found.peak.sources, 1)}"))
    if rolling := [row for row in found.layers if row.rolls]:
        rows.append(("rolling rows", f"{len(rolling)} of {len(found.layers)} layers"))
    if found.flash_bytes is None:
        uses_cmsis = firmware.planner.kernels == "cmsis-nn"
        missing = "CMSIS-NN's are not known" if uses_cmsis else f"install {GCC} to measure them"
        rows += [("weights", f"{found.weight_bytes:,} bytes"), ("code, stack", missing)]
    else:
        rows.append(("stack", f"at most {found.stack_bytes:,} bytes"))
        static = found.static_ram_bytes
        rows.append(("static RAM", f"{static:,} bytes, the C library's" if static else "none"))
        rows.append(("flash", f"{found.flash_bytes:,} bytes, of which {found.weight_bytes:,} are weights ({GCC} -O2)"))
    rows.append(("floating point", names_text(found.float_sources) or "none"))
    if firmware.rounds_otherwise:
        rows.append(("note", "CMSIS-NN rounds otherwise than ONNX, so a layer's result may differ by a step"))
    return rows
