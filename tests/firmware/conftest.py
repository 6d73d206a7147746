import pytest
from support.firmware_models import keyword_spotter
from support.tflite_models import pack

from weebill.deploy import footprint


@pytest.fixture
def spotter(tmp_path):
    (tmp_path / "spotter.tflite").write_bytes(pack(keyword_spotter()))
    return "spotter.tflite"


@pytest.fixture
def no_gcc(monkeypatch):
    """Measuring is most of an export's time."""
    monkeypatch.setattr(footprint, "GCC", "no-such-gcc")
