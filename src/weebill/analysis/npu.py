"""Simulates a model or a stream on a described NPU, and saves all that a hardware engineer can check against."""

import dataclasses
from collections.abc import Callable, Collection, Mapping, Sequence
from pathlib import Path
from typing import Any

from weebill.analysis import npu_page
from weebill.backends.npu import hardware, stream, sweep, trace
from weebill.backends.npu.compiler import dumps
from weebill.backends.npu.compiler.driver import Compilation, compile_graph
from weebill.backends.npu.report import summarize
from weebill.execution.executor import Arrays, Ports
from weebill.execution.npu import NpuExecutor, open_simulator
from weebill.execution.reference import graph_ports
from weebill.formats import text
from weebill.ir.ops.builder import Builder
from weebill.ir.ops.dtypes import SUPPORTED
from weebill.support.arrays import NUMBERED, npy_bytes, numbered_files, warn_of_strays
from weebill.support.errors import Error
from weebill.support.files import Contents, Folder, current_job

BINARY_NAME = f"stream{stream.BINARY}"
_READ_BACK = (BINARY_NAME, f"stream{stream.TEXT}", "hardware.toml", "trace.csv")
_ALWAYS_SAVED = (*_READ_BACK, "report.html", "timeline.json")


@dataclasses.dataclass
class NpuJob:
    """A stream with its inputs. Only one that was just compiled has the last two."""

    stream: stream.Stream
    feed: Arrays
    compilation: Compilation | None = None
    points: Sequence[sweep.Point] = ()


def compile_job(
    executor: NpuExecutor,
    feed: Arrays,
    off: Collection[str],
    swept: Mapping[str, Sequence[float]] | None,
    progress: Callable[[str], None],
) -> NpuJob:
    """`swept` has the values to try, by the hardware's key. If it is empty, the sweep is around the description."""
    changes = []
    if swept is not None:
        hardware.check_keys(swept)
        changes = sweep.grid(swept) if swept else sweep.around(executor.hardware)
    graph = executor.prepared(feed)
    compilation = compile_graph(graph, executor.hardware, off, progress)
    return NpuJob(compilation.stream, feed, compilation, sweep.sweep(graph, executor.hardware, changes, off, progress))


def read_stream(path: Path, description: str | None, settings: Mapping[str, Any]) -> tuple[stream.Stream, Ports]:
    """With another hardware description, if one is given."""
    loaded, builder = stream.read(path), Builder()
    described = hardware.load(description) if description else loaded.hardware
    for port in loaded.manifest.inputs:
        if port.dtype not in map(str, SUPPORTED):
            raise Error(f"{path} is damaged: an input has type {port.dtype!r}")
        builder.input(port.name, port.dtype, port.shape)
    return dataclasses.replace(loaded, hardware=described.changed(settings)), graph_ports(builder.graph)


class NpuRun:
    """One simulation. It keeps the results of `layers`, and ends after the instruction `stop_after`."""

    def __init__(self, job: NpuJob, layers: list[str], stop_after: int | None, progress: Callable[[str], None]) -> None:
        progress("Checking the stream")
        self.job, self.simulator = job, open_simulator(job.stream)
        self.result = self.simulator.run(job.feed, _layers(job.stream, layers), stop_after, progress)
        self.report = summarize(job.stream, self.simulator.timeline, len(self.simulator.instructions))
        self.trace = trace.of_run(self.simulator.timeline, self.result.checksums)

    def save(self, folder: Folder, title: str, dump: bool) -> None:
        """`dump` adds the compiler's levels: the graph, the tiles and the schedule."""
        job, timeline, result = self.job, self.simulator.timeline, self.result
        compilation = job.compilation if dump else None
        texts = {
            f"stream{stream.TEXT}": job.stream.to_text(BINARY_NAME),
            "hardware.toml": hardware.to_toml(job.stream.hardware),
            "trace.csv": trace.to_csv(self.trace),
        }
        if compilation:
            texts["tiles.txt"] = list(dumps.tiles(compilation))
            texts["schedule.txt"] = list(dumps.schedule(compilation, timeline))
        files: dict[str, Contents] = {name: "\n".join([*lines, ""]).encode() for name, lines in texts.items()}
        files[BINARY_NAME] = job.stream.to_bytes()
        files["report.html"] = bytes(npu_page.report_page(title, self.report, timeline, job.points))
        files["timeline.json"] = npu_page.timeline_json(title, self.report, timeline)
        if compilation:
            files |= text.contents(compilation.graph, "graph.wbt")
        arrays = {f"layer{index}": array for index, array in result.layers.items()}
        if not result.outputs:
            arrays.update(result.memory.spaces.items())
        files = {name: data for name, data in files.items() if not _stays(folder, name)}
        files |= numbered_files(result.outputs.values())
        files |= {f"{name}.npy": npy_bytes(array) for name, array in arrays.items()}
        folder.write(files, supersedes=NUMBERED if result.outputs else None)
        warn_of_strays(folder, files)


def _layers(loaded: stream.Stream, wanted: list[str]) -> list[int]:
    """A name stands for the last layer that works for it."""
    labels, found = loaded.manifest.layers, []
    numbers = {name: index for index, label in enumerate(labels) for name in label.sources}
    numbers |= {str(index): index for index in range(len(labels))}
    for name in wanted:
        if name != "all" and name not in numbers:
            raise Error(f"no layer is called {name!r}: give a number from 0 to {len(labels) - 1}, a name, or all")
        found += [index for index, label in enumerate(labels) if label.strips] if name == "all" else [numbers[name]]
    return found


def open_folder(path: Path) -> Folder:
    is_a_result = Folder(path).holds_unrecorded(_ALWAYS_SAVED)
    folder = Folder(path, lambda _: is_a_result)
    folder.check(name for name in _ALWAYS_SAVED if not _stays(folder, name))
    return folder


def _stays(folder: Folder, name: str) -> bool:
    """A stream, a description or a trace that this run was given, and that the user may have edited."""
    return name in _READ_BACK and current_job().input_at(folder.path / name) is not None
