"""The loop skeleton of the kernels for int8 rows by quantized blocks. simd/blocks.h has their contract.

A step is eight of the depth. It takes two vectors of bytes for each vector of channels, with a word for each channel.
"""

from collections.abc import Iterator, Sequence

from weebill.backends.cpu.kernelgen.gemm import STEP_BYTES, Tile, block
from weebill.program.weight_formats import BLOCK_STEP, ENCODINGS, PANEL, Encoding

MAX_GROUP = 128
TILE_ROWS = 4
TILE_VECTORS = 2
STEPS = range(BLOCK_STEP // 8)


class DotFamily:
    """Sums are named c{row}_{vector}, totals t{row}_{vector}, and a step's weights w{vector}_0 and w{vector}_1.

    `header` is the input's group, `x` its codes, and `w` the weights."""

    isa: str  # a WB_ISA_ flag, in lower case
    guard: str  # the preprocessor condition under which it compiles
    lanes: int
    bytes_type: str
    floats_type: str
    has_tiles = True
    reads_signed = True  # 8-bit codes, as they are stored
    totals_in_memory = False  # of a whole tile, for want of registers

    def __init__(self, encoding: Encoding) -> None:
        self.encoding, self.bits = encoding, ENCODINGS[encoding].bits

    def call(self, operation: str, *arguments: str) -> str:
        """For load_bytes, store_bytes, low_nibbles, high_nibbles, flip, load, load_halves, store or fma."""
        raise NotImplementedError

    def start(self, tile: Tile) -> Iterator[str]:
        """Declares a group's sums."""
        raise NotImplementedError

    def multiply(self, tile: Tile, step: int) -> Iterator[str]:
        raise NotImplementedError

    def scaled(self, tile: Tile, row: int, vector: int) -> str:
        """A group's sums as floats, times the row's scale."""
        raise NotImplementedError

    def add_zero_shares(self, tile: Tile) -> Iterator[str]:
        """To a lone row's starts: `zeros` less `code_offset` and 1, times the low 16 bits of the header's start."""
        raise NotImplementedError

    def before_steps(self, tile: Tile) -> Iterator[str]:
        yield from ()

    def for_tiles(self, first: str, second: str) -> tuple[str, str]:
        """A step's weights as the expanded panel holds them."""
        return first, second

    def row_family(self) -> "DotFamily":
        return self

    def started(self, vector: int) -> str:
        """The variable that holds a lone row's start."""
        return f"c0_{vector}"

    def word(self, tile: Tile, array: str, row: int) -> str:
        """The address of a row's first copy in an array of the header."""
        return f"header + 4 * WB_COPIES * (WB_{array} * {tile.rows} + {row})"

    def start_totals(self, tile: Tile) -> Iterator[str]:
        for row, vector in tile.cells:
            initial = self.call("load", self.cell("initial", row, vector))
            if self._is_in_memory(tile):
                yield self.call("store", self.cell("sums", row, vector), initial) + ";"
            else:
                yield f"{self.floats_type} t{row}_{vector} = {initial};"

    def add_group(self, tile: Tile) -> Iterator[str]:
        yield from self._load_scales(tile)
        for row, vector in tile.cells:
            factors, place = (self.scaled(tile, row, vector), f"scale{vector}"), self.cell("sums", row, vector)
            if self._is_in_memory(tile):
                yield self.call("store", place, self.call("fma", *factors, self.call("load", place))) + ";"
            else:
                yield f"t{row}_{vector} = {self.call('fma', *factors, f't{row}_{vector}')};"

    def store_totals(self, tile: Tile) -> Iterator[str]:
        for row, vector in [] if self._is_in_memory(tile) else tile.cells:
            yield self.call("store", self.cell("sums", row, vector), f"t{row}_{vector}") + ";"

    def cell(self, array: str, row: int, vector: int) -> str:
        return f"{array} + {row} * {array}_stride + {vector * self.lanes}"

    def scales(self, vector: int) -> str:
        panel, lane = divmod(vector * self.lanes, PANEL)
        return f"scales + {panel * PANEL} * groups + {lane}"

    @property
    def name(self) -> str:
        return f"q{self.bits}_dot_{self.isa}"

    @property
    def code_offset(self) -> int:
        return 128 if self.bits == 8 and self.reads_signed else 0

    @property
    def max_group(self) -> int:
        return MAX_GROUP

    @property
    def tiles_name(self) -> str:
        """Once they are expanded, most instructions take 4-bit and 8-bit codes alike."""
        return f"bytes_dot_{self.isa}_tiles"

    def functions(self) -> dict[str, Iterator[str]]:
        """By name, in the order of wb_dot_kernel. Families that give the same name share the function."""
        for_tiles = {f"{self.name}_expand": self._expand(), self.tiles_name: self._tiles()} if self.has_tiles else {}
        return {f"{self.row_family().name}_row": self.row_family()._row(), **for_tiles}

    def _is_in_memory(self, tile: Tile) -> bool:
        return self.totals_in_memory and tile.rows > 1

    def _load_scales(self, tile: Tile) -> Iterator[str]:
        vectors = range(tile.vectors)
        yield f"{self.floats_type} {', '.join(f'scale{vector}' for vector in vectors)};"
        floats = [f"scale{vector} = {self.call('load', self.scales(vector))};" for vector in vectors]
        if tile.rows > 1:
            yield from floats
            return
        halves = [
            f"scale{vector} = {self.call('load_halves', f'halves + {vector * self.lanes}')};" for vector in vectors
        ]
        yield from block("if (halves)", iter([*halves, *_advance("halves")]))
        yield from block("else", iter([*floats, *_advance("scales")]))

    def _head(self, name: str, parameters: str = "const wb_block_product *p") -> str:
        return f"WB_TARGET_{self.isa.upper()} static void {name}({parameters})"

    def _stored_weights(self, vector: int, step: int) -> tuple[str, str]:
        lines = self.bits // 4
        addresses = (f"w + {STEP_BYTES * (lines * step + line) + 4 * self.lanes * vector}" for line in range(lines))
        loaded = [self.call("load_bytes", address) for address in addresses]
        if self.bits == 4:
            return self.call("low_nibbles", *loaded), self.call("high_nibbles", *loaded)
        first, second = loaded if self.reads_signed else (self.call("flip", codes) for codes in loaded)
        return first, second

    def _expanded_address(self, vector: int, step: int, half: int) -> str:
        panel, lane = divmod(vector * self.lanes, PANEL)
        return f"{panel * PANEL} * depth + {STEP_BYTES * (2 * step + half) + 4 * lane}"

    def _expand(self) -> Iterator[str]:
        body = list(_prefetch_codes(self.bits * PANEL))
        for vector in range(PANEL // self.lanes):
            for half, weights in enumerate(self.for_tiles(*self._stored_weights(vector, 0))):
                body.append(
                    self.call("store_bytes", f"bytes + {self._expanded_address(vector, 0, half)}", weights) + ";"
                )
        loop = f"for (; depth; depth -= 8, bytes += {2 * STEP_BYTES}, w += {self.bits * PANEL})"
        lines = ["const char *w = (const char *)codes;", *block(loop, iter(body))]
        return block(
            self._head(f"{self.name}_expand", "char *bytes, const int32_t *codes, ptrdiff_t depth"), iter(lines)
        )

    def _row(self) -> Iterator[str]:
        lines = [
            "const ptrdiff_t group = p->group, groups = p->groups, initial_stride = 0, sums_stride = 0;",
            "const char *header = p->input, *w = (const char *)p->codes;",
            "const float *scales = p->scales, *initial = p->initial;",
            "const uint16_t *halves = p->half_scales;",
            "const uint8_t *zeros = p->byte_zeros;",
            "float *sums = p->sums;",
            *self._tile(Tile(1, PANEL // self.lanes)),
        ]
        return block(self._head(f"{self.name}_row"), iter(lines))

    def _tiles(self) -> Iterator[str]:
        def across(vectors: int) -> Iterator[str]:
            lines = [
                f"const ptrdiff_t lane = channel & {PANEL - 1}, first = channel - lane;",
                "const char *header = input, *w = (const char *)p->codes + first * depth + 4 * lane;",
                "const float *scales = p->scales + first * groups + lane;",
                "const float *initial = p->initial + row * initial_stride + channel;",
                "float *sums = p->sums + row * sums_stride + channel;",
                "uintptr_t ahead = stream;",
                *self._tile(Tile(TILE_ROWS, vectors)),
            ]
            width = vectors * self.lanes
            return block(f"for (; channel + {width} <= p->channels; channel += {width})", iter(lines))

        narrow = across(1) if TILE_VECTORS * self.lanes > PANEL else ()
        rows = [
            "ptrdiff_t channel = 0;",
            *across(TILE_VECTORS),
            *narrow,
            f"input += groups * wb_header_bytes({TILE_ROWS}) + {TILE_ROWS} * depth;",
            "stream += (uintptr_t)groups * ahead_step;",
        ]
        lines = [
            "const ptrdiff_t group = p->group, groups = p->groups, depth = group * groups;",
            "const ptrdiff_t initial_stride = p->initial_stride, sums_stride = p->stride;",
            "const uintptr_t ahead_step = p->ahead_step;",
            "uintptr_t stream = p->ahead;",
            "const char *input = p->input;",
            *block(f"for (ptrdiff_t row = 0; row < p->rows; row += {TILE_ROWS})", iter(rows)),
        ]
        return block(self._head(self.tiles_name), iter(lines))

    def _tile(self, tile: Tile) -> Iterator[str]:
        yield from self.start_totals(tile)
        yield "ptrdiff_t left = groups;"
        yield from block("do", self._group(tile))
        yield "while (--left);"
        yield from self.store_totals(tile)

    def _group(self, tile: Tile) -> Iterator[str]:
        if tile.rows > 1:
            yield "WB_PREFETCH(ahead), ahead += ahead_step;"
        yield f"const char *x = header + wb_header_bytes({tile.rows}), *end = x + {tile.rows} * group;"
        yield from self.start(tile)
        if tile.rows == 1:
            yield from block("if (zeros)", iter([*self.add_zero_shares(tile), *_advance("zeros")]))
        yield from block("do", self._steps(tile))
        yield "while (x < end);"
        yield from self.add_group(tile)
        yield "header = end;" if tile.rows == 1 else f"header = end, scales += {PANEL};"

    def _steps(self, tile: Tile) -> Iterator[str]:
        size = BLOCK_STEP * PANEL * (self.bits if tile.rows == 1 else 8) // 8
        yield from _prefetch_codes(size if tile.rows == 1 else 0)
        yield from self.before_steps(tile)
        for step in STEPS:
            yield from block("", self._step(tile, step))
        yield f"x += {BLOCK_STEP * tile.rows}, w += {size};"
        yield "WB_OPAQUE(w);"  # or GCC works out again where it ends

    def _step(self, tile: Tile, step: int) -> Iterator[str]:
        for vector in range(tile.vectors):
            addresses = (f"w + {self._expanded_address(vector, step, half)}" for half in range(2))
            expanded = [self.call("load_bytes", address) for address in addresses]
            for half, weights in enumerate(self._stored_weights(vector, step) if tile.rows == 1 else expanded):
                yield f"const {self.bytes_type} w{vector}_{half} = {weights};"
        yield from self.multiply(tile, step)


def _advance(parameters: str) -> Iterator[str]:
    yield f"WB_PREFETCH((uintptr_t){parameters} + WB_SCALES_AHEAD), {parameters} += {PANEL};"


def _prefetch_codes(size: int) -> Iterator[str]:
    for line in range(0, size, STEP_BYTES):
        yield f"WB_PREFETCH((uintptr_t)w + WB_CODES_AHEAD + {line});"


def source(kernels: Sequence[DotFamily]) -> str:
    lines = ['#include "config.h"', '#include "simd/blocks.h"', '#include "simd/intrinsics.h"']
    agrees = f"WB_TILE_ROWS == {TILE_ROWS} && WB_MAX_GROUP == {MAX_GROUP}"
    lines.append(f'_Static_assert({agrees}, "the generator and blocks.h disagree");')
    entries, written = [], set[str]()
    for kernel in kernels:
        functions, encoding = kernel.functions(), f"WB_ENCODING_{kernel.encoding.name}"
        lines.append(f"#if {kernel.guard}")
        lines += [line for name, function in functions.items() if name not in written for line in function]
        lines.append("#endif")
        written.update(functions)
        pointers = [f"WB_MAY_BE(block_weights, encoding, {encoding}) ? {name} : NULL" for name in functions]
        kept = ", ".join(pointers if kernel.has_tiles else [*pointers, "NULL", "NULL"])
        sizes = f"{kernel.max_group}, {kernel.code_offset}"
        entry = f'"{kernel.name}", WB_ISA_{kernel.isa.upper()}, {encoding}, {sizes}, {kept}'
        entries += [f"#if {kernel.guard}", f"  {{{entry}}},", "#endif"]
    return "\n".join([*lines, "const wb_dot_kernel wb_generated_dot_kernels[] = {", *entries, "  {0}};"])
