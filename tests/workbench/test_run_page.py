"""Watching a run, acting on it and comparing it with others, in Chromium."""

import io
import runpy
import shlex
import shutil
from pathlib import Path

import pandas as pd
import pytest
from browsers import read_what_if, start_workbench, wait_for_figures
from commands import formulant
from playwright.sync_api import expect
from processes import interrupt_process
from workbench_pages import (
    download_file,
    get_field,
    open_action,
    open_item,
    press_button,
    repeat_command,
)

from formulant import load


def test_keyboard_workflow_from_table_to_export(page, directory, tmp_path, monkeypatch):
    shutil.copy(directory / "algae.csv", tmp_path)
    monkeypatch.chdir(tmp_path)
    with start_workbench(tmp_path) as server:  # its own, since the test ends by closing it
        page.goto(server.address)
        open_item(page, "algae.csv")
        get_field(page, "Relation").fill("growth = f(ligt)")
        expect(page.locator(".feedback")).to_contain_text("Did you mean light?")
        get_field(page, "Relation").fill("growth = f(light, temperature)")
        expect(page.locator(".feedback")).to_be_hidden()
        get_field(page, "Time").fill("1h")
        page.keyboard.press("Enter")

        expect(page.locator(".lead")).to_contain_text("The best formula so far")
        page.goto(server.address)  # leaving the page does not end the search
        open_item(page, "algae.run")
        expect(page.locator(".front tbody tr").nth(3)).to_be_visible()
        plot, status = (
            page.locator(".front .js-plotly-plot").element_handle(),
            page.locator("#status"),
        )
        press_button(page, "Stop")
        expect(status).to_contain_text("Stopped after")
        assert plot.evaluate("plot => plot.isConnected")  # updated in place, so it does not flicker
        stopped = formulant("show", "algae.run", "--json").json

        other = next(point for point in stopped["front"][1:] if point["size"] != stopped["size"])
        page.get_by_label(f"Size {other['size']}", exact=True).press("Space")
        expect(page.locator(".equation code")).to_have_text(f"growth = {other['formula']}")
        assert formulant("show", "algae.run", "--json").json["size"] == other["size"]
        assert wait_for_figures(page) == 4
        page.get_by_role("slider").first.press("End")
        row, outputs = read_what_if(page)
        form = open_action(page, "Export")
        get_field(form, "Format").select_option("Python")
        content = download_file(page, form, "Export")
        repeat_command(page, -1)
        assert Path("algae.py").read_bytes() == content
        for predict in (load("algae.run").predict, runpy.run_path("algae.py")["predict"]):
            assert predict(pd.DataFrame([row]))[0] == pytest.approx(
                outputs["prediction"], rel=1e-12
            )

        page.get_by_label("Time to search on").fill("2,5")
        press_button(page, "Resume")
        expect(page.locator("#resume .feedback")).to_contain_text("must be a duration")
        page.get_by_label("Time to search on").fill("0.3")
        press_button(page, "Resume")
        expect(page.locator("#notice")).to_contain_text(f"size {other['size']}")
        resumed = formulant("show", "algae.run", "--json").json
        assert resumed["work"] > stopped["work"]
        is_on_front = other["size"] in [point["size"] for point in resumed["front"]]
        assert resumed["size"] == (other["size"] if is_on_front else resumed["recommended_size"])
        commands = page.locator("#commands").text_content().splitlines()[:3]
        assert list(map(shlex.split, commands)) == [
            ["formulant", "fit", "algae.csv", "growth = f(light, temperature)", "--time=1h"],
            ["formulant", "show", "algae.run", f"--pick={other['size']}", "--keep"],
            ["formulant", "resume", "algae.run", "--time=0.3"],
        ]

        page.get_by_label("Time to search on").fill("1h")
        press_button(page, "Resume")
        expect(page.locator(".lead")).to_contain_text("The best formula so far")
        interrupt_process(server)
        expect(status).to_contain_text("The workbench stopped.")
        expect(page.locator("#stop:visible, .busy")).to_have_count(0)
        server.wait()
    assert formulant("show", "algae.run", "--json").json["status"] in ("interrupted", "searching")
    page.errors[:] = [error for error in page.errors if "ERR_" not in error]


