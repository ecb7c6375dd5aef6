"""The reference model: a dense Bayesian additive model, which the formulas approximate.

Each column has a line and a few cosines of its rank, and the leading columns have products. Hinges,
steps and further interactions join by forward selection. A coefficient's prior variance is the
product of a factor for its kind of term and one for its column, both by empirical Bayes.
"""

import math
from enum import IntEnum
from itertools import combinations

import numpy as np

from formulant.arrays import Floats, Integers
from formulant.symbolic.additive.basis import Term
from formulant.symbolic.additive.candidates import (
    CandidateScorer,
    CandidateSet,
    compute_rank_fractions,
    compute_skewness,
    standardize_terms,
)
from formulant.symbolic.additive.likelihood import Likelihood
from formulant.symbolic.additive.options import AdditiveOptions

_INTERCEPT_VARIANCE = 100.0
_MIN_DISPERSION = 1e-8  # relative to that of a constant
_MAX_LEVERAGE = 0.99
_FIRST_STEPS, _LATER_STEPS = 8, 3
_CONJUGATE_GRADIENT_STEPS = 6
_MAX_HALVINGS = 12
_TERMS_PER_ROUND = 4
_VARIANCE_RATIOS = np.array([0.1, 1.0, 10.0, 100.0])[:, None]  # tried for a selected term


class _Kind(IntEnum):
    LINE = 0
    COSINE = 1
    PAIR = 2
    SELECTED = 3


