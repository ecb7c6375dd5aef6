"""From a table to a run, in Chromium."""

import re
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from threading import Thread

import numpy as np
import pandas as pd
from browsers import has_no_horizontal_scroll, read_what_if, wait_for_figures
from playwright.sync_api import expect
from workbench_pages import (
    download_file,
    get_field,
    open_action,
    open_item,
    paste_table,
    press_button,
    repeat_command,
)

from formulant import load

MARKUP = "<img src=x onerror=alert(1)>"


def test_exclusions_and_roles_are_stored_reported_and_repeatable(page):
    x = np.arange(1.0, 21)
    frame = pd.DataFrame({"x": x, "w": 1 + x % 3, "plot": x % 4, "batch": x % 5, "y": 3 * x})
    frame.y += 0.1 * np.sin(7 * x)
    frame.loc[[1, 9, 15, 16], "y"] = [-50, 200, -40, -45]
    paste_table(page, "line", frame.to_csv(sep="\t", index=False))
    get_field(page, "Role of plot").select_option("label")
    expect(page.locator(".column").nth(2)).to_contain_text("4 labels")
    get_field(page, "Role of w").select_option("weight")
    get_field(page, "Role of batch").select_option("group")
    get_field(page, "Use row 2").uncheck()
    expect(page.locator(".position")).to_contain_text("1 left out")

    page.locator("#scatter .plot").scroll_into_view_if_needed()
    used_points = page.locator("#scatter .trace").first.locator(".point")
    expect(used_points).to_have_count(19)
    used_points.nth(8).click(force=True)
    expect(used_points).to_have_count(18)
    first, last = (used_points.nth(index).bounding_box() for index in (13, 14))
    page.mouse.move(first["x"] - 10, first["y"] - 15)
    page.mouse.down()
    page.mouse.move(last["x"] + 20, last["y"] + 15, steps=3)
    page.mouse.up()
    expect(get_field(page, "Excluded rows")).to_have_value("2,10,16-17")

    get_field(page, "Relation").fill("y = f0()*x")
    press_button(page, "Run")
    expect(page.locator("#result")).to_contain_text("4 of 20 rows by “Excluded rows”: 2, 10, 16-17")
    kept = frame.drop([1, 9, 15, 16])
    slope = (kept.w * kept.x * kept.y).sum() / (kept.w * kept.x**2).sum()
    assert np.isclose(load("line.run").parameters_[0]["value"], slope, rtol=1e-6)
    assert b"2, 10, 16-17" in download_file(page, open_action(page, "Report"), "Report")
    repeated = repeat_command(page, 0, "--out", "repeated.run", "--json").json
    assert repeated["parameters"] == load("line.run").parameters_
    roles = {"weights": "w", "group": "batch", "categorical": ["plot"]}
    assert roles.items() <= load("line.run").provenance.settings.items()

    page.get_by_role("link", name="Change the question").click()
    expect(get_field(page, "Role of w")).to_have_value("weights")
    press_button(page, "Use all rows")
    expect(get_field(page, "Use row 2")).to_be_checked()


def test_grid_scrolls_and_sorts_a_long_table(page, server, directory):
    row_count = 400_000  # taller than the scroll range, so that the grid scales it
    pd.DataFrame({"n": -np.arange(row_count)}).to_parquet(directory / "long.parquet")
    page.goto(f"{server.address}tables/long.parquet")
    rows = page.locator(".grid tbody tr")
    expect(rows.nth(1).locator("th, td")).to_have_text(["2", "-1"])
    page.locator(".viewport").evaluate("view => view.scrollTo(0, view.scrollHeight)")
    expect(rows.last.locator("th, td")).to_have_text(["400000", "-399999"])
    press_button(page, "n")
    expect(rows.first.locator("th, td")).to_have_text(["400000", "-399999"])
    get_field(page, "Where").fill("n > -399990")
    expect(page.locator(".position")).to_have_text("Rows 1 to 12 of 400,000. 10 left out.")


def test_form_shows_mistakes_and_survives_navigation(page):
    open_item(page, "assay.csv")
    get_field(page, "Time").fill("2,5")
    press_button(page, "Run")
    expect(page.locator(".question + .feedback")).to_contain_text("“Time” must be a duration")
    expect(get_field(page, "Time")).to_be_focused()
    get_field(page, "Time").fill("")

    page.get_by_text("Building blocks").click()
    page.get_by_label("sin(a)", exact=True).uncheck()
    page.get_by_label("gauss(a)", exact=True).check()
    expect(page.locator("#commands")).to_contain_text("--operators=default,-sin,gauss")
    page.get_by_text("More options").click()
    get_field(page, "Operators").fill("+,*,exp:3")
    expect(page.locator("#building-blocks :checked")).to_have_count(3)
    get_field(page, "Test fraction").fill("20%")
    expect(page.locator(".field:has([name=test]) .feedback")).to_contain_text("must be a number")

    get_field(page, "Relation").fill("rate = f(conc)")
    open_item(page, "compare.run")
    page.locator(".lead").wait_for()
    page.go_back()
    expect(get_field(page, "Relation")).to_have_value("rate = f(conc)")


