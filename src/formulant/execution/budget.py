"""The time and work limits of a search."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from numbers import Real

from formulant.errors import InputError

DEFAULT_SECONDS = 10.0


@dataclass(frozen=True)
class Budget:
    """Limits on a search, which ends at the first that it reaches. None means no limit.

    A unit of `work` is about a millisecond of one core, and is counted deterministically.
    """

    seconds: float | None = None
    work: int | None = None

    def split(
        self,
        task_count: int = 1,
        *,
        fraction: float = 1.0,
        worker_count: int = 1,
        rounding: Callable[[float], int] = round,
    ) -> Budget:
        """Return the budget of each of `task_count` tasks that share `fraction` of this one.

        Tasks that run concurrently, `worker_count` at a time, spend the same seconds. The work
        does not depend on `worker_count`, and is at least 1 after `rounding`.
        """
        batch_count = math.ceil(task_count / worker_count)
        return Budget(
            self.seconds and self.seconds * fraction / batch_count,
            self.work and max(1, rounding(self.work * fraction / task_count)),
        )


def make_budget(seconds: float | None, work: int | None) -> Budget:
    """Validate the `time` and `work` options. With neither, the budget is `DEFAULT_SECONDS`."""
    for name, value in (("time", seconds), ("work", work)):
        if value is not None and not (isinstance(value, Real) and 0 < value < math.inf):
            raise InputError(f"`{name}` must be a number above 0, got {value!r}.")
    return Budget(DEFAULT_SECONDS if seconds is None and work is None else seconds, work)
