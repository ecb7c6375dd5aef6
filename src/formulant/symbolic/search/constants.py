"""Fit and round the constants of a printed formula, and compute their standard errors."""

import math
from collections.abc import Collection
from dataclasses import dataclass, replace
from statistics import NormalDist

import numpy as np

from formulant.arrays import Floats
from formulant.errors import InputError
from formulant.formula.expression import (
    Apply,
    Call,
    Expression,
    Number,
    Unknown,
    is_exact_exponent,
    merge_signs,
    substitute,
    walk,
)
from formulant.symbolic.losses import get_quantile_level
from formulant.symbolic.search.chunked_fit import ChunkedFitter
from formulant.symbolic.search.kernels.layout import LOG_LOSS, PARAMETER, ROBUST
from formulant.symbolic.search.noise import apply_noise_model
from formulant.symbolic.search.objective import Objective, to_fitted_relation
from formulant.symbolic.search.problem import Problem
from formulant.symbolic.search.template import CompiledTemplate
from formulant.symbolic.search.tree import TreeNode, to_trees

_ROUNDING_FLOOR = 1e-25  # of the squared error, for exact fits
_MAX_VARIANCE_INFLATION = 1e12  # beyond it, the data do not determine a constant
_ALLOWANCE_FRACTIONS = (1, 1e-2, 1e-4, 1e-7, 1e-10)  # tried until the rounded constants fit
_MAX_DIGITS = 17
_MAX_EXACT_ARGUMENT = 4


@dataclass(frozen=True)
class Estimate:
    value: float
    standard_error: float | None  # None if the data do not determine it


@np.errstate(all="ignore")
def fit_constants(problem: Problem, expression: Expression) -> Expression:
    """Return `expression` with rounded constants that fit all rows. Exact exponents stay."""
    parameters = ParameterExtractor(problem)
    fit = ConstantFit(problem, parameters.extract_parameters(expression), parameters.values)
    if fit.optimize_values(problem.options.final_fit.max_steps) == math.inf:
        raise InputError(
            "The formula is undefined on some rows, so its constants cannot be fitted."
        )
    return fit.substitute_values(fit.relation, fit.round_values())


@np.errstate(all="ignore")
def compute_standard_errors(problem: Problem, expression: Expression) -> tuple[Estimate, ...]:
    """Return an estimate for each fitted constant, in printed order."""
    parameters = ParameterExtractor(problem)
    level = get_quantile_level(problem.loss)
    fit = ConstantFit(
        replace(problem, loss="squared") if level else problem,
        parameters.extract_parameters(expression),
        parameters.values,
    )
    variances = np.diag(fit.compute_covariance()) * fit.estimate_variance()
    if level:
        variances *= _estimate_variance_ratio(fit.compute_residuals(), level)
    errors = np.sqrt(variances).tolist()
    return tuple(
        Estimate(value, error if is_determined and math.isfinite(error) else None)
        for value, error, is_determined in zip(
            parameters.values, errors, fit.is_determined, strict=True
        )
    )


def _estimate_variance_ratio(residuals: Floats, level: float) -> float:
    """Return the variance of a quantile's estimate over that of a least-squares estimate.

    The density at the quantile is a difference quotient with the bandwidth of Hall and Sheather.
    """
    normal = NormalDist()
    z = normal.inv_cdf(level)
    bandwidth = (1.5 * (1.96 * normal.pdf(z)) ** 2 / (2 * z * z + 1) / len(residuals)) ** (1 / 3)
    levels = np.clip([level - bandwidth, level + bandwidth], 0, 1)
    sparsity = np.ptp(np.quantile(residuals, levels)) / np.ptp(levels)
    return float(level * (1 - level) * sparsity**2 / (np.square(residuals).mean() or 1.0))


class ParameterExtractor:
    """Replaces fitted numbers by unknown constants, and collects their values.

    0, 1, -1, integer and half-integer exponents, and numbers in the user's relation or in an input
    belong to the structure, and stay.
    """

    def __init__(self, problem: Problem) -> None:
        self._inputs: Collection[Expression] = problem.inputs
        template_nodes = walk(problem.template) if problem.template else ()
        self._fixed = {
            0,
            1,
            -1,
            *(node.value for node in template_nodes if isinstance(node, Number)),
        }
        self.values: list[float] = []

    def extract_parameters(self, node: Expression) -> Expression:
        if isinstance(node, Number) and node.value not in self._fixed:
            return self.add_parameter(node.value)
        if not isinstance(node, Apply) or node in self._inputs:
            return node
        last = node.arguments[-1]
        if node.operator == "^" and isinstance(last, Number) and is_exact_exponent(last.value):
            return replace(node, arguments=(self.extract_parameters(node.arguments[0]), last))
        arguments = (
            part
            if isinstance(node, Call) and _is_exact_argument(part)
            else self.extract_parameters(part)
            for part in node.arguments
        )
        return replace(node, arguments=tuple(arguments))

    def add_parameter(self, value: float) -> Unknown:
        self.values.append(value)
        return Unknown(str(len(self.values) - 1), ())