class ReferenceModel:
    """All outputs share the terms and their prior variances. The first term is the intercept."""

    def __init__(self, likelihood: Likelihood, options: AdditiveOptions) -> None:
        self.likelihood, self._options = likelihood, options
        self.selected: list[Term] = []
        self.selection_length = 0.0
        """The nats that name the selected terms among the candidates."""
        self._design = np.ones((1, len(likelihood.weights)))
        self._coefficients = likelihood.compute_intercepts()[:, None]
        self.dispersion = self._null_dispersion = likelihood.estimate_dispersion(
            likelihood.null_loss, 1
        )
        self._kinds, self._groups = np.zeros((2, 0), int)
        self._decays, self._group_factors = np.zeros((2, 0))
        self._kind_factors = np.full(len(_Kind), options.kind_variance * self.dispersion)
        self._update_covariances()
        self._null_length = self._compute_length()

    @property
    def predictors(self) -> Floats:
        return self._coefficients @ self._design

    @property
    def _variances(self) -> Floats:
        factors = self._kind_factors[self._kinds] * self._group_factors[self._groups]
        return np.append(_INTERCEPT_VARIANCE, factors * self._decays)

    def fit_columns(self, columns: list[Term]) -> list[Term]:
        """Fit the curves and pairs of `columns`. Return those, the most important first."""
        options, ranks, curved_count = self._options, [], 0
        lines = standardize_terms(np.array([self._reduce_skew(item.values) for item in columns]))[0]
        self._add_terms(lines, _Kind.LINE, np.arange(len(columns)))
        for index, column in enumerate(columns):
            ranks.append(compute_rank_fractions(column.values))
            value_count = len(np.unique(column.values))
            if value_count > 2 and curved_count < options.max_curved_columns:
                curved_count += 1
                frequencies = np.arange(1.0, min(options.cosine_count + 1, value_count))
                cosines = standardize_terms(np.cos(math.pi * np.outer(frequencies, ranks[-1])))[0]
                groups = np.full(len(cosines), index)
                self._add_terms(cosines, _Kind.COSINE, groups, frequencies**-2)
        self._optimize(_FIRST_STEPS)
        squares = np.square(self._coefficients[:, 1:]).sum(axis=0)
        order = np.argsort(-np.bincount(self._groups, squares), kind="stable")
        leading = standardize_terms(np.array(ranks)[order[: options.pair_columns]])[0]
        if len(leading) > 1:
            products = np.array([first * second for first, second in combinations(leading, 2)])
            self._kind_factors[_Kind.PAIR] = self._kind_factors[_Kind.LINE] / len(leading)
            self._add_terms(products - products.mean(axis=1, keepdims=True), _Kind.PAIR)
            self._optimize(_LATER_STEPS)
        return [columns[index] for index in order]

    def compute_held_out_error(self) -> float:
        """Return the leave-one-out squared error, as a fraction of the target's variance."""
        likelihood = self.likelihood
        means = likelihood.compute_means(self.compute_held_out_predictors())
        error, variance = (
            np.square(likelihood.target - values)[0] @ likelihood.weights
            for values in (means, likelihood.target_means)
        )
        return float(error / variance)

    def select_terms(self, candidates: CandidateSet) -> bool:
        """Add the candidates whose gain in marginal likelihood exceeds the nats that name them."""
        candidates.add_splits(self._residuals)
        scorers = [
            CandidateScorer(candidates.design, self._design, *arrays)
            for arrays in zip(self._covariances, self._residuals, self._curvatures, strict=True)
        ]
        variances, chosen = _VARIANCE_RATIOS * self.dispersion, {}
        has_dispersion = self.likelihood.has_dispersion
        ratios = scorers[0].compute_variance_ratios(self._residuals[0]) if has_dispersion else 1.0
        for _ in range(_TERMS_PER_ROUND):
            gains = sum(
                scorer.compute_gains(variances) / ratios
                - np.log1p(variances * scorer.information) / 2
                for scorer in scorers
            )
            level, best = np.unravel_index(np.argmax(gains), np.shape(gains))
            length = math.log(len(candidates.terms) / (1 + len(self.selected)))
            if not np.max(gains) > length - self._options.selection_discount:
                break
            chosen[int(best)] = variance = float(variances[level, 0])
            self.selected.append(candidates.terms[best])
            self.selection_length += length - self._options.selection_discount
            for scorer in scorers:
                scorer.include_candidate(int(best), variance)
        if chosen:
            self._add_terms(candidates.design[list(chosen)], _Kind.SELECTED)
            self._group_factors[-len(chosen) :] = list(chosen.values()) / self._kind_factors[-1]
            self._optimize(_LATER_STEPS)
        return bool(chosen)

    def compute_evidence(self) -> float:
        """Return the logarithm of the Bayes factor against a constant."""
        degrees, factors = self._options.group_degrees, self._group_factors
        prior_length = degrees / 2 * (1 / factors - 1 + np.log(factors)).sum()
        return self._null_length - self._compute_length() - self.selection_length - prior_length

    def compute_held_out_predictors(self) -> Floats:
        """Approximate each row's predictors in a fit without that row, by one Newton step."""
        variances = np.array(
            [
                np.einsum("tr,tr->r", covariance @ self._design, self._design)
                for covariance in self._covariances
            ]
        )
        leverages = np.minimum(variances * self._curvatures, _MAX_LEVERAGE)
        return np.asarray(self.predictors - variances * self._residuals / (1 - leverages))

    def _reduce_skew(self, values: Floats) -> Floats:
        """Under the log or the logit link, take the logarithm of a skewed amount."""
        is_linear = self.likelihood.has_identity_link or values.min() < 0
        if is_linear or compute_skewness(values) <= self._options.min_skewness:
            return values
        return np.asarray(np.log(values / values.mean() + self._options.log_offset))

    def _compute_length(self) -> float:
        log_determinants = np.linalg.slogdet(self._covariances)[1] - np.log(self._variances).sum()
        length = self._compute_objective(self._coefficients) - log_determinants.sum() / 2
        return float(length + self.likelihood.row_count / 2 * math.log(self.dispersion))

    def _compute_objective(self, coefficients: Floats) -> float:
        loss = self.likelihood.compute_loss(coefficients @ self._design) / self.dispersion
        return loss + float((np.square(coefficients) / self._variances).sum() / 2)

    def _add_terms(
        self,
        design: Floats,
        kind: _Kind,
        groups: Integers | None = None,
        decays: Floats | float = 1.0,
    ) -> None:
        """Append terms with coefficients of 0. By default each is a new group."""
        count, group_count = len(design), len(self._group_factors)
        groups = group_count + np.arange(count) if groups is None else groups
        self._design = np.vstack([self._design, design])
        self._coefficients = np.pad(self._coefficients, ((0, 0), (0, count)))
        self._kinds = np.append(self._kinds, np.full(count, kind))
        self._groups = np.append(self._groups, groups)
        self._decays = np.append(self._decays, np.broadcast_to(decays, count))
        self._group_factors = np.append(
            self._group_factors, np.ones(self._groups.max() + 1 - group_count)
        )

    def _optimize(self, step_count: int) -> None:
        """Alternate between a Newton step for the coefficients and an update of the variances."""
        for index in range(step_count + 1):
            self._update_covariances()
            step, objective = self._solve_newton_step(), self._compute_objective(self._coefficients)
            for _ in range(_MAX_HALVINGS):
                if self._compute_objective(self._coefficients + step) <= objective:
                    self._coefficients = self._coefficients + step
                    break
                step /= 2
            if index < step_count:
                self._update_variances()
        self._update_covariances()

    def _update_covariances(self) -> None:
        """Invert the diagonal blocks of the Hessian, so that time is linear in the classes."""
        self._means = self.likelihood.compute_means(self.predictors)
        self._residuals, self._curvatures = self.likelihood.compute_derivatives(
            self._means, self.dispersion
        )
        scaled = (self._design * np.sqrt(curvatures) for curvatures in self._curvatures)
        hessians = np.array([design @ design.T for design in scaled])
        self._covariances = np.linalg.inv(hessians + np.diag(1 / self._variances))

    def _solve_newton_step(self) -> Floats:
        """Couple the classes by conjugate gradients, with the blocks as the preconditioner."""
        design, means, variances = self._design, self._means, self._variances
        residual = self._residuals @ design.T - self._coefficients / variances
        direction = np.matvec(self._covariances, residual)
        if len(means) == 1:
            return np.asarray(direction)
        step, norm = np.zeros_like(direction), np.vdot(residual, direction)
        for _ in range(_CONJUGATE_GRADIENT_STEPS):
            changes = direction @ design
            changes = means * (changes - (means * changes).sum(axis=0)) * self.likelihood.weights
            product = changes @ design.T + direction / variances
            if not (curvature := np.vdot(direction, product)) > 0:
                break
            step += norm / curvature * direction
            residual -= norm / curvature * product
            preconditioned = np.matvec(self._covariances, residual)
            previous_norm, norm = norm, np.vdot(residual, preconditioned)
            direction = preconditioned + norm / previous_norm * direction
        return np.asarray(step)

    def _update_variances(self) -> None:
        """Apply MacKay's fixed-point updates, which raise the marginal likelihood."""
        options, likelihood, kinds, groups = (
            self._options,
            self.likelihood,
            self._kinds,
            self._groups,
        )
        ratios = np.diagonal(self._covariances, axis1=1, axis2=2) / self._variances
        freedoms = (1 - ratios).clip(0).sum(axis=0)[1:]
        loss = likelihood.compute_loss(self.predictors)
        dispersion = likelihood.estimate_dispersion(loss, 1 + freedoms.sum())
        self.dispersion = max(dispersion, _MIN_DISPERSION * self._null_dispersion)
        squares = np.square(self._coefficients[:, 1:]).sum(axis=0) / self._decays
        sums = np.bincount(kinds, squares / self._group_factors[groups], len(_Kind))
        sums += options.kind_degrees * options.kind_variance * self.dispersion
        self._kind_factors = sums / (
            np.bincount(kinds, freedoms, len(_Kind)) + options.kind_degrees
        )
        sums = np.bincount(groups, squares / self._kind_factors[kinds]) + options.group_degrees
        self._group_factors = sums / (np.bincount(groups, freedoms) + options.group_degrees)
