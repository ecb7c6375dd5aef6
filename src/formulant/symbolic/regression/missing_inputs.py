"""Missing inputs of a curve: they are imputed to predict, and their rows are not fitted."""

import numpy as np

from formulant.arrays import Floats, Integers
from formulant.formula.evaluation import evaluate
from formulant.formula.expression import (
    Apply,
    Expression,
    get_parameter_names,
    substitute,
    walk,
)
from formulant.formula.printing import to_text
from formulant.symbolic.dataset import RelationDataset
from formulant.symbolic.holdout import Holdout, drop_unfit_rows
from formulant.symbolic.inputs import FeatureEncoder, find_direct_columns, find_known_parts
from formulant.tables import features


def fill_inputs(dataset: RelationDataset, template: Expression, rows: Integers) -> Expression:
    """Write an input with missing values as `fill(x, 3.2)`, so that every row gets a prediction."""
    inputs = features(dataset.table, find_direct_columns(template), rows)
    return FeatureEncoder(inputs).encode_template(template)


def select_fitted_rows(
    dataset: RelationDataset, holdout: Holdout, template: Expression, relation: str
) -> Holdout:
    """Drop the rows with an imputed input, which would bias the parameters, if enough remain.

    A `fill` that the user wrote in `relation` is part of the curve.
    """

    def evaluate_parts(expression: Expression) -> dict[Expression, Floats]:
        columns = dataset.table.columns
        return {part: evaluate(part, columns) for part in find_known_parts(expression)}

    imputed: dict[Expression, Expression] = {
        node: node.arguments[0]
        for node in walk(template)
        if isinstance(node, Apply) and node.operator == "fill" and to_text(node) not in relation
    }
    parts = evaluate_parts(substitute(template, imputed))
    if imputed:
        is_complete = np.isfinite(list(parts.values())).all(axis=0)
        if is_complete[holdout.fitted].sum() < len(get_parameter_names(template)):
            names = find_direct_columns(template)
            return drop_unfit_rows(holdout, dataset, evaluate_parts(template), names)
    return drop_unfit_rows(holdout, dataset, parts, ())
