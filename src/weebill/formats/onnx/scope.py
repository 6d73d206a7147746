"""Converts the nodes of one graph, subgraph or function body."""

from __future__ import annotations

import dataclasses
import functools
from collections import ChainMap
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from onnx import AttributeProto, helper

from weebill.formats.custom import SourceNode, decompose
from weebill.formats.importer import Importer
from weebill.formats.onnx.coverage import check_nothing_is_left, check_version, refuse_other_attributes
from weebill.formats.onnx.files import read_tensor, working_type
from weebill.formats.onnx.functions import default_attributes, find_schema, standard_body
from weebill.formats.onnx.ordering import names_read, needed_nodes, node_name
from weebill.formats.onnx.registry import CONVERTERS, Converter, GraphAttribute, OnnxNode
from weebill.formats.onnx.source_types import SourceTypes
from weebill.formats.onnx.squeezing import Ranks, ignores_rank, passes_open_axes, unsqueezed
from weebill.ir.graph import TensorType, Value
from weebill.ir.ops import Squeeze
from weebill.ir.ops.builder import Builder
from weebill.support.errors import Error, UnsupportedError
from weebill.support.limits import check_nodes, check_source_nesting

OLDEST_OPSET = 7


@dataclass
class OnnxModel:
    """What all the scopes of a model share."""

    importer: Importer
    file: Path | None
    functions: dict[tuple[str, str], onnx.FunctionProto]
    ranks: Ranks
    types: SourceTypes = field(default_factory=SourceTypes)
    nodes: int = 0  # the source's, of which some build nothing
    _sizes: dict[tuple[str, str], int] = field(default_factory=dict)

    def read(self, tensor: onnx.TensorProto | onnx.SparseTensorProto) -> np.ndarray:
        return read_tensor(tensor, self.file, self.importer.builder.budget)

    def inlined_size(self, node: onnx.NodeProto, depth: int) -> int:
        """A few functions that call each other can stand for more nodes than there is time to convert."""
        key = _function_key(node)
        if key in self.functions and key not in self._sizes:
            check_source_nesting(depth)
            self._sizes[key] = sum(self.inlined_size(inner, depth + 1) for inner in self.functions[key].node)
        return 1 + self._sizes.get(key, 0)


