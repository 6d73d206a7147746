"""The steps of the ARMv7 NEON kernels. There are 16 vector registers, and no fused multiply-add."""

from collections.abc import Iterator

from weebill.kernelgen.gemm import Family, Tile
from weebill.kernelgen.neon import PairedBytes
from weebill.program.operations import Layout


class _Neon32(Family):
    guard, isa = "WB_ARM32", "neon32"
    channels, narrow_channels, lanes = 16, 8, 4
    accumulator, suffix, scalar = "int32x4_t", "s32", "int32_t"

    def load(self, address: str) -> str:
        return f"vld1q_{self.suffix}((const {self.scalar} *)({address}))"

    def store(self, address: str, value: str) -> str:
        return f"vst1q_{self.suffix}(({self.scalar} *)({address}), {value})"


class _ByLane(_Neon32):
    """A row's x holds two words. Weights come two vectors at a time, which fills the registers."""

    rows = 3

    def products(self, tile: Tile, vector: int, index: int) -> Iterator[str]:
        """Accumulate word `index % 2` of each x into this vector of sums and the next."""
        raise NotImplementedError

    def step(self, tile: Tile, index: int) -> Iterator[str]:
        for row in range(tile.rows):
            yield f"const int32x2_t x{row} = vdup_n_s32(wb_load_word(a{row} + k));"
        yield from self._word(tile, 0)

    def unrolled_steps(self, tile: Tile) -> Iterator[str]:
        yield f"int32x2_t {', '.join(f'x{row}' for row in range(tile.rows))};"
        for index in range(4):
            for row in range(tile.rows) if index % 2 == 0 else ():
                yield f"x{row} = vreinterpret_s32_s8(vld1_s8((const int8_t *)(a{row} + k + {4 * index})));"
            yield from self._word(tile, index)

    def _word(self, tile: Tile, index: int) -> Iterator[str]:
        for vector in range(0, tile.vectors, 2):
            yield from self.products(tile, vector, index)
            yield "WB_KEEP_ORDER();"  # or every load moves to the top, and the sums spill


class F32Neon32(_ByLane):
    element = "f32"
    layouts = (Layout.FLOAT32,)
    accumulator, suffix, scalar = "float32x4_t", "f32", "float"

    def call(self, operation: str, *arguments: str) -> str:
        return f"{'vdupq_n' if operation == 'splat' else f'v{operation}q'}_f32({', '.join(arguments)})"

    def products(self, tile: Tile, vector: int, index: int) -> Iterator[str]:
        for column in (vector, vector + 1):
            yield f"const float32x4_t b{index}_{column} = {self.load(self.weights(column, index))};"
            for row in range(tile.rows):
                total, x = f"c{row}_{column}", f"vreinterpret_f32_s32(x{row})"
                yield f"{total} = wb_multiply_add_lane({total}, b{index}_{column}, {x}, {index % 2});"


class I16Neon32(_ByLane):
    element = "i16"
    layouts = (Layout.INT16,)

    def products(self, tile: Tile, vector: int, index: int) -> Iterator[str]:
        name = f"b{index}_{vector}"
        yield f"const int16x8x2_t {name} = vld2q_s16((const int16_t *)({self.weights(vector, index)}));"
        for part in range(2):
            for row in range(tile.rows):
                x = f"vreinterpret_s16_s32(x{row}), {index % 2 * 2 + part}"
                for total, half in ((f"c{row}_{vector}", "low"), (f"c{row}_{vector + 1}", "high")):
                    yield f"{total} = vmlal_lane_s16({total}, vget_{half}_s16({name}.val[{part}]), {x});"


class I8Neon32(PairedBytes, _Neon32):
    rows = 2

    def step(self, tile: Tile, index: int) -> Iterator[str]:
        for row in range(tile.rows):
            yield f"const int8x8x2_t x{row} = wb_halves_of_word(a{row} + k + {4 * index});"
        for vector in range(0, tile.vectors, 2):
            yield f"const int16x8x2_t b{vector} = vld2q_s16((const int16_t *)({self.weights(vector, index)}));"
            for row in range(tile.rows):
                for total, half in ((f"c{row}_{vector}", "low"), (f"c{row}_{vector + 1}", "high")):
                    first, second = (f"vreinterpret_s8_s16(vget_{half}_s16(b{vector}.val[{i}]))" for i in range(2))
                    pairs = f"vmlsl_s8(vmull_s8({first}, x{row}.val[0]), {second}, x{row}.val[1])"
                    yield f"{total} = vpadalq_s16({total}, {pairs});"
            yield "WB_KEEP_ORDER();"
