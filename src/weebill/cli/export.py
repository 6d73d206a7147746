"""weebill export"""

import re
from dataclasses import astuple
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import Context, Option

from weebill.cli import options, output
from weebill.execution.feeds import given_or_noise
from weebill.support.errors import Error, quoted
from weebill.support.files import note_inputs
from weebill.targets import CORES, SOME_CHIPS, has_npu

if TYPE_CHECKING:
    from weebill.analysis.chip_fit import Remedy
    from weebill.backends.ethos.export import NpuReport

_OF_THE_SOURCE = "network", "shape", "constant", "outputs", "state", "max_cache", "last", "preprocess"
_UNITS = {"": 1, "b": 1, "k": 1 << 10, "kib": 1 << 10, "kb": 10**3, "m": 1 << 20, "mib": 1 << 20, "mb": 10**6}


def export(
    context: Context,
    model: options.ModelPath,
    folder: Annotated[Path, Option("-o", "--output", metavar="DIR", help="The folder to write.")],
    target: Annotated[str, Option(metavar="NAME", help=f"{', '.join(CORES)}, or {SOME_CHIPS}.")],
    name: Annotated[str, Option(metavar="IDENTIFIER", help="Of the two files, and the prefix of their names.")] = "net",
    optimize: options.Optimize = None,
    max_ram: Annotated[
        str | None, Option(metavar="BYTES", help="The fastest plan whose arena fits, as in 32K.")
    ] = None,
    max_flash: Annotated[str | None, Option(metavar="BYTES", help="The fastest whose code and weights fit.")] = None,
    kernels: options.Kernels = None,
    package: Annotated[
        str, Option(metavar="NAME", help="The build files: cmake, zephyr, arduino, pico-sdk, platformio or esp-idf.")
    ] = "cmake",
    self_test: Annotated[bool, Option("--self-test", help="Add a function that checks a known input.")] = False,
    sample: Annotated[
        list[str] | None, Option(metavar="FILE", help="The self-test's input, as for `run`; else noise. Repeatable.")
    ] = None,
    vela_config: Annotated[
        Path | None, Option(metavar="FILE", help="For an Ethos-U: your chip's .ini file for Vela, in place of Arm's.")
    ] = None,
    system_config: Annotated[str | None, Option(metavar="NAME", help="A System_Config of that file.")] = None,
    memory_mode: Annotated[str | None, Option(metavar="NAME", help="A Memory_Mode of it, such as Sram_Only.")] = None,
    exact: Annotated[
        bool, Option("--exact", help="For an Ethos-U: keep ONNX's rounding, and so those layers on the CPU.")
    ] = False,
    network: options.Network = None,
    *,
    reading: Annotated[options.Reading, "preprocess"],
    image: options.ImageFlags,
    as_json: options.Json = False,
) -> None:
    """Export a model as one .c and one .h file for a microcontroller, and report its RAM and flash.

    With a chip or a board as the target, it checks that the model fits, or says what would make it fit.

    \b
    Examples:
      weebill export keywords.tflite --target cortex-m4 --name keywords -o firmware
      weebill export person.tflite --target cortex-m55 --max-ram 40K --self-test -o firmware
      weebill export wake_word.tflite --preprocess micro_speech --target cortex-m4 -o firmware
      weebill export keywords.tflite --target pico2 --package pico-sdk -o firmware
      weebill export person.tflite --target ethos-u55-128 -o firmware
    """
    from weebill.analysis import chip_fit
    from weebill.backends.ethos.export import FloatModelError
    from weebill.backends.ethos.vela import NpuOptions
    from weebill.backends.firmware import export, packaging, report
    from weebill.deploy import footprint
    from weebill.execution.ethos import EthosExecutor

    chosen = export.ExportOptions(
        target, name, kernels or "weebill", _bytes("--max-ram", max_ram), _bytes("--max-flash", max_flash)
    )
    target = chosen.target
    if sample and not self_test:
        raise Error("--sample is the input of --self-test, which is not given")
    npu = NpuOptions(vela_config, system_config, memory_mode, exact)
    if not has_npu(target) and npu != NpuOptions():
        raise Error(f"--vela-config, --system-config, --memory-mode and --exact are for an Ethos-U, not for {target}")
    if has_npu(target) and package in ("pico-sdk", "esp-idf"):
        raise Error(f"no chip of --package {package} has an Ethos-U: use cmake or zephyr")
    image.check_used(sample, "give one with --sample")
    note_inputs(model)
    place, kept = packaging.open_folder(folder, package, name)
    keywords = reading.keywords(optimize=optimize)
    options.refuse_for_compiled(model, keywords, plans_memory=True)
    with output.working(f"Exporting {model.name}"):
        subject = chip_fit.Subject(chosen, model, network, keywords)
        on_npu = EthosExecutor(chosen, model, npu=npu, network=network, **keywords) if has_npu(target) else None
        executor = on_npu or subject.executor()
        if self_test:
            feed = given_or_noise(executor.ports, sample, {}, image)
            subject.self_test = executor.self_test(feed, is_noise=not sample)
        try:
            firmware = executor.firmware(subject.self_test)
        except FloatModelError as error:
            raise Error(f"{error}. {_advice(context, chip_fit.Remedy('Quantize it first', quantizes=True))}") from error
        except export.DoesNotFitError as error:
            if not error.smallest.target.chip:
                raise
            ways = [_advice(context, remedy) for remedy in chip_fit.remedies(subject, error.smallest)]
            raise Error("\n".join([f"{error}.", *ways])) from error
        found = report.report(firmware, footprint.measure(firmware))
    npu_report = on_npu.npu_report(firmware) if on_npu else None
    files = packaging.files(package, name, target, *firmware.files.values())
    files = {file: text for file, text in files.items() if file not in kept}
    place.write({file: text.encode() for file, text in files.items()})
    if as_json:
        output.as_json(
            {"folder": str(folder), "files": list(files), **vars(found), **({"npu": npu_report} if on_npu else {})}
        )
        return
    output.line(
        f"Wrote {folder}, for {target}{f' ({found.core})' * (found.core != target)}: {', '.join(files)}", "bold"
    )
    output.changed_files(but=[folder / file for file in files])
    for file in kept:
        output.line(f"Left your own {folder / file} as it is")
    output.facts(*footprint.facts(found, firmware))
    if npu_report:
        _print_npu(npu_report)
    if chosen.kernels == "weebill" and firmware.planner.kernels != firmware.target.kernels:
        output.line("The target's own kernels do not fit the limits, so this is plain C, which is slower.")


