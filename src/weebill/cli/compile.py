"""weebill compile"""

import re
import time
from dataclasses import replace
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option

import weebill
from weebill.cli import options, output
from weebill.support.errors import Error
from weebill.support.files import note_inputs
from weebill.support.formatting import size_text


def compile(
    sources: Annotated[
        list[str],
        Argument(metavar="MODEL", help="A .onnx, .tflite, .param or .wbt file. Several, as [NAME=]FILE, share a file."),
    ],
    path: Annotated[Path, Option("-o", "--output", metavar="FILE", help="A .wb file; or .tflite, .onnx or .wbt.")],
    target: options.Target = None,
    network: options.Network = None,
    *,
    compiling: options.Compiling,
    channels_last: options.ChannelsLast = False,
    dump: Annotated[Path | None, Option(metavar="DIR", help="Write the graph as text after each pass.")] = None,
    as_json: options.Json = False,
) -> None:
    """Compile a model to a .wb file, or convert it to TFLite, to ONNX or to text.

    The text form can be edited and compiled, and it can hold operators that weebill cannot run.

    \b
    Examples:
      weebill compile yolov8n.onnx -o yolov8n.wb --target rpi5
      weebill compile ocr.onnx -o ocr.wb --shape x=1,3,48,w
      weebill compile model.onnx -o model.tflite --channels-last
      weebill compile model.tflite -o model.wbt
    """
    from weebill.compiler.converting import SUFFIXES, check_channels_last

    shapes = (options.parse_ranks if path.suffix.lower() == ".wb" else options.parse_shapes)(compiling.shape)
    keywords = replace(compiling, shape=None).keywords(shapes=shapes, target=target, network=network, dump=dump)
    model = _models(sources, keywords)
    if path.suffix.lower() not in (".wb", *SUFFIXES):
        raise Error(f"the output must be a .wb or a .wbt file, or .onnx or .tflite, not {path}")
    check_channels_last(path, channels_last)
    note_inputs(*(model.values() if isinstance(model, dict) else [model]))
    options.plan_model_file(path, target)
    start, unknown = time.perf_counter(), []
    with output.working(f"Compiling {path.name}"):
        if path.suffix.lower() != ".wb":
            unknown = _convert(model, path, channels_last, keywords)
        else:
            _compile(model, keywords).save(path)
    seconds, file_bytes = time.perf_counter() - start, path.stat().st_size
    if as_json:
        output.as_json({"file": str(path), "file_bytes": file_bytes, "seconds": seconds, "unknown_operators": unknown})
        return
    output.line(f"Wrote {path}, {size_text(file_bytes)}, in {seconds:.1f} s")
    output.changed_files(but=[path])
    if unknown:
        rows = [list(row.values()) for row in unknown]
        output.table(["node", "operator", "reason"], rows, "Replace or delete these operators before compiling it")


def _models(sources: list[str], keywords: dict[str, Any]) -> Path | dict[str, Path]:
    """One file, or files by the names of their networks."""
    named: dict[str, Path] = {}
    for source in sources:
        name, equals, file = source.partition("=")
        if not equals or Path(source).exists():
            if len(sources) == 1:
                return Path(source)
            name, file = Path(source).stem, source
        if name in named:
            raise Error(f"two models are named {name!r}: give each its own name, as NAME=FILE")
        named[name] = Path(file)
    if len(named) > 1 and keywords.keys() - {"target", "optimize", "precision", "dump"}:
        raise Error(
            "several models share only --target, --optimize and --precision: convert one to .wbt with its options first"
        )
    return named


def _compile(model: Path | dict[str, Path], keywords: dict[str, Any]) -> weebill.Model:
    try:
        return weebill.compile(model, **keywords)
    except Error as error:
        if isinstance(model, dict) and len(model) > 1 and re.search("--(outputs|shape|constant)", str(error)):
            raise Error(f"{error}\nThat flag is for one model: convert this one to .wbt with it first") from error
        raise


def _convert(model: Any, path: Path, channels_last: bool, keywords: dict[str, Any]) -> list[dict[str, str]]:
    """Returns the operators in it that cannot run."""
    for name in keywords.keys() & {"target", "optimize", "precision", "samples", "max_size", "dump"}:
        raise Error(
            f"{options.flag_of(name)} applies to a .wb file: a {path.suffix} file holds the graph as it was read"
        )
    return weebill.convert(model, path, channels_last=channels_last, **keywords)
