import runpy
from pathlib import Path


def test_the_table_of_operators_is_current():
    script = runpy.run_path(Path(__file__).parents[1] / "scripts" / "operator_table.py")
    assert script["PAGE"].read_text("utf-8") == script["page"](), "run python scripts/operator_table.py"
