"""Counts the AArch64 instructions of one inference, on one thread, under QEMU. A count is not a time.

    python benchmarks/instructions.py MODEL... [--target rpi4] [--functions 10]

It needs qemu-aarch64, nm, a C compiler for this machine, and zig or --cc.
"""

import argparse
import bisect
import re
import subprocess
import tempfile
from collections import Counter
from pathlib import Path

import weebill
from weebill.deploy.cross import CrossBuilder
from weebill.targets import linux_target

COUNTING = Path(__file__).resolve().parent / "counting"


def output_of(*command: str | Path) -> str:
    return subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True).stdout


def build_plugin(folder: Path) -> Path:
    major = int(re.findall(r"version (\d+)", output_of("qemu-aarch64", "--version"))[0])
    version = f"-DPLUGIN_VERSION={1 if major < 9 else 2}"
    output_of("cc", "-O2", "-shared", "-fPIC", version, COUNTING / "plugin.c", "-o", folder / "plugin.so")
    return folder / "plugin.so"


def count_by_function(program: Path, plugin: Path, cpu: str, model: Path) -> Counter[str]:
    listed = re.findall(r"^(\w+) [tTW] ([^$\s]+)$", output_of("nm", "-n", program), re.MULTILINE)
    addresses = [int(address, 16) for address, _ in listed]
    counts: Counter[str] = Counter()
    for line in output_of("qemu-aarch64", "-cpu", cpu, "-plugin", plugin, program, model).splitlines():
        address, count = map(int, line.split())
        counts[listed[bisect.bisect(addresses, address) - 1][1]] += count
    return counts


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("models", nargs="+", type=Path, help="source models, or .wb files, with fixed sizes")
    parser.add_argument("--target", default="aarch64-linux", help="an AArch64 target, to pack for and to emulate")
    parser.add_argument("--precision", default="fp32", help="or fp16")
    parser.add_argument("--cc", help="a cross compiler, in place of zig")
    parser.add_argument("--functions", type=int, default=0, help="list this many of the busiest functions")
    arguments = parser.parse_args()
    builder = CrossBuilder(arguments.target, cc=arguments.cc, debug=True, flags=["-g0", "-fomit-frame-pointer"])
    program = builder.program("infer", [COUNTING / "infer.c"])
    for model in arguments.models:
        with tempfile.TemporaryDirectory() as temporary:
            folder = Path(temporary)
            compiled = model if model.suffix == ".wb" else folder / "model.wb"
            if compiled != model:
                weebill.compile(model, target=arguments.target, precision=arguments.precision).save(compiled)
            counts = count_by_function(program, build_plugin(folder), linux_target(arguments.target).qemu_cpu, compiled)
        print(f"{counts.total() / 1e6:8.1f} M  {model.name}", flush=True)
        for function, count in counts.most_common(arguments.functions):
            print(f"{count / 1e6:12.2f}  {function}")


if __name__ == "__main__":
    main()
