"""What `weebill build` writes. Each system names a module beside this one, with a function `build(request)`."""

import importlib
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from importlib import metadata
from pathlib import Path

from weebill.deploy import libraries
from weebill.deploy.cross import CrossBuilder
from weebill.support.files import Folder
from weebill.targets import RuntimeTarget

MODEL = "model.wb"


@dataclass(frozen=True)
class Request:
    target: RuntimeTarget
    model: bytes | None = None  # a .wb file that the runtime has accepted
    minimal: bool | None = None  # None leaves it to each part of the package
    cc: str | None = None
    vulkan: bool = False
    progress: Callable[[str], object] = lambda text: None
    # It takes the names to be written, and the templates among them, which the user may edit.
    # It fails if any other file of the user's has such a name.
    reserve: Callable[[Iterable[str], Mapping[str, bytes]], object] = lambda names, templates: None

    def only_for(self, by_default: bool) -> bytes | None:
        """The model, if the runtime is to hold only what that needs."""
        return self.model if (by_default if self.minimal is None else self.minimal) else None

    def builder(self, minimal_by_default: bool) -> CrossBuilder:
        only_for = self.only_for(minimal_by_default)
        return CrossBuilder(self.target.name, cc=self.cc, only_for=only_for, vulkan=self.vulkan, progress=self.progress)


@dataclass(frozen=True)
class Package:
    files: dict[str, bytes]  # the model too
    advice: str  # what to do next
    programs: tuple[str, ...] = ()


def build(request: Request) -> Package:
    return importlib.import_module(f"weebill.deploy.{request.target.system.package}").build(request)


def open_folder(path: Path) -> Folder:
    """A board's package is known by its files, even without their record."""
    usual = MODEL, "wb-run", libraries.HEADER, libraries.STATIC, libraries.CMAKE_CONFIG, libraries.CMAKE_VERSION
    is_a_package = Folder(path).holds_unrecorded(usual)
    return Folder(path, lambda name: is_a_package and name in usual)


def version() -> str:
    try:
        return metadata.version("weebill")
    except metadata.PackageNotFoundError:  # a checkout that is not installed
        return "0"
