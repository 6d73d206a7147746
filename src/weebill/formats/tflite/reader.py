"""Walks a file's subgraphs, and converts each operator."""

import math
import re
from collections.abc import Hashable, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np

from weebill.formats.custom import SourceNode, decompose
from weebill.formats.importer import Importer, ReadOptions
from weebill.formats.narrow_floats import BFLOAT16, rounded
from weebill.formats.terms import Term
from weebill.formats.tflite.file import Operator, Subgraph, load
from weebill.formats.tflite.metadata import read_metadata
from weebill.formats.tflite.operation import OPERATORS, OperatorCall
from weebill.formats.tflite.scope import TfliteModel, TfliteScope
from weebill.formats.tflite.signatures import choose_signature
from weebill.formats.tflite.spectra import on_complex_tensors
from weebill.formats.tflite.tensors import COMPLEX, DTYPES, PACKED_BITS, TfliteTensor
from weebill.ir.graph import Graph, Value
from weebill.ir.ops.builder import Builder
from weebill.support.errors import Error, UnsupportedError
from weebill.support.files import read_file
from weebill.support.limits import Budget, check_nodes, check_source_nesting

# With float outputs, these take uint8 weights for int8, which is how the first converters stored those.
_HYBRID = re.compile(r"FULLY_CONNECTED|CONV_2D|EMBEDDING_LOOKUP|SVDF|.*(LSTM|RNN)")
# The graph holds its bits in int64, which others would take for signed.
_TAKE_UINT64 = "SignalFilterBank", "SignalFilterBankSquareRoot"


def networks(path: Path) -> dict[str, list[str]]:
    """The names of each signature's inputs. The default signature is first."""
    signatures = load(path, read_file(path)).signatures
    return {name: [tensor.name for tensor in subgraph.inputs] for name, subgraph in signatures.items()}


def aliases(path: Path) -> dict[str, str]:
    return load(path, read_file(path)).aliases


def read(path: Path, options: ReadOptions, content: bytes | None = None) -> Graph:
    """With `content`, the path only names the model."""
    content = read_file(path) if content is None else content
    file = load(path, content)
    subgraphs, main, importer = file.subgraphs, choose_signature(file, options.network), Importer(options)
    _check_unstored(subgraphs)
    scope = TfliteScope(TfliteModel(subgraphs, importer), importer.builder, {})
    for tensor in (tensor for subgraph in subgraphs for tensor in subgraph.tensors if tensor.is_variable):
        tensor.check()
        scope.add_state(tensor, tensor.name, tensor.zero_filled())
    for tensor in main.inputs:
        tensor.check()
        shape = [None if size == -1 else size for size in tensor.held(tensor.signature)]
        scope.bind(tensor, importer.declare_input(tensor.name, tensor.dtype, shape))
    # Extreme scales overflow float32, as they do in C; the multipliers that they give are checked.
    with np.errstate(all="ignore"):
        _run(scope, main)
    names = [tensor.name for tensor in main.outputs]
    wanted = {tensor.name: scope.value(tensor) for tensor in main.tensors if tensor.name in (options.outputs or names)}
    importer.tensors.update(wanted)
    for key, state in scope.model.states.items():
        state.next = scope.variables[key]
    _drop_unread_states(importer.builder.graph, list(wanted.values()))
    graph = importer.finish(names)
    graph.metadata = read_metadata(content)
    return graph


def read_operators(operators: list[Operator], inputs: Sequence[TfliteTensor]) -> TfliteScope:
    """What a few operators mean by themselves. The graph of the scope's builder has these inputs, variables too."""
    importer = Importer(ReadOptions())
    scope = TfliteScope(TfliteModel([], importer), importer.builder, {})
    for x in inputs:
        value = importer.builder.input(x.name, x.dtype, x.held(x.shape))
        (scope.variables.__setitem__ if x.is_variable else scope.bind)(x, value)
    with np.errstate(all="ignore"):
        _run(scope, Subgraph([], [], [], operators))
    return scope


def _check_unstored(subgraphs: list[Subgraph]) -> None:
    """The file's size does not bound that of a variable or a sparse tensor."""
    budget, tensors = Budget(), [tensor for subgraph in subgraphs for tensor in subgraph.tensors]
    for tensor in tensors:
        budget.earn(id(tensor.stored), tensor.stored.size)
    budget.spend(sum(math.prod(tensor.shape) for tensor in tensors if tensor.is_variable or tensor.sparsity))


