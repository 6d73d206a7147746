"""Each format's own runtime, set to follow the file node by node. None of them is a dependency."""

import os
from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from weebill import compiler
from weebill.compiler.merged_decoder import SWITCH
from weebill.execution import peers
from weebill.execution.executor import Arrays
from weebill.execution.reference import GraphExecutor
from weebill.formats.importer import ReadOptions
from weebill.ir.graph import Graph, Value
from weebill.ir.graph.evaluate import Evaluator, first_states
from weebill.ir.ops import Random
from weebill.support.errors import Error

_RANDOM = ("RandomNormal", "RandomNormalLike", "RandomUniform", "RandomUniformLike", "Bernoulli", "Multinomial")


def _onnxruntime(source: Any, wanted: list[str], feed: Arrays, drawn: Arrays | None = None) -> Arrays:
    import onnx

    onnxruntime = peers.imported("onnxruntime")
    model = onnx.load(source) if isinstance(source, Path) else onnx.load_from_string(source.SerializeToString())
    for node in model.graph.node:
        if drawn and node.op_type in _RANDOM and (name := node.output[0]) in drawn:
            node.CopyFrom(
                onnx.helper.make_node("Constant", [], [name], value=onnx.numpy_helper.from_array(drawn[name]))
            )
    made = {name for node in model.graph.node for name in node.output}
    declared = {info.name for info in model.graph.output}
    names = [name for name in wanted if name in made | declared]
    model.graph.output.extend(onnx.ValueInfoProto(name=name) for name in names if name not in declared)
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.log_severity_level = 4
    options.add_session_config_entry("session.x64quantprecision", "1")  # or 8-bit products saturate on AVX2
    session = onnxruntime.InferenceSession(model.SerializeToString(), options, ["CPUExecutionProvider"])
    return dict(zip(names, session.run(names, dict(feed)), strict=True))


def _litert(source: Path, wanted: list[str], feed: Arrays, signature: str | None = None) -> Arrays:
    from ai_edge_litert.interpreter import OpResolverType

    net = peers.litert_net(
        source, experimental_op_resolver_type=OpResolverType.BUILTIN_REF, experimental_preserve_all_tensors=True
    )
    if signature in net.get_signature_list():
        runner = net.get_signature_runner(signature)
        runner(**{alias: feed[detail["name"]] for alias, detail in runner.get_input_details().items()})
        subgraph = runner._subgraph_index
    else:
        peers.litert_invoker(net, feed)()
        subgraph = 0
    indices = {detail["name"]: detail["index"] for detail in net.get_tensor_details(subgraph) if detail["shape"].all()}
    return {name: net.get_tensor(indices[name], subgraph) for name in wanted if name in indices}


def _ncnn(source: Path, wanted: list[str], feed: Arrays) -> Arrays:
    import ncnn

    net = peers.ncnn_net(source, use_winograd_convolution=False, lightmode=False, num_threads=1)
    blobs = {blob.name for blob in net.blobs()}
    with net.create_extractor() as extractor:
        for name, array in feed.items():
            extractor.input(name, ncnn.Mat(array).clone())
        found = {name: extractor.extract(name) for name in wanted if name in blobs}
        return {name: np.array(blob) for name, (status, blob) in found.items() if status == 0 and not blob.empty()}


class _Runtime(NamedTuple):
    name: str
    run: Callable[..., Arrays]


_RUNTIMES = {
    ".onnx": _Runtime("onnxruntime", _onnxruntime),
    ".tflite": _Runtime("LiteRT", _litert),
    ".param": _Runtime("ncnn", _ncnn),
}


def suffix_of(source: Any) -> str:
    """The ending of the source's file, which tells its format."""
    if type(source).__name__ == "ModelProto":
        return ".onnx"
    return Path(source).suffix.lower() if isinstance(source, str | os.PathLike) else ""


def has_runtime(source: Any) -> bool:
    engine = peers.OWN_RUNTIMES.get(suffix_of(source))
    return engine is not None and peers.ENGINES[engine].is_installed


def shares_random_numbers(source: Any, graph: Graph) -> bool:
    """Whether the format's runtime can be given all that the graph draws."""
    replaceable = set(graph.nodes if suffix_of(source) == ".onnx" else ())
    return all(node in replaceable for node in graph.walk() if isinstance(node.op, Random))


def _drawn(graph: Graph, feed: Mapping[str, Any]) -> Arrays:
    """The results of the source's random nodes in a first run, by name."""
    sources = {node.name for node in graph.nodes if isinstance(node.op, Random)}
    if not sources:
        return {}
    last = {node.name: node.output for node in graph.nodes if node.name in sources}
    part = replace(graph, outputs={y.name: y for y in last.values()})
    part.remove_dead_nodes()
    return Evaluator(part).run(feed)


class FormatRuntimeExecutor(GraphExecutor):
    """It runs `source`, as `options` read it, on weebill's random numbers. `model` says which tensors are wanted."""

    is_exact = False

    def __init__(self, source: Any, options: ReadOptions, model: Any, **keywords: Any) -> None:
        suffix = suffix_of(source)
        if options.inputs:
            raise Error("the model's own runtime cannot start from inner tensors: use --against numpy")
        if options.last:
            raise Error("the model's own runtime computes every position: use --against numpy")
        if suffix not in _RUNTIMES:
            raise Error(f"only {', '.join(_RUNTIMES)} files have a runtime of their own: use --against plain")
        self.name, run = _RUNTIMES[suffix]
        if not has_runtime(source):
            package = peers.ENGINES[peers.OWN_RUNTIMES[suffix]].package
            raise Error(f"{self.name} is not installed: pip install {package}, or use --against numpy")
        super().__init__(model, **keywords)
        if not shares_random_numbers(source, self.graph):
            raise Error(f"{self.name} would draw other random numbers: use --against numpy")
        if suffix == ".tflite":
            run = partial(_litert, signature=options.network or compiler.default_network(source))
        self._run = partial(run, Path(source) if isinstance(source, str | os.PathLike) else source)
        self._constants, self._withheld = options.constants, _withheld_inputs(source, options, self.graph)

    def run(self, feed: Mapping[str, Any]) -> dict[str, np.ndarray]:
        extra = {"drawn": drawn} if (drawn := _drawn(self.graph, feed)) else {}
        try:
            arrays = self._run(list(self.ports.outputs), {**self._first_values(feed), **feed}, **extra)
        except Exception as error:  # each has exceptions of its own
            raise Error(f"{self.name} cannot run the model ({error}): use --against numpy") from error
        types = {name: port.dtype for name, port in self.ports.outputs.items()}
        # ncnn hands out integers as floats. Halves stay halves, which tells of their rounding.
        return {name: y if types[name].kind == "f" else y.astype(types[name]) for name, y in arrays.items()}

    def _first_values(self, feed: Mapping[str, Any]) -> Arrays:
        """Each run is a first one. A merged decoder's switch is then off."""
        names = (state.current.name for state in self.graph.states)
        known = {**dict(zip(names, first_states(self.graph, feed), strict=True)), **self._constants}
        return {x.name: np.asarray(known.get(x.name, [0]), x.dtype) for x in self._withheld}


def _withheld_inputs(source: Any, options: ReadOptions, graph: Graph) -> list[Value]:
    """What weebill has made constants or state of is still an input to the runtime."""
    if not options.constants and not options.state:
        return []
    whole = compiler.read(source, replace(options, constants={}, state=None, max_cache=None))
    tied = {state.current.name for state in graph.states} | ({SWITCH} if options.state else set())
    return [x for x in whole.inputs if x.name in options.constants or x.name in tied]
