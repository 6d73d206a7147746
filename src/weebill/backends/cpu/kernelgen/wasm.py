"""The steps of the WebAssembly kernels.

An engine compiles them again, and on x86 it has 15 vector registers. V8 puts all the loads of a basic block before its
arithmetic, so a tile has only eight sums, and each trip of the inner loop is one step.
"""

import itertools
from collections.abc import Iterator

from weebill.backends.cpu.kernelgen.dots import DotFamily
from weebill.backends.cpu.kernelgen.gemm import ANY_INT8, STEP_BYTES, Family, Tile, block
from weebill.program.weight_formats import PANEL, Layout

SUMS = 8  # vectors of them in a tile
MIN_WIDENED_ROWS = 3  # that repay a copy of byte weights as int16


class _Simd128(Family):
    guard, isa = "WB_WASM", "simd128"
    rows, channels, narrow_channels, lanes = 2, PANEL, 8, 4
    accumulator = "v128_t"

    def load(self, address: str) -> str:
        return f"wasm_v128_load({address})"

    def store(self, address: str, value: str) -> str:
        return f"wasm_v128_store({address}, {value})"

    def accumulate(self, total: str, x: str, weights: str) -> str:
        raise NotImplementedError

    def height(self, channels: int) -> int:
        return SUMS * self.lanes // channels

    def step(self, tile: Tile, index: int) -> Iterator[str]:
        for vector in range(tile.vectors):
            yield f"const v128_t b{vector} = {self.load(self.weights(vector, index))};"
        for row in range(tile.rows):
            yield f"const v128_t x{row} = wasm_v128_load32_splat(a{row});"
            for vector in range(tile.vectors):
                yield f"c{row}_{vector} = {self.accumulate(f'c{row}_{vector}', f'x{row}', f'b{vector}')};"

    def _each_tile(self, tile: Tile, body: Iterator[str]) -> Iterator[str]:
        yield f"const size_t offset = g->offset, segment_bytes = {PANEL} * g->depth_bytes;"
        yield from block(f"for (; row < end; row += {tile.rows})", body)

    def _segment(self, tile: Tile) -> Iterator[str]:
        pointers = [f"a{row}" for row in range(tile.rows)]
        yield from (f"const char *a{row} = rows[{row}] + offset;" for row in range(tile.rows))
        yield "rows += g->segment_stride;"
        # Left alone, the compiler adds each constant offset by itself, where a load could hold it.
        hidden = (f"WB_OPAQUE({pointer});" for pointer in ("w", *pointers))
        advance = ", ".join([f"w += {STEP_BYTES}", *(f"{pointer} += 4" for pointer in pointers)])
        head = f"for (const char *const stop = w + segment_bytes; w != stop; {advance})"
        yield from block(head, itertools.chain(hidden, self.step(tile, 0)))


class F32Simd128(_Simd128):
    layouts = (Layout.FLOAT32,)

    def call(self, operation: str, *arguments: str) -> str:
        if operation in ("min", "max"):  # each is one instruction of x86, whose operands come the other way round
            return f"wasm_f32x4_p{operation}({', '.join(reversed(arguments))})"
        return f"wasm_f32x4_{operation}({', '.join(arguments)})"

    def accumulate(self, total: str, x: str, weights: str) -> str:
        return self.call("add", total, self.call("mul", x, weights))


class _Integer(_Simd128):
    def call(self, operation: str, *arguments: str) -> str:
        return f"wasm_i32x4_{operation}({', '.join(arguments)})"

    def accumulate(self, total: str, x: str, weights: str) -> str:
        return self.call("add", total, self.call("dot_i16x8", x, weights))


class I16Simd128(_Integer):
    """It takes a residual, by which the kernels of bytes add up the pieces of a long depth."""

    layouts = (Layout.INT16,)

    def _sums(self, tile: Tile) -> Iterator[str]:
        yield from super()._sums(tile)
        yield from block("if (WB_RARELY(g->residual))", self._residual(tile))


class I8K8Simd128(_Integer):
    """There is no product of bytes, so they are widened in pieces for the kernel of int16."""

    layouts: tuple[Layout, ...] = (Layout.INT8_K8,)
    channels, narrow_channels = 2 * PANEL, PANEL

    def source(self) -> Iterator[str]:
        yield '#include "simd/wasm/widening.h"'
        yield from block(f"static void {self.name}(wb_gemm *g)", iter([self._widened()]))

    def _widened(self) -> str:
        return f"wb_multiply_widened(g, {I16Simd128().name}, {int(Layout.INT8_K8 in self.layouts)});"


