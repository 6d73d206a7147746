"""What every reader shares: the user's choice of inputs and outputs, and the handling of unknown operators."""

import difflib
import re
import reprlib
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from weebill.formats.custom import Decomposition
from weebill.ir.graph import Conditions, Dim, Graph, Node, Op, State, TensorType, Value, dims
from weebill.ir.ops import Map, Unknown
from weebill.ir.ops.builder import Builder
from weebill.ir.ops.dtypes import FLOAT32
from weebill.ir.ops.shape_arithmetic import symbolic_result
from weebill.support.errors import Error, LimitError, UnsupportedError, names_flag
from weebill.support.limits import MAX_ELEMENTS

FOLLOWS_UNKNOWN = "its input's shape is not known"

DeclaredShape = Sequence[int | str | None]  # a size, the name of a free size, or a free size with no name


@dataclass(frozen=True)
class ReadOptions:
    """`weebill.compile`'s keywords of the same names."""

    shapes: Mapping[str, Sequence[int | str]] = field(default_factory=dict)
    constants: Mapping[str, Any] = field(default_factory=dict)
    inputs: Sequence[str] = ()
    outputs: Sequence[str] = ()
    custom_operators: Mapping[str, Decomposition] = field(default_factory=dict)
    network: str | None = None  # which of a .tflite file's signatures
    # For the compiler, which adds these steps to what a reader gives.
    preprocess: Any = None
    postprocess: Any = None
    labels: Any = None
    state: Any = None
    max_cache: int | None = None
    last: Sequence[str] = ()
    # The reader fills it with each node's operator, as the source names it, for a later message.
    seen_operators: dict[str, str] = field(default_factory=dict, compare=False)

    def __post_init__(self) -> None:
        for keyword, what, fits in (
            ("shapes", "shapes", lambda shape: isinstance(shape, list | tuple) or np.ndim(shape) == 1),
            ("constants", "arrays", _is_array),
            ("custom_operators", "functions", callable),
        ):
            given = getattr(self, keyword)
            if not isinstance(given, Mapping) or not all(isinstance(k, str) and fits(v) for k, v in given.items()):
                raise Error(f"{keyword} must be a dict of {what} by name, not {reprlib.repr(given)}")
        for keyword in ("inputs", "outputs", "last"):
            given = getattr(self, keyword)
            names = tuple(given) if isinstance(given, Iterable) and not isinstance(given, str) else (given,)
            if not all(isinstance(name, str) for name in names):
                raise Error(f"{keyword} must be a list of tensors' names, not {reprlib.repr(given)}")
            object.__setattr__(self, keyword, names)
        state, limit = self.state, self.max_cache
        is_pairs = isinstance(state, Mapping) and all(isinstance(name, str) for name in (*state, *state.values()))
        if not (state is None or is_pairs or (isinstance(state, str) and state == "auto")):
            raise Error(f'state must be "auto" or a dict of outputs\' names by input name, not {reprlib.repr(state)}')
        if limit is not None and not (isinstance(limit, int | np.integer) and 0 < limit <= MAX_ELEMENTS):
            raise Error(f"max_cache must be a whole number from 1 to {MAX_ELEMENTS}, not {limit!r}")


