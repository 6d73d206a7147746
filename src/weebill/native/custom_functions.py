"""Hands the functions of Custom nodes to the runtime."""

import ctypes
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from ..support.errors import Error
from . import binding


class CustomFunctions:
    """The `table` for wb_options, which must last as long as the session."""

    def __init__(self, functions: Mapping[str, Callable[..., Any]]) -> None:
        is_dict = isinstance(functions, Mapping)
        if not is_dict or not all(isinstance(name, str) and callable(functions[name]) for name in functions):
            raise Error("custom_operators must be a dict of functions by name")
        self._failures: list[BaseException] = []
        self._pointers = [_as_c(function, self._failures) for function in functions.values()]
        self.table = (binding.CustomOperator * len(functions))()
        for entry, name, pointer in zip(self.table, functions, self._pointers, strict=True):
            entry.name, entry.function = name.encode(errors="replace"), ctypes.cast(pointer, ctypes.c_void_p)

    def raise_failure(self, reported: Error) -> None:
        """An exception cannot pass through the runtime, so it waits here until the run has ended."""
        if self._failures:
            failure = self._failures.pop()
            if not isinstance(failure, Exception):
                raise failure
            raise Error(f"{reported}, for {type(failure).__name__}: {failure}") from failure


def _as_c(function: Callable[..., Any], failures: list[BaseException]) -> Any:
    if isinstance(function, ctypes._CFuncPtr):  # type: ignore[attr-defined]
        return function

    def call(user: Any, options: bytes, inputs: Any, input_count: int, outputs: Any, output_count: int) -> int:
        try:
            given = function(binding.text(options), *(binding.copy_of(x.contents) for x in inputs[:input_count]))
            results = given if isinstance(given, list | tuple) else [given]
            if len(results) != output_count:
                raise Error(f"it must return {output_count} arrays, not {len(results)}")
            for result, pointer in zip(results, outputs[:output_count], strict=True):
                _store(np.asarray(result), pointer.contents)
        except BaseException as failure:
            failures.append(failure)
            return 1
        return 0

    return binding.CustomFunction(call)


def _store(result: np.ndarray, info: binding.TensorInfo) -> None:
    if list(result.shape) != info.shape[: info.rank]:
        raise Error(f"it must return the shape {info.shape[: info.rank]}, not {list(result.shape)}")
    ctypes.memmove(info.data, result.astype(binding.DTYPES[info.type], casting="same_kind").tobytes(), info.bytes)
