"""From a model file to a .wb file."""

from __future__ import annotations

import dataclasses
import gc
import inspect
import os
import re
import warnings
from collections.abc import Callable, Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from weebill.backends.cpu import writer
from weebill.compiler.ranks import alternatives_in, compile_alternatives
from weebill.compiler.reading import checked_path, default_network, read, read_fixed, signatures_of
from weebill.formats import DEFAULT_NETWORK, text
from weebill.formats.custom import Decomposition
from weebill.formats.importer import ReadOptions, check_network
from weebill.formats.unknown import refuse_unknown
from weebill.ir.graph import Graph
from weebill.ir.ops.dtypes import FLOAT32
from weebill.native.model import Model, title_of
from weebill.passes import pipeline
from weebill.passes.channel_gates import gate_weights
from weebill.passes.expand_blocks import expand_block_weights
from weebill.passes.fourier_bases import recognize_fourier_bases
from weebill.passes.half_precision import use_half_precision
from weebill.passes.integer.dynamic import fuse_dynamic_dense
from weebill.passes.integer.saturation import scale_to_int16_by_programs
from weebill.passes.integer.signedness import convolve_bytes_as
from weebill.passes.keep_blocks import keep_weights_in_blocks
from weebill.passes.large_pools import separate_large_pools
from weebill.passes.narrow_weights import narrow_exact_weights
from weebill.passes.one_position import compute_sliced_position
from weebill.passes.shape_inference import pin_at_hints
from weebill.passes.siblings import merge_narrow_heads
from weebill.passes.tied_weights import tie_weights
from weebill.passes.transformers import fuse_transformer_layers
from weebill.program.lowering import lower
from weebill.program.memory import lower_for_firmware, lower_in_least_memory
from weebill.program.options import CompileOptions
from weebill.program.program import Program
from weebill.support.errors import Error, flag
from weebill.support.files import remembers_inputs
from weebill.support.sound_notes import STREAM, STREAM_NOTE
from weebill.targets import RuntimeTarget

__all__ = ["build", "compile", "default_network", "programs", "read", "read_fixed", "refuse_unknown"]

_OF_ONE_NETWORK = ("network", "inputs", "outputs", "samples", "preprocess", "postprocess", "labels", "state", "last")
_LARGE_MODEL_BYTES = 1 << 24
_NETWORK_NAME = re.compile(r"\w[\w.-]*")

Observer = Callable[[str, Graph], None]


@remembers_inputs
def compile(
    model: Any,
    *,
    network: str | None = None,
    target: str = "host",
    shapes: Mapping[str, Sequence[int | str] | Sequence[Sequence[int | str]]] | None = None,
    constants: Mapping[str, Any] | None = None,
    inputs: Sequence[str] | None = None,
    outputs: Sequence[str] | None = None,
    state: str | Mapping[str, str] | None = None,
    max_cache: int | None = None,
    last: Sequence[str] | None = None,
    max_size: int | None = None,
    optimize: str = "speed",
    precision: str = "fp32",
    samples: Iterable[Mapping[str, Any]] | None = None,
    preprocess: str | Mapping[str, Any] | None = None,
    postprocess: str | Mapping[str, Any] | None = None,
    labels: str | os.PathLike[str] | Sequence[str] | None = None,
    custom_operators: Mapping[str, Decomposition] | None = None,
    dump: str | os.PathLike[str] | None = None,
) -> Model:
    """Compiles a file (.onnx, .tflite, .param or .wbt), an onnx.ModelProto or a Graph.

    A dict of these, by name, gives one file with several networks. An entry that needs keywords of its own is a
    dict of them, with its source under "model". So does a .tflite file with several signatures.

    network           the only network to compile: a signature, or a key of the dict
    target            the processor to pack the weights for; any file runs on any processor
    shapes            by input name: an integer pins a dimension, and a string leaves it free;
                      of a list of such shapes, the rank of each feed picks one
    constants         by input name: the array to freeze it to
    inputs            inner tensors to start from, by their source names
    outputs           the tensors to compute, by their source names
    state             by input name: the output that is its next value, for the session to keep; or "auto"
    max_cache         the most positions that a state which grows may hold; 65,536 by default
    last              the outputs to compute for the last position alone, such as ["logits"]
    max_size          the largest size that the data may decide; 1,048,576 by default
    optimize          "speed", or "memory" for the least RAM and the smallest file
    precision         "fp32", or "fp16" to run the convolutions in float16
    samples           for "fp16": feeds like real ones; the layers that overflow on them stay in float32
    preprocess        "imagenet", "yolo" or a dict of options: the input becomes a uint8 frame of any size.
                      With "micro_speech", "whisper" or another preset of sound, it becomes int16 samples
    postprocess       "imagenet", "yolo", "segmentation", "ctc" or a dict of options: the outputs become answers
    labels            the classes' names, or a file of them; by default those in the model's metadata
    custom_operators  by the source operator's name: a function that builds it from others
    dump              a folder for the graph as .wbt: as it was read, even with unknown operators, and after each pass
    """
    keywords: dict[str, Any] = {
        "target": target,
        "shapes": shapes,
        "constants": constants,
        "inputs": inputs,
        "outputs": outputs,
        "state": state,
        "max_cache": max_cache,
        "last": last,
        "max_size": max_size,
        "optimize": optimize,
        "precision": precision,
        "samples": samples,
        "preprocess": preprocess,
        "postprocess": postprocess,
        "labels": labels,
        "custom_operators": custom_operators,
        "network": network,
        "dump": dump,
    }
    return Model(writer.write(_without_graphs(programs(model, **keywords))))


