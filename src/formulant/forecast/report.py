"""The description of a forecast run, and its figures."""

import math
from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING

import numpy as np

from formulant.forecast.columns import SeriesColumns
from formulant.forecast.result import ForecastResult, ForecastStep, ModelScores
from formulant.models.text import Cell, format_cell, format_level
from formulant.report import figures
from formulant.report.base import Report
from formulant.report.blocks import (
    Block,
    Figures,
    Graphics,
    Metric,
    MetricPanel,
    Paragraph,
    Section,
    TableBlock,
)
from formulant.report.summaries import build_notes_section
from formulant.tables.names import format_count

if TYPE_CHECKING:
    import plotly.graph_objects as go

_LISTED_MEMBER_COUNT = 3
_COMPARISONS = {
    "win": "is lower than that of the best baseline, “{}”",
    "tie": "ties with that of the best baseline, “{}”, since the difference is within chance",
    "loss": "is higher than that of the best baseline, “{}”",
    None: "compares as follows with that of the best baseline, “{}”",
}
_MAX_LISTED_WEIGHTS, _MIN_LISTED_WEIGHT = 5, 0.02


class ForecastReport(Report[ForecastResult]):
    @property
    def title(self) -> str:
        return f"A forecast of {self.result.model.columns.target}"

    def build_answer(self, result: ForecastResult) -> Iterator[Block]:
        model, level = result.model, format_level(result.level)
        if result.forecast:
            yield Paragraph(_describe_last_step(result), "lead")
        seasons = " and ".join(f"{season:.5g}" for season in result.seasons)
        yield Paragraph(
            f"{format_count(result.value_count, 'value')} of {model.columns};"
            f" {f'season {seasons}' if seasons else 'no season'}. The model is “{model.selected}”,"
            f" selected on {format_count(result.validation.value_count, 'value')}.",
            "aside",
        )
        if result.test is None:
            yield Paragraph("No values were held out to compare it with baselines.", "aside")
            return
        selected, baseline = result.selected_scores, result.best_baseline
        yield Paragraph(
            f"On a test on the last {format_count(result.test.value_count, 'value')},"
            f" {describe_horizon(result.tested_step_count)}, its mean absolute error (MAE)"
            f" {_COMPARISONS[result.verdict].format(baseline.name)}:"
        )
        yield MetricPanel(
            [
                Metric("MAE", format_cell(selected.aoc), f"baseline {format_cell(baseline.aoc)}"),
                Metric(
                    "MASE", format_cell(selected.mase), f"baseline {format_cell(baseline.mase)}"
                ),
                Metric(
                    "NMSE", format_cell(selected.nmse), f"baseline {format_cell(baseline.nmse)}"
                ),
                Metric("one-step coverage", f"{result.coverage:.0%}", f"nominal {level}"),
            ]
        )

    def build_details(self, result: ForecastResult) -> Iterator[Section]:
        if not self.include_data:
            result = result.without_data()
        yield Section(
            f"Forecast, with {format_level(result.level)} prediction intervals",
            list(_build_forecast_blocks(result)),
        )
        yield Section("Models", list(_build_model_blocks(result)))
        yield Section(
            "All members", [Graphics(lambda: [_build_scores(result, result.ranked_members)])]
        )
        yield from build_notes_section(result.notes)


def plot_forecast(result: ForecastResult, series_name: str = "") -> go.Figure:
    """Plot the recent values, and the forecast with its intervals."""
    model, table = result.model, result.build_table()
    values, lower, upper = table["value"], table["lower"], table["upper"]
    recent = result.recent_values[-max(100, 4 * len(values)) :]
    times = model.calendar.compute_times(np.arange(1 - len(recent), len(values) + 1))
    name = model.columns.target + f" ({series_name})" * bool(series_name)
    return figures.build_forecast_figure(times, recent, values, (lower, upper), model.level, name)


def plot_rec_curves(result: ForecastResult) -> dict[str, go.Figure]:
    """Plot the REC curves of each period whose forecasts `result` still holds."""
    return {
        period: figures.rec_figure(curves).update_layout(
            title_text=f"REC curves of the {period} period"
        )
        for period, curves in result.compute_rec_curves().items()
    }


def get_time_name(columns: SeriesColumns) -> str:
    return "date" if columns.date_parts else columns.date or "step"


