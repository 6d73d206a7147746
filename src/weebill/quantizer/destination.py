"""What each kind of target asks of a quantized model."""

from dataclasses import dataclass
from typing import Any

from weebill import compiler
from weebill.formats.importer import ReadOptions
from weebill.ir.graph import Graph
from weebill.passes import pipeline
from weebill.quantizer import integers, rockchip, tflite_form
from weebill.support.errors import Error
from weebill.targets import find, is_microcontroller, unknown_target

NPU, RKNN, TFLITE = "npu", "rknn", "tflite"


@dataclass(frozen=True)
class Destination:
    processor: str = "host"  # the compiler's target, for what runs on a processor
    title: str = ""  # in messages
    all_integer: bool = False  # which means fixed sizes too. Any other has floats to fall back on
    is_firmware: bool = False  # so a recurrent model can be in fixed point
    is_tflite: bool = False  # it has only TFLite's own operators
    is_rockchip: bool = False  # the model stays in QDQ form, for that toolkit to compile, and a YOLO is cut unasked

    @staticmethod
    def of(target: Any) -> "Destination":
        name = "host" if target is None else target
        if isinstance(name, str) and name.lower() in _NOT_PROCESSORS:
            return _NOT_PROCESSORS[name.lower()]
        if not isinstance(name, str) or not (name == "host" or find(name)):
            raise unknown_target(name, "host", NPU, RKNN)
        if is_microcontroller(name):
            return Destination(name, "a microcontroller", all_integer=True, is_firmware=True)
        return Destination(name)

    @property
    def takes_int16(self) -> bool:
        return not self.is_rockchip

    def check(self, activations: str, has_state: bool, channels_last: bool, cut_decoder: bool | None) -> None:
        if self.is_rockchip and activations != "int8":
            raise Error(f"--target {RKNN} takes int8 activations, not {activations}")
        if self.is_rockchip and has_state:
            raise Error(f"--target {RKNN} writes ONNX, which keeps no state between runs: leave --state out")
        if channels_last and not self.is_tflite:
            raise Error(f'--channels-last (channels_last=) is for a .tflite file (target="{TFLITE}")')
        if cut_decoder and not self.all_integer:
            raise Error(
                f"only an integer-only model is cut before its decoder: give --target {RKNN} or {NPU}, or write a "
                ".tflite file"
            )

    def read(self, model: Any, options: ReadOptions) -> Graph:
        graph = compiler.read_fixed(model, options, self.title) if self.all_integer else compiler.read(model, options)
        if self.is_rockchip and graph.states:
            raise Error(f"the model keeps state between runs, and the ONNX of --target {RKNN} cannot")
        return graph

    def in_own_operators(self, graph: Graph, is_wide: bool) -> Graph:
        """Of a float graph."""
        return tflite_form.with_integer_kernels(graph, is_wide) if self.is_tflite else graph

    def finished(self, graph: Graph) -> Graph:
        """From QDQ form."""
        if self.is_rockchip:
            return rockchip.toolkit_form(graph)
        if self.is_tflite:
            return tflite_form.in_integers(graph)
        return integers.in_integers(graph) if self.all_integer else graph

    def as_computed(self, finished: Graph) -> Graph:
        """By what the compiler, or another one, makes of the graph. A .tflite file runs as it is."""
        if self.is_tflite:
            return finished
        return pipeline.optimize(integers.in_integers(finished) if self.is_rockchip else finished)

    @property
    def has_integer_ends(self) -> bool:
        return self.all_integer and not self.is_rockchip


_NOT_PROCESSORS = {
    NPU: Destination("host", "an NPU", all_integer=True),
    TFLITE: Destination("host", "a .tflite file", all_integer=True, is_tflite=True),
    RKNN: Destination("aarch64-linux", "Rockchip's NPU", all_integer=True, is_rockchip=True),
}
