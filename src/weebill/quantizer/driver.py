"""The steps of quantization, in order."""

import dataclasses
import math
import os
import random
import warnings
from collections.abc import Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from rich.console import Console
from rich.progress import MofNCompleteColumn, Progress

from weebill import compiler
from weebill.audio.front_ends import front_end_for
from weebill.compiler.reading import settled_for_sound
from weebill.formats.importer import ReadOptions
from weebill.formats.unknown import refuse_unknown
from weebill.ir import ops
from weebill.ir.graph import Graph
from weebill.passes import pipeline
from weebill.passes.channels_last import channels_last_orders, with_ends_transposed
from weebill.passes.rewrite import everywhere
from weebill.passes.simplify import simplify
from weebill.passes.upsampling import mix_before_upsampling
from weebill.program.options import CompileOptions
from weebill.quantizer import rockchip, tflite_form
from weebill.quantizer.budget import Budget, Limits
from weebill.quantizer.data import Samples
from weebill.quantizer.decoder import choose_cut, decoding
from weebill.quantizer.equalization import equalize
from weebill.quantizer.integers import in_integers, with_rounded_ends
from weebill.quantizer.labelled import Labelled, Processing
from weebill.quantizer.plan import Calibration, Precision
from weebill.quantizer.recurrent.loops import graphs_within, with_tidy_loops
from weebill.quantizer.recurrent.search import FixedPointSearch
from weebill.quantizer.recurrent.structure import needs_fixed_point
from weebill.quantizer.report import Layer, Report, Sizes
from weebill.quantizer.result import Quantized
from weebill.quantizer.running import Decode, Outputs, Runner
from weebill.quantizer.search import Search
from weebill.quantizer.smoothing import smooth
from weebill.quantizer.speed import speed_of
from weebill.quantizer.splitting import Split
from weebill.quantizer.statistics import Statistics
from weebill.quantizer.structure import ModelStructure, content_of, is_layer, is_transformer, parameters
from weebill.quantizer.tasks.recognition import Recognizer
from weebill.quantizer.tasks.task import Task
from weebill.quantizer.weight_only import WeightOptions, quantize_weights
from weebill.support.errors import Error
from weebill.support.files import note_inputs, remembers_inputs, with_inputs
from weebill.support.labels import Labels

FEW_SAMPLES = 16

_RESULTS = (".wb", ".tflite", ".onnx", ".wbt", ".safetensors", ".html", ".htm")
_ACTIVATIONS = {"int8": Precision.INT8, "int16": Precision.INT16}
_NPUS = {"npu": "host", tflite_form.TARGET: "host", rockchip.TARGET: rockchip.PROCESSOR}
_SCALES = ("auto", "static", "dynamic")
_WEIGHT_BITS = {"int8": 8, "int4": 4}


