"""Refuses what a microcontroller cannot be given."""

import re

from weebill.backends.firmware.c_text import TYPES
from weebill.backends.firmware.unit import RULES
from weebill.ir.graph import dims
from weebill.program import operations
from weebill.program.operations import Operation
from weebill.program.program import Program
from weebill.support.errors import Error, UnsupportedError, shape_flags

MAX_ARENA_BYTES = 1 << 30  # offsets are ints
_LISTED = 10

_KEYWORDS = (
    "auto break case char const continue default do double else enum extern float for goto if inline int long register "
    "restrict return short signed sizeof static struct switch typedef union unsigned void volatile while"
)
_HEADERS = (
    "assert complex ctype errno features fenv inttypes limits locale math newlib setjmp signal stdalign stdarg "
    "stdatomic stdbool stddef stdint stdio stdlib string strings time unistd wchar"
)
_REASONS: dict[type[Operation], str] = {
    operations.FitImage: "preprocessing: leave --preprocess out, and scale the image in the firmware",
    operations.Custom: "a custom function",
    operations.Random: "random numbers",
    operations.Masks: "the decoding of masks: leave --postprocess out",
    operations.NonZero: "NonZero, whose length the data decides",
    operations.NonMaxSuppression: "NonMaxSuppression, whose length the data decides",
    operations.SetCount: "a length that the data decides",
}


def check_name(name: str) -> None:
    if not re.fullmatch(r"[A-Za-z_][A-Za-z0-9_]{0,63}", name) or name in _KEYWORDS.split():
        raise Error(f"--name must be a C identifier of at most 64 characters, such as net or wake_word, not {name!r}")
    if name.lower() in _HEADERS.split():
        raise Error(f"--name {name} would hide the C library's own {name.lower()}.h: choose another")


def check_program(program: Program, target: str) -> None:
    if free := {port.name: port.view.shape for port in program.inputs if not dims.is_static(port.view.shape)}:
        raise Error(
            f"input {next(iter(free))!r} has free sizes, and a microcontroller needs fixed ones: "
            f"export the source model with {shape_flags(free, 32)}"
        )
    if program.kept_sizes:
        raise Error(f"the file's state grows or slides, and {target} needs it fixed: export the source model")
    faults: dict[str, str] = {}
    for op in program.operations:
        if reason := _fault(op):
            faults.setdefault(op.origin.source.partition("\n")[0], reason)
    if faults:
        lines = [f"  {node}   {reason}" for node, reason in faults.items()][:_LISTED]
        head = f"the model has {len(faults)} operator{'s' * (len(faults) > 1)} that {target} cannot run"
        way_out = "To stop before them, name earlier tensors with --outputs; `weebill inspect` lists the nodes"
        raise UnsupportedError("\n".join([head, *lines, way_out]))
    for port in (*program.inputs, *program.outputs):
        if port.view.dtype.name not in TYPES:
            raise UnsupportedError(f"{port.name!r} is {port.view.dtype}, which {target} cannot hold: use float32")
    if not program.operations:
        raise Error("the model computes nothing: its outputs are empty")


def _fault(op: Operation) -> str | None:
    if type(op) not in RULES and not isinstance(op, operations.Block):
        return _REASONS.get(type(op), type(op).__name__)
    for view, _ in op.tensors():
        if view.dtype.name not in TYPES:
            return f"a tensor of {view.dtype}"
        if not dims.is_static((*view.shape, *view.strides, view.offset, view.buffer.size)):
            return _REASONS[operations.SetCount]
        if dims.as_int(view.buffer.size) > MAX_ARENA_BYTES:
            return f"a tensor of {view.buffer.size} bytes"
    return None
