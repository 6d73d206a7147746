"""The steps of the float16 kernels, where one step takes a single element."""

from collections.abc import Iterator

from weebill.kernelgen.gemm import Family, Tile
from weebill.kernelgen.x86 import F32Avx2
from weebill.program.operations import Layout


class F16Avx2(F32Avx2):
    """It sums in float32, and rounds what it stores."""

    element, word_bytes = "f16", 2
    layouts = (Layout.FLOAT16,)

    def load(self, address: str) -> str:
        return f"_mm256_cvtph_ps(_mm_loadu_si128((const __m128i *)({address})))"

    def store(self, address: str, value: str) -> str:
        return f"_mm_storeu_si128((__m128i *)({address}), _mm256_cvtps_ph({value}, _MM_FROUND_TO_NEAREST_INT))"

    def broadcast(self, address: str) -> str:
        return f"_mm256_cvtph_ps(_mm_set1_epi16(*(const int16_t *)({address})))"


class F16Neon(Family):
    element, isa, guard, word_bytes = "f16", "neonhalf", "WB_ARM64", 2
    layouts = (Layout.FLOAT16,)
    rows, channels, narrow_channels, lanes = 8, 16, 8, 8
    accumulator = "float16x8_t"

    def load(self, address: str) -> str:
        return f"vld1q_f16((const float16_t *)({address}))"

    def store(self, address: str, value: str) -> str:
        return f"vst1q_f16((float16_t *)({address}), {value})"

    def call(self, operation: str, *arguments: str) -> str:
        if operation == "splat":
            return f"vdupq_n_f16((float16_t){arguments[0]})"
        return f"v{operation}q_f16({', '.join(arguments)})"

    def step(self, tile: Tile, index: int) -> Iterator[str]:
        for row in range(tile.rows):
            yield f"const float16x8_t x{row} = vld1q_dup_f16((const float16_t *)(a{row} + k));"
        for row, vector in tile.cells:
            yield f"c{row}_{vector} = vfmaq_f16(c{row}_{vector}, {self.load(self.weights(vector, 0))}, x{row});"

    def unrolled_steps(self, tile: Tile) -> Iterator[str]:
        for row in range(tile.rows):
            yield f"const float16x8_t x{row} = {self.load(f'a{row} + k')};"
        # A load of four registers serves two steps, or the one vector of each in a narrow tile.
        for lane in range(self.lanes):
            group, first = divmod(2 * lane, 4)
            if not first:
                yield f"const float16x8x4_t b{group} = vld1q_f16_x4((const float16_t *)({self.weights(0, lane)}));"
            for row, vector in tile.cells:
                # gcc turns the intrinsic into two instructions.
                operands = f'"+w"(c{row}_{vector}) : "w"(b{group}.val[{first + vector}]), "x"(x{row})'
                yield f'__asm__ volatile("fmla %0.8h, %1.8h, %2.h[{lane}]" : {operands});'
