"""weebill npu"""

from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Option

from weebill.cli import groups, options
from weebill.cli.images import ImageOptions
from weebill.support.errors import Error

if TYPE_CHECKING:
    from weebill.analysis.comparison import Side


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
    shape: options.Shape = None
    constant: options.Constant = None
    inputs: options.Inputs = None
    outputs: options.Outputs = None


@groups.takes_groups
def npu(
    model: Annotated[
        Path, Argument(metavar="MODEL", help="A .onnx, .tflite, .param or .wbt file, or a stream (.wbn or .wbs).")
    ],
    *,
    request: Request,
    image: ImageOptions,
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
    from weebill.cli import npu_run

    npu_run.run(model, request, image, as_json)


def side(hardware: str | None, on: str | None) -> "Side":
    """For `compare`."""
    from weebill.analysis.comparison import Side
    from weebill.backends.npu.hardware import load
    from weebill.backends.npu.source import simulate

    if on not in (None, "npu"):
        raise Error(f"--hardware describes an NPU, so it cannot go with --on {on}")
    described = load(hardware or "edge")
    return Side(f"the NPU {hardware or 'edge'}", lambda graph, feed: simulate(graph, feed, described))
