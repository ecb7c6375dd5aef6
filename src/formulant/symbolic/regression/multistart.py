"""The global search: screen random draws, optimise the best, and repeat until starts agree."""

import math
import time
from dataclasses import dataclass, field, replace

import numpy as np

from formulant.arrays import Booleans, Floats, Integers
from formulant.execution.budget import Budget
from formulant.symbolic.regression.objective import Objective, WorkCounter, split_batch
from formulant.symbolic.regression.scales import Sampler
from formulant.symbolic.regression.solver import get_pseudocount, minimize

MIN_AGREEING_COUNT = 4
# An optimum that mainly reseeded starts reach must survive this many rounds.
_STALE_ROUND_LIMIT = 8
_DECISIVE_CHI_SQUARE = 15
_SCREENING_BATCH_SIZE = 2**15  # (draw, row) elements; fits in the CPU cache


@dataclass(frozen=True)
class Effort:
    """The size of a round of the search."""

    start_count: int = 12  # independent starts, and as many that reseed the best optimum
    max_iterations: int = 40


@dataclass
class SearchControl:
    """The random generator and the remaining budget of one fit."""

    rng: np.random.Generator
    work: WorkCounter
    budget: Budget
    start_time: float = field(default_factory=time.monotonic)
    is_interrupted: bool = False

    @property
    def spent_fraction(self) -> float:
        seconds = (time.monotonic() - self.start_time) / (self.budget.seconds or math.inf)
        return max(seconds, self.work.total / (self.budget.work or math.inf))

    @property
    def is_exhausted(self) -> bool:
        return self.is_interrupted or self.spent_fraction >= 1


def get_tolerances(objective: Objective, losses: Floats) -> Floats:
    """Return the differences from `losses` within which two optima count as the same."""
    loss, target = objective.loss, objective.target
    perturbation = loss.compute(target, target * (1 + 1e-9)) - loss.compute(target, target)
    rounding = np.abs(np.vecdot(perturbation, objective.weights))
    # Reweighted least squares converges slowly on the quantile loss.
    relative = 1e-3 if loss.kind == "quantile" else 1e-6
    return np.where(np.isfinite(losses), relative * np.abs(losses) + rounding, 0.0)


def solve_linear(objective: Objective, values: Floats, is_free: Booleans) -> tuple[Floats, Floats]:
    """Return `values` with estimates of the free linear parameters, and the losses."""
    is_free = np.broadcast_to(is_free, values.shape)
    loss, root = objective.loss, objective.program.root
    target, weight = loss.approximate_at_target(objective.target)
    values, results = objective.project(values, is_free, target, weight)
    if loss.kind in ("quantile", "robust"):
        for _ in range(2):
            residual, weight = loss.approximate(objective.target, results[root])
            values, results = objective.project(values, is_free, results[root] + residual, weight)
    elif loss.kind in ("log", "poisson"):
        # These need positive predictions, which more weight on the offending rows restores.
        for _ in range(4):
            if not (is_negative := results[root] <= 0).any():
                break
            weight = weight * np.where(is_negative, 100, 1)
            values, results = objective.project(values, is_free, target, weight)
    return values, objective.compute_losses(values, results)


