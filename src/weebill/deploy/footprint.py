"""What an exported model costs: its arena, and its flash and stack as a cross compiler builds it."""

import importlib.util
import re
import shutil
import struct
import tempfile
from functools import cache, lru_cache
from pathlib import Path

from weebill.backends.firmware import sound
from weebill.backends.firmware.export import STACK_BYTES, Firmware
from weebill.backends.firmware.kernels.cortex_m import MAX_STACK_BYTES
from weebill.backends.firmware.report import FirmwareReport, Footprint, estimated_flash
from weebill.deploy.toolchain import call, zig
from weebill.support.formatting import names_text
from weebill.support.programs import require_program
from weebill.support.runtime_sources import runtime_folder
from weebill.targets import Microcontroller

GCC = "arm-none-eabi-gcc"
# The compiler cannot see into the C library. The sine's reduction of its argument takes the most.
_MATH_STACK_BYTES = 640
_DRIVER_FUNCTIONS = "ethosu_reserve_driver", "ethosu_invoke_v3", "ethosu_release_driver"  # which are not counted
_QUICKLY_BUILT_BYTES = 1 << 18  # of weights
_NODE = re.compile(r'node: \{ title: "([^"]+)" label: "[^"]*?(?:(\d+) bytes[^"]*)?"')
_EDGE = re.compile(r'edge: \{ sourcename: "([^"]+)" targetname: "([^"]+)"')
_WRITABLE, _ALLOCATED, _NO_BITS = 1, 2, 8  # two flags and a type of ELF's sections


def has_gcc() -> bool:
    return shutil.which(GCC) is not None


def has_compiler(target: Microcontroller) -> bool:
    return has_gcc() if target.compiler == "gcc" else bool(target.compiler and importlib.util.find_spec("ziglang"))


def compiler(firmware: Firmware) -> list[str]:
    """The command, which the target's flags must follow."""
    if firmware.target.compiler == "zig":
        # zig takes most of a minute to build a C library, and has all but libm without one.
        system = ["riscv32-linux-musl", "-static"] if _needs_libm(firmware) else ["riscv32-freestanding", "-fhosted"]
        return [zig(), "cc", "-target", *system, "-O2", "-g0", "-fomit-frame-pointer", "-fno-unwind-tables"]
    require_program(GCC, "gcc-arm-none-eabi libnewlib-arm-none-eabi", "the Arm GNU Toolchain")
    return [GCC, "-O2"]


def libraries(firmware: Firmware) -> list[str]:
    return ["-lm"] * _needs_libm(firmware)


def _needs_libm(firmware: Firmware) -> bool:
    return "#include <math.h>" in firmware.files[f"{firmware.name}.c"]


def flash_bytes(firmware: Firmware, limit: int) -> tuple[int, bool]:
    """And whether it is an estimate. Nobody should wait for a long build of weights that cannot fit."""
    found = None if firmware.weight_bytes > max(limit, _QUICKLY_BUILT_BYTES) else measure(firmware)
    return (found.flash, False) if found else (estimated_flash(firmware), True)


