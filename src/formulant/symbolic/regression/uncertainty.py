"""Estimating what the intervals of a fitted formula need: a covariance and a variance function."""

import math
from collections.abc import Collection, Mapping
from dataclasses import dataclass
from statistics import NormalDist

import numpy as np
from msgspec import structs

from formulant.arrays import Booleans, Floats, Integers
from formulant.formula.derivatives import build_gradient, multiply
from formulant.formula.evaluation import evaluate, evaluate_all, find_label_indices
from formulant.formula.expression import Column, Expression, Number, Unknown, make_call, walk
from formulant.formula.lookups import find_lookups
from formulant.formula.printing import to_text
from formulant.formula.relation import Relation
from formulant.symbolic.dataset import RelationDataset
from formulant.symbolic.losses import get_quantile_level
from formulant.symbolic.model import get_evaluation_columns
from formulant.symbolic.regression.intervals import (
    DEFAULT_LEVEL,
    Uncertainty,
    bind_unknowns,
    compute_t_quantile,
    list_parameters,
    solve_for_target,
)
from formulant.symbolic.regression.losses import MAD_TO_STANDARD_DEVIATION
from formulant.symbolic.regression.orthogonalization import Grouping, OrthogonalFit
from formulant.symbolic.regression.variance_function import (
    evaluate_at_mean,
    fit_variance_function,
    list_variance_terms,
)
from formulant.tables import Table

# Both determine a standard deviation to about 1%.
_MAX_ROWS, _MAX_NOISE_ROWS = 20_000, 4_000
# Not a small number: simulated columns may come from that very stream.
_SAMPLE_SEED = 581_730_946
# In robust standard deviations.
_OUTLIER_THRESHOLD = 5.0
_OUTLIER_PASS_COUNT = 3
# Smaller residuals underflow when they are squared.
_MIN_RESIDUAL = 1e-150
# Weights are precisions unless the residuals are this much more probable without them.
_WEIGHT_LOG_ODDS = math.log(100)
# Of the squared offsets, in units of their variance: below it they are rounding error.
_NEGLIGIBLE_OFFSET = 1e-6
# Above it, the offsets of a sample are a bias of the formula, and no sampling error.
_SIGNIFICANT_OFFSET = 10.0


@dataclass(frozen=True)
class _Sample:
    """Fitted rows, sorted by group."""

    table: Table
    codes: Integers
    jacobian: Floats
    means: Floats
    residuals: Floats
    weights: Floats
    """Those of the unbiased estimating equation that is closest to the loss."""
    local_count: int

    def take(self, rows: Booleans | Integers) -> _Sample:
        vectors = (self.means[rows], self.residuals[rows], self.weights[rows])
        table, jacobian = self.table.take(rows), self.jacobian[:, rows]
        return _Sample(table, self.codes[rows], jacobian, *vectors, self.local_count)

    def orthogonalize(self) -> OrthogonalFit:
        grouping = Grouping(np.unique_counts(self.codes).counts)
        scales = np.sqrt(self.weights)
        return OrthogonalFit.from_jacobian(
            self.jacobian * scales, self.residuals * scales, grouping, self.local_count
        )

    def evaluate(self, expressions: list[Expression]) -> list[Floats]:
        """Evaluate functions of the mean. No column has the empty name, which it takes."""
        return evaluate_at_mean(expressions, Column(""), {**self.table.columns, "": self.means})


@dataclass(frozen=True)
class _Noise:
    variance: Expression
    weighted_variance: Expression | None = None

    def compute_variances(self, sample: _Sample) -> Floats:
        return sample.evaluate([self.weighted_variance or self.variance])[0]


