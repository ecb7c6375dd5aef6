"""Ensembles with given members, against closed forms."""

import pickle

import numpy as np
import pytest
from export_consumers import CONSUMERS, run_export
from given_ensembles import GRID, TABLE, QueryStub, make_ensemble
from msgspec.structs import replace

from formulant import Formula
from formulant.emulation.model import StudyModel
from formulant.ensemble.calibration import Calibration, ErrorScale, fit_calibration
from formulant.ensemble.member_search import Candidate, select_members
from formulant.ensemble.sensitivity import compute_sensitivity
from formulant.ensemble.support import InputSupport, TargetSupport
from formulant.errors import InputError
from formulant.metrics import conformal_quantile
from formulant.report.figures.ensemble import build_drivers_figure, build_progress_figure
from formulant.tables import as_table


def test_interval_is_median_plus_conformal_multiple_of_spread():
    outputs = make_ensemble("a", "2*a", "4*a").what_if({"a": 2})
    half_width = 1.8 * (0.1 + 2**0.75)
    assert [outputs[key] for key in ("prediction", "lower", "upper", "spread")] == pytest.approx(
        [4, 4 - half_width, 4 + half_width, 2]
    )


def test_intervals_widen_outside_training_range():
    outputs = make_ensemble("a").what_if({"a": [0, 3, 4, 9]})
    inside, edge, near, far = outputs["upper"] - outputs["lower"]
    assert inside == pytest.approx(edge)
    assert 2 * edge < near < far


def test_intervals_respect_bounds_and_equal_them_on_few_designs():
    outputs = make_ensemble("a", "2*a", "3*a", bounds=(0, 1)).what_if({"a": GRID})
    assert all(0 <= outputs[key].min() <= outputs[key].max() <= 1 for key in ("lower", "upper"))
    few = make_ensemble("a", design_count=8, bounds=(0, None)).what_if({"a": 1})
    assert (few["lower"], few["upper"]) == (0, np.inf)


def test_undefined_member_is_outvoted_but_missing_input_gives_nan():
    table = as_table({"a": [-2.0, np.nan, 0.1]})
    outputs = make_ensemble("a", "a - 1", "9*sqrt(a)").predict(table)
    np.testing.assert_allclose(outputs["prediction"], [-2, np.nan, 0.1])
    assert make_ensemble("a", "2*a", "9*a").predict(table)["flag"].tolist() == [
        "members disagree",
        "",
        "",
    ]


def test_undefined_member_counts_as_median_in_mean():
    model = make_ensemble("a", "2*a", "6*sqrt(a)", average="mean")
    np.testing.assert_allclose(model.what_if({"a": [1, -1]})["prediction"], [3, -4 / 3])
    assert "the mean of 3" in model.describe()


@pytest.mark.parametrize("consumer", CONSUMERS)
def test_exports_equal_predict_with_intervals(consumer, tmp_path):
    """Cover extrapolation, an undefined member, missing values and an unseen label."""
    members = ["a*b", 'sqrt(a) + (site == "S")', "a + b", "b^2", "fill(c, 0.5) - a"]
    members += [f"{k}*logistic(0.3*a - 1/(b + {k}))" for k in range(2, 6)]
    calibration = Calibration((0.1, 1.0, 0.3), tuple(np.linspace(0.1, 1.9, 19).tolist()))
    first = replace(make_ensemble(*members, bounds=(-4, 9)), calibrations={"run": calibration})
    scale = ErrorScale(-4, support=TargetSupport(((0, 2), (4, 5)), 0.5))
    support = InputSupport(("a", "b"), (0, 0), (0.5, 1), ((0, 1), (1, 2)))
    first = replace(first, error_scale=scale, input_support=support)
    model = StudyModel({"y": first, "z": make_ensemble("a", "2*b", "sqrt(a)", average="mean")})
    columns = {
        "a": np.array([-2, 0.5, 7, np.nan, 1, 1, 1]),
        "b": np.array([1, 2.0, 3, 1, 1, 1, 1]),
        "c": np.array([0, 1, 2, 3, np.nan, 1, 1]),
        "site": np.array(["N", "S", "N", "S", "N", "W", ""], dtype=object),
    }
    exported = run_export(consumer, model, columns, tmp_path)
    *expected, _ = pickle.loads(pickle.dumps(model)).predict(as_table(columns)).values()
    assert np.isnan(expected[0]).tolist() == [False] * 3 + [True, False, False, True]
    np.testing.assert_allclose(np.array(exported, float), expected, rtol=1e-9)


def test_calibration_covers_easy_and_difficult_rows():
    rng = np.random.default_rng(0)
    features = rng.uniform(0, 1, (20_000, 2)) ** 2
    errors = np.abs(rng.normal(0, 0.02 + features[:, 0]))
    calibration = fit_calibration(np.zeros(3000), errors[:3000], features[:3000], np.ones(3000))
    inside = errors <= conformal_quantile(calibration.ratios, 0.9) * (
        calibration.weights[0] + features @ calibration.weights[1:]
    )
    assert inside.mean() == pytest.approx(0.9, abs=0.025)
    assert inside[features[:, 0] > 0.6].mean() == pytest.approx(0.9, abs=0.04)


def test_sobol_indices_match_ishigami_function():
    drivers, pairs = compute_sensitivity(
        make_ensemble("sin(a) + 7*sin(b)^2 + 0.1*c^4*sin(a)"), TABLE
    )
    indices = [index for item in drivers for index in (item.first, item.total)]
    assert [item.name for item in drivers] == ["a", "b", "c"]
    assert indices == pytest.approx([0.314, 0.558, 0.442, 0.442, 0, 0.244], abs=0.04)
    assert {item.names: item.fraction for item in pairs} == pytest.approx(
        {("a", "c"): 0.244}, abs=0.04
    )


def test_optimum_respects_fixed_inputs_integers_and_labels():
    queries = QueryStub(
        make_ensemble('(a - c)^2 + (b - 1.3)^2 - (site == "S")', integer_inputs=("b",))
    )
    best = queries.minimise({"C": 0.5})
    assert best == {"c": 0.5, "a": pytest.approx(0.5, abs=1e-3), "b": 1, "site": "S"}
    assert queries.maximise({"c": 0.5, "b": 0})["a"] == pytest.approx(-np.pi, abs=1e-3)


@pytest.mark.parametrize(
    ("inputs", "message"),
    [({"d": 1}, "no column"), ({"site": "W"}, "one of N, S"), ({"a": [1, 2], "b": GRID}, "length")],
)
def test_invalid_query_is_explained(inputs, message):
    with pytest.raises(InputError, match=message):
        make_ensemble("a").what_if(inputs)


def test_figures_show_model_values():
    model = make_ensemble('2*a + (site == "S")')
    assert build_drivers_figure(compute_sensitivity(model, TABLE)[0]).layout.yaxis.ticktext == (
        "a",
        "site",
    )
    assert build_progress_figure({"<y>": [0.5, 0.2]}, [10, 20]).data[0].name == "&lt;y&gt;"


def test_members_are_admitted_by_description_length():
    residuals = np.random.default_rng(0).normal(size=(4, 100))
    lengths = {"a": 10, "2*a": 59, "a^2": 61, "3": 20}  # the tolerance is 35 + 15 nats
    candidates = [
        Candidate(Formula.parse(text).expression, row, length)
        for (text, length), row in zip(lengths.items(), residuals, strict=True)
    ]
    members = select_members(candidates, "median")
    assert [str(Formula(member)) for member in members] == ["a", "2*a"]
