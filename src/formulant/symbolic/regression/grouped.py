"""The global search for any number of groups, with shared parameters and shrinkage."""

from dataclasses import replace

import numpy as np

from formulant.arrays import Booleans, Floats, Integers
from formulant.symbolic.regression.losses import MAD_TO_STANDARD_DEVIATION
from formulant.symbolic.regression.multistart import (
    Effort,
    Multistart,
    SearchControl,
    get_tolerances,
)
from formulant.symbolic.regression.objective import Objective, join_groups, split_groups
from formulant.symbolic.regression.problem import CurveSolution
from formulant.symbolic.regression.refinement import refine_groups
from formulant.symbolic.regression.solver import minimize
from formulant.symbolic.regression.symmetry import Symmetries

# Up to this many groups are each searched until confirmed. More are checked in samples.
_MAX_EXHAUSTIVE_COUNT = 48
_PILOT_COUNT = 4
_CHECK_COUNT = 6  # groups for each of the three criteria of a check
_CHECK_EFFORT = Effort(start_count=3, max_iterations=6)
_PROPAGATION_ITERATION_COUNT = 20  # the final refinement continues the few groups that need more
_MIN_CHECK_GAIN = 1e-3  # a smaller relative gain is slow convergence, not another optimum


class GroupSearch:
    """Finds the optimum of every group, and keeps the evidence for the least certain one."""

    def __init__(self, control: SearchControl, guesses: Floats, is_shared: Booleans) -> None:
        self._control, self._guesses, self.is_shared = control, guesses, is_shared
        self._starts = guesses[0] if len(guesses) else np.full(len(is_shared), np.nan)
        self.losses = np.zeros(0)
        self.is_ambiguous = False
        self.start_count, self.agreeing_count, self.is_confirmed = 0, 0, True

    def run(self, objective: Objective, groups: Integers) -> Floats:
        """Return the values of each group. Every code up to the maximum must have rows."""
        if self.is_shared.any():
            return self._search_shared(objective, groups)
        return self._search_separately(objective, groups)

    def _search_separately(
        self, objective: Objective, groups: Integers, current: Floats | None = None
    ) -> Floats:
        """Search each group, from `current` if given, whose shared parameters are then held."""
        values = np.empty((groups.max() + 1, len(self.is_shared)))
        self.losses, evidence = np.empty(len(values)), []
        for codes, padded in split_groups(objective, groups):
            held = None if current is None else np.where(self.is_shared, current[codes], np.nan)
            search = Multistart(padded, self._control, self._guesses, held)
            members = np.arange(len(codes))
            if current is not None:
                search.optimize(members, current[codes, None])
            if len(codes) <= _MAX_EXHAUSTIVE_COUNT:
                search.run()
                is_confirmed = bool(search.is_confirmed.all())
            else:
                members, is_confirmed = self._search_by_sampling(search)
            weakest = members[search.agreeing_counts[members].argmin()]
            evidence.append(
                (is_confirmed, search.agreeing_counts[weakest], search.start_counts[weakest])
            )
            symmetries = Symmetries(padded, self._starts, search.is_free)
            values[codes] = symmetries.select_preferred(search.values[:, None])[:, 0]
            self.losses[codes] = search.losses
            self.is_ambiguous |= bool(search.is_ambiguous.any())
        self.is_confirmed, self.agreeing_count, self.start_count = min(evidence)
        self.agreeing_count, self.start_count = int(self.agreeing_count), int(self.start_count)
        return values

    def _search_by_sampling(self, search: Multistart) -> tuple[Integers, bool]:
        """Fit many groups from common starts, then search samples until none improves.

        A sample holds the worst fits, in absolute and in relative terms, and random groups.
        Return the last sample, and whether it passed.
        """
        rng, objective = self._control.rng, search.objective
        members = np.arange(len(search.losses))
        if not search.start_counts.any():
            pilot = rng.choice(members, _PILOT_COUNT, replace=False)
            self._propagate(search, members, search.draw_starts(pilot, 1, 4)[:, 0])
        center = objective.target.mean(axis=1, keepdims=True)
        baselines = np.vecdot(objective.loss.compute(objective.target, center), objective.weights)
        count, is_checked = _CHECK_COUNT, np.zeros(len(members), bool)
        while not is_checked.all():
            candidates, previous = members[~is_checked], search.losses.copy()
            criteria = (previous, previous / baselines, rng.random(len(members)))
            worst = [candidates[np.argsort(-key[candidates])[:count]] for key in criteria]
            sample = np.union1d(np.concatenate(worst), np.flatnonzero(np.isinf(previous)))
            search.run(sample, max_rounds=1, effort=_CHECK_EFFORT)
            is_checked[sample] = True
            gains = previous - search.losses - get_tolerances(objective, search.losses)
            if (gains <= _MIN_CHECK_GAIN * search.losses).all():
                return sample, not self._control.is_exhausted
            # Starts matter for this curve: search the sample fully, and enlarge the next one.
            search.run(sample)
            if self._control.is_exhausted:
                return sample, False
            sources = rng.choice(sample, min(len(sample), 32), replace=False)
            self._propagate(search, members, search.values[sources])
            count *= 4
        return sample, bool(search.is_confirmed[sample].all())

    def _propagate(self, search: Multistart, members: Integers, candidates: Floats) -> None:
        """Optimise each of `members` from the one of `candidates` that fits it best."""
        draws = np.broadcast_to(candidates, (len(members), 1, *candidates.shape))
        starts = search.screen(members, draws, search.is_free)
        search.optimize(members, starts, max_iterations=_PROPAGATION_ITERATION_COUNT)

    def _search_shared(self, objective: Objective, groups: Integers) -> Floats:
        """Alternate between a joint local fit and a global search of each group's parameters."""
        shared, evidence = self._find_shared_values(objective, groups)
        _, joint = join_groups(objective, groups, self.is_shared)
        values, loss = np.tile(shared, (1, int(groups.max()) + 1, 1)), np.array([np.inf])
        while True:
            values = self._search_separately(objective, groups, values[0])[None]
            is_improved = self.losses.sum() < loss - get_tolerances(joint, loss)
            values, loss = minimize(joint, values)
            if not is_improved or self._control.is_exhausted:
                break
        self.is_confirmed &= evidence[0] >= 2
        self.agreeing_count, self.start_count = evidence
        is_free = np.ones_like(self.is_shared)
        return np.asarray(Symmetries(joint, self._starts, is_free).select_preferred(values)[0])

    def _find_shared_values(
        self, objective: Objective, groups: Integers
    ) -> tuple[Floats, tuple[int, int]]:
        """Return the best values of a typical group, and the counts of agreeing and of all starts.

        Candidates for the shared values are compared by joint fits on a sample of groups.
        """
        rng = self._control.rng
        chosen = rng.permutation(groups.max() + 1)[:_MAX_EXHAUSTIVE_COUNT]
        rows = np.flatnonzero(np.isin(groups, chosen))
        objective, groups = objective.take(rows), np.unique(groups[rows], return_inverse=True)[1]
        _, joint = join_groups(objective, groups, self.is_shared)
        optima, losses = np.empty((0, len(chosen), len(self.is_shared))), np.empty(0)
        while True:
            candidates = self._propose_shared_values(objective, groups)
            starts = np.empty((len(candidates), *optima.shape[1:]))
            for codes, padded in split_groups(objective, groups):
                owners, members = np.divmod(np.arange(len(candidates) * len(codes)), len(codes))
                held = np.where(self.is_shared, candidates[owners], np.nan)
                search = Multistart(padded.take(members), self._control, self._guesses, held)
                indices = np.arange(len(members))
                draws = [candidates[owners, None], search.draw_starts(indices, 2)]
                search.optimize(indices, np.concatenate(draws, axis=1))
                starts[owners, codes[members]] = search.values
            new_optima, new_losses = minimize(joint, starts)
            optima, losses = np.concatenate([optima, new_optima]), np.append(losses, new_losses)
            best = losses.min(keepdims=True)
            agreeing_count = int((losses <= best + get_tolerances(joint, best)).sum())
            if agreeing_count >= 3 or self._control.is_exhausted:
                return np.median(optima[losses.argmin()], axis=0), (agreeing_count, len(losses))

    def _propose_shared_values(self, objective: Objective, groups: Integers) -> Floats:
        """Return the optima of one curve through all rows, and of a few single groups."""
        rng = self._control.rng
        pooled = objective.take(rng.permutation(len(groups))[None, :1000])
        rows = np.flatnonzero(np.isin(groups, rng.permutation(groups.max() + 1)[:_PILOT_COUNT]))
        parts = [pooled, *(part for _, part in split_groups(objective.take(rows), groups[rows]))]
        searches = [Multistart(part, self._control, self._guesses) for part in parts]
        for search in searches:
            search.run(max_rounds=2)
        guesses = np.where(np.isnan(self._guesses), searches[0].values, self._guesses)
        return np.concatenate([guesses, *(search.values for search in searches)])


