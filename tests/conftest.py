import json

import onnx
import pytest
from support.onnx_models import parse

from weebill.cli.main import main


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
