"""Listing and choosing devices, the pipeline cache, and each way in which Vulkan can fail."""

import numpy as np
import pytest
from support import vulkan
from support.graph_models import Net
from support.vulkan import DEVICE_LOST, INCOMPATIBLE_DRIVER, OUT_OF_DEVICE_MEMORY, OUT_OF_HOST_MEMORY, doubling

import weebill
from weebill.ir.graph import dims

FEED = {"x0": np.arange(8, dtype=np.float32)}


def works(session):
    return np.array_equal(session.run(FEED)["y0"], 2 * FEED["x0"])


def test_devices_are_listed_and_chosen(loader):
    loader.reset(devices=2, half_level=1)
    software, card = weebill.devices()
    assert (software.backend, software.kind, software.name[:8]) == ("vulkan:0", "cpu", "llvmpipe")
    assert card == ("vulkan:1", "Mock GPU", "discrete", software.memory_bytes, True, False)
    net = Net()
    free = weebill.compile(net.done(net.map("neg", net.data(dims.symbol("n")))))  # so that no pipeline is made
    chosen = [weebill.Session(free, backend=name).device for name in ("vulkan", "vulkan:0", "vulkan:LLVM", "cpu")]
    assert chosen == [card, software, software, None]
    with pytest.raises(weebill.Error, match=r"no Vulkan device is '2'; the devices are 0: llvmpipe.*, 1: Mock GPU"):
        weebill.Session(free, backend="vulkan:2")


@pytest.mark.parametrize("backend", ["vulkan", "vulkan:"])
def test_an_emulated_device_must_be_asked_for(backend):
    with pytest.raises(weebill.Error, match=r"no GPU here.*llvmpipe.*driver.*vulkan:0 takes the emulation$"):
        weebill.Session(doubling(), backend=backend)


@pytest.mark.parametrize("ask", [weebill.devices, lambda: vulkan.on_device(doubling())])
def test_no_loader_no_driver_and_no_device(loader, monkeypatch, tmp_path, ask):
    loader.fail("CreateInstance", INCOMPATIBLE_DRIVER)
    with pytest.raises(weebill.Error, match=r"no driver has a working device.*mesa-vulkan-drivers"):
        ask()
    loader.reset(devices=0)
    with pytest.raises(weebill.Error, match=r"there is no device with Vulkan 1\.1"):
        ask()
    monkeypatch.setenv("WEEBILL_VULKAN_LIBRARY", str(tmp_path / "absent.so"))
    with pytest.raises(weebill.Error, match=r"loader cannot be opened.*absent\.so.*libvulkan1"):
        ask()
    monkeypatch.setenv("WEEBILL_VULKAN_LIBRARY", "libm.so.6")
    with pytest.raises(weebill.Error, match="not a loader for Vulkan"):
        ask()


CALLS = [
    *(("AllocateMemory", after) for after in range(3)),
    *(("CreateBufferView", after) for after in range(2)),
    *((f"Create{name}", 0) for name in ("Buffer", "DescriptorPool", "CommandPool", "QueryPool", "Fence")),
    *((f"Create{name}", 0) for name in ("PipelineLayout", "PipelineCache", "ShaderModule", "ComputePipelines")),
]


@pytest.mark.parametrize(("function", "after"), CALLS)
def test_too_little_memory_is_an_error_and_leaks_nothing(loader, function, after):
    """The layers name any object that is left when the device is closed."""
    loader.fail(function, OUT_OF_DEVICE_MEMORY, after)
    with pytest.raises(weebill.Error, match=r"Vulkan cannot .*: the device has too little memory"):
        vulkan.on_device(doubling())


def test_a_session_survives_sizes_that_do_not_fit(lavapipe, loader):
    net = Net()
    session = vulkan.on_device(net.done(net.map("mul", net.data(dims.symbol("n")), 2)), lavapipe)
    assert works(session)
    loader.fail("AllocateMemory", OUT_OF_DEVICE_MEMORY)
    with pytest.raises(weebill.Error, match=r"cannot allocate \d+ bytes"):
        session.run({"x0": np.zeros(100_000, np.float32)})
    with pytest.raises(weebill.Error, match=r"cannot allocate \d+ bytes"):
        session.resize({"x0": [2**30]})
    assert works(session)


@pytest.mark.parametrize("function", ["BeginCommandBuffer", "QueueSubmit"])
def test_a_run_can_be_tried_again_after_a_lack_of_memory(lavapipe, loader, function):
    session = vulkan.on_device(doubling(), lavapipe)
    loader.fail(function, OUT_OF_HOST_MEMORY)
    with pytest.raises(weebill.Error, match="too little memory"):
        session.run(FEED)
    assert works(session)


@pytest.mark.parametrize("function", ["QueueSubmit", "WaitForFences"])
def test_a_lost_device_stays_lost_but_a_new_session_works(loader, function):
    session = vulkan.on_device(doubling())
    loader.fail(function, DEVICE_LOST)
    for _ in range(2):
        with pytest.raises(weebill.Error, match="the device is lost"):
            session.run(FEED)
    assert loader.submissions == 1
    assert works(vulkan.on_device(doubling()))


def test_the_pipeline_cache_is_kept_unless_it_is_damaged(loader, tmp_path, monkeypatch):
    def given_to_the_driver():
        vulkan.on_device(doubling())
        return loader.cache_bytes

    assert given_to_the_driver() == 0
    (file,) = (tmp_path / "cache").iterdir()
    assert given_to_the_driver() == file.stat().st_size - 16 > 0
    file.write_bytes(file.read_bytes()[:-1] + b"?")
    assert given_to_the_driver() == 0
    monkeypatch.setenv("WEEBILL_CACHE", str(file / "not a folder"))
    assert given_to_the_driver() == 0
