"""The files around the two C files: for CMake, Zephyr, Arduino, the Pico SDK, PlatformIO or ESP-IDF."""

import itertools
import re
from pathlib import Path

from weebill.support.errors import Error
from weebill.support.files import Folder
from weebill.targets import MICROCONTROLLERS

PACKAGES = ("cmake", "zephyr", "arduino", "pico-sdk", "platformio", "esp-idf")
_FOLDER_LIST = "CMakeLists.txt"
_LIBM, _CMSIS, _DRIVER = "#include <math.h>", '#include "arm_nnfunctions.h"', '#include "ethosu_driver.h"'
_LIBRARIES = {_LIBM: "m", _CMSIS: "cmsis-nn", _DRIVER: "ethosu_core_driver"}  # by their names in CMake
_BANNER = re.compile(rb"/\* A neural network for [\w-]+, exported by weebill\.")

_FOLDER = """\
# add_subdirectory() of this folder gives a library for each model in it, under the model's name.
cmake_minimum_required(VERSION 3.16)
project(weebill_models C)

file(GLOB sources CONFIGURE_DEPENDS "${CMAKE_CURRENT_LIST_DIR}/*.c")
foreach(source IN LISTS sources)
  get_filename_component(name "${source}" NAME_WE)
  include("${CMAKE_CURRENT_LIST_DIR}/${name}.cmake" OPTIONAL)
endforeach()
"""
_CMAKE = """\
# include() this file, and link the library {name}.
add_library({name} STATIC "${{CMAKE_CURRENT_LIST_DIR}}/{name}.c")
target_include_directories({name} PUBLIC "${{CMAKE_CURRENT_LIST_DIR}}")
target_compile_features({name} PRIVATE c_std_99)
"""
_ZEPHYR_MODULE = """\
name: {name}
build:
  cmake: zephyr
  kconfig: zephyr/Kconfig
"""
_ZEPHYR_CMAKE = """\
if(CONFIG_WEEBILL_{macro})
  zephyr_library()
  zephyr_library_sources(../{name}.c)
  zephyr_include_directories(..)
endif()
"""
_KCONFIG = """\
config WEEBILL_{macro}
\tbool "The neural network {name}"
\tdefault y
{needs}\thelp
\t  Builds {name}.c, and puts {name}.h on the include path.
"""
_PROPERTIES = """\
name={name}
version=1.0.0
author=weebill
maintainer=weebill
sentence=A neural network for {target}.
paragraph=It needs one arena of RAM, and no heap.
category=Data Processing
url=
architectures=*
includes={name}.h
"""
_SKETCH = """\
#include <{name}.h>

alignas({macro}_ARENA_ALIGNMENT) static unsigned char arena[{macro}_ARENA_BYTES];

void setup() {{
  Serial.begin(115200);
  {name}_reset(arena);
}}

void loop() {{
  // Write {name}_input(arena, 0) here, and read {name}_output(arena, 0) after the run.
  const unsigned long start = micros();
  const int status = {name}_run(arena);
  Serial.print(status == 0 ? "microseconds: " : "failed after microseconds: ");
  Serial.println(micros() - start);
}}
"""
_PICO_PLATFORMS = {"cortex-m33": "rp2350-arm-s", "riscv32": "rp2350-riscv"}  # by the core; the rest is an RP2040
_PICO_PROJECT = """\
# Build it with: cmake -S . -B build -DPICO_SDK_PATH=path/to/pico-sdk && cmake --build build
cmake_minimum_required(VERSION 3.16)
set(PICO_PLATFORM {platform} CACHE STRING "The chip and its cores")
set(PICO_SDK_PATH "$ENV{{PICO_SDK_PATH}}" CACHE PATH "The Pico SDK")
include("${{PICO_SDK_PATH}}/external/pico_sdk_import.cmake")
project(run_{name} C CXX ASM)
pico_sdk_init()

include("${{CMAKE_CURRENT_LIST_DIR}}/../../{name}.cmake")
add_executable(run_{name} main.c)
target_link_libraries(run_{name} pico_stdlib {name})
pico_enable_stdio_usb(run_{name} 1)
pico_add_extra_outputs(run_{name})
"""
_PICO_MAIN = """\
#include <stdio.h>

#include "{name}.h"
#include "pico/stdlib.h"

static _Alignas({macro}_ARENA_ALIGNMENT) unsigned char arena[{macro}_ARENA_BYTES];

int main(void) {{
  stdio_init_all();
  {name}_reset(arena);
  for (;;) {{
    /* Write {name}_input(arena, 0) here, and read {name}_output(arena, 0) after the run. */
    const uint32_t start = time_us_32();
    const int status = {name}_run(arena);
    printf("status %d after %lu microseconds\\n", status, (unsigned long)(time_us_32() - start));
    sleep_ms(1000);
  }}
}}
"""
# PlatformIO and ESP-IDF would compile for size and for debugging, which makes the layers in C slower.
_PLATFORMIO_MANIFEST = """\
{{
  "name": "{name}",
  "version": "1.0.0",
  "description": "A neural network for {target}. It needs one arena of RAM, and no heap.",
  "keywords": "neural network",
  "frameworks": "*",
  "platforms": "*",
  "headers": "{name}.h",
  "build": {{"flags": "-O2", "unflags": "-Os"}}
}}
"""
_IDF_CMAKE = """\
# An ESP-IDF component with every model in this folder.
idf_component_register(SRC_DIRS . INCLUDE_DIRS .)
target_compile_options(${COMPONENT_LIB} PRIVATE -O2)
"""
_IDF_MANIFEST = """\
version: "1.0.0"
description: Neural networks, exported by weebill. Each needs one arena of RAM, and no heap.
"""


