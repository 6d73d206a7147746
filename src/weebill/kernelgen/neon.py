"""The steps of the AArch64 NEON kernels."""

from collections.abc import Iterator

from weebill.kernelgen.gemm import UNROLL, Family, Tile
from weebill.program.operations import Layout

_INT8 = (Layout.INT8, Layout.SMALL_INT8)


class _Neon(Family):
    guard, isa = "WB_ARM64", "neon"
    channels, narrow_channels, lanes = 16, 8, 4
    accumulator, suffix, scalar = "int32x4_t", "s32", "int32_t"

    def load(self, address: str) -> str:
        return f"vld1q_{self.suffix}((const {self.scalar} *)({address}))"

    def store(self, address: str, value: str) -> str:
        return f"vst1q_{self.suffix}(({self.scalar} *)({address}), {value})"

    def step(self, tile: Tile, index: int) -> Iterator[str]:
        for row in range(tile.rows):
            yield f"const int8x16_t x{row} = vreinterpretq_s8_s32(vdupq_n_s32(wb_load_word(a{row} + k)));"
        yield from self.lane_step(tile, 0)

    def unrolled_steps(self, tile: Tile) -> Iterator[str]:
        for row in range(tile.rows):
            yield f"const int8x16_t x{row} = vld1q_s8((const int8_t *)(a{row} + k));"
        for lane in range(UNROLL):
            yield from self.lane_step(tile, lane)
            yield "WB_KEEP_ORDER();"  # or every load moves to the top, and the sums spill

    def lane_step(self, tile: Tile, lane: int) -> Iterator[str]:
        """Accumulate word `lane` of each x{row}."""
        raise NotImplementedError


class F32Neon(_Neon):
    element, rows = "f32", 5
    layouts = (Layout.FLOAT32,)
    accumulator, suffix, scalar = "float32x4_t", "f32", "float"

    def call(self, operation: str, *arguments: str) -> str:
        return f"{'vdupq_n' if operation == 'splat' else f'v{operation}q'}_f32({', '.join(arguments)})"

    def lane_step(self, tile: Tile, lane: int) -> Iterator[str]:
        for vector in range(tile.vectors):
            yield f"const float32x4_t b{lane}_{vector} = {self.load(self.weights(vector, lane))};"
        for row, vector in tile.cells:
            total = f"c{row}_{vector}"
            yield f"{total} = vfmaq_laneq_f32({total}, b{lane}_{vector}, vreinterpretq_f32_s8(x{row}), {lane});"


class I8NeonDot(_Neon):
    element, isa, rows = "i8", "neondot", 5
    layouts = _INT8
    signed_input = True

    def lane_step(self, tile: Tile, lane: int) -> Iterator[str]:
        for vector in range(tile.vectors):
            yield f"const int8x16_t b{lane}_{vector} = vld1q_s8((const int8_t *)({self.weights(vector, lane)}));"
        for row, vector in tile.cells:
            yield f"c{row}_{vector} = vdotq_laneq_s32(c{row}_{vector}, b{lane}_{vector}, x{row}, {lane});"


class _Widening(_Neon):
    """A structure load splits the words of 8 channels by depth, and smlal multiplies each part by one lane."""

    rows = 4
    parts: int  # elements in a word

    def split_weights(self, name: str, address: str) -> Iterator[str]:
        """Define `name`_{part}, each an int16x8_t."""
        raise NotImplementedError

    def input_lane(self, row: int, element: int) -> str:
        """The int16x8_t and the lane that hold an element of x{row}."""
        raise NotImplementedError

    def lane_step(self, tile: Tile, lane: int) -> Iterator[str]:
        for vector in range(0, tile.vectors, 2):
            name = f"b{lane}_{vector}"
            yield from self.split_weights(name, self.weights(vector, lane))
            for part in range(self.parts):
                for row in range(tile.rows):
                    x = self.input_lane(row, lane * self.parts + part)
                    low, high = f"c{row}_{vector}", f"c{row}_{vector + 1}"
                    yield f"{low} = vmlal_laneq_s16({low}, vget_low_s16({name}_{part}), {x});"
                    yield f"{high} = vmlal_high_laneq_s16({high}, {name}_{part}, {x});"


class I16Neon(_Widening):
    element, parts = "i16", 2
    layouts = (Layout.INT16,)

    def split_weights(self, name: str, address: str) -> Iterator[str]:
        yield f"const int16x8x2_t {name} = vld2q_s16((const int16_t *)({address}));"
        yield from (f"const int16x8_t {name}_{part} = {name}.val[{part}];" for part in range(self.parts))

    def input_lane(self, row: int, element: int) -> str:
        return f"vreinterpretq_s16_s8(x{row}), {element}"


class I8Neon(_Widening):
    element, parts = "i8", 4
    layouts = _INT8
    signed_input = True

    def split_weights(self, name: str, address: str) -> Iterator[str]:
        yield f"const int8x8x4_t {name} = vld4_s8((const int8_t *)({address}));"
        yield from (f"const int16x8_t {name}_{part} = vmovl_s8({name}.val[{part}]);" for part in range(self.parts))

    def input_lane(self, row: int, element: int) -> str:
        return f"vmovl_s8(vget_{'high' if element >= 8 else 'low'}_s8(x{row})), {element % 8}"
