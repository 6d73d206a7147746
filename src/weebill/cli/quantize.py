"""weebill quantize"""

import dataclasses
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import Argument, Option

import weebill
from weebill.cli import options, output
from weebill.support.errors import Error
from weebill.support.files import GrowingFolder, is_same_file, new_file, note_inputs, plan_outputs
from weebill.support.formatting import size_text

if TYPE_CHECKING:
    from weebill.quantizer.destination import Destination
    from weebill.quantizer.report import Report
    from weebill.quantizer.result import Quantized
    from weebill.quantizer.weight_report import WeightReport


def quantize(
    model: Annotated[Path, Argument(metavar="MODEL", help="A float .onnx, .tflite, .param or .wbt file.")],
    path: Annotated[Path, Option("-o", "--output", metavar="FILE", help="A .wb, a .tflite, a .onnx or a .wbt file.")],
    *,
    data: Annotated[
        Path | None, Option(metavar="PATH", help="A folder of images, sound or arrays, or a .npy or .npz file.")
    ] = None,
    before: Annotated[options.Compiling, "preprocess"],
    after: Annotated[options.Compiling, "postprocess", "labels"],
    eval_data: Annotated[
        Path | None, Option(metavar="DIR|FILE", help="A labelled set to judge by, as for eval. Or --data may be one.")
    ] = None,
    max_loss: Annotated[
        float | None, Option(metavar="FRACTION", help="The most that the task's figure may fall, such as 0.01.")
    ] = None,
    max_error: Annotated[
        float | None, Option(metavar="FRACTION", help="Instead, the most that an output may err, such as 0.05.")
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
    decoder: Annotated[
        Path | None,
        Option(metavar="FILE", help="For an NPU: stop at a detector's last layers, and write the rest here."),
    ] = None,
    channels_last: options.ChannelsLast = False,
    network: options.Network = None,
    part: Annotated[options.Compiling, "shape", "constant", "outputs", "state", "max_cache", "last"],
    optimize: options.Optimize = None,
    html: options.Html = None,
    as_json: options.Json = False,
) -> None:
    """Quantize a float model so that it keeps its answers, and report the task's figure, the speed and the size.

    The task is recognized from the model, or from --postprocess. Layers that int8 would slow on --target stay in
    float, unless --optimize is memory.
    A .wb file also holds the pre- and postprocessing. The other kinds keep the source's inputs and outputs.
    With --target cortex-m4 or another microcontroller, or npu, all is in integers, the inputs and the outputs too.
    So it is in a .tflite file, whose operators are those that NPUs take.
    --target rknn writes the ONNX that Rockchip's toolkit takes, and a YOLO's decoder beside it.
    Without --data, only the weights of dense layers and embedding tables are quantized, in blocks of 32.

    \b
    Examples:
      weebill quantize yolov8n.onnx --data photos --preprocess yolo -o yolov8n.wb
      weebill quantize resnet18.onnx --data photos --preprocess imagenet --max-loss 0.01 -o int8.onnx
      weebill quantize keywords.tflite --data clips.npy --activations int16 -o keywords.wb
      weebill quantize keywords.onnx --data clips --preprocess micro_speech --target cortex-m4 -o keywords.wb
      weebill quantize yolov8n.onnx --data photos --preprocess yolo --postprocess yolo --target rknn -o npu.onnx
      weebill quantize resnet18.onnx --data photos --preprocess imagenet -o resnet18.tflite
      weebill quantize llm.onnx --weights int4 -o llm_int4.onnx
    """
    from weebill.audio.front_ends import front_end_for
    from weebill.quantizer.destination import TFLITE, Destination

    destination = Destination.of(target)
    calibrating, judging = before.keywords(), after.keywords(optimize=optimize)
    _check_output(path, judging)
    note_inputs(model)
    plan_outputs(html)
    options.plan_model_file(path, target)
    if decoder and decoder.suffix.lower() != ".wb":
        raise Error(f"--decoder must be a .wb file, not {decoder}")
    plan_outputs(decoder)
    is_tflite = path.suffix.lower() == ".tflite"
    if is_tflite and target is not None and not destination.has_integer_ends:
        raise Error(f"a .tflite file is in integers alone, and the same for any processor: leave --target {target} out")
    reading = part.keywords(target=TFLITE if is_tflite else target, network=network)
    precision: dict[str, Any] = {
        "eval_data": eval_data,
        "max_loss": max_loss,
        "max_error": max_error,
        "activations": activations,
        "weights": weights,
        "block_size": block_size,
        "scales": scales,
        "channels_last": channels_last,
        "cut_decoder": True if decoder else None,
    }
    graph = weebill.quantize(model, data, **precision, **reading, **calibrating, **judging)
    # The processing computes in floats, which an integer-only model does without.
    processing = {"optimize": optimize or "speed"} if destination.all_integer else calibrating | judging
    if destination.all_integer and front_end_for(calibrating.get("preprocess")):  # which firmware can hold
        processing |= calibrating | {"labels": after.labels}
    with _decoder_beside(path, decoder, graph, destination, judging) as decoder:
        if path.suffix.lower() == ".wb":
            weebill.compile(graph, target=destination.processor, **processing).save(path)
        else:
            graph.save(path)
    written = [path, decoder] if decoder else [path]
    if html:
        graph.report.save_html(html, path.name)
    if as_json:
        files = {"file": str(path), "file_bytes": path.stat().st_size, "decoder": decoder and str(decoder)}
        output.as_json(files | _fields(graph.report))
        return
    for line in str(graph.report).split("\n"):
        output.line(line)
    for file in written:
        output.line(f"Wrote {file}, {size_text(file.stat().st_size)}")
    output.changed_files(but=written)


@contextmanager
def _decoder_beside(
    path: Path, named: Path | None, graph: "Quantized", destination: "Destination", compiling: dict[str, Any]
) -> Iterator[Path | None]:
    """Gives the decoder's path, if there is one. That file changes only once the network's has, within the block."""
    folder, usual = GrowingFolder(path.parent), path.with_name(f"{path.stem}_decoder.wb")
    if graph.decoder and (named or destination.is_rockchip):
        contents = bytes(weebill.compile(graph.decoder, target=destination.processor, **compiling))
        with new_file(named) if named else folder.new_file(usual.name) as partial:
            partial.write_bytes(contents)
            yield named or usual
        if is_same_file(named or usual, usual):
            return
    else:
        yield None
    if destination.is_rockchip:  # an earlier network's would pass for this one's
        folder.remove_stale([usual.name])


def _check_output(path: Path, compiling: dict[str, Any]) -> None:
    """Before the work, which can take minutes."""
    from weebill.quantizer.result import checked_suffix
    from weebill.vision.postprocess_options import Postprocess

    checked_suffix(path)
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
    fields |= {name: value._asdict() for name, value in fields.items() if hasattr(value, "_asdict")}
    return fields | {"error": report.error, "outputs": outputs, "layers": [x._asdict() for x in report.layers]}
