"""Run the manual's examples and check its links. docs/architecture.md has the conventions."""

import re
import shutil
from pathlib import Path

import pytest
from commands import formulant
from manual_examples import CODE_BLOCK, iter_code_blocks, parse_commands, run_code_blocks

from formulant.config.common import BudgetConfig
from formulant.symbolic.search import Budget
from formulant.symbolic.search.scheduler import SearchScheduler

ROOT = Path(__file__).parents[2]
PAGES = [*ROOT.glob("*.md"), *(ROOT / "docs").glob("*.md"), ROOT / "examples/README.md"]
MAX_SEARCH_WORK, MAX_TRAINING_WORK = 15, 60
SIMULATOR_RUN_COUNT = 12

parametrize_pages = pytest.mark.parametrize(
    "page", sorted(PAGES), ids=lambda page: str(page.relative_to(ROOT))
)


def read_prose(page):
    return CODE_BLOCK.sub("", page.read_text("utf-8"))


@pytest.fixture
def short_searches(monkeypatch):
    """Cap each formula search, and replace each budget that an example gives by a small one."""
    advance, validate = SearchScheduler.advance_search, BudgetConfig.__post_init__

    def advance_with_capped_work(self, index, state, budget, *args, **kwargs):
        work = min(budget.work or MAX_SEARCH_WORK, MAX_SEARCH_WORK)
        return advance(self, index, state, Budget(work=work), *args, **kwargs)

    def validate_and_cap_budget(self):
        validate(self)
        if self.time or self.work:
            vars(self).update(time=None, work=MAX_TRAINING_WORK)

    monkeypatch.setattr(BudgetConfig, "__post_init__", validate_and_cap_budget)
    monkeypatch.setattr("formulant.emulation.training._DEFAULT_WORK", MAX_TRAINING_WORK)
    monkeypatch.setattr(SearchScheduler, "advance_search", advance_with_capped_work)


@parametrize_pages
@pytest.mark.usefixtures("short_searches")
def test_examples_run(page, tmp_path, monkeypatch):
    shutil.copytree(ROOT / "examples", tmp_path / "examples")
    for study in tmp_path.glob("examples/*/study.toml"):
        text = re.sub(r"(?m)^runs = \d+", f"runs = {SIMULATOR_RUN_COUNT}", study.read_text("utf-8"))
        study.write_text(text, "utf-8")
    monkeypatch.chdir(tmp_path)
    run_code_blocks(page, iter_code_blocks(page))


@parametrize_pages
def test_no_run_examples_use_valid_options(page):
    for line_number, tags, content in iter_code_blocks(page):
        if tags == ["python", "no-run"]:
            compile("\n" * (line_number - 1) + content, page, "exec")
        for program, *words in parse_commands(content) if tags == ["sh", "no-run"] else []:
            if program == "formulant":
                usage = formulant(words[0], "--help")
                assert usage.status == 0, usage.err
                options = {word for word in words if word.startswith("--")}
                assert options <= set(re.findall(r"--[\w-]+", usage.out)), f"line {line_number}"


def get_anchors(page):
    headings = re.findall(r"(?m)^#+ (.*)$", read_prose(page))
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


@parametrize_pages
def test_links_resolve(page):
    broken_links = []
    for link in re.findall(r"\]\((?!https?:)([^)\s]+)\)", read_prose(page)):
        name, _, anchor = link.partition("#")
        target = page.parent / name if name else page
        if not target.exists() or (anchor and anchor not in get_anchors(target)):
            broken_links.append(link)
    assert not broken_links


def test_readme_links_every_page():
    linked_names = set(re.findall(r"\]\(docs/(\w+\.md)", read_prose(ROOT / "README.md")))
    assert linked_names == {page.name for page in (ROOT / "docs").glob("*.md")}
