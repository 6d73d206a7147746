"""The public surface as a set of lines. Each is one promise, so that growth only ever adds lines."""

import dataclasses
import inspect
import re
import typing

import typer
from support.compatibility import LISTING, ROOT

import weebill
from weebill import session
from weebill.cli.main import app
from weebill.formats.custom import SourceNode
from weebill.ir.ops.builder import Builder
from weebill.program import fields, operations, tables
from weebill.program.weight_formats import PANEL
from weebill.quantizer import accuracy, report
from weebill.targets import TARGETS
from weebill.vision import options, postprocess_options


def listed():
    return set(LISTING.read_text().splitlines())


def present():
    parts = {"python": _python(), "c": _header(), "command": _commands(), "format": _format()}
    return {f"{area} {entry}" for area, entries in parts.items() for entry in entries}


def _python():
    for name in weebill.__all__:
        yield f"weebill.{name}"
        if inspect.isfunction(item := getattr(weebill, name)):
            yield from _parameters(name, item)
            returned = inspect.get_annotations(item, eval_str=True)["return"]
            (returned,) = typing.get_args(returned) or [returned]  # of a list, its items
            yield from _members(returned, inspect.get_annotations(returned))
    yield from (f"compile: target {name}" for name in TARGETS)
    for kind in (options.Preprocess, postprocess_options.Postprocess):
        title = f"compile: {kind.__name__.lower()}"
        yield from (f"{title} preset {name}" for name in kind.presets)
        yield from (f"{title} option {item.name}={item.default!r}" for item in dataclasses.fields(kind))

    # A Graph is only for handing on, so its members are not promised.
    b = Builder()
    model = weebill.compile(b.finish({"y": b.input("x", "float32", (1,))}))
    for instance in (model, weebill.Session(model, 1), SourceNode(b, [], {})):
        yield from _members(type(instance), vars(instance))
    for kind in (weebill.Model, weebill.Session):
        yield from _parameters(kind.__name__, kind)
    figures = report.TaskFigure, report.LabelledFigure, report.Speed, report.Sizes
    for kind in (report.Report, report.Layer, *figures, accuracy.OutputError, session.Port):
        yield from _members(kind, inspect.get_annotations(kind))


def _members(kind, attributes):
    for name in {*vars(kind), *attributes}:
        if not name.startswith("_") or name == "__bytes__":
            yield f"{kind.__name__}.{name}"
            if inspect.isfunction(member := getattr(kind, name, None)):
                yield from _parameters(f"{kind.__name__}.{name}", member)


def _parameters(title, function):
    parameters = [item for item in inspect.signature(function).parameters.values() if item.name != "self"]
    required = [item.name for item in parameters if item.default is item.empty and "VAR" not in item.kind.name]
    yield f"{title}: requires ({', '.join(required)})"
    for index, item in enumerate(parameters):
        place = "keyword" if item.kind in (item.KEYWORD_ONLY, item.VAR_KEYWORD) else f"parameter {index}"
        yield f"{title}: {place} {item.replace(annotation=item.empty)}"


def _header():
    text = re.sub(r"/\*.*?\*/", "", (ROOT / "runtime/include/weebill.h").read_text(), flags=re.DOTALL)
    for name, value in re.findall(r"^#define (WB_\w+) ?(.*)", text, re.MULTILINE):
        yield f"#define {name} {value}" if value.isdigit() else f"#define {name}"
    text = " ".join(re.sub(r"^#.*", "", text, flags=re.MULTILINE).split()).replace("( ", "(")
    yield from re.findall(r"WB_API ([^;]+);", text)
    yield from re.findall(r"(typedef [^;{]+);", text)
    for body, name in re.findall(r"typedef enum \{([^}]*)\} (\w+);", text):
        items = [item.strip() for item in body.split(",") if item.strip()]
        assert all("=" in item for item in items), f"each member of {name} needs a value of its own"
        yield from (f"enum {name}: {item}" for item in items)
    # The types of the fields and their order are the layout, on any processor.
    for body, name in re.findall(r"typedef struct \{([^}]*)\} (\w+);", text):
        members = body.split(";")[:-1]
        yield from (f"struct {name}: field {index} is{member}" for index, member in enumerate(members))
        if name == "wb_custom_operator":
            yield f"struct {name}: {len(members)} fields, as callers pass arrays of it"


def _commands():
    root = typer.main.get_command(app)
    for title, command in {
        "weebill": root,
        **{f"weebill {name}": item for name, item in root.commands.items()},
    }.items():
        arguments = [item for item in command.params if item.param_type_name == "argument"]
        required = [item.opts[0] if item not in arguments else "argument" for item in command.params if item.required]
        yield f"{title}: requires ({', '.join(sorted(required))})"
        for item in command.params:
            names = [f"argument {arguments.index(item)}"] if item in arguments else item.opts + item.secondary_opts
            takes = "nothing" if getattr(item, "is_flag", False) else "a value"
            for name in names:
                yield f"{title}: {name} takes {takes}"
                yield from [f"{title}: {name} may be repeated"] * (item.multiple or item.nargs < 0)
                yield from [f"{title}: {name} is {item.default} by default"] * bool(item.default)
    for flag in re.findall(r'"(--?[a-z][a-z-]*)"', (ROOT / "runtime/runner/main.c").read_text()):
        yield f"wb-run: {flag}"


def enums():
    """Those whose values stand in a .wb file."""
    return [*operations.ENUMS, fields.Type, tables.Formula, tables.Place]


def _format():
    yield from (f"{name} = {getattr(tables, name)}" for name in ("MAGIC", "HEADER_BYTES", "FIRST_SKIPPABLE"))
    yield f"PANEL = {PANEL}"
    yield f"first temporary slot = {fields.MAX_LIST}"
    for kind in enums():
        yield from (f"{kind.__name__}.{member.name} = {member.value}" for member in kind)
    for code, record in fields.Record.by_code.items():
        yield f"record {code} is {record.__name__}"
        yield from _fields(record)


def _fields(group):
    for index, (name, spec) in enumerate(group.specs().items()):
        yield f"{group.__name__}: field {index} is {name}, {spec.kind.name}"
        yield from _fields(spec.group) if spec.group else ()
