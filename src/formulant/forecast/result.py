"""The result of a forecast run, as it is stored."""

import dataclasses
import math
from typing import Any, Literal, NoReturn

import msgspec
import numpy as np
from msgspec.structs import replace

from formulant.arrays import Floats
from formulant.errors import InputError
from formulant.forecast.calendar import format_times
from formulant.forecast.model import OUTPUT_NAMES, ForecastModel
from formulant.metrics import RecCurve, describe_leads, rec_curve
from formulant.models.protocol import Predictions
from formulant.tables import Table

MAX_RECENT_VALUES = 400
_SIGNIFICANCE_LEVEL = 0.05

Verdict = Literal["win", "tie", "loss"]


class ModelScores(msgspec.Struct, frozen=True):
    """The scores of a candidate or a baseline, over all steps up to the horizon.

    Attributes
    ----------
    name : str
    role : {"ensemble", "member", "baseline"}
    validation_aoc : float or None
        The area over the REC curve of squared validation errors (their mean), which selects.
    nmse, mase, aoc : float or None
        The normalised squared, scaled absolute and absolute error on the test period.
    one_step_nmse : float or None
        The test NMSE of the first step alone.
    """

    name: str
    role: Literal["ensemble", "member", "baseline"]
    validation_aoc: float | None
    nmse: float | None = None
    mase: float | None = None
    aoc: float | None = None
    one_step_nmse: float | None = None


class ForecastStep(msgspec.Struct, frozen=True):
    step: int
    date: str | None
    value: float
    lower: float | None
    upper: float | None


class BacktestSample(msgspec.Struct, frozen=True):
    """A sample of the main models' forecasts in a period, from which REC curves are drawn."""

    value_count: int = msgspec.field(name="rows")
    outcomes: Floats
    predictions: dict[str, Floats]
    rec_summary: str | None = None
    """What `describe_rec_curves` returned before the sample was removed."""

    def describe_rec_curves(self) -> str:
        curves = {name: rec_curve(self.outcomes, row) for name, row in self.predictions.items()}
        return self.rec_summary or describe_leads(curves)

    def without_data(self) -> BacktestSample:
        return BacktestSample(self.value_count, np.empty(0), {}, self.describe_rec_curves())