def shrink_groups(
    objective: Objective,
    groups: Integers,
    solution: CurveSolution,
    is_small: Booleans,
    is_shared: Booleans,
) -> CurveSolution:
    """Extend `solution` to the small groups, with an empirical Bayes prior from the others."""
    fitted, population = solution.values, solution.population
    values = np.tile(population, (len(is_small), 1))
    if is_shared.all():
        return replace(solution, values=values)
    is_pooled = is_small.all()
    values[~is_small] = fitted
    row_count = ((objective.weights > 0) & (is_pooled | ~is_small[groups])).sum()
    variance = solution.loss / max(1, int(row_count - len(fitted) * (~is_shared).sum()))
    spread = MAD_TO_STANDARD_DEVIATION * np.median(np.abs(fitted - population), axis=0)
    spread = np.where((spread > 0) & (len(fitted) >= 3), spread, np.abs(population))
    # The floor keeps the prior as a tie-breaker if the other groups are fitted exactly.
    floor = 1e-12 * np.average(np.square(objective.target), weights=objective.weights)
    penalty = np.where(is_shared, 0, max(variance, floor) / np.where(spread > 0, spread, 1) ** 2)
    rows = np.flatnonzero(is_small[groups])
    small = replace(objective.take(rows), prior=(population, penalty))
    optima, losses = refine_groups(small, groups[rows], is_shared, values[None], ~is_shared)
    shrinkage = np.where(is_small[:, None], penalty, 0.0)
    loss = losses.sum() - (shrinkage * np.square(optima[0] - population)).sum()
    loss += 0 if is_pooled else solution.loss
    return replace(solution, values=optima[0], loss=float(loss), shrinkage=shrinkage)
