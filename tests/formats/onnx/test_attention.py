"""Attention and rotary positions as single operators, ONNX's and onnxruntime's."""

import numpy as np
import pytest
from support.onnx_models import Input, load, parse, reference, refusals, single, weights
from support.transformers import SIZES, checked, left_padding, sampled

import weebill

N, T, P, S = SIZES.values()
QUERIES, NEW, PAST = ("n", "t", 64), ("n", "t", 32), ("n", 2, "p", 16)
HEADS, GROUPS = ("n", 4, "t", 16), ("n", 2, "t", 16)
COUNTS, TOTAL = Input(("n",), np.int32), Input((), np.int32)
PLACES = Input(("n", "t"), np.int64, 0, 20)
PADDING = Input(("n", "s"), np.int32)
both_ways = pytest.mark.parametrize("pinned", [False, True])


def tables(pairs):
    return weights(32, pairs), weights(32, pairs)[::-1].copy()


def fused(kind, *operands, pinned, given=None, tolerance=2e-5, **attributes):
    model, inputs = single(kind, *operands, **attributes)
    compiled = checked(model, sampled(inputs, **given or {}), pinned, tolerance=tolerance)
    assert (compiled.kinds["Attention"], compiled.kinds["Softmax"]) == (1, 0)
    return compiled


@both_ways
def test_attention_with_a_cache(pinned):
    operands = HEADS, GROUPS, GROUPS, None, PAST, PAST
    assert fused("Attention", *operands, is_causal=1, softcap=2.0, outputs=3, opset=23, pinned=pinned).is_linear


@both_ways
def test_attention_gives_zeros_for_a_row_that_sees_no_key(pinned):
    mask = np.broadcast_to(left_padding(N, T)[:, None, None] > 0, (N, 1, T, T))
    operands = QUERIES, NEW, NEW, Input(("n", 1, "t", "t"), bool)
    fused("Attention", *operands, q_num_heads=4, kv_num_heads=2, opset=23, given={"x3": mask}, pinned=pinned)


@both_ways
def test_attention_on_a_cache_that_is_partly_filled(pinned):
    cache, counts = ("n", 2, "s", 16), {"x6": np.int64([S, T, T + 2])}
    operands = HEADS, cache, cache, None, None, None, Input(("n",), np.int64)
    assert fused("Attention", *operands, is_causal=1, scale=0.1, opset=24, given=counts, pinned=pinned).is_linear


@pytest.mark.parametrize("interleaved", [0, 1])
@pytest.mark.parametrize(
    ("kind", "operands", "attributes"),
    [
        ("RotaryEmbedding", (HEADS, *tables(8), PLACES), {"opset": 23}),
        ("RotaryEmbedding", (QUERIES, *[("n", "t", 3)] * 2), {"num_heads": 4, "rotary_embedding_dim": 6, "opset": 23}),
        ("com.microsoft.RotaryEmbedding", (QUERIES, PLACES, *tables(8)), {}),
        ("com.microsoft.RotaryEmbedding", (HEADS, Input((1,), np.int64, 3, 9), *tables(8)), {}),
        ("com.microsoft.RotaryEmbedding", (QUERIES, PLACES, *tables(2)), {"num_heads": 2, "rotary_embedding_dim": 4}),
    ],
)
def test_rotary_embedding(kind, operands, attributes, interleaved):
    model, inputs = single(kind, *operands, interleaved=interleaved, **attributes)
    checked(model, sampled(inputs))


