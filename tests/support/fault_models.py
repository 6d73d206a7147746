"""A small network in each format, and faults to plant in its middle."""

import numpy as np
from support.onnx_models import parse, weights

FEED = {"x": np.random.default_rng(1).normal(size=(1, 3, 12, 10)).astype(np.float32)}

# The compiler folds the batch norm, merges the siblings left and right, and puts the rest into epilogues.
BODY = """
    [stem] a = Conv<pads=[1,1,1,1]>(x, w0) [stem_relu] b = Relu(a)
    [middle] c = Conv<pads=[1,1,1,1]>(b, w1, b1) [norm] d = BatchNormalization(c, gain, shift, mean, variance)
    [gate] e = Sigmoid(d) [silu] f = Mul(d, e) [scale] g = Mul(f, k)
    [mix] h = Conv(g, w2) [residual] i = Add(h, b)
    [left] l = Conv<pads=[1,1,1,1]>(i, w3) [left_relu] lr = Relu(l)
    [right] r = Conv<pads=[1,1,1,1]>(i, w4) [right_relu] rr = Relu(r)
    [boxes] p = Conv(lr, w5) [far] q = Mul(p, far) [logits] s = Conv(rr, w6) [scores] t = Sigmoid(s)
    [join] y = Concat<axis=1>(q, t)
"""


def constants():
    shapes = [
        (16, 3, 3, 3),
        (16, 16, 3, 3),
        (16, 16, 1, 1),
        (16, 16, 3, 3),
        (16, 16, 3, 3),
        (4, 16, 1, 1),
        (6, 16, 1, 1),
    ]
    rng = np.random.default_rng(0)
    arrays = {f"w{index}": rng.normal(0, np.prod(shape[1:]) ** -0.5, shape) for index, shape in enumerate(shapes)}
    arrays |= {name: rng.uniform(0.5, 2, 16) for name in ("gain", "variance")}
    arrays |= {"b1": weights(16), "shift": -weights(16), "mean": weights(16) / 2, "k": 1.5, "far": 600}
    return {name: np.float32(array) for name, array in arrays.items()}


def network(body=BODY, shape=(1, 3, 12, 10), **faults):
    """Each keyword is a function that spoils the constant of that name."""
    arrays = {name: np.float32(faults.get(name, np.asarray)(array)) for name, array in constants().items()}
    return parse(body, {"x": shape}, {name: array for name, array in arrays.items() if name in body})


def flipped(array):
    return np.flip(array, (2, 3) if array.shape[-1] > 1 else 1).copy()


def scaled(array):
    return array * 0.6


def swapped(array):
    return array[[1, 0, *range(2, len(array))]]


def with_nan(array):
    spoiled = np.array(array)
    spoiled.flat[0] = np.nan
    return spoiled


FAULTS = [flipped, scaled, swapped, with_nan]
