"""wb-run for this machine and for others, and the models that it is tried on."""

import importlib.util
from functools import cache

import numpy as np
from support import builds, vision_models

import weebill
from weebill import targets
from weebill.deploy.cross import CrossBuilder
from weebill.deploy.sources import Sources
from weebill.execution import qemu

HOST = targets.host().name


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
