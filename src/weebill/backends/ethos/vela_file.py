"""The .tflite file of one part, which only Vela reads.

Each operator is written with the scales that suit it. Where two disagree about a tensor, it is relabelled by a
TRANSPOSE that keeps the order, which Vela drops: it would refuse such a RESHAPE. A table is written as an operator
whose table Vela is known to generate, and those bytes are then replaced in the weights.

There is no uint8, which Vela 5.2 clamps wrongly in a TRANSPOSE and in a QUANTIZE that it fuses. Such codes are held
less 128, and tables change them where they come in and go out.
"""

from __future__ import annotations

import itertools
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from tflite import Padding

from weebill.backends.ethos import scales
from weebill.backends.ethos.shapes import as_image, sizes, unshaped
from weebill.backends.firmware.npu_call import CommandStream
from weebill.backends.tflite import tensors
from weebill.backends.tflite.packing import pack
from weebill.formats.tflite.file import Operator, Subgraph
from weebill.formats.tflite.tensors import TfliteTensor
from weebill.ir.functions import multiply_double_rounding
from weebill.ir.graph import Graph, Quantization, Shape, Value
from weebill.ir.ops.dtypes import INT8, INT16, INT32, UINT8
from weebill.ir.ops.requantization import fixed_point
from weebill.support.errors import Error

CODES = np.arange(-128, 128).astype(INT8)  # in the order of the NPU's tables


def signed(codes: Any, dtype: np.dtype) -> Any:
    """As the file holds codes of this type."""
    return np.subtract(codes, 128, dtype=INT32) if dtype == UINT8 else codes


def held_type(dtype: np.dtype) -> np.dtype:
    return INT8 if dtype == UINT8 else dtype


