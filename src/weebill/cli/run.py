"""weebill run"""

from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option

from weebill.analysis import findings
from weebill.cli import options, output
from weebill.execution.feeds import load_feed
from weebill.support.arrays import NUMBERED, numbered_files, warn_of_strays
from weebill.support.files import Folder, current_job, note_inputs, plan_outputs, write_atomically
from weebill.support.formatting import shape_text


def run(
    model: options.ModelPath,
    files: Annotated[
        list[str] | None, Argument(metavar="INPUT", help="Images, .npy or .npz files, in order or as NAME=FILE.")
    ] = None,
    folder: Annotated[Path | None, Option("-o", "--output", metavar="DIR", help="Save 0.npy, 1.npy, ...")] = None,
    draw: Annotated[Path | None, Option(metavar="FILE", help="Save the photo with its boxes drawn.")] = None,
    threads: options.Threads = None,
    seed: Annotated[int, Option(min=0, metavar="N", help="The seed of the model's random numbers.")] = 0,
    *,
    image: options.ImageFlags,
    where: options.ExecutorFlags,
    network: options.Network = None,
    compiling: options.Compiling,
    as_json: options.Json = False,
) -> None:
    """Run a model once, and summarize or save its outputs.

    Without --preprocess, an image is stretched to the input's size, and its pixels become (pixel - mean) * scale.

    \b
    Examples:
      weebill run model.wb x.npy -o results
      weebill run yolov8n.onnx photo.jpg --preprocess yolo --postprocess yolo --draw boxes.png
      weebill run yolov8n.onnx photo.jpg --scale 1/255
      weebill run bert.onnx input_ids=ids.npy attention_mask=mask.npy
    """
    note_inputs(model)
    plan_outputs(draw)
    keywords = compiling.keywords()
    executor = options.open_executor(where, model, keywords, threads, network)
    feed = load_feed(executor.ports, files or [], keywords.get("shapes", {}), image)
    paths = [folder / f"{index}.npy" for index in range(len(executor.ports.outputs))] if folder else []
    for path in paths:
        current_job().check_output(path, is_named=False)
    if seed:
        executor.set_seed(seed)
    results = executor.run(feed.arrays)
    answers = findings.findings(executor.ports, results)
    picture = {draw: findings.draw(feed.photo, answers.get("detections"), draw)} if draw else {}
    if folder:
        saved = numbered_files(results.values())
        Folder(folder).write(saved, supersedes=NUMBERED, named=picture)
        warn_of_strays(Folder(folder), saved)
    elif draw:
        write_atomically(draw, picture[draw])
    given, found = findings.input_rows(executor.ports, feed), findings.output_rows(executor.ports, results)
    for row, path in zip(found, paths, strict=False):
        row["file"] = str(path)
    if as_json:
        output.as_json({"inputs": given, "outputs": found, **answers})
        return
    for row in given:
        output.line(f"input {_title(row)}", "bold")
        output.facts(("from", row["from"]))
    for row in found:
        if row["name"] in answers:
            _print_findings(row["name"], answers[row["name"]])
            continue
        output.line(f"output {_title(row)}", "bold")
        output.facts(*_facts(row))
    output.changed_files(but=[path for path, name in zip(paths, results, strict=False) if name not in answers])


def _print_findings(kind: str, rows: list[findings.Finding]) -> None:
    output.line(f"{kind}: {len(rows) or 'none'}", "bold")
    corners = [">x1", ">y1", ">x2", ">y2"] if kind == "detections" else []
    cells = [
        [f"{row['score']:.3f}", row["class"], row["label"] or "", *(f"{x:.1f}" for x in row.get("box", ()))]
        for row in rows
    ]
    if cells:
        output.table([">score", ">class", "label", *corners], cells)


def _title(row: dict[str, Any]) -> str:
    return f"{row['name']}: {row['dtype']} {shape_text(row['shape'])}"


def _facts(row: dict[str, Any]) -> list[tuple[str, str]]:
    facts = []
    if row["mean"] is not None:
        facts.append(("values", "from {min:.6g} to {max:.6g}, mean {mean:.6g}".format(**row)))
    if row["not_finite"]:
        facts.append(("NaN or infinite", f"{row['not_finite']} elements"))
    if "largest" in row:
        facts.append(("largest", ", ".join("[{index}] {value:.6g}".format(**entry) for entry in row["largest"])))
    if row["scale"]:
        facts.append(("quantized", "scale {scale:g}, zero point {zero_point}".format(**row)))
    if "file" in row:
        facts.append(("saved", row["file"]))
    return facts
