"""What pip may choose for the package's dependencies."""

import tomllib
from pathlib import Path

from packaging.requirements import Requirement


def test_flatbuffers_numbered_by_its_date_is_not_taken_for_a_new_release():
    project = tomllib.loads((Path(__file__).parents[1] / "pyproject.toml").read_text())["project"]
    allowed = {needed.name: needed.specifier for needed in map(Requirement, project["dependencies"])}["flatbuffers"]
    assert "25.2.10" in allowed
    assert "20181003210633" not in allowed
