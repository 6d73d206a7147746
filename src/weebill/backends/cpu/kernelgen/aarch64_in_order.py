"""Inner loops for the Cortex-A53 and A55, which issue in order and load 64 bits a cycle. They are right on any core.

A 128-bit load stops their multiplies for two cycles. So a vector comes in three parts that issue beside other
instructions: a load of its lower half, a load of its upper half into a general register, and an `ins` of that.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import pairwise

from weebill.backends.cpu.kernelgen.aarch64 import BLOCK_BYTES, DEPTH, ROWS, WEIGHTS, Assembly, ByLane, Tile
from weebill.backends.cpu.kernelgen.half import F16Neon
from weebill.backends.cpu.kernelgen.neon import Dot, F32Neon, I8Neon

SLOT_PRODUCTS = 3  # a slot loads one vector, and completes that of the slot before
INSERT_LATENCY = 2
WEIGHT_REGISTERS = 4
LINE_BYTES, WEIGHTS_AHEAD_BYTES = 64, 512


class InOrder(Assembly):
    """It has only the whole, wide, deep tile. All the others are those of `plain_isa`."""

    plain_isa: str
    spare_registers = ("x4", "x5")
    aligns_tile = False

    @property
    def instruction_set(self) -> str:
        return self.plain_isa

    def assembly(self, channels: int) -> Iterator[str]:
        whole = self.last_rows(self.rows, channels)
        yield from (f"cmp %[left], #{self.rows}", f"ccmp %[depth], #{BLOCK_BYTES}, #0, ge", f"b.hs @deep{self.rows}")
        yield from ("b @choose", *self.deep_tile(whole), "epilogue:", *self.epilogue(whole), "choose:")

    def leftovers(self) -> Iterator[str]:
        yield from ("if (!left) return;", "wb_gemm rest = *g;", "rest.rows = rows, rest.row_count = left;")
        yield "rest.output = out;"
        yield "if (rest.row_bias) rest.row_bias += g->row_count - left;"
        yield from ["rest.residual = residual;"] if "residual" in self.changed_operands() else ()
        yield f"{self._plain_name(self.channels)}({', '.join(('&rest', *self.settings))});"
        yield "g->weights_ahead = rest.weights_ahead, g->input_ahead = rest.input_ahead;"

    def load_bias(self, tile: Tile) -> Iterator[str]:
        """A move takes half as long as a load."""
        first = tile.rows[0]
        yield from super().load_bias(Tile(tile.rows[:1], tile.vectors))
        for row, vector in Tile(tile.rows[1:], tile.vectors).cells:
            yield f"mov v{self.sums(row, vector)}.16b, v{self.sums(first, vector)}.16b"

    def chores(self, tile: Tile) -> list[str]:
        """Of one block. Nothing else runs while a load misses the first cache, so lines are fetched into it ahead."""
        weights = [f"{WEIGHTS}, #{WEIGHTS_AHEAD_BYTES + LINE_BYTES * line}" for line in range(4)]
        rows = [f"{ROWS[row]}, #{LINE_BYTES}" for row in tile.rows]
        prefetches = [f"prfm pldl1keep, [{address}]" for address in weights + rows]
        return [f"subs {DEPTH}, {DEPTH}, #{BLOCK_BYTES}", *prefetches, *self.prefetches()]

    def _plain_name(self, channels: int) -> str:
        return super().function_name(channels).replace(self.isa, self.plain_isa)

    def function_name(self, channels: int) -> str:
        return super().function_name(channels) if channels == self.channels else self._plain_name(channels)

    def functions(self) -> Iterator[str]:
        for channels in (self.narrow_channels, self.channels):
            yield f"static void {self._plain_name(channels)}({self.parameters});"
        yield from self.function(self.channels)


@dataclass
class Load:
    register: int
    pointers: list[str]  # of its lower half, and of its upper half if it has one
    first_use: int  # in products from the block's start
    is_ahead: bool = False  # it is made during the block before
    spare: str = ""  # the general register that carries its upper half


class SplitLoads(InOrder, ByLane):
    """A register holds half a block of two rows, so there is room for the next half. Weights take turns from v8."""

    def slot(self, products: list[str], lower: str, upper: str, insert: str) -> list[str]:
        """In order of issue. An empty string is a place beside a product where something else can issue."""
        raise NotImplementedError

    def _products_and_loads(self, tile: Tile) -> tuple[list[str], list[Load]]:
        """The loads of weights come first."""
        half_steps, pairs = BLOCK_BYTES // self.word_bytes // 2, -(-self.rows // 2)
        products: list[str] = []
        weights: list[Load] = []
        rows: list[Load] = []
        for half in range(2):
            for pair in range(pairs):
                pointers = ROWS[: self.rows][2 * pair : 2 * pair + 2]
                rows.append(Load(half * pairs + pair, pointers, len(products) + 2 * pair))
            for step in range(half_steps):
                for vector in range(tile.vectors):
                    register = 8 + len(weights) % WEIGHT_REGISTERS
                    weights.append(Load(register, [WEIGHTS, WEIGHTS], len(products)))
                    for row in tile.rows:
                        place = half * pairs + row // 2, row % 2 * half_steps + step
                        products.append(self.product(self.sums(row, vector), register, *place))
        return products, weights + rows

    def _scheduled(self, loads: list[Load], count: int) -> dict[int, Load]:
        """By slot. Each gets the last free one that is in time, in a block of `count` products or the one before."""
        starts = [*range(-count, 0, SLOT_PRODUCTS), *range(0, count, SLOT_PRODUCTS)]
        slots, by_slot = len(starts) // 2, dict[int, Load]()
        for load in loads:
            in_time = [index for index, start in enumerate(starts[2:]) if start + INSERT_LATENCY <= load.first_use]
            index = max(index for index in in_time if index % slots not in by_slot)
            load.is_ahead, by_slot[index % slots] = index < slots, load
        for turn, slot in enumerate(sorted(by_slot)):
            by_slot[slot].spare = self.spare_registers[turn % 2]
        return by_slot

    def inner_loop(self, tile: Tile, label: str) -> Iterator[str]:
        """A block's end loads for the next block. The last one's must not, so it has a copy after the loop."""
        products, loads = self._products_and_loads(tile)
        by_slot, slots = self._scheduled(loads, len(products)), -(-len(products) // SLOT_PRODUCTS)
        end = min(slot for slot, load in by_slot.items() if load.is_ahead)

        def lines(span: range, ahead: tuple[bool, ...]) -> Iterator[str]:
            chosen = {slot: load for slot, load in by_slot.items() if load.is_ahead in ahead}
            for slot in span:
                own = products[SLOT_PRODUCTS * slot :][:SLOT_PRODUCTS]
                yield from self.slot(own, *_parts(chosen.get(slot), chosen.get((slot - 1) % slots)))

        chores = self.chores(tile)
        start = [line or (chores.pop(0) if chores else "") for line in lines(range(end), (False, True))]
        yield from (line for line in lines(range(end, slots), (True,)) if line.startswith(("ldr", "ins")))
        yield from (f"b @{label}", f"{label}_end:", *filter(None, lines(range(end, slots), (False, True))))
        yield from (f"{label}:", *filter(None, start), *chores, f"b.hs @{label}_end")
        yield from filter(None, lines(range(end, slots), (False,)))


def _parts(load: Load | None, before: Load | None) -> tuple[str, str, str]:
    """The two halves of a slot's load, and the end of the load before it."""
    lower = f"ldr d{load.register}, [{load.pointers[0]}], #8" if load else ""
    upper = f"ldr {load.spare}, [{load.pointers[1]}], #8" if load and load.pointers[1:] else ""
    insert = f"ins v{before.register}.d[1], {before.spare}" if before and before.pointers[1:] else ""
    return lower, upper, insert


