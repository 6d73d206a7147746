"""Puts the commands together, and turns every failure into one message."""

import os
import warnings
from collections.abc import Callable, Sequence
from dataclasses import is_dataclass
from functools import cache, wraps
from importlib import metadata
from inspect import Parameter, Signature, signature
from typing import Annotated, Any, get_args, get_origin, get_type_hints

import typer

from weebill.cli import (
    bench,
    build,
    compare,
    compile,
    demo,
    devices,
    eval,
    export,
    inspect,
    npu,
    output,
    quantize,
    race,
    run,
    tune,
)
from weebill.support.errors import Error
from weebill.support.files import job
from weebill.support.programs import own_arguments

_COMMANDS = demo, compile, run, bench, tune, race, build, export, quantize, eval, inspect, compare, devices, npu


def _with_groups(command: Callable[..., None]) -> Callable[..., None]:
    """Typer knows only flat lists of options. A keyword-only dataclass stands for an option for each of its fields.

    `Annotated[Group, "a", "b"]` offers only the fields a and b.
    """
    parameters: list[Parameter] = []
    groups: dict[str, tuple[type, list[str]]] = {}
    for parameter in signature(command).parameters.values():
        is_annotated = get_origin(parameter.annotation) is Annotated
        group, *names = get_args(parameter.annotation) if is_annotated else [parameter.annotation]
        if not (isinstance(group, type) and is_dataclass(group)):
            parameters.append(parameter)
            continue
        types = get_type_hints(group, include_extras=True)
        names = names or list(types)
        groups[parameter.name] = group, names
        parameters += [parameter.replace(name=n, default=getattr(group, n), annotation=types[n]) for n in names]

    @wraps(command)
    def flat(**given: Any) -> None:
        for key, (group, names) in groups.items():
            given[key] = group(**{name: given.pop(name) for name in names})
        command(**given)

    flat.__signature__ = Signature(parameters)  # type: ignore[attr-defined]
    flat.__annotations__ = {parameter.name: parameter.annotation for parameter in parameters}
    return flat


app = typer.Typer(add_completion=False, rich_markup_mode=None, context_settings={"help_option_names": ["-h", "--help"]})
for module in _COMMANDS:  # each has a function of its own name
    app.command()(_with_groups(getattr(module, module.__name__.rpartition(".")[2])))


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
    arguments = own_arguments() if arguments is None else arguments
    try:
        with warnings.catch_warnings(), job():
            complain_once = cache(output.complain)
            warnings.showwarning = lambda message, *_, **__: complain_once("warning", str(message))
            return typer.main.get_command(app).main(arguments, "weebill", standalone_mode=False) or 0
    except Exception as error:
        if os.environ.get("WEEBILL_TRACEBACK"):
            raise
        output.complain("error", _explain(error))
        return compare.FAILS if next(iter(arguments), None) == "compare" else 1


def _explain(error: Exception) -> str:
    match error:
        case Error() | OSError():
            return str(error)
        case typer.TyperException():
            return f"{error.format_message()} (see --help)"
        case MemoryError():
            return f"there is not enough memory. {error}".strip()
    return f"a bug in weebill ({type(error).__name__}: {error}); set WEEBILL_TRACEBACK=1 to see where"
