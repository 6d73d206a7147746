"""Checks the options of `quantize`, and takes the way that they choose."""

import math
import os
import random
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from rich.console import Console
from rich.progress import MofNCompleteColumn, Progress

from weebill.audio.front_ends import front_end_for
from weebill.compiler.reading import settled_for_sound
from weebill.formats.importer import ReadOptions
from weebill.ir.graph import Graph
from weebill.passes.channels_last import channels_last_orders, with_ends_transposed
from weebill.program.options import CompileOptions
from weebill.quantizer.budget import Limits
from weebill.quantizer.calibrated import Calibrator, Wishes
from weebill.quantizer.data import Samples
from weebill.quantizer.destination import Destination
from weebill.quantizer.labelled import Labelled, Processing, is_list_of_labels
from weebill.quantizer.plan import Precision
from weebill.quantizer.result import Quantized
from weebill.quantizer.subject import Subject
from weebill.quantizer.weight_only import WeightOptions, quantize_weights
from weebill.support.errors import Error
from weebill.support.files import note_inputs, remembers_inputs, with_inputs
from weebill.support.labels import Labels
from weebill.support.options import Options

_RESULTS = (".wb", ".tflite", ".onnx", ".wbt", ".safetensors", ".html", ".htm")
_ACTIVATIONS = {"int8": Precision.INT8, "int16": Precision.INT16}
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
    limits, destination = Limits.parse(max_loss, max_error), Destination.of(target)
    compiling = CompileOptions.parse(destination.processor, optimize)
    _check_options(activations, weights)
    destination.check(activations, bool(state), channels_last, cut_decoder)
    _check_scales(scales, activations, destination.all_integer)
    _note_data(data)
    _note_data(eval_data)
    options = ReadOptions(shapes=shapes or {}, constants=constants or {}, outputs=outputs or (), network=network)
    options = replace(options, state=state, max_cache=max_cache, last=last or ())
    if (state or destination.all_integer) and (front_end := front_end_for(preprocess)):  # else the inputs stay
        options, _ = settled_for_sound(model, options, front_end)
    bits = _WEIGHT_BITS[weights]
    if data is None or block_size is not None or activations == "float":
        _check_weights_only(scales, max_loss is not None or eval_data is not None)
        rounding = WeightOptions.parse(bits, block_size, activations, max_error, data, destination.all_integer)
        return _with_rounded_weights(destination.read(model, options), rounding, data, preprocess, progress)
    # Those who ask for int4 have hardware that needs it, so only an explicit budget overrules them.
    limits = Limits(None, math.inf) if weights == "int4" and limits == (None, None) else limits
    processing = Processing(preprocess, postprocess, labels)
    subject = Subject(model, options, processing, destination, cut_decoder, is_wide=activations == "int16")
    data, labelled = _with_labels(subject, data, eval_data)
    samples = Samples(data, subject.graph, preprocess)
    wishes = Wishes(_ACTIVATIONS[activations], bits, scales, limits, compiling)
    with _progress_bar(progress) as bar:
        result, report = Calibrator(subject, samples, labelled, wishes, bar).run()
    decoder = subject.cut.decoder(result) if subject.cut else None
    result, decoder = _with_channels_last(result, decoder) if channels_last else (result, decoder)
    return Quantized(**vars(result), report=with_inputs(report), decoder=decoder)


def _with_rounded_weights(
    source: Graph, rounding: WeightOptions, data: Any, preprocess: Options, progress: bool
) -> Quantized:
    with _progress_bar(progress) as bar:
        samples = None if data is None else Samples(data, source, preprocess)
        graph, report = quantize_weights(source, rounding, samples, bar)
    return Quantized(**vars(graph), report=with_inputs(report))


def _with_labels(subject: Subject, data: Any, eval_data: str | os.PathLike[str] | None) -> tuple[Any, Labelled | None]:
    """The data to calibrate with, which for a labelled set is its files, and the set to judge by."""
    has_set = eval_data is None or is_list_of_labels(data)
    if labelled := Labelled.within(subject.source, data, subject.processing) if has_set else None:
        data = [sample.path for sample in labelled.set.samples]
        random.Random(0).shuffle(data)
    if eval_data is not None:
        labelled = Labelled(subject.source, eval_data, subject.processing)
    if labelled and subject.cut:
        labelled.completed = subject.cut.joined
    return data, labelled


def _with_channels_last(network: Graph, decoder: Graph | None) -> tuple[Graph, Graph | None]:
    of_inputs, of_outputs = channels_last_orders(network)
    decoder = decoder and with_ends_transposed(decoder, of_outputs, {})
    return with_ends_transposed(network, of_inputs, of_outputs), decoder


def _progress_bar(is_wanted: bool) -> Progress:
    console = Console(stderr=True)
    columns = *Progress.get_default_columns(), MofNCompleteColumn()
    return Progress(*columns, console=console, transient=True, disable=not (is_wanted and console.is_terminal))


def _note_data(data: Any) -> None:
    """As inputs, even the files that calibration does not get to. A folder may also hold an earlier run's results."""
    for item in data if isinstance(data, list | tuple) else [data]:
        if isinstance(item, str | os.PathLike):
            note_inputs(item, *(path for path in Path(item).rglob("*") if path.suffix.lower() not in _RESULTS))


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


def _check_weights_only(scales: str, has_task_budget: bool) -> None:
    if scales == "static":
        raise Error("static scales need calibration: give --data, and neither --block-size nor --activations float")
    if has_task_budget:
        raise Error("--max-loss and --eval-data are for calibrated models: with weights only, give --max-error")
