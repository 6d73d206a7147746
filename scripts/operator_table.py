"""Writes docs/operators.md from the readers' own tables. Run it after adding an operator."""

from pathlib import Path

from weebill.formats import ncnn, onnx, tflite
from weebill.formats.onnx.registry import CONVERTERS

PAGE = Path(__file__).resolve().parents[1] / "docs" / "operators.md"
INTRODUCTION = """# Operators

The operators that each reader knows, by the format's own names. [models.md](models.md) gives the forms of them that are
refused, and how to add one. `python scripts/operator_table.py` writes this page.
"""


def page() -> str:
    onnx_families = {
        name: _family(CONVERTERS[name]) if name in CONVERTERS else "by ONNX's definition" for name in onnx.OPERATORS
    }
    return "\n".join(
        [
            INTRODUCTION,
            _section("ONNX", onnx_families),
            _section("TFLite", {name: _family(converter) for name, converter in tflite.OPERATORS.items()}),
            _section("ncnn", {name: _family(layer.convert) for name, layer in ncnn.OPERATORS.items()}),
        ]
    )


def _family(converter: object) -> str:
    """The module that holds a converter."""
    return getattr(converter, "func", converter).__module__.rpartition(".")[2]


def _section(title: str, families: dict[str, str]) -> str:
    rows = [
        f"| {family} | {', '.join(sorted(name for name in families if families[name] == family))} |"
        for family in sorted(set(families.values()))
    ]
    return "\n".join(
        [f"## {title}", "", f"{len(families)} operators.", "", "| family | operators |", "|---|---|", *rows, ""]
    )


if __name__ == "__main__":
    PAGE.write_text(page(), encoding="utf-8")
