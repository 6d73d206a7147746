"""Reads a model for the NPU, which needs every size fixed."""

import dataclasses
import os
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from weebill import compiler
from weebill.formats.importer import ReadOptions
from weebill.formats.unknown import refuse_unknown
from weebill.graph import Graph, Value, dims
from weebill.passes import pipeline

Feed = Mapping[str, np.ndarray]


def read_fixed(model: Any, options: ReadOptions, feed_for: Callable[[list[Value]], Feed]) -> tuple[Graph, Feed]:
    """The optimized graph, and the feed that `feed_for` gives for its inputs. Free sizes become the feed's."""
    graph = compiler.read(model, options)
    refuse_unknown(graph, os.path.basename(model) if isinstance(model, str | os.PathLike) else "the model")
    feed = feed_for(graph.inputs)
    if not all(dims.is_static(x.shape) for x in graph.inputs):
        graph = compiler.read(model, dataclasses.replace(options, shapes={k: x.shape for k, x in feed.items()}))
    return pipeline.optimize(graph), feed
