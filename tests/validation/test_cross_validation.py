import numpy as np
import pytest

from formulant.errors import InputError
from formulant.execution.pool import Journal, JournaledJobs, TaskPool
from formulant.tables.splits import Splitter
from formulant.validation.cross_validation import cross_validate
from formulant.validation.trials import run_trials

VALUES = np.arange(12.0)
SPLITTER = Splitter(len(VALUES))


class MemoryJournal(Journal):
    def __init__(self):
        self.entries = {}

    def put(self, name, value):
        self.entries[name] = value

    def get(self, name, result_type):
        return self.entries.get(name)


def sum_training_powers(values, fold) -> float:
    return float(np.sum(values[fold.split.training] ** (fold.variant or 1)))


@pytest.mark.parametrize("jobs", [1, 3])
def test_results_are_ordered_by_split_and_variant(jobs):
    splits = SPLITTER.make_folds(3)
    with TaskPool(VALUES, jobs=jobs) as pool:
        results = list(cross_validate(pool, sum_training_powers, splits, [1, 2], seeds=[7, 8, 9]))
    assert [(fold.index, fold.seed, fold.variant, result) for fold, result in results] == [
        (index, 7 + index, power, np.sum(np.delete(VALUES, split.held_out) ** power))
        for index, split in enumerate(splits)
        for power in (1, 2)
    ]


def test_journaled_folds_are_restored_only_under_the_same_name():
    jobs, splits = JournaledJobs(1, MemoryJournal()), SPLITTER.make_folds(3)
    restored_counts = []
    for name in ("first", "second", "first"):
        with TaskPool(VALUES, jobs=jobs) as pool:
            list(cross_validate(pool, sum_training_powers, splits, [1, 2], seeds=0, name=name))
        restored_counts.append(pool.restored_count)
    assert restored_counts == [0, 0, 6]


def test_more_trials_leave_the_first_ones_unchanged():
    with TaskPool(VALUES) as pool:
        few, many = (list(run_trials(pool, sum_training_powers, SPLITTER, n)) for n in (3, 6))
        assert few == many[:3]
        assert len(set(many)) > 1
        with pytest.raises(InputError, match="`trials` must be at least 1, got 0"):
            run_trials(pool, sum_training_powers, SPLITTER, 0)
