"""config.h: which parts of the runtime are built. Code asks it with constants, and the compiler drops the rest."""

from collections.abc import Iterable
from dataclasses import dataclass, field

from weebill.program.tables import FIRST_OPERATION


@dataclass
class RuntimeParts:
    """What one .wb file uses. A runtime that is built for it knows it by its checksum, and refuses every other."""

    checksum: int
    operations: set[int] = field(default_factory=set)
    types: set[int] = field(default_factory=set)
    convolved_types: set[int] = field(default_factory=set)  # of the inputs of the three convolutions
    layouts: set[int] = field(default_factory=set)
    opcodes: set[int] = field(default_factory=set)
    roundings: set[int] = field(default_factory=set)


def header(needs: RuntimeParts | None = None) -> str:
    kept: dict[str, Iterable[int] | None] = {
        "OPERATION": [code - FIRST_OPERATION for code in needs.operations] if needs else None,
        "TYPE": needs.types if needs else None,
        "CONVOLVED_TYPE": needs.convolved_types if needs else None,
        "LAYOUT": needs.layouts if needs else None,
        "ROUNDING": needs.roundings if needs else None,
    }
    opcode_tests = [f"WB_OPCODE_##name == {opcode:d}" for opcode in sorted(needs.opcodes)] if needs else ["1"]
    return "\n".join(
        [
            "#pragma once",
            *(f"#define WB_KEPT_{kind}S {_mask(members)}" for kind, members in kept.items()),
            f"#define WB_KEEPS_FILE(checksum) ({f'(checksum) == {needs.checksum}u' if needs else 1})",
            f"#define WB_KEEPS_OPERATION(code) (WB_KEPT_OPERATIONS >> ((code) - {FIRST_OPERATION}) & 1)",
            "#define WB_KEEPS_TYPE(name) (WB_KEPT_TYPES >> WB_##name & 1)",
            "#define WB_CONVOLVES(name) (WB_KEPT_CONVOLVED_TYPES >> WB_##name & 1)",
            "#define WB_CONVOLVES_FLOATS (WB_CONVOLVES(FLOAT32) || WB_CONVOLVES(FLOAT16))",
            "#define WB_CONVOLVES_BYTES (WB_CONVOLVES(INT8) || WB_CONVOLVES(UINT8))",
            f"#define WB_KEEPS_OPCODE(name) ({' || '.join(opcode_tests)})",
            "#define WB_KEEPS_ROUNDING(name) (WB_KEPT_ROUNDINGS >> WB_ROUNDING_##name & 1)",
            # Of a rule that is either FLOAT or DOUBLE.
            "#define WB_IS_FLOAT_RULE(rule) "
            "(WB_KEEPS_ROUNDING(FLOAT) && (!WB_KEEPS_ROUNDING(DOUBLE) || (rule) == WB_ROUNDING_FLOAT))",
            "#define WB_FOR_OPERATION(name, kernel) (WB_KEEPS_OPERATION(WB_RECORD_##name) ? kernel : NULL)",
        ]
    )


def _mask(members: Iterable[int] | None) -> str:
    return f"{2**64 - 1 if members is None else sum(1 << member for member in members):#x}ull"
