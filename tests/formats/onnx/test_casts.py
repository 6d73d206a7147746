"""A cast to a narrow float rounds, wherever the node and its type come from."""

import numpy as np
import onnx
import pytest
from onnx import TensorProto, helper
from support.onnx_models import Input, load, parse, refusals
from support.running import run

NARROW = ["FLOAT16", "BFLOAT16", "FLOAT8E4M3FN", "FLOAT8E4M3FNUZ", "FLOAT8E5M2", "FLOAT8E5M2FNUZ"]


def numpy_type(name):
    return helper.tensor_dtype_to_np_dtype(getattr(TensorProto, name))


def every_value(name):
    """Those that are normal numbers in float32, and 0, from the least up."""
    dtype = numpy_type(name)
    with np.errstate(invalid="ignore"):
        values = np.arange(256**dtype.itemsize // 2).astype(f"u{dtype.itemsize}").view(dtype).astype(np.float64)
    return values[np.isfinite(values) & ((values == 0) | (values >= 2.0**-126))]


def through(name, x, attributes="", opset=23):
    body = f"a = Cast<to={getattr(TensorProto, name)}{attributes}>(x) y = Cast<to=1>(a)"
    return run(load(parse(body, {"x": Input(x.shape, x.dtype)}, opset=opset)), {"x": x})["y"]


@pytest.mark.parametrize("source", [np.float32, np.float64])
@pytest.mark.parametrize("name", NARROW)
def test_every_value_and_every_tie(name, source):
    values = every_value(name)
    below, above = values[1:-1], values[2:]
    ties = ((below + above) / 2).astype(source)
    x = np.concatenate([values.astype(source), ties, np.nextafter(ties, 0), np.nextafter(ties, np.inf)])
    expected = np.concatenate([values, ties.astype(numpy_type(name)).astype(np.float64), below, above])
    np.testing.assert_array_equal(through(name, np.append(x, -x)), np.append(expected, -expected))


@pytest.mark.parametrize(
    ("name", "attributes", "opset", "expected"),
    [
        ("BFLOAT16", "", 23, [np.inf, -np.inf]),
        ("FLOAT8E4M3FN", "", 23, [448, -448]),
        ("FLOAT8E4M3FN", ", saturate=0", 23, [np.nan, np.nan]),
        ("FLOAT8E4M3FNUZ", "", 23, [240, np.nan]),
        ("FLOAT8E4M3FNUZ", "", 24, [240, -240]),
        ("FLOAT8E5M2", "", 23, [57344, -57344]),
        ("FLOAT8E5M2", ", saturate=0", 23, [np.inf, -np.inf]),
    ],
)
def test_beyond_the_range(name, attributes, opset, expected):
    y = through(name, np.float32([3.4e38, -np.inf, np.nan]), attributes, opset)
    np.testing.assert_array_equal(y, [*expected, np.nan])


def test_from_an_integer():
    np.testing.assert_array_equal(through("BFLOAT16", np.int32([257, 2**30 + 2**22 + 1])), [256, 2**30 + 2**23])


LIKE = onnx.parser.parse_function('<domain: "local", opset_import: ["": 20]> Like (a, b) => (c) { c = CastLike(a, b) }')
BRANCH = "g () => (r) { r = Neg(given) }"
WAYS = {
    "stored": "a = CastLike(x, half)",
    "input": "a = CastLike(x, given)",
    "constant node": "h = Constant<value = float16[1] {0}>() a = CastLike(x, h)",
    "filled": "s = Shape(x) h = ConstantOfShape<value = float16[1] {0}>(s) a = CastLike(x, h)",
    "computed": "p = Less(x, x) m = Mul(given, half) h = Where(p, m, m) a = CastLike(x, h)",
    "cast": "h = Cast<to=10>(x) a = CastLike(x, h)",
    "function": "a = local.Like(x, given)",
    "from a branch": f"h = If(flag) <then_branch = {BRANCH}, else_branch = {BRANCH}> a = CastLike(x, h)",
    "carried": "a = Loop(one, flag, given) <body = g (i, c, h) => (d, r) { d = Identity(c) r = CastLike(x, h) }>",
    "not after widening": "f = Cast<to=1>(given) a = CastLike(x, f)",
}


@pytest.mark.parametrize("way", WAYS)
def test_cast_like_knows_the_type(way):
    feed = {"x": np.float32([0.1, 1e-9, 7e4]), "given": np.ones(3, np.float16), "flag": np.array(True)}
    inputs = {name: Input(x.shape, x.dtype) for name, x in feed.items()}
    model = parse(f"{WAYS[way]} y = Cast<to=1>(a)", inputs, {"half": np.float16(1), "one": 1}, functions=[LIKE])
    expected = feed["x"] if way.startswith("not") else np.float32([np.float16(0.1), 0, np.inf])
    np.testing.assert_array_equal(run(load(model), feed)["y"], expected)


@pytest.mark.parametrize("name", ["FLOAT4E2M1", "FLOAT8E8M0", "INT4"])
def test_other_types_are_refused_by_name(name):
    model = parse(
        "a = CastLike(x, like) y = Cast<to=1>(a)", {"x": (2,)}, {"like": np.ones(2, numpy_type(name))}, opset=24
    )
    assert refusals(load(model)) == [("a", "CastLike", f"tensors of {name.lower()} are not supported")]