@both_ways
@pytest.mark.parametrize(
    ("operands", "attributes", "given"),
    [
        ((QUERIES, ("n", "s", 64), ("n", "s", 32), weights(160)), {}, {}),
        ((QUERIES, *[("n", 4, "s", 16)] * 2, weights(192), None, (1, 4, "t", "s")), {"scale": 0.2}, {}),
        ((QUERIES, *[("n", "s", 64)] * 2, None, COUNTS), {}, {"x4": np.int32([S, 1, 5])}),
        (
            (*[QUERIES] * 3, None, PADDING, None, *[("n", 4, "p", 16)] * 2),
            {"unidirectional": 1, "outputs": 3},
            {"x4": left_padding().astype(np.int32)},
        ),
    ],
)
def test_multi_head_attention(operands, attributes, given, pinned):
    kind = "com.microsoft.MultiHeadAttention"
    fused(kind, *operands, num_heads=4, **attributes, given=given, pinned=pinned, tolerance=2e-3 if given else 2e-5)


@pytest.mark.parametrize("packed", [2, 3])
def test_packed_multi_head_attention_is_the_same_as_unpacked(packed):
    """onnxruntime runs these forms only on a GPU."""
    kind = "com.microsoft.MultiHeadAttention"
    apart, inputs = single(kind, *[QUERIES] * 3, num_heads=4)
    feed = sampled(inputs)
    *first, last = (*list(feed.values())[: 3 - packed], np.stack([x.reshape(N, T, 4, 16) for x in feed.values()], 3))
    operands = {f"x{index}": x for index, x in enumerate([*first, last[:, :, :, 3 - packed :]])}
    checked(
        single(kind, *(x.shape for x in operands.values()), num_heads=4)[0], operands, expected=reference(apart, feed)
    )


@both_ways
def test_projected_attention_with_a_cache(pinned):
    operands = NEW, weights(32, 96) / 4, weights(96), PADDING, (2, "n", 2, "p", 16)
    given = {"x3": left_padding().astype(np.int32)}
    attributes = {"num_heads": 2, "unidirectional": 1, "outputs": 2}
    assert fused(
        "com.microsoft.Attention", *operands, **attributes, given=given, pinned=pinned, tolerance=2e-3
    ).is_linear


def test_quantized_attention():
    codes, matrix = Input(NEW, np.uint8, 0, 256), weights(32, 96, dtype=np.int8, low=-60, high=60)
    operands = codes, matrix, weights(96), np.float32(0.01), weights(96, low=0.002, high=0.01), COUNTS, np.uint8(120)
    fused("com.microsoft.QAttention", *operands, num_heads=2, given={"x5": np.int32([T, 1, 4])}, pinned=False)


def test_projected_attention_between_a_start_and_an_end():
    operands = NEW, weights(32, 96) / 4, weights(96), np.int32([7, 5, 6, 0, 2, 5])
    model, inputs = single("com.microsoft.Attention", *operands, num_heads=2)
    assert checked(model, sampled(inputs), pinned=True).is_linear


def group_query(*rest, packed=False, past=PAST, total=TOTAL, **attributes):
    operands = (("n", "t", 128), None, None) if packed else (QUERIES, NEW, NEW)
    attributes |= {"num_heads": 4, "kv_num_heads": 2, "outputs": 3}
    return single("com.microsoft.GroupQueryAttention", *operands, past, past, COUNTS, total, *rest, **attributes)


def after(inputs, batch, past, new):
    """The feed for `new` tokens after `past` others."""
    lengths = {"x5": np.full(batch, past + new - 1, np.int32), "x6": np.array(past + new, np.int32)}
    return sampled(inputs, {"n": batch, "t": new, "p": past, "s": past + new}, **lengths)


@pytest.mark.parametrize(
    "form",
    [
        group_query(),
        group_query(*tables(8), do_rotary=1, packed=True, softcap=1.5),
        group_query(*tables(8), do_rotary=1, rotary_interleaved=1, local_window_size=4, scale=0.1),
        group_query(None, None, None, (1, 4, "t", "s")),
    ],
)
@pytest.mark.parametrize(("batch", "past", "new"), [(2, 0, T), (1, P, T), (2, P, 1)])
def test_group_query_attention_with_a_growing_cache(form, batch, past, new):
    model, inputs = form
    compiled = checked(model, after(inputs, batch, past, new))
    assert (compiled.kinds["Attention"], compiled.kinds["Concat"], compiled.kinds["Expand"] > 2) == (1, 2, False)
    assert compiled.is_linear or "x10" in inputs


