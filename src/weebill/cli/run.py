"""weebill run"""

from contextlib import nullcontext
from pathlib import Path
from typing import Annotated, Any

import numpy as np
from PIL.Image import Image
from typer import Argument, Exit, Option

from weebill.analysis import drawing, findings
from weebill.analysis.batch_files import SavedArrays, SavedDrawings
from weebill.cli import options, output
from weebill.cli.findings import in_one_line, place_of, print_findings
from weebill.execution import sounds
from weebill.execution.batches import Batch, batch_of, expanded, runs_of
from weebill.execution.executor import Executor, Ports
from weebill.execution.feeds import Feed, FeedReader
from weebill.support.arrays import NUMBERED, numbered_files, warn_of_strays
from weebill.support.errors import Error
from weebill.support.files import Folder, current_job, note_inputs, plan_outputs, write_atomically
from weebill.support.formatting import shape_text
from weebill.support.photos import encode_photo
from weebill.support.sound_notes import STREAM_NOTE

Report = dict[str, Any]


def run(
    model: options.ModelPath,
    files: Annotated[
        list[str] | None,
        Argument(metavar="INPUT", help="Images, videos, sound, folders, .npy or .npz files, in order or as NAME=FILE."),
    ] = None,
    folder: Annotated[Path | None, Option("-o", "--output", metavar="DIR", help="Save 0.npy, 1.npy, ...")] = None,
    draw: Annotated[
        Path | None, Option(metavar="FILE|DIR", help="Save each photo or video with its answers drawn.")
    ] = None,
    threads: options.Threads = None,
    seed: Annotated[int, Option(min=0, metavar="N", help="The seed of the model's random numbers.")] = 0,
    *,
    image: options.ImageFlags,
    where: options.ExecutorFlags,
    network: options.Network = None,
    compiling: options.Compiling,
    as_json: Annotated[
        bool, Option("--json", help="Print one JSON object, or a line of JSON for each of many.")
    ] = False,
    as_lines: Annotated[bool, Option("--jsonl", help="Work as for many inputs, in JSON lines, even for one.")] = False,
) -> None:
    """Run a model once, or on many files, a folder or a video, and summarize or save its outputs.

    Without --preprocess, an image is stretched to the input's size, and its pixels become (pixel - mean) * scale.
    Sound that is longer than the network hears at once is streamed, and each answer is printed with its time.

    \b
    Examples:
      weebill run model.wb x.npy -o results
      weebill run yolov8n.onnx photo.jpg --preprocess yolo --postprocess yolo --draw boxes.png
      weebill run detector.wb photos clip.mp4 --draw drawn --json
      weebill run yolov8n.onnx photo.jpg --scale 1/255
      weebill run keywords.tflite clip.wav --preprocess micro_speech --labels words.txt
      weebill run bert.onnx input_ids=ids.npy attention_mask=mask.npy
    """
    note_inputs(model)
    keywords = compiling.keywords()
    executor = options.open_executor(where, model, keywords, threads, network)
    if draw:
        drawing.check_drawable(executor.ports)
    reader = FeedReader(executor.ports, options.shapes_to_feed(executor, keywords), image)
    arguments = expanded(reader, files or [])
    draws_in_folder = draw is not None and (draw.is_dir() or not draw.suffix)
    outputs = list(filter(None, [folder, draw]))
    batch = batch_of(reader, arguments, outputs, always=as_lines or draws_in_folder)
    clips = batch_of(reader, arguments, outputs, always=True) if reader.sound and not batch else batch
    if clips and sounds.needs_stream(executor.ports, clips.files):
        if STREAM_NOTE in executor.ports.metadata:
            executor = options.open_executor(where, model, keywords, threads, executor.ports.metadata[STREAM_NOTE])
        batch = batch_of(FeedReader(executor.ports, {}, image), arguments, outputs, always=True)
    if batch:
        _BatchRun(executor, batch, folder, draw, as_json or as_lines).run(seed)
        return
    plan_outputs(draw)
    given = clips if clips and sounds.takes_stream(executor.ports) else reader.read(arguments)
    _run_once(executor, given, seed, folder, draw, as_json)


def _only_answer(executor: Executor, given: Feed | Batch, seed: int) -> tuple[Feed, dict[str, np.ndarray]]:
    """Of a feed, or of one short clip for a network that takes a stream."""
    if isinstance(given, Feed):
        executor.set_seed(seed)
        return given, executor.run(given.arrays)
    with executor.connected():
        *_, outcome = runs_of(executor, given, given.files[0], seed)
    if isinstance(outcome, Error):
        raise outcome
    return outcome[0].feed, outcome[1]


