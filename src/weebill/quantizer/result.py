"""What `quantize` returns."""

import os
from dataclasses import dataclass
from pathlib import Path

from weebill import compiler
from weebill.compiler.converting import SUFFIXES, convert
from weebill.ir.graph import Graph
from weebill.quantizer.report import Report
from weebill.quantizer.weight_report import WeightReport
from weebill.support.errors import Error
from weebill.support.files import job


@dataclass(eq=False, kw_only=True)
class Quantized(Graph):
    """A graph in QDQ form or with weights in blocks, and the report on it."""

    report: Report | WeightReport
    decoder: Graph | None = None  # the rest of a detector that was cut, in floats

    def save(self, path: str | os.PathLike[str]) -> None:
        """By the name's ending: compiled (.wb), as TFLite (.tflite), as ONNX (.onnx), or as text (.wbt)."""
        with job(self):
            if checked_suffix(Path(path)) == ".wb":
                compiler.compile(self).save(path)
            else:
                convert(self, path)


def checked_suffix(path: Path) -> str:
    if path.suffix.lower() not in (".wb", *SUFFIXES):
        raise Error(f"the output must be a .wb, a .onnx or a .wbt file, or .tflite, not {path}")
    return path.suffix.lower()
