"""Nearest-rule models as LaTeX paragraphs."""

import math
from collections.abc import Iterator

from formulant.formula.expression import Number
from formulant.formula.latex import escape_latex, format_latex_name, to_latex
from formulant.rules.nearest.model import NearestRules

_LATEX_DEFINITION = r"""The rule at the minimum distance $d$ applies; among ties, the first with the
highest accuracy $a$. The sums run over the rule's conditions, $l \le x \le h$ on a number and
$s = v$ on a label. A missing number adds no distance.
\[
d = \sum_x \left(\frac{\max(l - x,\ x - h,\ 0)}{\operatorname{range}(x)}\right)^2
  + \sum_s \left(\sum_c \left|P(c \mid s) - P(c \mid v)\right|\right)^2
\]"""


def format_latex_rules(rules: NearestRules) -> str:
    """Format `rules` as paragraphs, which can break across lines and pages."""
    paragraphs = [_LATEX_DEFINITION, *_iter_latex_columns(rules), *_iter_latex_rules(rules)]
    return "\n\n".join(paragraphs) + "\n"


def _iter_latex_columns(rules: NearestRules) -> Iterator[str]:
    for scale in rules.scales:
        tick = _format_latex_number(float(f"1e{-scale.digits}"))
        span = _format_latex_number(float(f"{scale.range:.12g}"))
        yield (
            f"${format_latex_name(scale.name)}$ is rounded to ${tick}$, and its range is ${span}$."
        )
    if rules.label_counts:
        yield f"The classes $c$ are ${'$, $'.join(map(escape_latex, rules.labels))}$."
    for column in rules.label_counts:
        tests = [_format_latex_label_test(column.name, label) for label in column.labels]
        tests.append(rf"\text{{any other }} {format_latex_name(column.name)}")
        for test, counts in zip(tests, column.counts, strict=True):
            yield rf"$P(c \mid {test}) = ({', '.join(map(str, counts))})/{sum(counts)}$"


def _iter_latex_rules(rules: NearestRules) -> Iterator[str]:
    for rule, outcome in enumerate(rules.outcomes):
        parts = []
        for scale, low, high in zip(rules.scales, rules.lows[rule], rules.highs[rule], strict=True):
            name = format_latex_name(scale.name)
            if low < high:
                parts.append(
                    rf"{_format_latex_number(low)} \le {name} \le {_format_latex_number(high)}"
                )
            elif low == high:
                parts.append(f"{name} = {_format_latex_number(low)}")
        for column, symbol in zip(rules.label_counts, rules.symbols[rule], strict=True):
            if not math.isnan(symbol):
                parts.append(_format_latex_label_test(column.name, column.labels[int(symbol)]))
        start = f"If ${'$ and $'.join(parts)}$ then" if parts else "Always"
        accuracy = (
            f"{rules.correct_counts[rule] + 1}/{rules.covered_counts[rule] + len(rules.labels)}"
        )
        yield f"{rule + 1}. {start} ${escape_latex(rules.labels[outcome])}$ ($a = {accuracy}$)."


def _format_latex_label_test(column: str, label: str) -> str:
    return format_latex_name(column) + (
        f" = {escape_latex(label)}" if label else r" \text{ is missing}"
    )


def _format_latex_number(value: float) -> str:
    return to_latex(Number(float(value)))
