import pickle
import re

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from formulant.config.common import LagConfig, RoleConfig
from formulant.errors import InputError
from formulant.formula.expression import Column
from formulant.formula.parsing import parse_expression
from formulant.tables import as_table
from formulant.tables.dataset import prepare_dataset
from formulant.tables.targets import infer_task_type

ROW_COUNT = 60


@pytest.fixture
def survey():
    rng = np.random.default_rng(0)
    frame = pd.DataFrame(
        {
            "born": np.datetime64("1970-01-01") + rng.integers(0, 9000, ROW_COUNT),
            "day": np.datetime64("2021-01-04") + 7 * (np.arange(ROW_COUNT) // 2),
            "site": ["north", "south"] * (ROW_COUNT // 2),
            "id": np.arange(ROW_COUNT),
            "surname": ["Secret", "SECRET", "Private", "Secret"] * (ROW_COUNT // 4),
            "flat": 1.0,
            "x": rng.normal(size=ROW_COUNT),
            "w": rng.integers(0, 5, ROW_COUNT),
            "y": rng.normal(size=ROW_COUNT),
        }
    )
    frame.loc[[0, 7, 8, 30, 31], "y"] = np.nan
    return frame


ROLES = RoleConfig(ignore=("Surname", "born"), series=("SITE",))
CASES = [
    ("y", {}),
    ("log(y)", {"weights": "w"}),
    ("y > 0", {"lag_options": LagConfig(ahead="7d", lags=("y", "flat", "x:2"), season=True)}),
    ("y = f(x, delay(y, 1))", {"weights": "w"}),
    ("D(y, day)", {}),
    ("y", {"inputs": ["X"]}),
]


@pytest.mark.parametrize(("target", "options"), CASES)
def test_source_with_resolved_roles_gives_the_same_dataset(survey, target, options):
    first = prepare_dataset(as_table(survey), target, ROLES, **options)
    second = prepare_dataset(first.source, target, first.roles, **options)
    for field in ("roles", "time_spec", "inputs", "labels", "notes"):
        assert getattr(first, field) == getattr(second, field)
    assert first.source.names == second.source.names
    assert first.table.names == second.table.names
    assert_array_equal(first.target, second.target)
    assert_array_equal(first.weights, second.weights)
    assert_array_equal(first.splitter.hold_out().mask, second.splitter.hold_out().mask)
    assert_array_equal(first.source["y"][first.source_rows], first.table["y"])


@pytest.mark.parametrize(("target", "options"), CASES)
def test_dataset_holds_nothing_of_an_ignored_column(survey, target, options):
    dataset = prepare_dataset(as_table(survey), target, ROLES, **options)
    assert dataset.roles == RoleConfig(date="day", series=("site",))
    assert not re.search(rb"(?i)surname|secret|born", pickle.dumps(dataset))


@pytest.mark.parametrize(("target", "options"), CASES)
def test_row_counts_in_notes_add_up(survey, target, options):
    dataset = prepare_dataset(as_table(survey), target, ROLES, **options)
    dataset = dataset.filter_rows(dataset.table["x"] < 1, "x is large")
    dropped_count = 0
    for note in dataset.notes:
        if note.startswith("Left out"):
            numbers = re.findall(r"\d+", note.rpartition(": ")[2])
            dropped_count += int(numbers[0]) if "the first is" in note else len(numbers)
    assert len(dataset) + dropped_count == ROW_COUNT
    assert len(dataset.target) == dataset.splitter.row_count == len(dataset)


def test_default_inputs_exclude_roles_and_unusable_columns(survey):
    dataset = prepare_dataset(as_table(survey), "y", ROLES, weights="w")
    assert dataset.inputs == ("x",)
    assert dataset.source.names == ("day", "site", "x", "w", "y")
    assert "Set aside 'id': an identifier." in dataset.notes
    expected = survey[survey.y.notna() & (survey.w > 0)]
    assert_allclose(dataset.target, expected.y)
    assert_allclose(dataset.weights, expected.w)


def test_lags_and_target_ahead_agree_with_pandas(survey):
    options = LagConfig(ahead="7d", lags=("y", "x:14d"))
    shuffled = survey.sample(frac=1, random_state=0)
    dataset = prepare_dataset(as_table(shuffled), "y", ROLES, lag_options=options)
    expected = shuffled.assign(
        ahead=survey.groupby("site").y.shift(-1), lag=survey.groupby("site").x.shift(2)
    ).dropna(subset="ahead")
    assert dataset.inputs == ("x", "w", "y", "lag(x, 14d)")
    assert_allclose(dataset.target, expected.ahead)
    assert_allclose(dataset.table["lag(x, 14d)"], expected.lag)
    assert_array_equal(dataset.splitter.times, expected.day + np.timedelta64(7, "D"))


def test_rows_with_time_terms_and_no_date_are_split_in_order(survey):
    dataset = prepare_dataset(as_table(survey[["x", "y"]]), "y = f(delay(x, 1))")
    split = dataset.splitter.hold_out()
    assert split.training.max() < split.held_out.min()


@pytest.mark.parametrize(
    ("name", "values", "expected"),
    [
        ("y", np.array(["a", "b", "c"] * 4, dtype=object), "ccc"),
        ("y", np.array([0.0, 1.0, np.nan] * 4), "rcc"),
        ("y", np.array([1.0, 2.0, 3.0] * 4), "rrc"),
        ("soil type", np.array([1.0, 2.0, 3.0] * 4), "rcc"),
        ("class", np.linspace(0, 1, 12), "rrr"),
    ],
)
def test_task_type_for_each_preference(name, values, expected):
    preferences = ("regression", None, "classification")
    tasks = [infer_task_type(Column(name), values, prefer) for prefer in preferences]
    assert "".join(task[0] for task in tasks) == expected


def test_condition_is_always_a_classification():
    condition = parse_expression("y > 2")
    assert infer_task_type(condition, np.array([0.0, 1.0]), "regression") == "classification"


def test_classes_are_indices_with_the_positive_label_second():
    table = as_table({"x": [1, 2, 3, 4], "sick": ["yes", "no", None, "yes"]})
    dataset = prepare_dataset(table, "sick")
    assert (dataset.labels, dataset.classes.tolist()) == (("no", "yes"), [1, 0, 1])
    assert prepare_dataset(table, "sick", positive="NO").labels == ("yes", "no")


@pytest.mark.parametrize(
    ("target", "roles", "options", "message"),
    [
        ("site", RoleConfig(), {"task": "regression"}, "must hold numbers"),
        ("day", RoleConfig(), {}, "must hold numbers"),
        ("x", RoleConfig(), {"task": "classification"}, "too many to be classes"),
        ("x > 99", RoleConfig(), {}, "false in every row"),
        ("y = f(x)", RoleConfig(ignore=("x",)), {}, "is ignored"),
        ("y = f(w)", RoleConfig(group="w"), {}, "gives the groups"),
        ("y", RoleConfig(date="y"), {}, "cannot order the rows"),
        ("y", RoleConfig(), {"weights": "x"}, "cannot be negative"),
        ("y", ROLES, {"lag_options": LagConfig(lags=("y:0",))}, "the target itself"),
        ("y", ROLES, {"lag_options": LagConfig(ahead="1d")}, "usually 7d apart"),
    ],
)
def test_invalid_arguments_raise_input_error(survey, target, roles, options, message):
    with pytest.raises(InputError, match=message):
        prepare_dataset(as_table(survey), target, roles, **options)


AMBIGUOUS_DATES = {
    "day": [f"0{day}/0{month}/2024" for month in (3, 1, 2) for day in (5, 2, 7)],
    "x": np.arange(9.0) ** 2,
    "y": np.arange(9.0),
}


@pytest.mark.parametrize("target", ["y", "y = f(x)"])
def test_ambiguous_dates_are_skipped_with_a_note_if_not_needed(target):
    dataset = prepare_dataset(as_table(AMBIGUOUS_DATES), target)
    assert (dataset.source.names, dataset.roles.date) == (("x", "y"), None)
    assert any("not split by date" in note for note in dataset.notes)


@pytest.mark.parametrize(
    ("target", "date"), [("y", "day"), ("y = f(delay(x, 1))", None), ("y = f(elapsed(day))", None)]
)
def test_ambiguous_dates_raise_if_needed(target, date):
    with pytest.raises(InputError, match="date_order"):
        prepare_dataset(as_table(AMBIGUOUS_DATES), target, RoleConfig(date=date))


def test_order_and_elapsed_time_use_instants_across_a_clock_change():
    times = pd.date_range("2023-10-29 01:00", periods=8, freq="30min", tz="Europe/Berlin")
    table = as_table(pd.DataFrame({"t": times, "x": np.arange(8.0), "y": np.arange(8.0) ** 2}))
    dataset = prepare_dataset(table, "y = f(elapsed(t), delay(x, 1))")
    assert_allclose(dataset.table["elapsed(t)"], np.arange(1, 8) / 48)
    assert_allclose(dataset.table["delay(x, 1)"], np.arange(7))
    assert dataset.splitter.hold_out(4 / 7).held_out.tolist() == [3, 4, 5, 6]
    lagged = prepare_dataset(table, "y", lag_options=LagConfig(lags=("x:1h",)))
    assert_allclose(lagged.table["lag(x, 1h)"][2:], np.arange(6))
