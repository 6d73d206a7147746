"""What calibration remembers of the data. Its size does not depend on the number of samples."""

import math
from collections.abc import Callable, Hashable, Iterable, Sequence

import numpy as np

from weebill.ir import ops
from weebill.ir.graph import Node, Value
from weebill.ir.ops.dtypes import FLOAT32
from weebill.passes.match import op_of
from weebill.quantizer.data import Feed
from weebill.quantizer.running import Outputs, Runner
from weebill.quantizer.structure import ModelStructure, Role, matrix_of, operands, parameters
from weebill.support.errors import Error

BINS = 1 << 16  # by the upper half of a float32's bits, so that no range need be known beforehand
COUNTED_ELEMENTS = 1 << 15  # of each tensor in each sample
AMPLE_SAMPLES = 128  # where there are more, each gives that many fewer elements and patches
BULK_DEVIATIONS, MIN_BULK_ROWS = 2, 16
MAX_BLOCK = 3072  # weights further apart in a row than this do not compensate for each other
PATCH_WORK = 1 << 26  # multiplications for each layer and sample
MIN_PATCHES, MAX_PATCHES = 128, 1024

Observer = Callable[[Outputs], None]


class Histogram:
    def __init__(self) -> None:
        self._counts, self._sums = np.zeros(BINS), np.zeros(BINS)
        self.low = self.high = 0.0
        self.bulk = np.zeros(2)  # the ends of a range that holds most of every channel, in every sample

    def add(self, array: np.ndarray, rng: np.random.Generator, share: float) -> None:
        """A large tensor is sampled, but its extremes always count."""
        if not array.size:
            return
        extremes = np.array([array.min(), array.max()])
        self.low, self.high = np.minimum(self.low, extremes[0]), np.maximum(self.high, extremes[1])
        rows = array.reshape(-1, array.shape[-1] if array.ndim else 1)
        if array.size > (counted := int(share * COUNTED_ELEMENTS)):
            rows = rows.take(rng.integers(len(rows), size=max(counted // rows.shape[1], 1)), 0)
            self._count(extremes, 1)
        self._count(rows.reshape(-1), array.size / rows.size)
        if len(rows) >= MIN_BULK_ROWS:
            mean = np.full(len(rows), 1 / len(rows), FLOAT32)
            with np.errstate(all="ignore"):
                centres = mean @ rows
                reaches = BULK_DEVIATIONS * np.sqrt(np.maximum(mean @ np.square(rows) - centres**2, 0))
                ends = np.clip([(centres - reaches).min(), (centres + reaches).max()], *extremes)
            self.bulk = np.array([np.fmin(self.bulk[0], ends[0]), np.fmax(self.bulk[1], ends[1])])

    def _count(self, numbers: np.ndarray, weight: float) -> None:
        bins = (numbers.view(np.uint32) >> 16).astype(np.intp)
        np.add.at(self._counts, bins, float(weight))
        np.add.at(self._sums, bins, np.multiply(numbers, weight, dtype=np.float64))

    def points(self) -> tuple[np.ndarray, np.ndarray]:
        """The mean and the count of each bin that is not empty."""
        used = self._counts > 0
        return (self._sums[used] / self._counts[used]).astype(FLOAT32), self._counts[used]


class Moments:
    """The mean and covariance of the patches that a layer multiplies by its weights, for each group: GPTQ's Hessian."""

    def __init__(self, layer: Node) -> None:
        self._op, shape = op_of(layer, ops.Convolution), parameters(layer)[0].shape
        self._kernel, depth, groups = shape[1:-1], int(np.prod(shape[1:])), self._op.groups
        self._wanted = int(np.clip(PATCH_WORK // (groups * depth * depth), MIN_PATCHES, MAX_PATCHES))
        self._wanted = MIN_PATCHES if groups > 1 else self._wanted
        length = math.ceil(depth / math.ceil(depth / MAX_BLOCK))
        self.blocks = [slice(start, min(start + length, depth)) for start in range(0, depth, length)]
        self._products = [np.zeros((groups, *[block.stop - block.start] * 2), FLOAT32) for block in self.blocks]
        self._sum, self._origin = np.zeros((groups, depth)), np.zeros((groups, depth), FLOAT32)
        self._pending: list[np.ndarray] = []
        self.count = 0

    def add(self, x: np.ndarray, rng: np.random.Generator, share: float) -> None:
        if x.size:
            self._pending.append(self._patches(x, rng, max(int(share * self._wanted), 1)))
        if sum(map(len, self._pending)) >= MAX_PATCHES:
            self.flush()

    def flush(self) -> None:
        if not self._pending:
            return
        patches, self._pending = np.concatenate(self._pending), []
        if not self.count:
            self._origin = patches.mean(0)  # float32 would lose a small variance beside a large mean
        patches -= self._origin
        self.count += len(patches)
        self._sum += patches.sum(0)
        for block, total in zip(self.blocks, self._products, strict=True):
            part = np.ascontiguousarray(patches[..., block].transpose(1, 0, 2))
            total += part.transpose(0, 2, 1) @ part

    @property
    def mean(self) -> np.ndarray:
        return self._origin + self._sum / max(self.count, 1)

    def covariance(self, index: int) -> np.ndarray:
        """Of one of the `blocks`."""
        offset = (self.mean - self._origin)[:, self.blocks[index]]
        return self._products[index] / max(self.count, 1) - offset[:, :, None] * offset[:, None, :]

    def _patches(self, x: np.ndarray, rng: np.random.Generator, wanted: int) -> np.ndarray:
        """[patches, groups, taps and channels], from random places."""
        op, spatial = self._op, x.shape[x.ndim - 1 - len(self._kernel) : -1]
        pixels = x.reshape(-1, x.shape[-1])
        is_transposed = isinstance(op, ops.ConvTranspose)
        count = wanted if is_transposed else min(wanted, len(pixels))
        chosen = rng.choice(len(pixels), count, replace=count > len(pixels))
        images, *places = np.unravel_index(chosen, (len(pixels) // int(np.prod(spatial)), *spatial))
        index, inside = images[:, None], np.ones((count, 1), bool)
        taps = np.indices(self._kernel).reshape(len(self._kernel), int(np.prod(self._kernel)))
        for place, tap, size, stride, dilation in zip(places, taps, spatial, op.strides, op.dilations, strict=True):
            reach = tap.max() * dilation
            if is_transposed:
                output = place * stride + rng.integers(stride, size=count)
                at, phase = np.divmod(output[:, None] - tap * dilation, stride)
                inside = inside & (phase == 0)
            else:
                start = place - reach // 2 if op.is_padded else place % (size - reach)
                at = start[:, None] + tap * dilation
            index, inside = index * size + at.clip(0, size - 1), inside & (at >= 0) & (at < size)
        patches = pixels.take(index, 0)
        patches[~inside] = 0
        by_group = patches.reshape(count, taps.shape[1], op.groups, -1).transpose(0, 2, 1, 3)
        return by_group.reshape(count, op.groups, -1)


def shared_moments(layers: Iterable[Node]) -> dict[Node, Moments]:
    """Layers with the same weights have the same object."""
    matrices: dict[Hashable, Moments] = {}
    return {layer: matrices.setdefault(matrix_of(layer), Moments(layer)) for layer in layers}


class Statistics:
    """A histogram of each tensor that may come to be rounded, and the moments of each layer's input.

    `expected` is a guess at the number of feeds, and the `observers` see the model's outputs for each.
    """

    def __init__(
        self, structure: ModelStructure, feeds: Iterable[Feed], expected: int, observers: Sequence[Observer]
    ) -> None:
        self.histograms = {value: Histogram() for value in _roundable(structure)}
        self.moments = shared_moments(structure.layers)
        rng = np.random.default_rng(0)
        share, outputs = AMPLE_SAMPLES / max(expected, AMPLE_SAMPLES), structure.graph.outputs.values()
        values = list(dict.fromkeys([*self.histograms, *outputs]))
        for results in Runner(structure.graph, values)(feeds):
            arrays = dict(zip(values, results, strict=True))
            for value, histogram in self.histograms.items():
                histogram.add(arrays[value], rng, share)
                if not np.isfinite([histogram.low, histogram.high]).all():
                    raise Error(f"the float model computes NaN or infinity in {value.name!r} on the calibration data")
            for layer, moments in self.moments.items():
                moments.add(arrays[layer.inputs[0]], rng, share)
            for observe in observers:
                observe([arrays[y] for y in outputs])
        for moments in self.moments.values():
            moments.flush()


def _roundable(structure: ModelStructure) -> list[Value]:
    found = dict.fromkeys(y for y in structure.graph.results if structure.all_integer and y.dtype == FLOAT32)
    for node in reversed(structure.graph.nodes):
        role = structure.roles[node]
        if role == Role.LAYER or (role != Role.FLOAT and node.output in found) or structure.all_integer:
            found.update(dict.fromkeys(operands(node)))
    return [value for value in found if not structure.is_inside_activation(value)]
