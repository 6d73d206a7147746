"""What the rule of each operation works with: its function, its tensors, and the constants of the whole file."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from weebill.backends.firmware import c_text
from weebill.backends.firmware.c_text import loop, mentions, plus, type_of
from weebill.backends.firmware.memory.row_accesses import Stage, shape_of, strides_of
from weebill.backends.firmware.npu_call import CACHE_LINE
from weebill.ir.graph import dims
from weebill.program.operations import Operation
from weebill.program.tables import Place
from weebill.program.views import Buffer, View

Rule = Callable[["LayerFunction", Any], str]
Index = str | int

RULES: dict[type[Operation], Rule] = {}


def writes(*kinds: type[Operation]) -> Callable[[Rule], Rule]:
    """Registers `rule(layer, operation)`, which gives the body of the operation's function."""

    def register(rule: Rule) -> Rule:
        RULES.update(dict.fromkeys(kinds, rule))
        return rule

    return register


@dataclass
class Constant:
    name: str
    data: np.ndarray
    order: str
    is_for_npu: bool = False

    @property
    def alignment(self) -> int:
        return CACHE_LINE if self.is_for_npu else max(4, self.data.itemsize)


@dataclass
class Unit:
    """One family of kernels' version of all the layers. Equal constants, and equal kernels, are there once."""

    kernels: str
    constants: dict[object, Constant] = field(default_factory=dict)
    assembly: dict[tuple[str, ...], tuple[str, str]] = field(default_factory=dict)  # to the name and the parameters

    def constant(self, name: str, data: np.ndarray, order: str, is_for_npu: bool = False) -> str:
        key = data.dtype, data.tobytes(), is_for_npu
        if key not in self.constants:
            taken = sum(other.name.startswith(name) for other in self.constants.values())
            self.constants[key] = Constant(f"{name}{taken + 1 if taken else ''}", data, order, is_for_npu)
        return self.constants[key].name

    def padding(self, dtype: np.dtype, value: int, count: int) -> str:
        """At least `count` elements of this value."""
        name = f"padding_{type_of(dtype)}_{value}".replace("-", "minus")
        if name not in self.constants or len(self.constants[name].data) < count:
            self.constants[name] = Constant(name, np.full(count, value, dtype), "what lies outside an image")
        return name

    def kernel(self, title: str, parameters: str, lines: Sequence[str]) -> str:
        """The C for the function, as it must be called."""
        name, _ = self.assembly.setdefault(tuple(lines), (f"{title}_{len(self.assembly)}", parameters))
        return f"KERNEL({name})"


class TensorPointer:
    """A pointer in the function. Indices that are left out are 0."""

    def __init__(self, name: str, view: View, ring: tuple[int, int] | None) -> None:
        self.name, self.dtype, self.type = name, view.dtype, type_of(view.dtype)
        self.shape, self.strides = shape_of(view), strides_of(view)
        self._ring_rows, row_bytes = ring or (0, 0)
        steps = (stride * view.dtype.itemsize for stride in self.strides)
        self._ring_axis = next(axis for axis, step in enumerate(steps) if step == row_bytes) if ring else None

    def __getitem__(self, indices: Sequence[Index]) -> str:
        return f"{self.name}[{self._offset(indices)}]"

    def at(self, *indices: Index) -> str:
        return self.name if (offset := self._offset(indices)) == "0" else f"&{self.name}[{offset}]"

    def _offset(self, indices: Sequence[Index]) -> str:
        wrapped = list(indices)
        if (axis := self._ring_axis) is not None:
            wrapped[axis] = f"{indices[axis]} % {self._ring_rows}" if self._ring_rows > 1 else 0
        return plus(*zip(wrapped, self.strides, strict=False))


class LayerFunction:
    """The function of one stage. One that rolls does the single row `y` in each call."""

    def __init__(
        self,
        unit: Unit,
        index: int,
        stage: Stage,
        rolls: bool,
        offsets: Mapping[Buffer, int],
        rings: Mapping[Buffer, tuple[int, int]],
        scratch_at: int,
    ) -> None:
        self.unit, self.name, self.height, self.rolls = unit, f"layer{index}", stage.height, rolls
        self.operation = stage.operation
        self.kernel_name = "plain"
        self.scratch_bytes = 0
        self._offsets, self._rings, self._scratch_at = offsets, rings, scratch_at
        self._pointers: dict[str, str] = {}

    def tensor(self, name: str, view: View, written: bool = False) -> TensorPointer:
        kind, offset = f"{'const ' * (not written)}{type_of(view.dtype)} *", dims.as_int(view.offset)
        if view.buffer.place == Place.WEIGHTS:
            assert view.buffer.data is not None
            start = self.constant(name, view.buffer.data.reshape(-1).view(view.dtype), "as in the model")
            self._pointers[name] = f"{kind}const {name} = {plus((start, 1), (offset, 1))};"
        else:
            self._pointers[name] = f"{kind}const {name} = ({kind})AT({self.address(view)});"
        return TensorPointer(name, view, self._rings.get(view.buffer))

    def address(self, view: View) -> int:
        """In the arena."""
        return self._offsets[view.buffer] + dims.as_int(view.offset) * view.dtype.itemsize

    def constant(self, name: str, data: np.ndarray, order: str) -> str:
        return self.unit.constant(f"{self.name}_{name}", np.ascontiguousarray(data), order)

    def number(self, name: str, values: np.ndarray, index: str) -> str:
        """`values[index]`, from an array only if they differ."""
        if len(np.unique(values)) == 1:
            return c_text.literal(values[0])
        return f"{self.constant(name, values, f'[{len(values)}]')}[{index}]"

    def scratch(self, name: str, dtype: np.dtype, count: int) -> str:
        kind, start = type_of(dtype), self._scratch_at + self.scratch_bytes
        self._pointers[name] = f"{kind} *const {name} = ({kind} *)AT({start});"
        self.scratch_bytes += -(-count * dtype.itemsize // 8) * 8
        return name

    def rows(self, height: int, body: str) -> str:
        return body if self.rolls else loop("y", height, body)

    def each(self, shape: Sequence[int], body: Callable[[list[str]], str]) -> str:
        """Loops over all the axes, the first of which is the stage's rows, if it has any."""
        indices = [f"i{axis}" if axis or self.height == 1 else "y" for axis in range(len(shape))]
        code = body(indices)
        for index, size in reversed(list(zip(indices, shape, strict=True))):
            code = self.rows(size, code) if index == "y" else loop(index, size, code)
        return code

    def function(self, body: str) -> str:
        """A body that returns a status makes a function that does."""
        pointers = [line for name, line in self._pointers.items() if mentions(body, name)]
        parameters = ["uint8_t *arena", *["int y"] * self.rolls]
        code = "\n".join([*pointers, body, *["return 0;"] * mentions(body, "return")])
        uses = ("arena", "AT"), ("y", "y")
        unused = [f"(void){name};" for name, use in uses[: len(parameters)] if not mentions(code, use)]
        head = f"LAYER {'int' if mentions(body, 'return') else 'void'} {self.name}({', '.join(parameters)}) {{"
        return c_text.indented("\n".join([head, *unused, code, "}"]))
