"""The steps of NEON's kernels for quantized blocks."""

import itertools
from collections.abc import Iterator

from weebill.backends.cpu.kernelgen.dots import STEPS, DotFamily
from weebill.backends.cpu.kernelgen.gemm import Tile

_INTRINSICS = {
    "load_bytes": "vld1q_s8((const int8_t *)({0}))",
    "store_bytes": "vst1q_s8((int8_t *)({0}), {1})",
    "low_nibbles": "vandq_s8({0}, vdupq_n_s8(15))",
    "high_nibbles": "vreinterpretq_s8_u8(vshrq_n_u8(vreinterpretq_u8_s8({0}), 4))",
    "load": "vld1q_f32({0})",
    "load_halves": "wb_load_halves({0})",
    "store": "vst1q_f32({0}, {1})",
    "fma": "vfmaq_f32({2}, {0}, {1})",
    # An instruction overwrites what it adds to. A load for each is free, where a copy would take a vector unit.
    "own_words": "wb_load_again({0})",
    "words": "vld1q_f32((const float *)({0}))",
}


class NeonDot(DotFamily):
    """With sdot, whose lanes pick the input's words."""

    isa, guard = "neondot", "WB_ARM64"
    lanes, bytes_type, floats_type = 4, "int8x16_t", "float32x4_t"

    def call(self, operation: str, *arguments: str) -> str:
        return _INTRINSICS[operation].format(*arguments)

    def start(self, tile: Tile) -> Iterator[str]:
        for row, vector in tile.cells:
            yield f"int32x4_t c{row}_{vector} = {self.call('own_words', self.word(tile, 'STARTS', row))};"

    def add_zero_shares(self, tile: Tile) -> Iterator[str]:
        yield f"const int16x4_t start = vld1_s16((const int16_t *)({self.word(tile, 'STARTS', 0)}));"
        for vector in range(tile.vectors):
            factors = f"vsubl_u8(vld1_u8(zeros + {vector // 2 * 8}), vdup_n_u8({self.code_offset + 1}))"
            four = f"vget_{'high' if vector % 2 else 'low'}_s16(vreinterpretq_s16_u16({factors}))"
            yield f"{self.started(vector)} = vmlal_lane_s16({self.started(vector)}, {four}, start, 0);"

    def before_steps(self, tile: Tile) -> Iterator[str]:
        for index in range(len(STEPS) * tile.rows // 2):
            yield f"const int8x16_t x{index} = {self.call('load_bytes', f'x + {16 * index}')};"

    def multiply(self, tile: Tile, step: int) -> Iterator[str]:
        for half in range(2):
            for row, vector in tile.cells:
                index, lane = divmod(2 * (step * tile.rows + row) + half, 4)
                yield f"c{row}_{vector} = vdotq_laneq_s32(c{row}_{vector}, w{vector}_{half}, x{index}, {lane});"

    def total(self, tile: Tile, row: int, vector: int) -> str:
        return f"c{row}_{vector}"

    def scaled(self, tile: Tile, row: int, vector: int) -> str:
        offset = f"vreinterpretq_f32_s32({self.call('own_words', self.word(tile, 'OFFSETS', row))})"
        total = f"vreinterpretq_f32_s32({self.total(tile, row, vector)})"
        return self.call("fma", total, self.call("words", self.word(tile, "SCALES", row)), offset)


class I8mmDot(NeonDot):
    """One row takes sdot. In a tile, smmla leaves two rows by two channels in a vector: the cell of an even row has the
    vector's first two channels, for that row and the next, and the cell of an odd row the other two."""

    isa = "neoni8mm"

    def row_family(self) -> DotFamily:
        return NeonDot(self.encoding)

    def word(self, tile: Tile, array: str, row: int) -> str:
        """Two copies of the even row's, and two of the odd row's."""
        return f"{super().word(tile, array, row - row % 2)} + 8"

    def for_tiles(self, first: str, second: str) -> tuple[str, str]:
        words = f"vreinterpretq_s32_s8({first}), vreinterpretq_s32_s8({second})"
        return f"vreinterpretq_s8_s32(vzip1q_s32({words}))", f"vreinterpretq_s8_s32(vzip2q_s32({words}))"

    def multiply(self, tile: Tile, step: int) -> Iterator[str]:
        for row, vector in tile.cells:
            sums = f"c{row}_{vector}"
            yield f"{sums} = vmmlaq_s32({sums}, x{(step * tile.rows + row) // 2}, w{vector}_{row % 2});"

    def start_totals(self, tile: Tile) -> Iterator[str]:
        for row, vector in tile.cells:
            halves = (f"vld1_f32({self._pair('initial', row, vector, part)})" for part in range(2))
            yield f"float32x4_t t{row}_{vector} = vcombine_f32({', '.join(halves)});"

    def add_group(self, tile: Tile) -> Iterator[str]:
        for row, vector in tile.cells:
            pair, total = f"vld1_f32({self.scales(vector)} + {row % 2 * 2})", f"t{row}_{vector}"
            factors = self.scaled(tile, row, vector), f"vcombine_f32({pair}, {pair})"
            yield f"{total} = {self.call('fma', *factors, total)};"

    def store_totals(self, tile: Tile) -> Iterator[str]:
        for row, vector in tile.cells:
            for part, half in enumerate(("low", "high")):
                yield f"vst1_f32({self._pair('sums', row, vector, part)}, vget_{half}_f32(t{row}_{vector}));"

    def _pair(self, array: str, row: int, vector: int, part: int) -> str:
        return f"{self.cell(array, row - row % 2 + part, vector)} + {row % 2 * 2}"


class WideningDot(NeonDot):
    """Without sdot, each vector has sums for its low and its high two channels, which are added across at the end.
    The multiplications then take so long that tiles would gain little."""

    isa = "neon"
    has_tiles = False

    def start(self, tile: Tile) -> Iterator[str]:
        sums_type = "int16x8_t" if self.bits == 4 else "int32x4_t"
        for vector in range(tile.vectors):
            yield f"{sums_type} low{vector} = {{0}}, high{vector} = {{0}};"
        yield from super().start(tile)

    def before_steps(self, tile: Tile) -> Iterator[str]:
        yield from ()

    def multiply(self, tile: Tile, step: int) -> Iterator[str]:
        for half in range(2):
            word = f"vdupq_n_s32(wb_load_word(x + {8 * step + 4 * half}))"
            yield f"const int8x16_t input{half} = vreinterpretq_s8_s32({word});"
        for vector, side in itertools.product(range(tile.vectors), ("low", "high")):
            first, second = (f"vget_{side}_s8(w{vector}_{half}), vget_{side}_s8(input{half})" for half in range(2))
            sums = f"{side}{vector}"
            if self.bits == 4:
                yield f"{sums} = vmlal_s8(vmlal_s8({sums}, {first}), {second});"
            else:
                yield f"{sums} = vpadalq_s16({sums}, vmlal_s8(vmull_s8({first}), {second}));"

    @property
    def max_group(self) -> int:
        """int16 holds sixteen products of a 4-bit code and a byte, or two of bytes, since the input is never -128."""
        return 64 if self.bits == 4 else super().max_group

    def add_across(self, low: str, high: str) -> str:
        return f"vpaddq_s32({low}, {high})"

    def total(self, tile: Tile, row: int, vector: int) -> str:
        pairs = (f"vpaddlq_s16({side}{vector})" if self.bits == 4 else f"{side}{vector}" for side in ("low", "high"))
        return f"vaddq_s32({self.started(vector)}, {self.add_across(*pairs)})"


class WideningDot32(WideningDot):
    """ARMv7 may lack a fused multiply-add, so it converts the sums."""

    isa, guard = "neon32", "WB_ARM32"

    def call(self, operation: str, *arguments: str) -> str:
        return super().call(operation, *arguments).replace("vfmaq", "vmlaq")

    def add_across(self, low: str, high: str) -> str:
        halves = (f"vpadd_s32(vget_low_s32({sums}), vget_high_s32({sums}))" for sums in (low, high))
        return f"vcombine_s32({', '.join(halves)})"

    def scaled(self, tile: Tile, row: int, vector: int) -> str:
        sums = f"vcvtq_f32_s32(vsubq_s32({self.total(tile, row, vector)}, vdupq_n_s32(WB_MAGIC_BITS)))"
        return f"vmulq_f32({sums}, {self.call('words', self.word(tile, 'SCALES', row))})"
