import pytest
from support.graph_models import Net, checked, names

from weebill.ir import ops
from weebill.ir.graph import dims

SIZES = pytest.mark.parametrize("height", [6, dims.symbol("h")])


@SIZES
def test_transposes_stay_at_the_edges(height):
    b = Net()
    y = b.map("prelu", b.nchw_conv(b.data(2, 3, height, 5), 8), b.random(1, 8, 1, 1))
    gate = b.reshape(b.conv(b.reduce("mean", y, (2, 3), keep=False), 8, ()), (2, 8, 1, 1))
    picked = b.add(ops.Gather(1), b.map("mul", y, b.map("sigmoid", gate)), b.constant([5, 0, 1]))
    found = names(checked(b.done(b.nchw_conv(b.concat([picked, b.slice(y, 1, 2, 4)], 1), 4))))
    assert found[0] == found[-1] == "Transpose"
    assert found.count("Transpose") == 2


def test_the_smaller_input_is_transposed():
    b = Net()
    y = b.map("add", b.data(1, 4, 6, 1), b.nchw_conv(b.data(1, 4, 6, 5), 4))
    graph = checked(b.done(b.nchw_conv(y, 4)))
    moved = [node.inputs[0].shape for node in graph.nodes if isinstance(node.op, ops.Transpose)]
    assert sorted(moved) == [(1, 4, 6, 1), (1, 4, 6, 5), (1, 6, 5, 4)]


@SIZES
def test_a_detection_head_runs_channels_last_and_joins_each_part_once(height):
    b = Net()
    maps = [b.data(1, 4, height, 4), b.data(1, 4, 3, 2)]
    levels = [b.reshape(b.concat([b.nchw_conv(x, 8), b.nchw_conv(x, 3)], 1), (1, 11, -1)) for x in maps]
    joined = b.concat(levels, 2)
    bins = b.add(ops.Softmax(1), b.transpose(b.reshape(b.slice(joined, 1, 0, 8), (1, 2, 4, -1)), (0, 2, 1, 3)))
    boxes = b.reshape(b.nchw_conv(bins, 1, (1, 1)), (1, 2, -1))
    graph = checked(b.done(b.concat([boxes, b.map("sigmoid", b.slice(joined, 1, 8, 3))], 1)))
    found = names(graph)
    assert (found.count("Transpose"), found.count("Concat"), found.count("Slice")) == (3, 3, 0)
    assert [found[index - 1] for index, name in enumerate(found) if name == "sigmoid"] == ["Conv", "Conv"]


@pytest.mark.parametrize(("groups", "transposes"), [(1, 2), (6, 3)])
def test_a_channel_shuffle_stays_channels_last_or_goes_into_the_weights(groups, transposes):
    b = Net()
    y = b.map("max", b.nchw_conv(b.data(1, 3, 4, 5), 6), 0)
    shuffled = b.reshape(b.transpose(b.reshape(y, (1, 2, 3, 4, 5)), (0, 2, 1, 3, 4)), y.shape)
    assert names(checked(b.done(b.nchw_conv(shuffled, 6, groups=groups)))).count("Transpose") == transposes


@pytest.mark.parametrize("batch", [1, dims.symbol("n")])
def test_flattening_permutes_the_dense_weights(batch):
    b = Net()
    y = b.conv(b.reshape(b.nchw_conv(b.data(batch, 3, 4, 5), 6), (batch, -1)), 7, ())
    assert names(checked(b.done(y))) == ["Transpose", "Conv", "Reshape", "Conv"]


def test_elementwise_nodes_move_up_to_their_convolution():
    b = Net()
    y = b.transpose(b.reshape(b.conv(b.data(5, 4), 6, ()), (5, 2, 3)), (2, 0, 1))
    y = b.map("tanh", b.map("add", b.reshape(y, (3, 10)), b.random(3, 1)))
    assert names(checked(b.done(y))) == ["Conv", "tanh", "Reshape", "Transpose"]


def test_elementwise_nodes_run_straight_after_their_input():
    b = Net()
    x = b.data(5, 4)
    one, other = b.conv(x, 3, ()), b.conv(x, 3, ())
    assert names(checked(b.done(b.map("exp", one), b.map("neg", other)))) == ["Conv", "exp", "Conv", "neg"]


def test_an_output_keeps_its_layout_while_the_graph_goes_on():
    b = Net()
    inner = b.nchw_conv(b.data(1, 3, 4, 5), 6)
    found = names(checked(b.done(inner, b.nchw_conv(b.map("mul", inner, 3), 2))))
    assert (found.count("Transpose"), found.count("mul")) == (3, 0)


def test_a_convolution_waits_for_its_residual():
    b = Net()
    x = b.data(5, 4)
    y = b.map("add", b.map("tanh", b.conv(x, 6, ())), b.pad(x, [(0, 0), (0, 2)]))
    assert names(checked(b.done(y))) == ["Pad", "Conv", "tanh", "add"]


@pytest.mark.parametrize(("groups", "transposes"), [(2, 1), (6, 0)])
def test_a_shuffle_that_is_then_split_is_done_by_halves(groups, transposes):
    b = Net()
    shuffled = b.reshape(b.transpose(b.reshape(b.data(5, 12), (5, groups, -1)), (0, 2, 1)), (5, 12))
    graph = checked(b.done(b.slice(shuffled, 1, 0, 6), b.conv(b.slice(shuffled, 1, 6, 6), 4, ())))
    assert names(graph).count("Transpose") == transposes
