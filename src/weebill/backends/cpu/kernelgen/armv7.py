"""The ARMv7 NEON kernels. Their sums are made in assembly, because compilers spill with only 16 vector registers.

The sums fill the highest registers. Rows are in d0 to d3, and the weights of 8 channels in d4 to d7.
"""

from collections.abc import Iterator

from weebill.backends.cpu.kernelgen.gemm import Family, Tile
from weebill.backends.cpu.kernelgen.neon import PairedBytes
from weebill.program.weight_formats import Layout


class _Neon32(Family):
    guard, isa = "WB_ARM32", "neon32"
    rows, channels, narrow_channels, lanes = 3, 16, 8, 4
    accumulator, suffix, scalar = "int32x4_t", "s32", "int32_t"
    weights_load = "vld2.16"  # parts the first and the second halves of the words

    def load(self, address: str) -> str:
        return f"vld1q_{self.suffix}((const {self.scalar} *)({address}))"

    def store(self, address: str, value: str) -> str:
        return f"vst1q_{self.suffix}(({self.scalar} *)({address}), {value})"

    def load_rows(self, tile: Tile, word: int, words: int) -> Iterator[str]:
        for row in range(tile.rows) if word == 0 else ():
            yield f"vld1.32 {{d{row}{'[0]' if words == 1 else ''}}}, [%[a{row}]]!"

    def products(self, tile: Tile, vector: int, word: int) -> Iterator[str]:
        """Accumulate a word of each row into this vector of sums and the next."""
        raise NotImplementedError

    def sums(self, row: int, vector: int) -> int:
        return 16 - 4 * self.rows + 4 * row + vector

    def _advance(self, tile: Tile, words: int) -> Iterator[str]:
        for word in range(words):
            yield "pld [%[w], #512]"
            yield from self.load_rows(tile, word, words)
            for vector in range(0, tile.vectors, 2):
                yield f"{self.weights_load} {{d4-d7}}, [%[w]]!"
                yield from self.products(tile, vector, word)
            if tile.vectors == 2:
                yield "add %[w], %[w], #32"

    def _assembly(self, tile: Tile) -> Iterator[str]:
        def each_row(instruction: str) -> Iterator[str]:
            for row in range(tile.rows):
                first = 2 * self.sums(row, 0)
                yield f"{instruction}, {{d{first}-d{first + 2 * tile.vectors - 1}}}"

        yield "ldr %[k], [%[g], %[bias_at]]"
        yield from (*each_row("vldmia %[k]"), "1:", "ldr %[k], [%[g], %[offset_at]]")
        for row in range(tile.rows):
            yield from (f"ldr %[a{row}], [%[rows], #{4 * row}]", f"add %[a{row}], %[a{row}], %[k]")
        yield from ("ldr %[k], [%[g], %[segment_stride_at]]", "add %[rows], %[rows], %[k], lsl #2")
        yield from ("ldr %[k], [%[g], %[depth_bytes_at]]", "subs %[k], %[k], #8", "blo 3f")
        yield from ("2:", *self._advance(tile, 2), "subs %[k], %[k], #8", "bhs 2b")
        yield from ("3:", "tst %[k], #4", "beq 4f", *self._advance(tile, 1))
        yield from ("4:", "subs %[segments], %[segments], #1", "bne 1b")
        yield from ("mov %[k], %[sums]", *each_row("vstmia %[k]!"))

    def _sums(self, tile: Tile) -> Iterator[str]:
        pointers = [f"a{row}" for row in range(tile.rows)]
        outputs = [f'[{name}] "+&r"({name})' for name in ("w", "rows", "segments")]
        outputs += [f'[{name}] "=&r"({name})' for name in ("k", *pointers)]
        inputs = ['[g] "r"(g)', '[sums] "r"(sums)']
        fields = ("bias", "offset", "segment_stride", "depth_bytes")
        inputs += [f'[{name}_at] "i"(offsetof(wb_gemm, {name}))' for name in fields]
        yield f"{self.scalar} sums[{tile.rows}][{4 * tile.vectors}];"
        yield f"const char *w = g->weights, *const *rows = g->rows + row, *{', *'.join(pointers)};"
        yield "size_t segments = g->segments, k;"
        yield from self.statement(self._assembly(tile), outputs, inputs, [f"q{index}" for index in range(16)])
        for row, vector in tile.cells:
            yield f"{self.accumulator} c{row}_{vector} = {self.load(f'sums[{row}] + {4 * vector}')};"

    def _tile_loop(self, tile: Tile) -> Iterator[str]:
        yield from (f"for (; row < end; row += {tile.rows}) {{", *self._tile(tile), "}")


class F32Neon32(_Neon32):
    layouts = (Layout.FLOAT32,)
    accumulator, suffix, scalar = "float32x4_t", "f32", "float"
    weights_load = "vld1.32"

    def call(self, operation: str, *arguments: str) -> str:
        return f"{'vdupq_n' if operation == 'splat' else f'v{operation}q'}_f32({', '.join(arguments)})"

    def products(self, tile: Tile, vector: int, word: int) -> Iterator[str]:
        for half in range(2):
            for row in range(tile.rows):
                yield f"vmla.f32 q{self.sums(row, vector + half)}, q{2 + half}, d{row}[{word}]"


class I16Neon32(_Neon32):
    layouts = (Layout.INT16,)

    def products(self, tile: Tile, vector: int, word: int) -> Iterator[str]:
        for index in range(4):
            part, half = divmod(index, 2)
            for row in range(tile.rows):
                yield f"vmlal.s16 q{self.sums(row, vector + half)}, d{4 + index}, d{row}[{2 * word + part}]"


class I8Neon32(PairedBytes, _Neon32):
    """The products are in q4 to q7."""

    rows = 2

    def load_rows(self, tile: Tile, word: int, words: int) -> Iterator[str]:
        yield from (f"vld2.16 {{d{2 * row}[], d{2 * row + 1}[]}}, [%[a{row}]]!" for row in range(tile.rows))
        yield from (f"vmvn d{2 * row + 1}, d{2 * row + 1}" for row in range(tile.rows))

    def products(self, tile: Tile, vector: int, word: int) -> Iterator[str]:
        cells = [(row, half, f"q{4 + 2 * row + half}") for row in range(tile.rows) for half in range(2)]
        yield from (f"vmull.s8 {pairs}, d{4 + half}, d{2 * row}" for row, half, pairs in cells)
        yield from (f"vmlsl.s8 {pairs}, d{6 + half}, d{2 * row + 1}" for row, half, pairs in cells)
        yield from (f"vpadal.s16 q{self.sums(row, vector + half)}, {pairs}" for row, half, pairs in cells)
