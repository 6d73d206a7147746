"""The loop skeleton of the AArch64 kernels: one statement of assembly for each tile.

Compilers cannot place vectors in the neighbouring registers that a load of four needs, and they spill a full tile.
The sums of a row are in four registers from v12 + 4 * row on, or lower for a higher tile. The rest are the family's.
"""

from collections.abc import Iterator

from weebill.backends.cpu.kernelgen.gemm import STEP_BYTES, Family, Tile

BLOCK_BYTES = 16  # of each row, in one load
BLOCKS = 4  # in the inner loop of the highest tile

SEGMENTS, WEIGHTS, DEPTH, POINTERS = "x8", "x15", "x16", "x17"
ROWS = [f"x{index}" for index in (*range(9, 15), 6, 7)]
_REGISTER_OF_SIZE = {16: "q", 8: "d", 4: "s", 2: "h"}


def vectors(first: int, count: int, shape: str) -> str:
    return "{" + ", ".join(f"v{first + index}.{shape}" for index in range(count)) + "}"


class Assembly(Family):
    guard, isa = "WB_ARM64", "neon"
    rows, channels, narrow_channels, lanes = 5, 16, 8, 4
    pieces: tuple[int, ...] = (8, 4)  # the sizes that what is left of a segment, after its blocks, is made of

    def advance(self, tile: Tile, size: int) -> Iterator[str]:
        """Accumulate `size` bytes of each row, and move the rows' and the weights' pointers past them."""
        raise NotImplementedError

    def sums(self, row: int, vector: int = 0) -> int:
        return 32 - self.channels // self.lanes * (self.rows - row) + vector

    def load_weights(self, tile: Tile, first: int, instruction: str = "ld1", shape: str = "16b") -> Iterator[str]:
        """One step's, into a register for each vector of sums."""
        if instruction == "ld1" and tile.vectors == 2:
            yield f"ldp q{first}, q{first + 1}, [{WEIGHTS}], #{STEP_BYTES}"
            return
        count = tile.vectors if instruction == "ld1" else 2
        for index in range(0, tile.vectors, count):
            yield f"{instruction} {vectors(first + index, count, shape)}, [{WEIGHTS}], #{16 * count}"
        if tile.vectors == 2:
            yield f"add {WEIGHTS}, {WEIGHTS}, #{STEP_BYTES // 2}"

    def start(self, tile: Tile) -> Iterator[str]:
        for row in range(tile.rows):
            yield f"ld1 {vectors(self.sums(row), tile.vectors, '4s')}, [%[bias]]"

    def finish(self, tile: Tile) -> Iterator[str]:
        for row in range(tile.rows):
            yield f"st1 {vectors(self.sums(row), tile.vectors, '4s')}, [%[out]], %[stride]"

    def inner_loop(self, tile: Tile) -> Iterator[str]:
        """Labels 10 to 13 start its blocks. Only the highest tile, which does most of the work, has them all."""
        blocks = BLOCKS if tile.rows == self.rows else 1
        yield "10:"
        for stream in ("weights", "input") if blocks > 1 else ():
            yield f"prfm pldl2keep, [%[{stream}_ahead]]"
            yield f"add %[{stream}_ahead], %[{stream}_ahead], %[{stream}_step], lsl #{blocks.bit_length() - 1}"
        for block in range(blocks):
            if block:
                yield f"{10 + block}:"
            yield from self.advance(tile, BLOCK_BYTES)
        yield f"subs {DEPTH}, {DEPTH}, #{blocks * BLOCK_BYTES}"
        yield "b.gt 10b"

    def _segment(self, tile: Tile) -> Iterator[str]:
        rows = ROWS[: tile.rows]
        for row in range(0, tile.rows, 2):
            pair = rows[row : row + 2]
            yield f"{'ldp' if len(pair) == 2 else 'ldr'} {', '.join(pair)}, [{POINTERS}, #{8 * row}]"
        yield f"add {POINTERS}, {POINTERS}, %[segment_bytes]"
        yield from ("cbz %[offset], 3f", *(f"add {row}, {row}, %[offset]" for row in rows), "3:")
        yield from (f"ands {DEPTH}, %[depth], #{-BLOCK_BYTES}", "b.eq 5f")
        if tile.rows == self.rows:
            # The first trip enters the loop late, by the count of blocks modulo 4.
            yield from (f"tbz {DEPTH}, #5, 4f", f"tbz {DEPTH}, #4, 12f", "b 11f", "4:", f"tbnz {DEPTH}, #4, 13f")
        yield from self.inner_loop(tile)
        yield "5:"
        for size in self.pieces:
            yield from (f"tbz %[depth], #{size.bit_length() - 1}, 6f", *self.advance(tile, size), "6:")

    def _tile(self, tile: Tile) -> Iterator[str]:
        yield from ("1:", *self.start(tile))
        yield f"ldr {WEIGHTS}, [%[g], %[weights_at]]"
        yield f"ldr {SEGMENTS}, [%[g], %[segments_at]]"
        yield f"mov {POINTERS}, %[rows]"
        yield from ("2:", *self._segment(tile), f"subs {SEGMENTS}, {SEGMENTS}, #1", "b.ne 2b")
        yield from self.finish(tile)
        yield from (f"add %[rows], %[rows], #{8 * tile.rows}", "cmp %[rows], %[end]", "b.lo 1b")

    def _tile_loop(self, tile: Tile) -> Iterator[str]:
        changed = {"rows": "rows", "out": "out"}
        read = {"g": "g", "end": "g->rows + end", "bias": "g->bias", "depth": "g->depth_bytes", "offset": "g->offset"}
        read |= {"segment_bytes": "8 * g->segment_stride", "stride": f"{self.word_bytes} * g->output_stride"}
        fields = ["weights", "segments"]
        yield "const char *const *rows = g->rows + row;"
        yield f"char *out = (char *)g->output + {self.word_bytes} * (ptrdiff_t)row * g->output_stride;"
        for stream in ("weights", "input") if tile.rows == self.rows else ():
            changed[f"{stream}_ahead"] = f"g->{stream}_ahead"
            read[f"{stream}_step"] = f"g->{stream}_ahead_step"
        if self.is_float:
            yield "const char *residual = g->residual;"
            yield f"if (residual) residual += {self.word_bytes} * (ptrdiff_t)row * g->residual_stride;"
            yield '_Static_assert(offsetof(wb_gemm, high) == offsetof(wb_gemm, low) + 4, "they load as a pair");'
            changed["residual"] = "residual"
            fields += ["residual_stride", "slope", "clamps", "low"]
        inputs = [f'[{name}] "r"({value})' for name, value in read.items()]
        inputs += [f'[{name}_at] "i"(offsetof(wb_gemm, {name}))' for name in fields]
        outputs = [f'[{name}] "+&r"({value})' for name, value in changed.items()]
        used = [SEGMENTS, WEIGHTS, DEPTH, POINTERS, *ROWS[: tile.rows], *(f"v{index}" for index in range(32))]
        yield from self.statement(self._tile(tile), outputs, inputs, used)


class ByLane(Assembly):
    """Row n's words are the lanes of vn, and a step's weights start at v8."""

    weights_load = ("ld1", "16b")

    def products(self, tile: Tile, lane: int) -> Iterator[str]:
        raise NotImplementedError

    def load_rows(self, tile: Tile, size: int) -> Iterator[str]:
        for row in range(tile.rows):
            yield f"ldr {_REGISTER_OF_SIZE[size]}{row}, [{ROWS[row]}], #{size}"

    def advance(self, tile: Tile, size: int) -> Iterator[str]:
        yield from self.load_rows(tile, size)
        for lane in range(size // 4):
            yield from self.load_weights(tile, 8, *self.weights_load)
            yield from self.products(tile, lane)

    def by_vector(self, tile: Tile) -> list[tuple[int, int]]:
        """The cells, in the order in which their weights arrive."""
        return sorted(tile.cells, key=lambda cell: cell[1])
