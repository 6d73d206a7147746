"""The one list of micro-kernels. Being listed gets a kernel dispatched, tested and benchmarked."""

from collections.abc import Sequence

from weebill.backends.cpu.kernelgen import (
    aarch64_in_order,
    armv7,
    dots_neon,
    dots_x86,
    half,
    neon,
    neon_i8mm,
    riscv,
    wasm,
    x86,
)
from weebill.backends.cpu.kernelgen.dots import DotFamily
from weebill.backends.cpu.kernelgen.gemm import ANY_INT8, Family
from weebill.program.weight_formats import Encoding, Layout

# The runtime takes the first that the processor can run and that reads the layout.
KERNELS: list[Family] = [
    x86.F32Avx512(),
    x86.F32Avx2(),
    half.F16Avx2(),
    aarch64_in_order.F16A55(),
    half.F16Neon(),
    x86.Avx512Vnni(ANY_INT8, "_mm512_dpbusd_epi32"),
    x86.AvxVnni(ANY_INT8, "_mm256_dpbusd_avx_epi32"),
    x86.NonsaturatingI8Avx512(),
    x86.NonsaturatingI8Avx2(),
    x86.I8Avx2(),
    x86.Avx512Vnni((Layout.INT16,), "_mm512_dpwssd_epi32"),
    x86.AvxVnni((Layout.INT16,), "_mm256_dpwssd_avx_epi32"),
    x86.I16Avx512(),
    x86.I16Avx2(),
    aarch64_in_order.F32A55(),
    aarch64_in_order.F32A53(),
    neon.F32Neon(),
    neon_i8mm.I8NeonI8mm(),
    aarch64_in_order.I8A55(),
    neon.I8NeonDot(),
    aarch64_in_order.I8A53(),
    neon.I8Neon(),
    neon.I16Neon(),
    armv7.F32Neon32(),
    armv7.I8Neon32(),
    armv7.I16Neon32(),
    riscv.F32Rvv(),
    riscv.I8Rvv(),
    riscv.I16Rvv(),
    wasm.F32Simd128(),
    wasm.I16Simd128(),
    wasm.I8Simd128(),
    wasm.I8K8Simd128(),
]

# Likewise for int8 rows by quantized blocks.
_CODES = Encoding.UINT4, Encoding.UINT8
DOT_KERNELS: list[DotFamily] = [
    *map(dots_x86.Avx512VnniDot, _CODES),
    *map(dots_x86.AvxVnniDot, _CODES),
    dots_x86.Avx2NibbleDot(Encoding.UINT4),
    dots_x86.Avx2ByteDot(Encoding.UINT8),
    *map(dots_neon.I8mmDot, _CODES),
    *map(dots_neon.NeonDot, _CODES),
    *map(dots_neon.WideningDot, _CODES),
    *map(dots_neon.WideningDot32, _CODES),
    *map(wasm.Simd128Dot, _CODES),
]


def chosen_by(cores: Sequence[Sequence[str]]) -> list[Family]:
    """The kernels that the runtime takes on cores with these instruction sets."""
    chosen: list[Family] = []
    for core in cores:
        best = {layout: kernel for kernel in reversed(KERNELS) if kernel.isa in core for layout in kernel.layouts}
        chosen += best.values()
    return [kernel for kernel in KERNELS if kernel in chosen]


def source(kernels: Sequence[Family]) -> str:
    lines = ['#include "config.h"', '#include "simd/gemm.h"', '#include "simd/intrinsics.h"']
    for kernel in kernels:
        lines += [f"#if {kernel.guard}", *kernel.source(), "#endif"]
    lines.append("const wb_gemm_kernel wb_generated_gemm_kernels[] = {")
    for kernel in kernels:
        layouts = f"({sum(1 << layout for layout in kernel.layouts)} & WB_KEPT_LAYOUTS)"
        tile = f"{kernel.rows}, {kernel.channels}, {kernel.narrow_channels}"
        entry = f'"{kernel.name}", {layouts} ? {kernel.name} : NULL, WB_ISA_{kernel.isa.upper()}, {layouts}, {tile}'
        storing_bytes = (
            f"{layouts} ? {kernel.name}_storing_bytes : NULL" if getattr(kernel, "stores_bytes", 0) else "NULL"
        )
        lines += [f"#if {kernel.guard}", f"  {{{entry}, {int(kernel.signed_input)}, {storing_bytes}}},", "#endif"]
    return "\n".join([*lines, "  {0}};"])
