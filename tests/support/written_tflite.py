"""Writes .tflite files, looks into them, and runs them in TFLite's own runtimes."""

import warnings
from itertools import chain
from pathlib import Path

import numpy as np
import pytest
from ai_edge_litert.interpreter import Interpreter, OpResolverType

from weebill.compiler.to_tflite import tflite_bytes
from weebill.formats import tflite
from weebill.formats.importer import ReadOptions
from weebill.formats.tflite.file import load
from weebill.ir.graph.evaluate import Evaluator


def written(graph, **keywords):
    """(The file, whether the writer has warned that it rounds in another way)."""
    with warnings.catch_warnings(record=True, action="always") as caught:
        content = tflite_bytes({"serving_default": graph}, **keywords)
    return content, any("a step or so" in str(warning.message) for warning in caught)


def operators(content):
    return load(Path("m.tflite"), content).subgraphs[0].operators


def kinds(content):
    return [operator.kind for operator in operators(content)]


def by_meaning(graph, feeds):
    evaluator = Evaluator(graph)
    return [list(evaluator.run(feed).values()) for feed in feeds]


def read_back(content, feeds):
    return by_meaning(tflite.read(Path("m.tflite"), ReadOptions(), content), feeds)


def in_litert(content, feeds, resolver=OpResolverType.BUILTIN_REF):
    net = Interpreter(model_content=content, experimental_op_resolver_type=resolver)
    net.allocate_tensors()
    runs = []
    for feed in feeds:
        for detail in net.get_input_details():
            net.set_tensor(detail["index"], feed[detail["name"]])
        net.invoke()
        runs.append([net.get_tensor(detail["index"]) for detail in net.get_output_details()])
    return runs


def in_xnnpack(content, feeds):
    return in_litert(content, feeds, OpResolverType.AUTO)


def in_micro(content, feeds):
    runtime = pytest.importorskip("tflite_micro.python.tflite_micro.runtime")
    net, main = runtime.Interpreter.from_bytes(content, arena_size=4 << 20), load(Path("m"), content).subgraphs[0]
    runs = []
    for feed in feeds:
        for index, x in enumerate(main.inputs):
            net.set_input(feed[x.name], index)
        net.invoke()
        runs.append([net.get_output(index) for index in range(len(main.outputs))])
    return runs


def is_whole_in_xnnpack(content):
    net = Interpreter(model_content=content)
    net.allocate_tensors()
    delegated = [op for op in net._get_ops_details() if op["op_name"] == "DELEGATE"]
    ends = {detail["index"] for detail in (*net.get_input_details(), *net.get_output_details())}
    return len(delegated) == 1 and ends <= {*delegated[0]["inputs"], *delegated[0]["outputs"]}


def assert_agree(runs, expected, steps=0, share=1e-4):
    """Integers within `steps`, and floats within a `share` of their largest."""
    for got, wanted in zip(chain(*runs), chain(*expected), strict=True):
        assert (got.dtype, got.shape) == (wanted.dtype, wanted.shape)
        allowed = share * np.abs(wanted).max(initial=1) if wanted.dtype.kind == "f" else steps
        np.testing.assert_allclose(got.astype(float), wanted.astype(float), 0, allowed, equal_nan=False)
