"""Fit the constants of trees by maximum likelihood, under a given or an inferred noise model."""

import numpy as np

from formulant.arrays import Floats, Integers
from formulant.formula.expression import Column
from formulant.symbolic.losses import NoiseModel
from formulant.symbolic.search.context import SearchContext
from formulant.symbolic.search.evaluator import TreeEvaluator, to_sample
from formulant.symbolic.search.kernels.layout import LOG_LOSS, PARAMETER, WEIGHT, Trees
from formulant.symbolic.search.noise import (
    OUTLIER_SQRT_WEIGHT,
    NoiseFit,
    count_allowed_outliers,
    fit_autocorrelation,
    fit_noise,
)
from formulant.symbolic.search.objective import Objective
from formulant.symbolic.search.template import CompiledTemplate
from formulant.symbolic.search.tree import TreeNode, to_trees

_IDENTITY = CompiledTemplate(Column("output"), [Column("output")]).tree
_MIN_EXTREMENESS = 5.0  # median absolute deviations from a column's median, for a suspect row


class LikelihoodFitter:
    """Fits trees to some rows of a context. A `model` of None is the problem's own loss."""

    def __init__(self, context: SearchContext, objective: Objective, rows: Integers) -> None:
        self.context, self.objective = context, objective.take(rows)
        self.row_count, self.columns = len(rows), context.columns[:, rows]
        self._timeline = None if context.timeline is None else context.timeline[rows]
        self._options = context.options.criterion
        self.evaluator = context.create_evaluator(self.columns, self.objective)

    def fit_trees(self, trees: Trees, model: NoiseModel | None) -> NoiseFit:
        """Fit `trees` in place, each with the weights and outliers that its own residuals imply."""
        if model is None:
            self.evaluator.optimize_constants(trees, self._options.fit_steps)
            return self.evaluate_trees(trees, None)
        target = self.objective.target
        is_relative = model in ("proportional", "log-normal")
        start = target.min() / target if is_relative else np.ones(len(target))
        trimmed = trees.copy()
        fit = self._reweight_trees(trees, model, start)
        # A row with an extreme input attracts the fit, so its residual does not reveal it.
        if model in ("counts", "heavy-tailed") or not len(rows := self.find_extreme_rows(model)):
            return fit
        start[rows] *= OUTLIER_SQRT_WEIGHT
        other = self._reweight_trees(trimmed, model, start)
        is_better = other.lengths < fit.lengths
        trees[is_better] = trimmed[is_better]
        return self.evaluate_trees(trees, model)

    def evaluate_trees(self, trees: Trees, model: NoiseModel | None) -> NoiseFit:
        losses = self.evaluator.optimize_constants(trees, 0) if model is None else None
        return self._evaluate_outputs(self.predict_rows(trees), model, losses)

    def evaluate_values(self, outputs: Floats, model: NoiseModel | None) -> NoiseFit:
        """Evaluate one formula that is not a tree, from its output for each row."""
        sample = to_sample([outputs], self.objective)
        evaluator = TreeEvaluator(_IDENTITY, sample, self.objective, self.context.options)
        losses = evaluator.optimize_constants(to_trees([[TreeNode(PARAMETER)]]), 0)
        return self._evaluate_outputs(outputs[None], model, losses)

    def compute_null_length(self, model: NoiseModel | None) -> float:
        """Return the negative log-likelihood of a constant."""
        objective = self.objective
        weights = np.square(objective.sqrt_weights / objective.sqrt_weights.max())
        mean = np.average(objective.target, weights=weights)
        output = np.log(mean / (1 - mean)) if objective.kind == LOG_LOSS else mean
        fit = self.evaluate_values(np.full(self.row_count, output), model)
        return float(fit.negative_log_likelihoods[0])

    def _evaluate_outputs(
        self, outputs: Floats, model: NoiseModel | None, losses: Floats | None
    ) -> NoiseFit:
        objective = self.objective
        if model is not None:
            return fit_noise(model, objective.target, outputs, self._timeline)
        deviances = self.evaluator.to_deviances(np.asarray(losses))
        residuals = objective.target - objective.apply_inverse_link(outputs)
        gains, autocorrelations = fit_autocorrelation(
            residuals * objective.sqrt_weights / (np.abs(objective.target).max() or 1.0),
            None if objective.kind == LOG_LOSS else self._timeline,
        )
        return NoiseFit(
            np.nan_to_num(self.row_count / 2 * deviances - gains, nan=np.inf, posinf=np.inf),
            np.zeros(len(outputs)),
            np.ones(outputs.shape),
            np.zeros(outputs.shape, bool),
            autocorrelations,
        )

    def predict_rows(self, trees: Trees) -> Floats:
        return self.evaluator.predict(trees)[:, : self.row_count]

    def _reweight_trees(self, trees: Trees, model: NoiseModel, start: Floats) -> NoiseFit:
        sqrt_weights = np.tile(start, (len(trees), 1))
        is_stale = np.ones(len(trees), bool)
        for _ in range(self._options.reweighting_rounds):
            for index in np.flatnonzero(is_stale):
                self._fit_weighted(trees[index : index + 1], sqrt_weights[index])
            fit = self.evaluate_trees(trees, model)
            is_stale = (fit.sqrt_weights != sqrt_weights).any(axis=1)
            sqrt_weights = fit.sqrt_weights
            if not is_stale.any():
                break
        return fit

    def _fit_weighted(self, trees: Trees, sqrt_weights: Floats) -> None:
        column = self.evaluator.sample[:, WEIGHT]
        original, padded = column.copy(), np.zeros(column.size)
        padded[: self.row_count] = sqrt_weights
        column *= padded.reshape(column.shape)
        self.evaluator.optimize_constants(trees, self._options.fit_steps)
        column[:] = original

    def find_extreme_rows(self, model: NoiseModel) -> Integers:
        """Return the rows whose target or input is farthest from the others', as suspects."""
        target = self.objective.target
        values = np.vstack([self.columns, target if model == "constant" else np.log(target)])
        distances = np.abs(values - np.median(values, axis=1, keepdims=True))
        spreads = np.median(distances, axis=1, keepdims=True)
        extremeness = (distances / np.where(spreads > 0, spreads, np.inf)).max(axis=0)
        rows = np.argsort(-extremeness)[: count_allowed_outliers(len(target))]
        return rows[extremeness[rows] > _MIN_EXTREMENESS]
