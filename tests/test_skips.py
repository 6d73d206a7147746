"""In CI no test may be skipped, by whatever means."""

import os
import re
import subprocess
import sys
from pathlib import Path

TESTS = """
import pytest

@pytest.fixture
def missing_tool():
    pytest.skip("no tool")

def test_import():
    pytest.importorskip("no_such_module")

@pytest.mark.skipif(True, reason="marked")
def test_mark():
    assert False

@pytest.mark.xfail
def test_expected_failure():
    assert False

def test_fixture(missing_tool):
    assert False
"""


def test_every_kind_of_skip_fails_in_ci(tmp_path):
    (tmp_path / "test_functions.py").write_text(TESTS)
    (tmp_path / "test_module.py").write_text("import pytest\npytest.importorskip('no_such_module')\n")
    paths = os.pathsep.join([str(Path(__file__).parent), *sys.path])
    # The inner run is no part of this one's coverage.
    inherited = {name: value for name, value in os.environ.items() if not name.startswith(("SLIPCOVER", "PYTEST"))}

    def counts(required):
        command = [sys.executable, "-m", "pytest", "-q", "-p", "conftest", "--continue-on-collection-errors"]
        environment = inherited | {"WEEBILL_REQUIRE_CROSS": required, "PYTHONPATH": paths}
        done = subprocess.run(command, cwd=tmp_path, env=environment, capture_output=True, text=True)
        return re.findall(r"\d+ [a-z]+", done.stdout.splitlines()[-1])

    assert counts("1") == ["2 failed", "3 errors"]
    assert counts("") == ["4 skipped", "1 xfailed"]
