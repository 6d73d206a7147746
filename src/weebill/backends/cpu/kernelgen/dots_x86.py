"""The steps of x86's kernels for quantized blocks. Its products take unsigned codes and signed input."""

from collections.abc import Iterator

from weebill.backends.cpu.kernelgen.dots import DotFamily
from weebill.backends.cpu.kernelgen.gemm import Tile, block

_INTRINSICS = {
    "load_bytes": "_mm{bits}_loadu_si{bits}((const void *)({0}))",
    "store_bytes": "_mm{bits}_storeu_si{bits}((void *)({0}), {1})",
    "low_nibbles": "_mm{bits}_and_si{bits}({0}, _mm{bits}_set1_epi8(15))",
    "high_nibbles": "_mm{bits}_and_si{bits}(_mm{bits}_srli_epi32({0}, 4), _mm{bits}_set1_epi8(15))",
    "flip": "_mm{bits}_xor_si{bits}({0}, _mm{bits}_set1_epi8(-128))",
    "load": "_mm{bits}_loadu_ps({0})",
    "load_halves": "_mm{bits}_cvtph_ps(*(const __m{half}i_u *)({0}))",
    "store": "_mm{bits}_storeu_ps({0}, {1})",
    "fma": "_mm{bits}_fmadd_ps({0}, {1}, {2})",
    "zero": "_mm{bits}_setzero_si{bits}()",
    "add": "_mm{bits}_add_epi32({0}, {1})",
    "word": "_mm{bits}_set1_epi32(wb_load_word({0}))",
    "number": "_mm{bits}_set1_ps(*(const float *)({0}))",
    "as_floats": "_mm{bits}_castsi{bits}_ps({0})",
}


class X86Dot(DotFamily):
    guard = "WB_X86"
    lanes, bytes_type, floats_type = 8, "__m256i", "__m256"
    reads_signed = False
    totals_in_memory = True

    def add_products(self, sums: str, weights: str) -> Iterator[str]:
        """With the four bytes in each word of `input`."""
        raise NotImplementedError

    def sums(self, tile: Tile, row: int, vector: int, half: int) -> str:
        return f"c{row}_{vector}"

    def total(self, tile: Tile, row: int, vector: int) -> str:
        return f"c{row}_{vector}"

    def call(self, operation: str, *arguments: str) -> str:
        return _INTRINSICS[operation].format(*arguments, bits=32 * self.lanes, half=16 * self.lanes)

    def add_zero_shares(self, tile: Tile) -> Iterator[str]:
        bits, start = 32 * self.lanes, self.call("word", self.word(tile, "STARTS", 0))
        load = "_mm_loadu_si128" if self.lanes == 16 else "_mm_loadl_epi64"
        for vector in range(tile.vectors):
            zeros = f"_mm{bits}_cvtepu8_epi32({load}((const void *)(zeros + {vector * self.lanes})))"
            factors = f"_mm{bits}_sub_epi16({zeros}, _mm{bits}_set1_epi32({self.code_offset + 1}))"
            share, started = f"_mm{bits}_madd_epi16({factors}, {start})", self.started(vector)
            yield f"{started} = {self.call('add', started, share)};"

    def start(self, tile: Tile) -> Iterator[str]:
        for row, vector in tile.cells:
            yield f"{self.bytes_type} c{row}_{vector} = {self.call('word', self.word(tile, 'STARTS', row))};"

    def multiply(self, tile: Tile, step: int) -> Iterator[str]:
        for half in range(2):
            for row in range(tile.rows):
                word = self.call("word", f"x + {8 * (step * tile.rows + row) + 4 * half}")
                lines = [f"const {self.bytes_type} input = {word};"]
                for vector in range(tile.vectors):
                    lines += self.add_products(self.sums(tile, row, vector, half), f"w{vector}_{half}")
                yield from block("", iter(lines))

    def scaled(self, tile: Tile, row: int, vector: int) -> str:
        scale, offset = (self.call("number", self.word(tile, array, row)) for array in ("SCALES", "OFFSETS"))
        return self.call("fma", self.call("as_floats", self.total(tile, row, vector)), scale, offset)


class VnniDot(X86Dot):
    """vpdpbusd takes several cycles, so the second half of each step of a lone row has sums of its own."""

    instruction: str
    intrinsic: str
    registers: str

    def start(self, tile: Tile) -> Iterator[str]:
        yield from super().start(tile)
        for vector in range(tile.vectors) if tile.rows == 1 else ():
            yield f"{self.bytes_type} second{vector} = {self.call('zero')};"

    def sums(self, tile: Tile, row: int, vector: int, half: int) -> str:
        return f"second{vector}" if half and tile.rows == 1 else f"c{row}_{vector}"

    def add_products(self, sums: str, weights: str) -> Iterator[str]:
        operands = f"{sums}, {weights}, input"
        yield f'WB_ADD_PRODUCTS("{self.instruction}", "{self.registers}", {operands}, {self.intrinsic}({operands}));'

    def total(self, tile: Tile, row: int, vector: int) -> str:
        return self.call("add", f"c0_{vector}", f"second{vector}") if tile.rows == 1 else f"c{row}_{vector}"


class Avx512VnniDot(VnniDot):
    isa = "avx512vnni"
    lanes, bytes_type, floats_type = 16, "__m512i", "__m512"
    instruction, intrinsic, registers = "vpdpbusd", "_mm512_dpbusd_epi32", "v"
    totals_in_memory = False


class AvxVnniDot(VnniDot):
    isa = "avxvnni"
    instruction, intrinsic, registers = "%{vex%} vpdpbusd", "_mm256_dpbusd_avx_epi32", "x"


class Avx2Dot(X86Dot):
    isa = "avx2"

    @property
    def tiles_name(self) -> str:
        return f"{self.name}_tiles"


class Avx2NibbleDot(Avx2Dot):
    """Sixteen products of a 4-bit code and a byte fit int16, so the sums are widened only once for each group."""

    @property
    def max_group(self) -> int:
        return 32

    def start(self, tile: Tile) -> Iterator[str]:
        for row, vector in tile.cells:
            yield f"__m256i c{row}_{vector} = {self.call('zero')};"
        for vector in range(tile.vectors) if tile.rows == 1 else ():
            yield f"__m256i start{vector} = {self.call('word', self.word(tile, 'STARTS', 0))};"

    def started(self, vector: int) -> str:
        return f"start{vector}"

    def add_products(self, sums: str, weights: str) -> Iterator[str]:
        yield f"{sums} = _mm256_add_epi16({sums}, _mm256_maddubs_epi16({weights}, input));"
        yield f'WB_PIN("x", {sums});'

    def total(self, tile: Tile, row: int, vector: int) -> str:
        start = self.started(vector) if tile.rows == 1 else self.call("word", self.word(tile, "STARTS", row))
        return f"_mm256_add_epi32({start}, _mm256_madd_epi16(c{row}_{vector}, _mm256_set1_epi16(1)))"


class Avx2ByteDot(Avx2Dot):
    """The input takes the weights' signs. It is never -128, so a pair of products cannot saturate."""

    reads_signed = True

    def add_products(self, sums: str, weights: str) -> Iterator[str]:
        pairs = f"_mm256_maddubs_epi16(_mm256_abs_epi8({weights}), _mm256_sign_epi8(input, {weights}))"
        yield f"{sums} = _mm256_add_epi32({sums}, _mm256_madd_epi16({pairs}, _mm256_set1_epi16(1)));"
        yield f'WB_PIN("x", {sums});'
