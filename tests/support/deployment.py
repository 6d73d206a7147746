"""wb-run for this machine and for others, and the models that it is tried on."""

import importlib.util
from functools import cache

import numpy as np
from support import builds, vision_models
from support.graph_models import Net

import weebill
from weebill import targets
from weebill.deploy.cross import CrossBuilder
from weebill.deploy.sources import Sources
from weebill.execution import qemu

HOST = targets.host().name
# Most of a build's time goes to inlining and unrolling the kernels.
QUICK = ("-O0", "-fno-sanitize=undefined", "-Dalways_inline=unused")


def require_zig():
    builds.require(importlib.util.find_spec("ziglang"), "'.[cross]'", "pip install")


def builder(target, **keywords):
    require_zig()
    return CrossBuilder(target, **keywords)


def emulator(target, cpu=None):
    builds.tool(targets.linux_target(target).architecture.qemu, "qemu-user")
    return qemu.Qemu(target, cpu)


@cache
def host_runner():
    """Linked with the installed library, which takes seconds where a whole build takes a minute."""
    return builds.linked_with_installed_library("wb-run", Sources().runner)


@cache
def detector(target, quantized):
    """A whole model, from a photo of any size to boxes, with its photo and this machine's answer."""
    names = [f'{index}: "é\\鳥🐦' for index in range(vision_models.CLASSES)]
    graph = vision_models.yolov8(quantized)
    model = weebill.compile(graph, target=target, preprocess="yolo", postprocess="yolo", labels=names)
    photo = vision_models.photo(50, 70)
    (boxes,) = weebill.Session(model).run({"x0": photo}).values()
    assert len(boxes) and np.isfinite(boxes).all()
    return model, photo, boxes


def integer_network():
    b = Net()
    x = b.qdq(b.data(1, 3, 20, 24), 0.02, -3)

    def conv(x, depth, size, stride=1):
        weights = b.dequantize(b.codes(depth, size, size, x.shape[1]), 0.02 / size / x.shape[1] ** 0.5)
        return b.qdq(b.nchw_conv(x, depth, (size, size), stride, size // 2, weights=weights), 0.03, 5)

    x = conv(x, 32, 3, 2)
    x = b.qdq(b.map("mul", x, b.qdq(b.map("sigmoid", x), 1 / 256, -128)), 0.02, -100)
    x = b.qdq(b.map("add", x, conv(x, 32, 3)), 0.05, 1)
    return b.done(b.quantize(conv(x, 21, 1), 0.03, 5))
