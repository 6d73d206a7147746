"""A slice of one position reaches back through the layers that keep positions apart."""

import numpy as np
import pytest
from support.graph_models import Net, checked
from support.onnx_models import weights

from weebill.ir import ops
from weebill.ir.graph import dims
from weebill.ir.ops import subgraphs
from weebill.passes.one_position import compute_sliced_position

WIDTH = 8


def block(net, length, is_masked=False):
    x = net.data(2, length, WIDTH)
    heads = [net.transpose(net.reshape(net.conv(x, WIDTH, ()), (2, length, 2, 4)), (0, 2, 1, 3)) for _ in range(3)]
    masking = []
    if is_masked:
        end = net.reshape(net.cast(net.add(ops.Iota(length)), np.int32), (1, length))
        masking = [net.data(1, 2, length, length), net.constant([[1]], np.int32), end, net.data(2, 1, 1, length)]
    merged = net.reshape(net.transpose(net.add(ops.Attention(0.5), *heads, *masking), (0, 2, 1, 3)), x.shape)
    x = net.map("add", x, net.conv(merged, WIDTH, ()))
    rows = net.reshape(net.add(ops.Standardize(2, 1e-5), x), (2 * length, WIDTH))
    return net.map("add", x, net.reshape(net.map("gelu", net.conv(rows, WIDTH, ())), x.shape))


def rows_of_products(graph):
    products = (node.output for node in graph.nodes if isinstance(node.op, ops.Conv | ops.Attention))
    return [dims.product(y.shape) // WIDTH for y in products]


@pytest.mark.parametrize("is_masked", [False, True])
@pytest.mark.parametrize(("length", "at"), [(7, 0), (7, 4), (dims.symbol("n"), dims.symbol("n") - 1)])
def test_only_the_keys_and_values_stay_whole(length, at, is_masked):
    net = Net()
    graph = checked(net.done(net.slice(block(net, length, is_masked), 1, at, 1)), compute_sliced_position)
    assert rows_of_products(graph) == [2, 2 * length, 2 * length, 2, 2, 2]


def test_what_is_also_read_elsewhere_stays_whole():
    net = Net()
    y = block(net, 7)
    graph = net.done(net.slice(y, 1, 0, 1), net.slice(y, 1, 1, 1))
    assert compute_sliced_position(graph) is graph


def test_an_activation_stays_beside_a_convolution_that_cannot_be_cut():
    net = Net()
    graph = net.done(net.slice(net.map("tanh", net.conv(net.data(1, 6, 6, 3), 4)), 1, 2, 1))
    assert compute_sliced_position(graph) is graph


def test_inside_a_branch():
    net = Net()
    x, flag = net.data(2, 7, WIDTH), net.map("less", 0, net.data())

    def first_token(inner):
        return [inner.slice(inner.add(ops.Conv(), x, net.constant(weights(WIDTH, WIDTH)), zeros), 1, 0, 1)]

    zeros = net.constant(np.zeros(WIDTH, np.float32))
    graph = checked(net.done(*subgraphs.branch(net, flag, first_token, first_token)), compute_sliced_position)
    assert [node.output.shape for node in graph.walk() if isinstance(node.op, ops.Conv)] == [(2, 1, WIDTH)] * 2
