import re

import numpy as np
import pandas as pd
import pytest
from commands import formulant

from formulant import Forecaster
from formulant.forecast import training
from formulant.metrics import nmse

RNG = np.random.default_rng(0)
PRICE = RNG.normal(size=130)
FRAME = pd.DataFrame(
    {
        "month": pd.date_range("2010-01-31", periods=130, freq="ME"),
        "sales": 20 + 4 * np.sin(np.arange(130) * np.pi / 6) - PRICE + RNG.normal(0, 0.1, 130),
        "price": PRICE,
    }
)


def write_csv(directory, frame, name="data.csv", **options):
    frame.to_csv(directory / name, index=False, **options)
    return directory / name


def run_forecast(directory, frame, *options, **csv_options):
    data = write_csv(directory, frame, **csv_options)
    out = ("--out", directory / "run", "--overwrite")
    return formulant("forecast", data, "sales", "--work", 0, "--jobs", 1, *out, *options)


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    directory = tmp_path_factory.mktemp("forecast")
    return directory / "run", run_forecast(directory, FRAME[:120], "--horizon", 3, "--json").json


def test_forecast_dates_follow_last_row(run):
    steps = run[1]["forecast"]
    assert [(step["step"], step["date"]) for step in steps] == [
        (1, "2020-01-31"),
        (2, "2020-02-29"),
        (3, "2020-03-31"),
    ]
    assert all(step["lower"] < step["value"] < step["upper"] for step in steps)


def test_baselines_are_scored_on_test_period(run):
    models, sales = {model["name"]: model for model in run[1]["models"]}, FRAME["sales"].to_numpy()
    assert run[1]["selected"] in models
    assert {"nmse", "mase", "aoc"} <= set(models["autoregression"])
    for name, lag in (("naive", 1), ("seasonal naive", 12)):
        expected = nmse(sales[96:120], sales[96 - lag : 120 - lag])
        assert models[name]["one_step_nmse"] == pytest.approx(expected)


def test_selection_is_independent_of_test_period(run, tmp_path):
    changed = FRAME[:120].assign(sales=FRAME["sales"].where(FRAME.index < 96, -7.0 * FRAME.index))
    other = run_forecast(tmp_path, changed, "--horizon", 3, "--json").json
    assert other["selected"] == run[1]["selected"]
    for expected, actual in zip(run[1]["models"], other["models"], strict=True):
        assert actual["name"] == expected["name"]
        assert actual["validation_aoc"] == expected["validation_aoc"]


def test_printed_forecast_matches_predict(run, tmp_path):
    empty_rows = write_csv(tmp_path, FRAME[120:123].assign(sales=np.nan))
    predicted = formulant("predict", run[0], empty_rows).frame
    for key, column in (("value", "prediction"), ("upper", "upper")):
        assert [step[key] for step in run[1]["forecast"]] == pytest.approx(predicted[column])
    assert "seasonal naive" in formulant("show", run[0]).out


def test_predict_skips_training_rows(run, tmp_path):
    new = formulant("predict", run[0], write_csv(tmp_path, FRAME[120:])).frame["prediction"]
    overlapping = formulant("predict", run[0], write_csv(tmp_path, FRAME)).frame["prediction"]
    assert overlapping[:120].isna().all()
    assert overlapping[120:].tolist() == new.tolist()
    score = formulant("score", run[0], write_csv(tmp_path, FRAME[120:]), "--json").json
    assert score["nmse"] == pytest.approx(nmse(FRAME["sales"][120:], new))


def test_forecast_is_invariant_to_row_order_and_date_format(run, tmp_path):
    options = {"sep": ";", "decimal": ",", "date_format": "%d.%m.%Y"}
    other = run_forecast(tmp_path, FRAME[:120][::-1], "--horizon", 3, "--json", **options).json
    assert other["forecast"] == run[1]["forecast"]


def test_future_inputs_come_from_empty_rows_or_file(tmp_path):
    options = ("--inputs", "price", "--horizon", 10, "--json")
    with_future = FRAME.assign(sales=FRAME["sales"].where(FRAME.index < 120))
    steps = run_forecast(tmp_path, with_future, *options).json["forecast"]
    assert [step["value"] for step in steps] == pytest.approx(FRAME["sales"][120:], abs=0.4)
    future = write_csv(tmp_path, FRAME[120:].drop(columns="sales"), "future.csv")
    assert (
        run_forecast(tmp_path, FRAME[:120], *options, "--future", future).json["forecast"] == steps
    )
    future = write_csv(tmp_path, FRAME[120:][["price"]], "future.csv")
    assert (
        run_forecast(tmp_path, FRAME[:120], *options, "--future", future).json["forecast"] == steps
    )


