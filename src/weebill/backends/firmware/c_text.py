"""Pieces of C, as text."""

import re
import textwrap

import numpy as np

WIDTH = 120
MAX_COMMENT = 100

# The arena holds one type after another in the same bytes, so tensors get types that may alias.
TYPES = {
    "bool": ("u8", "uint8_t"),
    "int8": ("s8", "int8_t"),
    "uint8": ("u8", "uint8_t"),
    "int16": ("s16", "int16_t"),
    "uint16": ("u16", "uint16_t"),
    "int32": ("s32", "int32_t"),
    "uint32": ("u32", "uint32_t"),
    "int64": ("s64", "int64_t"),
    "float32": ("f32", "float"),
}


def type_of(dtype: np.dtype) -> str:
    return TYPES[dtype.name][0]


def literal(number: float) -> str:
    """A float is a float32, with the fewest digits that give it back."""
    if not isinstance(number, float | np.floating):
        whole = int(number)
        return {-(2**31): "INT32_MIN", -(2**63): "INT64_MIN"}.get(whole, str(whole))
    if np.isfinite(number):
        return f"{np.float32(number)!s}f"
    return "NAN" if np.isnan(number) else "INFINITY" if number > 0 else "-INFINITY"


def comment(text: str) -> str:
    """Text from a model can neither end a comment nor join lines to it."""
    safe = re.sub(r"[^A-Za-z0-9_ .,:;/()\[\]+=-]", "_", text)
    return safe if len(safe) <= MAX_COMMENT else f"{safe[: MAX_COMMENT - 3]}..."


def array(name: str, data: np.ndarray, alignment: int) -> str:
    values = data.ravel() if data.dtype.kind == "f" else data.astype(np.int64).ravel().tolist()
    items = [f"{literal(value)}," for value in values] or ["0"]
    in_line = max((WIDTH - 2) // (max(map(len, items)) + 1) // 4 * 4, 1)
    lines = (" ".join(items[start : start + in_line]) for start in range(0, len(items), in_line))
    head = f"static const ALIGNED({alignment}) {type_of(data.dtype)} {name}[{len(items)}] = {{"
    return "\n  ".join([head, *lines]) + "\n};"


def mentions(code: str, name: str) -> bool:
    return bool(re.search(rf"\b{name}\b", code))


def loop(index: str, count: int | str, body: str, unrolled: bool = False) -> str:
    if count == 1 and not mentions(body, index):
        return body
    pragma = "UNROLLED " if unrolled else ""
    return f"{pragma}for (int {index} = 0; {index} < {count}; {index}++) {{\n{body}\n}}"


def plus(*terms: tuple[str | int, int]) -> str:
    """The sum of each index times its factor."""
    text, constant = "", 0
    for index, factor in terms:
        if isinstance(index, int):
            constant += index * factor
        elif isinstance(index, str) and factor:
            term = index if re.fullmatch(r"[\w\[\]]+", index) else f"({index})"
            text += f" + {term}" if factor > 0 else f" - {term}"
            text += f" * {abs(factor)}" if abs(factor) != 1 else ""
    if constant:
        text += f" + {constant}" if constant > 0 else f" - {-constant}"
    return text.removeprefix(" + ").strip() or "0"


def indented(code: str) -> str:
    """By its braces. Empty lines go."""
    lines, depth = [], 0
    for line in filter(None, map(str.strip, code.split("\n"))):
        margin = "  " * (depth - line.startswith("}"))
        is_whole = line.startswith(('"', "#"))
        lines += [margin + line] if is_whole else _wrapped(line, margin)
        depth += 0 if is_whole else line.count("{") - line.count("}")
    return "\n".join(lines)


def _wrapped(line: str, margin: str) -> list[str]:
    hanging = margin + "    "
    return textwrap.wrap(
        line, WIDTH, initial_indent=margin, subsequent_indent=hanging, break_long_words=False, break_on_hyphens=False
    )
