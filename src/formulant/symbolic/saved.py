"""Intervals, solving and plots, for both a fitted `FormulaRegressor` and a stored formula."""

import os
from abc import ABC, abstractmethod
from typing import TYPE_CHECKING, Any, Literal

import numpy as np

from formulant.arrays import Floats
from formulant.export import export
from formulant.models.multi_output import select_output
from formulant.models.protocol import Predictions
from formulant.runs.saved import SavedModel
from formulant.symbolic.model import RegressionFormula
from formulant.symbolic.regression.intervals import Interval
from formulant.symbolic.regression.inverse import InputSolver
from formulant.symbolic.regression.plot_data import build_plot_data
from formulant.symbolic.result import FitResult
from formulant.tables import Schema, Table, as_table

if TYPE_CHECKING:
    from matplotlib.axes import Axes


class FormulaQueries(ABC):
    def predict_interval(
        self, X: Any, level: float | None = None, interval: Interval | None = None
    ) -> tuple[Floats, Floats]:
        """Compute a prediction interval or a confidence interval for each row.

        Parameters
        ----------
        X
            As for `predict`. A frame may also have the column of `sigma` or of the weights.
        level
            The coverage, by default 0.95.
        interval
            `"run"`, the default, for one new observation, or `"mean"` for the curve itself.

        Returns
        -------
        lower, upper : ndarray
        """
        model = self._get_assessed_result().with_intervals(level, interval).model
        outputs = model.predict(self._read_inputs(X, model.schema))
        return select_output(model, outputs, "lower"), select_output(model, outputs, "upper")

    def solve(
        self,
        data: Any,
        column: str | None = None,
        *,
        level: float | None = None,
        interval: Interval | None = None,
    ) -> Predictions:
        """Find the value of an input that gives each observed value of the target.

        Parameters
        ----------
        data
            A frame or a dictionary with the target and any other inputs. If the formula has only
            one input, the target's values are enough.
        column
            The input to solve for. By default the formula's only numeric one.
        level, interval
            As for `predict_interval`, whose band is inverted.

        Returns
        -------
        dict of ndarray
            The solution under the name of the input, `lower`, `upper` and `flag`. The solution is
            NaN if the training range has none, and the smallest if it has several.
        """
        solver = InputSolver(self._select_regression(level, interval), column)
        if not isinstance(data, dict) and not hasattr(data, "columns") and np.ndim(data) < 2:
            data = {solver.schema.names[0]: data if np.ndim(data) else [data]}
        return solver.solve(as_table(data, solver.schema))

    def plot(
        self,
        ax: Axes | None = None,
        *,
        x: str | None = None,
        level: float | None = None,
        interval: Interval | None = None,
        log: Literal["x", "y", "xy"] | None = None,
        data: bool = True,
        residuals: bool = True,
    ) -> Axes:
        """Draw the training data, the fitted curve and its band with Matplotlib.

        Parameters
        ----------
        ax
            The axes to draw on. By default a new pyplot figure is created.
        x
            The input on the horizontal axis.
        level, interval
            Those of the band, as for `predict_interval`.
        log
            The axes that are logarithmic.
        data
            Whether to draw the training rows, if the model has them.
        residuals
            Whether a new figure has a panel of residuals.

        Returns
        -------
        matplotlib.axes.Axes
            Those of the curve.
        """
        from formulant.report.plot import plot_on_axes

        table = self._get_training_table() if data else None
        plot_data = build_plot_data(self._select_regression(level, interval), table, x, log)
        return plot_on_axes(plot_data, ax, has_residuals=residuals)

    def export(
        self,
        to: str,
        path: str | os.PathLike[str] | None = None,
        *,
        overwrite: bool = False,
        level: float | None = None,
        interval: Interval | None = None,
    ) -> str | bytes:
        """Return the model as code in another language.

        Parameters
        ----------
        to
            The format, such as `"python"`, `"sql"` or `"latex"`.
        path
            A file to which the code is also written.
        overwrite
            Whether to replace that file.
        level, interval
            With either, the code also computes `lower` and `upper`, as `predict_interval` does.
        """
        result = self._get_assessed_result()
        if level is not None or interval is not None:
            result = result.with_intervals(level, interval)
        return export(result.model, to, path, overwrite=overwrite)

    def _select_regression(
        self, level: float | None, interval: Interval | None
    ) -> RegressionFormula:
        return self._get_assessed_result().select_regression(level, interval)

    @abstractmethod
    def _get_assessed_result(self) -> FitResult: ...

    @abstractmethod
    def _get_training_table(self) -> Table | None: ...

    if TYPE_CHECKING:

        def _read_inputs(self, X: Any, schema: Schema | None = None) -> Table: ...


class SavedFormula(SavedModel, FormulaQueries):
    """The formula of a run, with `predict_interval`, `solve`, `plot` and `export`."""

    result: FitResult

    def _get_assessed_result(self) -> FitResult:
        return self.result

    def _get_training_table(self) -> Table | None:
        directory = self.directory
        return directory.read_table() if directory and directory.has_table else None
