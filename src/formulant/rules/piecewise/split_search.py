"""The proposal of a split: the condition that most improves a piecewise linear regression."""

import math
from collections.abc import Iterator
from functools import cached_property
from operator import itemgetter
from typing import NamedTuple

import numpy as np

from formulant.arrays import Booleans, Floats
from formulant.rules.conditions import Condition, find_roundest_numbers
from formulant.tables import Table, Values, factorize, features, is_missing

_MAX_ROWS = 5000
_MAX_INPUTS = 10
_MAX_LABELS = 12
_INITIAL_QUANTILES = np.linspace(0.1, 0.9, 9)
_SCREENED_COLUMNS = 50
_REFINED_COLUMNS = 3
_REFINEMENTS = 3
_RIDGE = 1e-8
_ROWS_PER_TERM = 20
_TERM_LENGTH = 1.5  # in nats
_ERROR_FLOOR = 1e-10  # a fraction of the variance
MIN_LEAF_ROWS = 10


class LeafSplit(NamedTuple):
    gain: float  # in nats, less a penalty for the terms of the second fit
    condition: Condition


def find_best_split(table: Table, target: Floats, predicted: Floats | None) -> LeafSplit | None:
    """Propose a condition for a leaf, if any promises a gain.

    Each side gets a polynomial in the inputs or, given the leaf's `predicted` values, a linear
    function of those, whose few terms suit noisy rows.
    """
    if len(table) < 2 * MIN_LEAF_ROWS:
        return None
    if len(table) > _MAX_ROWS:
        rows = np.random.default_rng(0).choice(len(table), _MAX_ROWS, replace=False)
        table, target = table.take(rows), target[rows]
        predicted = None if predicted is None else predicted[rows]
    target = _standardize(target)
    designs = [_build_polynomial_terms(table, target)]
    designs += [] if predicted is None else [[_standardize(predicted)]]
    regressions = [_SubsetRegression(terms, target) for terms in designs]
    proposals = [proposal for item in regressions for proposal in _propose_conditions(table, item)]
    if not proposals:
        return None
    length, condition = min(proposals, key=itemgetter(0))
    gain = min(regression.unsplit_length for regression in regressions) - length
    return LeafSplit(gain, condition) if gain > math.log(len(table.names)) else None


def _build_polynomial_terms(table: Table, target: Floats) -> list[Floats]:
    """Return the inputs that correlate most with `target` and, given enough rows, their squares."""
    inputs = [_standardize(values) for values in features(table, table.names).values()]
    terms = sorted(inputs, key=lambda values: -abs(values @ target))[:_MAX_INPUTS]
    has_enough_rows = len(target) > _ROWS_PER_TERM * (1 + len(terms))
    return terms + [values**2 for values in terms if has_enough_rows]


class _SubsetRegression:
    """Least squares with an intercept, on subsets of rows. Lengths are in nats, plus a constant."""

    def __init__(self, terms: list[Floats], target: Floats) -> None:
        self._columns = columns = np.column_stack([np.ones(len(target)), *terms, target])
        self._products = (columns[:, :, None] * columns[:, None]).reshape(len(target), -1)
        self._total, self._term_count = self._products.sum(axis=0), 1 + len(terms)
        self.unsplit_length = float(self._to_lengths(self._solve(self._total[None])[1], 1)[0])

    def compute_squared_residuals(self, rows: Booleans) -> Floats:
        """Fit to `rows`, and return the squared residuals of all rows."""
        (coefficients,), _ = self._solve(rows[None] @ self._products)
        return np.asarray((self._columns @ np.append(coefficients, -1)) ** 2)

    def compute_split_lengths(self, masks: Booleans) -> Floats:
        """Fit both sides of each row of `masks`. A side with too few rows gives infinity."""
        sums, sizes = masks.astype(np.float64) @ self._products, masks.sum(axis=1)
        errors = self._solve(sums)[1] + self._solve(self._total - sums)[1]
        is_allowed = np.minimum(sizes, masks.shape[1] - sizes) >= MIN_LEAF_ROWS
        return np.where(is_allowed, self._to_lengths(errors, 2), np.inf)

    @cached_property
    def _scores(self) -> Floats:
        """Each row's term of the gradient of the unsplit fit, in orthonormal coordinates."""
        (coefficients,), _ = self._solve(self._total[None])
        residuals = self._columns @ np.append(coefficients, -1)
        return np.asarray(np.linalg.qr(self._columns[:, :-1])[0] * residuals[:, None])

    def compute_instability(self, values: Floats) -> float:
        """Return the sup-LM statistic of a change in the coefficients along `values`.

        It approximates the gain of the best of the initial thresholds, without fitting any side.
        """
        counts = (_INITIAL_QUANTILES * len(values)).astype(np.int64)
        sums = np.add.reduceat(self._scores[np.argsort(values)], [0, *counts])[:-1].cumsum(axis=0)
        return float((np.square(sums).sum(axis=1) / (counts * (len(values) - counts))).max())

    def _solve(self, sums: Floats) -> tuple[Floats, Floats]:
        """Return the coefficients and the squared error for each sum of outer products."""
        grams = sums.reshape(len(sums), self._term_count + 1, -1)
        moments = grams[:, :-1, -1:]
        coefficients = np.linalg.solve(
            grams[:, :-1, :-1] + _RIDGE * np.eye(self._term_count), moments
        )
        return coefficients[..., 0], grams[:, -1, -1] - (coefficients * moments).sum(axis=(1, 2))

    def _to_lengths(self, errors: Floats, side_count: int) -> Floats:
        row_count = len(self._columns)
        data_lengths = row_count / 2 * np.log(np.maximum(errors, 0) + _ERROR_FLOOR * row_count)
        return np.asarray(data_lengths + _TERM_LENGTH * side_count * self._term_count)


