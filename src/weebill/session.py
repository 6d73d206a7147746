"""Runs a compiled model, through the runtime's public C API."""

from __future__ import annotations

import copy
import ctypes
import itertools
import os
import weakref
from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import cached_property, partial
from typing import Any, NamedTuple

import numpy as np
from numpy import ndarray

from .native import binding, gpus
from .native.alternatives import alternatives_of
from .native.binding import DTYPES, TensorInfo, address_of, check, copy_of, reader_of, text
from .native.custom_functions import CustomFunctions
from .native.frames import Input, StridedFrame, dense, in_place
from .native.interruptions import SessionLock, SignalWatch
from .native.model import is_compiled, memory_of, title_of
from .support.errors import Error
from .support.frames import FrameFormat

_SMALL_FEED_BYTES = 1 << 15  # quicker to copy than to tell the runtime its addresses
_SMALL_OUTPUT_BYTES = 1 << 17  # quicker to copy than to have computed in a new array
_BRIEF_MULTIPLY_ADDS, _BRIEF_ARENA_BYTES = 1e6, 1 << 18  # some tens of microseconds

_OwnInput = tuple[str, np.dtype, tuple[int, ...], memoryview]  # the last is the bytes that the runtime reads
_Reader = tuple[str, Callable[[], np.ndarray]]
# The first joins the only input and the only output, if there are no others.
_SmallRun = tuple[tuple[Any, ...] | None, Callable[[], int], list[_OwnInput], list[_Reader]]


class Port(NamedTuple):
    """An input or an output. A free size is None. With a scale, an element q stands for `scale * (q - zero_point)`."""

    dtype: np.dtype
    shape: tuple[int | None, ...]
    scale: float | None
    zero_point: int


