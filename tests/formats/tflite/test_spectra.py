"""RFFT2D, and the operators on its complex result, against LiteRT."""

import numpy as np
import pytest
from support.running import run
from support.tflite_models import Op, Subgraph, Tensor, check, read

import weebill
from weebill.ir import ops


def on(kind, *inputs, dtype="complex64", **options):
    return Op(kind, inputs, Tensor(None, dtype), **options)


def with_parts(*steps):
    parts = [on(kind, *steps[-1].outputs, dtype="float32") for kind in ("COMPLEX_ABS", "REAL", "IMAG")]
    return Subgraph(*steps, *parts, outputs=[part.outputs[0] for part in parts])


@pytest.mark.parametrize(
    ("shape", "lengths"), [((3, 1, 16), [1, 16]), ((9, 1, 100), [1, 128]), ((2, 5, 70), [4, 64]), ((60, 7), [64, 8])]
)
def test_transform(shape, lengths, tmp_path):
    check(with_parts(on("RFFT2D", Tensor(shape), lengths)), tmp_path)


@pytest.mark.parametrize(
    "step",
    [
        lambda y: on("RESHAPE", y, [-1, 33]),
        lambda y: on("SQUEEZE", y, squeezeDims=[1]),
        lambda y: on("EXPAND_DIMS", y, [-1]),
        lambda y: on("MUL", y, y),
        lambda y: on("CAST", y),
    ],
)
def test_operators_on_complex_tensors(step, tmp_path):
    spectrum = on("RFFT2D", Tensor((3, 1, 64)), [1, 64])
    check(with_parts(spectrum, step(*spectrum.outputs)), tmp_path)


def test_a_complex_tensor_at_the_boundary_is_pairs_of_floats(tmp_path):
    turned = on("TRANSPOSE", Tensor((2, 3), "complex64"), [1, 0])
    real = on("CAST", *turned.outputs, dtype="float32")
    again = on("CAST", *real.outputs)
    graph = read(Subgraph(turned, real, again, on("SUB", *turned.outputs, *again.outputs)), tmp_path)
    x = np.arange(12, dtype=np.float32).reshape(2, 3, 2)
    np.testing.assert_array_equal(*run(graph, {"t0": x}).values(), x.transpose(1, 0, 2) * [0, 1])


def test_magnitudes_come_from_the_fft_itself(tmp_path):
    spectrum = on("RFFT2D", Tensor((3, 1, 64)), [1, 64])
    rows = on("RESHAPE", *spectrum.outputs, [3, 33])
    graph = check(Subgraph(spectrum, rows, on("COMPLEX_ABS", *rows.outputs, dtype="float32")), tmp_path)
    assert [(type(node.op), node.op.power) for node in graph.nodes if not node.op.moves_only] == [(ops.Fourier, 1)]


def test_other_operators_refuse_complex_tensors(tmp_path):
    with pytest.raises(weebill.Error, match="EXP, it has a tensor of complex64"):
        weebill.compile(read(Subgraph(on("EXP", Tensor((2, 3), "complex64"))), tmp_path))
