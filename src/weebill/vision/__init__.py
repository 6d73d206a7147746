"""Photo in, answer out: the steps around a network, added to its graph."""

import json
from collections.abc import Callable
from dataclasses import replace
from typing import Any

from weebill.ir.graph import Graph
from weebill.vision.classes import add_classes
from weebill.vision.detections import add_detections
from weebill.vision.labels import Labels, class_names
from weebill.vision.options import Options, Shapes
from weebill.vision.postprocess_options import Postprocess
from weebill.vision.preprocess import load_with_preprocessing


def surround(
    load: Callable[[Shapes], Graph], shapes: Shapes, preprocess: Options, postprocess: Options, labels: Labels
) -> Graph:
    """The graph that `load` gives for some shapes, with the processing that `weebill.compile` was asked for."""
    after = None if postprocess is None else Postprocess.parse(postprocess)
    graph = load(shapes) if preprocess is None else load_with_preprocessing(load, shapes, preprocess)
    if not after and labels is None:
        return graph
    names = class_names(labels, graph.metadata)
    notes: dict[str, Any] = {"classes": json.dumps(names)} if names else {}
    if after:
        graph = (add_detections if after.preset == "yolo" else add_classes)(graph, after, names)
        notes["postprocess"] = next(iter(graph.outputs))
    return replace(graph, metadata=graph.metadata | notes)
