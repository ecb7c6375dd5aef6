"""Propose new bodies for the unknown functions, by linearising around a trajectory.

To first order, a change of one function changes the residuals by a fixed linear map of its values
along the trajectory. So the choice of its terms is a sparse linear regression, in which no
derivative of the data appears, and the other unknowns are projected out.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import pairwise, starmap
from typing import NamedTuple

import numpy as np

from formulant.arrays import Floats
from formulant.symbolic.ode.experiments import Measurements
from formulant.symbolic.ode.fitting import TrajectoryFit
from formulant.symbolic.ode.kernels.integration import propagate_forcings
from formulant.symbolic.ode.kernels.interpreter import evaluate_points
from formulant.symbolic.ode.library import ShapeInstance, TermLibrary
from formulant.symbolic.ode.noise import EXACT_VARIANCE
from formulant.symbolic.ode.opcodes import Program
from formulant.symbolic.ode.structures import REPEAT_PENALTY, Term
from formulant.symbolic.ode.subsets import SubsetSearch
from formulant.symbolic.ode.system import System

_PARAMETER_PENALTY = 3.5  # nats; an estimate of what a fit adds to the description length
_EXTRA_TERMS, _MIN_TERM_LIMIT, _MAX_TERMS = 2, 4, 9
_DIFFERENCE_STEP = 1e-6


class Proposal(NamedTuple):
    """New bodies for the functions with the indices `functions`."""

    length_change: float  # the predicted change of the description length
    functions: tuple[int, ...]
    terms: tuple[Term, ...]
    values: dict[str, float]


@dataclass(frozen=True, eq=False)
class Linearization:
    """A trajectory on a grid that is fine enough for the trapezoidal rule."""

    library: TermLibrary
    terms: tuple[Term, ...]
    values: dict[str, float]
    fit: TrajectoryFit
    """The residuals, their weights, and their derivatives by the unknowns."""
    states: Floats
    """Where terms are evaluated."""
    jacobians: Floats
    """(row, rate, state)"""

    @classmethod
    def from_fit(
        cls, library: TermLibrary, terms: tuple[Term, ...], fit: TrajectoryFit
    ) -> Linearization:
        points = _build_points(fit.system, fit.data, fit.states, fit.values)
        steps = _DIFFERENCE_STEP * (np.abs(fit.states) + 1e-3 * fit.data.grid.scales)
        columns = [_differentiate(fit.system.program, points, *pair) for pair in enumerate(steps.T)]
        return cls(library, terms, fit.values, fit, fit.states, np.stack(columns, axis=2))

    @classmethod
    def from_smoother(
        cls, library: TermLibrary, values: dict[str, float], zero_fit: TrajectoryFit, states: Floats
    ) -> Linearization:
        """Linearise around smoothed data. `zero_fit` is the fit of a system whose rates are all 0.

        Without feedback this is the weak form: each equation is integrated against the filter's
        exponential window. `values` are those of the template's parameters.
        """
        jacobians = np.zeros((*states.shape, states.shape[1]))
        unforced = cls(library, (), values, zero_fit, states, jacobians)
        trajectory, template = zero_fit.trajectory.copy(), library.space.template
        rates = evaluate_points(library.template_program, unforced._template_points)
        for index, unit in enumerate(np.eye(len(template.states))):
            responses = unforced._propagate(np.broadcast_to(unit, states.shape), rates[:, [index]])
            trajectory[:, :, 0] += responses[:, :, 0].T
        return replace(unforced, fit=replace(zero_fit, trajectory=trajectory))

    def propose_bodies(self, function: int) -> list[Proposal]:
        """Return bodies for the function with this index, in ascending order of length."""
        library, space = self.library, self.library.space
        current = [term for term in self.terms if term.function == function]
        instances = [*map(self._instantiate_shape, current), *library.instances[function]]
        columns = np.hstack(
            [self._term_values[function], evaluate_points(library.programs[function], self._points)]
        )
        matrix, residuals = self._project_responses(function, columns)
        target = residuals + matrix[:, : len(current)] @ self._get_factors(function)
        norms = np.linalg.norm(matrix, axis=0)
        usable = np.flatnonzero((norms > 0) & (norms < np.inf))
        if not (len(usable) and np.isfinite(target).all()):
            return []

        repeated = {term.shape for term in self.terms if term.function != function}
        shapes = [space.shapes_by_text[text] for text, _ in instances]
        penalties = np.array(
            [
                _PARAMETER_PENALTY + min(shape.penalty, REPEAT_PENALTY)
                if shape.text in repeated
                else _PARAMETER_PENALTY * (1 + len(shape.starts[0])) + shape.penalty
                for shape in shapes
            ]
        )
        groups = np.unique([shape.text for shape in shapes], return_inverse=True)[1]
        search = SubsetSearch(
            matrix[:, usable] / norms[usable], target, penalties[usable], groups[usable]
        )
        max_size = min(max(len(current) + _EXTRA_TERMS, _MIN_TERM_LIMIT), _MAX_TERMS)
        seed = np.flatnonzero(usable < len(current)).tolist()
        subsets = search.find_subsets(np.arange(len(usable)), seed, max_size)
        # Flexible shapes win the first steps of a beam, so monomials also have one of their own.
        if monomials := [k for k, index in enumerate(usable) if shapes[index].is_monomial]:
            subsets += search.find_subsets(np.array(monomials), [], max_size)
        baseline = search.compute_deviance(residuals @ residuals) + penalties[: len(current)].sum()

        proposals: dict[tuple[Term, ...], Proposal] = {}
        for length, subset in _select_subsets(subsets):
            indices = usable[list(subset)]
            terms = [Term.from_shape(function, instances[index][0]) for index in indices]
            coefficients = (search.solve_coefficients(subset) / norms[indices]).tolist()
            values = {term.coefficient: c for term, c in zip(terms, coefficients, strict=True)}
            for index in indices:
                values |= instances[index][1]
            key = tuple(sorted(terms))
            proposals.setdefault(key, Proposal(float(length - baseline), (function,), key, values))
        return list(proposals.values())

    def _instantiate_shape(self, term: Term) -> ShapeInstance:
        names = self.library.space.list_inner_parameters(term.shape)
        return term.shape, {name: self.values[name] for name in names}

    def _get_factors(self, function: int) -> Floats:
        return np.array([t.get_factor(self.values) for t in self.terms if t.function == function])

    @cached_property
    def _points(self) -> Floats:
        return _build_points(self.library.space.template, self.fit.data, self.states, self.values)

    @cached_property
    def _term_values(self) -> list[Floats]:
        """For each function, the shapes of its current terms along the trajectory."""
        program = self.library.compile_instances(list(map(self._instantiate_shape, self.terms)))
        columns = evaluate_points(program, self._points)
        owners = np.array([term.function for term in self.terms])
        return [columns[:, owners == index] for index in range(len(self.library.programs))]

    @cached_property
    def _template_points(self) -> Floats:
        bodies = [values @ self._get_factors(k) for k, values in enumerate(self._term_values)]
        split = self._points.shape[1] - self.fit.data.grid.drivers.shape[1]
        return np.column_stack([self._points[:, :split], *bodies, self._points[:, split:]])

    @cached_property
    def _steps(self) -> tuple[Floats, Floats]:
        """The matrices that carry a perturbation, and a forcing, from each row to the next."""
        times = self.fit.data.grid.times
        steps = np.maximum(np.diff(times, append=times[-1]), 0)[:, None, None]
        jacobians = np.nan_to_num(self.jacobians + np.roll(self.jacobians, -1, axis=0)) / 2
        identity = np.eye(jacobians.shape[1])
        inverses = np.linalg.inv(identity - steps / 2 * jacobians)
        return 2 * inverses - identity, steps * inverses

    def _propagate(self, directions: Floats, forcings: Floats) -> Floats:
        transitions, integrals = self._steps
        means = (directions + np.roll(directions, -1, axis=0)) / 2
        loads = (integrals @ means[..., None])[..., 0]
        forcings = np.ascontiguousarray(forcings)
        return propagate_forcings(self.fit.data.grid, self.fit.gain, transitions, loads, forcings)

    def _project_responses(self, function: int, columns: Floats) -> tuple[Floats, Floats]:
        """Return the weighted responses to `columns`, and the residuals that they affect."""
        fit, template, points = self.fit, self.library.space.template, self._template_points
        register = len(template.states) + len(template.parameters) + function
        step = 1e-4 * (np.abs(points[:, register]).max() or 1.0)
        directions = _differentiate(self.library.template_program, points, register, step)
        responses = self._propagate(directions, columns)
        is_affected = (np.abs(responses[:, :, :8]) > 0).any(axis=(1, 2))
        rows, states = np.nonzero(fit.data.is_observed & is_affected)
        scales = np.sqrt(fit.weights[rows, states] / (fit.noise.variances[states] + EXACT_VARIANCE))
        residuals = fit.data.grid.observations[rows, states] - fit.states[rows, states]
        matrix = np.column_stack([responses[states, rows], residuals]) * scales[:, None]

        sensitivities = fit.trajectory[rows, states, 1:] * scales[:, None]
        sensitivities[:, fit.system.bounds[0] == fit.system.bounds[1]] = 0
        count = len(template.states)
        kept = {term.coefficient for term in self.terms if term.function != function}
        for term in (term for term in self.terms if term.function != function):
            kept.update(self.library.space.list_inner_parameters(term.shape))
        kept.update(template.parameters)
        shared = sensitivities[:, count:][:, [name in kept for name in fit.system.parameters]]
        matrix = np.hstack([shared, matrix])
        limits = rows.searchsorted(fit.data.grid.offsets)
        for part in starmap(slice, pairwise(limits)):
            matrix[part] = _remove_span(matrix[part], sensitivities[part, :count])
        matrix = _remove_span(matrix[:, shared.shape[1] :], matrix[:, : shared.shape[1]])
        return matrix[:, :-1], matrix[:, -1]


def _build_points(
    system: System, data: Measurements, states: Floats, values: dict[str, float]
) -> Floats:
    """Return the leading registers of the program of `system` at each row."""
    parameters = np.tile([values[name] for name in system.parameters], (len(states), 1))
    return np.hstack([states, parameters, data.grid.drivers[:, :, 0]])


def _differentiate(program: Program, points: Floats, register: int, step: Floats | float) -> Floats:
    shifted = points.copy()
    shifted[:, register] += step
    change = evaluate_points(program, shifted) - evaluate_points(program, points)
    return np.asarray(change / np.reshape(step, (-1, 1)))


def _remove_span(matrix: Floats, nuisance: Floats) -> Floats:
    norms = np.linalg.norm(nuisance, axis=0)
    if not (norms > 0).any():
        return matrix
    vectors, values, _ = np.linalg.svd(nuisance[:, norms > 0] / norms[norms > 0], False)
    basis = vectors[:, values > 1e-7]
    return np.asarray(matrix - basis @ (basis.T @ matrix))


def _select_subsets[Item: tuple[float, tuple[int, ...]]](subsets: Sequence[Item]) -> list[Item]:
    """Keep the best overall, and the best of each size, which the front needs."""
    ranked = sorted(subsets)
    best_by_size = {len(subset[1]): subset for subset in reversed(ranked)}
    return sorted({*ranked[:24], *best_by_size.values()})
