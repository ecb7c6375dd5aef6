"""The description of an ensemble. A study shows the same blocks for each of its outputs."""

import math
from collections.abc import Callable, Iterator
from itertools import combinations

from formulant.ensemble.correction import Correction
from formulant.ensemble.result import R2_LEVEL, EnsembleResult
from formulant.ensemble.surface import build_surface, list_surface_inputs
from formulant.formula.calculation import Calculation
from formulant.formula.expression import Column
from formulant.models.text import Cell
from formulant.report import figures
from formulant.report.base import Report
from formulant.report.blocks import (
    Block,
    Equation,
    Figures,
    Graphics,
    Paragraph,
    Section,
    TableBlock,
)
from formulant.report.summaries import (
    build_baseline_blocks,
    build_notes_section,
    build_score_table,
    infer_target_std,
    summarize_names,
)
from formulant.tables import Table
from formulant.tables.names import format_count, join_words

# Sobol indices are estimates: a driver that leads by a smaller factor may not be the strongest.
_MIN_LEAD_FACTOR = 1.2
_MAX_SURFACE_INPUT_COUNT = 3


class EnsembleReport(Report[EnsembleResult]):
    @property
    def title(self) -> str:
        return f"An ensemble for {self.result.ensemble.target}"

    def build_answer(self, result: EnsembleResult) -> Iterator[Block]:
        return build_ensemble_answer(result)

    def build_details(self, result: EnsembleResult) -> Iterator[Section]:
        return build_ensemble_details(result, lambda: self.table)


def build_ensemble_answer(result: EnsembleResult) -> Iterator[Block]:
    model = result.ensemble
    equation = Equation(Column(model.target), result.formula.expression)
    if result.chosen is not None:
        yield Paragraph(f"One formula, of size {result.chosen}, replaces the ensemble.", "lead")
        yield equation
        text = "It has no intervals, and the ensemble's scores do not hold for it."
        yield Paragraph(text, "aside")
        return
    drivers = result.drivers
    lead = f"{model.target} depends on {summarize_names([driver.name for driver in drivers])}"
    if len(drivers) > 1 and drivers[0].total > _MIN_LEAD_FACTOR * drivers[1].total:
        lead += f", most of all on {drivers[0].name}"
    yield Paragraph(f"{lead}.", "lead")
    if model.correction:
        text = f"It is predicted by {model.describe_aggregate()}. The best formula alone is:"
        yield Paragraph(text, "aside")
    elif len(model.formulas) > 1:
        yield Paragraph(f"It is predicted by {model.describe_aggregate()}. The best is:", "aside")
    yield equation
    if score := result.test:
        noun = "test design" if model.interval == "mean" else "test row"
        rows = f"{format_count(score.rows, noun)} that influenced nothing"
    else:
        score = result.held_out
        count = format_count(score.rows, _get_fitted_noun(result))
        predictors = "formulas and a process" if model.correction else "formulas"
        rows = f"{count}, each predicted by {predictors} that did not see it ({result.split})"
    yield from build_baseline_blocks(score, rows, infer_target_std(score))
    if result.r2_interval:
        text = _format_r2_interval(*result.r2_interval)
        yield Paragraph(
            f"On new designs like these, expect an R² {text} ({R2_LEVEL:.0%} interval)."
        )


def build_ensemble_details(
    result: EnsembleResult, get_table: Callable[[], Table | None]
) -> Iterator[Section]:
    yield Section("What if", [Graphics(lambda: _build_what_if(result, get_table()))])
    if result.chosen is None:
        yield Section("Response surfaces", [Graphics(lambda: _build_surfaces(result))])
    yield Section("Drivers", list(_build_drivers(result)))
    model = result.ensemble
    members: list[list[Cell]] = [[member.size, str(member)] for member in model.members]
    caption = f"The ensemble is {model.describe_aggregate()}. The best formula comes first."
    yield Section("Members", [TableBlock(["size", "formula"], members, caption, ends_in_code=True)])
    if result.chosen is None:
        if model.correction:
            yield Section("Gaussian process", list(_build_correction(model.correction)))
        yield Section("Scores", list(_build_scores(result)))
        yield Section("Prediction intervals", [Paragraph(_describe_intervals(result))])
    yield from build_notes_section(result.notes)


