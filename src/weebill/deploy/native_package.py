"""The folder for Linux, Windows or macOS: wb-run, the model and the C libraries."""

from weebill.deploy import libraries
from weebill.deploy.package import MODEL, Package, Request, version
from weebill.targets import LINUX, WINDOWS


def build(request: Request) -> Package:
    system = request.target.system
    files = {MODEL: request.model} if request.model else {}
    request.reserve([*files, system.runner, *libraries.names(system)], {})
    files[system.runner] = request.builder(minimal_by_default=False).runner().read_bytes()
    files |= libraries.files(request.builder(minimal_by_default=True), version())
    where = "the board" if system is LINUX else system.title
    runner = rf".\{system.runner}" if system is WINDOWS else f"./{system.runner}"
    advice = f"On {where}: {runner} {MODEL} INPUT... -o results{' --backend vulkan' * request.vulkan}"
    if request.only_for(by_default=True):
        advice += f"\nThe libraries hold only what {MODEL} needs. With --no-minimal they run any model."
    return Package(files, advice, (system.runner,))
