"""The loop skeleton of every micro-kernel. `wb_gemm` in simd/gemm.h is their contract.

One step takes a 32-bit word of each row, and a word for each output channel: one float, two int16 or four bytes.
So the loops are the same for every element type, and each instruction set supplies only the inner step.
"""

import itertools
from collections.abc import Iterator
from dataclasses import dataclass

from weebill.program.fields import Type
from weebill.program.weight_formats import FORMATS, PANEL, Layout

UNROLL = 4
STEP_BYTES = 4 * PANEL
ROW_PREFETCH_BYTES = 2048
ANY_INT8 = (Layout.INT8, Layout.NONSATURATING_INT8)


@dataclass(frozen=True)
class Tile:
    rows: int
    vectors: int
    chains: int = 1  # sets of sums that the steps take in turn, so that none waits for the one before

    @property
    def cells(self) -> list[tuple[int, int]]:
        return [(row, vector) for row in range(self.rows) for vector in range(self.vectors)]


class Family:
    """Accumulators are named c{row}_{vector}, row pointers a{row}; `k` is the byte offset in a row, `w` the weights."""

    isa: str  # a WB_ISA_ flag, in lower case
    guard: str  # the preprocessor condition under which it compiles
    layouts: tuple[Layout, ...]
    signed_input = False
    stores_bytes = False  # then its source defines {name}_storing_bytes, for the field of wb_gemm_kernel
    tiling = "wb_gemm_by_tiles"  # the C function that shares the rows among the tiles
    word_bytes = 4  # of a step along a row, and of a sum in memory
    rows: int
    channels: int
    narrow_channels: int  # the width of the variant for a last, partial block of channels
    lanes: int
    accumulator: str

    def load(self, address: str) -> str:
        raise NotImplementedError

    def store(self, address: str, value: str) -> str:
        raise NotImplementedError

    def load_residual(self, address: str, is_last: bool) -> str:
        """`is_last` of a row's vectors."""
        return self.load(address)

    def store_result(self, address: str, value: str, is_last: bool) -> str:
        return self.store(address, value)

    def step(self, tile: Tile, index: int) -> Iterator[str]:
        """Accumulate the word at `k + word_bytes * index`."""
        raise NotImplementedError

    def unrolled_steps(self, tile: Tile) -> Iterator[str]:
        for index in range(4 * UNROLL // self.word_bytes):
            yield from block("", self.step(tile, index))

    def prologue(self) -> Iterator[str]:
        yield from ()

    def loop_state(self, tile: Tile) -> str:
        """The qualifier of the constants that the inner loop uses once in each round."""
        return ""

    def advance_stream(self, tile: Tile, stream: str) -> str:
        return f"{stream}_ahead += {stream}_step;"

    def before_tiles(self) -> Iterator[str]:
        yield from ()

    def after_tiles(self) -> Iterator[str]:
        yield from ()

    def call(self, operation: str, *arguments: str) -> str:
        """The intrinsic for add, mul, min, max or splat."""
        raise NotImplementedError

    def weights(self, vector: int, index: int) -> str:
        panel, lane = divmod(vector * self.lanes, PANEL)
        return f"w + {'next_panel + ' * panel}{self.word_bytes * (index * PANEL + lane)}"

    @property
    def is_float(self) -> bool:
        return FORMATS[self.layouts[0]].element in (Type.FLOAT32, Type.FLOAT16)

    @property
    def element(self) -> str:
        """It starts the kernel's name, as it does the plain kernel's."""
        format = FORMATS[self.layouts[0]]
        return "nonsaturating_" * bool(format.max_pair_sum) + format.plain_kernel.partition("_")[0]

    @property
    def vector_bytes(self) -> int:
        return self.word_bytes * self.lanes

    @property
    def widths(self) -> list[int]:
        return list(dict.fromkeys((self.narrow_channels, self.channels)))

    @property
    def name(self) -> str:
        return f"{self.element}_gemm_{self.rows}x{self.channels}_{self.isa}"

    def statement(self, lines: Iterator[str], outputs: list[str], inputs: list[str], used: list[str]) -> Iterator[str]:
        """Of assembly, which may touch memory, the flags and the `used` registers."""
        yield "__asm__ volatile("
        for line in lines:
            yield f'  WB_CODE_PADDING("{line}\\n")' if line.startswith(".p2align") else f'  "{line}\\n"'
        clobbered = ", ".join(f'"{name}"' for name in ("cc", "memory", *used))
        yield f"  : {', '.join(outputs)} : {', '.join(inputs)} : {clobbered});"

    def height(self, channels: int) -> int:
        """Of the highest tile of this width."""
        return self.rows

    def shaped_tile(self, rows: int, vectors: int) -> Tile:
        return Tile(rows, vectors)

    def tile_function(self, name: str, tile: Tile) -> Iterator[str]:
        head = f"WB_TARGET_{self.isa.upper()} static void {name}(wb_gemm *g, size_t row, size_t end)"
        # Compared in each tile, the constants would hold vector registers that the sums need.
        flags = ["int leaks = g->slope != 0, has_high = g->high < __builtin_inff();"]
        flags += ["WB_OPAQUE(leaks);", "WB_OPAQUE(has_high);"]
        return block(head, itertools.chain(flags if self.is_float else [], self._tile_loop(tile)))

    def source(self) -> Iterator[str]:
        variants = []
        for channels in self.widths:
            names = [f"{self.element}_tile_{rows + 1}x{channels}_{self.isa}" for rows in range(self.height(channels))]
            for rows, name in enumerate(names, 1):
                yield from self.tile_function(name, self.shaped_tile(rows, channels // self.lanes))
            variants.append("{" + ", ".join(names) + "}")
        is_wide = f"g->channels > {self.narrow_channels}"
        narrow, wide = self.height(self.narrow_channels), self.height(self.channels)
        body = [
            f"static const wb_gemm_tile tiles[][{max(narrow, wide)}] = {{{', '.join(variants)}}};",
            f"WB_ASSERT(g->channels <= {self.channels} && g->depth_bytes % {self.word_bytes} == 0);",
            *self.before_tiles(),
            f"{self.tiling}(g, tiles[{is_wide}], {is_wide} ? {wide} : {narrow});",
            *self.after_tiles(),
        ]
        yield from block(f"static void {self.name}(wb_gemm *g)", iter(body))

    def _tile_loop(self, tile: Tile) -> Iterator[str]:
        return self._each_tile(tile, self._tile(tile))

    def _each_tile(self, tile: Tile, body: Iterator[str]) -> Iterator[str]:
        state = self.loop_state(tile)
        yield f"const {state}size_t depth_end = g->offset + g->depth_bytes;"
        yield f"const {state}size_t unrolled_end = depth_end - g->depth_bytes % {4 * UNROLL};"
        yield "uintptr_t weights_ahead = g->weights_ahead, input_ahead = g->input_ahead;"
        for stream in self._streams(tile):
            yield f"const {state}uintptr_t {stream}_step = g->{stream}_ahead_step;"
        if tile.vectors * self.lanes > PANEL:
            yield "const size_t next_panel = g->panel_bytes;"
        yield from block(f"for (; row < end; row += {tile.rows})", body)
        yield "g->weights_ahead = weights_ahead, g->input_ahead = input_ahead;"

    def _streams(self, tile: Tile) -> tuple[str, ...]:
        return ("weights", "input") if tile.rows > 1 else ("weights",)

    def _sums(self, tile: Tile) -> Iterator[str]:
        yield from self._start_sums(tile, "g->bias")
        yield from self._add_products(tile)

    def _start_sums(self, tile: Tile, bias: str) -> Iterator[str]:
        for row, vector in tile.cells:
            start = f"c0_{vector}" if row else self.load(f"(const char *){bias} + {vector * self.vector_bytes}")
            yield f"{self.accumulator} c{row}_{vector} = {start};"

    def _add_products(self, tile: Tile) -> Iterator[str]:
        yield from self.prologue()
        yield "const char *w = g->weights;"
        yield "const char *const *rows = g->rows + row;"
        yield "size_t segments = g->segments;"
        yield from block("do", self._segment(tile))
        yield "while (--segments);"

    def _tile(self, tile: Tile) -> Iterator[str]:
        yield from self._sums(tile)
        if self.is_float:
            yield from block("if (g->residual)", self._residual(tile))
            yield from block("if (leaks)", self._leak(tile))
            yield from block("if (g->clamps)", self._clamp(tile))
        yield f"const ptrdiff_t stride = {self.word_bytes} * g->output_stride;"
        yield "char *out = (char *)g->output + (ptrdiff_t)row * stride;"
        for row, vector in tile.cells:
            address = f"out + {row} * stride + {vector * self.vector_bytes}"
            yield self.store_result(address, f"c{row}_{vector}", vector == tile.vectors - 1) + ";"

    def _segment(self, tile: Tile) -> Iterator[str]:
        for row in range(tile.rows):
            yield f"const char *a{row} = rows[{row}];"
        yield "rows += g->segment_stride;"
        yield "size_t k = g->offset;"
        head = f"for (; k < unrolled_end; k += {4 * UNROLL}, w += {UNROLL * STEP_BYTES})"
        yield from block(head, self._unrolled(tile))
        yield from block(
            f"for (; k < depth_end; k += {self.word_bytes}, w += {self.word_bytes * PANEL})", self.step(tile, 0)
        )

    def _unrolled(self, tile: Tile) -> Iterator[str]:
        # One index for all rows: left alone, compilers give each row a pointer to increment.
        yield "WB_OPAQUE(k);"
        yield from self._prefetches(tile)
        yield from self.unrolled_steps(tile)

    def _prefetches(self, tile: Tile) -> Iterator[str]:
        for stream in self._streams(tile):
            yield f"WB_PREFETCH({stream}_ahead);"
            if stream == "weights" and tile.vectors * self.lanes > PANEL:  # on a 7x7 map it moves by over a line
                yield "WB_PREFETCH(weights_ahead + WB_ALIGNMENT);"
            yield self.advance_stream(tile, stream)
        if tile.rows == 1:  # one row uses up weights faster than either stream fetches them
            for index in range(UNROLL):
                yield f"WB_PREFETCH((uintptr_t)w + {ROW_PREFETCH_BYTES + index * STEP_BYTES});"

    def _residual(self, tile: Tile) -> Iterator[str]:
        for row, vector in tile.cells:
            element = f"(ptrdiff_t)(row + {row}) * g->residual_stride + {vector * self.lanes}"
            address = f"(const char *)g->residual + {self.word_bytes} * ({element})"
            residual = self.load_residual(address, vector == tile.vectors - 1)
            yield f"c{row}_{vector} = {self.call('add', f'c{row}_{vector}', residual)};"

    def _leak(self, tile: Tile) -> Iterator[str]:
        yield f"const {self.accumulator} slope = {self.call('splat', 'g->slope')};"
        for row, vector in tile.cells:
            total = f"c{row}_{vector}"
            yield f"{total} = {self.call('max', self.call('mul', 'slope', total), total)};"

    def _clamp(self, tile: Tile) -> Iterator[str]:
        yield from self._bound(tile, "max", "low")
        yield from block("if (has_high)", self._bound(tile, "min", "high"))

    def _bound(self, tile: Tile, operation: str, limit: str) -> Iterator[str]:
        yield f"const {self.accumulator} {limit} = {self.call('splat', f'g->{limit}')};"
        for row, vector in tile.cells:
            # In this order of operands a NaN comes through.
            yield f"c{row}_{vector} = {self.call(operation, limit, f'c{row}_{vector}')};"


def block(head: str, body: Iterator[str]) -> Iterator[str]:
    yield f"{head} {{".lstrip()
    yield from (f"  {line}" for line in body)
    yield "}"