def test_each_tab_exports_the_model_that_it_shows(page, server, directory):
    shutil.copytree(directory / "fit.run", directory / "tabs.run")
    page.goto(f"{server.address}runs/tabs.run")
    get_field(form := open_action(page, "Export"), "Format").select_option("LaTeX")
    with page.context.new_page() as other_tab:
        other_tab.goto(page.url)
        other_tab.get_by_label("Size 1", exact=True).check()
        expect(other_tab.locator("#commands")).to_contain_text("--pick=1 --keep")
    expected = formulant("export", "fit.run", "--to", "latex").out
    assert download_file(page, form, "Export").decode() == expected

    shutil.copytree(directory / "fit-classes.run", directory / "tabs.run", dirs_exist_ok=True)
    press_button(form, "Export")
    expect(page.locator("#notice")).to_contain_text("This run was changed elsewhere")
    expect(page.get_by_role("heading", level=1)).to_contain_text("inside")


def test_run_is_applied_to_an_uploaded_table(page):
    open_item(page, "fit.run")
    form = open_action(page, "Predict")
    press_button(form, "Predict")
    expect(form.locator(".feedback")).to_have_text("“Table” is required.")
    content = b"id\tlight\ttemperature\na\t1,250\t20\nb\t9,500\t20\nc\t300\t20\n"
    form.locator("[type=file]").first.set_input_files(
        {"name": "second.txt", "mimeType": "", "buffer": content}
    )
    expect(get_field(form, "Table")).to_have_value("second.txt")
    press_button(form, "Predict")
    press_button(form, "Thousands")
    expect(page.locator(".sort")).to_contain_text(["prediction", "lower", "upper", "flag", "id"])
    expect(page.locator(".grid .flagged")).to_contain_text(["light outside range"] * 2)
    content = download_file(page, page, "Download fit-predict.csv")
    assert content.decode() == repeat_command(page, -2).out
    predictions = pd.read_csv(io.BytesIO(content))
    expected = load("fit.run").predict({"light": [1250, 9500, 300], "temperature": [20] * 3})
    assert predictions.prediction.tolist() == pytest.approx(expected, rel=1e-12)
    assert predictions.prediction.between(predictions.lower, predictions.upper).all()


def test_curve_is_scored_solved_plotted_and_refitted(page):
    open_item(page, "fit-curve.run")
    get_field(form := open_action(page, "Score"), "Table").select_option("assay.csv")
    press_button(form, "Score")
    expect(page.locator(".output")).to_contain_text("This is no test")
    rmse = repeat_command(page, -1, "--json").json["rmse"]
    expect(page.locator(".output .metrics")).to_contain_text(f"{rmse:.4g}")

    get_field(form := open_action(page, "Solve"), "Table").select_option("assay.csv")
    press_button(form, "Solve")
    content = download_file(page, page, "Download fit-curve-solve.csv")
    assert content.decode() == repeat_command(page, -2).out

    get_field(form := open_action(page, "Plot"), "Logarithmic axes").select_option("x")
    press_button(form, "Plot")
    page.wait_for_function("() => document.querySelector('.output img')?.naturalWidth")
    content = download_file(page, page, "Download fit-curve.pdf")
    repeat_command(page, -1)
    assert Path("fit-curve.pdf").read_bytes() == content

    get_field(form := open_action(page, "Refit"), "Table").select_option("assay.csv")
    press_button(form, "Refit")
    expect(page.locator("#commands")).to_have_text("formulant refit fit-curve.run assay.csv")
    expect(page.locator("#result")).to_contain_text("with the old constants")


