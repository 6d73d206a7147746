"""weebill build"""

from pathlib import Path
from typing import Annotated, Literal

from typer import Option

import weebill
from weebill import targets
from weebill.cli import options, output
from weebill.execution.local import LocalExecutor
from weebill.native.model import is_compiled
from weebill.support.files import is_same_file, note_inputs
from weebill.support.formatting import size_text


def build(
    model: options.ModelPath,
    folder: Annotated[Path, Option("-o", "--output", metavar="DIR", help="The folder to write.")],
    target: Annotated[str, Option(metavar="NAME", help=f"One of {', '.join(targets.LINUX_TARGETS)}.")],
    minimal: Annotated[bool, Option("--minimal", help="Link only what this model needs, and run no other.")] = False,
    cc: Annotated[str | None, Option(metavar="COMMAND", help="Your own C compiler, in place of zig.")] = None,
    backend: Annotated[
        Literal["cpu", "vulkan"], Option(help="vulkan adds the GPU back end, and links wb-run to glibc.")
    ] = "cpu",
    network: options.Network = None,
    *,
    compiling: options.Compiling,
    as_json: options.Json = False,
) -> None:
    """Build a static wb-run, the model and the C library for a board.

    \b
    Examples:
      weebill build yolov8n.onnx --target rpi5 -o board
      weebill build yolov8n.onnx --target rk3588 --backend vulkan -o board
      weebill build model.wb --target aarch64-linux --cc aarch64-linux-gnu-gcc --minimal -o board
    """
    from weebill.deploy import package
    from weebill.deploy.cross import CrossBuilder

    targets.linux_target(target)
    keywords = compiling.keywords(network=network)
    note_inputs(model)
    has_model = is_compiled(model) and is_same_file(model, folder / package.MODEL)
    place = package.open_folder(folder, has_model)
    options.refuse_for_compiled(model, keywords)
    with output.working(f"Compiling {model.name}") as show:
        if is_compiled(model):
            compiled = LocalExecutor(model).contents  # the very bytes that were verified
        else:
            compiled = bytes(weebill.compile(model, **keywords, target=target))
        builder = CrossBuilder(
            target, cc=cc, only_for=compiled if minimal else None, vulkan=backend == "vulkan", progress=show
        )
        files = package.contents(builder, compiled)
    if has_model:
        del files[package.MODEL]
    place.write(files, programs=[package.RUNNER])
    if as_json:
        output.as_json({"folder": str(folder), "file_bytes": {name: len(data) for name, data in files.items()}})
        return
    output.line(f"Wrote {folder}, for {target}", "bold")
    output.facts(*((name, size_text(len(data))) for name, data in files.items()))
    output.changed_files(but=[folder / name for name in files])
    output.line(f"On the board: ./wb-run model.wb INPUT... -o results{' --backend vulkan' * builder.vulkan}")
