"""An invariant as a model. Its prediction is its value on each row."""

import numpy as np

from formulant.errors import InputError
from formulant.formula.evaluation import evaluate, get_input_kinds
from formulant.metrics.measures import divide_or_none
from formulant.models.protocol import Score
from formulant.symbolic.invariants.trajectories import center_by_series, shuffle_within_series
from formulant.symbolic.model import RegressionFormula
from formulant.tables import Schema, Table
from formulant.tables.rows import factorize_rows

LEFT_SIDE = "constant"


class InvariantFormula(RegressionFormula):
    @property
    def target_schema(self) -> Schema:
        return self.spec.schema.select(n for n in self.spec.series if n not in self.schema.names)

    def score(self, table: Table) -> Score:
        return self.score_prepared(self.add_time_terms(table, self.formula.expression))

    def score_prepared(self, table: Table) -> Score:
        """Measure the deviations from each series' mean, also against those of shuffled rows."""
        expression, row_count = self.formula.expression, len(table)
        table = table.take(np.flatnonzero(np.isfinite(evaluate(expression, table.columns))))
        series = factorize_rows(table, self.spec.series)
        if (degrees_of_freedom := len(series) - len(np.unique(series))) == 0:
            raise InputError("To score an invariant, it must be defined on 2 rows of one series.")
        rng = np.random.default_rng(0)
        shuffled = {
            name: table[name][shuffle_within_series(series, rng)]
            for name in get_input_kinds([expression])
        }
        values = evaluate(expression, table.columns)
        shuffled_values = evaluate(expression, shuffled)
        shuffled_values = np.where(np.isfinite(shuffled_values), shuffled_values, values)
        rmse, shuffled_rmse = (
            float(np.linalg.norm(center_by_series(x, series)) / degrees_of_freedom**0.5)
            for x in (values, shuffled_values)
        )
        measures = {"rmse": rmse, "relative_variation": divide_or_none(rmse, shuffled_rmse)}
        return Score(len(table), measures, unpredicted=row_count - len(table))
