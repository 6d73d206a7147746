"""For each kernel, a loop of nothing but its arithmetic, on registers: the most that this processor can do."""

from weebill.backends.cpu.kernelgen.gemm import Family

# The instructions that multiply one vector of words. {c} is a sum, {t} a temporary, and {a} and {b} never change.
_X86_FLOAT = ["vfmadd231ps {a}, {b}, {c}"]
_X86_WORDS = ["vpmaddwd {a}, {b}, {t}", "vpaddd {t}, {c}, {c}"]
_X86_BYTES = ["vpmaddubsw {a}, {b}, {t}", "vpmaddwd {a}, {t}, {t}", "vpaddd {t}, {c}, {c}"]
_NEON_WIDENING = ["smlal {c}.4s, {a}.4h, {b}.4h"]
STEPS = {
    ("f32", "avx2"): _X86_FLOAT,
    ("f32", "avx512"): _X86_FLOAT,
    ("f16", "avx2"): 2 * _X86_FLOAT,
    ("i16", "avx2"): _X86_WORDS,
    ("i16", "avx512"): _X86_WORDS,
    ("nonsaturating_i8", "avx2"): _X86_BYTES,
    ("nonsaturating_i8", "avx512"): _X86_BYTES,
    ("i8", "avx2"): 2 * _X86_BYTES,
    ("i8", "avxvnni"): ["%{{vex%}} vpdpbusd {a}, {b}, {c}"],
    ("i16", "avxvnni"): ["%{{vex%}} vpdpwssd {a}, {b}, {c}"],
    ("i8", "avx512vnni"): ["vpdpbusd {a}, {b}, {c}"],
    ("i16", "avx512vnni"): ["vpdpwssd {a}, {b}, {c}"],
    ("f32", "neon"): ["fmla {c}.4s, {a}.4s, {b}.4s"],
    ("f16", "neonhalf"): 2 * ["fmla {c}.8h, {a}.8h, {b}.8h"],
    ("i8", "neondot"): ["sdot {c}.4s, {a}.16b, {b}.16b"],
    ("i16", "neon"): 2 * _NEON_WIDENING,
    ("i8", "neon"): ["smull {t}.8h, {a}.8b, {b}.8b", "smlsl {t}.8h, {a}.8b, {b}.8b", "sadalp {c}.4s, {t}.8h"],
}


def source(kernel: Family) -> str:
    """C for `double peak_NAME(long trips)`, which returns the pairs of words that it has multiplied."""
    is_x86 = kernel.guard == "WB_X86"
    sums = 12 if is_x86 else 24  # enough to hide the latency
    prefix = {8: "%%ymm", 16: "%%zmm"}[kernel.lanes] if is_x86 else "v"
    *totals, a, b, t = registers = [f"{prefix}{number}" for number in range(sums + 3)]
    zeroing = "vxorps {0}, {0}, {0}" if is_x86 else "movi {0}.16b, #0"
    lines = [zeroing.format(register) for register in registers]
    lines += ["1:", *(step.format(a=a, b=b, t=t, c=c) for c in totals for step in STEPS[kernel.element, kernel.isa])]
    lines += ["dec %0", "jnz 1b", "vzeroupper"] if is_x86 else ["subs %0, %0, #1", "b.ne 1b"]
    clobbered = ", ".join(f'"{"xmm" if is_x86 else "v"}{number}"' for number in range(len(registers)))
    code = "\\n".join(lines)
    return f"""
#if {kernel.guard}
WB_TARGET_{kernel.isa.upper()} double peak_{kernel.name}(long trips) {{
  long left = trips;
  __asm__ volatile("{code}" : "+r"(left) : : "cc", {clobbered});
  return (double)trips * {sums * kernel.lanes};
}}
#endif
"""
