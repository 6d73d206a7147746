"""The Fourier transform, and complex tensors, which the graph holds as floats with a last axis of 2."""

from weebill.formats.fourier import magnitudes, transform
from weebill.formats.terms import Term
from weebill.formats.tflite.operation import OPERATORS, Converter, OperatorCall, converts
from weebill.formats.tflite.tensors import COMPLEX
from weebill.ir.graph import Value
from weebill.support.errors import UnsupportedError

_KEEP_ORDER = ("RESHAPE", "SQUEEZE", "EXPAND_DIMS")
_PART_BY_PART = (
    *("ADD", "SUB", "CONCATENATION", "GATHER", "PACK", "PAD", "REVERSE_V2", "SLICE", "SPLIT", "SPLIT_V"),
    *("STRIDED_SLICE", "TILE", "TRANSPOSE", "UNPACK"),
)


def _pairs(op: OperatorCall, index: int = 0) -> Value:
    op.b.check.require(op.tensor(index).kind == COMPLEX, f"it takes {COMPLEX}, not {op.tensor(index).kind}")
    return op[index]


@converts("RFFT2D")
def real_transform(op: OperatorCall) -> Value:
    b, (height, width) = op.b, op.integers(1)
    b.check.require(op[0].rank >= 2 and op.output.kind == COMPLEX, f"it takes two axes or more, and gives {COMPLEX}")
    y = transform(b, b.with_new_axis(op[0], -1), width, one_sided=True)
    if height == 1 and y.shape[-3] == 1:
        return y
    return b.move_axis(transform(b, b.move_axis(y, -3, -2), height), -2, -3)


@converts("COMPLEX_ABS")
def magnitude(op: OperatorCall) -> Value:
    return magnitudes(op.b, _pairs(op))


@converts("REAL", "IMAG")
def part(op: OperatorCall) -> Value:
    return op.b.select(_pairs(op), -1, int(op.kind == "IMAG"))


def on_complex_tensors(kind: str) -> Converter:
    """The converter for an operator that reads or writes one."""
    if kind in ("RFFT2D", "COMPLEX_ABS", "REAL", "IMAG"):
        return OPERATORS[kind]
    if kind in _KEEP_ORDER:
        return lambda op: op.b.reshape(_pairs(op), (*_of_part(op, 0)[0].shape, 2))
    if kind in _PART_BY_PART:
        return lambda op: [_joined(op, *parts) for parts in zip(_of_part(op, 0), _of_part(op, 1), strict=True)]
    if kind == "SHAPE":
        return lambda op: _of_part(op, 0)
    if kind in ("CAST", "MUL"):
        return _cast if kind == "CAST" else _product
    raise UnsupportedError(f"it has a tensor of {COMPLEX}")


def _of_part(op: OperatorCall, index: int) -> list[Value]:
    """The operator's results for the real or the imaginary parts alone."""
    if op.options.get("FusedActivationFunction"):
        raise UnsupportedError(f"it has an activation of {COMPLEX}")
    values = [op.b.select(x, -1, index) if op.tensor(i).kind == COMPLEX else x for i, x in enumerate(op.inputs)]
    return op.with_inputs(values).results(OPERATORS[op.kind])


def _joined(op: OperatorCall, real: Value, imaginary: Value) -> Value:
    return op.b.concat([op.b.with_new_axis(x, -1) for x in (real, imaginary)], -1)


def _cast(op: OperatorCall) -> Value:
    if op.output.kind != COMPLEX:
        return _of_part(op, 0)[0]
    if op.tensor(0).kind == COMPLEX:
        return op[0]
    real = op.b.cast(op[0], op.output.dtype)
    return _joined(op, real, op.b.expand(op.b.constant(0, real.dtype), real.shape))


def _product(op: OperatorCall) -> Value:
    (a, b), (c, d) = ([Term(op.b, _pairs(op, index)).select(-1, part) for part in (0, 1)] for index in (0, 1))
    return _joined(op, (a * c - b * d).value, (a * d + b * c).value)
