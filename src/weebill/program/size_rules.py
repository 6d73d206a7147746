"""Puts the conditions on free sizes into the user's words, by trying them over a range of each size."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from weebill.ir.graph import Condition, Dim, dims
from weebill.program.operations import Convolution, Pool
from weebill.program.program import Program
from weebill.support.sound_notes import CLIP_LIMIT, SoundNotes

_SIZES = np.arange(1.0, 1 << 14)  # floats, because a model may write "to the end" as a number beyond int64
_OTHER_SIZES = (1, 37, 96, 224)
_MAX_PERIOD = 1024
_COMBINE: dict[str, Any] = {"div": np.floor_divide, "min": np.minimum, "max": np.maximum}


def explain(conditions: Sequence[Condition], program: Program) -> list[str]:
    """A message for each condition. It gives the whole model's rule for a size, so that one correction is enough."""
    names = _axis_names(program) if conditions else {}
    subjects: list[str | None] = []
    allowed: dict[str, np.ndarray] = {}
    for condition in conditions:
        symbol, holds = _subject(condition)
        subjects.append(symbol)
        if symbol:
            allowed[symbol] = allowed.get(symbol, holds) & holds
    rules = {symbol: f"{names[symbol]} must be {_describe(holds)}" for symbol, holds in allowed.items() if holds.any()}
    sound = SoundNotes.of(program.metadata)
    return [
        sound.too_long()
        if sound and condition.node == CLIP_LIMIT
        else f"node '{condition.node}' cannot take these sizes: {rules.get(symbol or '') or _formula(condition, names)}"
        for condition, symbol in zip(conditions, subjects, strict=True)
    ]


def _atoms(condition: Condition) -> list[dims.Atom]:
    return sorted(dims.symbols(condition.left) | dims.symbols(condition.right))


def _subject(condition: Condition) -> tuple[str | None, np.ndarray]:
    """The one size that decides a condition, if there is one, and whether it holds at each of `_SIZES`."""
    atoms = _atoms(condition)
    if condition.broadcasts and len(atoms) > 1:
        atoms = []
    for atom in atoms if all(atom.kind == "symbol" for atom in atoms) else ():
        tried = _OTHER_SIZES if len(atoms) > 1 else _OTHER_SIZES[:1]
        others = [{other.text: size for other in atoms} for size in tried]
        first, *rest = (_holds(condition, sizes | {atom.text: _SIZES}) for sizes in others)
        if first.any() and (not rest or not first.all()) and all(np.array_equal(first, holds) for holds in rest):
            return atom.text, first
    return None, np.zeros(0, bool)


def _holds(condition: Condition, sizes: Mapping[str, Any]) -> np.ndarray:
    with np.errstate(all="ignore"):
        left, right = _evaluate(condition.left, sizes), _evaluate(condition.right, sizes)
    return left == right if condition.equal else left >= right


def _evaluate(dim: Dim, sizes: Mapping[str, Any]) -> Any:
    total = 0.0
    for atoms, coefficient in dims.terms_of(dim):
        term = float(coefficient)
        for atom in atoms:
            arguments = [_evaluate(argument, sizes) for argument in atom.arguments]
            term = term * (_COMBINE[atom.kind](*arguments) if arguments else sizes[atom.text])
        total = total + term
    return total


def _describe(holds: np.ndarray) -> str:
    sizes = np.flatnonzero(holds) + 1
    low, high = int(sizes[0]), int(sizes[-1])
    if len(sizes) <= 2:
        return " or ".join(map(str, sizes))
    span = holds[low - 1 : high]
    periods = (int(size - low) for size in sizes[1:] if size - low <= _MAX_PERIOD)
    period = next((step for step in periods if np.array_equal(span[step:], span[:-step])), 0)
    pattern = _pattern(sorted(int(size) % period for size in sizes[sizes < low + period]), period) if period else None
    if pattern is None:
        return f"one of {', '.join(map(str, sizes[:8]))}{', ...' * (len(sizes) > 8)}"
    parts = [pattern] if pattern else []
    parts += [f"at least {low}"] if low > period else []
    parts += [f"at most {high}"] if high + period <= len(holds) else []
    return (", and " if "," in pattern else " and ").join(parts) or "at least 1"


def _pattern(rests: list[int], period: int) -> str | None:
    multiple, spare = f"a multiple of {period}", len(rests) - 1
    if not spare:
        return "" if period == 1 else f"{rests[0]} more than {multiple}" if rests[0] else multiple
    if rests == [0, *range(period - spare, period)]:
        return f"{multiple}, or up to {spare} less"
    return f"{multiple}, or up to {spare} more" if rests == [*range(spare + 1)] else None


def _solved(condition: Condition) -> tuple[Dim, Dim]:
    """Its sides. A formula that broadcasting has made of one size is shown as that size, if trials agree."""
    for formula, other in ((condition.left, condition.right), (condition.right, condition.left)):
        own = list(dims.symbols(formula) - dims.symbols(other))
        if condition.equal and len(own) == 1 and dims.symbols(other) and not dims.counts([formula, other]):
            sizes: dict[str, Any] = {atom.text: np.array(_OTHER_SIZES) + 1 for atom in _atoms(condition)}
            wanted = _evaluate(other, sizes)
            exact, above = (_holds(condition, sizes | {own[0].text: wanted + extra}) for extra in (0, 1))
            if exact.all() and not above.any():
                return dims.symbol(own[0].text), other
    return condition.left, condition.right


def _formula(condition: Condition, names: Mapping[str, str]) -> str:
    sides = condition.broadcasts or _solved(condition)
    left, right = (names.get(str(side), str(side)) for side in sides)
    spelled_out = set(map(str, sides)) & names.keys()
    legend = [
        f"{atom.text} is {names.get(atom.text, 'a length that the data decides')}"
        for atom in _atoms(condition)
        if atom.text not in spelled_out
    ]
    rule = f"{left} must {'equal' if condition.equal else 'be at least'} {right}"
    rule += ", unless one of them is 1" if condition.broadcasts else ""
    return f"{rule}, where {' and '.join(legend)}" if legend else rule


def _axis_names(program: Program) -> dict[str, str]:
    roles = _image_roles(program)
    names = {str(kept.size): "the cache's length" for kept in program.kept_sizes if kept.is_length}
    for port in reversed(program.inputs):
        for axis, size in enumerate(port.view.shape):
            where = f"axis {axis} of input '{port.name}'"
            if isinstance(size, dims.Expr):
                names[str(size)] = f"{roles[str(size)]} ({where})" if str(size) in roles else where
    return names


def _image_roles(program: Program) -> dict[str, str]:
    """A window with two axes shows which sizes are the batch, the height and the width."""
    roles: dict[str, str] = {}
    for op in program.operations:
        if isinstance(op, Convolution | Pool) and min(op.window.height, op.window.width) > 1:
            found = [sorted(dims.symbols(size)) for size in op.input.shape[:3]]
            for role, atoms in zip(("batch", "height", "width"), found, strict=True):
                if len(atoms) == 1 and found.count(atoms) == 1:
                    roles.setdefault(atoms[0].text, role)
    return roles