class Session:
    """A model that is ready to run.

    `model` is a Model, a .wb file, or anything that `weebill.compile` takes. A file is verified, and later changes
    to it do not reach the session. With `map=True` it is mapped instead of copied, and must not be written meanwhile.
    `threads=None` uses every big core, within a container's CPU quota.
    `affinity` names the processors to run on instead, as in "0,4-7", or is "all".
    `backend` is "cpu", "vulkan", or as in "vulkan:1" and "vulkan:mali" for one of `weebill.devices()`.
    `network` picks one of several in a file. `custom_operators` gives each Custom node its function, by name: a C
    function from ctypes, or a Python one from `(options, *inputs)` to the outputs. `seed` is as for `set_seed`.

    Runs on one session take turns; give each thread its own to run at once.
    """

    def __init__(
        self,
        model: Any,
        threads: int | None = None,
        *,
        backend: str = "cpu",
        network: str | None = None,
        affinity: str | None = None,
        custom_operators: Mapping[str, Callable[..., Any]] | None = None,
        map: bool = False,
        seed: int = 0,
    ) -> None:
        if not isinstance(backend, str) or not backend.isprintable():
            raise Error(f"there is no backend named {backend!r}; expected 'cpu', 'vulkan' or 'vulkan:DEVICE'")
        if threads is not None and (not isinstance(threads, int | np.integer) or not 0 < threads < 2**31):
            raise Error(f"threads must be a positive whole number, not {threads!r}")
        if affinity is not None and not (isinstance(affinity, str) and affinity.isprintable()):
            raise Error(f"affinity must be 'all' or a list of processors such as '0,4-7', not {affinity!r}")
        self._custom = CustomFunctions({} if custom_operators is None else custom_operators)
        self._runtime = binding.runtime()
        loaded = ctypes.c_void_p()
        memory = _load(model, network, loaded, maps=map)
        self._model_handle = loaded
        self._handles: list[ctypes.c_void_p] = []
        weakref.finalize(self, _free, self._runtime, self._handles, loaded, memory).atexit = False
        networks = {text(name): name for name in _up_to_null(self._runtime.wb_model_network, loaded)}
        network = next(iter(networks)) if network is None else network
        if not isinstance(network, str) or network not in networks:
            raise Error(f"the file has no network named {network!r}; it has {_listed(networks)}")
        self._options = binding.SessionOptions(
            ctypes.sizeof(binding.SessionOptions),
            threads=threads or 0,
            custom_operators=self._custom.table,
            custom_operator_count=len(self._custom.table),
            affinity=None if affinity is None else affinity.encode(),
            backend=backend.encode(),
            pipeline_cache=gpus.pipeline_cache(backend),
        )
        self._open(networks[network], seed)
        self._alternatives = {ranks: networks[name] for ranks, name in alternatives_of(network, networks).items()}

    def _open(self, network: bytes, seed: int) -> None:
        self._handle, self._options.network = ctypes.c_void_p(), network
        check(self._runtime.wb_session_create(self._model_handle, self._options, self._handle))
        self._handles.append(self._handle)
        self._alternatives = {}
        self._siblings: dict[tuple[int, ...], Session] = {}
        for cached in ("_steps", "_size_table"):  # a sibling starts as a copy
            vars(self).pop(cached, None)
        self._inputs = {text(info.name): info for info in self._all(self._runtime.wb_input)}
        self._outputs = {text(info.name): info for info in self._all(self._runtime.wb_output)}
        self._accepted = {name: _port(info) for name, info in self._inputs.items()}
        self.inputs = {name: _starting_port(info) for name, info in self._inputs.items()}
        self.outputs = {name: _port(info) for name, info in self._outputs.items()}
        self._shapes = [port.shape for port in self.inputs.values()]
        self._frame_notes = self.metadata if self._runtime.wb_metadata(self._handle, b"preprocess") else {}
        self._remembered: list[np.ndarray] | None = None
        self._asked: set[str] = set()
        self._last_run: _SmallRun | None = None
        self._guard = SessionLock()
        self._grows = self.cache_length is not None  # so its outputs move from run to run
        self.set_seed(seed)
        self._signals = SignalWatch()
        self._runtime.wb_set_stop_check(self._handle, self._signals.stop_check, None)
        device = self._runtime.wb_session_device(self._handle)
        self.device = gpus.described(device.contents) if device else None
        self._check_placement()

    @property
    def metadata(self) -> dict[str, str]:
        """What the source model says of itself, such as the names of its classes."""
        keys = _up_to_null(self._runtime.wb_metadata_key, self._handle)
        return {text(key): text(self._runtime.wb_metadata(self._handle, key)) for key in keys}

    @cached_property
    def _steps(self) -> list[binding.StepInfo]:
        return self._all(self._runtime.wb_step)

    @cached_property
    def _size_table(self) -> tuple[list[Any], Any]:
        """What `wb_resize` takes. It is made once, because a decoder has new sizes for each token."""
        rows: list[Any] = [(ctypes.c_int64 * info.rank)() for info in self._inputs.values()]
        return rows, (ctypes.POINTER(ctypes.c_int64) * len(rows))(*rows)

    def run(self, feed: Mapping[str, Any], outputs: Sequence[str] | None = None) -> dict[str, np.ndarray]:
        """New arrays by name, in the model's order.

        With `outputs`, only what those need is computed, and a later call for other outputs of an equal feed
        goes on from there. A frame for the model's preprocessing may be a view with padded rows, or a tuple of planes.
        """
        with self._guard.lock:
            if outputs is None and self._last_run and type(feed) is dict:
                lone, run, inputs, readers = self._last_run
                if lone:  # the smallest models take less time than a Python loop or call does
                    name, dtype, shape, own, output, read = lone
                    given = feed.get(name)
                    if len(feed) == 1 and type(given) is ndarray and given.dtype is dtype and given.shape == shape:
                        own[:] = given.tobytes()
                        if status := run():
                            self._check_run(status)
                        return {output: read()}
                elif _refill(inputs, feed):
                    self._check_run(run())
                    return {name: read() for name, read in readers}
            if self._alternatives and (sibling := self._sibling_for(feed)):
                return sibling.run(feed, outputs)
            arrays = checked_inputs(feed, self._accepted, self._frame_notes)
            return self._run_all(arrays) if outputs is None else self._run_some(list(map(dense, arrays)), outputs)

    def reset(self) -> None:
        """Clears the state that the model keeps from run to run, and empties its cache."""
        with self._guard.lock:
            self._runtime.wb_reset(self._handle)
            for sibling in self._siblings.values():
                sibling.reset()

    def set_seed(self, seed: int) -> None:
        """Starts the model's random numbers again. The runs that follow the same seed draw the same numbers."""
        if not isinstance(seed, int | np.integer) or not 0 <= int(seed) < 2**64:
            raise Error(f"seed must be a whole number from 0 to 2**64 - 1, not {seed!r}")
        with self._guard.lock:
            self._remembered, self._seed = None, int(seed)
            self._runtime.wb_set_seed(self._handle, self._seed)
            for sibling in self._siblings.values():
                sibling.set_seed(seed)

    @property
    def cache_length(self) -> int | None:
        """How many positions the cache holds, or None if no state of the model grows."""
        with self._guard.lock:
            length: int = self._runtime.wb_cache_length(self._handle)
        return None if length < 0 else length

    def truncate_cache(self, length: int) -> None:
        """Forgets the positions from `length` on, so that the next run goes on from there."""
        if not isinstance(length, int | np.integer) or not 0 <= length < 2**63:
            raise Error(f"a cache's length must be a whole number from 0, not {length!r}")
        with self._guard.lock:
            check(self._runtime.wb_truncate_cache(self._handle, length))

    def _sibling_for(self, feed: Mapping[str, Any]) -> Session | None:
        """The session of the network that takes the feed's ranks, unless that is this one."""
        _check_names(feed, self._accepted)
        own = tuple(len(port.shape) for port in self._accepted.values())
        ranks = tuple(_as_array(name, feed[name]).ndim for name in self._accepted)
        if ranks == own:
            return None
        if ranks not in self._alternatives:
            allowed = " or ".join(str(list(each)) for each in (own, *self._alternatives))
            raise Error(f"the ranks of {_listed(self._accepted)} must be {allowed}, not {list(ranks)}")
        if ranks not in self._siblings:
            sibling = copy.copy(self)  # it shares the loaded file
            sibling._open(self._alternatives[ranks], self._seed)
            self._siblings[ranks] = sibling
        return self._siblings[ranks]

    def _run_all(self, arrays: list[Input]) -> dict[str, np.ndarray]:
        is_small = not self._grows and sum(array.nbytes for array in arrays) <= _SMALL_FEED_BYTES
        arrays = [array.copy() for array in arrays] if is_small else arrays
        self._bind(arrays)
        if not is_small and not self.device and any(y.bytes > _SMALL_OUTPUT_BYTES for y in self._outputs.values()):
            return self._run_into_new_arrays()
        self._check_run(self._runtime.wb_run(self._handle))
        self._check_placement(has_run=True)
        if is_small:
            self._last_run = self._small_run(list(map(dense, arrays)))
        return {name: copy_of(info) for name, info in self._outputs.items()}

    def _run_into_new_arrays(self) -> dict[str, np.ndarray]:
        offers = (binding.Memory * len(self._outputs))()
        rooms = list(map(binding.offer_room, self._outputs.values(), offers))
        self._check_run(self._runtime.wb_run_into(self._handle, offers))
        return dict(zip(self._outputs, map(binding.take_output, self._outputs.values(), offers, rooms), strict=True))

    def _small_run(self, arrays: list[np.ndarray]) -> _SmallRun:
        """What it takes to repeat the run that has just ended."""
        operations = {step.operation for step in self._steps}
        inputs: list[_OwnInput] = [
            (name, x.dtype, x.shape, x.reshape(-1).view(np.uint8).data)
            for name, x in zip(self.inputs, arrays, strict=True)
        ]
        readers = [(name, reader_of(info, b"set_count" in operations)) for name, info in self._outputs.items()]
        is_brief = (
            operations.isdisjoint({b"block", b"custom", b"set_count"})
            and sum(step.multiply_adds for step in self._steps) < _BRIEF_MULTIPLY_ADDS
            and self._runtime.wb_arena_bytes(self._handle) < _BRIEF_ARENA_BYTES
        )
        run = partial(binding.bare_run(self._runtime, keeps_interpreter_lock=is_brief), self._handle)
        return (*inputs[0], *readers[0]) if len(inputs) == len(readers) == 1 else None, run, inputs, readers

    def _run_some(self, arrays: list[np.ndarray], outputs: Any) -> dict[str, np.ndarray]:
        is_list = isinstance(outputs, Iterable) and not isinstance(outputs, str | bytes)
        names, wanted = list(self._outputs), list(outputs) if is_list else [outputs]
        if unknown := [name for name in wanted if not isinstance(name, str) or name not in names]:
            raise Error(f"the model has no output named {unknown[0]!r}; it was compiled with {_listed(names)}")
        goes_on = self._remembered is not None and self._asked.isdisjoint(wanted)
        if not goes_on or not all(map(_same_bytes, arrays, self._remembered or [])):
            copies = [array.copy() for array in arrays]
            self._bind(copies)
            if not copies:
                self._check_run(self._runtime.wb_run(self._handle))
            self._remembered, self._asked = copies, set()
        self._asked.update(wanted)
        indices = (ctypes.c_int * len(wanted))(*map(names.index, wanted))
        self._check_run(self._runtime.wb_run_outputs(self._handle, indices, len(wanted)))
        return {name: copy_of(info) for name, info in self._outputs.items() if name in wanted}

    def _bind(self, arrays: Sequence[Input]) -> None:
        """The runtime reads the arrays in place, so the caller keeps them until the run is over."""
        self._remembered = None
        self._resize([array.shape for array in arrays])
        for index, array in enumerate(arrays):
            if isinstance(array, StridedFrame):
                if not self._runtime.wb_set_frame(self._handle, *array.arguments()):
                    continue
                array = self._dense_frame = array.copy()  # more than the preprocessing reads it
            check(self._runtime.wb_set_input(self._handle, index, address_of(array), array.nbytes))

    def _resize(self, shapes: list[Any]) -> None:
        self._last_run = None
        if shapes != self._shapes:
            rows, table = self._size_table
            for row, shape in zip(rows, shapes, strict=True):
                row[:] = shape
            check(self._runtime.wb_resize(self._handle, table, None))
            self._shapes = shapes
            self._check_placement()

    def _check_placement(self, has_run: bool = False) -> None:
        """Where the data decides sizes, only a run tells what each step is and where it goes."""
        if self.device and has_run == any(step.operation == b"set_count" for step in self._steps):
            reasons = {index: text(step.why_on_cpu) for index, step in enumerate(self._steps) if step.why_on_cpu}
            gpus.warn_if_idle([step.multiply_adds for step in self._steps], reasons)

    def _all(self, getter: Callable[..., Any]) -> list[Any]:
        return [pointer.contents for pointer in _up_to_null(getter, self._handle)]

    def _check_run(self, status: int) -> None:
        try:
            check(status)
        except Error as reported:
            self._signals.raise_caught()
            self._custom.raise_failure(reported)
            raise


