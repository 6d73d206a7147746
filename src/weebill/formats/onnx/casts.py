"""Casts. One to a narrow float rounds, and its result is held in float32."""

import numpy as np
from onnx import TensorProto

from weebill.formats.narrow_floats import BFLOAT16, NarrowFloat, rounded
from weebill.formats.onnx.files import element_type, sub_byte_limits, type_name
from weebill.formats.onnx.registry import OnnxNode, converts
from weebill.formats.terms import Term
from weebill.ir.graph import Value
from weebill.ir.ops import Cast
from weebill.ir.ops.builder import Builder
from weebill.ir.ops.dtypes import FLOAT16, FLOAT32
from weebill.support.errors import UnsupportedError

_FLOAT8 = {
    TensorProto.FLOAT8E4M3FN: NarrowFloat(3, -6, 448, np.nan),
    TensorProto.FLOAT8E4M3FNUZ: NarrowFloat(3, -7, 240, np.nan, has_negative_zero=False),
    TensorProto.FLOAT8E5M2: NarrowFloat(2, -14, 57344, np.inf),
    TensorProto.FLOAT8E5M2FNUZ: NarrowFloat(2, -15, 57344, np.nan, has_negative_zero=False),
}


def cast(b: Builder, n: OnnxNode, x: Value, code: int) -> Value:
    if code == TensorProto.BFLOAT16:
        return rounded(Term(b, x), BFLOAT16).value
    if kind := _FLOAT8.get(code):  # type: ignore[call-overload]
        y = rounded(Term(b, x), kind, bool(n.get("saturate", 1)))
        if n.opset < 24 and not kind.has_negative_zero:  # an infinity did not saturate yet
            y = y.where(abs(Term(b, x).as_float()) < np.inf, np.nan)
        return y.value
    exact = b.cast(x, element_type(code))
    return b.cast(exact, FLOAT32) if exact.dtype == FLOAT16 else exact


@converts("Cast", "CastLike")
def _cast(b: Builder, n: OnnxNode) -> Value:
    code = n.get("to") if n.kind == "Cast" else n.source_type(1)
    y = cast(b, n, n[0], code)
    # A widened tensor needs a value of its own, by which its new type is known.
    return b.add(Cast(y.dtype), y) if y is n[0] and code != n.source_type(0) else y


@converts("BitCast")
def _bit_cast(b: Builder, n: OnnxNode) -> Value:
    source, target = n[0].dtype, element_type(n.get("to"))
    if "f" in (source.kind, target.kind) or source.itemsize != target.itemsize or sub_byte_limits(n.source_type(0)):
        names = (type_name(code).lower() for code in (n.source_type(0), n.get("to")))
        raise UnsupportedError(f"{' to '.join(names)} (supported: integers of one width, in whole bytes)")
    return b.cast(n[0], target)
