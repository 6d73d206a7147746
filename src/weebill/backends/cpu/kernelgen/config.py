"""config.h: which parts of the runtime are built. Code asks it with constants, and the compiler drops the rest."""

from collections.abc import Iterable
from dataclasses import dataclass, field

from weebill.backends.cpu.kernelgen import schema
from weebill.program.fields import Kind
from weebill.program.tables import FIRST_OPERATION

LARGEST_VALUE = 63  # it stands for larger ones too
KINDS_WITH_VALUES = Kind.INTEGER, Kind.TENSOR, Kind.WORDS

_QUESTIONS = f"""
#define WB_KEEPS_OPERATION(code) (WB_KEPT_OPERATIONS >> ((code) - {FIRST_OPERATION}) & 1)
#define WB_FOR_OPERATION(name, kernel) (WB_KEEPS_OPERATION(WB_RECORD_##name) ? kernel : NULL)
#define WB_KEEPS_TYPE(name) (WB_KEPT_TYPES >> WB_##name & 1)
#define WB_KEPT_LAYOUTS (WB_WIDE_LAYOUTS | WB_NARROW_LAYOUTS)
#define WB_KEEPS_ALGORITHM(index) (WB_KEPT_ALGORITHMS >> (index) & 1)

/* Whether some record of the file may have such a value in that field. A tensor's value is its type, and a list's
 * is its length. */
#define WB_MAY_BE(record, field, value) (WB_VALUES_##record##_##field >> (value) & 1)
#define WB_MAY_REACH(record, field, value) (WB_VALUES_##record##_##field >> (value) != 0)
#define WB_MAY_SET(record, field) WB_MAY_REACH(record, field, 1)
#define WB_MAY_BE_FLOATS(record, field) (WB_MAY_BE(record, field, WB_FLOAT32) || WB_MAY_BE(record, field, WB_FLOAT16))
#define WB_MAY_BE_BYTES(record, field) (WB_MAY_BE(record, field, WB_INT8) || WB_MAY_BE(record, field, WB_UINT8))

#define WB_CONVOLVES(name) WB_MAY_BE(convolution, input, WB_##name)
#define WB_CONVOLVES_FLOATS WB_MAY_BE_FLOATS(convolution, input)
#define WB_CONVOLVES_BYTES WB_MAY_BE_BYTES(convolution, input)
/* The tables of int16 curves. Other look-ups are too rare to be worth a small runtime's bytes. */
#define WB_GATHERS_WORDS (WB_KEEPS_TYPE(INT16) && WB_MAY_BE(gather, indices, WB_INT32))
#define WB_KEEPS_ROUNDING(name) WB_MAY_BE(requantization, rounding, WB_ROUNDING_##name)
/* Of a rule that is either FLOAT or DOUBLE. */
#define WB_IS_FLOAT_RULE(rule) (WB_KEEPS_ROUNDING(FLOAT) && (!WB_KEEPS_ROUNDING(DOUBLE) || (rule) == WB_ROUNDING_FLOAT))
"""


@dataclass
class RuntimeParts:
    """What one .wb file uses. A runtime that is built for it knows it by its checksum, and refuses every other."""

    checksum: int
    cores: tuple[tuple[str, ...], ...] = ()  # as in a RuntimeTarget
    operations: set[int] = field(default_factory=set)
    types: set[int] = field(default_factory=set)
    wide_layouts: set[int] = field(default_factory=set)  # in which a panel has over half of its channels
    narrow_layouts: set[int] = field(default_factory=set)  # in which one has half at most
    algorithms: set[int] = field(default_factory=set)  # Winograd's, by index
    opcodes: set[int] = field(default_factory=set)
    values: dict[tuple[type, str], set[int]] = field(default_factory=dict)  # by the record and the field


def header(needs: RuntimeParts | None = None) -> str:
    kept: dict[str, Iterable[int] | None] = {
        "KEPT_OPERATIONS": [code - FIRST_OPERATION for code in needs.operations] if needs else None,
        "KEPT_TYPES": needs.types if needs else None,
        "WIDE_LAYOUTS": needs.wide_layouts if needs else None,
        "NARROW_LAYOUTS": needs.narrow_layouts if needs else None,
        "KEPT_ALGORITHMS": needs.algorithms if needs else None,
    }
    for group in schema.groups():
        for name, spec in group.specs().items():
            if spec.kind in KINDS_WITH_VALUES:
                kept[f"VALUES_{schema.snake(group)}_{name}"] = needs.values.get((group, name), ()) if needs else None
    opcode_tests = [f"WB_OPCODE_##name == {opcode:d}" for opcode in sorted(needs.opcodes)] if needs else ["1"]
    return "\n".join(
        [
            "#pragma once",
            *(f"#define WB_{name} {_mask(members)}" for name, members in kept.items()),
            f"#define WB_KEEPS_OPCODE(name) ({' || '.join(opcode_tests)})",
            _QUESTIONS,
        ]
    )


def file_header(needs: RuntimeParts | None = None) -> str:
    """Apart from config.h, so that new weights for the same network recompile one file."""
    return f"#pragma once\n#define WB_KEEPS_FILE(checksum) ({f'(checksum) == {needs.checksum}u' if needs else 1})"


def _mask(members: Iterable[int] | None) -> str:
    return f"{2**64 - 1 if members is None else sum(1 << member for member in members):#x}ull"