def checked_inputs(feed: Mapping[str, Any], ports: Mapping[str, Port], metadata: Mapping[str, str]) -> list[Input]:
    """An array for each port, as the runtime needs it. The metadata says which of them is a frame."""
    _check_names(feed, ports)
    return [
        _as_input(name, feed[name], port, FrameFormat.of(metadata, name) if metadata else None)
        for name, port in ports.items()
    ]


def _check_names(feed: Mapping[str, Any], ports: Mapping[str, Port]) -> None:
    if not hasattr(feed, "keys"):
        raise Error(f"expected a dict with an array for {_listed(ports)}, not a {type(feed).__name__}")
    if feed.keys() != ports.keys():
        raise Error(f"the model takes {_listed(ports)}, but was given {_listed(feed)}")


def _refill(inputs: list[_OwnInput], feed: dict[str, Any]) -> bool:
    """False if the feed is not like the last one."""
    for name, dtype, shape, own in inputs:
        if type(given := feed.get(name)) is not ndarray or given.dtype is not dtype or given.shape != shape:
            return False
        own[:] = given.tobytes()
    return len(feed) == len(inputs)


def _up_to_null(getter: Callable[..., Any], handle: ctypes.c_void_p) -> list[Any]:
    """An empty text is not NULL."""
    items = (getter(handle, index) for index in itertools.count())
    return list(itertools.takewhile(lambda item: isinstance(item, bytes) or item, items))


