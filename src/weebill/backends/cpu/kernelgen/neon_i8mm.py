"""The steps of the AArch64 kernel for processors with smmla, which multiplies two rows by two channels."""

from collections.abc import Iterator

from weebill.backends.cpu.kernelgen.aarch64 import ROWS, WEIGHTS, Assembly, vectors
from weebill.backends.cpu.kernelgen.gemm import Tile
from weebill.program.weight_formats import Layout


class I8NeonI8mm(Assembly):
    """Pair n of the rows is in vn, and weights start at v4. A pair's sums fill the registers of both its rows."""

    isa, rows = "neoni8mm", 6
    layouts = (Layout.INT8_K8,)
    signed_input = True
    pieces = (8,)

    def start(self, tile: Tile) -> Iterator[str]:
        for half in range(tile.vectors // 2):
            yield f"add x9, %[bias], #{32 * half}"
            for row in range(0, tile.rows, 2):
                yield f"ld4r {vectors(self.sums(row + half), 4, '2d')}, [x9]"

    def advance(self, tile: Tile, size: int) -> Iterator[str]:
        halves = tile.vectors // 2
        for _ in range(size // 8):
            for row in range(tile.rows):
                target = f"ld1 {{v{row // 2}.d}}[1]" if row % 2 else f"ldr d{row // 2}"
                yield f"{target}, [{ROWS[row]}], #8"
            for half in range(halves):
                yield f"ld1 {vectors(4, 4, '16b')}, [{WEIGHTS}], #64"
                for pair in range(4):
                    for row in range(0, tile.rows, 2):
                        yield f"smmla v{self.sums(row + half, pair)}.4s, v{row // 2}.16b, v{4 + pair}.16b"
            if halves == 1:
                yield f"add {WEIGHTS}, {WEIGHTS}, #64"

    def finish(self, tile: Tile) -> Iterator[str]:
        for row in range(tile.rows):
            for vector in range(tile.vectors):
                first = self.sums(row - row % 2) + 2 * vector
                yield f"zip{1 + row % 2} v{vector}.2d, v{first}.2d, v{first + 1}.2d"
            yield f"st1 {vectors(0, tile.vectors, '4s')}, [%[out]], %[stride]"
