"""Walks the layers of an ncnn model in order."""

from collections.abc import Callable, Collection, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np

from weebill.formats.custom import SourceNode, decompose
from weebill.formats.importer import Importer, ReadOptions
from weebill.formats.ncnn.inputs import AXES, INPUT_PARAMETERS, InputTypes
from weebill.formats.ncnn.layer import OPERATORS, NcnnLayer
from weebill.formats.ncnn.metadata import read_metadata, with_image_size
from weebill.formats.ncnn.param import LayerLine, LineError, parse
from weebill.formats.ncnn.weights import Weights, WeightsError
from weebill.formats.size_hints import at_hints, hinted_shapes
from weebill.ir.graph import Graph, Value, dims
from weebill.ir.ops import Unknown
from weebill.ir.ops.dtypes import FLOAT32, INT8
from weebill.support.errors import Error, UnsupportedError
from weebill.support.files import read_text


def read(path: Path, options: ReadOptions) -> Graph:
    """`path` is the .param file. The weights are in the .bin file of the same name."""
    text, metadata = read_text(path, errors="backslashreplace"), read_metadata(path)
    try:
        with np.errstate(all="ignore"):
            graph = _with_free_sizes(partial(_Reader, with_image_size(parse(text), metadata), path, options))
    except LineError as error:
        raise Error(f"{path}, {error}") from error
    return replace(graph, metadata=metadata)


def _with_free_sizes(reader: Callable[[Collection[str] | None], "_Reader"]) -> Graph:
    """ncnn runs any size, whatever its Input layers say. So only the sizes that the layers depend on stay pinned."""
    pinned = reader(())
    try:
        graph = pinned.read()
    except Error:
        if pinned.has_hints:  # they may be what is wrong
            with suppress(Error):
                return reader(None).read()
        raise
    for loose in (AXES, *([axis] for axis in reversed(AXES))) if pinned.has_hints else ():
        with suppress(Error):
            free = reader(loose)
            candidate = free.read()
            if hinted_shapes(candidate.inputs) and _agrees(free.importer, pinned.importer):
                return candidate
    return graph


def _agrees(free: Importer, pinned: Importer) -> bool:
    """Whether the model with free sizes is the pinned one at the hints, and takes other sizes too."""
    if any(isinstance(node.op, Unknown) for node in free.builder.graph.walk()):
        return False
    for rule in free.builder.graph.conditions:
        gap = at_hints(rule.left - rule.right)
        if gap == rule.left - rule.right:
            continue
        equals_number = rule.equal and (isinstance(rule.left, int) or isinstance(rule.right, int))
        is_fixed = equals_number and at_hints(rule.left - rule.right, times=2) != 0  # a broadcast's rule fixes nothing
        if is_fixed or (isinstance(gap, int) and (gap < 0 or (rule.equal and gap))):
            return False
    return all(_at_hints(x) == _at_hints(pinned.tensors[name]) for name, x in free.tensors.items())


def _at_hints(x: Value) -> list[object]:
    return [None if dims.counts([size]) else at_hints(size) for size in x.shape]


class _Reader:
    def __init__(
        self, records: list[LayerLine], path: Path, options: ReadOptions, loose: Collection[str] | None
    ) -> None:
        self.records = records
        self.weights = Weights(path)
        self.importer = Importer(options)
        self.input_types = InputTypes(records)
        self.loose = loose
        inputs = [record for record in records if record.kind == "Input"]
        self.has_hints = any(x.parameters and not options.shapes.keys() >= {*x.outputs} for x in inputs)

    def read(self) -> Graph:
        for record in self.records:
            try:
                self._layer(record)
            except LineError:
                raise
            except WeightsError as error:
                raise LineError(record.line, f"{error}{self._doubt()}") from error
            except Error as error:
                raise LineError(record.line, str(error)) from error
        try:
            self.weights.finish()
        except WeightsError as error:
            raise Error(f"{error}{self._doubt()}") from error
        return self._finish()

    def _layer(self, record: LayerLine) -> None:
        importer = self.importer
        for name in record.outputs:
            if name in importer.tensors:
                raise Error(f"expected a new name for each output, but there is already a blob {name!r}")
        if record.kind == "Input":
            record.refuse_others(INPUT_PARAMETERS)
            for name in record.outputs:
                shape = None if name in importer.options.shapes else self.input_types.shape(record, name, self.loose)
                importer.declare_input(name, self.input_types.dtype(name), shape)
            return
        operator = OPERATORS.get(record.kind)
        if operator and record.kind not in importer.options.custom_operators:
            record.refuse_others(operator.parameters)
        parameters = record.resolve(operator.parameters if operator else {})
        inputs = [importer.tensor(name) for name in record.inputs]
        layer = NcnnLayer(record.kind, parameters, inputs, len(record.outputs), self.weights)

        def build() -> list[Value]:
            results: Value | Sequence[Value]
            if custom := importer.options.custom_operators.get(record.kind):
                results = decompose(custom, SourceNode(importer.builder, inputs, record.untyped_parameters()))
            elif operator:
                results = operator.convert(importer.builder, layer)
            else:
                raise UnsupportedError("")
            results = [results] if isinstance(results, Value) else list(results)
            if len(results) < layer.output_count:
                raise Error(f"expected at most {len(results)} outputs, but it has {layer.output_count}")
            return results

        unknown_types = [None] * layer.output_count
        results = importer.convert(importer.builder, record.name, record.kind, inputs, unknown_types, build)
        for name, value in zip(record.outputs, results, strict=False):
            importer.define(name, value)

    def _finish(self) -> Graph:
        importer = self.importer
        ends = [name for record in self.records for name in record.outputs if not self.input_types.readers[name]]
        for name in importer.options.outputs or ends:
            value = importer.tensors.get(name)
            if value is not None and value.dtype == INT8:  # ncnn hands out an int8 blob as floats
                importer.tensors[name] = importer.builder.cast(value, FLOAT32)
        return importer.finish(ends)

    def _doubt(self) -> str:
        unknown = sorted({record.kind for record in self.records} - {"Input", *OPERATORS})
        return f" (unless there are weights for {', '.join(unknown)}, which weebill does not know)" if unknown else ""
