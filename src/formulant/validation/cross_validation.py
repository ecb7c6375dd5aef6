"""The cross-validation loop: one task for each split and each variant of a learner."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from itertools import product

from formulant.execution.pool import TaskPool
from formulant.tables.splits import Split


@dataclass(frozen=True)
class Fold[Variant]:
    """One fit: train `variant` on `split.training`, with `seed`."""

    index: int
    split: Split
    seed: int
    variant: Variant


def cross_validate[Shared, Variant, Result](
    pool: TaskPool[Shared],
    fit: Callable[[Shared, Fold[Variant]], Result],
    splits: Sequence[Split],
    variants: Sequence[Variant],
    *,
    seeds: int | Sequence[int],
    name: str = "fold",
) -> Iterator[tuple[Fold[Variant], Result]]:
    """Run `fit(shared, fold)` on the pool, and yield each fold with its result.

    The order is by split and then by variant, for any number of workers. `variants` are what is
    compared, such as learners or values of a parameter; `[None]` is a single learner. `seeds` is
    one seed for all splits, or one for each.

    Results go through the pool's journal, so `fit` must be a module-level function with a
    serializable return type, and two calls with the same `fit` in one run need different `name`s.
    """
    split_seeds = seeds if isinstance(seeds, Sequence) else [seeds] * len(splits)
    pairs = list(product(range(len(splits)), range(len(variants))))
    folds = [Fold(i, splits[i], split_seeds[i], variants[j]) for i, j in pairs]
    results = pool.map(fit, folds, names=[f"{name} {i} {j}" for i, j in pairs])
    # `results` comes first, so that it is exhausted and releases its futures.
    for result, fold in zip(results, folds, strict=True):
        yield fold, result
