"""The steps of the AArch64 kernel for processors with sdot."""

from collections.abc import Iterator

from weebill.backends.cpu.kernelgen.aarch64 import ByLane
from weebill.backends.cpu.kernelgen.gemm import Tile
from weebill.program.weight_formats import Layout


class I8NeonDot(ByLane):
    element, isa = "i8", "neondot"
    layouts = (Layout.INT8, Layout.NONSATURATING_INT8)
    signed_input = True

    def products(self, tile: Tile, lane: int) -> Iterator[str]:
        for row, vector in self.by_vector(tile):
            yield f"sdot v{self.sums(row, vector)}.4s, v{8 + vector}.16b, v{row}.4b[{lane}]"
