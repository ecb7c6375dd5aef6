import math
import subprocess
import sys

import pytest

from formulant.errors import InputError
from formulant.execution.budget import Budget, make_budget


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ({"fraction": 0.25}, Budget(3.0, 25)),
        ({"task_count": 6}, Budget(2.0, 17)),
        ({"task_count": 6, "rounding": math.floor}, Budget(2.0, 16)),
        ({"task_count": 6, "worker_count": 4}, Budget(6.0, 17)),
        ({"task_count": 1000, "worker_count": 1000}, Budget(12.0, 1)),
    ],
)
def test_split_divides_seconds_by_batches_and_work_by_tasks(options, expected):
    assert Budget(12.0, 100).split(**options) == expected


def test_split_keeps_absent_limits():
    assert Budget(work=8).split(2) == Budget(None, 4)
    assert Budget(seconds=8).split(2) == Budget(4, None)


def test_default_seconds_apply_only_without_limits():
    assert make_budget(None, None) == Budget(10.0, None)
    assert make_budget(None, 5) == Budget(None, 5)


@pytest.mark.parametrize("seconds", [0, -1, math.inf, math.nan, "3"])
def test_invalid_time_is_rejected(seconds):
    with pytest.raises(InputError, match=f"`time` must be a number above 0, got {seconds!r}"):
        make_budget(seconds, None)


def test_import_does_not_load_numpy():
    script = "import sys, formulant.execution.budget; assert 'numpy' not in sys.modules"
    subprocess.run([sys.executable, "-c", script], check=True)
