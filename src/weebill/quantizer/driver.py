"""The steps of quantization, in order."""

import dataclasses
import itertools
import numbers
import os
import warnings
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from rich.console import Console
from rich.progress import MofNCompleteColumn, Progress

from weebill import compiler
from weebill.formats.importer import ReadOptions
from weebill.formats.unknown import refuse_unknown
from weebill.ir import ops
from weebill.ir.graph import Graph, Node
from weebill.passes.pipeline import optimize, tidy
from weebill.program.options import CompileOptions
from weebill.quantizer.accuracy import OutputError, Reference, worst
from weebill.quantizer.data import Feed, Samples
from weebill.quantizer.equalization import equalize
from weebill.quantizer.integers import with_rounded_ends
from weebill.quantizer.plan import Calibration, Plan, Precision
from weebill.quantizer.promotion import Precisions, Trials, promote
from weebill.quantizer.report import Layer, Report
from weebill.quantizer.result import Quantized
from weebill.quantizer.running import Runner
from weebill.quantizer.sensitivity import sensitivities
from weebill.quantizer.smoothing import smooth
from weebill.quantizer.statistics import Statistics
from weebill.quantizer.structure import ModelStructure, has_attention, is_layer, parameters
from weebill.quantizer.tables import with_byte_tables
from weebill.quantizer.weight_only import WeightOptions, quantize_weights
from weebill.support.errors import Error
from weebill.support.files import note_inputs, remembers_inputs, with_inputs

DEFAULT_MAX_ERROR = 0.35  # with int8 weights; it catches a ruined model, and leaves a sound one alone
KEPT_SAMPLES = 16  # in memory, of each of the calibration and the held-out samples
HOLD_OUT_EVERY = 8
FEW_SAMPLES = 16

_RESULTS = (".wb", ".onnx", ".wbt", ".safetensors", ".html", ".htm")
_ACTIVATIONS = {"int8": Precision.INT8, "int16": Precision.INT16}
_SCALES = ("auto", "static", "dynamic")
_WEIGHT_BITS = {"int8": 8, "int4": 4}


