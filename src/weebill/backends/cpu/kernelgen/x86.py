"""The steps of the AVX2 and AVX-512 kernels."""

import itertools
from collections.abc import Iterator

from weebill.backends.cpu.kernelgen.gemm import STEP_BYTES, UNROLL, Family, Tile, block
from weebill.backends.cpu.kernelgen.x86_bytes import StoresBytes
from weebill.program.weight_formats import PANEL, Layout

ROWS_IN_REGISTERS = 6  # whose pointers leave room for all the counters of a loop
LOW_TILE = 4  # WB_LOW_TILE
HALVES = "even", "odd"  # of a panel's channels
SUMS_IN_FLIGHT = 8  # two multiply-adds start in each cycle, and take at least four


def _sum_name(row: int, vector: int, chain: int) -> str:
    return f"c{row}_{vector}" + f"_{chain}" * bool(chain)


class _X86(Family):
    guard = "WB_X86"
    instruction = ""  # that does `accumulate`, if one does

    @property
    def prefix(self) -> str:
        return f"_mm{32 * self.lanes}"

    @property
    def registers(self) -> str:
        """Their constraint in assembly."""
        return "v" if self.lanes == 16 else "x"

    def loop_state(self, tile: Tile) -> str:
        """GCC would keep in vector registers what the general ones cannot hold, and fetch it on the multiply's port."""
        return "volatile " if tile.rows > ROWS_IN_REGISTERS else ""

    def advance_stream(self, tile: Tile, stream: str) -> str:
        """No register is left for the step."""
        if not self.loop_state(tile):
            return super().advance_stream(tile, stream)
        return f'__asm__("add %1, %0" : "+r"({stream}_ahead) : "m"({stream}_step) : "cc");'

    def step(self, tile: Tile, index: int) -> Iterator[str]:
        for vector in range(tile.vectors):
            yield f"const {self.accumulator} b{vector} = {self.load(self.weights(vector, index))};"
        for row in range(tile.rows):
            yield from self.row(tile, row, f"a{row} + k + {self.word_bytes * index}", index % tile.chains)

    def unrolled_steps(self, tile: Tile) -> Iterator[str]:
        """The middle heights only end a call. Where a step is long enough to hide a loop, that halves their code."""
        if (self.instruction and self.word_bytes == 4) or tile.chains > 1 or not 2 < tile.rows < self.rows:
            yield from super().unrolled_steps(tile)
            return
        yield f"const size_t round_end = k + {4 * UNROLL};"
        advance = f"k += {self.word_bytes}, w += {self.word_bytes * PANEL};"
        yield from block("do", itertools.chain(["WB_OPAQUE(k);"], self.step(tile, 0), [advance]))
        yield "while (k < round_end);"
        yield f"k -= {4 * UNROLL}, w -= {UNROLL * STEP_BYTES};"

    def _add_products(self, tile: Tile) -> Iterator[str]:
        later = [(*cell, chain) for chain in range(1, tile.chains) for cell in tile.cells]
        yield from (f"{self.accumulator} {_sum_name(*each)} = {{0}};" for each in later)
        yield from super()._add_products(tile)
        for row, vector, chain in later:
            yield f"c{row}_{vector} = {self.call('add', f'c{row}_{vector}', _sum_name(row, vector, chain))};"

    def row(self, tile: Tile, row: int, address: str, chain: int) -> Iterator[str]:
        yield f"const {self.accumulator} x{row} = {self.broadcast(address)};"
        for vector in range(tile.vectors):
            yield self.add_product(_sum_name(row, vector, chain), f"x{row}", f"b{vector}")

    def add_product(self, total: str, x: str, weights: str) -> str:
        result = self.accumulate(total, x, weights)
        if not self.instruction:
            return f"{total} = {result};"
        return f'WB_ADD_PRODUCTS("{self.instruction}", "{self.registers}", {total}, {x}, {weights}, {result});'

    def broadcast(self, address: str) -> str:
        raise NotImplementedError

    def accumulate(self, total: str, x: str, weights: str) -> str:
        raise NotImplementedError


