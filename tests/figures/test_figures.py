import numpy as np
import pandas as pd
import pytest
from sklearn.dummy import DummyRegressor
from sklearn.linear_model import LinearRegression

from formulant import compare, rec_curve
from formulant.errors import InputError
from formulant.report import figures
from formulant.report.figures import style
from formulant.report.figures.downsampling import downsample_curve, downsample_points
from formulant.report.figures.forecast import build_forecast_figure
from formulant.validation.trials import Trial

pl = pytest.importorskip("polars")

MARKUP = "<a href='x'>$T$ %{y}</a>"


def build_all_figures(name):
    rng = np.random.default_rng(0)
    x, y = rng.normal(size=(2, 40))
    frame = pd.DataFrame({name: x, "site": rng.choice([name, "B"], 40)})
    labels = np.where(x > 0, name, "other")
    learners = {name: LinearRegression(), "mean": DummyRegressor()}
    return [
        figures.rec_figure({name: rec_curve(y, y), "other": rec_curve(y, x)}),
        figures.roc_figure(x > 0, {name: y}),
        figures.front_figure([1, 3], {name: [2, None]}, descriptions=[name] * 2, measure=name),
        figures.observed_figure(y, x, name),
        figures.residual_figure(y, x, name),
        figures.boundary_figure(
            lambda rows: np.where(rows[name] > 0, name, "other"), frame, labels
        ),
        figures.scores_figure(compare(learners, x[:, None], y, folds=3)),
    ]


def test_names_are_escaped():
    for figure in build_all_figures(MARKUP):
        text = str(figure.to_dict())
        assert "&lt;a href" in text
        assert not any(markup in text for markup in ("<a ", "$T", "%{y}"))


def test_colors_contrast_with_light_and_dark_backgrounds():
    for color in [style.TEXT_COLOR, *map(style.get_series_color, range(6))]:
        channels = np.array(list(bytes.fromhex(color[1:]))) / 255
        luminance = ((channels + 0.055) / 1.055) ** 2.4 @ [0.2126, 0.7152, 0.0722]
        assert min(1.05 / (luminance + 0.05), (luminance + 0.05) / 0.06) >= 3


def test_downsampled_curve_approximates_original():
    x = np.sort(np.random.default_rng(0).lognormal(size=50_000))
    y = np.linspace(0, 1, len(x))
    indices = downsample_curve(x, y)
    assert len(indices) < 3100
    assert np.abs(np.interp(x, x[indices], y[indices]) - y).max() < 0.002


def test_downsampling_keeps_outliers_and_drops_nan():
    x, y = np.random.default_rng(0).normal(size=(2, 100_000))
    x[123], y[5] = 40, np.nan
    indices = downsample_points(x, y)
    assert (123 in indices, 5 in indices, len(indices) < 5600) == (True, False, True)
    assert "of 100,000 rows" in figures.observed_figure(y, x).layout.title.subtitle.text


def test_rec_figure_shows_steps_null_model_and_best_model():
    y = [0, 0, 0, 8]
    curves = {"steady": rec_curve(y, np.add(y, 2)), "sharp": rec_curve(y, np.add(y, [1, 1, 1, 9]))}
    figure = figures.rec_figure(curves)
    names = ["steady (AOC 2)", "sharp (AOC 3)", "null model: the mean (AOC 3)"]
    assert [trace.name for trace in figure.data] == names
    assert (list(figure.data[1].x[:3]), list(figure.data[1].y[:3])) == ([0, 1, 9], [0, 0.75, 1])
    assert figure.layout.title.subtitle.text == "sharp is best at small tolerances, steady from 2."


def test_interval_legend_shows_exact_level():
    figure = build_forecast_figure(np.arange(3), np.ones(2), np.ones(1), ([0], [2]), 0.995, "y")
    assert "99.5% interval" in [trace.name for trace in figure.data]


def test_undefined_scores_are_labeled_and_omitted():
    trials = [Trial(0, {"ppv": 0.5}, {"ppv": None}), Trial(1, {"ppv": 0.7}, {"ppv": 0.6})]
    figure = figures.trials_figure(trials, ["ppv"])
    assert [box.y for box in figure.data] == [(0.5, 0.7), (0.6,)]
    assert "test: undefined in 1" in figure.layout.xaxis.ticktext[0]
    assert "AUC undefined" in figures.roc_figure([1, 1], [0.2, 0.3]).data[0].name


@pytest.mark.parametrize(("errors", "scale"), [([9, 0.01], "log"), ([9, 0], None), ([9, 5], None)])
def test_front_uses_log_axis_only_for_wide_positive_range(errors, scale):
    assert figures.front_figure([1, 5], {"training": errors}).layout.yaxis.type == scale


@pytest.mark.parametrize("convert", [np.asarray, pd.DataFrame, pl.DataFrame])
def test_boundary_fixes_other_columns_at_median(convert):
    values = np.random.default_rng(0).uniform(size=(51, 3))
    X = convert(values)
    names = list(getattr(X, "columns", range(3)))

    def predict(rows):
        rows = np.asarray(rows)
        return rows[:, 2] > rows[:, 1] * rows[:, 0]

    figure = figures.boundary_figure(predict, X, predict(X), (names[2], names[0]))
    region = [trace for trace in figure.data if trace.type == "contour"][1]
    expected = region.x[None, :] > np.median(values[:, 1]) * region.y[:, None]
    assert np.mean(region.z == expected) > 0.99
    assert sum(len(trace.x) for trace in figure.data if trace.type == "scatter") == 51


def test_boundary_rejects_unknown_columns_and_continuous_predictions():
    X = np.random.default_rng(0).uniform(size=(9, 2))
    with pytest.raises(InputError, match="`columns` must be two of"):
        figures.boundary_figure(np.sign, X, X[:, 0], (0, "z"))
    with pytest.raises(InputError, match="at most 50 class labels"):
        figures.boundary_figure(lambda rows: rows.sum(axis=1), X, X[:, 0])
