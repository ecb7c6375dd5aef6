"""The curves of an additive formula: one figure for each input, or pair of inputs."""

from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np

from formulant.formula.evaluation import evaluate, evaluate_all
from formulant.formula.expression import Apply, Column, Expression, find_tested_labels
from formulant.formula.printing import to_text
from formulant.report import figures
from formulant.report.blocks import Figures
from formulant.report.what_if import OTHER_LABEL
from formulant.symbolic.additive.records import Shrinkage
from formulant.symbolic.additive.terms import Summand, get_sums, split_terms
from formulant.symbolic.inputs import find_leaves
from formulant.symbolic.model import FormulaModel
from formulant.tables import Table, Values, as_labels

if TYPE_CHECKING:
    import plotly.graph_objects as go


def build_term_figures(
    model: FormulaModel, shrinkage: Shrinkage, table: Table, name: str
) -> Figures:
    """Draw the terms on the rows of `table`, the most important first. `name` is the target's."""
    groups: dict[frozenset[Expression], list[Summand]] = {}
    pairs = zip(split_terms(get_sums(model.right_sides)), shrinkage.terms, strict=True)
    for summand, _ in sorted(pairs, key=lambda pair: -pair[1].importance):
        groups.setdefault(frozenset(_find_inputs(summand.basis)), []).append(summand)
    axis_title = "Contribution to " + ("f" if model.labels or shrinkage.is_logarithmic else name)
    drawn = [_draw_terms(model, summands, table, axis_title) for summands in groups.values()]
    return Figures(drawn)


def _draw_terms(
    model: FormulaModel, summands: Sequence[Summand], table: Table, axis_title: str
) -> go.Figure:
    has_classes, curves = len(model.labels) > 2, {}
    contributions = evaluate_all([summand.expression for summand in summands], table.columns)
    for summand, values in zip(summands, contributions, strict=True):
        prefix = f"{model.labels[summand.output]}: " if has_classes else ""
        curves[prefix + to_text(summand.expression)] = values
    if len(curves) > 1 and not has_classes:
        curves = {"sum": np.sum(contributions, axis=0), **curves}
    inputs = {
        node.name if isinstance(node, Column) else to_text(node): _get_values(node, summands, table)
        for node in _find_inputs(summands[0].basis)
    }
    return figures.build_term_figure(inputs, curves, axis_title)


def _find_inputs(basis: Expression) -> list[Expression]:
    """Return the columns and time terms of `basis`, without any `fill` or test of a label."""
    inputs = []
    for node in find_leaves(basis):
        while isinstance(node, Apply) and node.operator in ("fill", "=="):
            node = node.arguments[0]
        inputs.append(node)
    return list(dict.fromkeys(inputs))


def _get_values(node: Expression, summands: Sequence[Summand], table: Table) -> Values:
    """Return an input's values. The labels that no term tests are merged."""
    tested = find_tested_labels(summand.basis for summand in summands)
    if not (isinstance(node, Column) and node.name in tested):
        return evaluate(node, table.columns)
    labels = as_labels(table[node.name])
    return np.where(np.isin(labels, list(tested[node.name])), labels, OTHER_LABEL)
