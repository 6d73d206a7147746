"""weebill npu"""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import Argument, Option

from weebill.cli import groups, options, output
from weebill.execution.feeds import given_or_noise
from weebill.support.errors import Error
from weebill.support.files import note_inputs
from weebill.support.formatting import size_text

if TYPE_CHECKING:
    from weebill.analysis.npu import NpuJob, NpuRun
    from weebill.backends.npu.report import NpuReport

MAX_FALLBACKS_SHOWN = 20


@dataclass
class Request:
    hardware: Annotated[
        str | None, Option(metavar="NAME|FILE", help="edge (the default), micro, or a TOML description.")
    ] = None
    settings: Annotated[
        list[str] | None,
        Option("--set", metavar="KEY=VALUE", help="Change a key, as in sram.kib=256. Repeatable."),
    ] = None
    files: Annotated[
        list[str] | None,
        Option("--input", metavar="FILE", help="A .npy, .npz or image, or NAME=FILE. Repeatable. By default, noise."),
    ] = None
    folder: Annotated[
        Path | None, Option("-o", "--output", metavar="DIR", help="Save the stream, the outputs and the reports.")
    ] = None
    off: Annotated[
        list[str] | None, Option(metavar="A,B", help="Compile without double-buffering, residency or fusion.")
    ] = None
    sweep: Annotated[
        bool, Option("--sweep", help="Also vary SRAM, array and bandwidth, or the values of --set KEY=A,B,C.")
    ] = False
    dump: Annotated[bool, Option("--dump", help="Also save the graph, the tiles and the schedule.")] = False
    dump_layer: Annotated[
        list[str] | None,
        Option(metavar="LAYER", help="Save a layer's result, by number or name, or all. Repeatable."),
    ] = None
    stop_after: Annotated[
        int | None, Option(metavar="N", help="Replay up to instruction N, and save the memories.")
    ] = None
    trace: Annotated[Path | None, Option(metavar="FILE", help="Find where a recorded trace first departs.")] = None
    network: options.Network = None


@groups.takes_groups
def npu(
    model: Annotated[
        Path, Argument(metavar="MODEL", help="A .onnx, .tflite, .param or .wbt file, or a stream (.wbn or .wbs).")
    ],
    *,
    request: Request,
    reading: options.Reading,
    image: options.ImageFlags,
    as_json: options.Json = False,
) -> None:
    """Compile a quantized model for a described accelerator, and simulate its instructions.

    It reports each layer's cycles, MAC use, DRAM traffic and energy. What the NPU cannot run goes to the CPU.

    \b
    Examples:
      weebill npu model.tflite --hardware edge --input x.npy -o out
      weebill npu model.tflite --hardware my_chip.toml --sweep -o out
      weebill npu out/stream.wbs --input x.npy --trace rtl.csv
    """
    from weebill.analysis import npu as analysis
    from weebill.backends.npu import trace
    from weebill.backends.npu.assembly import instruction_text

    if not request.folder and (request.dump or request.dump_layer or request.stop_after is not None):
        raise Error("--dump, --dump-layer and --stop-after save files, so they need -o DIR")
    if request.trace and request.stop_after is not None:
        raise Error("--trace compares a whole run, so it cannot go with --stop-after")
    image.check_used(request.files, "give one with --input")
    note_inputs(model, request.hardware)
    recorded = trace.read(request.trace) if request.trace else None
    with output.progress() as progress:
        folder = request.folder and analysis.open_folder(request.folder)
        job = _job(model, request, reading, image, progress)
        run = analysis.NpuRun(job, request.dump_layer or [], request.stop_after, progress)
        if folder:
            progress(f"Writing {folder.path}")
            run.save(folder, model.name, request.dump)
    departure = None if recorded is None else trace.first_departure(run.trace, recorded)
    if as_json:
        extras = ({"sweep": job.points} if job.points else {}) | ({"departure": departure} if request.trace else {})
        output.as_json(vars(run.report) | extras)
    elif not departure:
        _print(run, request)
    if departure:
        at = departure.instruction
        shown = f"\n  {instruction_text(run.simulator.instructions[at])}" if at in run.trace else ""
        raise Error(f"{request.trace} departs at instruction {at}, cycle {departure.cycle}: {departure.what}{shown}")


def _job(
    model: Path,
    request: Request,
    reading: options.Compiling,
    image: options.ImageFlags,
    progress: Callable[[str], None],
) -> "NpuJob":
    from weebill.analysis import npu as analysis
    from weebill.backends.npu import hardware, stream
    from weebill.execution.npu import NpuExecutor

    if model.suffix.lower() in (stream.BINARY, stream.TEXT):
        given = vars(request) | vars(reading)
        for name in ("off", "sweep", "dump", "network", "shape", "constant", "inputs", "outputs"):
            if given[name]:
                raise Error(f"{model} is compiled already, so --{name} cannot apply to it")
        loaded, ports = analysis.read_stream(model, request.hardware, _settings(request)[0])
        return analysis.NpuJob(loaded, given_or_noise(ports, request.files, {}, image))
    single, several = _settings(request)
    described = hardware.load(request.hardware or "edge").changed(single)
    off = [name.strip().lower() for names in request.off or [] for name in names.split(",")]
    progress(f"Reading {model.name}")
    executor = NpuExecutor(described, model, **reading.keywords(network=request.network))
    feed = given_or_noise(executor.ports, request.files, {}, image)
    return analysis.compile_job(executor, feed, off, several if request.sweep else None, progress)


def _settings(request: Request) -> tuple[dict[str, Any], dict[str, list[Any]]]:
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


def _print(run: "NpuRun", request: Request) -> None:
    from weebill.analysis import npu_page as page

    report, points = run.report, run.job.points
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
    if report.macs and not report.npu_macs:
        output.line("The NPU takes 8-bit models: weebill quantize makes one.")
    if not request.files:
        output.line("The input was seeded noise; no cycle depends on it.")
    if request.trace:
        output.line(f"{request.trace} agrees with the simulator.")
    if request.stop_after is not None:
        output.line(f"Stopped after instruction {request.stop_after}: see sram.npy, acc.npy and dram.npy.")
    output.changed_files()


def _totals(report: "NpuReport") -> list[tuple[str, str]]:
    floors = f"MACs take {report.compute_floor_cycles:,}, DRAM {report.memory_floor_cycles:,}"
    facts = [
        ("cycles", f"{report.cycles:,} ({report.milliseconds:.4g} ms)"),
        ("floor", f"{report.floor_cycles:,} ({floors})"),
        ("MACs", f"{report.macs:,}, {report.npu_mac_share:.2%} on the NPU, at {report.mac_use:.1%} of its peak"),
        ("DRAM traffic", f"{size_text(report.dram_bytes)} ({size_text(report.unavoidable_dram_bytes)} unavoidable)"),
        ("energy", f"{report.energy_uj:,.2f} uJ"),
        ("instructions", f"{report.instructions:,} ({report.waits:,} waits)"),
    ]
    rate = f"{report.frames_per_second:,.1f}"
    if report.cpu_cycles:
        transfers = size_text(report.transfer_bytes)
        facts.append(("CPU", f"about {report.cpu_cycles:,} cycles, with {transfers} of transfers"))
        rate += f", or {report.pipelined_frames_per_second:,.1f} with the NPU and the CPU pipelined"
    return [*facts, ("frames a second", rate)]
