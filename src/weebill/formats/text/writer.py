"""Writes a graph as text."""

import itertools
import os
import re
import typing
from collections import Counter
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import numpy as np

from weebill.formats.text import schema
from weebill.formats.text.arrays import WeightsWriter, inline_elements, number_text
from weebill.formats.text.sizes import size_text
from weebill.formats.text.syntax import HEADER, VERSION, quoted, spelled
from weebill.ir.graph import Graph, Node, Quantization, State, TensorType, Value, dims
from weebill.ir.ops import Map, Unknown
from weebill.ir.ops.builder import has_made_up_name
from weebill.support.errors import Error
from weebill.support.files import Folder, write_atomically

_SCALAR = re.compile(r"(\w+)\((-?[0-9].*)\)")
_DUMPED = r"[0-9]{2,}-\w+\.wbt(\.safetensors)?"
_STAMPED = b'{"__metadata__":{"stamp":"'  # how the header of a weights file starts, after its length


def contents(graph: Graph, name: str) -> dict[str, bytes]:
    """By the files' names. Large arrays go to a file with the same name and `.safetensors` added."""
    weights, files = WeightsWriter(), {}
    lines = _GraphWriter(graph, weights, Counter()).lines()
    if weights.arrays:
        files[f"{name}.safetensors"], stamp = weights.finish()
        lines.insert(0, f"weights {quoted(f'{name}.safetensors')} stamp {quoted(stamp)}")
    return files | {name: "\n".join([f"{HEADER} {VERSION}", *lines, ""]).encode()}


def write(graph: Graph, path: str | os.PathLike[str]) -> None:
    path = Path(path)
    files = contents(graph, path.name)
    text = files.pop(path.name)
    if not files:
        write_atomically(path, text)
    elif path.parent.is_dir():
        weights_folder(path).write(files, named={path: text})
    else:
        raise Error(f"cannot write {path}: there is no folder {path.parent}")


def weights_folder(path: Path) -> Folder:
    """For the weights of the text at `path`."""

    def is_stamped(name: str) -> bool:
        with (path.parent / name).open("rb") as file:
            return file.read(8 + len(_STAMPED)).endswith(_STAMPED)

    return Folder(path.parent, is_stamped)


def dumper(path: Path) -> Callable[[str, Graph], None]:
    """Writes each graph that it is given as NUMBER-STEP.wbt, in place of an earlier dump."""
    folder, numbers = Folder(path), itertools.count()
    folder.check(folder.names(_DUMPED))

    def dump(step: str, graph: Graph) -> None:
        number = next(numbers)
        folder.write(contents(graph, f"{number:02}-{step}.wbt"), supersedes=None if number else _DUMPED)

    return dump


def type_text(tensor: TensorType) -> str:
    return f"{np.dtype(tensor.dtype)}[{', '.join(map(size_text, tensor.shape))}]"


