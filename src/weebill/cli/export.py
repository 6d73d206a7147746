"""weebill export"""

import re
from pathlib import Path
from typing import Annotated

from typer import Option

from weebill.cli import options, output
from weebill.execution.feeds import given_or_noise
from weebill.support.errors import Error
from weebill.support.files import note_inputs
from weebill.targets import MICROCONTROLLERS

_UNITS = {"": 1, "b": 1, "k": 1 << 10, "kib": 1 << 10, "kb": 10**3, "m": 1 << 20, "mib": 1 << 20, "mb": 10**6}


def export(
    model: options.ModelPath,
    folder: Annotated[Path, Option("-o", "--output", metavar="DIR", help="The folder to write.")],
    target: Annotated[str, Option(metavar="NAME", help=f"One of {', '.join(MICROCONTROLLERS)}.")],
    name: Annotated[str, Option(metavar="IDENTIFIER", help="Of the two files, and the prefix of their names.")] = "net",
    optimize: options.Optimize = None,
    max_ram: Annotated[
        str | None, Option(metavar="BYTES", help="The fastest plan whose arena fits, as in 32K.")
    ] = None,
    max_flash: Annotated[str | None, Option(metavar="BYTES", help="The fastest whose code and weights fit.")] = None,
    kernels: options.Kernels = None,
    package: Annotated[str, Option(metavar="cmake|zephyr|arduino", help="The files around the two.")] = "cmake",
    self_test: Annotated[bool, Option("--self-test", help="Add a function that checks a known input.")] = False,
    sample: Annotated[
        list[str] | None, Option(metavar="FILE", help="The self-test's input, as for `run`; else noise. Repeatable.")
    ] = None,
    network: options.Network = None,
    *,
    reading: options.Reading,
    image: options.ImageFlags,
    as_json: options.Json = False,
) -> None:
    """Export a model as one .c and one .h file for a microcontroller, and report its RAM and flash.

    \b
    Examples:
      weebill export keywords.tflite --target cortex-m4 --name keywords -o firmware
      weebill export person.tflite --target cortex-m55 --max-ram 40K --self-test -o firmware
    """
    from weebill.backends.firmware import export, packaging, report
    from weebill.deploy import footprint
    from weebill.execution.firmware import FirmwareExecutor

    chosen = export.ExportOptions(
        target, name, kernels or "weebill", _bytes("--max-ram", max_ram), _bytes("--max-flash", max_flash)
    )
    if sample and not self_test:
        raise Error("--sample is the input of --self-test, which is not given")
    image.check_used(sample, "give one with --sample")
    note_inputs(model)
    place, kept = packaging.open_folder(folder, package, name)
    keywords = reading.keywords(optimize=optimize)
    options.refuse_for_compiled(model, keywords, plans_memory=True)
    with output.working(f"Exporting {model.name}"):
        executor, test = FirmwareExecutor(chosen, model, network=network, **keywords), None
        if self_test:
            test = executor.self_test(given_or_noise(executor.ports, sample, {}, image), is_noise=not sample)
        firmware = executor.firmware(test)
        found = report.report(firmware, footprint.measure(firmware))
    files = packaging.files(package, name, target, *firmware.files.values())
    files = {file: text for file, text in files.items() if file not in kept}
    place.write({file: text.encode() for file, text in files.items()})
    if as_json:
        output.as_json({"folder": str(folder), "files": list(files), **vars(found)})
        return
    output.line(f"Wrote {folder}, for {target}: {', '.join(files)}", "bold")
    output.changed_files(but=[folder / file for file in files])
    for file in kept:
        output.line(f"Left your own {folder / file} as it is")
    output.facts(*footprint.facts(found, firmware))
    if chosen.kernels == "weebill" and firmware.planner.kernels != firmware.target.kernels:
        output.line("The generated kernels do not fit the limits, so this is plain C, which is several times slower.")


def _bytes(option: str, text: str | None) -> int | None:
    if text is None:
        return None
    found = re.fullmatch(r"([0-9][0-9_]{0,15}(?:\.[0-9]{1,9})?) ?([a-z]*)", text.strip().lower())
    if not found or found[2] not in _UNITS:
        raise Error(f"{option} must be a number of bytes, as in 20000, 32K (of 1024) or 32kB (of 1000), not {text!r}")
    return int(float(found[1].replace("_", "")) * _UNITS[found[2]])
