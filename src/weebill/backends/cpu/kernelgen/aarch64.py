"""The loop skeleton of the AArch64 kernels: one statement of assembly for a whole call.

Compilers cannot place vectors in the neighbouring registers that a load of four needs, and they spill a full tile.
The sums fill the last vector registers, row after row. The rest are the family's, and then the epilogue's.

A call runs whole tiles, and then one lower tile for the rows that are left. That one uses the registers of the last
rows, so all share one epilogue. What it makes of the unused rows goes where the first real row then overwrites it.
"""

import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass

from weebill.backends.cpu.kernelgen.gemm import STEP_BYTES, Family

BLOCK_BYTES = 16  # of each row, in one trip of the inner loop

SEGMENTS, WEIGHTS, DEPTH, POINTERS = "x8", "x15", "x16", "x17"
ROWS = [f"x{index}" for index in (*range(9, 15), 6, 7)]
_REGISTER_OF_SIZE = {16: "q", 8: "d", 4: "s", 2: "h"}


@dataclass(frozen=True)
class Tile:
    rows: range
    vectors: int

    @property
    def cells(self) -> list[tuple[int, int]]:
        """Rows and vectors, in the order in which their weights arrive."""
        return [(row, vector) for vector in range(self.vectors) for row in self.rows]


def vectors(first: int, count: int, shape: str) -> str:
    return "{" + ", ".join(f"v{first + index}.{shape}" for index in range(count)) + "}"


def with_local_labels(lines: Iterable[str]) -> Iterator[str]:
    """Numbers each `name:` and `@name`, because only numbered labels are local in every object format."""
    lines = list(lines)
    places = {line[:-1]: index for index, line in enumerate(lines) if line.endswith(":")}
    numbers = {name: number for number, name in enumerate(places, 2)}
    for index, line in enumerate(lines):
        instruction, _, target = line.partition("@")
        if target:
            yield f"{instruction}{numbers[target]}{'b' if places[target] < index else 'f'}"
        else:
            yield f"{numbers[line[:-1]]}:" if line.endswith(":") else line


def aligned(lines: Iterable[str]) -> Iterator[str]:
    """So that they never straddle two pages, wherever the linker puts them. Nothing may fall into them from above."""
    lines = list(lines)
    size = 4 * sum(not line.endswith(":") for line in lines)
    yield from (f".p2align {(size - 1).bit_length()}", *lines)


