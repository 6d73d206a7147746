"""A model as it is exported for an Ethos-U. Nothing here can run that, so it only gives the firmware."""

import warnings
from collections.abc import Mapping
from typing import Any

import numpy as np

from weebill import compiler
from weebill.backends.ethos.export import Exporter, NpuReport
from weebill.backends.ethos.vela import NpuOptions, Vela
from weebill.backends.firmware.export import ExportOptions, Firmware, SelfTest
from weebill.deploy import footprint
from weebill.execution.firmware import FirmwareExecutor
from weebill.execution.reference import LOWERING_KEYWORDS
from weebill.formats.importer import ReadOptions
from weebill.native.model import is_compiled, title_of
from weebill.passes.integer.q31 import round_as_tflite
from weebill.support.errors import Error
from weebill.support.formatting import names_text
from weebill.targets import microcontroller


class EthosExecutor(FirmwareExecutor):
    def __init__(self, options: ExportOptions, model: Any, *, npu: NpuOptions | None = None, **keywords: Any) -> None:
        if is_compiled(model):
            raise Error(
                f"{options.target} needs the source model, and {title_of(model)} is compiled for a processor: "
                "`weebill quantize` writes a source with -o int8.wbt"
            )
        npu = npu or NpuOptions()
        vela = Vela(microcontroller(options.target), npu)
        given = {name: value for name, value in keywords.items() if value is not None}
        reading = ReadOptions(**{name: given[name] for name in given if name not in LOWERING_KEYWORDS})
        graph = compiler.firmware_graph(model, reading, options.target)
        graph, self._rounded_otherwise = (graph, []) if npu.is_exact else round_as_tflite(graph)
        super().__init__(options, graph, **{name: given[name] for name in given if name in LOWERING_KEYWORDS})
        self.is_exact = not self._rounded_otherwise
        self._exporter = Exporter(graph, self._options, vela)

    def firmware(self, test: SelfTest | None = None) -> Firmware:
        firmware = self._exporter.firmware(test, footprint.flash_bytes)
        if changed := self._rounded_otherwise:
            warnings.warn(
                f"the NPU cannot round as ONNX does, so {names_text(changed)} round as TFLite does, and a layer's "
                "result may differ by a step. --exact keeps them as they are, on the CPU",
                stacklevel=1,
            )
        return firmware

    def npu_report(self, firmware: Firmware) -> NpuReport:
        return self._exporter.report(firmware, self._rounded_otherwise)

    def run(self, feed: Mapping[str, Any]) -> dict[str, np.ndarray]:
        raise Error(f"QEMU has no Ethos-U, so {self._options.target} can only be exported")