def compiled_network(model: Any, network: str | None, keywords: Mapping[str, Any], target: str = "host") -> Any:
    """Of a source, only the network that is to run is compiled. A compiled model takes no keyword but `shapes`."""
    if is_compiled(model):
        for name in keywords.keys() - {"shapes"}:
            raise Error(f"{title_of(model)} is compiled already, so {name} cannot apply to it")
        return model
    if isinstance(model, bytes | bytearray | memoryview):
        raise Error("expected a path or a Model, not bytes. For those of a .wb file, pass Model(bytes(contents))")
    if binding.PACKAGE != "weebill":
        raise Error(
            f"{title_of(model)} is not a .wb file, and weebill-runtime runs nothing else. "
            "The full package, weebill, compiles one on any machine: weebill compile MODEL -o model.wb"
        )
    from weebill import compiler  # a .wb file should not wait for its imports

    network = compiler.default_network(model) if network is None else network
    return compiler.compile(model, **{"target": target, **keywords}, network=network)


def _load(model: Any, network: str | None, handle: ctypes.c_void_p, maps: bool) -> np.ndarray | None:
    """Returns the memory that the loaded model lives in, unless the runtime has loaded a file."""
    if isinstance(model, str | os.PathLike) and is_compiled(model):
        load = binding.runtime().wb_model_map if maps else binding.runtime().wb_model_load
        check(load(os.fsencode(model), handle))
        return None
    if maps:
        raise Error("map=True needs the path of a .wb file")
    memory = memory_of(compiled_network(model, network, {}))
    check(binding.runtime().wb_model_load_memory(memory.ctypes.data, memory.size, handle))
    return memory


