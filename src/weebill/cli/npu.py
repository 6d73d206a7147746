"""weebill npu"""

from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import Argument, Option

from weebill.cli import options, output
from weebill.execution.feeds import given_or_noise
from weebill.support.errors import Error
from weebill.support.files import note_inputs

if TYPE_CHECKING:
    from weebill.analysis.npu import NpuRun

MAX_FALLBACKS_SHOWN = 20


@dataclass
class Request:
    hardware: Annotated[
        str | None, Option(metavar="NAME|FILE", help="edge (the default), micro, or a TOML description.")
    ] = None
    settings: Annotated[
        list[str] | None, Option("--set", metavar="KEY=VALUE", help="Change a key, as in sram.kib=256. Repeatable.")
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
        list[str] | None, Option(metavar="LAYER", help="Save a layer's result, by number or name, or all. Repeatable.")
    ] = None
    stop_after: Annotated[
        int | None, Option(metavar="N", help="Replay up to instruction N, and save the memories.")
    ] = None
    trace: Annotated[Path | None, Option(metavar="FILE", help="Find where a recorded trace first departs.")] = None
    network: options.Network = None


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
    from weebill.backends.npu import hardware, stream, trace
    from weebill.backends.npu.assembly import instruction_text
    from weebill.execution.npu import NpuExecutor

    if not request.folder and (request.dump or request.dump_layer or request.stop_after is not None):
        raise Error("--dump, --dump-layer and --stop-after save files, so they need -o DIR")
    if request.trace and request.stop_after is not None:
        raise Error("--trace compares a whole run, so it cannot go with --stop-after")
    image.check_used(request.files, "give one with --input")
    note_inputs(model, request.hardware)
    recorded = trace.read(request.trace) if request.trace else None
    with output.working() as progress:
        folder = request.folder and analysis.open_folder(request.folder)
        single, swept = _settings(request)
        if model.suffix.lower() in (stream.BINARY, stream.TEXT):
            given = vars(request) | vars(reading)
            for name in ("off", "sweep", "dump", "network", "shape", "constant", "inputs", "outputs"):
                if given[name]:
                    raise Error(f"{model} is compiled already, so --{name} cannot apply to it")
            loaded, ports = analysis.read_stream(model, request.hardware, single)
            job = analysis.NpuJob(loaded, given_or_noise(ports, request.files, {}, image))
        else:
            off = [name.strip().lower() for names in request.off or [] for name in names.split(",")]
            progress(f"Reading {model.name}")
            described = hardware.load(request.hardware or "edge").changed(single)
            executor = NpuExecutor(described, model, **reading.keywords(network=request.network))
            feed = given_or_noise(executor.ports, request.files, {}, image)
            job = analysis.compile_job(executor, feed, off, swept, progress)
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


def _settings(request: Request) -> tuple[dict[str, Any], dict[str, list[Any]] | None]:
    """The keys with one value, and for a sweep those with several."""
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
    single = {key: numbers[0] for key, numbers in values.items() if key not in several}
    return single, several if request.sweep else None


def _print(run: "NpuRun", request: Request) -> None:
    from weebill.analysis import npu_page as page

    report, layers = run.report, page.layers_table(run.report)
    output.table(layers.headers[:-1], [row[:-1] for row in layers.rows])  # the tiling is too wide for a terminal
    engines = page.engines_table(report, "Engines, in cycles")
    output.table(engines.headers, engines.rows, engines.title)
    if report.fallbacks:
        rows = [(node.operator, node.reason, node.node) for node in report.fallbacks]
        output.table(["operator", "reason", "node"], rows[:MAX_FALLBACKS_SHOWN], f"On the CPU: {len(rows)} nodes")
        if len(rows) > MAX_FALLBACKS_SHOWN:
            output.line("  --json and report.html list them all")
    output.titled_table(page.sweep_table(run.job.points))
    output.facts(*page.totals(report), title="In all")
    if report.macs and not report.npu_macs:
        output.line("The NPU takes 8-bit models: weebill quantize makes one.")
    if not request.files:
        output.line("The input was seeded noise; no cycle depends on it.")
    if request.trace:
        output.line(f"{request.trace} agrees with the simulator.")
    if request.stop_after is not None:
        output.line(f"Stopped after instruction {request.stop_after}: see sram.npy, acc.npy and dram.npy.")
    output.changed_files()