class ForecastResult(msgspec.Struct, frozen=True):
    model: ForecastModel
    value_count: int = msgspec.field(name="rows")
    seasons: tuple[float, ...]
    horizon: int
    scores: tuple[ModelScores, ...] = msgspec.field(name="standings")
    validation: BacktestSample
    test: BacktestSample | None
    coverage: float | None
    """The fraction of the test values that fell within their one-step interval."""
    recent_values: Floats = msgspec.field(name="recent")
    """The end of the series, for figures."""
    forecast: tuple[ForecastStep, ...] = ()
    notes: tuple[str, ...] = ()
    p_value: float | None = None
    """Of the difference in test MAE between the selected model and the best baseline."""

    @property
    def level(self) -> float:
        return self.model.level

    @property
    def selected_scores(self) -> ModelScores:
        return self.scores[self.model.ensemble.selected_index]

    @property
    def verdict(self) -> Verdict | None:
        """The selected model's test MAE against that of the best baseline, if it was tested."""
        if self.p_value is None:
            return None
        selected, baseline = self.selected_scores, self.best_baseline
        if self.p_value >= _SIGNIFICANCE_LEVEL:
            return "tie"
        return "win" if _replace_none(selected.aoc) < _replace_none(baseline.aoc) else "loss"

    @property
    def tested_step_count(self) -> int:
        step_count = min(self.horizon, len(self.model.ensemble.losses))
        return min(step_count, (self.test or self.validation).value_count)

    @property
    def ranked_members(self) -> list[ModelScores]:
        """The members, from the least validation error."""
        members = (scores for scores in self.scores if scores.role == "member")
        return sorted(members, key=lambda scores: _replace_none(scores.validation_aoc))

    @property
    def best_member(self) -> ModelScores:
        return self.ranked_members[0]

    @property
    def best_baseline(self) -> ModelScores:
        """The baseline with the least test error."""
        baselines = (scores for scores in self.scores if scores.role == "baseline")
        return min(baselines, key=lambda scores: _replace_none(scores.aoc))

    def compute_rec_curves(self) -> dict[str, dict[str, RecCurve]]:
        """Return the curves by period and model, of the error that `scores` has for that period.

        The area of each is that of `scores`, which covers all forecasts and not only the sample.
        """
        curves: dict[str, dict[str, RecCurve]] = {}
        for period, sample in (("validation", self.validation), ("test", self.test)):
            if sample is None:
                continue
            is_test = period == "test"
            for name, predictions in sample.predictions.items():
                scores = next(scores for scores in self.scores if scores.name == name)
                curve = rec_curve(
                    sample.outcomes, predictions, "absolute" if is_test else "squared"
                )
                area = _replace_none(scores.aoc if is_test else scores.validation_aoc)
                curves.setdefault(period, {})[name] = dataclasses.replace(curve, aoc=area)
        return curves

    def filter_rows(self, table: Table) -> ForecastResult:
        """Return the result after the new rows of `table`, without its forecast."""
        values = self.model.columns.build_series(table, self.model.calendar).values
        recent_values = np.append(self.recent_values, values)[-MAX_RECENT_VALUES:]
        model = self.model.filter_rows(table)
        return replace(self, model=model, forecast=(), recent_values=recent_values)

    def with_forecast(
        self, future: Table | None = None, horizon: int | None = None
    ) -> ForecastResult:
        """Forecast `horizon` steps. `future` holds their inputs, if the model has any."""
        model = self.model
        outputs = model.forecast(self.horizon if horizon is None else horizon, future)
        steps = np.arange(1, len(outputs["prediction"]) + 1)
        rows = np.column_stack([outputs[name] for name in OUTPUT_NAMES]).tolist()
        times = format_times(model.calendar.compute_times(steps))
        forecast = tuple(
            ForecastStep(
                step,
                time if model.columns.date else None,
                value,
                *(bound if math.isfinite(bound) else None for bound in bounds),
            )
            for step, time, (value, *bounds) in zip(steps.tolist(), times, rows, strict=True)
        )
        return replace(self, forecast=forecast)

    def without_data(self) -> ForecastResult:
        """Remove all values of the series but the lags from which the members continue."""
        return replace(
            self,
            validation=self.validation.without_data(),
            test=self.test and self.test.without_data(),
            recent_values=np.empty(0),
        )

    def build_table(self) -> Predictions:
        """Return the forecast's `step`, any `date`, `value`, `lower` and `upper`."""
        steps = self.forecast
        columns: Predictions = {"step": np.array([step.step for step in steps], np.int64)}
        if self.model.columns.date:
            columns["date"] = self.model.calendar.compute_times(columns["step"])
        values = np.array([(step.value, step.lower, step.upper) for step in steps], np.float64)
        names = ("value", "lower", "upper")
        return columns | dict(zip(names, values.reshape(-1, len(names)).T, strict=True))

    def pick(self, size: int) -> NoReturn:
        raise InputError("A forecast has no Pareto front to pick from.")

    def to_dict(self) -> dict[str, Any]:
        return {
            "rows": self.value_count,
            "seasons": self.seasons,
            "horizon": self.horizon,
            "models": self.scores,
            "selected": self.model.selected,
            "best_member": self.best_member.name,
            "level": self.model.level,
            "coverage": self.coverage,
            "verdict": self.verdict,
            "forecast": self.forecast,
            "notes": self.notes,
        }


def _replace_none(error: float | None) -> float:
    """An error that is not finite is stored as None."""
    return math.inf if error is None else error
