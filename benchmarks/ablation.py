"""How much more work a noise-free law takes to be fitted exactly if a strategy is disabled:

    python benchmarks/ablation.py benchmarks/laws/engineering_a.csv --seeds 20 --work 300

Each run disables a random subset of the strategies, and a regression of the logarithm of the work
gives the effect of each. For the same precision, this takes far fewer runs than disabling one
at a time. A miss counts as twice the budget. Budgets are in units of work, so the figures do
not depend on the load of the machine. The table is printed again after every seed.
"""

import argparse
import json
from pathlib import Path

import numpy as np
from known_laws import read_laws

from formulant.formula.expression import Column
from formulant.symbolic.search import Budget, Problem, SearchOptions, SearchState, advance_search

# The other strategies need noise, a template, units, guesses or many columns.
STRATEGIES = (
    *("periodogram", "remainder", "small_sample", "subexpressions", "subtree_restart"),
    *("target_transform", "power_laws", "sparse_regression", "refinement", "relative_error"),
    *("derived_features", "linear_seeds", "restart", "free_exponents", "symmetry"),
)
VARIANTS = [
    "adaptation.max_odds_factor=1",
    "plan.min_stall=1e9",
    *(f"strategies.{name}=0" for name in STRATEGIES),
]
VARIANT_PROBABILITY = 0.2


class ExactFitFound(Exception):
    pass


def measure_work(law, variants, seed, max_work):
    """Return the work until the first exact formula, or None."""
    pairs = (variant.split("=") for variant in variants)
    # One episode after another, as on one thread under a time budget.
    overrides = {"schedule.round_size": 1} | {name: json.loads(text) for name, text in pairs}
    X, y = law.sample_rows(400, seed)
    inputs = dict(zip(map(Column, law.inputs), X.T, strict=True))
    problem = Problem(inputs, y, options=SearchOptions().apply_overrides(overrides))

    def stop_if_exact(state):
        if state.is_exact:
            raise ExactFitFound(state.work)

    try:
        advance_search(problem, SearchState(seed), Budget(work=max_work), observe=stop_if_exact)
    except ExactFitFound as found:
        return found.args[0]
    return None


def print_effects(variants, design, works, max_work):
    """`design` has one column for each variant, and then one for each law."""
    design, logs = np.array(design, float), np.log([work or 2 * max_work for work in works])
    inverse = np.linalg.pinv(design)
    effects = inverse @ logs
    variance = np.square(logs - design @ effects).sum() / max(len(logs) - design.shape[1], 1)
    errors = np.sqrt(variance * np.square(inverse).sum(axis=1))
    print(f"{sum(map(bool, works))} of {len(works)} runs are exact")
    for variant, effect, error in zip(variants, effects, errors, strict=False):
        low, factor, high = np.exp(effect + error * np.array([-1.96, 0, 1.96]))
        print(f"{variant:34} work times {factor:.2f} ({low:.2f} to {high:.2f})", flush=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("files", nargs="+", type=Path)
    parser.add_argument("--names", metavar="LAW,LAW")
    parser.add_argument("--seeds", type=int, default=20, metavar="COUNT")
    parser.add_argument("--work", type=int, default=300)
    parser.add_argument("--variants", nargs="+", default=VARIANTS, metavar="NAME=VALUE")
    options = parser.parse_args()
    names = options.names and options.names.split(",")
    laws = [law for path in options.files for law in read_laws(path, names)]
    rng, variants, design, works = np.random.default_rng(0), np.array(options.variants), [], []
    for _ in range(options.seeds):
        for law in laws:
            is_applied = rng.random(len(variants)) < VARIANT_PROBABILITY
            design.append([*is_applied, *(other is law for other in laws)])
            works.append(measure_work(law, variants[is_applied], len(works), options.work))
        print_effects(variants, design, works, options.work)


if __name__ == "__main__":
    main()