@remembers_inputs
def quantize(
    model: Any,
    data: Any = None,
    *,
    preprocess: str | Mapping[str, Any] | None = None,
    max_error: float | None = None,
    activations: str = "int8",
    weights: str = "int8",
    block_size: int | None = None,
    scales: str = "auto",
    target: str | None = None,
    network: str | None = None,
    shapes: Mapping[str, Sequence[int | str]] | None = None,
    constants: Mapping[str, Any] | None = None,
    outputs: Sequence[str] | None = None,
    state: str | Mapping[str, str] | None = None,
    max_cache: int | None = None,
    last: Sequence[str] | None = None,
    progress: bool = True,
) -> Quantized:
    """Quantizes a float model, which may be anything that `compile` takes. The result has a `report`.

    With no data, with a `block_size` or with float activations, only the weights are quantized: those of dense layers
    and embedding tables. Any data then serves only to measure the error.

    data         a folder, a .npy or .npz file, an array, or an iterable of arrays, dicts of arrays, images or paths
    preprocess   for images: "yolo", "imagenet", or a dict of options
    max_error    the most that any output may err, relative to its standard deviation
    activations  "int8" or "int16"; with weights only, "int8" rounds each layer's input as it runs, and "float" does not
    weights      "int8" or "int4"
    block_size   how many weights of a row share a scale: a multiple of 16, and 32 by default
    scales       of dense layers' int8 inputs: "static", "dynamic" (found for each row while running), or "auto",
                 which is dynamic for a model with attention
    target       a Cortex-M, or "npu": the model gets fixed sizes, integer inputs and outputs, and no floating point
    shapes       as for `compile`, and so are `network`, `constants`, `outputs`, `state`, `max_cache` and `last`
    progress     whether to show a progress bar, if there is a terminal
    """
    _check_options(max_error, activations, weights)
    _note_data(data)
    all_integer = needs_integers(target)
    _check_scales(scales, activations, all_integer)
    read = compiler.read_fixed if all_integer else compiler.read
    options = ReadOptions(shapes=shapes or {}, constants=constants or {}, outputs=outputs or (), network=network)
    options = dataclasses.replace(options, state=state, max_cache=max_cache, last=last or ())
    if data is None or block_size is not None or activations == "float":
        if scales == "static":
            raise Error("static scales need calibration: give --data, and neither --block-size nor --activations float")
        rounding = WeightOptions.parse(_WEIGHT_BITS[weights], block_size, activations, max_error, data, all_integer)
        graph = read(model, options)
        with _progress_bar(progress) as bar:
            checks = None if data is None else Samples(data, graph, preprocess)
            graph, weight_report = quantize_weights(graph, rounding, checks, bar)
        return Quantized(**vars(graph), report=with_inputs(weight_report))
    graph = _float_graph(read(model, options))
    samples = Samples(data, graph, preprocess)
    with _progress_bar(progress) as bar:
        split = _Split(samples, graph)
        smooths = scales == "dynamic" or (not all_integer and has_attention(graph))
        is_dynamic = smooths and scales != "static" and activations == "int8"
        equalized = equalize(smooth(graph, split.kept, is_dynamic) if smooths else graph, split.kept, smooths)
        structure = ModelStructure(with_rounded_ends(equalized) if all_integer else equalized, all_integer, is_dynamic)
        feeds = bar.track(split.calibration(), samples.expected or None, description="Calibrating")
        calibration = Calibration(structure, Statistics(structure, feeds), _WEIGHT_BITS[weights])
        if (count := split.calibrated + len(split.held_out)) < FEW_SAMPLES:
            warnings.warn(f"{count} samples are too few to calibrate well: give 100 or more", stacklevel=2)

        rounded = [layer for layer in structure.layers if all_integer or not structure.is_not_worth_it(layer)]
        start = dict.fromkeys(structure.layers, Precision.FLOAT) | dict.fromkeys(rounded, _ACTIVATIONS[activations])
        start |= dict.fromkeys(filter(structure.is_classifier, () if all_integer else rounded), Precision.INT16)
        measured = sensitivities(Plan(calibration, start), rounded, split.kept)
        errors = dict(zip(rounded, bar.track(measured, len(rounded), description="Rounding layers"), strict=True))

        # Those who ask for int4 have hardware that needs it, so only an explicit budget overrules them.
        budget = max_error or (DEFAULT_MAX_ERROR if weights == "int8" else np.inf)
        reference = Reference(graph, split.held_out or split.kept)
        trials = Trials(calibration, split.kept, reference)
        task = bar.add_task("Checking", total=None)

        def suffices(layers: Precisions) -> bool:
            bar.advance(task)
            return worst(trials(layers).errors) <= budget

        ranked = sorted(rounded, key=lambda layer: -errors[layer])
        chosen = promote(start, ranked, suffices) if budget < np.inf and not all_integer else start
        result, found = trials(chosen)
        smaller, tables = with_byte_tables(result) if smooths else (result, [])
        if tables and worst(with_tables := reference.compare(Runner(smaller)(reference.feeds))) <= budget:
            result, found = smaller, with_tables
        else:
            tables = []
    if all_integer:
        _refuse_inexact(found, budget, activations)
    else:
        _refuse_failure(found, chosen, budget)
    layers = [Layer(layer.name, precision.name.lower(), errors.get(layer)) for layer, precision in chosen.items()]
    counts = split.calibrated, len(split.held_out)
    dynamic = [layer.name for layer in chosen if layer in structure.dynamic_layers and chosen[layer] == Precision.INT8]
    report = Report(*counts, samples.skipped, found, layers, _float_nodes(result, layers), dynamic, tables)
    if all_integer and (left := _float_nodes(result, [])):
        warnings.warn(f"{len(left)} nodes have no integer form and stay in float, such as {left[0]!r}", stacklevel=2)
    return Quantized(**vars(result), report=with_inputs(report))


def _progress_bar(is_wanted: bool) -> Progress:
    console = Console(stderr=True)
    columns = *Progress.get_default_columns(), MofNCompleteColumn()
    return Progress(*columns, console=console, transient=True, disable=not (is_wanted and console.is_terminal))


def _note_data(data: Any) -> None:
    """As inputs, even the files that calibration does not get to. A folder may also hold an earlier run's results."""
    for item in data if isinstance(data, list | tuple) else [data]:
        if isinstance(item, str | os.PathLike):
            note_inputs(item, *(path for path in Path(item).rglob("*") if path.suffix.lower() not in _RESULTS))


def needs_integers(target: str | None) -> bool:
    """Any other target of the compiler has floats to fall back on."""
    return target == "npu" or (target is not None and CompileOptions.parse(target).is_firmware)


def _check_options(max_error: Any, activations: str, weights: str) -> None:
    if max_error is not None and not (isinstance(max_error, numbers.Real) and 0 < float(max_error) <= np.inf):
        raise Error(f"the error budget must be a positive number, such as 0.05 for 5%, not {max_error!r}")
    if activations not in [*_ACTIVATIONS, "float"]:
        raise Error(f"activations must be {' or '.join(_ACTIVATIONS)}, or float for weights only, not {activations!r}")
    if weights not in list(_WEIGHT_BITS):
        raise Error(f"weights must be {' or '.join(_WEIGHT_BITS)}, not {weights!r}")


