"""ONNX's own operator tests. They reach the operators and forms that onnxruntime lacks."""

import collections
import warnings

import numpy as np
import onnx
from onnx.backend.test.case.node import collect_testcases
from support.onnx_models import load, refusals
from support.running import run

from weebill.formats.onnx import OPERATORS
from weebill.support.errors import Error

CASES_PER_OPERATOR = 3
RANDOM = {"Bernoulli"}  # its cases hold one draw of NumPy's generator


def as_array(value):
    return onnx.numpy_helper.to_array(value) if isinstance(value, onnx.TensorProto) else np.asarray(value)


def imported(model, feed):
    """The graph, with as few inputs frozen as it needs, or None if it is refused."""
    for kept in (len(feed), 1, 0):
        try:
            graph = load(model, constants=dict(list(feed.items())[kept:]))
        except Error:
            return None
        if not refusals(graph):
            return graph
    return None


def test_each_listed_operator_gives_the_expected_values():
    with warnings.catch_warnings(action="ignore"):
        cases = collect_testcases(None)
    cases = [case for case in cases if len(case.model.graph.node) == 1 and case.model.opset_import[0].version >= 7]
    cases = [case for case in cases if case.model.graph.node[0].op_type not in RANDOM]
    tried, passed = set(), collections.Counter()
    for case in cases:
        graph, (inputs, outputs) = case.model.graph, case.data_sets[0]
        kind = graph.node[0].op_type
        if passed[kind] == CASES_PER_OPERATOR or not all(
            v.type.HasField("tensor_type") for v in [*graph.input, *graph.output]
        ):
            continue
        tried.add(kind)
        feed = {info.name: as_array(x) for info, x in zip(graph.input, inputs, strict=False)}
        if ours := imported(case.model, feed):
            results = run(ours, {x.name: feed[x.name] for x in ours.inputs}).values()
            for got, want in zip(results, map(as_array, outputs), strict=True):
                relative, absolute = {"float16": (1e-2, 1e-3), "float32": (1e-3, 1e-4), "float64": (1e-3, 1e-4)}.get(
                    want.dtype.name, (0, 0)
                )
                np.testing.assert_allclose(got, want, relative, absolute, err_msg=case.name, strict=True)
            passed[kind] += 1
    assert {kind for kind in tried if passed[kind]} == tried & {*OPERATORS}
