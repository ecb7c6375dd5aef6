import pickle

import numpy as np
import pandas as pd
import pytest
from commands import formulant
from openpyxl import load_workbook

from formulant import Forecaster
from formulant.errors import InputError
from formulant.forecast import panel_training

pytestmark = pytest.mark.filterwarnings("ignore::formulant.errors.DataWarning")

SITES = ["north", "=1+1", "<b>south"]


def build_frame(site, step_count, level):
    noise = np.random.default_rng(level).normal(size=step_count)
    dates = pd.date_range(end="2021-10-01", periods=step_count, freq="QS")
    return pd.DataFrame({"date": dates, "site": site, "flow": level + noise.cumsum()})


FRAME = pd.concat(
    [*map(build_frame, SITES, (30, 24, 40), (50, 20, 900), strict=True), build_frame("new", 5, 7)]
).reset_index(drop=True)
HISTORY, NEW_ROWS = FRAME[FRAME["date"] < "2021-06"], FRAME[FRAME["date"] > "2021-06"]


def run_forecast(directory, frame, *options):
    frame.to_csv(directory / "data.csv", index=False)
    out = ("--out", directory / "run", "--overwrite")
    return formulant("forecast", directory / "data.csv", "flow", "--horizon", 2, *out, *options)


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    directory = tmp_path_factory.mktemp("panel")
    return directory / "run", run_forecast(directory, HISTORY, "--series", "site", "--json").json


@pytest.fixture(scope="module")
def fitted():
    return Forecaster(horizon=2, test=0.2, column="flow", series="site").fit(HISTORY)


def test_each_series_equals_its_own_run(run, tmp_path):
    for site in SITES:
        expected = run_forecast(tmp_path, HISTORY[HISTORY["site"] == site], "--json").json
        actual = [step for step in run[1]["forecast"] if step["series"] == site]
        assert actual == [{"series": site} | step for step in expected["forecast"]]


def test_failing_series_is_named(run):
    assert [failure["series"] for failure in run[1]["failures"]] == ["new"]
    assert "No forecast for 'new': A forecast needs at least 5" in formulant("show", run[0]).out


def test_run_fails_if_every_series_does(tmp_path):
    outcome = run_forecast(tmp_path, NEW_ROWS, "--series", "site")
    assert (outcome.status, "None of the 4 series" in outcome.err) == (2, True)


def test_several_columns_separate_and_select_series(tmp_path):
    frame = pd.concat([HISTORY.assign(depth=1), HISTORY.assign(depth=5)]).sample(
        frac=1, random_state=0
    )
    both = run_forecast(tmp_path, frame, "--series", "site,depth", "--json").json["series"]
    assert {item["series"] for item in both} == {
        f"{site}, {depth}" for site in SITES for depth in (1, 5)
    }
    north = run_forecast(tmp_path, frame, "--series", "site=north,depth", "--json").json["series"]
    assert sorted(item["series"] for item in north) == ["1", "5"]


def test_exports_hold_one_table_with_labels_as_text(run, tmp_path):
    expected = pd.DataFrame(run[1]["forecast"])
    table = formulant("export", run[0], "--to", "csv").frame
    assert list(table) == ["site", "step", "date", "value", "lower", "upper"]
    np.testing.assert_allclose(table["upper"], expected["upper"])
    formulant("export", run[0], "--to", "xlsx", "--out", tmp_path / "table.xlsx")
    sheet = load_workbook(tmp_path / "table.xlsx").active
    assert (sheet["A4"].value, sheet["A4"].data_type) == ("=1+1", "s")
    assert sheet["C2"].value == pd.Timestamp("2021-07-01")
    assert [cell.value for cell in sheet["D"][1:]] == pytest.approx(expected["value"])


def test_predict_continues_each_series(run, tmp_path):
    FRAME.to_csv(tmp_path / "all.csv", index=False)
    predicted = formulant("predict", run[0], tmp_path / "all.csv").frame
    first_steps = [step["value"] for step in run[1]["forecast"] if step["step"] == 1]
    assert predicted["prediction"].dropna()[::2].tolist() == pytest.approx(first_steps)
    assert "without a model" in predicted["flag"].iloc[-1]
    assert formulant("score", run[0], tmp_path / "all.csv", "--json").json["rows"] == 6


def test_estimator_matches_command(run, fitted):
    assert (fitted.series_, list(fitted.failures_)) == (tuple(SITES), ["new"])
    expected = np.reshape([step["value"] for step in run[1]["forecast"]], (3, 2))
    for forecaster in (fitted, Forecaster.load(run[0]), pickle.loads(pickle.dumps(fitted))):
        np.testing.assert_allclose(forecaster.predict(), expected)
    assert pd.DataFrame(fitted.predict_table(4)).shape == (12, 6)
    assert list(fitted.figures()) == SITES


def test_update_advances_only_series_with_new_rows(fitted, tmp_path):
    fitted.save(tmp_path / "run")
    updated = Forecaster.load(tmp_path / "run").update(pd.concat([HISTORY, NEW_ROWS[:2]]))
    assert updated.dates(1).astype("M8[M]").astype(str).ravel().tolist() == [
        "2022-01",
        "2021-07",
        "2021-07",
    ]
    with pytest.raises(InputError, match="column 'site'"):
        updated.update(NEW_ROWS.drop(columns="site"))


def test_future_inputs_are_matched_by_series(tmp_path):
    frame = FRAME[:54].assign(rain=np.random.default_rng(0).normal(size=54))
    frame["flow"], is_future = 5 * frame["rain"], frame["date"] > "2021-06"
    frame[is_future].drop(columns="flow").to_csv(tmp_path / "future.csv", index=False)
    options = ("--series", "site", "--inputs", "rain", "--future", tmp_path / "future.csv")
    steps = run_forecast(tmp_path, frame[~is_future], *options, "--work", 0, "--json").json[
        "forecast"
    ]
    assert [step["value"] for step in steps] == pytest.approx(frame["flow"][is_future], abs=0.1)


def test_resume_trains_only_the_remaining_series(run, tmp_path, monkeypatch):
    train, row_counts = panel_training.ForecastTraining, []

    def train_or_interrupt(source, *arguments, **options):
        row_counts.append(len(source.table))
        if len(row_counts) == 3:
            raise KeyboardInterrupt
        return train(source, *arguments, **options)

    monkeypatch.setattr(panel_training, "ForecastTraining", train_or_interrupt)
    assert run_forecast(tmp_path, HISTORY, "--series", "site", "--jobs", 1).status != 0
    resumed = formulant("resume", tmp_path / "run", "--jobs", 1, "--json").json
    assert resumed | {"run": None} == run[1] | {"run": None}
    assert row_counts == [28, 22, 38, 38, 3]


def test_report_escapes_labels(run):
    assert formulant("report", run[0]).status == 0
    page = (run[0] / "report.html").read_text()
    assert "&lt;b&gt;south" in page
    assert "<b>south" not in page
