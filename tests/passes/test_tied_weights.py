"""A table that is also the output layer's matrix is stored once, and tables that 16 bits hold are stored so."""

import numpy as np
import pytest
from support.onnx_models import Input, assert_close, parse, reference, weights

import weebill

ROWS, DEPTH = 1003, 64
IDS = {"x": Input(("n", 3), np.int64, -ROWS, ROWS)}
FEED = {"x": np.array([[0, ROWS - 1, -1], [17, -ROWS, 992]])}
TABLE, NORM = weights(ROWS, DEPTH), {"gain": weights(DEPTH), "shift": weights(DEPTH) / 2, "half": np.float32(0.5)}
WIDE = weights(ROWS, 270)
# Each of these scales would otherwise be folded into the layer's weights.
HEAD = "a = Tanh(e) b = Mul(a, gain) c = Add(b, shift) d = MatMul(c, head) y = Mul(d, half)"
FORMS = {
    "one initializer": (f"e = Gather(table, x) head = Transpose(table) {HEAD}", {"table": TABLE}),
    "two initializers": (f"e = Gather(table, x) {HEAD}", {"table": TABLE, "head": TABLE.T}),
    "columns": (f"g = Gather<axis=1>(head, x) e = Transpose<perm=[1, 2, 0]>(g) {HEAD}", {"head": TABLE.T}),
}


def check(model, most_bytes, **keywords):
    compiled = weebill.compile(model, **keywords)
    assert len(bytes(compiled)) < most_bytes
    session = weebill.Session(compiled)
    assert_close(session.run(FEED).values(), reference(model, FEED))
    with pytest.raises(weebill.Error, match=f"index {ROWS} is out of range for an axis of {ROWS}"):
        session.run({"x": np.array([[0, 1, ROWS]])})


@pytest.mark.parametrize("optimize", ["speed", "memory"])
@pytest.mark.parametrize("form", FORMS)
def test_floats(form, optimize):
    body, constants = FORMS[form]
    check(parse(body, IDS, constants | NORM), 1.1 * TABLE.nbytes, optimize=optimize)


def test_a_table_that_differs_in_its_last_weight_is_not_tied():
    other = TABLE.copy()
    other[-1, -1] += 1
    check(parse(FORMS["two initializers"][0], IDS, {"table": other, "head": TABLE.T} | NORM), 2.1 * TABLE.nbytes)


@pytest.mark.parametrize("target", ["x86_64-vnni-linux", "aarch64-i8mm-linux"])
def test_dynamic_int8(target):
    codes = weights(ROWS, DEPTH, dtype=np.int8, low=-127, high=128)
    body = """
        rows = Gather(table, x) e = DequantizeLinear(rows, unit) q, s, z = DynamicQuantizeLinear(e)
        sums = MatMulInteger(q, head, z) real = Cast<to=1>(sums) both = Mul(s, unit) y = Mul(real, both)
    """
    model = parse(body, IDS, {"table": codes, "head": codes.T, "unit": np.float32(0.01)})
    check(model, 1.4 * codes.nbytes, target=target)


@pytest.mark.parametrize("rounded", [WIDE.astype(np.float16), (WIDE.view(np.uint32) & 0xFFFF0000).view(np.float32)])
def test_a_table_that_16_bits_hold(rounded):
    check(parse("y = Gather(table, x)", IDS, {"table": rounded.astype(np.float32)}), 0.51 * WIDE.nbytes)
