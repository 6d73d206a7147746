"""What the AArch64 kernels do with a tile's sums, while those are still in registers."""

import enum
import itertools
from collections.abc import Iterator

from weebill.backends.cpu.kernelgen.aarch64 import DEPTH, POINTERS, ROWS, Assembly, Tile, vectors


class FloatEpilogue(Assembly):
    shape = "4s"

    def load_limits(self) -> Iterator[str]:
        """The clamp's, into v0 and v1."""
        yield from ("add x9, %[g], %[low_at]", "ld2r {v0.4s, v1.4s}, [x9]")

    def splat_slope(self) -> Iterator[str]:
        """From w9 into v0."""
        yield "dup v0.4s, w9"

    def _update(self, instruction: str, row: int, vector: int, operand: int) -> str:
        total = f"v{self.sums(row, vector)}.{self.shape}"
        return f"{instruction} {total}, {total}, v{operand}.{self.shape}"

    def _add_residual(self, tile: Tile) -> Iterator[str]:
        """Each row is loaded while the one before is added."""

        def load(row: int) -> str:
            return f"ld1 {vectors(row % 2 * 4, tile.vectors, '4s')}, [%[residual]], {ROWS[row]}"

        yield f"ldr {DEPTH}, [%[g], %[residual_stride_at]]"
        yield f"lsl {DEPTH}, {DEPTH}, #{self.word_bytes.bit_length() - 1}"
        yield from (*self.row_steps(DEPTH), load(0))
        for row in tile.rows:
            if row + 1 in tile.rows:
                yield load(row + 1)
            yield from (self._update("fadd", row, vector, row % 2 * 4 + vector) for vector in range(tile.vectors))

    def _apply_slope(self, tile: Tile) -> Iterator[str]:
        yield from self.splat_slope()
        for vector in range(tile.vectors):
            for row in tile.rows:
                yield f"fmul v{1 + row}.{self.shape}, v{self.sums(row, vector)}.{self.shape}, v0.{self.shape}"
            yield from (self._update("fmax", row, vector, 1 + row) for row in tile.rows)

    def epilogue(self, tile: Tile) -> Iterator[str]:
        yield from ("cbz %[residual], @leak", *self._add_residual(tile))
        yield from ("leak:", "ldr w9, [%[g], %[slope_at]]", "cbz w9, @clamp", *self._apply_slope(tile))
        yield from ("clamp:", "ldrb w9, [%[g], %[clamps_at]]", "cbz w9, @store", *self.load_limits())
        for instruction, limit in (("fmax", 0), ("fmin", 1)):
            yield from (self._update(instruction, row, vector, limit) for row, vector in tile.cells)
        yield from ("store:", *self.store_sums(tile))

    def declarations(self) -> Iterator[str]:
        yield "const void *residual = g->residual;"
        yield '_Static_assert(offsetof(wb_gemm, high) == offsetof(wb_gemm, low) + 4, "they load as a pair");'

    def changed_operands(self) -> dict[str, str]:
        return super().changed_operands() | {"residual": "residual"}

    def source(self) -> Iterator[str]:
        yield from self.functions()
        yield from (f"static void {self.name}(wb_gemm *g) {{", *self.run("g"), "}")


class Rule(enum.IntEnum):
    """The bits that turn the epilogue from its commonest way, the DOUBLE rule with no negative results."""

    NEGATIVES = 0
    FLOAT = 1
    NONE = 2  # the sums are stored
    ROW_BIAS = 3


class Extra(enum.IntEnum):
    """The bits that ask for more than a store of the scaled bytes."""

    LIMITS = 0
    FLIP = 1
    TABLE = 2
    PARTIAL = 3
    TRAILING_TABLE = 4  # see aarch64_lookups.py


