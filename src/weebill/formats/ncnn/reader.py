"""Walks the layers of an ncnn model in order."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np

from weebill.errors import Error, UnsupportedError
from weebill.files import read_text
from weebill.formats.custom import SourceNode, decompose
from weebill.formats.importer import Importer, ReadOptions
from weebill.formats.ncnn.inputs import InputTypes
from weebill.formats.ncnn.layer import OPERATORS, Layer
from weebill.formats.ncnn.param import LineError, Record, parse
from weebill.formats.ncnn.weights import Weights, WeightsError
from weebill.graph import Graph, Value
from weebill.ops.dtypes import FLOAT32, INT8


def read(path: Path, options: ReadOptions) -> Graph:
    """`path` is the .param file. The weights are in the .bin file of the same name."""
    text = read_text(path, errors="backslashreplace")
    try:
        with np.errstate(all="ignore"):
            return _Reader(parse(text), Weights(path), options).read()
    except LineError as error:
        raise Error(f"{path}, {error}") from error


class _Reader:
    def __init__(self, records: list[Record], weights: Weights, options: ReadOptions) -> None:
        self.records = records
        self.weights = weights
        self.importer = Importer(options)
        self.input_types = InputTypes(records)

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

    def _layer(self, record: Record) -> None:
        importer = self.importer
        for name in record.outputs:
            if name in importer.tensors:
                raise Error(f"expected a new name for each output, but there is already a blob {name!r}")
        if record.kind == "Input":
            for name in record.outputs:
                shape = None if name in importer.options.shapes else self.input_types.shape(record, name)
                importer.declare_input(name, self.input_types.dtype(name), shape)
            return
        operator = OPERATORS.get(record.kind)
        parameters = record.resolve(operator.parameters if operator else {})
        inputs = [importer.tensor(name) for name in record.inputs]
        layer = Layer(record.kind, parameters, inputs, len(record.outputs), self.weights)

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
