"""The static and the shared library, with the header and the files by which CMake and pkg-config find them.

No file holds its own place, so the folder can be moved."""

from weebill.deploy.cross import IMPORT_LIBRARY, CrossBuilder
from weebill.targets import LINUX, WINDOWS, System

HEADER, STATIC = "include/weebill.h", "lib/libweebill.a"
CMAKE_CONFIG, CMAKE_VERSION = "lib/cmake/weebill/weebill-config.cmake", "lib/cmake/weebill/weebill-config-version.cmake"
_PKG_CONFIG, _IMPORTS = "lib/pkgconfig/weebill.pc", f"lib/{IMPORT_LIBRARY}"

_CMAKE_CONFIG_TEXT = """\
if(NOT TARGET weebill::weebill)
  get_filename_component(_weebill_prefix "${{CMAKE_CURRENT_LIST_DIR}}/../../.." ABSOLUTE)
  add_library(weebill::shared SHARED IMPORTED)
  set_target_properties(weebill::shared PROPERTIES
    IMPORTED_LOCATION "${{_weebill_prefix}}/{shared}"
    {naming}
    INTERFACE_INCLUDE_DIRECTORIES "${{_weebill_prefix}}/include")
  if(MSVC)
    message(STATUS "weebill::weebill is weebill.dll here, since the static library needs MinGW's C library")
    add_library(weebill::weebill INTERFACE IMPORTED)
    set_target_properties(weebill::weebill PROPERTIES INTERFACE_LINK_LIBRARIES weebill::shared)
  else()
    add_library(weebill::weebill STATIC IMPORTED)
    set_target_properties(weebill::weebill PROPERTIES
      IMPORTED_LOCATION "${{_weebill_prefix}}/{static}"
      INTERFACE_INCLUDE_DIRECTORIES "${{_weebill_prefix}}/include"
      INTERFACE_LINK_LIBRARIES "{links}")
  endif()
  unset(_weebill_prefix)
endif()
"""
_CMAKE_VERSION_TEXT = """\
set(PACKAGE_VERSION "{}")
if(NOT PACKAGE_VERSION VERSION_LESS PACKAGE_FIND_VERSION)
  set(PACKAGE_VERSION_COMPATIBLE TRUE)
endif()
if(PACKAGE_VERSION VERSION_EQUAL PACKAGE_FIND_VERSION)
  set(PACKAGE_VERSION_EXACT TRUE)
endif()
"""
_PKG_CONFIG_TEXT = """\
prefix=${{pcfiledir}}/../..
libdir=${{prefix}}/lib
includedir=${{prefix}}/include

Name: weebill
Description: A tiny runtime for neural networks
Version: {version}
Cflags: -I${{includedir}}
Libs: -L${{libdir}} -lweebill
Libs.private: {links}
"""


def shared_name(system: System) -> str:
    return f"lib/{system.shared_library}"


def names(system: System) -> list[str]:
    imports = [_IMPORTS] if system is WINDOWS else []
    return [HEADER, STATIC, shared_name(system), *imports, CMAKE_CONFIG, CMAKE_VERSION, _PKG_CONFIG]


def files(builder: CrossBuilder, version: str) -> dict[str, bytes]:
    system, shared = builder.target.system, builder.shared_library()
    links = ["-lm", *["-ldl"] * builder.vulkan, "-pthread"] if system is LINUX else []
    built = {HEADER: builder.sources.header, STATIC: builder.library(), shared_name(system): shared}
    if system is WINDOWS:
        built[_IMPORTS] = shared.with_name(IMPORT_LIBRARY)
        naming = f'IMPORTED_IMPLIB "${{_weebill_prefix}}/{_IMPORTS}"'
    else:
        naming = f'IMPORTED_SONAME "{"" if system is LINUX else "@rpath/"}{shared.name}"'
    config = _CMAKE_CONFIG_TEXT.format(static=STATIC, shared=shared_name(system), naming=naming, links=";".join(links))
    texts = {
        CMAKE_CONFIG: config,
        CMAKE_VERSION: _CMAKE_VERSION_TEXT.format(version),
        _PKG_CONFIG: _PKG_CONFIG_TEXT.format(version=version, links=" ".join(links)),
    }
    return {name: path.read_bytes() for name, path in built.items()} | {name: t.encode() for name, t in texts.items()}