def test_selected_series_matches_separate_table(run, tmp_path):
    stacked = pd.concat([FRAME.assign(shop="b", sales=-PRICE), FRAME.assign(shop="a")]).sort_index()
    options = ("--series", "Shop=A", "--horizon", 3, "--json")
    assert run_forecast(tmp_path, stacked[:240], *options).json["forecast"] == run[1]["forecast"]
    actual = formulant("predict", tmp_path / "run", write_csv(tmp_path, stacked[240:])).frame
    expected = formulant("predict", run[0], write_csv(tmp_path, FRAME[120:])).frame
    is_selected = (stacked["shop"][240:] == "a").to_numpy()
    assert actual["prediction"][is_selected].tolist() == expected["prediction"].tolist()
    assert actual["prediction"][~is_selected].isna().all()


@pytest.mark.parametrize(
    ("every", "rule", "days"), [("week", "W-MON", 200), ("quarter", "QS", 3000)]
)
def test_every_matches_pandas_resample(tmp_path, every, rule, days):
    rng = np.random.default_rng(0)
    dates = pd.Timestamp("1969-09-01") + pd.to_timedelta(rng.integers(0, days, 130), "D")
    uneven = FRAME[["sales"]].assign(date=dates)
    means = uneven.resample(rule, on="date", closed="left", label="left").mean().reset_index()
    actual = run_forecast(tmp_path, uneven, "--every", every, "--json").json["forecast"][0]
    expected = run_forecast(tmp_path, means, "--json").json["forecast"][0]
    assert actual.pop("date") == expected.pop("date")
    assert actual == pytest.approx(expected, rel=1e-4)


def test_off_grid_date_gets_note(tmp_path):
    days = 7 * np.arange(20) + 2 * (np.arange(20) == 19)
    dates = pd.Timestamp("2020-01-01") + pd.to_timedelta(days, "D")
    assert "nearest step: row 20" in run_forecast(tmp_path, FRAME[:20].assign(month=dates)).out


def test_unused_columns_get_no_notes(tmp_path):
    dirty = FRAME[:20].astype(object)
    dirty.loc[5, ["sales", "price"]] = "NS"
    notes = run_forecast(tmp_path, dirty).out
    assert "Column 'sales'" in notes
    assert "price" not in notes


@pytest.mark.parametrize("options", [(), ("--inputs", "price")])
def test_short_series_has_finite_intervals(tmp_path, options):
    frame = FRAME[:34].assign(sales=FRAME["sales"][:14])[: 34 if options else 14]
    outcome = run_forecast(tmp_path, frame, "--horizon", 20, "--test", 0, *options)
    assert outcome.status == 0
    assert "unbounded" not in outcome.out
    assert "test" not in outcome.out


def test_headline_is_the_last_step_and_aoc_is_explained_once(run):
    text = formulant("show", run[0]).out
    headline = re.match(r"3 steps ahead \(2020-03-31\), sales is expected to be ([\d.]+)", text)
    assert float(headline[1]) == pytest.approx(run[1]["forecast"][-1]["value"], abs=0.05)
    assert text.count("AOC") == 1


def test_lead_within_chance_is_a_tie(tmp_path):
    walk = pd.DataFrame({"sales": np.random.default_rng(1).normal(size=150).cumsum()})
    assert "ties with" in run_forecast(tmp_path, walk).out
    frame = FRAME[:61].assign(sales=10 * FRAME["price"][:60])
    assert run_forecast(tmp_path, frame, "--inputs", "price", "--json").json["verdict"] == "win"


@pytest.mark.parametrize("row", [3, 40])
def test_outlier_note_is_stored(tmp_path, row):
    frame = FRAME[:60].assign(sales=FRAME["sales"].where(FRAME.index != row - 1, 1e5))
    step = run_forecast(tmp_path, frame, "--json").json["forecast"][0]
    assert f"not trained on: row {row}." in formulant("show", tmp_path / "run").out
    assert 15 < step["lower"] < step["upper"] < 25


def test_export_writes_the_forecast(run, tmp_path):
    table = formulant("export", run[0], "--to", "csv").frame
    pd.testing.assert_frame_equal(table, pd.DataFrame(run[1]["forecast"]))
    assert "csv or xlsx" in formulant("export", run[0], "--to", "python").err


def test_closed_hours_are_not_steps(tmp_path):
    hours = pd.date_range("2024-02-19", "2024-03-23 23:00", freq="h")
    is_open = (hours.hour >= 9) & (hours.hour < np.where(hours.day_of_week == 5, 12, 17))
    hours = hours[is_open & (hours.day_of_week < 6)]
    frame = pd.DataFrame({"time": hours, "sales": hours.hour + RNG.normal(0, 0.1, len(hours))})
    steps = run_forecast(tmp_path, frame, "--horizon", 9, "--json").json["forecast"]
    expected = [f"2024-03-25T{hour:02}:00" for hour in range(9, 17)] + ["2024-03-26T09:00"]
    assert [step["date"] for step in steps] == expected
    assert [step["value"] for step in steps] == pytest.approx([*range(9, 17), 9], abs=0.5)
    new_rows = pd.DataFrame({"time": ["2024-03-24 10:00", "2024-03-25 09:00"], "sales": 9})
    predicted = formulant("predict", tmp_path / "run", write_csv(tmp_path, new_rows)).frame
    assert "never observed" in predicted["flag"][0]
    assert predicted["prediction"][1] == pytest.approx(steps[0]["value"])


