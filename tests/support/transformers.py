"""Compiles a transformer's part, compares it with onnxruntime, and tells what it was compiled to."""

from collections import Counter
from dataclasses import dataclass

import numpy as np
from support.onnx_models import Input, load, reference

import weebill
from weebill.compiler import programs
from weebill.ir.graph import Graph, dims
from weebill.passes.pipeline import optimize
from weebill.passes.transformers import fuse_transformer_layers

# The batch, the new tokens, the past ones, and all of them.
SIZES = {"n": 3, "t": 7, "p": 6, "s": 13}


@dataclass
class Compiled:
    graph: Graph

    @property
    def kinds(self):
        return Counter(type(node.op).__name__ for node in self.graph.walk())

    @property
    def operations(self):
        (program,) = programs(self.graph).values()
        return Counter(type(operation).__name__ for operation in program.operations)

    @property
    def is_linear(self):
        """Whether no tensor has two axes that are lengths."""
        tensors = {x for node in self.graph.walk() for x in (*node.inputs, *node.outputs)}
        lengths = SIZES["t"], SIZES["s"]
        return all(sum(dims.substitute(size, SIZES) in lengths for size in x.shape) < 2 for x in tensors)


def compiled_to(graph):
    return Compiled(fuse_transformer_layers(optimize(graph)))


def sampled(inputs, sizes=SIZES, **given):
    rng = np.random.default_rng(0)
    return {name: (x if isinstance(x, Input) else Input(x)).sample(sizes, rng) for name, x in inputs.items()} | given


def left_padding(batch=SIZES["n"], length=SIZES["s"]):
    """The first item has no padding, the second has rows that see no key, and the last is all padding."""
    return (np.arange(length) >= np.array([0, length - 3, length])[:batch, None]).astype(np.int64)


def checked(model, feed, pinned=False, expected=None, tolerance=2e-5):
    graph = load(model, shapes={name: x.shape for name, x in feed.items()} if pinned else {})
    results = weebill.Session(weebill.compile(graph), threads=1).run(feed).values()
    for got, want in zip(results, expected or reference(model, feed), strict=True):
        assert np.isfinite(want).any() or not want.size
        np.testing.assert_allclose(got, want, 1e-4, tolerance, strict=True)
    return compiled_to(graph)
