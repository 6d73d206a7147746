"""The steps of NEON's kernels for quantized blocks."""

from collections.abc import Iterator

from weebill.backends.cpu.kernelgen.dots import STEPS, DotFamily
from weebill.backends.cpu.kernelgen.gemm import Tile, block

_INTRINSICS = {
    "load_bytes": "vld1q_s8((const int8_t *)({0}))",
    "store_bytes": "vst1q_s8((int8_t *)({0}), {1})",
    "low_nibbles": "vandq_s8({0}, vdupq_n_s8(15))",
    "high_nibbles": "vreinterpretq_s8_u8(vshrq_n_u8(vreinterpretq_u8_s8({0}), 4))",
    "load": "vld1q_f32({0})",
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

    def functions(self) -> dict[str, Iterator[str]]:
        _, *own = super().functions().items()
        return dict([next(iter(NeonDot(self.encoding).functions().items())), *own])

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
    """Without sdot, each cell has sums for its low and its high two channels, which are added up across at the end."""

    isa = "neon"
    totals_in_memory = True
    sums_type: str

    def add_products(self, sums: str, factors: list[str]) -> str:
        """`factors` are the two operands for each half of a step."""
        raise NotImplementedError

    def pairs(self, sums: str) -> str:
        """Two int32 for each channel."""
        return sums

    @property
    def tiles_name(self) -> str:
        return f"{self.name}_tiles"

    def start(self, tile: Tile) -> Iterator[str]:
        for row, vector in tile.cells:
            yield f"{self.sums_type} c{row}_{vector}_low = {{0}}, c{row}_{vector}_high = {{0}};"

    def before_steps(self, tile: Tile) -> Iterator[str]:
        yield from ()

    def multiply(self, tile: Tile, step: int) -> Iterator[str]:
        for row in range(tile.rows):
            lines = []
            for half in range(2):
                word = f"vdupq_n_s32(wb_load_word(x + {8 * (step * tile.rows + row) + 4 * half}))"
                lines.append(f"const int8x16_t input{half} = vreinterpretq_s8_s32({word});")
            for vector in range(tile.vectors):
                for side in ("low", "high"):
                    sums = f"c{row}_{vector}_{side}"
                    factors = [f"vget_{side}_s8(w{vector}_{half}), vget_{side}_s8(input{half})" for half in range(2)]
                    lines.append(f"{sums} = {self.add_products(sums, factors)};")
            yield from block("", iter(lines))

    def total(self, tile: Tile, row: int, vector: int) -> str:
        pairs = (self.pairs(f"c{row}_{vector}_{side}") for side in ("low", "high"))
        start = f"vld1q_s32((const int32_t *)({self.word(tile, 'STARTS', row)}))"
        return f"vaddq_s32({start}, vpaddq_s32({', '.join(pairs)}))"


class NeonNibbleDot(WideningDot):
    """Sixteen products of a 4-bit code and a byte fit int16."""

    max_group = 64
    sums_type = "int16x8_t"

    def add_products(self, sums: str, factors: list[str]) -> str:
        return f"vmlal_s8(vmlal_s8({sums}, {factors[0]}), {factors[1]})"

    def pairs(self, sums: str) -> str:
        return f"vpaddlq_s16({sums})"


class NeonByteDot(WideningDot):
    """The input is never -128, so two products fit int16."""

    sums_type = "int32x4_t"

    def add_products(self, sums: str, factors: list[str]) -> str:
        return f"vpadalq_s16({sums}, vmlal_s8(vmull_s8({factors[0]}), {factors[1]}))"
