"""Fixed-point arithmetic keeps its promised bounds on any codes, and its tables are near their functions."""

import numpy as np
import pytest

from weebill.formats.terms import Term
from weebill.ir.ops.builder import Builder
from weebill.quantizer.recurrent import curves
from weebill.quantizer.recurrent.fixed_point import NARROW, WIDE, Fixed


def number(codes, exponent):
    """On constants, the builder works each step out in its own integer type."""
    b, bound = Builder(), int(np.abs(codes).max())
    return Fixed(Term(b, b.constant(codes, np.int32)), exponent, bound)


def real(x):
    codes = x.codes.value.data.astype(np.float64)
    assert np.abs(codes).max() <= x.bound
    return codes * 2.0**x.exponent


@pytest.mark.parametrize("seed", range(30))
def test_nothing_overflows(seed):
    rng = np.random.default_rng(seed)
    bounds = rng.choice([1, 100, NARROW, WIDE, 2**31 - 1], 2)
    a, b = (
        number(np.append(rng.integers(-bound, bound + 1, 20), np.multiply(signs, bound)), int(rng.integers(-12, -3)))
        for bound, signs in zip(bounds, ([1, 1, -1, -1], [1, -1, 1, -1]), strict=True)
    )
    np.testing.assert_array_equal(real(a * b), real(a) * real(b))
    np.testing.assert_array_equal(real(a.combined("sub", b, -30)), real(a) - real(b))
    np.testing.assert_array_equal(real(a.summed((0,), 24)), real(a).sum())
    for exponent in rng.integers(-70, 70, 8).tolist():
        most = NARROW * 2.0**exponent
        np.testing.assert_allclose(real(a.at(exponent, NARROW)), real(a).clip(-most, most), 0, 2.0**exponent / 2)
    quotients = np.divide(real(a), real(b), out=np.zeros(24), where=real(b) != 0)
    np.testing.assert_allclose(real(a / b) * real(b), quotients * real(b), 0, a.reach / 2**13)


@pytest.mark.parametrize("name", curves.SATURATING)
def test_saturating_curves(name):
    function, width = curves.SATURATING[name]
    x = number(np.append(np.arange(-40 << 12, 40 << 12, 37), [-WIDE, WIDE]), -12)
    y = real(curves.interpolated(x, function, width))
    np.testing.assert_allclose(y, function(real(x).clip(-50, 50)), 0, 1.5e-4)
    assert y[-1] == 1 and (np.diff(y[:-2]) >= 0).all()  # a gate that is open forgets nothing


def test_roots_and_logarithms_are_as_good_in_every_octave():
    x = number(np.geomspace(1, WIDE, 999).round(), -20)
    np.testing.assert_allclose(real(curves.logarithm(x, 0)), np.log(real(x)), 0, 2e-4)
    for degree in (0.5, 0.3, -0.5):
        np.testing.assert_allclose(real(curves.power(x, degree, 1e-6, 2000)), real(x) ** degree, 2e-4)
    silence = number(np.array([0, -5]), -20)
    np.testing.assert_allclose(real(curves.logarithm(silence, 1e-9)), np.log(1e-9), 0, 2e-4)
    assert not real(curves.power(silence, 0.5, 0, 2000)).any()
