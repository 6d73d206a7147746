"""Saves a model uncompiled: as TFLite, as ONNX, or in the text form."""

import os
import warnings
from collections.abc import Mapping, Sequence
from dataclasses import fields, replace
from pathlib import Path
from typing import Any

from weebill.compiler.reading import checked_path, read, read_fixed, signatures_of
from weebill.formats import DEFAULT_NETWORK
from weebill.formats.importer import ReadOptions, check_network
from weebill.formats.unknown import refuse_unknown, unknown_operators
from weebill.ir.graph import Graph
from weebill.native.model import title_of
from weebill.support.errors import Error, flag
from weebill.support.files import job, note_inputs, read_file, write_atomically

SUFFIXES = (".tflite", ".onnx", ".wbt")


def convert(
    model: Any, path: str | os.PathLike[str], *, channels_last: bool = False, **reading: Any
) -> list[dict[str, str]]:
    """Writes anything that `compile` takes as a .tflite, a .onnx or a .wbt file.

    The keywords are those of `compile` that choose what to read, such as `shapes` and `outputs`. For a .tflite file,
    `channels_last` moves the channels of the inputs and outputs to their last axis, and a dict of models gives a
    signature for each. It returns the operators that weebill cannot run, which only a .wbt file can hold.
    """
    path = checked_path(path, "the output must be a path")
    if path.suffix.lower() not in SUFFIXES:
        raise Error(f"a model is converted to a {', a '.join(SUFFIXES[:-1])} or a {SUFFIXES[-1]} file, not {path}")
    allowed = [field.name for field in fields(ReadOptions) if field.compare]
    for name in reading.keys() - allowed:
        raise Error(f"there is no keyword {name!r}; those of convert are channels_last, {', '.join(allowed)}")
    options = ReadOptions(**{name: value for name, value in reading.items() if value is not None})
    models = list(model.values()) if isinstance(model, Mapping) else [model]
    with job(*models):
        note_inputs(*(given for given in models if isinstance(given, str | os.PathLike)))
        if path.suffix.lower() == ".tflite":
            write_atomically(path, _as_tflite(model, options, channels_last))
            return []
        if isinstance(model, Mapping):
            raise Error(f"a {path.suffix} file holds one model, with no name")
        check_channels_last(path, channels_last)
        graph = read(model, options)
        save_graph(graph, path)
    return [{"node": name, "operator": op.kind, "reason": op.reason} for name, op in unknown_operators(graph)]


def check_channels_last(path: Path, channels_last: bool) -> None:
    if channels_last and path.suffix.lower() != ".tflite":
        raise Error(f"--channels-last (channels_last=) is for a .tflite file, not for {path}")


def save_graph(graph: Graph, path: Path) -> None:
    from weebill.formats import onnx, text

    (onnx.save if path.suffix.lower() == ".onnx" else text.write)(graph, path)


def _as_tflite(model: Any, options: ReadOptions, channels_last: bool) -> bytes:
    from weebill.compiler.to_tflite import tflite_bytes
    from weebill.formats.tflite.file import DEFAULT_SIGNATURE, load

    if options.preprocess is not None:
        raise Error("a .tflite file cannot hold --preprocess (preprocess=): leave it out, and prepare the input first")
    if options.labels is not None:
        raise Error("a .tflite file cannot hold --labels (labels=): leave it out")
    graphs, sources = dict[str, Graph](), {}
    for name, (source, own) in _networks(model, options).items():
        key = DEFAULT_SIGNATURE if name == DEFAULT_NETWORK else name
        try:
            graph = read_fixed(source, own, "a .tflite file")
            refuse_unknown(graph, title_of(source))
        except Error as error:
            if not graphs or isinstance(model, Mapping):
                raise
            # Files have signatures for training and saving, which must not cost the user the rest.
            warnings.warn(f"network {name!r} is left out: {error}", stacklevel=3)
            continue
        graphs[key] = graph
        if signatures := signatures_of(source):
            sources[key] = load(Path(source), read_file(Path(source))).signatures[own.network or next(iter(signatures))]
    try:
        return tflite_bytes(graphs, channels_last, sources, options.seen_operators)
    except Error as error:
        ways = ["leave out --postprocess"] * (options.postprocess is not None)
        ways += [f"choose a network, as in {flag('--network', next(iter(graphs)))}"] * (len(graphs) > 1)
        raise type(error)("\nYou can ".join([str(error), *ways])) from error


def _networks(model: Any, options: ReadOptions) -> dict[str, tuple[Any, ReadOptions]]:
    """Each one's source, and how to read it."""
    if isinstance(model, Mapping):
        if not model or not all(isinstance(name, str) and name for name in model):
            raise Error("a dict of models needs at least one, and a name for each")
        if options.network is not None:
            check_network(options.network, model)
        names: Sequence[str] = list(model) if options.network is None else [options.network]
        return {name: (model[name], replace(options, network=None)) for name in names}
    signatures = signatures_of(model)
    if len(signatures) < 2 or options != ReadOptions(shapes=options.shapes, constants=options.constants):
        return {options.network or next(iter(signatures), DEFAULT_NETWORK): (model, options)}
    every_input = {name for inputs in signatures.values() for name in inputs}

    def options_of(name: str) -> ReadOptions:
        others = every_input - set(
            signatures[name]
        )  # a name that no signature has stays, so that the reader refuses it
        shapes, constants = (
            {x: given[x] for x in given if x not in others} for given in (options.shapes, options.constants)
        )
        return replace(options, shapes=shapes, constants=constants, network=name)

    return {name: (model, options_of(name)) for name in signatures}
