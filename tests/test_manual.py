"""The README and docs/ name only what exists, and leave out no page, package or public name."""

import pkgutil
import re
import shlex
from pathlib import Path

import pytest
import typer

import weebill
from weebill.cli.main import app

ROOT = Path(__file__).parents[1]
README = ROOT / "README.md"
DOCS = sorted((ROOT / "docs").glob("*.md"))


def text_of(page):
    return page.read_text("utf-8")


def prose_of(page):
    return re.sub(r"^```.*?^```", "", text_of(page), flags=re.MULTILINE | re.DOTALL)


def anchors_of(page):
    headings = re.findall(r"^#+ (.*)", prose_of(page), re.MULTILINE)
    return {re.sub(r"[^\w\- ]", "", heading.lower()).replace(" ", "-") for heading in headings}


def links_of(page):
    """Each relative link, as a path and an anchor."""
    for link in re.findall(r"\]\((?!https:)(\S+?)\)", re.sub(r"`[^`\n]*`", "", prose_of(page))):
        name, _, anchor = link.partition("#")
        yield (page.parent / name if name else page), anchor


@pytest.mark.parametrize("page", [README, *DOCS], ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for path, anchor in links_of(page):
        assert path.exists()
        assert not anchor or anchor in anchors_of(path)


def test_example_commands_parse():
    commands = typer.main.get_command(app).commands
    manual = "\n".join(text_of(page) for page in [README, *DOCS])
    examples = re.findall(rf"^ *weebill ((?:{'|'.join(commands)})\b.*)", manual, re.MULTILINE)
    assert len(examples) > 30
    for example in examples:
        name, *words = shlex.split(example, comments=True)
        commands[name].make_context(name, words)


def test_the_readme_lists_every_page():
    assert {path for path, _ in links_of(README)} >= set(DOCS)


def test_the_architecture_lists_every_package():
    page = text_of(ROOT / "docs/architecture.md")
    names = [module.name for module in pkgutil.iter_modules(weebill.__path__) if module.name != "__main__"]
    names += [folder.name for folder in (ROOT / "runtime").iterdir() if folder.is_dir()]
    assert [name for name in names if f"`{name}`" not in page] == []


def test_the_python_page_has_every_public_name():
    page = text_of(ROOT / "docs/python-api.md")
    assert [name for name in weebill.__all__ if f"`{name}`" not in page] == []
