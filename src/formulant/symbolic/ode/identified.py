"""A system of the front, with its final constants."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from formulant.formula.expression import (
    Expression,
    bind_parameters,
    count_nodes,
    generate_parameter_names,
    rename_parameters,
)
from formulant.symbolic.ode.fitting import TrajectoryFit, TrajectoryFitter, join_unknowns
from formulant.symbolic.ode.structures import StructureSpace, Term

_DIGITS = range(4, 11)
_MAX_ROUNDING_NATS = 0.1
# The noise model is approximate, above all with noisy inputs. With many observations that error
# alone would make a term with a tiny coefficient significant.
_NATS_PER_NODE_AND_OBSERVATION = 0.0005


@dataclass(frozen=True, eq=False)
class IdentifiedSystem:
    space: StructureSpace
    terms: tuple[Term, ...]
    fit: TrajectoryFit

    @cached_property
    def size(self) -> int:
        return sum(map(count_nodes, self.fit.system.right_sides))

    @cached_property
    def description_length(self) -> float:
        length = self.space.record_fit(self.terms, self.fit).description_length
        return length + _NATS_PER_NODE_AND_OBSERVATION * self.size * int(self.fit.data.counts.sum())

    @cached_property
    def error(self) -> float:
        """The RMS residual over the standard deviation of its state, pooled over the states."""
        data = self.fit.data
        observations = data.grid.observations[:, data.counts > 0]
        squares = np.nanmean(np.square(observations - self.fit.states[:, data.counts > 0]), axis=0)
        floors = np.square(1e-3 * data.grid.scales[data.counts > 0])  # for a constant state
        return float(np.sqrt(np.mean(squares / np.maximum(np.nanvar(observations, 0), floors))))

    @cached_property
    def names(self) -> dict[str, str]:
        """The public name of each parameter: that in the template, or else c1, c2 and so on."""
        template = self.space.template
        taken = {*template.parameters, *template.states, *template.drivers}
        unused = generate_parameter_names(taken)
        parameters = self.space.build_system(self._ordered_terms).parameters
        return {name: name if name in taken else next(unused) for name in parameters}

    @property
    def right_sides(self) -> list[Expression]:
        """With parameters under their public names."""
        sides = self.space.build_system(self._ordered_terms).right_sides
        return [rename_parameters(side, self.names) for side in sides]

    @property
    def functions(self) -> dict[str, Expression]:
        """The body of each unknown function, with numbers."""
        bodies = self.space.build_bodies(self._ordered_terms)
        pairs = zip(self.space.template.functions, bodies, strict=True)
        return {call.name: bind_parameters(body, self.fit.values) for call, body in pairs}

    def finalize_constants(self, fitter: TrajectoryFitter, converges: bool) -> IdentifiedSystem:
        """Round the constants that the search added, as far as the likelihood allows."""
        fit = fitter.converge_fit(self.fit) if converges else self.fit
        searched = fit.values.keys() - set(self.space.template.parameters)
        for digits in _DIGITS if searched else ():
            values = fit.values | {k: float(f"{fit.values[k]:.{digits}g}") for k in searched}
            unknowns = join_unknowns(fit.system, fit.initial_states, values)
            rounded = fitter.fit_system(fit.system, unknowns, fit.gain, fit, max_iterations=0)
            if rounded and rounded.noise.deviance < fit.noise.deviance + _MAX_ROUNDING_NATS:
                return replace(self, fit=rounded)
        return replace(self, fit=fit)

    @cached_property
    def _ordered_terms(self) -> list[Term]:
        """Gains before losses, and simple terms first, as equations are usually written."""
        values, shapes = self.fit.values, self.space.shapes_by_text
        return sorted(self.terms, key=lambda t: (t.get_factor(values) < 0, shapes[t.shape].penalty))
