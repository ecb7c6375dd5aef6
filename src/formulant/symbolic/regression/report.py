"""The tables of a formula's parameters and derived quantities."""

import math
from collections.abc import Iterator, Sequence
from statistics import fmean, median, stdev

from formulant.formula.printing import format_number
from formulant.models.text import format_level
from formulant.report.blocks import Block, Paragraph, Section, TableBlock
from formulant.symbolic.regression.records import ParameterEstimate, Parametrization
from formulant.tables.names import format_count

_MIN_DIGITS, _MAX_DIGITS = 4, 10
_MAX_LISTED_GROUPS = 100
ESTIMATE_HEADER = ("value", "standard error", "lower", "upper")


def build_parameter_blocks(parametrization: Parametrization) -> Iterator[Block]:
    """Build the tables that belong next to the formula."""
    estimates = [*parametrization.estimates, *parametrization.derived]
    if single := [item for item in estimates if item.group is None]:
        subject = "Shared by all groups" if parametrization.by else "Parameters"
        caption = f"{subject}, with {format_level(parametrization.level)} confidence intervals."
        yield TableBlock(
            ["parameter", *ESTIMATE_HEADER],
            [[item.name, *format_estimate(item)] for item in single],
            caption,
        )
    if columns := _index_by_name(estimates):
        labels = list(next(iter(columns.values())))
        yield TableBlock(
            [str(parametrization.by), *columns],
            [
                [label, *(_format_with_error(column[label]) for column in columns.values())]
                for label in labels[:_MAX_LISTED_GROUPS]
            ],
            f"Value ± standard error for {_describe_groups(labels)}.",
            has_names_in_header=True,
        )
        if len(labels) > 1:
            yield TableBlock(
                ["parameter", "median", "mean", "standard deviation", "minimum", "maximum"],
                [[name, *_summarize_spread(column)] for name, column in columns.items()],
                "The spread between groups. A new group gets the median of each parameter.",
            )
    yield from (Paragraph(text, "warning") for text in parametrization.warnings)
    if parametrization.aic is not None:
        yield Paragraph(f"AIC: {parametrization.aic:.2f}", "aside")


def build_group_sections(parametrization: Parametrization) -> Iterator[Section]:
    if columns := _index_by_name([*parametrization.estimates, *parametrization.derived]):
        labels = list(next(iter(columns.values())))
        rows = [
            [label, name, *format_estimate(column[label])]
            for label in labels[:_MAX_LISTED_GROUPS]
            for name, column in columns.items()
        ]
        caption = f"{format_level(parametrization.level)} limits for {_describe_groups(labels)}."
        header = [str(parametrization.by), "parameter", *ESTIMATE_HEADER]
        yield Section("Confidence intervals", [TableBlock(header, rows, caption)])


def _index_by_name(
    estimates: Sequence[ParameterEstimate],
) -> dict[str, dict[str, ParameterEstimate]]:
    columns: dict[str, dict[str, ParameterEstimate]] = {}
    for item in estimates:
        if item.group is not None:
            columns.setdefault(item.name, {})[item.group] = item
    return columns


def _describe_groups(labels: Sequence[str]) -> str:
    count = format_count(len(labels), "group")
    if len(labels) <= _MAX_LISTED_GROUPS:
        return count
    return f"the first {_MAX_LISTED_GROUPS} of {count}; the JSON output has all"


def _summarize_spread(column: dict[str, ParameterEstimate]) -> list[str]:
    values = [item.value for item in column.values() if item.value is not None]
    if len(values) < 2:
        return [""] * 5
    spread = stdev(values)
    statistics = median(values), fmean(values), min(values), max(values)
    texts = [_format_value(value, spread) for value in statistics]
    return [*texts[:2], _format_value(spread, None), *texts[2:]]


def format_estimate(estimate: ParameterEstimate) -> list[str]:
    error = estimate.standard_error
    limits = [
        _format_value(limit, error) if limit is not None else "" if error is None else infinity
        for limit, infinity in ((estimate.lower, "-inf"), (estimate.upper, "inf"))
    ]
    return [_format_value(estimate.value, error), _format_error(error), *limits]


def _format_with_error(estimate: ParameterEstimate) -> str:
    value, error = estimate.value, estimate.standard_error
    return _format_value(value, error) + ("" if error is None else f" ± {_format_error(error)}")


def _format_error(error: float | None) -> str:
    return "unknown" if error is None else format_number(float(f"{error:.2g}"))


def _format_value(value: float | None, error: float | None) -> str:
    """Round to the second significant digit of `error`, within limits on the number of digits."""
    if value is None:
        return "undefined"
    digits = _MAX_DIGITS if error == 0 else _MIN_DIGITS
    if value and error:
        digits = math.floor(math.log10(abs(value))) - math.floor(math.log10(error)) + 2
    return format_number(float(f"{value:.{min(max(digits, _MIN_DIGITS), _MAX_DIGITS)}g}"))
