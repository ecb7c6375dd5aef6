import numpy as np
import pytest

from formulant.errors import InputError
from formulant.tables import as_table, splitter_for
from formulant.tables.splits import Splitter


def get_values_by_side(split, values):
    return set(values[split.training].tolist()), set(values[split.held_out].tolist())


@pytest.mark.parametrize("seed", range(20))
def test_folds_hold_out_each_row_once_and_keep_groups_and_duplicates_together(seed):
    rng = np.random.default_rng(seed)
    row_count = int(rng.integers(30, 3000))
    first, second = rng.integers(0, [[3], [row_count]], (2, row_count))
    groups = rng.integers(0, rng.integers(2, 40), row_count) if seed % 2 else None
    splitter = Splitter(row_count, [first, second], rng.integers(0, 3, row_count), groups)
    folds = splitter.make_folds(5, seed)
    assert sorted(np.concatenate([fold.held_out for fold in folds])) == list(range(row_count))
    for split in [*folds, splitter.hold_out(0.25, seed)]:
        for values in [first * row_count + second] + ([] if groups is None else [groups]):
            training, held_out = get_values_by_side(split, values)
            assert training
            assert held_out
            assert not training & held_out


@pytest.mark.parametrize("sizes", [(90, 10), (47, 31, 22), (5000, 300, 10)])
def test_stratified_folds_balance_every_class(sizes):
    classes = np.repeat(np.arange(len(sizes)), sizes)
    for fold in Splitter(len(classes), classes=classes).make_folds(10):
        counts = np.bincount(classes[fold.held_out], minlength=len(sizes))
        assert np.abs(counts - np.array(sizes) / 10).max() < 1


def test_holdout_has_the_requested_fraction_and_depends_on_the_seed():
    first, repeated, other = (Splitter(100).hold_out(0.2, seed) for seed in (1, 1, 2))
    assert (first.name, first.mask.sum()) == ("shuffled", 20)
    assert first.held_out.tolist() == repeated.held_out.tolist() != other.held_out.tolist()


@pytest.fixture
def survey():
    days = np.random.default_rng(0).permutation(np.arange("2010", "2018", 9, dtype="M8[D]"))
    return as_table({"day": days, "x": np.arange(len(days))})


def test_a_table_with_dates_holds_out_whole_later_years(survey):
    years = survey["day"].astype("M8[Y]").astype(int) + 1970
    splitter = splitter_for(survey, ["x"])
    split = splitter.hold_out(0.25)
    assert split.name == "later years, from 2016"
    assert get_values_by_side(split, years) == (set(range(2010, 2016)), {2016, 2017})
    for fold in splitter.make_folds(3):
        training, held_out = get_values_by_side(fold, years)
        assert max(training) < min(held_out)


def test_grouping_by_year_leaves_out_one_year_at_a_time(survey):
    folds = splitter_for(survey, ["x"], group="year(Day)").make_folds(100)
    years = survey["day"].astype("M8[Y]")
    assert [len(get_values_by_side(fold, years)[1]) for fold in folds] == [1] * 8
    assert folds[0].name == "by year(Day)"


def test_fewer_than_two_clusters_raise_input_error():
    for splitter in (Splitter(1), Splitter(4, groups=np.ones(4)), Splitter(4, times=np.ones(4))):
        with pytest.raises(InputError, match="at least 2"):
            splitter.hold_out()


def test_split_by_group_lists_the_duplicates_that_it_removes():
    groups, x = np.repeat(np.arange(4), 10), np.arange(40.0)
    x[::10] = 0
    split = Splitter(40, [x], groups=groups).hold_out(0.25)
    assert split.duplicates.tolist() == sorted({0, 10, 20, 30} - set(split.held_out.tolist()))
    assert (len(split.training), len(split.held_out), len(split.unassigned)) == (27, 10, 0)


def test_split_by_time_lists_the_rows_without_a_date():
    times = np.array([1, 2, np.nan, 3, 4, 5, 6, 7, 8])
    split = Splitter(9, times=times).hold_out(0.25)
    assert (split.unassigned.tolist(), split.held_out.tolist()) == ([2], [7, 8])
