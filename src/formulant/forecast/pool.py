"""The pool of a series: its linear and network members, and the baselines."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import cycle
from typing import get_args

import msgspec
import numpy as np

from formulant.arrays import Floats, Integers
from formulant.execution.pool import spawn_seeds
from formulant.forecast.features import (
    INTERCEPT_INDEX,
    TRANSFORM_PREFIXES,
    TREND_INDEX,
    LagDesign,
    PowerTransform,
    RegressorState,
)
from formulant.forecast.identification import build_imputed_lags, get_max_order, select_order
from formulant.forecast.member import Member, Variant
from formulant.forecast.member_spec import MemberSpec, expand_lag_polynomial
from formulant.tables.names import format_count

BASELINES = ("naive", "seasonal naive", "autoregression")

_AIC_PENALTY = 2.0
_MAX_SEASONAL_DIFFERENCE = 200
_MAX_NETWORK_WEIGHTS, _MAX_HIDDEN_UNITS = 170, 16
# A network's lag count, the number of components that they are reduced to, and whether it has
# seasonal terms. Most have none: a chaotic cycle can resemble a season and then drift from it.
_NETWORK_SHAPES = (
    (2, 2, False), (2, 2, True), (3, 3, False), (4, 4, True), (6, 6, False),
    (8, 8, False), (8, 8, True), (12, 12, False), (25, 7, False), (60, 10, False),
)  # fmt: skip


@dataclass(frozen=True)
class TransformedSeries:
    """Training values and their regressors, with a power transform and differencing."""

    values: Floats
    regressor_state: RegressorState
    regressors: Floats
    transform: PowerTransform
    difference_lags: tuple[int, ...] = ()

    @property
    def known_count(self) -> int:
        return int(np.count_nonzero(~np.isnan(self.values)))

    @property
    def transformed(self) -> Floats:
        """The transformed and differenced values. Differencing makes the first ones NaN."""
        values = self.transform.apply(self.values)
        for lag in self.difference_lags:
            values = np.concatenate([np.full(lag, np.nan), values[lag:] - values[:-lag]])
        return values

    def with_differences(self, *lags: int) -> TransformedSeries:
        return replace(self, difference_lags=lags)

    def select_order(self, regressor_indices: Integers, penalty: float) -> int:
        values = self.transformed
        start = int(np.argmax(~np.isnan(values)))
        regressors = self.regressors[start:, regressor_indices]
        return select_order(values[start:], regressors, get_max_order(self.values), penalty)

    def build_design(self, projections: Floats, regressor_indices: Integers) -> LagDesign:
        """Use `projections` of the differenced lags (latest last), then the regressors."""
        differences = expand_lag_polynomial(
            self.difference_lags, np.ones(len(self.difference_lags))
        )
        projection_count, order = projections.shape
        row_count = 1 + projection_count + len(regressor_indices)
        lag_weights = np.zeros((row_count, order + len(differences)))
        lag_weights[0, order:] = -differences
        for row, projection in enumerate(projections, 1):
            lag_weights[row] = np.convolve(projection, np.append(differences, 1))
        regressor_weights = np.zeros((row_count, self.regressor_state.column_count))
        regressor_weights[np.arange(1 + projection_count, row_count), regressor_indices] = 1
        return LagDesign(self.transform, lag_weights, regressor_weights)

    def format_name(self, model_type: str, *details: str) -> str:
        changes = ["change" if lag == 1 else "seasonal change" for lag in self.difference_lags]
        description = ", ".join(filter(None, [*changes, *details]))
        return f"{TRANSFORM_PREFIXES[self.transform.power]}{model_type} ({description})"


def generate_linear_specs(
    transformed_series: list[TransformedSeries], seasonal_lag: int
) -> Iterator[MemberSpec]:
    """Yield the linear members. Their number and order do not depend on the series' length."""
    yield from _generate_fallback_specs(transformed_series[-1])
    for levels in transformed_series:
        changes, state = levels.with_differences(1), levels.regressor_state
        nonseasonal = np.append(INTERCEPT_INDEX, state.get_input_indices())
        seasonal = np.append(nonseasonal, state.seasonal_indices)
        bic_penalty = np.log(len(levels.values))
        for series in (levels, changes):
            yield _build_linear(series, series.select_order(nonseasonal, _AIC_PENALTY), nonseasonal)
            yield _build_linear(
                series, series.select_order(seasonal, bic_penalty), seasonal, "short"
            )
            yield _build_linear(series, get_max_order(levels.values), seasonal, "shrunk", decay=1)
        yield _build_linear(levels, 1, seasonal, ma_lags=(1,))
        yield _build_linear(levels, 2, seasonal, ma_lags=(1, 1))
        yield _build_linear(changes, 0, seasonal, ma_lags=(1,))
        yield _build_linear(changes, 1, seasonal, ma_lags=(1,))
        order = levels.select_order(seasonal, bic_penalty)
        yield _build_linear(levels, order, np.append(seasonal, TREND_INDEX), "trend")
        yield replace(_build_linear(levels, order, seasonal, "forgetting"), forgetting_factor=0.97)
        if 1 < seasonal_lag <= _MAX_SEASONAL_DIFFERENCE:
            double_changes = levels.with_differences(1, seasonal_lag)
            seasonal_changes = levels.with_differences(seasonal_lag)
            yield _build_linear(double_changes, 0, nonseasonal, ma_lags=(1, seasonal_lag))
            yield _build_linear(double_changes, 2, nonseasonal, ma_lags=(seasonal_lag,))
            yield _build_linear(seasonal_changes, 2, nonseasonal, ma_lags=(seasonal_lag,))
            yield _build_linear(seasonal_changes, 1, nonseasonal, ma_lags=(1, seasonal_lag))
            yield _build_linear(seasonal_changes, 1, nonseasonal, ma_lags=(1,))


