"""The description of an invariant."""

from collections.abc import Iterator
from functools import cached_property, partial

from formulant.formula.expression import Column
from formulant.formula.printing import drop_where_clause
from formulant.models.text import Cell, format_readable
from formulant.report import figures
from formulant.report.base import Report
from formulant.report.blocks import (
    Block,
    Equation,
    Figures,
    FrontBlock,
    Graphics,
    Metric,
    MetricPanel,
    Paragraph,
    Section,
    TableBlock,
)
from formulant.report.summaries import build_notes_section, summarize_names
from formulant.symbolic.invariants.model import LEFT_SIDE
from formulant.symbolic.invariants.result import InvariantResult
from formulant.tables.names import format_count
from formulant.tables.rows import factorize_rows

_MEASURE = "distance from the level set"


class InvariantReport(Report[InvariantResult]):
    @property
    def title(self) -> str:
        return f"An invariant of {summarize_names(self.result.model.formula.columns)}"

    def build_answer(self, result: InvariantResult) -> Iterator[Block]:
        score, formula = result.entry.score, result.model.formula
        subject = "Recommended: this" if result.chosen == result.recommended else "The picked"
        count = result.series_count
        scope = "the trajectory" if count == 1 else f"each of the {count:,} trajectories"
        yield Paragraph(
            f"{subject} formula of size {result.chosen} is constant along {scope}.", "lead"
        )
        yield Equation(Column(LEFT_SIDE), formula.expression)
        rmse, ratio = score.measures["rmse"], score.measures["relative_variation"]
        yield Paragraph(
            f"On the {format_count(score.rows, 'row')} of its own table, none of them held out, it"
            f" deviates from a trajectory's mean by {format_readable(rmse)} (RMSE). That is"
            f" {format_readable(ratio and 100 * ratio)}% of what it would if the columns were"
            " unrelated."
        )
        yield MetricPanel([Metric("RMSE", rmse), Metric("relative variation", ratio, "baseline 1")])
        yield Paragraph("Any function of it, such as a multiple, is an invariant too.", "aside")
        if result.status == "stopped":
            yield Paragraph("The search spent its budget before it finished.", "aside")
        yield Graphics(partial(self._build_figure, result))

    @cached_property
    def front(self) -> FrontBlock:
        result = self.result
        sizes, errors = [item.size for item in result.front], [item.error for item in result.front]
        texts = [drop_where_clause(item.formula) for item in result.front]
        rows: list[list[Cell]] = list(map(list, zip(sizes, errors, texts, strict=True)))
        caption = (
            "Pareto front: the best invariant of each size, with the rows' mean distance from their"
            " level set, in standard deviations."
        )
        return FrontBlock(
            "Pick a formula",
            TableBlock(
                ["size", "distance", "formula"], rows, caption, sizes.index(result.chosen), True
            ),
            lambda: figures.front_figure(
                sizes,
                {"training": errors},
                descriptions=texts,
                picked=result.chosen,
                measure=_MEASURE,
            ),
            result.recommended,
        )

    def build_details(self, result: InvariantResult) -> list[Section]:
        return build_notes_section(result.notes)

    def _build_figure(self, result: InvariantResult) -> Iterator[Block]:
        if (table := self.table) is not None:
            values = result.model.predict(table)["prediction"]
            series = factorize_rows(table, result.spec.series)
            yield Figures([figures.build_invariant_figure(values, series, table.row_numbers)])