class _GraphWriter:
    def __init__(self, graph: Graph, weights: WeightsWriter, subgraph_names: Counter[str]) -> None:
        self.graph = graph
        self.weights = weights
        self.subgraph_names = subgraph_names
        self.labels: dict[Value, str] = {}
        self.name_uses: Counter[str] = Counter()
        self.written: list[str] = []  # what a line needs, such as a subgraph, is added while the line is put together

    def lines(self) -> list[str]:
        graph, add = self.graph, self.written.append
        for key, text in graph.metadata.items():
            add(f"metadata {spelled(key)} = {quoted(text)}")
        for x in graph.inputs:
            add(f"input {self._definition(x)}: {type_text(x.type)}")
        for state in graph.states:
            add(self._state(state))
        for node in graph.nodes:
            add(self._node(node))
        for state in graph.states:
            add(f"next {self.labels[state.current]} = {self._operand(state.next, state.current.name)}")
        for name, value in graph.outputs.items():
            operand = self._operand(value, name)
            add(f"output {operand}" if operand == spelled(name) else f"output {spelled(name)} = {operand}")
        self.written += self._conditions()
        return self.written

    def _state(self, state: State) -> str:
        x = state.current
        if dims.is_static(x.shape):
            return f"state {self._definition(x)} = {self._array(state.initial, x.name)}"
        growth = "" if state.axis is None else f" grows along {state.axis} up to {state.limit}"
        return f"state {self._definition(x)}: {type_text(x.type)}{growth}"

    def _conditions(self) -> Iterator[str]:
        """Those on sizes that the graph no longer has cannot be checked, and are left out."""
        values = [*self.graph.inputs, *(state.current for state in self.graph.states)]
        values += [value for node in self.graph.walk() for value in node.outputs]
        known = set().union(*(dims.symbols(size) for value in values for size in value.shape))
        for condition in self.graph.conditions:
            if dims.symbols(condition.left) | dims.symbols(condition.right) <= known:
                rule = f"{size_text(condition.left)} {'==' if condition.equal else '>='} {size_text(condition.right)}"
                yield f"require {rule} @ {spelled(condition.node)}"

    def _definition(self, value: Value) -> str:
        """A value that has the name of an earlier one is told from it by a number."""
        self.name_uses[value.name] += 1
        uses = self.name_uses[value.name]
        self.labels[value] = label = spelled(value.name) + (f"~{uses}" if uses > 1 else "")
        if value.quantization is None:
            return label
        return f"{label} {{{', '.join(self._fields(value.quantization, Quantization, value.name))}}}"

    def _node(self, node: Node) -> str:
        op = node.op
        arguments = self._operands(node)
        kind = op.function if isinstance(op, Map) else type(op).__name__
        if not isinstance(op, Map):
            arguments += self._fields(op, type(op), node.name)
        results = ", ".join(map(self._definition, node.outputs))
        if isinstance(op, Unknown) and node.inputs:
            stand_in = f"{self.labels[node.output]} = {self._operand(node.inputs[0], node.name)}"
            self.written.append(f"{stand_in}  # holds if you delete the next line")
        sources = [node.name, *node.absorbed]
        origin = "" if sources == [node.output.name] else f" @ {', '.join(map(spelled, sources))}"
        types = ", ".join(type_text(y.type) for y in node.outputs)
        return f"{results} = {kind}({', '.join(arguments)}){origin}  # {types}"

    def _operands(self, node: Node) -> list[str]:
        """A function's scalars are bare numbers where they have the type of its last other operand."""
        texts = [self._operand(x, f"{node.name}.{index}") for index, x in enumerate(node.inputs)]
        numbers = [_SCALAR.fullmatch(text) for text in texts]
        others = [x for x, number in zip(node.inputs, numbers, strict=True) if not number]
        if (
            isinstance(node.op, Map)
            and others
            and {number[1] for number in numbers if number} == {others[-1].dtype.name}
        ):
            return [number[2] if number else text for number, text in zip(numbers, texts, strict=True)]
        return texts

    def _operand(self, value: Value, hint: str) -> str:
        if value not in self.labels and value.data is not None:
            if value.quantization is None and has_made_up_name(value):
                return self._array(value.data, hint)
            self.written.append(f"{self._definition(value)} = {self._array(value.data, value.name)}")
        return self.labels[value]

    def _array(self, array: np.ndarray, hint: str) -> str:
        elements = inline_elements(array)
        content = f"from {spelled(self.weights.add(array, hint))}" if elements is None else ", ".join(elements)
        return f"{type_text(TensorType(array.dtype, array.shape)).removesuffix('[]')}({content})"

    def _fields(self, record: Any, kind: type, hint: str) -> list[str]:
        texts = []
        for name, field in schema.fields(kind).items():
            text = self._attribute(getattr(record, name), field.hint, name, hint)
            if field.default is schema.REQUIRED or text != self._attribute(field.default, field.hint, name, hint):
                texts.append(f"{name}={text}")
        return texts

    def _attribute(self, value: Any, kind: Any, name: str, owner: str) -> str:
        if value is None:
            return "none"
        kind = schema.optional_of(kind) or kind
        if kind is int or schema.is_size(kind):
            return size_text(value)
        if kind in (float, bool):
            return number_text(kind(value))
        if kind is str:
            return quoted(value)
        if kind is np.dtype:
            return np.dtype(value).name
        if kind is TensorType:
            return type_text(value)
        if kind is np.ndarray:
            return self._array(np.asarray(value), f"{owner}.{name}")
        if kind is Graph:
            return self._subgraph(value, name)
        if typing.get_origin(kind) is tuple:
            items = zip(value, schema.item_hints(kind, len(value)) or [], strict=True)
            return f"[{', '.join(self._attribute(item, hint, name, owner) for item, hint in items)}]"
        return f"{{{', '.join(self._fields(value, kind, owner))}}}"

    def _subgraph(self, graph: Graph, role: str) -> str:
        self.subgraph_names[role] += 1
        name = f"{role}{self.subgraph_names[role]}"
        body = _GraphWriter(graph, self.weights, self.subgraph_names).lines()
        self.written += [f"graph {name} {{", *(f"    {line}" for line in body), "}"]
        return name