@remembers_inputs
def quantize(
    model: Any,
    data: Any = None,
    *,
    preprocess: str | Mapping[str, Any] | None = None,
    postprocess: str | Mapping[str, Any] | None = None,
    labels: Labels = None,
    eval_data: str | os.PathLike[str] | None = None,
    max_loss: float | None = None,
    max_error: float | None = None,
    activations: str = "int8",
    weights: str = "int8",
    block_size: int | None = None,
    scales: str = "auto",
    target: str | None = None,
    optimize: str = "speed",
    network: str | None = None,
    shapes: Mapping[str, Sequence[int | str]] | None = None,
    constants: Mapping[str, Any] | None = None,
    outputs: Sequence[str] | None = None,
    state: str | Mapping[str, str] | None = None,
    max_cache: int | None = None,
    last: Sequence[str] | None = None,
    cut_decoder: bool | None = None,
    channels_last: bool = False,
    progress: bool = True,
) -> Quantized:
    """Quantizes a float model, which may be anything that `compile` takes. The result has a `report`.

    With no data, with a `block_size` or with float activations, only the weights are quantized: those of dense layers
    and embedding tables. Any data then serves only to measure the error.

    data         a folder, a .npy or .npz file, an array, or an iterable of arrays, dicts of arrays, images or paths
    preprocess   for images or sound, as for `compile`
    postprocess  as for `compile`, and so are `labels`. They only tell the task, where the model itself does not
    eval_data    a labelled set to judge by, as for `evaluate`. By default it is `data`, if that has labels
    max_loss     the most that the task's figure may fall, such as 0.01 for one point; each task has a default
    max_error    in place of that, the most that any output may err, relative to its standard deviation
    activations  "int8" or "int16"; with weights only, "int8" rounds each layer's input as it runs, and "float" does not
    weights      "int8" or "int4"
    block_size   how many weights of a row share a scale: a multiple of 16, and 32 by default
    scales       of dense layers' int8 inputs: "static", "dynamic" (found for each row while running), or "auto",
                 which is dynamic for a transformer
    target       the processor to be fast on. For a Cortex-M or "npu", the model gets fixed sizes, integer inputs and
                 outputs, and no floating point. "tflite" does that in TFLite's own operators, for a .tflite file.
                 "rknn" gives the QDQ form that Rockchip's toolkit takes
    cut_decoder  for such a target, whether to stop at a detector's last layers, or at `outputs`. The rest is then the
                 result's `decoder`. By default only a YOLO for "rknn" is cut
    channels_last  for "tflite": the result's inputs and outputs get their channels last, but not the data
    optimize     "speed" leaves in float what int8 would slow; "memory" quantizes all that the budget allows
    shapes       as for `compile`, and so are `network`, `constants`, `outputs`, `state`, `max_cache` and `last`
    progress     whether to show a progress bar, if there is a terminal
    """
    limits = Limits.parse(max_loss, max_error)
    _check_options(activations, weights)
    _note_data(data)
    _note_data(eval_data)
    all_integer = needs_integers(target)
    compiling = CompileOptions.parse(processor_of(target), optimize)
    if target == rockchip.TARGET:
        rockchip.check(activations, bool(state))
    is_tflite = target == tflite_form.TARGET
    if channels_last and not is_tflite:
        raise Error('--channels-last (channels_last=) is for a .tflite file (target="tflite")')
    if cut_decoder and not all_integer:
        raise Error(
            "only an integer-only model is cut before its decoder: give --target rknn or npu, or write a .tflite file"
        )
    _check_scales(scales, activations, all_integer)
    read_fixed = partial(compiler.read_fixed, purpose="a .tflite file") if is_tflite else compiler.read_fixed
    read = read_fixed if all_integer else compiler.read
    options = ReadOptions(shapes=shapes or {}, constants=constants or {}, outputs=outputs or (), network=network)
    options = dataclasses.replace(options, state=state, max_cache=max_cache, last=last or ())
    if (state or all_integer) and (front_end := front_end_for(preprocess)):  # else the inputs stay as they are
        options, _ = settled_for_sound(model, options, front_end)
    if data is None or block_size is not None or activations == "float":
        if scales == "static":
            raise Error("static scales need calibration: give --data, and neither --block-size nor --activations float")
        if max_loss is not None or eval_data is not None:
            raise Error("--max-loss and --eval-data are for calibrated models: with weights only, give --max-error")
        rounding = WeightOptions.parse(_WEIGHT_BITS[weights], block_size, activations, max_error, data, all_integer)
        graph = read(model, options)
        with _progress_bar(progress) as bar:
            given = None if data is None else Samples(data, graph, preprocess)
            graph, weight_report = quantize_weights(graph, rounding, given, bar)
        return Quantized(**vars(graph), report=with_inputs(weight_report))
    # Those who ask for int4 have hardware that needs it, so only an explicit budget overrules them.
    limits = Limits(None, math.inf) if weights == "int4" and limits == (None, None) else limits
    cut = None
    if all_integer:
        cut = choose_cut(
            lambda names: read(model, dataclasses.replace(options, outputs=names)),
            options.outputs,
            cut_decoder if target == rockchip.TARGET else bool(cut_decoder),
            lambda whole: Recognizer(whole, postprocess, labels).is_yolo,
        )
    source = cut.whole if cut else read(model, options)
    graph = _float_graph(cut.network if cut else source, all_integer, compiling.is_firmware)
    graph = tflite_form.with_integer_kernels(graph, activations == "int16") if is_tflite else graph
    recognizer = Recognizer(source, postprocess, labels)
    judged = recognizer.exposed(cut.decoder(graph) if cut else graph)
    graph, decode = (graph, decoding(judged)) if cut else (judged, list)
    processing = Processing(preprocess, recognizer.postprocess, labels)
    if eval_data is not None:
        labelled: Labelled | None = Labelled(source, eval_data, processing)
    elif labelled := Labelled.within(source, data, processing):
        data = [sample.path for sample in labelled.set.samples]
        random.Random(0).shuffle(data)
    if labelled and cut:
        labelled.completed = cut.joined
    samples = Samples(data, graph, preprocess)
    with _progress_bar(progress) as bar:
        split = Split(samples, graph)
        floats = Runner(graph, decode=decode)
        answers = list(floats(split.kept))
        tasks = recognizer.tasks(judged, answers, has_coarse_outputs=all_integer and not cut)
        default_drop = labelled.default_drop if labelled else None
        budget = Budget(judged, len(source.outputs), tasks, limits, default_drop, decode, all_integer)
        feeds = bar.track(split.calibration(), samples.expected or None, description="Calibrating")
        observers = [partial(_observe, tasks, decode)]
        narrow, bits = _ACTIVATIONS[activations], _WEIGHT_BITS[weights]
        if compiling.is_firmware and needs_fixed_point(graph, narrow == Precision.INT16):
            fixed_point, checks = FixedPointSearch(graph, feeds, observers, bits), split.held_out or split.kept
            _warn_of_few(split)
            outcome = fixed_point.run(narrow, checks, list(floats(checks)), budget, labelled)
            layers, dynamic = [Layer(x.name, own.name.lower(), None) for x, own in outcome.chosen.items()], []
        else:
            smooths = scales == "dynamic" or (not all_integer and is_transformer(graph))
            is_dynamic = smooths and scales != "static" and activations == "int8"
            smoothed = smooth(graph, split.kept, is_dynamic) if smooths else graph
            equalized = equalize(smoothed, split.first, smooths, all_integer)
            ended = with_rounded_ends(equalized) if all_integer else equalized
            structure = ModelStructure(ended, all_integer, is_dynamic, split.kept[0], is_tflite)
            statistics = Statistics(structure, feeds, samples.expected or 0, observers)
            calibration = Calibration(structure, statistics, bits, cut.logits() if cut else {})
            _warn_of_few(split)
            search = Search(
                calibration, narrow, split, floats, answers, budget, labelled, bar, keeps_qdq=target == rockchip.TARGET
            )
            is_for_speed = (activations, weights, optimize) == ("int8", "int8", "speed")
            outcome = search.run(compiling.target.costs, is_for_speed, with_tables=smooths)
            chosen, alone = outcome.chosen, search.alone
            layers = [Layer(x.name, chosen[x].name.lower(), *alone.get(x, (None, None))) for x in structure.layers]
            dynamic = [
                x.name for x in structure.layers if x in structure.dynamic_layers and chosen[x] == Precision.INT8
            ]
            layers += [Layer(x.name, "int8", None) for x in outcome.loop_layers]
            dynamic += [x.name for x in outcome.loop_layers]
    result = outcome.graph if cut else recognizer.restored(outcome.graph)
    computed = in_integers(result) if target == rockchip.TARGET else result  # what its toolkit can do in integers
    report = Report(
        split.calibrated,
        len(split.held_out),
        samples.skipped,
        budget.errors(outcome.comparison),
        layers,
        _float_nodes(computed, layers),
        budget.figure(outcome.comparison),
        outcome.labelled(),
        None if all_integer else speed_of(floats, outcome, split.kept[0], compiling.target),
        Sizes(_weight_bytes(graph), _weight_bytes(result)),
        dynamic,
        outcome.tables,
    )
    if all_integer and (left := _float_nodes(computed, [])):
        warnings.warn(f"{len(left)} nodes have no integer form and stay in float, such as {left[0]!r}", stacklevel=2)
    decoder = cut.decoder(result) if cut else None
    if channels_last:
        of_inputs, of_outputs = channels_last_orders(result)
        result = with_ends_transposed(result, of_inputs, of_outputs)
        decoder = decoder and with_ends_transposed(decoder, of_outputs, {})
    return Quantized(**vars(result), report=with_inputs(report), decoder=decoder)


