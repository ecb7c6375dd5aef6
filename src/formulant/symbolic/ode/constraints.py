"""Find coefficients that equal 1, or that of the same term in another equation."""

import math
from collections.abc import Iterator, Sequence

import numpy as np
from msgspec.structs import replace

from formulant.symbolic.ode.fitting import TrajectoryFit
from formulant.symbolic.ode.structures import CONSTRAINT_PENALTY, Term

_MAX_RELATIVE_ERROR = 0.2  # a vaguer coefficient would be compatible with almost any constraint


def constrain_coefficients(
    terms: Sequence[Term], fit: TrajectoryFit
) -> tuple[list[Term], dict[str, float], float]:
    """Impose the constraints that shorten the description, as judged by Wald statistics.

    Also return the parameter values, conditioned on those constraints, and the nats saved.
    """
    terms, names = list(terms), list(fit.values)
    values, covariance = np.array(list(fit.values.values())), fit.covariance
    basis = dict(zip(names, np.eye(len(names)), strict=True))
    total_saving = 0.0
    while True:
        options = []
        for index, constrained in _list_constraints(terms, fit.values):
            unit_vector = basis[terms[index].coefficient]
            other = basis.get(constrained.coefficient)
            contrast = unit_vector if other is None else unit_vector - constrained.sign * other
            discrepancy = contrast @ values - (constrained.sign if other is None else 0)
            variance, magnitude = contrast @ covariance @ contrast, abs(unit_vector @ values)
            if 0 < variance < (_MAX_RELATIVE_ERROR * magnitude) ** 2:
                slope = discrepancy / variance
                saving = math.log(2 * magnitude / math.sqrt(variance)) - CONSTRAINT_PENALTY
                saving -= slope * discrepancy / 2
                options.append((saving, index, constrained, contrast, slope, variance))
        best = max(options, key=lambda option: option[0], default=None)
        if best is None or best[0] <= 0:
            return terms, dict(zip(names, values.tolist(), strict=True)), total_saving
        saving, index, constrained, contrast, slope, variance = best
        terms[index], total_saving = constrained, total_saving + saving
        direction = covariance @ contrast
        values = values - slope * direction
        covariance = covariance - np.outer(direction, direction) / variance


def _list_constraints(
    terms: Sequence[Term], values: dict[str, float]
) -> Iterator[tuple[int, Term]]:
    """Yield the index of a free term that no other follows, and its constrained form."""
    followed = {term.coefficient for term in terms if not term.is_free}
    for index, term in enumerate(terms):
        if not term.is_free or term.coefficient in followed:
            continue
        value = values[term.coefficient]
        if abs(abs(value) - 1) < 2 * _MAX_RELATIVE_ERROR:
            yield index, replace(term, coefficient="", sign=1 if value > 0 else -1)
        for other in terms:
            if other.is_free and other.shape == term.shape and other is not term:
                sign = 1 if value * values[other.coefficient] > 0 else -1
                yield index, replace(term, coefficient=other.coefficient, sign=sign)