@np.errstate(all="ignore")
def estimate_uncertainty(
    dataset: RelationDataset, rows: Integers, template: Expression, values: Mapping[str, Expression]
) -> Uncertainty | None:
    """Return None if `rows` leave no degrees of freedom, or a variance overflows or underflows.

    `values` has a number or a lookup by group for each parameter of `template`.
    """
    by, groups, estimates, names = _tabulate_values(values)
    local_count = sum(bool(find_lookups(value)) for value in values.values())
    parameters = list_parameters(len(names))
    originals: list[Expression] = [Unknown(name, ()) for name in names]
    (template,) = bind_unknowns([template], dict(zip(originals, parameters, strict=True)))

    fraction = 1.0 if by else min(_MAX_ROWS / len(rows), 1.0)
    if fraction < 1:
        rows = np.random.default_rng(_SAMPLE_SEED).choice(rows, _MAX_ROWS, replace=False)
    codes = find_label_indices(dataset.table[by][rows], groups) if by else np.zeros_like(rows)
    sample = _build_sample(dataset, rows, codes, template, estimates, local_count)
    if 0 < np.abs(sample.residuals).max(initial=0) < _MIN_RESIDUAL:
        return None
    try:
        if (fit := _fit_noise(sample, dataset)) is None:
            return None
        sample, noise = fit
        variances, orthogonal_fit = noise.compute_variances(sample), sample.orthogonalize()
        offsets, factors = _compute_covariance(orthogonal_fit, variances * sample.weights, fraction)
        freedom = orthogonal_fit.degrees_of_freedom
        if by:
            offsets, factors = _add_population(
                sample, orthogonal_fit, variances, estimates, offsets, factors
            )
        factors = _triangularize(factors)
    except np.linalg.LinAlgError:
        return None
    if quantile_level := get_quantile_level(dataset.loss):
        factors *= _compute_quantile_inflation(quantile_level)
    if not (np.isfinite(factors).all() and np.isfinite(offsets).all() and _is_finite(noise)):
        return None
    return Uncertainty(
        template=to_text(template),
        values=estimates.T.tolist(),
        offsets=offsets.T.tolist(),
        factor=[factors[:, index, : index + 1].T.tolist() for index in range(len(names))],
        variance=to_text(noise.variance),
        degrees_of_freedom=freedom,
        quantile=compute_t_quantile(freedom, DEFAULT_LEVEL),
        weighted_variance=to_text(noise.weighted_variance) if noise.weighted_variance else None,
        is_logarithmic=dataset.loss == "log",
        is_quantile=quantile_level is not None,
        by=by,
        groups=tuple(groups),
    )


def merge_uncertainties(
    earlier: Uncertainty | None,
    refitted: Uncertainty | None,
    values: Mapping[str, Expression],
    retained_groups: Collection[str | None],
) -> Uncertainty | None:
    """Combine the groups of a partial refit with those that it retained. `values` has them all.

    The noise model and the spread between groups remain the earlier ones.
    """
    if earlier is None:
        return None
    _, groups, estimates, _ = _tabulate_values(values)
    # Each group's origin: an `Uncertainty`, an index into its lists, and a factor for its quantile.
    origins = {label: (earlier, index, 1.0) for index, label in enumerate(earlier.groups)}
    origins = {label: origins[label] for label in origins if label in retained_groups}
    if refitted is not None:
        ratio = refitted.quantile / earlier.quantile
        for index, label in enumerate(refitted.groups):
            origins.setdefault(label, (refitted, index, ratio))
    population = (earlier, -1, 1.0)
    sources = [*(origins.get(label, population) for label in groups), population]
    indices = range(len(earlier.values))
    return structs.replace(
        earlier,
        groups=groups,
        values=estimates.T.tolist(),
        offsets=[[source.offsets[row][index] for source, index, _ in sources] for row in indices],
        factor=[
            [
                [source.factor[row][column][index] * scale for source, index, scale in sources]
                for column in range(row + 1)
            ]
            for row in indices
        ],
    )


def _tabulate_values(
    values: Mapping[str, Expression],
) -> tuple[str | None, tuple[str, ...], Floats, list[str]]:
    """Return the group column, its labels, the values by group and parameter, and their names.

    The last row is the population's. The parameters that vary by group come first.
    """
    lookups = {
        name: lookup for name, value in values.items() for lookup in find_lookups(value).values()
    }
    names = [*lookups, *(name for name in values if name not in lookups)]
    by, groups = next(((by, table.labels) for by, table in lookups.values()), (None, ()))
    estimates = np.empty((len(groups) + 1, len(names)))
    for index, name in enumerate(names):
        table = lookups[name][1] if name in lookups else None
        estimates[:, index] = (
            (*table.values, table.default) if table else evaluate(values[name], {})
        )
    return by, groups, estimates, names


