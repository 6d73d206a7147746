"""A tensor as the file describes it: its type, its quantization and its stored elements."""

import math
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from weebill.formats.block_matrix import Blocked
from weebill.ir.graph import Quantization, TensorType
from weebill.ir.ops.dtypes import FLOAT32, INT8, INT32, INT64, QUANTIZED, SUPPORTED, UINT8, limits
from weebill.support.errors import Error, UnsupportedError

# A resource variable's handle is a number that the reader hands out.
DTYPES: dict[str, np.dtype] = {dtype.name: dtype for dtype in SUPPORTED}
DTYPES.update(int2=INT8, int4=INT8, uint4=UINT8, bfloat16=FLOAT32, resource=INT32, complex64=FLOAT32, uint64=INT64)
COMPLEX = "complex64"
PACKED_BITS = {"int2": 2, "int4": 4, "uint4": 4}


class SparseLevel(NamedTuple):
    """One axis in storage order: dense, with a `size`, or compressed as the rows of a CSR matrix are."""

    size: int
    segments: np.ndarray | None
    indices: np.ndarray | None


class Sparsity(NamedTuple):
    order: list[int]  # the axis of each level; those past the rank lie inside a block
    blocked_axes: list[int]
    levels: list[SparseLevel]


@dataclass(eq=False)
class TfliteTensor:
    name: str
    kind: str  # the schema's name for the element type, in lower case
    shape: tuple[int, ...]
    signature: tuple[int, ...]  # the shape, with -1 for each free size
    stored: np.ndarray  # bytes; none unless it is a constant
    is_variable: bool
    scales: np.ndarray
    zeros: np.ndarray
    quantized_axis: int
    sparsity: Sparsity | None
    unsupported: str = ""  # what the file says of it that cannot be honoured
    block: tuple[int, ...] | None = None  # with it, `scales` has the tensor's rank, and an element for each block

    @property
    def limits(self) -> tuple[float, float]:
        """Of its type, which may be narrower than the dtype that holds it."""
        low, high = limits(self.dtype)
        spare_bits = 8 - PACKED_BITS.get(self.kind, 8)
        return (int(low) >> spare_bits, int(high) >> spare_bits) if spare_bits else (low, high)

    @property
    def dtype(self) -> np.dtype:
        if self.kind not in DTYPES:
            raise Error(f"tensor {self.name!r} has the type {self.kind}, which is not supported")
        return DTYPES[self.kind]

    @property
    def is_readable(self) -> bool:
        return self.kind in DTYPES and not self.unsupported

    @property
    def declared(self) -> TensorType | None:
        """Its type, if the file fixes it."""
        is_fixed = self.kind in DTYPES and -1 not in self.signature
        return TensorType(self.dtype, self.held(self.shape)) if is_fixed else None

    def held(self, shape: tuple[int, ...]) -> tuple[int, ...]:
        """The shape in the graph, where a complex number is an axis of two floats."""
        return (*shape, 2) if self.kind == COMPLEX else shape

    @property
    def has_scale(self) -> bool:
        return self.scales.size > 0 and self.dtype.kind in "iu"

    @property
    def is_quantized(self) -> bool:
        """Wider integers are plain numbers to most operators, even where the file gives them a scale."""
        return self.has_scale and self.dtype in QUANTIZED

    @property
    def quantization(self) -> Quantization:
        if not self.has_scale or self.scales.size != 1:
            raise Error(f"tensor {self.name!r} ({self.kind}) needs one scale, but has {self.scales.size}")
        return Quantization(float(self.scales.flat[0]), int(self.zeros.flat[0]))

    @property
    def scale(self) -> float:
        """TFLite derives its multipliers in float64."""
        return self.quantization.scale

    @property
    def scale32(self) -> np.float32:
        """For tables and ranges, which TFLite computes in float32."""
        return np.float32(self.quantization.scale)

    @property
    def zero(self) -> int:
        return self.quantization.zero

    @property
    def channel_axis(self) -> int:
        """Converters have given a bias the axis of its weights."""
        return 0 if len(self.shape) == 1 else self.quantized_axis

    def broadcast(self, parameters: np.ndarray) -> np.ndarray:
        """Its scales or zeros, shaped to combine with the elements."""
        if not self.has_scale:
            raise Error(f"tensor {self.name!r} ({self.kind}) needs a scale, but has none")
        if np.all(parameters == parameters.flat[0]):
            return parameters.flat[:1].reshape(())
        if self.block:
            for axis, count in enumerate(self.block):
                parameters = parameters.repeat(count, axis) if parameters.shape[axis] > 1 else parameters
            return parameters
        return parameters.reshape([-1 if axis == self.channel_axis else 1 for axis in range(len(self.shape))])

    @property
    def blocked(self) -> Blocked | None:
        """A quantized constant's codes, with their scales and zero points."""
        if not self.is_quantized or self.data is None or not self.data.size:
            return None
        if not self.block:
            return Blocked.of(self.data, self.broadcast(self.scales), self.broadcast(self.zeros).astype(self.dtype))
        return Blocked(
            self.data, self.scales, np.broadcast_to(self.zeros.astype(self.dtype), self.scales.shape), self.block
        )

    def check(self) -> None:
        if self.unsupported:
            raise UnsupportedError(f"tensor {self.name!r} has {self.unsupported}, which is not supported")
        if self.kind.startswith(("float", "bfloat")) and self.block:
            raise UnsupportedError(f"tensor {self.name!r} has scales for blocks of {self.kind}, and not of integers")
        if self.has_scale:
            self._check_quantization()

    def _check_quantization(self) -> None:
        count, axis = self.scales.size, self.channel_axis
        # Nothing divides by the scale of a block, nor by that of a bias, which is a product that may underflow.
        is_usable = (self.scales > 0) | ((self.scales == 0) & (self.dtype.itemsize > 2)) | bool(self.block)
        if (bad := self.scales[~(np.isfinite(self.scales) & is_usable)]).size:
            raise Error(f"tensor {self.name!r} has the scale {bad[0]}; a scale must be positive and finite")
        if count > 1 and not self.block and not (0 <= axis < len(self.shape) and self.shape[axis] == count):
            raise Error(f"tensor {self.name!r} has {count} scales for axis {axis} of the shape {list(self.shape)}")
        if self.zeros.size not in (1, count):
            raise Error(f"tensor {self.name!r} has {count} scales, but {self.zeros.size} zero points")
        low, high = limits(self.dtype)
        if (bad := self.zeros[(self.zeros < low) | (self.zeros > high)]).size:
            raise Error(f"tensor {self.name!r} has the zero point {bad[0]}, which does not fit {self.kind}")

    @cached_property
    def data(self) -> np.ndarray | None:
        """A constant's elements."""
        if self.sparsity:
            return self._densified(self.sparsity)
        count = math.prod(shape := self.held(self.shape))
        return self._elements(count).reshape(shape) if self.stored.size or count == 0 else None

    def zero_filled(self) -> np.ndarray:
        """Real zeros: what a variable starts from."""
        return np.full(self.held(self.shape), self.broadcast(self.zeros) if self.has_scale else 0, self.dtype)

    def _elements(self, count: int) -> np.ndarray:
        bits = (PACKED_BITS | {"bfloat16": 16}).get(self.kind, 8 * self.dtype.itemsize)
        needed = (count * bits + 7) // 8
        if self.stored.size != needed:
            raise Error(f"tensor {self.name!r} holds {self.stored.size} bytes, but its type and shape need {needed}")
        if bits < 8:  # the first element is in the lowest bits
            at_top = self.stored[:, None] << np.arange(8 - bits, -1, -bits, dtype=np.uint8)
            return at_top.view(self.dtype).ravel()[:count] >> (8 - bits)
        if self.kind == "bfloat16":
            return (self.stored.view(np.uint16).astype(np.uint32) << 16).view(np.float32)
        return self.stored != 0 if self.kind == "bool" else self.stored.view(self.dtype)

    def _densified(self, sparsity: Sparsity) -> np.ndarray:
        dense, rank = self.zero_filled(), len(self.shape)
        places = np.zeros((rank, 1), np.int64)  # a column for each element found so far
        for axis, (size, segments, indices) in zip(sparsity.order, sparsity.levels, strict=True):
            compressed = segments is not None and indices is not None
            counts = np.full(places.shape[1], size) if segments is None else np.diff(segments)
            if counts.sum() > dense.size:
                raise Error(f"sparse tensor {self.name!r} has more elements than its shape")
            steps = indices if compressed else np.tile(np.arange(size), places.shape[1])
            places = places.repeat(counts, 1)
            target = axis if axis < rank else sparsity.blocked_axes[axis - rank]
            places[target] = places[target] * size + steps
        dense[tuple(places)] = self._elements(places.shape[1])
        return dense