@dataclass
class OnnxScope:
    model: OnnxModel
    opsets: Mapping[str, int]
    names: ChainMap[str, Value | None] = field(default_factory=ChainMap)
    arguments: Mapping[str, AttributeProto] = field(default_factory=dict)  # of the function being inlined
    depth: int = 0

    def tensor(self, name: str) -> Value:
        if (value := self.names.get(name)) is None:
            raise Error(f"tensor {name!r} is used, but nothing defines it")
        return value

    def define(self, b: Builder, name: str, value: Value) -> None:
        if self.depth == 0:
            self.model.importer.define(name, value)
            value = self.model.importer.tensor(name)
        self.names[name] = value

    def define_stored(self, b: Builder, graph: onnx.GraphProto) -> None:
        for tensor in (*graph.initializer, *graph.sparse_initializer):
            header = tensor if isinstance(tensor, onnx.TensorProto) else tensor.values
            if header.name not in self.names.maps[0]:
                value = b.constant(self._read(tensor))
                value.name = header.name
                self.model.types.note(value, header.data_type)
                self.define(b, header.name, value)

    def convert_graph(self, b: Builder, graph: onnx.GraphProto, outputs: Iterable[str]) -> None:
        """A node that cannot be converted becomes an Unknown one, so that all of them can be listed."""
        declared = {info.name: info for info in (*graph.value_info, *graph.output)}
        for node in needed_nodes(graph.node, outputs):
            for name in sorted(names_read(node)):
                if name and name not in self.names:
                    raise Error(f"node {node_name(node)!r} reads tensor {name!r}, but nothing defines it")
            inputs = self._inputs(node)
            types = [_static_type(declared.get(name)) for name in node.output]
            build = functools.partial(self._convert, b, node, inputs)
            results = self.model.importer.convert(b, node_name(node), _kind(node), inputs, types, build)
            self._define_outputs(b, node, results)

    def _inputs(self, node: onnx.NodeProto) -> list[Value | None]:
        omitted = {name for name in node.input if not name or (name in self.names and self.names[name] is None)}
        return [None if name in omitted else self.tensor(name) for name in node.input]

    def _define_outputs(self, b: Builder, node: onnx.NodeProto, results: Sequence[Value]) -> None:
        for name, value in zip(node.output, results, strict=False):
            if name:
                self.define(b, name, value)

    def _convert(self, b: Builder, node: onnx.NodeProto, inputs: list[Value | None]) -> Sequence[Value]:
        self.model.nodes += 1
        check_nodes(self.model.nodes)
        b.budget.start_operator()  # a function's nodes do not pass through the importer
        kind, domain = _kind(node), _domain(node.domain)
        opset = self.opsets.get(domain, 1)
        if not domain and not OLDEST_OPSET <= opset <= onnx.defs.onnx_opset_version():
            raise UnsupportedError(f"opset {opset} (supported: {OLDEST_OPSET} to {onnx.defs.onnx_opset_version()})")
        schema = None if domain else find_schema(kind, opset)
        given = self._given_attributes(node)
        attributes = default_attributes(schema) | given
        wanted = max(index + 1 for index, name in enumerate(node.output) if name)
        if custom := self.model.importer.options.custom_operators.get(kind):
            decoded = {name: self._decode(attribute, inputs) for name, attribute in attributes.items()}
            results = decompose(custom, SourceNode(b, self._settled(b, inputs), decoded))
        elif function := self.model.functions.get(_function_key(node)):
            check_nodes(self.model.inlined_size(node, self.depth + 1))
            results = self._inline(b, function, inputs, attributes, wanted)
        elif converter := CONVERTERS.get(kind):
            check_version(schema, domain, opset)
            decoded = {name: self._decode(attribute, inputs) for name, attribute in attributes.items()}
            call = OnnxNode(node.op_type, opset, inputs, decoded, wanted, [*map(self.model.types.of, inputs)])
            results = self._call(b, converter, call)
            check_nothing_is_left(call, schema)
            self.model.types.note_results(call, schema, given, results)
        elif schema:
            refuse_other_attributes(given, schema.attributes)
            inputs = self._settled(b, inputs)
            names = [name if x else "" for name, x in zip(node.input, inputs, strict=True)]
            resolved = onnx.NodeProto(op_type=kind, input=names, output=node.output, attribute=given.values())
            results = self._inline(b, standard_body(schema, resolved, inputs), inputs, attributes, wanted)
        else:
            raise UnsupportedError("")
        if len(results) < wanted:
            raise UnsupportedError(f"{wanted} outputs (supported: {len(results)})")
        return results

    def _call(self, b: Builder, converter: Converter, call: OnnxNode) -> list[Value]:
        is_open = any(x and x.is_squeezed for x in call.inputs)
        stays_open = is_open and passes_open_axes(call)
        if stays_open or (is_open and ignores_rank(call)):
            call.inputs = [x and unsqueezed(x) for x in call.inputs]
        call.inputs = self._settled(b, call.inputs)
        built = converter(b, call)
        results = [built] if isinstance(built, Value) else list(built)
        return [b.add(Squeeze(), y) for y in results] if stays_open else results

    def _settled(self, b: Builder, inputs: list[Value | None]) -> list[Value | None]:
        return [x and self.model.ranks.settled(b, x) for x in inputs]

    def _given_attributes(self, node: onnx.NodeProto) -> dict[str, AttributeProto]:
        given = {item.name: item for item in node.attribute if not item.ref_attr_name}
        for item in node.attribute:
            if item.ref_attr_name and item.ref_attr_name in self.arguments:
                if names_read(onnx.NodeProto(attribute=[self.arguments[item.ref_attr_name]])):
                    raise UnsupportedError("a graph that is passed to a function and reads tensors from around it")
                given[item.name] = AttributeProto()
                given[item.name].CopyFrom(self.arguments[item.ref_attr_name])
                given[item.name].name = item.name
        return given

    def _decode(self, attribute: AttributeProto, inputs: Sequence[Value | None]) -> Any:
        value = helper.get_attribute_value(attribute)
        match attribute.type:
            case AttributeProto.STRING:
                return value.decode()
            case AttributeProto.STRINGS:
                return [item.decode() for item in value]
            case AttributeProto.TENSOR | AttributeProto.SPARSE_TENSOR:
                return self._read(value)
            case AttributeProto.GRAPH:
                return GraphAttribute(functools.partial(self._subgraph, value, inputs))
        return value

    def _read(self, tensor: onnx.TensorProto | onnx.SparseTensorProto) -> np.ndarray:
        array = self.model.read(tensor)
        if self.depth:  # a function's body is read again at each call
            budget = self.model.importer.builder.budget
            budget.earn(hash(tensor.SerializeToString()), array.size)
            budget.spend(array.size)
        return array

    def _nested(self, **changes: Any) -> OnnxScope:
        check_source_nesting(self.depth + 1)
        return dataclasses.replace(self, depth=self.depth + 1, **changes)

    def _subgraph(
        self, graph: onnx.GraphProto, inputs: Sequence[Value | None], b: Builder, arguments: Sequence[Value]
    ) -> list[Value]:
        if len(arguments) != len(graph.input):
            raise Error(f"its subgraph takes {len(graph.input)} inputs, but should take {len(arguments)}")
        self.model.types.pass_on(inputs, arguments)
        names = {info.name: x for info, x in zip(graph.input, arguments, strict=True)}
        inner, source = self._nested(names=self.names.new_child({**names})), b.source
        outputs = [info.name for info in graph.output]
        inner.define_stored(b, graph)
        inner.convert_graph(b, graph, outputs)
        b.source = source
        return [self.model.ranks.settled(b, inner.tensor(name)) for name in outputs]

    def _inline(
        self,
        b: Builder,
        function: onnx.FunctionProto,
        inputs: list[Value | None],
        attributes: dict[str, AttributeProto],
        wanted: int,
    ) -> list[Value]:
        inner = self._nested(
            names=ChainMap(dict.fromkeys(function.input) | dict(zip(function.input, inputs, strict=False))),
            opsets={**self.opsets, **opset_versions(function)},
            arguments={item.name: item for item in function.attribute_proto} | attributes,
        )
        outputs = function.output[:wanted]
        for node in needed_nodes(function.node, outputs):
            try:
                inner._define_outputs(b, node, inner._convert(b, node, inner._inputs(node)))
            except UnsupportedError as error:
                if error.__cause__:  # a deeper function has named the operator
                    raise
                raise UnsupportedError(f"it is made of {_kind(node)}, {error}".removesuffix(", ")) from error
        # A body need not define an optional output that the node skips.
        return [inner.names.get(name) or inner.tensor(outputs[-1]) for name in outputs]


def opset_versions(owner: onnx.ModelProto | onnx.FunctionProto) -> dict[str, int]:
    return {_domain(entry.domain): entry.version for entry in owner.opset_import}


def qualified(domain: str, name: str) -> str:
    return f"{domain}.{name}" if _domain(domain) else str(name)


def _domain(name: str) -> str:
    return "" if name == "ai.onnx" else name


def _kind(node: onnx.NodeProto) -> str:
    return qualified(node.domain, node.op_type)


def _function_key(node: onnx.NodeProto) -> tuple[str, str]:
    return _kind(node), getattr(node, "overload", "")


def _static_type(info: onnx.ValueInfoProto | None) -> TensorType | None:
    if info is None or not info.type.tensor_type.HasField("shape"):
        return None
    shape = tuple(dim.dim_value for dim in info.type.tensor_type.shape.dim)
    try:
        return TensorType(working_type(info.type.tensor_type.elem_type), shape) if min(shape, default=1) > 0 else None
    except UnsupportedError:
        return None