class VelaFile:
    """A label is a tensor's scale and zero point."""

    def __init__(self, graph: Graph) -> None:
        self.graph, self.readers = graph, graph.readers()
        self.source = ""  # the name of the node that is being written
        self.sources: dict[str, str] = {}  # that of each tensor, by the tensor's name
        self.held: dict[Value, TfliteTensor] = {}
        self.unsigned: dict[Value, TfliteTensor] = {}  # the inputs and outputs of uint8, with their very bytes
        self._views: dict[tuple[TfliteTensor, tuple[int, ...], Quantization], TfliteTensor] = {}
        self._operators: list[Operator] = []
        self._tables: dict[bytes, bytes] = {}  # by their placeholders

    def label(self, x: Value) -> Quantization:
        """Its tensor's, which an operator that only moves codes had best keep."""
        if held := self.held.get(unshaped(x)):
            return held.quantization
        zero = signed(x.quantization.zero, x.dtype) if x.quantization and x.dtype != INT16 else 0
        return tensors.label(scales.source_scale(x), np.clip(zero, -128, 127))

    def shape(self, x: Value) -> Shape:
        """Its tensor's, in which an elementwise operator can be fused with the one before."""
        held = self.held.get(unshaped(x))
        return held.shape if held else as_image(x.shape)

    def read(self, x: Value, label: Quantization | None = None, shape: Shape | None = None) -> TfliteTensor:
        label, shape = label or self.label(x), (x.shape if shape is None else shape) or (1,)
        if x.data is not None:
            return tensors.constant(signed(x.data, x.dtype).reshape(sizes(shape)), held_type(x.dtype), label)
        if (root := unshaped(x)) not in self.held:
            is_unsigned = x.dtype == UINT8
            self.held[root] = self._flipped(self.read_bytes(x)) if is_unsigned else self._tensor(x.dtype, shape, label)
        return self._view(self.held[root], label, shape)

    def read_bytes(self, x: Value) -> TfliteTensor:
        """Of an input of uint8."""
        if (root := unshaped(x)) not in self.unsigned:
            self.unsigned[root] = self._tensor(INT8, as_image(x.shape), self.label(x))
        return self.unsigned[root]

    def add(
        self,
        kind: str,
        inputs: Sequence[TfliteTensor],
        dtype: np.dtype,
        shape: Shape,
        label: Quantization,
        **options: Any,
    ) -> TfliteTensor:
        result = self._tensor(held_type(dtype), shape or (1,), label)
        self._operators.append(Operator(kind, list(inputs), [result], defaultdict(int, options)))
        return result

    def move(self, kind: str, inputs: Sequence[TfliteTensor], shape: Shape, **options: Any) -> TfliteTensor:
        """An operator whose result has its first input's type and label."""
        return self.add(kind, inputs, inputs[0].dtype, shape, inputs[0].quantization, **options)

    def copy(self, x: TfliteTensor) -> TfliteTensor:
        """Vela folds nothing across it."""
        return self._maxima(x, (1,) * (4 - len(x.shape)) + x.shape, 1)

    def row_maxima(self, x: TfliteTensor, image: tuple[int, ...]) -> TfliteTensor:
        return self._maxima(x, image, image[2])

    def look_up(self, x: TfliteTensor, table: np.ndarray) -> TfliteTensor:
        """`table` has the result of each of CODES."""
        if self._is_transposed(x):  # Vela would fuse them, and leave a small U55 no room for the table
            x = self._view(self.copy(x), x.quantization, x.shape)
        steps = CODES.astype(INT32) - x.zero

        def leaky(scale: float) -> np.ndarray:
            slopes = np.where(steps < 0, 0.5, 1) * (x.scale32 / np.float32(scale))
            return (multiply_double_rounding(steps, *fixed_point(slopes)) + x.zero).astype(INT8)

        settings = (float(np.float32(x.scale * step / 512)) for step in itertools.count(768 + len(self._tables)))
        label = tensors.label(self.placeholder(table.astype(INT8), settings, leaky), x.zero)
        return self.add("LEAKY_RELU", [x], INT8, x.shape, label, Alpha=0.5)

    def placeholder(self, table: np.ndarray, settings: Iterable[float], generate: Callable[[float], Any]) -> float:
        """The first setting from which Vela generates a new table.

        Equal tables get one each too. Vela would not load the second, though on a small U55 a TRANSPOSE overwrites it.
        """
        setting = next(one for one in settings if generate(one).tobytes() not in self._tables)
        self._tables[generate(setting).tobytes()] = table.tobytes()
        return setting

    def contents(self) -> bytes:
        for y in self.graph.results:
            if y.dtype == UINT8 and (root := unshaped(y)) not in self.unsigned:
                self.unsigned[root] = self._flipped(self.held[root])
        ports = self.held | self.unsigned
        inputs, outputs = ([ports[unshaped(x)] for x in end] for end in (self.graph.inputs, self.graph.results))
        return pack([Subgraph([], inputs, outputs, self._operators)], {})

    def with_tables(self, stream: CommandStream) -> CommandStream:
        weights = bytearray(stream.weights)
        for placeholder, table in self._tables.items():
            if (at := stream.weights.find(placeholder)) < 0:
                raise Error("this release of Vela generates its tables otherwise: install the one of the extra `ethos`")
            while at >= 0:
                weights[at : at + len(table)] = table
                at = stream.weights.find(placeholder, at + len(table))
        return replace(stream, weights=bytes(weights))

    def _tensor(self, dtype: np.dtype, shape: Shape, label: Quantization) -> TfliteTensor:
        self.sources[name := f"t{len(self.sources)}"] = self.source
        return tensors.tensor(name, dtype, shape, label)

    def _maxima(self, x: TfliteTensor, image: tuple[int, ...], width: int) -> TfliteTensor:
        window = {"Padding": Padding.VALID, "StrideH": 1, "StrideW": 1, "FilterHeight": 1, "FilterWidth": width}
        shape = *image[:2], image[2] - width + 1, image[3]
        return self.move("MAX_POOL_2D", [self._view(x, x.quantization, image)], shape, **window)

    def _is_transposed(self, x: TfliteTensor) -> bool:
        if held := next((held for (held, _, _), view in self._views.items() if view is x), None):
            return self._is_transposed(held)
        return any(operator.kind == "TRANSPOSE" and operator.outputs[0] is x for operator in self._operators)

    def _flipped(self, x: TfliteTensor) -> TfliteTensor:
        return self.look_up(x, CODES ^ -128)

    def _view(self, held: TfliteTensor, label: Quantization, shape: Shape) -> TfliteTensor:
        if (key := (held, tuple(sizes(shape)), label)) == (held, held.shape, held.quantization):
            return held
        if key not in self._views and label == held.quantization:
            self._views[key] = self.move("RESHAPE", [held, tensors.constant(shape)], shape)
        elif key not in self._views:
            inputs = [self._view(held, held.quantization, shape), tensors.constant(np.arange(len(shape)))]
            self._views[key] = self.add("TRANSPOSE", inputs, held.dtype, shape, label)
        return self._views[key]
