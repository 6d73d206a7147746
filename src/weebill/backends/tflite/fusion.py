"""Joins neighbouring operators, as TFLite's converter does."""

from collections import Counter
from dataclasses import replace

import numpy as np
from tflite import ActivationFunctionType as Activation

from weebill.backends.tflite.emitter import Emitted, alive
from weebill.backends.tflite.tensors import constant, label_of
from weebill.formats.tflite.tensors import TfliteTensor
from weebill.ir.ops.dtypes import FLOAT32

LAYERS = ("CONV_2D", "DEPTHWISE_CONV_2D", "FULLY_CONNECTED", "TRANSPOSE_CONV")
CLAMPS = {"RELU": (0.0, np.inf), "RELU6": (0.0, 6.0), "RELU_N1_TO_1": (-1.0, 1.0)}  # these can be fused

_FUSE_ACTIVATIONS = (*LAYERS, "CONV_3D", "ADD", "SUB", "MUL", "AVERAGE_POOL_2D", "MAX_POOL_2D")
_REDUCTIONS = ("MEAN", "SUM", "REDUCE_MAX", "REDUCE_MIN", "REDUCE_PROD")


def fuse(operators: list[Emitted], outputs: list[TfliteTensor]) -> list[Emitted]:
    uses = Counter([*outputs, *(x for operator in operators for x in operator.given)])
    makers: dict[TfliteTensor | None, Emitted] = {}
    same: dict[TfliteTensor | None, TfliteTensor] = {}
    reals: dict[TfliteTensor, TfliteTensor] = {}
    fused: list[Emitted] = []

    def hides_layer(view: Emitted) -> bool:
        """A transposed convolution is cropped where its padding is of neither kind."""
        source = makers.get(view.inputs[0]) if view.kind == "STRIDED_SLICE" else None
        return view.kind == "RESHAPE" or bool(source and source.kind == "TRANSPOSE_CONV" and uses[source.output] == 1)

    def add(operator: Emitted) -> None:
        before = makers.get(operator.inputs[0]) if operator.inputs and operator.outputs else None
        if before and len(before.outputs) == 1:
            is_sole = uses[before.output] == 1
            if is_sole and operator.kind in CLAMPS and operator.output.dtype == FLOAT32 and hides_layer(before):
                activated = replace(operator.output, shape=before.given[0].shape)  # so that it may meet its layer
                uses[activated] = 1
                add(replace(operator, inputs=before.inputs[:1], outputs=[activated]))
                return add(replace(before, inputs=[activated, *before.inputs[1:]], outputs=operator.outputs))
            if joined := _joined(before, operator, is_sole):
                operator = joined
                uses.update(() if is_sole else before.given)  # the first stays, and both now read its inputs
        x = _equal_tensor(operator, reals)
        if x and operator.output not in outputs:
            same[operator.output] = x
            uses[x] += uses[operator.output] - 1
        else:
            makers.update(dict.fromkeys(operator.outputs, operator))
            fused.append(operator)

    for operator in operators:
        add(replace(operator, inputs=[same.get(x, x) for x in operator.inputs]))
    return alive(fused, outputs)


def _equal_tensor(operator: Emitted, reals: dict[TfliteTensor, TfliteTensor]) -> TfliteTensor | None:
    """One that has the operator's result already. `reals` collects what DEQUANTIZE has made of each tensor."""
    if operator.kind not in ("RESHAPE", "DEQUANTIZE"):
        return None
    x, y = operator.given[0], operator.output
    if operator.kind == "DEQUANTIZE":
        return first if (first := reals.setdefault(x, y)) is not y else None
    return x if (x.shape, label_of(x)) == (y.shape, label_of(y)) else None


def _joined(first: Emitted, second: Emitted, is_sole: bool) -> Emitted | None:
    """One operator for both. The second reads the first's result as its first input."""
    x, y = first.output, second.output
    if first.kind == second.kind == "RESHAPE":
        return replace(second, inputs=[first.inputs[0], *second.inputs[1:]], inexact=first.inexact or second.inexact)
    if not is_sole:
        return None
    both = replace(first, outputs=[y], options=first.options.copy(), inputs=list(first.inputs))
    if second.kind == "RESHAPE" and (x.shape, label_of(x)) == (y.shape, label_of(y)):
        return both
    is_plain = x.dtype == FLOAT32 and not first.options.get("FusedActivationFunction")
    if first.kind in _FUSE_ACTIVATIONS and second.kind in CLAMPS and is_plain:
        both.options["FusedActivationFunction"] = getattr(Activation, second.kind)
        return both
    if (first.kind, second.kind) == ("FULLY_CONNECTED", "ADD") and is_plain and len(first.given) == 3:
        bias, term = first.given[2].data, second.given[1].data
        if (
            bias is not None
            and term is not None
            and x.shape == y.shape
            and term.shape[-1:] == bias.shape == (term.size,)
        ):
            both.inputs[2] = constant(bias + term.reshape(-1), FLOAT32)
            both.options["FusedActivationFunction"] = second.options["FusedActivationFunction"]
            return both
    if first.kind in _REDUCTIONS and second.kind == "RESHAPE" and label_of(x) == label_of(y):
        axes = first.given[1].data
        if first.options["KeepDims"] and axes is not None and tuple(np.delete(x.shape, axes)) == y.shape:
            both.options["KeepDims"] = False
            return both
    if first.kind == second.kind == "STRIDED_SLICE" and not first.options and not second.options:
        (start, stop, step), (begin, _, stride) = (
            [np.asarray(t.data) for t in own.given[1:]] for own in (first, second)
        )
        start, step = start + begin * step, step * stride
        both.inputs[1:] = map(constant, (start, np.minimum(start + step * y.shape, stop), step))
        return both
    return None
