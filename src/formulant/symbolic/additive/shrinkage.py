"""Fit and round the coefficients of a sum of terms, under a ridge penalty on each."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
from msgspec import structs

from formulant.arrays import Floats, Integers
from formulant.errors import InputError
from formulant.execution.blas import limit_blas_threads
from formulant.formula.expression import Expression
from formulant.symbolic.additive.basis import round_within
from formulant.symbolic.additive.bounds import add_bounds
from formulant.symbolic.additive.candidates import standardize_terms
from formulant.symbolic.additive.likelihood import build_likelihood
from formulant.symbolic.additive.posterior import Posterior
from formulant.symbolic.additive.records import Shrinkage, TermEstimate
from formulant.symbolic.additive.terms import Summand, build_right_sides, get_sums, split_terms
from formulant.symbolic.search import Problem, fit_constants
from formulant.symbolic.search.noise import find_outliers, list_noise_models
from formulant.symbolic.search.template import evaluate_expression

# Of a design matrix, beyond which rows are sampled. A softmax takes many more steps.
_MAX_CELLS, _MAX_SOFTMAX_CELLS = 2_000_000, 500_000
_MAX_STEPS = 30
_PRIOR_UPDATES = 6
_ROUNDING_ERROR = 0.1  # of a coefficient's standard error, with the others fixed
_MAX_RELATIVE_ROUNDING = 0.05
# Not a small number: simulated columns may come from that very stream.
_SAMPLE_SEED = 407_193_628


@dataclass(frozen=True)
class ShrunkFormula:
    right_sides: tuple[Expression, ...]
    shrinkage: Shrinkage


@limit_blas_threads()
@np.errstate(all="ignore")
def fit_terms(
    problems: Sequence[Problem],
    summands: Sequence[Summand],
    penalties: Floats | None,
    form: Shrinkage,
) -> ShrunkFormula:
    """Fit the coefficients of `summands`, which are ordered by output.

    If `penalties` is None, they are estimated under a Cauchy prior on each coefficient. The
    result has the flags of `form`.
    """
    max_cells = _MAX_SOFTMAX_CELLS if len(problems) > 1 else _MAX_CELLS
    sample = sample_problems(problems, max_cells // (len(summands) + len(problems)))
    likelihood = build_likelihood(sample, has_log_link=form.is_logarithmic)
    values = evaluate_terms(sample[0], [summand.basis for summand in summands])
    if not np.isfinite(values).all():
        raise InputError(
            "The formula is undefined on some rows, so its constants cannot be fitted."
        )
    design, means, scales = standardize_terms(values)
    outputs = np.array([summand.output for summand in summands], int)
    variances = np.ones(len(summands)) if penalties is None else 1 / penalties
    posterior = Posterior.from_intercepts(likelihood, dispersion=1.0)
    posterior = posterior.add_terms(np.nan_to_num(design), outputs, variances)
    posterior, count = posterior.optimize_coefficients(_MAX_STEPS), len(problems)
    for _ in range(_PRIOR_UPDATES if penalties is None else 0):
        variances = (1 + np.square(posterior.coefficients)) / (1 + posterior.degrees_of_freedom)
        variances[:count] = posterior.prior_variances[:count]
        posterior = replace(posterior, prior_variances=variances).optimize_coefficients(_MAX_STEPS)

    dispersion = likelihood.estimate_dispersion(posterior.loss, posterior.degrees_of_freedom.sum())
    units = np.nan_to_num(likelihood.scale / np.append(np.ones(count), scales))
    tolerances = _ROUNDING_ERROR * np.sqrt(dispersion / np.diag(posterior.precision)) * units
    fitted = posterior.coefficients * units
    coefficients = list(map(_round_coefficient, fitted[count:], tolerances[count:], strict=True))
    intercepts = (
        likelihood.offset + fitted[:count] - np.bincount(outputs, coefficients * means, count)
    )
    rounded = [
        item._replace(coefficient=value) for item, value in zip(summands, coefficients, strict=True)
    ]
    estimates = map(
        TermEstimate,
        (1 / posterior.prior_variances[count:]).tolist(),
        np.nan_to_num(np.abs(coefficients) * scales).tolist(),
        (np.sqrt(dispersion * np.diag(posterior.covariance)) * units)[count:].tolist(),
        strict=True,
    )
    constants = list(map(_round_coefficient, intercepts, tolerances[:count], strict=True))
    right_sides = build_right_sides(constants, rounded, form.is_logarithmic)
    if form.is_bounded:
        right_sides = (add_bounds(problems[0], right_sides[0]),)
    return ShrunkFormula(right_sides, structs.replace(form, terms=tuple(estimates)))


def refit_shrunk_formula(
    problems: Sequence[Problem], right_sides: Sequence[Expression], shrinkage: Shrinkage
) -> ShrunkFormula:
    """Fit new coefficients under the same penalties. The knots of an additive formula stay."""
    if not shrinkage.is_additive:
        # Each class against the rest determines the constants inside the terms.
        return fit_softmax(problems, list(map(fit_constants, problems, right_sides, strict=True)))
    if shrinkage.excludes_outliers:
        noise, models = problems[0].noise, list_noise_models(problems[0].target)
        model = noise if noise and noise in models else "constant"
        outliers = find_outliers(problems[0], model, right_sides[0])
        problems = take_rows(problems, np.delete(np.arange(len(problems[0].target)), outliers))
    penalties = np.array([term.penalty for term in shrinkage.terms])
    return fit_terms(problems, split_terms(get_sums(right_sides)), penalties, shrinkage)


def fit_softmax(problems: Sequence[Problem], right_sides: Sequence[Expression]) -> ShrunkFormula:
    """Refit the terms of a formula for each class together, as the logits of one softmax."""
    return fit_terms(problems, split_terms(right_sides), None, Shrinkage(()))


def evaluate_terms(problem: Problem, expressions: Sequence[Expression]) -> Floats:
    """Return a row of values for each expression."""
    row_count = len(problem.target)
    values = [evaluate_expression(node, problem.inputs, row_count) for node in expressions]
    return np.array(values, float).reshape(-1, row_count)


def take_rows(problems: Sequence[Problem], rows: Integers) -> list[Problem]:
    first = problems[0].take(rows)  # the classes share all but the target
    return [replace(first, target=problem.target[rows]) for problem in problems]


def sample_problems(problems: Sequence[Problem], max_row_count: int) -> Sequence[Problem]:
    if (row_count := len(problems[0].target)) <= max_row_count:
        return problems
    rows = np.random.default_rng(_SAMPLE_SEED).choice(row_count, max_row_count, replace=False)
    return take_rows(problems, np.sort(rows))


def _round_coefficient(value: float, tolerance: float) -> float:
    tolerance = min(tolerance, _MAX_RELATIVE_ROUNDING * math.fabs(value))
    return round_within(float(value), value - tolerance, value + tolerance)
