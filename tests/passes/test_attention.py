"""Attention is fused however an exporter spells it, and its masks are never made whole."""

import numpy as np
import pytest
from support.onnx_models import Input, floats, parse, weights
from support.transformers import SIZES, checked, left_padding, sampled

import weebill

N, T, P, S = SIZES.values()
LOWEST = np.finfo(np.float32).min
KEEP = {"keep": Input(("n", "s"), np.int64)}
INPUTS = {"q": ("n", 4, "t", 8), "new": ("n", 4, "t", 8), "cache": ("n", 4, "p", 8), **KEEP}
NUMBERS = {"zero": 0, "one": 1, "two": 2, "scale": 0.35, "cap": 3, "lowest": LOWEST, "never": -np.inf, "low": -1e4}
CONSTANTS = {
    **{name: np.float32(number) for name, number in NUMBERS.items()},
    **{f"i{number}": np.int64(number) for number in range(4)},
    **{f"v{number}": np.int64([number]) for number in range(9)},
    "minus": np.int64([-1]),
    "middle": np.int64([1, 2]),
    "band": np.tril(np.ones((1, 1, 32, 32), bool)),
    "by_head": weights(4, 1, 1, low=0.5),
    "slopes": weights(T, S),
}

# What the cases may use. `place` is the position of each row's token.
PARTS = """
    n = Shape<end=1>(q) t = Shape<start=2, end=3>(q) s = Shape<start=2, end=3>(k) p = Sub(s, t)
    past = Squeeze(p) total = Squeeze(s) key = Range(i0, total, i1) places = Range(past, total, i1)
    place = Unsqueeze(places, v1) causal = LessOrEqual(key, place) future = Greater(key, place)
    keep2 = Slice(keep, v0, s, v1) keep4 = Unsqueeze(keep2, middle)
    kept = Cast<to=9>(keep4) ones = Cast<to=1>(keep4) pads = Sub(one, ones)
    seen = And(causal, kept) full = Concat<axis=0>(n, v1, t, s) square = Concat<axis=0>(t, s)
    kt = Transpose<perm=[0, 1, 3, 2]>(k)
"""
CACHE = "k = Concat<axis=2>(cache, new) v = Slice(k, v1, v7, v3) "
SCORES = CACHE + PARTS + "raw = MatMul(q, kt) scores = Mul(raw, scale) "
WEIGH = "w = Softmax(masked) y = MatMul(w, v)"
WEIGH_SAFELY = "w = Softmax(masked) bad = IsNaN(w) safe = Where(bad, zero, w) y = MatMul(safe, v)"
ADD = "masked = Add(scores, mask)"
TRIANGLE = (
    "filled = Expand(lowest, square) upper = Trilu(filled, i1) later = Cast<to=1>(future) tri = Mul(upper, later)"
)
TRIANGLE_AND_PADDING = f"""{TRIANGLE} wide = Expand(tri, full) both = Add(wide, ones) is_pad = Equal(both, zero)
    padded = Where(is_pad, lowest, wide)"""
SLICED_BAND = "rows = Slice(band, p, s, v2) cut = Slice(rows, v0, s, v3)"
EVERY_INDEX = """
    batch = Squeeze(n) length = Squeeze(t) items = Range(i0, batch, i1) lines = Range(i0, length, i1)
    shape0 = Concat<axis=0>(minus, v1, v1, v1, v1) shape2 = Concat<axis=0>(minus, v1, v1)
    five = Concat<axis=0>(full, v1)
    a0 = Reshape(items, shape0) a2 = Reshape(lines, shape2) a3 = Unsqueeze(key, v1)
    c0 = Expand(a0, five) c1 = Expand(i0, five) c2 = Expand(a2, five) c3 = Expand(a3, five)
    indices = Concat<axis=-1>(c0, c1, c2, c3)
"""