def call_subgraph(
    scope: TfliteScope, index: int, b: Builder, arguments: Sequence[Value], variables: dict[Hashable, Value]
) -> list[Value]:
    """Builds another subgraph with `b`. Its assignments go to `variables`."""
    subgraph, source = scope.model.subgraph(index), b.source
    check_source_nesting(scope.depth + 1)
    if len(arguments) != len(subgraph.inputs):
        raise Error(f"subgraph {index} takes {len(subgraph.inputs)} inputs, but is given {len(arguments)}")
    inner = TfliteScope(scope.model, b, variables, scope.depth + 1)
    for tensor, argument in zip(subgraph.inputs, arguments, strict=True):
        tensor.check()
        inner.bind(tensor, argument)
    _run(inner, subgraph)
    b.source = source
    return [inner.value(tensor) for tensor in subgraph.outputs]


def _run(scope: TfliteScope, subgraph: Subgraph) -> None:
    importer = scope.model.importer
    scope.model.operators += len(subgraph.operators)
    check_nodes(scope.model.operators)
    for position, operator in enumerate(subgraph.operators):
        name = operator.outputs[0].name if operator.outputs else f"operator {position}"
        operator = _with_signed_weights(operator)
        inputs = [scope.value(x) if x and (x.is_readable or x in scope.values) else None for x in operator.inputs]
        declared = [tensor.declared for tensor in operator.outputs]
        build = partial(_convert, scope, operator, inputs)
        results = importer.convert(scope.b, name, operator.kind, inputs, declared, build)
        if not operator.outputs and scope.b.graph.nodes and not scope.b.graph.nodes[-1].outputs:
            raise UnsupportedError(f"{name} ({operator.kind}) has a side effect that weebill cannot run")
        for tensor, value in zip(operator.outputs, results, strict=True):
            scope.bind(tensor, value)
            if scope.depth == 0:
                importer.define(tensor.name, value)
                scope.values[tensor] = importer.tensor(tensor.name)


def _convert(scope: TfliteScope, operator: Operator, inputs: list[Value | None]) -> list[Value]:
    custom = scope.model.importer.options.custom_operators.get(operator.kind)
    if not custom and operator.kind not in OPERATORS:
        raise UnsupportedError("")
    if operator.unsupported:
        raise UnsupportedError(f"it has {operator.unsupported}")
    for tensor in filter(None, [*operator.inputs, *operator.outputs]):
        if tensor.kind not in DTYPES or (tensor.kind == "uint64" and operator.kind not in _TAKE_UINT64):
            raise UnsupportedError(f"tensor {tensor.name!r} has the type {tensor.kind}")
        tensor.check()
    if custom:
        attributes = {**operator.options, "custom_options": operator.custom_options}
        results = decompose(custom, SourceNode(scope.b, inputs, attributes))
    else:
        is_complex = any(tensor and tensor.kind == COMPLEX for tensor in (*operator.inputs, *operator.outputs))
        converter = on_complex_tensors(operator.kind) if is_complex else OPERATORS[operator.kind]
        results = OperatorCall(scope, operator, inputs).results(converter)
    if len(results) != len(operator.outputs):
        raise Error(f"it gives {len(results)} outputs, but the file lists {len(operator.outputs)}")
    for tensor, value in zip(operator.outputs, results, strict=True):
        if value.dtype != tensor.dtype:
            raise Error(f"it gives {value.dtype}, but the file declares {tensor.kind}")
    return [_as_stored(scope.b, value, tensor) for value, tensor in zip(results, operator.outputs, strict=True)]


def _as_stored(b: Builder, value: Value, tensor: TfliteTensor) -> Value:
    """A type that the graph lacks is held in a wider one, which must keep to its range and its precision."""
    if tensor.kind == "bfloat16":
        return rounded(Term(b, value), BFLOAT16).value
    return b.clip(value, *tensor.limits) if tensor.kind in PACKED_BITS else value


def _with_signed_weights(operator: Operator) -> Operator:
    if not _HYBRID.fullmatch(operator.kind) or not operator.outputs or operator.outputs[0].kind != "float32":
        return operator

    def is_signed(x: TfliteTensor) -> bool:
        return x.kind == "uint8" and x.stored.size > 0 and x.has_scale and not x.zeros.any()

    return replace(operator, inputs=[replace(x, kind="int8") if x and is_signed(x) else x for x in operator.inputs])


def _drop_unread_states(graph: Graph, outputs: list[Value]) -> None:
    """A state that no output depends on would keep alive the part of the model that the user cut off."""
    updates = {state.current: state.next for state in graph.states}
    needed: set[Value] = set()
    waiting = list(outputs)
    while waiting:
        if (value := waiting.pop()) not in needed:
            needed.add(value)
            waiting += value.producer.inputs if value.producer else [updates.get(value, value)]
    graph.states = [state for state in graph.states if state.current in needed]
