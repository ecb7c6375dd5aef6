import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from commands import formulant
from matplotlib.figure import Figure

from formulant import load, train
from formulant.errors import InputError

FIXTURES = Path(__file__).parents[1] / "runs" / "fixtures" / "format-1"


@pytest.fixture
def run(frame, noise, write_csv):
    data = write_csv(pd.DataFrame({"$a^$": frame.a, "y": 2 * frame.a**2 + 0.3 * noise}))
    return formulant("fit", data, "y = 2*`$a^$`^2", "--json").json["run"]


def draw(model, **options):
    return model.plot(Figure().subplots(), **options)


def get_legend_labels(axes):
    return [text.get_text() for text in axes.get_legend().get_texts()]


@pytest.mark.parametrize(
    ("name", "marker"), [("a.pdf", b"/FontFile2"), ("a.svg", b"<svg"), ("a.PNG", b"\x89PNG")]
)
def test_format_follows_suffix_and_is_reproducible(run, name, marker):
    assert formulant("plot", run, "--out", name).status == 0
    content = Path(name).read_bytes()
    assert marker in content
    assert "--overwrite" in formulant("plot", run, "--out", name).err
    assert formulant("plot", run, "--out", name, "--overwrite").status == 0
    assert Path(name).read_bytes() == content


def test_command_does_not_import_pyplot(run):
    command = ["-X", "importtime", "-m", "formulant", "plot", run, "--out=a.png", "--log=xy"]
    process = subprocess.run([sys.executable, *command], capture_output=True, text=True, check=True)
    assert "pyplot" not in process.stderr


def test_axes_hold_curve_band_and_data(run, frame):
    model = load(run)
    axes = draw(model, level=0.9, interval="mean", log="x")
    curve, points = axes.lines
    np.testing.assert_allclose(curve.get_ydata(), 2 * curve.get_xdata() ** 2)
    np.testing.assert_allclose(points.get_xdata(), frame.a)
    lower, upper = model.predict_interval({"$a^$": curve.get_xdata()}, 0.9, "mean")
    band = axes.collections[0].get_paths()[0].vertices[:, 1]
    assert (band.min(), band.max()) == pytest.approx((lower.min(), upper.max()))
    assert (axes.get_xlabel(), axes.get_ylabel(), axes.get_xscale()) == ("$a^$", "y", "log")
    assert get_legend_labels(axes) == ["90% confidence interval"]
    assert len(draw(model, data=False).lines) == 1


def test_second_input_has_a_curve_for_each_level(frame, noise):
    frame["b"] = frame.b.round()
    frame["y"] = 2 * frame.a * frame.b + 0.1 * noise
    axes = draw(train("fit", frame, relation="y = 2*b*a", out="a.run"))
    assert get_legend_labels(axes) == ["1", "2", "3", "95% prediction interval"]
    for level, curve in enumerate(axes.lines[::2], 1):
        np.testing.assert_allclose(curve.get_ydata(), 2 * level * curve.get_xdata())


def test_points_are_adjusted_to_levels_of_continuous_input(frame, noise):
    frame["y"] = 2 * frame.a * frame.b + 0.01 * noise
    axes = draw(train("fit", frame, relation="y = 2*b*a", out="a.run"), x="a")
    assert axes.get_ylabel() == "y, adjusted"
    for level, points in zip(get_legend_labels(axes)[:3], axes.lines[1::2], strict=True):
        expected = 2 * float(level) * points.get_xdata()
        np.testing.assert_allclose(points.get_ydata(), expected, atol=0.05)


def test_three_inputs_give_observed_against_predicted(frame, noise):
    frame["y"] = 2 * frame.a * frame.b + frame.c + 0.1 * noise
    model = train("fit", frame, relation="y = 2*a*b + c", out="a.run")
    axes = draw(model)
    assert (axes.get_xlabel(), axes.get_ylabel()) == ("Predicted y", "Observed y")
    assert draw(model, x="c").get_ylabel() == "y, adjusted"
    with pytest.raises(InputError, match="`x` must name"):
        draw(model, data=False)


def test_report_leads_with_curve(run):
    formulant("report", run)
    page = Path(run, "report.html").read_text(encoding="utf-8")
    assert page.index("Fitted curve") < page.index("Observed against predicted")


def test_format_1_run_is_drawn_without_band():
    assert formulant("plot", FIXTURES / "fit", "--out", "a.png").status == 0
    refused = formulant("plot", FIXTURES / "fit", "--out", "b.png", "--level", 0.9)
    assert "formulant refit" in refused.err


def test_invalid_requests_write_nothing(run):
    assert ".pdf, .svg or .png" in formulant("plot", run, "--out", "a.gif").err
    assert "got 'z'" in formulant("plot", run, "--out", "a.png", "--x", "z").err
    assert "formulant report" in formulant("plot", FIXTURES / "rules", "--out", "a.png").err
    assert not list(Path().glob("a.*"))


@pytest.mark.parametrize(
    ("count", "labels", "band_count"),
    [
        (2, ["S1", "S2", "95% prediction interval"], 2),
        (10, [f"S{number}" for number in range(1, 11)], 0),
        (300, ["300 groups", "a new group", "95% prediction interval"], 1),
    ],
)
def test_legend_and_bands_suit_group_count(count, labels, band_count):
    x, numbers = np.tile([1.0, 2, 3, 4], count), np.arange(1, count + 1).repeat(4)
    y = numbers * x + np.random.default_rng(0).normal(size=len(x))
    columns = {"x": x, "subject": [f"S{number}" for number in numbers], "y": y}
    axes = draw(
        train("fit", columns, relation="y = k*x", parameters="k", by="subject", out="a.run")
    )
    assert (get_legend_labels(axes), len(axes.collections)) == (labels, band_count)
