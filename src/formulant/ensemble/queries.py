"""What-if queries and optimization, for estimators and for stored ensembles and studies."""

import warnings
from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from functools import cached_property
from typing import Any, cast

import numpy as np

from formulant.arrays import Floats
from formulant.ensemble.config import Interval
from formulant.ensemble.decisions.calibration_result import InputCalibration
from formulant.ensemble.decisions.config import CalibrationConfig, OptimizationConfig
from formulant.ensemble.decisions.history_matching import calibrate_inputs
from formulant.ensemble.decisions.optimization import optimize_inputs
from formulant.ensemble.decisions.optimization_result import Optimization
from formulant.ensemble.decisions.surrogate import Surrogate
from formulant.ensemble.model import Ensemble
from formulant.ensemble.result import EnsembleResult, HasOutputs
from formulant.errors import DataWarning, InputError
from formulant.formula.printing import quote_name
from formulant.models.protocol import Predictions
from formulant.runs.saved import SavedModel
from formulant.tables import Values, as_table
from formulant.tables.names import find_name

Inputs = Mapping[str, Any] | None
Formulas = str | Sequence[str]


class QueryMixin(ABC):
    """An input that a query does not name stays at its median or its most frequent label."""

    @property
    @abstractmethod
    def _ensembles(self) -> Mapping[str, Ensemble]:
        """The ensemble of each output."""

    def what_if(self, inputs: Inputs = None, output: str | None = None) -> Predictions:
        """Predict at the given inputs.

        Parameters
        ----------
        inputs
            For each input that is named, one value or an array to sweep over.
        output
            The name of the output, in a study that has several.

        Returns
        -------
        dict
            `prediction`, `lower`, `upper`, `spread`, and the `flag` that `predict` gives.
        """
        return self._get_ensemble(output).what_if(inputs)

    def response(
        self, name: str, fixed: Inputs = None, output: str | None = None
    ) -> tuple[Values, Predictions]:
        """Compute the response curve of one input.

        Parameters
        ----------
        name
            The input to vary over its training range.
        fixed
            The values of other inputs.
        output
            The name of the output, in a study that has several.

        Returns
        -------
        values : ndarray
            The values of the input.
        curve : dict
            The result of `what_if` along them.
        """
        return self._get_ensemble(output).compute_response(name, fixed)

    def minimise(self, fixed: Inputs = None, output: str | None = None) -> dict[str, Any]:
        """Find the inputs with the lowest prediction, within their training ranges.

        Parameters
        ----------
        fixed
            The values of inputs that are not optimized.
        output
            The name of the output, in a study that has several.

        Returns
        -------
        dict
            `fixed`, and the value of every other input that a member uses.
        """
        return self._find_extremum("minimise", fixed, output)

    def maximise(self, fixed: Inputs = None, output: str | None = None) -> dict[str, Any]:
        """Find the inputs with the highest prediction. The parameters are those of `minimise`."""
        return self._find_extremum("maximise", fixed, output)

    def optimize(
        self,
        minimise: Formulas = (),
        maximise: Formulas = (),
        subject_to: Formulas = (),
        *,
        fix: Inputs = None,
        limit: Inputs = None,
        level: float | None = None,
        interval: Interval | None = None,
    ) -> Optimization:
        """Find the best inputs that meet some conditions, or the trade-off of two objectives.

        Parameters
        ----------
        minimise, maximise
            One objective, or two in all. Each is a formula of the inputs, of the outputs by their
            names, and of `lower` and `upper`, or `lower(NAME)` and `upper(NAME)` among several.
        subject_to
            One or more conditions on such formulas, as in `"upper < 0.05"`.
        fix
            The values of the inputs that are not optimized.
        limit
            For some inputs, `(low, high)` or a list of labels. By default the training ranges.
        level, interval
            Of `lower` and `upper`, as in `predict_interval`.

        Returns
        -------
        Optimization

        Raises
        ------
        InputError
            If no inputs meet the conditions. The message gives the nearest.
        """
        config = OptimizationConfig.from_values(
            minimise=minimise, maximise=maximise, subject_to=subject_to, fix=fix, limit=limit
        )
        return optimize_inputs(self._get_surrogate().with_intervals(level, interval), config)

    def calibrate(
        self,
        observed: Any,
        *,
        sigma: float | str | Mapping[str, float | str] | None = None,
        fix: Inputs = None,
        limit: Inputs = None,
        level: float | None = None,
        interval: Interval = "run",
        samples: int = 1000,
        random_state: int = 0,
    ) -> InputCalibration:
        """Find the inputs that agree with observed outputs.

        Parameters
        ----------
        observed
            A frame, or a dictionary of columns or of single values. It holds one or more outputs,
            and any inputs that are known for each row. All rows share the other inputs.
        sigma
            The standard error of the observations: a number, a column's name, or a dictionary
            with one of those for each output.
        fix, limit
            As in `optimize`.
        level
            The confidence with which the true inputs are among those that agree.
        interval
            `"run"` if an observation is like a single run, or `"mean"` if like a design's mean.
        samples
            The number of samples to draw.
        random_state
            Their seed.

        Returns
        -------
        InputCalibration

        Raises
        ------
        InputError
            If no inputs agree.
        """
        config = CalibrationConfig.from_values(
            sigma=sigma, fix=fix, limit=limit, samples=samples, seed=random_state
        )
        if isinstance(observed, Mapping):
            arrays = np.broadcast_arrays(*map(np.atleast_1d, observed.values()))
            observed = dict(zip(observed, arrays, strict=True))
        surrogate = self._get_surrogate().with_intervals(level, interval)
        calibration = calibrate_inputs(surrogate, as_table(observed), config)
        for note in calibration.observations.notes:
            warnings.warn(note, DataWarning, stacklevel=2)
        return calibration

    def _find_extremum(self, sense: str, fixed: Inputs, output: str | None) -> dict[str, Any]:
        model = self._get_ensemble(output)
        fixed = model.resolve_inputs(fixed or {})
        if swept_names := [name for name, value in fixed.items() if np.ndim(value)]:
            raise InputError(f"`fixed` must give one value for {swept_names[0]!r}, got an array.")
        config = OptimizationConfig.from_values(**{sense: quote_name(model.target)}, fix=fixed)
        inputs = optimize_inputs(Surrogate({model.target: model}), config).inputs
        return {name: inputs[name] for name in model.input_schema.names} | fixed

    def _get_surrogate(self) -> Surrogate:
        if not self._ensembles:
            raise InputError("The study has no model yet.")
        return Surrogate(self._ensembles)

    def _get_ensemble(self, output: str | None) -> Ensemble:
        return self._ensembles[self._resolve_output(output)]

    def _resolve_output(self, name: str | None) -> str:
        if name is not None:
            return find_name(name, self._ensembles)
        first = next(iter(self._ensembles), "NAME")
        if len(self._ensembles) != 1:
            raise InputError(
                f"The outputs are {list(self._ensembles)}. Name one, with output={first!r} in a"
                f" call, or as in result.outputs[{first!r}].importance."
            )
        return first