def _without_graphs(compiled: dict[str, Program]) -> dict[str, Program]:
    """Nodes and values refer to each other, so only a collection frees the graphs, and the source's weights."""
    if sum(program.weight_bytes() for program in compiled.values()) > _LARGE_MODEL_BYTES:
        gc.collect()
    return compiled


def programs(model: Any, **given: Any) -> dict[str, Program]:
    """What `compile` writes for these keywords, by network, with the weights yet to be packed."""
    defaults = {name: p.default for name, p in inspect.signature(compile).parameters.items() if name != "model"}
    for name in given.keys() - defaults.keys():
        raise Error(f"there is no keyword {name!r}; those of compile are {', '.join(defaults)}")
    keywords = defaults | given
    network, dump = keywords["network"], keywords["dump"]
    keywords["dump"] = None if dump is None else checked_path(dump, "dump must be a folder's path")
    if network is not None and not isinstance(network, str):
        raise Error(f"network must be a name, not {network!r}")
    if not isinstance(model, Mapping):
        return _signatures(model, keywords)
    if not model:
        raise Error("the dict of models is empty")
    if network is not None:
        check_network(network, model)
    chosen = model if network is None else [network]
    compiled: dict[str, Program] = {}
    for name in chosen:
        own = _network(name, model[name], keywords | {"network": None})
        for taken in own.keys() & compiled.keys():
            raise Error(f"a network is named {taken!r}, and so is the stream of another: rename it")
        compiled |= own
    return compiled


def _signatures(model: Any, keywords: dict[str, Any]) -> dict[str, Program]:
    signatures = signatures_of(model)
    first = keywords["network"] or next(iter(signatures), DEFAULT_NETWORK)
    if len(signatures) < 2 or any(keywords[keyword] is not None for keyword in _OF_ONE_NETWORK):
        return _for_each_rank(first, model, **keywords)
    given = ReadOptions(shapes=keywords["shapes"] or {}, constants=keywords["constants"] or {})
    every_input = {name for inputs in signatures.values() for name in inputs}
    compiled: dict[str, Program] = {}
    for name, inputs in signatures.items():
        others = every_input - set(inputs)  # a name that no signature has stays, so that the reader refuses it
        own = {
            "network": name,
            "shapes": {x: shape for x, shape in given.shapes.items() if x not in others},
            "constants": {x: array for x, array in given.constants.items() if x not in others},
            "dump": keywords["dump"] and keywords["dump"] / re.sub(r"\W", "_", name),
        }
        try:
            compiled |= _for_each_rank(name, model, **keywords | own)
        except Error as error:
            if name == first or own["shapes"] or own["constants"]:
                other = flag("--network", next(other for other in signatures if other != name))
                raise type(error)(f"network {name!r}: {error}\nTo compile only another, add {other}") from error
            # Files have signatures for training and saving, which must not cost the user the rest.
            warnings.warn(f"network {name!r} is left out: {error}", stacklevel=5)
    return compiled


def _network(name: Any, entry: Any, shared: dict[str, Any]) -> dict[str, Program]:
    if not isinstance(name, str) or not _NETWORK_NAME.fullmatch(name):
        raise Error(f"a network's name must be letters, digits and _, with . and - after the first, not {name!r}")
    own = dict(entry) if isinstance(entry, Mapping) else {"model": entry}
    allowed = [keyword for keyword in shared if keyword != "dump"]
    if "model" not in own or not own.keys() <= {"model", *allowed}:
        raise Error(f"network {name!r} needs 'model', and may have {', '.join(allowed)}; it has {list(own)}")
    try:
        return _for_each_rank(name, **shared | own | {"dump": shared["dump"] and shared["dump"] / name})
    except Error as error:
        raise type(error)(f"network {name!r}: {error}") from error


