"""Saves a graph uncompiled: as ONNX, or in the text form."""

from pathlib import Path
from typing import Any

from weebill.compiler.reading import read
from weebill.formats import onnx, text
from weebill.formats.importer import ReadOptions
from weebill.formats.unknown import unknown_operators
from weebill.ir.graph import Graph


def save_graph(graph: Graph, path: Path) -> None:
    (onnx.save if path.suffix.lower() == ".onnx" else text.write)(graph, path)


def convert(model: Path, path: Path, **reading: Any) -> list[dict[str, str]]:
    """Returns the operators in it that cannot run."""
    graph = read(model, ReadOptions(**reading))
    save_graph(graph, path)
    return [{"node": name, "operator": op.kind, "reason": op.reason} for name, op in unknown_operators(graph)]