def _is_exact_argument(node: Expression) -> bool:
    """Whether an argument of a user-defined operator is a number that the search can fix."""
    return (
        isinstance(node, Number)
        and abs(node.value) <= _MAX_EXACT_ARGUMENT
        and is_exact_exponent(node.value)
    )


class ConstantFit:
    """A relation whose only unknowns are constants, named by their positions in `values`."""

    def __init__(
        self, problem: Problem, relation: Expression, values: list[float], is_exact: bool = False
    ) -> None:
        self.relation, self._options = relation, problem.options.final_fit
        if problem.noise:
            problem = apply_noise_model(
                problem, problem.noise, self.substitute_values(relation, values)
            )
        template = CompiledTemplate(to_fitted_relation(problem, relation), problem.inputs)
        objective = Objective.from_problem(problem)
        objective = objective.to_relative() if is_exact else objective
        self._is_logistic = objective.kind == LOG_LOSS
        columns = template.evaluate_columns(problem.inputs, len(problem.target))
        self._fitter = ChunkedFitter(template, columns, objective, problem.options)
        self._is_zero = isinstance(relation, Unknown) and not objective.target.any()
        self._order = [int(name) for name in template.parameters]
        self._trees = to_trees(
            [
                [TreeNode(PARAMETER, 0, values[k], True) for k in self._order]
                or [TreeNode(PARAMETER)]
            ]
        )
        self._values = self._trees["nodes"]["value"][0, : len(self._order)]
        self._inverse = np.argsort(self._order).astype(int)
        self.is_determined = np.ones(len(self._order), bool)
        self._loss = math.inf
        if objective.kind == ROBUST or get_quantile_level(problem.loss):
            for _ in range(self._options.robust_rounds):
                scaled = replace(
                    objective, scale=self._fitter.estimate_robust_scale(self._trees, objective)
                )
                self._fitter = ChunkedFitter(template, columns, scaled, problem.options)
                self.optimize_values(self._options.robust_steps)

    def optimize_values(self, max_steps: int) -> float:
        self._loss = self._fitter.fit_tree(self._trees, max_steps)
        return self._loss

    def compute_residuals(self) -> Floats:
        """Return the residuals of a sample of the rows."""
        return self._fitter.compute_residuals(self._trees)

    def estimate_variance(self) -> float:
        """Return the increase in loss that corresponds to one unit of chi-square."""
        if self._is_logistic:
            return 1 / self._fitter.row_count
        degrees_of_freedom = self._fitter.row_count - len(self._order)
        return self._loss / degrees_of_freedom if degrees_of_freedom > 0 else math.nan

    def compute_covariance(self) -> Floats:
        """Return the covariance in units of `estimate_variance`, and set `is_determined`."""
        equations = self._fitter.compute_equations(self._trees)
        self._loss = equations.loss
        if equations.loss == math.inf:
            self.is_determined[:] = False
            return np.zeros((len(self._order), len(self._order)))
        inverse, norms = equations.invert_gram()
        scales = equations.units / norms
        order = np.argsort(np.array(self._order)[equations.nodes])
        self.is_determined = (np.diag(inverse) < _MAX_VARIANCE_INFLATION)[order]
        return (inverse * scales * scales[:, None])[np.ix_(order, order)]

    def round_values(self) -> list[float]:
        """Round each constant as far as its standard error allows, while the others compensate."""
        if self._is_zero:
            return [0.0] * len(self._order)
        covariance, fitted = self.compute_covariance(), self._values[self._inverse]
        allowance = max(
            _ROUNDING_FLOOR, self._options.rounding_allowance * self.estimate_variance()
        )
        for fraction in _ALLOWANCE_FRACTIONS:
            values = round_sequentially(
                fitted, covariance, allowance * fraction, self._options.min_digits
            )
            self._values[self._inverse] = values
            if self._fitter.compute_loss(self._trees) <= self._loss + 2 * allowance * len(values):
                return values
        return fitted.tolist()  # type: ignore[no-any-return]

    @staticmethod
    def substitute_values(expression: Expression, values: list[float]) -> Expression:
        numbers: dict[Expression, Expression]
        numbers = {Unknown(str(k), ()): Number(value) for k, value in enumerate(values)}
        return merge_signs(substitute(expression, numbers))


def round_sequentially(
    fitted: Floats, covariance: Floats, allowance: float, min_digits: int
) -> list[float]:
    values, covariance = fitted.copy(), covariance.copy()
    rounded = values.tolist()
    # the least precise first
    for k in np.argsort(-np.diag(covariance) / (fitted**2 + 1e-300)):
        value, variance = float(values[k]), covariance[k, k]
        tolerance = math.sqrt(max(variance, 0) * allowance)
        roundings = (
            float(f"{value:.{digits - 1}e}") for digits in range(min_digits, _MAX_DIGITS + 1)
        )
        rounded[k] = next((r for r in roundings if abs(r - value) <= tolerance), value)
        if 0 < variance < math.inf:
            regression = covariance[k] / variance
            values += regression * (rounded[k] - value)
            covariance -= np.outer(regression, covariance[k])
    return rounded  # type: ignore[no-any-return]
