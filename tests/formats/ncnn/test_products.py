import itertools

import numpy as np
import pytest
from support.ncnn_models import raw, scales, tagged, write
from support.transformers import compiled_to

from weebill.formats.importer import ReadOptions
from weebill.formats.ncnn import read

M, N, K = 5, 6, 7


@pytest.mark.parametrize("shape", [(24,), (5, 24), (1, 24), (4, 6), (2, 3, 4), (2, 1, 3, 4)])
def test_inner_product(check, shape):
    check("InnerProduct 0=3 1=1 2=72 9=1", shape, weights=tagged(72) + raw(3), free=[0])
    check("InnerProduct 0=3 2=72 8=2", shape, weights=tagged(72, "int8") + scales(3) + scales(1))


def test_embed(check):
    words = np.array([3, 0, -1, 9, 4], np.int32)
    check("Embed 0=3 1=5 2=1 3=15", words, weights=tagged(15) + raw(3), free=[0])
    check("Embed 0=3 1=5 3=15 18=2", words, weights=tagged(15, "int8") + scales(1))


@pytest.mark.parametrize("left", [(K,), (M, K), (3, M, K), (2, 1, M, K)])
@pytest.mark.parametrize("right", [(K,), (K, N), (3, K, N), (2, 3, K, N)])
def test_matmul(check, left, right):
    check("MatMul", left, right)
    check("MatMul 0=1", left, right[:-2] + right[:-3:-1])


@pytest.mark.parametrize("int8", [0, 2])
@pytest.mark.parametrize(("turn_a", "turn_b"), list(itertools.product((0, 1), repeat=2)))
@pytest.mark.parametrize(("stored_a", "stored_b"), [(0, 0), (0, 1), (1, 0)])
def test_gemm(check, stored_a, stored_b, turn_a, turn_b, int8):
    storage = "int8" if int8 else "float32"
    weights = tagged(M * K, storage) * stored_a + tagged(K * N, storage) * stored_b + tagged(N)
    weights += scales(M) * stored_a + scales(1) * stored_b if int8 else b""
    inputs = [(K, M) if turn_a else (M, K)][stored_a:] + [(N, K) if turn_b else (K, N)][stored_b:]
    layer = f"Gemm 0=0.5 1=2.0 2={turn_a} 3={turn_b} 4={stored_a} 5={stored_b} 6=1 7={M} 8={N} 9={K} 10=4 18={int8}"
    check(layer, *inputs, weights=weights)


@pytest.mark.parametrize(("kind", "count"), [(-1, 0), (0, 1), (1, M), (2, M), (3, M * N)])
def test_gemm_with_stored_addend(check, kind, count):
    weights = tagged(K * N) + (tagged(count) if count else b"")
    check(f"Gemm 1=2.0 5=1 6=1 7={M} 8={N} 9={K} 10={kind} 11=1 14=1", (M, 1, K), weights=weights)


@pytest.mark.parametrize("addend", [(1,), (M,), (N,), (M, 1), (1, N), (M, N)])
def test_gemm_with_addend_input(check, addend):
    check("Gemm 0=0.5 1=2.0", (M, K), (K, N), addend, free=[0])


@pytest.mark.parametrize(
    "equation", ["ii", "ij->i", "ji->ij", "ik,kj->ij", "i,j->ij", "ijl,ilk->ijk", "ik,jkl,il->ij", "ijm,nk->ijk"]
)
def test_einsum(check, equation):
    shapes = [[ord(letter) - ord("g") for letter in term] for term in equation.partition("->")[0].split(",")]
    check(f"Einsum -23300={len(equation)}," + ",".join(str(ord(letter)) for letter in equation), *shapes)


@pytest.mark.parametrize("int8", [0, 2])
@pytest.mark.parametrize("direction", [0, 1, 2])
@pytest.mark.parametrize(
    ("kind", "gates", "biases", "hidden"), [("RNN", 1, 1, 4), ("GRU", 3, 4, 4), ("LSTM", 4, 4, 4), ("LSTM", 4, 4, 6)]
)
def test_recurrence(check, kind, gates, biases, hidden, direction, int8):
    count, storage = 1 + direction // 2, "int8" if int8 else "float32"
    rows = count * gates * hidden
    weights = tagged(rows * 3, storage) + tagged(count * biases * hidden) + tagged(rows * 4, storage)
    weights += (tagged(count * 4 * hidden) if hidden != 4 else b"") + (scales(2 * rows) if int8 else b"")
    layer = f"{kind} 0=4 1={rows * 3} 2={direction} 3={hidden} 8={int8}"
    check(layer, (7, 3), weights=weights, free=[0])
    states = [(count, 4), (count, hidden)][: 1 + (kind == "LSTM")]
    check(layer, (7, 3), *states, weights=weights, outputs=1 + len(states))


@pytest.mark.parametrize("int8", [0, 2])
@pytest.mark.parametrize(
    ("options", "inputs"),
    [
        ("", [(5, 6)]),
        ("5=1 6=0.3", [(5, 6), (5, 5)]),
        ("", [(5, 6), (3, 4)]),
        ("5=1", [(5, 6), (3, 4), (3, 7), (2, 5, 3)]),
    ],
)
def test_multi_head_attention(check, options, inputs, int8):
    sequences = inputs[: len(inputs) - ("5=1" in options)]
    sizes = [sequences[min(index, len(sequences) - 1)][1] for index in range(3)]
    storage = "int8" if int8 else "float32"
    weights = b"".join(tagged(8 * size, storage) + raw(8) for size in sizes) + tagged(48, storage) + raw(6)
    layer = f"MultiHeadAttention 0=8 1=2 2=48 3={sizes[1]} 4={sizes[2]} 18={int8} {options}"
    check(layer, *inputs, weights=weights + scales(25 if int8 else 0), free=[0], tolerance=0.05 if int8 else 2e-5)


@pytest.mark.parametrize("groups", [1, 2, 4])
def test_scaled_dot_product_attention(check, groups):
    inputs = (4, 5, 6), (groups, 3, 6), (groups, 3, 7)
    check("SDPA", *inputs, free=[1])
    check("SDPA 5=1 6=0.3", *inputs, (5, 3))
    check("SDPA 18=2", *inputs, tolerance=1e-4)


@pytest.mark.parametrize(
    ("layer", "shapes"),
    [
        ("SDPA a 3 1 x0 x1 x2 y", [(4, "n", 6), (2, "m", 6), (2, "m", 7)]),
        ("MultiHeadAttention a 1 1 x0 y 0=8 1=2 2=64", [("n", 8)]),
    ],
)
def test_attention_is_fused_and_copies_nothing(tmp_path, layer, shapes):
    weights = b"" if layer.startswith("SDPA") else (tagged(64) + raw(8)) * 4
    path = write(tmp_path, [*(f"Input x{i} 0 1 x{i}" for i in range(len(shapes))), layer], weights)
    compiled = compiled_to(read(path, ReadOptions(shapes={f"x{i}": shape for i, shape in enumerate(shapes)})))
    assert (compiled.operations["Attention"], compiled.operations["Copy"]) == (1, 0)


@pytest.mark.parametrize("interleaved", [0, 1])
@pytest.mark.parametrize("angles", [4, 8])
def test_rotary_embed(check, interleaved, angles):
    check(f"RotaryEmbed 0={interleaved}", (2, 5, 8), (5, angles), (5, angles), free=[1])
