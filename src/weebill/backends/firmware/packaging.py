"""The files around the two C files: for CMake, as a Zephyr module, or as an Arduino library."""

import re
from pathlib import Path

from weebill.support.errors import Error
from weebill.support.files import Folder
from weebill.targets import MICROCONTROLLERS

PACKAGES = ("cmake", "zephyr", "arduino")
_FOLDER_LIST = "CMakeLists.txt"
_LIBM, _CMSIS = "#include <math.h>", '#include "arm_nnfunctions.h"'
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


def open_folder(path: Path, package: str, name: str) -> tuple[Folder, list[str]]:
    """Fails if a file of the user's is in the way. Also gives the files to start from that the user has taken over."""
    if package not in PACKAGES:
        raise Error(f"--package must be one of {', '.join(PACKAGES)}, not {package!r}")
    sources = "", _LIBM, _CMSIS, _LIBM + _CMSIS
    forms = [files(package, name, target, source, "") for target in MICROCONTROLLERS for source in sources]

    def looks_own(file: str) -> bool:
        contents = (path / file).read_bytes()
        if file.endswith((".c", ".h")):
            return bool(_BANNER.match(contents))
        return any(contents == form[file].encode() for form in forms)

    folder = Folder(path, looks_own)
    taken = [file for file in forms[0] if (file == _FOLDER_LIST or file.endswith(".ino")) and folder.is_users(file)]
    folder.check(file for file in forms[0] if file not in taken)
    return folder, taken


def files(package: str, name: str, target: str, source: str, header: str) -> dict[str, str]:
    names = {"name": name, "macro": name.upper(), "target": target}
    if package == "arduino":
        return {
            f"src/{name}.c": source,
            f"src/{name}.h": header,
            "library.properties": _PROPERTIES.format(**names),
            f"examples/run_{name}/run_{name}.ino": _SKETCH.format(**names),
        }
    needs_libm, needs_cmsis = _LIBM in source, _CMSIS in source
    found = {f"{name}.c": source, f"{name}.h": header}
    if package == "cmake":
        libraries = f"target_link_libraries({name} PUBLIC {'m ' * needs_libm}{'cmsis-nn' * needs_cmsis})\n"
        cmake = _CMAKE.format(**names) + libraries.replace(" )", ")") * (needs_libm or needs_cmsis)
        return found | {f"{name}.cmake": cmake, _FOLDER_LIST: _FOLDER}
    groups = "CONVOLUTION", "FULLYCONNECTED", "POOLING", "BASICMATH", "NNSUPPORT", "TRANSPOSE"
    needs = ["select REQUIRES_FULL_LIBC"] * needs_libm
    needs += ["depends on CMSIS_NN", *(f"select CMSIS_NN_{group}" for group in groups)] * needs_cmsis
    return found | {
        "zephyr/module.yml": _ZEPHYR_MODULE.format(**names),
        "zephyr/CMakeLists.txt": _ZEPHYR_CMAKE.format(**names),
        "zephyr/Kconfig": _KCONFIG.format(**names, needs="".join(f"\t{line}\n" for line in needs)),
    }
