"""Float operators between DEQUANTIZE and QUANTIZE become integer ones, within TFLite's rules for their labels.

An operator that has no integer kernel, or whose result nothing rounds, stays in floats between the two.
"""

from collections import defaultdict
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from weebill.backends.tflite import tensors
from weebill.backends.tflite.emitter import Emitted, Emitter, alive
from weebill.backends.tflite.fusion import CLAMPS, LAYERS
from weebill.backends.tflite.integers import ONNX_ROUNDING
from weebill.backends.tflite.tensors import constant, fixed_label, label_of
from weebill.formats.tflite.quantization import code_range
from weebill.formats.tflite.tensors import TfliteTensor
from weebill.ir.graph import Quantization
from weebill.ir.ops.dtypes import FLOAT32, INT8, INT16, INT32, INT64, UINT8, holds_all, limits
from weebill.ir.ops.linear import extreme_sums
from weebill.ir.ops.quantized import encoded

MAX_COARSENING = 2  # of a result whose label TFLite dictates. One that would lose more is computed in floats
MAX_MULTIPLIER = 256  # of a layer. XNNPACK does not load a file that has a larger one

_MOVERS = {"RESHAPE", "TRANSPOSE", "STRIDED_SLICE", "REVERSE_V2", "BROADCAST_TO", "GATHER", "PAD", "MAX_POOL_2D"}
_MOVERS |= {"RESIZE_NEAREST_NEIGHBOR", "DEPTH_TO_SPACE", "SPACE_TO_DEPTH", "REDUCE_MAX", "REDUCE_MIN"}
_CHOOSERS = {"CONCATENATION", "PADV2", "MAXIMUM", "MINIMUM", *CLAMPS}  # among several inputs, or constants
_AVERAGES = {"AVERAGE_POOL_2D", "RESIZE_BILINEAR"}
_FIXED = {"LOGISTIC", "TANH", "SOFTMAX"}
_RESCALING = {"ADD", "SUB", "MUL", "MEAN", "SUM", "BATCH_MATMUL", "LEAKY_RELU", "ABS", "EXP"}
_RESCALING_BYTES = {"HARD_SWISH", "PRELU", "GELU", "ELU"}
_NOT_OF_INT16 = {"DEPTH_TO_SPACE", "SPACE_TO_DEPTH", *_RESCALING_BYTES}


class Format(NamedTuple):
    """Bytes are always signed here."""

    dtype: np.dtype
    label: Quantization

    @classmethod
    def of(cls, x: TfliteTensor) -> "Format":
        return (
            cls(x.dtype, x.quantization)
            if x.dtype != UINT8
            else cls(INT8, tensors.in_type(x.quantization, UINT8, INT8))
        )

    def in_type(self, dtype: np.dtype) -> "Format":
        return Format(dtype, tensors.in_type(self.label, self.dtype, dtype))


def in_integers(e: Emitter, operators: list[Emitted], outputs: list[TfliteTensor]) -> list[Emitted]:
    """`e` is empty."""
    converter = _Converter(e, _wanted_formats(operators, outputs), operators)
    for operator in operators:
        converter.visit(operator)
    return alive(e.operators, outputs)


def with_real_weights(operators: list[Emitted], outputs: list[TfliteTensor]) -> list[Emitted]:
    """For the layers that stay in floats. tflite-micro's DEQUANTIZE would give every channel the first one's scale."""
    reals: dict[TfliteTensor | None, TfliteTensor] = {}
    for operator in operators:
        if operator.kind == "DEQUANTIZE" and (x := operator.given[0]).scales.size > 1 and x.data is not None:
            reals[operator.output] = constant(_real(x), FLOAT32, name=x.name)
    return alive([replace(own, inputs=[reals.get(x, x) for x in own.inputs]) for own in operators], outputs)


def _wanted_formats(operators: list[Emitted], outputs: list[TfliteTensor]) -> dict[TfliteTensor, Format]:
    """Of the floats that all their readers round in one way, at once or after moving them."""
    asked: defaultdict[TfliteTensor, set[Format | None]] = defaultdict(set, {y: {None} for y in outputs})
    for operator in reversed(operators):
        formats: set[Format | None] = {None}
        if operator.is_qdq:
            formats = {Format.of(operator.output)}
        elif operator.kind in _MOVERS | _CHOOSERS:
            formats = asked[operator.output]
        for x in operator.given:
            asked[x] |= formats
    return {x: only for x, formats in asked.items() if len(formats) == 1 and (only := next(iter(formats)))}