class SavedEnsemble(SavedModel, QueryMixin):
    """A stored ensemble or study. `result.outputs` has the members and drivers of each output."""

    def predict(self, X: Any, history: Any = None, *, output: str | None = None) -> Floats:
        """Predict `output`. By default, several outputs have one column each."""
        if len(self._outputs) <= 1 and output is None:
            return super().predict(X)
        table, names = self._read_inputs(X), list(self._outputs) if output is None else [output]
        columns = [self._get_ensemble(name).predict(table)["prediction"] for name in names]
        return np.column_stack(columns) if output is None else columns[0]

    def predict_interval(
        self,
        X: Any,
        level: float | None = None,
        interval: Interval | None = None,
        *,
        output: str | None = None,
    ) -> tuple[Floats, Floats]:
        """Return the limits of the intervals, as `FormulaEnsemble.predict_interval` does."""
        model = self._get_ensemble(output).with_intervals(level, interval)
        outputs = model.predict(self._read_inputs(X, model.schema))
        return outputs["lower"], outputs["upper"]

    def __getattr__(self, name: str) -> Any:
        stem = name.removesuffix("_")
        if stem != name and not name.startswith("_") and hasattr(EnsembleResult, stem):
            return getattr(self._outputs[self._resolve_output(None)], stem)
        return super().__getattr__(name)

    @property
    def _outputs(self) -> Mapping[str, EnsembleResult]:
        return cast(HasOutputs, self.result).outputs

    @cached_property
    def _ensembles(self) -> Mapping[str, Ensemble]:
        return Surrogate.from_result(self.result, self._read_training_columns).ensembles