def _print_npu(found: "NpuReport") -> None:
    time = f"{found.cycles / found.clock_hz * 1e3:.3g} ms at {found.clock_hz / 1e6:g} MHz"
    streams = f"{found.parts}, with {found.stream_bytes:,} bytes of commands and {found.npu_weight_bytes:,} of weights"
    rows = [
        ("system", f"{found.system_config}, with {found.memory_mode}"),
        ("cycles", f"{found.cycles:,} by Vela's estimate, without the CPU's layers: {time}"),
        ("parts", streams),
        ("driver", "Arm's core driver is in none of these sizes"),
    ]
    if found.fast_memory_bytes:
        rows.append(("fast memory", f"{found.fast_memory_bytes:,} bytes beside the arena: give them to ethosu_init"))
    output.facts(*rows, *[("on the CPU", "no layer")] * (not found.cpu_layers), title="The NPU")
    if found.cpu_layers:
        output.table(["layer", "operator", "why"], map(astuple, found.cpu_layers), "On the CPU")


def _advice(context: Context, remedy: "Remedy") -> str:
    """Its text, and then the user's own command with its changes."""
    if not remedy.flags and not remedy.quantizes:
        return f"{remedy.text}."
    given, commands = context.params | remedy.flags, []
    if remedy.quantizes:
        file = f"{Path(given['model']).stem}_int8.{'wbt' if has_npu(given['target']) else 'wb'}"
        reading = {name: given[name] for name in _OF_THE_SOURCE if name in given}
        words = _words(context, reading | {name: given[name] for name in ("model", "target", "optimize")})
        commands.append(f"weebill quantize {words} --data samples -o {quoted(file)}")
        # The samples of a self-test are floats, and the inputs no longer are.
        given = {name: value for name, value in given.items() if name not in (*reading, "sample")} | {"model": file}
    commands.append(f"weebill export {_words(context, given)}")
    return f"{remedy.text}:\n  {' && '.join(commands)}"


def _words(context: Context, given: dict[str, Any]) -> str:
    words = []
    for parameter in context.command.params:
        if (value := given.get(parameter.name or "")) in (None, False, parameter.default):
            continue
        option = [] if parameter.name == "model" else parameter.opts[:1]
        for item in value if isinstance(value, list | tuple) else [value]:
            words += option if item is True else [*option, quoted(str(item))]
    return " ".join(words)


def _bytes(option: str, text: str | None) -> int | None:
    if text is None:
        return None
    found = re.fullmatch(r"([0-9][0-9_]{0,15}(?:\.[0-9]{1,9})?) ?([a-z]*)", text.strip().lower())
    if not found or found[2] not in _UNITS:
        raise Error(f"{option} must be a number of bytes, as in 20000, 32K (of 1024) or 32kB (of 1000), not {text!r}")
    return int(float(found[1].replace("_", "")) * _UNITS[found[2]])