LINEAR = {
    "no mask": f"masked = Identity(scores) {WEIGH}",
    "padding": f"mask = Mul(pads, lowest) {ADD} {WEIGH}",
    "expanded padding": f"wide = Expand(pads, full) on = Cast<to=9>(wide) mask = Where(on, lowest, wide) {ADD} {WEIGH}",
    "padding of a free length": f"""flags = Cast<to=9>(keep) on = Unsqueeze(flags, middle) wide = Expand(on, full)
        mask = Where(wide, zero, lowest) {ADD} {WEIGH}""",
    "lowest": f"mask = Where(seen, zero, lowest) {ADD} {WEIGH}",
    "minus infinity": f"mask = Where(seen, zero, never) {ADD} {WEIGH}",
    "IsNaN": f"mask = Where(seen, zero, never) {ADD} {WEIGH_SAFELY}",
    "-1e4": f"flags = Cast<to=1>(seen) off = Sub(one, flags) mask = Mul(off, low) {ADD} {WEIGH}",
    "Where": f"masked = Where(seen, scores, lowest) {WEIGH}",
    "Where of -1e4": f"hidden = Not(seen) masked = Where(hidden, low, scores) {WEIGH}",
    "two masks": f"""a = Where(future, lowest, zero) c = Mul(pads, lowest) half = Add(scores, a) masked = Add(half, c)
        {WEIGH}""",
    "clamped": f"""a = Where(future, lowest, zero) c = Mul(pads, lowest) mask = Add(a, c) sum = Add(scores, mask)
        masked = Max(sum, lowest) {WEIGH}""",
    "Trilu": f"{TRIANGLE_AND_PADDING} masked = Add(scores, padded) {WEIGH}",
    "ScatterND": f"{TRIANGLE_AND_PADDING} {EVERY_INDEX} mask = ScatterND(wide, indices, padded) {ADD} {WEIGH}",
    "window": f"""first = Sub(place, i3) near = Greater(key, first) all = And(seen, near)
        mask = Where(all, zero, lowest)
        {ADD} {WEIGH}""",
    "constant": f"""{SLICED_BAND} half = Where(cut, scores, lowest) mask = Where(seen, zero, lowest)
        masked = Add(half, mask) {WEIGH}""",
    "multiplied": f"""{SLICED_BAND} flags = Cast<to=1>(cut) half = Mul(scores, flags) off = Sub(flags, one)
        mask = Mul(off, low) masked = Sub(half, mask) {WEIGH}""",
    "padded rows": f"""own = Slice(kept, p, s, v3) rows = Transpose<perm=[0, 1, 3, 2]>(own) all = And(rows, kept)
        masked = Where(all, scores, lowest) {WEIGH}""",
    "soft cap": f"""a = Div(scores, cap) c = Tanh(a) capped = Mul(c, cap) mask = Where(seen, zero, lowest)
        masked = Add(capped, mask) {WEIGH}""",
    "scale after the mask": f"mask = Where(seen, zero, lowest) sum = Add(raw, mask) masked = Div(sum, two) {WEIGH}",
    "scales on q and k": f"a = Mul(q, scale) c = Mul(kt, two) masked = MatMul(a, c) {WEIGH}",
    "a scale for each head": f"masked = Mul(raw, by_head) {WEIGH}",
    "gated heads": "w = Softmax(scores) gated = Mul(w, by_head) y = MatMul(gated, v)",
    "gated keys": "w = Softmax(scores) gated = Mul(w, ones) y = MatMul(gated, v)",
    "zeroed weights": """masked = Where(seen, scores, lowest) w = Softmax(masked) z = Where(seen, w, zero)
        y = MatMul(z, v)""",
    "safe softmax": f"""mask = Where(seen, zero, never) {ADD} w = Softmax(masked) off = Equal(masked, never)
        on = Not(off)
        count = Cast<to=6>(on) most = ReduceMax(count, minus) any = Cast<to=9>(most) none = Not(any)
        safe = Where(none, zero, w) y = MatMul(safe, v)""",
    "keys first": """qt = Transpose<perm=[0, 1, 3, 2]>(q) turned = MatMul(k, qt) w = Softmax<axis=2>(turned)
        vt = Transpose<perm=[0, 1, 3, 2]>(v) y = MatMul(vt, w)""",
    "merged heads": """
        deep = Concat<axis=0>(minus, t, v8) tall = Concat<axis=0>(minus, v8, s) long = Concat<axis=0>(minus, s, v6)
        q3 = Reshape(q, deep) k3 = Reshape(kt, tall) v3d = Reshape(v, long) s3 = MatMul(q3, k3)
        four = Concat<axis=0>(n, v4, t, s) three = Concat<axis=0>(minus, t, s) s4 = Reshape(s3, four)
        mask = Where(seen, zero, lowest) m4 = Add(s4, mask) m3 = Reshape(m4, three) w = Softmax(m3)
        y = MatMul(w, v3d)""",
}
GENERAL = {
    "ALiBi": f"""gap = Sub(key, place) far = Cast<to=1>(gap) bias = Mul(far, by_head) mask = Where(seen, bias, lowest)
        {ADD} {WEIGH}""",
    "stripes": f"""gap = Add(key, place) odd = Mod(gap, i2) on = Equal(odd, i0) mask = Where(on, zero, lowest) {ADD}
        {WEIGH}""",
    "two hidden values": f"""first = Sub(place, i3) near = Greater(key, first) a = Where(near, zero, low)
        c = Where(seen, zero, lowest) mask = Add(a, c) {ADD} {WEIGH}""",
    "unmask unattended": f"""plain = Where(seen, zero, lowest) off = Equal(plain, lowest) count = Cast<to=6>(off)
        least = ReduceMin(count, minus) all = Cast<to=9>(least) some = Not(all) factor = Cast<to=1>(some)
        mask = Mul(plain, factor) {ADD} {WEIGH}""",
    "a second product": f"other = Sin(kt) bias = MatMul(q, other) masked = Add(scores, bias) {WEIGH}",
}
UNFUSED = {
    "weights that are read again": "w = Softmax(scores) a = MatMul(w, v) c = ReduceMax(w, minus) y = Add(a, c)",
    "a softmax over the rows": "w = Softmax<axis=2>(scores) y = MatMul(w, v)",
    "a fill that competes": f"half = Where(causal, scores, low) mask = Mul(pads, low) masked = Add(half, mask) {WEIGH}",
    "a bias on a fill": f"half = Where(seen, scores, low) masked = Add(half, slopes) {WEIGH}",
    "a small fill": f"masked = Where(seen, scores, zero) {WEIGH}",
    "a cap after the mask": f"mask = Where(seen, zero, low) sum = Add(scores, mask) masked = Tanh(sum) {WEIGH}",
    "weights that are zeroed by another mask": "w = Softmax(scores) z = Where(causal, w, zero) y = MatMul(z, v)",
}


