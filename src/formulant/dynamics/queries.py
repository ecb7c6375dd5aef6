"""What a fitted system and a loaded one both offer in Python."""

import warnings
from abc import ABC, abstractmethod
from collections.abc import Mapping
from typing import Any, Self

from formulant.arrays import Floats
from formulant.dynamics.model import SystemModel
from formulant.dynamics.states import Simulation, Start
from formulant.errors import DataWarning, InputError
from formulant.runs.saved import SavedModel
from formulant.tables import as_table


class SystemQueries(ABC):
    # After `update`: the model, the index of the experiment, and its filtered state.
    _update: tuple[SystemModel, int, Start] | None = None

    def simulate(
        self,
        times: Any,
        initial_state: Any = None,
        *,
        inputs: Mapping[str, Any] | None = None,
        series: object = None,
    ) -> Floats:
        """Integrate the equations.

        Parameters
        ----------
        times : array_like
            Numbers, or dates if the system was fitted on dates.
        initial_state : sequence or mapping, optional
            The states at the earliest of `times`, in order or by name. By default, and for any
            that a mapping omits, the fitted trajectory continues, or that of the last `update`.
        inputs : mapping, optional
            For some inputs, a constant or a value for each of `times`. The others keep the values
            of the fitted experiment.
        series : str, optional
            The label of that experiment. By default it is the first.

        Returns
        -------
        ndarray of shape (n_times, n_states)
            If the solution blows up, the rows from there on are NaN, with a `DataWarning`.
        """
        return self._simulate(times, initial_state, inputs, series, None).states

    def simulate_interval(
        self,
        times: Any,
        initial_state: Any = None,
        *,
        inputs: Mapping[str, Any] | None = None,
        series: object = None,
        level: float = 0.95,
    ) -> tuple[Floats, Floats]:
        """Return the confidence band of `simulate`, from the uncertainty of what was estimated.

        Parameters
        ----------
        times, initial_state, inputs, series
            As for `simulate`.
        level : float, default 0.95
            The confidence level.

        Returns
        -------
        lower, upper : ndarray of shape (n_times, n_states)
        """
        if not 0 < level < 1:
            raise InputError(f"`level` must be between 0 and 1, got {level!r}.")
        simulation = self._simulate(times, initial_state, inputs, series, level)
        assert simulation.lower is not None
        assert simulation.upper is not None
        return simulation.lower, simulation.upper

    def update(self, observations: Any, *, series: object = None) -> Self:
        """Filter new observations, so that `simulate` continues from the last of them.

        The equations stay as fitted, and `save` does not store the update.

        Parameters
        ----------
        observations : DataFrame or mapping of columns
            The time column, and any of the observed states and the inputs.
        series : str, optional
            The label of the experiment that they continue.
        """
        from formulant.dynamics.scenarios import apply_observations, build_scenario_schema

        model = self._get_system_model()
        index, start = self._get_start(series)
        table = as_table(observations, build_scenario_schema(model.spec))
        self._update = model, index, apply_observations(model.create_simulator(), start, table)
        return self

    @abstractmethod
    def _get_system_model(self) -> SystemModel: ...

    def _get_start(self, series: object) -> tuple[int, Start]:
        model = self._get_system_model()
        index = model.spec.find_experiment(series)
        if (
            self._update
            and self._update[0] == model
            and (series is None or self._update[1] == index)
        ):
            return self._update[1:]
        return index, model.create_simulator().get_fitted_start(index)

    def _simulate(
        self,
        times: Any,
        initial_state: Any,
        inputs: Mapping[str, Any] | None,
        series: object,
        level: float | None,
    ) -> Simulation:
        from formulant.dynamics.scenarios import set_inputs, set_state

        simulator = self._get_system_model().create_simulator()
        numbers = simulator.spec.parse_times(times, "times")
        start = set_inputs(
            simulator.spec, self._get_start(series)[1], numbers, {} if inputs is None else inputs
        )
        if initial_state is not None:
            start = set_state(simulator, start, float(numbers.min()), initial_state)
        simulation = simulator.simulate(start, numbers, level)
        for note in simulation.notes:
            warnings.warn(note, DataWarning, stacklevel=3)
        return simulation


class SavedSystem(SystemQueries, SavedModel):
    """A dynamical system, as `formulant.load` and `formulant.train` return it."""

    def _get_system_model(self) -> SystemModel:
        assert isinstance(self.model, SystemModel)
        return self.model
