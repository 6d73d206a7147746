"""Counts the instructions of exported models on emulated Cortex-M processors, and compares single layers with CMSIS-NN.

    python benchmarks/firmware.py                       # the layers
    python benchmarks/firmware.py kws.tflite --optimize memory --targets cortex-m0 cortex-m4

It needs arm-none-eabi-gcc and qemu-system-arm. With tflite-micro installed, it checks each model's bytes against it.
"""

import argparse
import importlib.util
from pathlib import Path

import numpy as np

import weebill
from weebill.backends.cpu import reader
from weebill.backends.firmware.export import ExportOptions, Firmware, export
from weebill.deploy import footprint
from weebill.execution import emulator
from weebill.execution.feeds import sample_feed
from weebill.execution.local import LocalExecutor
from weebill.ir import ops
from weebill.ir.ops.builder import Builder
from weebill.ir.ops.window import same_pads

RUNS = 3  # in a row, so that a model's state is checked too
# The input's shape, the weights', the stride, and the instructions of CMSIS-NN (commit 99f736a, -O3) on M4 and M55:
# with gcc 12.2 and its assembly requantization, and with clang 22, which were the faster for each.
LAYERS = {
    "conv 3x3 32x32x16->16": ((32, 32, 16), (16, 3, 3, 16), 1, 5_384_214, 883_093),
    "conv 3x3 s2 32x32x16->32": ((32, 32, 16), (32, 3, 3, 16), 2, 2_464_731, 376_861),
    "conv 1x1 25x5x64->64": ((25, 5, 64), (64, 1, 1, 64), 1, 1_039_201, 196_789),
    "conv 10x4 s2 49x10x1->64": ((49, 10, 1), (64, 10, 4, 1), 2, 1_060_516, 283_418),
    "depthwise 3x3 25x5x64": ((25, 5, 64), (64, 3, 3, 1), 1, 535_592, 159_914),
    "depthwise 3x3 48x48x8": ((48, 48, 8), (8, 3, 3, 1), 1, 1_499_484, 803_058),
    "conv 1x1 6x6x128->128": ((6, 6, 128), (128, 1, 1, 128), 1, 1_062_529, 162_833),
    "dense 640->128": ((1, 1, 640), (128, 1, 1, 640), 1, 160_170, 14_616),
}


def layer(image: tuple[int, ...], shape: tuple[int, ...], stride: int) -> weebill.Graph:
    """With a scale for each channel and no ReLU, which is the slower way to round."""
    b, rng = Builder(), np.random.default_rng(0)
    weights, bias = rng.integers(-127, 128, shape, np.int8), rng.integers(-999, 999, shape[0], np.int32)
    scales = rng.uniform(0.5, 1, shape[0]) / 100 / np.sqrt(weights[0].size)
    rule = ops.Requantization("double", scales, 3, -128, 127, np.dtype(np.int8))
    pads = tuple(same_pads(size, taps, stride, 1) for size, taps in zip(image[:2], shape[1:3], strict=True))
    op = ops.Conv((stride, stride), (1, 1), pads, image[2] // shape[3], -5, rule)
    return b.finish({"y": b.add(op, b.input("x", np.int8, (1, *image)), b.constant(weights), b.constant(bias))})


def measure(source: Path | weebill.Graph, target: str, optimize: str) -> tuple[Firmware, emulator.EmulationResult, str]:
    """Also says whose bytes it gave."""
    model = weebill.compile(source, target=target, optimize=optimize)
    session = LocalExecutor(model, 1)
    feeds = [
        {name: x // 4**run if x.dtype.kind == "i" else x for name, x in sample_feed(session.ports, {}).items()}
        for run in range(RUNS)
    ]
    firmware = export(reader.read(bytes(model)), ExportOptions(target, saves_memory=optimize == "memory"))
    result = emulator.run(firmware, [list(feed.values()) for feed in feeds])
    judge, expected = "the runtime's", [list(session.run(feed).values()) for feed in feeds]
    if isinstance(source, Path) and source.suffix == ".tflite" and importlib.util.find_spec("tflite_micro"):
        judge, expected = "tflite-micro's", run_micro(source, feeds, len(session.outputs))
    for got, wanted in zip(result.outputs, expected, strict=True):
        for a, b in zip(got, wanted, strict=True):
            margin = 1e-3 * np.abs(b).max() if b.dtype.kind == "f" else 0
            np.testing.assert_allclose(a, b, 0, margin, equal_nan=False)
    return firmware, result, judge


def run_micro(path: Path, feeds: list[dict[str, np.ndarray]], outputs: int) -> list[list[np.ndarray]]:
    from tflite_micro.python.tflite_micro.runtime import Interpreter

    net, results = Interpreter.from_file(str(path), arena_size=8 << 20), []
    for feed in feeds:
        for index, x in enumerate(feed.values()):
            net.set_input(x, index)
        net.invoke()
        results.append([net.get_output(index) for index in range(outputs)])
    return results


def print_layers() -> None:
    print("| layer | M4 | of CMSIS-NN | M55 | of CMSIS-NN |\n|---|--:|--:|--:|--:|")
    for name, (image, shape, stride, *theirs) in LAYERS.items():
        ours = [
            sum(measure(layer(image, shape, stride), target, "speed")[1].instructions)
            for target in ("cortex-m4", "cortex-m55")
        ]
        print(f"| {name} |", *(f"{a:,} | {a / b:.0%} |" for a, b in zip(ours, theirs, strict=True)), flush=True)


def print_models(paths: list[Path], targets: list[str], optimize: str) -> None:
    print(
        "| model | target | instructions | arena | stack | flash | file | results |\n|---|---|--:|--:|--:|--:|--:|---|"
    )
    for path in paths:
        for target in targets:
            firmware, result, judge = measure(path, target, optimize)
            measured = footprint.measure(firmware)
            assert measured and result.stack_bytes <= measured.stack
            sizes = firmware.layout.size, result.stack_bytes, measured.flash, path.stat().st_size
            numbers = " | ".join(f"{number:,}" for number in (sum(result.instructions), *sizes))
            print(f"| {path.stem} | {target} | {numbers} | {judge} |", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("models", nargs="*", type=Path)
    parser.add_argument("--targets", nargs="+", default=["cortex-m4", "cortex-m55"])
    parser.add_argument("--optimize", default="speed")
    arguments = parser.parse_args()
    if arguments.models:
        print_models(arguments.models, arguments.targets, arguments.optimize)
    else:
        print_layers()


if __name__ == "__main__":
    main()
