"""From a classifier's scores to its best classes."""

from weebill.ir import ops
from weebill.ir.graph import Graph, Value, dims
from weebill.ir.ops.dtypes import FLOAT32
from weebill.support.errors import Error
from weebill.vision.extension import Extension, chosen_output, with_settings
from weebill.vision.origins import origin, squashes
from weebill.vision.postprocess_options import Postprocess


def add_classes(graph: Graph, options: Postprocess, names: list[str]) -> Graph:
    """The output `classes` has a row for each, the best first: score, class."""
    name, y = chosen_output(graph, options.output)
    count = dims.product(y.shape[y.rank > 1 and not dims.is_static(y.shape[:1]) :])
    if not isinstance(count, int) or count not in y.shape or not count:
        raise Error(f"output {name!r} has shape {list(y.shape)}, but top classes need one score for each class")
    if names and len(names) != count:
        raise Error(f"there are {len(names)} labels, but output {name!r} has {count} classes")
    b = Extension(graph, "postprocess")
    scores = probabilities(b, b.reshape(b.real(y, y.quantization), (count,)), y, options)
    best = scored_classes(b, *b.add_many(ops.TopK(0, min(int(options.top), count)), scores))
    return with_settings(b.extended(classes=best), classes=count)


def probabilities(b: Extension, scores: Value, output: Value, options: Postprocess) -> Value:
    """Along the last axis of `scores`, which come from `output`."""
    are_logits = not squashes(origin(output)) if options.softmax is None else options.softmax
    if are_logits and scores.shape[-1] == 1:  # its softmax would always be 1
        return b.map("sigmoid", scores)
    return b.add(ops.Softmax(scores.rank - 1), scores) if are_logits else scores


def scored_classes(b: Extension, scores: Value, classes: Value) -> Value:
    """[n, 2] in float32."""
    return b.concat([b.reshape(b.cast(x, FLOAT32), (x.shape[0], 1)) for x in (scores, classes)], 1)
