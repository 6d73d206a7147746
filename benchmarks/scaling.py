"""How the time and the memory of compiling grow with the number of nodes.

    python benchmarks/scaling.py [KIND...] [--nodes 1000 10000] [--optimize speed memory]

Each figure comes from a fresh process. Times are CPU times, and memory is the rise in peak resident size.
"""

import argparse
import gc
import itertools
import multiprocessing
import resource
import time
from collections.abc import Callable, Sequence
from concurrent.futures import ProcessPoolExecutor
from typing import Any, NamedTuple

import numpy as np
import onnx
from onnx import helper, numpy_helper

import weebill

CHANNELS, SIDE = 8, 16


class Net:
    """An ONNX graph on one image, `x`."""

    def __init__(self, nodes: int) -> None:
        self.wanted, self.rng = nodes, np.random.default_rng(0)
        self.nodes: list[onnx.NodeProto] = []
        self.constants: list[onnx.TensorProto] = []
        self.shape: Sequence[int | str] = (1, CHANNELS, SIDE, SIDE)

    def has_room(self, share: float = 1) -> bool:
        return len(self.nodes) < share * self.wanted

    def add(self, kind: str, *operands: Any, **attributes: Any) -> str:
        """An operand is a tensor's name or a constant."""
        names = [x if isinstance(x, str) else self._constant(np.asarray(x)) for x in operands]
        name = f"{kind}{len(self.nodes)}"
        self.nodes.append(helper.make_node(kind, names, [name], name, **attributes))
        return name

    def random(self, *shape: int) -> np.ndarray:
        return self.rng.uniform(-0.2, 0.2, shape).astype(np.float32)

    def conv(self, x: str, weights: str | None = None) -> str:
        return self.add("Conv", x, weights or self.random(CHANNELS, CHANNELS, 3, 3), pads=[1] * 4)

    def model(self, outputs: Sequence[str]) -> onnx.ModelProto:
        x = helper.make_tensor_value_info("x", onnx.TensorProto.FLOAT, self.shape)
        results = list(map(helper.make_empty_tensor_value_info, outputs))
        graph = helper.make_graph(self.nodes, "net", [x], results, self.constants)
        return helper.make_model(graph, opset_imports=[helper.make_opsetid("", 20)])

    def _constant(self, array: np.ndarray) -> str:
        self.constants.append(numpy_helper.from_array(array, f"constant{len(self.constants)}"))
        return self.constants[-1].name


def chain(net: Net, link: Callable[[str], str]) -> list[str]:
    """Every link's result."""
    results = [link("x")]
    while net.has_room():
        results.append(link(results[-1]))
    return results


def convolutions(net: Net) -> list[str]:
    return chain(net, lambda x: net.add("Relu", net.conv(x)))[-1:]


def elementwise(net: Net) -> list[str]:
    return chain(net, lambda x: net.add("Tanh", net.add("Add", x, net.random(CHANNELS, 1, 1))))[-1:]


def foldable(net: Net) -> list[str]:
    """A chain that folds into one node."""
    results = [net.conv("x")]
    while net.has_room():
        results.append(net.add("Add", results[-1], net.random(CHANNELS, 1, 1)))
    return results[-1:]


