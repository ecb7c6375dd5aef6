"""The choice among optima that describe the same curve.

Candidate symmetries come from the formula: negating parameters, exchanging the parameters of two
subexpressions of the same form, and shifting a phase. Each is verified numerically, after the
linear parameters have been solved again.
"""

from collections.abc import Callable, Hashable
from functools import partial
from itertools import combinations

import numpy as np

from formulant.arrays import Booleans, Floats, Integers
from formulant.formula.operators import PERIODIC_OPERATORS
from formulant.symbolic.regression.evaluation import Program
from formulant.symbolic.regression.multistart import get_tolerances
from formulant.symbolic.regression.objective import Objective, split_batch
from formulant.symbolic.regression.solver import minimize

Transform = Callable[[Floats], Floats]
Exchange = tuple[tuple[int, int], ...]


class Symmetries:
    """Prefers the optimum nearest to the given starts, then positive and ascending values."""

    def __init__(self, objective: Objective, starts: Floats, is_free: Booleans) -> None:
        """`starts` is NaN where no starting value is given."""
        self._objective, self._starts, self._is_free = objective, starts, is_free
        program = objective.program
        nonlinear = [i for i in np.flatnonzero(is_free).tolist() if i not in program.linear]
        self._phases = _find_phases(program, nonlinear)
        self._exchanges = _find_exchanges(program, nonlinear)
        self._sign_penalties = np.array([1.0 + 2 * (i in nonlinear) for i in range(len(starts))])
        self._sign_penalties[list(self._phases)] = 0
        self._transforms: list[Transform] = [
            *(partial(_negate, [index]) for index in nonlinear),
            *(partial(_negate, list(pair)) for pair in combinations(nonlinear, 2)),
            *(partial(_exchange, pairs) for pairs in self._exchanges),
            *(partial(self._shift_phase, i, shift) for i in self._phases for shift in (0, 0.5)),
        ]

    def select_preferred(self, values: Floats) -> Floats:
        """Return the preferred equivalent of each member of `values`."""
        if not self._transforms:
            return values
        if not len(members := np.flatnonzero(self._compute_penalties(values) > 0)):
            return values
        values, losses = values.copy(), self._objective.compute_losses(values)
        limits = losses + get_tolerances(self._objective, losses)
        # Few candidates are symmetries, so try them on a few members first.
        _, is_valid = self._apply(self._transforms, values, members[:3], limits)
        transforms = [t for t, v in zip(self._transforms, is_valid, strict=True) if v.any()]
        while transforms and len(members):
            candidates, is_valid = self._apply(transforms, values, members, limits)
            penalties = np.where(is_valid, self._compute_penalties(candidates), np.inf)
            improved = np.flatnonzero(
                penalties.min(axis=0) < self._compute_penalties(values[members]) - 1e-4
            )
            members = members[improved]
            values[members] = candidates[penalties.argmin(axis=0)[improved], improved]
        return values

    def _apply(
        self, transforms: list[Transform], values: Floats, members: Integers, limits: Floats
    ) -> tuple[Floats, Booleans]:
        """Return the candidates (transform, member, ...), and whether their loss is in `limits`."""
        candidates = np.concatenate([transform(values[members]) for transform in transforms])
        owners, is_valid = np.tile(members, len(transforms)), np.zeros(len(candidates), bool)
        for batch in split_batch(len(owners), self._objective.target.shape[-1]):
            objective, original = self._objective.take_members(owners[batch]), values[owners[batch]]
            trial = candidates[batch]
            is_free = np.broadcast_to(self._is_free, trial.shape)
            if objective.program.linear:
                prediction = objective.predict(original)
                trial, results = objective.project(trial, is_free, prediction, 1.0)
                losses = objective.compute_losses(trial, results)
            else:  # an amplitude such as 1/volume must follow
                is_free = is_free & (trial == original).all(axis=1, keepdims=True)
                trial, losses = minimize(objective, trial, is_free, max_iterations=10)
            is_allowed = (trial >= objective.lower) & (trial <= objective.upper)
            is_allowed &= ~objective.is_shared | (trial == trial[:, :1])
            is_valid[batch] = is_allowed.all(axis=(1, 2)) & (losses <= limits[owners[batch]])
            candidates[batch] = trial
        shape = (len(transforms), len(members))
        return candidates.reshape(*shape, *values.shape[1:]), is_valid.reshape(shape)

    def _compute_penalties(self, values: Floats) -> Floats:
        distances = np.abs(values - self._starts) / (np.abs(values) + np.abs(self._starts))
        penalties = 1000 * np.nansum(distances, axis=-1) + (values < 0) @ self._sign_penalties
        for (first, second), *_ in self._exchanges:
            penalties += 0.01 * (values[..., first] > values[..., second])
        for index in self._phases:
            penalties += 0.1 * np.tanh(
                np.abs(values[..., index]) / self._get_periods(index, values)
            )
        return np.asarray(penalties.mean(axis=-1))

    def _get_periods(self, index: int, values: Floats) -> Floats:
        """Return the change of a phase parameter that advances its function by one cycle."""
        program, parameters = self._objective.program, list(np.moveaxis(values, -1, 0))
        columns = {
            key: np.asarray(column.flat[0]) for key, column in self._objective.columns.items()
        }
        arguments = []
        for phase in (0.0, 1.0):
            parameters[index] = np.full(values.shape[:-1], phase)
            arguments.append(program.evaluate(parameters, columns)[self._phases[index]])
        return np.asarray(2 * np.pi / np.abs(arguments[1] - arguments[0]))

    def _shift_phase(self, index: int, cycles: float, values: Floats) -> Floats:
        """Shift a phase by `cycles`, and by whole cycles toward its start or else toward 0."""
        periods, values = self._get_periods(index, values), values.copy()
        bounds = self._objective.lower[index], self._objective.upper[index]
        center = np.nan_to_num(self._starts[index])
        center = np.clip(center, bounds[0] + periods / 2, bounds[1] - periods / 2)
        shifted = values[..., index] + cycles * periods
        values[..., index] = shifted - periods * np.rint((shifted - center) / periods)
        return values


