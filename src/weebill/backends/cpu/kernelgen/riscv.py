"""The steps of the RISC-V vector kernels. A panel's 16 sums fit a group of four registers of 128 bits or more."""

from collections.abc import Iterator

from weebill.backends.cpu.kernelgen.gemm import ANY_INT8, Family, Tile
from weebill.program.weight_formats import PANEL, Layout


class _Rvv(Family):
    guard, isa = "WB_RISCV", "rvv"
    rows, channels, narrow_channels, lanes = 6, PANEL, PANEL, PANEL
    accumulator, suffix, scalar = "vint32m4_t", "i32m4", "int32_t"

    def load(self, address: str) -> str:
        return f"__riscv_vle32_v_{self.suffix}((const {self.scalar} *)({address}), {PANEL})"

    def store(self, address: str, value: str) -> str:
        return f"__riscv_vse32(({self.scalar} *)({address}), {value}, {PANEL})"


class F32Rvv(_Rvv):
    layouts = (Layout.FLOAT32,)
    accumulator, suffix, scalar = "vfloat32m4_t", "f32m4", "float"

    def call(self, operation: str, *arguments: str) -> str:
        return f"__riscv_vf{operation}({', '.join(arguments)}, {PANEL})"

    def step(self, tile: Tile, index: int) -> Iterator[str]:
        yield f"const vfloat32m4_t b = {self.load(self.weights(0, index))};"
        for row in range(tile.rows):
            yield f"c{row}_0 = {self.call('macc', f'c{row}_0', f'((const float *)(a{row} + k))[{index}]', 'b')};"
        yield "WB_KEEP_ORDER();"  # or every load moves to the top, and the sums spill

    def _leak(self, tile: Tile) -> Iterator[str]:
        for row in range(tile.rows):
            yield f"c{row}_0 = {self.call('max', self.call('mul', f'c{row}_0', 'g->slope'), f'c{row}_0')};"

    def _clamp(self, tile: Tile) -> Iterator[str]:
        for row in range(tile.rows):
            yield f"c{row}_0 = wb_at_most(g->high, wb_at_least(g->low, c{row}_0, {PANEL}), {PANEL});"


class _Widening(_Rvv):
    """A segment load splits the words by depth, and each part is multiplied by one element of each row."""

    bits: int

    def as_int16(self, part: str) -> str:
        return part

    def step(self, tile: Tile, index: int) -> Iterator[str]:
        parts, group, element = 32 // self.bits, f"{self.bits}m{self.bits // 8}", f"int{self.bits}_t"
        load = f"__riscv_vlseg{parts}e{self.bits}_v_i{group}x{parts}"
        yield f"const vint{group}x{parts}_t words = {load}((const {element} *)({self.weights(0, index)}), {PANEL});"
        for part in range(parts):
            yield f"const vint16m2_t b{part} = {self.as_int16(f'__riscv_vget_i{group}(words, {part})')};"
            for row in range(tile.rows):
                x = f"((const {element} *)(a{row} + k))[{parts * index + part}]"
                yield f"c{row}_0 = __riscv_vwmacc(c{row}_0, (int16_t){x}, b{part}, {PANEL});"
            yield "WB_KEEP_ORDER();"


class I16Rvv(_Widening):
    bits = 16
    layouts = (Layout.INT16,)


class I8Rvv(_Widening):
    bits = 8
    layouts = ANY_INT8
    signed_input = True

    def as_int16(self, part: str) -> str:
        return f"__riscv_vsext_vf2({part}, {PANEL})"
