"""weebill quantize"""

import dataclasses
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import Argument, Option

import weebill
from weebill.cli import options, output
from weebill.support.errors import Error
from weebill.support.files import note_inputs, plan_outputs
from weebill.support.formatting import size_text

if TYPE_CHECKING:
    from weebill.quantizer.report import Report
    from weebill.quantizer.weight_report import WeightReport


def quantize(
    model: Annotated[Path, Argument(metavar="MODEL", help="A float .onnx, .tflite, .param or .wbt file.")],
    path: Annotated[Path, Option("-o", "--output", metavar="FILE", help="A .wb, a .onnx or a .wbt file.")],
    *,
    data: Annotated[
        Path | None, Option(metavar="PATH", help="A folder of images or arrays, or a .npy or .npz file.")
    ] = None,
    before: Annotated[options.Compiling, "preprocess"],
    after: Annotated[options.Compiling, "postprocess", "labels"],
    max_error: Annotated[
        float | None, Option(metavar="FRACTION", help="The most that an output may err, such as 0.05.")
    ] = None,
    activations: Annotated[str, Option(metavar="int8|int16|float", help="int16 suits audio.")] = "int8",
    weights: Annotated[str, Option(metavar="int8|int4", help="int4 suits a language model, or an NPU.")] = "int8",
    block_size: Annotated[
        int | None, Option(metavar="N", help="Quantize only the weights, with a scale for each N of a row.")
    ] = None,
    scales: Annotated[
        str, Option(metavar="auto|static|dynamic", help="Of dense layers' inputs. auto is dynamic for a transformer.")
    ] = "auto",
    target: options.Target = None,
    network: options.Network = None,
    part: Annotated[options.Compiling, "shape", "constant", "outputs", "state", "max_cache", "last"],
    optimize: options.Optimize = None,
    html: options.Html = None,
    as_json: options.Json = False,
) -> None:
    """Quantize a float model, and report its error on samples that calibration did not see.

    A .wb file also holds the preprocessing. The other kinds keep the source's inputs and outputs.
    With --target cortex-m4 or another Cortex-M, or npu, all is in integers, the inputs and the outputs too.
    Without --data, only the weights of dense layers and embedding tables are quantized, in blocks of 32.

    \b
    Examples:
      weebill quantize yolov8n.onnx --data photos --preprocess yolo -o yolov8n.wb
      weebill quantize resnet18.onnx --data photos --preprocess imagenet --max-error 0.03 -o int8.onnx
      weebill quantize keywords.tflite --data clips.npy --activations int16 -o keywords.wb
      weebill quantize keywords.onnx --data clips.npy --target cortex-m4 -o keywords.wb
      weebill quantize llm.onnx --weights int4 -o llm_int4.onnx
    """
    from weebill.quantizer.driver import needs_integers

    all_integer, is_compiled = needs_integers(target), path.suffix.lower() == ".wb"
    if all_integer and (after.postprocess or after.labels):
        raise Error(f"--postprocess and --labels compute in floats, which a model for {target} does without")
    packs_for = target if not all_integer or (is_compiled and target != "npu") else None
    compiling = after.keywords(target=packs_for, optimize=optimize)
    calibrating = before.keywords()
    _check_output(path, compiling)
    note_inputs(model)
    plan_outputs(html)
    options.plan_model_file(path)
    reading = part.keywords(target=target, network=network)
    precision: dict[str, Any] = {
        "max_error": max_error,
        "activations": activations,
        "weights": weights,
        "block_size": block_size,
        "scales": scales,
    }
    graph = weebill.quantize(model, data, **precision, **reading, **calibrating)
    if is_compiled:
        weebill.compile(graph, **compiling, **({} if all_integer else calibrating)).save(path)
    else:
        graph.save(path)
    if html:
        graph.report.save_html(html, path.name)
    if as_json:
        output.as_json({"file": str(path), "file_bytes": path.stat().st_size, **_fields(graph.report)})
        return
    for line in str(graph.report).split("\n"):
        output.line(line)
    output.line(f"Wrote {path}, {size_text(path.stat().st_size)}")
    output.changed_files(but=[path])


def _check_output(path: Path, compiling: dict[str, Any]) -> None:
    """Before the work, which can take minutes."""
    from weebill.program.options import CompileOptions
    from weebill.quantizer.result import checked_suffix
    from weebill.vision.postprocess_options import Postprocess

    if checked_suffix(path) != ".wb" and compiling:
        raise Error(f"--{min(compiling)} applies to a .wb file, which {path} is not")
    CompileOptions.parse(compiling.get("target", "host"), compiling.get("optimize", "speed"))
    if "postprocess" in compiling:
        Postprocess.parse(compiling["postprocess"])


def _fields(report: "Report | WeightReport") -> dict[str, Any]:
    outputs = [
        {
            "name": y.name,
            "error": y.error,
            "parts": [{"first": part.start, "count": len(part), "error": error} for part, error in y.parts.items()],
            "channels": y.channels.tolist(),
        }
        for y in report.outputs
    ]
    fields = {field.name: getattr(report, field.name) for field in dataclasses.fields(report)}
    return fields | {"error": report.error, "outputs": outputs, "layers": [x._asdict() for x in report.layers]}