def _negate(indices: list[int], values: Floats) -> Floats:
    values = values.copy()
    values[..., indices] *= -1
    return values


def _exchange(pairs: Exchange, values: Floats) -> Floats:
    result = values.copy()
    for first, second in pairs:
        result[..., first], result[..., second] = values[..., second], values[..., first]
    return result


def _find_phases(program: Program, candidates: list[int]) -> dict[int, int]:
    """Map each parameter that offsets the argument of a periodic function to that argument."""

    def is_offset(parameter: int, index: int) -> bool:
        node = program.nodes[index]
        parts = [part for part in node.sources if parameter in program.nodes[part].parameters]
        is_scaled_by_data = node.operator in ("*", "/") and any(
            program.nodes[part].has_data for part in node.sources if part not in parts
        )
        return not is_scaled_by_data and all(is_offset(parameter, part) for part in parts)

    arguments = [node.sources[0] for node in program.nodes if node.operator in PERIODIC_OPERATORS]
    return {
        parameter: argument
        for argument in arguments
        for parameter in candidates
        if parameter in program.nodes[argument].parameters
        and program.is_affine({parameter}, argument)
        and is_offset(parameter, argument)
    }


def _find_exchanges(program: Program, candidates: list[int]) -> list[Exchange]:
    """Return the corresponding parameters of each two subexpressions of the same form."""
    forms: list[Hashable] = []
    leaves: list[tuple[int, ...]] = []
    for index, node in enumerate(program.nodes):
        if node.operator:
            forms.append((node.operator, *(forms[source] for source in node.sources)))
            leaves.append(tuple(leaf for source in node.sources for leaf in leaves[source]))
        else:
            forms.append(index in candidates if node.parameters else str(index))
            leaves.append((index,) if index in candidates else ())
    exchanges: dict[frozenset[frozenset[int]], Exchange] = {}
    for first, second in combinations(range(program.parameter_count, len(forms)), 2):
        if forms[first] == forms[second]:
            pairs = zip(leaves[first], leaves[second], strict=True)
            exchange = tuple(dict.fromkeys(pair for pair in pairs if pair[0] != pair[1]))
            if exchange:
                exchanges.setdefault(frozenset(map(frozenset, exchange)), exchange)
    # Only whole components are exchangeable, and only they define an order.
    return [value for key, value in exchanges.items() if not any(key < o for o in exchanges)]