@pytest.mark.parametrize(
    "form",
    [
        group_query(smooth_softmax=1),
        group_query(None, None, None, None, weights(4)),
        group_query(*tables(8), PLACES, do_rotary=1),
    ],
)
def test_group_query_attention_with_sinks_or_its_own_positions(form):
    checked(form[0], after(form[1], 1, P, T))


def test_group_query_attention_takes_padding_in_the_first_run_and_refuses_it_later():
    model, inputs = group_query(*tables(8), do_rotary=1)
    session = weebill.Session(weebill.compile(load(model)))
    feed = after(inputs, 2, 0, T) | {"x5": np.int32([T - 1, 3])}
    got, want = session.run(feed)["y0"], reference(model, feed)[0]
    np.testing.assert_allclose(np.r_[got[0], got[1, :4]], np.r_[want[0], want[1, :4]], 1e-4, 2e-5)
    with pytest.raises(weebill.Error, match=r"the_node.*a batch cannot hold padding"):
        session.run(after(inputs, 2, T, 1) | {"x5": np.int32([T, 4])})


def test_group_query_attention_writes_into_a_cache_of_a_fixed_size():
    model, inputs = group_query(*tables(8), do_rotary=1, past=("n", 2, 24, 16), local_window_size=5)
    feed = after(inputs, 2, 9, 1) | {"x5": np.int32([9, 3])}
    for cache in (feed["x3"], feed["x4"]):  # onnxruntime zeroes the free places, unless it is given one buffer
        cache[0, :, 9:] = cache[1, :, 3:] = 0
    assert checked(model, feed).kinds["Attention"] == 1


def test_group_query_attention_with_pinned_shapes():
    model, inputs = group_query(*tables(8), do_rotary=1, total=np.array(P + 1, np.int32))
    feed = {name: x for name, x in after(inputs, 2, P, 1).items() if name != "x6"}
    assert checked(model, feed, pinned=True).kinds["Concat"] == 2


@pytest.mark.parametrize("attributes", [{"k_quant_type": "PER_TENSOR"}, {"sliding_window_cache": 1}, {"qk_output": 1}])
def test_other_forms_of_group_query_attention_are_refused(attributes):
    assert len(refusals(load(group_query(**attributes)[0]))) == 1


def test_a_decoder_of_group_query_attention_keeps_its_cache_as_state():
    """With the lengths taken from the mask, as onnxruntime-genai's models do."""
    body = """sums = ReduceSum<keepdims=1>(attention_mask, second) less = Sub(sums, second) counts = Cast<to=6>(less)
        shape = Shape(attention_mask) length = Gather(shape, one) total = Cast<to=6>(length)
        y, k_out, v_out = com.microsoft.GroupQueryAttention<num_heads=4, kv_num_heads=2, do_rotary=1>(
            x, , , k, v, counts, total, cos, sin)"""
    inputs = {"x": ("n", "t", 128), "k": PAST, "v": PAST, "attention_mask": Input(("n", "s"), np.int64, 1, 2)}
    constants = {"second": np.int64([1]), "one": np.int64(1), **dict(zip(("cos", "sin"), tables(8), strict=True))}
    model = parse(body, inputs, constants, ["y", "k_out", "v_out"])
    feed = sampled(inputs, {"n": 1, "t": 9, "p": 0, "s": 9})
    session = weebill.Session(weebill.compile(load(model), state={"k": "k_out", "v": "v_out"}))
    steps = [(0, 6), (6, 7), (7, 9)]
    parts = [
        session.run({"x": feed["x"][:, a:b], "attention_mask": feed["attention_mask"][:, :b]})["y"] for a, b in steps
    ]
    np.testing.assert_allclose(np.concatenate(parts, 1), reference(model, feed)[0], 1e-4, 2e-5)
