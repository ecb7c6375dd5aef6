"""The blocks that the reports of class rules and of formula rules share."""

from collections.abc import Iterator, Sequence

from msgspec import structs

from formulant.formula.printing import format_number
from formulant.metrics import MEASURES
from formulant.models.text import Cell, format_readable, format_table
from formulant.report import figures
from formulant.report.blocks import (
    Block,
    Figures,
    Graphics,
    Paragraph,
    RuleLine,
    RuleTreeBlock,
    TableBlock,
)
from formulant.rules.evolved.model import RuleSet
from formulant.rules.piecewise.model import FormulaRules
from formulant.rules.result import CrossValidation, RuleTrials
from formulant.rules.tree import MISSING_VALUE_NOTE
from formulant.tables import ColumnSchema, Schema
from formulant.tables.names import format_count
from formulant.tables.time.lags import TimeSpec
from formulant.validation.trials import Distribution, Part, get_defined_values, summarize_trials

_CLASS_METRICS = ("error_rate", "sensitivity", "specificity", "ppv")
_QUANTITY_METRICS = ("mae", "rmse")
_PART_NAMES: dict[Part, str] = {"train": "training", "test": "testing"}
_PLOT_WIDTH = 41
_MAX_RECURRENCES_SHOWN = 12
_SEASON_LENGTHS = {"month": 12.0, "day_of_year": 366.0}


def build_tree_blocks(rules: RuleSet | FormulaRules) -> Iterator[Block]:
    depths = [rule.depth for rule in rules.tree.rules]
    texts = rules.format_rules(range(len(depths)))
    yield RuleTreeBlock(list(map(RuleLine, depths, texts, rules.format_annotations(), strict=True)))
    if rules.conditions:
        yield Paragraph(MISSING_VALUE_NOTE, "aside")


def describe_validation(row_count: int, validation: CrossValidation | None) -> str:
    text = f"These rules were trained on all {format_count(row_count, 'row')}."
    if validation is None:
        return f"{text} They were not cross-validated."
    method = f"cross-validation ({validation.fold_count} folds, "
    text += (
        f" In {method if validation.fold_count > 1 else 'a holdout ('}"
        f"{validation.split_name}), {validation.held_out_count:,} of them were predicted by rules"
        " trained in the same way without them."
    )
    remaining_count = row_count - validation.held_out_count
    if remaining_count and validation.fold_count > 1:
        text += f" The other {remaining_count:,} are in the first period or have no date."
    return text


def extend_schema(schema: Schema, spec: TimeSpec) -> Schema:
    """Extend the stored schema to lags and the season, which must not be inferred from the data."""
    derived = [structs.replace(schema[lag.column], name=lag.name) for lag in spec.lags]
    if spec.season and spec.season_name:
        derived.append(
            ColumnSchema(spec.season_name, "number", low=1.0, high=_SEASON_LENGTHS[spec.season])
        )
    return Schema((*schema.columns, *derived))


def build_trial_blocks(trials: RuleTrials, labels: Sequence[str]) -> Iterator[Block]:
    trial_count = format_count(len(trials.scores), "trial")
    yield Paragraph(f"{trial_count}, each with its own seed ({trials.split}).", "aside")
    metrics = _CLASS_METRICS if labels else _QUANTITY_METRICS
    yield Graphics(
        lambda: [Figures([figures.trials_figure(trials.scores, metrics)])],
        _format_box_plots(trials, metrics),
    )
    if trials.recurring:
        orientation = f", as they predict {labels[1]!r}" if len(labels) == 2 else ""
        yield TableBlock(
            ["condition", "trials", "minimum", "median", "maximum"],
            [
                [item.condition, f"{item.fraction:.0%}"]
                + (list(map(format_number, item.thresholds)) or [""] * 3)
                for item in trials.recurring[:_MAX_RECURRENCES_SHOWN]
            ],
            f"Conditions that recur{orientation}, and their thresholds.",
        )


def _format_box_plots(trials: RuleTrials, metrics: Sequence[str]) -> str:
    limit, format_median = 1.0, format_fraction
    if metrics == _QUANTITY_METRICS:
        errors = (
            error
            for part in _PART_NAMES
            for error in get_defined_values(trials.scores, part, "rmse")
        )
        limit, format_median = max(errors, default=0.0) or 1.0, format_readable
    rows: list[list[Cell]] = []
    for key in metrics:
        for part, part_name in _PART_NAMES.items():
            distribution = summarize_trials(trials.scores, part, key)
            undefined_count = len(trials.scores) - (distribution.count if distribution else 0)
            rows.append(
                [
                    MEASURES[key] if part == "train" else "",
                    part_name,
                    format_median(distribution.median if distribution else None),
                    _format_box(distribution, limit) if distribution else "",
                    f"undefined in {undefined_count}" if undefined_count else "",
                ]
            )
    axis = (
        "0".ljust(_PLOT_WIDTH // 2 - 1)
        + f"{limit / 2:.3g}".ljust(_PLOT_WIDTH // 2 + 1)
        + f"{limit:.3g}"
    )
    return format_table(["", "", "median", axis, ""], rows)


def _format_box(distribution: Distribution, limit: float) -> str:
    """Draw whiskers to the extremes, a box between the quartiles, and a bar at the median."""
    characters = [" "] * _PLOT_WIDTH
    for low, high, character in (
        (distribution.minimum, distribution.maximum, "-"),
        (distribution.lower_quartile, distribution.upper_quartile, "="),
        (distribution.median, distribution.median, "|"),
    ):
        first, last = (round(value / limit * (_PLOT_WIDTH - 1)) for value in (low, high))
        characters[first : last + 1] = character * (last + 1 - first)
    return "".join(characters)


def format_fraction(value: float | None) -> str:
    return "undefined" if value is None else f"{value:.3f}"