@pytest.mark.parametrize(
    ("frame", "options", "message"),
    [
        (FRAME, ("--inputs", "price"), "--future FILE"),
        (FRAME, ("--inputs", "sales"), "different columns"),
        (FRAME, ("--bounds", "5,1"), "lower bound below the upper"),
        (FRAME, ("--test", 1), "--test must be"),
        (FRAME, ("--level", 90), "--level must be above 0 and below 1"),
        (FRAME, ("--horizon", 10**9), "horizon"),
        (pd.concat([FRAME, FRAME]), (), "--every month"),
        (FRAME.assign(shop=["a", "b"] * 65), ("--series", "shop=c"), "LABEL is 'a' or 'b'"),
        (FRAME[["sales"]], ("--every", "week"), "a column of dates"),
        (
            FRAME.assign(shop=["a", "b"] * 65, sales=FRAME["sales"][:129]),
            ("--inputs", "shop"),
            "a column of 0 and 1",
        ),
    ],
)
def test_invalid_options_exit_with_status_2(tmp_path, frame, options, message):
    outcome = run_forecast(tmp_path, frame, *options)
    assert (outcome.status, message in outcome.err) == (2, True), outcome.err
    assert not (tmp_path / "run").exists()


def test_estimator_matches_command(run):
    forecaster = Forecaster(horizon=3, work=0, test=0.2, column="sales").fit(FRAME[:120])
    expected = [step["value"] for step in run[1]["forecast"]]
    assert forecaster.predict() == pytest.approx(expected, rel=1e-6)


@pytest.mark.parametrize("secret", ["rival", "classified", "diagnosis", "0.0123", "0.00615"])
def test_run_holds_nothing_of_unused_columns_or_series(tmp_path, secret):
    other = FRAME[:30].assign(shop="rival", sales=["classified", *[0.0123] * 29])
    frame = pd.concat([FRAME[:30].assign(shop="a"), other]).assign(diagnosis="classified")
    frame.iloc[5, 1] = "NS"
    outcome = run_forecast(tmp_path, frame, "--series", "shop=a")
    assert "read as missing" in outcome.out
    stored = pd.read_parquet(tmp_path / "run/data.parquet").to_csv()
    stored += "".join(path.read_text() for path in (tmp_path / "run").glob("*.json"))
    assert not re.search(rf"(?<![\w.]){secret}\b", stored)


def test_rec_curve_areas_equal_reported_scores():
    values = np.random.default_rng(1).normal(size=900).cumsum()
    forecaster = Forecaster(1, horizon=24, work=0, test=0.2).fit(values)
    selected = next(model for model in forecaster.models_ if model.name == forecaster.selected_)
    for period, expected in (("validation", selected.validation_aoc), ("test", selected.aoc)):
        legend = forecaster.figures()[period].data[0].name
        assert float(re.search(r"AOC (.*)\)", legend)[1]) == pytest.approx(expected, rel=5e-4)


def test_report_and_score_work_without_data(run, tmp_path):
    forecaster = Forecaster.load(run[0])
    forecaster.save(tmp_path / "shared", data=False)
    assert formulant("show", tmp_path / "shared").out == formulant("show", run[0]).out
    new_rows = write_csv(tmp_path, FRAME[120:])
    scores = [
        formulant("score", path, new_rows, "--json") for path in (tmp_path / "shared", run[0])
    ]
    assert scores[0].json["rmse"] == scores[1].json["rmse"]
    for path, options, has_data in (
        (run[0], (), True),
        (run[0], ("--no-data",), False),
        (tmp_path / "shared", (), False),
    ):
        out = ("--out", tmp_path / "report.html", "--overwrite")
        assert formulant("report", path, *out, *options).status == 0
        page = (tmp_path / "report.html").read_text()
        assert "seasonal naive" in page
        assert ("2019-12-31" in page) == ("null model: the mean" in page) == has_data


@pytest.mark.parametrize("future_columns", [["month", "price"], ["price"]])
def test_resume_needs_no_future_file(tmp_path, monkeypatch, future_columns):
    def interrupt(*_):
        raise KeyboardInterrupt

    future = write_csv(tmp_path, FRAME[40:42][future_columns], "future.csv")
    options = ("--inputs", "price", "--future", future, "--horizon", 2, "--json")
    with monkeypatch.context() as patch:
        patch.setattr(training, "evaluate_selection", interrupt)
        assert run_forecast(tmp_path, FRAME[:40], *options).status != 0
    (tmp_path / "run").rename(tmp_path / "interrupted")
    expected = run_forecast(tmp_path, FRAME[:40], *options).json
    future.unlink()
    resumed = formulant("resume", tmp_path / "interrupted", "--json").json
    assert resumed | {"run": None} == expected | {"run": None}
