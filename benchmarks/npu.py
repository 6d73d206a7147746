"""The NPU's cycles on real models, and beside those of two other cycle models.

python benchmarks/npu.py models mobilenet_v2_int8.tflite --hardware edge --gains
python benchmarks/npu.py vela kws.tflite --peers VENV    # VENV has ethos-u-vela and scalesim
python benchmarks/npu.py scalesim --peers VENV
"""

import argparse
import csv
import subprocess
import tempfile
import time
from pathlib import Path

import numpy as np

import weebill
from weebill.backends.npu import hardware
from weebill.backends.npu.assembly import assemble
from weebill.backends.npu.compiler.driver import OPTIMIZATIONS, compile_graph
from weebill.backends.npu.machine.timeline import play
from weebill.backends.npu.report import summarize
from weebill.backends.npu.sweep import timed
from weebill.execution.npu import NpuExecutor, open_simulator
from weebill.ir import ops
from weebill.ir.graph import Graph, Value
from weebill.ir.ops.builder import Builder

PRODUCTS = [(128, 128, 128), (1024, 128, 128), (256, 512, 256), (49, 512, 512), (1, 512, 512), (784, 32, 16)]  # M, K, N

VELA_OPTIONS = (
    "--accelerator-config ethos-u55-128 --config Arm/vela.ini "
    "--system-config Ethos_U55_High_End_Embedded --memory-mode Shared_Sram"
)

SCALESIM_SETTINGS = {
    "general": {"run_name": "run"},
    "architecture_presets": {
        **dict.fromkeys(("ArrayHeight", "ArrayWidth"), 128),
        **dict.fromkeys(("IfmapSramSzkB", "FilterSramSzkB", "OfmapSramSzkB"), 1024),
        **{"IfmapOffset": 0, "FilterOffset": 10**7, "OfmapOffset": 2 * 10**7, "Dataflow": "ws"},
        **dict.fromkeys(("ReadRequestBuffer", "WriteRequestBuffer"), 32),
    },
    "layout": {
        operand + key: value
        for operand in ("Ifmap", "Filter")
        for key, value in {"CustomLayout": False, "SRAMBankBandwidth": 128, "SRAMBankNum": 1, "SRAMBankPort": 2}.items()
    },
    "sparsity": {"SparsitySupport": False},
    "run_presets": {"InterfaceBandwidth": "CALC", "UseRamulatorTrace": False},
}
SCALESIM_RUN = """
from scalesim.scale_sim import scalesim
scalesim(True, False, "scale.cfg", "topology.csv", "layout.csv", True).run_scale(".")
"""


def row(*cells: object) -> None:
    print("|", " | ".join(f"{cell:,}" if isinstance(cell, int) else str(cell) for cell in cells), "|", flush=True)


def noise(inputs: list[Value]) -> dict[str, np.ndarray]:
    rng = np.random.default_rng(0)
    shapes = {x: [size if isinstance(size, int) else 1 for size in x.shape] for x in inputs}
    draws = {
        x: rng.random(shape) if x.dtype.kind == "f" else rng.integers(0, 256, shape) for x, shape in shapes.items()
    }
    return {x.name: array.astype(x.dtype) for x, array in draws.items()}


def prepared(model: Path) -> tuple[Graph, dict[str, np.ndarray]]:
    executor = NpuExecutor(hardware.load("edge"), model)
    feed = noise(executor.graph.inputs)
    return executor.prepared(feed), feed


