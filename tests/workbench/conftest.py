"""One directory and one server for all tests. Each module of page tests has one page."""

import shutil
from pathlib import Path

import pytest
from browsers import launch_chromium, open_strict_page, start_workbench

EXAMPLES = Path(__file__).parents[2] / "examples"
FIXTURES = Path(__file__).parents[1] / "runs/fixtures/format-2"


@pytest.fixture(scope="session")
def directory(tmp_path_factory):
    """The workbench's root, with a run of each kind. Its parent holds a table never to be read."""
    directory = tmp_path_factory.mktemp("workbench") / "root"
    directory.mkdir()
    for name in ("algae.csv", "assay.csv"):
        shutil.copy(EXAMPLES / name, directory)
    for run in FIXTURES.iterdir():
        shutil.copytree(run, directory / f"{run.name}.run")
    (directory.parent / "private.csv").write_text("confidential,y\n1,2\n3,4\n")
    (directory / "msgspec.py").write_text(
        "raise SystemExit('A module was imported from the data directory')"
    )
    return directory


@pytest.fixture(scope="session")
def server(directory):
    with start_workbench(directory) as server:
        yield server


# Playwright keeps an event loop running, which must not outlast the tests that use it.
@pytest.fixture(scope="module")
def shared_page():
    with launch_chromium() as browser, open_strict_page(browser) as page:
        yield page


@pytest.fixture
def page(shared_page, server, directory, monkeypatch):
    """The home page. Commands run in the workbench's directory, as its pages say."""
    monkeypatch.chdir(directory)
    shared_page.goto("about:blank")  # the page of an earlier test may still poll a stopped server
    shared_page.errors.clear()
    shared_page.set_viewport_size({"width": 1280, "height": 720})
    shared_page.goto(server.address)
    yield shared_page
    assert not shared_page.errors
