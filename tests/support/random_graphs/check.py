"""Compiles a random graph under random options, and runs it under each instruction set and thread count."""

import itertools
import tempfile
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import onnx
from support.instruction_sets import host_isas, session_of
from support.onnx_models import reference

import weebill
from weebill import compiler
from weebill.formats import text
from weebill.formats.importer import ReadOptions
from weebill.formats.onnx import save as write_onnx
from weebill.passes.pipeline import optimize

TOLERANCES = {"fp32": 1e-4, "fp16": 3e-2}  # as parts of an output's largest element
THREADS = (1, 3)
TARGETS = ("host", "host", "x86_64-linux", "rpi4", "rk3588", "aarch64-i8mm-linux")
ROUTES = ("direct", "direct", "direct", "wbt", "optimized wbt", "onnx", "optimized onnx")


@dataclass(frozen=True)
class Variant:
    """One way to compile a graph."""

    target: str
    optimize: str
    precision: str
    route: str  # the file that the graph passes through on its way
    pinned_feed: int | None  # whose shapes are given as `shapes=`
    inner_outputs: tuple[str, ...]  # given as `outputs=`
    inner_input: str | None  # given as `inputs=`
    frozen_input: str | None  # given as `constants=`


def variant_of(sample, seed, index):
    d = replace(sample.draft, rng=np.random.default_rng([seed, index]))
    target = d.pick(*TARGETS)
    may_halve = not d.has_jumps and target != "rpi4" and all(x.dtype == np.float32 for x in d.tensors)
    inner = dict.fromkeys(d.pick(*d.tensors).name for _ in range(d.pick(0, 0, 0, 1, 3)))
    pinned_feed = d.pick(None, None, d.between(0, 1)) if len(d.sizes) > 1 else None
    is_static = len(d.sizes) == 1 or pinned_feed is not None
    read = {name for node in d.nodes for name in node.input}
    starts = [x.name for x in d.tensors if x.name in read and x not in d.inputs]
    return Variant(
        target,
        optimize=("speed", "memory")[index % 2],
        precision="fp16" if may_halve and d.chance(0.25) else "fp32",
        route=d.pick(*ROUTES),
        pinned_feed=pinned_feed,
        inner_outputs=tuple(inner),
        inner_input=d.pick(*starts) if starts and d.chance(0.1) else None,
        frozen_input=d.pick(*d.inputs).name if is_static and d.chance(0.1) else None,
    )


def check(sample, variant):
    """Raises an AssertionError if an output is not onnxruntime's."""
    by_name = {x.name: x for x in sample.draft.tensors}
    outputs = [by_name[name] for name in variant.inner_outputs] or sample.outputs
    feeds = {index: feed for index, feed in enumerate(sample.feeds) if variant.pinned_feed in (None, index)}
    for index, feed in feeds.items() if variant.inner_input else ():
        feed[variant.inner_input] = by_name[variant.inner_input].arrays[index]
    with tempfile.TemporaryDirectory() as folder:
        source, keywords = _source(sample, variant, Path(folder))
        model = weebill.compile(
            source, target=variant.target, optimize=variant.optimize, precision=variant.precision, **keywords
        )
        if "onnx" in variant.route and not sample.draft.is_beyond_onnxruntime:
            written = onnx.load(source)
            for index, feed in feeds.items():
                results = reference(written, {x.name: feed[x.name] for x in written.graph.input})
                for y, got in zip(outputs, results, strict=True):
                    _compare(got, y, index, "fp32", "onnxruntime on the written file")
    for isa, threads in itertools.product(host_isas(), THREADS):
        session = session_of(bytes(model), isa, threads)
        for index, whole_feed in feeds.items():
            feed = {name: whole_feed[name] for name in session.inputs}
            if threads == 1:
                results = session.run(feed)
            else:
                results = {y.name: session.run(feed, [y.name])[y.name] for y in reversed(outputs)}
            assert list(session.outputs) == [y.name for y in outputs]
            for y in outputs:
                _compare(results[y.name], y, index, variant.precision, f"{isa}, {threads} threads")


def _source(sample, variant, folder):
    """What to compile, and the keywords that have not been applied to it yet."""
    keywords = {"outputs": variant.inner_outputs} if variant.inner_outputs else {}
    if variant.pinned_feed is not None:
        keywords["shapes"] = {name: array.shape for name, array in sample.feeds[variant.pinned_feed].items()}
    if variant.inner_input:
        keywords["inputs"] = [variant.inner_input]
    if variant.frozen_input:
        keywords["constants"] = {variant.frozen_input: sample.feeds[variant.pinned_feed or 0][variant.frozen_input]}
    if variant.route == "direct":
        return sample.model, keywords
    graph = compiler.read(sample.model, ReadOptions(**keywords))
    path = folder / f"graph.{variant.route.split()[-1]}"
    (text.write if path.suffix == ".wbt" else write_onnx)(
        optimize(graph) if "optimized" in variant.route else graph, path
    )
    return path, {}


def _compare(got, y, feed_index, precision, where):
    wanted, message = y.arrays[feed_index], f"{y.name} of feed {feed_index}, {where}"
    assert (got.dtype, got.shape) == (wanted.dtype, wanted.shape), f"{message}: {got.dtype}{got.shape}"
    allowed = TOLERANCES[precision] * y.largest if wanted.dtype.kind == "f" else 0
    errors = np.abs(got.astype(float) - wanted)
    wrong = np.count_nonzero(~((errors <= allowed) | np.isnan(got) & np.isnan(wanted)))
    assert not wrong, (
        f"{message}: {wrong} of {got.size} differ, by up to {errors.max(initial=0):.3g} of {y.largest:.3g}"
    )
