"""weebill: a neural network compiler and a tiny C runtime for small machines."""

import importlib
from typing import TYPE_CHECKING, Any

from weebill.support.errors import Error

if TYPE_CHECKING:
    from weebill.analysis.benchmark import bench
    from weebill.analysis.comparison.driver import compare
    from weebill.analysis.evaluation.driver import evaluate
    from weebill.analysis.inspection import inspect
    from weebill.analysis.tuning.driver import tune
    from weebill.compiler import compile
    from weebill.compiler.converting import convert
    from weebill.ir.graph import Graph
    from weebill.native.gpus import devices
    from weebill.native.model import Model
    from weebill.quantizer import quantize
    from weebill.session import Session
    from weebill.stream import Stream
    from weebill.support.sounds import read_sound

__all__ = [
    "Error",
    "Graph",
    "Model",
    "Session",
    "Stream",
    "bench",
    "compare",
    "compile",
    "convert",
    "devices",
    "evaluate",
    "inspect",
    "quantize",
    "read_sound",
    "tune",
]

# Imported on first use: running a .wb file needs none of the compiler, and building the runtime needs no NumPy.
_MODULES = {
    "Graph": "ir.graph",
    "Model": "native.model",
    "Session": "session",
    "Stream": "stream",
    "compile": "compiler",
    "convert": "compiler.converting",
    "devices": "native.gpus",
    "quantize": "quantizer",
    "read_sound": "support.sounds",
    "bench": "analysis.benchmark",
    "compare": "analysis.comparison.driver",
    "evaluate": "analysis.evaluation.driver",
    "inspect": "analysis.inspection",
    "tune": "analysis.tuning.driver",
}


def __getattr__(name: str) -> Any:
    if name not in _MODULES:
        raise AttributeError(f"module 'weebill' has no attribute {name!r}")
    return getattr(importlib.import_module(f"weebill.{_MODULES[name]}"), name)


def __dir__() -> list[str]:
    return __all__
