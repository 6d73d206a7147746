"""Free sizes for which a model names the value that it usually gets.

The hint is part of the size's name, so it lasts through the text form and an export to ONNX.
"""

import re
from collections.abc import Iterable

from weebill.ir.graph import Dim, Value, dims

_HINTED_NAME = re.compile(r".*_usually_([1-9][0-9]{0,8})")


def hinted_name(name: str, hint: int) -> str:
    return f"{name}_usually_{hint}"


def at_hints(size: Dim, times: int = 1) -> Dim:
    """The size when all that have a hint take it, or a multiple of it."""
    matches = (_HINTED_NAME.fullmatch(atom.text) for atom in dims.symbols(size))
    return dims.substitute(size, {match[0]: times * int(match[1]) for match in matches if match})


def hinted_shapes(inputs: Iterable[Value]) -> dict[str, list[int | str]]:
    """The `shapes` that pin the sizes with a hint, and leave the others free."""
    shapes = {x.name: tuple(map(at_hints, x.shape)) for x in inputs if tuple(map(at_hints, x.shape)) != x.shape}
    return {name: [size if isinstance(size, int) else str(size) for size in shape] for name, shape in shapes.items()}