class _A53(SplitLoads):
    """Only general instructions issue beside a product. A vector load and an `ins` share a cycle of their own.

    That load would wait if a product had issued four cycles before, so every fourth cycle is kept for it.
    """

    isa = "neona53"

    def slot(self, products: list[str], lower: str, upper: str, insert: str) -> list[str]:
        return [lower or "nop", insert or "nop", products[0], upper, products[1], "", *products[2:]]


class _A55(SplitLoads):
    """Each part of a load issues beside a product."""

    isa = "neona55"

    def slot(self, products: list[str], lower: str, upper: str, insert: str) -> list[str]:
        return [products[0], lower, products[1], upper, *products[2:], insert]


class F32A53(_A53, F32Neon):
    plain_isa = F32Neon.isa


class F32A55(_A55, F32Neon):
    plain_isa = F32Neon.isa


class F16A55(_A55, F16Neon):
    plain_isa = F16Neon.isa


class I8A55(_A55, Dot):
    plain_isa = Dot.isa


class I8A53(InOrder, I8Neon):
    """A row's word is loaded and inverted in general registers, beside the products of the row before.

    The next operands are made between the products and their sums, while those would wait.
    """

    isa, plain_isa = "neona53", I8Neon.isa

    def inner_loop(self, tile: Tile, label: str) -> Iterator[str]:
        rows, chores = BLOCK_BYTES // 4 * list(tile.rows), self.chores(tile)
        invert, spread = "mvn w5, w4, lsr #16", ("dup v0.8h, w4", "dup v1.8h, w5")
        weights = list(self.load_weights(tile, 8, "ld2", "8h"))
        yield from (f"{label}:", f"ldr w4, [{ROWS[0]}], #4", *weights, invert, *spread)
        for row, following in pairwise(rows):
            products = list(self.multiply(tile, 0))
            yield from (products[0], f"ldr w4, [{ROWS[following]}], #4", *products[1:5], invert, products[5])
            yield from [chores.pop(0)] if chores else ()
            yield from (*products[6:], *(() if following else weights), *spread, *self.accumulate(tile, row))
        yield from (*self.multiply(tile, 0), *self.accumulate(tile, rows[-1]), *chores, f"b.hs @{label}")