def test_ambiguous_numbers_and_dates_are_asked_about(page):
    rows = [f"0{n}/0{n % 3 + 1}/2020\t{n},{n}50" for n in range(1, 10)]
    paste_table(page, "", "\n".join(["date\tmass", *rows]))
    cells = page.locator(".grid tbody tr").first.locator("td")
    expect(page.locator(".notice")).to_contain_text(["Decimals or thousands?"])
    press_button(page, "Decimals")
    expect(cells.last).to_have_text("1.15")
    expect(page.locator(".notice")).to_contain_text("Day or month first?")
    press_button(page, "Month first: 2020-01-02")
    expect(cells).to_have_text(["2020-01-02", "1.15"])
    expect(page.locator("#commands")).to_contain_text("--decimal=, --date-order=mdy")
    expect(page.locator(".notice")).to_have_count(0)


def test_sheet_is_chosen_from_a_list(page, tmp_path):
    with pd.ExcelWriter(path := tmp_path / "book.xlsx") as writer:
        pd.DataFrame({"a": [1, 2, 3], "b": [4, 5, 7]}).to_excel(
            writer, sheet_name="One", index=False
        )
        cells = {"n": range(40), "kind": ["low"] * 20 + ["high"] * 20}
        pd.DataFrame(cells).to_excel(writer, sheet_name="Two", index=False)
    page.locator("[type=file]").set_input_files(path)
    get_field(page, "Sheet").select_option("Two")
    expect(page.locator(".sort")).to_have_text(["n", "kind"])
    page.get_by_role("radio", name="Rules").check()
    get_field(page, "Role of kind").select_option("target")
    get_field(page, "Role of n").select_option("ignore")
    expect(page.locator(".feedback")).to_contain_text("No column is left")
    get_field(page, "Role of n").select_option("input")
    get_field(page, "Time").fill("0.2")
    press_button(page, "Run")
    expect(page.locator(".tree")).to_contain_text("IF n")
    assert load("book.run").provenance.settings["sheet"] == "Two"


def test_pasted_names_and_cells_are_escaped(page):
    x = np.arange(1, 31)
    cells = pd.DataFrame({MARKUP: x, "label": [MARKUP, "b", ""] * 10, "</script>y": 3 * x + 1})
    page.set_viewport_size({"width": 380, "height": 800})
    paste_table(page, "markup", cells.to_csv(sep="\t", index=False))
    expect(page.locator(".sort")).to_have_text(list(cells))
    expect(page.locator(".column").nth(1)).to_contain_text(re.compile(r"<img.*10 miss", re.DOTALL))
    expect(page.locator(".grid tbody tr").first.locator("td")).to_have_text(["1", MARKUP, "4"])
    get_field(page, "Relation").fill(f"</script>y = f({MARKUP})")
    expect(page.locator("#reading")).to_contain_text("onerror")
    page.locator("#scatter .plot").scroll_into_view_if_needed()
    expect(page.locator(".xtitle")).to_have_text(MARKUP)
    assert page.locator("img").count() == 0
    assert has_no_horizontal_scroll(page)

    press_button(page, "Run")
    expect(page.locator("#status")).to_contain_text("Exact after")
    expect(page.get_by_role("heading", level=1)).to_have_text("A formula for </script>y")
    wait_for_figures(page)
    assert read_what_if(page)[0].keys() == {MARKUP}
    assert page.locator("img").count() == 0
    assert has_no_horizontal_scroll(page)


def test_invalid_upload_shows_error(page, directory):
    page.locator("[type=file]").set_input_files({"name": "no.csv", "mimeType": "", "buffer": b""})
    expect(page.get_by_role("alert")).to_contain_text("no.csv")
    assert not (directory / "no.csv").exists()
    assert "400" in page.errors.pop()


def test_table_is_renamed_deleted_and_restored(page, directory):
    paste_table(page, "draft", "a\tb\n1\t2\n2\t5\n")
    press_button(page, "Rename draft.txt")
    page.get_by_label("New name").fill("final")
    page.keyboard.press("Enter")
    expect(page.get_by_role("heading", level=1)).to_have_text("final.txt")
    content = (directory / "final.txt").read_bytes()
    press_button(page, "Delete final.txt")
    expect(page.locator(".notice")).to_contain_text("Deleted final.txt")
    assert not (directory / "final.txt").exists()
    press_button(page, "Undo")
    press_button(page, "Delete final.txt")
    page.get_by_text("Trash (1)").click()
    assert [path.read_bytes() for path in directory.rglob("final.txt")] == [content]
    press_button(page, "Delete these permanently")
    expect(page.get_by_text("Trash (1)")).to_have_count(0)
    assert not list(directory.rglob("final.txt"))


def test_cross_origin_form_is_rejected_despite_token(page, server, directory, tmp_path):
    (tmp_path / "index.html").write_text(
        f"""<link rel="icon" href="data:,">
        <form method="post" action="{server.address}tables/algae.csv/run">
        <input name="task" value="fit"><input name="question" value="growth">
        <button>Send</button>"""
    )
    with ThreadingHTTPServer(
        ("127.0.0.1", 0), partial(SimpleHTTPRequestHandler, directory=tmp_path)
    ) as site:
        Thread(target=site.serve_forever, args=[0.05]).start()
        try:
            page.goto(f"http://127.0.0.1:{site.server_port}/")
            with page.expect_response("**/run") as response:
                press_button(page, "Send")
            expect(page.locator("body")).to_have_text("The request came from another page.")
        finally:
            site.shutdown()
    assert response.value.status == 403
    page.errors[:] = [error for error in page.errors if "403" not in error]
