"""The growing matrix of candidate terms, and their scores for forward selection."""

import math
from collections.abc import Iterable, Sequence
from itertools import chain, compress, islice

import numpy as np

from formulant.arrays import Booleans, Floats
from formulant.symbolic.additive.basis import BasisBuilder, Family, Term
from formulant.symbolic.additive.options import AdditiveOptions


class CandidateSet:
    """`columns` are the linear terms, the most relevant first.

    A term with a value beyond `max_z_score` is left out, unless it has only two values or is the
    only term of its column.
    """

    def __init__(
        self,
        builder: BasisBuilder,
        columns: Sequence[Term],
        options: AdditiveOptions,
        max_z_score: float,
    ) -> None:
        self.columns, self._builder, self._options = columns, builder, options
        self._max_z_score = max_z_score
        self.terms: list[Term] = []
        self.design = np.zeros((0, len(columns[0].values)))
        """The standardized values of each term on each row."""
        self._parents: list[Term] = []
        curves = filter(None, (list(builder.build_curves(column)) for column in columns))
        self._add_terms([*columns, *chain(*islice(curves, options.max_curved_columns))])

    def add_products(self, parents: Iterable[Term], max_count: int) -> None:
        """Add the interactions of `parents`, until `max_count` terms have theirs."""
        products: list[Term] = []
        for parent in parents:
            is_new = parent.family != Family.PRODUCT and parent not in self._parents
            if is_new and len(self._parents) < max_count:
                partners = self.columns[: self._options.max_partners]
                if parent.family == Family.LINEAR:
                    partners = [column for column in partners if column not in self._parents]
                products += self._builder.build_products(parent, partners)
                self._parents.append(parent)
        self._add_terms(products)

    def add_splits(self, residuals: Floats) -> None:
        """Add a knot for each leading column, where `residuals` suggest a jump."""
        known = {term.expression for term in self.terms if term.family == Family.CURVE}
        columns = self.columns[: self._options.max_partners]
        terms = (
            term for column in columns for term in self._builder.build_split(column, residuals)
        )
        self._add_terms([term for term in terms if term.expression not in known])

    def _add_terms(self, terms: Sequence[Term]) -> None:
        if not terms:
            return
        design = standardize_terms(np.array([term.values for term in terms]))[0]
        z_scores = np.abs(design).max(axis=1)
        is_usable = np.square(z_scores) <= self._options.max_leverage * design.shape[1]
        is_usable &= (z_scores <= self._max_z_score) | _is_binary(design)
        covered = {term.inputs for term in compress(terms, is_usable)}
        is_usable |= [
            term.family == Family.LINEAR
            and (z_score <= self._max_z_score or term.inputs not in covered)
            for term, z_score in zip(terms, z_scores, strict=True)
        ]
        self.terms += compress(terms, is_usable)
        self.design = np.vstack([self.design, design[is_usable]])


class CandidateScorer:
    """The quadratic approximation of one output's log-posterior, in each candidate's coefficient.

    `information` is what remains after the coefficients of the model's own terms have adjusted.
    """

    def __init__(
        self,
        candidates: Floats,
        design: Floats,
        covariance: Floats,
        residuals: Floats,
        curvatures: Floats,
    ) -> None:
        self._candidates, self._curvatures = candidates, curvatures
        self._basis = np.linalg.cholesky(covariance).T @ design
        self._projections = (self._basis * curvatures) @ candidates.T
        totals = np.einsum("cr,cr,r->c", candidates, candidates, curvatures)
        self.information = (totals - np.square(self._projections).sum(axis=0)).clip(0)
        self.gradients = candidates @ residuals

    def compute_gains(self, variances: Floats | float) -> Floats:
        """Return the rise of the log-posterior for each candidate with these prior variances."""
        return np.asarray(np.square(self.gradients) / (self.information + 1 / variances) / 2)

    def compute_variance_ratios(self, residuals: Floats) -> Floats:
        """Return the sandwich variance of each gradient over its model-based one, at least 1.

        It is large for a candidate that rests on the rows with the largest residuals.
        """
        adjusted = self._projections[: len(self._basis)].T @ self._basis
        adjusted -= self._candidates
        squares, variances = np.square(adjusted, out=adjusted), np.square(residuals)
        ratios = (squares @ variances) / (squares @ self._curvatures)
        return np.asarray(np.fmax(ratios * self._curvatures.sum() / variances.sum(), 1))

    def include_candidate(self, index: int, variance: float) -> None:
        """Update the scores for a model that has the candidate `index` too."""
        pivot = math.sqrt(self.information[index] + 1 / variance)
        row = self._candidates @ (self._candidates[index] * self._curvatures)
        row = (row - self._projections[:, index] @ self._projections) / pivot
        self.gradients = self.gradients - row * (self.gradients[index] / pivot)
        self.information = (self.information - np.square(row)).clip(0)
        self.gradients[index] = 0
        self._projections = np.vstack([self._projections, row])


def standardize_terms(values: Floats) -> tuple[Floats, Floats, Floats]:
    """Return the standardized rows, their means and their standard deviations; NaN if constant."""
    means = values.mean(axis=1)
    centered = values - means[:, None]
    ranges = np.ptp(values, axis=1)
    centered /= np.where(ranges > 0, ranges, np.nan)[:, None]  # keeps the squares finite
    scales = np.sqrt(np.einsum("tr,tr->t", centered, centered) / values.shape[1])
    return centered / scales[:, None], means, scales * ranges


def compute_rank_fractions(values: Floats) -> Floats:
    """Return the fraction of the values below each one, counting equal values as half."""
    _, codes, counts = np.unique(values, return_inverse=True, return_counts=True)
    return ((np.cumsum(counts) - counts / 2) / len(codes))[codes]


def compute_skewness(values: Floats) -> float:
    return float(np.mean(standardize_terms(values[None])[0] ** 3))


def _is_binary(design: Floats) -> Booleans:
    extremes = design.min(axis=1, keepdims=True), design.max(axis=1, keepdims=True)
    return np.asarray(((design == extremes[0]) | (design == extremes[1])).all(axis=1))
