"""What a model takes and gives."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from weebill.session import Port, checked_inputs
from weebill.support.errors import Error
from weebill.support.formatting import shape_text
from weebill.support.limits import MAX_ELEMENTS

Shapes = Mapping[str, Sequence[int | str]]


@dataclass(frozen=True)
class Ports:
    inputs: dict[str, Port]  # a free size with a hint shows the hint
    accepted: dict[str, Port]  # the same inputs, with every free size as None
    outputs: dict[str, Port]
    metadata: dict[str, str] = field(default_factory=dict)

    def frame_format(self, name: str) -> str | None:
        """If the model preprocesses this input: rgb, bgr, grey or nv12."""
        return self.metadata.get("frame_format") if self.metadata.get("preprocess") == name else None

    def checked(self, feed: Mapping[str, Any]) -> dict[str, np.ndarray]:
        """The feed as the runtime would get it, in the inputs' order."""
        return dict(zip(self.inputs, checked_inputs(feed, self.accepted), strict=True))

    def accepts(self, feed: Mapping[str, Any]) -> bool:
        try:
            self.checked(feed)
        except Error:
            return False
        return True

    def input_shapes(self, given: Shapes) -> dict[str, tuple[int | None, ...]]:
        """The shape of each input, with the free sizes that `given` pins."""
        shapes = {name: port.shape for name, port in self.inputs.items()}
        for name, sizes in given.items():
            if name not in shapes:
                raise Error(f"the model has no input named {name!r}; it has {', '.join(map(repr, shapes))}")
            own = self.accepted[name].shape
            pinned = tuple(size if isinstance(size, int) else None for size in sizes)
            if len(own) != len(pinned) or any(a not in (None, b) for a, b in zip(own, pinned, strict=True)):
                raise Error(f"input {name!r} must have shape {shape_text(own)}, not {shape_text(sizes)}")
            if any(size is not None and not 0 <= size <= MAX_ELEMENTS for size in pinned):
                raise Error(f"the sizes of input {name!r} must be from 0 to {MAX_ELEMENTS}, not {shape_text(sizes)}")
            shapes[name] = pinned
        return shapes