class _Float(_X86):
    layouts = (Layout.FLOAT32,)
    instruction = "vfmadd231ps"

    def shaped_tile(self, rows: int, vectors: int) -> Tile:
        """Every height adds in the same order, so that a result does not depend on how threads share the rows."""
        return Tile(rows, vectors, chains=2 if self.rows * vectors <= SUMS_IN_FLIGHT else 1)

    def source(self) -> Iterator[str]:
        yield from self.tile_function(f"{self.name}_of_one_row", Tile(1, self.channels // self.lanes, UNROLL))
        yield from super().source()

    def before_tiles(self) -> Iterator[str]:
        condition = f"g->is_only_row && g->row_count == 1 && g->channels > {self.narrow_channels}"
        yield from block(f"if ({condition})", iter([f"{self.name}_of_one_row(g, 0, 1);", "return;"]))

    def load(self, address: str) -> str:
        return f"{self.prefix}_loadu_ps((const float *)({address}))"

    def store(self, address: str, value: str) -> str:
        return f"{self.prefix}_storeu_ps((float *)({address}), {value})"

    def call(self, operation: str, *arguments: str) -> str:
        return f"{self.prefix}_{'set1' if operation == 'splat' else operation}_ps({', '.join(arguments)})"

    def broadcast(self, address: str) -> str:
        return self.call("splat", f"*(const float *)({address})")

    def accumulate(self, total: str, x: str, weights: str) -> str:
        return self.call("fmadd", x, weights, total)


class _Integer(_X86, StoresBytes):
    def load(self, address: str) -> str:
        return f"{self.prefix}_loadu_si{32 * self.lanes}((const {self.accumulator} *)({address}))"

    def store(self, address: str, value: str) -> str:
        return f"{self.prefix}_storeu_si{32 * self.lanes}(({self.accumulator} *)({address}), {value})"

    def call(self, operation: str, *arguments: str) -> str:
        return f"{self.prefix}_{operation}_epi32({', '.join(arguments)})"

    def broadcast(self, address: str) -> str:
        return f"{self.prefix}_set1_epi32(wb_load_word({address}))"


class _Avx2Integer(_Integer):
    isa, accumulator = "avx2", "__m256i"
    channels, narrow_channels, lanes = 16, 8, 8


class _Avx2Assembly(_Avx2Integer):
    """A row is one statement of assembly: from intrinsics, compilers reorder the sums and then spill them."""

    constants = ""
    stores_bytes = True

    def products(self, target: str, vector: int) -> list[str]:
        """Instructions that leave in `target` the 32-bit sums of products of %[x] and that vector's weights."""
        raise NotImplementedError

    def weight_operands(self, vector: int) -> list[str]:
        return [f"b{vector}"]

    def row(self, tile: Tile, row: int, address: str, chain: int) -> Iterator[str]:
        lines = ["vpbroadcastd %[a], %[x]"]
        targets = ["%[t]", "%[x]"][-tile.vectors :]
        for vector, target in enumerate(targets):
            lines += self.products(target, vector)
        lines += [f"vpaddd {target}, %[c{vector}], %[c{vector}]" for vector, target in enumerate(targets)]
        sums = ", ".join(f'[c{v}] "+x"(c{row}_{v})' for v in range(tile.vectors))
        weights = ", ".join(f'[{name}] "x"({name})' for v in range(tile.vectors) for name in self.weight_operands(v))
        code = "\\n".join(lines)
        yield f"__m256i x{row}, t{row};"
        yield f'__asm__ volatile("{code}" : {sums}, [x] "=&x"(x{row}), [t] "=&x"(t{row})'
        yield f'  : {weights}, [a] "m"(*(const char(*)[4])({address})){self.constants});'


class F32Avx2(_Float):
    isa, accumulator = "avx2", "__m256"
    rows, channels, narrow_channels, lanes = 6, 16, 8, 8
    tiling = "wb_gemm_by_busy_tiles"

    def source(self) -> Iterator[str]:
        if Layout.FLOAT32 in self.layouts:
            head = f"WB_TARGET_AVX2 static void {self.name}_by_low_tiles(wb_gemm *given, size_t row, size_t end)"
            yield from block(head, _LowTiles().tiles())
        yield from super().source()

    def before_tiles(self) -> Iterator[str]:
        yield from super().before_tiles()
        if Layout.FLOAT32 not in self.layouts:
            return
        calls = [
            "const size_t odd = g->row_count % WB_LOW_TILE, whole = g->row_count - odd;",
            f"{self.name}_by_low_tiles(g, 0, whole);",
            "if (odd) tiles[1][odd - 1](g, whole, g->row_count);",
            "return;",
        ]
        yield from block(f"if (g->wants_low_tiles && g->channels > {self.narrow_channels})", iter(calls))


class _LowTiles(F32Avx2):
    """For layers so shallow that every instruction around the products counts. Their constants stay in registers."""

    def tiles(self) -> Iterator[str]:
        tile = Tile(LOW_TILE, self.channels // self.lanes)
        yield "wb_gemm copy = *given, *const g = &copy;"  # which no store can change
        yield "const __m256 low = _mm256_set1_ps(g->low), high = _mm256_set1_ps(g->high);"
        yield from (f"const __m256 bias{v} = {self.load(f'(const float *)g->bias + {8 * v}')};" for v in (0, 1))
        yield "const ptrdiff_t stride = 4 * g->output_stride;"
        yield "char *out = g->output;"
        yield from block("if (g->segments == 1 && g->depth_bytes % 16 == 0)", self._rounds_only(tile))
        yield from block("else", self._each_tile(tile, self._tile(tile)))
        yield "given->input_ahead = g->input_ahead;"

    def _rounds_only(self, tile: Tile) -> Iterator[str]:
        yield "g->segments = 1, g->depth_bytes &= ~(size_t)15;"  # so that the compiler drops the other loops
        yield from self._each_tile(tile, self._tile(tile))

    def _streams(self, tile: Tile) -> tuple[str, ...]:
        return ("input",)

    def _tile(self, tile: Tile) -> Iterator[str]:
        yield from (f"__m256 c{row}_{vector} = bias{vector};" for row, vector in tile.cells)
        yield from self._add_products(tile)
        clamped = (f"c{r}_{v} = _mm256_min_ps(high, _mm256_max_ps(low, c{r}_{v}));" for r, v in tile.cells)
        yield from block("if (__builtin_expect(g->clamps, 1))", clamped)
        for row in range(tile.rows):
            for vector in range(tile.vectors):
                yield self.store(f"out + {vector * self.vector_bytes}", f"c{row}_{vector}") + ";"
            yield "out += stride;"


class I16Avx2(_Avx2Assembly):
    rows = 6
    layouts = (Layout.INT16,)

    def products(self, target: str, vector: int) -> list[str]:
        return [f"vpmaddwd %[b{vector}], %[x], {target}"]


class NonsaturatingI8Avx2(_Avx2Assembly):
    """vpmaddubsw saturates, so it is only for weights of which the compiler has proved that it will not."""

    rows = 4
    layouts = (Layout.NONSATURATING_INT8,)
    constants = ', [ones] "x"(ones)'

    def prologue(self) -> Iterator[str]:
        yield "const __m256i ones = _mm256_set1_epi16(1);"

    def products(self, target: str, vector: int) -> list[str]:
        return [f"vpmaddubsw %[b{vector}], %[x], {target}", f"vpmaddwd %[ones], {target}, {target}"]


class I8Avx2(NonsaturatingI8Avx2):
    """For any weights. vpmaddubsw cannot saturate on the weights' sizes and signed inputs that take over their signs.

    An XOR makes an input x - 128, or 127 - x where the weight is negative. That adds a constant to each channel's sum,
    which each call takes off the bias. For one row that would double the work, so it has steps of its own.
    """

    layouts = (Layout.INT8,)
    stores_bytes = False  # it is for the files that save memory, which touched code takes too

    def source(self) -> Iterator[str]:
        yield '#include "simd/x86_gemm.h"'
        yield from super().source()

    def before_tiles(self) -> Iterator[str]:
        yield "const void *own_bias = g->bias;"
        yield "int32_t bias[WB_PANEL];"
        yield "if (g->row_count > 1) wb_subtract_sums_of_zeros(bias, g), g->bias = bias;"

    def after_tiles(self) -> Iterator[str]:
        yield "g->bias = own_bias;"

    def step(self, tile: Tile, index: int) -> Iterator[str]:
        addresses = [f"a{row} + k + {self.word_bytes * index}" for row in range(tile.rows)]
        for vector in range(tile.vectors):
            yield f"__m256i b{vector} = {self.load(self.weights(vector, index))};"
        if tile.rows == 1:
            x = self.broadcast(addresses[0])
            for vector in range(tile.vectors):
                yield f"c0_{vector} = {self.accumulate(f'c0_{vector}', x, f'b{vector}')};"
            return
        yield from (f"const __m256i flips{vector} = wb_split_signs(&b{vector});" for vector in range(tile.vectors))
        for row, address in enumerate(addresses):
            yield from self.row(tile, row, address, 0)

    def weight_operands(self, vector: int) -> list[str]:
        return [f"b{vector}", f"flips{vector}"]

    def products(self, target: str, vector: int) -> list[str]:
        multiply = [f"vpmaddubsw {target}, %[b{vector}], {target}", f"vpmaddwd %[ones], {target}, {target}"]
        return [f"vpxor %[flips{vector}], %[x], {target}", *multiply]

    def accumulate(self, total: str, x: str, weights: str) -> str:
        """For one row. With every other byte zeroed, vpmaddubsw cannot saturate."""
        for mask in ("and", "andnot"):
            products = f"_mm256_maddubs_epi16(_mm256_{mask}_si256(_mm256_set1_epi16(0xFF), {x}), {weights})"
            total = f"_mm256_add_epi32({total}, _mm256_madd_epi16({products}, ones))"
        return total

    def unrolled_steps(self, tile: Tile) -> Iterator[str]:
        """One row has registers to spare. Its bytes go as two nibbles, whose products add up in int16 for longer."""
        if tile.rows > 1:
            yield from super().unrolled_steps(tile)
            return
        yield "const __m256i bytes = _mm256_broadcastsi128_si256(_mm_loadu_si128((const __m128i *)(a0 + k)));"
        halves = {"low": ("bytes", 1), "high": ("_mm256_srli_epi16(bytes, 4)", 16)}
        for half, (bits, _) in halves.items():
            yield f"const __m256i {half} = _mm256_and_si256({bits}, _mm256_set1_epi8(15));"
        for index, vector in itertools.product(range(UNROLL), range(tile.vectors)):
            for half in halves:
                total, x = f"{half}{vector}", f"_mm256_shuffle_epi32({half}, {0x55 * index})"
                products = f"_mm256_maddubs_epi16({x}, {self.load(self.weights(vector, index))})"
                yield f"{total} = _mm256_add_epi16({total}, {products});" if index else f"__m256i {total} = {products};"
                yield f'__asm__ volatile("" : "+x"({total}));'  # or the compiler reorders the sums, and spills
        for vector, (half, (_, factor)) in itertools.product(range(tile.vectors), halves.items()):
            widened = f"_mm256_madd_epi16({half}{vector}, _mm256_set1_epi16({factor}))"
            yield f"c0_{vector} = _mm256_add_epi32(c0_{vector}, {widened});"


class _Avx512(_X86):
    """With one vector of channels, a load for each product would be the limit. So a narrow tile broadcasts two words of
    a row at once, and each of its two sets of sums has half of the channels, with a lane for either word."""

    rows, channels, narrow_channels, lanes = 8, 32, 16, 16

    def pairs_words(self, tile: Tile) -> bool:
        return bool(self.instruction) and tile.vectors == 1 and (self.is_float or tile.rows > 2)

    def shaped_tile(self, rows: int, vectors: int) -> Tile:
        plain = Tile(rows, vectors)
        return plain if self.pairs_words(plain) else super().shaped_tile(rows, vectors)

    def source(self) -> Iterator[str]:
        yield '#include "simd/x86_gemm.h"'
        yield from super().source()

    def _streams(self, tile: Tile) -> tuple[str, ...]:
        return super()._streams(tile) if tile.rows > 1 else ()

    def _prefetches(self, tile: Tile) -> Iterator[str]:
        """One row reads its panels faster when the processor's own prefetcher is left alone."""
        return super()._prefetches(tile) if tile.rows > 1 else iter(())

    def _tile(self, tile: Tile) -> Iterator[str]:
        yield f"if (g->results_ahead) wb_prefetch_results(g, row, {tile.rows}, {tile.vectors});"
        yield from super()._tile(tile)

    def unrolled_steps(self, tile: Tile) -> Iterator[str]:
        if not self.pairs_words(tile):
            yield from super().unrolled_steps(tile)
            return
        for index in range(0, UNROLL, 2):
            yield from block("", self._two_steps(tile, index))

    def _two_steps(self, tile: Tile, index: int) -> Iterator[str]:
        first, second = (self.load(self.weights(0, index + step)) for step in range(2))
        yield f"const {self.accumulator} b0 = {first}, b1 = {second};"
        yield from (f"const {self.accumulator} {half} = {self._zip(half, 'b0', 'b1')};" for half in HALVES)
        for row in range(tile.rows):
            words = f"wb_repeat_two_words(a{row} + k + {4 * index})"
            yield f"const {self.accumulator} x{row} = ({self.accumulator}){words};"
            yield from (self.add_product(f"{half}{row}", f"x{row}", half) for half in HALVES)

    def _add_products(self, tile: Tile) -> Iterator[str]:
        if not self.pairs_words(tile):
            yield from super()._add_products(tile)
            return
        yield from (f"{self.accumulator} even{row} = {{0}}, odd{row} = {{0}};" for row in range(tile.rows))
        yield from super()._add_products(tile)
        yield from block(f"if (g->depth_bytes >= {4 * UNROLL})", map(self._add_halves, range(tile.rows)))

    def _add_halves(self, row: int) -> str:
        both = self.call("add", *(self._zip(half, f"even{row}", f"odd{row}") for half in HALVES))
        return f"c{row}_0 = {self.call('add', f'c{row}_0', both)};"

    def _zip(self, half: str, first: str, second: str) -> str:
        return f"({self.accumulator})wb_zip_{half}_words((__m512i){first}, (__m512i){second})"


class F32Avx512(_Avx512, _Float):
    isa, accumulator = "avx512", "__m512"

    def _each_tile(self, tile: Tile, body: Iterator[str]) -> Iterator[str]:
        yield "const __mmask16 last_lanes = UINT16_MAX >> g->skipped_lanes;"
        yield from super()._each_tile(tile, body)

    def load_residual(self, address: str, is_last: bool) -> str:
        return f"_mm512_maskz_loadu_ps(last_lanes, (const float *)({address}))" if is_last else self.load(address)

    def store_result(self, address: str, value: str, is_last: bool) -> str:
        masked = f"_mm512_mask_storeu_ps((float *)({address}), last_lanes, {value})"
        return masked if is_last else self.store(address, value)


class _Vnni(_Integer):
    """One instruction multiplies and accumulates a word."""

    def __init__(self, layouts: tuple[Layout, ...], intrinsic: str) -> None:
        self.layouts, self.intrinsic = layouts, intrinsic
        self.instruction = "%{vex%} " * ("_avx_" in intrinsic) + "vp" + intrinsic.split("_")[2]
        self.stores_bytes = Layout.INT16 not in layouts  # which here is for Winograd and for int16 inputs

    def shaped_tile(self, rows: int, vectors: int) -> Tile:
        cells = rows * vectors
        if cells <= 2:
            return Tile(rows, vectors, chains=UNROLL)
        spare_registers = self.lanes == 16 or cells <= 6
        return Tile(rows, vectors, chains=2 if cells <= SUMS_IN_FLIGHT and spare_registers else 1)

    def accumulate(self, total: str, x: str, weights: str) -> str:
        return f"{self.intrinsic}({total}, {x}, {weights})"


class AvxVnni(_Vnni, _Avx2Integer):
    isa, rows = "avxvnni", 6


class _Avx512Integer(_Avx512, _Integer):
    isa, accumulator = "avx512", "__m512i"


class Avx512Vnni(_Avx512Integer, _Vnni):
    isa = "avx512vnni"


class I16Avx512(_Avx512Integer):
    layouts = (Layout.INT16,)

    def accumulate(self, total: str, x: str, weights: str) -> str:
        return f"wb_held(_mm512_add_epi32({total}, _mm512_madd_epi16({x}, {weights})))"


class NonsaturatingI8Avx512(_Avx512Integer):
    layouts = (Layout.NONSATURATING_INT8,)

    def accumulate(self, total: str, x: str, weights: str) -> str:
        sums = f"_mm512_madd_epi16(_mm512_maddubs_epi16({x}, {weights}), _mm512_set1_epi16(1))"
        return f"wb_held(_mm512_add_epi32({total}, {sums}))"
