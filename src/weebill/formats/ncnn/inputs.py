"""The types of a model's inputs. ncnn needs none, so a file gives a hint at most."""

from collections import defaultdict, deque
from collections.abc import Callable, Collection, Iterator
from typing import Any

import numpy as np

from weebill.formats.importer import DeclaredShape
from weebill.formats.ncnn.layer import OPERATORS
from weebill.formats.ncnn.param import SHAPE_HINTS, ArrayParameter, LayerLine
from weebill.formats.size_hints import hinted_name
from weebill.ir.ops.dtypes import FLOAT32, INT32
from weebill.support.errors import Error

INPUT_PARAMETERS = {
    "w": (0, 0),
    "h": (1, 0),
    "d": (11, 0),
    "c": (2, 0),
    "shape_hints": (SHAPE_HINTS, ArrayParameter.INTEGERS),
}
AXES = "depth", "height", "width"
TAKE_INTEGERS = ("Embed", "Dequantize", "Requantize")
PASS_INTEGERS = ("Split", "Noop", "Reshape", "Flatten", "Squeeze", "ExpandDims", "Crop", "Slice", "Concat", "Permute")


class InputTypes:
    def __init__(self, records: list[LayerLine]) -> None:
        self.readers: defaultdict[str, list[LayerLine]] = defaultdict(list)
        for record in records:
            for name in record.inputs:
                self.readers[name].append(record)
        self.several = sum(len(record.outputs) for record in records if record.kind == "Input") > 1

    def dtype(self, name: str) -> np.dtype:
        reached = self._reached(name, lambda kind: kind in PASS_INTEGERS)
        return INT32 if any(record.kind in TAKE_INTEGERS for _, record in reached) else FLOAT32

    def shape(self, record: LayerLine, name: str, loose: Collection[str] | None) -> DeclaredShape | None:
        """The Input layer's sizes, with the gaps filled from the first layer that tells. None if none does.

        The `loose` axes are free, with those sizes as hints. If `loose` is None, the sizes are not used at all.
        """
        hint = [] if loose is None else _hint(record.resolve(INPUT_PARAMETERS))
        expected = self._expected(name)
        if hint and (expected is None or len(expected) != len(hint)):
            expected = [None] * len(hint)
        if expected is None:
            return None
        axes = ["channels", *AXES[1 - len(expected) :]] if len(expected) > 2 else AXES[-len(expected) :]
        prefix, sizes = f"{name}_" if self.several else "", []
        for given, size, axis in zip(hint or [0] * len(expected), expected, axes, strict=True):
            if given > 0:
                is_loose = loose and axis in loose and not isinstance(size, int)
                size = hinted_name(size if isinstance(size, str) else axis, given) if is_loose else given
            sizes.append(prefix + size if isinstance(size, str) else size)
        return sizes

    def _expected(self, name: str) -> DeclaredShape | None:
        for blob, record in self._reached(name, lambda kind: kind in OPERATORS and OPERATORS[kind].keeps_channels):
            operator = OPERATORS.get(record.kind)
            if operator and operator.expects and record.inputs[0] == blob:
                try:
                    return operator.expects(record.resolve(operator.parameters))
                except Error:
                    return [None] * 3  # the layer reports its fault when its turn comes
        return None

    def _reached(self, name: str, passes: Callable[[str], bool]) -> Iterator[tuple[str, LayerLine]]:
        """The layers that read a blob, or what becomes of it in layers that pass, the nearest first."""
        waiting, seen = deque([name]), {name}
        while waiting:
            blob = waiting.popleft()
            for record in self.readers[blob]:
                yield blob, record
                if passes(record.kind):
                    waiting.extend(output for output in record.outputs if output not in seen)
                    seen.update(record.outputs)


def _hint(p: Any) -> list[int]:
    """A size that is not positive is free."""
    if p.d or p.c or p.h or p.w:
        return [p.c, p.d, p.h, p.w] if p.d else [p.c, p.h, p.w] if p.c else [p.h, p.w] if p.h else [p.w]
    if len(p.shape_hints) not in (4, 5):
        return []
    rank, *sizes = p.shape_hints
    if rank == 3:
        sizes[2] = sizes[-1]  # the longer form has a depth before the channels
    return sizes[:rank][::-1]