def _describe_last_step(result: ForecastResult) -> str:
    step, (_, value, lower, upper) = result.forecast[-1], format_steps(result.forecast)[-1]
    text = "Next" if step.step == 1 else f"{step.step:,} steps ahead"
    text += f"{f' ({step.date})' * bool(step.date)}, {result.model.columns}"
    text += f" is expected to be {value}"
    if step.lower is not None and step.upper is not None:
        text += f", with a {format_level(result.level)} prediction interval from {lower} to {upper}"
    return f"{text}."


def _build_forecast_blocks(result: ForecastResult) -> Iterator[Block]:
    steps, model = result.forecast, result.model
    if steps or len(result.recent_values):
        yield Graphics(lambda: [Figures([plot_forecast(result)])])
    if steps:
        yield TableBlock(
            [get_time_name(model.columns), "value", "lower", "upper"], format_steps(steps)
        )
    if model.ensemble.is_nonnegative and any(step.lower == 0 for step in steps):
        yield Paragraph(
            "As a count or an amount, it stays at or above 0; `bounds` changes that.", "aside"
        )


def _build_model_blocks(result: ForecastResult) -> Iterator[Block]:
    ensemble = result.model.ensemble
    ensembles, baselines = (
        [scores for scores in result.scores if scores.role == role]
        for role in ("ensemble", "baseline")
    )
    members = result.ranked_members[:_LISTED_MEMBER_COUNT]
    yield _build_scores(result, [*ensembles, *members, *(baselines if result.test else ())])
    if result.test:
        yield Paragraph(
            "A REC curve shows the fraction of errors within each tolerance, and the area over it"
            f" (AOC) is the mean error. On the test: {result.test.describe_rec_curves()}"
        )
        ensemble_nmse, member_nmse = ensembles[0].nmse, result.best_member.nmse
        if ensemble_nmse and member_nmse:
            yield Paragraph(
                f"On the test, the weighted ensemble has {ensemble_nmse / member_nmse:.2f} times"
                " the squared error of the member that validated best."
            )
    if result.validation.predictions:
        yield Graphics(lambda: [Figures(list(plot_rec_curves(result).values()))])
    if ensemble.selected_index == 0:
        yield Paragraph("No candidate validated significantly better than the weighted ensemble.")
        weights = ensemble.member_weights
        rows = [
            [ensemble.pool[index].name, f"{weights[index]:.0%}"]
            for index in np.argsort(-weights)[:_MAX_LISTED_WEIGHTS]
            if weights[index] >= _MIN_LISTED_WEIGHT
        ]
        if rows:
            yield TableBlock([f"top members, of {len(weights)}", "weight for the next step"], rows)


def _build_scores(result: ForecastResult, listed: Sequence[ModelScores]) -> TableBlock:
    header = ["model", "validation MSE", "test NMSE", "test MASE", "test MAE"]
    rows: list[list[Cell]] = [
        [
            scores.name,
            "" if scores.role == "baseline" else scores.validation_aoc,
            *((scores.nmse, scores.mase, scores.aoc) if result.test else ()),
        ]
        for scores in listed
    ]
    selected = result.selected_scores
    marked = listed.index(selected) if selected in listed else None
    caption = (
        f"Errors {describe_horizon(result.tested_step_count)}."
        + " The selected model is marked." * (marked is not None)
    )
    return TableBlock(header[: len(rows[0])], rows, caption, marked)


def describe_horizon(step_count: int) -> str:
    return "one step ahead" if step_count == 1 else f"1 to {step_count} steps ahead"


def format_steps(steps: Sequence[ForecastStep]) -> list[list[str]]:
    """Format the time, value and bounds of each step, to three digits of the narrowest interval."""
    magnitude = max(abs(step.value) for step in steps) or 1.0
    widths = [
        (step.upper - step.lower) / 2
        for step in steps
        if step.upper is not None and step.lower is not None
    ]
    min_width = max(min(filter(None, widths), default=magnitude / 100), magnitude / 1e9)
    digits = max(math.ceil(math.log10(magnitude / min_width)) + 2, 3)
    return [
        [
            step.date or str(step.step),
            *(_format_value(value, digits) for value in (step.value, step.lower, step.upper)),
        ]
        for step in steps
    ]


def _format_value(value: float | None, digits: int) -> str:
    if value is None:
        return "unbounded"
    if 10**digits <= abs(value) < 1e15:
        return f"{value:.0f}"
    return f"{value:#.{digits}g}".removesuffix(".")
