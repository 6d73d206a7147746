"""Follows the ONNX types that the graph holds in a wider one, such as float16 and int4, from node to node."""

from collections.abc import Mapping, Sequence

from onnx import AttributeProto, defs, helper

from weebill.formats.onnx.files import working_type
from weebill.formats.onnx.registry import GraphAttribute, OnnxNode
from weebill.ir.graph import Value
from weebill.support.errors import UnsupportedError


class SourceTypes:
    def __init__(self) -> None:
        self._codes: dict[Value, int] = {}

    def of(self, x: Value | None) -> int | None:
        """None where it is the value's own type."""
        return self._codes.get(x) if x else None

    def note(self, x: Value, code: int | None) -> None:
        try:
            if code and code != helper.np_dtype_to_tensor_dtype(x.dtype) and working_type(code) == x.dtype:
                self._codes.setdefault(x, code)
        except UnsupportedError:
            pass

    def pass_on(self, sources: Sequence[Value | None], targets: Sequence[Value]) -> None:
        """Into or out of a subgraph, whose lists end as those of its node do."""
        for source, target in zip(reversed(sources), reversed(targets), strict=False):
            self.note(target, self.of(source))

    def note_results(
        self, n: OnnxNode, schema: defs.OpSchema | None, given: Mapping[str, AttributeProto], results: Sequence[Value]
    ) -> None:
        if subgraphs := [value for value in n.attributes.values() if isinstance(value, GraphAttribute)]:
            for subgraph in subgraphs:
                self.pass_on(subgraph.results, results)
            return
        for index, y in enumerate(results):
            if y not in n.inputs:
                self.note(y, _stated_type(given) or _inherited_type(n, schema, index, y))


def _stated_type(attributes: Mapping[str, AttributeProto]) -> int:
    stated = [attributes[name].i for name in ("to", "dtype", "output_dtype") if name in attributes]
    stated += [item.t.data_type or item.sparse_tensor.values.data_type for item in attributes.values()]
    return max(stated, default=0)


def _inherited_type(n: OnnxNode, schema: defs.OpSchema | None, output: int, y: Value) -> int | None:
    """That of the input which the schema gives the same type, or with no schema, of the first that is held alike."""
    if n.kind == "DequantizeLinear":
        return n.source_types[1]
    for index, x in enumerate(n.inputs):
        if x and x.dtype == y.dtype and (not schema or _kind(schema.inputs, index) == _kind(schema.outputs, output)):
            return n.source_types[index]
    return None


def _kind(parameters: Sequence[defs.OpSchema.FormalParameter], index: int) -> str:
    return parameters[min(index, len(parameters) - 1)].type_str
