"""From a classifier's scores to its best classes."""

from weebill.ir import ops
from weebill.ir.graph import Graph, Value, dims
from weebill.ir.ops.dtypes import FLOAT32
from weebill.support.errors import Error
from weebill.vision.extension import CONVERTS, Extension, chosen_output, gives_probabilities
from weebill.vision.postprocess_options import Postprocess


def add_classes(graph: Graph, options: Postprocess, names: list[str]) -> Graph:
    """The output `classes` has a row for each, the best first: score, class."""
    name, y = chosen_output(graph, options.output)
    count = dims.product(y.shape)
    if not isinstance(count, int) or count not in y.shape or not count:
        raise Error(f"output {name!r} has shape {list(y.shape)}, but top classes need one score for each class")
    if names and len(names) != count:
        raise Error(f"there are {len(names)} labels, but output {name!r} has {count} classes")
    b = Extension(graph, "postprocess")
    scores = b.reshape(b.real(y, y.quantization), (count,))
    if not _is_probability(y) if options.softmax is None else options.softmax:
        scores = b.add(ops.Softmax(0), scores)
    best, classes = b.add_many(ops.TopK(0, min(int(options.top), count)), scores)
    return b.extended("classes", b.concat([b.reshape(x, (-1, 1)) for x in (best, b.cast(classes, FLOAT32))], 1))


def _is_probability(y: Value) -> bool:
    while y.producer and (y.producer.op.moves_only or isinstance(y.producer.op, CONVERTS)):
        y = y.producer.inputs[0]
    return gives_probabilities(y)