def _build_sample(
    dataset: RelationDataset,
    rows: Integers,
    codes: Integers,
    template: Expression,
    estimates: Floats,
    local_count: int,
) -> _Sample:
    order = np.argsort(codes, kind="stable")
    rows, codes, loss = rows[order], codes[order], dataset.loss
    table, target = dataset.table.take(rows), dataset.target[rows]
    if loss == "log":
        template, target = make_call("log", template), np.log(target)
    # Each parameter becomes a column, under a name that no table can have.
    parameters = list_parameters(estimates.shape[1])
    columns = {f"\0{index}": values[codes] for index, values in enumerate(estimates.T)}
    expressions = bind_unknowns(
        [template, *build_gradient(template, parameters)],
        dict(zip(parameters, map(Column, columns), strict=True)),
    )
    outputs = np.array(evaluate_all(expressions, columns | get_evaluation_columns(table)))
    means, is_defined = outputs[0], np.isfinite(outputs).all(axis=0) & (codes >= 0)
    weights = np.ones(len(rows)) if dataset.weights is None else dataset.weights[rows]
    if exponent := {"relative": 2, "poisson": 1}.get(loss):
        magnitudes = np.abs(means) / np.abs(means).max(where=is_defined, initial=0)
        weights = weights / np.maximum(magnitudes**exponent, 1e-12)
    sample = _Sample(table, codes, outputs[1:], means, target - means, weights, local_count)
    # An exact point that no parameter moves, such as the origin, says nothing about the noise.
    is_fixed = (means == 0) & (target == 0) & ~outputs[1:].any(axis=0)
    return sample.take(is_defined & (~is_fixed | is_fixed.all()))


def _fit_noise(sample: _Sample, dataset: RelationDataset) -> tuple[_Sample, _Noise] | None:
    """Also return the rows that the noise describes: under a robust loss, all but the outliers."""
    inliers, noise = sample, _Noise(Number(1.0))
    is_robust = dataset.loss in ("absolute", "robust")
    for _ in range(_OUTLIER_PASS_COUNT if is_robust else 1):
        if is_robust and len(sample.codes) > len(sample.jacobian):
            scores = np.abs(sample.residuals) / np.sqrt(noise.compute_variances(sample))
            # The smallest residuals are those of the rows that the fit interpolates.
            deviation = MAD_TO_STANDARD_DEVIATION * np.median(
                np.sort(scores)[len(sample.jacobian) :]
            )
            inliers = sample.take(~(scores > _OUTLIER_THRESHOLD * (deviation or np.inf)))
        if (selected := _select_noise(_limit_rows(inliers), dataset)) is None:
            return None
        noise = selected
    return inliers, noise


def _limit_rows(sample: _Sample) -> _Sample:
    """Draw a subsample: whole groups if they are small, else rows."""
    fraction, groups = _MAX_NOISE_ROWS / max(len(sample.codes), 1), np.unique(sample.codes)
    if fraction >= 1:
        return sample
    generator = np.random.default_rng(_SAMPLE_SEED + 1)
    if fraction * len(groups) < 50:
        return sample.take(generator.random(len(sample.codes)) < fraction)
    return sample.take(np.isin(sample.codes, groups[generator.random(len(groups)) < fraction]))


def _select_noise(sample: _Sample, dataset: RelationDataset) -> _Noise | None:
    if not len(sample.codes) or (orthogonal_fit := sample.orthogonalize()).degrees_of_freedom < 1:
        return None
    target = solve_for_target(Relation(dataset.relation.left), dataset.loss == "log")
    terms = list_variance_terms(target, sample.means, dataset.loss)
    multiplier = _build_variance_multiplier(dataset, sample.table)
    multipliers, *values = sample.evaluate([multiplier, *(term.expression for term in terms)])
    unweighted = fit_variance_function(orthogonal_fit, terms, values, sample.weights)
    if isinstance(multiplier, Number):
        return _Noise(unweighted.expression)
    weighted = fit_variance_function(orthogonal_fit, terms, values, sample.weights * multipliers)
    if unweighted.log_evidence > weighted.log_evidence + _WEIGHT_LOG_ODDS:
        return _Noise(unweighted.expression)
    return _Noise(unweighted.expression, multiply(weighted.expression, multiplier))