def views(net: Net) -> list[str]:
    def link(x: str) -> str:
        rows = net.add("Transpose", net.add("Reshape", x, [CHANNELS * 2, SIDE // 2, SIDE]), perm=[2, 0, 1])
        return net.add("Reshape", rows, net.shape)

    return chain(net, link)[-1:]


def residual(net: Net) -> list[str]:
    return chain(net, lambda x: net.add("Add", x, net.conv(net.add("Relu", net.conv(x)))))[-1:]


def fan_out(net: Net) -> list[str]:
    return [net.add("Concat", *chain(net, lambda _: net.add("Relu", net.conv("x"))), axis=1)]


def live_tensors(net: Net) -> list[str]:
    """As in a U-Net, the second half reads each result of the first."""
    skips = ["x"]
    while net.has_room(1 / 3):
        skips.append(net.conv(skips[-1]))
    y = skips.pop()
    for skip in reversed(skips):
        y = net.add("Add", net.conv(y), skip)
    return [y]


def many_outputs(net: Net) -> list[str]:
    return chain(net, lambda x: net.add("Relu", net.conv(x)))


def qdq(net: Net) -> list[str]:
    def link(x: str) -> str:
        codes = net.add("QuantizeLinear", x, np.float32(0.05), np.int8(0))
        weights = net.rng.integers(-127, 128, (CHANNELS, CHANNELS, 3, 3), np.int8)
        floats = net.add("DequantizeLinear", codes, np.float32(0.05), np.int8(0))
        return net.conv(floats, net.add("DequantizeLinear", weights, np.float32(0.002), np.int8(0)))

    return chain(net, link)[-1:]


def free_sizes(net: Net) -> list[str]:
    """With the arithmetic on shapes that exporters write."""

    def link(x: str) -> str:
        shape = net.add("Shape", x)
        pixels = net.add("Mul", net.add("Gather", shape, [2]), net.add("Gather", shape, [3]))
        rows = net.add("Reshape", net.conv(x), net.add("Concat", [1, CHANNELS], pixels, axis=0))
        return net.add("Reshape", net.add("Softmax", rows, axis=1), shape)

    net.shape = (1, CHANNELS, "height", "width")
    return chain(net, link)[-1:]


def free_live_tensors(net: Net) -> list[str]:
    net.shape = (1, CHANNELS, "height", "width")
    return live_tensors(net)


KINDS = {
    kind.__name__: kind
    for kind in (
        *(convolutions, elementwise, foldable, views, residual, fan_out),
        *(live_tensors, many_outputs, qdq, free_sizes, free_live_tensors),
    )
}


class Cost(NamedTuple):
    compile_seconds: float
    megabytes: float
    session_seconds: float  # to create it, and to run it once


def model_of(kind: str, nodes: int) -> onnx.ModelProto:
    net = Net(nodes)
    return net.model(KINDS[kind](net))


def measure(kind: str, nodes: int, optimize: str) -> Cost:
    def peak_megabytes() -> float:
        return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024

    weebill.Session(weebill.compile(model_of(kind, 10), optimize=optimize))  # the imports are not to count
    source = model_of(kind, nodes)
    before, start = peak_megabytes(), time.process_time()
    model = weebill.compile(source, optimize=optimize)
    compile_seconds, megabytes = time.process_time() - start, peak_megabytes() - before
    gc.collect()  # or the session may pay for the compiler's garbage
    start = time.process_time()
    weebill.Session(model, threads=1).run({"x": np.ones((1, CHANNELS, SIDE, SIDE), np.float32)})
    return Cost(compile_seconds, megabytes, time.process_time() - start)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("kinds", nargs="*", default=list(KINDS), metavar="KIND", help=", ".join(KINDS))
    parser.add_argument("--nodes", type=int, nargs=2, default=(1000, 10_000))
    parser.add_argument("--optimize", nargs="+", choices=("speed", "memory"), default=("speed", "memory"))
    arguments = parser.parse_args()
    if unknown := set(arguments.kinds) - KINDS.keys():
        parser.error(f"there is no kind named {unknown.pop()}")
    print("| graph | optimize | compile, s | memory, MB | session and first run, s |\n|---|---|---|---|---|")
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn"), max_tasks_per_child=1) as pool:
        for optimize, kind in itertools.product(arguments.optimize, arguments.kinds):
            small, large = (pool.submit(measure, kind, nodes, optimize).result() for nodes in arguments.nodes)
            cells = [f"{a:.2g} to {b:.3g} ({b / max(a, 1e-9):.1f}x)" for a, b in zip(small, large, strict=True)]
            print("|", " | ".join([kind, optimize, *cells]), "|", flush=True)


if __name__ == "__main__":
    main()
