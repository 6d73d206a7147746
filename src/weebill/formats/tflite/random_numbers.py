"""The random operators."""

import struct
import zlib

from weebill.formats.random_numbers import multinomial, normal, uniform
from weebill.formats.terms import Term
from weebill.formats.tflite.operation import OperatorCall, converts


def _seed(op: OperatorCall) -> int | None:
    """Two seeds of 0 stand for none."""
    seeds = op.options["Seed"], op.options["Seed2"]
    return zlib.crc32(struct.pack("<qq", *seeds)) if any(seeds) else None


@converts("RANDOM_UNIFORM", "RANDOM_STANDARD_NORMAL")
def random(op: OperatorCall) -> Term:
    op.b.check.require(op.output.dtype.kind == "f", f"its result must be a float, not {op.output.dtype}")
    draw = uniform if op.kind == "RANDOM_UNIFORM" else normal
    return draw(op.b, op.sizes(0), _seed(op)).cast(op.output.dtype)


@converts("MULTINOMIAL")
def draw_classes(op: OperatorCall) -> Term:
    (samples,) = op.sizes(1)
    return multinomial(op.b, op[0], samples, _seed(op)).cast(op.output.dtype)