def _build_variance_multiplier(dataset: RelationDataset, table: Table) -> Expression:
    """Build the relative variance that `sigma` and `weights` declare for a row."""
    multiplier: Expression = Number(1.0)
    for name, exponent in ((dataset.config.sigma, 2), (dataset.config.weights, -1)):
        if name is not None:
            typical = float(evaluate(Column(name), table.columns).mean())
            ratio = make_call("/", Column(name), typical)
            multiplier = multiply(multiplier, make_call("^", ratio, exponent))
    return multiplier


def _compute_covariance(
    orthogonal_fit: OrthogonalFit, variances: Floats, fraction: float
) -> tuple[Floats, Floats]:
    """Return each group's offsets, and a factor of its sandwich covariance.

    `orthogonal_fit` has `fraction` of the fitted rows.
    """
    steps = orthogonal_fit.project_residuals()
    covariances = orthogonal_fit.compute_covariances(variances)
    step_size = np.square(steps).sum() / np.trace(covariances, axis1=1, axis2=2).sum()
    if not step_size > (_NEGLIGIBLE_OFFSET if fraction == 1 else _SIGNIFICANT_OFFSET):
        steps, covariances = np.zeros_like(steps), covariances * fraction
    eigenvalues, eigenvectors = np.linalg.eigh(covariances)
    roots = eigenvectors * np.sqrt(np.maximum(eigenvalues, 0))[:, None]
    return np.matvec(orthogonal_fit.transforms, steps), orthogonal_fit.transforms @ roots


def _add_population(
    sample: _Sample,
    orthogonal_fit: OrthogonalFit,
    variances: Floats,
    estimates: Floats,
    offsets: Floats,
    factors: Floats,
) -> tuple[Floats, Floats]:
    """Add a new group, whose parameters vary as those of the fitted groups do.

    That distribution is also the prior of a group that has too few rows to determine its own.
    """
    codes, grouping = np.unique(sample.codes), orthogonal_fit.grouping
    ranks = orthogonal_fit.is_determined.sum(axis=1)
    is_sparse = (ranks < ranks.max()) | (grouping.sizes <= sample.local_count)
    deviations = estimates[codes if (~is_sparse).sum() < 2 else codes[~is_sparse]] - estimates[-1]
    count, freedom = len(deviations), max(len(deviations) - 1, 1)
    # The spread of few groups has fewer degrees of freedom than the noise.
    noise_quantile = compute_t_quantile(orthogonal_fit.degrees_of_freedom, DEFAULT_LEVEL)
    inflation = max(compute_t_quantile(freedom, DEFAULT_LEVEL) / noise_quantile, 1)
    spread = deviations.T * math.sqrt((1 + 1 / count) / freedom) * inflation
    is_shared = np.arange(estimates.shape[1]) >= sample.local_count
    prior = _triangularize(np.hstack([spread, factors[0] * is_shared[:, None]]))

    all_offsets, all_factors = np.zeros_like(estimates), np.tile(prior, (len(estimates), 1, 1))
    all_offsets[codes[~is_sparse]], all_factors[codes] = offsets[~is_sparse], factors
    if is_sparse.any():
        precisions = 1 / np.where(variances > 0, variances, np.inf)
        information = grouping.compute_gram(prior.T @ sample.jacobian, precisions)[is_sparse]
        eigenvalues, eigenvectors = np.linalg.eigh(information)
        shrinkage = 1 / np.sqrt(1 + np.maximum(eigenvalues, 0))
        all_factors[codes[is_sparse]] = prior @ (eigenvectors * shrinkage[:, None])
    return all_offsets, all_factors


def _triangularize(factors: Floats) -> Floats:
    """Return the lower-triangular factors of the same covariances, which have half the terms."""
    return np.linalg.qr(factors.mT, mode="r").mT if factors.size else factors


def _compute_quantile_inflation(probability: float) -> float:
    """Return the standard error of a sample quantile over that of the mean, for normal noise."""
    normal = NormalDist()
    return math.sqrt(probability * (1 - probability)) / normal.pdf(normal.inv_cdf(probability))


def _is_finite(noise: _Noise) -> bool:
    variances = filter(None, [noise.variance, noise.weighted_variance])
    nodes = (node for variance in variances for node in walk(variance))
    return all(math.isfinite(node.value) for node in nodes if isinstance(node, Number))
