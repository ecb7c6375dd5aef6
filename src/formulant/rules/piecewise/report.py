"""The description of formula rules, which is rendered as text or HTML."""

from collections.abc import Iterator

from formulant.formula.printing import escape_unprintable
from formulant.metrics import MEASURES
from formulant.models.text import format_readable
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
from formulant.report.summaries import build_baseline_blocks, build_notes_section, infer_target_std
from formulant.rules.blocks import (
    build_tree_blocks,
    build_trial_blocks,
    describe_validation,
    extend_schema,
)
from formulant.rules.piecewise.result import BASELINE_NAMES, FormulaRulesResult, HeldOutErrors
from formulant.rules.result import CrossValidation
from formulant.tables import Table
from formulant.tables.names import format_count

_METRICS = ("mae", "rmse")


class FormulaRulesReport(Report[FormulaRulesResult]):
    @property
    def title(self) -> str:
        return f"Rules for {self.result.model.spec}"

    def build_answer(self, result: FormulaRulesResult) -> Iterator[Block]:
        skill, validation = result.held_out, result.cross_validation
        if result.verdict:
            yield Paragraph(result.verdict, "lead")
        heading = f"{escape_unprintable(self.title)}:"
        yield Paragraph(heading) if result.verdict else Paragraph(heading, "lead")
        yield from build_tree_blocks(result.rules)
        yield from (Paragraph(text, "aside") for text in result.rules.describe_output())
        yield Paragraph(describe_validation(result.row_count, validation), "aside")
        if skill and validation:
            baseline = validation.baselines[skill.baseline]
            metrics = [
                Metric(
                    MEASURES[key],
                    skill.scores[key],
                    f"{skill.baseline} {format_readable(baseline[key])}",
                )
                for key in _METRICS
            ]
            yield Graphics(lambda: [MetricPanel(metrics)])
        else:
            yield Graphics(self._build_training_scores)

    def build_details(self, result: FormulaRulesResult) -> Iterator[Section]:
        if result.held_out and result.cross_validation:
            table = _build_score_table(result, result.held_out, result.cross_validation)
            yield Section("Scores", [table])
        if result.trials:
            yield Section("Trials", list(build_trial_blocks(result.trials, ())))
        yield Section("Residuals", [Graphics(self._build_residual_figures)])
        yield Section("What if", [Graphics(self._build_what_if)])
        yield from build_notes_section((*result.diagnostics, *result.notes))

    @property
    def _inputs(self) -> Table | None:
        """The stored rows, with their lags and their season."""
        table, spec = self.table, self.result.model.spec
        return None if table is None else table.with_columns(spec.derive_columns(table))

    def _build_training_scores(self) -> Iterator[Block]:
        if self.table is not None:
            score = self.result.model.score(self.table)
            rows = format_count(score.rows, "training row")
            yield from build_baseline_blocks(score, rows, infer_target_std(score))

    def _build_residual_figures(self) -> Iterator[Block]:
        from formulant.report.diagnostics import DiagnosticRows

        if (table := self._inputs) is not None:
            spec, predicted = self.result.model.spec, self.result.rules.evaluate(table)
            rows = DiagnosticRows(table, "training rows")
            yield Figures(
                rows.build_scatter_figures(spec.compute_targets(table), predicted, str(spec))
            )

    def _build_what_if(self) -> list[Block]:
        from formulant.report.what_if import build_what_if

        model = self.result.model
        schema = extend_schema(self.result.schema, model.spec)
        return build_what_if(str(model.spec), model.calculation(), schema, self._inputs)


def _build_score_table(
    result: FormulaRulesResult, skill: HeldOutErrors, validation: CrossValidation
) -> TableBlock:
    scores = {"rules, held out": skill.scores}
    scores |= {BASELINE_NAMES[name]: values for name, values in validation.baselines.items()}
    scores["rules, training"] = result.training
    return TableBlock(
        ["model", *(MEASURES[key] for key in _METRICS)],
        [[name, *(values[key] for key in _METRICS)] for name, values in scores.items()],
        "The baselines are scored on the held-out rows.",
        marked=0,
    )
