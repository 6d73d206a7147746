"""Whole networks in WebAssembly, however they are packed. runtime/test_other_builds.py runs its kernels' cases."""

import numpy as np
import pytest
from support import web
from support.image_networks import random_network

import weebill

PACKINGS = [
    {"target": "wasm"},
    {"target": "wasm", "optimize": "memory"},
    {"target": "x86_64-linux"},
    {"target": "x86_64-vnni-linux"},
    {"target": "aarch64-i8mm-linux"},
]


@pytest.mark.parametrize("dtype", [np.int8, np.uint8, np.float32])
def test_they_give_the_native_results_by_vector_kernels(dtype):
    networks = [random_network(seed, dtype)[:2] for seed in range(10)]
    jobs = [
        (weebill.compile(graph, **PACKINGS[seed % len(PACKINGS)]), feed) for seed, (graph, feed) in enumerate(networks)
    ]
    body = """
        const results = [];
        for (const [model, feed] of jobs) {
          const session = await Session.load(model);
          results.push([session.run(feed), session.profile(feed).map((step) => step.kernel)]);
        }
        return results;"""
    results = web.evaluate(body, jobs=jobs)
    for (model, feed), (found, _) in zip(jobs, results, strict=True):
        for name, expected in weebill.Session(model).run(feed).items():
            tolerance = 1e-4 * np.abs(expected).max() if expected.dtype.kind == "f" else 0
            np.testing.assert_allclose(found[name], expected, 0, tolerance, equal_nan=False, strict=True)
    products = {kernel for _, kernels in results for kernel in kernels if "gemm" in kernel}
    assert products and all(kernel.endswith("simd128") for kernel in products)
