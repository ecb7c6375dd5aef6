"""Reports in offline Chromium, opened from a file."""

import re

import pandas as pd
import pytest
from browsers import (
    has_no_horizontal_scroll,
    launch_chromium,
    open_strict_page,
    read_what_if,
    wait_for_figures,
)
from commands import formulant
from playwright.sync_api import expect

from formulant import load

A4_CONTENT_PIXELS = 673  # 210 mm less the margins
SCRIPT_LINE_NUMBER = 20_000
FIGURE_TITLES = {
    "formula": ["Error against size", "Observed against predicted", "Residuals"],
    "given": ["Fitted curve", "Observed against predicted", "Residuals"],
    "two classes": ["Error against size", "Decision boundary", "ROC curves"],
    "three classes": ["Error against size", "Decision boundary"],
    "ensemble": ["How much each input matters"],
    "study": [*["How much each input matters"] * 2, "Error as runs are added"],
    "rules": ["Error against size", "3 independent trials"],
    "nearest rules": [],
    "formula rules": [],
    "forecast": [
        "Forecast of <b>y</b> %{x}",
        "REC curves of the validation period",
        "REC curves of the test period",
    ],
    "comparison": ["Scores on test rows"],
}
KINDS_WITH_WHAT_IF = (
    "formula",
    "two classes",
    "three classes",
    "ensemble",
    "rules",
    "formula rules",
)


@pytest.fixture(scope="module")
def browser():
    with launch_chromium() as browser:
        yield browser


@pytest.fixture(scope="module")
def shared_page(browser):
    with open_strict_page(browser, offline=True) as page:
        yield page


@pytest.fixture
def open_report(shared_page, get_run):
    shared_page.errors.clear()
    shared_page.emulate_media(media="screen")
    shared_page.set_viewport_size({"width": 380, "height": 800})
    yield lambda kind: load_report(shared_page, get_run(kind))
    assert not shared_page.errors


def load_report(page, run):
    if not (report := run / "browser.html").exists():
        assert formulant("report", run, "--out", report).status == 0
    # Chromium reuses the compiled Plotly only at the same URL and line, which halves the time.
    markup, tag, scripts = report.read_text("utf-8").partition("<script>")
    padding = "\n" * (SCRIPT_LINE_NUMBER - markup.count("\n"))
    (path := run.with_name("padded.html")).write_text(markup + padding + tag + scripts, "utf-8")
    page.goto("about:blank")  # or it would reload, and restore the scroll position and the controls
    page.goto(path.as_uri())
    wait_for_figures(page)
    return page


@pytest.mark.parametrize(("kind", "titles"), FIGURE_TITLES.items())
def test_report_renders_figures_and_what_if(kind, titles, open_report, get_run):
    page = open_report(kind)
    captions = page.locator("figcaption b").all_text_contents()
    surfaces = [text for text in captions if re.fullmatch(".+ over .+ and .+", text)]
    assert bool(surfaces) == (kind in ("ensemble", "study"))
    assert [text for text in captions if text not in surfaces][: len(titles)] == titles
    assert page.locator("main .lead").first.is_visible()
    assert page.locator("main :is(img, i, u), h1 b, .plot tspan[style*=bold]").count() == 0
    assert has_no_horizontal_scroll(page)
    if kind in KINDS_WITH_WHAT_IF:
        assert_what_if_matches_python(page, load(get_run(kind)))


def assert_what_if_matches_python(page, saved):
    """Move the sliders by keyboard, and compare the page's outputs with `saved.outputs`."""
    states, sliders = [read_what_if(page)], page.locator("[type=range]")
    for slider, key in ((sliders.first, "Home"), (sliders.last, "End")):
        slider.press(key)
        states.append(read_what_if(page))
    rows, actual = map(pd.DataFrame, zip(*states, strict=True))
    outputs = saved.outputs(rows)
    outputs["prediction"] = outputs.get("label", outputs["prediction"])
    assert rows.duplicated().sum() <= 1
    for name in actual.filter(regex=r"^flag\(").columns:
        outputs[name] = [int(name[len("flag(") : -1] in flag) for flag in outputs["flag"]]
    expected = pd.DataFrame(outputs)[actual.columns]
    pd.testing.assert_frame_equal(actual, expected, check_dtype=False, rtol=1e-12, atol=1e-300)


