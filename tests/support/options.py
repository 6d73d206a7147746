"""The options that tests lower a graph with."""

from weebill.program.options import CompileOptions
from weebill.targets import TARGETS

AVX2 = CompileOptions.parse("x86_64-linux")
CORTEX_M = CompileOptions.parse("cortex-m4")
# One for each way to pack weights, AVX2's first.
EVERY_PACKING = [
    *{target.costs: CompileOptions(target) for target in TARGETS.values()}.values(),
    CompileOptions.parse("x86_64-linux", "memory"),
]
