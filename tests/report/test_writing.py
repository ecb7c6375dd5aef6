"""Tests of reports and notebook displays that need no browser."""

import hashlib
import html
import re
import shutil
from importlib.metadata import version
from xml.etree import ElementTree

import numpy as np
import pandas as pd
import pytest
from commands import formulant
from hypothesis import given, settings
from hypothesis import strategies as st
from msgspec.structs import replace

from formulant import Forecaster, Formula, FormulaRegressor, RuleClassifier, RuleRegressor, load
from formulant.formula.calculation import Calculation
from formulant.formula.expression import Column, Label, make_call
from formulant.models.text import format_readable
from formulant.registry import RUN_KINDS as KINDS
from formulant.report import html as rendering
from formulant.report.typeset import typeset_equation
from formulant.report.what_if import build_what_if
from formulant.tables import as_table


def extract_text(page):
    """Return the initially visible text, without scripts, styles or templates."""
    markup = re.sub(r"<(script|style|template)\b.*?</\1>|<wbr>", "", page, flags=re.DOTALL)
    return " ".join(html.unescape(re.sub(r"<[^>]*>", " ", markup)).split())


def render_report(run, *options):
    command = formulant("report", run, *options)
    assert command.status == 0, command.err
    return (run / "report.html").read_text(encoding="utf-8")


def test_every_run_kind_has_report_type():
    assert all(kind.get_report_type() for kind in KINDS.values())


def test_report_includes_provenance(get_run):
    run = get_run("formula")
    text, data = extract_text(render_report(run)), next(run.parent.glob("* & more.csv"))
    digest = hashlib.sha256(data.read_bytes()).hexdigest()
    for expected in (data.name, digest, "work: 300", "Seed 0", f"Formulant {version('formulant')}"):
        assert expected in text


def test_answer_shows_test_score(get_run):
    run = get_run("formula")
    answer = extract_text(render_report(run)).split("Pick a formula")[0]
    test = formulant("show", run, "--json").json["test"]
    assert f"On {test['rows']} test rows that influenced nothing" in answer
    assert f"(RMSE) is {test['rmse']:.4g}" in answer


def test_baseline_is_rmse_of_mean(tmp_path):
    x = np.arange(1.0, 16.0)
    pd.DataFrame({"x": x, "y": x**2}).to_csv(tmp_path / "few.csv", index=False)
    formulant("fit", tmp_path / "few.csv", "y = 15*x - 40", "--out", tmp_path / "run")
    text = extract_text(render_report(tmp_path / "run"))
    assert "none of them held out" in text
    assert f"would err by {np.std(x**2):.4g}" in text


def test_piecewise_report_shows_mean_baseline(get_run, frame, names):
    text = extract_text(render_report(get_run("formula rules")))
    assert f"would err by {np.std(frame[names.y]):.4g}" in text
    assert "not cross-validated" in text


def test_top_input_is_named_only_when_dominant(get_run):
    text = extract_text(render_report(get_run("study")))
    assert "p depends on b and a, most of all on b." in text
    assert re.search(r"q depends on . and .\.", text)


def test_study_lists_input_importances(get_run):
    run = get_run("study")
    importances = formulant("show", run, "--json").json["outputs"]["q"]["importance"]
    cells = (
        extract_text(render_report(run)).split("importance for q")[1].split("Progress")[0].split()
    )
    assert cells[::6] == ["a", "b"]
    assert cells[5::6] == [f"{importances[name]:.0%}" for name in "ab"]


def test_pick_selects_model_without_modifying_run(get_run):
    run = get_run("formula")
    before = formulant("show", run, "--json").json
    other = before["front"][1]
    answer = extract_text(render_report(run, "--pick", other["size"])).split("Pick a formula")[0]
    assert f"The picked formula, of size {other['size']}" in answer
    assert other["formula"] in answer
    assert formulant("show", run, "--json").json == before


def test_size_limit_drops_figures_but_keeps_answers(get_run, monkeypatch):
    run, max_characters = get_run("formula"), 100_000
    full_page = render_report(run)
    monkeypatch.setattr(rendering, "_MAX_VIEW_CHARACTERS", max_characters)
    page, front = render_report(run), formulant("show", run, "--json").json["front"]
    assert page.count('<div class="equation">') == len(front)
    assert 0 < page.count("write the report again with --pick") < len(front) - 1
    assert len(page) < len(full_page)


def test_existing_output_requires_overwrite(get_run, tmp_path):
    run, output_path = get_run("comparison"), tmp_path / "existing.html"
    output_path.write_text("existing")
    assert formulant("report", run, "--out", output_path).status == 2
    assert output_path.read_text() == "existing"
    assert formulant("report", run, "--out", output_path, "--overwrite").status == 0
    assert output_path.read_text(encoding="utf-8").startswith("<!doctype html>")
    assert "cannot be written" in formulant("report", run, "--out", tmp_path / "no" / "a.html").err
    assert "not a run directory" in formulant("report", tmp_path).err


