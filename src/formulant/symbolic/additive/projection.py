"""Approximate the reference model by few terms: forward selection, then backward elimination.

The target is the reference model's prediction, which has no noise, so the coefficients inherit its
shrinkage and selection cannot overfit. The loss is the Kullback-Leibler divergence.
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from formulant.arrays import Floats
from formulant.symbolic.additive.basis import Term
from formulant.symbolic.additive.candidates import CandidateScorer, CandidateSet
from formulant.symbolic.additive.likelihood import Likelihood
from formulant.symbolic.additive.options import AdditiveOptions
from formulant.symbolic.additive.posterior import Posterior

_MAX_OUTPUT_TERMS = 80  # each is a level of nesting, which the parser limits
_MAX_TERMS = 240
_MAX_ROUNDS = 24
_GROWTH_DIVISOR, _ELIMINATION_DIVISOR = 3, 12  # a step adds or drops one in this many terms
_NEWTON_STEPS = 8


@dataclass(frozen=True)
class Projection:
    """Its terms are in the order of the posterior's, after the intercepts."""

    terms: tuple[Term, ...]
    posterior: Posterior


class Projector:
    """`likelihood` has the reference's means as its target. A node must save `node_length` nats."""

    def __init__(
        self,
        candidates: CandidateSet,
        likelihood: Likelihood,
        dispersion: float,
        node_length: float,
        options: AdditiveOptions,
    ) -> None:
        self._candidates, self._node_length, self._options = candidates, node_length, options
        self._posterior = Posterior.from_intercepts(likelihood, dispersion)
        self._variance = options.projection_variance * likelihood.estimate_dispersion(
            likelihood.null_loss, 1
        )
        self._active: list[int] = []

    def project_reference(self) -> Iterator[Projection]:
        """Yield nested models, from the largest whose nodes all pay down to that of one term."""
        objective = math.inf
        for _ in range(_MAX_ROUNDS):
            self._candidates.add_products(self._get_terms(), self._options.max_parents)
            if not self._add_terms():
                break
            while self._drop_terms(max_gain=self._node_length):
                pass
            size = sum(map(self._compute_cost, self._get_terms()))
            previous, objective = objective, self._posterior.objective + self._node_length * size
            if objective > previous - self._node_length:
                break
        while self._active:
            yield Projection(self._get_terms(), self._posterior)
            self._drop_terms(max_gain=math.inf)
            while self._drop_terms(max_gain=-math.inf):
                pass

    def _compute_cost(self, term: Term) -> float:
        return term.size + self._options.family_costs[term.family]

    def _get_terms(self) -> tuple[Term, ...]:
        return tuple(self._candidates.terms[index] for index in self._active)

    def _add_terms(self) -> bool:
        """Add the best few candidates for each output. Return whether there were any."""
        posterior, terms = self._posterior, self._candidates.terms
        sizes, signs = np.array([(self._compute_cost(term), term.sign) for term in terms]).T
        additions = [
            (index, output)
            for output in range(posterior.output_count)
            for index in self._propose_terms(output, sizes, signs)
        ][: _MAX_TERMS - len(self._active)]
        if not additions:
            return False
        indices, outputs = np.array(additions).T
        self._active += indices.tolist()
        variances = np.full(len(indices), self._variance)
        posterior = posterior.add_terms(self._candidates.design[indices], outputs, variances)
        self._posterior = posterior.optimize_coefficients(_NEWTON_STEPS)
        return True

    def _propose_terms(self, output: int, sizes: Floats, signs: Floats) -> Iterator[int]:
        posterior, is_member = self._posterior, self._posterior.outputs == output
        members = np.array(self._active, int)[is_member[posterior.output_count :]]
        covariance = np.linalg.inv(posterior.precision[np.ix_(is_member, is_member)])
        residuals, curvatures = (values[output] for values in posterior.derivatives)
        scorer = CandidateScorer(
            self._candidates.design, posterior.design[is_member], covariance, residuals, curvatures
        )
        for _ in range(min(1 + len(members) // _GROWTH_DIVISOR, _MAX_OUTPUT_TERMS - len(members))):
            gains: Floats = scorer.compute_gains(self._variance) / sizes
            gains[scorer.gradients * signs < 0] = gains[members] = 0
            if not gains[best := int(gains.argmax())] > self._node_length:
                return
            yield best
            members = np.append(members, best)
            scorer.include_candidate(best, self._variance)

    def _drop_terms(self, max_gain: float) -> bool:
        """Drop a few terms that save at most `max_gain` nats a node, or have the wrong sign."""
        if not self._active:
            return False
        posterior, first = self._posterior, self._posterior.output_count
        sizes, signs = np.array(
            [(self._compute_cost(term), term.sign) for term in self._get_terms()]
        ).T
        covariance = posterior.covariance[first:, first:].copy()
        coefficients, is_kept = posterior.coefficients[first:].copy(), np.ones(len(sizes), bool)
        for _ in range(1 + len(sizes) // _ELIMINATION_DIVISOR):
            variances = np.where(is_kept, np.diag(covariance), 1)
            gains = np.square(coefficients) / variances / 2 / sizes
            gains[coefficients * signs < 0] = -math.inf
            if gains[worst := np.where(is_kept, gains, math.inf).argmin()] > max_gain:
                break
            regression = covariance[worst] / variances[worst]
            coefficients -= regression * coefficients[worst]
            covariance -= np.outer(regression, covariance[worst])
            is_kept[worst] = False
        if is_kept.all():
            return False
        self._active = np.array(self._active)[is_kept].tolist()
        posterior = posterior.select_terms(np.append(np.ones(first, bool), is_kept))
        self._posterior = posterior.optimize_coefficients(_NEWTON_STEPS)
        return True