def test_clicking_front_selects_formula(open_report, get_run, names):
    page, summary = open_report("formula"), formulant("show", get_run("formula"), "--json").json
    front, equation = summary["front"], page.locator(".equation code")
    assert page.locator("[data-part=details] .ytitle").first.text_content() == f"Observed {names.y}"

    page.locator(".front tbody tr").nth(1).locator("td").nth(1).click()
    expect(equation).to_contain_text(front[1]["formula"])
    page.keyboard.press("ArrowDown")
    expect(equation).to_contain_text(front[2]["formula"])
    wait_for_figures(page)
    assert_what_if_matches_python(page, load(get_run("formula")).pick(front[2]["size"]))

    point = page.locator(".front .trace").first.locator(".point").first
    point.scroll_into_view_if_needed()
    point.click(force=True)
    expect(page.get_by_label(f"Size {front[0]['size']}", exact=True)).to_be_checked()

    page.get_by_label(f"Size {summary['size']}", exact=True).check()
    expect(equation).to_contain_text(summary["formula"])
    assert wait_for_figures(page) == 3


def test_rules_response_curve_shows_class_change(open_report, names):
    page = open_report("rules")
    for slider in page.get_by_role("slider").all():
        slider.press("End")
    expect(page.locator("output")).to_have_text(names.labels[0])
    assert set(page.locator(".response span").all_text_contents()) == set(names.labels)
    curves = page.locator(".curve").evaluate_all(
        "paths => paths.map(path => path.getBBox().height)"
    )
    assert max(curves) == 100


def test_ensemble_shows_interval_and_extrapolation_warning(open_report, names):
    page = open_report("ensemble")
    _, outputs = read_what_if(page)
    expect(page.locator(".remark")).to_contain_text("90% interval")
    assert outputs["lower"] < outputs["prediction"] < outputs["upper"]
    assert page.locator(".band").first.get_attribute("d")
    page.get_by_role("spinbutton", name=names.x).fill("50")
    expect(page.locator(".remark")).to_contain_text(f"{names.x} is outside the range")
    page.get_by_role("spinbutton", name=names.x).fill("")
    expect(page.locator(".remark")).to_have_text(f"Enter a value for {names.x}.")


def test_swipe_over_chart_scrolls_page(browser, get_run):
    phone = {"viewport": {"width": 380, "height": 500}, "has_touch": True, "is_mobile": True}
    with open_strict_page(browser, **phone) as page:
        plot = load_report(page, get_run("forecast")).locator(".plot").first
        plot.scroll_into_view_if_needed()
        read_state = "plot => [scrollY, String(plot.layout.xaxis.range)]"
        (start_y, start_range), box = plot.evaluate(read_state), plot.bounding_box()
        session = page.context.new_cdp_session(page)
        for step, phase in enumerate(["touchStart", *["touchMove"] * 5]):
            point = {"x": 200 + 5 * step, "y": box["y"] + 200 - 25 * step}
            session.send("Input.dispatchTouchEvent", {"type": phase, "touchPoints": [point]})
        session.send("Input.dispatchTouchEvent", {"type": "touchEnd", "touchPoints": []})
        page.wait_for_function(f"() => scrollY > {start_y}")
        assert plot.evaluate(read_state)[1] == start_range


@pytest.mark.parametrize("kind", ["forecast", "ensemble"])
def test_printed_report_fits_a4(kind, open_report):
    page = open_report(kind)
    page.evaluate("() => dispatchEvent(new Event('beforeprint'))")
    page.emulate_media(media="print")
    page.set_viewport_size({"width": A4_CONTENT_PIXELS, "height": 1000})
    # Anything wider would be cut off, or would make the browser shrink the whole page.
    boxes = page.locator("math, table, .main-svg").evaluate_all(
        "items => items.map(item => item.getBoundingClientRect())"
    )
    assert max(box["right"] for box in boxes) <= A4_CONTENT_PIXELS
    assert page.locator(".main-svg").first.bounding_box()["width"] > 0.9 * A4_CONTENT_PIXELS
    expect(page.locator("h2").first).to_have_css("break-after", "avoid")
