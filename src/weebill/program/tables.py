"""The records of a .wb file that are not operations. A record refers only to records before it."""

from __future__ import annotations

import enum
from dataclasses import dataclass
from typing import Any

from weebill.program import fields
from weebill.program.fields import Group, Record, Type

MAGIC = b"WEEBILL\0"
VERSION = 2
HEADER_BYTES = 64
ALIGNMENT = 64
FIRST_OPERATION = 32
FIRST_SKIPPABLE = 192  # a runtime passes over a record that it does not know from this code on
MAX_FUSED_LAYERS = 32
MAX_PACE = 64
MAX_STRIP_BEATS = 64
MAX_FUSED_HEIGHT = 1 << 15
MAX_LEAD = 1 << 10


class Formula(enum.IntEnum):
    INPUT = 0  # axis b of input a
    COUNT = 1  # set while the model runs, from 0 to a
    ADD = 2
    SUBTRACT = 3
    MULTIPLY = 4
    FLOOR_DIVIDE = 5
    MIN = 6
    MAX = 7
    KEPT = 8  # 0 at first, and then as a KeptSize says
    GROWING_COUNT = 9  # set while the model runs; buffers may depend on it


class Place(enum.IntEnum):
    ARENA = 0
    WEIGHTS = 1
    INPUT = 2  # the caller's memory; the offset is the input's index
    STATE = 3  # the session's own; the offset finds its first contents among the weights


@dataclass(kw_only=True)
class Model(Record, code=1):
    """Starts a model. The records up to the next Model belong to it."""

    name: str = fields.text()
    takes_empty: int = fields.flag()  # a free size may be 0


@dataclass(kw_only=True)
class Dim(Record, code=2):
    formula: int = fields.choice(Formula)
    a: Any = fields.dim()
    b: Any = fields.dim()


@dataclass(kw_only=True)
class Buffer(Record, code=3):
    """A state with `rows` starts as zeros, and has that many equal parts. Each is the bytes of a longer row from
    `origin` on, and keeps those that it still has when the sizes change."""

    place: int = fields.choice(Place)
    offset: Any = fields.dim()
    bytes: Any = fields.dim()
    rows: Any = fields.dim()
    origin: Any = fields.dim()


@dataclass(kw_only=True)
class Tensor(Record, code=4):
    """A view of a buffer. The offset and the strides count elements."""

    buffer: int = fields.integer()
    type: int = fields.choice(Type)
    offset: Any = fields.dim()
    shape: Any = fields.dims()
    strides: Any = fields.dims()


@dataclass(kw_only=True)
class Port(Record, code=5):
    """An input or an output. A scale of 0 means that it is not quantized."""

    is_output: int = fields.flag()
    name: str = fields.text()
    tensor: int = fields.integer()
    scale: float = fields.real()
    zero: int = fields.signed()
    hints: Any = fields.words()  # for each axis of an input: the size that a session starts with, or 0
    is_squeezed: int = fields.flag()  # an output that is described without its axes of size 1


@dataclass(kw_only=True)
class Check(Record, code=6):
    """Sizes must give `left == right` if `equal`, else `left >= right`."""

    left: Any = fields.dim()
    right: Any = fields.dim()
    equal: int = fields.flag()
    message: str = fields.text()


@dataclass(kw_only=True)
class KeptSize(Record, code=7):
    """After each run that succeeds, the KEPT dim `size` takes the value of `next`."""

    size: Any = fields.dim()
    next: Any = fields.dim()
    is_length: int = fields.flag()  # of a cache
    can_be_cut: int = fields.flag()  # lowering it undoes the runs since it was that low


@dataclass(kw_only=True)
class Note(Record, code=FIRST_SKIPPABLE):
    key: str = fields.text()
    value: str = fields.text()


@dataclass(kw_only=True)
class Strips(Group):
    """How a fused run is cut. It moves down each image in beats, and a strip is some beats."""

    length: int = fields.integer(0, MAX_FUSED_LAYERS)  # in layers
    images: Any = fields.size(1)
    strip_beats: Any = fields.size(1, MAX_STRIP_BEATS)  # at most
    least_band_beats: Any = fields.size()  # with fewer for each thread, the layers run whole


@dataclass(kw_only=True)
class FusedLayer(Record, code=FIRST_SKIPPABLE + 1):
    """Advice to run an operation in strips of rows, together with its neighbours. Without it the results are the same.

    At beat b it has done `b * pace + lead` rows of its result, and needs none before `b * pace - halo` any more.
    Each of `tensors` has its rows along its entry in `axes`, or -1 if it has only images. A window's input is first.
    Its entry in `lines` is the layer of the run whose line buffer stands in for its buffer, or -1.
    """

    step: int = fields.integer()  # the operation's index
    run: Strips = fields.group(Strips)  # of the run that starts here, if one does
    height: Any = fields.size(1, MAX_FUSED_HEIGHT)
    pace: int = fields.integer(1, MAX_PACE)
    lead: Any = fields.size(-MAX_LEAD, MAX_LEAD)
    halo: Any = fields.size(0, MAX_LEAD)
    row_bytes: Any = fields.size()  # of its line buffer, or 0
    kept: Any = fields.size(0, MAX_LEAD)  # rows that stay in it from one strip to the next
    tensors: Any = fields.tensor(None, many=True)
    axes: Any = fields.words()
    lines: Any = fields.words()
