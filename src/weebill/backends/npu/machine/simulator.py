"""Executes a stream's encoded bytes."""

import zlib
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass

import numpy as np

from weebill.backends.npu import encoding
from weebill.backends.npu.isa import DTYPES, MAX_DRAM_BYTES, Call, MatMul, MemoryView, Move, Vector, Work, tap_count
from weebill.backends.npu.machine import checks, execution, pipeline
from weebill.backends.npu.machine.execution import Memory
from weebill.backends.npu.machine.timeline import play
from weebill.backends.npu.stream import Stream, view_of
from weebill.support.errors import Error

# Runs one of the CPU's parts of a network, from its inputs to its outputs.
HostRunner = Callable[[Mapping[str, np.ndarray]], dict[str, np.ndarray]]


@dataclass
class Simulation:
    outputs: dict[str, np.ndarray]  # none if it was stopped
    layers: dict[int, np.ndarray]
    checksums: dict[int, int]  # by instruction, the CRC-32 of what it wrote
    memory: Memory


class Simulator:
    """It refuses a stream that is not sound. Like a Session, it keeps a model's state from one run to the next.

    `open_on_host` takes the contents of a .wb file.
    """

    def __init__(self, stream: Stream, open_on_host: Callable[[bytes], HostRunner]) -> None:
        self.stream, manifest = stream, stream.manifest
        self._places = {key: view_of(text) for key, text in manifest.places.items()}
        self._check_manifest()
        self.loops, self.instructions = encoding.decode(stream.code)
        checks.check_operands(stream, self.loops, self.instructions)
        self.timeline = play(self.loops, self.instructions, stream.hardware)
        checks.check_waits(stream, self.timeline)
        given = [*(port.key for port in manifest.inputs), *manifest.states]
        wanted = [*manifest.outputs.values(), *manifest.states.values()]
        placed = [[self._places[key] for key in keys if key in self._places] for keys in (given, wanted)]
        checks.check_reads(stream, self.timeline, *placed)
        self._host_runners = [open_on_host(program) for program in stream.programs]
        self._state: dict[str, np.ndarray] = {}

    def _check_manifest(self) -> None:
        stream, manifest = self.stream, self.stream.manifest
        agrees = len(manifest.programs) == len(stream.programs) and manifest.states.keys() == manifest.initial.keys()
        if not agrees or manifest.constants_address + len(stream.constants) > MAX_DRAM_BYTES:
            raise Error("the stream's manifest is damaged")
        given = {*(port.key for port in manifest.inputs), *manifest.states}
        for key, view in self._places.items():
            checks.check_view(view, stream, ["dram"], key in given)

    def reset(self) -> None:
        self._state = {}

    def run(
        self,
        feed: Mapping[str, np.ndarray],
        layers: Collection[int] = (),
        stop_after: int | None = None,
        progress: Callable[[str], None] | None = None,
    ) -> Simulation:
        """Keeps the results of `layers`. Instructions take effect in the order of their starts."""
        stream, manifest, events = self.stream, self.stream.manifest, self.timeline.events
        if stop_after is not None and not any(event.index == stop_after for event in events):
            raise Error(f"instruction {stop_after} is a wait, or not one of the stream's {len(self.instructions)}")
        sizes = checks.writable_sizes(stream)
        memory = Memory(sizes | {"dram": sizes["dram"] + len(stream.constants)})
        memory.spaces["dram"][sizes["dram"] :] = np.frombuffer(stream.constants, np.uint8)
        host = self._given(feed, memory)
        # Later layers may reuse a result's first bytes before its last are written, so its writes are mirrored.
        mirrors = {
            (layer, strip): Memory(sizes) for layer in layers for strip in range(len(manifest.layers[layer].strips))
        }
        run = Simulation({}, {}, {}, memory)
        for number, event in enumerate(events):
            if progress and number % 256 == 0:
                progress(f"Simulating cycle {event.start:,} of {self.timeline.cycles:,}")
            with np.errstate(all="ignore"):
                self._execute(event.work, memory, host)
            checksum = 0
            for view in event.work.writes:
                checksum = zlib.crc32(memory[view].tobytes(), checksum)
                if mirror := mirrors.get((event.work.layer, event.work.strip)):
                    mirror[view] = memory[view]
            run.checksums[event.index] = checksum
            if event.index == stop_after:
                break
        else:
            run.outputs = {name: self._tensor(key, memory, host) for name, key in manifest.outputs.items()}
            self._state = {key: self._tensor(later, memory, host) for key, later in manifest.states.items()}
        run.layers = {layer: self._result(layer, mirrors) for layer in layers}
        return run

    def _result(self, layer: int, mirrors: Mapping[tuple[int, int], Memory]) -> np.ndarray:
        result = None
        for number, strip in enumerate(self.stream.manifest.layers[layer].strips):
            checks.check_view(view := view_of(strip.view), self.stream, ["dram", "sram"], writes=True)
            rows = mirrors[layer, number][view].copy()
            if result is not None and not (rows.ndim == result.ndim > 1 and rows[:, 0].shape == result[:, 0].shape):
                raise Error(f"the stream is damaged: the strips of layer {layer} do not fit together")
            result = rows if result is None else np.concatenate([result[:, : strip.first_row], rows], 1)
        if result is None:
            raise Error(f"layer {layer} runs on the CPU: name its tensors with --outputs instead")
        return result

    def _given(self, feed: Mapping[str, np.ndarray], memory: Memory) -> dict[str, np.ndarray]:
        """The inputs and the state, which also go to DRAM if the NPU reads them."""
        manifest = self.stream.manifest
        host = self._state.copy() or {key: self._tensor(first, memory, {}) for key, first in manifest.initial.items()}
        if feed.keys() != {port.name for port in manifest.inputs}:
            raise Error(f"the model takes {[port.name for port in manifest.inputs]}, but was given {list(feed)}")
        for port in manifest.inputs:
            array = host[port.key] = np.asarray(feed[port.name])
            if (array.dtype.name, list(array.shape)) != (port.dtype, port.shape):
                given = f"{array.dtype.name} {list(array.shape)}"
                raise Error(f"input {port.name!r} must be {port.dtype} {port.shape}, not {given}")
        for key in host.keys() & self._places.keys():
            _put(memory, self._places[key], host[key])
        return host

    def _tensor(self, key: str, memory: Memory, host: dict[str, np.ndarray]) -> np.ndarray:
        if key not in host and key not in self._places:
            raise Error(f"the stream is damaged: tensor {key} is needed, and nothing has computed it")
        return (host[key] if key in host else memory[self._places[key]]).copy()

    def _execute(self, work: Work, memory: Memory, host: dict[str, np.ndarray]) -> None:
        if isinstance(work, Call):
            self._call(work, memory, host)
        elif isinstance(work, Move):
            execution.transfer(work, memory)
        elif isinstance(work, MatMul):
            execution.multiply(work, memory)
        elif isinstance(work, Vector):
            steps = pipeline.dataflow(self.loops[work.loop], self.stream.hardware.vector, tap_count(work.window))
            execution.run_loop(work, steps, memory)

    def _call(self, work: Call, memory: Memory, host: dict[str, np.ndarray]) -> None:
        program = self.stream.manifest.programs[work.program]
        known = host | {key: memory[view] for key, view in zip(program.from_npu, work.sources, strict=True)}
        feed = {key: self._tensor(key, memory, known) for key in program.inputs}
        host |= self._host_runners[work.program](feed)
        for key, view in zip(program.to_npu, work.targets, strict=True):
            _put(memory, view, self._tensor(key, memory, host))


def _put(memory: Memory, view: MemoryView, array: np.ndarray) -> None:
    if (DTYPES[view.element], view.shape) != (array.dtype.newbyteorder("="), array.shape):
        raise Error(f"the stream is damaged: a tensor of {array.dtype} {list(array.shape)} does not suit its view")
    memory[view] = array