@pytest.mark.parametrize(
    ("run", "action", "fields"),
    [
        ("dynamics", "Simulate", {"Until": "10", "Initial state": "A=1,B=0"}),
        (
            "ensemble",
            "Optimize",
            {"Minimise": "light", "Subject to": "lower > 1\ntemperature < 25"},
        ),
        ("ensemble", "Calibrate", {"Standard error": "0.05"}),
    ],
)
def test_action_gives_the_table_of_its_command(page, run, action, fields):
    Path("observed.csv").write_text("growth,temperature\n1.0,20\n")
    open_item(page, f"{run}.run")
    form = open_action(page, action)
    if action == "Calibrate":
        get_field(form, "Observations").select_option("observed.csv")
    for label, text in fields.items():
        get_field(form, label).fill(text)
    press_button(form, action)
    expect(page.locator(".output .position")).to_contain_text("Rows 1 to")
    file = f"{run}-{action.lower()}.csv"
    content = download_file(page, page, f"Download {file}")
    repeat_command(page, -1)
    assert Path(file).read_bytes() == content


def test_forecast_is_downloaded_as_a_table(page):
    open_item(page, "forecast.run")
    form = open_action(page, "Export")
    expect(form).to_contain_text("cannot be exported as code")
    expected = pd.DataFrame(formulant("show", "forecast.run", "--json").json["forecast"])
    for label, read in {"CSV": pd.read_csv, "Excel": pd.read_excel}.items():
        get_field(form, "Format").select_option(label)
        table = read(io.BytesIO(download_file(page, form, "Export")))
        assert table.upper.tolist() == pytest.approx(expected.upper.tolist(), rel=1e-12)


def test_runs_are_listed_compared_and_renamed(page, directory):
    for name, options in {"all": [], "some": ["--where", "light > 300"]}.items():
        formulant("fit", "algae.csv", "growth = light/300", *options, "--out", f"{name}.run")
    page.reload()
    page.get_by_label("Filter the runs").fill("LIGHT/300 where")
    expect(page.locator("#runs li:visible")).to_contain_text(["some.run"])
    page.get_by_label("Filter the runs").fill("")
    for name in ("all.run", "some.run", "rules.run"):
        page.get_by_label(f"Select {name}", exact=True).check()
    press_button(page, "Compare side by side")
    expect(page.locator(".warning:visible").first).to_contain_text("differ in their table")
    expect(page.locator("tr.differs", has_text="Where")).to_contain_text("light > 300")
    for name in ("all.run", "some.run"):
        rmse = formulant("show", name, "--json").json["fitted"]["rmse"]
        expect(page.get_by_role("row", name="RMSE").first).to_contain_text(f"{rmse:.4g}")
    expect(page.locator(".tree")).to_be_visible()

    open_item(page, "some.run")
    press_button(page, "Rename some.run")
    page.get_by_label("New name").fill("all")
    page.keyboard.press("Enter")
    expect(page.locator("dialog")).to_contain_text("all.run exists")
    assert "400" in page.errors.pop()
    page.get_by_label("New name").fill("bright light")
    page.keyboard.press("Enter")
    press_button(page, "Delete bright light.run")
    press_button(page, "Undo")
    expect(page.locator("#runs")).to_contain_text("bright light.run")
    assert load("bright light.run").provenance.settings["where"] == "light > 300"


def test_deletion_waits_for_the_pending_requests_of_the_page(page, directory):
    shutil.copytree(directory / "fit.run", directory / "pending.run")
    routes = []
    with page.expect_request("**/state?*"):
        page.route("**/state?*", lambda route: routes.append(route), times=1)
        page.goto(f"{page.url}runs/pending.run")
    press_button(page, "Delete pending.run")
    page.wait_for_timeout(100)
    assert (directory / "pending.run").exists()
    routes[0].continue_()
    press_button(page, "Undo")
    expect(page.locator("#runs")).to_contain_text("pending.run")
