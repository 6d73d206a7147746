"""A rank that is chosen at run time: each alternative in `shapes` becomes a network of its own."""

import itertools
from collections.abc import Callable, Mapping
from typing import Any

from weebill.native.alternatives import alternative_name
from weebill.program.program import Program
from weebill.support.errors import Error, LimitError
from weebill.support.limits import MAX_RANK_COMBINATIONS


def alternatives_in(shapes: Any) -> dict[str, list[Any]]:
    """Of the inputs that are given a list of shapes. The reader checks each shape."""
    found = {}
    for name, given in shapes.items() if isinstance(shapes, Mapping) else ():
        if isinstance(given, list | tuple) and given and all(isinstance(shape, list | tuple) for shape in given):
            ranks = list(map(len, given))
            if len(set(ranks)) < len(ranks):
                raise Error(
                    f"two shapes of input {name!r} have the same rank, and only the rank can pick one: "
                    "give one shape, with a name for each size that differs"
                )
            found[name] = list(given)
    return found


def compile_alternatives(
    network: str, alternatives: dict[str, list[Any]], compile_for: Callable[[dict[str, Any]], Program]
) -> dict[str, Program]:
    """A network for each combination that the model can take. Each alternative must be in one."""
    combinations = list(itertools.islice(itertools.product(*alternatives.values()), MAX_RANK_COMBINATIONS + 1))
    if len(combinations) > MAX_RANK_COMBINATIONS:
        raise LimitError(f"the inputs' ranks make over {MAX_RANK_COMBINATIONS} combinations: give fewer shapes")
    programs: dict[str, Program] = {}
    taken: set[tuple[str, int]] = set()
    refused = []
    for combination in combinations:
        shapes = dict(zip(alternatives, combination, strict=True))
        ranks = {(name, len(shape)) for name, shape in shapes.items()}
        try:
            program = compile_for(shapes)
        except Error as error:
            refused.append((ranks, shapes, error))
            continue
        taken |= ranks
        name = alternative_name(network, [port.view.rank for port in program.inputs]) if programs else network
        programs[name] = program
    for ranks, shapes, cause in refused:
        if not ranks <= taken:
            listed = ", ".join(f"{name!r} as {list(shape)}" for name, shape in shapes.items())
            raise type(cause)(f"with input {listed}: {cause}") from cause
    return programs
