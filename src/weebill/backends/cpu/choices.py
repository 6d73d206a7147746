"""The ways in which the runtime can compute a convolution, and the default among them."""

from __future__ import annotations

import math
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from weebill.backends.cpu import panels, winograd
from weebill.backends.cpu.cost_model import LayerCost, product_rate
from weebill.backends.cpu.padding import inside_share
from weebill.backends.cpu.winograd import Tiling
from weebill.ir.graph import Shape, dims
from weebill.ir.ops.dtypes import BYTES, FLOAT16, FLOAT32
from weebill.program.fields import Type
from weebill.program.operations import MAX_WEIGHT_OFFSET, Conv, Convolution, Depthwise, Winograd
from weebill.program.views import View, typical
from weebill.program.weight_formats import FORMATS, Layout, WeightFormat, layout_for
from weebill.targets import KernelCosts

FEW_CHANNELS = 8  # with fewer, a tap is too short a segment, and the window's rows are joined
FEW_BYTE_CHANNELS = 128  # likewise for bytes, which are cheap to stage and quick to multiply
FEW_OUTPUTS = 4  # in float32, up to this many have a kernel of their own in the runtime
TAP_OVERHEAD = 12  # of adding up each tap's own product, in inputs of that tap
MIN_WINOGRAD_BYTES = 32  # of a pixel, once transformed: with less, the transform has no whole vector
# Worth a trial, beside the runtime's own.
BLOCKS = (12, 24, 48, 96, 192, 384)
STRIP_SUMS = (512, 1024, 4096, 8192)


@dataclass(frozen=True)
class Choice:
    """How one layer is computed. Every choice gives the same integers. A size of 0 is left to the runtime."""

    layout: Layout  # of a depthwise layer it gives only the type of the weights
    tiling: Tiling | None = None  # Winograd's, or none for a direct convolution
    joins_rows: bool = False
    block: int = 0  # the pixels, or Winograd's tiles, that are multiplied by each panel in turn
    strip_sums: int = 0  # that gather before one call of the epilogue
    skips_padding: bool = False

    @staticmethod
    def of(packed: Convolution) -> Choice:
        own = {name: value for name, value in vars(packed).items() if name in Choice.__annotations__}
        layout = own.pop("layout", layout_for(packed.weights.dtype.name))
        return Choice(Layout(layout), Tiling.of(packed) if isinstance(packed, Winograd) else None, **own)


