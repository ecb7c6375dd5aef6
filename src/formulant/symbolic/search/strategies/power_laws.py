"""Seeds made of a few power laws, in which every column has a free exponent.

With so many constants, the fit can descend to a structure that no series of small mutations would
reach. Rounding then removes the constants that are not needed.
"""

from dataclasses import replace

import numpy as np

from formulant.arrays import Floats
from formulant.symbolic.search.feature_matrix import FeatureMatrix
from formulant.symbolic.search.kernels.layout import BOUNDED, FIRST_INPUT, VARIABLE, Trees
from formulant.symbolic.search.objective import Objective
from formulant.symbolic.search.tree import (
    TreeNode,
    make_group,
    make_term,
    substitute_columns,
    to_trees,
)

_MIN_DEVIATION = 1e-9  # keeps a constant column finite once it is standardized


class PowerLawSeeder:
    """Each public method fits some random starts, and returns the best few."""

    def __init__(
        self, matrix: FeatureMatrix, objective: Objective, rng: np.random.Generator
    ) -> None:
        self._context, self._rng = matrix.context, rng
        self._options = options = matrix.context.options.power_laws
        self.evaluator = matrix.context.create_evaluator(matrix.columns, objective)
        self.evaluator.workspace["parsimony"] = options.tolerance
        columns = matrix.seed_columns
        positive_columns = columns[matrix.domain.columns["is_positive"][columns]]
        self._columns = rng.permutation(positive_columns)[: options.max_columns]
        self._logs = logs = np.log(matrix.columns[self._columns - FIRST_INPUT]).T
        self._deviations = logs.std(axis=0) + _MIN_DEVIATION
        self._z_scores = (logs - logs.mean(axis=0)) / self._deviations
        magnitudes = np.abs(objective.target)
        log_target = np.log(magnitudes + options.target_floor * np.median(magnitudes) + 1e-300)
        log_target -= log_target.mean()
        self._slopes = np.linalg.lstsq(self._z_scores, log_target, options.singular_cutoff)[0]
        self._residuals = log_target - self._z_scores @ self._slopes

    def fit_sums(self) -> Trees:
        """Fit a power of a sum, whose terms start scattered around the best single power law."""
        options, rng, column_count = self._options, self._rng, len(self._columns)
        term_count = int(rng.integers(options.min_terms, options.max_terms + 1))
        power, start_count = float(rng.choice(options.outer_exponents)), options.start_count
        terms = [self._make_power_law(1, np.ones(column_count))] * term_count
        group = replace(make_group(terms, exponent=power), free=abs(power) != 1)
        root = group if power == 1 else make_group([make_term(1, group, free=True)])
        noise = rng.normal(0, options.exponent_sigma, (start_count, term_count, column_count))
        exponents = (self._slopes + noise) / power / self._deviations
        coefficients = np.exp(-exponents @ self._logs.mean(axis=0))
        coefficients[:, -1] *= rng.choice(options.last_coefficients, start_count)
        starts = np.dstack([coefficients, exponents]).reshape(start_count, -1)
        trees = to_trees([[root]]).repeat(start_count)
        trees["nodes"]["value"][:, root.node_count - starts.shape[1] : root.node_count] = starts
        return self._fit_starts(trees)

    def fit_corrected_laws(self) -> Trees:
        """Fit a power law times a basis function of another, along the direction of curvature."""
        options, rng, forests = self._options, self._rng, []
        outer_exponents = self._slopes / self._deviations
        direction = self._find_curvature_axis() / self._deviations
        coefficient = np.exp(-outer_exponents @ self._logs.mean(axis=0))
        corrections = self._context.basis_set.corrections
        for index in rng.permutation(len(corrections))[: options.start_count]:
            function, body = corrections[index]
            exponents = direction * rng.choice([-1, 1])
            exponents *= rng.uniform(options.min_correction_scale, options.max_correction_scale)
            values = np.exp(self._logs @ exponents)
            scale = values.max() if function.scaling == BOUNDED else np.median(values)
            gain_range = function.max_gain / function.min_gain
            gain = function.min_gain * gain_range ** (options.gain_fraction * rng.random())
            argument = make_group([self._make_power_law(gain / scale, exponents)])
            factor = substitute_columns(body, {0: argument})
            factor = replace(factor, free=rng.random() < options.free_correction_probability)
            term = self._make_power_law(coefficient, outer_exponents, factor)
            forests.append([make_group([term])])
        return self._fit_starts(to_trees(forests))

    def _find_curvature_axis(self) -> Floats:
        """Return the principal axis of a quadratic fit to the residuals of a single power law."""
        z_scores, count = self._z_scores, len(self._columns)
        products = (z_scores[:, :, None] * z_scores[:, None]).reshape(len(z_scores), -1)
        design = np.column_stack([products, z_scores, np.ones(len(z_scores))])
        ridge = self._options.curvature_ridge * len(design) * np.eye(design.shape[1])
        curvature = np.linalg.solve(design.T @ design + ridge, design.T @ self._residuals)
        eigenvalues, axes = np.linalg.eigh(curvature[: count**2].reshape(count, count))
        return axes[:, np.abs(eigenvalues).argmax()] if count else eigenvalues

    def _make_power_law(
        self, coefficient: float, exponents: Floats, *factors: TreeNode
    ) -> TreeNode:
        pairs = zip(self._columns.tolist(), exponents.tolist(), strict=True)
        powers = (TreeNode(VARIABLE, column, exponent, free=True) for column, exponent in pairs)
        return make_term(coefficient, *factors, *powers, free=True)

    def _fit_starts(self, trees: Trees) -> Trees:
        losses = self.evaluator.optimize_constants(trees, self._options.start_steps)
        trees = trees[np.argsort(losses)[: self._options.finalist_count]]
        losses = self.evaluator.optimize_constants(trees, self._options.finalist_steps)
        return trees[np.isfinite(losses)]
