"""Small float networks, each with something that a quantizer can get wrong."""

import numpy as np
from support.graph_models import Net

import weebill
from weebill.ir import ops
from weebill.passes.pipeline import optimize

SIDE = 12


def noise(count, *shape, seed=0):
    """Correlated between channels and between neighbours, as real data is."""
    rng = np.random.default_rng(seed)
    shared = rng.normal(size=(count, 1, *shape[1:])).cumsum(-1) / 3
    return (shared + 0.5 * rng.normal(size=(count, *shape))).astype(np.float32)


def images(count=24, seed=0):
    return noise(count, 3, SIDE, SIDE, seed=seed)


def network(build, shape=(1, 3, SIDE, SIDE)):
    """`build(net, x)` works channels-last, and the model channels-first."""
    net = Named()
    return net.done(net.nchw(net.data(*shape), lambda x: build(net, x)))


class Named(Net):
    def conv(self, *arguments, **keywords):
        self.source = f"conv{sum(isinstance(n.op, ops.Conv | ops.ConvTranspose) for n in self.graph.nodes)}"
        return super().conv(*arguments, **keywords)

    def relu(self, x):
        return self.map("max", x, 0)

    def uneven(self, x, ratio):
        """Channels whose sizes span this ratio."""
        return self.map("mul", x, np.geomspace(1, ratio, x.shape[-1]))


def detector(net, x):
    """Split, residual, pyramid, and a head that puts boxes beside scores."""
    x = net.silu(net.conv(x, 16, stride=2))
    half = net.slice(x, -1, 8, 8)
    x = net.concat([x, net.map("add", half, net.silu(net.conv(half, 8)))], -1)
    deep = net.upsample(net.relu(net.conv(net.pool(x), 8, (1, 1))))
    x = net.silu(net.conv(net.concat([deep, x], -1), 16))
    boxes = net.map("mul", net.map("sigmoid", net.conv(x, 4, (1, 1))), 640)
    return net.concat([boxes, net.map("sigmoid", net.map("sub", net.conv(x, 20, (1, 1)), 4))], -1)


def mobile(net, x):
    """Depthwise, squeeze and excite, and a transposed convolution."""
    x = net.clip(net.conv(x, 8), 0, 6)
    x = net.map("hard_swish", net.conv(x, 8, groups=8))
    gate = net.map("sigmoid", net.conv(net.reduce("mean", x, (1, 2)), 8, (1, 1)))
    x = net.pool(net.map("mul", x, gate), ops.AveragePool)
    return net.conv(net.relu(net.conv(x, 6, (2, 2), 2, 0, kind=ops.ConvTranspose)), 4, groups=2)


def outputs(model, data):
    session = weebill.Session(model, 1)
    return np.concatenate([session.run({"x0": x[None]})["y0"] for x in data])


def error(got, wanted):
    return np.sqrt(np.mean(np.square(got - wanted))) / wanted.std()


def layer_types(graph):
    """The element type that each convolution reads, once compiled."""
    return [node.inputs[0].dtype.name for node in optimize(graph).nodes if isinstance(node.op, ops.Conv)]
