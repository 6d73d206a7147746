"""Runs models on lavapipe, through a loader of our own and under the validation layers."""

import ctypes
import gc
import os
from contextlib import contextmanager
from functools import cache
from pathlib import Path
from unittest import mock

from support import builds
from support.graph_models import Net

import weebill
from weebill.execution.local import LocalExecutor

PACKAGES = "glslang-tools libvulkan-dev mesa-vulkan-drivers vulkan-validationlayers"
OUT_OF_HOST_MEMORY, OUT_OF_DEVICE_MEMORY, DEVICE_LOST, INCOMPATIBLE_DRIVER = -1, -2, -4, -9

_FOLDER, _DRIVER = Path("/usr/share/vulkan"), "icd.d/lvp_icd*.json"
_SETTINGS = ("failure", "successes", "devices", "is_discrete", "half_level", "binding_bytes", "drops_barriers")
_COUNTS = (
    "dispatches barriers recordings submissions pipelines cache_bytes most_groups largest_binding most_submitted_groups"
)


class Loader(ctypes.Structure):
    """`mock` in vulkan_loader.c."""

    _fields_ = (("failing", ctypes.c_char * 48), *((name, ctypes.c_int) for name in (*_SETTINGS, *_COUNTS.split())))

    def reset(self, **settings):
        for name, kind in self._fields_:
            setattr(
                self, name, ({"devices": 1, "half_level": 2} | settings).get(name, 0 if kind is ctypes.c_int else b"")
            )

    def fail(self, function, result, after=0):
        self.failing, self.failure, self.successes = function.encode(), result, after


@cache
def _library():
    return builds.shared_library("vulkan_loader")


def require_tools():
    files = (_DRIVER, "*/VkLayer_khronos_validation.json", "../../include/vulkan/vulkan_core.h")
    builds.require(all(any(_FOLDER.glob(pattern)) for pattern in files), PACKAGES)
    builds.tool("glslangValidator", PACKAGES)


@contextmanager
def validated():
    """Gives the loader. Each message of the layers goes to this process's standard output."""
    require_tools()
    environment = {
        "WEEBILL_VULKAN_LIBRARY": str(_library()),
        "VK_ICD_FILENAMES": ":".join(map(str, _FOLDER.glob(_DRIVER))),
        "VK_INSTANCE_LAYERS": "VK_LAYER_KHRONOS_validation",
        "VK_LAYER_ENABLES": "VK_VALIDATION_FEATURE_ENABLE_SYNCHRONIZATION_VALIDATION_EXT",
        "NODEVICE_SELECT": "1",  # Mesa's layer looks for a display, and complains
        "LP_NUM_THREADS": "1",
    }
    with mock.patch.dict(os.environ, environment):
        loader = Loader.in_dll(ctypes.CDLL(_library()), "mock")
        loader.reset()
        yield loader
        gc.collect()


def messages(capfd):
    ctypes.CDLL(None).fflush(None)
    return "".join(capfd.readouterr())


@cache
def doubling(size=8):
    net = Net()
    return weebill.compile(net.done(net.map("mul", net.data(size), 2)))


def on_device(model, backend="vulkan:0"):
    return LocalExecutor(model, 1, backend=backend)


def reasons(session):
    """Why each step that is on the CPU is there."""
    return [step.why_on_cpu.decode() for step in session._all(session._runtime.wb_step) if step.why_on_cpu]