class Importer:
    """Maps the source's tensor names to values while a reader walks its nodes in order."""

    def __init__(self, options: ReadOptions) -> None:
        self.options = options
        self.builder = Builder()
        self.tensors: dict[str, Value] = {}
        self._guessed: set[Value] = set()  # values that follow an unknown operator, whose types may be wrong
        self._input_names: list[str] = []
        self._symbols: dict[str, str] = {}  # by the name that the model or the user gave a free size
        self._identifiers: set[str] = set()

    def declare_input(self, name: str, dtype: np.dtype, declared: DeclaredShape | None) -> Value:
        """An input, with the user's shape or constant if there is one. `declared` is None for an unknown rank."""
        self._input_names.append(name)
        if name in self.options.constants:
            value = self.builder.constant(_frozen(name, self.options.constants[name], dtype))
            self._check_rank(name, value.shape, declared)
        else:
            shape = self.options.shapes.get(name, declared)
            if shape is None:
                raise Error(f"the model does not give the shape of input {name!r}: give it with --shape (shapes=)")
            self._check_rank(name, shape, declared)
            value = self.builder.input(name, dtype, [self._dim(name, axis, size) for axis, size in enumerate(shape)])
        self.tensors[name] = value
        return value

    def tensor(self, name: str) -> Value:
        if name not in self.tensors:
            raise Error(f"tensor {name!r} is used, but nothing before it defines it")
        return self.tensors[name]

    def define(self, name: str, value: Value) -> None:
        """Name a node's result. If the user starts from this tensor, an input takes its place."""
        if name in self.options.inputs and name not in self._input_names:
            declared = None if value in self._guessed and name in self.options.shapes else value.shape
            sizes = None if declared is None else [size if isinstance(size, int) else None for size in declared]
            self.declare_input(name, value.dtype, sizes).quantization = value.quantization
            return
        if value.producer is not None and value.name.startswith(f"{self.builder.source}#"):
            value.name = name
        self.tensors[name] = value

    def convert(
        self,
        b: Builder,
        name: str,
        kind: str,
        inputs: Sequence[Value | None],
        declared: Sequence[TensorType | None],
        build: Callable[[], Sequence[Value]],
    ) -> list[Value]:
        """The results of one source node. If `build` raises UnsupportedError, they come from an Unknown node.

        `declared` has the type that the file gives each output, if any. Else an unknown operator's output is
        taken to be like its first input.
        """
        b.source, self.options.seen_operators[name] = name, kind
        b.budget.start_operator()
        present = [x for x in inputs if x is not None]
        follows_guess = not self._guessed.isdisjoint(present)
        try:
            results = list(build())
        except LimitError as error:
            raise LimitError(f"node {name!r} ({kind}): {error}") from error
        # A damaged file can break any assumption that a converter makes of its node.
        except (Error, ValueError, TypeError, LookupError, AttributeError, ArithmeticError) as error:
            if not isinstance(error, UnsupportedError) and not follows_guess:
                cause = error if isinstance(error, Error) else f"its inputs or attributes are malformed ({error})"
                raise Error(f"node {name!r} ({kind}): {cause}") from error
            like = present[0].type if present else TensorType(FLOAT32, ())
            reason = str(error) if isinstance(error, UnsupportedError) else FOLLOWS_UNKNOWN
            b.source = name
            results = b.add_many(Unknown(kind, tuple(given or like for given in declared), reason), *present)
            follows_guess = follows_guess or None in declared
        if follows_guess:
            self._guessed.update(results)
        return results

    def finish(self, outputs: Sequence[str]) -> Graph:
        """The graph that computes the user's outputs, or else these."""
        options = self.options
        check_names("input", [*options.shapes, *options.constants], self._input_names)
        check_names("tensor", options.inputs, self.tensors, "--inputs")
        check_names("tensor", options.outputs, self.tensors, "--outputs")
        graph = self.builder.finish({name: self.tensor(name) for name in options.outputs or outputs})
        if not graph.outputs:
            raise Error("the model has no outputs")
        if options.inputs or options.outputs:
            _drop_unused(graph, keep=options.inputs)
        return graph

    # For a graph that is taken as it is written, with nothing folded: the text form, and shape inference.

    def redeclare_input(self, declared: Value) -> Value:
        """With the user's shape or constant, if there is one. Else its free sizes keep their formulas."""
        name = declared.name
        if name in self.tensors:
            raise Error(f"expected a new name for an input, but there is already a tensor {name!r}")
        value = self.declare_input(name, declared.dtype, [None] * declared.rank)
        if name not in self.options.shapes and name not in self.options.constants:
            value.shape = declared.shape
        return value

    def add_as_written(
        self, graph: Graph, op: Op, inputs: list[Value], names: list[str], sources: list[str]
    ) -> list[Value]:
        """The results, with these `names`, of a node that does the work of the source nodes `sources`."""
        kind = op.function if isinstance(op, Map) else type(op).__name__
        self.builder.source = sources[0]
        try:
            types = op.infer(self.builder.check, *inputs)
        # Shape rules trust a reader to give them the right number of inputs.
        except (Error, ValueError, TypeError, LookupError, ArithmeticError) as error:
            cause = error if isinstance(error, Error) else f"expected other inputs or attributes ({error})"
            operands = ", ".join(f"{x.dtype}{list(x.shape)}" for x in inputs)
            raise Error(f"{kind} of {operands or 'nothing'}: {cause}") from error
        types = types if isinstance(types, list) else [types]
        if len(types) != len(names):
            raise Error(f"expected {len(types)} names for the results of {kind}, but found {len(names)}")
        outputs = list(map(new_value, names, types))
        graph.nodes.append(Node(op, inputs, outputs, sources[0], tuple(sources[1:])))
        if len(outputs) == 1:
            outputs[0].symbolic = symbolic_result(op, inputs, outputs[0])
        return outputs

    def set_next(self, state: State, value: Value) -> None:
        current, check = state.current, self.builder.check
        state.next, check.node = value, current.name
        check.require((current.dtype, current.rank) == (value.dtype, value.rank), f"expected a value like {current}")
        for axis, (before, after) in enumerate(zip(current.shape, value.shape, strict=True)):
            if axis != state.axis:
                check.same(before, after, "a state's sizes before and after a run")
            check.require(not dims.counts([after]), "the data must not decide a state's next size")

    def finish_as_written(self, stated: Conditions) -> Graph:
        """The `stated` conditions come first, and keep their nodes where the shape rules imply them too."""
        check, outputs = self.builder.check, self.builder.graph.outputs
        check.undecided = stated.undecided | check.undecided | stated.undecided
        self.tensors.update(outputs)
        return self.finish(list(outputs))

    def _dim(self, name: str, axis: int, size: Any) -> Dim:
        if size is None or isinstance(size, str):
            return self._symbol(size or f"{name}_{axis}")
        if not isinstance(size, int | np.integer) or size < 0:
            raise Error(f"the shape of input {name!r} holds {size!r}; expected a size, or a name for a free size")
        return int(size)

    def _symbol(self, name: str) -> Dim:
        """An identifier, so that expressions over it read back unambiguously. Different names stay different."""
        if name not in self._symbols:
            identifier = re.sub(r"\W|^(?=\d)", "_", name, flags=re.ASCII)
            while identifier in self._identifiers:
                identifier += f"_{len(self._symbols)}"
            self._symbols[name] = identifier
            self._identifiers.add(identifier)
        return dims.symbol(self._symbols[name])

    def _check_rank(self, name: str, shape: Sequence[Any], declared: DeclaredShape | None) -> None:
        if declared is not None and len(shape) != len(declared):
            raise Error(f"input {name!r} has rank {len(declared)}, but was given the shape {list(shape)}")