_TRAITS: dict[str, dict[int, str]] = {
    "rule": {Rule.NEGATIVES: "WB_KEEPS_NEGATIVES", Rule.FLOAT: "WB_SCALES_BY_FLOAT"},
    "extras": {Extra.LIMITS: "WB_LIMITS_RESULTS", Extra.FLIP: "WB_GIVES_UNSIGNED", Extra.TABLE: "WB_LOOKS_UP_TABLE"},
}
SHIFTS_AT, OFFSETS_AT, LIMITS_AT, TABLE_AT, MULTIPLIERS_AT, LOOKUPS_AT = 0, 64, 128, 160, 168, 176  # in wb_neon_scaling
_LANE_OF_SIZE = {8: "d", 4: "s", 2: "h", 1: "b"}


def _load_constants(first: int, pointer: str, at: int, columns: range) -> Iterator[str]:
    for index in range(0, len(columns), 2):
        registers = f"ldp q{first + index}, q{first + index + 1}" if len(columns) > 1 else f"ldr q{first}"
        yield f"{registers}, [{pointer}, #{at + 16 * columns[index]}]"


class IntegerEpilogue(Assembly):
    """simd/aarch64/scaling.h has the arithmetic. The bytes gather in the first sums: a wide row each, or two narrow."""

    stores_bytes = True
    uses_sqrdmlah = False  # which needs Armv8.1, and a load of the offset for each vector
    settings = ("rule", "extras")

    def arrange(self, tile: Tile) -> Iterator[str]:
        """Moves the sums to where `sums` says."""
        yield from ()

    def _add_row_bias(self, tile: Tile) -> Iterator[str]:
        yield from (f"ldr {POINTERS}, [%[g], %[row_bias_at]]", f"ldr {DEPTH}, [%[g], %[row_count_at]]")
        yield from (f"sub {DEPTH}, {DEPTH}, %[left]", f"add {POINTERS}, {POINTERS}, {DEPTH}, lsl #2")
        yield from (f"mov {DEPTH}, #4", *self.row_steps(DEPTH))
        yield from (f"ld1r {{v{row}.4s}}, [{POINTERS}], {ROWS[row]}" for row in tile.rows)
        for row, vector in tile.cells:
            yield f"add v{self.sums(row, vector)}.4s, v{self.sums(row, vector)}.4s, v{row}.4s"

    def _scale_cells(self, cells: list[tuple[int, int]], columns: range, rule: Rule | None) -> Iterator[str]:
        """In place. The multipliers of the columns start at v4, and their shifts follow."""
        if rule == Rule.FLOAT:
            steps = ["scvtf {x}, {x}", "fmul {x}, {x}, {multiplier}", "fadd {x}, {x}, v0.4s", "sqsub {x}, {x}, v1.4s"]
            steps.append("sqshl {x}, {x}, #24")
        else:
            yield from _load_constants(0, "%[constants]", OFFSETS_AT, columns)
            if self.uses_sqrdmlah:
                steps = ["ssra {offset}, {x}, #31"] if rule == Rule.NEGATIVES else []
                steps += ["sqrdmlah {offset}, {x}, {multiplier}", "sqshl {x}, {offset}, {shift}"]
            else:
                steps = ["sqrdmulh {x}, {x}, {multiplier}", *(["ssra {x}, {x}, #31"] if rule == Rule.NEGATIVES else [])]
                steps += ["sqadd {x}, {x}, {offset}", "sqshl {x}, {x}, {shift}"]
        for step, (row, vector) in itertools.product(steps, cells):
            index = columns.index(vector)
            numbers = {"offset": index, "multiplier": 4 + index, "shift": 4 + len(columns) + index}
            names = {name: f"v{number}.4s" for name, number in numbers.items()}
            yield step.format(x=f"v{self.sums(row, vector)}.4s", **names)

    def _narrow(self, tile: Tile, cells: list[tuple[int, int]]) -> Iterator[str]:
        """Picks the top bytes of whatever these cells complete."""
        for row, vector in cells:
            if vector % 2:
                first = self.sums(row, vector - 1)
                yield f"uzp2 v{first}.8h, v{first}.8h, v{first + 1}.8h"
        halves = [(row, vector) for row in tile.rows for vector in range(1, tile.vectors, 2)]
        for index, register in enumerate(self._byte_registers(tile)):
            pair = halves[2 * index : 2 * index + 2]
            if pair[-1] in cells:
                first, second = (self.sums(row, vector - 1) for row, vector in (pair[0], pair[-1]))
                yield f"uzp2 v{register}.16b, v{first}.16b, v{second}.16b"

    def _scale(self, tile: Tile, rule: Rule | None) -> Iterator[str]:
        """Each result comes out as the top byte of its lane, already saturated.

        Row by row, a core that issues out of order overlaps its two pipes best. Column by column, one that issues in
        order has the most between an instruction and its use. A column's constants take three registers.
        """
        yield from (f"ldr {POINTERS}, [%[constants], #{MULTIPLIERS_AT}]", *self.output_steps(1))
        if rule == Rule.FLOAT:
            yield from (f"ldr q0, [%[constants], #{SHIFTS_AT}]", f"ldr q1, [%[constants], #{OFFSETS_AT}]")
        width = min(tile.vectors, self.sums(0) // 3) if self.uses_sqrdmlah else 1
        for first in range(0, tile.vectors, width):
            columns = range(first, first + width)
            yield from _load_constants(4, POINTERS, 0, columns)
            if rule != Rule.FLOAT:
                yield from _load_constants(4 + width, "%[constants]", SHIFTS_AT, columns)
            for rows in [[row] for row in tile.rows] if self.uses_sqrdmlah else [list(tile.rows)]:
                cells = list(itertools.product(rows, columns))
                yield from (*self._scale_cells(cells, columns, rule), *self._narrow(tile, cells))

    def _byte_registers(self, tile: Tile) -> range:
        return range(self.sums(0), self.sums(0) - (-len(tile.cells) // 4))

    def _limit(self, tile: Tile) -> Iterator[str]:
        yield f"ldp q0, q1, [%[constants], #{LIMITS_AT}]"
        for instruction, limit in (("smax", 0), ("smin", 1)):
            yield from (f"{instruction} v{n}.16b, v{n}.16b, v{limit}.16b" for n in self._byte_registers(tile))

    def _flip(self, tile: Tile) -> Iterator[str]:
        yield "movi v0.16b, #128"
        yield from (f"eor v{n}.16b, v{n}.16b, v0.16b" for n in self._byte_registers(tile))

    def _look_up(self, tile: Tile) -> Iterator[str]:
        """A quarter of the table gives 0 for the indices of the others. That is cheaper than tbx."""
        quarters = [vectors(first, 4, "16b") for first in (0, 4, 20, 24)]
        yield from (f"ldr {POINTERS}, [%[constants], #{TABLE_AT}]", "movi v28.16b, #64")
        yield from (f"ld1 {quarter}, [{POINTERS}], #64" for quarter in quarters)
        for register in self._byte_registers(tile):
            parts = [f"v{n}.16b" for n in (register, 29, 30, 31)]
            yield from (f"sub {parts[index + 1]}, {parts[index]}, v28.16b" for index in range(3))
            yield from (f"tbl {part}, {quarter}, {part}" for part, quarter in zip(parts, quarters, strict=True))
            yield from (f"orr {parts[a]}, {parts[a]}, {parts[b]}" for a, b in ((0, 1), (2, 3), (0, 2)))

    def store_bytes(self, tile: Tile, size: int, pointer: str) -> Iterator[str]:
        """The first `size` of each row."""
        for row in tile.rows:
            index, first = divmod(row * 4 * tile.vectors, 16)
            register = self._byte_registers(tile)[index]
            source = f"{{v{register}.16b}}" if size == 16 else f"{{v{register}.{_LANE_OF_SIZE[size]}}}[{first // size}]"
            yield f"st1 {source}, [{pointer}], {ROWS[row]}"

    def _store_pieces(self, tile: Tile) -> Iterator[str]:
        yield from (f"ldr {DEPTH}, [%[g], %[channels_at]]", "mov x8, %[out]")
        for size in (8, 4, 2, 1)[tile.vectors == 2 :]:
            yield from (f"tbz {DEPTH}, #{size.bit_length() - 1}, @after{size}", f"mov {POINTERS}, x8")
            yield from self.store_bytes(tile, size, POINTERS)
            if size > 1:
                yield f"add x8, x8, #{size}"
                yield from (f"ext v{n}.16b, v{n}.16b, v{n}.16b, #{size}" for n in self._byte_registers(tile))
            yield f"after{size}:"
        yield from (f"add %[out], %[out], {ROWS[row]}" for row in tile.rows)

    def change_bytes(self, tile: Tile) -> Iterator[str]:
        for extra, lines in ((Extra.LIMITS, self._limit), (Extra.FLIP, self._flip), (Extra.TABLE, self._look_up)):
            yield from (f"tbz %[extras], #{extra}, @after_{extra.name}", *lines(tile), f"after_{extra.name}:")

    def epilogue(self, tile: Tile) -> Iterator[str]:
        yield from self.arrange(tile)
        yield from ("cbnz %[rule], @other_rules", "positives:", *self._scale(tile, None), "cbnz %[extras], @extras")
        yield from ("store:", *self.store_bytes(tile, 4 * tile.vectors, "%[out]"), *self.next_tile())
        yield from ("sums:", *self.store_sums(tile))
        yield from ("row_bias:", *self._add_row_bias(tile), f"tbnz %[rule], #{Rule.FLOAT}, @floats")
        yield from (f"tbnz %[rule], #{Rule.NEGATIVES}, @negatives", "b @positives")
        yield from ("rare_rules:", f"tbnz %[rule], #{Rule.NONE}, @sums", f"tbnz %[rule], #{Rule.ROW_BIAS}, @row_bias")
        yield from ("floats:", *self._scale(tile, Rule.FLOAT), "cbz %[extras], @store", "b @extras")
        yield from ("other_rules:", f"cmp %[rule], #{1 << Rule.NEGATIVES}", "b.ne @rare_rules")
        yield from ("negatives:", *self._scale(tile, Rule.NEGATIVES), "cbz %[extras], @store", "extras:")
        yield from self.change_bytes(tile)
        yield from (f"tbz %[extras], #{Extra.PARTIAL}, @store", *self._store_pieces(tile), *self.next_tile())

    def read_operands(self) -> dict[str, str]:
        return super().read_operands() | {"constants": "g->constants", "rule": "rule", "extras": "extras"}

    def run_to_bytes(self) -> Iterator[str]:
        yield from self.run("g, rule, extras")

    def source(self) -> Iterator[str]:
        yield '#include "simd/aarch64/scaling.h"'
        yield from self.functions()
        yield from (f"static void {self.name}(wb_gemm *g) {{", *self.run(f"g, {1 << Rule.NONE}, 0"), "}")
        yield f"static void {self.name}_to_bytes(wb_gemm *g) {{"
        yield from ("wb_neon_scaling scaling;", "wb_lay_out_scaling(&scaling, &g->requantizer);")
        yield from ("g->constants = &scaling;", "const unsigned traits = g->requantizer.traits;")
        for name, traits in _TRAITS.items():
            bits = [f"(traits & {trait} ? {1 << bit} : 0)" for bit, trait in traits.items()]
            yield f"size_t {name} = {' | '.join(bits)};"
        yield f"if (g->row_bias) rule |= {1 << Rule.ROW_BIAS};"
        yield f"if (g->channels % {self.narrow_channels}) extras |= {1 << Extra.PARTIAL};"
        yield from (*self.run_to_bytes(), "g->constants = NULL;", "}")
        yield f"static wb_gemm_function {self.name}_storing_bytes(unsigned traits, size_t channels) {{"
        yield from (f"return (void)channels, traits & WB_UNCOMMON_SHIFTS ? NULL : {self.name}_to_bytes;", "}")
