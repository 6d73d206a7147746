"""What a cross build needs for Vulkan beside the runtime's own files: the compiled shaders, and Vulkan's headers."""

import os
import shutil
import sys
from pathlib import Path

from weebill.backends.cpu.kernelgen import shaders
from weebill.deploy import store
from weebill.support.errors import Error

_INSTALL = "`sudo apt install glslang-tools libvulkan-dev`, or the Vulkan SDK with VULKAN_SDK set"


def generated_folder(runtime: Path) -> Path:
    """It gets a copy of the headers, because their own folder also holds this machine's C library."""
    sdk = [os.environ["VULKAN_SDK"]] if os.environ.get("VULKAN_SDK") else []
    programs = os.pathsep.join([*(os.path.join(prefix, "bin") for prefix in sdk), *os.get_exec_path()])
    glslang = shutil.which("glslangValidator", path=programs) or shutil.which("glslang", path=programs)
    includes = (Path(prefix, "include") for prefix in (*sdk, sys.prefix, "/usr/local", "/usr", "/opt/homebrew"))
    headers = next((folder for folder in includes if (folder / "vulkan/vulkan_core.h").exists()), None)
    if not glslang or not headers:
        raise Error(f"a build for Vulkan needs a shader compiler and Vulkan's headers: {_INSTALL}")
    copied = [headers / "vulkan/vulkan_core.h", headers / "vulkan/vk_platform.h", *sorted(headers.glob("vk_video/*.h"))]
    sources = runtime / "vulkan/shaders"

    def write(folder: Path) -> None:
        for header in copied:
            (folder / header.parent.name).mkdir(parents=True, exist_ok=True)
            shutil.copyfile(header, folder / header.relative_to(headers))
        (folder / "shaders.c").write_text(shaders.source(sources, glslang))

    files = [*copied, *sorted(sources.iterdir()), Path(shaders.__file__)]
    return store.made("vulkan", [glslang, shaders.constants(), *(path.read_bytes() for path in files)], write)
