"""The folder that goes to a board: wb-run, the model, and the library with its header and CMake package."""

from importlib import metadata
from pathlib import Path

from weebill.deploy.cross import CrossBuilder
from weebill.support.files import Folder

MODEL, RUNNER = "model.wb", "wb-run"
_NAMES = (
    MODEL,
    RUNNER,
    "include/weebill.h",
    "lib/libweebill.a",
    "lib/cmake/weebill/weebill-config.cmake",
    "lib/cmake/weebill/weebill-config-version.cmake",
)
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


def contents(builder: CrossBuilder, model: bytes) -> dict[str, bytes]:
    config = _CMAKE_CONFIG.replace("m;", "m;dl;" if builder.vulkan else "m;")
    built = [path.read_bytes() for path in (builder.runner(), builder.sources.header, builder.library())]
    return dict(zip(_NAMES, [model, *built, config.encode(), _CMAKE_VERSION.format(_version()).encode()], strict=True))


def open_folder(path: Path, has_model: bool) -> Folder:
    """It fails if a file of the user's is in the way. With `has_model`, the input is the folder's own model."""
    is_a_package = Folder(path).holds_unrecorded(_NAMES)
    folder = Folder(path, lambda _: is_a_package)
    folder.check(name for name in _NAMES if not (has_model and name == MODEL))
    return folder


def _version() -> str:
    try:
        return metadata.version("weebill")
    except metadata.PackageNotFoundError:  # a checkout that is not installed
        return "0"
