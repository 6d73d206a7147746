"""Instructions as little-endian 32-bit words: an opcode, then the fields in order. A list starts with its length."""

import functools
from collections.abc import Callable, Iterator, Sequence
from typing import Any, Literal, NamedTuple, get_args, get_origin, get_type_hints

import numpy as np

from weebill.backends.npu.isa import INSTRUCTIONS, MAX_INSTRUCTIONS, Instruction, Loop
from weebill.support.errors import Error


class Codec(NamedTuple):
    write: Callable[[Any, list[int]], None]
    read: Callable[[Iterator[int]], Any]


def encode(loops: Sequence[Loop], instructions: Sequence[Instruction]) -> bytes:
    words: list[int] = []
    _codec(tuple[Loop, ...]).write(loops, words)
    for instruction in instructions:
        words.append(INSTRUCTIONS.index(type(instruction)))
        _codec(INSTRUCTIONS[words[-1]]).write(instruction, words)
    try:
        return np.array(words, "<i4").tobytes()
    except OverflowError as error:
        raise Error("an instruction has a number that does not fit in 32 bits") from error


def decode(code: bytes) -> tuple[tuple[Loop, ...], list[Instruction]]:
    words = iter(np.frombuffer(code, "<i4", len(code) // 4).tolist())
    instructions: list[Instruction] = []
    try:
        loops = _codec(tuple[Loop, ...]).read(words)
        for opcode in words:
            instructions.append(_codec(_chosen(INSTRUCTIONS, opcode)).read(words))
    except StopIteration:
        raise Error(f"the code ends inside instruction {len(instructions)}") from None
    except ValueError as error:
        raise Error(f"instruction {len(instructions)} cannot be decoded: {error}") from error
    if len(instructions) > MAX_INSTRUCTIONS:
        raise Error(f"there are {len(instructions):,} instructions; the limit is {MAX_INSTRUCTIONS:,}")
    return loops, instructions


def field_types(kind: Any) -> dict[str, Any]:
    """Those of a dataclass or a named tuple."""
    hints = get_type_hints(kind)
    return {name: hints[name] for name in kind.__match_args__}


def _chosen(choices: Sequence[Any], word: int) -> Any:
    if not 0 <= word < len(choices):
        raise ValueError(f"{word} is not a code from 0 to {len(choices) - 1}")
    return choices[word]


@functools.cache
def _codec(kind: Any) -> Codec:
    if kind is int:
        return Codec(lambda value, words: words.append(value), next)
    if get_origin(kind) is Literal:
        names = get_args(kind)
        return Codec(lambda value, words: words.append(names.index(value)), lambda words: _chosen(names, next(words)))
    if get_origin(kind) is tuple:
        return _list_codec(_codec(get_args(kind)[0]))
    fields = {name: _codec(hint) for name, hint in field_types(kind).items()}

    def write(value: Any, words: list[int]) -> None:
        for name, codec in fields.items():
            codec.write(getattr(value, name), words)

    return Codec(write, lambda words: kind(*[codec.read(words) for codec in fields.values()]))


def _list_codec(item: Codec) -> Codec:
    def write(values: Sequence[Any], words: list[int]) -> None:
        words.append(len(values))
        for value in values:
            item.write(value, words)

    def read(words: Iterator[int]) -> tuple[Any, ...]:
        if (count := next(words)) < 0:
            raise ValueError(f"a list has length {count}")
        return tuple([item.read(words) for _ in range(count)])

    return Codec(write, read)
