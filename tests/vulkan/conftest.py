import pytest
from support import vulkan

# Sessions share a device, and so its pipelines, for as long as one of them lives.
_KEPT = {}


@pytest.fixture(autouse=True)
def loader(tmp_path, capfd, monkeypatch):
    """Any message of the validation layers fails the test."""
    monkeypatch.setenv("WEEBILL_CACHE", str(tmp_path / "cache"))
    with vulkan.validated() as loader:
        yield loader
    assert vulkan.messages(capfd) == ""


@pytest.fixture
def lavapipe(loader):
    """The backend's name."""
    return _kept_open("vulkan:llvmpipe")


@pytest.fixture
def discrete(loader):
    """Lavapipe again, as a GPU with its own memory, and with float16 only for storage."""
    loader.reset(is_discrete=1, half_level=1)
    return _kept_open("vulkan:mock")


@pytest.fixture(params=["lavapipe", "discrete"])
def either(request):
    return request.getfixturevalue(request.param)


def _kept_open(backend):
    if backend not in _KEPT:
        _KEPT[backend] = vulkan.on_device(vulkan.doubling(), backend)
    return backend


@pytest.fixture
def capsys(capfd):
    """For `cli`: pytest cannot capture in both ways at once."""
    return capfd
