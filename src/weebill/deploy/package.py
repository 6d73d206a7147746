"""The folder that goes to a board: wb-run, the model, and the library with its header and CMake package."""

import os
import tempfile
from collections.abc import Mapping
from importlib import metadata
from pathlib import Path

from weebill.deploy.cross import Builder
from weebill.errors import Error

_CMAKE_CONFIG = """\
if(NOT TARGET weebill::weebill)
  add_library(weebill::weebill STATIC IMPORTED)
  set_target_properties(weebill::weebill PROPERTIES
    IMPORTED_LOCATION "${CMAKE_CURRENT_LIST_DIR}/../../libweebill.a"
    INTERFACE_INCLUDE_DIRECTORIES "${CMAKE_CURRENT_LIST_DIR}/../../../include"
    INTERFACE_LINK_LIBRARIES "m;-pthread")
endif()
"""
_CMAKE_VERSION = """\
set(PACKAGE_VERSION "{}")
if(NOT PACKAGE_VERSION VERSION_LESS PACKAGE_FIND_VERSION)
  set(PACKAGE_VERSION_COMPATIBLE TRUE)
endif()
if(PACKAGE_VERSION VERSION_EQUAL PACKAGE_FIND_VERSION)
  set(PACKAGE_VERSION_EXACT TRUE)
endif()
"""


def contents(builder: Builder, model: bytes) -> dict[str, bytes]:
    return {
        "wb-run": builder.runner().read_bytes(),
        "model.wb": model,
        "include/weebill.h": builder.sources.header.read_bytes(),
        "lib/libweebill.a": builder.library().read_bytes(),
        "lib/cmake/weebill/weebill-config.cmake": _CMAKE_CONFIG.replace(
            "m;", "m;dl;" if builder.vulkan else "m;"
        ).encode(),
        "lib/cmake/weebill/weebill-config-version.cmake": _CMAKE_VERSION.format(_version()).encode(),
    }


def write(folder: Path, files: Mapping[str, bytes]) -> None:
    """Nothing in the folder changes until every file is whole. Other files in it stay."""
    folder = Path(os.path.realpath(folder))
    try:
        nearest = next(place for place in (folder, *folder.parents) if place.exists())
        with tempfile.TemporaryDirectory(dir=nearest, prefix=".weebill-") as scratch:
            for name, data in files.items():
                _check_place(folder / name)
                staged = Path(scratch, name)
                staged.parent.mkdir(parents=True, exist_ok=True)
                staged.touch(0o777 if name == "wb-run" else 0o666)
                staged.write_bytes(data)
            for name in files:
                (folder / name).parent.mkdir(parents=True, exist_ok=True)
            for name in files:
                Path(scratch, name).replace(folder / name)
    except OSError as error:
        raise Error(f"cannot write {folder}: {error.strerror}") from error


def _check_place(path: Path) -> None:
    if path.is_dir():
        raise Error(f"cannot write {path}: a folder has that name")


def _version() -> str:
    try:
        return metadata.version("weebill")
    except metadata.PackageNotFoundError:  # a checkout that is not installed
        return "0"