def _build_what_if(result: EnsembleResult, table: Table | None) -> list[Block]:
    from formulant.report.what_if import build_what_if

    model, calculation = result.ensemble, result.model.calculation()
    interval = model.interval_description if "lower" in calculation.outputs else ""
    if result.chosen is None:
        flags = {f"flag({text})": item for text, item in model.flag_conditions.items()}
        calculation = Calculation({**calculation.outputs, **flags})
    return build_what_if(
        model.target, calculation, model.columns, table, interval=interval, start=model.defaults
    )


def _build_surfaces(result: EnsembleResult) -> Iterator[Block]:
    model = result.ensemble
    names = list_surface_inputs(model, result.importance)[:_MAX_SURFACE_INPUT_COUNT]
    if plots := [
        build_surface(model, x, y, {}, model.threshold) for x, y in combinations(names, 2)
    ]:
        yield Figures(list(map(figures.build_surface_figure, plots)))


def _build_drivers(result: EnsembleResult) -> Iterator[Block]:
    if not (drivers := result.drivers):
        return
    yield Graphics(lambda: [Figures([figures.build_drivers_figure(drivers)])])
    yield TableBlock(
        ["input", "members", "alone", "with interactions"],
        [
            [driver.name, f"{driver.presence:.0%}", f"{driver.first:.0%}", f"{driver.total:.0%}"]
            for driver in drivers
        ],
        "The fraction of the members that use each input, and of the variance that it causes"
        " (Sobol indices).",
    )
    if pairs := [[" with ".join(p.names), f"{p.fraction:.1%}"] for p in result.interactions]:
        yield TableBlock(["interaction", "fraction of the variance"], pairs)
    if unused_count := len(result.ensemble.defaults) - len(drivers):
        yield Paragraph(f"Not used: {format_count(unused_count, 'other input')}.")


def _build_correction(correction: Correction) -> Iterator[Block]:
    yield Paragraph(
        "This process fits what the formulas miss. Predictions, intervals, scores, figures and"
        " drivers include it, and `formulant export` writes all its terms."
    )
    rows: list[list[Cell]] = [
        [
            f"log({factor.name})" if factor.is_log else factor.name,
            factor.amplitude,
            None if isinstance(centre, str) else factor.length * factor.step,
        ]
        for factor, centre in zip(correction.factors, correction.centres[0], strict=True)
    ]
    caption = (
        "Its kernel: how much of the covariance each input can remove, and over what distance."
    )
    yield TableBlock(["input", "amplitude", "length scale"], rows, caption)


def _build_scores(result: EnsembleResult) -> Iterator[Block]:
    fitted_count = result.fitted_row_count
    if fitted_count is not None and result.design_count < result.row_count:
        test_count = result.test_row_count or 0
        designs = f" as the means of {format_count(result.design_count, 'design')}"
        counts = {
            "fitted" + designs * (result.design_count < fitted_count): fitted_count,
            "for the test": test_count,
            "not fitted (see the notes)": result.row_count - fitted_count - test_count,
        }
        parts = [f"{count:,} {role}" for role, count in counts.items() if count]
        yield Paragraph(f"Of {format_count(result.row_count, 'usable row')}: {join_words(parts)}.")
    noun = _get_fitted_noun(result)
    text = f"Cross-fitted on {format_count(result.held_out.rows, noun)} ({result.split})."
    if fitted_count is None:
        text += f" They are the means of {result.row_count:,} rows." * (noun == "design")
    elif other_count := result.design_count - result.held_out.rows:
        text += f" No fold holds out the other {other_count:,}."
    yield Paragraph(text)
    yield build_score_table({"cross-fitted": result.held_out})
    if result.test:
        yield build_score_table({"test": result.test})


def _describe_intervals(result: EnsembleResult) -> str:
    model = result.ensemble
    if not model.has_intervals:
        return f"There are too few designs for a {model.interval_description}."
    other = "run" if model.interval == "mean" else "mean"
    advice = f" For the other kind, give it `interval={other}`." * (other in model.calibrations)
    return f"`formulant predict` gives a {model.interval_description}.{advice}"


def _format_r2_interval(low: float, high: float) -> str:
    """Round outward, so that the printed interval contains the computed one."""
    return f"from {math.floor(1000 * low) / 1000:g} to {math.ceil(1000 * high) / 1000:g}"


def _get_fitted_noun(result: EnsembleResult) -> str:
    row_count = result.fitted_row_count or result.row_count
    return "design" if result.design_count < row_count else "row"