def compiled(body, pinned=False, inputs=INPUTS, parts=SCORES, **constants):
    model = parse(parts + body, inputs, CONSTANTS | constants)
    feed = sampled(inputs, keep=left_padding())
    # Beside 1e4, a score keeps only three decimals.
    return checked(model, feed, pinned, tolerance=2e-3 if "low)" in body else 2e-5)


@pytest.mark.parametrize("pinned", [False, True])
@pytest.mark.parametrize("name", LINEAR)
def test_it_is_fused_in_linear_memory(name, pinned):
    result = compiled(LINEAR[name], pinned)
    assert (result.kinds["Attention"], result.kinds["MatMul"], result.is_linear) == (1, 0, True)


@pytest.mark.parametrize("name", GENERAL)
def test_any_other_bias_is_given_whole(name):
    result = compiled(GENERAL[name])
    assert (result.kinds["Attention"], result.kinds["Softmax"]) == (1, 0)


@pytest.mark.parametrize("name", UNFUSED)
def test_what_means_something_else_is_left_alone(name):
    assert compiled(UNFUSED[name]).kinds["Attention"] == 0


@pytest.mark.parametrize("is_constant", [False, True])
def test_the_largest_integer_as_a_bound_hides_nothing(is_constant):
    body = f"on = LessOrEqual(key, limit) masked = Where(on, scores, lowest) {WEIGH}"
    limit = {"limit": np.int64([2**63 - 1])}
    inputs = INPUTS if is_constant else INPUTS | {"limit": Input((1,), np.int64)}
    model = parse(SCORES + body, inputs, CONSTANTS | limit if is_constant else CONSTANTS)
    assert checked(model, sampled(INPUTS, **{} if is_constant else limit)).kinds["Attention"] == 1


def test_many_rows_with_a_few_fixed_keys_are_faster_apart():
    inputs = {"q": ("n", 4, 64, 8), "k": ("n", 4, 8, 5), "v": ("n", 4, 5, 6)}
    assert checked(parse(f"masked = MatMul(q, k) {WEIGH}", inputs), sampled(inputs)).kinds["Attention"] == 0


def test_float16_casts_around_the_softmax_are_skipped():
    body = (
        "a = Cast<to=10>(scores) c = Cast<to=1>(a) w = Softmax(c) d = Cast<to=10>(w) e = Cast<to=1>(d) y = MatMul(e, v)"
    )
    model = parse(SCORES + body, INPUTS, CONSTANTS)
    assert checked(model, sampled(INPUTS), tolerance=5e-3).kinds["Cast"] == 0


PROJECTED = {"q0": ("n", "t", 4, 8), "k0": ("n", "s", 2, 8), "v0d": ("n", "s", 2, 6), **KEEP}
TURNED = """q = Transpose<perm=[0, 2, 1, 3]>(q0) k = Transpose<perm=[0, 2, 1, 3]>(k0)
    v = Transpose<perm=[0, 2, 1, 3]>(v0d)"""
