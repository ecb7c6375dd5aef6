"""A driving input as a function of time."""

from typing import Self

import msgspec
import numpy as np

from formulant.arrays import Floats


class Signal(msgspec.Struct, frozen=True):
    """Samples of an input. Before the first and after the last, the input is constant."""

    times: tuple[float, ...]
    values: tuple[float, ...]
    is_stepwise: bool
    """Whether each value holds until the next. Otherwise they are joined by an Akima spline."""

    @classmethod
    def from_samples(cls, times: Floats, values: Floats, is_stepwise: bool | None = None) -> Self:
        """Skip missing values, and keep the last of each time. `times` is ascending.

        By default an input is stepwise if most samples repeat the one before, as a setting does.
        """
        times, values = times[~np.isnan(values)], values[~np.isnan(values)]
        is_kept = np.append(np.diff(times) > 0, True)
        times, values = times[is_kept], values[is_kept]
        is_change = np.diff(values, prepend=np.nan) != 0
        if is_stepwise is None:
            is_stepwise = 2 * int(is_change[1:].sum()) <= len(values) - 1
        if is_stepwise:
            is_change[-1] = True
            times, values = times[is_change], values[is_change]
        return cls(tuple(times.tolist()), tuple(values.tolist()), is_stepwise)
