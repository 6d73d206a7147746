"""Weight-only quantization: dense layers and embedding tables get codes in blocks, and nothing is calibrated."""

import itertools
from collections.abc import Iterable
from typing import Any, NamedTuple

import numpy as np
from rich.progress import Progress

from weebill.formats.unknown import refuse_unknown
from weebill.ir import ops
from weebill.ir.graph import Graph, Node, Value
from weebill.ir.ops.blocks import BLOCK_STEP
from weebill.ir.ops.dtypes import FLOAT32
from weebill.passes.rewrite import Rewriter, everywhere, rewrite
from weebill.passes.simplify import simplify
from weebill.passes.tied_weights import tie_weights
from weebill.quantizer.accuracy import Comparison, OutputError
from weebill.quantizer.block_rounding import round_in_blocks
from weebill.quantizer.data import Feed, Samples
from weebill.quantizer.running import Runner
from weebill.quantizer.weight_report import RoundedMatrix, WeightReport
from weebill.support.errors import Error

DEFAULT_BLOCK = 32
CHECKED_SAMPLES = 16
MIN_SIDE = 16  # a narrower layer, such as the router of a mixture of experts, is small and decides much
MIN_TABLE_SHARE = 0.02  # of all weights; a smaller table, such as one of rotary angles, is not worth its error

_CALIBRATE = "give --data (data=), and neither --block-size nor --activations float"


class WeightOptions(NamedTuple):
    bits: int
    block: int
    quantizes_input: bool
    max_error: float | None

    @staticmethod
    def parse(
        bits: int, block_size: Any, activations: str, max_error: float | None, data: Any, all_integer: bool
    ) -> "WeightOptions":
        block = DEFAULT_BLOCK if block_size is None else block_size
        if not isinstance(block, int | np.integer) or block <= 0 or block % BLOCK_STEP:
            raise Error(f"the block size must be a multiple of {BLOCK_STEP}, such as 32 or 128, not {block!r}")
        if all_integer or activations == "int16":
            raise Error(f"{'this target needs' if all_integer else 'int16 activations need'} calibration: {_CALIBRATE}")
        if max_error is not None and data is None:
            raise Error("an error budget needs samples to measure the error on: give --data (data=)")
        return WeightOptions(bits, int(block), activations == "int8", max_error)


def quantize_weights(
    source: Graph, options: WeightOptions, samples: Samples | None, bar: Progress
) -> tuple[Graph, WeightReport]:
    refuse_unknown(source, "the model")
    feeds = _feeds(samples)
    graph = tie_weights(everywhere(simplify)(source))
    readers = _float_matrices(graph)
    if 2 * _count(x for x in readers if x.rank > 2) > _count(readers):
        raise Error(f"most of the model's weights are in convolutions, which need calibration: {_CALIBRATE}")
    chosen = _worth_rounding(readers)
    if not chosen:
        raise Error(f"the model has no float dense layer or table of at least {MIN_SIDE} x {MIN_SIDE} weights to round")
    tracked = bar.track(chosen, description="Rounding weights")
    rounded = {x: round_in_blocks(np.asarray(x.data), options.bits, options.block) for x in tracked}

    def dense(b: Rewriter, node: Node, op: ops.Conv, x: Value, weights: Value, bias: Value) -> Value | None:
        if weights not in rounded or op.groups > 1:
            return None
        return rounded[weights][0].dense(b, x, bias, options.quantizes_input)

    def lookup(b: Rewriter, node: Node, op: ops.Gather, table: Value, indices: Value) -> Value | None:
        return rounded[table][0].rows(b, indices) if table in rounded and op.axis == 0 else None

    result = everywhere(lambda part: rewrite(part, [dense, lookup]))(graph)
    outputs = Comparison(source, Runner(source)(feeds), Runner(result)(feeds)).errors if feeds else []
    _check_budget(outputs, options)
    layers = [
        RoundedMatrix(
            ", ".join(node.name for node in readers[x]), (len(matrix.codes), matrix.depth), f"int{matrix.bits}", error
        )
        for x, (matrix, error) in rounded.items()
    ]
    kept = [node.name for x, nodes in readers.items() if x not in rounded for node in nodes]
    skipped = samples.skipped if samples else []
    return result, WeightReport(options.block, len(feeds), skipped, outputs, layers, kept)


def _check_budget(outputs: list[OutputError], options: WeightOptions) -> None:
    worst = max(outputs, key=lambda output: output.error, default=None)
    if worst and options.max_error and not worst.error <= options.max_error:
        ways = ["--weights int8"] * (options.bits == 4) + ["--activations float"] * options.quantizes_input
        raise Error(
            f"output {worst.name!r} errs by {worst.error:.3g}, and the limit is {options.max_error:.3g}: "
            f"try {', or '.join([*ways, 'a larger --max-error'])}"
        )


def _feeds(samples: Iterable[Feed] | None) -> list[Feed]:
    feeds = list(itertools.islice(samples or (), CHECKED_SAMPLES))
    if samples and not feeds:
        raise Error("the data has no samples")
    return feeds


def _float_matrices(graph: Graph) -> dict[Value, list[Node]]:
    """The weights of each convolution and each table, with the nodes that read them."""
    readers: dict[Value, list[Node]] = {}
    for node in graph.walk():
        is_table = isinstance(node.op, ops.Gather) and node.op.axis == 0 and node.inputs[0].rank == 2
        if is_table or isinstance(node.op, ops.Convolution):
            weights = node.inputs[0 if is_table else 1]
            if weights.data is not None and weights.dtype == FLOAT32:
                readers.setdefault(weights, []).append(node)
    return readers


def _count(constants: Iterable[Value]) -> int:
    return sum(np.asarray(x.data).size for x in constants)


def _worth_rounding(readers: dict[Value, list[Node]]) -> list[Value]:
    total, chosen = _count(readers), []
    for x, nodes in readers.items():
        data = np.asarray(x.data)
        if data.ndim != 2 or min(data.shape) < MIN_SIDE:
            continue
        is_finite = np.isfinite(data).all()  # a table of masks is not
        if layer := next((node for node in nodes if isinstance(node.op, ops.Conv) and node.op.groups == 1), None):
            if not is_finite:
                raise Error(f"the weights of {layer.name!r} hold NaN or infinity")
            chosen.append(x)
        elif isinstance(nodes[0].op, ops.Gather) and is_finite and data.size >= MIN_TABLE_SHARE * total:
            chosen.append(x)
    return chosen