def test_refitted_run_report_omits_dropped_columns(tmp_path):
    a, b = np.random.default_rng(0).uniform(1, 3, (2, 40))
    data, old, new = tmp_path / "data.csv", tmp_path / "old", tmp_path / "new"
    pd.DataFrame({"a": a, "b": b, "g": np.arange(40) % 8, "y": 2.5 * a}).to_csv(data, index=False)
    formulant("fit", data, "y = f(a, b)", "--group", "g", "--work", 30, "--out", old)
    formulant("refit", old, data, "--out", new)
    page = render_report(new)
    assert "The refitted formula gives y from a." in extract_text(page)
    assert "On 40 rows, which the formula has seen" in page


def test_ensemble_card_names_aggregation(get_run):
    result = load(get_run("ensemble")).result
    model = replace(result.ensemble, formulas=("1", "2"), average="mean")
    markup = rendering.render_card(
        KINDS["ensemble"].get_report_type()(replace(result, ensemble=model))
    )
    assert "the mean of 2 formulas" in extract_text(markup)


def test_saved_estimator_has_report(tmp_path, frame, names):
    model = FormulaRegressor(work=50, n_jobs=1).fit(frame.iloc[:, :2].to_numpy(), frame[names.y])
    model.save(tmp_path / "run")
    text = extract_text(render_report(tmp_path / "run"))
    assert str(model.formula_) in text
    assert "given from Python" in text


@pytest.mark.parametrize(
    ("estimator", "target", "expected"),
    [
        (FormulaRegressor(work=50, n_jobs=1), 3, "<math"),
        (RuleClassifier(work=50), 4, "ELSE"),
        (RuleRegressor(work=50, n_jobs=1), 3, "covers"),
    ],
)
def test_estimator_notebook_display(estimator, target, expected, frame, names):
    assert "formulant tex2jax_ignore" not in estimator._repr_mimebundle_()["text/html"]
    estimator.fit(frame.iloc[:, :3], frame.iloc[:, target])
    markup = estimator._repr_mimebundle_(include=None)["text/html"]
    assert expected in markup
    assert names.x in extract_text(markup)
    assert not re.search("<(script|img)", markup)


def test_forecaster_and_loaded_run_notebook_display(get_run, tmp_path):
    forecaster = Forecaster(work=0, n_jobs=1).fit(np.sin(np.arange(60.0)))
    assert forecaster.model_.selected in extract_text(forecaster._repr_html_())
    saved = load(shutil.copytree(get_run("formula"), tmp_path / "run"))
    assert str(saved.formula_) in extract_text(saved._repr_html_())


def test_format_readable_avoids_exponent_below_1e8():
    values = [0.123456, 9999.7, -12345.6, 2e9, None]
    assert list(map(format_readable, values)) == ["0.1235", "10000", "-12346", "2e+09", "undefined"]


def test_slider_is_logarithmic_only_for_skewed_column():
    columns = {"even": np.linspace(1e-4, 1, 51), "skewed": np.geomspace(1e-4, 1, 51)}
    table = as_table(pd.DataFrame(columns))
    calculation = Calculation({"prediction": Formula.parse("even + skewed").expression})
    blocks = build_what_if("y", calculation, table.build_schema(), table)
    even, skewed = blocks[-1].controls
    assert (even.values[50], even.initial_value) == (0.5, 0.5)
    assert (skewed.values[50], skewed.initial_value) == (0.01, 0.01)


def test_typesetting_splits_at_terms():
    formula = Formula.parse("-a/(b + 1) + x^2 - sqrt(c)").expression
    terms = ElementTree.fromstring(f"<p>{typeset_equation(Column('y'), formula)}</p>")
    assert ["".join(term.itertext()) for term in terms] == ["y", "=−ab+1", "+x2", "−c"]
    assert [term[-1].tag for term in terms] == ["mi", "mfrac", "msup", "msqrt"]


def test_long_fraction_and_call_are_split_inside():
    sum_text = " + ".join(f"{index}*column{index}" for index in range(2, 12))
    formula = Formula.parse(f"exp({sum_text})/(1 + sqrt({sum_text})) + ({sum_text})^2").expression
    layout = ElementTree.fromstring(f"<p>{typeset_equation(formula)}</p>")
    pieces = ["".join(piece.itertext()) for piece in layout]
    terms = sum_text.replace("*", "").replace(" ", "")
    assert "".join(pieces) == f"(exp({terms}))/(1+√({terms}))+({terms})2"
    assert max(map(len, pieces)) < 20


def test_fraction_is_written_out_only_where_it_does_not_fit():
    formula = Formula.parse("(temperature + irradiance + phosphorus)/depth").expression
    wide, narrow = ElementTree.fromstring(f"<p>{typeset_equation(formula)}</p>")
    assert [len(layout.findall(".//mfrac")) for layout in (wide, narrow)] == [1, 0]


@settings(max_examples=150, deadline=None, derandomize=True)
@given(st.text("<>&;#$%{}\\\"'/=!_^~[]|*+-.,:?@()`é日 ltx01", min_size=1, max_size=12))
def test_typesetting_escapes_names_and_labels(name):
    name = f"<{name}"
    terms = ElementTree.fromstring(
        f"<p>{typeset_equation(make_call('==', Column(name), Label(name)))}</p>"
    )
    terms = terms.find("span") if terms[0].tag == "span" else terms  # one of two layouts
    assert all(element.tag.startswith("m") for term in terms for element in term.iter())
    equivalents = str.maketrans("\xa0∧∼−∗⧵", " ^~-*\\")
    assert "".join(terms.itertext()).translate(equivalents) == f"[{name}={name}]"