class I8Simd128(I8K8Simd128):
    """For a few rows it widens the weights in registers: the even bytes of each word, and the odd ones."""

    layouts = ANY_INT8

    def source(self) -> Iterator[str]:
        yield '#include "simd/wasm/widening.h"'
        tile = f"{self.element}_tile_1x{PANEL}_{self.isa}"
        yield from self.tile_function(tile, Tile(1, PANEL // self.lanes))
        body = [f"if (g->row_count < {MIN_WIDENED_ROWS}) wb_multiply_by_panels(g, {tile});", f"else {self._widened()}"]
        yield from block(f"static void {self.name}(wb_gemm *g)", iter(body))

    def step(self, tile: Tile, index: int) -> Iterator[str]:
        yield "const v128_t x = wasm_v128_load32_splat(a0);"
        yield "const v128_t even = wasm_v128_and(x, wasm_i16x8_splat(255)), odd = wasm_u16x8_shr(x, 8);"
        for vector in range(tile.vectors):
            yield f"const v128_t b{vector} = {self.load(self.weights(vector, index))};"
            for half in ("even", "odd"):
                yield f"c0_{vector} = {self.accumulate(f'c0_{vector}', half, f'wb_{half}_bytes(b{vector})')};"


_INTRINSICS = {
    "load": "wasm_v128_load({0})",
    "load_halves": "wb_load_halves({0})",
    "store": "wasm_v128_store({0}, {1})",
    "fma": "wasm_f32x4_add(wasm_f32x4_mul({0}, {1}), {2})",
}
# By the bits of a code: how to take each one of a 16-bit lane, and the input that it meets, from the words x0 and x1.
# A 4-bit code stays where it lies, and its input is shifted so that every product is 256 times too large.
_FACTORS = {
    4: {
        "wasm_v128_and({0}, wasm_i16x8_splat(0x000F))": "wasm_i16x8_shl(x0, 8)",
        "wasm_v128_and({0}, wasm_i16x8_splat(0x0F00))": "wb_odd_bytes(x0)",
        "wasm_v128_and({0}, wasm_i16x8_splat(0x00F0))": "wasm_i16x8_shr(wasm_i16x8_shl(x1, 8), 4)",
        "wasm_u16x8_shr({0}, 12)": "wasm_v128_and(x1, wasm_i16x8_splat(-256))",
    },
    8: {"wb_even_bytes({0})": "wb_even_bytes(x0)", "wb_odd_bytes({0})": "wb_odd_bytes(x0)"},
}


class Simd128Dot(DotFamily):
    """For quantized blocks, a row at a time. It has no fused multiply-add, so it converts the sums."""

    guard, isa = "WB_WASM", "simd128"
    lanes, bytes_type, floats_type = 4, "v128_t", "v128_t"
    has_tiles = False

    def call(self, operation: str, *arguments: str) -> str:
        return _INTRINSICS[operation].format(*arguments)

    def start(self, tile: Tile) -> Iterator[str]:
        yield f"const int32_t start = wb_load_word({self.word(tile, 'STARTS', 0)});"
        for vector in range(tile.vectors):
            yield f"v128_t c0_{vector} = wasm_i32x4_splat((start - WB_MAGIC_BITS) * {self._excess});"

    def add_zero_shares(self, tile: Tile) -> Iterator[str]:
        for vector in range(tile.vectors):
            zeros = f"wb_load_four_uint8(zeros + {vector * self.lanes})"
            factors = f"wasm_i32x4_sub({zeros}, wasm_i32x4_splat({self.code_offset + 1}))"
            shares = f"wasm_i32x4_mul({factors}, wasm_i32x4_splat((int16_t)start * {self._excess}))"
            yield f"c0_{vector} = wasm_i32x4_add(c0_{vector}, {shares});"

    def scaled(self, tile: Tile, row: int, vector: int) -> str:
        total = f"wasm_i32x4_shr(c{row}_{vector}, {self._excess.bit_length() - 1})"
        scale = f"wasm_v128_load32_splat({self.word(tile, 'SCALES', row)})"
        return f"wasm_f32x4_mul(wasm_f32x4_convert_i32x4({total}), {scale})"

    @property
    def _excess(self) -> int:
        return 256 if self.bits == 4 else 1

    def _steps(self, tile: Tile) -> Iterator[str]:
        """A word of each channel."""
        words, factors = 8 // self.bits, _FACTORS[self.bits]
        yield from ("WB_OPAQUE(w);", "WB_OPAQUE(x);")
        yield from (f"const v128_t x{word} = wasm_v128_load32_splat(x + {4 * word});" for word in range(words))
        for vector in range(tile.vectors):
            for weights, inputs in factors.items():
                products = f"wasm_i32x4_dot_i16x8({weights.format(f'wasm_v128_load(w + {16 * vector})')}, {inputs})"
                yield f"c0_{vector} = wasm_i32x4_add(c0_{vector}, {products});"
        yield f"x += {4 * words}, w += {STEP_BYTES};"