MERGE = "last = Transpose<perm=[0, 2, 1, 3]>(heads) flat = Concat<axis=0>(n, t, minus) y = Reshape(last, flat)"
GROUPED = {
    "repeated": """five = Concat<axis=0>(n, v2, v2, s, v1) four = Concat<axis=0>(n, v4, s, minus)
        k5 = Unsqueeze(k, v2) ke = Expand(k5, five) k4 = Reshape(ke, four) k4t = Transpose<perm=[0, 1, 3, 2]>(k4)
        v5d = Unsqueeze(v, v2) ve = Expand(v5d, five) v4d = Reshape(ve, four) ks = Mul(k4t, scale)
        product = MatMul(q, ks) masked = Where(seen, product, lowest) w = Softmax(masked) heads = MatMul(w, v4d)""",
    "broadcast": """five = Concat<axis=0>(n, v2, v2, t, v8) q5 = Reshape(q, five) k5 = Unsqueeze(kt, v2)
        v5d = Unsqueeze(v, v2) product = MatMul(q5, k5) seen5 = Unsqueeze(seen, v1)
        masked = Where(seen5, product, lowest)
        w = Softmax(masked) h5 = MatMul(w, v5d) four = Concat<axis=0>(n, v4, t, v6) heads = Reshape(h5, four)""",
    "among the rows": """tall = Concat<axis=0>(n, v2, minus, v8) q4 = Reshape(q, tall) product = MatMul(q4, kt)
        four = Concat<axis=0>(n, v4, t, minus) s4 = Reshape(product, four) masked = Where(seen, s4, lowest)
        w = Softmax(masked) back = Concat<axis=0>(n, v2, minus, s) w4 = Reshape(w, back) h = MatMul(w4, v)
        heads = Reshape(h, four)""",
}


@pytest.mark.parametrize("pinned", [False, True])
@pytest.mark.parametrize("name", GROUPED)
def test_grouped_heads_and_their_transposes_copy_nothing(name, pinned):
    result = compiled(f"{GROUPED[name]} {MERGE}", pinned, PROJECTED, TURNED + PARTS)
    (attention,) = (node for node in result.graph.nodes if type(node.op).__name__ == "Attention")
    assert [x.shape[1] for x in attention.inputs[:3]] == [4, 2, 2]
    assert result.is_linear
    assert result.operations["Copy"] == 0


def test_windows_with_a_bias_and_a_mask_for_each():
    """As in Swin."""
    inputs = {"q": ("n", 2, 4, 9, 8), **KEEP}
    body = """x = Reshape(q, four) xt = Transpose<perm=[0, 1, 3, 2]>(x) raw = MatMul(x, xt) biased = Add(raw, bias)
        apart = Reshape(biased, five) sum = Add(apart, shift) masked = Reshape(sum, back) w = Softmax(masked)
        y = MatMul(w, x)"""
    shapes = {"four": np.int64([-1, 4, 9, 8]), "five": np.int64([-1, 2, 4, 9, 9]), "back": np.int64([-1, 4, 9, 9])}
    shift = np.where(weights(2, 1, 9, 9) > 0, floats(0), floats(-100))
    assert compiled(body, False, inputs, "", bias=weights(4, 9, 9), shift=shift, **shapes).kinds["Attention"] == 1


def test_the_output_projection_of_a_sequence_first_layout_copies_nothing():
    """As nn.MultiheadAttention has it."""
    body = f"""{LINEAR["no mask"].replace("y =", "heads =")} first = Transpose<perm=[2, 0, 1, 3]>(heads)
        rows = Reshape(first, matrix) mixed = Gemm(rows, projection) three = Concat<axis=0>(t, n, v8)
        apart = Reshape(mixed, three) y = Transpose<perm=[1, 0, 2]>(apart)"""
    result = compiled(body, matrix=np.int64([-1, 24]), projection=weights(24, 8))
    assert result.operations["Copy"] == 2  # the cache's two parts


def test_it_is_fused_in_a_branch():
    then = f"then () => (float[?,?,?,?] y) {{ kt = Transpose<perm=[0, 1, 3, 2]>(k) masked = MatMul(q, kt) {WEIGH} }}"
    otherwise = "otherwise () => (float[?,?,?,?] z) { z = Slice(q, v0, v6, v3) }"
    body = f"""{CACHE} most = ReduceMax<keepdims=0>(keep) flag = Cast<to=9>(most)
        result = If<then_branch={then}, else_branch={otherwise}>(flag)"""
    result = checked(parse(body, INPUTS, CONSTANTS, ["result"]), sampled(INPUTS, keep=left_padding()))
    assert (result.kinds["If"], result.kinds["Attention"]) == (1, 1)


def test_ten_times_the_length_takes_at_most_twelve_times_the_memory():
    session = weebill.Session(weebill.compile(parse(SCORES + LINEAR["ScatterND"], INPUTS, CONSTANTS)), threads=1)
    arenas = []
    for length in (100, 1000):
        session.run(sampled(INPUTS, {"n": 1, "t": length, "p": 0, "s": length}))
        arenas.append(session._runtime.wb_arena_bytes(session._handle))
    assert arenas[1] <= 12 * arenas[0]
