"""The estimator of dynamical systems."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass
from typing import Any, Self

import numpy as np
import pandas as pd

from formulant.arrays import Floats
from formulant.config import Config
from formulant.config.parsers import parse_names
from formulant.dynamics.dataset import find_time_column
from formulant.dynamics.kind import DYNAMICS
from formulant.dynamics.model import SystemModel
from formulant.dynamics.queries import SystemQueries
from formulant.dynamics.result import DynamicsResult
from formulant.estimators.base import SearchEstimator, warn_notes
from formulant.formula import Formula
from formulant.runs import Training
from formulant.runs.directory import build_state
from formulant.runs.manifest import RunState
from formulant.symbolic.config import Operators
from formulant.tables import Table, as_table


@dataclass(repr=False, eq=False)
class DynamicalSystem(SystemQueries, SearchEstimator[DynamicsResult]):
    """Find or fit a system of differential equations from trajectories.

    Parameters
    ----------
    system : str or sequence of str, optional
        The states, or equations such as `"D(S) = -beta*S*I; D(I) = beta*S*I - gamma*I"`, in which
        `f(x, v)` is a function to search for. By default every numeric column without another role
        is a state.
    date : str, optional
        The column of times. By default one of dates, or one named like `t`, `time` or `year`.
    series : str or sequence of str, optional
        The columns that separate experiments.
    inputs : str or sequence of str, optional
        The columns that drive the system. In equations, any column that is not a state does.
    parameters : str, sequence or mapping, optional
        The named parameters of the equations, as for `FormulaRegressor`.
    initial : mapping, optional
        The states that are known at the first time of each experiment.
    operators : str or sequence of str, optional
        The operators of searched terms.
    max_size : int, optional
        The maximum number of nodes in all equations.
    level : float, default 0.95
        The confidence level of the intervals.
    test : float, default 0
        The fraction of the experiments, or else of the times, held out for a test.
    time, work, n_jobs, random_state, ignore, missing, decimal, date_order, categorical, where
        As for `FormulaRegressor`.

    Attributes
    ----------
    equations_ : dict of str to Formula
        The right side of each state.
    parameters_, initial_states_ : list of dict
        Each has `name`, `group`, `value`, `standard_error`, `lower` and `upper`.
    front_ : list of dict
        The `size`, `equations`, `error` and `description_length` of each system of the front.
    """

    _kind = DYNAMICS

    system: str | Sequence[str] | None = None
    _: KW_ONLY
    date: str | None = None
    series: str | Sequence[str] | None = None
    inputs: str | Sequence[str] | None = None
    parameters: str | Iterable[str] | Mapping[str, Any] | None = None
    initial: str | Mapping[str, float] | None = None
    operators: Operators | None = None
    max_size: int | None = None
    level: float = 0.95
    test: float = 0.0

    def fit(self, X: Any, times: Any = None, *, series: Any = None) -> Self:
        """Identify the system.

        Parameters
        ----------
        X : DataFrame, mapping of columns or array of shape (n_rows, n_columns)
            The observations, in which values may be missing. An array's columns are `x0`, `x1`...
        times, series : str or array_like, optional
            The time and the experiment of each row, or the name of their column. They take the
            place of the parameters `date` and `series`.
        """
        X = pd.DataFrame(X) if isinstance(X, Mapping) else X
        table, roles = self._add_roles(self._read_training_inputs(X), t=times, series=series)
        date, series = roles["t"] or self.date, roles["series"] or self.series
        system = self.system
        if system is None:
            date = find_time_column(table, date)
            others = [
                date,
                *_list_names(series),
                *_list_names(self.inputs),
                *_list_names(self.ignore),
            ]
            excluded = set(map(table.resolve_name, others))
            system = [k for k in table.names if k not in excluded and table.get_kind(k) == "number"]
        if not isinstance(system, str):
            is_equation = any("=" in item and item not in table.names for item in system)
            quoted = ('"' + name.replace('"', '""') + '"' for name in system)
            system = "; ".join(system) if is_equation else ",".join(quoted)
        initial: Any = self.initial or {}
        if isinstance(initial, Mapping):
            initial = {name: str(value) for name, value in initial.items()}
        self._update = None
        self._train(table, system=system, date=date, series=series, initial=initial)
        warn_notes(self.result_.warnings)
        return self

    @property
    def equations_(self) -> dict[str, Formula]:
        return self._get_system_model().equations

    @property
    def parameters_(self) -> list[dict[str, Any]]:
        return self.result_.parameters

    @property
    def initial_states_(self) -> list[dict[str, Any]]:
        return self.result_.initial_states

    @property
    def front_(self) -> list[dict[str, Any]]:
        return self.result_.front

    def pick(self, size: int) -> Self:
        """Use the system of this size from the front from now on."""
        self._result = self.result_.pick(size)
        return self

    def predict(self, X: Any, times: Any = None) -> Floats:
        """Simulate at the rows of X, and return an array of shape (n_rows, n_states).

        An experiment with observations starts from the state that fits them best. One without
        continues the fitted experiment of its label. The parameters are those of `fit`.
        """
        return self._get_system_model().create_simulator().simulate_rows(self._read_rows(X, times))

    def score(self, X: Any, times: Any = None) -> float:
        """Return the R² of `predict`, averaged over the states; NaN if the simulation diverges."""
        score = self.model_.score(self._read_rows(X, times))
        r2 = score.measures["r2"]
        return np.nan if r2 is None or score.unpredicted else r2

    def _read_rows(self, X: Any, times: Any) -> Table:
        model = self._get_system_model()
        if times is None or isinstance(times, str):
            return self._read_inputs(X)
        schema, time = model.schema, model.spec.time
        table = self._read_inputs(X, schema.select(name for name in schema.names if name != time))
        return table.join(as_table({time: times}, schema.select([time])))

    def _get_system_model(self) -> SystemModel:
        return self.result_.model

    def _get_stored_result(self, include_data: bool) -> DynamicsResult:
        return self.result_ if include_data else self.result_.drop_inputs()

    def _store_result(
        self, result: DynamicsResult, training: Training[DynamicsResult], config: Config
    ) -> None:
        super()._store_result(result, training, config)
        self._resolved_config, self._search_state = training.config, training.get_search_state()

    def _build_state(self) -> RunState | None:
        assert self._source is not None
        return build_state(self._resolved_config, self._source, self._search_state)


def _list_names(names: str | Sequence[str] | None) -> Sequence[str]:
    return parse_names(names) if isinstance(names, str) else names or ()