def _observe(tasks: Sequence[Task], decode: Decode, outputs: Outputs) -> None:
    decoded = decode(outputs)
    for task in tasks:
        task.observe(decoded)


def _warn_of_few(split: Split) -> None:
    if (count := split.calibrated + len(split.held_out)) < FEW_SAMPLES:
        warnings.warn(f"{count} samples are too few to calibrate well: give 100 or more", stacklevel=3)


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
    return target in _NPUS or CompileOptions.parse(processor_of(target)).is_firmware


def processor_of(target: str | None) -> str:
    """The compiler's target, for what runs on a processor."""
    return _NPUS.get(target or "", target or "host")


def _check_options(activations: str, weights: str) -> None:
    if activations not in [*_ACTIVATIONS, "float"]:
        raise Error(f"activations must be {' or '.join(_ACTIVATIONS)}, or float for weights only, not {activations!r}")
    if weights not in list(_WEIGHT_BITS):
        raise Error(f"weights must be {' or '.join(_WEIGHT_BITS)}, not {weights!r}")


def _check_scales(scales: str, activations: str, all_integer: bool) -> None:
    if scales not in _SCALES:
        raise Error(f"scales must be auto, static or dynamic, not {scales!r}")
    if scales == "dynamic" and (all_integer or activations != "int8"):
        raise Error("dynamic scales are for int8 activations, and for a target with floats: use --scales static")


