"""Finds the streams for an Ethos-U85 in which Vela 5.2 may have given a layer another's table.

The NPU holds eight tables. Vela remembers one slot for each layer: the last. So if the layers of a cascade have more
tables, which take turns in the slots, all but a layer's last rows look up the wrong one.
"""

from collections.abc import Iterator

import numpy as np

_CONFIG, _STREAM = 1, 2  # the driver's actions
_DMA_START, _DMA_TARGET_REGION, _DMA_SOURCE, _DMA_TARGET = 0x10, 0x131, 0x4030, 0x4031
_HAS_WORD, _INTERNAL = 0x4000, 0x100


def moves_a_table(payload: bytes) -> bool:
    """Whether any is loaded into more than one slot."""
    registers, slots = dict[int, int](), dict[int, int]()
    for code, value in _commands(payload):
        registers[code] = value
        if code == _DMA_START and registers[_DMA_TARGET_REGION] & _INTERNAL:
            slot = registers[_DMA_TARGET]
            if slots.setdefault(registers[_DMA_SOURCE], slot) != slot:
                return True
    return False


def _commands(payload: bytes) -> Iterator[tuple[int, int]]:
    """Each one's code, and its second word or else its parameter."""
    words = iter(np.frombuffer(payload, "<u4")[1:].tolist())
    while (action := next(words) & 255) != _STREAM:
        if action == _CONFIG:
            next(words), next(words)
    for word in words:
        yield word & 0xFFFF, next(words) if word & _HAS_WORD else word >> 16
