"""The `exclude_rows` option: row numbers and ranges of them, such as `4` and `20-25`."""

from collections.abc import Sequence

import numpy as np

from formulant.arrays import Booleans, Integers
from formulant.config import OptionError
from formulant.config.parsers import parse_row_range


def match_row_ranges(ranges: Sequence[str], row_numbers: Integers) -> Booleans:
    """Return the mask of the `row_numbers` that lie in any of the `ranges`."""
    bounds = np.array([*map(parse_row_range, ranges)], dtype=np.int64).reshape(-1, 2)
    firsts, lasts = np.sort(bounds, axis=0).T
    # A number is in a range if more ranges have begun at it than have ended before it.
    return np.searchsorted(firsts, row_numbers, "right") > np.searchsorted(lasts, row_numbers)


def validate_exclusions(
    ranges: Sequence[str], row_numbers: Integers, is_excluded: Booleans
) -> None:
    """Reject a row that the table lacks, which suggests another table, and an empty remainder."""
    last = max((parse_row_range(text)[1] for text in ranges), default=0)
    if last > (row_count := row_numbers.max(initial=0)):
        message = f"`exclude_rows` lists row {last:,}, but the last row is {row_count:,}."
        raise OptionError(message, "exclude_rows")
    if is_excluded.all():
        raise OptionError("`exclude_rows` leaves no row.", "exclude_rows")


def format_row_ranges(row_numbers: Integers) -> tuple[str, ...]:
    """Write ascending row numbers as the fewest ranges."""
    runs = np.split(row_numbers, np.flatnonzero(np.diff(row_numbers) > 1) + 1)
    return tuple(f"{run[0]}-{run[-1]}" if len(run) > 1 else str(run[0]) for run in runs if len(run))