def generate_network_specs(
    transformed_series: list[TransformedSeries], seed: int
) -> Iterator[MemberSpec]:
    state, row_count = transformed_series[0].regressor_state, transformed_series[0].known_count
    shapes = [shape for shape in _NETWORK_SHAPES if shape[0] <= max(2, row_count / 12)]
    for (lag_count, component_count, is_seasonal), network_seed, series, variant in zip(
        shapes, spawn_seeds(seed, len(shapes)), cycle(transformed_series), cycle(get_args(Variant))
    ):
        projections = np.eye(lag_count)
        if component_count < lag_count:
            projections = _compute_principal_components(series, lag_count, component_count)
        seasonal_indices = state.seasonal_indices[: 2 * is_seasonal]
        indices = np.concatenate([[INTERCEPT_INDEX], seasonal_indices, state.get_input_indices(1)])
        input_count = component_count + len(indices)
        hidden_weight_count = min(_MAX_NETWORK_WEIGHTS, row_count / 4) - input_count
        unit_count = int(np.clip(hidden_weight_count // (input_count + 1), 2, _MAX_HIDDEN_UNITS))
        name = series.format_name(
            "network", f"{lag_count} lags", f"{unit_count} units", variant.removeprefix("sr-")
        )
        design = series.build_design(projections, indices)
        yield MemberSpec(
            name, design, np.empty(0), variant, unit_count=unit_count, seed=network_seed
        )


def fit_baselines(
    values: Floats, regressor_state: RegressorState, seasonal_lag: int
) -> tuple[Member, ...]:
    """Fit the naive, seasonal naive and autoregressive baselines, whose weights stay fixed."""
    regressors = np.zeros((len(values), regressor_state.column_count))
    regressors[:, INTERCEPT_INDEX] = 1
    levels = TransformedSeries(
        values, regressor_state, regressors, PowerTransform.from_values(values, 1.0)
    )
    intercept = np.array([INTERCEPT_INDEX])
    order = levels.select_order(intercept, _AIC_PENALTY)
    specs = (
        _build_linear(levels.with_differences(1), 0, intercept),
        _build_linear(levels.with_differences(seasonal_lag), 0, intercept),
        _build_linear(levels, order, intercept),
    )
    members = []
    for name, spec in zip(BASELINES, specs, strict=True):
        prior_stds = spec.prior_stds * (name == "autoregression")
        member = replace(spec, name=name, prior_stds=prior_stds).fit(
            levels.values, levels.regressors
        )
        members.append(msgspec.structs.replace(member, covariance_root=0 * member.covariance_root))
    return tuple(members)


def _generate_fallback_specs(series: TransformedSeries) -> Iterator[MemberSpec]:
    """Yield untransformed members, for level shifts and values outside a transform's domain."""
    levels = replace(series, transform=PowerTransform.from_values(series.values, 1.0))
    changes, state = levels.with_differences(1), levels.regressor_state
    yield _build_linear(changes, 0, np.array([INTERCEPT_INDEX]), "drift")
    if series.transform.power != 1:
        indices = np.concatenate(
            [[INTERCEPT_INDEX], state.get_input_indices(), state.seasonal_indices]
        )
        yield _build_linear(changes, 0, indices, ma_lags=(1,))
        yield _build_linear(levels, 2, indices, ma_lags=(1,))


def _build_linear(
    series: TransformedSeries,
    order: int,
    regressor_indices: Integers,
    label: str = "",
    *,
    ma_lags: tuple[int, ...] = (),
    decay: float = 0.0,
) -> MemberSpec:
    """Specify an autoregression in which lag k has the prior standard deviation 1 / k^`decay`."""
    prior_stds = np.append(np.arange(order, 0, -1.0) ** -decay, np.ones(len(regressor_indices)))
    ar_label = format_count(order, "lag") if order else ""
    ma_label = f"errors {'+'.join(map(str, ma_lags))}" if ma_lags else ""
    name = series.format_name("linear", ar_label, ma_label, label)
    design = series.build_design(np.eye(order), regressor_indices)
    return MemberSpec(name, design, prior_stds, ma_lags=ma_lags)


def _compute_principal_components(
    series: TransformedSeries, lag_count: int, component_count: int
) -> Floats:
    """Return the leading components of the lags, which keep a smooth signal and drop its noise."""
    taper = np.linspace(0.5, 1, lag_count)
    lags = build_imputed_lags(series.transformed, lag_count)[0] * taper
    variances, axes = np.linalg.eigh(lags.T @ lags / len(lags))
    return np.asarray(axes.T[-component_count:] * taper / np.sqrt(variances[-1] + 1e-12))
