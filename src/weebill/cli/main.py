"""Puts the commands together, and turns every failure into one message."""

import os
import sys
import warnings
from collections.abc import Sequence
from functools import cache
from importlib import metadata
from typing import Annotated

import typer

from weebill.cli import bench, build, compare, compile, demo, devices, export, inspect, npu, output, quantize, run
from weebill.support.errors import Error
from weebill.support.files import job

app = typer.Typer(add_completion=False, rich_markup_mode=None, context_settings={"help_option_names": ["-h", "--help"]})
for command in (
    demo.demo,
    compile.compile,
    run.run,
    bench.bench,
    build.build,
    export.export,
    quantize.quantize,
    inspect.inspect,
    compare.compare,
    devices.devices,
    npu.npu,
):
    app.command()(command)


@app.callback(invoke_without_command=True)
def _start(
    context: typer.Context, version: Annotated[bool, typer.Option("--version", help="Print the version.")] = False
) -> None:
    """Compile a neural network (ONNX, TFLite or ncnn) to one file, and run it with a tiny C runtime.

    \b
    Example:
      weebill compile model.onnx -o model.wb
      weebill run model.wb input.npy
    """
    if version:
        output.line(f"weebill {metadata.version('weebill')}")
        raise typer.Exit
    if context.invoked_subcommand is None:
        typer.echo(context.get_help())


def main(arguments: Sequence[str] | None = None) -> int:
    """Returns the exit code. WEEBILL_TRACEBACK=1 lets an exception through, for a bug report."""
    try:
        with warnings.catch_warnings(), job():
            warn_once = cache(output.warning)
            warnings.showwarning = lambda message, *_, **__: warn_once(str(message))
            return typer.main.get_command(app).main(arguments, "weebill", standalone_mode=False) or 0
    except Exception as error:
        if os.environ.get("WEEBILL_TRACEBACK"):
            raise
        output.error(_explain(error))
        words = sys.argv[1:] if arguments is None else arguments
        return compare.FAILS if next(iter(words), None) == "compare" else 1


def _explain(error: Exception) -> str:
    match error:
        case Error() | OSError():
            return str(error)
        case typer.TyperException():
            return f"{error.format_message()} (see --help)"
        case MemoryError():
            return f"there is not enough memory. {error}".strip()
    return f"a bug in weebill ({type(error).__name__}: {error}); set WEEBILL_TRACEBACK=1 to see where"
