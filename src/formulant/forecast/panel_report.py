"""The description of a run that forecasts many series."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np

from formulant.forecast.panel_result import PanelResult, SeriesForecast
from formulant.forecast.report import (
    describe_horizon,
    format_steps,
    get_time_name,
    plot_forecast,
)
from formulant.models.text import Cell, format_cell, format_level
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
from formulant.report.text import render_blocks
from formulant.tables.names import format_count, format_list

_MAX_TEXT_ROWS, _MAX_PAGE_ROWS = 120, 5000
_MAX_FIGURES, _MAX_SERIES_NOTES = 12, 30


class PanelReport(Report[PanelResult]):
    @property
    def title(self) -> str:
        return f"Forecasts of {self.result.columns.target}"

    def build_answer(self, result: PanelResult) -> Iterator[Block]:
        yield Paragraph(
            f"Forecasts of {result.columns} in {len(result.series):,} series by"
            f" {format_list(result.columns.groups)}, {describe_horizon(result.horizon)}.",
            "lead",
        )
        if result.failures:
            names = format_list(failure.name for failure in result.failures)
            yield Paragraph(f"There is no forecast for {names}; the notes say why.", "warning")
        if result.series[0].result.test is None:
            yield Paragraph("No values were held out to compare them with baselines.", "aside")
        else:
            yield from _build_test_blocks(result)

    def build_details(self, result: PanelResult) -> Iterator[Section]:
        if not self.include_data:
            result = result.without_data()
        title = f"with {format_level(result.level)} prediction intervals"
        if result.series[0].result.forecast:
            if result.horizon > 1:
                last_steps = _build_forecast_table(result, slice(-1, None))
                yield Section(f"{result.horizon:,} steps ahead, {title}", [last_steps])
            figures = Graphics(lambda: _build_figures(result.series))
            yield Section(
                f"Forecast, {title}", [figures, _build_forecast_table(result, slice(None))]
            )
        yield Section("Models", [_build_model_table(result)])
        yield from build_notes_section([*result.notes, *_group_series_notes(result.series)])


def _build_test_blocks(result: PanelResult) -> Iterator[Block]:
    results = [series.result for series in result.series]
    verdicts = Counter(result.verdict for result in results)
    yield Paragraph(
        "On a test on the last values of each series, the mean absolute error (MAE) is lower than"
        f" that of the series' best baseline in {verdicts['win']:,}, ties within chance in"
        f" {verdicts['tie']:,}, and is higher in {verdicts['loss']:,}:"
    )
    pairs = np.array(
        [(item.selected_scores.mase, item.best_baseline.mase) for item in results], float
    )
    pairs = pairs[np.isfinite(pairs).all(axis=1)]
    mase, baseline_mase = pairs.mean(axis=0).tolist() if len(pairs) else (None, None)
    coverage = np.mean([item.coverage or 0 for item in results])
    yield MetricPanel(
        [
            Metric("mean MASE", format_cell(mase), f"best baselines {format_cell(baseline_mase)}"),
            Metric("one-step coverage", f"{coverage:.0%}", f"nominal {format_level(result.level)}"),
        ]
    )


def _build_figures(series: Sequence[SeriesForecast]) -> Iterator[Block]:
    yield Figures([plot_forecast(item.result, item.name) for item in series[:_MAX_FIGURES]])
    if len(series) > _MAX_FIGURES:
        yield Paragraph(f"The figures show the first {_MAX_FIGURES} series.", "aside")


def _build_forecast_table(result: PanelResult, steps: slice) -> Block:
    rows = [
        [*series.labels, *row]
        for series in result.series
        for row in format_steps(series.result.forecast)[steps]
    ]
    header = [*result.columns.groups, get_time_name(result.columns), "value", "lower", "upper"]
    return _limit_rows(
        TableBlock(header, rows), "`formulant export` writes all, as CSV or a workbook"
    )


def _build_model_table(result: PanelResult) -> Block:
    header = [*result.columns.groups, "values", "model"]
    has_test = result.series[0].result.test is not None
    header += ["test MAE", "test MASE", "best baseline", "its MAE", "verdict"] * has_test
    rows: list[list[Cell]] = []
    for series in result.series:
        item = series.result
        rows.append([*series.labels, item.value_count, item.model.selected])
        if has_test:
            scores, baseline = item.selected_scores, item.best_baseline
            rows[-1] += [scores.aoc, scores.mase, baseline.name, baseline.aoc, item.verdict]
    return _limit_rows(TableBlock(header, rows), "The JSON output has all")


def _limit_rows(table: TableBlock, remark: str) -> Block:
    """Show fewer rows of a long table in text than on a page."""

    def truncate(row_count: int) -> list[Block]:
        if len(table.rows) <= row_count:
            return [table]
        caption = f"The first {row_count:,} of {len(table.rows):,} rows. {remark}."
        return [replace(table, rows=table.rows[:row_count], caption=caption)]

    if len(table.rows) <= _MAX_TEXT_ROWS:
        return table
    return Graphics(lambda: truncate(_MAX_PAGE_ROWS), render_blocks(truncate(_MAX_TEXT_ROWS)))


def _group_series_notes(series: Sequence[SeriesForecast]) -> Iterator[str]:
    names_by_note = defaultdict(list)
    for item in series:
        for note in item.result.notes:
            names_by_note[note].append(item.name)
    for note, names in list(names_by_note.items())[:_MAX_SERIES_NOTES]:
        yield f"In {format_list(names)}: {note}"
    if (omitted_count := len(names_by_note) - _MAX_SERIES_NOTES) > 0:
        yield f"The JSON output has {format_count(omitted_count, 'more note')} on single series."
