"""The README and docs/ have examples that run, name only what exists, and leave out no page, package or public name."""

import pkgutil
import re
import shutil
from pathlib import Path

import pytest
import typer
from support import manual, manual_files, vulkan

import weebill
from weebill.cli.main import app

ROOT = Path(__file__).parents[1]
README = ROOT / "README.md"
DOCS = sorted((ROOT / "docs").glob("*.md"))
# The examples of the other two are fragments of weebill's own source.
USER_PAGES = [page for page in [README, *DOCS] if page.name not in ("architecture.md", "extending.md")]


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


@pytest.fixture(scope="module")
def stand_ins(tmp_path_factory):
    folder = tmp_path_factory.mktemp("stand-ins")
    manual_files.write_all(folder)
    return folder


@pytest.mark.parametrize("page", USER_PAGES, ids=lambda page: page.name)
def test_examples_run(page, stand_ins, tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(stand_ins, tmp_path / "work"))
    for folder in ("src", "examples"):
        Path(folder).symlink_to(ROOT / folder)
    if page.name != "vulkan.md":
        manual.run_page(page)
        return
    monkeypatch.setenv("WEEBILL_CACHE", str(tmp_path / "cache"))
    with vulkan.validated() as loader:
        loader.reset(is_discrete=1)  # lavapipe passes for a GPU
        manual.run_page(page)


def test_example_commands_parse():
    blocks = [block for page in [README, *DOCS] for block in manual.blocks_of(page)]
    commands = [words for block in blocks for _, words in block.commands()]
    assert len(commands) > 30
    for words in commands:
        manual.check_flags(words)


@pytest.mark.parametrize("page", USER_PAGES, ids=lambda page: page.name)
def test_flags_and_paths_in_sentences_exist(page):
    commands = typer.main.get_command(app).commands
    for span in re.findall(r"`([^`]+)`", prose_of(page)):
        if command := re.match(r"weebill ([a-z]+) ", span):
            known = {flag for parameter in commands[command[1]].params for flag in parameter.opts}
            assert set(re.findall(r"--[a-z-]+", span)) <= known, span
        elif path := re.match(r"(src|runtime|tests|benchmarks|scripts)/\S*", span):
            assert (ROOT / path[0]).exists(), span


def test_few_examples_are_not_run():
    """An example that could run should, so this count is raised only with a reason."""
    assert sum(not block.is_run for page in USER_PAGES for block in manual.blocks_of(page)) <= 7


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