def _float_graph(source: Graph, all_integer: bool, is_firmware: bool) -> Graph:
    refuse_unknown(source, "the model")
    for node in source.nodes:
        is_integer_layer = isinstance(node.op, ops.Convolution) and node.inputs[0].dtype.kind != "f"
        if is_integer_layer or (isinstance(node.op, ops.Quantize) and node.output not in source.results):
            raise Error(f"the model is already quantized, at node {node.name!r}: give the float model")
    graph = with_tidy_loops(pipeline.tidy(source))
    if not all_integer and (cheaper := mix_before_upsampling(graph)) is not graph:  # no pass could do it in integers
        graph = pipeline.tidy(cheaper)
    if not any(is_layer(node) for own in (graphs_within(graph) if is_firmware else [graph]) for node in own.nodes):
        if any(map(is_layer, everywhere(simplify)(graph).walk())):
            raise Error(
                "all of the model's layers are inside an If or a Loop: freeze the inputs that steer it with --constant "
                "(constants=)" + ", or leave out --data to round only the weights" * (not all_integer)
            )
        raise Error("the model has no convolution or dense layer with constant weights to quantize")
    for layer in filter(is_layer, graph.walk()):
        if not all(np.isfinite(array).all() for array in parameters(layer)):
            raise Error(f"the weights or the bias of {layer.name!r} hold NaN or infinity")
    return Graph(graph.inputs, graph.nodes, graph.outputs, graph.states, graph.conditions, graph.metadata)


def _weight_bytes(graph: Graph) -> int:
    """Equal constants are stored once."""
    constants = {x for node in graph.walk() for x in node.inputs}
    return sum({content_of(x.data): x.data.nbytes for x in constants if x.data is not None}.values())


def _float_nodes(graph: Graph, layers: list[Layer]) -> list[str]:
    """By what the compiler makes of the graph."""
    kinds = ops.Quantize | ops.Dequantize
    computing = [
        node for node in pipeline.optimize(graph).walk() if not node.op.moves_only and not isinstance(node.op, kinds)
    ]
    names = dict.fromkeys(node.name for node in computing if any(x.dtype.kind == "f" for x in node.inputs))
    return [name for name in names if name not in {layer.name for layer in layers}]
