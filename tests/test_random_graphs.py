"""A quick round of random graphs, through the whole compiler and the runtime, against onnxruntime."""

from functools import cache
from unittest import mock

import numpy as np
import pytest
from support.random_graphs import generator
from support.random_graphs.check import check, variant_of

import weebill

SEEDS = range(60)


@cache
def sample_of(seed):
    return generator.generate(seed)


@pytest.mark.parametrize("seed", SEEDS)
def test_a_random_graph_agrees(seed):
    sample = sample_of(seed)
    check(sample, variant_of(sample, seed, seed))


def test_no_step_is_always_turned_down():
    unused = {*generator.FLOAT_STEPS, *generator.INTEGER_STEPS}
    for seed in range(5 * len(SEEDS)):
        if not (unused := unused - {*sample_of(seed).steps}):
            return
    pytest.fail(f"never taken: {sorted(step.__name__ for step in unused)}")


@pytest.mark.parametrize("spoil", [lambda y: y * np.float32(1.001), lambda y: y * np.float32("nan")])
def test_a_wrong_result_is_noticed(spoil):
    seed = next(seed for seed in SEEDS if sample_of(seed).draft.has_jumps)  # so that it is not compiled for fp16
    run = weebill.Session.run

    def spoiled(*arguments):
        return {name: spoil(y) if y.dtype == np.float32 else y + 1 for name, y in run(*arguments).items()}

    with mock.patch.object(weebill.Session, "run", spoiled), pytest.raises(AssertionError, match="differ"):
        check(sample_of(seed), variant_of(sample_of(seed), seed, 0))