def product(shape: tuple[int, ...], outputs: int, kernel: tuple[int, ...] = ()) -> Graph:
    b, rng, ones = Builder(), np.random.default_rng(0), (1,) * len(kernel)
    rule = ops.Requantization("double", rng.uniform(1e-4, 1e-3, outputs), 0, -128, 127, np.dtype(np.int8))
    weights = b.constant(rng.integers(-127, 128, (outputs, *kernel, shape[-1])), np.int8)
    bias = b.constant(rng.integers(-999, 999, outputs), np.int32)
    op = ops.Conv(ones, ones, tuple((taps // 2,) * 2 for taps in kernel), 1, 0, rule)
    return b.finish({"y": b.add(op, b.input("x", np.int8, shape), weights, bias)})


def models(arguments: argparse.Namespace) -> None:
    """With no model, a 3x3 convolution of 56x56, from 64 to 128 channels."""
    gains = OPTIMIZATIONS if arguments.gains else ()
    row(
        "model", "hardware", "CPU's bytes", "MACs on NPU", "cycles", "floor", "CPU seconds", *(f"no {n}" for n in gains)
    )
    for model in arguments.models or [product((1, 56, 56, 64), 128, (3, 3))]:
        for name in arguments.hardware.split(","):
            started, described = time.process_time(), hardware.load(name)
            graph, feed = prepared(model)
            simulator = open_simulator(compile_graph(graph, described).stream)
            outputs = simulator.run(feed).outputs
            report = summarize(simulator.stream, simulator.timeline, len(simulator.instructions))
            seconds = f"{time.process_time() - started:.1f}"
            same = all(np.array_equal(outputs[key], y) for key, y in weebill.Session(model, 1).run(feed).items())
            figures = same and "yes", f"{report.npu_mac_share:.1%}", report.cycles, report.floor_cycles, seconds
            without = (timed(graph, described, [off]).cycles for off in gains)
            row(getattr(model, "name", "3x3 convolution"), name, *figures, *without)


def first_rows(folder: str, pattern: str) -> list[dict[str, str]]:
    with next(Path(folder).glob(pattern)).open() as file:
        return list(csv.DictReader(file, skipinitialspace=True))


def vela(arguments: argparse.Namespace) -> None:
    row("model", "Vela", "its NPU cycles", "its flash bytes", "micro", "our array", "our vector unit", "our DRAM bytes")
    for model in arguments.models:
        with tempfile.TemporaryDirectory() as folder:
            command = [arguments.peers / "bin/vela", model, *VELA_OPTIONS.split(), "--output-dir", folder]
            subprocess.run(command, check=True, capture_output=True)
            (theirs,) = first_rows(folder, "*summary*.csv")
        ours = timed(prepared(model)[0], hardware.load("micro"))
        figures = (round(float(theirs[key])) for key in ("cycles_total", "cycles_npu", "off_chip_flash_total_bytes"))
        row(
            model.name, *figures, ours.cycles, ours.engines["matrix"].busy, ours.engines["vector"].busy, ours.dram_bytes
        )


def scalesim(arguments: argparse.Namespace) -> None:
    with tempfile.TemporaryDirectory() as folder:
        sections = (
            f"[{name}]\n" + "".join(f"{k} = {v}\n" for k, v in keys.items()) for name, keys in SCALESIM_SETTINGS.items()
        )
        Path(folder, "scale.cfg").write_text("".join(sections))
        layers = "".join(f"p{index},{m},{n},{k},\n" for index, (m, k, n) in enumerate(PRODUCTS))
        Path(folder, "topology.csv").write_text(f"Layer,M,N,K,\n{layers}")
        Path(folder, "layout.csv").write_text("Layer,\n")
        subprocess.run([arguments.peers.absolute() / "bin/python", "-c", SCALESIM_RUN], cwd=folder, check=True)
        theirs = first_rows(folder, "run/COMPUTE_REPORT.csv")
    edge = hardware.load("edge")
    row("M x K x N", "SCALE-Sim", "one matmul", "the layer, from DRAM to DRAM")
    for (m, k, n), result in zip(PRODUCTS, theirs, strict=True):
        line = (
            f"matmul layer=0 strip=0 input=sram:i8@0[{m},{k}] window=1x1@0+1 input_zero=0 weights=sram:i8@0[{k},{n}] "
            f"weight_zero=0 bits=8 sums=acc:i32@0[{m},{n}] accumulate=0"
        )
        alone = play(*assemble([(1, line)]), edge).cycles
        row(f"{m} x {k} x {n}", int(result["Total Cycles"]), alone, timed(product((m, k), n), edge).cycles)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    tables = {table.__name__: table for table in (models, vela, scalesim)}
    parser.add_argument("table", choices=tables)
    parser.add_argument("models", nargs="*", type=Path)
    parser.add_argument("--hardware", default="edge,micro")
    parser.add_argument("--gains", action="store_true", help="also with each optimization off")
    parser.add_argument("--peers", type=Path, default=Path(".venv"), help="a virtual environment with the other models")
    arguments = parser.parse_args()
    tables[arguments.table](arguments)


if __name__ == "__main__":
    main()
