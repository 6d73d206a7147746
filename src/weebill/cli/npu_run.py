"""The work of `weebill npu`, which `weebill --help` does not wait for."""

import dataclasses
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Any

from weebill.analysis.arrays import npy_bytes
from weebill.analysis.probe import Probe
from weebill.analysis.samples import sample_feed
from weebill.backends.npu import hardware, page, stream, sweep, trace
from weebill.backends.npu.assembly import instruction_text
from weebill.backends.npu.compiler import dumps
from weebill.backends.npu.compiler.driver import Compilation, compile_graph
from weebill.backends.npu.machine.simulator import Simulation, Simulator
from weebill.backends.npu.report import NpuReport, summarize
from weebill.backends.npu.source import Feed, read_fixed
from weebill.cli import options, output
from weebill.cli.arrays import NUMBERED, numbered_files, warn_of_strays
from weebill.cli.feed import load_feed
from weebill.cli.images import ImageOptions
from weebill.formats import text
from weebill.formats.importer import ReadOptions
from weebill.ir.graph import Graph, Value
from weebill.ir.ops.builder import Builder
from weebill.ir.ops.dtypes import SUPPORTED
from weebill.support.errors import Error
from weebill.support.files import Contents, Folder, current_job, note_inputs

if TYPE_CHECKING:
    from weebill.cli.npu import Request

BINARY_NAME = f"stream{stream.BINARY}"
_READ_BACK = (BINARY_NAME, f"stream{stream.TEXT}", "hardware.toml", "trace.csv")
_ALWAYS_SAVED = (*_READ_BACK, "report.html", "timeline.json")
MAX_FALLBACKS_SHOWN = 20


def run(model: Path, request: "Request", image: ImageOptions, as_json: bool) -> None:
    if not request.folder and (request.dump or request.dump_layer or request.stop_after is not None):
        raise Error("--dump, --dump-layer and --stop-after save files, so they need -o DIR")
    if request.trace and request.stop_after is not None:
        raise Error("--trace compares a whole run, so it cannot go with --stop-after")
    image.check_used(request.files, "give one with --input")
    note_inputs(model, request.hardware)
    recorded = trace.read(request.trace) if request.trace else None
    with output.progress() as progress:
        compilation, points = None, list[sweep.Point]()
        if model.suffix.lower() in (stream.BINARY, stream.TEXT):
            loaded, feed = _open_stream(model, request, image)
            folder = request.folder and _open_folder(request.folder)
        else:
            folder = request.folder and _open_folder(request.folder)
            compilation, feed, points = _compile(model, request, image, progress)
            loaded = compilation.stream
        progress("Checking the stream")
        simulator = Simulator(loaded)
        result = simulator.run(feed, _layers(loaded, request.dump_layer or []), request.stop_after, progress)
        report = summarize(loaded, simulator.timeline, len(simulator.instructions))
        simulated = trace.of_run(simulator.timeline, result.checksums)
        if folder:
            progress(f"Writing {folder.path}")
            texts = {
                f"stream{stream.TEXT}": loaded.to_text(BINARY_NAME),
                "hardware.toml": hardware.to_toml(loaded.hardware),
                "trace.csv": trace.to_csv(simulated),
            }
            if compilation and request.dump:
                texts["tiles.txt"] = list(dumps.tiles(compilation))
                texts["schedule.txt"] = list(dumps.schedule(compilation, simulator.timeline))
            files: dict[str, Contents] = {name: _joined(lines) for name, lines in texts.items()}
            files[BINARY_NAME] = loaded.to_bytes()
            files["report.html"] = bytes(page.report_page(model.name, report, simulator.timeline, points))
            files["timeline.json"] = page.timeline_json(model.name, report, simulator.timeline)
            if compilation and request.dump:
                files |= text.contents(compilation.graph, "graph.wbt")
            _save(folder, result, files)
    departure = None if recorded is None else trace.first_departure(simulated, recorded)
    if as_json:
        extras = ({"sweep": points} if points else {}) | ({"departure": departure} if request.trace else {})
        output.as_json(vars(report) | extras)
    elif not departure:
        _print(report, points, request)
    if departure:
        at = departure.instruction
        shown = f"\n  {instruction_text(simulator.instructions[at])}" if at in simulated else ""
        raise Error(f"{request.trace} departs at instruction {at}, cycle {departure.cycle}: {departure.what}{shown}")


def _settings(request: "Request") -> tuple[dict[str, Any], dict[str, list[Any]]]:
    """The keys with one value, and those with several."""
    values: dict[str, list[Any]] = {}
    for given in request.settings or []:
        key, _, listed = given.partition("=")
        try:
            numbers = [float(word) for word in listed.split(",")]
        except ValueError:
            raise Error(f"--set takes a key and a number, as in sram.kib=256, not {given!r}") from None
        values[key.strip()] = [int(number) if number.is_integer() else number for number in numbers]
    several = {key: numbers for key, numbers in values.items() if len(numbers) > 1}
    if several and not request.sweep:
        raise Error(f"--set {next(iter(several))} has several values, which needs --sweep")
    return {key: numbers[0] for key, numbers in values.items() if key not in several}, several


