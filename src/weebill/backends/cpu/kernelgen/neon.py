"""The steps of the AArch64 micro-kernels."""

from collections.abc import Iterator

from weebill.backends.cpu.kernelgen.aarch64 import ROWS, Assembly, ByLane, vectors
from weebill.backends.cpu.kernelgen.gemm import ANY_INT8, Family, Tile
from weebill.program.weight_formats import Layout


class F32Neon(ByLane):
    layouts = (Layout.FLOAT32,)
    shape = "4s"

    def products(self, tile: Tile, lane: int) -> Iterator[str]:
        for row, vector in self.by_vector(tile):
            yield f"fmla v{self.sums(row, vector)}.4s, v{8 + vector}.4s, v{row}.s[{lane}]"

    def load_limits(self) -> Iterator[str]:
        """The clamp's, into v0 and v1."""
        yield from ("add x9, %[g], %[low_at]", "ld2r {v0.4s, v1.4s}, [x9]")

    def splat_slope(self) -> Iterator[str]:
        """From w9 into v0."""
        yield "dup v0.4s, w9"

    def finish(self, tile: Tile) -> Iterator[str]:
        def update(instruction: str, row: int, vector: int, operand: int) -> str:
            total = f"v{self.sums(row, vector)}.{self.shape}"
            return f"{instruction} {total}, {total}, v{operand}.{self.shape}"

        yield from ("cbz %[residual], 7f", "ldr x9, [%[g], %[residual_stride_at]]")
        yield f"lsl x9, x9, #{self.word_bytes.bit_length() - 1}"
        for row in range(tile.rows):
            yield f"ld1 {vectors(0, tile.vectors, '4s')}, [%[residual]], x9"
            yield from (update("fadd", row, vector, vector) for vector in range(tile.vectors))
        yield from ("7:", "ldr w9, [%[g], %[slope_at]]", "cbz w9, 9f", *self.splat_slope())
        for row, vector in tile.cells:
            yield f"fmul v1.{self.shape}, v{self.sums(row, vector)}.{self.shape}, v0.{self.shape}"
            yield update("fmax", row, vector, 1)
        yield from ("9:", "ldrb w9, [%[g], %[clamps_at]]", "cbz w9, 8f")
        yield from self.load_limits()
        for instruction, limit in (("fmax", 0), ("fmin", 1)):
            yield from (update(instruction, row, vector, limit) for row, vector in tile.cells)
        yield from ("8:", *super().finish(tile))


class I16Neon(ByLane):
    layouts = (Layout.INT16,)
    weights_load = ("ld2", "8h")  # parts the first and the second weights of 8 channels

    def products(self, tile: Tile, lane: int) -> Iterator[str]:
        for part in range(2):
            for row, vector in self.by_vector(tile):
                instruction, shape = ("smlal2", "8h") if vector % 2 else ("smlal", "4h")
                weights = f"v{8 + vector // 2 * 2 + part}.{shape}"
                yield f"{instruction} v{self.sums(row, vector)}.4s, {weights}, v{row}.h[{2 * lane + part}]"


class PairedBytes(Family):
    """Sums two products in int16, where twice -128 times -128 would not fit.

    So the second is taken as -w * ~x, which is w * x + w and always fits, and the bias makes up for the extra w.
    """

    layouts = ANY_INT8
    signed_input = True

    def before_tiles(self) -> Iterator[str]:
        yield "int32_t bias[WB_PANEL];"
        yield "const void *given_bias = g->bias;"
        yield "wb_subtract_second_halves(bias, g->bias, g->weights, g->segments * g->depth_bytes / 4);"
        yield "g->bias = bias;"

    def after_tiles(self) -> Iterator[str]:
        yield "g->bias = given_bias;"


class I8Neon(PairedBytes, Assembly):
    """The halves of a row's word are in v0 and v1, or v2 and v3. Products are in v4 to v7, and weights from v8."""

    def advance(self, tile: Tile, size: int) -> Iterator[str]:
        def load(row: int) -> str:
            return f"ld2r {vectors(row % 2 * 2, 2, '8h')}, [{ROWS[row]}], #4"

        for _ in range(size // 4):
            yield from (load(0), *self.load_weights(tile, 8, "ld2", "8h"))
            for row in range(tile.rows):
                x = row % 2 * 2
                if row + 1 < tile.rows:
                    yield load(row + 1)
                yield f"not v{x + 1}.16b, v{x + 1}.16b"
                for half, instruction in enumerate(("smull", "smlsl")):
                    for vector in range(tile.vectors):
                        name, shape = (f"{instruction}2", "16b") if vector % 2 else (instruction, "8b")
                        yield f"{name} v{4 + vector}.8h, v{8 + vector // 2 * 2 + half}.{shape}, v{x + half}.{shape}"
                for vector in range(tile.vectors):
                    yield f"sadalp v{self.sums(row, vector)}.4s, v{4 + vector}.8h"


class I8NeonDot(ByLane):
    """For processors with sdot."""

    isa = "neondot"
    layouts = ANY_INT8
    signed_input = True

    def products(self, tile: Tile, lane: int) -> Iterator[str]:
        for row, vector in self.by_vector(tile):
            yield f"sdot v{self.sums(row, vector)}.4s, v{8 + vector}.16b, v{row}.4b[{lane}]"