class Assembly(Family):
    guard, isa = "WB_ARM64", "neon"
    rows, channels, narrow_channels, lanes = 5, 16, 8, 4
    step_bytes = 4  # the least that `advance` takes
    aligns_tile = False  # the whole, wide one
    spare_registers: tuple[str, ...] = ()  # general ones that the family changes
    settings: tuple[str, ...] = ()  # the parameters after `g` of the function of each width

    @property
    def instruction_set(self) -> str:
        """What it is assembled for."""
        return self.isa

    @property
    def parameters(self) -> str:
        return ", size_t ".join(("wb_gemm *g", *self.settings))

    def advance(self, tile: Tile, size: int) -> Iterator[str]:
        """Accumulate `size` bytes of each row, and move the rows' and the weights' pointers past them."""
        raise NotImplementedError

    def epilogue(self, tile: Tile) -> Iterator[str]:
        """From the sums to the output. Each of its ways ends in `next_tile`."""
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

    def load_bias(self, tile: Tile) -> Iterator[str]:
        """DEPTH points at it."""
        for row in tile.rows:
            yield f"ld1 {vectors(self.sums(row), tile.vectors, '4s')}, [{DEPTH}]"

    def prefetches(self) -> Iterator[str]:
        for stream in ("weights", "input"):
            yield f"prfm pldl2keep, [%[{stream}_ahead]]"
            yield f"add %[{stream}_ahead], %[{stream}_ahead], %[{stream}_step]"

    def inner_loop(self, tile: Tile, label: str) -> Iterator[str]:
        """Takes a block, and then one more for each that DEPTH holds."""
        yield f"{label}:"
        yield from self.prefetches()
        yield from self.advance(tile, BLOCK_BYTES)
        yield from (f"subs {DEPTH}, {DEPTH}, #{BLOCK_BYTES}", f"b.hs @{label}")

    def row_steps(self, stride: str) -> Iterator[str]:
        """Into ROWS, how far to move after each row: the stride, or nothing after a row that a low tile left unused."""
        for row in range(self.rows - 1):
            yield from (f"cmp %[left], #{self.rows - row}", f"csel {ROWS[row]}, {stride}, xzr, ge")
        yield f"mov {ROWS[self.rows - 1]}, {stride}"

    def output_steps(self, element_bytes: int) -> Iterator[str]:
        yield f"ldr {DEPTH}, [%[g], %[output_stride_at]]"
        if element_bytes > 1:
            yield f"lsl {DEPTH}, {DEPTH}, #{element_bytes.bit_length() - 1}"
        yield from self.row_steps(DEPTH)

    def store_sums(self, tile: Tile) -> Iterator[str]:
        yield from self.output_steps(self.word_bytes)
        for row in tile.rows:
            yield f"st1 {vectors(self.sums(row), tile.vectors, '4s')}, [%[out]], {ROWS[row]}"
        yield from self.next_tile()

    def pass_rows(self) -> Iterator[str]:
        """The flags then say `ge` if a whole tile is left."""
        yield from (f"add %[rows], %[rows], #{8 * self.rows}", f"sub %[left], %[left], #{self.rows}")
        yield f"cmp %[left], #{self.rows}"

    def next_tile(self) -> Iterator[str]:
        yield from (*self.pass_rows(), f"ccmp %[depth], #{BLOCK_BYTES}, #0, ge", f"b.hs @deep{self.rows}", "b @choose")

    def start_tile(self, tile: Tile) -> Iterator[str]:
        yield f"ldr {DEPTH}, [%[g], %[bias_at]]"
        yield f"ldr {WEIGHTS}, [%[g], %[weights_at]]"
        yield f"ldr {SEGMENTS}, [%[g], %[segments_at]]"
        yield f"mov {POINTERS}, %[rows]"
        yield from self.load_bias(tile)

    def start_segment(self, tile: Tile) -> Iterator[str]:
        rows = [ROWS[row] for row in tile.rows]
        for index in range(0, len(rows), 2):
            pair = rows[index : index + 2]
            yield f"{'ldp' if len(pair) == 2 else 'ldr'} {', '.join(pair)}, [{POINTERS}, #{8 * index}]"
        yield f"add {POINTERS}, {POINTERS}, %[segment_bytes]"
        yield from (f"add {row}, {row}, %[offset]" for row in rows)

    def _steps(self, tile: Tile, label: str) -> Iterator[str]:
        yield from (f"{label}:", *self.advance(tile, self.step_bytes))
        yield from (f"subs {DEPTH}, {DEPTH}, #{self.step_bytes}", f"b.ne @{label}")

    def deep_tile(self, tile: Tile) -> Iterator[str]:
        """For a depth of a block or more. It falls through at its end."""
        name = f"deep{len(tile.rows)}"
        yield f"{name}_rest:"
        yield from self._steps(tile, f"{name}_step")
        yield from (f"cbnz {SEGMENTS}, @{name}_segment", "b @epilogue")
        blocks = [f"{name}:", *self.start_tile(tile), f"{name}_segment:", *self.start_segment(tile)]
        blocks += [f"sub {DEPTH}, %[depth], #{BLOCK_BYTES}", *self.inner_loop(tile, f"{name}_block")]
        yield from aligned(blocks) if self.aligns_tile and tile == self.last_rows(self.rows, self.channels) else blocks
        yield f"{name}_after_blocks:"
        # One branch says that there is another segment, and that nothing is left of this one.
        yield from (
            f"subs {SEGMENTS}, {SEGMENTS}, #1",
            f"ccmn {DEPTH}, #{BLOCK_BYTES}, #0, ne",
            f"b.eq @{name}_segment",
        )
        yield from (f"adds {DEPTH}, {DEPTH}, #{BLOCK_BYTES}", f"b.ne @{name}_rest")

    def _stepping_tile(self, tile: Tile) -> Iterator[str]:
        """For any depth but 0. It goes step by step, which takes little code."""
        name = f"stepping{len(tile.rows)}"
        yield from (f"{name}:", *self.start_tile(tile))
        yield from (f"{name}_segment:", *self.start_segment(tile), f"mov {DEPTH}, %[depth]")
        yield from self._steps(tile, f"{name}_step")
        yield from (f"subs {SEGMENTS}, {SEGMENTS}, #1", f"b.ne @{name}_segment", "b @epilogue")

    def last_rows(self, height: int, channels: int) -> Tile:
        return Tile(range(self.rows - height, self.rows), channels // self.lanes)

    def assembly(self, channels: int) -> Iterator[str]:
        whole = self.last_rows(self.rows, channels)
        yield from (f"cmp %[left], #{self.rows}", f"ccmp %[depth], #{BLOCK_BYTES}, #0, ge", f"b.hs @deep{self.rows}")
        yield from ("choose:", f"cmp %[left], #{self.rows}", "ccmp %[depth], #0, #4, ge", f"b.ne @stepping{self.rows}")
        yield from ("cmp %[left], #0", "b.le @done", "cbz %[depth], @no_depth")
        for height in range(self.rows - 1, 1, -1):
            yield from (f"cmp %[left], #{height}", f"b.eq @stepping{height}")
        # A single row is bound by its loads, and a block has fewer.
        yield from (f"cmp %[depth], #{BLOCK_BYTES}", "b.hs @deep1")
        for height in range(1, self.rows + 1):
            yield from self._stepping_tile(self.last_rows(height, channels))
        yield from ("no_depth:", *self.start_tile(whole), "b @epilogue")
        yield from (*self.deep_tile(self.last_rows(1, channels)), "b @epilogue")
        yield from self.deep_tile(whole)
        yield from ("epilogue:", *self.epilogue(whole), "done:")

    def declarations(self) -> Iterator[str]:
        """C that comes before the assembly."""
        yield from ()

    def leftovers(self) -> Iterator[str]:
        """C that comes after it, for any rows that it leaves."""
        yield from ()

    def changed_operands(self) -> dict[str, str]:
        streams = {name: f"g->{name}" for name in ("weights_ahead", "input_ahead")}
        return {"rows": "rows", "left": "left", "out": "out"} | streams

    def read_operands(self) -> dict[str, str]:
        steps = {f"{stream}_step": f"g->{stream}_ahead_step" for stream in ("weights", "input")}
        segments = {"depth": "g->depth_bytes", "offset": "g->offset", "segment_bytes": "8 * g->segment_stride"}
        return {"g": "g"} | steps | segments

    def function_name(self, channels: int) -> str:
        return f"{self.element}_tiles_{self.rows}x{channels}_{self.isa}"

    def function(self, channels: int) -> Iterator[str]:
        lines = list(with_local_labels(self.assembly(channels)))
        fields = sorted(set(re.findall(r"%\[(\w+)_at]", "".join(lines))))
        outputs = [f'[{name}] "+&r"({value})' for name, value in self.changed_operands().items()]
        inputs = [f'[{name}] "r"({value})' for name, value in self.read_operands().items()]
        inputs += [f'[{name}_at] "i"(offsetof(wb_gemm, {name}))' for name in fields]
        used = [SEGMENTS, WEIGHTS, DEPTH, POINTERS, *ROWS[: self.rows], *self.spare_registers]
        used += [f"v{index}" for index in range(32)]
        head = f"static void {self.function_name(channels)}({self.parameters})"
        yield f"WB_TARGET_{self.instruction_set.upper()} __attribute__((noinline)) {head} {{"
        yield from ("const char *const *rows = g->rows;", "size_t left = g->row_count;", "void *out = g->output;")
        yield from self.declarations()
        yield from self.statement(iter(lines), outputs, inputs, used)
        yield from (*self.leftovers(), "}")

    def functions(self) -> Iterator[str]:
        yield from self.function(self.narrow_channels)
        yield from self.function(self.channels)

    def run(self, arguments: str) -> Iterator[str]:
        """The statements that choose a width, and call its function."""
        wide, narrow = map(self.function_name, (self.channels, self.narrow_channels))
        yield f"WB_ASSERT(g->channels <= {self.channels} && g->depth_bytes % {self.step_bytes} == 0);"
        yield from self.before_tiles()
        layouts = sum(1 << layout for layout in self.layouts)
        is_wide = f"!(WB_NARROW_LAYOUTS & {layouts}) || g->channels > {self.narrow_channels}"
        yield f"(WB_WIDE_LAYOUTS & {layouts} && ({is_wide}) ? {wide} : {narrow})({arguments});"
        yield from self.after_tiles()


class ByLane(Assembly):
    """Row n's words are the lanes of vn, and a step's weights start at v8."""

    weights_load = ("ld1", "16b")

    def product(self, total: int, weights: int, row: int, lane: int) -> str:
        """The instruction, from the numbers of its registers."""
        raise NotImplementedError

    def products(self, tile: Tile, lane: int, weights: int = 8) -> Iterator[str]:
        for row, vector in tile.cells:
            yield self.product(self.sums(row, vector), weights + vector, row, lane)

    def load_rows(self, tile: Tile, size: int) -> Iterator[str]:
        for row in tile.rows:
            yield f"ldr {_REGISTER_OF_SIZE[size]}{row}, [{ROWS[row]}], #{size}"

    def advance(self, tile: Tile, size: int) -> Iterator[str]:
        yield from self.load_rows(tile, size)
        for lane in range(size // 4):
            yield from self.load_weights(tile, 8, *self.weights_load)
            yield from self.products(tile, lane)
