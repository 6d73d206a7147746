"""weebill run"""

from pathlib import Path
from typing import Annotated, Any

import numpy as np
from typer import Argument, Option

from weebill.analysis.probe import shape_text
from weebill.cli import elsewhere, findings, options, output
from weebill.cli.arrays import NUMBERED, numbered_files, warn_of_strays
from weebill.cli.feed import load_feed
from weebill.cli.groups import takes_groups
from weebill.cli.images import ImageOptions
from weebill.support.files import Folder, current_job, note_inputs, plan_outputs, write_atomically

LARGEST_SHOWN = 5

Files = Annotated[
    list[str] | None, Argument(metavar="INPUT", help="Images, .npy or .npz files, in order or as NAME=FILE.")
]


@takes_groups
def run(
    model: options.ModelPath,
    files: Files = None,
    folder: Annotated[Path | None, Option("-o", "--output", metavar="DIR", help="Save 0.npy, 1.npy, ...")] = None,
    draw: Annotated[Path | None, Option(metavar="FILE", help="Save the photo with its boxes drawn.")] = None,
    threads: options.Threads = None,
    *,
    image: ImageOptions,
    place: elsewhere.Place,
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
    session = place.open_session(model, keywords, threads, network)
    feed = load_feed(session, files or [], keywords.get("shapes", {}), image)
    paths = [folder / f"{index}.npy" for index in range(len(session.outputs))] if folder else []
    for path in paths:
        current_job().check_output(path, is_named=False)
    results = session.run(feed.arrays)
    answers = findings.findings(session, results)
    picture = {draw: findings.draw(feed.photo, answers.get("detections"), draw)} if draw else {}
    if folder:
        saved = numbered_files(results.values())
        Folder(folder).write(saved, supersedes=NUMBERED, named=picture)
        warn_of_strays(Folder(folder), saved)
    elif draw:
        write_atomically(draw, picture[draw])
    given = [_identity(name, feed.arrays[name]) | {"from": feed.origins[name]} for name in session.inputs]
    found = [_identity(name, array) | _summary(array) for name, array in results.items()]
    for row in found:
        port = session.outputs[row["name"]]
        row |= {"scale": port.scale, "zero_point": port.zero_point}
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
            findings.show(row["name"], answers[row["name"]])
            continue
        output.line(f"output {_title(row)}", "bold")
        output.facts(*_facts(row))
    output.changed_files(but=[path for path, name in zip(paths, results, strict=False) if name not in answers])


def _identity(name: str, array: np.ndarray) -> dict[str, Any]:
    return {"name": name, "dtype": array.dtype.name, "shape": array.shape}


def _summary(array: np.ndarray) -> dict[str, Any]:
    """The statistics leave out what is not finite. Only a vector, such as a classifier's, gets its largest elements."""
    values = array.ravel().astype(np.float64)
    finite = values[np.isfinite(values)]
    summary: dict[str, Any] = {"not_finite": values.size - finite.size}
    summary |= {name: float(getattr(np, name)(finite)) if finite.size else None for name in ("min", "max", "mean")}
    if array.size and array.size == max(array.shape, default=1):
        order = np.argsort(-values, kind="stable")[:LARGEST_SHOWN].tolist()
        summary["largest"] = [{"index": index, "value": array.flat[index].item()} for index in order]
    return summary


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