class Multistart:
    """The best optimum so far of each member of an objective whose data has a member axis."""

    def __init__(
        self,
        objective: Objective,
        control: SearchControl,
        guesses: Floats,
        held: Floats | None = None,
    ) -> None:
        """`guesses` (guess, parameter) and `held` (member, parameter) are NaN where not given."""
        self.objective, self._control, self._guesses = objective, control, guesses
        program, member_count = objective.program, len(objective.target)
        shape = (member_count, program.parameter_count)
        self._held = np.full(shape, np.nan) if held is None else np.broadcast_to(held, shape)
        self.is_free = np.isnan(self._held[0])
        self.values = np.where(self.is_free, 1.0, self._held)
        self.losses = np.full(member_count, np.inf)
        # The best losses of other optima. One alone may be a start that has not converged.
        self._other_losses = np.full((member_count, 3), np.inf)
        self.start_counts = np.zeros(member_count, int)
        self.agreeing_counts = np.zeros(member_count, int)
        self._independent_counts = np.zeros(member_count, int)  # of the agreeing starts
        self._stale_rounds = np.zeros(member_count, int)
        nonlinear = frozenset(np.flatnonzero(self.is_free).tolist()) - set(program.linear)
        self._nonlinear = sorted(nonlinear)
        # The sets of parameters to draw again: those of each subexpression.
        subsets = {tuple(sorted(node.parameters & nonlinear)) for node in program.nodes}
        subsets = {part for part in subsets if 0 < len(part) < len(nonlinear)}
        self._components = np.array(
            [np.isin(np.arange(shape[1]), part) for part in sorted(subsets) or [tuple(nonlinear)]]
        )

    @property
    def is_confirmed(self) -> Booleans:
        # Every further nonlinear parameter multiplies the number of local optima.
        is_repeated = (self._independent_counts >= MIN_AGREEING_COUNT) & (
            self._stale_rounds >= (len(self._nonlinear) + 1) // 2
        )
        is_stable = (self.agreeing_counts >= MIN_AGREEING_COUNT) & (
            self._stale_rounds >= _STALE_ROUND_LIMIT
        )
        return is_repeated | is_stable

    @property
    def is_ambiguous(self) -> Booleans:
        """Whether other optima fit about as well, given the noise."""
        noise = self.losses / self.objective.target.shape[1]
        return np.asarray(self._other_losses[:, -1] < self.losses + _DECISIVE_CHI_SQUARE * noise)

    def run(
        self,
        members: Integers | None = None,
        max_rounds: float = math.inf,
        effort: Effort = Effort(),
    ) -> None:
        """Run rounds until `members` are confirmed or the budget ends; at least one round."""
        members = np.arange(len(self.losses)) if members is None else members
        round_count = 0
        while len(members := members[~self.is_confirmed[members]]) and round_count < max_rounds:
            size = self.objective.target.shape[1] * 2 * effort.start_count
            for batch in split_batch(len(members), size):
                is_solved = np.isfinite(self.losses[members[batch]]).all()
                if self._control.is_exhausted and (is_solved or round_count):
                    return
                try:
                    self._run_round(members[batch], effort)
                except KeyboardInterrupt:
                    if not np.isfinite(self.losses).all():
                        raise
                    self._control.is_interrupted = True
            round_count += 1
            if round_count >= _STALE_ROUND_LIMIT:  # the formula is undefined for all draws
                members = members[np.isfinite(self.losses[members])]

    def _run_round(self, members: Integers, effort: Effort) -> None:
        """Optimise new independent starts and, if there is an optimum, starts that reseed it."""
        starts = [self.draw_starts(members, effort.start_count)]
        is_first = not self.start_counts[members].any()
        if is_first and len(self._guesses):
            guesses = np.where(self.is_free, self._guesses, self._held[members, None])
            starts.insert(0, self._complete(members, guesses, self._center_target(members)))
        independent_count = sum(part.shape[1] for part in starts)
        if not is_first and len(self._nonlinear) > 1:
            starts.append(self._reseed(members, effort.start_count))
            starts.append(self._reflect(members, -(-effort.start_count // 3)))
        self.optimize(
            members, np.concatenate(starts, axis=1), independent_count, effort.max_iterations
        )

    def draw_starts(self, members: Integers, count: int, draw_factor: int = 1) -> Floats:
        """Return `count` independent starts for each member, from `draw_factor` times the draws."""
        held = np.repeat(self._held[members, None], count, axis=1)
        return self._complete(members, held, self._center_target(members), draw_factor)

    def optimize(
        self,
        members: Integers,
        starts: Floats,
        independent_count: int = 0,
        max_iterations: int = Effort.max_iterations,
    ) -> None:
        """Optimise `starts` (member, start, parameter), and record the best and its agreement."""
        incumbent_count = int(np.isfinite(self.losses[members]).any())
        if incumbent_count:  # it may have ended at the iteration limit
            starts = np.concatenate([self.values[members, None], starts], axis=1)
        objective = self._select(np.repeat(members, starts.shape[1]))
        flat = starts.reshape(-1, 1, starts.shape[-1])
        optima, losses = minimize(objective, flat, self.is_free, max_iterations=max_iterations)
        optima, losses = optima.reshape(starts.shape), losses.reshape(starts.shape[:2])
        best = losses.min(axis=1)
        tolerances = get_tolerances(self.objective.take(members), best)
        agrees = (losses <= (best + tolerances)[:, None]) & np.isfinite(losses)
        # Of equivalent optima, the nearest to its start is least likely to be an alias.
        distances = np.nansum(np.abs(optima - starts) / (np.abs(optima) + np.abs(starts)), axis=2)
        chosen = np.arange(len(members)), np.where(agrees, distances, np.inf).argmin(axis=1)
        is_stale = self.losses[members] <= best + tolerances
        all_losses = np.column_stack([losses, self._other_losses[members]])
        noise = best / self.objective.target.shape[1]
        is_distinct = all_losses > (best + tolerances + noise)[:, None]
        self._other_losses[members] = np.sort(np.where(is_distinct, all_losses, np.inf))[:, :3]
        new_agrees = agrees[:, incumbent_count:]
        for counts, added in (
            (self.agreeing_counts, new_agrees.sum(axis=1)),
            (self._independent_counts, new_agrees[:, :independent_count].sum(axis=1)),
            (self._stale_rounds, is_stale),
        ):
            counts[members] = counts[members] * is_stale + added
        self.start_counts[members] += new_agrees.shape[1]
        self.values[members], self.losses[members] = optima[chosen], losses[chosen]

    def screen(self, members: Integers, draws: Floats, is_free: Booleans) -> Floats:
        """Return the best of `draws` (member, start, draw, parameter), with its linear part."""
        flat = draws.reshape(-1, 1, draws.shape[-1]).copy()
        is_free = np.broadcast_to(is_free, draws.shape).reshape(flat.shape)
        owners, losses = np.repeat(members, len(flat) // len(members)), np.empty(len(flat))
        for batch in split_batch(len(flat), self.objective.target.shape[1], _SCREENING_BATCH_SIZE):
            objective = self._select(owners[batch])
            flat[batch], losses[batch] = solve_linear(objective, flat[batch], is_free[batch])
        best = losses.reshape(draws.shape[:3]).argmin(axis=2)[..., None, None]
        return np.take_along_axis(flat.reshape(draws.shape), best, axis=2)[:, :, 0]

    def _reseed(self, members: Integers, count: int) -> Floats:
        """Return starts that keep the best optimum except for one component."""
        rng, objective = self._control.rng, self.objective.take(members)
        is_redrawn = self._components[rng.integers(len(self._components), size=count)]
        is_redrawn[:, list(objective.program.linear)] = self.is_free[list(objective.program.linear)]
        held = np.where(is_redrawn, np.nan, self.values[members, None])
        residuals = objective.target - objective.predict(self.values[members, None])
        return self._complete(members, held, np.nan_to_num(residuals * np.sqrt(objective.weights)))

    def _reflect(self, members: Integers, count: int) -> Floats:
        """Return starts that negate one parameter of the best optimum.

        A descent rarely reverses a slope or a rate, and screening favours the current sign.
        """
        indices = self._control.rng.permutation(self._nonlinear)[:count]
        starts = np.repeat(self.values[members, None], len(indices), axis=1)
        starts[:, np.arange(len(indices)), indices] *= -1
        starts = np.clip(starts, self.objective.lower, self.objective.upper)
        return self.screen(members, starts[:, :, None], self.is_free)

    def _complete(
        self, members: Integers, held: Floats, residuals: Floats, draw_factor: int = 1
    ) -> Floats:
        """Fill the NaNs of each start in `held` with the best of a batch of draws."""
        draw_count = draw_factor * min(4 ** len(self._nonlinear), 64)
        repeated = np.repeat(held, draw_count, axis=1)
        sampler = Sampler(self.objective.take(members), repeated, residuals, self._control.rng)
        draws = sampler.draw().reshape(*held.shape[:2], draw_count, -1)
        return self.screen(members, draws, np.isnan(held)[:, :, None])

    def _center_target(self, members: Integers) -> Floats:
        target = self.objective.target[members]
        return np.asarray(target - np.median(target, axis=1, keepdims=True))

    def _select(self, members: Integers) -> Objective:
        """Return the objective of `members`, without copying the rows of a single one."""
        return self.objective.take(members[0] if (members == members[0]).all() else members)


def make_search_objective(objective: Objective) -> Objective:
    """Give the robust loss a provisional scale, and smooth the quantile and Poisson losses."""
    if objective.loss.kind == "poisson":
        return replace(objective, loss=replace(objective.loss, scale=get_pseudocount(objective)))
    if objective.loss.kind not in ("quantile", "robust"):
        return objective
    deviations = np.abs(objective.target - np.median(objective.target))
    spread = float(np.quantile(deviations, 0.7) or deviations.mean() or 1.0)
    scale = spread * (1 if objective.loss.kind == "robust" else 0.005)
    return replace(objective, loss=replace(objective.loss, scale=scale))