def _run_once(
    executor: Executor, given: Feed | Batch, seed: int, folder: Path | None, draw: Path | None, as_json: bool
) -> None:
    paths = [folder / f"{index}.npy" for index in range(len(executor.ports.outputs))] if folder else []
    for path in paths:
        current_job().check_output(path, is_named=False)
    feed, results = _only_answer(executor, given, seed)
    picture = {draw: encode_photo(_drawing(executor.ports, feed, results), draw)} if draw else {}
    if folder:
        saved = numbered_files(results.values())
        Folder(folder).write(saved, supersedes=NUMBERED, named=picture)
        warn_of_strays(Folder(folder), saved)
    elif draw:
        write_atomically(draw, picture[draw])
    report, answers = _report(executor.ports, feed, results, paths), findings.findings(executor.ports, results)
    if as_json:
        output.as_json(report | answers)
        return
    for row in report["inputs"]:
        output.line(f"input {_title(row)}", "bold")
        output.facts(("from", row["from"]))
    _print_outputs(report, answers)
    if executor.ports.sound and not answers:
        output.line(f"heard: {in_one_line(report['outputs'], answers)}", "bold")
    output.changed_files(but=[path for path, name in zip(paths, results, strict=False) if name not in answers])


class _BatchRun:
    """A file that cannot be read or run is named and passed over. One that cannot be written ends it all."""

    def __init__(self, executor: Executor, batch: Batch, folder: Path | None, draw: Path | None, as_json: bool) -> None:
        self._executor, self._batch, self._as_json = executor, batch, as_json
        self._arrays = SavedArrays(batch, folder) if folder else None
        self._drawings = SavedDrawings(batch, draw) if draw else None
        self._places = " and ".join(map(str, dict.fromkeys(filter(None, [folder, draw]))))
        self._written = self._removed = 0

    def run(self, seed: int) -> None:
        count, failed = len(self._batch.files), 0
        with self._executor.connected(), output.progress_bar() as self._show:
            for index in range(count):
                if error := self._run_file(index, seed):
                    output.complain("error", str(error))
                    failed += 1
                self._count_changes()
        if self._written and not self._as_json:
            stale = f", and removed {self._removed} of an earlier run" if self._removed else ""
            output.heading(f"Wrote {self._written} file{'s' * (self._written > 1)} to {self._places}{stale}")
        if failed:
            raise Error(f"{failed} of {count} files failed") if count > 1 else Exit(1)

    def _run_file(self, index: int, seed: int) -> Error | None:
        file, count, ports = self._batch.files[index], len(self._batch.files), self._executor.ports
        with self._drawings.of(file) if self._drawings else nullcontext() as add_drawing:
            for outcome in runs_of(self._executor, self._batch, file, seed):
                if isinstance(outcome, Error):
                    return outcome
                sample, results = outcome
                paths = self._arrays.save(file, sample.number, results.values()) if self._arrays else []
                if add_drawing:
                    add_drawing(sample, _drawing(ports, sample.feed, results))
                report, answers = _report(ports, sample.feed, results, paths), findings.findings(ports, results)
                title = ", ".join([str(file), *(f"{key} {value}" for key, value in sample.position.items())])
                if self._as_json:
                    output.as_json({"file": str(file), **sample.position, **answers, **report}, on_one_line=True)
                elif ports.sound:
                    if sample.number == 0:
                        output.heading(str(file))
                    place = f"{sample.position['time']:9.3f} s" if sample.position else f"{file}:"
                    output.line(f"{place}  {in_one_line(report['outputs'], answers)}")
                else:
                    output.heading(title)
                    _print_outputs(report, answers)
                self._count_changes()
                self._show(f"{index + 1} of {count}: {title}", (index + sample.share) / count)
        if self._arrays:
            self._arrays.finish(file)
        return None

    def _count_changes(self) -> None:
        """Their names are forgotten, so that a line of JSON lists only its own, and a long video needs no memory."""
        job = current_job()
        self._written += len(job.written)
        self._removed += len(job.removed)
        job.written.clear()
        job.removed.clear()


def _drawing(ports: Ports, feed: Feed, results: dict[str, np.ndarray]) -> Image:
    if feed.photo is None:
        raise Error("--draw needs a photo, and the model was given an array")
    return drawing.draw(feed.photo, ports, results)


def _report(ports: Ports, feed: Feed, results: dict[str, np.ndarray], paths: list[Path]) -> Report:
    found = findings.output_rows(ports, results)
    for row, path in zip(found, paths, strict=False):
        row["file"] = str(path)
    return {"inputs": findings.input_rows(ports, feed), "outputs": found}


def _print_outputs(report: Report, answers: dict[str, Any]) -> None:
    for row in report["outputs"]:
        if row["name"] in answers:
            print_findings(row["name"], answers)
            continue
        output.line(f"output {_title(row)}", "bold")
        output.facts(*_facts(row))


def _title(row: dict[str, Any]) -> str:
    return f"{row['name']}: {row['dtype']} {shape_text(row['shape'])}"


def _facts(row: dict[str, Any]) -> list[tuple[str, str]]:
    facts = []
    if row["mean"] is not None:
        facts.append(("values", "from {min:.6g} to {max:.6g}, mean {mean:.6g}".format(**row)))
    if row["not_finite"]:
        facts.append(("NaN or infinite", f"{row['not_finite']} elements"))
    if "largest" in row:
        facts.append(("largest", ", ".join(f"{place_of(entry)} {entry['value']:.6g}" for entry in row["largest"])))
    if row["scale"]:
        facts.append(("quantized", "scale {scale:g}, zero point {zero_point}".format(**row)))
    if "file" in row:
        facts.append(("saved", row["file"]))
    return facts
