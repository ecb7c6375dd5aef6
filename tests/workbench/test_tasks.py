"""Each kind of question, from its form to its saved result, in Chromium."""

import re
import shutil
from pathlib import Path

import pytest
from browsers import wait_for_figures
from playwright.sync_api import expect
from workbench_pages import open_item, press_button

from formulant.runs import RunDirectory

EXAMPLES = Path(__file__).parents[2] / "examples"
JOBS = {
    "dynamics": ("reactor", "dynamics", "A,B", {"inputs": "feed", "series": "batch", "work": "60"}),
    "panel forecast": ("blooms", "forecast", "wind", {"series": "station", "every": "month"}),
    "formula rules": (
        "blooms",
        "rules",
        "cells",
        {"ahead": "7d", "series": "station", "folds": "2", "work": "20"},
    ),
    "multi-fit": ("algae", "fit", "growth, stirring", {"work": "20"}),
    "invariant": ("hares", "fit", "constant = f(hares, lynxes)", {"series": "island"}),
    "fit": ("algae", "fit", "growth", {"define": "half(u) = u/(1 + u)", "work": "20"}),
}


@pytest.mark.parametrize("kind", JOBS)
def test_question_is_answered_and_saved(kind, page, directory):
    example, task, question, fields = JOBS[kind]
    name = f"task-{kind.replace(' ', '-')}"
    shutil.copy(EXAMPLES / f"{example}.csv", directory / f"{name}.csv")
    page.reload()
    open_item(page, f"{name}.csv")
    page.locator(f"[name=task][value={task}]").check(force=True)
    page.locator("[name=question]").fill(question)
    page.get_by_text("More options").click()
    for field, text in fields.items():
        control = page.locator(f"[data-task={task}] [name={field}]")
        (control.select_option if field == "every" else control.fill)(text)
    press_button(page, "Run")
    expect(page.get_by_role("group", name="Actions")).to_contain_text("Predict")
    expect(page.locator("#stop")).to_be_hidden()
    expect(page.locator("#problem")).to_be_hidden()
    expect(page.locator("nav [aria-current]")).not_to_contain_text(re.compile("starting|running"))
    assert wait_for_figures(page) > 0
    assert RunDirectory(directory / f"{name}.run").manifest.kind == kind
