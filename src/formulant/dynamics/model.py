"""A fitted system. Only its simulations load the integrator."""

from functools import cached_property
from typing import TYPE_CHECKING

import msgspec
import numpy as np
from msgspec.structs import replace

from formulant.dynamics.parsing import build_left_side
from formulant.dynamics.records import SystemEntry, SystemSpec
from formulant.dynamics.scoring import score_trajectory
from formulant.errors import InputError
from formulant.formula import Formula
from formulant.formula.calculation import Calculation, InitialValueProblem
from formulant.formula.expression import Expression, bind_parameters
from formulant.formula.parsing import parse_template
from formulant.formula.printing import to_text
from formulant.metrics import regression_scores
from formulant.models.protocol import Predictions, Score
from formulant.tables import Schema, Table

if TYPE_CHECKING:
    from formulant.dynamics.simulation import Simulator


class SystemModel(msgspec.Struct, frozen=True, dict=True):
    spec: SystemSpec
    entry: SystemEntry

    @property
    def values(self) -> dict[str, float]:
        return {item.name: item.value or 0.0 for item in self.entry.parameters}

    @cached_property
    def templates(self) -> tuple[Expression, ...]:
        """The right sides, with named parameters."""
        return tuple(parse_template(text, self.values) for text in self.entry.right_sides)

    @property
    def equations(self) -> dict[str, Formula]:
        """The right side of each state, with numbers."""
        formulas = (Formula(bind_parameters(side, self.values)) for side in self.templates)
        return dict(zip(self.spec.states, formulas, strict=True))

    @property
    def schema(self) -> Schema:
        """Observations of the states are optional. They place the start of a new experiment."""
        return Schema(
            tuple(
                replace(column, is_optional=True) if column.name in self.spec.states else column
                for column in self.spec.columns.columns
            )
        )

    @property
    def target_schema(self) -> Schema:
        return self.schema.select(self.spec.observed_states)

    @property
    def labels(self) -> tuple[str, ...]:
        return ()

    @property
    def is_row_wise(self) -> bool:
        return False

    def create_simulator(self) -> Simulator:
        from formulant.dynamics.simulation import Simulator  # loads Numba

        return Simulator(self.spec, self.entry, self.templates)

    def predict(self, table: Table, history: Table | None = None) -> Predictions:
        """Simulate at the times of `table`. `prediction` is the first observed state."""
        states = self.create_simulator().simulate_rows(table)
        columns = dict(zip(self.spec.states, states.T, strict=True))
        first = columns[self.spec.observed_states[0]]
        return {"prediction": first} | columns

    def score(self, table: Table) -> Score:
        """Pool the errors of all states. R² is the mean of theirs."""
        names, predictions = self.spec.observed_states, self.predict(table)
        observed = np.column_stack([table[name] for name in names])
        simulated = np.column_stack([predictions[name] for name in names])
        is_observed, is_simulated = ~np.isnan(observed), np.isfinite(simulated)
        if not (is_scored := is_observed & is_simulated).any():
            raise InputError(f"No row has a value of {', '.join(names)} and a simulated one.")
        score = score_trajectory(names, np.where(is_scored, observed, np.nan), simulated)
        pooled = regression_scores(observed[is_scored], simulated[is_scored])
        measures = {"r2": score.r2, "rmse": pooled["rmse"], "mae": pooled["mae"]}
        return Score(
            score.rows, measures, unpredicted=int(is_observed.any(axis=1).sum()) - score.rows
        )

    def format_equations(self) -> dict[str, str]:
        return {state: str(formula) for state, formula in self.equations.items()}

    def describe(self) -> str:
        return "\n".join(
            f"{to_text(build_left_side(state, self.spec.time))} = {text}"
            for state, text in self.format_equations().items()
        )

    def calculation(self) -> Calculation:
        spec, first = self.spec, self.spec.experiments[0]
        problem = InitialValueProblem(
            spec.time,
            spec.inputs,
            self.values,
            self.templates,
            tuple(item.value or 0.0 for item in self.entry.initial_states[: len(spec.states)]),
            first.start,
        )
        outputs = {state: formula.expression for state, formula in self.equations.items()}
        return Calculation(outputs, initial_value_problem=problem)