def open_folder(path: Path, package: str, name: str) -> tuple[Folder, list[str]]:
    """Fails if a file of the user's is in the way. Also gives the files to start from that the user has taken over."""
    if package not in PACKAGES:
        raise Error(f"--package must be one of {', '.join(PACKAGES)}, not {package!r}")
    sources = list(map("".join, itertools.product(*(("", include) for include in _LIBRARIES))))
    forms = [files(package, name, target, source, "") for target in MICROCONTROLLERS for source in sources]

    def looks_own(file: str) -> bool:
        contents = (path / file).read_bytes()
        if file.endswith((".c", ".h")):
            return bool(_BANNER.match(contents))
        return any(contents == form[file].encode() for form in forms)

    folder = Folder(path, looks_own)
    taken = [
        file for file in forms[0] if (file == _FOLDER_LIST or file.startswith("examples/")) and folder.is_users(file)
    ]
    folder.check(file for file in forms[0] if file not in taken)
    return folder, taken


def files(package: str, name: str, target: str, source: str, header: str) -> dict[str, str]:
    names = {"name": name, "macro": name.upper(), "target": target}
    if package == "platformio":
        return {f"src/{name}.c": source, f"src/{name}.h": header, "library.json": _PLATFORMIO_MANIFEST.format(**names)}
    if package == "arduino":
        return {
            f"src/{name}.c": source,
            f"src/{name}.h": header,
            "library.properties": _PROPERTIES.format(**names),
            f"examples/run_{name}/run_{name}.ino": _SKETCH.format(**names),
        }
    found = {f"{name}.c": source, f"{name}.h": header}
    if package == "esp-idf":
        return found | {_FOLDER_LIST: _IDF_CMAKE, "idf_component.yml": _IDF_MANIFEST}
    if package == "pico-sdk":
        platform = _PICO_PLATFORMS.get(MICROCONTROLLERS[target].core, "rp2040")
        return files("cmake", name, target, source, header) | {
            f"examples/run_{name}/CMakeLists.txt": _PICO_PROJECT.format(**names, platform=platform),
            f"examples/run_{name}/main.c": _PICO_MAIN.format(**names),
        }
    if package == "cmake":
        libraries = " ".join(library for include, library in _LIBRARIES.items() if include in source)
        cmake = _CMAKE.format(**names) + f"target_link_libraries({name} PUBLIC {libraries})\n" * bool(libraries)
        return found | {f"{name}.cmake": cmake, _FOLDER_LIST: _FOLDER}
    groups = "CONVOLUTION", "FULLYCONNECTED", "POOLING", "BASICMATH", "NNSUPPORT", "TRANSPOSE"
    needs = ["select REQUIRES_FULL_LIBC"] * (_LIBM in source) + ["depends on ETHOS_U || ARM_ETHOS_U"] * (
        _DRIVER in source
    )
    needs += ["depends on CMSIS_NN", *(f"select CMSIS_NN_{group}" for group in groups)] * (_CMSIS in source)
    return found | {
        "zephyr/module.yml": _ZEPHYR_MODULE.format(**names),
        "zephyr/CMakeLists.txt": _ZEPHYR_CMAKE.format(**names),
        "zephyr/Kconfig": _KCONFIG.format(**names, needs="".join(f"\t{line}\n" for line in needs)),
    }