def _check_scales(scales: str, activations: str, all_integer: bool) -> None:
    if scales not in _SCALES:
        raise Error(f"scales must be auto, static or dynamic, not {scales!r}")
    if scales == "dynamic" and (all_integer or activations != "int8"):
        raise Error("dynamic scales are for int8 activations, and for a target with floats: use --scales static")


def _float_graph(source: Graph) -> Graph:
    refuse_unknown(source, "the model")
    for node in source.nodes:
        is_integer_layer = isinstance(node.op, ops.Convolution) and node.inputs[0].dtype.kind != "f"
        if is_integer_layer or (isinstance(node.op, ops.Quantize) and node.output not in source.results):
            raise Error(f"the model is already quantized, at node {node.name!r}: give the float model")
    graph = tidy(source)
    layers = list(filter(is_layer, graph.nodes))
    if not layers:
        raise Error("the model has no convolution or dense layer with constant weights to quantize")
    for layer in layers:
        if not all(np.isfinite(array).all() for array in parameters(layer)):
            raise Error(f"the weights or the bias of {layer.name!r} hold NaN or infinity")
    return Graph(graph.inputs, graph.nodes, graph.outputs, graph.states, graph.conditions, graph.metadata)


class _Split:
    """Reads the samples once. It holds some out, and keeps the first of the others for the steps that need reruns."""

    def __init__(self, samples: Samples, graph: Graph) -> None:
        self._states = graph.states
        self.held_out: list[Feed] = []
        self.calibrated = 0
        self._rest = self._without_held_out(samples)
        self.kept = list(itertools.islice(self._rest, KEPT_SAMPLES))
        if not self.kept:
            skipped = f" (skipped {len(samples.skipped)}, such as {samples.skipped[0]})" if samples.skipped else ""
            raise Error(f"the calibration data has no samples{skipped}")

    def calibration(self) -> Iterator[Feed]:
        return itertools.chain(self.kept, self._rest)

    def _may_hold_out(self, index: int) -> bool:
        """State needs steps that follow each other, and a cache needs them from the start of the sequence."""
        if not self._states:
            return index % HOLD_OUT_EVERY == HOLD_OUT_EVERY // 2
        return index >= 2 * KEPT_SAMPLES and all(state.axis is None for state in self._states)

    def _without_held_out(self, feeds: Iterable[Feed]) -> Iterator[Feed]:
        for index, feed in enumerate(feeds):
            if self._may_hold_out(index) and len(self.held_out) < KEPT_SAMPLES:
                self.held_out.append(feed)
            else:
                self.calibrated += 1
                yield feed


def _refuse_failure(outputs: list[OutputError], layers: Mapping[Node, Precision], budget: float) -> None:
    for output in outputs:
        if output.dead:
            raise Error(
                f"quantization killed {len(output.dead)} of the {len(output.channels)} channels of output "
                f"{output.name!r}, the first being {output.dead[0]}: they vary in float, and no longer do. "
                "Set an error budget, so that the layers at fault get more precision"
            )
    if all(precision == Precision.FLOAT for precision in layers.values()):
        raise Error(f"no layer can be quantized within an error of {budget:.3g}: allow more, or check the data")


def _refuse_inexact(outputs: list[OutputError], budget: float, activations: str) -> None:
    """No layer can be given more precision. A channel may well be constant here: the probability of a rare class is."""
    output = max(outputs, key=lambda output: output.error)
    if not output.error <= budget:
        ways = ["--activations int16"] * (activations == "int8")
        ways += ["--outputs, to stop before parts of different sizes are joined"] * (len(output.parts) > 1)
        raise Error(
            f"in integers alone, output {output.name!r} errs by {output.error:.3g}, and the limit is {budget:.3g}: "
            f"try {', or '.join([*ways, 'a larger --max-error'])}"
        )


def _float_nodes(graph: Graph, layers: list[Layer]) -> list[str]:
    """By what the compiler makes of the graph."""
    kinds = ops.Quantize | ops.Dequantize
    computing = [node for node in optimize(graph).walk() if not node.op.moves_only and not isinstance(node.op, kinds)]
    names = dict.fromkeys(node.name for node in computing if any(x.dtype.kind == "f" for x in node.inputs))
    return [name for name in names if name not in {layer.name for layer in layers}]
