"""Runs a model on the simulated NPU."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from weebill.backends.npu.compiler.driver import compile_graph
from weebill.backends.npu.compiler.preparation import prepare
from weebill.backends.npu.hardware import Hardware
from weebill.backends.npu.machine.simulator import Simulator
from weebill.backends.npu.report import NpuReport, summarize
from weebill.backends.npu.stream import Stream
from weebill.execution.executor import Arrays
from weebill.execution.local import LocalExecutor
from weebill.execution.profiles import TimingOptions
from weebill.execution.reference import GraphExecutor, read_graph
from weebill.ir.graph import Graph, dims
from weebill.native.model import Model


class NpuExecutor(GraphExecutor):
    """The NPU needs every size fixed, so the free ones become those of the first feed."""

    def __init__(self, hardware: Hardware, model: Any, *, name: str = "the NPU", **keywords: Any) -> None:
        self.name, self.hardware, self._model = name, hardware, model
        self._simulator: Simulator | None = None
        super().__init__(model, **keywords)

    def prepared(self, feed: Arrays) -> Graph:
        """The graph that the NPU's compiler takes."""
        if all(dims.is_static(x.shape) for x in self.graph.inputs):
            return prepare(self.graph)
        shapes = {name: array.shape for name, array in feed.items()}
        return prepare(read_graph(self._model, replace(self.options, shapes=shapes)))

    def run(self, feed: Mapping[str, Any]) -> dict[str, np.ndarray]:
        feed = self.ports.checked(feed)
        return self._simulator_for(feed).run(feed).outputs

    def reset(self) -> None:
        if self._simulator:
            self._simulator.reset()

    def profile(self, feed: Mapping[str, Any], options: TimingOptions) -> NpuReport:
        """No cycle depends on the feed's values."""
        simulator = self._simulator_for(self.ports.checked(feed))
        return summarize(simulator.stream, simulator.timeline, len(simulator.instructions))

    def _simulator_for(self, feed: Arrays) -> Simulator:
        if self._simulator is None:
            self._simulator = open_simulator(compile_graph(self.prepared(feed), self.hardware).stream)
        return self._simulator


def open_simulator(stream: Stream) -> Simulator:
    """With this machine's processor as the NPU's host."""
    return Simulator(stream, lambda contents: LocalExecutor(Model(contents)).run)
