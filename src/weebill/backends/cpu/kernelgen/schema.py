"""The C side of the file's schema: a struct for each record, and the table that decodes and checks it."""

import enum
import itertools
import re

from weebill.ir.functions import Opcode
from weebill.program import fields, operations, tables
from weebill.program.fields import Group, Kind, Record, Spec
from weebill.program.weight_formats import BLOCK_STEP, ENCODINGS, FORMATS, PANEL, Layout

_C_TYPES = {
    Kind.INTEGER: "int32_t ",
    Kind.REAL: "float ",
    Kind.TEXT: "const char *",
    Kind.WORDS: "wb_words ",
    Kind.DIM: "wb_dim ",
    Kind.DIMS: "wb_words ",
    Kind.SIZE: "int32_t ",
    Kind.TENSOR: "const wb_tensor *",
    Kind.TENSORS: "wb_tensors ",
}


def header() -> str:
    enums = (fields.Kind, fields.Needs, tables.Formula, tables.Place, *operations.ENUMS)
    constants = {
        "FORMAT_VERSION": tables.VERSION,
        "HEADER_BYTES": tables.HEADER_BYTES,
        "FIRST_OPERATION": tables.FIRST_OPERATION,
        "FIRST_SKIPPABLE": tables.FIRST_SKIPPABLE,
        "PANEL": PANEL,
        "BLOCK_STEP": BLOCK_STEP,
        "ENCODINGS": len(ENCODINGS),
        "ENCODING_BITS": ", ".join(str(format.bits) for format in ENCODINGS.values()),
        "MAX_TEMPORARIES": operations.MAX_TEMPORARIES,
        "OPCODES": len(Opcode),
        **{f"RECORD_{snake(record).upper()}": code for code, record in Record.by_code.items()},
    }
    return "\n".join(
        [
            '#pragma once\n#include "core/types.h"',
            *(f"#define WB_{name} {value}" for name, value in constants.items()),
            f'_Static_assert(WB_MAX_LIST == {fields.MAX_LIST}, "the schema and types.h disagree");',
            *(f'_Static_assert(WB_{t.name} == {t.value}, "the schema and weebill.h disagree");' for t in fields.Type),
            *map(_enum, enums),
            *map(_struct, groups()),
            "extern const char wb_field_names[];",
            *(f"extern const wb_field wb_{snake(group)}_fields[];" for group in groups()),
            "#define WB_OPERATIONS(X) " + " ".join(f"X({r.code}, {snake(r)})" for r in _operations()),
            "#define WB_WEIGHT_FORMATS(X) " + " ".join(map(_weight_format, Layout)),
        ]
    )


def source() -> str:
    names = ["", *dict.fromkeys(name for group in groups() for name in group.specs())]
    starts = dict(zip(names, itertools.accumulate((len(name) + 1 for name in names), initial=0), strict=False))
    lines = ['#include "schema.h"', "const char wb_field_names[] =", *(f'  "{name}\\0"' for name in names), ";"]
    for group in groups():
        lines.append(f"const wb_field wb_{snake(group)}_fields[] = {{")
        lines += [_descriptor(group, name, starts[name], spec) for name, spec in group.specs().items()]
        lines.append("  {.name = 0}};")
    return "\n".join(lines)


def _weight_format(layout: Layout) -> str:
    format = FORMATS[layout]
    inputs = sum(1 << kind for kind in format.inputs)
    traits = f"WB_{format.element.name}, {inputs}, {format.step}, {format.step_bytes}, {int(format.takes_wide_sums)}"
    return f"X(WB_LAYOUT_{layout.name}, {format.plain_kernel}, {traits})"


def _operations() -> list[type[Record]]:
    return [record for record in Record.by_code.values() if issubclass(record, operations.Operation)]


def groups() -> list[type[Group]]:
    """Every struct, after those that it holds."""
    found: dict[type[Group], None] = {}

    def visit(group: type[Group]) -> None:
        for spec in group.specs().values():
            if spec.group:
                visit(spec.group)
        found[group] = None

    visit(operations.Convolution)
    for record in Record.by_code.values():
        visit(record)
    return list(found)


def snake(cls: type) -> str:
    return re.sub(r"(?<!^)(?=[A-Z])", "_", cls.__name__).lower()


def _c_name(group: type[Group]) -> str:
    return f"wb_{snake(group)}" + "_record" * issubclass(group, Record)


def _enum(options: type[enum.Enum]) -> str:
    prefix = f"WB_{snake(options).upper()}"
    return "enum { " + ", ".join(f"{prefix}_{name} = {m.value}" for name, m in options.__members__.items()) + " };"


def _shared_base(group: type[Group]) -> type[Group] | None:
    """The convolutions' common fields become one member, so that C code can share them too."""
    return operations.Convolution if operations.Convolution in group.__bases__ else None


def _struct(group: type[Group]) -> str:
    base = _shared_base(group)
    members = [f"  {_c_name(base)} base;"] if base else []
    for name, spec in group.specs().items():
        if not base or name not in base.specs():
            members.append(f"  {_c_name(spec.group) + ' ' if spec.group else _C_TYPES[spec.kind]}{name};")
    return "\n".join(["typedef struct {", *members, f"}} {_c_name(group)};"])


def _descriptor(group: type[Group], name: str, name_start: int, spec: Spec) -> str:
    base = _shared_base(group)
    offset = f"offsetof({_c_name(group)}, {'base.' if base and name in base.specs() else ''}{name})"
    low = "INT32_MIN" if spec.low == -(2**31) else int(spec.low)
    rule = f".group = wb_{snake(spec.group)}_fields" if spec.group else f".low = {low}, .high = {int(spec.high)}"
    return f"  {{{rule}, .name = {name_start}, {offset}, WB_KIND_{spec.kind.name}, {spec.needs.value}}},"
