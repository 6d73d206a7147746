"""Cross-builds the wheels of weebill and weebill-runtime, which need no compiler. `make wheels` runs it.

The build back end makes each package's wheel once, without the runtime. Each platform then adds its libraries."""

import argparse
import re
import shlex
import shutil
import subprocess
import sys
import sysconfig
import tempfile
from pathlib import Path

from pyproject_hooks import quiet_subprocess_runner

import weebill
from build import ProjectBuilder
from weebill.deploy import libraries
from weebill.deploy.cross import CrossBuilder
from weebill.deploy.toolchain import OLDEST_GLIBC, OLDEST_MACOS

ROOT = Path(__file__).resolve().parents[1]
PACKAGES = {"weebill": ROOT, "weebill-runtime": ROOT / "packages/runtime"}

_LINUX = {"x86_64": "x86_64-linux", "aarch64": "aarch64-linux", "armv7l": "armv7-linux"}
_GLIBC, _MACOS = OLDEST_GLIBC.replace(".", "_"), OLDEST_MACOS.replace(".", "_")
# For each short name: the wheel's tag, the target and the C library.
PLATFORMS = {
    **{f"manylinux-{cpu}": (f"manylinux_{_GLIBC}_{cpu}", target, "glibc") for cpu, target in _LINUX.items()},
    **{f"musllinux-{cpu}": (f"musllinux_1_2_{cpu}", target, "musl") for cpu, target in _LINUX.items()},
    "windows-x86_64": ("win_amd64", "x86_64-windows", ""),
    "macos-arm64": (f"macosx_{_MACOS}_arm64", "aarch64-macos", ""),
    "macos-x86_64": (f"macosx_{_MACOS}_x86_64", "x86_64-macos", ""),
}


def wheel_tool(*arguments: str | Path) -> None:
    subprocess.run([sys.executable, "-m", "wheel", *arguments], check=True, stdout=subprocess.DEVNULL)


def without_libraries(package: str, scratch: Path) -> Path:
    """The unpacked wheel."""
    builder = ProjectBuilder(PACKAGES[package], runner=quiet_subprocess_runner)
    built = builder.build("wheel", scratch, {"wheel.cmake": "false", "wheel.platlib": "true"})
    wheel_tool("unpack", built, "--dest", scratch / package)
    (tree,) = (scratch / package).iterdir()
    if package == "weebill":  # as CMakeLists.txt does, for `weebill build` and `export`
        shutil.copytree(ROOT / "runtime", tree / "weebill/runtime")
    return tree


def name_musl(library: Path, architecture: str) -> None:
    """zig calls it libc.so, and the rules of musllinux ask for Alpine's name. musl answers to both."""
    patchelf = Path(sysconfig.get_path("scripts"), "patchelf")
    subprocess.run([patchelf, "--replace-needed", "libc.so", f"libc.musl-{architecture}.so.1", library], check=True)


def pack(package: str, tree: Path, tag: str, builder: CrossBuilder, folder: Path) -> Path:
    (info,) = tree.glob("*.dist-info")
    files = libraries.files(builder, version=info.stem.partition("-")[2])
    shared = libraries.shared_name(builder.target.system)
    if package == "weebill-runtime":
        files = {shared: files[shared]}
    with tempfile.TemporaryDirectory() as scratch:
        copy = shutil.copytree(tree, Path(scratch, "wheel"))
        for name, data in files.items():
            path = copy / package.replace("-", "_") / name
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_bytes(data)
            if name == shared and tag.startswith("musllinux"):
                name_musl(path, builder.target.architecture.name)
        described = copy / info.name / "WHEEL"
        described.write_text(re.sub(r"(?m)^Tag: .*", f"Tag: py3-none-{tag}", described.read_text("utf-8")), "utf-8")
        wheel_tool("pack", copy, "--dest-dir", scratch)
        (packed,) = Path(scratch).glob("*.whl")
        return Path(shutil.move(packed, folder / packed.name))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "platforms", nargs="*", metavar="PLATFORM", help=f"any of {', '.join(PLATFORMS)}; all by default"
    )
    parser.add_argument("--package", choices=PACKAGES, help="only this one")
    parser.add_argument("-o", "--output", type=Path, default=ROOT / "dist", metavar="DIR")
    parser.add_argument("--cflags", type=shlex.split, default=[], help="more flags for the compiler")
    arguments = parser.parse_args()
    if unknown := [name for name in arguments.platforms if name not in PLATFORMS]:
        parser.error(f"there is no platform named {unknown[0]!r}; expected {', '.join(PLATFORMS)}")
    arguments.output.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory() as scratch:
        packages = [arguments.package] if arguments.package else PACKAGES
        trees = {package: without_libraries(package, Path(scratch)) for package in packages}
        for tag, target, libc in (PLATFORMS[name] for name in arguments.platforms or PLATFORMS):
            builder = CrossBuilder(target, flags=arguments.cflags, vulkan=True, libc=libc)
            for package, tree in trees.items():
                wheel = pack(package, tree, tag, builder, arguments.output)
                print(f"{wheel} ({wheel.stat().st_size / 1e3:,.0f} kB)", flush=True)


if __name__ == "__main__":
    try:
        main()
    except weebill.Error as error:
        sys.exit(f"error: {error}")
