"""The runtime's C files: those that come with the package, and those that are generated, for Vulkan too."""

import os
import re
import shutil
import sys
from collections.abc import Mapping
from functools import cache
from pathlib import Path

from weebill.backends.cpu.kernelgen import config, dots, registry, shaders
from weebill.backends.cpu.kernelgen.__main__ import generate
from weebill.deploy import store
from weebill.program.operations import BlockDense
from weebill.support.errors import Error
from weebill.support.runtime_sources import runtime_folder

LIBRARY_FOLDERS = ("core", "ops", "simd", "platform")
_COLD_FOLDERS = ("core", "platform", "runner", "vulkan")
_SELDOM_RUN = ("custom", "double_functions", "frame_planes", "half_plain", "long_sums", "outliers")
# Their time is spent in kernels, or in loops that gain little from vectors.
_DRIVERS = (
    *("attention", "attention_tiles", "block_dense", "block_weights", "conv", "depthwise_tiles", "dynamic_dense"),
    *("fourier", "image", "image_filter", "image_sampler", "integer_sound", "masks", "pool", "quantized", "random"),
    *("scalar_functions", "selection", "softmax", "winograd", "word_programs"),
)
_INCLUDE = re.compile(rb'^\s*#\s*include\s+"([^"]+)"', re.MULTILINE)
_INSTALL_VULKAN = "`sudo apt install glslang-tools libvulkan-dev`, or the Vulkan SDK with VULKAN_SDK set"
_generate = cache(generate)


class Sources:
    def __init__(self, needs: config.RuntimeParts | None = None, with_vulkan: bool = False) -> None:
        files = _generate() | (_generated_for(needs) if needs else {})
        runtime = runtime_folder()
        self._generated = store.made("generated", [repr(files)], lambda folder: _write(folder, files))
        self.include_folders = [runtime / "include", runtime, self._generated]
        self.header = runtime / "include/weebill.h"
        self.runner = sorted((runtime / "runner").glob("*.c"))
        folders = [*(runtime / name for name in LIBRARY_FOLDERS), self._generated]
        if with_vulkan:
            folders += [runtime / "vulkan", _vulkan_folder(runtime)]
            self.include_folders.append(folders[-1])
        self.library = [path for folder in folders for path in sorted(folder.glob("*.c"))]

    def suits_any_libc(self, source: Path) -> bool:
        """Whether it is a part of the library that depends on none of the C library's structs."""
        return source in self.library and source.parent.name not in ("platform", "vulkan")

    def is_kernel(self, source: Path) -> bool:
        """Whether it computes on the CPU, and so is the same with Vulkan and without."""
        return source.parent.name in ("ops", "simd", "generated")

    def is_cold(self, source: Path) -> bool:
        """Whether its size matters more than its speed."""
        return source.parent.name in _COLD_FOLDERS or source.stem in _SELDOM_RUN

    def is_driver(self, source: Path) -> bool:
        """Whether unrolling its loops would only make it larger."""
        return source.parent.name == "ops" and source.stem in _DRIVERS

    def is_plain(self, source: Path) -> bool:
        """Whether it holds the kernels that vector ones stand in for."""
        return source.stem.endswith("plain") or source.stem == "gemm"

    def contents(self, source: Path) -> list[bytes]:
        """Of the file, and of every header of ours that it may include."""
        paths, contents = [source], []
        for path in paths:
            contents.append(path.read_bytes())
            for name in _INCLUDE.findall(contents[-1]):
                places = (folder / name.decode() for folder in (path.parent, *self.include_folders))
                header = next((place.resolve() for place in places if place.exists()), None)
                if header and header not in paths:
                    paths.append(header)
        return contents


def _generated_for(needs: config.RuntimeParts) -> dict[str, str]:
    """config.h lets the compiler drop code. The matrix kernels are most of the text, so it is spared those."""
    kernels = registry.chosen_by(needs.cores) if needs.cores else registry.KERNELS
    layouts = needs.wide_layouts | needs.narrow_layouts
    return {
        "config.h": config.header(needs),
        "kept_file.h": config.file_header(needs),
        "gemm_kernels.c": registry.source([kernel for kernel in kernels if layouts.intersection(kernel.layouts)]),
        "dot_kernels.c": dots.source(registry.DOT_KERNELS if BlockDense.code in needs.operations else ()),
    }


def _write(folder: Path, files: Mapping[str, str]) -> None:
    folder.mkdir()
    for name, text in files.items():
        (folder / name).write_bytes(text.encode())


def _vulkan_folder(runtime: Path) -> Path:
    """The compiled shaders, and a copy of the headers, whose own folder also holds this machine's C library."""
    sdk = [os.environ["VULKAN_SDK"]] if os.environ.get("VULKAN_SDK") else []
    programs = os.pathsep.join([*(os.path.join(prefix, "bin") for prefix in sdk), *os.get_exec_path()])
    glslang = shutil.which("glslangValidator", path=programs) or shutil.which("glslang", path=programs)
    includes = (Path(prefix, "include") for prefix in (*sdk, sys.prefix, "/usr/local", "/usr", "/opt/homebrew"))
    headers = next((folder for folder in includes if (folder / "vulkan/vulkan_core.h").exists()), None)
    if not glslang or not headers:
        raise Error(f"a build for Vulkan needs a shader compiler and Vulkan's headers: {_INSTALL_VULKAN}")
    copied = [headers / "vulkan/vulkan_core.h", headers / "vulkan/vk_platform.h", *sorted(headers.glob("vk_video/*.h"))]
    sources = runtime / "vulkan/shaders"

    def write(folder: Path) -> None:
        for header in copied:
            (folder / header.parent.name).mkdir(parents=True, exist_ok=True)
            shutil.copyfile(header, folder / header.relative_to(headers))
        (folder / "shaders.c").write_bytes(shaders.source(sources, glslang).encode())

    files = [*copied, *sorted(sources.iterdir()), Path(shaders.__file__)]
    return store.made("vulkan", [glslang, shaders.constants(), *(path.read_bytes() for path in files)], write)
