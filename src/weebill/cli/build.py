"""weebill build"""

from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Annotated, Any, Literal

from typer import Argument, Option

import weebill
from weebill import targets
from weebill.cli import options, output
from weebill.execution.local import LocalExecutor
from weebill.native.model import is_compiled
from weebill.support.errors import Error
from weebill.support.files import is_same_file, note_inputs
from weebill.support.formatting import size_text


def build(
    model: Annotated[
        Path | None, Argument(metavar="MODEL", help="A model of any format. Without one, the whole runtime is built.")
    ] = None,
    *,
    folder: Annotated[Path, Option("-o", "--output", metavar="DIR", help="The folder to write.")],
    target: Annotated[str, Option(metavar="NAME", help=f"One of host, {', '.join(targets.RUNTIME_TARGETS)}.")],
    minimal: Annotated[
        bool | None,
        Option(
            "--minimal/--no-minimal",
            help="Hold only what this model needs, and run no other. By default the libraries do, but not wb-run.",
        ),
    ] = None,
    cc: Annotated[str | None, Option(metavar="COMMAND", help="Your own C compiler, in place of zig.")] = None,
    backend: Annotated[
        Literal["cpu", "vulkan"], Option(help="vulkan adds the GPU back end, and links wb-run to glibc.")
    ] = "cpu",
    network: options.Network = None,
    compiling: options.Compiling,
    as_json: options.Json = False,
) -> None:
    """Build the runtime, and a model with it, for a board, a PC, a phone or the browser.

    \b
    Examples:
      weebill build yolov8n.onnx --target rpi5 -o board
      weebill build yolov8n.onnx --target rk3588 --backend vulkan -o board
      weebill build --target x86_64-windows -o windows
      weebill build model.wb --target aarch64-linux --cc aarch64-linux-gnu-gcc --minimal -o board
    """
    from weebill.deploy import package

    chosen = targets.runtime_target(target)
    keywords = compiling.keywords(network=network)
    if model:
        note_inputs(model)
        options.refuse_for_compiled(model, keywords)
    elif minimal or keywords:
        raise Error(f"{'--minimal needs' if minimal else 'the options for the compiler need'} a model")
    # The input may be the folder's own model, which then stays as it is.
    kept = {package.MODEL} if model and is_compiled(model) and is_same_file(model, folder / package.MODEL) else set()
    place = package.open_folder(folder)

    def reserve(names: Iterable[str], templates: Mapping[str, bytes]) -> None:
        kept.update(name for name, data in templates.items() if place.holds_edit_of(name, data))
        place.check(name for name in names if name not in kept)

    with output.working(f"Compiling {model.name if model else 'the runtime'}") as show:
        compiled = _compiled(model, keywords, target) if model else None
        built = package.build(package.Request(chosen, compiled, minimal, cc, backend == "vulkan", show, reserve))
    files = {name: data for name, data in built.files.items() if name not in kept}
    place.write(files, programs=built.programs)
    if as_json:
        output.as_json({"folder": str(folder), "file_bytes": {name: len(data) for name, data in files.items()}})
        return
    output.line(f"Wrote {folder}, for {chosen.name}", "bold")
    output.facts(*((name, size_text(len(data))) for name, data in files.items()))
    output.changed_files(but=[folder / name for name in files])
    if edited := sorted(kept - {package.MODEL}):
        output.line(f"Kept your changes to {', '.join(edited)}")
    for line in built.advice.splitlines():
        output.line(line)


def _compiled(model: Path, keywords: dict[str, Any], target: str) -> bytes:
    if is_compiled(model):
        return LocalExecutor(model).contents  # the very bytes that were verified
    return bytes(weebill.compile(model, **keywords, target=target))