class _Converter:
    """`_codes` has integers for the floats, and for the unsigned bytes, that are known so."""

    def __init__(self, e: Emitter, wanted: dict[TfliteTensor, Format], operators: list[Emitted]) -> None:
        self._e, self._wanted = e, wanted
        self._codes: dict[TfliteTensor, TfliteTensor] = {}
        self._dictated: set[TfliteTensor] = set()
        self._converted: dict[tuple[TfliteTensor, Format], TfliteTensor] = {}
        self._readers: defaultdict[TfliteTensor, list[Emitted]] = defaultdict(list)
        for operator in operators:
            for x in operator.given:
                self._readers[x].append(operator)

    def visit(self, operator: Emitted) -> None:
        e = self._e
        e.node = operator.node
        x = operator.inputs[0] if operator.inputs else None
        if x and operator.kind == "DEQUANTIZE" and x.is_quantized:
            self._codes[operator.output] = self._codes.get(x, x)
            e.operators.append(replace(operator, inputs=[self._codes[operator.output]]))
        elif x and operator.is_qdq:
            y = operator.output
            self._give(y, self._in_format(x, Format.of(y)))
            if self._codes.get(x) in self._dictated and all(reader.kind == "DEQUANTIZE" for reader in self._readers[y]):
                self._codes[y] = self._codes[x]  # TFLite's label takes the place of the source's, so it rounds once
        elif any(x in self._codes for x in operator.given) and (result := self._integer_result(operator)):
            self._give(operator.output, result)
        else:
            e.operators.append(operator)

    def _give(self, y: TfliteTensor, codes: TfliteTensor) -> None:
        """The tensor itself is made too, for the readers that take no codes."""
        self._codes[y] = codes
        if y.dtype == codes.dtype:
            self._e.operator("RESHAPE", [codes, constant(y.shape)], [y])
        else:
            self._e.operator("DEQUANTIZE" if y.dtype == FLOAT32 else "QUANTIZE", [codes], [y])

    def _in_format(self, x: TfliteTensor, wanted: Format) -> TfliteTensor:
        source = self._codes.get(x, x)
        if source.is_quantized and (source.dtype, source.quantization) == wanted:
            return source
        if (source, wanted) not in self._converted:
            if (data := _real(source)) is not None:
                result = constant(encoded(data, *wanted), *wanted, source.name)
            else:
                result = self._e.emit("QUANTIZE", [source], dtype=wanted.dtype, label=wanted.label)
                result.name = f"{x.name}/{wanted.dtype}"
                self._e.note_inexact(ONNX_ROUNDING)
            self._converted[source, wanted] = result
        return self._converted[source, wanted]

    def _format(self, x: TfliteTensor) -> Format | None:
        return Format.of(codes) if (codes := self._codes.get(x)) and codes.scales.size == 1 else None

    def _emit(self, operator: Emitted, inputs: list[TfliteTensor], result: Format) -> TfliteTensor:
        y = tensors.tensor(operator.output.name, result.dtype, operator.output.shape, result.label)
        options = operator.options.copy()
        if result.dtype == INT16:
            options["PotScaleInt16"] = False
        inexact = "" if operator.kind in _MOVERS | _CHOOSERS else ONNX_ROUNDING
        self._e.operators.append(replace(operator, inputs=list(inputs), outputs=[y], options=options, inexact=inexact))
        return y

    def _integer_result(self, operator: Emitted) -> TfliteTensor | None:
        if len(operator.outputs) != 1 or label_of(operator.output) != label_of(operator.given[0]):
            return None
        kind, x, wanted = operator.kind, operator.given[0], self._wanted.get(operator.output)
        own = self._format(x)
        if kind in LAYERS:
            return self._layer(operator, wanted) if wanted else None
        if kind in _CHOOSERS:
            return self._chosen(operator, wanted)
        if not own or (own.dtype == INT16 and kind in _NOT_OF_INT16):
            return None
        if kind in _FIXED:
            result = Format(own.dtype, fixed_label(kind, own.dtype))
            is_gate = kind == "LOGISTIC" and all(self._gates(reader, x) for reader in self._readers[operator.output])
            fits = (is_gate and self._readers[operator.output]) or _is_fine_enough(result, wanted)
            if not fits:
                return None
            self._dictated.add(y := self._emit(operator, [self._in_format(x, own)], result))
            return y
        if kind == "RESIZE_NEAREST_NEIGHBOR" and (repeated := self._repeated(operator, self._in_format(x, own))):
            return repeated
        if kind in _MOVERS or (kind in _AVERAGES and _is_fine_enough(own, wanted)):
            if operator.options.get("FusedActivationFunction") and not wanted:
                return None
            return self._emit(operator, [self._in_format(x, own), *operator.given[1:]], own)
        if kind in _RESCALING | _RESCALING_BYTES and wanted:
            inputs = [self._operand(x, wanted.dtype) if x.dtype == FLOAT32 else x for x in operator.given]
            given = list(filter(None, inputs))
            overflows = kind in ("ADD", "SUB") and not all(_can_be_added(x, wanted) for x in given)
            return self._emit(operator, given, wanted) if all(inputs) and not overflows else None
        return None

    def _repeated(self, resize: Emitted, x: TfliteTensor) -> TfliteTensor | None:
        """Upsampling of bytes, as copies side by side. XNNPACK would leave the operator itself to LiteRT."""
        e, (batch, height, width, channels), shape = self._e, x.shape, resize.output.shape
        factors = shape[1] / height, shape[2] / width
        if x.dtype == INT16 or resize.options["AlignCorners"] or not {*factors} <= {1, 2, 4}:
            return None
        down, across = map(int, factors)
        x = (
            e.emit("CONCATENATION", [x] * across, (batch, height, width, across * channels), Axis=3)
            if across > 1
            else x
        )
        x = e.emit("CONCATENATION", [x] * down, (batch, height, down * width, x.shape[3]), Axis=2) if down > 1 else x
        return e.reshape(x, shape)

    def _gates(self, reader: Emitted, x: TfliteTensor) -> bool:
        """Whether it completes a SiLU, which rounds its logistic function too."""
        return reader.kind == "MUL" and x in reader.inputs and reader.output in self._wanted

    def _operand(self, x: TfliteTensor, dtype: np.dtype) -> TfliteTensor | None:
        own = self._format(x)
        if own and dtype == INT16 and (codes := self._codes[x]).data is not None:  # a constant is stored in its least
            return constant(codes.data.astype(INT16) - codes.zero, INT16, Quantization(codes.scale, 0), codes.name)
        return self._in_format(x, own) if own and own.dtype == dtype else None

    def _chosen(self, operator: Emitted, wanted: Format | None) -> TfliteTensor | None:
        """Rounding never falls, so it can come before the choice."""
        kind, data = operator.kind, [x for x in operator.given if x.dtype != INT32]
        formats = {self._format(x) for x in data if _real(self._codes.get(x, x)) is None}
        result = wanted or (formats.pop() if len(formats) == 1 else None)
        if not result:
            return None
        stand_in = tensors.tensor("", result.dtype, (), result.label)
        numbers = [real for x in data if (real := _real(self._codes.get(x, x))) is not None]
        numbers += [np.array([n for n in CLAMPS.get(kind, ()) if n < np.inf], FLOAT32)]
        if not wanted and not all(_is_kept(array, result) for array in numbers):
            return None
        inputs = [x if x.dtype == INT32 else self._in_format(x, result) for x in operator.given]
        low, high = limits(result.dtype)
        idle_code = {"MAXIMUM": low, "MINIMUM": high, "PADV2": result.label.zero}.get(kind)
        if (codes := inputs[-1].data) is not None and (codes == idle_code).all():
            if kind == "PADV2":
                return self._emit(replace(operator, kind="PAD"), inputs[:2], result)
            if inputs[0].shape == operator.output.shape:
                return inputs[0]
        if kind in CLAMPS and code_range(stand_in, CLAMPS[kind]) == (low, high):
            return inputs[0]
        return self._emit(operator, inputs, result)

    def _layer(self, operator: Emitted, wanted: Format) -> TfliteTensor | None:
        inputs, place = operator.given, 2 * (operator.kind == "TRANSPOSE_CONV")
        own, weights, bias = (
            self._format(inputs[place]),
            self._codes.get(inputs[1]),
            _real(self._codes.get(inputs[-1], inputs[-1])),
        )
        if not own or own.dtype != wanted.dtype or not weights or weights.data is None or bias is None:
            return None
        if weights.dtype == UINT8 and own.dtype == INT8:  # the older kernels, which take a zero point for the weights
            own, wanted = own.in_type(UINT8), wanted.in_type(UINT8)
        elif weights.dtype != INT8 or weights.zeros.any():
            return None
        unit = weights.scales * np.float32(own.label.scale)
        with np.errstate(all="ignore"):
            steps = np.rint(bias.astype(np.float64) / unit)
        rows = np.moveaxis(
            weights.data.astype(INT16) - int(weights.zeros[0]), -(operator.kind == "DEPTHWISE_CONV_2D"), 0
        )
        sums = extreme_sums(rows, steps, own.dtype, own.label.zero)
        fits = np.abs(sums).max() < 2**47 if own.dtype == INT16 else holds_all(INT32, sums)
        fits = fits and unit.max() < MAX_MULTIPLIER * wanted.label.scale
        if not fits or not (np.abs(steps * unit - bias) <= wanted.label.scale / 2).all():
            return None
        inputs[place], inputs[1] = self._in_format(inputs[place], own), weights
        inputs[-1] = tensors.scaled(steps.astype(INT64 if own.dtype == INT16 else INT32), unit, name=inputs[-1].name)
        return self._emit(operator, inputs, wanted)


def _real(x: TfliteTensor) -> np.ndarray | None:
    """The numbers of a constant."""
    if x.data is None or not x.has_scale:
        return x.data
    return (x.data.astype(FLOAT32) - x.broadcast(x.zeros).astype(FLOAT32)) * x.broadcast(x.scales)


def _is_kept(numbers: np.ndarray, by: Format) -> bool:
    return np.array_equal((encoded(numbers, *by).astype(FLOAT32) - by.label.zero) * np.float32(by.label.scale), numbers)


def _can_be_added(x: TfliteTensor, result: Format) -> bool:
    """The kernels stop the program unless their last multiplier is below 1."""
    return 2 * x.scale < result.label.scale * 2 ** (15 if result.dtype == INT16 else 20)


def _is_fine_enough(own: Format, wanted: Format | None) -> bool:
    return wanted is not None and own.label.scale <= MAX_COARSENING * wanted.label.scale
