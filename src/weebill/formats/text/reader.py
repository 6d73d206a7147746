"""Reads the text form. Nothing is folded or rewritten, and each result's type comes from its operator's rule."""

import os
import re
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from weebill.formats.importer import Importer, ReadOptions, new_value, zeros_for
from weebill.formats.text import schema
from weebill.formats.text.arrays import WeightsReader, parse_number
from weebill.formats.text.literals import DTYPES, Literals, construct, suggestion
from weebill.formats.text.sizes import parse_size
from weebill.formats.text.syntax import HEADER, NAME, NATURAL, REAL, STRING, VERSION, WORD, Cursor, spelled
from weebill.ir.functions import FUNCTIONS
from weebill.ir.graph import Conditions, Dim, Graph, Op, Quantization, State, TensorType, Value, dims
from weebill.ir.ops import Map, WithLength
from weebill.support.errors import Error
from weebill.support.files import is_beside, read_text
from weebill.support.limits import MAX_ELEMENTS, MAX_NESTING

_STATEMENT = re.compile(r'[a-z]+(?=\s+[\w/"(-])')  # no word is reserved: a value's name is followed by a sign
_ARRAY = re.compile(rf"({'|'.join(DTYPES)})\s*[\[(]")
_CALL = re.compile(rf"{WORD.pattern}\s*\(")
_ATTRIBUTE = re.compile(rf"{WORD.pattern}\s*=")
_BARE_NUMBER = re.compile(r"[-+.0-9]")


class _Label(NamedTuple):
    name: str
    number: int  # tells apart the values of one name

    def __str__(self) -> str:
        return spelled(self.name) + (f"~{self.number}" if self.number != 1 else "")


@dataclass
class _Scope:
    """The main graph, or a `graph` block."""

    graph: Graph
    name: str = ""
    line: int = 0
    values: dict[_Label, Value] = field(default_factory=dict)
    stand_ins: set[_Label] = field(default_factory=set)  # other names of values, which a later line may take over
    stated: Conditions = field(default_factory=Conditions)
    depth: int = 0  # of the subgraphs that it uses


def read(path: Path, options: ReadOptions) -> Graph:
    text, reader = read_text(path), _Reader(path, options)
    for reader.line_number, line in enumerate(text.split("\n"), 1):
        try:
            with np.errstate(all="ignore"):
                reader.read_line(Cursor(line))
        except Error as error:
            raise Error(f"{path}, line {reader.line_number}: {error}") from error
    if len(reader.scopes) > 1:
        raise Error(f"{path}, line {reader.scope.line}: expected a '}}' to close this graph before the end of the file")
    if not reader.has_header:
        raise Error(f"{path}, line 1: expected `{HEADER} {VERSION}`, but the file is empty")
    return reader.importer.finish_as_written(reader.scope.stated)


