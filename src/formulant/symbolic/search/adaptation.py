"""Shift the effort of a search toward the strategies that improve its Pareto front."""

from collections.abc import Collection, Mapping, Sequence

import numpy as np

from formulant.symbolic.search.options.episodes import AdaptationOptions
from formulant.symbolic.search.state import Individual, StrategyRecord

type StrategyRecords = Mapping[str, StrategyRecord]

_ALL_EPISODES = "all"
_NO_RECORD = StrategyRecord(0.0, 0.0)


def update_records(
    records: StrategyRecords,
    strategies: Collection[str],
    work: float,
    is_success: bool,
    options: AdaptationOptions,
) -> dict[str, StrategyRecord]:
    """Count one episode that used `strategies`, and discount the earlier ones."""
    used, updated = {_ALL_EPISODES, *strategies}, {}
    for name in sorted(used.union(records)):
        record = records.get(name, _NO_RECORD)
        updated[name] = StrategyRecord(
            options.discount * record.work + work * (name in used),
            options.discount * record.successes + (name in used and is_success),
        )
    return updated


def compute_odds_factor(records: StrategyRecords, name: str, options: AdaptationOptions) -> float:
    """Return the successes per work of the episodes that used a strategy, over those of the rest.

    Both rates are shrunk toward that of all episodes, so the factor is 1 until there is evidence.
    """
    total, own = records.get(_ALL_EPISODES, _NO_RECORD), records.get(name, _NO_RECORD)
    prior_work = options.prior_successes * (total.work + 1) / (total.successes + 1)
    rate, other_rate = (
        (successes + options.prior_successes) / (work + prior_work)
        for work, successes in (own, (total.work - own.work, total.successes - own.successes))
    )
    return min(max(rate / other_rate, 1 / options.max_odds_factor), options.max_odds_factor)


def is_front_improved(
    hall_of_fame: Sequence[Individual],
    individuals: Sequence[Individual],
    options: AdaptationOptions,
) -> bool:
    """Return whether `individuals` lower the best score, on average over several parsimonies.

    They are high, so that one more correction term does not count as progress.
    """
    entries = np.array([(i.deviance, i.complexity) for i in (*hall_of_fame, *individuals)])
    scores = entries[:, :1] + entries[:, 1:] * options.parsimonies
    gains = scores[: len(hall_of_fame)].min(axis=0) - scores.min(axis=0)
    return bool(gains.mean() > options.min_gain)