def _for_each_rank(name: str, model: Any, shapes: Any, dump: Path | None, **keywords: Any) -> dict[str, Program]:
    if not (alternatives := alternatives_in(shapes)):
        return _with_stream(name, model, shapes=shapes, dump=dump, **keywords)
    for keyword in ("state", "samples"):
        if keywords[keyword] is not None:
            raise Error(f"{keyword} needs one shape for each input, but {next(iter(alternatives))!r} has several")

    def compile_for(chosen: dict[str, Any]) -> Program:
        folder = dump and dump / "_".join(["rank", *(str(len(shape)) for shape in chosen.values())])
        return _program(model, shapes={**shapes, **chosen}, dump=folder, **keywords)

    return compile_alternatives(name, alternatives, compile_for)


def _with_stream(name: str, model: Any, dump: Path | None, **keywords: Any) -> dict[str, Program]:
    """A network that takes a clip of sound is followed by the one that takes a stream. They share their weights."""
    programs = {name: (clip := _program(model, dump=dump, **keywords))}
    clip.metadata = dict(clip.metadata)
    if clip.metadata.pop(STREAM_NOTE, None) and keywords["preprocess"] is not None:
        is_default = name == (default_network(model) or DEFAULT_NETWORK)
        own = clip.metadata[STREAM_NOTE] = STREAM if is_default else f"{name}.{STREAM}"
        keywords["network"] = f"{keywords['network'] or ''}.{STREAM}"
        programs[own] = _program(model, dump=dump and dump / STREAM, **keywords)
    return programs


def _program(
    model: Any,
    target: str,
    optimize: str,
    precision: str,
    max_size: int | None,
    samples: Any,
    dump: Path | None,
    **reading: Any,
) -> Program:
    options = ReadOptions(**{keyword: value for keyword, value in reading.items() if value is not None})
    chosen = CompileOptions.parse(target, optimize, precision, max_size)
    if samples is not None and not chosen.uses_halves:
        raise Error('samples are for --precision fp16 (precision="fp16")')
    graph = (read_fixed if chosen.is_firmware else read)(model, options)
    observe = text.dumper(dump) if dump else None
    if observe:
        observe("read", graph)
    refuse_unknown(graph, title_of(model))
    return build(graph, chosen, observe, () if samples is None else samples)


def firmware_graph(model: Any, options: ReadOptions, target: str) -> Graph:
    """The optimized graph of the network that firmware holds: for a front end of sound, the stream."""
    graph = read_fixed(model, options)
    if STREAM_NOTE in graph.metadata and options.preprocess and options.network in (None, default_network(model)):
        graph = read_fixed(model, dataclasses.replace(options, network=f"{options.network or ''}.{STREAM}"))
    refuse_unknown(graph, title_of(model))
    return pipeline.optimize(_with_weights_for(graph, CompileOptions.parse(target)))


def _runtime_passes(chosen: CompileOptions) -> list[pipeline.Pass]:
    """Those that suit only the runtime's kernels. Most take a little memory, and computed weights must be float32."""
    if chosen.is_firmware:
        return []
    if chosen.saves_memory:
        return [fuse_dynamic_dense, fuse_transformer_layers, compute_sliced_position]
    passes: list[pipeline.Pass] = [
        fuse_dynamic_dense,
        fuse_transformer_layers,
        compute_sliced_position,
        separate_large_pools,
        merge_narrow_heads,
        scale_to_int16_by_programs,
    ]
    return passes if chosen.uses_halves else [*passes, gate_weights]


def _with_weights_for(graph: Graph, chosen: CompileOptions) -> Graph:
    """Firmware has no kernels for weights that stay small, and no room for a Fourier basis.

    With fp16, the convolution's weights are 16 bits anyway.
    """
    if not isinstance(chosen.target, RuntimeTarget):
        return recognize_fourier_bases(expand_block_weights(graph))
    graph = keep_weights_in_blocks(tie_weights(graph))
    if chosen.uses_halves or not chosen.target.architecture.widens_halves:
        return graph
    costs = chosen.target.costs
    return narrow_exact_weights(graph, round(FLOAT32.itemsize * costs.weight_byte_time), costs.cache_bytes)


def build(graph: Graph, chosen: CompileOptions, observe: Observer | None = None, samples: Any = ()) -> Program:
    graph = pin_at_hints(graph) if chosen.saves_memory else graph  # strips need fixed sizes
    graph = pipeline.optimize(_with_weights_for(graph, chosen), observe)
    for step in _runtime_passes(chosen):
        graph = step(graph)
        if observe:
            observe(step.__name__, graph)
    if chosen.uses_halves:
        graph = use_half_precision(graph, samples)
        if observe:
            observe("use_half_precision", graph)
    if not isinstance(chosen.target, RuntimeTarget):
        return lower_for_firmware(graph, chosen)
    graph = convolve_bytes_as(graph, np.dtype(chosen.target.architecture.byte_input))
    return (lower_in_least_memory if chosen.saves_memory else lower)(graph, chosen)
