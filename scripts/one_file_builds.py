"""Build the one C file in the ways that are too slow for the tests. It takes about five minutes.

    python scripts/one_file_builds.py [WORD]

Each build whose name holds WORD must print nothing. It needs zig, clang-19 and aarch64-linux-gnu-gcc. The phones'
builds only compile, with the C headers that zig has for musl and for macOS in place of their own.
"""

import sys
import tempfile
from pathlib import Path

from weebill.deploy import toolchain
from weebill.deploy.amalgamation import amalgamation
from weebill.support.errors import Error
from weebill.support.runtime_sources import runtime_folder

EXAMPLE = Path(__file__).parents[1] / "examples/c/main.c"
HEADERS = Path(toolchain.zig()).parent / "lib/libc/include"


def for_phone(triple: str, level: str, *folders: str) -> list[str]:
    headers = (f"-isystem{HEADERS / folder}" for folder in folders)
    return ["clang-19", f"--target={triple}", level, "-fPIC", "-nostdlibinc", *headers, "-c"]


def main() -> int:
    builds = {
        "gcc": ["gcc", "-O2"],
        "clang": ["clang-19", "-O2"],
        "aarch64-linux": ["aarch64-linux-gnu-gcc"],
        **{
            target: [toolchain.zig(), "cc", "-target", target, "-O2", "-s"]
            for target in ("aarch64-macos", "x86_64-macos", "x86_64-windows-gnu")
        },
        "aarch64-android": for_phone("aarch64-linux-android24", "-O2", "aarch64-linux-musl", "generic-musl"),
        "armv7-android": [*for_phone("armv7a-linux-androideabi24", "-O2", "arm-linux-musl", "generic-musl"), "-marm"],
        "ios": for_phone("arm64-apple-ios13", "-Os", "any-darwin-any"),
    }
    failures = 0
    for name, command in builds.items():
        if not all(word in name for word in sys.argv[1:]):
            continue
        with tempfile.TemporaryDirectory() as folder:
            files = [f"-I{runtime_folder() / 'include'}", str(amalgamation()), "-o", f"{folder}/built"]
            linking = () if "-c" in command else (str(EXAMPLE), "-lm")
            try:
                printed = toolchain.call([*command, "-Wall", "-Wextra", *files, *linking])
            except Error as error:
                printed = str(error)
        print(f"{name}: {printed or 'no warning'}", flush=True)
        failures += bool(printed)
    return int(failures > 0)


if __name__ == "__main__":
    sys.exit(main())
