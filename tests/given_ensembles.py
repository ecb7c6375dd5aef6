"""Ensembles with given members and a given calibration, which need no search."""

import numpy as np

from formulant.ensemble.calibration import Calibration
from formulant.ensemble.model import Ensemble
from formulant.ensemble.queries import QueryMixin
from formulant.tables import as_table

GRID = np.linspace(-np.pi, np.pi, 400)
TABLE = as_table(
    {"a": GRID, "b": GRID, "c": GRID, "site": ["N", "S"] * 200, "y": 6 * GRID, "z": GRID}
)


def make_ensemble(*formulas, target="y", design_count=19, **options):
    calibration = Calibration((0.1, 1.0, 0.0), tuple(np.linspace(0.1, 1.9, design_count).tolist()))
    defaults = {"a": 0.0, "b": 0.0, "c": 0.0, "site": "N"}
    return Ensemble(
        target, TABLE.build_schema(), formulas, {"run": calibration}, 1.0, defaults, **options
    )


class QueryStub(QueryMixin):
    def __init__(self, *models):
        self.models = models

    @property
    def _ensembles(self):
        return {model.target: model for model in self.models}
