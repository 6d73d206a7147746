import numpy as np
import pytest
from support.graph_models import Net

from weebill import Error
from weebill.formats import text
from weebill.formats.importer import ReadOptions
from weebill.ir import ops
from weebill.ir.graph import TensorType, dims
from weebill.ir.graph.verify import verify
from weebill.ir.ops import subgraphs
from weebill.passes.shape_inference import infer_shapes


def model():
    """It has a free size in an attribute, in a subgraph, in a declared type, in a capacity and in a condition."""
    net, n = Net(), dims.symbol("n")
    x, other = net.data(n, 4), net.data(dims.symbol("m"), 4)
    net.check.same(n, other.shape[0])
    state = net.state("total", np.zeros((1, 4), np.float32))
    weights = net.random(1, 4)
    scaled = net.map("mul", x, weights)
    weights.name, scaled.name = "weights", "scaled"
    state.next = net.map("add", state.current, net.reduce("sum", scaled, [0]))
    (looped,) = subgraphs.scan(net, 3, [scaled], lambda inner, _, carried: [inner.map("add", carried[0], other)])
    places, count = net.add_many(ops.NonZero(), net.map("less", net.reshape(looped, [-1]), 0))
    found = net.trim(places, 0, count)
    custom = net.add(ops.Custom("mine", (TensorType(found.dtype, (2, *found.shape, n)),)), found)
    return net.done(net.flip(found, 0), custom)


def written(graph):
    return text.contents(graph, "m.wbt")["m.wbt"].decode()


@pytest.mark.parametrize(
    "keywords",
    [
        {},
        {"shapes": {"x0": [3, 4], "x1": [3, 4]}},
        {"shapes": {"x0": ["m", 4], "x1": ["n", 4]}},
        {"shapes": {"x0": [2, 4]}, "constants": {"x1": np.ones((2, 4))}},
        {"inputs": ["weights"]},
        {"inputs": ["scaled"], "shapes": {"scaled": [5, 4]}},
        {"outputs": ["scaled"]},
    ],
)
def test_it_gives_what_reading_the_text_gives(keywords, tmp_path):
    graph, options = model(), ReadOptions(**keywords)
    text.write(graph, tmp_path / "m.wbt")
    inferred = infer_shapes(graph, options)
    verify(inferred)
    assert written(inferred) == written(text.read(tmp_path / "m.wbt", options))
    assert written(graph) == (tmp_path / "m.wbt").read_text()


@pytest.mark.parametrize(
    ("keywords", "message"),
    [
        ({"shapes": {"x0": [3, 4], "x1": [2, 4]}}, "must be equal, but are 3 and 2"),
        ({"shapes": {"x0": [3]}}, "has rank 2"),
        ({"outputs": ["scale"]}, "no tensor named 'scale'"),
    ],
)
def test_what_does_not_fit_is_refused(keywords, message):
    with pytest.raises(Error, match=message):
        infer_shapes(model(), ReadOptions(**keywords))
