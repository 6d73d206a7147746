"""The options that tests lower a graph with."""

from weebill.program.options import CompileOptions
from weebill.targets import TARGETS

AVX2 = CompileOptions.parse("x86_64-linux")
CORTEX_M = CompileOptions.parse("cortex-m4")
# One for each way to pack weights, AVX2's first. WebAssembly has the same formats as that.
EVERY_PACKING = [
    *{target.costs: CompileOptions(target) for name, target in TARGETS.items() if name != "wasm"}.values(),
    CompileOptions.parse("x86_64-linux", "memory"),
]
