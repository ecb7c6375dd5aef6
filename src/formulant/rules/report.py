"""The description of a rule classifier, which is rendered as text or HTML."""

from collections.abc import Iterator
from dataclasses import replace
from functools import cached_property, partial
from typing import TYPE_CHECKING

from formulant.formula.printing import escape_unprintable
from formulant.metrics import MEASURES, Scores, format_score
from formulant.models.text import Cell
from formulant.report import figures
from formulant.report.base import Report
from formulant.report.blocks import (
    Block,
    FrontBlock,
    Graphics,
    Metric,
    MetricPanel,
    Paragraph,
    RuleLine,
    RuleTreeBlock,
    Section,
    TableBlock,
)
from formulant.report.summaries import (
    build_notes_section,
    summarize_names,
)
from formulant.rules.blocks import (
    build_tree_blocks,
    build_trial_blocks,
    describe_validation,
    extend_schema,
    format_fraction,
)
from formulant.rules.evolved.model import RuleSet
from formulant.rules.nearest.model import MAX_RULES_SHOWN, NEAREST_RULE_NOTE, NearestRules
from formulant.rules.result import BASELINE_NAMES, CrossValidation, RulesResult
from formulant.tables.names import format_count

if TYPE_CHECKING:
    import plotly.graph_objects as go

_TABLE_METRICS = ("balanced_accuracy", "accuracy", "sensitivity", "specificity", "ppv")


class RulesReport(Report[RulesResult]):
    @property
    def title(self) -> str:
        return f"Rules for {self.result.spec}"

    def build_answer(self, result: RulesResult) -> Iterator[Block]:
        rules, skill, validation = (
            result.entry.rules,
            result.entry.held_out,
            result.cross_validation,
        )
        if result.verdict:
            yield Paragraph(result.verdict, "lead")
        yield Paragraph(f"{escape_unprintable(self.title)}:")
        if isinstance(rules, NearestRules):
            yield from _build_nearest_blocks(rules, result.k, self.include_data)
        else:
            yield from build_tree_blocks(rules)
        yield Paragraph(describe_validation(result.row_count, validation), "aside")
        if skill and validation:
            baseline = validation.baselines[skill.best_baseline]
            metrics = [
                Metric(MEASURES[key], skill.scores[key], f"baseline {format_score(baseline[key])}")
                for key in _TABLE_METRICS[:-1]
            ]
            yield Graphics(lambda: [MetricPanel(metrics)])

    @cached_property
    def front(self) -> FrontBlock | None:
        result, entries = self.result, self.result.entries
        if len(entries) < 2:
            return None
        sizes = [entry.rules.conditions for entry in entries]
        if result.cross_validation:
            measure = "Balanced error rate"
            errors = {
                "training": [_get_balanced_error(entry.training) for entry in entries],
                "held out": [
                    _get_balanced_error(entry.held_out.scores if entry.held_out else {})
                    for entry in entries
                ],
            }
            warning = " It ignores the held-out score, which is optimistic for a size chosen by it."
        else:
            measure, warning = "Weighted error rate", ""
            errors = {
                "training": [
                    rules.training_error for rules in result.front if isinstance(rules, RuleSet)
                ]
            }
        rows: list[list[Cell]] = [
            [size, *map(format_fraction, values), summarize_names(rules.columns)]
            for size, rules, *values in zip(sizes, result.front, *errors.values(), strict=True)
        ]
        caption = (
            f"{measure} by size. The recommendation is"
            f" {format_count(result.recommended_size, 'condition')}.{warning}"
        )
        table = TableBlock(
            ["conditions", *errors, "columns"],
            rows,
            caption,
            sizes.index(result.chosen_size),
            ends_in_code=True,
        )

        def build_figure() -> go.Figure:
            figure = figures.front_figure(sizes, errors, picked=result.chosen_size, measure=measure)
            return figure.update_xaxes(title_text="Conditions")

        return FrontBlock("Pick a rule set", table, build_figure, result.recommended_size)

    def build_details(self, result: RulesResult) -> Iterator[Section]:
        if result.cross_validation:
            yield Section("Scores", list(_build_score_blocks(result, result.cross_validation)))
        if result.trials:
            yield Section("Trials", list(build_trial_blocks(result.trials, result.model.labels)))
        if isinstance(result.entry.rules, RuleSet):
            yield Section("What if", [Graphics(partial(self._build_what_if, result))])
        yield from build_notes_section((*result.diagnostics, *result.notes))

    def _build_what_if(self, result: RulesResult) -> list[Block]:
        from formulant.report.what_if import build_what_if

        model, table = result.model, self.table
        if table is not None:
            table = table.with_columns(model.spec.derive_columns(table))
        calculation = model.calculation()
        if model.spec.is_condition:  # Show "yes" and "no", as the rules do, rather than 1 and 0.
            calculation = replace(calculation, labels=model.labels)
        return build_what_if(
            str(result.spec), calculation, extend_schema(result.schema, model.spec), table
        )


def _build_nearest_blocks(
    rules: NearestRules, k: int | None, include_data: bool
) -> Iterator[Block]:
    indices = range(min(len(rules.outcomes), MAX_RULES_SHOWN))
    summary = format_count(len(rules.outcomes), "rule") + (f", from k = {k}" if k else "")
    if not include_data:
        yield Paragraph(f"In all, {summary}. They are not shown, since rules can be training rows.")
    else:
        lines = zip(rules.format_rules(indices), rules.format_annotations(indices), strict=True)
        yield RuleTreeBlock([RuleLine(0, *line) for line in lines])
        is_truncated = len(indices) < len(rules.outcomes)
        selection = f" These are the {len(indices)} that cover the most rows." * is_truncated
        yield Paragraph(f"In all, {summary}.{selection}", "aside")
    yield Paragraph(NEAREST_RULE_NOTE, "aside")


def _build_score_blocks(result: RulesResult, validation: CrossValidation) -> Iterator[Block]:
    entry, labels = result.entry, result.model.labels
    scores = {"rules, held out": entry.held_out.scores if entry.held_out else {}}
    scores |= {BASELINE_NAMES[name]: values for name, values in validation.baselines.items()}
    scores["rules, training"] = entry.training
    scope = f"for {labels[1]!r}" if len(labels) == 2 else "means over the classes"
    yield TableBlock(
        ["model", *(MEASURES[key] for key in _TABLE_METRICS)],
        [
            [name, *(format_fraction(values.get(key)) for key in _TABLE_METRICS)]
            for name, values in scores.items()
        ],
        f"The last three metrics are {scope}.",
        marked=0,
    )
    majority_score = validation.baselines.get("majority", {}).get("balanced_accuracy")
    if majority_score is not None and majority_score >= 1 / len(labels) + 0.05:
        yield Paragraph(
            "The majority class is that of each fold's training rows, so it can beat chance.",
            "aside",
        )


def _get_balanced_error(scores: Scores) -> float | None:
    accuracy = scores.get("balanced_accuracy")
    return None if accuracy is None else 1 - accuracy
