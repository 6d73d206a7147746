"""Loops and instructions as text that a person can edit, and back."""

import functools
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, get_args, get_origin

from weebill.backends.npu import lanes
from weebill.backends.npu.encoding import field_types
from weebill.backends.npu.isa import (
    INSTRUCTIONS,
    Argument,
    Axis,
    Element,
    Instruction,
    LaneStep,
    Loop,
    MemoryView,
    Space,
)
from weebill.support.errors import Error

_MNEMONICS = {kind.__name__.lower(): kind for kind in INSTRUCTIONS}
_VIEW = re.compile(r"(\w+):(\w+)@(-?\d+)\[([\d,-]*)\](?:/\[([\d,-]*)\])?")
_AXIS = re.compile(r"(\d+)x(\d+)@(?:(-?\d+)\+(\d+)|\[([\d,-]+)\])")
_LOOP = re.compile(r"loop (\d+) interval=(\d+) registers=(\d+)")
_STEP = re.compile(r"(\d+): (?:r(\d+) = )?(\w+)(.*)")
_fields: Callable[[Any], dict[str, Any]] = functools.cache(field_types)


def disassemble(loops: Sequence[Loop], instructions: Iterable[Instruction]) -> Iterator[str]:
    for index, loop in enumerate(loops):
        yield f"loop {index} interval={loop.interval} registers={loop.registers}"
        yield from (f"  {step.time}: {step_text(step)}" for step in loop.steps)
    for index, instruction in enumerate(instructions):
        yield f"{instruction_text(instruction)}  # {index}"


def instruction_text(instruction: Instruction) -> str:
    fields = (f"{name}={_text(getattr(instruction, name))}" for name in _fields(type(instruction)))
    return " ".join([type(instruction).__name__.lower(), *fields])


def step_text(step: LaneStep) -> str:
    name = lanes.OPERATIONS[step.operation].name
    return " ".join([name if name == "store" else f"r{step.target} = {name}", *map(_argument_text, step.arguments)])


def view_text(view: MemoryView) -> str:
    text = f"{view.space}:{view.element}@{view.address}[{_joined(view.shape)}]"
    return text if view == MemoryView.dense(*view[:4]) else f"{text}/[{_joined(view.strides)}]"


def assemble(lines: Iterable[tuple[int, str]]) -> tuple[list[Loop], list[Instruction]]:
    """From numbered lines."""
    loops: list[Loop] = []
    instructions = []
    for number, line in lines:
        text = " ".join(line.partition("#")[0].lower().split())
        try:
            if found := _LOOP.fullmatch(text):
                if int(found[1]) != len(loops):
                    raise ValueError(f"the next loop is number {len(loops)}")
                loops.append(Loop(int(found[2]), int(found[3]), ()))
            elif loops and (found := _STEP.fullmatch(text)):
                loops[-1] = loops[-1]._replace(steps=(*loops[-1].steps, _step(found)))
            elif text:
                instructions.append(_instruction(*text.split()))
        except ValueError as error:
            raise Error(f"line {number}: {error}") from error
    return loops, instructions


def parse_view(text: str) -> MemoryView:
    if not (found := _VIEW.fullmatch(text)):
        raise ValueError(f"expected a view such as sram:i8@64[2,3] or dram:u8@0[2,3]/[8,1], not {text!r}")
    space, element = _parse(Space, found[1]), _parse(Element, found[2])
    view = MemoryView.dense(space, element, int(found[3]), _numbers(found[4]))
    return view if found[5] is None else view._replace(strides=_numbers(found[5]))


def _joined(numbers: Iterable[int]) -> str:
    return ",".join(map(str, numbers))


def _numbers(text: str) -> tuple[int, ...]:
    return tuple(map(int, text.split(","))) if text else ()


def _text(value: Any) -> str:
    if isinstance(value, MemoryView):
        return view_text(value)
    if isinstance(value, Axis):
        starts = f"[{_joined(value.listed)}]" if value.listed else f"{value.first}+{value.stride}"
        return f"{value.taps}x{value.dilation}@{starts}"
    return ";".join(map(_text, value)) if isinstance(value, tuple) else str(value)


def _parse(kind: Any, text: str) -> Any:
    if kind is int:
        return int(text)
    if kind is MemoryView:
        return parse_view(text)
    if kind is Axis:
        if not (found := _AXIS.fullmatch(text)):
            raise ValueError(f"expected an axis such as 3x1@-1+2 or 1x1@[0,0,1], not {text!r}")
        taps, dilation, first, stride = (int(number or 0) for number in found.groups()[:4])
        return Axis(taps, dilation, first, stride, _numbers(found[5]))
    if get_origin(kind) is tuple:
        return tuple(_parse(get_args(kind)[0], part) for part in text.split(";")) if text else ()
    return _one_of(get_args(kind), text)


def _one_of(names: Iterable[str], text: str) -> str:
    if text not in names:
        raise ValueError(f"expected one of {', '.join(names)}, not {text!r}")
    return text


def _instruction(mnemonic: str, *words: str) -> Instruction:
    kind = _MNEMONICS[_one_of(_MNEMONICS, mnemonic)]
    given = {name: text for name, _, text in (word.partition("=") for word in words)}
    if given.keys() != _fields(kind).keys() or len(given) < len(words):
        raise ValueError(f"{mnemonic} takes {' '.join(f'{name}=' for name in _fields(kind))}, once each")
    return kind(*(_parse(hint, given[name]) for name, hint in _fields(kind).items()))


def _step(found: re.Match[str]) -> LaneStep:
    code = lanes.CODES[_one_of(lanes.CODES, found[3])]
    return LaneStep(int(found[1]), code, int(found[2] or 0), tuple(map(_argument, found[4].split())))


def _argument_text(argument: Argument) -> str:
    if argument.kind == "f":
        return f"{lanes.float_of(argument)!s}f"
    return str(argument.value) if argument.kind == "i" else f"{argument.kind}{argument.value}"


def _argument(text: str) -> Argument:
    kind: Any = text[0]
    if kind in "rsh":
        return Argument(kind, int(text[1:]))
    return lanes.float_argument(float(text[:-1])) if text.endswith("f") else Argument("i", int(text))
