"""Photo in, answer out: the steps around a network, added to its graph."""

from collections.abc import Callable

from weebill.ir.graph import Graph
from weebill.support.labels import Labels, class_names
from weebill.support.options import Options
from weebill.vision.extension import with_names
from weebill.vision.options import Shapes
from weebill.vision.postprocess_options import Postprocess
from weebill.vision.preprocess import load_with_preprocessing
from weebill.vision.tasks import add_postprocessing


def surround(
    load: Callable[[Shapes], Graph], shapes: Shapes, preprocess: Options, postprocess: Options, labels: Labels
) -> Graph:
    """The graph that `load` gives for some shapes, with the processing that `weebill.compile` was asked for."""
    after = None if postprocess is None else Postprocess.parse(postprocess)
    graph = load(shapes) if preprocess is None else load_with_preprocessing(load, shapes, preprocess)
    if after:
        return add_postprocessing(graph, after, labels)
    return graph if labels is None else with_names(graph, class_names(labels, graph.metadata))