def new_value(name: str, tensor: TensorType) -> Value:
    """Within the builder's limits."""
    if any(dims.bounds(size)[1] < 0 for size in tensor.shape):
        raise Error(f"expected sizes that are not negative, but found {list(tensor.shape)}")
    return Builder().input(name, *tensor)


def zeros_for(state: Value) -> np.ndarray:
    """The `initial` of a state that starts as zeros."""
    return np.zeros([size if isinstance(size, int) else 0 for size in state.shape], state.dtype)


def check_network(name: str, names: Iterable[str]) -> None:
    if name not in names:
        raise Error(f"the file has no network named {name!r}; it has {', '.join(map(repr, names))}")


def _is_array(given: Any) -> bool:
    try:
        return np.asarray(given).dtype.kind in "biuf"
    except (ValueError, TypeError):
        return False


def _frozen(name: str, given: Any, dtype: np.dtype) -> np.ndarray:
    array = np.asarray(given)
    if not np.can_cast(array.dtype, dtype, "same_kind") and not (array.dtype.kind == "i" and dtype.kind == "u"):
        raise Error(f"input {name!r} is {dtype}, but its constant is {array.dtype}")
    converted = array.astype(dtype)
    if dtype.kind != "f" and not np.array_equal(converted, array):
        raise Error(f"the constant for input {name!r} does not fit {dtype}")
    return converted


def check_names(what: str, names: Iterable[str], known: Iterable[str], option: str = "") -> None:
    choices = list(known)
    for name in names:
        if name not in choices:
            nearest = difflib.get_close_matches(name, choices, cutoff=0 if len(choices) <= 8 else 0.3)
            listed = ", ".join(map(repr, choices if len(choices) <= 8 else nearest)) or "another"
            needs_escapes = option and nearest and re.search(r"[,'\\]", repr(nearest[0])[1:-1])
            hint = f" On a command line: {names_flag(option, nearest[:1])}" if needs_escapes else ""
            raise Error(f"the model has no {what} named {name!r}; did you mean {listed}?{hint}")


def _drop_unused(graph: Graph, keep: Sequence[str]) -> None:
    """After a cut, forget the inputs and the conditions of the part that went."""
    readers, sources = graph.readers(), {node.name for node in graph.walk()}
    graph.conditions = [condition for condition in graph.conditions if condition.node in sources]
    sizes = [size for node in graph.walk() for value in node.outputs for size in value.shape]
    sizes += [size for node in graph.walk() for size in node.op.free_dims]
    sizes += [size for state in graph.states for size in state.current.shape]
    used = [x for x in graph.inputs if readers[x] or x.name in keep]
    unbound = set().union(*map(dims.symbols, sizes)) - {s for x in used for size in x.shape for s in dims.symbols(size)}
    graph.inputs = [x for x in graph.inputs if x in used or any(dims.symbols(size) & unbound for size in x.shape)]