def _free(
    runtime: ctypes.CDLL, sessions: list[ctypes.c_void_p], model: ctypes.c_void_p, memory: np.ndarray | None
) -> None:
    for session in sessions:
        runtime.wb_session_free(session)
    runtime.wb_model_free(model)


def _port(info: TensorInfo) -> Port:
    shape = tuple(None if info.free_axes >> axis & 1 else size for axis, size in enumerate(info.shape[: info.rank]))
    return Port(DTYPES[info.type], shape, info.scale or None, info.zero_point)


def _starting_port(info: TensorInfo) -> Port:
    """A free size with a hint shows the hint, which is what a program makes its input for."""
    return _port(info)._replace(shape=tuple(None if size < 0 else size for size in info.shape[: info.rank]))


def _as_array(name: str, given: Any) -> np.ndarray:
    try:
        return np.asarray(given)
    except (ValueError, TypeError) as error:
        raise Error(f"input {name!r} must be an array: {error}") from error


def _as_input(name: str, given: Any, port: Port, frame: FrameFormat | None) -> Input:
    given = in_place(frame, given) if frame and port.dtype == np.uint8 else given
    array = given if isinstance(given, StridedFrame) else _as_array(name, given)
    if array.shape != port.shape:
        sizes = zip(array.shape, port.shape, strict=False)
        if len(array.shape) != len(port.shape) or any(expected not in (None, size) for size, expected in sizes):
            expected = ", ".join("any" if size is None else str(size) for size in port.shape)
            raise Error(f"input {name!r} must have shape [{expected}], not {list(array.shape)}")
    if isinstance(array, StridedFrame):
        return array
    if array.dtype != port.dtype:
        if array.dtype == np.uint8 and array.ndim == 1 and not hasattr(given, "dtype") and not isinstance(given, list):
            raise Error(f"input {name!r} must be {port.dtype}, not raw bytes: read them with np.frombuffer")
        array = _converted(name, array, port)
    return array if array.flags.c_contiguous and array.flags.aligned else array.copy()


def _converted(name: str, array: np.ndarray, port: Port) -> np.ndarray:
    """Between floats, or between integers that fit. Anything else more likely lacks its preprocessing."""
    kinds = array.dtype.kind + port.dtype.kind
    swaps_signs = array.dtype.itemsize == port.dtype.itemsize == 1
    if kinds == "ff" or (set(kinds) <= set("iu") and not swaps_signs):
        converted = array.astype(port.dtype)
        if kinds == "ff" or np.array_equal(converted, array):
            return converted
    hint = f" (quantized with scale {port.scale:g} and zero point {port.zero_point})" if port.scale else ""
    raise Error(f"input {name!r} must be {port.dtype}{hint}, not {array.dtype}")


def _same_bytes(a: np.ndarray, b: np.ndarray) -> bool:
    return a.shape == b.shape and np.array_equal(a.reshape(-1).view(np.uint8), b.reshape(-1).view(np.uint8))


def _listed(names: Any) -> str:
    return ", ".join(map(repr, names)) or "no input"