@lru_cache(maxsize=1)  # the report asks again for the one that has met the limit
def measure(firmware: Firmware) -> Footprint | None:
    """Linked alone at -O2, with whatever it takes from the C library. None without a compiler, or with CMSIS-NN."""
    if not has_compiler(firmware.target) or firmware.planner.kernels == "cmsis-nn":
        return None
    name, is_gcc = firmware.name, firmware.target.compiler == "gcc"
    with tempfile.TemporaryDirectory(prefix="weebill-") as folder:
        for file, text in firmware.files.items():
            Path(folder, file).write_bytes(text.encode())
        base, command = Path(folder, name), [*compiler(firmware), *firmware.target.flags]
        frames = ["-fcallgraph-info=su"] if is_gcc else ["-Xclang", "-stack-usage-file", "-Xclang", f"{base}.ci"]
        call([*command, *frames, f"-I{runtime_folder() / 'firmware'}", "-c", f"{base}.c", "-o", f"{base}.o"])
        linking = [
            "-nostartfiles",
            *[f"-Wl,--defsym={function}=0" for function in _DRIVER_FUNCTIONS if firmware.target.npu],
            f"-Wl,-e,{name}_{'push' if sound.stream_of(firmware.program) else 'run'},--gc-sections",
        ]
        call([*command, *linking, f"{base}.o", *libraries(firmware), "-o", f"{base}.elf"])
        usage = Path(f"{base}.ci").read_text("utf-8", "replace")
        stack = _deepest_stack(usage) if is_gcc else _stack_bound(usage, _needs_libm(firmware))
        return Footprint(*_flash_and_ram(Path(f"{base}.elf").read_bytes()), stack)


def _flash_and_ram(elf: bytes) -> tuple[int, int]:
    start, step, count = struct.unpack_from("<32xI10xHH", elf)
    sections = [struct.unpack_from("<4xII8xI", elf, start + index * step) for index in range(count)]
    flash = sum(size for kind, flags, size in sections if flags & _ALLOCATED and kind != _NO_BITS)
    return flash, sum(size for _, flags, size in sections if flags & _ALLOCATED and flags & _WRITABLE)


def _stack_bound(usage: str, needs_libm: bool) -> int:
    """Clang gives no call graph. No layer calls another, and no function calls itself."""
    frames = [(bool(re.match(r"layer\d", name)), int(size)) for name, size in re.findall(r":([^:\s]+)\t(\d+)", usage)]
    layer = max((size for is_layer, size in frames if is_layer), default=0)
    library = _MATH_STACK_BYTES if needs_libm else MAX_STACK_BYTES
    return layer + sum(size for is_layer, size in frames if not is_layer) + library


def _deepest_stack(graph: str) -> int:
    frames, edges = dict(_NODE.findall(graph)), _EDGE.findall(graph)

    @cache
    def depth(function: str) -> int:
        if function in _DRIVER_FUNCTIONS:
            return 0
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
    tool = {"gcc": GCC, "zig": "zig"}.get(firmware.target.compiler or "")
    weights = f"of which {found.weight_bytes:,} are weights"
    if found.flash_bytes is None:
        missing = f"install {tool} to measure them" if tool else "only your own compiler can measure them"
        missing = "CMSIS-NN's are not known" if firmware.planner.kernels == "cmsis-nn" else missing
        rows.append(("flash", f"about {found.estimated_flash_bytes:,} bytes, {weights}; the code is estimated"))
        rows.append(("code, stack", missing))
    else:
        rows.append(("stack", f"at most {found.stack_bytes:,} bytes"))
        static = found.static_ram_bytes
        rows.append(("static RAM", f"{static:,} bytes, the C library's" if static else "none"))
        rows.append(("flash", f"{found.flash_bytes:,} bytes, {weights} ({tool} -O2)"))
    if chip := firmware.target.chip:
        ram = found.arena_bytes + (found.stack_bytes or STACK_BYTES) + (found.static_ram_bytes or 0)
        flash, about = found.flash_bytes or found.estimated_flash_bytes or 0, "about " * (found.flash_bytes is None)
        rows += [("chip's RAM", _share(ram, chip.ram, about)), ("chip's flash", _share(flash, chip.flash, about))]
    rows.append(("floating point", names_text(found.float_sources) or "none"))
    if firmware.rounds_otherwise:
        rows.append(("note", "CMSIS-NN rounds otherwise than ONNX, so a layer's result may differ by a step"))
    return rows


def _share(used: int, size: int, about: str) -> str:
    if used > size:
        return f"{size:,} bytes, which is {about}{used - size:,} too few: the board must have more"
    return f"{size:,} bytes, of which {about}{size - used:,} are left for the rest of your program"
