"""A session that also shows what the runtime knows of its own work."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from weebill.binding import text
from weebill.errors import Error
from weebill.limits import MAX_ELEMENTS
from weebill.session import Session

Shapes = Mapping[str, Sequence[int | str]]


@dataclass
class Step:
    operation: str
    kernel: str  # empty until the sizes are known
    sources: list[str]
    multiply_adds: int
    seconds: float


class Probe(Session):
    @property
    def arena_bytes(self) -> int | None:
        """None until the sizes are known."""
        return self._runtime.wb_arena_bytes(self._handle) or None

    def frame_format(self, name: str) -> str | None:
        """If the model preprocesses this input: rgb, bgr, grey or nv12."""
        return self.metadata.get("frame_format") if self.metadata.get("preprocess") == name else None

    def set_profiling(self, on: bool) -> None:
        self._runtime.wb_set_profiling(self._handle, on)

    def steps(self) -> list[Step]:
        return [
            Step(text(s.operation), text(s.kernel), text(s.source).splitlines(), int(s.multiply_adds), s.seconds)
            for s in self._all(self._runtime.wb_step)
        ]

    def input_shapes(self, given: Shapes) -> dict[str, tuple[int | None, ...]]:
        """The shape of each input, with the free sizes that `given` pins."""
        shapes = {name: port.shape for name, port in self.inputs.items()}
        for name, sizes in given.items():
            if name not in shapes:
                raise Error(f"the model has no input named {name!r}; it has {', '.join(map(repr, shapes))}")
            own, pinned = shapes[name], tuple(size if isinstance(size, int) else None for size in sizes)
            if len(own) != len(pinned) or any(a not in (None, b) for a, b in zip(own, pinned, strict=True)):
                raise Error(f"input {name!r} must have shape {shape_text(own)}, not {shape_text(sizes)}")
            if any(size is not None and not 0 < size <= MAX_ELEMENTS for size in pinned):
                raise Error(f"the sizes of input {name!r} must be from 1 to {MAX_ELEMENTS}, not {shape_text(sizes)}")
            shapes[name] = pinned
        return shapes

    def resize(self, given: Shapes) -> None:
        """Plans for these sizes without running, unless a size is still free."""
        shapes = list(self.input_shapes(given).values())
        if not any(None in shape for shape in shapes):
            self._resize(shapes)


def shape_text(shape: Sequence[int | str | None]) -> str:
    return f"[{', '.join('any' if size is None else str(size) for size in shape)}]"
