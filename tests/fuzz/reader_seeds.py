"""Models for the readers' fuzzers to start from: those of the readers' own tests, so a new operator brings its seed."""

import contextlib
import functools
import inspect
import itertools
import runpy
import warnings
from pathlib import Path
from unittest import mock

import onnx
import pytest
from support import ncnn_models, onnx_models, tflite_models

TESTS = Path(__file__).parents[1] / "formats"
CASES_PER_TEST = 200


def _choices(mark):
    names = [mark.args[0]] if isinstance(mark.args[0], str) else mark.args[0]
    for case in mark.args[1]:
        values = case.values if hasattr(case, "marks") else [case] if len(names) == 1 else case
        yield dict(zip(names, values, strict=True))


def _harvest(kind, module, checker, take, **fixtures):
    """Runs a format's tests with `take` in the place of the function that checks a model, and gives its results."""
    taken = []
    with mock.patch.object(module, checker, lambda *arguments, **_: taken.append(take(*arguments))):
        modules = [runpy.run_path(str(path)) for path in sorted((TESTS / kind).glob("test_*.py"))]
        for test in (value for names in modules for name, value in names.items() if name.startswith("test_")):
            if not {checker, "check"} & {*test.__code__.co_names, *test.__code__.co_varnames}:
                continue
            given = {name: fixtures[name] for name in inspect.signature(test).parameters if name in fixtures}
            marks = [mark for mark in getattr(test, "pytestmark", ()) if mark.name == "parametrize"]
            for parts in itertools.islice(itertools.product(*map(_choices, marks)), CASES_PER_TEST):
                with contextlib.suppress(Exception, pytest.fail.Exception):  # it may go on to use the check's result
                    test(**given, **{name: value for part in parts for name, value in part.items()})
    return list(dict.fromkeys(taken))


def onnx_files(folder):
    return _harvest("onnx", onnx_models, "assert_matches", lambda model, *_: model.SerializeToString())


def onnx_standard_files():
    """ONNX's own tests, which take seconds to collect. All inputs but the first are frozen."""
    from onnx.backend.test.case.node import collect_testcases

    with warnings.catch_warnings(action="ignore"):
        cases = collect_testcases(None)
    for case in cases:
        for info, array in list(zip(case.model.graph.input, case.data_sets[0][0], strict=False))[1:]:
            if hasattr(array, "dtype"):
                case.model.graph.initializer.append(onnx.numpy_helper.from_array(array, info.name))
    return [case.model.SerializeToString() for case in cases if case.model.ByteSize() < 20000]


def tflite_files(folder):
    return _harvest("tflite", tflite_models, "check", lambda model, *_: tflite_models.pack(model), tmp_path=folder)


def ncnn_files(folder):
    """Each is the text, the weights, and the inputs' names and shapes."""

    def take(path, feed, shapes=None):
        sizes = shapes or {name: x.shape for name, x in feed.items()}
        return path.read_text(), path.with_suffix(".bin").read_bytes(), tuple((k, tuple(v)) for k, v in sizes.items())

    check = functools.partial(ncnn_models.check_layer, folder)
    return _harvest("ncnn", ncnn_models, "compare", take, tmp_path=folder, check=check)