def _propose_conditions(
    table: Table, regression: _SubsetRegression
) -> Iterator[tuple[float, Condition]]:
    """Screen a few conditions on each column, and yield the best ones with their lengths."""
    screened = []
    for name in _select_columns(table, regression):
        values = table[name]
        if conditions := list(_iter_conditions(name, values)):
            lengths = regression.compute_split_lengths(
                np.array([item.evaluate(values) for item in conditions])
            )
            screened.append((float(lengths.min()), conditions[lengths.argmin()]))
    for _, condition in sorted(screened, key=itemgetter(0))[:_REFINED_COLUMNS]:
        values = table[condition.column]
        if isinstance(condition.value, float):
            threshold = _refine_threshold(values, condition.value, regression)
            condition = Condition(condition.column, ">", threshold)
        yield (
            float(regression.compute_split_lengths(condition.evaluate(values)[None])[0]),
            condition,
        )


def _select_columns(table: Table, regression: _SubsetRegression) -> list[str]:
    """Return the names to screen: of many numeric columns, those with the least stable fit."""
    numeric_names = [name for name in table.names if table.get_kind(name) == "number"]
    if len(numeric_names) <= _SCREENED_COLUMNS:
        return list(table.names)
    numeric_names.sort(key=lambda name: -regression.compute_instability(table[name]))
    dropped_names = set(numeric_names[_SCREENED_COLUMNS:])
    return [name for name in table.names if name not in dropped_names]


def _iter_conditions(name: str, values: Values) -> Iterator[Condition]:
    is_text, missing = values.dtype == object, is_missing(values)
    if missing.any():
        yield Condition(name, "is missing", "" if is_text else None)
    if is_text:
        labels, codes = factorize(values)
        most_frequent = np.argsort(-np.bincount(codes[~missing]), kind="stable")[:_MAX_LABELS]
        yield from (Condition(name, "==", label) for label in labels[most_frequent])
    elif len(present := np.sort(values[~missing])):
        quantiles = np.unique(present[(_INITIAL_QUANTILES * len(present)).astype(np.int64)])
        yield from (
            Condition(name, ">", value) for value in quantiles.tolist() if value < present[-1]
        )


def _refine_threshold(values: Floats, low: float, regression: _SubsetRegression) -> float:
    """Start at `low`, and alternate fitting both sides and moving the threshold."""
    order = np.argsort(values)[: np.count_nonzero(~np.isnan(values))]
    sorted_values = values[order]
    boundaries = np.flatnonzero(np.diff(sorted_values))
    for _ in range(_REFINEMENTS):
        low_side_excess = regression.compute_squared_residuals(~(values > low))
        low_side_excess -= regression.compute_squared_residuals(values > low)
        boundary = boundaries[np.cumsum(low_side_excess[order])[boundaries].argmin()]
        low = sorted_values[boundary]
    spread = sorted_values[-1] - sorted_values[0]
    rounded, _ = find_roundest_numbers(
        sorted_values[[boundary]], sorted_values[[boundary + 1]], spread
    )
    return float(f"{rounded[0]:.15g}")


def _standardize(values: Floats) -> Floats:
    scaled = values / (np.abs(values).max() or 1.0)
    return np.asarray((scaled - scaled.mean()) / (scaled.std() or 1.0))