def _compile(
    model: Path, request: "Request", image: ImageOptions, progress: Callable[[str], None]
) -> tuple[Compilation, Feed, list[sweep.Point]]:
    single, several = _settings(request)
    described = hardware.load(request.hardware or "edge").changed(single)
    hardware.check_keys(several)
    changes = sweep.grid(several) if several else sweep.around(described) if request.sweep else []
    off = [name.strip().lower() for given in request.off or [] for name in given.split(",")]
    keywords = options.compile_keywords(request.shape, request.constant, request.inputs, request.outputs, None)
    progress(f"Reading {model.name}")
    graph, feed = read_fixed(
        model, ReadOptions(**keywords, network=request.network), lambda inputs: _feed(inputs, request, image)
    )
    return compile_graph(graph, described, off, progress), feed, sweep.sweep(graph, described, changes, off, progress)


def _open_stream(path: Path, request: "Request", image: ImageOptions) -> tuple[stream.Stream, Feed]:
    for name in ("off", "sweep", "dump", "network", "shape", "constant", "inputs", "outputs"):
        if getattr(request, name):
            raise Error(f"{path} is compiled already, so --{name} cannot apply to it")
    loaded, builder = stream.read(path), Builder()
    described = hardware.load(request.hardware) if request.hardware else loaded.hardware
    for port in loaded.manifest.inputs:
        if port.dtype not in map(str, SUPPORTED):
            raise Error(f"{path} is damaged: an input has type {port.dtype!r}")
        builder.input(port.name, port.dtype, port.shape)
    changed = dataclasses.replace(loaded, hardware=described.changed(_settings(request)[0]))
    return changed, _feed(builder.graph.inputs, request, image)


def _feed(inputs: list[Value], request: "Request", image: ImageOptions) -> Feed:
    """A session that gives its inputs back reads and checks them as `weebill run` does."""
    if not inputs and not request.files:
        return {}
    echo = Probe(Graph(inputs, [], {x.name: x for x in inputs}), 1)
    return echo.run(load_feed(echo, request.files, {}, image).arrays if request.files else sample_feed(echo, {}))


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


def _joined(lines: list[str]) -> bytes:
    return "".join(f"{line}\n" for line in lines).encode()


def _open_folder(path: Path) -> Folder:
    is_a_result = Folder(path).holds_unrecorded(_ALWAYS_SAVED)
    folder = Folder(path, lambda _: is_a_result)
    folder.check(name for name in _ALWAYS_SAVED if not _stays(folder, name))
    return folder


def _stays(folder: Folder, name: str) -> bool:
    """A stream, a description or a trace that this run was given, and that the user may have edited."""
    return name in _READ_BACK and current_job().input_at(folder.path / name) is not None


def _save(folder: Folder, result: Simulation, files: dict[str, Contents]) -> None:
    arrays = {f"layer{index}": array for index, array in result.layers.items()}
    if not result.outputs:
        arrays.update(result.memory.spaces.items())
    files = {name: data for name, data in files.items() if not _stays(folder, name)}
    files |= numbered_files(result.outputs.values())
    files |= {f"{name}.npy": npy_bytes(array) for name, array in arrays.items()}
    folder.write(files, supersedes=NUMBERED if result.outputs else None)
    warn_of_strays(folder, files)


def _print(report: NpuReport, points: list[sweep.Point], request: "Request") -> None:
    rows = (page.layer_row(index, layer) for index, layer in enumerate(report.layers))
    output.table(page.LAYER_COLUMNS, rows)
    output.heading("Engines, in cycles")
    output.table(page.ENGINE_COLUMNS, page.engine_rows(report))
    if report.fallbacks:
        output.heading(f"On the CPU: {len(report.fallbacks)} nodes")
        shown = report.fallbacks[:MAX_FALLBACKS_SHOWN]
        output.table(["operator", "reason", "node"], [(node.operator, node.reason, node.node) for node in shown])
        if len(shown) < len(report.fallbacks):
            output.line("  --json and report.html list them all")
    if points:
        output.heading("Sweep")
        output.table(page.SWEEP_COLUMNS, map(page.sweep_row, points))
    output.heading("In all")
    output.facts(*_totals(report))
    stop = request.stop_after
    notes = {
        "The NPU takes 8-bit models: weebill quantize makes one.": report.macs and not report.npu_macs,
        "The input was seeded noise; no cycle depends on it.": not request.files,
        f"{request.trace} agrees with the simulator.": request.trace,
        f"Stopped after instruction {stop}: see sram.npy, acc.npy and dram.npy.": stop is not None,
    }
    for note in filter(notes.get, notes):
        output.line(note)
    output.changed_files()


def _totals(report: NpuReport) -> list[tuple[str, str]]:
    size = output.size_text
    floors = f"MACs take {report.compute_floor_cycles:,}, DRAM {report.memory_floor_cycles:,}"
    facts = [
        ("cycles", f"{report.cycles:,} ({report.milliseconds:.4g} ms)"),
        ("floor", f"{report.floor_cycles:,} ({floors})"),
        ("MACs", f"{report.macs:,}, {report.npu_mac_share:.2%} on the NPU, at {report.mac_use:.1%} of its peak"),
        ("DRAM traffic", f"{size(report.dram_bytes)} ({size(report.unavoidable_dram_bytes)} unavoidable)"),
        ("energy", f"{report.energy_uj:,.2f} uJ"),
        ("instructions", f"{report.instructions:,} ({report.waits:,} waits)"),
    ]
    rate = f"{report.frames_per_second:,.1f}"
    if report.cpu_cycles:
        facts.append(("CPU", f"about {report.cpu_cycles:,} cycles, with {size(report.transfer_bytes)} of transfers"))
        rate += f", or {report.pipelined_frames_per_second:,.1f} with the NPU and the CPU pipelined"
    return [*facts, ("frames a second", rate)]
