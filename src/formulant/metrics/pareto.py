"""The Pareto front of size against error."""

import math
from collections.abc import Callable, Iterable


def find_pareto_front[Item](
    items: Iterable[Item],
    *,
    size: Callable[[Item], float],
    error: Callable[[Item], float],
    relative_tolerance: float | Callable[[float], float] = 0.0,
    absolute_tolerance: float = 0.0,
    keep: Callable[[Item], bool] = lambda _: False,
) -> list[Item]:
    """Return the items whose error is lower than that of every smaller item on the front.

    Parameters
    ----------
    items : iterable
        The candidates. Of those with equal size and error, the first is preferred.
    size, error : callable
        The two objectives to minimize. An infinite or NaN error excludes an item.
    relative_tolerance : float or callable, default 0
        The fraction by which an item must reduce the lowest error so far, or a function that
        returns this fraction for the item's size.
    absolute_tolerance : float, default 0
        The amount by which an item must reduce that error in addition.
    keep : callable, optional
        Selects items that represent their size on the front even if they are dominated.

    Returns
    -------
    list
        At most one item per size, in ascending order of size.
    """
    entries = [(size(item), not keep(item), error(item), item) for item in items]
    # NaN has no sort order.
    entries.sort(key=lambda entry: (*entry[:2], math.inf if math.isnan(entry[2]) else entry[2]))
    front: dict[float, Item] = {}
    min_error = math.inf
    for item_size, is_optional, item_error, item in entries:
        fraction = (
            relative_tolerance(item_size) if callable(relative_tolerance) else relative_tolerance
        )
        is_improvement = item_error < min_error * (1 - fraction) - absolute_tolerance
        if item_size not in front and (is_improvement or not is_optional):
            front[item_size] = item
            min_error = min(min_error, item_error)
    return list(front.values())