@dataclass(frozen=True)
class ConvProblem:
    """All that a choice depends on. The equal strips of a layer are one problem."""

    weights: View  # logical
    input_type: np.dtype
    output_sizes: Shape  # batch, height and width
    is_depthwise: bool
    groups: int
    has_wide_sums: bool
    can_join_rows: bool
    strides: tuple[int, int]
    is_dilated: bool
    inside_share: float = 1  # of a dilated window's taps, those that meet the input and not the padding

    @staticmethod
    def of(op: Convolution) -> ConvProblem:
        """Of an operation with logical weights."""
        window = op.window
        groups = op.groups if isinstance(op, Conv) else dims.as_int(op.weights.shape[0])
        return ConvProblem(
            op.weights,
            op.input.dtype,
            (op.output.shape[0], window.output_height, window.output_width),
            is_depthwise=isinstance(op, Depthwise),
            groups=groups,
            has_wide_sums=isinstance(op, Conv) and op.wide_words > 0,
            can_join_rows=groups == 1 and window.dilation_x == 1 and window.width > 1,
            strides=(window.stride_y, window.stride_x),
            is_dilated=window.dilation_y > 1 or window.dilation_x > 1,
            inside_share=inside_share(op) if isinstance(op, Conv) and window.dilation_x > 1 else 1,
        )

    def candidates(self) -> list[Choice]:
        """Every way to pack the weights. `block_sizes` varies each further."""
        if self.is_depthwise:
            offset = self._byte_offset if self.input_type in BYTES else None
            fits_bytes = offset is not None and abs(offset) <= MAX_WEIGHT_OFFSET
            return [Choice(Layout.INT8 if fits_bytes else layout_for(self.weights.dtype.name))]
        joinings = (False, True) if self.can_join_rows else (False,)
        direct = [Choice(layout, joins_rows=joins_rows) for layout in self.layouts() for joins_rows in joinings]
        skipping = [Choice(layout, skips_padding=True) for layout in self.layouts()]
        direct += filter(self._can_skip_padding, skipping)
        return [*filter(self._holds_weights, direct), *map(self.winograd, self.tilings())]

    def block_sizes(self, choice: Choice) -> list[Choice]:
        """The same packing, with one of its sizes set."""
        blocks = [replace(choice, block=block) for block in BLOCKS if not self.is_depthwise]
        return blocks + [replace(choice, strip_sums=sums) for sums in STRIP_SUMS if not choice.tiling]

    def default(self, costs: KernelCosts, saves_memory: bool) -> Choice:
        times = {} if saves_memory else self.estimated_times(costs)
        tiling = min(times, key=times.__getitem__, default=None)
        return self.winograd(tiling) if tiling else self.direct(costs, saves_memory)

    def direct(self, costs: KernelCosts, saves_memory: bool) -> Choice:
        """The best choice without Winograd."""
        if self.is_depthwise:
            return self.candidates()[0]
        inputs = dims.as_int(self.weights.shape[3])
        few_channels = FEW_BYTE_CHANNELS if self.input_type in BYTES and not saves_memory else FEW_CHANNELS
        joins_rows = self.can_join_rows and inputs < few_channels

        def rank(layout: Layout) -> tuple[int, float, float, bool]:
            format = FORMATS[layout]
            size = format.bits if saves_memory else 0
            return (
                size,
                self._cost.direct_time(layout, costs),
                -product_rate(layout, costs),
                format.max_pair_sum is None,
            )

        ranked = (Choice(layout, joins_rows=joins_rows) for layout in sorted(self.layouts(), key=rank))
        choice = next(filter(self._holds_weights, ranked))
        overhead = TAP_OVERHEAD * product_rate(choice.layout, costs) / max(inputs, 1)
        skips_padding = self.inside_share + overhead < 0.9 and self._can_skip_padding(choice)
        return replace(choice, skips_padding=skips_padding)

    def weight_offset(self, choice: Choice) -> int:
        is_bytes = FORMATS[choice.layout].element == Type.INT8
        return self._byte_offset or 0 if is_bytes else 0

    def winograd(self, tiling: Tiling) -> Choice:
        return Choice(Layout.INT16 if self.input_type in BYTES else layout_for(self.weights.dtype.name), tiling)

    def layouts(self) -> list[Layout]:
        """Those that suit the types of a direct convolution."""
        return [
            Layout(layout)
            for layout, format in FORMATS.items()
            if Type[self.input_type.name.upper()] in format.inputs
            and (np.can_cast(self.weights.dtype, format.element.name.lower()) or self._fits_by_offset(format))
            and (format.takes_wide_sums or not self.has_wide_sums)
        ]

    def tilings(self) -> list[Tiling]:
        if self.groups > 1 or self.is_dilated or self.has_wide_sums:
            return []
        return winograd.tilings_for(self.weights.array(), self.input_type, self.strides)

    def estimated_time(self, costs: KernelCosts) -> float:
        """Of the default choice, for a layer that is not depthwise."""
        times = self.estimated_times(costs).values()
        return min(times) if times else self._cost.direct_time(self.direct(costs, False).layout, costs)

    def estimated_times(self, costs: KernelCosts) -> dict[Tiling | None, float]:
        """Of a direct convolution and of each tiling. It is empty where Winograd is out of the question."""
        outputs, inputs = self._cost.outputs, self._cost.inputs
        has_few_outputs = outputs <= FEW_OUTPUTS and self.input_type == FLOAT32
        is_narrow = inputs * max(self.input_type.itemsize, 2) < MIN_WINOGRAD_BYTES
        if is_narrow or has_few_outputs or not (tilings := self.tilings()):
            return {}
        direct = self._cost.direct_time(self.direct(costs, False).layout, costs)
        return {None: direct} | {tiling: self._cost.winograd_time(tiling, costs) for tiling in tilings}

    @cached_property
    def _cost(self) -> LayerCost:
        outputs, *window, inputs = map(dims.as_int, self.weights.shape)
        batch = self.output_sizes[0] if isinstance(self.output_sizes[0], int) else 1
        height, width = map(typical, self.output_sizes[1:])
        return LayerCost(batch, height, width, math.prod(window), inputs, outputs, self.weights.dtype)

    @cached_property
    def _byte_offset(self) -> int | None:
        return panels.byte_offset(self.weights.array())

    def _fits_by_offset(self, format: WeightFormat) -> bool:
        is_any_bytes = format.element == Type.INT8 and format.max_pair_sum is None
        return is_any_bytes and not self.has_wide_sums and self._byte_offset is not None

    def _can_skip_padding(self, choice: Choice) -> bool:
        has_plain_sums = self.input_type != FLOAT16 and not self.has_wide_sums and not self.weight_offset(choice)
        return self.inside_share < 1 and has_plain_sums

    def _holds_weights(self, choice: Choice) -> bool:
        limit = FORMATS[choice.layout].max_pair_sum
        return limit is None or panels.largest_pair_sum(self.weights.array(), choice.joins_rows) <= limit
