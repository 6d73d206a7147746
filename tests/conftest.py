import json
import os

import onnx
import pytest
from support.onnx_models import parse

from weebill.cli.main import main


def _with_no_skip(report):
    """CI installs every tool, so there a test or a module that is skipped, in whatever way, has failed."""
    if report.skipped and os.environ.get("WEEBILL_REQUIRE_CROSS") == "1":
        reason = vars(report).pop("wasxfail", None)
        report.longrepr = f"WEEBILL_REQUIRE_CROSS allows no skip: {report.longrepr[-1] if reason is None else reason}"
        report.outcome = "failed"
    return report


@pytest.hookimpl(wrapper=True, tryfirst=True)
def pytest_runtest_makereport():
    return _with_no_skip((yield))


@pytest.hookimpl(wrapper=True, tryfirst=True)
def pytest_make_collect_report():
    return _with_no_skip((yield))


class Command:
    """Runs `weebill` in this process."""

    def __init__(self, capsys):
        self.capsys = capsys

    def text(self, *arguments):
        code, out, err = self._run(arguments)
        assert (code, err) == (0, "")
        return out

    def json(self, *arguments):
        return json.loads(self.text(*arguments, "--json"), parse_constant=pytest.fail)

    def error(self, *arguments):
        code, out, err = self._run(arguments)
        assert (code, out) == (1, "")
        assert err.startswith("error: ") and "a bug in weebill" not in err
        return err

    def _run(self, arguments):
        return main(list(map(str, arguments))), *self.capsys.readouterr()


@pytest.fixture
def cli(capsys, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return Command(capsys)


@pytest.fixture
def save_model(tmp_path):
    def save(body, inputs, constants=None, outputs=("y",), name="my model.onnx"):
        onnx.save(parse(body, inputs, constants, outputs), tmp_path / name)
        return tmp_path / name

    return save
