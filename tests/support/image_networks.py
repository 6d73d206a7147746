"""Seeded networks in floats or bytes, with every kind of node that can run in strips and some that cannot."""

import numpy as np
from support.cases import Sketch

from weebill.ir import ops
from weebill.ir.graph.evaluate import Evaluator


class ImageNetwork(Sketch):
    def __init__(self, seed, dtype):
        super().__init__(seed)
        self.dtype = np.dtype(dtype)
        self.is_float = self.dtype.kind == "f"

    def window(self, x, kernel, stride):
        """Any padding, some of it wider than the window; at least one pixel comes out."""
        dilation = self.pick(1, 1, 1, 2)
        spans = [(taps - 1) * dilation + 1 for taps in kernel]
        if self.between(0, 3) or any(span > size for span, size in zip(spans, x.shape[1:3], strict=True)):
            pads = [((span - 1) // 2, span // 2) for span in spans]
        else:
            pads = [(self.between(0, span), self.between(0, span - 1)) for span in spans]
        return (stride, self.pick(1, stride)), (dilation,) * 2, tuple(pads)

    def layer(self, x, outputs, kernel, geometry, groups=1):
        shape = outputs, *kernel, x.shape[-1] // groups
        depth = np.prod(shape[1:])
        if self.is_float:
            weights = self.constant(self.rng.normal(0, depth**-0.5, shape), np.float32)
            return self.add(ops.Conv(*geometry, groups), x, weights, self.random(outputs))
        rule = self.rule(self.pick("double", "float"), 5000 * depth**0.5, self.dtype, outputs)
        op = ops.Conv(*geometry, groups, self.middle, rule)
        return self.add(op, x, self.codes(*shape), self.constant(self.rng.integers(-999, 999, outputs), np.int32))

    @property
    def middle(self):
        return 125 if self.dtype == np.uint8 else 0 if self.is_float else -3

    def convolution(self, x):
        kernel = self.pick((3, 3), (3, 3), (1, 1), (5, 1), (2, 3), (1, 3))
        geometry = self.window(x, kernel, self.pick(1, 1, 1, 2, 3))
        groups = self.pick(1, 1, x.shape[-1])
        return self.layer(x, groups if groups > 1 else self.pick(3, 8, 16), kernel, geometry, groups)

    def dense(self, x, outputs=None):
        return self.layer(x, outputs or self.pick(4, 16), (), ((), (), ()))

    def pooling(self, x):
        kernel = self.pick((2, 2), (3, 3), (5, 2))
        geometry = self.window(x, kernel, self.pick(1, 2))
        if self.between(0, 1):
            largest = self.add(ops.MaxPool(*geometry, kernel), x)
            # A window that sees only padding gives minus infinity.
            return self.map("max", largest, -9) if self.is_float else largest
        return self.add(ops.AveragePool(*geometry, kernel, self.pick((), geometry[2], ((1, 0), (0, 1)))), x)

    def activation(self, x):
        if self.is_float:
            return self.pick(self.silu, lambda x: self.clip(x, 0, 6))(x)
        return self.add(ops.Table(self.values((256,), self.dtype)), x)

    def sum(self, a, b):
        if self.is_float:
            return self.map("add", a, b)
        rule = ops.Requantization("float", np.array(1.0), self.middle, *ops.dtypes.limits(self.dtype), self.dtype)
        return self.add(ops.QuantizedArithmetic("add", (self.middle,) * 2, rule, (0.6, 0.7)), a, b)

    def residual(self, x):
        y = x
        for _ in range(self.between(1, 2)):
            y = self.activation(self.layer(y, x.shape[-1], (3, 3), ((1, 1), (1, 1), ((1, 1), (1, 1)))))
        return self.sum(x, y)

    def split_block(self, x):
        half = self.slice(x, 3, x.shape[3] // 2, x.shape[3] - x.shape[3] // 2)
        return self.dense(self.concat([x, self.residual(half)], 3))

    def resize(self, x):
        sizes = self.pick(2 * x.shape[1], 3 * x.shape[1], x.shape[1] + 3), self.pick(x.shape[2], 7)
        mode, coordinates = self.pick(*ops.resize.MODES[:4]), self.pick(*ops.resize.COORDINATES)
        return self.add(ops.Resize(sizes, mode, coordinates), x) if x.shape[1] < 30 else x

    def global_average(self, x):
        rule = None if self.is_float or self.between(0, 1) else self.rule("float", 40, self.dtype)
        if self.is_float and self.between(0, 1):
            return self.reduce(self.pick("mean", "sum", "max"), x, (1, 2))
        kernel, zero = x.shape[1:3], self.middle if rule else 0
        return self.add(ops.AveragePool(kernel, (1, 1), ((0, 0),) * 2, kernel, (), zero, rule), x)

    def gate(self, x):
        return self.sum(x, self.activation(self.global_average(x)))

    def movement(self, x):
        height = x.shape[1]
        return self.pick(
            lambda: self.slice(x, 1, height // 3, height - height // 3 - height // 4),
            lambda: self.slice(x, 1, height - 1, height, -1),
            lambda: self.transpose(x, (0, 2, 1, 3)),
            lambda: self.concat([x, self.activation(x)], self.between(1, 3)),
            lambda: self.pad(x, [(0, 0), self.pick((0, 0), (1, 2)), (1, 0), (0, 1)]),
            lambda: self.sum(x, self.constant(self.values((1, height, 1, x.shape[3]), self.dtype))),
            lambda: self.expand(
                self.slice(x, axis := self.between(1, 3), 0, 1), ops.movement.with_size(x.shape, axis, 5)
            ),
        )()

    def head(self, images):
        """As a detector's: every level's pixels in one list, decoded, and given with the list's axis last."""
        levels = [self.reshape(self.dense(x, 8), (x.shape[0], -1, 8)) for x in images]
        anchors = self.concat([x if self.is_float else self.dequantize(x, 0.05, self.middle) for x in levels], 1)
        bins = self.add(ops.Softmax(3), self.reshape(anchors, (*anchors.shape[:2], 2, 4)))
        best = self.reduce("max", bins, [3], keep=False)
        return self.transpose(self.concat([best, self.map("sigmoid", anchors)], 2), (0, 2, 1))


def random_network(seed, dtype):
    """The graph, its feed and its outputs."""
    net = ImageNetwork(seed, dtype)
    images = [net.tensor((net.pick(1, 1, 1, 2), net.between(12, 40), net.between(5, 12), net.pick(1, 3, 8)), dtype)]
    kinds = [net.convolution] * 4 + [net.dense, net.pooling, net.activation, net.residual, net.split_block]
    kinds += [net.resize, net.gate, net.movement, net.movement]
    for _ in range(net.between(3, 9)):
        x = images[-1] if net.between(0, 4) else net.pick(*images)
        alike = [other for other in images if other.shape[:3] == x.shape[:3] and other is not x]
        images.append(net.pick(*kinds)(net.concat([x, net.pick(*alike)], 3) if alike and not net.between(0, 3) else x))
    last, other = images[-1], net.pick(*images[1:])
    ending = net.pick(
        lambda: [last],
        lambda: [last, other],
        lambda: [net.global_average(last)],
        lambda: [net.head([other, last])],
        lambda: [net.move_axis(last, -1, 1)],
    )
    graph = net.done(*ending())
    return graph, net.feed, Evaluator(graph).run(net.feed)
