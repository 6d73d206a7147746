"""Random views against NumPy's, over an array that holds each element's own index."""

import itertools

import numpy as np
import pytest

from weebill.ir.graph import dims
from weebill.program.views import View, new_in_order, simplified, with_large_planes

INDEX = np.dtype(np.int64)
SIZES = {"n": 5}


def number(dim):
    return dims.substitute(dim, SIZES)


def indices(view):
    grids = np.indices([number(size) for size in view.shape])
    return number(view.offset) + np.tensordot([number(stride) for stride in view.strides], grids, 1)


def random_view(rng, sizes):
    shape = [sizes[index] for index in rng.integers(len(sizes), size=rng.integers(1, 5))]
    view = View.new(INDEX, shape)
    array = np.arange(number(dims.product(shape))).reshape([number(size) for size in shape])
    for kind in rng.integers(3, size=rng.integers(4)):
        axis = int(rng.integers(view.rank))
        if kind == 0:
            order = tuple(rng.permutation(view.rank).tolist())
            view, array = view.transposed(order), array.transpose(order)
        elif kind == 1:
            start, step = int(rng.integers(array.shape[axis])), int(rng.choice([1, 1, 2, -1]))
            array = array[(slice(None),) * axis + (slice(start, None, step),)]
            view = view.sliced(axis, start, array.shape[axis], step)
        elif view.shape[axis] == 1:
            view = view.broadcast((*view.shape[:axis], 3, *view.shape[axis + 1 :]))
            array = np.broadcast_to(array, [number(size) for size in view.shape])
    return view, array


def regrouped(rng, shape):
    """Another shape of as many elements."""
    factors = [part for size in shape for part in ({4: [2, 2], 6: [2, 3]}.get(size) or [size])]
    factors = factors if rng.random() < 0.7 else factors[::-1]
    cuts = [0, *sorted(rng.integers(len(factors) + 1, size=rng.integers(4))), len(factors)]
    return tuple(dims.product(factors[start:end]) for start, end in itertools.pairwise(cuts))


def random_views(is_free):
    rng = np.random.default_rng(is_free)
    sizes = (1, 2, 3, 4, 6, *[dims.symbol("n")] * is_free)
    return ((rng, *random_view(rng, sizes)) for _ in range(600))


@pytest.mark.parametrize("is_free", [False, True])
def test_transposes_slices_and_broadcasts(is_free):
    for _, view, array in random_views(is_free):
        assert np.array_equal(indices(view), array)
        if view.is_dense or not is_free:
            assert view.is_dense == (np.diff(array.ravel()) == 1).all()


@pytest.mark.parametrize("is_free", [False, True])
def test_a_reshape_is_a_view_whenever_numpys_is(is_free):
    outcomes = set()
    for rng, view, array in random_views(is_free):
        shape = regrouped(rng, view.shape)
        result, expected = view.reshaped(shape), array.reshape([number(size) for size in shape])
        outcomes.add(result is None)
        if result is not None:
            assert result.shape == shape and np.array_equal(indices(result), expected)
        elif not is_free:
            assert not np.shares_memory(expected, array)
    assert outcomes == {False, True}


@pytest.mark.parametrize("is_free", [False, True])
def test_simplifying_keeps_which_elements_meet(is_free):
    for rng, view, _ in random_views(is_free):
        output = new_in_order(INDEX, view.shape, tuple(rng.permutation(view.rank).tolist()))
        new_output, new_input = simplified(output, view)
        assert 2 <= new_output.rank <= max(view.rank, 2) and new_output.is_dense
        assert np.array_equal(indices(new_input).ravel()[indices(output)], indices(view))


def test_dense_operands_become_one_row():
    views = [View.new(INDEX, (2, dims.symbol("n"), 1, 3)) for _ in range(2)]
    assert [view.shape for view in simplified(*views)] == [(1, 6 * dims.symbol("n"))] * 2


def test_a_channel_shuffle_is_copied_in_large_planes():
    target = View.new(np.dtype("float32"), (400, 30, 2))
    source = View.new(np.dtype("float32"), (400, 2, 30)).transposed((0, 2, 1))
    assert [view.strides for view in with_large_planes([target, source])] == [(1, 60, 2), (30, 60, 1)]
    small = target.sliced(0, 0, 8)
    assert with_large_planes([small]) == [small]