class _Reader:
    def __init__(self, path: Path, options: ReadOptions) -> None:
        self.path = path
        self.importer = Importer(options)
        self.literals = Literals()
        self.scopes = [_Scope(self.importer.builder.graph)]
        self.constants: dict[int, Value] = {}  # by the identity of their arrays, so that shared weights stay shared
        self.depths: dict[Graph, int] = {}
        self.has_header = False
        self.line_number = 0
        self.statements: dict[str, Callable[[Cursor], None]] = {
            "weights": self._weights,
            "metadata": self._metadata,
            "input": self._input,
            "state": self._state,
            "next": self._next,
            "output": self._output,
            "require": self._require,
            "graph": self._open_graph,
        }

    @property
    def scope(self) -> _Scope:
        return self.scopes[-1]

    def read_line(self, cursor: Cursor) -> None:
        if cursor.at_end:
            return
        if not self.has_header:
            self._header(cursor)
        elif len(self.scopes) > 1 and cursor.accept("}"):
            self._close_graph()
        elif cursor.sees(_STATEMENT):
            word = cursor.take(_STATEMENT, "a statement")
            if word not in self.statements:
                raise Error(f"expected `{word} = ...`, or one of {', '.join(self.statements)}, but found {word!r}")
            self.statements[word](cursor)
        else:
            self._assignment(cursor)
        cursor.finish()

    def _header(self, cursor: Cursor) -> None:
        if not cursor.accept(HEADER):
            cursor.fail(f"`{HEADER} {VERSION}`, with which a .wbt file starts")
        version = int(cursor.take(NATURAL, "the format's version"))
        if not 1 <= version <= VERSION:
            raise Error(f"expected version {VERSION} of the text form, but found {version}: it needs a newer weebill")
        self.has_header = True

    def _weights(self, cursor: Cursor) -> None:
        name = cursor.string("a file's name in double quotes")
        if Path(name).name != name or not name.isprintable():
            raise Error(f"expected the name of a file beside this one, but found {name!r}")
        path = self.path.parent / name
        if not is_beside(self.path, path) or (os.path.exists(path) and not path.is_file()):
            raise Error(f"expected {name!r} to be a regular file in this one's folder, and no link to outside it")
        self.literals.weights = WeightsReader(path, cursor.string() if cursor.accept("stamp") else None)

    def _metadata(self, cursor: Cursor) -> None:
        key = cursor.name()
        cursor.expect("=")
        self.scope.graph.metadata[key] = cursor.string()

    def _typed(self, cursor: Cursor, name: str) -> tuple[Value, dict[str, Dim]]:
        """A value of the type that follows, and the sizes in it that are new."""
        sizes = self.literals.sizes
        introduced: dict[str, Dim] = {}

        def named(name: str) -> Dim:
            return sizes[name] if name in sizes else introduced.setdefault(name, dims.symbol(name))

        dtype = self.literals.dtype(cursor)
        shape = tuple(cursor.items(lambda: parse_size(cursor, named), "[", "]"))
        return new_value(name, TensorType(dtype, shape)), introduced

    def _input(self, cursor: Cursor) -> None:
        label, quantization = self._definition(cursor)
        cursor.expect(":")
        value, introduced = self._typed(cursor, label.name)
        sizes, shape = self.literals.sizes, value.shape
        if len(self.scopes) > 1:
            self.scope.graph.inputs.append(value)
        else:
            value = self.importer.redeclare_input(value)
        for name, symbol in introduced.items():
            if symbol not in shape:
                raise Error(f"expected the new size {name!r} to be a whole dimension, not part of an expression")
            sizes[name] = value.shape[shape.index(symbol)]
        value.quantization = quantization
        self._bind(label, value)

    def _state(self, cursor: Cursor) -> None:
        label, quantization = self._definition(cursor)
        if cursor.accept(":"):
            state = self._free_state(cursor, label.name)
        else:
            cursor.expect("=")
            initial = self.literals.array(cursor)
            current = Value(label.name, initial.dtype, initial.shape)
            state = State(current, current, initial)
        state.current.quantization = quantization
        self.scope.graph.states.append(state)
        self._bind(label, state.current)

    def _free_state(self, cursor: Cursor, name: str) -> State:
        current, introduced = self._typed(cursor, name)
        if dims.is_static(current.shape):
            self.importer.builder.budget.spend(dims.as_int(dims.product(current.shape)))
        state = State(current, current, zeros_for(current))
        if cursor.accept("grows"):
            cursor.expect("along")
            state.axis = int(cursor.take(NATURAL, "an axis"))
            cursor.expect("up")
            cursor.expect("to")
            state.limit = int(cursor.take(NATURAL, "a length"))
            if state.axis >= current.rank or not 0 < state.limit <= MAX_ELEMENTS:
                raise Error(f"expected an axis below {current.rank}, and a limit from 1 to {MAX_ELEMENTS}")
            length = str(current.shape[state.axis])
            if length not in map(str, [*introduced.values(), *self.literals.sizes.values()]) or length.isdigit():
                raise Error(f"expected a name for the size that grows, but found {length}")
            self.literals.sizes[length] = introduced.pop(length, current.shape[state.axis])
        for size in introduced:
            raise Error(f"expected an input to give the size {size!r}, or `grows along AXIS up to LIMIT`")
        if len(self.scopes) > 1 or dims.counts(current.shape):
            raise Error("expected a state of the main graph, with sizes that the inputs give")
        return state

    def _next(self, cursor: Cursor) -> None:
        current = self._value(self._label(cursor))
        state = next((state for state in self.scope.graph.states if state.current is current), None)
        if state is None:
            raise Error(f"expected a state, but {current.name!r} is none")
        cursor.expect("=")
        self.importer.set_next(state, self._operand(cursor))

    def _output(self, cursor: Cursor) -> None:
        label = self._label(cursor)
        if label.name in self.scope.graph.outputs:
            raise Error(f"expected a new name for an output, but there is already one named {label.name!r}")
        self.scope.graph.outputs[label.name] = self._operand(cursor) if cursor.accept("=") else self._value(label)

    def _require(self, cursor: Cursor) -> None:
        left = self.literals.size(cursor)
        equal = cursor.accept("==")
        if not equal and not cursor.accept(">="):
            cursor.fail("'==' or '>='")
        right = self.literals.size(cursor)
        node = cursor.name() if cursor.accept("@") else f"line {self.line_number}"
        self.scope.stated.restate(node, left, right, equal)

    def _open_graph(self, cursor: Cursor) -> None:
        if len(self.scopes) > MAX_NESTING:
            raise Error(f"graphs are nested more than {MAX_NESTING} deep")
        self.scopes.append(_Scope(Graph(), cursor.name(), self.line_number))
        cursor.expect("{")

    def _close_graph(self) -> None:
        scope = self.scopes.pop()
        scope.graph.conditions = list(scope.stated.undecided.values())
        self.literals.subgraphs[scope.name] = scope.graph
        self.depths[scope.graph] = scope.depth + 1

    def _count(self, op: Op) -> None:
        self.importer.builder.budget.count_node()
        self.scope.depth = max([self.scope.depth, *(self.depths[graph] for graph in op.subgraphs)])
        if self.scope.depth > MAX_NESTING:
            raise Error(f"control flow is nested more than {MAX_NESTING} deep")

    def _assignment(self, cursor: Cursor) -> None:
        results = [self._definition(cursor)]
        while cursor.accept(","):
            results.append(self._definition(cursor))
        cursor.expect("=")
        if len(results) > 1 or (cursor.sees(_CALL) and not cursor.sees(_ARRAY)):
            self._node(cursor, results)
            return
        label, quantization = results[0]
        if cursor.sees(_ARRAY):
            data = self.literals.array(cursor)
            self._define(label, Value(label.name, data.dtype, data.shape, data, quantization=quantization))
        elif quantization:
            raise Error("expected no quantization on another name for a value")
        else:
            self._bind(label, self._value(self._label(cursor)))
            self.scope.stand_ins.add(label)

    def _node(self, cursor: Cursor, results: list[tuple[_Label, Quantization | None]]) -> None:
        kind = cursor.take(WORD, "an operator")
        op, inputs = self._call(cursor, kind)
        self._count(op)
        sources = [cursor.name() if cursor.accept("@") else results[0][0].name]
        while cursor.accept(","):
            sources.append(cursor.name())
        names = [label.name for label, _ in results]
        outputs = self.importer.add_as_written(self.scope.graph, op, inputs, names, sources)
        if isinstance(op, WithLength):
            if op.length in self.literals.sizes:
                raise Error(f"expected a new name for the length, but there is already a size {op.length!r}")
            self.literals.sizes[op.length] = outputs[0].shape[op.axis]
        for (label, quantization), value in zip(results, outputs, strict=True):
            value.quantization = quantization
            self._define(label, value)

    def _call(self, cursor: Cursor, kind: str) -> tuple[Op, list[Value]]:
        operators = schema.operators()
        if kind not in operators and kind not in FUNCTIONS:
            raise Error(f"expected an operator, but found {kind!r}{suggestion(kind, [*operators, *FUNCTIONS])}")
        record = operators.get(kind, Map)
        given: dict[str, Any] = {"function": kind} if record is Map else {}
        operands: list[Value | str] = []

        def argument() -> None:
            if cursor.sees(_ATTRIBUTE):
                self.literals.field(cursor, record, given)
            else:
                operands.append(cursor.take(REAL, "a number") if cursor.sees(_BARE_NUMBER) else self._operand(cursor))

        cursor.items(argument, "(", ")")
        dtypes = [x.dtype for x in operands if isinstance(x, Value)]
        if operands and not dtypes:
            raise Error(f"expected an input with a type, such as float32({operands[0]})")
        inputs = [x if isinstance(x, Value) else self._number(x, dtypes[-1]) for x in operands]
        return construct(record, given), inputs

    def _number(self, text: str, dtype: np.dtype) -> Value:
        return self.importer.builder.constant(parse_number(Cursor(text), dtype), dtype)

    def _operand(self, cursor: Cursor) -> Value:
        if not cursor.sees(_ARRAY):
            return self._value(self._label(cursor))
        data = self.literals.array(cursor)
        return self.constants.setdefault(id(data), self.importer.builder.constant(data))

    def _label(self, cursor: Cursor) -> _Label:
        if not cursor.sees(NAME) and not cursor.sees(STRING):
            cursor.fail("a name (in double quotes if it starts with a digit)")
        return _Label(cursor.name(), int(cursor.take(NATURAL, "a number")) if cursor.accept("~") else 1)

    def _definition(self, cursor: Cursor) -> tuple[_Label, Quantization | None]:
        label = self._label(cursor)
        return label, self.literals.record(cursor, Quantization) if cursor.sees(re.compile("{")) else None

    def _value(self, label: _Label) -> Value:
        if label not in self.scope.values:
            raise Error(
                f"expected a value that an earlier line defines, but found {label}. If you deleted its line, "
                f"put `{label} = INPUT` in its place to pass that input through"
                + suggestion(str(label), map(str, self.scope.values))
            )
        return self.scope.values[label]

    def _define(self, label: _Label, value: Value) -> None:
        """A value of the main graph is one that the user can start from or ask for."""
        if len(self.scopes) == 1 and label.number == 1:
            self.importer.define(label.name, value)
            value = self.importer.tensor(label.name)
        self._bind(label, value)

    def _bind(self, label: _Label, value: Value) -> None:
        if label in self.scope.values and label not in self.scope.stand_ins:
            raise Error(f"expected a new name, but an earlier line defines {label}")
        self.scope.stand_ins.discard(label)
        self.scope.values[label] = value
