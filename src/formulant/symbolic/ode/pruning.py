"""Simpler versions of a system, for the front."""

from collections.abc import Iterator

import numpy as np

from formulant.symbolic.ode.fitting import GAINS, TrajectoryFitter, join_unknowns
from formulant.symbolic.ode.structures import Candidate, StructureSpace, release_coefficients


def iter_pruned_candidates(
    space: StructureSpace, fitter: TrajectoryFitter, candidate: Candidate
) -> Iterator[Candidate]:
    """Drop the term with the smallest Wald statistic and refit, until no term is left."""
    terms, values = release_coefficients(candidate)
    initial_states = np.array(candidate.initial_states)
    while terms:
        system = space.build_system(terms)
        fit = fitter.fit_system(system, join_unknowns(system, initial_states, values), GAINS[-2])
        if fit is None:
            return
        if len(terms) < len(candidate.terms):
            yield space.record_fit(terms, fit)
        values = fit.values
        variances = dict(zip(values, fit.covariance.diagonal(), strict=True))
        names = [term.coefficient for term in terms]
        terms.pop(int(np.argmin([values[name] ** 2 / variances[name] for name in names])))
