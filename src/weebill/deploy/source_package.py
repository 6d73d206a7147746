"""The runtime as one C file and its header, alone or inside a phone's package."""

from collections.abc import Mapping
from pathlib import Path

from weebill.deploy.amalgamation import amalgamation
from weebill.deploy.needs import needs_of
from weebill.deploy.package import MODEL, Package, Request
from weebill.support.errors import Error
from weebill.support.runtime_sources import runtime_folder

_TEMPLATES = Path(__file__).with_name("templates")


def build(request: Request) -> Package:
    advice = "Compile it with your program: cc -O2 weebill.c main.c -lm -pthread"
    return package(request, {}, advice, "weebill.c", "weebill.h")


def package(request: Request, templates: Mapping[str, bytes], advice: str, source: str, header: str) -> Package:
    """Adds the model to the templates, and the runtime under these two names."""
    if request.cc:
        raise Error(f"--target {request.target.name} writes source and compiles nothing, so it takes no --cc")
    if request.vulkan:
        raise Error(f"--target {request.target.name} has no Vulkan back end: leave out --backend vulkan")
    files = {**templates, **({MODEL: request.model} if request.model else {})}
    request.reserve([source, header, *files], templates)
    request.progress("Joining the runtime's sources")
    only_for = request.only_for(by_default=True)
    runtime = {
        source: amalgamation(needs_of(only_for, request.target) if only_for else None).read_bytes(),
        header: (runtime_folder() / "include/weebill.h").read_bytes(),
    }
    if only_for:
        advice += f"\nweebill.c holds only what {MODEL} needs. With --no-minimal it runs any model."
    return Package(runtime | files, advice)


def template(name: str) -> dict[str, bytes]:
    """The files of a folder of templates, by their paths within it."""
    folder = _TEMPLATES / name
    files = sorted(path for path in folder.rglob("*") if path.is_file())
    return {path.relative_to(folder).as_posix(): path.read_bytes() for path in files}
